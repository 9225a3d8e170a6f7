"""The three ways to list parameters: a JSON Schema, an object by name, and a list of named entries."""

import json
from collections.abc import Mapping

from refraction.catalog.findings import BadToolError
from refraction.catalog.normalise.keywords import KEYWORDS
from refraction.catalog.normalise.type_names import read_type
from refraction.model.values import Json, show_value

_OBJECT_NAMES = ("object", "dict")


def as_schema(declared: Json, key: str, *, required: bool = False) -> dict[str, Json]:
    """Any of the three as a schema, not yet normalised. `required` holds for the entries that do not say."""
    if isinstance(declared, str):
        try:
            declared = json.loads(declared or "{}")
        except (ValueError, RecursionError):
            raise BadToolError(f"`{key}` is text, not a schema: {show_value(declared)}") from None
    if isinstance(declared, list | tuple):
        declared = dict(_named_entry(entry, key) for entry in declared)
    elif not isinstance(declared, Mapping):
        raise BadToolError(f"`{key}` is {type(declared).__name__}, not a schema")
    elif _is_schema(declared, expected="schema" in key.lower()):
        return declared if isinstance(declared, dict) else dict(declared)
    schema: dict[str, Json] = {"type": "dict", "properties": declared}  # not "object", so that it counts as loose
    if required:
        schema["required"] = [
            name for name, entry in declared.items() if not (isinstance(entry, dict) and "required" in entry)
        ]
    return schema


def is_loose(schema: Mapping[str, Json]) -> bool:
    """Whether this is in a format that only resembles JSON Schema, as BFCL's `dict` and Gemini's `OBJECT` show."""
    return str(schema.get("type", schema.get("type_", "object"))) != "object"


def _named_entry(entry: Json, key: str) -> tuple[str, Json]:
    if isinstance(entry, str):
        return entry, {}
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise BadToolError(f"an entry of `{key}` has no name")
    return entry["name"], {**entry, **entry["schema"]} if isinstance(entry.get("schema"), dict) else entry


def _has(node: Mapping[str, Json], kind: type, *keys: str) -> bool:
    return any(isinstance(node.get(key), kind) for key in keys)


def _is_schema(node: Mapping[str, Json], *, expected: bool) -> bool:
    """Tell a schema from parameters by name, some of which may be called `type`, `properties` or `required`."""
    kind, properties = node.get("type", node.get("type_")), node.get("properties")
    if _has(node, Mapping, "type", "description", "title") and kind not in _OBJECT_NAMES:
        return False
    is_object = isinstance(kind, str) and kind.lower() in _OBJECT_NAMES
    has_keyword = _has(node, str, "$ref", "$schema", "$id") or _has(node, list, "anyOf", "oneOf", "allOf", "any_of")
    if has_keyword or (is_object and "properties" in node):
        return True
    others = [node[key] for key in node if key not in KEYWORDS and not str(key).startswith(("x-", "example"))]
    if kind is not None and expected:
        return not is_object or not any(isinstance(value, Mapping) for value in others)
    if any(isinstance(value, Mapping) or (isinstance(value, str) and not is_object) for value in others):
        return False
    if kind is not None or expected or "additionalProperties" in node or "patternProperties" in node:
        return True
    if isinstance(properties, Mapping):
        return all(isinstance(value, Mapping) for value in properties.values())
    # What is left is a few keywords, or parameters that happen to have their names.
    return not any(
        isinstance(value, Mapping) or (isinstance(value, str) and read_type(value)) for value in node.values()
    )
