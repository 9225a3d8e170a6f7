"""The data in a Python object's `str` or `repr`, which is how some frameworks pass on what a function returned."""

import ast
import re
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

_MAX_LENGTH = 1_000_000
"""Python's parser takes hundreds of bytes for each character."""
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_OPENING = lazy_pattern(r"[\[{(]|[\w.]+\(")
_FIELD = lazy_pattern(r"\w+=")
_NOT_PYTHON = lazy_pattern(
    rf"(?P<quoted>{_QUOTED})"
    rf"|<[\w.|]+: (?P<enum>{_QUOTED}|-?[\d.]+)>"
    r"|(?P<opaque><[^<>\n]{1,200}>|(?<=TzInfo\()[+-]\d\d:\d\d)"
    r"|(?<=[^\s,]) (?=\w+=)"  # between the fields in a Pydantic model's `str`
)
_TIMES: dict[str, Any] = {"date": date, "datetime": datetime, "time": time, "timedelta": timedelta}


def read_printed(text: str) -> Json:
    """`Order(id='A1')` and `id='A1'` are `{"id": "A1"}`. It is None if the text is no list or object in Python's print.

    Nothing is evaluated. A `Decimal` and a `timedelta` stay what they are, a date or a time becomes its text in
    ISO 8601, and an enum its value. What cannot be read stays as it was printed.
    """
    is_model = bool(_FIELD.match(text))
    if len(text) > _MAX_LENGTH or not (is_model or _OPENING.match(text)):
        return None
    source = _NOT_PYTHON.sub(_as_python, text)
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        data = _data_in(ast.parse(f"Model({source})" if is_model else source, mode="eval").body)
        return data if isinstance(data, dict | list) else None
    return None


def _as_python(found: re.Match[str]) -> str:
    return found["quoted"] or found["enum"] or (repr(found["opaque"]) if found["opaque"] else ", ")


def _data_in(node: ast.expr) -> Json:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [*map(_data_in, items)]
        case ast.Dict(keys, values):
            return {str(key and _data_in(key)): _data_in(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            with suppress(ArithmeticError, LookupError, OSError, TypeError, ValueError):
                return _built(name, node)
        case ast.Name(name) if name not in ("inf", "nan"):
            raise ValueError("Python prints no bare word")
    return ast.unparse(node)


def _built(name: str, call: ast.Call) -> Json:
    """Raises if it is none of the forms that are known."""
    given = [*map(_data_in, call.args)]
    keywords = (one for one in call.keywords if (name, one.arg) != ("array", "dtype"))
    named = {str(one.arg): (_zone if one.arg == "tzinfo" else _data_in)(one.value) for one in keywords}
    if name in _TIMES:
        moment = _TIMES[name](*given, **named)
        return moment if isinstance(moment, timedelta) else moment.isoformat()
    if name == "Decimal":
        return Decimal(*given)
    if not given:
        return [] if name in ("set", "frozenset") else named
    if named or len(given) > 1:
        raise ValueError("its fields have no names")
    return given[0]  # `UUID('...')`, or NumPy's `array([...], dtype=object)`


def _zone(node: ast.expr) -> Any:
    """As the standard library and Pydantic print one."""
    match node:
        case ast.Attribute(_, "utc") | ast.Call(_, [ast.Name("UTC")]):
            return UTC
        case ast.Call(ast.Name("TzInfo"), [offset]):
            given = _data_in(offset)
            return (
                timezone(timedelta(seconds=given))
                if isinstance(given, int)
                else time.fromisoformat(f"00:00{given}").tzinfo
            )
        case ast.Call(ast.Attribute(_, "timezone"), [offset, *_]):
            return timezone(_data_in(offset))
        case ast.Call(ast.Attribute(_, "ZoneInfo"), [], [ast.keyword("key", key)]):
            return ZoneInfo(_data_in(key))
    raise ValueError("the time zone is not known")
