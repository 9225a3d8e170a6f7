"""The four outcomes, and the limits of one process that rest on them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from refraction import Guard, OptionError, Policy, ToolPolicy, execute, refract
from refraction.history.calls import raised, returned
from tests.history.shop import SHOP, codes, did, reply, ruled, says, user
from tests.rules.test_enforcing import AT_MOST

ASK = user("Refund A-1001.")
CAPPED = Policy(rules=[AT_MOST])
SUMMARY = user("Summary of the conversation so far: A-1001 is being refunded.")


def refund(amount=60):
    return says("refund", order_id="A-1001", amount=amount)


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        *(("done", said) for said in ("450 USD sent", "404 rows were written", {"ok": True, "error": None})),
        ("failed", "Error: 402 Payment Required"),
        ("failed", "Error: a non-pending order cannot be refunded"),
        ("failed", "Error: the number of items to be exchanged should match"),
        ("failed", {"error": "insufficient funds"}),
        ("not_run", "The user declined this action."),
        ("unknown", "Error: timed out"),
        ("unknown", "Error: 500 Internal Server Error"),
        ("unknown", "Error: refund sent, but the receipt was not found"),
        ("unknown", "Error: the upstream's response is invalid"),
        ("unknown", {"error": "Zahlung fehlgeschlagen"}),
        ("unknown", "Order not found."),
        *(("unknown", said) for said in ("Fehler: Konto unbekannt", "Erreur : refus", "\u767b\u5f55\u5931\u8d25")),
        ("done", "Fehler: 0"),
    ],
)
def test_only_a_marked_and_plain_refusal_is_a_failure(outcome, said):
    assert returned(said).outcome == outcome


def test_an_exception_is_read_with_its_status_and_its_cause():
    class ApiError(Exception):
        status_code = 422

    behind = ValueError("invalid state")
    behind.__cause__ = TimeoutError()
    errors = [ApiError("no"), ValueError("invalid amount"), behind, ZeroDivisionError()]
    assert [raised(error).outcome for error in errors] == ["failed", "failed", "unknown", "unknown"]


def test_a_team_says_how_its_tool_refuses():
    policy = Policy(rules=[AT_MOST], tools={"refund": ToolPolicy(fails_when="result.code == 51")})
    for code, runs in ((51, True), (0, False)):
        past = did("refund", {"code": code}, order_id="A-1001", amount=50)
        assert refract(refund(), SHOP, policy=policy, messages=[ASK, *past]).runnable is runs


def test_a_limit_on_done_calls_counts_those_that_may_be():
    policy = Policy(rules=[AT_MOST | {"require": AT_MOST["require"].replace("!c.failed", "c.outcome == 'done'")}])
    past = did("refund", "Error: timed out", order_id="A-1001", amount=50)
    assert codes(refract(refund(), SHOP, policy=policy, messages=[ASK, *past])) == ["broken-rule"]


def test_threads_share_one_limit():
    for _ in range(10):
        guard, start = Guard(SHOP, policy=CAPPED), threading.Barrier(6)

        def pay(_, guard=guard, start=start):
            written = refund()
            start.wait()
            return guard.check(written, conversation="ann").runnable

        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(pay, range(6))) == 1


def test_a_call_counts_once_until_it_is_released():
    guard, written = Guard(SHOP, policy=CAPPED), refund()
    assert guard.check(written, conversation="ann").runnable
    (call,) = guard.check(written, conversation="ann").allowed
    assert codes(guard.check(refund(), conversation="ann").result) == ["broken-rule"]
    guard.release(call, conversation="ann")
    assert guard.check(refund(), conversation="ann").runnable


def test_what_the_executor_never_started_is_given_back():
    guard, cancel = Guard(SHOP, policy=CAPPED), threading.Event()
    cancel.set()
    execute(guard.check(refund(), conversation="ann"), {"refund": dict}, cancel=cancel)
    assert guard.check(refund(), conversation="ann").runnable


def test_a_limit_needs_a_conversation_and_other_calls_do_not():
    guard = Guard(SHOP, policy=CAPPED)
    with pytest.raises(OptionError, match="conversation="):
        guard.check(refund())
    assert guard.check(says("get_order", order_id="A-1001")).runnable
    assert Guard(SHOP, policy=CAPPED, mode="probe").check(refund()).runnable


def test_each_task_has_its_own_conversation_and_context():
    guard = Guard(SHOP, policy=Policy(rules=[AT_MOST, {"tools": "refund", "require": "context.may"}]))

    async def pay(name):
        with guard.conversation(name, context={"may": name != "cy"}):
            await asyncio.sleep(0)
            return [(await guard.acheck(refund())).runnable for _ in range(2)]

    async def together():
        return await asyncio.gather(*map(pay, ("ann", "bo", "cy")))

    assert asyncio.run(together()) == [[True, False], [True, False], [False, False]]


def test_a_summary_lifts_no_limit():
    guard, past = Guard(SHOP, policy=CAPPED), did("refund", "ok", order_id="A-1001", amount=60)
    assert codes(guard.check(refund(10), messages=[SUMMARY, ASK]).result) == ["unevaluable-rule"]
    guard.check("Done.", messages=[ASK, *past], conversation="ann")
    runs = [guard.check(refund(amount), messages=[SUMMARY, ASK], conversation="ann").runnable for amount in (41, 40)]
    assert runs == [False, True]


def test_eviction_keeps_what_a_limit_reads_and_nothing_else():
    guard = Guard(SHOP, policy=CAPPED, max_conversations=2)
    guard.record(guard.check(refund(), conversation="ann").allowed[0], "ok", conversation="ann")
    for other in range(5):
        guard.record("get_order", "ok", conversation=other)
    assert (guard.memory("ann"), guard.memory(0)) == ({}, {})
    assert not guard.check(refund(), conversation="ann").runnable


def test_a_change_that_still_runs_holds_the_next_whatever_was_looked_up_since():
    guard, cancel = Guard(SHOP, policy=ruled()), ("cancel_order", {"order_id": "A-1001"})
    with guard.conversation("ann"):
        for runs in (True, False):
            guard.record(guard.check(says("get_order", order_id="A-1001")).allowed[0], {"status": "pending"})
            assert guard.check(reply(cancel)).runnable is runs


def test_a_write_that_timed_out_waits_for_a_look_up():
    guard = Guard(SHOP)
    with guard.conversation("ann"):
        guard.record(guard.check(refund()).allowed[0], error=TimeoutError())
        assert codes(guard.check(refund()).result) == ["unsettled-write"]
        guard.record(guard.check(says("get_order", order_id="A-1001")).allowed[0], {"refunded": 0})
        assert guard.check(refund()).runnable


def test_a_conversation_as_the_input_brings_its_own_tools():
    added = {"type": "function", "function": {"name": "get_users", "parameters": {"type": "object"}}}
    result = refract([{"role": "system", "content": "", "tools": [added]}, ASK, says("get_users")], SHOP)
    assert (result.status, [call.name for call in result.calls]) == ("valid", ["get_users"])
