"""Proposes the orderings and rules that separate a log's successful calls from its failed ones.

For each error of each tool it picks the one condition that explains it best. `PolicyDraft` writes these as a policy
file, which has no effect until a person passes it on.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from refraction.errors import OptionError
from refraction.model.lexicon import IDENTIFIERS, VERBS
from refraction.model.names import segments, text_stems, words
from refraction.model.rules import VARIABLES
from refraction.model.values import Json, grouped, printable
from refraction.offline.conditions import (
    AFTER,
    AT_LEAST,
    AT_MOST,
    KNOWN,
    ONE_OF,
    UNLISTABLE,
    WORDINGS,
    Condition,
    RecordSource,
    is_word,
    presence,
    rounded,
    selection,
)
from refraction.offline.jobs import OTHER, Tally
from refraction.offline.observations import ENVELOPES, FAILED, FAILED_AGAIN, OPTIONAL, TRUE, UPDATES, WORKED
from refraction.offline.policy_effects import ordering_title
from refraction.planning.ordering import prerequisites

_HEADING = """\
# A draft from `refraction learn`. Nothing in it applies until you pass it as a policy.
# Each entry separates the calls that failed in the logs from those that succeeded. That may be a law, or a habit.
# Strike out what is none, and reword the messages. Without `if_unknown: pass`, a call waits for its look-up.
"""
_RESERVED_NAMES = frozenset(
    {*VARIABLES, "each", "item", "cel", "math", "optional", "strings"}
    | {"bool", "bytes", "double", "dyn", "int", "list", "map", "null_type", "string", "type", "uint"}
)
_MIN_ODDS = 9
"""Failures stopped for each success stopped. A result can be misread, so a law may seem to have an exception."""
_MAX_P_VALUE = 0.005
"""How likely at most it may be that failures fall so by accident."""
_MAX_VALUES = 6
_USES_OF_A_VALUE = 4
"""On average. With fewer, a text is free and not one of a few."""
_MAX_NOVELTY = 0.05
"""The share of successes with a value seen only once, which is about the share of later ones with a new value."""
_PREFERRED = (*WORDINGS, AFTER)


class Proposal(NamedTuple):
    """A condition on a tool's calls, and how well it separates the failed ones from the successful ones."""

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


class DraftEntry(NamedTuple):
    """A rule or an ordering, and its evidence for each tool."""

    data: Json
    summary: str
    evidence: list[Proposal]


class PolicyDraft:
    """The proposals as a policy, for a person to review."""

    def __init__(self, tally: Tally, min_support: int = 2) -> None:
        self._tally = tally
        self._names: dict[tuple[str, str], str] = {}
        found = proposals(tally, min_support)
        self.ordering = [*_orderings([one for one in found if one.condition.form == AFTER])]
        alike = grouped((json.dumps(self._rule(one)), one) for one in found if one.condition.form != AFTER)
        self.rules = [
            DraftEntry(
                {"tools": [one.tool for one in evidence], **(rule := json.loads(text))}, rule["require"], evidence
            )
            for text, evidence in alike.items()
        ]

    @property
    def records(self) -> dict[str, Json]:
        records = {}
        for (lookup, key), name in self._names.items():
            updates = (one for one in self._tally.counts[UPDATES] if one[:2] == (lookup, key))
            writers = (one for one in updates if self._tally.total(UPDATES, *one) > self._tally.total(ENVELOPES, *one))
            records[name] = {"lookup": lookup, "key": key, "updated_by": sorted(one[2] for one in writers)}
        return records

    def as_json(self) -> str:
        """The draft as JSON. It lacks the counts, since JSON has no comments."""
        listed = {"ordering": [one.data for one in self.ordering], "rules": [one.data for one in self.rules]}
        return json.dumps({"format_version": 1, "records": self.records, **listed}, indent=2) + "\n"

    def as_yaml(self) -> str:
        parts = [f"{_HEADING}format_version: 1\n", *([_yaml({"records": self.records})] if self.records else ())]
        for name, entries in (("ordering", self.ordering), ("rules", self.rules)):
            parts += [f"{name}:\n" + "\n".join(map(_commented, entries))] if entries else ()
        return "\n".join(parts)

    def _rule(self, proposal: Proposal) -> dict[str, Json]:
        condition, given, holder = proposal.condition, dict[str, str](), "args"
        sources = [RecordSource(*one) for one in json.loads(condition.sources or "[]")]
        read = dict.fromkeys((*(source.given_by for source in sources[:1]), *condition.arguments))
        guards = [presence("args", name) for name in read if self._tally.total(OPTIONAL, proposal.tool, name)]
        for source in sources:
            guards += [presence(holder, source.given_by)] if given else ()
            given[name := self._name(source)] = holder + selection(source.given_by)
            holder = name
        require, message = condition.worded(holder if given else "", proposal.values)
        rule = {"given": given, "when": " && ".join(guards), "require": require, "message": message}
        # The log shows nothing of a call whose record was not looked up.
        return {key: value for key, value in rule.items() if value} | ({"if_unknown": "pass"} if given else {})

    def _name(self, source: RecordSource) -> str:
        """Name a record after its key, or else its look-up: `order` for `order_id`, or `order_details`."""
        if source[:2] not in self._names:
            by_key = words(source.key)[:-1] if set(words(source.key)[-1:]) <= IDENTIFIERS else ()
            by_tool = [word for word in words(segments(source.lookup)[-1]) if word not in VERBS]
            names = "_".join(by_key), "_".join(by_tool), *(f"record{n + 1}" for n in range(len(self._names) + 1))
            free = (name for name in names if is_word(name) and name not in {*_RESERVED_NAMES, *self._names.values()})
            self._names[source[:2]] = next(free)
        return self._names[source[:2]]


