"""How the replay of a policy grows with the length of a conversation.

    python benchmarks/offline_length.py

The same calls are analysed as conversations of 200 messages, and as one of 2,000. A ratio of 1 is linear.
"""

import json
import time
from typing import Any

from refraction import Catalog, Policy
from refraction.offline.analysis import Analysis
from refraction.offline.logs.rows import LogRow
from refraction.offline.replayer import Replayer

ROUND = 5
"""The messages of one look-up and its write."""


def conversation(length: int, guess_every: int) -> LogRow:
    """One loan in three is overdue, and breaks a rule."""
    messages: list[dict[str, Any]] = []
    for number in range(length // ROUND):
        loan = 40_000 + number
        is_guessed = guess_every and number % guess_every == 0
        found = {"number": loan, "due": "2027-04-01" if number % 3 else "2027-01-01"}
        messages.append({"role": "user", "content": f"Cancel loan {'of mine' if is_guessed else loan}."})
        for tool, result in (("getLoan", json.dumps(found)), ("cancelLoan", "Cancelled.")):
            call = {"id": f"{tool}{number}", "function": {"name": tool, "arguments": json.dumps({"loanId": loan})}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return LogRow("log", 1, json.dumps(messages))


def seconds(job: Analysis, rows: list[LogRow]) -> float:
    started = time.process_time()
    tally = job.process(rows, job.room)
    assert not tally.total("rows", "bad")
    return time.process_time() - started


if __name__ == "__main__":
    catalogs, context = {"": Catalog.load("builtin:library")}, {"role": "member", "today": "2027-03-10"}
    library = Policy.load("builtin:library")
    limit = {"tools": ["cancelLoan"], "require": "size(calls.filter(c, c.tool == 'cancelLoan' && !c.failed)) < 1000"}
    cases = (
        ("Rules on records", library, 0),
        ("and one call in 20 makes up an id", library, 10),
        ("`untrusted: ask`", Policy(untrusted="ask"), 0),
        ("A limit over `calls`", Policy(rules=[limit]), 0),
    )
    print("| Policy | 10 of 200 messages | 1 of 2,000 | Ratio |\n|---|---|---|---|")
    for title, policy, every in cases:
        job = Analysis(Replayer(catalogs, policy, with_history=True, context=context))
        logs = [conversation(200, every)] * 10, [conversation(2000, every)]
        short, long = map(min, zip(*([seconds(job, rows) for rows in logs] for _ in range(3)), strict=True))
        print(f"| {title} | {short:.2f} s | {long:.2f} s | {long / short:.1f} |")
