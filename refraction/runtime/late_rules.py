"""The policy's rules, put to each call as it starts: on its real values, and on what has run by then."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from refraction.api.result import Result, live_request, run
from refraction.checker import Context
from refraction.checker.business_rules import HOLDING, rule_issues
from refraction.conversation import PastCall
from refraction.conversation.history import known_calls
from refraction.model.calls import Call
from refraction.model.issues import Issue
from refraction.model.policy import Mode, Policy
from refraction.runtime.execution import Outcome
from refraction.runtime.known_calls import keeps_calls, kept_outcome
from refraction.runtime.modes import mode_of
from refraction.runtime.python_values import json_view
from refraction.runtime.resolution import real_flow


def released(result: Result) -> Result:
    """Without the holds on calls that only wait for an earlier one's result."""
    if not any(issue.code in HOLDING and issue.severity == "error" for issue in result.issues):
        return result
    return run(dataclasses.replace(live_request(result), judged_again=True))


class LateRules:
    """`earlier` are the outcomes of the executions before this one. `usual` is the guard's mode, if there is one."""

    def __init__(self, context: Context, earlier: Iterable[Outcome], usual: Mode | None) -> None:
        policy, self._context = context.policy, context
        ruled = {name for rule in policy.rules for name in rule.tools}
        self.tools = {name for name in ruled if usual is None or mode_of(name, usual, policy) != "probe"}
        """Those whose calls a rule can block."""
        self._ran = [_as_past(outcome, policy) for outcome in earlier] if policy.rules else []

    def note(self, outcome: Outcome) -> PastCall | None:
        """None if nothing in the policy could read it."""
        if not keeps_calls(self._context.policy):
            return None
        self._ran.append(past := _as_past(outcome, self._context.policy))
        return past

    def objection(self, call: Call, arguments: dict[str, Any]) -> str:
        """Empty if the call may start."""
        if call.name not in self.tools:
            return ""
        context = self._context
        history = known_calls((*(context.history.calls if context.history else ()), *self._ran))
        flow = real_flow(dataclasses.replace(context, history=history), call, arguments)
        issues = rule_issues(flow, 0, tool, ()) if (tool := flow.tools[0]) else []
        return " ".join(map(_without_values, issues))


def _as_past(outcome: Outcome, policy: Policy) -> PastCall:
    """A call that was given up may have acted or not, like one that a history leaves unanswered."""
    call, said = outcome.call, outcome.output if outcome.status == "done" else outcome.reason
    ended = outcome.status in ("done", "failed")
    kept = kept_outcome(policy, call.name, said, failed=outcome.status == "failed") if ended else None
    return PastCall(call.name, json_view(outcome.arguments or {}), call.id, kept)


def _without_values(issue: Issue) -> str:
    """It is feedback, so it holds none of the real values."""
    if issue.code == "broken-rule":
        return issue.message
    if "lookup" in issue.expected:
        return f"A rule needs the result of {issue.expected['lookup']['name']} first."
    return f"The policy's {' and '.join(issue.expected['rules']) or 'rules'} cannot be evaluated on its real values."
