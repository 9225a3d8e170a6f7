"""Reading known values: a key path into one, and every reference in an argument."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from refraction.errors import UnresolvedError
from refraction.model.references import Reference, Syntax, is_escaped, show_reference
from refraction.model.values import Json, Path, map_strings

Memory: TypeAlias = Mapping[str, Any]


class AmbiguousIndexError(UnresolvedError):
    """A key passes through a list of several items, with no index to choose one."""


def as_data(value: Any) -> Any:
    """One level of a tool's result as a mapping or a list, if it is a record or a tuple."""
    if isinstance(value, dict | list | str):
        return value
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value


def look_up(value: Any, keys: Path) -> Any:
    """The value at a key path. A key may pass through a list without an index if the list has one item."""
    for key in keys:
        value = as_data(value)
        if isinstance(key, int):
            if not isinstance(value, list) or not -len(value) <= key < len(value):
                raise UnresolvedError(f"there is no item [{key}]")
        else:
            if isinstance(value, list) and value:
                count, value = len(value), as_data(value[0])
                if count > 1 and isinstance(value, dict) and key in value:
                    raise AmbiguousIndexError(f"`{key}` is in a list of {count} items, and no index picks one")
            if not isinstance(value, dict) or key not in value:
                raise UnresolvedError(f"there is no key `{key}`")
        value = value[key]
    return value


def holds(entry: Any, keys: Path, accepts: Callable[[Json], bool] | None = None) -> bool:
    """Whether there is a value other than null at a key path, and one that passes the test if there is a test."""
    try:
        value = look_up(entry, keys)
        return value is not None and (accepts is None or accepts(as_data(value)))
    except (UnresolvedError, ValueError):  # the second is a value that is not JSON
        return False


def resolve(value: Json, memory: Memory, syntax: Syntax) -> Any:
    """Replace each reference by its value, or raise `UnresolvedError`.

    A whole reference keeps its value's type. One inside text becomes text, and an escaped one loses its backslash.
    """

    def value_of(reference: Reference) -> Any:
        try:
            if reference.label not in memory:
                raise UnresolvedError(f"`{reference.label}` is not known yet")
            return look_up(memory[reference.label], reference.keys)
        except UnresolvedError as error:
            raise UnresolvedError(f"{show_reference(reference.label, reference.keys)} has no value: {error}") from None

    def fill(text: str) -> Any:
        pieces, position = [], 0
        for reference in syntax.scan(text):
            if reference.is_whole(text):
                return value_of(reference)
            if is_escaped(text, reference):
                pieces += [text[position : reference.start - 1], text[reference.start : reference.end]]
            else:
                pieces += [text[position : reference.start], as_text(value_of(reference))]
            position = reference.end
        return "".join(pieces) + text[position:]

    return map_strings(value, fill)


def as_text(value: Any) -> str:
    """A value as it stands inside a longer string. A date or a path has no quotes there."""
    data = to_jsonable_python(as_data(value), fallback=str, bytes_mode="base64") if type(value) is not str else value
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
