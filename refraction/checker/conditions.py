"""The conditions under which a schema's rule holds, in words."""

from collections.abc import Iterator

from jsonschema_rs import ValidationError

from refraction.catalog import Schema
from refraction.catalog.schema import DEFS
from refraction.model.values import Json, Path, get_at, show_path, show_value

_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "prefixItems", "allOf", "anyOf", "oneOf"})
_DESCENDS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"}
    | {"items", "prefixItems", "unevaluatedItems"}
)
_REMARKS = frozenset({"type", "title", "description"})
_MAX_SCHEMA = 200
"""In characters."""


def conditions_of(error: ValidationError, schema: Schema, value: Json, path: Path, prefix: Path) -> Iterator[str]:
    """Outermost first. The error is a shallow one at `path` in `value`, and `prefix` leads to that in the call."""
    _, part, *way = error.schema_path
    node: Json = schema.defs.get(str(part).removeprefix(DEFS), schema.node)
    depth, steps = len(path) - len(error.instance_path) + 1, iter(way)
    for keyword in steps if depth >= 0 else ():
        if not isinstance(node, dict) or keyword not in node:
            return
        held, place = get_at(value, path[:depth]), (*prefix, *path[:depth])
        if keyword in ("then", "else"):
            yield f"{'when' if keyword == 'then' else 'unless'} {_described(node['if'], held, place, schema)}"
        elif keyword == "dependentRequired":
            yield from needed_by(str(error.kind.as_dict().get("property")), node, held, place)
        node, depth = node[keyword], depth + (keyword in _DESCENDS)
        if keyword in _BY_NAME and (name := next(steps, None)) is not None:
            node = node[int(name)] if isinstance(node, list) else node.get(str(name))
            if keyword == "dependentSchemas":
                yield f"when {show_path((*place, str(name)))} is given"


def needed_by(name: str, node: Json, held: Json, place: Path) -> list[str]:
    """The condition under which `dependentRequired` asks an object for this key, if it does."""
    keys = (key for key, needed in node.get("dependentRequired", {}).items() if key in held and name in needed)
    return [f"when {show_path((*place, key))} is given" for key in keys][:1]


def told(conditions: list[str]) -> str:
    """What to add to the message of a broken rule."""
    return f" That rule holds {', and '.join(dict.fromkeys(conditions))}." if conditions else ""


def _described(test: Json, value: Json, place: Path, schema: Schema) -> str:
    if isinstance(test, dict) and test.keys() == {"$ref"}:
        test = schema.defs.get(test["$ref"].removeprefix(DEFS), test)
    keywords = test.keys() - _REMARKS if isinstance(test, dict) else set()
    subject = show_path(place) if place else "the call"
    if keywords == {"const"}:
        return f"{subject} is {show_value(test['const'])}"
    if keywords == {"enum"}:
        return f"{subject} is one of {show_value(test['enum'], _MAX_SCHEMA)}"
    if keywords and keywords <= {"properties", "required"} and isinstance(value, dict):
        tests, required = test.get("properties", {}), test.get("required", ())
        clauses = [f"{show_path((*place, key))} is given" for key in required if key not in tests]
        for key, inner in tests.items():
            passes_absent = key not in value and key not in required
            clauses.append(_described(inner, value.get(key), (*place, key), schema) + " or left out" * passes_absent)
        if clauses:
            return " and ".join(clauses)
    return f"{subject} fits {show_value(test, _MAX_SCHEMA)}"
