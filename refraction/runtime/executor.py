"""`execute` and `aexecute`, which run a result's calls and pass outputs along their references."""

import asyncio
import contextvars
import dataclasses
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias, TypeVar

from refraction.api.result import Result, live_request, with_request
from refraction.catalog.formats.python import python_name
from refraction.errors import OptionError
from refraction.model.memory import Memory, reported_error
from refraction.model.values import printable
from refraction.runtime.asking import OnQuestion, Questioner, await_checks
from refraction.runtime.conversations import checked_memory
from refraction.runtime.decision import Decision, internals_of
from refraction.runtime.driver import ASYNC, SYNC, Driver, run_sync
from refraction.runtime.execution import Execution, Job, Outcome, OutcomeStatus, Resumption
from refraction.runtime.late_rules import released
from refraction.runtime.modes import duplicates, enforce
from refraction.runtime.schedule import Flag, Schedule, Settings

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
    settings = Settings(on_question, timeout, cancel, max_concurrency, arithmetic, max_fan_out, stop_on_failure)
    return run_sync(_execute(SYNC, result, tools, memory, Resumption(previous, retry), settings))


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
    settings = Settings(on_question, timeout, cancel, max_concurrency, arithmetic, max_fan_out, stop_on_failure)
    return await _execute(ASYNC, result, tools, memory, Resumption(previous, retry), settings)


async def _execute(
    driver: Driver,
    given: Result | Decision,
    tools: Tools,
    memory: Memory | None,
    resumption: Resumption,
    settings: Settings,
) -> Execution:
    questioner, functions = Questioner(driver, settings.on_question), _by_name(tools)
    known = {} if memory is None else checked_memory(memory)
    if isinstance(given, Decision):
        result, decision = await _as_decided(questioner, given), given
    elif isinstance(given, Result):
        result, decision = await questioner.ask_all(released(_with_memory(given, known))), None
    else:
        raise OptionError(f"execute takes what refract or Guard.check returned, not a {type(given).__name__}")
    schedule = Schedule(result, decision, functions, known, resumption, settings, can_await=driver.is_async)
    try:
        await run_jobs(driver, schedule, settings)
        while await _resume(questioner, schedule, settings):
            await run_jobs(driver, schedule, settings)
    except asyncio.CancelledError:
        await schedule.tracking.off_loop(driver, schedule.execution)  # which releases the calls that never started
        raise
    return await schedule.tracking.off_loop(driver, schedule.execution)


async def _resume(questioner: Questioner, schedule: Schedule, settings: Settings) -> bool:
    """Give the schedule the checks or the answer that it waits for. False if it waits for nothing.

    An error only blocks the call that it is about, since others have run and their outcomes must reach the caller.
    """
    if schedule.awaits_checks:
        try:
            await await_checks(questioner.driver, schedule.awaited)
        except Exception as error:
            schedule.go_on(error)
        else:
            schedule.go_on()
        return True
    if (question := schedule.question()) is None or settings.is_cancelled():
        return False
    try:
        answer = await questioner.ask(question)
    except Exception as error:
        schedule.answer(None, error)
    else:
        schedule.answer(answer)
    return True


async def _as_decided(questioner: Questioner, decision: Decision) -> Result:
    """Return the calls to run. One that the guard held only for an earlier one's result is judged as it starts."""
    internals = internals_of(decision)
    if decision.stopped or decision.fault or (result := released(decision.result)) is decision.result:
        return internals.enforced
    result = await questioner.with_checks(result)
    return enforce(result, live_request(result), internals.usual, duplicates(result.parsed)).result


def _with_memory(result: Result, known: Memory) -> Result:
    """Add values to a result's memory, so that an answer may refer to them."""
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


# Starting the calls: side by side in an event loop, or one by one in the caller's thread


T = TypeVar("T")

_POLL_SECONDS = 0.02


async def run_jobs(driver: Driver, schedule: Schedule, settings: Settings) -> None:
    """Run calls until none is left, or until the schedule waits for an answer or a check."""
    if driver.is_async:
        await _run_together(driver, schedule, settings)
    elif settings.max_concurrency == 1 and settings.timeout is None:
        _run_in_turn(schedule, settings)
    else:
        block_on(_run_together(driver, schedule, settings))


def _run_in_turn(schedule: Schedule, settings: Settings) -> None:
    while not settings.is_cancelled() and (job := schedule.next_job()):
        output, error = _attempt(job.start)
        if inspect.isawaitable(output):
            output, error = _attempt(lambda: block_on(_awaited(output)))  # noqa: B023 (called at once)
        schedule.finish(job, _ended(job, output, error))


async def _run_together(driver: Driver, schedule: Schedule, settings: Settings) -> None:
    off_loop = partial(schedule.tracking.off_loop, driver)
    running: dict[asyncio.Task[Outcome], Job] = {}
    try:
        while not settings.is_cancelled():
            while len(running) < settings.max_concurrency and (job := await off_loop(schedule.next_job)):
                running[asyncio.create_task(_run(job, settings.timeout))] = job
            if not running:
                break
            patience = _POLL_SECONDS if settings.cancel else None
            await asyncio.wait(running, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in running if task.done()]:
                job = running.pop(task)
                await off_loop(partial(schedule.finish, job, _outcome_of(task, job)))
    finally:
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running)
        for task, job in running.items():
            await off_loop(partial(schedule.finish, job, _outcome_of(task, job)))


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from plain code, even in a thread whose event loop is busy running that code."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_thread(lambda: asyncio.run(work)).result()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the thread's own loop in place
        return runner.run(work)


async def _run(job: Job, timeout: float | None) -> Outcome:
    try:
        async with asyncio.timeout(timeout) as clock:
            if inspect.iscoroutinefunction(job.function):
                output, error = job.start(), None
            else:
                output, error = await asyncio.wrap_future(_in_thread(lambda: _attempt(job.start)))
            return _ended(job, await output if inspect.isawaitable(output) else output, error)
    except Exception as error:
        if clock.expired():
            return _cut_short(job, "timed_out", f"It did not finish in {timeout:g} s, and may still take effect.")
        return _ended(job, None, error)


def _outcome_of(task: asyncio.Task[Outcome], job: Job) -> Outcome:
    if task.cancelled():
        return _cut_short(job, "cancelled", "It was cancelled, and may still take effect.")
    return task.result()


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """Run work in a daemon thread of its own. A thread cannot be stopped, and a hung one must not hold up a pool."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="refraction-tool", daemon=True).start()
    return future


def _attempt(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error


async def _awaited(pending: Awaitable[T]) -> T:
    return await pending


def _ended(job: Job, output: Any, error: Exception | None) -> Outcome:
    if error is None and (text := reported_error(output)) is not None:
        return Outcome(job.call, "failed", output, reason=printable(text), arguments=job.arguments)
    if error is None:
        return Outcome(job.call, "done", output, arguments=job.arguments)
    return Outcome(job.call, "failed", None, error, printable(f"{type(error).__name__}: {error}"), job.arguments)


def _cut_short(job: Job, status: OutcomeStatus, reason: str) -> Outcome:
    return Outcome(job.call, status, reason=reason, arguments=job.arguments)
