"""Picks, for each error of each tool, the one condition that explains it best."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from refraction.model.names import text_stems
from refraction.model.values import Json
from refraction.offline.proposals.conditions import AFTER, AT_LEAST, AT_MOST, KNOWN, ONE_OF, WORDINGS, Condition
from refraction.offline.proposals.evidence import FAILED, FAILED_AGAIN, TRUE, WORKED
from refraction.offline.proposals.facts import UNLISTABLE, rounded
from refraction.offline.running.jobs import OTHER, Tally

_ODDS = 9
"""Failures stopped for each success stopped. A result can be misread, so a law may seem to have an exception."""
_CHANCE = 0.005
"""How likely at most it may be that failures fall so by accident."""
_MAX_VALUES = 6
_USES_OF_A_VALUE = 4
"""On average. With fewer, a text is free and not one of a few."""
_MAX_NOVELTY = 0.05
"""The share of successes with a value seen only once, which is about the share of later ones with a new value."""
_PREFERRED = (*WORDINGS, AFTER)


class Proposal(NamedTuple):
    tool: str
    condition: Condition
    values: tuple[Json, ...]
    failed: int
    """The failed calls that it would have stopped."""
    against: int
    """The successful calls that it would have stopped."""
    passed: int
    error: str

    @property
    def counts(self) -> str:
        return f"stops {self.failed:,} failed calls, and {self.against:,} of {self.against + self.passed:,} successful"


class _Counts:
    """Of one tool's calls, by condition and value. The failures are also by their error."""

    def __init__(self) -> None:
        self.worked: defaultdict[Condition, Counter[str]] = defaultdict(Counter)
        self.failed: defaultdict[Condition, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        self.again: defaultdict[Condition, Counter[str]] = defaultdict(Counter)


class _Candidate(NamedTuple):
    proposal: Proposal
    caught: Counter[str]
    """By error, in how many traces."""


def proposals(tally: Tally, min_support: int = 2) -> list[Proposal]:
    """The best supported first."""
    by_tool: defaultdict[str, _Counts] = defaultdict(_Counts)
    for table in (WORKED, FAILED, FAILED_AGAIN):
        for (tool, error, *parts, value), count in tally.counts[table].items():
            counts, condition = by_tool[tool], Condition(*parts)
            if table == FAILED:
                counts.failed[condition][value][error] += count
            else:
                (counts.worked if table == WORKED else counts.again)[condition][value] += count
    is_whole = not any(OTHER in key for table in (FAILED, FAILED_AGAIN) for key in tally.counts[table])
    by_tool.pop(OTHER, None)
    found = (one for tool, counts in by_tool.items() for one in _chosen(tool, counts, min_support, is_whole=is_whole))
    return sorted(found, key=lambda one: (-one.failed, one.tool, one.condition))


def _chosen(tool: str, counts: _Counts, min_support: int, *, is_whole: bool) -> Iterator[Proposal]:
    # That a tool had not run is known only from its absence, which a full table may feign.
    conditions = [one for one in counts.worked if one.form != KNOWN and (is_whole or one.form != AFTER)]
    candidates = [one for condition in conditions if (one := _candidate(tool, condition, counts, min_support))]
    errors = counts.failed[Condition("", KNOWN)][TRUE]
    chosen: list[_Candidate] = []
    for error in sorted(errors, key=lambda error: (-errors[error], error)):
        best = min(candidates, key=lambda one: _rank(one, error), default=None)
        if best is None or best in chosen:
            continue
        explained = max((one.caught[error] for one in chosen), default=0)
        if best.caught[error] > explained and (error == best.proposal.error or not explained):
            chosen.append(best)
            yield best.proposal


def _rank(candidate: _Candidate, error: str) -> tuple[Json, ...]:
    """Of two that go together, the one that the error speaks of is more likely its cause."""
    proposal, condition = candidate.proposal, candidate.proposal.condition
    named = text_stems(error) & text_stems(" ".join(map(str, (*condition[2:], *proposal.values))))
    simplicity = None in proposal.values, len(condition.sources), _PREFERRED.index(condition.form), len(proposal.values)
    return -candidate.caught[error], proposal.against, -len(named), -proposal.failed, simplicity, condition


def _candidate(tool: str, condition: Condition, counts: _Counts, min_support: int) -> _Candidate | None:
    worked, failed = counts.worked[condition], counts.failed[condition]
    successes, failures = counts.worked[condition.scope][TRUE], counts.failed[condition.scope][TRUE]
    if condition.form == AFTER:
        caught = failures - failed[TRUE]
        again = counts.again[condition.scope][TRUE] - counts.again[condition][TRUE]
        allowed, values = {TRUE}, tuple[Json, ...]()
    else:
        allowed, values = _allowed(condition.form, worked, failed, counts.again[condition])
        caught = sum((errors for value, errors in failed.items() if value not in allowed), Counter[str]())
        again = sum(count for value, count in counts.again[condition].items() if value not in allowed)
    passed = sum(worked[value] for value in allowed)
    against = successes - passed
    if not caught or against < 0 or passed < min_support or caught.total() < min_support:
        return None
    error = min(caught, key=lambda error: (-caught[error], error))
    # A model that errs in one way errs in others, so a mere companion of the cause also goes with failures.
    if 2 * caught[error] < failures[error] or caught[error] < _ODDS * against:
        return None
    splits = (caught.total(), failures.total()), (caught[error], failures[error])
    if all(_chance(stopped, max(0, among - stopped), against, passed) > _CHANCE for stopped, among in splits):
        return None
    return _Candidate(Proposal(tool, condition, values, caught.total() + again, against, passed, error), caught)


def _allowed(
    form: str, worked: Counter[str], failed: dict[str, Counter[str]], again: Counter[str]
) -> tuple[set[str], tuple[Json, ...]]:
    """The values that pass, as they were counted, and those that the rule states."""
    if form in (AT_MOST, AT_LEAST):
        return _within_limit(1 if form == AT_MOST else -1, worked, {*failed, *again})
    if form != ONE_OF:
        return {TRUE}, ()
    listed = {value for value, count in worked.items() if failed.get(value, Counter()).total() < _ODDS * count}
    novel = sum(worked[value] == 1 for value in listed)
    most = min(_MAX_VALUES, max(1, worked.total() // _USES_OF_A_VALUE))
    if UNLISTABLE in listed or len(listed) > most or novel > _MAX_NOVELTY * worked.total():
        return set(), ()
    return listed, tuple(map(json.loads, sorted(listed)))


def _within_limit(sign: int, worked: Counter[str], failed: set[str]) -> tuple[set[str], tuple[Json, ...]]:
    """The limit is the roundest number that the successes keep to and the same failures pass."""
    farthest = max(worked, key=lambda value: sign * float(value))
    if worked[farthest] == 1 and worked.total() * _MAX_NOVELTY < 1:
        return set(), ()
    beyond = {value for value in failed if sign * float(value) > sign * float(farthest)}
    rounder = rounded(float(farthest), 1, sign)
    limit = rounder if all(sign * float(value) > sign * float(rounder) for value in beyond) else farthest
    return {*worked, *failed} - beyond, (json.loads(limit),)


def _chance(caught: int, missed: int, against: int, passed: int) -> float:
    """Fisher's exact test, one-sided: that as many calls, picked blindly, hold at least as many failures."""
    failures, successes, picked = caught + missed, against + passed, caught + against

    def ways(among: int, chosen: int) -> float:
        return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)

    whole = ways(failures + successes, picked)
    hits = range(caught, min(failures, picked) + 1)
    return sum(math.exp(ways(failures, hit) + ways(successes, picked - hit) - whole) for hit in hits)
