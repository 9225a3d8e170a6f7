"""Check, propose, solve, apply, recheck."""

import dataclasses
from collections.abc import Hashable

from refraction.api.request import Request
from refraction.api.result import Result, make_result
from refraction.api.stages.repair import confirm_readings, repair_calls
from refraction.api.stages.revision import Revision
from refraction.api.verdicts import PLAN_CODES, judge, plan_issues
from refraction.checker import Flow, find_issues
from refraction.model.calls import as_call
from refraction.model.issues import Issue


def run(request: Request) -> Result:
    parsed, flow = request.parsed, request.flow()
    issues = input_issues(request, flow)
    if parsed.edits or parsed.issues or request.tidying or (issues and _any_error(issues)):
        return conclude(revise(request, flow, issues))
    calls = [as_call(step, "valid", number) for number, step in enumerate(parsed.steps)]
    return make_result(request, "valid", calls, issues, [], [], optimal=True)


def input_issues(request: Request, flow: Flow) -> list[Issue]:
    """What is wrong with the steps that could be read."""
    issues = find_issues(flow)
    if request.policy.ordering or request.goals:
        issues += plan_issues(request, flow)
    if not request.parsed.issues:
        return issues
    unreadable = unreadable_steps(request)
    return [issue for issue in issues if issue.step not in unreadable]


def unreadable_steps(request: Request) -> set[int]:
    steps = {issue.step for issue in request.parsed.issues if issue.severity == "error"}
    return set(range(len(request.parsed.steps))) if None in steps else {step for step in steps if step is not None}


def revise(request: Request, flow: Flow, issues: list[Issue]) -> Revision:
    """Run each stage that the request calls for. The stages of plans are imported only then."""
    revision = Revision(request)
    revision.issues += issues
    planned = bool(request.goals or request.policy.ordering)
    # An answer must never reach another question than its own, so ids keep the meaning that they had at first.
    unanswered = request.answers and (revision.refused or planned)
    first = revise(dataclasses.replace(request, answers={}), flow, issues) if unanswered else None
    ask_ids = first.ask_ids if first and revision.refused else None
    if request.tidying == "compress":
        _compress(revision, ask_ids)
    else:
        _repair(revision, flow, issues, ask_ids)
    confirm_readings(revision)
    if request.tidying in ("shorten", "replan"):
        _shorten(revision)
    if planned:
        from refraction.api.stages.completion import complete

        complete(revision, first.plan_ids if first else None)
    revision.close()
    return revision


def conclude(revision: Revision) -> Result:
    """Recheck the revised sequence, and give each call its status."""
    request, edits = revision.request, revision.edits
    issues = [*request.parsed.issues, *revision.issues]
    recheck = len(edits) > len(request.parsed.edits) or _any_error(revision.issues)
    status, calls, late_issues = judge(request, edits, revision.questions, revision.rejected, recheck=recheck)
    if late_issues:
        seen = set(map(_identity, issues))
        issues += (issue for issue in late_issues if _identity(issue) not in seen)
    return make_result(request, status, calls, issues, edits, revision.questions, optimal=revision.optimal)


def _repair(revision: Revision, flow: Flow, issues: list[Issue], ask_ids: dict[Hashable, str] | None) -> None:
    issues = [issue for issue in issues if issue.code not in PLAN_CODES]
    if _any_error(issues):
        repair_calls(revision, flow, issues, unreadable_steps(revision.request), ask_ids)


def _compress(revision: Revision, ask_ids: dict[Hashable, str] | None) -> None:
    from refraction.api.stages import tidying

    def repair(target: Revision, ids: dict[Hashable, str] | None) -> None:
        _repair(target, revision.flow, input_issues(target.request, revision.flow), ids)

    if None in revision.rejected:
        return
    tidying.merge_repeats(revision)
    probe = Revision(dataclasses.replace(revision.request, answers={}))
    repair(probe, None)
    tries = tidying.read_tries(revision, probe)
    tidying.pool_tries(revision, tries)
    repair(revision, ask_ids)
    tidying.hold_doubles(revision, tries)
    tidying.merge_repeats(revision)


def _shorten(revision: Revision) -> None:
    from refraction.api.stages import tidying

    revision.issues += tidying.idle_effects(revision)
    tidying.merge_repeats(revision)
    tidying.use_memory(revision)
    tidying.drop_dead_ends(revision)


def _any_error(issues: list[Issue]) -> bool:
    return any(issue.severity == "error" for issue in issues)


def _identity(issue: Issue) -> Hashable:
    return issue.code, issue.step, issue.path, issue.message if issue.code in PLAN_CODES else None
