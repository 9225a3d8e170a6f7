"""Builds `calls` for a rule: the earlier calls that belong to it, and each way that the unknown ones may have gone."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple

from refraction.catalog import Catalog, Schema
from refraction.history import History, PastCall
from refraction.history.gaps import missing_calls
from refraction.model.expressions import as_arguments, as_data, compiled
from refraction.model.expressions.values import UnevaluableError
from refraction.model.rules import Rule
from refraction.model.values import Json, Path, canonical

MAY_BE_MISSING = (
    "the messages may lack earlier calls, as after a summary; send them all, or name the conversation from its start "
    "to a guard or a gateway with a ledger"
)
NEEDS_LEDGER = "it has `per`, so only a guard with a ledger can judge it"
_MAX_APART = 3
"""So many unknown calls are tried one by one. More are tried by their tools."""
_MAX_GROUPS = 6
_MAX_SHAPES = 4
"""A call keeps its entries for so many rules that read different things of it."""
_PLAIN = frozenset({int, float, bool})


class Calls:
    """The entries of `calls` for one rule and key. Each is made once, however many calls of a reply read it."""

    def __init__(self, rule: Rule, past: Iterable[PastCall], catalog: Catalog) -> None:
        self._rule = rule
        self.acted: list[Json] = []
        """As if each unknown call had acted."""
        self._spared: list[Json] = []
        """As if none had."""
        self._unknown: dict[_Kind, list[int]] = {}
        self._shape = shape = _Shape(rule.past_arguments, rule.reads_results, "time" in rule.words, catalog)
        tools = rule.past_tools
        self._extend([_entry_of(call, shape) for call in past if tools is None or call.tool in tools])

    def add_sibling(self, tool: str, arguments: dict[str, Json], outcome: str, time: float | None) -> None:
        """Add an earlier call of the same reply."""
        self._extend([_entry(self._shape, tool, arguments, outcome, None, time)], is_sibling=True)

    def _extend(self, entries: list[dict[str, Json]], *, is_sibling: bool = False) -> None:
        start = len(self.acted)
        self.acted += entries
        self._spared += entries
        for place, entry in enumerate(entries, start):
            if entry["outcome"] == "unknown":
                is_negative = any(isinstance(one, int | float | Decimal) and one < 0 for one in entry["args"].values())
                self._unknown.setdefault(_Kind(entry["tool"], is_negative, is_sibling), []).append(place)
                self._spared[place] = entry | {"failed": True, "outcome": "failed"}

    @property
    def lacks_times(self) -> bool:
        return any("time" not in entry for entry in self.acted)

    def other_outcomes(self) -> Iterator[tuple[list[Json], bool]]:
        """`calls` for each other way that the unknown calls may have gone, and whether a sibling does nothing in it.

        The ways that leave the siblings alone come first. Raises `UnevaluableError` if there are too many.
        """
        if self._unknown and "outcome" in self._rule.words:  # as well as unknown, each may be plainly done
            yield (
                [entry | {"outcome": "done"} if entry["outcome"] == "unknown" else entry for entry in self.acted],
                False,
            )
        groups = [(kind.is_sibling, places) for kind, places in self._unknown.items()]
        if sum(len(places) for _, places in groups) <= _MAX_APART:
            groups = [(is_sibling, [place]) for is_sibling, places in groups for place in places]
        if len(groups) > _MAX_GROUPS:
            raise UnevaluableError("too many earlier calls have no known outcome")
        choices = [chosen for size in range(len(groups)) for chosen in combinations(groups, size + 1)]
        for chosen in sorted(choices, key=_has_sibling):
            entries = self._spared
            if len(chosen) < len(groups):
                entries = self.acted.copy()
                for place in (place for _, places in chosen for place in places):
                    entries[place] = self._spared[place]
            yield entries, _has_sibling(chosen)


class _Shape(NamedTuple):
    """What a rule's entries hold. `arguments` is None for all of them."""

    arguments: Collection[str] | None
    has_result: bool
    has_time: bool
    catalog: Catalog


def _entry_of(call: PastCall, shape: _Shape) -> dict[str, Json]:
    """Return a call as an entry of `calls`. One that is read again keeps it, until it gets another result or time."""
    time, kept = None if call.is_time_late else call.time, call.entries
    for entry, its_shape, its_result, its_time in kept or ():
        if its_result is call.returned and its_time == time and its_shape == shape:
            return entry
    entry = _entry(shape, call.tool, call.args, call.outcome, as_data(call.data) if shape.has_result else None, time)
    # A check with `messages=` reads each call once, and to keep those entries would add a tenth to it.
    call.entries = () if kept is None else ((entry, shape, call.returned, time), *kept[: _MAX_SHAPES - 1])
    return entry


