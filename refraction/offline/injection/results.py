"""Stand-ins for what tools returned, so that one step can be judged against a memory."""

from collections.abc import Iterable

from refraction.catalog.schema import Schema
from refraction.model.values import Json, Path

_DEPTH = 5


def stand_in(schema: Schema | None, read: Iterable[Path], label: str) -> Json:
    """A value that fits the output schema, and has every key path that is `read`."""
    value = _value(schema, label, _DEPTH) if schema else {}
    for keys in read:
        value = _with_path(value, keys, label)
    return value


def _value(schema: Schema, name: str, depth: int) -> Json:
    if schema.properties and depth:
        return {key: _value(child, f"{name}-{key}", depth - 1) for key, child in schema.properties.items()}
    if schema.items and depth:
        return [_value(schema.items, name, depth - 1)]
    if schema.choices:
        return schema.choices[0]
    samples = {"string": name, "integer": len(name), "number": len(name) + 0.5, "boolean": True, "array": []}
    return next((sample for kind, sample in samples.items() if kind in schema.types), name)


def _with_path(value: Json, keys: Path, name: str) -> Json:
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(key, int):
        items = value if isinstance(value, list) and value else [value]
        items = items + items[-1:] * (abs(key) + 1 - len(items))
        return [_with_path(item, rest, name) for item in items]
    if isinstance(value, list) and value:
        return [_with_path(item, keys, name) for item in value]
    record = value if isinstance(value, dict) else {}
    return record | {key: _with_path(record.get(key, f"{name}-{key}"), rest, name)}
