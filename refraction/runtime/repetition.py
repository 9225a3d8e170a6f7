"""Which calls have failed so often that the loop should end."""

from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

from refraction.api.request import Request
from refraction.api.result import Result
from refraction.conversation import History, PastCall
from refraction.conversation.transience import may_pass
from refraction.model.calls import Call, Step
from refraction.runtime.conversations import Conversation, fingerprint
from refraction.runtime.history import presentable


def counted(result: Result, real: Mapping[int, Any], skipped: Collection[int], state: Conversation) -> dict[int, int]:
    """By step, how often a call has failed before. It adds the blocked calls to the count."""
    blocked = (call for call in result.calls if not call.runnable and call.step not in skipped)
    keys = {call.step: _failure_key(result, call) for call in blocked}
    if not result.calls and not result.runnable:
        keys[0] = _failure_key(result, None)
    counts = {key: state.count_block(key) - 1 for key in set(keys.values())}  # twins in one reply count once
    failures = {step: counts[key] for step, key in keys.items()}
    for call in result.calls:
        if call.runnable and call.step not in skipped:
            # `execute` records a call with its references, and a caller's loop with their values.
            resolved = Step(name=call.name, arguments=real[call.step]) if call.step in real else None
            failures[call.step] = max(state.failures(call), state.failures(resolved) if resolved else 0)
    return failures


def shown(result: Result, request: Request, history: History, skipped: Collection[int]) -> dict[int, int]:
    """By step, in how many replies since the user's last word a call has failed.

    For one that may run, only failures count that were the tool's own, will not pass, and came after every success.
    """
    failures = {}
    for call, form in zip(result.calls, presentable(request, result.calls), strict=True):
        if call.step in skipped or call.step >= len(result.parsed):
            continue
        replies, forms = history.replies_since_user(), (form, result.parsed[call.step])
        if call.runnable:
            replies = takewhile(lambda calls: all(past.failed for past in calls), replies)
        failures[call.step] = sum(
            any(_counts(past, call) and past.is_same(one.name, one.arguments) for past in calls for one in forms)
            for calls in replies
        )
    return failures


def _counts(past: PastCall, call: Call) -> bool:
    if past.outcome is None or not past.failed:
        return False
    return not call.runnable or not (past.was_blocked or may_pass(past.outcome.text))


def _failure_key(result: Result, call: Call | None) -> bytes:
    """Calls that could not be read all have empty arguments, so what was found in them tells them apart."""
    number = call.step if call else None
    written = result.parsed[number] if number is not None and number < len(result.parsed) else call
    found = [(issue.code, issue.found) for issue in result.issues if issue.step in (None, number)]
    return fingerprint(written or Step(name="", arguments={}), found)
