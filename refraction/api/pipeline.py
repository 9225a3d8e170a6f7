"""The stages of a repair: check, propose, solve, gate, apply and recheck. A sequence passes them once, in order."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from refraction.api.request import Request, make_request
from refraction.catalog import Catalog
from refraction.checker import Flow, find_issues
from refraction.checker.policy_fit import policy_problems
from refraction.differ.revision import Revision
from refraction.history import History
from refraction.model.calls import Call, Status, as_call
from refraction.model.edits import Edit, replay
from refraction.model.issues import UNMET_GOAL, Issue, any_error
from refraction.model.lazy import lazy_module
from refraction.model.policy import Policy
from refraction.model.questions import Question, confirm_answers
from refraction.model.statuses import decide
from refraction.model.values import Json
from refraction.planning.goals import goal_issues
from refraction.planning.ordering import ordering_issues
from refraction.rules.approvals import Approvals
from refraction.rules.review import needs_review, review_issues

if TYPE_CHECKING:
    from refraction.differ import editor
else:
    editor = lazy_module("refraction.differ.editor")  # valid input never needs it

_CODE = attrgetter("code")
_ALONE = {"rules": (), "records": {}, "ordering": (), "checks": (), "references": False, "insert_calls": False}
"""The settings under which a call is repaired by itself, with nothing asked of its past."""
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


def verdict_of(request: Request) -> Verdict:
    """Check a request, and repair it if it needs that."""
    parsed = request.parsed
    if request.history:
        read_as_they_ran(request.history)
    flow = Flow(parsed.steps, request)
    issues = find_issues(flow) + plan_issues(flow)
    if needs_revision(request, issues):
        return judge(revise(request, flow, request.readable(issues)))
    if needs_review(request):
        if any_error(findings := review_issues(flow)):
            return judge(revise(request, flow, issues), findings)
        issues += findings
    return Verdict(
        "valid", [as_call(step, "valid", number) for number, step in enumerate(parsed.steps)], issues, [], []
    )


def needs_revision(request: Request, issues: list[Issue]) -> bool:
    """Whether anything calls for edits. If nothing does, the calls come back as they were written."""
    parsed = request.parsed
    is_faulty = parsed.notes or parsed.issues or (issues and any_error(issues))
    return bool(is_faulty or request.tidying or request.judged_again)


def input_issues(request: Request, flow: Flow) -> list[Issue]:
    """Return what is wrong with the steps that could be read, with no repair."""
    if request.history:
        read_as_they_ran(request.history)
    issues = request.readable(find_issues(flow) + plan_issues(flow))
    faulty = {*request.parsed.unreadable_steps(), *(issue.step for issue in issues if issue.severity == "error")}
    return issues + request.readable(review_issues(flow, faulty))


def read_as_they_ran(history: History) -> None:
    """Make rules count each past call as it was repaired, since the history holds it as the model wrote it."""
    policy = history.policy
    if history.repair is None and (policy.rules or policy.ordering or policy.checks):
        history.repair = partial(_mended, history.catalog, policy)


def _mended(catalog: Catalog, policy: Policy, name: str, arguments: dict[str, Json]) -> tuple[str, Json] | None:
    """Return the repaired name and arguments of a past call, or None if it was valid or could not be repaired."""
    tool = catalog.index.by_exact_name.get(name)
    if tool and tool.parameters.issuperset(arguments) and tool.input.validator.is_valid(arguments):
        return None
    alone = policy.model_copy(update=_ALONE)
    verdict = verdict_of(
        make_request({"name": name, "arguments": arguments}, catalog, None, alone, has_all_tools=False)
    )
    is_repaired = verdict.status == "repaired" and len(verdict.calls) == 1
    return (verdict.calls[0].name, verdict.calls[0].arguments) if is_repaired else None


def revise(request: Request, flow: Flow, issues: list[Issue]) -> Revision:
    """Run each repair stage that the request calls for. A stage is imported only then, to keep the start quick."""
    revision = Revision(request, request.parsed, _first_round(request, issues) if request.answers else None)
    revision.issues += issues
    codes = {*map(_CODE, issues)}
    if request.tidying == "compress":
        from refraction.planning.tidying import compress

        compress(revision)
    else:
        if not PLAN_CODES.isdisjoint(codes):
            issues = [issue for issue in issues if issue.code not in PLAN_CODES]
        if any_error(issues) or request.links is not None:
            editor.repair_calls(revision, flow, issues)
    if request.tidying in ("shorten", "replan"):
        from refraction.planning.tidying import shorten

        shorten(revision, replan=request.tidying == "replan")
    if _is_planned(request):
        from refraction.planning.completion import complete

        complete(revision)
    return revision


def _first_round(request: Request, issues: list[Issue]) -> Revision | None:
    """Return the revision that asked the questions, if the answers could change the ids of its asks.

    No state is kept between rounds, and an answer must never reach another question than its own.
    """
    if all(confirm_answers(request.answers).values()) and not _is_planned(request):
        return None
    unanswered = replace(request, answers={})
    return revise(unanswered, unanswered.flow(), issues)


def _is_planned(request: Request) -> bool:
    return bool(request.goals or request.policy.ordering or request.policy.records)


def plan_issues(flow: Flow) -> list[Issue]:
    """Return the ordering rules that a sequence breaks, and the goals that it misses."""
    if not (flow.policy.ordering or flow.policy.tools or flow.policy.rules or flow.context.goals):
        return []
    return [*_idle_settings(flow), *ordering_issues(flow), *goal_issues(flow)]


def _idle_settings(flow: Flow) -> Iterator[Issue]:
    """Warn of the policy's settings that match no tool. It is no error, since a policy may serve several catalogs."""
    for problem in policy_problems(flow.policy, flow.catalog):
        if problem.is_idle:
            yield Issue(
                code="idle-rule", severity="warning", found=problem.name, message=f"In the policy, {problem.message}."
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


def _renumbered(issue: Issue, numbers: Sequence[int]) -> Issue:
    """Name an issue's step by its number in the result. A check knows it only by its place in the sequence."""
    return issue if issue.code == UNMET_GOAL else issue.model_copy(update={"step": numbers[issue.step or 0]})


def _identity(issue: Issue) -> Hashable:
    return issue.code, issue.step, issue.path, issue.message if issue.code in PLAN_CODES else None
