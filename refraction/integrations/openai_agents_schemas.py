"""Works out which parameters of an OpenAI Agents SDK tool are optional.

A strict schema lists every parameter as required, so it would block a right call that leaves one out.
"""

import inspect
from copy import deepcopy
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from refraction.catalog import Schema
from refraction.catalog.formats.specs import effects_of_hints
from refraction.integrations import needs_extra
from refraction.model.values import Json

with needs_extra("agents"):
    from agents import FunctionTool, Handoff
    from agents.function_schema import function_schema


class Parameters(NamedTuple):
    schema: Json
    needs_nulls: bool = False
    """Whether its nullable properties are only presumed optional, so that a call must go through `with_nulls`."""


_KNOWN: WeakKeyDictionary[Any, tuple[Json, Parameters]] = WeakKeyDictionary()
"""A function tool's strict schema, and its parameters. The key is the tool's invoker, since a tool cannot be one."""


def parameters_of(tool: FunctionTool | Handoff[Any, Any]) -> Parameters:
    """Return the schema to which a tool's calls are held."""
    if isinstance(tool, Handoff):
        return Parameters(_with_likely_optional(tool.input_json_schema), needs_nulls=True)
    schema = tool.params_json_schema
    if not tool.strict_json_schema:
        return Parameters(schema)
    if function := getattr(tool, "__wrapped__", None):
        if (known := _KNOWN.get(tool.on_invoke_tool)) and known[0] == schema:
            return known[1]
        if (validated := _validated_schema(function)) is not None:
            parameters = Parameters(_requiring_as(validated, schema, validated.get("$defs", {})))
            _KNOWN[tool.on_invoke_tool] = deepcopy(schema), parameters
            return parameters
    if effects_of_hints(tool.mcp_annotations and tool.mcp_annotations.model_dump(mode="json")) == "destructive":
        return Parameters(_with_likely_optional(schema, nullable=False))  # a null filter can mean everything
    return Parameters(_with_likely_optional(schema), needs_nulls=True)


def with_nulls(value: Json, schema: Schema) -> Json:
    """Add a null for each nullable property that a valid value leaves out and that has no default."""
    if not isinstance(value, dict | list):
        return value
    branch = next((branch for branch in schema.branches if branch.accepts(value)), None)
    if branch is None:
        return value
    if isinstance(value, list):
        return [with_nulls(item, branch.items) for item in value] if branch.items else value
    declared = branch.properties
    given = {name: with_nulls(item, declared[name]) if name in declared else item for name, item in value.items()}
    absent = (name for name, one in declared.items() if name not in value and not one.defaults and "null" in one.types)
    return given | dict.fromkeys(absent)


def _validated_schema(function: Any) -> Json:
    """Return the schema of the function behind a `function_tool`, or None if it cannot be read."""
    plain = function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__
    try:
        return function_schema(plain, use_docstring_info=False, strict_json_schema=False).params_json_schema
    except Exception:  # its annotations are other people's code, and may no longer resolve
        return None


def _requiring_as(validated: Json, strict: Json, definitions: dict[str, Json]) -> Json:
    """Copy the strict schema, and require only what the function's own schema requires."""
    if isinstance(strict, list) and isinstance(validated, list) and len(strict) == len(validated):
        return [_requiring_as(*pair, definitions) for pair in zip(validated, strict, strict=True)]
    if not isinstance(strict, dict) or not isinstance(validated, dict):
        return strict
    # The SDK inlines some references, and turns `oneOf` into `anyOf`.
    if isinstance(reference := validated.get("$ref"), str) and "$ref" not in strict:
        validated = definitions.get(reference.rpartition("/")[2], {}) | validated
    validated = {"anyOf": validated.get("oneOf")} | validated
    copy = {key: _requiring_as(validated.get(key), node, definitions) for key, node in strict.items()}
    if isinstance(strict.get("required"), list) and isinstance(validated.get("properties"), dict):
        optional = validated["properties"].keys() - validated.get("required", ())
        copy["required"] = [name for name in strict["required"] if name not in optional]
    return copy


def _with_likely_optional(schema: Json, *, nullable: bool = True) -> Json:
    """Copy the strict schema, and do not require what has a default or, with `nullable`, may be null."""
    if isinstance(schema, list):
        return [_with_likely_optional(item, nullable=nullable) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: _with_likely_optional(value, nullable=nullable) for key, value in schema.items()}
    if isinstance(required := schema.get("required"), list) and isinstance(schema.get("properties"), dict):
        copy["required"] = [name for name in required if not _seems_optional(schema["properties"].get(name), nullable)]
    return copy


def _seems_optional(node: Json, nullable: bool) -> bool:
    return isinstance(node, dict) and ("default" in node or (nullable and _is_nullable(node)))


def _is_nullable(node: Json) -> bool:
    if not isinstance(node, dict):
        return False
    types = node.get("type")
    return "null" in (types if isinstance(types, list) else [types]) or any(map(_is_nullable, node.get("anyOf", ())))
