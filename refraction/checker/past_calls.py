"""`calls` as a rule reads it: which earlier calls belong to it, and each way that the unknown ones may have gone."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from refraction.conversation import History, PastCall
from refraction.conversation.gaps import missing_calls
from refraction.model.expressions import UnevaluableError, as_arguments, as_data, compiled
from refraction.model.grouping import grouped
from refraction.model.rules import Rule
from refraction.model.values import Json, canonical

MAY_BE_MISSING = (
    "the messages may lack earlier calls, as after a summary; send them all, or name the conversation from its start "
    "to a guard or a gateway with a ledger"
)
NEEDS_LEDGER = "it has `per`, so only a guard with a ledger can judge it"
_MAX_APART = 3
"""So many unknown calls are tried one by one. More are tried by their tools."""
_MAX_GROUPS = 6


class Entry(NamedTuple):
    data: dict[str, Json]
    """As if the call had acted, where that is unknown."""
    is_unknown: bool
    is_sibling: bool = False
    """Whether it is an earlier call of the same reply."""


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
    if history and missing_calls(history):
        raise UnevaluableError(MAY_BE_MISSING)
    return history.calls if history else ()


def only_guard_knows(rule: Rule, key: str | None) -> Sequence[PastCall]:
    raise UnevaluableError("its earlier calls are in a ledger, so only the guard can judge it")


def entry_of(call: PastCall, rule: Rule) -> Entry:
    outcome, result = call.outcome, as_data(call.result) if rule.reads_results else None
    return Entry(data_of(call.tool, call.args, outcome, rule, result), outcome == "unknown")


def data_of(tool: str, arguments: dict[str, Json], outcome: str, rule: Rule, result: Json = None) -> dict[str, Json]:
    read = rule.past_arguments
    args = as_arguments(arguments if read is None else {name: arguments[name] for name in read if name in arguments})
    failed = outcome in ("failed", "not_run")
    return {"tool": tool, "args": args, "result": result, "failed": failed, "outcome": outcome}


def other_courses(entries: Sequence[Entry]) -> Iterator[tuple[list[Json], bool]]:
    """`calls` for each way in which some unknown calls did nothing, and whether one of this reply is among those.

    The ways that leave this reply's calls alone come first. Raises `UnevaluableError` if there are too many.
    """
    unknown = [place for place, entry in enumerate(entries) if entry.is_unknown]
    kinds = ((place if len(unknown) <= _MAX_APART else _kind(entries[place]), place) for place in unknown)
    groups = [*grouped(kinds).values()]
    if len(groups) > _MAX_GROUPS:
        raise UnevaluableError("too many earlier calls have no known outcome")
    courses = [chosen for size in range(len(groups)) for chosen in combinations(groups, size + 1)]
    for has_sibling in (False, True):
        for chosen in courses:
            if any(entries[group[0]].is_sibling for group in chosen) is has_sibling:
                data = [entry.data for entry in entries]
                for place in (place for group in chosen for place in group):
                    data[place] = data[place] | {"failed": True}
                yield data, has_sibling


def _kind(entry: Entry) -> tuple[str, bool, bool]:
    """Calls of one tool push a total the same way, unless an amount is negative."""
    is_negative = any(type(value) in (int, float) and value < 0 for value in entry.data["args"].values())
    return entry.data["tool"], is_negative, entry.is_sibling
