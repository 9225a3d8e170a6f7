"""`execute` and `aexecute`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from refraction.api.result import Result
from refraction.catalog.formats.python import python_name
from refraction.errors import OptionError
from refraction.model.memory import Memory
from refraction.runtime.asking import Dialogue, OnQuestion, aconverse, converse, settle
from refraction.runtime.decision import Decision
from refraction.runtime.execution import Execution
from refraction.runtime.option_checks import checked_callback, checked_memory, positive
from refraction.runtime.running import Flag, block_on, run_in_turn, run_together
from refraction.runtime.schedule import Schedule

Tools: TypeAlias = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]


def execute(
    result: Result | Decision,
    tools: Tools,
    *,
    memory: Memory | None = None,
    on_question: OnQuestion | None = None,
    timeout: float | None = None,
    cancel: Flag | None = None,
    max_concurrency: int = 8,
    arithmetic: bool = False,
    previous: Execution | None = None,
) -> Execution:
    """Run the runnable calls, each once and only after a check on its real values. A tool's error is an outcome.

    Args:
        result: What `refract` or `Guard.check` gave. For a decision, the guard records each outcome.
        tools: Plain or async functions, in a list or by name.
        memory: Values besides those that the result was made with.
        on_question: Answers the result's questions before anything runs. A decision's are its guard's to ask.
        timeout: Seconds for each call.
        cancel: An event. Once it is set, nothing more starts and running calls are given up.
        max_concurrency: How many calls may run at once. With 1 and no timeout, they run in the caller's thread.
        arithmetic: Work out text such as `"5 * $var1.rate$"` where a number is wanted.
        previous: An earlier execution of the same sequence. A call that it started is not started again.
    """
    _check_limits(timeout, cancel, max_concurrency)
    schedule = converse(_plan(result, tools, memory, arithmetic, previous), checked_callback(on_question))
    if max_concurrency == 1 and timeout is None:
        run_in_turn(schedule, cancel)
    else:
        block_on(run_together(schedule, max_concurrency, timeout, cancel))
    return schedule.execution()


async def aexecute(
    result: Result | Decision,
    tools: Tools,
    *,
    memory: Memory | None = None,
    on_question: OnQuestion | None = None,
    timeout: float | None = None,
    cancel: Flag | None = None,
    max_concurrency: int = 8,
    arithmetic: bool = False,
    previous: Execution | None = None,
) -> Execution:
    """`execute` in the running event loop. Plain functions run in threads. Cancelling it cancels its calls."""
    _check_limits(timeout, cancel, max_concurrency)
    schedule = await aconverse(_plan(result, tools, memory, arithmetic, previous), checked_callback(on_question))
    await run_together(schedule, max_concurrency, timeout, cancel)
    return schedule.execution()


def _plan(
    given: Result | Decision, tools: Tools, memory: Memory | None, arithmetic: bool, previous: Execution | None
) -> Dialogue[Schedule]:
    functions = _by_name(tools)
    known = {} if memory is None else checked_memory(memory)
    if previous is not None and not isinstance(previous, Execution):
        raise OptionError(f"previous must be what execute returned, not a {type(previous).__name__}")
    if not isinstance(arithmetic, bool):
        raise OptionError(f"arithmetic must be true or false, not {arithmetic!r}")
    if isinstance(given, Decision):
        result, decision = given._enforced, given
    elif isinstance(given, Result):
        request = given._live_request()
        if known:  # so that an answer may refer to them
            given = given.model_copy()
            given._request = dataclasses.replace(request, memory={**request.memory, **known})
        result, decision = (yield from settle(given, [])), None
    else:
        raise OptionError(f"execute takes what refract or Guard.check returned, not a {type(given).__name__}")
    return Schedule(result, decision, functions, known, arithmetic=arithmetic, previous=previous)


def _by_name(tools: Tools) -> Mapping[str, Callable[..., Any]]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise OptionError(f"tools must be functions, in a list or by name, not a {type(tools).__name__}")
    pairs = list(tools.items() if isinstance(tools, Mapping) else ((python_name(one), one) for one in tools))
    named: dict[str, Callable[..., Any]] = {}
    for name, function in pairs:
        if not callable(function):
            raise OptionError(f"tools must be functions, but {name!r} is of type {type(function).__name__}")
        if named.setdefault(name, function) != function:
            raise OptionError(f"tools has two functions named {name!r}")
    return named


def _check_limits(timeout: float | None, cancel: Flag | None, max_concurrency: int) -> None:
    positive("max_concurrency", max_concurrency)
    if timeout is not None and (isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0):
        raise OptionError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if cancel is not None and not hasattr(cancel, "is_set"):
        raise OptionError(f"cancel must be an event, not a {type(cancel).__name__}")
