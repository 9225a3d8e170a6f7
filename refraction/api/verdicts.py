"""The final judge: it replays what has passed the gate, checks the outcome afresh, and gives each call its status."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from refraction.api.stages.revision import Revision
from refraction.checker import Flow, find_issues
from refraction.checker.policy_fit import misfits
from refraction.model.calls import RUNNABLE, Call, Status, as_call, worst
from refraction.model.edits import Edit, replay
from refraction.model.grouping import grouped
from refraction.model.issues import Issue, any_error
from refraction.model.questions import Question
from refraction.planning.goals import UNMET_GOAL, goal_issues
from refraction.planning.ordering import ordering_issues, waits
from refraction.rules.approvals import Approvals, waits_for_person
from refraction.rules.business_rules import HOLDING
from refraction.rules.conduct import conduct_issues, is_watched

PLAN_CODES = frozenset({UNMET_GOAL, "out-of-order", "missing-prerequisite", "idle-rule"})
_SOURCE = attrgetter("source")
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
        if misfit.is_idle:
            yield Issue(
                code="idle-rule", severity="warning", found=misfit.name, message=f"In the policy, {misfit.message}."
            )


def judge(revision: Revision, as_written: list[Issue] | None = None) -> Outcome:
    """A step of None stands for every step. `as_written` is the input's conduct, if that is known already."""
    request, cleared = revision.request, revision.cleared()
    edits, questions = cleared.edits, cleared.confirms + revision.asks
    if cleared.confirms and revision.asks:
        questions.sort(key=lambda one: revision.asked_at[one.id] - 0.5 if one.edit is None else one.edit)
    steps = replay(request.parsed.steps, edits)
    numbers = [*steps]
    flow = Flow([*steps.values()], request, revision.asked_at.keys())
    issues, rejected = [*request.parsed.issues], revision.rejected.copy()
    for change in cleared.barred:
        rejected.add(change.step)
        if change.kind == "parse":
            issues.append(Issue(code="refused-reading", step=change.step, message=_REFUSED.format(change.reason)))
    issues += revision.issues

    verdicts: dict[int | None, Status] = {}
    cost = 0
    for edit in edits:
        verdicts[edit.step] = "repaired"
        cost += edit.cost
    if questions or cleared.waiting or flow.waiting:
        asking = (*cleared.waiting, *(numbers[place] for place in flow.waiting), *(one.step for one in questions))
        verdicts |= dict.fromkeys(asking, "needs_input")
    recheck = len(edits) > len(request.parsed.notes) or any_error(revision.issues)
    found = (find_issues(flow, warnings=False) if recheck else []) + plan_issues(flow)
    is_missed = False
    if found:
        errors = [issue for issue in found if issue.severity == "error"]
        remaining = [_renumbered(issue, numbers) for issue in errors if issue.step is not None]
        remaining = [issue for issue in remaining if issue.step not in rejected]
        rejected.update(issue.step for issue in remaining)
        # A goal that is out of reach fails the sequence, but is no fault of any call in it.
        missed = [issue for issue in errors if issue.step is None]
        seen, is_missed = set(map(_identity, issues)), bool(missed)
        issues += (issue for issue in remaining + missed if _identity(issue) not in seen)
    for number in rejected:
        verdicts[number] = "rejected"
    conduct = _conduct(flow, numbers, verdicts, None if verdicts else as_written) if is_watched(request) else []
    calls = _calls(flow, numbers, verdicts)
    if conduct:
        issues += conduct
        questions += Approvals(flow).questions(calls, conduct, questions)
    status = "rejected" if is_missed else worst(verdicts.values())
    return Outcome(status, calls, issues, edits, questions, cost, revision.optimal)


def status_for(error: Issue) -> Status:
    """What an error of conduct makes of its call."""
    return "needs_input" if error.code in HOLDING or waits_for_person(error) else "rejected"


def _renumbered(issue: Issue, numbers: list[int]) -> Issue:
    """A check knows a step by its place, and a result by its number."""
    return issue.model_copy(update={"step": numbers[issue.step or 0]})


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
            issues[number, issue.code, issue.severity, issue.path, issue.message] = _renumbered(issue, numbers)
            if issue.severity == "error":
                held.add(issue.step or 0)
                verdicts[number] = worst((verdicts.get(number, "valid"), status_for(issue)))
        calls = _calls(flow, numbers, verdicts) if found else calls
        if not flow.policy.rules or all(call.runnable or place in held for place, call in enumerate(calls)):
            return [*issues.values()]


def _calls(flow: Flow, numbers: list[int], verdicts: dict[int | None, Status]) -> list[Call]:
    """A call that depends on a blocked one is blocked too."""
    overall = verdicts.get(None, "valid")
    if worst(verdicts.values()) in RUNNABLE:
        return [
            as_call(flow.steps[place], verdicts.get(number, overall), number) for place, number in enumerate(numbers)
        ]
    awaited = grouped((wait.step, wait.after) for wait in waits(flow)) if flow.policy.ordering else {}
    calls: list[Call] = []
    for place, number in enumerate(numbers):
        statuses = [overall, verdicts.get(number, overall)]
        for source in (*map(_SOURCE, flow.uses[place]), *awaited.get(place, ())):
            if isinstance(source, int) and calls[source].status not in RUNNABLE:
                statuses.append(calls[source].status)
        calls.append(as_call(flow.steps[place], worst(statuses), number))
    return calls


def _identity(issue: Issue) -> Hashable:
    return issue.code, issue.step, issue.path, issue.message if issue.code in PLAN_CODES else None
