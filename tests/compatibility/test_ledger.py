"""`ledger-1.db` was left by a guard that checked `PAYMENTS` in the conversation `first` of the user `ann`.

It then let `WIRE` run on an approval. Calls are known by digests, so this also holds how those are made.
"""

import json
import shutil
from pathlib import Path

import pytest

from refraction import Guard, Policy
from refraction.history.ledger import Ledger

TOOLS = [{"name": name, "parameters": {"properties": {"amount": {"type": "number"}}}} for name in ("pay", "wire")]
TOTAL = "sum(calls.filter(c, c.tool == 'pay' && !c.failed).map(c, c.args.amount)) + args.amount"
POLICY = Policy(
    rules=[
        {"tools": ["pay"], "per": "context.user", "require": f"{TOTAL} <= 1000"},
        {"tools": ["pay"], "require": f"{TOTAL} <= 500"},
        {"tools": ["wire"], "require": "false", "otherwise": "ask"},
    ]
)
ASKED = {"role": "user", "content": "Pay my bills."}
SUMMARY = {"role": "user", "content": "Summary of the conversation so far: some bills were paid."}
REFUSAL = "Error: HTTP 422 invalid account"
PAYMENTS = {10.5: "sent", 20: REFUSAL, 40: "Error: timed out", 80: None}
"""By amount, the result that the ledger saw."""


def reply(amount, name="pay"):
    function = {"name": name, "arguments": json.dumps({"amount": amount})}
    return {"role": "assistant", "tool_calls": [{"id": f"call_{amount}", "type": "function", "function": function}]}


WIRE = reply(7, "wire")


def conversation(results):
    messages = [ASKED]
    for amount, text in results.items():
        messages += [reply(amount), {"role": "tool", "tool_call_id": f"call_{amount}", "content": text}]
    return messages


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(Path(__file__).parent / "ledger-1.db", tmp_path))


def check(file, said, name="first", messages=(SUMMARY,)):
    guard = Guard(TOOLS, policy=POLICY, ledger=file)
    return guard.check(said, conversation=name, messages=[*messages], context={"user": "ann"})


def test_its_totals_still_hold(file):
    assert [check(file, reply(amount)).runnable for amount in (370, 369.5)] == [False, True]
    assert check(file, reply(400), "second", [ASKED]).runnable
    assert [check(file, reply(amount), "third", [ASKED]).runnable for amount in (101, 100)] == [False, True]


def test_its_calls_are_known_in_messages_and_the_open_one_is_settled(file):
    messages = conversation(PAYMENTS | {80: REFUSAL})
    assert [check(file, reply(amount), messages=messages).runnable for amount in (450, 449.5)] == [False, True]


def test_its_unknown_calls_are_listed(file):
    found = [(call.args, call.is_reserved) for call in Ledger(file).unknown_calls()]
    assert found == [({"amount": 40}, False), ({"amount": 80}, True)]


def test_its_approval_stays_used(file, tmp_path):
    (unused,), (asked,) = (check(one, WIRE).result.questions for one in (tmp_path / "new.db", file))
    assert asked.id != unused.id
