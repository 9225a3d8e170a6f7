"""Replays the edits, checks the outcome afresh, and gives each call its status."""

from collections.abc import Collection, Sequence

from refraction.api.request import Request
from refraction.checker import Flow, find_issues
from refraction.model.calls import RUNNABLE, Call, Status, as_call, worst
from refraction.model.edits import Edit, replay
from refraction.model.issues import Issue
from refraction.model.questions import Question
from refraction.optimizer.planning.goals import UNMET_GOAL, goal_issues
from refraction.optimizer.planning.ordering import idle_rules, ordering_issues, waits

PLAN_CODES = frozenset({UNMET_GOAL, "out-of-order", "missing-prerequisite", "idle-rule"})


def plan_issues(request: Request, flow: Flow) -> list[Issue]:
    """What is wrong with a sequence as a whole: the ordering rules that it breaks, and the goals that it misses."""
    if not request.policy.ordering and not request.goals:
        return []
    return [
        *idle_rules(flow),
        *ordering_issues(flow, request.called),
        *goal_issues(request.goals, flow, request.called),
    ]


def judge(
    request: Request,
    edits: Sequence[Edit],
    questions: Sequence[Question],
    rejected: Collection[int | None],
    *,
    recheck: bool,
) -> tuple[Status, list[Call], list[Issue]]:
    """The overall status, the calls, and the errors that remain in them. A step of None stands for every step."""
    steps = replay(request.parsed.steps, edits)
    numbers = list(steps)
    pending = {question.id for question in questions if question.kind == "ask"}
    flow = Flow(list(steps.values()), request.catalog, request.memory, request.policy, pending)
    planned = plan_issues(request, flow)
    remaining = [
        issue.model_copy(update={"step": numbers[issue.step]})
        for issue in (*(find_issues(flow, warnings=False) if recheck else ()), *planned)
        if issue.severity == "error" and issue.step is not None and numbers[issue.step] not in rejected
    ]
    verdicts: dict[int | None, Status] = {edit.step: "repaired" for edit in edits}
    if questions:
        verdicts |= {numbers[place]: "needs_input" for place in flow.waiting}  # several calls may share one ask
        verdicts |= {question.step: "needs_input" for question in questions}
    if rejected or remaining:
        verdicts |= dict.fromkeys((*rejected, *(issue.step for issue in remaining)), "rejected")
    overall, lowest = verdicts.get(None, "valid"), worst(verdicts.values())
    awaited: dict[int, list[int]] = {}
    for wait in waits(flow, request.called) if request.policy.ordering else ():
        if wait.after is not None:
            awaited.setdefault(wait.step, []).append(wait.after)
    calls: list[Call] = []
    for (number, step), uses in zip(steps.items(), flow.uses, strict=True):
        status = verdicts.get(number, overall)
        if lowest not in RUNNABLE:
            sources = (*(use.source for use in uses), *awaited.get(len(calls), ()))
            upstream = [calls[source].status for source in sources if isinstance(source, int)]
            status = worst((overall, status, *(other for other in upstream if other not in RUNNABLE)))
        calls.append(as_call(step, status, number))
    # A goal that is out of reach fails the sequence, but is no fault of any call in it.
    missed = [issue for issue in planned if issue.step is None and issue.severity == "error"]
    return "rejected" if missed else lowest, calls, remaining + missed
