"""100,000 guarded calls over 100 concurrent conversations: memory must stay flat, and no value may cross.

Every conversation uses the same labels and call ids, and every value names its owner. Half the conversations are
threads and half are asyncio tasks, all on one guard with an audit log.

    python benchmarks/soak.py [--calls N] [--conversations N]

It fails if memory or Python's allocated blocks grow by over 5% after 30,000 calls. Each new label takes room in caches
of at most 16,384 names, so a run with far fewer and longer conversations grows while those fill.
"""

import argparse
import asyncio
import gc
import logging
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict

import psutil

from refraction import Guard, aexecute, execute
from refraction.runtime import Decision, Execution

STAGES = 10
MAX_GROWTH = 1.05
MAX_RESULTS = 20
"""Small, so that even a short run fills each memory in its first stages."""


class Ticket(TypedDict):
    ticket_id: str


def open_ticket(owner: str) -> Ticket:
    return {"ticket_id": f"{owner}:ticket"}


def close_ticket(ticket_id: str, owner: str, priority: int = 0) -> str:
    return ticket_id


TOOLS = [open_ticket, close_ticket]


class Conversation:
    def __init__(self, number: int) -> None:
        self.owner = f"<owner {number}>"
        self.turn = 0
        self.counts: Counter[str] = Counter()

    def reply(self) -> Any:
        """Labels never repeat, and nor does one of the failing calls, so whatever is not bounded grows."""
        self.turn += 1
        label, owner = f"t{self.turn // 5}", self.owner
        match self.turn % 5:
            case 2:
                return f'close_ticket(ticket_id="${label}.ticket_id$", owner="{owner}")'
            case 3:
                return f'close_tiket(ticket_id="${label}.ticket_id$", owner="{owner}", priority="2")'
            case 4:
                return f'close_ticket(owner="{owner}", priority="urgent {self.turn}")'
            case 0:
                return {"id": "c1", "type": "function", "function": {"name": "open_ticket", "arguments": '{"own'}}
        return f'{label} = open_ticket(owner="{owner}")'

    def inspect(self, guard: Guard, decision: Decision, execution: Execution) -> None:
        (outcome,) = execution.outcomes
        seen = (
            f"{outcome} {decision.calls} {decision.feedback()} {decision.result.questions} {guard.memory(self.owner)}"
        )
        self.counts["calls"] += 1
        self.counts[decision.result.status] += 1
        self.counts["crossed"] += seen.count("<owner ") != seen.count(self.owner)
        self.counts["faults"] += decision.fault is not None
        if self.turn % 5 in (2, 3):
            self.counts["read from memory"] += 1
            self.counts["misread"] += outcome.output != f"{self.owner}:ticket"

    def talk(self, guard: Guard, turns: int, start: threading.Barrier) -> None:
        start.wait()
        for _ in range(turns):
            decision = guard.check(self.reply(), conversation=self.owner)
            time.sleep(0)  # let others in between the check and the record
            self.inspect(guard, decision, execute(decision, TOOLS, max_concurrency=1))

    async def atalk(self, guard: Guard, turns: int) -> None:
        for _ in range(turns):
            decision = await guard.acheck(self.reply(), conversation=self.owner)
            await asyncio.sleep(0)
            self.inspect(guard, decision, await aexecute(decision, TOOLS))


async def run_stage(guard: Guard, pool: ThreadPoolExecutor, conversations: list[Conversation], turns: int) -> None:
    threaded, start = conversations[::2], threading.Barrier(len(conversations[::2]))
    await asyncio.gather(
        *(asyncio.wrap_future(pool.submit(one.talk, guard, turns, start)) for one in threaded),
        *(one.atalk(guard, turns) for one in conversations[1::2]),
    )


def soak(calls: int, count: int) -> bool:
    conversations = [Conversation(number) for number in range(count)]
    samples = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(count) as pool:
        log = Path(folder, "audit.jsonl")
        guard = Guard(TOOLS, audit=log, max_results=MAX_RESULTS)
        print(f"{'calls':>8} {'resident MB':>12} {'Python blocks':>14}")
        for _ in range(STAGES):
            asyncio.run(run_stage(guard, pool, conversations, max(1, calls // count // STAGES)))
            gc.collect()
            samples.append((psutil.Process().memory_info().rss / 2**20, sys.getallocatedblocks()))
            totals = sum((one.counts for one in conversations), Counter[str]())
            print(f"{totals['calls']:>8} {samples[-1][0]:>12.1f} {samples[-1][1]:>14}", flush=True)
        with log.open() as rows:
            logged = sum(1 for _ in rows)
    growth = [last / third for last, third in zip(samples[-1], samples[2], strict=True)]
    print(f"end over 30% mark: resident {growth[0]:.3f}, Python blocks {growth[1]:.3f}")
    names = ("valid", "repaired", "needs_input", "rejected", "read from memory", "misread", "crossed", "faults")
    print(", ".join(f"{name}: {totals[name]}" for name in names), f"\naudit rows: {logged}")
    is_clean = not (totals["crossed"] or totals["misread"] or totals["faults"]) and logged == totals["calls"]
    return is_clean and max(growth) <= MAX_GROWTH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--conversations", type=int, default=100)
    options = parser.parse_args()
    logging.getLogger("refraction").setLevel(logging.ERROR)  # each stopped repeat is a warning
    sys.exit(0 if soak(options.calls, options.conversations) else 1)
