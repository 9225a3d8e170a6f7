"""The final judge: it replays what has passed the gate, checks the outcome afresh, and gives each call its status."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from refraction.api.stages.revision import Revision
from refraction.checker import Flow, find_issues
from refraction.checker.business_rules import HOLDING
from refraction.checker.conduct import conduct_issues, is_watched
from refraction.checker.policy_fit import misfits
from refraction.model.calls import RUNNABLE, Call, Status, as_call, worst
from refraction.model.edits import Edit, replay
from refraction.model.grouping import grouped
from refraction.model.issues import Issue, any_error
from refraction.model.questions import Question
from refraction.optimizer.planning.goals import UNMET_GOAL, goal_issues
from refraction.optimizer.planning.ordering import ordering_issues, waits

PLAN_CODES = frozenset({UNMET_GOAL, "out-of-order", "missing-prerequisite", "idle-rule"})
_REFUSED = "This reading was refused: {}."


@dataclass(slots=True)
class Outcome:
    """The fields of a `Result` that a repair settles."""

    status: Status
    calls: list[Call]
    issues: list[Issue]
    edits: list[Edit]
    questions: list[Question]
    cost: int = 0
    optimal: bool = True


def plan_issues(flow: Flow) -> list[Issue]:
    """What is wrong with a sequence as a whole: the ordering rules that it breaks, and the goals that it misses."""
    if not (flow.policy.ordering or flow.policy.tools or flow.policy.rules or flow.context.goals):
        return []
    return [*_idle_settings(flow), *ordering_issues(flow), *goal_issues(flow)]


def _idle_settings(flow: Flow) -> Iterator[Issue]:
    """A policy may serve several catalogs, so this is no error. But a misspelt guard must not fail in silence."""
    for misfit in misfits(flow.policy, flow.catalog):
        if misfit.is_worth_telling:
            yield Issue(
                code="idle-rule", severity="warning", found=misfit.name, message=f"In the policy, {misfit.message}."
            )


def judge(revision: Revision, as_written: list[Issue] | None = None) -> Outcome:
    """A step of None stands for every step. `as_written` is the input's conduct, if that is known already."""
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
    if is_watched(request):
        issues += _conduct(flow, numbers, verdicts, None if verdicts else as_written)
    status = "rejected" if missed else worst(verdicts.values())
    cost = sum(edit.cost for edit in edits)
    return Outcome(status, _calls(flow, numbers, verdicts), issues, edits, questions, cost, revision.optimal)


def _conduct(
    flow: Flow, numbers: list[int], verdicts: dict[int | None, Status], known: list[Issue] | None
) -> list[Issue]:
    """Adds to the verdicts. A rule may count on an earlier call, so it is put again when that one turns out blocked."""
    faulty = {place for place, number in enumerate(numbers) if "rejected" in (verdicts.get(number), verdicts.get(None))}
    issues: dict[Hashable, Issue] = {}
    calls = _calls(flow, numbers, verdicts)
    while True:
        held = {place for place, call in enumerate(calls) if not call.runnable}
        found, known = known or conduct_issues(flow, faulty, held), None
        for issue in found:
            number = numbers[issue.step or 0]
            issues[number, issue.path, issue.message] = issue.model_copy(update={"step": number})
            if issue.severity == "error":
                held.add(issue.step or 0)
                status: Status = "needs_input" if issue.code in HOLDING else "rejected"
                verdicts[number] = worst((verdicts.get(number, "valid"), status))
        calls = _calls(flow, numbers, verdicts) if found else calls
        if not flow.policy.rules or all(call.runnable or place in held for place, call in enumerate(calls)):
            return [*issues.values()]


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