def _orderings(found: list[Proposal]) -> Iterator[DraftEntry]:
    """Yield the orderings, without the weakest of any that form a cycle."""
    pairs: tuple[tuple[str, str], ...] = ()
    for one in found:
        pair = one.condition.other, one.tool
        try:
            prerequisites((*pairs, pair))
        except OptionError:
            continue
        pairs += (pair,)
        yield DraftEntry([*pair], ordering_title(*pair), [one])


def _commented(entry: DraftEntry) -> str:
    notes = (f'{one.tool}: {one.counts}. Mostly "{one.error}".' for one in entry.evidence)
    return "".join(f"# {printable(note)}\n" for note in notes) + _yaml([entry.data])


def _yaml(data: Json) -> str:
    return yaml.dump(data, Dumper=_Dumper, default_flow_style=None, sort_keys=False, allow_unicode=True, width=10_000)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Use double quotes where quotes are needed, since single ones would double those of CEL."""
        is_plain = self.analyze_scalar(text).allow_block_plain and not text[:1].isdigit()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


# Choosing the conditions


class _Counts:
    """One tool's calls, counted by condition and value. The failures are also counted by their error."""

    def __init__(self) -> None:
        self.worked: defaultdict[Condition, Counter[str]] = defaultdict(Counter)
        self.failed: defaultdict[Condition, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        self.again: defaultdict[Condition, Counter[str]] = defaultdict(Counter)


class _ScoredProposal(NamedTuple):
    proposal: Proposal
    caught: Counter[str]
    """By error, in how many traces."""


def proposals(tally: Tally, min_support: int = 2) -> list[Proposal]:
    """Choose at most one condition for each error of each tool. The best supported come first."""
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
    chosen: list[_ScoredProposal] = []
    for error in sorted(errors, key=lambda error: (-errors[error], error)):
        best = min(candidates, key=lambda one: _rank(one, error), default=None)
        if best is None or best in chosen:
            continue
        explained = max((one.caught[error] for one in chosen), default=0)
        if best.caught[error] > explained and (error == best.proposal.error or not explained):
            chosen.append(best)
            yield best.proposal


def _rank(candidate: _ScoredProposal, error: str) -> tuple[Json, ...]:
    """A sort key, best first. Of two conditions that go together, the error's text tells the likelier cause."""
    proposal, condition = candidate.proposal, candidate.proposal.condition
    named = text_stems(error) & text_stems(" ".join(map(str, (*condition[2:], *proposal.values))))
    simplicity = None in proposal.values, len(condition.sources), _PREFERRED.index(condition.form), len(proposal.values)
    return -candidate.caught[error], proposal.against, -len(named), -proposal.failed, simplicity, condition


def _candidate(tool: str, condition: Condition, counts: _Counts, min_support: int) -> _ScoredProposal | None:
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
    if 2 * caught[error] < failures[error] or caught[error] < _MIN_ODDS * against:
        return None
    splits = (caught.total(), failures.total()), (caught[error], failures[error])
    if all(_p_value(stopped, max(0, among - stopped), against, passed) > _MAX_P_VALUE for stopped, among in splits):
        return None
    return _ScoredProposal(Proposal(tool, condition, values, caught.total() + again, against, passed, error), caught)


def _allowed(
    form: str, worked: Counter[str], failed: dict[str, Counter[str]], again: Counter[str]
) -> tuple[set[str], tuple[Json, ...]]:
    """The values that pass, as they were counted, and those that the rule states."""
    if form in (AT_MOST, AT_LEAST):
        return _within_limit(1 if form == AT_MOST else -1, worked, {*failed, *again})
    if form != ONE_OF:
        return {TRUE}, ()
    listed = {value for value, count in worked.items() if failed.get(value, Counter()).total() < _MIN_ODDS * count}
    novel = sum(worked[value] == 1 for value in listed)
    most = min(_MAX_VALUES, max(1, worked.total() // _USES_OF_A_VALUE))
    if UNLISTABLE in listed or len(listed) > most or novel > _MAX_NOVELTY * worked.total():
        return set(), ()
    return listed, tuple(map(json.loads, sorted(listed)))


def _within_limit(sign: int, worked: Counter[str], failed: set[str]) -> tuple[set[str], tuple[Json, ...]]:
    """Find the roundest limit that every success keeps to, and that stops the same failures."""
    farthest = max(worked, key=lambda value: sign * float(value))
    if worked[farthest] == 1 and worked.total() * _MAX_NOVELTY < 1:
        return set(), ()
    beyond = {value for value in failed if sign * float(value) > sign * float(farthest)}
    rounder = rounded(float(farthest), 1, sign)
    limit = rounder if all(sign * float(value) > sign * float(rounder) for value in beyond) else farthest
    return {*worked, *failed} - beyond, (json.loads(limit),)


def _p_value(caught: int, missed: int, against: int, passed: int) -> float:
    """Fisher's exact test, one-sided: the chance that as many random calls hold at least as many failures."""
    failures, successes, picked = caught + missed, against + passed, caught + against

    def ways(among: int, chosen: int) -> float:
        return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)

    whole = ways(failures + successes, picked)
    hits = range(caught, min(failures, picked) + 1)
    return sum(math.exp(ways(failures, hit) + ways(successes, picked - hit) - whole) for hit in hits)