def _entry(
    shape: _Shape, tool: str, arguments: dict[str, Json], outcome: str, result: Json, time: float | None
) -> dict[str, Json]:
    read, _, has_time, catalog = shape
    args = arguments if read is None else {name: arguments[name] for name in read if name in arguments}
    if not _PLAIN.issuperset(map(type, args.values())):  # an amount, the usual case, needs no reading
        args = as_arguments(args)
        args = with_numbers(args, catalog[tool].input) if tool in catalog else args
    failed = outcome in ("failed", "not_run")
    entry = {"tool": tool, "args": args, "result": result, "failed": failed, "outcome": outcome}
    if has_time and time is not None:
        entry["time"] = datetime.fromtimestamp(time, UTC)
    return entry


class _Kind(NamedTuple):
    """A group of unknown calls that are tried together.

    Calls of one tool push a total the same way, unless an amount is negative.
    """

    tool: str
    is_negative: bool
    is_sibling: bool


def _has_sibling(groups: Iterable[tuple[bool, list[int]]]) -> bool:
    return any(is_sibling for is_sibling, _ in groups)


def counts(rule: Rule, tool: str) -> bool:
    """Whether a call to this tool may change what the rule says of later ones."""
    return rule.reads_calls and (rule.past_tools is None or tool in rule.past_tools)


def key_of(rule: Rule, arguments: dict[str, Json], context: dict[str, Json]) -> str | None:
    """Whose calls the rule reads, or None for the conversation's. Raises `UnevaluableError`."""
    if rule.per is None:
        return None
    per = compiled(rule.per, ("args", "context"))
    given = {"args": arguments, "context": context}
    key = per.evaluate({name: as_data(given[name]) for name in per.reads})
    if key is None or key == "":
        raise UnevaluableError(f"{rule.per} has no value")
    # The user 7 is one user, whether a host says 7, 7.0 or "7".
    return key if isinstance(key, str) else canonical(key).removesuffix(".0")


def in_history(history: History | None, rule: Rule) -> Sequence[PastCall]:
    """The calls for a rule, where a history is all that there is. Raises `UnevaluableError`."""
    if rule.per is not None:
        raise UnevaluableError(NEEDS_LEDGER)
    return _all_calls(history)


def in_log(
    history: History | None, context: dict[str, Json], now: float | None, rule: Rule, key: str | None
) -> Sequence[PastCall]:
    """Return a rule's calls in a log or a test, which has no ledger. A call with no time is within any window."""
    start = now - rule.within.total_seconds() if rule.within and now is not None else None
    calls = _all_calls(history)
    if history and rule.per is not None:

        def of_key(some: Iterable[PastCall]) -> list[PastCall]:
            return [call for call in some if _has_key(call, rule, context, key)]

        def extend(earlier: list[PastCall], start: int) -> list[PastCall]:
            return earlier + of_key(history.calls_from(start))

        calls = history.fold(("key", rule.per, key, canonical(context)), list[PastCall](), extend) + of_key(
            history.known
        )
    return calls if start is None else [call for call in calls if call.time is None or call.time >= start]


def _has_key(call: PastCall, rule: Rule, context: dict[str, Json], key: str | None) -> bool:
    try:
        return key_of(rule, call.args, context) == key
    except UnevaluableError:
        return False  # a call without a key is nobody's


def _all_calls(history: History | None) -> Sequence[PastCall]:
    if history and missing_calls(history):
        raise UnevaluableError(MAY_BE_MISSING)
    return history.calls if history else ()


def only_guard_knows(rule: Rule, key: str | None) -> Sequence[PastCall]:
    raise UnevaluableError("its earlier calls are in a ledger, so only the guard can judge it")


_NUMERAL = re.compile(r"[+-]?[0-9]{1,60}(?:\.[0-9]{1,60})?")
_EITHER = frozenset({"number", "string"})


def with_numbers(value: Json, schema: Schema, path: Path = ()) -> Json:
    """Copy a call's arguments, with a `Decimal` for each numeral whose parameter takes a number or a text."""
    if isinstance(value, dict):
        return {key: with_numbers(item, schema, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item, schema, (*path, place)) for place, item in enumerate(value)]
    is_numeral = isinstance(value, str) and _NUMERAL.fullmatch(value)
    return Decimal(value) if is_numeral and schema.at(path).types - {"null", "integer"} == _EITHER else value
