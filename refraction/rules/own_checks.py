"""The policy's checks: functions of the caller's own."""

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache
from typing import Any

from refraction.checker.context import Context
from refraction.errors import OptionError
from refraction.model.calls import Step
from refraction.model.issues import Issue
from refraction.model.policy import Check
from refraction.model.values import canonical

_EXTRAS: dict[str, Callable[[Context], Any]] = {
    "messages": lambda context: (context.history.messages or []) if context.history else [],
    "calls": lambda context: [*context.history.calls] if context.history else [],
    "context": lambda context: deepcopy(context.host),
}
"""What a check is given beside the call, if it has a parameter of that name."""


class _AsyncCheckError(Exception):
    """The caller cannot await it."""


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
    """A generator can be read only once."""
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
    """What it asks for beside the call. A parameter with a default of its own is the check's closure."""
    return _kept_extras(check) if inspect.isfunction(check) else _extras(check)  # another may not be hashable


def _extras(check: Check) -> list[str]:
    try:
        _, *others = inspect.signature(check).parameters.values()
    except (TypeError, ValueError):  # a built-in has no signature
        return []
    unset = (one.name for one in others if one.default is None or one.default is one.empty)
    return [name for name in unset if name in _EXTRAS]


_kept_extras = lru_cache(256)(_extras)
