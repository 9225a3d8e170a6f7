"""A call that the model has only just made."""

from typing import ClassVar

from refraction.catalog import Tool
from refraction.checker.findings import Finder, Finding
from refraction.conversation import PastCall
from refraction.conversation.transience import may_pass
from refraction.gate.harm import may_act
from refraction.model.calls import Step
from refraction.model.values import show_value


class Repeats(Finder):
    """Once the user has spoken, or another call may have changed something, the same call is a new one."""

    codes: ClassVar = {
        "repeated-failure": "The same call has just failed for a lasting reason, and nothing has happened since.",
        "repeated-write": "The same call has just succeeded, and the user has not spoken since. It only warns, "
        "unless the tool is declared not idempotent.",
    }
    _has_changed = False

    def findings(self, index: int, tool: Tool) -> list[Finding]:
        acts = may_act(tool, self._flow.policy)
        earlier = None if self._has_changed else self._last_time(self._flow.steps[index])
        finding = _repeat_of(earlier, tool, acts=acts) if earlier else None
        self._has_changed |= acts and finding is None
        return [finding] if finding else []

    def _last_time(self, step: Step) -> PastCall | None:
        """A blocked call was never made. After a failure, even a read may have shown that it will work now."""
        has_read = False
        for calls in self._history.replies_since_user():
            made = [call for call in calls if not call.was_blocked]
            same = next((call for call in reversed(made) if call.is_same(step.name, step.arguments)), None)
            others = [call for call in made if call is not same and not call.failed]
            has_acted = any(may_act(self._flow.catalog.get(call.tool), self._flow.policy) for call in others)
            if same:
                return None if same.failed and (has_acted or has_read) else same
            has_read |= bool(others)
            if has_acted or (has_read and not may_act(self._flow.catalog.get(step.name), self._flow.policy)):
                return None
        return None


def _repeat_of(earlier: PastCall, tool: Tool, *, acts: bool) -> Finding | None:
    if (outcome := earlier.outcome) is None:
        return None
    if outcome.failed and not may_pass(outcome.text):
        fact = f"This same call of {tool.name} has just failed: {show_value(earlier.result, 200)}."
        advice = "Change it, remove the cause first, or tell the user."
        return Finding("repeated-failure", fact, advice, blocks=True, since=outcome)
    if outcome.failed or tool.idempotent or not acts:
        return None
    fact = f"This same call of {tool.name} has just succeeded, and would act a second time."
    return Finding("repeated-write", fact, "Go on from its result.", blocks=tool.idempotent is False, since=outcome)
