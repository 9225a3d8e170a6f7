"""Starting a schedule's calls: side by side in an event loop, or one by one in the caller's thread."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from refraction.model.memory import reported_error
from refraction.model.values import printable
from refraction.runtime.driver import Driver
from refraction.runtime.execution import Outcome, OutcomeStatus
from refraction.runtime.preparation import Job
from refraction.runtime.schedule import Schedule, Settings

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
    """A daemon and no pool: a thread cannot be stopped, and one that hangs must hold up neither others nor the exit."""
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
