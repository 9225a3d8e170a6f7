"""The policy's rules, put to each call as it starts: on its real values, and on what has run by then."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from refraction.api.result import Result, run
from refraction.checker import Context
from refraction.checker.business_rules import HOLDING, rule_issues
from refraction.conversation import PastCall
from refraction.conversation.history import known_calls
from refraction.model.calls import Call
from refraction.model.policy import Policy
from refraction.runtime.execution import Outcome
from refraction.runtime.known_calls import kept_outcome
from refraction.runtime.python_values import json_view
from refraction.runtime.resolution import real_flow


def released(result: Result) -> Result:
    """Without the holds on calls that only wait for an earlier one's result."""
    if not any(issue.code in HOLDING and issue.severity == "error" for issue in result.issues):
        return result
    return run(dataclasses.replace(result._live_request(), judged_again=True))


def as_past(outcome: Outcome, policy: Policy) -> PastCall:
    """A call that was given up may have acted or not, like one that a history leaves unanswered."""
    call, said = outcome.call, outcome.output if outcome.status == "done" else outcome.reason
    ended = outcome.status in ("done", "failed")
    kept = kept_outcome(policy, call.name, said, failed=outcome.status == "failed") if ended else None
    return PastCall(call.name, json_view(outcome.arguments or {}), call.id, kept)


def objection(context: Context, call: Call, arguments: dict[str, Any], ran: Iterable[PastCall]) -> str:
    """It is feedback, so it holds none of the real values."""
    history = known_calls((*(context.history.calls if context.history else ()), *ran))
    flow = real_flow(dataclasses.replace(context, history=history), call, arguments)
    issues = rule_issues(flow, 0, tool, ()) if (tool := flow.tools[0]) else []
    return " ".join(
        issue.message
        if issue.code == "broken-rule"
        else f"A rule needs the result of {issue.expected['lookup']['name']} first."
        if "lookup" in issue.expected
        else f"The policy's {' and '.join(issue.expected['rules']) or 'rules'} cannot be evaluated on its real values."
        for issue in issues
    )
