"""The final judge: it replays what has passed the gate, checks the outcome afresh, and gives each call its status."""

from collections.abc import Hashable
from dataclasses import dataclass

from refraction.api.stages.revision import Revision
from refraction.checker import Flow, find_issues
from refraction.model.calls import RUNNABLE, Call, Status, as_call, worst
from refraction.model.edits import Edit, replay
from refraction.model.grouping import grouped
from refraction.model.issues import Issue, any_error
from refraction.model.questions import Question
from refraction.optimizer.planning.goals import UNMET_GOAL, goal_issues
from refraction.optimizer.planning.ordering import idle_rules, ordering_issues, waits

PLAN_CODES = frozenset({UNMET_GOAL, "out-of-order", "missing-prerequisite", "idle-rule"})
_REFUSED = "This reading was refused: {}."


@dataclass
class Outcome:
    """The fields of a `Result` that a repair settles, in their order there."""

    status: Status
    calls: list[Call]
    issues: list[Issue]
    edits: list[Edit]
    questions: list[Question]
    cost: int = 0
    optimal: bool = True


def plan_issues(flow: Flow) -> list[Issue]:
    """What is wrong with a sequence as a whole: the ordering rules that it breaks, and the goals that it misses."""
    if not flow.policy.ordering and not flow.context.goals:
        return []
    return [*idle_rules(flow), *ordering_issues(flow), *goal_issues(flow)]


def judge(revision: Revision) -> Outcome:
    """A step of None stands for every step."""
    request, cleared = revision.request, revision.cleared()
    edits, questions = cleared.edits, [*cleared.confirms, *revision.asks]
    questions.sort(key=lambda one: revision.asked_at[one.id] - 0.5 if one.edit is None else one.edit)
    rejected = {*revision.rejected, *(change.step for change in cleared.barred)}
    misread = (change for change in cleared.barred if change.kind == "parse")
    refusals = [Issue(code="refused-reading", step=one.step, message=_REFUSED.format(one.reason)) for one in misread]
    steps = replay(request.parsed.steps, edits)
    numbers = list(steps)
    flow = Flow(list(steps.values()), request, {ask.id for ask in revision.asks})
    planned = plan_issues(flow)
    recheck = len(edits) > len(request.parsed.notes) or any_error(revision.issues)
    remaining = [
        issue.model_copy(update={"step": numbers[issue.step]})
        for issue in (*(find_issues(flow, warnings=False) if recheck else ()), *planned)
        if issue.severity == "error" and issue.step is not None and numbers[issue.step] not in rejected
    ]
    verdicts: dict[int | None, Status] = {edit.step: "repaired" for edit in edits}
    asking = (*cleared.waiting, *(numbers[place] for place in flow.waiting), *(one.step for one in questions))
    verdicts |= dict.fromkeys(asking, "needs_input")
    verdicts |= dict.fromkeys((*rejected, *(issue.step for issue in remaining)), "rejected")
    # A goal that is out of reach fails the sequence, but is no fault of any call in it.
    missed = [issue for issue in planned if issue.step is None and issue.severity == "error"]
    issues = [*request.parsed.issues, *refusals, *revision.issues]
    seen = set(map(_identity, issues)) if remaining or missed else ()
    issues += (issue for issue in remaining + missed if _identity(issue) not in seen)
    status = "rejected" if missed else worst(verdicts.values())
    cost = sum(edit.cost for edit in edits)
    return Outcome(status, _calls(flow, numbers, verdicts), issues, edits, questions, cost, revision.optimal)


def _calls(flow: Flow, numbers: list[int], verdicts: dict[int | None, Status]) -> list[Call]:
    """A call that depends on a blocked one is blocked too."""
    overall, all_run = verdicts.get(None, "valid"), worst(verdicts.values()) in RUNNABLE
    awaited = grouped((wait.step, wait.after) for wait in waits(flow)) if flow.policy.ordering else {}
    calls: list[Call] = []
    for number, step, uses in zip(numbers, flow.steps, flow.uses, strict=True):
        status = verdicts.get(number, overall)
        if not all_run:
            sources = (*(use.source for use in uses), *awaited.get(len(calls), ()))
            upstream = [calls[source].status for source in sources if isinstance(source, int)]
            status = worst((overall, status, *(other for other in upstream if other not in RUNNABLE)))
        calls.append(as_call(step, status, number))
    return calls


def _identity(issue: Issue) -> Hashable:
    return issue.code, issue.step, issue.path, issue.message if issue.code in PLAN_CODES else None
