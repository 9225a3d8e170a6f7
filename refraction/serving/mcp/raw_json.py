"""Finding and replacing parts of a JSON document, so that every other byte stays as it was written."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from refraction.model.values import Json

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_GAP = re.compile(rb"(?:[\s,:]|\xef\xbb\xbf)*+")
_SCALAR = re.compile(_STRING + rb'|[^\s,:\[\]{}"]++')
_MEMBER = re.compile(rb"%b(%b)%b(%b|)" % (_GAP.pattern, _STRING, _GAP.pattern, _SCALAR.pattern))
"""A key, and its value if that is a scalar."""
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+([\[\]{}])")
_ENCODER = json.JSONEncoder(separators=(",", ":"))


def dump(value: Json) -> bytes:
    return _ENCODER.encode(value).encode()


def array(items: list[bytes]) -> bytes:
    return b"[" + b",".join(items) + b"]"


def is_array(raw: bytes) -> bool:
    return raw.startswith(b"[", _skip(raw, 0))


def items(raw: bytes) -> list[bytes]:
    """The items of an array."""
    return [raw[span] for span in _children(raw)]


def member(raw: bytes, key: str) -> bytes | None:
    """The value of a key of an object."""
    span = _find(raw, key)
    return raw[span] if span else None


def with_member(raw: bytes, key: str, value: bytes) -> bytes:
    return edited(raw, key, lambda _: value)


def edited(raw: bytes, key: str, edit: Callable[[bytes], bytes]) -> bytes:
    """An object with the value of a key passed through `edit`. A missing one counts as an empty object."""
    if span := _find(raw, key):
        return raw[: span.start] + edit(raw[span]) + raw[span.stop :]
    return appended(raw, dump(key) + b":" + edit(b"{}"))


def with_nested(raw: bytes, keys: Sequence[str], value: bytes) -> bytes:
    """`with_member`, through objects that are made if they are missing."""
    if not keys:
        return value
    return edited(raw, keys[0], lambda inner: with_nested(inner, keys[1:], value))


def appended(raw: bytes, part: bytes) -> bytes:
    """An array with one more item, or an object with one more `"key":value`."""
    end = len(raw.rstrip()) - 1
    empty = _skip(raw, _skip(raw, 0) + 1) == end
    return raw[:end] + (b"" if empty else b",") + part + raw[end:]


def dump_as_spelt(value: Json, original: bytes) -> bytes:
    """Encode an edited `original`. A decimal that survives keeps its digits, which a float may not hold."""
    spellings: dict[float, list[str]] = {}
    json.loads(
        original.decode(errors="replace"), parse_float=lambda text: spellings.setdefault(float(text), []).append(text)
    )
    if not spellings:
        return dump(value)
    for texts in spellings.values():
        texts.reverse()

    def encode(part: Json) -> bytes:
        if isinstance(part, dict):
            return b"{" + b",".join(dump(key) + b":" + encode(item) for key, item in part.items()) + b"}"
        if isinstance(part, list):
            return array([encode(item) for item in part])
        if isinstance(part, float) and (texts := spellings.get(part)):
            return (texts.pop() if len(texts) > 1 else texts[0]).encode()
        return dump(part)

    return encode(value)


def _find(raw: bytes, key: str) -> slice | None:
    """Where a key's value lies. Of a repeated key the last counts, as it does for the parsers on both sides."""
    plain, found, position = dump(key), None, _skip(raw, 0) + 1
    while member := _MEMBER.match(raw, position):
        spelt, start, position = member[1], member.start(2), member.end()
        if start == position:
            position = _end_of_value(raw, start)
        if spelt == plain or (
            (b"\\" in spelt or not spelt.isascii()) and json.loads(spelt.decode(errors="replace")) == key
        ):
            found = slice(start, position)
    return found


def _children(raw: bytes) -> Iterator[slice]:
    """Where each item of an array lies. It does not recurse, so any depth can be read."""
    start = _skip(raw, _skip(raw, 0) + 1)
    while not raw.startswith((b"]", b"}"), start):
        end = _end_of_value(raw, start)
        yield slice(start, end)
        start = _skip(raw, end)


def _end_of_value(raw: bytes, position: int) -> int:
    if scalar := _SCALAR.match(raw, position):
        return scalar.end()
    depth = 0
    while bracket := _UP_TO_BRACKET.match(raw, position):
        position = bracket.end()
        depth += 1 if bracket[1] in b"[{" else -1
        if depth == 0:
            return position
    raise ValueError("the JSON text is cut short")


def _skip(raw: bytes, position: int) -> int:
    gap = _GAP.match(raw, position)
    return gap.end() if gap else position
