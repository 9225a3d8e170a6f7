"""Each system, as a function from problems to outcomes."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from comparison.environments import DEADLINE, Peer
from comparison.results import WORK_FOLDER
from comparison.scoring import judge_ibm, judge_reply
from comparison.suites import Problem, Suite, digest
from comparison.workers.serving import cpu_clock
from refraction import Catalog, Policy, Result, refract
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.values import Json
from refraction.offline.injection import judge

CUTOFF = 0.6
"""difflib's default for how near a name must be."""
_NO_SUITE = Suite("", Catalog(()), [], [])


class Attempt(NamedTuple):
    problem: Problem
    outcome: str
    seconds: float
    """CPU time, that of child processes included."""


System = Callable[[Iterable[Problem]], Iterator[Attempt]]


def repair_of(problem: Problem, engine: str = "search", policy: Policy = DEFAULT_POLICY) -> Callable[[], Result]:
    """The bare call, so that timing it leaves out the benchmark's own work."""
    case, sequence = problem.case, problem.text or problem.calls
    catalog = problem.suite.catalog
    return partial(refract, sequence, catalog, memory=case.memory, query=case.request, policy=policy, engine=engine)


def ours(
    problems: Iterable[Problem], engine: str = "search", policy: Policy = DEFAULT_POLICY, confirm_all: bool = False
) -> Iterator[Attempt]:
    for problem in problems:
        repair, began = repair_of(problem, engine, policy), cpu_clock()
        result = repair()
        seconds = cpu_clock() - began
        if confirm_all and (confirms := [one.id for one in result.questions if one.kind == "confirm"]):
            result = result.answer(dict.fromkeys(confirms, True))
        yield Attempt(problem, judge(problem.case, result, problem.suite.catalog), seconds)


def ibm(problems: Iterable[Problem], use_given_operators_only: bool = True) -> Iterator[Attempt]:
    """Its replies are kept in the work folder, so that a run which was cut off goes on where it stopped."""
    folder = WORK_FOLDER / "replies-ibm"
    folder.mkdir(parents=True, exist_ok=True)
    for suite, group in groupby(problems, key=_starting_suite):
        with Peer("ibm", {"specs": suite.specs, "gold": [example.calls for example in suite.examples]}) as peer:
            for problem in group:
                file = folder / f"{digest([problem.digest, use_given_operators_only, DEADLINE])}.json"
                if not file.exists():
                    request = {"calls": problem.calls, "memory": problem.case.memory, **_own_specs(problem)}
                    file.write_text(json.dumps(peer.ask(**request, use_given_operators_only=use_given_operators_only)))
                reply = json.loads(file.read_text())
                yield Attempt(problem, judge_ibm(problem, reply), reply["seconds"])


def nearest_name(problems: Iterable[Problem], cutoff: float = CUTOFF) -> Iterator[Attempt]:
    for suite, group in groupby(problems, key=_starting_suite):
        with Peer("nearest_name", {"specs": suite.specs}) as peer:
            for problem in group:
                text = problem.text or json.dumps(problem.calls)
                reply = peer.ask(text=text, memory=problem.case.memory, cutoff=cutoff, **_own_specs(problem))
                yield Attempt(problem, judge_reply(problem, reply), reply["seconds"])


def _starting_suite(problem: Problem) -> Suite:
    return _NO_SUITE if problem.suite.reduced else problem.suite


def _own_specs(problem: Problem) -> dict[str, Json]:
    return {"specs": problem.suite.specs} if problem.suite.reduced else {}
