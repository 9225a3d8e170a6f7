"""Mends a value that does not fit its schema, by the other ways in which it can be read.

No digit or leading zero is lost, and two readings make a question.
"""

import json
import re
from collections.abc import Container, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import fuzz

from refraction.catalog import Schema
from refraction.catalog.schema import ANYTHING
from refraction.checker.placeholders import NULL_TEXTS
from refraction.checker.validation import ValueChecker
from refraction.gate.signals import Signal, Signals, is_certain, is_doubtful
from refraction.model.issues import Issue
from refraction.model.lexicon import ENVELOPES, REMARKS
from refraction.model.names import stem
from refraction.model.values import Json, Path, canonical, get_at, grouped, with_value
from refraction.optimizer.likeness import likeness
from refraction.parser import read_literal

# No leading zero, sign or separator that a number could not give back.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,400}|(?=\.[0-9]))(\.[0-9]{1,400})?([eE][+-]?[0-9]{1,3})?")
_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]{0,14})) ?/ ?([1-9][0-9]{0,14})")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_SEPARATOR = re.compile(r"(?<=[^\W\d])[ _-]+(?=\w)|(?<=\w)[ _-]+(?=[^\W\d])")
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_SIMILAR = 75
_MAX_MEMBER = 200
_MAX_HOLES = 6
"""With more gaps than this, one question for the whole value is kinder."""
_MAX_DEPTH = 64
_LISTED = re.compile(r"[,;|\n]|^\s*[\[{(]|^\s*$")
_ELEMENTS = re.compile(r"\s*+<(\w{1,50})>[^<]*+</\1>")
_SCHEMA_WORDS = frozenset({"type", "description", "title", "value"})


class Mend(NamedTuple):
    """A value after mending, with the evidence for the change."""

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
    """Yield what a value may stand for under one branch of a schema. The caller checks that each fits."""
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
    """Strip a text of case and separators. Signs, dots and digits stay: `C++` is not `C`, and `1-2` is not `12`."""
    return _SEPARATOR.sub("", text.strip().casefold())


def as_unset(value: Json, name: str, schema: Schema = ANYTHING) -> Signals:
    """Return the evidence that a value which cannot stand means "not given", or nothing if it does not.

    Dropping it may widen what the call applies to, unless it is a switch or a remark.
    """
    widens = (Signal.MAY_BE_FILTER,) * (schema.types != {"boolean"} and name not in REMARKS)
    if value is None or value in ("", [], {}) or (isinstance(value, str) and value.isspace()):
        return (Signal.NO_VALUE, *widens)
    if value not in NULL_TEXTS:
        return ()
    is_text = schema.accepts(value) and not schema.format_validator
    return (Signal.VALUE_LOST if is_text else Signal.SAYS_NOTHING, *widens)


def mend(value: Json, schema: Schema, deferred: Container[str]) -> Mend:
    """Return the best reading of a value that fits a schema.

    The texts in `deferred` are references, and fit anywhere.
    """
    return _Mender(deferred).mend(value, schema, 0)


