"""`calls` as a rule reads it: which earlier calls belong to it, and each way that the unknown ones may have gone."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple

from refraction.catalog import Catalog, Schema
from refraction.history import History, PastCall
from refraction.history.history import missing_calls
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
_PLAIN = frozenset({int, float, bool})


class Calls:
    """The entries of `calls` for one rule and key. Each is made once, however many calls of a reply read it."""

    def __init__(self, rule: Rule, past: Iterable[PastCall], catalog: Catalog) -> None:
        self._rule, self._catalog = rule, catalog
        self.acted: list[Json] = []
        """As if each unknown call had acted."""
        self._spared: list[Json] = []
        """As if none had."""
        self._unknown: dict[_Kind, list[int]] = {}
        self.lacks_times = False
        """Whether an entry has no `time`."""
        self._read_arguments, self._reads_times = rule.past_arguments, "time" in rule.words
        tools, reads_results = rule.past_tools, rule.reads_results
        for call in past:
            if tools is None or call.tool in tools:
                result = as_data(call.data) if reads_results else None
                self.add(call.tool, call.args, call.outcome, result, None if call.is_time_late else call.time)

    def add(
        self,
        tool: str,
        arguments: dict[str, Json],
        outcome: str,
        result: Json,
        time: float | None,
        *,
        is_sibling: bool = False,
    ) -> None:
        """A sibling is an earlier call of the same reply."""
        read = self._read_arguments
        args = arguments if read is None else {name: arguments[name] for name in read if name in arguments}
        if not _PLAIN.issuperset(map(type, args.values())):  # an amount, the usual case, needs no reading
            args = as_arguments(args)
            args = with_numbers(args, self._catalog[tool].input) if tool in self._catalog else args
        entry = {
            "tool": tool,
            "args": args,
            "result": result,
            "failed": outcome in ("failed", "not_run"),
            "outcome": outcome,
        }
        if time is None:
            self.lacks_times = True
        elif self._reads_times:
            entry["time"] = datetime.fromtimestamp(time, UTC)
        if outcome == "unknown":
            is_negative = any(isinstance(value, int | float | Decimal) and value < 0 for value in args.values())
            self._unknown.setdefault(_Kind(tool, is_negative, is_sibling), []).append(len(self.acted))
        self.acted.append(entry)
        self._spared.append(entry | {"failed": True, "outcome": "failed"} if outcome == "unknown" else entry)

    def other_courses(self) -> Iterator[tuple[list[Json], bool]]:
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
        courses = [chosen for size in range(len(groups)) for chosen in combinations(groups, size + 1)]
        for chosen in sorted(courses, key=_has_sibling):
            entries = self._spared
            if len(chosen) < len(groups):
                entries = self.acted.copy()
                for place in (place for _, places in chosen for place in places):
                    entries[place] = self._spared[place]
            yield entries, _has_sibling(chosen)


class _Kind(NamedTuple):
    """Calls of one tool push a total the same way, unless an amount is negative."""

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
    """The same for a log or a test, which has no ledger. A call whose time is not known is within any window."""
    start = now - rule.within.total_seconds() if rule.within and now is not None else None
    calls: list[PastCall] = []
    for call in _all_calls(history):
        with suppress(UnevaluableError):  # a call without a key is nobody's
            if (start is None or call.time is None or call.time >= start) and key_of(rule, call.args, context) == key:
                calls.append(call)
    return calls


def _all_calls(history: History | None) -> Sequence[PastCall]:
    if history and missing_calls(history):
        raise UnevaluableError(MAY_BE_MISSING)
    return history.calls if history else ()


def only_guard_knows(rule: Rule, key: str | None) -> Sequence[PastCall]:
    raise UnevaluableError("its earlier calls are in a ledger, so only the guard can judge it")


_NUMERAL = re.compile(r"[+-]?[0-9]{1,60}(?:\.[0-9]{1,60})?")
_EITHER = frozenset({"number", "string"})


def with_numbers(value: Json, schema: Schema, path: Path = ()) -> Json:
    """A copy of a call's arguments, with a `Decimal` for each such text."""
    if isinstance(value, dict):
        return {key: with_numbers(item, schema, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item, schema, (*path, place)) for place, item in enumerate(value)]
    is_numeral = isinstance(value, str) and _NUMERAL.fullmatch(value)
    return Decimal(value) if is_numeral and schema.at(path).types - {"null", "integer"} == _EITHER else value
