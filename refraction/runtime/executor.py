"""`execute` and `aexecute`."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from refraction.api.result import Result, live_request, with_request
from refraction.catalog.formats.python import python_name
from refraction.errors import OptionError
from refraction.model.memory import Memory
from refraction.model.questions import Question
from refraction.runtime.asking import Dialogue, OnQuestion, aconverse, checks_made, converse, settle, with_checks_made
from refraction.runtime.decision import Decision, workings_of
from refraction.runtime.enforcement import echoes
from refraction.runtime.execution import Execution, Outcome
from refraction.runtime.late_rules import released
from refraction.runtime.modes import enforce
from refraction.runtime.option_checks import checked_callback, checked_memory, positive
from refraction.runtime.resumption import Resumption
from refraction.runtime.running import Flag, aside, block_on, run_in_turn, run_together
from refraction.runtime.schedule import Schedule, Settings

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
    max_fan_out: int = 100,
    stop_on_failure: bool = False,
    previous: Execution | None = None,
    retry: Iterable[Outcome] = (),
) -> Execution:
    """Run the runnable calls, each once and only after a check on its real values. A tool's error is an outcome.

    A call that the input holds twice under one id runs once. A value with no JSON form, such as an open file, is never
    coerced. A remembered list is passed whole by a guard, and what a guard blocked stays blocked, arithmetic included.

    Args:
        result: What `refract` or `Guard.check` gave. For a decision, the guard records each outcome.
        tools: Plain or async functions, in a list or by name.
        memory: Values besides those that the result was made with.
        on_question: Answers the result's questions before anything runs, but for a decision's, which are its
            guard's to ask. Later it confirms the repair of a reference against a real result, and approves a
            call whose values were not known before.
        timeout: Seconds for each call.
        cancel: An event. Once it is set, nothing more starts and running calls are given up.
        max_concurrency: How many calls may run at once. With 1 and no timeout, they run in the caller's thread.
        arithmetic: Work out text such as `"5 * $var1.rate$"` where a number is wanted.
        max_fan_out: How many calls one step may make over a list, as with `$var1.items[*].id$`.
        stop_on_failure: Start nothing that stands after a call which did not complete.
        previous: An earlier execution of the same sequence. A call that it started is not started again.
        retry: Those of `previous.failed` that are to start again all the same.
    """
    _check_limits(timeout, cancel, max_concurrency)
    settings = Settings(arithmetic, max_fan_out, stop_on_failure, asks=on_question is not None)
    schedule = converse(
        _plan(result, tools, memory, Resumption(previous, retry), settings), checked_callback(on_question)
    )
    while True:
        if max_concurrency == 1 and timeout is None:
            run_in_turn(schedule, cancel)
        else:
            block_on(run_together(schedule, max_concurrency, timeout, cancel))
        if (question := schedule.question()) is None or (cancel and cancel.is_set()):
            return schedule.execution()
        try:
            answer, error = converse(_put(question), on_question), None
        except Exception as raised:  # calls have run, and the record of them must reach the caller
            answer, error = None, raised
        schedule.answer(answer, error)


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
    max_fan_out: int = 100,
    stop_on_failure: bool = False,
    previous: Execution | None = None,
    retry: Iterable[Outcome] = (),
) -> Execution:
    """`execute` in the running event loop. Plain functions run in threads. Cancelling it cancels its calls."""
    _check_limits(timeout, cancel, max_concurrency)
    settings = Settings(arithmetic, max_fan_out, stop_on_failure, asks=on_question is not None, can_await=True)
    plan = _plan(result, tools, memory, Resumption(previous, retry), settings)
    schedule = await aconverse(plan, checked_callback(on_question))
    is_slow = isinstance(result, Decision) and workings_of(result).tracking.keeper.ledger is not None
    while True:
        try:
            await run_together(schedule, max_concurrency, timeout, cancel, is_slow=is_slow)
        except asyncio.CancelledError:
            await aside(schedule.execution, wanted=is_slow)  # which gives back the calls that never started
            raise
        if schedule.awaits_checks:
            try:
                await aconverse(checks_made(schedule.awaited), None)
            except Exception as raised:
                schedule.go_on(raised)
            else:
                schedule.go_on()
            continue
        if (question := schedule.question()) is None or (cancel and cancel.is_set()):
            return await aside(schedule.execution, wanted=is_slow)
        try:
            answer, error = await aconverse(_put(question), on_question), None
        except Exception as raised:
            answer, error = None, raised
        schedule.answer(answer, error)


def _put(question: Question) -> Dialogue[bool | None]:
    answer: bool | None = yield question
    return answer


def _plan(
    given: Result | Decision, tools: Tools, memory: Memory | None, resumption: Resumption, settings: Settings
) -> Dialogue[Schedule]:
    functions = _by_name(tools)
    known = {} if memory is None else checked_memory(memory)
    if isinstance(given, Decision):
        return Schedule((yield from _as_decided(given)), given, functions, known, resumption, settings)
    if not isinstance(given, Result):
        raise OptionError(f"execute takes what refract or Guard.check returned, not a {type(given).__name__}")
    result = yield from settle(released(_with_memory(given, known)), [])
    return Schedule(result, None, functions, known, resumption, settings)


def _as_decided(decision: Decision) -> Dialogue[Result]:
    """A call that the guard held only for an earlier one's result may run here, since it is judged as it starts."""
    workings = workings_of(decision)
    if decision.stopped or decision.fault or (result := released(decision.result)) is decision.result:
        return workings.enforced
    result = yield from with_checks_made(result)
    return enforce(result, live_request(result), workings.usual, echoes(result.parsed)).result


def _with_memory(result: Result, known: Memory) -> Result:
    """So that an answer may refer to these values."""
    request = live_request(result)
    if known:
        result = with_request(result, dataclasses.replace(request, memory={**request.memory, **known}))
    return result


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
