"""What a conversation knows of a record."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from heapq import merge
from typing import NamedTuple

from refraction.history import History, PastCall
from refraction.history.failures import will_last
from refraction.history.history import own_words
from refraction.history.tracked import TrackedCall
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.names import fold, words
from refraction.model.rules import Record
from refraction.model.values import Json, grouped

_MAX_WRAPPING = 3
"""A result's list may lie so many objects deep, as in `{"data": {"items": [...]}}`."""


class Known(NamedTuple):
    value: Json
    call: PastCall
    """The oldest call that it rests on."""
    lost: frozenset[str] | None = None
    """Unless a look-up gave it all, the fields of its last look-up that this lacks."""


class Unknown(NamedTuple):
    is_stale: bool = False
    """Whether something has changed it, or is about to, or it is too old."""
    awaits: str = ""
    """The tool of an earlier call of this reply, whose result is needed."""
    failure: Json = None
    """What its look-up said instead, if trying again will not help."""


class Reading(NamedTuple):
    """How a rule uses a record."""

    words: frozenset[str] = frozenset()
    """Among these are the fields that it reads, at any depth."""
    fields: frozenset[str] | None = None
    """The record's own fields that can change its verdict, or None if that may be any."""

    def spared_by(self, record: Record, tool: str) -> tuple[str, ...] | None:
        """The fields that a tool changes, if the rule reads none of them."""
        changed = record.changes_only.get(tool)
        return changed if changed is not None and self.fields is not None and self.fields.isdisjoint(changed) else None


class Sources:
    """The calls that may tell of one kind of record, sorted once for all the keys of a list."""

    def __init__(self, record: Record, newest: Iterable[PastCall]) -> None:
        self._record = record
        calls = [*enumerate(call for call in newest if call.tool in record.tools)]
        self._by_key = grouped(
            (key, (place, call)) for place, call in calls if call.tool == record.lookup for key in _keys(record, call)
        )
        self._others = [(place, call) for place, call in calls if call.tool != record.lookup]

    def about(self, key: Json) -> Iterator[PastCall]:
        """Yield the calls that may tell of a key, newest first."""
        return (call for _, call in merge(self._by_key.get(_spelt(key), ()), self._others))


def find(
    record: Record, key: Json, newest: Iterable[PastCall], reading: Reading, coming: Iterable[str] = ()
) -> Known | Unknown:
    """Find the latest state of a record.

    `coming` are fields that the rule does not read, and that calls of this reply will change.
    """
    about = (call for call in newest if call.tool in record.tools and _may_be_about(record, key, call))
    changed = {*coming}
    newer: dict[str, Json] = {}  # fields from later results, which lacked others that the rule reads

    def known(value: Json, call: PastCall, lost: frozenset[str] | None = None) -> Known | Unknown:
        # A field that the record lacks may be a slip for one that the rule reads.
        if (changed or newer) and not (isinstance(value, dict) and changed <= value.keys() | newer.keys()):
            return Unknown(is_stale=True)
        return Known(value | newer, call, lost or frozenset()) if newer else Known(value, call, lost)

    for call in about:
        if call.tool == record.lookup:
            if call.succeeded or _only_looks_failed(call, reading.words):
                return known(call.data, call)
            if call.returned and call.outcome != "not_run" and will_last(call.returned.error):
                return Unknown(failure=call.result)
            continue
        if not record.is_changed_by(call.tool):
            part = _listed(record, key, call)
        elif call.failed:
            continue
        else:  # it has acted, or may have
            part = call.data if call.succeeded and isinstance(call.data, dict) and _gives(record, key, call) else None
            if (spared := reading.spared_by(record, call.tool)) is not None:
                changed.update(spared if part is None or not _has_all(part, reading) else ())
            elif part is None:
                return Unknown(
                    is_stale=True, awaits=call.tool if isinstance(call, TrackedCall) and call.is_open else ""
                )
            else:
                return known(part, call, frozenset(_looked_up_fields(record, about)).difference(part, newer))
        if part is not None:
            if _has_all(part, reading):
                return known(part, call, frozenset())
            newer = part | newer
    return Unknown(is_stale=bool(newer) and (reading.fields is None or not reading.fields.isdisjoint(newer)))


def is_fresh(record: Record, call: PastCall, history: History, now: float | None) -> bool:
    """Whether a record is within its `max_age`.

    Where the time of the call is not known, only one since the user last spoke meets a `max_age` in time.
    """
    if not isinstance(record.max_age, timedelta):
        return record.max_age is None or _turns_since(call, history) <= record.max_age
    if call.time is None or now is None:
        return not _turns_since(call, history)
    is_recent = now - call.time <= record.max_age.total_seconds()
    return is_recent and not (call.is_time_late and _turns_since(call, history))


