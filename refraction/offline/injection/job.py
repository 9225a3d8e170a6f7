"""The injection as a job, so that it runs on all cores."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from refraction.errors import OptionError
from refraction.model.values import Json
from refraction.offline.analysis import Analysis
from refraction.offline.datasets import Example
from refraction.offline.injection.cases import KINDS, check_kinds, inject
from refraction.offline.injection.scoring import OUTCOMES, Rates, Trial, run_case
from refraction.offline.logs.judged_replies import JudgedReply
from refraction.offline.logs.lines import Row
from refraction.offline.logs.traces import Trace
from refraction.offline.records import FORMAT_VERSION, Study
from refraction.offline.replay import Replay
from refraction.offline.running.jobs import BAD_ROWS, Job, Tally
from refraction.parser import show_call

_CASES = "cases"


@dataclass(frozen=True)
class Injection(Job):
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

    def add(self, row: Row, tally: Tally) -> None:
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
    return Study.of(Replay(trace, gold.catalog, gold.policy, "whole", [JudgedReply(trial.result)])).record() | {
        "kind": case.kind,
        "faults": case.faults,
        "outcome": trial.outcome,
        "broken": [step.model_dump(exclude_none=True) for step in case.broken],
        "intended": [show_call(step) for step in case.truth],
        "memory": case.memory,
    }
