"""The last stage: it replays the edits that have passed the gate, and checks the outcome afresh."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from refraction.checker import Flow, find_issues
from refraction.checker.policy_fit import policy_problems
from refraction.differ.revision import Revision
from refraction.model.calls import Call, Status, as_call
from refraction.model.edits import Edit, replay
from refraction.model.issues import UNMET_GOAL, Issue, any_error
from refraction.model.questions import Question
from refraction.model.statuses import decide
from refraction.planning.goals import goal_issues
from refraction.planning.ordering import ordering_issues
from refraction.rules.approvals import Approvals
from refraction.rules.review import needs_review, review_issues

PLAN_CODES = frozenset({UNMET_GOAL, "out-of-order", "missing-prerequisite", "idle-rule"})
_REFUSED = "This reading was refused: {}."


@dataclass(slots=True)
class Verdict:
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
    for misfit in policy_problems(flow.policy, flow.catalog):
        if misfit.is_idle:
            yield Issue(
                code="idle-rule", severity="warning", found=misfit.name, message=f"In the policy, {misfit.message}."
            )


def judge(revision: Revision, as_written: list[Issue] | None = None) -> Verdict:
    """Apply a revision's edits to the input, and check the calls that come out.

    `as_written` holds what the findings and rules say of the unedited input, if that is known already.
    """
    context, parsed, cleared = revision.context, revision.parsed, revision.cleared()
    edits, questions = cleared.edits, cleared.confirms + revision.asks
    if cleared.confirms and revision.asks:
        questions.sort(key=lambda one: revision.asked_at[one.id] - 0.5 if one.edit is None else one.edit)
    steps = replay(parsed.steps, edits)
    numbers = [*steps]
    flow = Flow([*steps.values()], context, revision.asked_at.keys())
    issues, refused = [*parsed.issues], revision.rejected.copy()
    for change in cleared.barred:
        refused.add(change.step)
        if change.kind == "parse":
            issues.append(Issue(code="refused-reading", step=change.step, message=_REFUSED.format(change.reason)))
    issues += revision.issues

    recheck = len(edits) > len(parsed.notes) or any_error(revision.issues)
    errors = []
    if found := (find_issues(flow, warnings=False) if recheck else []) + plan_issues(flow):
        errors = [_renumbered(issue, numbers) for issue in found if issue.severity == "error"]
        errors = [issue for issue in errors if issue.step is None or issue.step not in refused]
        seen = set(map(_identity, issues))
        issues += (issue for issue in errors if _identity(issue) not in seen)
        refused.update(issue.step for issue in errors if issue.step is not None)
    status, calls = decide(
        [as_call(step, "valid", number) for number, step in steps.items()],
        repaired=[edit.step for edit in edits],
        waiting=[*cleared.waiting, *(numbers[place] for place in flow.waiting), *(one.step for one in questions)],
        refused=refused,
        issues=errors,
        prerequisites=flow.prerequisites,
    )
    verdict = Verdict(status, calls, issues, edits, questions, sum(edit.cost for edit in edits), revision.optimal)
    if needs_review(context):
        faulty = {place for place, number in enumerate(numbers) if number in refused or None in refused}
        _apply_rules(verdict, flow, faulty, as_written if status == "valid" else None)
    return verdict


def _apply_rules(verdict: Verdict, flow: Flow, faulty: set[int], known: list[Issue] | None) -> None:
    """Add what the findings and the policy's rules say of the calls, with the questions for a person.

    A rule may count on an earlier call, so it is evaluated again when that call turns out to be blocked.
    """
    numbers = [call.step for call in verdict.calls]
    issues: dict[Hashable, Issue] = {}
    while True:
        held = {place for place, call in enumerate(verdict.calls) if not call.runnable}
        found, known = known or review_issues(flow, faulty, held), None
        if not found:
            break
        held.update(issue.step or 0 for issue in found if issue.severity == "error")
        for issue in (_renumbered(issue, numbers) for issue in found):
            issues[issue.step, issue.code, issue.severity, issue.path, issue.message] = issue
        verdict.status, verdict.calls = decide(
            verdict.calls, issues=issues.values(), prerequisites=flow.prerequisites, at_best=verdict.status
        )
        if not flow.policy.rules or all(call.runnable or place in held for place, call in enumerate(verdict.calls)):
            break
    if issues:
        verdict.issues += issues.values()
        verdict.questions += Approvals(flow).questions(verdict.calls, [*issues.values()], verdict.questions)


def _renumbered(issue: Issue, numbers: list[int]) -> Issue:
    """Name an issue's step by its number in the result. A check knows it only by its place in the sequence."""
    return issue if issue.code == UNMET_GOAL else issue.model_copy(update={"step": numbers[issue.step or 0]})


def _identity(issue: Issue) -> Hashable:
    return issue.code, issue.step, issue.path, issue.message if issue.code in PLAN_CODES else None
