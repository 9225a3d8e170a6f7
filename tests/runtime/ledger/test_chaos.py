"""Payers share a cap while they and their database are killed. Each goes on to the next user once a cap is reached.

For a longer run and its figures: KILLS=100 pytest -s tests/runtime/ledger/test_chaos.py
"""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

import httpx2

from refraction.history.tracked import address_of
from tests.runtime.ledger.bank import HELLO, OVER, TOOLS, new_id, result
from tests.runtime.ledger.chaos import ENDINGS, Bank
from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.test_command import serving


class Spendthrift:
    """A script that never ends."""

    def __init__(self, rng):
        self._rng = rng

    def popleft(self):
        return says(Call("pay", {"amount": self._rng.randrange(10, 60)}, new_id()))


def converse(name, urls, bank, rng, is_over):
    user, messages, unsettled = 0, [HELLO], None
    while not is_over.is_set():
        headers = {"x-refraction-conversation": name, "x-refraction-context": json.dumps({"user": user})}
        body = body_of("chat", TOOLS, messages=messages)
        try:
            got = HTTP.post(rng.choice(urls) + WIRES["chat"].path, json=body, headers=headers)
        except httpx2.TransportError:
            time.sleep(0.02)
            continue
        said = got.json()["choices"][0]["message"]
        if "cannot be reached" in (said["content"] or ""):
            time.sleep(0.02)
            continue
        if unsettled:  # the transaction that judged this reply has read the last result
            bank.note(**unsettled)
        if not said.get("tool_calls"):
            assert OVER in said["content"], said
            bank.note(full=user)
            user, messages, unsettled = user + 1, [HELLO], None
            continue
        (call,) = said["tool_calls"]
        amount, address = json.loads(call["function"]["arguments"])["amount"], address_of(name, call["id"])
        outcome = bank.pay(rng, user, amount, address)
        messages += [said, result(said, ENDINGS[outcome]), HELLO]
        unsettled = {"settled": address, "outcome": outcome}


def gateways(server, policy, upstream, bank, rng, kills):
    is_over = threading.Event()
    upstream.script = Spendthrift(Random(rng.random()))
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        url, urls, running = server.new_url(), [None, None], [None, None]
        options = ["--upstream", upstream.url, "--policy", policy, "--ledger", url, "--retries", "0"]

        def start(place):
            urls[place], running[place] = stack.enter_context(serving(*options))
            threading.Thread(target=running[place].stderr.read, daemon=True).start()

        [*pool.map(start, (0, 1))]
        agents = [pool.submit(converse, f"agent-{n}", urls, bank, Random(rng.random()), is_over) for n in range(8)]
        try:
            for victim in rng.sample([(0, 1, server)[number % 3] for number in range(kills)], kills):
                bank.wait_for_payments(rng.randrange(5, 40))
                if victim is server:
                    server.kill()
                    server.start()
                else:
                    running[victim].kill()
                    running[victim].wait()
                    start(victim)
            bank.wait_for_payments(20)
        finally:
            is_over.set()
        for agent in agents:
            agent.result()
        return bank.audit(url)


def assert_sound(found):
    print(found)
    assert found["caps reached"] and found["settled"]
    assert [found[name] for name in ("overspent", "uncounted", "lost", "errors")] == [0, 0, 0, 0]


def test_eight_processes_on_sqlite(tmp_path):
    command = [sys.executable, "-m", "tests.runtime.ledger.chaos", tmp_path, os.environ.get("KILLS", "10")]
    assert_sound(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3])))


def test_two_gateways_on_postgresql(server, policy, upstream, tmp_path):
    assert_sound(gateways(server, policy, upstream, Bank(tmp_path), Random(1), int(os.environ.get("KILLS", "3"))))
