"""The recorded outcomes of the systems, counted over the cases that all of them have met."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from comparison.results import BenchmarkError, Figures
from comparison.scoring import Counts, count
from comparison.suites import ABSENT, SOUND, Problem

NAMES = {
    "search": "Refraction",
    "nl2flow": "Refraction, `nl2flow` engine",
    "ibm": "IBM's Refraction",
    "nearest-name": "json-repair, nearest name",
}
WHOLE_CATALOG = "ibm-whole-catalog"
AT_ITS_BEST = "whole catalog for wrong tool names"


def ibm_at_its_best(records: dict[str, Figures]) -> Figures:
    """IBM's outcomes, had it known beforehand which cases need the whole catalog."""
    return {**records["ibm"]["cases"], **records[WHOLE_CATALOG]["cases"]}


@dataclass(frozen=True)
class Standings:
    problems: list[Problem]

    @classmethod
    def of(cls, sample: list[Problem], records: dict[str, Figures]) -> "Standings":
        """A change to the injector or the checker changes some cases. Those are left out for every system."""
        met = [problem for problem in sample if _is_in(problem, (records[system]["cases"] for system in NAMES))]
        if len(met) < 0.9 * len(sample):
            stale = [name for name in NAMES if not all(one.digest in records[name]["cases"] for one in sample)]
            raise BenchmarkError(f"the cases have changed: run `python benchmarks/run.py {' '.join(stale)} publish`")
        return cls(met)

    def of_kinds(self, beginnings: tuple[str, ...]) -> "Standings":
        return Standings([problem for problem in self.problems if problem.case.kind.startswith(beginnings)])

    @property
    def broken(self) -> "Standings":
        return Standings([problem for problem in self.problems if not problem.case.kind.startswith((SOUND, ABSENT))])

    @property
    def sound(self) -> "Standings":
        return self.of_kinds((SOUND,))

    def counts(self, cases: Figures) -> Counts:
        return count((problem, cases[problem.digest][0]) for problem in self.problems)

    def median_seconds(self, cases: Figures) -> float:
        return float(statistics.median(cases[problem.digest][1] for problem in self.problems))


def _is_in(problem: Problem, records: Iterable[Figures]) -> bool:
    key = problem.digest
    return all(key in cases for cases in records)
