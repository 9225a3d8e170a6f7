"""Makes a value fit its schema, at any depth, or says which parts of it must be asked for."""

import re
from collections.abc import Container, Iterator

from refraction.catalog import Schema
from refraction.catalog.schema import ANYTHING
from refraction.checker.placeholders import NULL_TEXTS
from refraction.checker.validation import ValueChecker
from refraction.gate.signals import Signal, Signals, is_certain, is_doubtful
from refraction.model.lexicon import ENVELOPES, REMARKS
from refraction.model.names import stem
from refraction.model.values import Json, canonical
from refraction.optimizer.evidence.coercion import Mend, readings
from refraction.optimizer.evidence.likeness import likeness

_MAX_HOLES = 6
"""With more gaps than this, one question for the whole value is kinder."""
_MAX_DEPTH = 64
_LISTED = re.compile(r"[,;|\n]|^\s*[\[{(]|^\s*$")
_ELEMENTS = re.compile(r"\s*+<(\w{1,50})>[^<]*+</\1>")
_SCHEMA_WORDS = frozenset({"type", "description", "title", "value"})


def as_unset(value: Json, name: str, schema: Schema = ANYTHING) -> Signals:
    """How surely a value that cannot stand means "not given". A switch or a remark narrows nothing."""
    widens = (Signal.MAY_BE_FILTER,) * (schema.types != {"boolean"} and name not in REMARKS)
    if value is None or value in ("", [], {}) or (isinstance(value, str) and value.isspace()):
        return (Signal.NO_VALUE, *widens)
    if value not in NULL_TEXTS:
        return ()
    is_text = schema.accepts(value) and not schema.format_validator
    return (Signal.VALUE_LOST if is_text else Signal.SAYS_NOTHING, *widens)


def mend(value: Json, schema: Schema, deferred: Container[str]) -> Mend:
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
        """Readings that keep the value's structure."""
        if isinstance(value, dict) and (undressed := self._undressed(value, branch, depth)):
            yield undressed
        for reading in readings(value, branch):
            inner = self.mend(reading.value, branch, depth) if isinstance(reading.value, list | dict) else None
            yield _joined(reading, inner) if inner else reading
        if isinstance(value, list) and "array" in branch.types:
            yield self._items(value, branch, depth)
        elif isinstance(value, dict) and "object" in branch.types:
            yield self._entries(value, branch, depth)

    def _regrouped(self, value: Json, branch: Schema, depth: int) -> Iterator[Mend]:
        """Readings that put a list around the value, or take one off."""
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

    def _undressed(self, value: dict[str, Json], branch: Schema, depth: int) -> Mend | None:
        """The value inside an imitation of its own schema, such as `{"type": "string", "value": "Paris"}`."""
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
    """`{"item": ...}`, where that cannot be an item itself."""
    if not isinstance(value, dict) or len(value) != 1 or stem(key := next(iter(value))) not in ENVELOPES:
        return False
    return key not in items.properties and (bool(items.properties) or not items.accepts(value))


def _as_list(value: Json, items: Schema) -> tuple[list[Json], Signal, str]:
    """Commas part a list for sure only between allowed values: "Paris, France" and "1,200" are one item."""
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
