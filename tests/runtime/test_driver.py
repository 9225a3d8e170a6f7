import asyncio
import threading

import pytest

from refraction.errors import OptionError
from refraction.runtime.driver import ASYNC, SYNC, run_sync


async def greet(driver, get_name):
    return "Hello " + await driver.resolve(get_name(), "get_name is async")


async def ann():
    await asyncio.sleep(0)
    return "Ann"


def test_one_function_serves_both_kinds_of_caller():
    assert run_sync(greet(SYNC, lambda: "Bo")) == "Hello Bo"
    assert asyncio.run(greet(ASYNC, lambda: "Bo")) == "Hello Bo"
    assert asyncio.run(greet(ASYNC, ann)) == "Hello Ann"
    assert run_sync(SYNC.either(lambda: "Bo", ann)) == "Bo"
    assert asyncio.run(ASYNC.either(lambda: "Bo", ann)) == "Ann"


def test_a_plain_caller_is_told_that_it_cannot_await():
    with pytest.raises(OptionError, match="get_name is async"):
        run_sync(greet(SYNC, ann))
    with pytest.raises(RuntimeError, match="only through its driver"):
        run_sync(ann())


def test_a_plain_callback_may_run_its_own_loop_or_raise_stop_iteration():
    assert run_sync(greet(SYNC, lambda: asyncio.run(ann()))) == "Hello Ann"
    with pytest.raises(StopIteration):
        run_sync(greet(SYNC, iter(()).__next__))


def test_blocking_work_leaves_the_loop_and_ends_before_a_cancellation_does():
    started, may_end, ended = threading.Event(), threading.Event(), []

    def work():
        started.set()
        ended.append(may_end.wait(60))

    async def cancel():
        task = asyncio.create_task(ASYNC.blocking(work))
        await asyncio.to_thread(started.wait)
        task.cancel()
        asyncio.get_running_loop().call_later(0.01, may_end.set)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert ended == [True]

    asyncio.run(cancel())
    assert run_sync(SYNC.blocking(threading.get_ident)) == threading.get_ident()
