"""NESTFUL's dialects, and others that describe an HTTP endpoint in several groups of parameters."""

from collections.abc import Mapping

from refraction.catalog.findings import BadToolError
from refraction.catalog.formats.parameters import as_schema
from refraction.catalog.normalise.type_names import read_type
from refraction.model.values import Json

GROUPS = {
    "path_parameters": True,
    "required_parameters": True,
    "query_parameters": False,
    "body_parameters": False,
    "optional_parameters": False,
    "parameters": False,
    "arguments": False,
}
"""Each group's key, and whether its parameters are required unless they say otherwise."""


def merged_groups(spec: Mapping[str, Json]) -> dict[str, Json] | None:
    """The parameters of every group as one schema, or None if there is no group."""
    if _is_call(spec):
        raise BadToolError("it is a call, with values for arguments, not the description of a tool")
    schemas = [as_schema(spec[key], key, required=GROUPS[key]) for key in GROUPS if spec.get(key) is not None]
    if len(schemas) < 2:
        return schemas[0] if schemas else None
    merged: dict[str, Json] = {}
    properties: dict[str, Json] = {}
    required: list[Json] = []
    for schema in schemas:
        merged.update(schema)
        properties.update(schema["properties"] if isinstance(schema.get("properties"), Mapping) else {})
        required += schema["required"] if isinstance(schema.get("required"), list) else []
    return {**merged, "properties": properties, "required": required}


def _is_call(spec: Mapping[str, Json]) -> bool:
    if spec.get("type") == "tool_use":
        return True
    arguments = spec.get("arguments")
    if arguments is None or "description" in spec:
        return False
    if not isinstance(arguments, Mapping):
        return isinstance(arguments, str)
    values = [] if "properties" in arguments else arguments.values()
    return "label" in spec or not all(isinstance(value, Mapping) or read_type(value) for value in values)
