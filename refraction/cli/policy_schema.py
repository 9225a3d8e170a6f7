"""The JSON Schema of a policy file, written from the model and its docstrings."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from refraction.model.policy import Policy
from refraction.model.values import Json


def policy_schema() -> dict[str, Json]:
    schema = Policy.model_json_schema(schema_generator=_ForEditors)
    del schema["properties"]["checks"]  # a file names no code
    schema["properties"]["$schema"] = {"type": "string", "description": "Where an editor finds this schema."}
    return {"$schema": _ForEditors.schema_dialect, **schema}


def field_docstrings(kind: type) -> dict[str, str]:
    """Pydantic can read them too, but would parse the source whenever the package is imported."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    found = {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found


class _ForEditors(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        return super().encode_default([*dft] if isinstance(dft, tuple) else dft)

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        written = super().model_schema(schema)
        for name, text in field_docstrings(schema["cls"]).items():
            written["properties"][name]["description"] = text
        return written

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return super().dataclass_schema(schema) | {"additionalProperties": False}

    def callable_schema(self, schema: core_schema.CallableSchema) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
