"""Check, propose, solve, gate, apply, recheck. A sequence goes through these once, and only forwards."""

import dataclasses
from collections.abc import Hashable

from refraction.api.request import Request
from refraction.api.stages.repair import repair_calls
from refraction.api.stages.revision import Revision
from refraction.api.verdicts import PLAN_CODES, Outcome, judge, plan_issues
from refraction.checker import Flow, find_issues
from refraction.model.calls import as_call
from refraction.model.issues import Issue
from refraction.model.questions import verdicts_in


def outcome_of(request: Request) -> Outcome:
    parsed, flow = request.parsed, request.flow()
    issues = input_issues(request, flow)
    if parsed.notes or parsed.issues or request.tidying or (issues and _any_error(issues)):
        return judge(revise(request, flow, issues, first_round(request, issues)))
    return Outcome(
        "valid", [as_call(step, "valid", number) for number, step in enumerate(parsed.steps)], issues, [], []
    )


def input_issues(request: Request, flow: Flow) -> list[Issue]:
    """What is wrong with the steps that could be read."""
    issues = find_issues(flow)
    if request.policy.ordering or request.goals:
        issues += plan_issues(flow)
    if not request.parsed.issues:
        return issues
    unreadable = request.unreadable_steps()
    return [issue for issue in issues if issue.step not in unreadable]


def first_round(request: Request, issues: list[Issue]) -> Revision | None:
    """The revision that the answers are about, if they could shift the ids of its asks.

    An answer must never reach another question than its own, and no state is kept between the rounds.
    """
    if not request.answers or (all(verdicts_in(request.answers).values()) and not _is_planned(request)):
        return None
    unanswered = dataclasses.replace(request, answers={})
    return revise(unanswered, unanswered.flow(), issues, None)


def revise(request: Request, flow: Flow, issues: list[Issue], first: Revision | None) -> Revision:
    """Run each stage that the request calls for. The stages of plans are imported only then."""
    revision = Revision(request)
    revision.issues += issues
    ask_ids = first.ask_ids if first and revision.refused else None
    if request.tidying == "compress":
        _compress(revision, ask_ids)
    else:
        _repair(revision, flow, issues, ask_ids)
    if request.tidying in ("shorten", "replan"):
        _shorten(revision)
    if _is_planned(request):
        from refraction.api.stages.completion import complete

        complete(revision, first.plan_ids if first else None)
    return revision


def _repair(revision: Revision, flow: Flow, issues: list[Issue], ask_ids: dict[Hashable, str] | None) -> None:
    issues = [issue for issue in issues if issue.code not in PLAN_CODES]
    if _any_error(issues):
        repair_calls(revision, flow, issues, ask_ids)


def _compress(revision: Revision, ask_ids: dict[Hashable, str] | None) -> None:
    from refraction.api.stages import tidying

    def repair(target: Revision, ids: dict[Hashable, str] | None) -> None:
        flow = Flow(revision.flow.steps, target.request)
        _repair(target, flow, input_issues(target.request, flow), ids)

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


def _is_planned(request: Request) -> bool:
    return bool(request.goals or request.policy.ordering)


def _any_error(issues: list[Issue]) -> bool:
    return any(issue.severity == "error" for issue in issues)
