"""Replays the edits, checks the outcome afresh, and gives each call its status."""

from collections.abc import Collection, Sequence

from refraction.api.request import Request
from refraction.checker import Flow, find_issues
from refraction.model.calls import RUNNABLE, Call, Status, worst
from refraction.model.edits import Edit, replay
from refraction.model.issues import Issue
from refraction.model.questions import Question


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
    remaining = [
        issue.model_copy(update={"step": numbers[issue.step]})
        for issue in (find_issues(flow) if recheck else ())
        if issue.severity == "error" and issue.step is not None and numbers[issue.step] not in rejected
    ]
    verdicts: dict[int | None, Status] = {edit.step: "repaired" for edit in edits}
    verdicts |= {question.step: "needs_input" for question in questions}
    verdicts |= dict.fromkeys((*rejected, *(issue.step for issue in remaining)), "rejected")
    overall = verdicts.get(None, "valid")
    calls: list[Call] = []
    for (number, step), uses in zip(steps.items(), flow.uses, strict=True):
        upstream = (calls[use.source].status for use in uses if isinstance(use.source, int))
        status = worst(
            (overall, verdicts.get(number, "valid"), *(status for status in upstream if status not in RUNNABLE))
        )
        calls.append(
            Call(name=step.name, arguments=step.arguments, label=step.label, id=step.id, status=status, step=number)
        )
    return worst(verdicts.values()), calls, remaining
