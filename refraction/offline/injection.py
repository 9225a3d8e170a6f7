"""Breaks sound sequences on purpose, and scores whether the repair brings them back."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from refraction.api.functions import check, refract
from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.catalog.schema import Schema
from refraction.errors import OptionError
from refraction.model.calls import Call, Step
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import bare
from refraction.model.values import Json, Path, canonical
from refraction.offline.analysis import Analysis
from refraction.offline.datasets import Example
from refraction.offline.faults import FAULTS, ArgumentKey, Mutant
from refraction.offline.jobs import BAD_ROWS, LogJob, Tally
from refraction.offline.logs.rows import LogRow
from refraction.offline.logs.traces import Trace
from refraction.offline.metrics import StepReference, link_calls, references_in, write_references
from refraction.offline.replay import JudgedReply, Replay
from refraction.offline.trace_report import FORMAT_VERSION, TraceReport
from refraction.parser import show_call

_FAULT_COUNTS = {"two-faults": 2, "three-faults": 3, "memory-one-fault": 1, "memory-two-faults": 2}
KINDS = (*FAULTS, *_FAULT_COUNTS)
_DEPTH = 5
_CASES = "cases"


@dataclass(frozen=True)
class Case:
    """One broken sequence, and what it should come back as."""

    example: int
    kind: str
    faults: tuple[str, ...]
    request: str
    broken: list[Step]
    truth: list[Step]
    memory: dict[str, Json]
    lost: frozenset[ArgumentKey]
    """The arguments whose values were destroyed, for which a question is fair."""
    lost_steps: frozenset[int]

    @property
    def needs_no_help(self) -> bool:
        """Whether no value was destroyed, and no argument must be dropped."""
        return not (self.lost or self.lost_steps or "argument-extra" in self.faults)


def inject(
    example: Example, catalog: Catalog, *, index: int = 0, seed: int = 0, kinds: Collection[str] = KINDS
) -> Iterator[Case]:
    """One case of each kind that the example has room for, and none if the example is itself faulty.

    A case depends only on the example, its `index`, the seed and the kind.
    """
    check_kinds(kinds)
    gold = refract(example.calls, catalog)
    if gold.status != "valid":
        return
    for kind in (kind for kind in KINDS if kind in kinds):
        random = Random(f"{seed}/{index}/{kind}")
        on_memory = kind.startswith("memory")
        mutant = _one_step(gold.parsed, catalog, random) if on_memory else Mutant(gold.parsed, catalog, {})
        if mutant and (faults := _break(mutant, kind, random)):
            lost, lost_steps = frozenset(mutant.changes.lost), frozenset(mutant.changes.lost_steps)
            yield Case(
                index, kind, faults, example.request, mutant.broken(), [*mutant.truth], mutant.memory, lost, lost_steps
            )


def check_kinds(kinds: Collection[str]) -> None:
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise OptionError(f"there is no kind of fault {unknown[0]!r}, only {', '.join(KINDS)}")


def _break(mutant: Mutant, kind: str, random: Random) -> tuple[str, ...]:
    names = [kind] if kind in FAULTS else random.sample(list(FAULTS), len(FAULTS))
    made = []
    for name in names:
        if FAULTS[name](mutant, random):
            made.append(name)
            if len(made) == _FAULT_COUNTS.get(kind, 1):
                return tuple(made)
    return ()


def _one_step(steps: Sequence[Step], catalog: Catalog, random: Random) -> Mutant | None:
    """Cut out one step that reads earlier ones, and put their outputs into its memory."""
    linked = link_calls(steps)
    readers = [
        place for place, call in enumerate(linked) if call.name in catalog and any(references_in(call.arguments))
    ]
    if not readers:
        return None
    chosen = random.choice(readers)
    links = [found for call in linked for found in references_in(call.arguments)]
    memory = {}
    for place, step in enumerate(steps[:chosen]):
        if step.label and (tool := catalog.get(step.name)):
            label = bare(step.label)
            memory[label] = stand_in(tool.output, (found.keys for found in links if found.source == place), label)
    truth = [steps[chosen]]
    sound = refract([truth[0].model_dump()], catalog, memory=memory).status == "valid"
    return Mutant(truth, catalog, memory) if sound else None


def stand_in(schema: Schema | None, read: Iterable[Path], label: str) -> Json:
    """Make up a value that fits the output schema, and has every key path that is `read`."""
    value = _value(schema, label, _DEPTH) if schema else {}
    for keys in read:
        value = _with_path(value, keys, label)
    return value


def _value(schema: Schema, name: str, depth: int) -> Json:
    if schema.properties and depth:
        return {key: _value(child, f"{name}-{key}", depth - 1) for key, child in schema.properties.items()}
    if schema.items and depth:
        return [_value(schema.items, name, depth - 1)]
    if schema.choices:
        return schema.choices[0]
    samples = {"string": name, "integer": len(name), "number": len(name) + 0.5, "boolean": True, "array": []}
    return next((sample for kind, sample in samples.items() if kind in schema.types), name)


def _with_path(value: Json, keys: Path, name: str) -> Json:
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(key, int):
        items = value if isinstance(value, list) and value else [value]
        items = items + items[-1:] * (abs(key) + 1 - len(items))
        return [_with_path(item, rest, name) for item in items]
    if isinstance(value, list) and value:
        return [_with_path(item, keys, name) for item in value]
    record = value if isinstance(value, dict) else {}
    return record | {key: _with_path(record.get(key, f"{name}-{key}"), rest, name)}


# Scoring a repair


TrialOutcome: TypeAlias = Literal[
    "hands-free", "asked", "over-asked", "misread", "rejected", "partly-harmed", "harmed", "unsound"
]
"""
hands-free: the truth, with no question.
asked: the truth, with confirms, or with asks only for values that were destroyed.
over-asked: the truth, but for asks about values that were still there.
misread: not the truth, but a question holds back every wrong call.
rejected: no repair, and no wrong call may run.
partly-harmed: the sequence is held back, but a wrong call in it is marked runnable.
harmed: runnable, sound, and not the truth.
unsound: runnable, yet it fails the checker.
"""
OUTCOMES: tuple[TrialOutcome, ...] = get_args(TrialOutcome)


@dataclass(frozen=True)
class Trial:
    case: Case
    result: Result
    outcome: TrialOutcome


@dataclass
class Rates:
    """The outcomes of a group of cases."""

    outcomes: Counter[str] = field(default_factory=Counter)
    needing_no_help: int = 0
    unaided: int = 0

    def add(self, outcome: str, *, needs_no_help: bool, count: int = 1) -> None:
        self.outcomes[outcome] += count
        if needs_no_help:
            self.needing_no_help += count
            self.unaided += count * (outcome == "hands-free")

    @property
    def cases(self) -> int:
        return self.outcomes.total()

    @property
    def restored(self) -> float | None:
        return (self.outcomes["hands-free"] + self.outcomes["asked"]) / self.cases if self.cases else None

    @property
    def hands_free(self) -> float | None:
        """The share repaired with no question, among the cases where no value was lost and no argument must go."""
        return self.unaided / self.needing_no_help if self.needing_no_help else None

    @property
    def harmed(self) -> float | None:
        return self.outcomes["harmed"] / self.cases if self.cases else None


def rates(trials: Iterable[Trial]) -> dict[str, Rates]:
    """Sum up the trials by kind of fault, and under `all`."""
    groups: dict[str, Rates] = {"all": Rates()}
    for trial in trials:
        for kind in ("all", trial.case.kind):
            groups.setdefault(kind, Rates()).add(trial.outcome, needs_no_help=trial.case.needs_no_help)
    return groups


def run_case(case: Case, catalog: Catalog, policy: Policy = DEFAULT_POLICY) -> Trial:
    calls = [step.model_dump() for step in case.broken]
    result = refract(calls, catalog, memory=case.memory, query=case.request, policy=policy)
    return Trial(case, result, judge(case, result, catalog))


def judge(case: Case, result: Result, catalog: Catalog) -> TrialOutcome:
    """Compare a repair with the sound sequence, and name the outcome."""
    asks = {question.id for question in result.questions if question.kind == "ask"}
    restored = _Matcher(case, result.calls, asks).matches()
    if result.runnable:
        issues = check([call.model_dump() for call in result.calls], catalog, memory=case.memory)
        if any(issue.severity == "error" for issue in issues):
            return "unsound"
        return "hands-free" if restored else "harmed"
    if result.status == "needs_input" and restored:
        return "asked"
    running = [call for call in result.calls if call.runnable and call.name in catalog]
    if not _Matcher(case, running, asks, partial=True).matches():
        return "partly-harmed"
    if result.status == "rejected":
        return "rejected"
    return "over-asked" if _Matcher(case, result.calls, asks, any_ask=True).matches() else "misread"


class _Matcher:
    """Pairs calls with the truth's, whatever their labels and the order of independent ones."""

    def __init__(
        self, case: Case, calls: Sequence[Call], asks: set[str], *, partial: bool = False, any_ask: bool = False
    ) -> None:
        self.case = case
        self.truth = link_calls(case.truth, case.memory)
        self.calls = link_calls(calls, [*case.memory, *asks])
        self.asks = asks
        self.partial = partial
        self.any_ask = any_ask

    def matches(self, paired: tuple[int, ...] = ()) -> bool:
        """Whether the rest of the calls can be paired. `paired` has the truth's step for each call so far."""
        if len(paired) == len(self.calls):
            return self.partial or {*paired, *self.case.lost_steps} == set(range(len(self.truth)))
        call, tried = self.calls[len(paired)], []
        for step, truth in enumerate(self.truth):
            if step in paired or truth.name != call.name or not self._fits(call.arguments, step, paired):
                continue
            # Equal calls that nothing reads are interchangeable, and trying each order of them takes for ever.
            unread = not any(found.source == step for other in self.truth for found in references_in(other.arguments))
            if unread and step not in self.case.lost_steps and all(slot[0] != step for slot in self.case.lost):
                if truth in tried:
                    continue
                tried.append(truth)
            if self.matches((*paired, step)):
                return True
        return False

    def _fits(self, arguments: dict[str, Any], step: int, paired: tuple[int, ...]) -> bool:
        wanted = self.truth[step].arguments
        if not arguments.keys() <= wanted.keys():
            return False
        for name, truth in wanted.items():
            if name not in arguments:
                # Nothing tells which optional arguments a lost call had.
                if step not in self.case.lost_steps:
                    return False
            elif any(found.source in self.asks for found in references_in(arguments[name])):
                if not (self.any_ask or self._destroyed(step, name)):
                    return False
            elif _text(arguments[name], paired) != _text(truth, range(len(self.truth))):
                return False
        return True

    def _destroyed(self, step: int, name: str) -> bool:
        sources = {step, *(found.source for found in references_in(self.truth[step].arguments[name]))}
        return (step, name) in self.case.lost or not sources.isdisjoint(self.case.lost_steps)


