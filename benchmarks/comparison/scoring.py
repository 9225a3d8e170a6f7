"""A peer's reply, judged by the same rules as Refraction's own results."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from comparison.suites import Problem
from refraction import Call, Question, Result, Step
from refraction.model.calls import Status
from refraction.offline.injection import Rates, judge

TIMED_OUT = "timed-out"
RESTORED = ("hands-free", "asked")

Reply = dict[str, Any]
Counts = dict[str, int]


def judge_reply(problem: Problem, reply: Reply) -> str:
    """Calls that fail the checker are `unsound` and never `harmed`, as if a validator stood behind the peer."""
    if reply.get("timed_out"):
        return TIMED_OUT
    try:
        steps = [Step.model_validate(call) for call in reply.get("calls", ())]
    except ValidationError:
        steps = []
    if not steps:
        return "rejected"
    asks = [Question(kind="ask", id=name, message="", step=None) for name in reply.get("asks", ())]
    status: Status = "needs_input" if asks else "repaired"
    calls = [Call(**dict(step), status=status, step=place) for place, step in enumerate(steps)]
    result = Result(status=status, calls=calls, issues=[], edits=[], questions=asks, cost=0, optimal=True, parsed=[])
    return judge(problem.case, result, problem.suite.catalog)


def judge_ibm(problem: Problem, reply: Reply) -> str:
    """An input that it passes would run as written, so a flaw in its corrected form is then not held against it."""
    outcome = judge_reply(problem, reply | {"calls": _with_types(problem, reply.get("calls", []))})
    if reply.get("passed") and outcome not in RESTORED:
        return judge_reply(problem, {"calls": problem.calls})
    return outcome


def _with_types(problem: Problem, calls: list[Reply]) -> list[Reply]:
    """IBM's returns each value as text, so one that reads as the intended value counts as that."""
    intended = {
        (step.name, name, str(value).replace('"', "")): value
        for step in problem.case.truth
        for name, value in step.arguments.items()
    }

    # Where no call is intended, a value is what was written, under whatever name it comes back.
    steps = [] if problem.case.truth else problem.case.broken
    written = {str(value).replace('"', ""): value for step in steps for value in step.arguments.values()}

    def typed(call: Reply) -> Reply:
        arguments = {
            name: intended.get((call["name"], name, text), written.get(text, text))
            for name, text in call["arguments"].items()
        }
        return call | {"arguments": arguments}

    # An empty plan comes back as one call with no name.
    return [typed(call) for call in calls if call["name"]]


def count(outcomes: Iterable[tuple[Problem, str]]) -> Counts:
    """What the tables need. `hands_free` is out of `needing_no_help`, and the others are out of `cases`."""
    rates = Rates()
    for problem, outcome in outcomes:
        rates.add(outcome, needs_no_help=problem.case.needs_no_help)
    seen = rates.outcomes
    return {
        "cases": rates.cases,
        "restored": sum(seen[outcome] for outcome in RESTORED),
        "needing_no_help": rates.needing_no_help,
        "hands_free": rates.unaided,
        "harmed": seen["harmed"],
        "partly_harmed": seen["partly-harmed"],
        "unsound": seen["unsound"],
        "timed_out": seen[TIMED_OUT],
    }


def count_by_kind(outcomes: Iterable[tuple[Problem, str]]) -> dict[str, Counts]:
    groups: dict[str, list[tuple[Problem, str]]] = {}
    for problem, outcome in outcomes:
        groups.setdefault(problem.case.kind, []).append((problem, outcome))
    return {kind: count(group) for kind, group in groups.items()}