def may_concern(record: Record, key: Json, arguments: dict[str, Json]) -> bool:
    """Whether a call may change this record.

    A tool that has the key under another name, or not at all, may change any record of the kind.
    """
    return record.key not in arguments or _is_passed(key, arguments)


def is_key(value: Json, key: Json) -> bool:
    return _spelt(value) == _spelt(key)


def _spelt(key: Json) -> str:
    return str(key).casefold().removesuffix(".0")


def _is_passed(key: Json, arguments: dict[str, Json]) -> bool:
    """Whether the key is an argument, or an item of one."""
    items = (item for value in arguments.values() if isinstance(value, list) for item in value)
    return _spelt(key) in map(_spelt, (*arguments.values(), *items))


def _turns_since(call: PastCall, history: History) -> int:
    """How often the user has spoken since. Several messages with no reply between them are one turn."""
    if any(call is one for one in history.known):
        return call.turns_ago
    turns, has_spoken = 0, False
    for place in reversed(range(len(history.events))):
        if type(event := history.events[place]) is Reply:
            turns, has_spoken = turns + has_spoken, False
            if call in history.calls_at(place):
                break
        elif type(event) is Prompt and event.role == "user" and own_words(event):
            has_spoken = True
    return turns


def _has_all(part: dict[str, Json], reading: Reading) -> bool:
    """Whether a part of a record has every field that the rule reads.

    A list may give only a summary, on which `!has(account.frozen)` must not pass.
    """
    return reading.fields is not None and reading.fields <= part.keys()


def _listed(record: Record, key: Json, call: PastCall) -> dict[str, Json] | None:
    """The item of a result that has this key, if there is just one."""
    if not call.succeeded:
        return None
    found = [item for name, item in _items(call.data) if any(is_key(one, key) for one in _own_key(record, name, item))]
    return found[0] if found and all(item == found[0] for item in found) else None


def _items(result: Json, depth: int = 0) -> Iterator[tuple[str | None, dict[str, Json]]]:
    """The objects of a result's lists, and those that an object holds by name. It looks into no item of a list."""
    if isinstance(result, list):
        yield from ((None, item) for item in result if isinstance(item, dict))
    elif isinstance(result, dict) and depth < _MAX_WRAPPING:
        for name, value in result.items():
            if isinstance(value, dict):
                yield name, value
            yield from _items(value, depth + 1)


def _own_key(record: Record, name: str | None, item: dict[str, Json]) -> list[Json]:
    """Return a list of the item's key, or an empty one. `account_id` may be spelt `accountId`, or `id`."""
    if name is not None:
        return [name]
    if record.listed_key:
        return [item[record.listed_key]] if record.listed_key in item else []
    if (key := record.key or "") in item:
        return [item[key]]
    for spelling in (fold(key), "id") if words(key)[-1:] == ("id",) else (fold(key),):
        if values := [value for field, value in item.items() if fold(field) == spelling]:
            return values[:1]
    return []


def _only_looks_failed(call: PastCall, fields: frozenset[str]) -> bool:
    """Whether a look-up gave a record that speaks of an error, such as a job that has failed."""
    is_answer = call.returned is not None and call.outcome == "unknown" and not call.returned.is_error
    return is_answer and isinstance(call.data, dict) and not fields.isdisjoint(call.data)


def _may_be_about(record: Record, key: Json, call: PastCall) -> bool:
    if call.tool == record.lookup:
        return _gives(record, key, call)
    if not record.is_changed_by(call.tool):
        return True
    names_another = isinstance(call.data, dict) and record.key in call.data and not _gives(record, key, call)
    return _is_passed(key, call.args) or (may_concern(record, key, call.args) and not names_another)


def _gives(record: Record, key: Json, call: PastCall) -> bool:
    return record.key is None or _spelt(key) in _keys(record, call)


def _keys(record: Record, call: PastCall) -> list[str]:
    """The key of the record that a call gives, if it shows one. A tool that makes the record has it in the result."""
    holder = call.args if record.key in call.args or not isinstance(call.data, dict) else call.data
    return [_spelt(holder[record.key])] if record.key is not None and record.key in holder else []


def _looked_up_fields(record: Record, earlier: Iterator[PastCall]) -> Iterable[str]:
    result = next((call.data for call in earlier if call.tool == record.lookup and call.succeeded), None)
    return result if isinstance(result, dict) else ()
