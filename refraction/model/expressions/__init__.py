"""Expressions in CEL. A value is only ever bound to a variable, and never becomes a part of an expression."""

import dataclasses
import re
from collections.abc import Container, Mapping, Set
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from refraction.model.expressions.library import parse, readable
from refraction.model.expressions.program import Program, build, run
from refraction.model.expressions.tree import Name, Node, walk
from refraction.model.expressions.values import MISSING, Maybe, MissingValueError, Type, UnevaluableError
from refraction.model.values import Json

__all__ = ["Expression", "UnevaluableError", "as_arguments", "as_data", "compiled"]

_MAX_DEPTH = 102
_AS_THEY_ARE = frozenset({int, float, bool, type(None), Decimal, timedelta})


class Expression(NamedTuple):
    tree: Node
    program: Program
    reads: frozenset[str]
    """The variables that it uses."""
    may_be_boolean: bool

    def evaluate(self, variables: Mapping[str, Json]) -> Json:
        """Its value as plain JSON, on values from `as_data`, which it reads in place. Raises `UnevaluableError`."""
        return _as_json(run(self.program, variables))


@lru_cache(maxsize=4096)
def compiled(text: str, variables: tuple[str, ...]) -> Expression:
    """Compile an expression over these variables. Raises `ValueError` if it is faulty."""
    tree, may_be_boolean = parse(text, variables)
    reads = frozenset(node.name for node in walk(tree) if isinstance(node, Name) and node.name in variables)
    return Expression(tree, build(tree), reads, may_be_boolean)


def as_data(value: Any) -> Json:
    """A copy of any value for an expression to read: plain JSON, except that a `Decimal` or a `timedelta` stays one.

    A date or a time becomes its text in ISO 8601. What holds itself, or lies deeper than arguments may, is null.
    """
    return _converted(value, ())


def _converted(value: Any, around: tuple[int, ...]) -> Json:
    """Convert a value as `as_data` does. `around` has the ids of the values that hold this one."""
    if type(value) is str:
        return readable(value)
    if type(value) in _AS_THEY_ARE:
        return value
    if len(around) > _MAX_DEPTH or id(value) in around:
        return None
    around = (*around, id(value))
    if isinstance(value, (dict, Mapping)):
        return {str(_converted(key, around)): _converted(item, around) for key, item in value.items()}
    if isinstance(value, (list, tuple, Set)):
        return [_converted(item, around) for item in value]
    return _converted(_opened(value), around)


def as_arguments(arguments: Mapping[str, Any], required: Container[str] = ()) -> Json:
    """A call's arguments as `as_data` gives them. An optional one that was sent as null is absent."""
    return as_data({name: value for name, value in arguments.items() if value is not None or name in required})


def _opened(value: Any) -> Any:
    """One level of an object of another class."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    for base in (int, float, Decimal):
        if isinstance(value, base):
            return base(value)
    try:
        if isinstance(value, BaseModel):
            return value.model_dump(by_alias=True, warnings=False)
        return str(value) if isinstance(value, str) else to_jsonable_python(value, fallback=str)
    except ValueError:  # such as bytes that are no text
        return str(value)


def _as_json(value: Any) -> Json:
    match value:
        case Decimal() if value.is_finite() and value == value.to_integral_value() and value.adjusted() < 100:
            return int(value)
        case Decimal():
            return float(value)
        case list():
            return [*map(_as_json, value)]
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case Maybe():
            return _as_json(value.value)
        case Type():
            return value.name
        case datetime() | timedelta() | bytes():
            return to_jsonable_python(value, bytes_mode="base64")
    if value is MISSING:
        raise MissingValueError("a record of the list is not known")
    return value


_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[{}]""")


@lru_cache(maxsize=1024)
def template_parts(message: str, variables: tuple[str, ...]) -> tuple[str, ...]:
    """Split a message at each `${...}`.

    Texts and expressions in turn, from a text to a text. Raises `ValueError` if an expression is faulty.
    """
    parts: list[str] = []
    rest = message
    while "${" in rest:
        text, _, rest = rest.partition("${")
        end = _closing_brace(rest)
        try:
            compiled(rest[:end], variables)
        except ValueError as error:
            raise ValueError(f"${{{rest[:end]}}} is not sound CEL: {error}") from None
        parts += text, rest[:end]
        rest = rest[end + 1 :]
    return (*parts, rest)


def _closing_brace(text: str) -> int:
    depth = 1
    for piece in _PIECE.finditer(text):
        depth += {"{": 1, "}": -1}.get(piece[0], 0)
        if not depth:
            return piece.start()
    raise ValueError("${ is never closed")