class _Mender:
    def __init__(self, deferred: Container[str]) -> None:
        self.judge = ValueChecker(deferred)
        # Without it, each level of a recursive union would multiply the work. It holds each value to keep its id.
        self.done: dict[tuple[int, int], tuple[Json, Mend]] = {}

    def mend(self, value: Json, schema: Schema, depth: int) -> Mend:
        if self.judge.fits(schema, value):
            return Mend(value)
        key = id(value), id(schema)
        if key not in self.done:
            self.done[key] = value, Mend(value, holes=((),))  # what a cycle finds
            if depth < _MAX_DEPTH:
                self.done[key] = value, self._best(value, schema, depth + 1)
        return self.done[key][1]

    def _best(self, value: Json, schema: Schema, depth: int) -> Mend:
        partial: list[Mend] = []
        for attempt in (self._as_written, self._regrouped):
            mends = [mend for branch in schema.branches for mend in attempt(value, branch, depth)]
            partial += (mend for mend in mends if 0 < len(mend.holes) <= _MAX_HOLES and not mend.hopeless)
            whole = [mend for mend in mends if not mend.holes and self.judge.fits(schema, mend.value)]
            if whole:
                best = [mend for mend in whole if is_certain(mend.signals)]
                best = best or [mend for mend in whole if not is_doubtful(mend.signals)] or whole
                # Two readings are a question. 1 and 1.0 are one reading.
                if all(mend.value == best[0].value and _kind(mend.value) == _kind(best[0].value) for mend in best):
                    return best[0]
                return Mend(value, holes=((),))
        return min(partial, key=lambda mend: len(mend.holes), default=Mend(value, holes=((),)))

    def _as_written(self, value: Json, branch: Schema, depth: int) -> Iterator[Mend]:
        """Yield the readings that keep the value's structure."""
        if isinstance(value, dict) and (undressed := self._out_of_schema(value, branch, depth)):
            yield undressed
        for reading in readings(value, branch):
            inner = self.mend(reading.value, branch, depth) if isinstance(reading.value, list | dict) else None
            yield _joined(reading, inner) if inner else reading
        if isinstance(value, list) and "array" in branch.types:
            yield self._items(value, branch, depth)
        elif isinstance(value, dict) and "object" in branch.types:
            yield self._entries(value, branch, depth)

    def _regrouped(self, value: Json, branch: Schema, depth: int) -> Iterator[Mend]:
        """Yield the readings that put a list around the value, or take one off."""
        if isinstance(value, list):
            if len(value) == 1 and "array" not in branch.types:
                yield self._taken_out(value[0], "the list has one item", branch, depth)
        elif "array" in branch.types and _is_item_element(value, branch.items or ANYTHING):
            yield self._taken_out(
                next(iter(value.values())), "the list's items stand under XML's name for them", branch, depth
            )
        elif "array" in branch.types and value not in (None, *NULL_TEXTS):
            items, signal, reason = _as_list(value, branch.items or ANYTHING)
            if items:
                yield _joined(Mend(items, (signal,), reason), self._items(items, branch, depth))

    def _taken_out(self, inner: Json, reason: str, branch: Schema, depth: int) -> Mend:
        return _joined(Mend(inner, (Signal.CUSTOMARY,), reason), self.mend(inner, branch, depth))

    def _out_of_schema(self, value: dict[str, Json], branch: Schema, depth: int) -> Mend | None:
        """Take a value out of an imitation of its own schema, such as `{"type": "string", "value": "Paris"}`."""
        if "object" in branch.types or not value.keys() <= _SCHEMA_WORDS:
            return None
        key = "value" if "value" in value else "description"
        if key not in value or (key == "description" and ("type" not in value or value[key] == branch.description)):
            return None
        return self._taken_out(value[key], "it is dressed as a schema", branch, depth)

    def _items(self, value: list[Json], branch: Schema, depth: int) -> Mend:
        mends = {index: self.mend(item, branch.at((index,)), depth) for index, item in enumerate(value)}
        return _gathered([mend.value for mend in mends.values()], dict(mends.items()), [])

    def _entries(self, value: dict[str, Json], branch: Schema, depth: int) -> Mend:
        declared, closed = branch.properties, branch.node.get("additionalProperties") is False and not branch.extras
        free = [name for name in declared if name not in value and (closed or name in branch.required)]
        mends: dict[str | int, Mend] = {}
        notes: list[Mend] = []
        for key, item in value.items():
            name = key
            if key not in declared:
                matches = [other for other in free if likeness(key, other).is_whole]
                if len(matches) == 1:
                    free.remove(name := matches[0])
                    notes.append(Mend(None, likeness(key, name).signals, f"the key {key} is spelt {name}"))
                elif closed:
                    notes.append(Mend(None, (Signal.VALUE_LOST,), f"the schema has no key {key}"))
                    continue
            mended = self.mend(item, branch.at((name,)), depth)
            if mended.hopeless and name not in branch.required and (unset := as_unset(item, name, branch.at((name,)))):
                notes.append(Mend(None, unset, f"the optional {name} is blank"))
            else:
                mends[name] = mended
        notes += (Mend(None, holes=((name,),)) for name in branch.required if name not in mends)
        return _gathered({name: mend.value for name, mend in mends.items()}, mends, notes)


