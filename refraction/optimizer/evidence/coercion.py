"""The other ways in which a single value can be read, given the type that a schema wants.

No digit or leading zero is lost, and two readings make a question.
"""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz

from refraction.catalog import Schema
from refraction.gate.signals import Signal, Signals
from refraction.model.values import Json, Path, canonical, grouped
from refraction.parser import read_literal

# No leading zero, sign or separator that a number could not give back.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,400}|(?=\.[0-9]))(\.[0-9]{1,400})?([eE][+-]?[0-9]{1,3})?")
_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]{0,14})) ?/ ?([1-9][0-9]{0,14})")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_SEPARATOR = re.compile(r"(?<=[^\W\d])[ _-]+(?=\w)|(?<=\w)[ _-]+(?=[^\W\d])")
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_SIMILAR = 75
_MAX_MEMBER = 200


class Mend(NamedTuple):
    value: Json
    signals: Signals = ()
    reason: str = ""
    """Empty if the value is unchanged."""
    holes: tuple[Path, ...] = ()
    """The places in `value` that are still wrong or missing."""

    @property
    def hopeless(self) -> bool:
        return () in self.holes


def readings(value: Json, schema: Schema) -> Iterator[Mend]:
    """What `value` may stand for under one branch of a schema. The caller checks that each fits."""
    if schema.choices:
        yield from _members(value, schema)
    types = schema.types
    if isinstance(value, str):
        yield from _from_text(value.strip(), types)
    elif isinstance(value, bool):
        if "string" in types and not schema.choices:
            yield Mend(canonical(value), (Signal.OTHER_VALUE,), "the schema wants text")
    elif isinstance(value, int | float):
        if "string" in types:
            # 1.10 was parsed as 1.1, and as a version or a code that is something else.
            signal = Signal.LOSSLESS if isinstance(value, int) or schema.choices else Signal.OTHER_VALUE
            yield Mend(str(value), (signal,), "the schema wants the number as text")
        if "boolean" in types and value in (0, 1):
            yield Mend(bool(value), (Signal.CUSTOMARY,), "the schema wants a boolean")
    elif isinstance(value, dict) and "string" in types and not schema.choices:
        yield Mend(json.dumps(value, ensure_ascii=False), (Signal.OTHER_VALUE,), "the schema wants it as JSON text")


def _from_text(text: str, types: frozenset[str]) -> Iterator[Mend]:
    if not types.isdisjoint(("integer", "number")) and (number := _number(text, types)) is not None:
        if _THOUSANDS.fullmatch(text):
            yield Mend(number, (Signal.OTHER_VALUE,), "the text is a number, but its dot may mark thousands")
        else:
            yield Mend(number, (Signal.LOSSLESS,), "the text is a number, with no digit lost")
    if "number" in types and (fraction := _FRACTION.fullmatch(text)):
        exact = Fraction(int(fraction[1]), int(fraction[2]))
        if Fraction(repr(float(exact))) == exact:
            yield Mend(float(exact), (Signal.CUSTOMARY,), "the text is a fraction, with no digit lost")
        else:
            yield Mend(float(exact), (Signal.OTHER_VALUE,), "the text is a fraction, which has to be rounded")
    if "boolean" in types and text.lower() in _BOOLEANS:
        signal = Signal.LOSSLESS if text.lower() in ("true", "false") else Signal.CUSTOMARY
        yield Mend(_BOOLEANS[text.lower()], (signal,), "the text is a boolean")
    if "null" in types and text in ("null", "None"):
        yield Mend(None, (Signal.LOSSLESS,), "the text is a null")
    if not types.isdisjoint(("array", "object")) and text.startswith(("[", "{", "(", '"')):
        try:
            inner = read_literal(text)
        except ValueError:
            return
        if isinstance(inner, list | dict):
            yield Mend(inner, (Signal.LOSSLESS,), "the text is an encoded list or object")
        elif isinstance(inner, str):
            yield from _from_text(inner.strip(), types & {"array", "object"})


def _number(text: str, types: frozenset[str]) -> int | float | None:
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    exact = Decimal(text)
    if not match[2] and (not match[1] or ("number" not in types and match[1] == ".0")):
        return int(exact)  # but not "19.00", which for a whole number may be 1900 cents
    if "number" not in types:
        return None
    return float(text) if Decimal(repr(float(text))) == exact else None


@lru_cache(maxsize=64)
def _by_plain(schema: Schema) -> dict[str, list[str]]:
    return grouped((_plain(choice), choice) for choice in schema.choices if isinstance(choice, str))


def _members(value: Json, schema: Schema) -> Iterator[Mend]:
    if not isinstance(value, str | bool) or len(str(value)) > _MAX_MEMBER:
        return
    text, members = _plain(str(value)), _by_plain(schema)
    same = members.get(text, [])
    for member in same:
        yield Mend(member, (Signal.LOSSLESS,), "it is an allowed value but for case and separators")
    if not same and isinstance(value, str):
        scores = [(_similarity(text, plain), member) for plain, group in members.items() for member in group]
        best = max((score for score, _ in scores), default=0)
        nearest = (member for score, member in scores if score == best >= _SIMILAR)
        yield from (Mend(member, (Signal.OTHER_VALUE,), "it is the nearest allowed value") for member in nearest)


def _similarity(text: str, member: str) -> float:
    shorter, longer = sorted((text, member), key=len)
    if len(shorter) >= 3 and longer.startswith(shorter):
        return max(_SIMILAR, fuzz.ratio(text, member))
    return 0 if any(letter.isdigit() for letter in text) else fuzz.ratio(text, member)


def _plain(text: str) -> str:
    """Signs, dots and digits stay: `C++` is not `C`, and `1-2` is not `12`."""
    return _SEPARATOR.sub("", text.strip().casefold())
