"""A caller's values copied into plain JSON."""

import math
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from refraction.model.lazy import lazy_pattern
from refraction.model.policy import Limits
from refraction.model.values import Json
from refraction.parser.faults import limit_exceeded, lossy_number, not_json
from refraction.parser.values.scalars import MAX_INTEGER, read_number

_BUILTINS: dict[type, type] = {int: int, float: float, Mapping: dict, list: list, tuple: list}
_SURROGATE = lazy_pattern("[\ud800-\udfff]")


class Copier:
    """Copies the values of one input. It counts their size, since shared parts can make a small object a huge tree."""

    __slots__ = ("is_flat", "limits", "room")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.room = limits.input_bytes
        self.is_flat = True
        """Whether each object so far held only scalars of JSON's own types, so that its copy is exact."""

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise limit_exceeded("input_bytes", self.limits.input_bytes)

    def copy(self, value: Any, depth: int = 1) -> Json:
        kind = type(value)
        if kind is str:
            self.spend(size_of(value))
            if has_surrogate(value):
                raise not_json("a string holds half of a surrogate pair")
            return value
        if kind is dict or kind is list or kind is tuple:
            if depth > self.limits.depth:
                raise limit_exceeded("depth", self.limits.depth)
            self.is_flat = False
            if kind is dict:
                return self.copy_object(value, depth + 1)
            self.spend(len(value))
            return [self.copy(item, depth + 1) for item in value]
        if kind is int:
            if abs(value) >= MAX_INTEGER:
                raise lossy_number(f"of {value.bit_length():,} bits")
        elif kind is float:
            if not math.isfinite(value):
                raise not_json(f"{value} is not a JSON number")
        elif value is not None and kind is not bool:
            self.is_flat = False
            return self.copy(_as_builtin(value), depth)
        return value

    def copy_object(self, value: dict[Any, Any], depth: int = 2) -> dict[str, Json]:
        """`depth` is that of its values."""
        copied, size = {}, 0
        for key, item in value.items():
            if type(key) is not str or not key.isascii():
                if not isinstance(key, str):
                    raise not_json(f"a key of type {type(key).__name__} is not a string")
                key = self.copy(key)
            if type(item) is str and item.isascii():
                size += len(key) + len(item)
                copied[key] = item
            else:
                size += len(key)
                copied[key] = self.copy(item, depth)
        self.spend(size + len(value))
        return copied


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _as_builtin(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Decimal) and value.is_finite():
        return read_number(str(value))
    for family, builtin in _BUILTINS.items():
        if isinstance(value, family):
            return builtin(value)
    raise not_json(f"a value of type {type(value).__name__} has no JSON form")
