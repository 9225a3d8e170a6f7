"""Plain JSON values, and paths into them."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, TypeAlias, TypeVar

from refraction.errors import OptionError

Json: TypeAlias = Any
Path: TypeAlias = tuple[str | int, ...]

EACH = -(10**10)
"""`[*]` in a key path. It is an index that no reference can write, so whatever steps into a list takes it for one."""

_CONTAINERS = (dict, list)
_canonical = json.JSONEncoder(sort_keys=True, default=str).encode
as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_SCALAR_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_TYPE_NAMES = _SCALAR_TYPES | {list: "array", tuple: "array", dict: "object"}


def type_name(value: Json) -> str | None:
    """Return the JSON Schema type of a value, or None if it has none."""
    return _TYPE_NAMES.get(type(value))


def strings(value: Json, path: Path = ()) -> list[tuple[Path, str]]:
    """Yield every string in a value, with its path. Keys are not included."""
    if not isinstance(value, _CONTAINERS):
        return [(path, value)] if isinstance(value, str) else []
    found = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):
            found.append(((*path, key), item))
        elif isinstance(item, _CONTAINERS):
            found += strings(item, (*path, key))
    return found


def map_strings(value: Json, change: Callable[[str], Json]) -> Json:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    return value


def get_at(value: Json, path: Path) -> Json:
    for key in path:
        value = value[key]
    return value


def with_value(value: Json, path: Path, new: Json) -> Json:
    """Return a copy of `value` that has `new` at `path`. Only the containers on the way are copied."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(value[path[0]], path[1:], new) if path[1:] else new
    return copy


def plain_copy(value: Any, fault: str) -> Json:
    """Copy a caller's value as plain JSON. Raises `OptionError`, opening with `fault`, if it is not JSON."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise OptionError(f"{fault}: {error}") from None


def canonical(value: Json) -> str:
    """Return a text that is equal for equal values, and that tells `1` from `true` and `1.0`."""
    return _canonical(value)


def show_value(value: Json, limit: int = 60) -> str:
    """Write a value for a message, as one shortened line of JSON."""
    text = as_json(value)
    return printable(text if len(text) <= limit else f"{text[: limit - 3]}...")


def show_path(path: Path) -> str:
    if len(path) == 1 and isinstance(path[0], str):
        return printable(path[0])
    return printable("".join(show_index(key) if isinstance(key, int) else f".{key}" for key in path).removeprefix("."))


def show_index(index: int) -> str:
    return "[*]" if index == EACH else f"[{index}]"


def printable(text: str) -> str:
    """Escape a text so that it cannot move a terminal's cursor or start a new line."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def with_decimals(as_json: Json, as_python: Any) -> Any:
    """Put each `Decimal` back into a value's JSON, from the same value in Python's dicts and lists."""
    if isinstance(as_json, dict) and isinstance(as_python, dict) and len(as_json) == len(as_python):
        return dict(zip(as_json, map(with_decimals, as_json.values(), as_python.values()), strict=True))
    if isinstance(as_json, list) and isinstance(as_python, list | tuple) and len(as_json) == len(as_python):
        return [*map(with_decimals, as_json, as_python)]
    return as_python if isinstance(as_python, Decimal) and as_json == str(as_python) else as_json


K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """Group values by key. Keys and values both keep their order."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
