"""A server may make a guard for each request, and must not run out of connections."""

import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from refraction.history.ledger import MAX_CONNECTIONS
from refraction.runtime import BlockedCallError, execute, guarded
from tests.runtime.ledger.bank import HELLO, allowed, guard_at, has_left, reply


@pytest.fixture(autouse=True)
def _no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def connections(url, tmp_path):
    """Counts those that this process has open. It asks the system, since a server notices a close late."""
    if url.startswith("sqlite"):
        return lambda: sum(file.path == f"{tmp_path}/ledger.db" for file in psutil.Process().open_files())

    def sockets():
        port = int(url.rsplit(":", 1)[1].split("/")[0])
        return {one.laddr for one in psutil.Process().net_connections() if one.raddr and one.raddr.port == port}

    before = sockets()
    return lambda: len(sockets() - before)


def test_hundreds_of_guards_share_a_few_connections_and_close_them(url, connections):
    def request(number):
        guard = guard_at(url)
        assert allowed(guard, 1, f"user {number}")
        return guard

    with ThreadPoolExecutor(20) as pool:
        guards = [*pool.map(request, range(200))]
    assert 0 < connections() <= MAX_CONNECTIONS
    del guards
    assert connections() == 0


def pay(amount: float):
    if amount == 2:
        raise TimeoutError
    return "sent"


def call_guarded(guard):
    for amount in (1, 2, 501):
        with suppress(BlockedCallError, TimeoutError):
            guarded(pay, guard=guard)(amount)


@pytest.mark.parametrize(
    "use",
    [
        lambda guard: guard.check(reply(501), conversation="a", messages=[HELLO]).feedback(),
        lambda guard: asyncio.run(guard.acheck(reply(1), conversation="a")),
        lambda guard: execute(guard.check(reply(1)), [pay]),
        call_guarded,
    ],
    ids=["check", "acheck", "execute", "guarded"],
)
def test_the_last_guard_closes_the_connections(url, connections, use):
    guard = guard_at(url, context={"user": "ann"})
    use(guard)
    assert connections() == 1
    del guard
    assert connections() == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_leaves_its_parents_connections_open(server):
    guard = guard_at(url := server.new_url())
    assert allowed(guard, 100)
    before = server.connections()
    if (child := os.fork()) == 0:
        del guard
        os._exit(0)
    os.waitpid(child, 0)
    assert has_left(url, 400)
    assert set(server.connections()) <= set(before)
