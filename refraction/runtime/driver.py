"""Runs one piece of logic for both plain and async callers.

The logic is an `async def` that takes a `Driver`, and waits only through that driver. An async caller awaits it with
`ASYNC`. A plain caller passes `SYNC`, under which it never suspends, so `run_sync` needs no event loop to finish it:

    async def greet(driver: Driver, get_name: Callable[[], Any]) -> str:
        return "Hello " + await driver.resolve(get_name(), "get_name is async, so it needs an async caller")

    run_sync(greet(SYNC, get_name))
    await greet(ASYNC, get_name)
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, ParamSpec, TypeVar

from refraction.errors import OptionError

P = ParamSpec("P")
T = TypeVar("T")


class Driver(NamedTuple):
    """The ways in which shared logic may wait."""

    is_async: bool

    async def resolve(self, value: T | Awaitable[T], mistake: str, error: type[Exception] = OptionError) -> T:
        """Return what a callback gave, awaited if need be. A plain caller cannot await, and gets `error(mistake)`."""
        if not inspect.isawaitable(value):
            return value
        if self.is_async:
            return await value
        if inspect.iscoroutine(value):
            value.close()
        raise error(mistake)

    async def either(
        self, plain: Callable[P, T], asynchronous: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call the form of a function that suits the caller, such as `check` or `acheck`."""
        return await asynchronous(*args, **kwargs) if self.is_async else plain(*args, **kwargs)

    async def blocking(self, work: Callable[[], T], *, when: bool = True) -> T:
        """Do work that waits for a database. For an async caller it runs in a thread, unless `when` is false.

        A cancellation waits for the work to end, so that the caller can then undo it.
        """
        if not (self.is_async and when):
            return work()
        import asyncio  # slow to import, and a plain caller never needs it

        task = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
            raise


SYNC, ASYNC = Driver(is_async=False), Driver(is_async=True)


def run_sync(logic: Coroutine[Any, Any, T]) -> T:
    """Run logic that was given `SYNC` to its end, in this thread."""
    try:
        logic.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        # Python wraps a StopIteration that leaves a coroutine. A plain caller's function may raise one on purpose.
        if isinstance(error.__cause__, StopIteration) and error.args == ("coroutine raised StopIteration",):
            raise error.__cause__ from None
        raise
    logic.close()
    raise RuntimeError("logic that runs under SYNC may wait only through its driver")
