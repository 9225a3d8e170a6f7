"""Reads and updates dicts and SDK objects in the same way."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import BaseModel

from refraction.model.values import Json, Path

Fields: TypeAlias = Mapping[str, Any]
_NO_FIELDS: Fields = {}


def fields_of(node: Any) -> Fields:
    """Return the top-level fields of a dict or an object. Any other value has none."""
    if isinstance(node, dict):
        return node
    if node is None or isinstance(node, str | list | tuple | type):
        return _NO_FIELDS
    if isinstance(node, BaseModel):
        return {**vars(node), **node.model_extra} if node.model_extra else vars(node)
    if isinstance(node, Mapping):
        return node
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name, None) for field in dataclasses.fields(node)}
    return getattr(node, "__dict__", _NO_FIELDS)


def field_at(node: Any, path: Path) -> Any:
    for key in path:
        node = node[key] if isinstance(key, int) else fields_of(node).get(key)
    return node


def text_at(node: Any, *path: str) -> str:
    """Return the string or string enum at this path, or "" if there is none."""
    for key in path:
        node = (node if type(node) is dict else fields_of(node)).get(key)
    return str.__str__(node) if isinstance(node, str) else ""


def items_of(value: Any) -> Sequence[Any]:
    """Return the items of a list or a tuple. Any other value has none."""
    return value if isinstance(value, list | tuple) else ()


def with_field(node: Any, path: Path, value: Any) -> Any:
    """Return a copy of `node` that has `value` at `path`. Only the objects along the path are copied."""
    if not path:
        return value
    key = path[0]
    if path[1:]:
        value = with_field(field_at(node, path[:1]), path[1:], value)
    if isinstance(key, int):
        return type(node)([*node[:key], value, *node[key + 1 :]])
    if isinstance(node, BaseModel):
        return node.model_copy(update={key: value})
    if isinstance(node, dict):
        updated = copy.copy(node)
        updated[key] = value
        return updated
    if isinstance(node, Mapping):
        return {**node, key: value}
    record = copy.copy(node)
    object.__setattr__(record, key, value)  # it may be a frozen dataclass
    return record


def objects(value: Json) -> list[Json]:
    """Return the items of a JSON list that are objects. Any other value has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def without(value: Json, *keys: str) -> dict[str, Json]:
    return {key: item for key, item in value.items() if key not in keys}
