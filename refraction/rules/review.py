"""Reviews calls that fit the catalog: by the conversation, the policy's rules and the caller's own checks."""

import inspect
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from functools import lru_cache
from typing import Any

from refraction.catalog import Tool
from refraction.checker.context import Context
from refraction.checker.flow import Flow
from refraction.errors import OptionError
from refraction.findings import Finder, Finding, finders
from refraction.gate.harm import seems_risky
from refraction.history import History
from refraction.model.calls import Step
from refraction.model.issues import APPROVAL_CODES, Issue, any_error
from refraction.model.policy import Check
from refraction.model.values import canonical
from refraction.rules.approvals import Approvals
from refraction.rules.evaluation import HOLDING, Rules


def needs_review(context: Context) -> bool:
    """Whether there is anything but the catalog to judge by."""
    policy = context.policy
    return bool(context.history or policy.rules or policy.checks or (context.memory and policy.untrusted == "ask"))


def review_issues(flow: Flow, faulty: Collection[int | None] = (), held: Collection[int] = ()) -> list[Issue]:
    """Return what the findings, rules and checks object to.

    `faulty` are the places of the calls that break the catalog, and `held` of all others that will not run.
    """
    context, policy, history = flow.context, flow.policy, flow.context.history
    if not needs_review(context):
        return []
    active = [finder(flow, history) for finder in _finders_for(history)] if history else []
    rules, approvals = Rules(flow), Approvals(flow)
    issues: list[Issue] = []
    blocked = {*held, *(place for place in faulty if place is not None)}
    for index, tool in enumerate(flow.tools):
        if tool is None:
            continue
        found: list[Issue] = []
        for finder in active:
            findings = finder.findings(index, tool)
            if findings and policy.grounding_of(tool.name) != "off":
                told = {issue.path for issue in found if issue.path}  # one finding is enough for a value
                found += (_as_issue(finding, flow, index, tool) for finding in findings if finding.path not in told)
        is_sound = index not in faulty and index not in flow.waiting
        if is_sound and policy.rules:
            found += _ruled(rules, flow, index, tool, blocked, is_blocked=any(map(_is_final, found)))
        if is_sound and policy.checks:
            found += own_issues(flow.steps[index], index, context)
        if is_sound and policy.untrusted == "ask":
            from refraction.findings.untrusted import untrusted_issues

            found += untrusted_issues(flow, index, tool)
        if found or context.answers:
            found = approvals.answered(index, found)
        if found and any_error(found):
            blocked.add(index)
        issues += found
    return issues


def _finders_for(history: History) -> list[type[Finder]]:
    if history.messages is not None:
        return finders()
    return [finder for finder in finders() if not finder.needs_messages] if any(history.recent) else []


def _ruled(rules: Rules, flow: Flow, index: int, tool: Tool, blocked: set[int], *, is_blocked: bool) -> Iterator[Issue]:
    """Yield the rules' issues, but propose no look-up for a call that cannot run anyway."""
    issues = rules.issues(index, tool, blocked)
    is_blocked = is_blocked or any(map(_is_final, issues))
    for issue in issues:
        if issue.code not in HOLDING:
            yield issue
        elif not is_blocked:
            yield issue.model_copy(update={"severity": "warning"}) if flow.context.judged_again else issue


def _is_final(issue: Issue) -> bool:
    """Whether neither a later result nor a person's approval can lift it."""
    return issue.severity == "error" and issue.code not in HOLDING and issue.code not in APPROVAL_CODES


def _as_issue(finding: Finding, flow: Flow, index: int, tool: Tool) -> Issue:
    """Turn a finding into an issue. It only warns if the model was told and insists, since it may know better."""
    history = flow.context.history
    blocks = finding.blocks and flow.policy.grounding_of(tool.name) == "block"
    if blocks and history and not finding.is_firm and (finding.is_doubt or not seems_risky(tool, flow.policy)):
        blocks = not any(finding.fact in refusal for refusal in history.refusals(finding.since))
    return Issue(
        code=finding.code,
        message=f"{finding.fact} {finding.advice}",
        severity="error" if blocks else "warning",
        step=index,
        path=finding.path,
        expected=finding.expected,
        found=finding.found,
    )


_EXTRAS: dict[str, Callable[[Context], Any]] = {
    "messages": lambda context: (context.history.messages or []) if context.history else [],
    "calls": lambda context: [*context.history.calls] if context.history else [],
    "context": lambda context: deepcopy(context.host),
}
"""What a check is given beside the call, if it has a parameter of that name."""


class _AsyncCheckError(Exception):
    """A check is async, and the caller cannot await it."""


def own_issues(step: Step, index: int, context: Context) -> Iterator[Issue]:
    for number, check in enumerate(context.policy.checks):
        name = getattr(check, "__name__", repr(check))
        try:
            verdict = _verdict(check, number, step, context)
            if inspect.isawaitable(verdict):
                verdict = f"The check {name} has not been made yet."
            elif isinstance(verdict, bool):
                verdict = None if verdict else f"The call fails the check {name}."
        except _AsyncCheckError:
            raise OptionError(f"the check {name} is async, so it needs Guard.acheck or aexecute") from None
        except Exception as error:
            raise OptionError(f"the check {name} failed on step {index}: {type(error).__name__}") from error
        messages = [verdict] if isinstance(verdict, str) else verdict or ()
        yield from (Issue(code="failed-check", step=index, message=str(message)) for message in messages)


def as_kept(verdict: Any) -> Any:
    """Return a check's verdict in a form that can be read again, which a generator cannot."""
    return verdict if isinstance(verdict, str | bool | None) or inspect.isawaitable(verdict) else [*verdict]


def _verdict(check: Check, number: int, step: Step, context: Context) -> Any:
    awaited = context.awaited
    key = number, step.id, step.label, "" if awaited is None else canonical([step.name, step.arguments])
    if awaited is not None and key in awaited:
        return awaited[key]
    verdict = as_kept(check(step.model_copy(deep=True), **{name: _EXTRAS[name](context) for name in extras_of(check)}))
    if awaited is not None:
        awaited[key] = verdict
    elif inspect.isawaitable(verdict):
        if inspect.iscoroutine(verdict):
            verdict.close()
        raise _AsyncCheckError
    return verdict


def extras_of(check: Check) -> list[str]:
    """Return the names that a check asks for beside the call. A parameter with a default of its own is none."""
    return _kept_extras(check) if inspect.isfunction(check) else _extras(check)  # another may not be hashable


def _extras(check: Check) -> list[str]:
    try:
        _, *others = inspect.signature(check).parameters.values()
    except (TypeError, ValueError):  # a built-in has no signature
        return []
    unset = (one.name for one in others if one.default is None or one.default is one.empty)
    return [name for name in unset if name in _EXTRAS]


_kept_extras = lru_cache(256)(_extras)
