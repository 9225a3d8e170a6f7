"""A call that the model has only just made."""

from itertools import islice
from typing import ClassVar

from refraction.catalog import Tool
from refraction.findings import Finder, Finding
from refraction.gate.harm import may_act
from refraction.history import failures
from refraction.history.calls import Returned
from refraction.history.history import PastAttempt, attempts_of
from refraction.model.values import show_value

_PATIENCE = 2
"""One reply of other calls between two tries, such as an update of a to-do list, does not hide a loop."""


class Repeats(Finder):
    """Finds a call that repeats one which has just failed or acted.

    Once the user has spoken, the same call is a new one. The usual harm here is to block a right call.
    """

    codes: ClassVar = {
        "repeated-failure": "The same call was just refused or declined, or has given the same error twice.",
        "repeated-write": "The same call has just succeeded, and the user has not spoken since. It only warns, "
        "unless the tool is declared not idempotent.",
        "unsettled-write": "The same call has just timed out and may have acted. It is held until something has been "
        "looked up or the user has spoken, unless the tool is declared idempotent.",
    }
    needs_messages = False
    _has_changed = False
    """Whether an earlier call of this reply may change something."""

    def findings(self, index: int, tool: Tool) -> list[Finding]:
        acts = may_act(tool, self._flow.policy)
        found = attempts_of(self._history, [self._flow.steps[index]], self._may_act, patience=_PATIENCE)
        tries = [*islice((one for one in found if not one.call.was_blocked), 3)]
        finding = None
        if tries and (result := tries[0].call.returned):
            finding = _unsettled(tries[0], result, tool) if acts else None
            # Without messages nothing shows when the user has spoken, and a host may have its reasons to try again.
            if not finding and not self._has_changed and self._history.messages is not None:
                finding = _repeat(tries, result, tool, acts=acts)
        self._has_changed |= acts and finding is None
        return [finding] if finding else []

    def _may_act(self, name: str) -> bool:
        return may_act(self._flow.catalog.get(name), self._flow.policy)


def _unsettled(latest: PastAttempt, result: Returned, tool: Tool) -> Finding | None:
    is_lost = latest.call.outcome == "unknown" and result.is_error and failures.is_timeout(result.error)
    if not is_lost or latest.has_looked or tool.idempotent:
        return None
    fact = f"This same call of {tool.name} has just timed out, and may have taken effect."
    advice = "Look up whether it did before you send it again, or ask the user."
    return Finding("unsettled-write", fact, advice, blocks=True, is_firm=True)


def _repeat(tries: list[PastAttempt], result: Returned, tool: Tool, *, acts: bool) -> Finding | None:
    latest = tries[0]
    if latest.call.succeeded:
        if not acts or tool.idempotent or latest.has_changed:
            return None
        fact = f"This same call of {tool.name} has just succeeded, and would act a second time."
        return Finding("repeated-write", fact, "Go on from its result.", blocks=tool.idempotent is False, since=result)
    if result.is_declined:
        fact = f"The user has just declined this same call of {tool.name}."
        return Finding("repeated-failure", fact, "Ask the user what to do.", blocks=True, since=result, is_firm=True)
    if latest.call.outcome == "not_run" or (result.is_content and not latest.call.failed):
        return None
    is_refused = failures.will_last(result.error) or (latest.call.failed and not failures.may_pass(result.error))
    if not (is_refused and not (latest.has_looked or latest.has_changed)) and not _is_loop(tries, result, acts=acts):
        return None
    fact = f"This same call of {tool.name} has just failed: {show_value(latest.call.result, 200)}."
    advice = "Change it, remove the cause first, or tell the user."
    # A model that waits for an error to pass is told once, and not after every second try.
    return Finding(
        "repeated-failure", fact, advice, blocks=True, since=None if failures.may_pass(result.error) else result
    )


def _is_loop(tries: list[PastAttempt], result: Returned, *, acts: bool) -> bool:
    """Whether the last two replies' tries gave one error, or three if it is a read and the error says that it passes.

    A command that is run again after each edit is no loop.
    """
    count = 3 if not acts and failures.may_pass(result.error) else 2
    equal = {one.reply for one in tries[:count] if one.call.returned and one.call.returned.error == result.error}
    return result.looks_failed and len(equal) == count and not (acts and tries[0].has_changed)
