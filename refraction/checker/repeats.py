"""A call that the model has only just made."""

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.grounding import Finding
from refraction.conversation import History, PastCall
from refraction.conversation.failures import may_pass
from refraction.gate.harm import may_act
from refraction.model.calls import Step
from refraction.model.values import show_value


def repeat(flow: Flow, index: int, tool: Tool, history: History) -> Finding | None:
    """Once the user has spoken, or a call may have changed something, the same call is a new one."""
    step = flow.steps[index]
    if (earlier := _last_time(flow, step, history)) is None or earlier.outcome is None:
        return None
    before = zip(flow.steps[:index], flow.tools, strict=False)
    if any(
        other.name != step.name or other.arguments != step.arguments
        for other, its in before
        if may_act(its, flow.policy)
    ):
        return None
    if earlier.failed:
        if may_pass(earlier.outcome.text):
            return None
        fact = f"This same call of {tool.name} has just failed: {show_value(earlier.result, 200)}."
        return Finding("repeated-failure", fact, "Change it, remove the cause first, or tell the user.", True)
    if tool.idempotent or not may_act(tool, flow.policy):
        return None
    fact = f"This same call of {tool.name} has just succeeded, and would act a second time."
    return Finding("repeated-write", fact, "Go on from its result.", tool.idempotent is False)


def _last_time(flow: Flow, step: Step, history: History) -> PastCall | None:
    """A call that Refraction blocked was never made."""
    for calls in history.replies_since_user():
        made = [call for call in calls if not (call.outcome and call.outcome.is_refusal)]
        same = next((call for call in reversed(made) if call.is_same(step.name, step.arguments)), None)
        others = [call for call in made if call is not same and not call.failed]
        if same is None and others:
            return None
        if same:
            return (
                None
                if same.failed and any(may_act(flow.catalog.get(call.tool), flow.policy) for call in others)
                else same
            )
    return None
