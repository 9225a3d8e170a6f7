"""Runs the tests that a policy carries. Each is a short conversation, judged as a real one is."""

import asyncio
import json
import re
import time
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from refraction.api.request import make_request
from refraction.api.result import Result, run
from refraction.catalog import Catalog
from refraction.errors import OptionError
from refraction.messages.conversations import Reply
from refraction.messages.providers.openai_chat import CHAT
from refraction.model.issues import APPROVAL_CODES, Issue
from refraction.model.policy import Policy
from refraction.model.policy_tests import NamedCall, PastEvent, PolicyTest
from refraction.model.rules import title_of
from refraction.model.values import Json
from refraction.parser import parse
from refraction.rules.evaluation import HOLDING, UNEVALUABLE
from refraction.rules.limits import in_log
from refraction.runtime.asking import await_checks
from refraction.runtime.driver import ASYNC

_FORBIDDING = {"broken-rule", "failed-check", "withheld-tool", "withheld-argument", "missing-prerequisite"}
_VERDICTS = {"block": _FORBIDDING, "error": {UNEVALUABLE}, "wait": HOLDING, "ask": APPROVAL_CODES}
"""The codes behind each verdict. A call with several has the first of these."""
_BREAKING = ("broken-rule", "needs-approval")
_OPENING_NAME = re.compile(r"\s*([^\s(]+)\(")


class FinishedTest(NamedTuple):
    name: str
    expected: str
    verdict: str
    """`invalid` if the call does not fit the catalog."""
    issues: list[Issue]
    failure: str
    """Empty if it has passed."""


def run_tests(policy: Policy, catalog: Catalog | None) -> list[FinishedTest]:
    """Run a policy's tests. With no catalog, tools take any arguments. Raises `OptionError` for a faulty test."""
    tools, strict = _open_catalog(policy) if catalog is None else catalog, _as_tested(policy)
    finished = []
    for number, test in enumerate(policy.tests, 1):
        name = test.name or f"test {number}"
        try:
            result = _judged(test, strict, tools)
        except _BadTestError as error:
            raise OptionError(f"{name}: {error}") from None
        issues = [] if result.runnable else [issue for issue in result.issues if issue.severity == "error"]
        found = (verdict for verdict, codes in _VERDICTS.items() if any(issue.code in codes for issue in issues))
        verdict = "allow" if result.runnable else next(found, "invalid")
        finished.append(FinishedTest(name, test.expect, verdict, issues, next(_failures(test, verdict, issues), "")))
    return finished


def unbroken_rules(policy: Policy, finished: list[FinishedTest]) -> list[str]:
    """The rules whose `require` is false in no test. Such a rule could be deleted, and the tests would pass."""
    issues = (issue for test in finished for issue in test.issues if issue.code in _BREAKING)
    broken = {title for issue in issues for title in issue.expected["rules"]}
    titles = dict.fromkeys(title_of(rule, number) for number, rule in enumerate(policy.rules))
    return [title for title in titles if title not in broken]


class _BadTestError(Exception):
    """A test's call is not one call, or is of no tool."""


def _failures(test: PolicyTest, verdict: str, issues: list[Issue]) -> Iterator[str]:
    if verdict != test.expect:
        yield f"expected {test.expect}, but got {verdict}"
    deciding = [issue for issue in issues if issue.code in _VERDICTS.get(verdict, ())]
    rules = {title for one in deciding if isinstance(one.expected, dict) for title in one.expected.get("rules", ())}
    if others := [title for title in test.by if title not in rules]:
        yield f"got {verdict}, but not by {', '.join(others)}"
    if test.message and not any(test.message in issue.message for issue in issues):
        yield f"got {verdict}, but no message holds {test.message!r}"


