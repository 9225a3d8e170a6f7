"""What the keywords of other dialects, and common slips, mean in draft 2020-12."""

import json
import math
import re

from refraction.catalog.normalise.type_names import types_of
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, type_name

COUNTS = frozenset(
    f"{end}{subject}" for end in ("min", "max") for subject in ("Length", "Items", "Properties", "Contains")
)
BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
TEXTS = frozenset({"description", "title", "format"})
FLAGS = frozenset({"uniqueItems", "deprecated", "readOnly", "writeOnly"})
UNIONS = ("anyOf", "oneOf")
SCHEMA_LISTS = frozenset({*UNIONS, "allOf", "prefixItems"})
SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
SUBSCHEMAS = frozenset(
    {"items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"}
    | {"not", "if", "then", "else"}
)
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
KEYWORDS = frozenset(
    {"type", "enum", "const", "default", "examples", "pattern", "required", "dependentRequired", "nullable"}
    | {"$schema", "$id", "$defs", "definitions", "$comment"}
).union(COUNTS, BOUNDS, TEXTS, FLAGS, SCHEMA_LISTS, SCHEMA_MAPS, SUBSCHEMAS, REFERENCES)
_HARMLESS = ("$ref", "description", "title", "default", "examples", "deprecated", "readOnly", "writeOnly", "nullable")

# Google's SDKs write keywords in snake case, and `$ref` without its sign.
ALIASES = {
    **{re.sub("[A-Z]", r"_\g<0>", name).lower(): name for name in KEYWORDS if not name.islower()},
    "allowed_values": "enum",
    "default_value": "default",
    "type_": "type",
    "format_": "format",
    "ref": "$ref",
    "x-nullable": "nullable",
}

_FLAG_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_NUMBER = lazy_pattern(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")


def read_flag(value: Json) -> bool | None:
    if isinstance(value, str):
        return _FLAG_WORDS.get(value.lower())
    return value if isinstance(value, bool) else None


def read_number(value: Json) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = json.loads(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def read_prose(value: Json) -> str:
    """Text without the lone surrogates that cutting an emoji in half leaves, which cannot be encoded."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else value.encode(errors="replace").decode()


def bare_reference(raw: dict[str, Json]) -> dict[str, Json]:
    """A `$ref` without the constraints beside it, which count for nothing before draft 2019-09."""
    bare = {key: raw[key] for key in _HARMLESS if key in raw}
    # Arguments are closed, so what lets one in must stay.
    if isinstance(raw.get("properties"), dict):
        bare["properties"] = {name: {} for name in raw["properties"]}
    if raw.get("additionalProperties", False) is not False:
        bare["additionalProperties"] = True
    return bare


def settle_enum(node: dict[str, Json]) -> None:
    """Make `enum` and `type` agree where, read strictly, they would refuse the very values that they list."""
    types, members = types_of(node), node["enum"]
    if not types or not members:
        return
    if "array" in types and set(types) <= {"array", "null"} and not any(isinstance(item, list) for item in members):
        items = node.setdefault("items", {})
        if members := [member for member in node.pop("enum") if member is not None]:
            items = node["items"] = {"enum": members, **items} if isinstance(items, dict) else {"enum": members}
            settle_enum(items)
        return
    node["enum"] = members = [member if _fits(member, types) else _convert(member, types) for member in members]
    if strays := [str(type_name(member)) for member in members if member is not None and not _fits(member, types)]:
        node["type"] = list(dict.fromkeys([*types, *strays]))
    # This is how strict function calling marks an enum as optional.
    if "null" in types and None not in members:
        members.append(None)


def _fits(value: Json, types: list[str]) -> bool:
    name = type_name(value)
    whole = name == "integer" or (name == "number" and value.is_integer())
    return name in types or (whole and ("number" in types or "integer" in types))


def _convert(member: Json, types: list[str]) -> Json:
    readings: list[Json] = [json.dumps(member)] if isinstance(member, int | float) else []
    if isinstance(member, str):
        readings += [read_number(member), read_flag(member)]
    return next((reading for reading in readings if reading is not None and _fits(reading, types)), member)


def allow_null(node: dict[str, Json]) -> dict[str, Json]:
    if node.keys().isdisjoint(("$ref", "allOf", "const", "not", *UNIONS)):
        if "type" in node and "null" not in types_of(node):
            node["type"] = [*types_of(node), "null"]
        if "enum" in node and None not in node["enum"]:
            node["enum"].append(None)
        return node
    notes: dict[str, Json] = {
        key: node.pop(key) for key in ("description", "title", "default", "readOnly") if key in node
    }
    return {**notes, "anyOf": [node, {"type": "null"}]}
