"""Check, propose, solve, gate, apply, recheck. A sequence goes through these once, and only forwards."""

import dataclasses
from functools import partial
from operator import attrgetter

from refraction.api.request import Request, make_request
from refraction.api.verdicts import PLAN_CODES, Verdict, judge, plan_issues
from refraction.catalog import Catalog
from refraction.checker import Flow, find_issues
from refraction.differ.revision import Revision
from refraction.history import History
from refraction.model.calls import as_call
from refraction.model.issues import Issue, any_error
from refraction.model.policy import Policy
from refraction.model.questions import confirm_answers
from refraction.model.values import Json
from refraction.rules.review import needs_review, review_issues

_CODE = attrgetter("code")
_ALONE = {"rules": (), "records": {}, "ordering": (), "checks": (), "references": False, "insert_calls": False}
"""The settings under which a call is repaired by itself, with nothing asked of its past."""


def outcome_of(request: Request) -> Verdict:
    parsed = request.parsed
    if request.history:
        read_as_they_ran(request.history)
    flow = Flow(parsed.steps, request)
    issues = find_issues(flow) + plan_issues(flow)
    if needs_revision(request, issues):
        return judge(revise(request, flow, request.readable(issues)))
    if needs_review(request):
        if any_error(conduct := review_issues(flow)):
            return judge(revise(request, flow, issues), conduct)
        issues += conduct
    return Verdict(
        "valid", [as_call(step, "valid", number) for number, step in enumerate(parsed.steps)], issues, [], []
    )


def needs_revision(request: Request, issues: list[Issue]) -> bool:
    parsed = request.parsed
    return bool(parsed.notes or parsed.issues or request.tidying or request.judged_again or any_error(issues))


def input_issues(request: Request, flow: Flow) -> list[Issue]:
    """What is wrong with the steps that could be read."""
    if request.history:
        read_as_they_ran(request.history)
    issues = request.readable(find_issues(flow) + plan_issues(flow))
    faulty = {*request.unreadable_steps(), *(issue.step for issue in issues if issue.severity == "error")}
    return issues + request.readable(review_issues(flow, faulty))


def read_as_they_ran(history: History) -> None:
    """Let the policy count a past call as repaired, where the history has it as the model wrote it."""
    policy = history.policy
    if history.mend is None and (policy.rules or policy.ordering or policy.checks):
        history.mend = partial(_mended, history.catalog, policy)


def _mended(catalog: Catalog, policy: Policy, name: str, arguments: dict[str, Json]) -> tuple[str, Json] | None:
    tool = catalog.get(name)
    if tool and tool.parameters.issuperset(arguments) and tool.input.validator.is_valid(arguments):
        return None
    alone = policy.model_copy(update=_ALONE)
    outcome = outcome_of(
        make_request({"name": name, "arguments": arguments}, catalog, None, alone, has_all_tools=False)
    )
    is_repaired = outcome.status == "repaired" and len(outcome.calls) == 1
    return (outcome.calls[0].name, outcome.calls[0].arguments) if is_repaired else None


def revise(request: Request, flow: Flow, issues: list[Issue]) -> Revision:
    """Run each stage that the request calls for. Each is imported only then."""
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
            from refraction.differ.editor import repair_calls

            repair_calls(revision, flow, issues)
    if request.tidying in ("shorten", "replan"):
        from refraction.planning.tidying import shorten

        shorten(revision, replan=request.tidying == "replan")
    if _is_planned(request):
        from refraction.planning.completion import complete

        complete(revision)
    return revision


def _first_round(request: Request, issues: list[Issue]) -> Revision | None:
    """The revision that the answers are about, if they could shift the ids of its asks.

    An answer must never reach another question than its own, and no state is kept between the rounds.
    """
    if all(confirm_answers(request.answers).values()) and not _is_planned(request):
        return None
    unanswered = dataclasses.replace(request, answers={})
    return revise(unanswered, unanswered.flow(), issues)


def _is_planned(request: Request) -> bool:
    return bool(request.goals or request.policy.ordering or request.policy.records)
