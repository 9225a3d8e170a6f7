"""Eight processes that pay until they are killed. It is a program of its own, since it forks.

usage: python -m tests.runtime.ledger.chaos FOLDER KILLS
"""

import json
import logging
import os
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path
from random import Random

from refraction.history.tracked import address_of
from tests.runtime.ledger.bank import CAP, OVER, REFUSAL, guard_at, reply, rows
from tests.serving.mcp_proxy.support import eventually

ENDINGS = {"done": "sent", "failed": REFUSAL, "unknown": "Error: timed out"}


class Bank:
    """What really happened, in a file that outlasts every payer."""

    def __init__(self, folder):
        self._file = Path(folder, "bank.jsonl")
        self._file.touch()

    def note(self, **event):
        with self._file.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(event).encode() + b"\n")

    def pay(self, rng, user, amount, address):
        outcome = rng.choice(["done", "done", "done", "failed", "unknown"])
        if outcome == "done" or (outcome == "unknown" and rng.random() < 0.5):
            self.note(acted=address, user=user, amount=amount)
        return outcome

    def events(self, kind):
        lines = self._file.read_text().splitlines()
        return [json.loads(line) for line in lines if line.endswith("}") and f'"{kind}"' in line]

    def wait_for_payments(self, more):
        wanted = self._file.stat().st_size + 100 * more
        assert eventually(lambda: self._file.stat().st_size > wanted), "payments have stopped"

    def audit(self, url):
        stored, spent = {row.address: row.outcome for row in rows(url)}, Counter()
        acted, settled = self.events("acted"), self.events("settled")
        for event in acted:
            spent[event["user"]] += event["amount"]
        return {
            "acted": len(acted),
            "settled": len(settled),
            "caps reached": len({event["full"] for event in self.events("full")}),
            "left reserved": sum(outcome is None for outcome in stored.values()),
            "overspent": sum(total > CAP for total in spent.values()),
            "uncounted": sum(stored.get(event["acted"], "failed") in ("failed", "not_run") for event in acted),
            "lost": sum(stored.get(event["settled"]) != event["outcome"] for event in settled),
            "errors": len(self.events("error")),
        }


def pay_for_ever(url, bank, rng, user):
    logging.getLogger("refraction.ledger").addFilter(lambda record: bank.note(error=record.getMessage()))
    guard, name = guard_at(url), str(os.getpid())
    while True:
        amount = rng.randrange(10, 60)
        with guard.conversation(name, context={"user": user}):
            decision = guard.check(reply(amount))
            if not decision.allowed:
                assert OVER in decision.feedback(), decision.feedback()
                bank.note(full=user)
                user += 1
            for call in decision.allowed:
                outcome = bank.pay(rng, user, amount, address := address_of(name, call.id))
                guard.record(call, ENDINGS[outcome])
                bank.note(settled=address, outcome=outcome)
            guard.end_turn()


def processes(folder, bank, rng, kills):
    """SQLite lives in its processes, so to kill all eight is to kill the database."""
    url, running = f"sqlite:///{folder}/ledger.db", []

    def fork():
        own, user = Random(rng.random()), max((event["full"] for event in bank.events("full")), default=0)
        if process := os.fork():
            return process
        try:
            pay_for_ever(url, bank, own, user)
        except Exception:
            bank.note(error=traceback.format_exc())
        finally:
            os._exit(1)

    def kill(victims):
        for process in victims:
            os.kill(process, signal.SIGKILL)
        for process in victims:
            os.waitpid(process, 0)
            running.remove(process)

    try:
        for number in range(kills):
            while len(running) < 8:
                running.append(fork())
            bank.wait_for_payments(rng.randrange(5, 40))
            kill([*running] if number % 10 == 9 else [rng.choice(running)])
    finally:
        kill([*running])
    return bank.audit(url)


if __name__ == "__main__":
    folder, kills = sys.argv[1:]
    print(json.dumps(processes(folder, Bank(folder), Random(1), int(kills))))
