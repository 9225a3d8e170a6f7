"""Refraction alone on every injected fault: what comes back, and how often each grade is right."""

from collections.abc import Iterator
from typing import get_args

from comparison.grading import marked_edits
from comparison.results import Figures
from comparison.scoring import count, count_by_kind
from comparison.suites import Problem, broken_held_out, broken_v1
from refraction.model.edits import Grade
from refraction.offline.injection import Trial, run_case
from refraction.parser import show_call


def measure() -> Figures:
    return {"v1": measure_on(broken_v1()), "held_out": measure_on(broken_held_out())}


def measure_on(problems: list[Problem]) -> Figures:
    outcomes, grades = [], {grade: {"edits": 0, "right": 0, "wrong_and_ran": 0} for grade in get_args(Grade)}
    for problem in problems:
        trial = run_case(problem.case, problem.suite.catalog)
        outcomes.append((problem, trial.outcome))
        running = {call.step for call in trial.result.calls if call.runnable}
        for edit, right in marked_edits(trial):
            grades[edit.grade]["edits"] += 1
            grades[edit.grade]["right"] += right
            grades[edit.grade]["wrong_and_ran"] += not right and edit.step in running
    return {
        "sequences": len({(problem.suite, problem.case.example) for problem in problems}),
        "all": count(outcomes),
        "kinds": count_by_kind(outcomes),
        "grades": grades,
    }


def mistakes() -> Iterator[str]:
    """Each case that was harmed, or has a wrong `safe` or `likely` edit. The held-out cases are never shown."""
    for problem in sorted(broken_v1(), key=lambda one: one.case.kind):
        trial = run_case(problem.case, problem.suite.catalog)
        wrong = [edit for edit, right in marked_edits(trial) if not right and edit.grade != "unsure"]
        if wrong or trial.outcome in ("harmed", "partly-harmed", "unsound"):
            edits = (f"  wrong: {one.grade} {one.kind}, step {one.step}: {one.reason}" for one in wrong)
            yield "\n".join((_heading(problem, trial), *_sequences(trial), *edits))


def _heading(problem: Problem, trial: Trial) -> str:
    case = problem.case
    return f"{case.kind} ({', '.join(case.faults)}): {trial.outcome}, {problem.suite.name} example {case.example}"


def _sequences(trial: Trial) -> Iterator[str]:
    """The whole input, then only the lines that differ from it."""
    given = [show_call(step) for step in trial.case.broken]
    yield from (f"  memory: {label} = {value}" for label, value in trial.case.memory.items())
    yield from (f"  input:  {line}" for line in given)
    for title, steps in (("output:", trial.result.calls), ("meant: ", trial.case.truth)):
        yield from (f"  {title} {line}" for line in map(show_call, steps) if line not in given)
