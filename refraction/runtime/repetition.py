"""Which calls have failed so often that the loop should end."""

from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

from refraction.api.request import Request
from refraction.api.result import Result
from refraction.history import History
from refraction.history.calls import UNREADABLE
from refraction.history.failures import may_pass
from refraction.history.history import Try, tries_of
from refraction.model.calls import Call, Step
from refraction.model.values import canonical
from refraction.runtime.history import presentable


def failures(
    result: Result,
    request: Request,
    history: History,
    real: Mapping[int, Any],
    skipped: Collection[int],
    *,
    counts_all: bool,
) -> dict[int, int]:
    """By step, how often a call has failed since the user's last word. `real` are its arguments with their values.

    A blocked call counts each reply in which it did not get through, since it last did. One that may run counts
    only the tool's own errors since the last success of any call, and without `counts_all` only those that will not
    pass.
    """
    if not result.calls:
        return {} if result.runnable else {0: _blocked_replies(history, [as_blocked(result, None)])}
    counts = {}
    shown = result.calls if result.runnable else presentable(request, result.calls)
    for call, form in zip(result.calls, shown, strict=True):
        if call.step in skipped or call.step >= len(result.parsed):
            continue
        forms = [form, result.parsed[call.step]]
        if call.runnable:
            forms += [Step(name=call.name, arguments=real[call.step])] if call.step in real else ()
            tries = takewhile(_is_unrelieved, tries_of(history, forms, lambda _: True, patience=1))
            counts[call.step] = sum(_is_error(one) and (counts_all or not _may_pass(one)) for one in tries)
        else:
            counts[call.step] = _blocked_replies(history, [*forms, as_blocked(result, call)])
    return counts


def as_blocked(result: Result, call: Call | None) -> Step:
    """A blocked call as a guard keeps it. What was found in one that could not be read stands for its arguments."""
    number = call.step if call else None
    written = result.parsed[number] if number is not None and number < len(result.parsed) else call
    if written and written.arguments:
        return written
    found = canonical([(issue.code, issue.found) for issue in result.issues if issue.step in (None, number)])
    return Step(name=written.name if written else "", arguments={UNREADABLE: found})


def _blocked_replies(history: History, forms: list[Step]) -> int:
    tries = takewhile(lambda one: not (_may_pass(one) or one.call.succeeded), tries_of(history, forms, lambda _: True))
    return len({one.reply for one in tries if one.call.returned and one.call.returned.is_amiss})


def _is_unrelieved(one: Try) -> bool:
    return not (one.has_changed or one.call.succeeded)


def _is_error(one: Try) -> bool:
    result = one.call.returned
    return result is not None and result.is_amiss and not result.is_content and not one.call.was_blocked


def _may_pass(one: Try) -> bool:
    return _is_error(one) and one.call.returned is not None and may_pass(one.call.returned.error)
