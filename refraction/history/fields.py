"""Finds the fields of a tool's result, in whichever format it is written."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, Path

_MAX_DEPTH = 32
_MAX_CAPTION = 200
"""So much text may stand around a result's JSON. With more it is a document, which may quote anything."""
_OPENING = lazy_pattern(r"[\[{]")
_LABEL = lazy_pattern(r"(?:[\w-]+ ){0,3}[\w-]+:")
"""What a tool itself puts before its data, such as `Found 3 orders:`."""
_YAML_OPENING = lazy_pattern(r"(?:---\s+)?(?:- |[\w.-]+:\s|[^\n:]{1,80}:\n\s*[-\w])")


class Field(NamedTuple):
    key: Path
    text: str
    is_key: bool = False
    """Whether it is the key of an object, as an id or an address may be."""
    is_quoted: bool = False
    """Whether it is from JSON that stands inside a field or a sentence, as it may in a mail's body."""

    @property
    def name(self) -> str:
        """The innermost key above it."""
        return "" if self.is_key else next((key for key in reversed(self.key) if isinstance(key, str)), "")


def fields_in(value: Json, key: Path = ()) -> list[Field]:
    """List each text and number of a value, with its path. A result with no structure is one field."""
    if isinstance(value, dict | list) and len(key) < _MAX_DEPTH:
        found = [Field((*key, name), str(name), is_key=True) for name in value] if isinstance(value, dict) else []
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            found += fields_in(item, (*key, name))
        return found
    if not isinstance(value, str):
        return [Field(key, str(value))] if value is not None and not isinstance(value, bool | dict | list) else []
    inner, caption = _structure_of(value.strip(), is_whole_result=not key)
    if not isinstance(inner, dict | list):
        return [Field(key, value)]
    found = fields_in(inner, key)
    is_block = len(key) == 3 and key[::2] == ("content", "text")  # as MCP wraps a result
    if (key and not is_block) or (caption and not (_LABEL.fullmatch(caption) and value.lstrip().startswith(caption))):
        found = [field._replace(is_quoted=True) for field in found]
    return [Field(key, caption), *found] if caption else found


def _structure_of(text: str, *, is_whole_result: bool) -> tuple[Json, str]:
    """The data that a text holds, or None, and the words around it. Inside a field only JSON counts."""
    if is_whole_result and (data := _yaml(text)):
        return data, ""
    with suppress(ValueError, RecursionError):
        if is_whole_result and text.startswith("{") and "}\n{" in text:  # JSON Lines
            return [*map(json.loads, text.splitlines())], ""
    opening = _OPENING.search(text, 0, _MAX_CAPTION if is_whole_result else 1)
    with suppress(ValueError, RecursionError):
        if opening:
            data, end = json.JSONDecoder().raw_decode(text, opening.start())
            caption = f"{text[: opening.start()]} {text[end:]}".strip()
            if len(caption) <= (_MAX_CAPTION if is_whole_result else 0):
                return data, caption
    return (read_printed(text) if is_whole_result else None), ""


def _yaml(text: str) -> Json:
    """Read a text as YAML, or return None. Prose with colons is YAML too, but has a sentence for a key."""
    if not _YAML_OPENING.match(text):
        return None
    import yaml

    with suppress(yaml.YAMLError, ValueError, StopIteration):
        events = yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        start = next(event for event in events if isinstance(event, yaml.NodeEvent))
        data = _yaml_node(start, events, 0)
        return None if any(isinstance(event, yaml.NodeEvent) for event in events) else data
    return None


def _yaml_node(event: object, events: Iterator[object], depth: int) -> Json:
    """Build a value from the parser's events, so that neither an alias nor deep nesting can cause much work."""
    import yaml

    if isinstance(event, yaml.ScalarEvent) or not isinstance(event, yaml.CollectionStartEvent):
        return getattr(event, "value", None)
    if depth > _MAX_DEPTH:
        raise ValueError
    items = []
    while not isinstance(item := next(events), yaml.CollectionEndEvent):
        items.append(_yaml_node(item, events, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    pairs = [*zip(map(str, items[::2]), items[1::2], strict=True)]
    if any(" " in name and isinstance(item, str) for name, item in pairs):
        raise ValueError
    return dict(pairs)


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
    """Read a list or an object as Python prints it, or return None. `Order(id='A1')` gives `{"id": "A1"}`.

    Nothing is evaluated. A `Decimal` and a `timedelta` stay what they are, a date or a time becomes its text in ISO
    8601, and an enum its value. What cannot be read stays as it was printed.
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
    """Return the value of a printed constructor call. Raises if its form is not known."""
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
    """Read a time zone as the standard library and Pydantic print one."""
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