def _as_tested(policy: Policy) -> Policy:
    """The policy for tests: rules in `probe` are enforced, and a test need not say where its ids came from."""
    return policy.model_copy(
        update={
            "rules": tuple(rule.model_copy(update={"mode": None}) for rule in policy.rules),
            "tools": {name: one.model_copy(update={"grounding": None}) for name, one in policy.tools.items()},
            "grounding": "warn",
            "insert_calls": False,
            "references": False,
        }
    )


def _judged(test: PolicyTest, policy: Policy, catalog: Catalog) -> Result:
    now = test.now.timestamp() if test.now else time.time()
    messages: list[Json] = [{"role": "user", "content": ""}]  # or its first call would show a history that was cut
    times: dict[int, float] = {}
    for number, event in enumerate(test.history):
        added = _as_messages(event, f"call_{number}", policy, catalog)
        times[id(added[0])] = now - event.ago.total_seconds() if event.ago else now
        messages += added
    reply = _as_reply(test.call, "call_tested", policy, catalog)
    request = make_request(reply, catalog, None, policy, messages=messages, context=test.context)
    for past in request.history.events if request.history else ():
        if type(past) is Reply:
            past.time = times[id(past.parts[-1])]
    request.now, request.past_calls = now, partial(in_log, request.history, request.host, now)
    request.awaited = {}
    result = run(request)
    while request.awaited and _awaits_checks(request.awaited):
        result = run(request)
    return result


def _awaits_checks(awaited: dict[Hashable, Any]) -> bool:
    """Run the async checks that are waiting, and return whether there were any."""
    try:
        return asyncio.run(await_checks(ASYNC, awaited))
    except Exception as error:
        raise OptionError(f"an async check failed: {type(error).__name__}: {error}") from error


def _as_messages(event: PastEvent, call_id: str, policy: Policy, catalog: Catalog) -> list[Json]:
    if event.call is None:
        return [{"role": "assistant" if event.user is None else "user", "content": event.user or event.assistant or ""}]
    if event.error is not None:
        content = f"Error: {event.error}"
    else:
        content = event.result if isinstance(event.result, str) else json.dumps(to_jsonable_python(event.result))
    return [
        _as_reply(event.call, call_id, policy, catalog),
        {"role": "tool", "tool_call_id": call_id, "content": content},
    ]


def _as_reply(call: str | NamedCall, call_id: str, policy: Policy, catalog: Catalog) -> Json:
    if isinstance(call, str):
        parsed = parse(call, catalog, policy.limits, False)
        if len(parsed.steps) != 1 or parsed.issues:
            why = parsed.issues[0].message if parsed.issues else 'Write it as pay(to="Bo", amount=5).'
            raise _BadTestError(f"{call!r} is not one call. {why}")
        call = NamedCall(tool=parsed.steps[0].name, args=parsed.steps[0].arguments)
    if call.tool not in catalog and not policy.for_tool(call.tool).withheld:
        raise _BadTestError(f"the catalog has no tool {call.tool!r}")
    arguments = json.dumps(to_jsonable_python(call.args))
    return {"role": "assistant", "tool_calls": [CHAT.new_call(call_id, call.tool, arguments)]}


def _open_catalog(policy: Policy) -> Catalog:
    """A catalog in which every tool that the policy or a test names takes any arguments."""
    names = [*policy.tools, *(name for pair in policy.ordering for name in pair)]
    names += (name for record in policy.records.values() for name in record.tools)
    names += (name for rule in policy.rules for name in (*rule.tools, *rule.compared_tools))
    for call in (call for test in policy.tests for call in (*(one.call for one in test.history), test.call)):
        if isinstance(call, NamedCall):
            names.append(call.tool)
        elif call and (opening := _OPENING_NAME.match(call)):
            names.append(opening[1])
    anything = {"type": "object", "additionalProperties": True}
    named = dict.fromkeys(name.replace("*", "x") for name in names)  # so that each pattern matches a tool
    return Catalog.load([{"name": name, "inputSchema": anything} for name in named]) if named else Catalog(())