def _is_item_element(value: Json, items: Schema) -> bool:
    """Whether a value is a wrapper such as `{"item": ...}`, and cannot be an item itself."""
    if not isinstance(value, dict) or len(value) != 1 or stem(key := next(iter(value))) not in ENVELOPES:
        return False
    return key not in items.properties and (bool(items.properties) or not items.accepts(value))


def _as_list(value: Json, items: Schema) -> tuple[list[Json], Signal, str]:
    """Read a value as a list. Commas surely part it only between allowed values: "Paris, France" is one item."""
    if isinstance(value, str) and _ELEMENTS.match(value):
        return [value], Signal.OTHER_VALUE, "the markup may list several"
    if not isinstance(value, str) or not _LISTED.search(value) or (items.choices and items.accepts(value)):
        return [value], Signal.LOSSLESS, "one item stands for a list"
    has_commas = "," in value and not value.lstrip().startswith(("[", "{", "("))
    parts = [part.strip() for part in value.split(",")] if has_commas else []
    return parts, Signal.CUSTOMARY if items.choices else Signal.OTHER_VALUE, "the text lists its items with commas"


def _gathered(value: Json, children: dict[str | int, Mend], notes: list[Mend]) -> Mend:
    parts = [*children.values(), *notes]
    holes = [(key, *hole) for key, child in children.items() for hole in child.holes]
    reasons = list(dict.fromkeys(part.reason for part in parts if part.reason))
    signals = tuple(dict.fromkeys(signal for part in parts for signal in part.signals))
    return Mend(value, signals, "; ".join(reasons[:4]), (*holes, *(hole for note in notes for hole in note.holes)))


def _joined(outer: Mend, inner: Mend) -> Mend:
    reason = "; ".join(filter(None, (outer.reason, inner.reason)))
    return Mend(inner.value, outer.signals + inner.signals, reason, inner.holes)


def _kind(value: Json) -> str:
    return "number" if type(value) in (int, float) else canonical(value)


def cleared(mended: Mend, suspicions: Iterable[Issue], schema: Schema) -> Mend:
    """Mend what is suspect about a value that fits. Keys are renamed last, so that the issues' paths stay right."""
    for issue in sorted(suspicions, key=lambda issue: (issue.code == "near-miss-key", -len(issue.path))):
        path = issue.path[1:]
        if issue.severity == "error" and not any(path[: len(hole)] == hole for hole in mended.holes):
            value, signals, reason, holes = _cleared(mended.value, path, issue, schema)
            reason = "; ".join(dict.fromkeys(filter(None, (*mended.reason.split("; "), reason))))
            earlier = (_renamed_hole(hole, path, issue) for hole in mended.holes)
            mended = Mend(value, (*mended.signals, *signals), reason, (*earlier, *holes))
    return mended


def _cleared(value: Json, path: Path, issue: Issue, schema: Schema) -> Mend:
    if issue.code == "near-miss-key":
        key, meant = str(path[-1]), issue.expected
        entries = {meant if name == key else name: item for name, item in get_at(value, path[:-1]).items()}
        alike = likeness(key, meant)
        signals = alike.signals if alike.is_whole else (Signal.DOUBTFUL_SLIP,)
        return Mend(with_value(value, path[:-1], entries), signals, f"the key {key} is spelt {meant}")
    if issue.code == "leaked-markup":
        reason = "a token of the chat template may have been left in the value"
        return Mend(with_value(value, path, issue.expected), (Signal.MAY_BE_MEANT_SO,), reason)
    if issue.code == "wrong-date-format" and issue.expected:
        if ":" in issue.found and ":" not in issue.expected:
            return Mend(with_value(value, path, issue.expected), (Signal.OTHER_VALUE,), "the date loses its time")
        return Mend(with_value(value, path, issue.expected), (Signal.LOSSLESS,), "the date has only this reading")
    if issue.code == "null-as-text" and "null" in schema.at(path).types:
        return Mend(with_value(value, path, None), (Signal.OTHER_VALUE,), "the text may stand for a null")
    return Mend(value, holes=(path,))


def _renamed_hole(hole: Path, path: Path, issue: Issue) -> Path:
    is_within = issue.code == "near-miss-key" and hole[: len(path)] == path
    return (*path[:-1], issue.expected, *hole[len(path) :]) if is_within else hole