def _text(value: Any, steps: Sequence[int]) -> str:
    def show(found: StepReference) -> str:
        source = steps[found.source] if isinstance(found.source, int) else found.source
        return f"\0{source!r}{[key for key in found.keys if key != 0]}\0"  # a key may leave out the first index

    return canonical(write_references(value, show))


# The job behind `eval nestful --inject`


@dataclass(frozen=True)
class Injection(LogJob):
    """The job behind `refraction eval nestful --inject`."""

    analysis: Analysis
    seed: int = 0
    kinds: tuple[str, ...] = KINDS
    shown: tuple[str, ...] = ()
    """The outcomes whose cases are kept."""

    chunk_rows: ClassVar[int] = 10

    def __post_init__(self) -> None:
        check_kinds(self.kinds)
        if unknown := [name for name in self.shown if name not in OUTCOMES]:
            raise OptionError(f"there is no outcome {unknown[0]!r}, only {', '.join(OUTCOMES)}")

    @property
    def room(self) -> Mapping[str, int]:
        return {_CASES: self.analysis.cases}

    def identity(self) -> Json:
        return [self.analysis.identity(), self.seed, self.kinds, self.shown]

    def add(self, row: LogRow, tally: Tally) -> None:
        if (gold := self.analysis.replayer(row)) is None:
            return
        tally.count("rows", "sound" if gold.status == "valid" else "faulty")
        example = Example(gold.trace.request, [step.model_dump() for step in gold.written])
        for case in inject(example, gold.catalog, index=row.line, seed=self.seed, kinds=self.kinds):
            trial = run_case(case, gold.catalog, gold.policy)
            tally.count("outcomes", case.kind, trial.outcome, "alone" if case.needs_no_help else "helped")
            is_kept = trial.outcome in self.shown and tally.has_room(_CASES)
            if is_kept or self.analysis.every_trace:
                record = _record(trial, gold)
                tally.lines += [json.dumps(record)] if self.analysis.every_trace else []
                if is_kept:
                    tally.keep(_CASES, record)

    def report(self, tally: Tally) -> dict[str, Json]:
        groups = {kind: Rates() for kind in (*KINDS, "all")}
        for (kind, outcome, needs), count in tally.counts["outcomes"].items():
            for group in (groups[kind], groups["all"]):
                group.add(outcome, needs_no_help=needs == "alone", count=count)
        return {
            "format_version": FORMAT_VERSION,
            "seed": self.seed,
            "sequences": {"broken": tally.total("rows", "sound"), "left_out": tally.total("rows", "faulty")},
            "faults": {kind: _figures(group) for kind, group in groups.items() if group.cases or kind == "all"},
            "bad_rows": tally.samples[BAD_ROWS],
            "traces": tally.samples[_CASES],
        }


def _figures(group: Rates) -> dict[str, Json]:
    return {
        "cases": group.cases,
        "restored": group.restored,
        "hands_free": group.hands_free,
        "harmed": group.harmed,
        "outcomes": {name: group.outcomes[name] for name in OUTCOMES},
    }


def _record(trial: Trial, gold: Replay) -> dict[str, Json]:
    case = trial.case
    trace = Trace(gold.trace.file, gold.trace.line, gold.trace.id, case.request, memory=case.memory)
    return TraceReport.of(Replay(trace, gold.catalog, gold.policy, "whole", [JudgedReply(trial.result)])).record() | {
        "kind": case.kind,
        "faults": case.faults,
        "outcome": trial.outcome,
        "broken": [step.model_dump(exclude_none=True) for step in case.broken],
        "intended": [show_call(step) for step in case.truth],
        "memory": case.memory,
    }
