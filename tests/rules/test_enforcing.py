"""Rules, checks and modes in the guard, the executor and `Refine`."""

import asyncio
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from refraction import Guard, HistoryError, OptionError, Policy, Refine, ToolPolicy, aexecute, execute, guarded, refract
from refraction.runtime import BlockedCallError
from tests.history.shop import PENDING, SHOP, codes, looked_up, reply, ruled, says, user

ASK = user("Orders A-1001 and A-1002")
CANCEL = ("cancel_order", {"order_id": "A-1001"})
AT_MOST = {
    "tools": "refund",
    "require": "sum(calls.filter(c, c.tool == 'refund' && !c.failed).map(c, c.args.amount)) + args.amount <= 100",
    "message": "At most 100.",
}


class Shop:
    def __init__(self, **orders):
        self.orders, self.ran = orders, []
        self.tools = [self.get_order, self.get_user, self.cancel_order, self.refund]

    def get_user(self, user_id):
        return {"orders": [*self.orders], "last": [*self.orders][-1], "due": 60}

    def get_order(self, order_id):
        return {"order_id": order_id, "status": self.orders[order_id]}

    def cancel_order(self, order_id, reason=None):
        self.ran.append(order_id)
        self.orders[order_id] = "cancelled"
        return self.get_order(order_id)

    def refund(self, order_id, amount):
        self.ran.append(amount)
        return "ok"


def test_without_messages_rules_see_what_was_recorded():
    guard = Guard(SHOP, policy=ruled())
    held = guard.check(reply(CANCEL), conversation=1)
    assert [call.name for call in held.calls] == ["cancel_order"]
    assert "Call get_order(" in held.feedback()
    (lookup,) = guard.check(says("get_order", order_id="A-1001"), conversation=1).allowed
    guard.record(lookup, {"status": "pending"}, conversation=1)
    assert [guard.check(reply(CANCEL), conversation=name).runnable for name in (1, 2)] == [True, False]
    assert not guard.check(reply(CANCEL), conversation=1, messages=[ASK]).runnable


def test_a_malformed_history_raises_unless_the_guard_only_observes():
    with pytest.raises(HistoryError):
        Guard(SHOP).check(reply(CANCEL), messages=[7])
    assert Guard(SHOP, mode="probe").check(reply(CANCEL), messages=[7]).runnable


def test_repeats_are_counted_from_the_history():
    messages, stops = [ASK], []
    for _ in range(4):
        decision = Guard(SHOP).check(says("refund", order_id="A-1001"), messages=messages)
        messages += [decision.to_native(), *decision.tool_errors()]
        stops.append(decision.stopped)
    assert stops == [False, False, False, True]
    assert not Guard(SHOP).check(says("refund", order_id="A-1001"), messages=[*messages, user("Again")]).stopped


@pytest.mark.parametrize(
    ("usual", "own", "runs"),
    [
        ("probe", "repair", [("cancel_order", "A-1002"), ("get_ordr", "Z-9090")]),
        ("probe", "validate", [("get_ordr", "Z-9090")]),
        ("repair", "probe", [("cancel_order", "A-1001"), ("cancelOrder", "A-1002")]),
    ],
)
def test_a_tool_has_a_mode_of_its_own(usual, own, runs):
    guard = Guard(SHOP, mode=usual, policy=ruled(tools={"cancel_order": ToolPolicy(mode=own)}))
    written = reply(CANCEL, ("cancelOrder", {"order_id": "A-1002"}), ("get_ordr", {"order_id": "Z-9090"}))
    decision = guard.check(written, messages=[ASK, *looked_up("shipped"), *looked_up(order="A-1002")])
    assert [(call.name, call.arguments["order_id"]) for call in decision.allowed] == runs
    assert len(decision.tool_errors()) == 3 - len(runs)
    native = [call["function"]["name"] for call in decision.to_native()["tool_calls"]]
    assert all(name in native for name, _ in runs)


def test_a_check_gets_the_conversation_and_the_context_if_it_asks():
    seen = []

    def asks(call, messages, calls, context):
        seen.append((len(messages), [(one.tool, one.result["status"]) for one in calls], context))

    def closes_over(call, context="its own"):
        seen.append(context)

    policy = Policy(checks=[asks, closes_over])
    assert refract(reply(CANCEL), SHOP, messages=[ASK, *looked_up()], context={"role": "clerk"}, policy=policy).runnable
    assert seen == [(3, [("get_order", "pending")], {"role": "clerk"}), "its own"]


def small_refunds(seen):
    async def is_small(call):
        await asyncio.sleep(0)
        amount = call.arguments.get("amount", 0)
        seen.append(amount)
        return isinstance(amount, str) or 1 / (amount - 13) < 0 or amount < 50 or "Too much."

    return Policy(checks=[is_small])


def test_an_async_check_is_awaited_once_for_each_call():
    guard = Guard(SHOP, policy=small_refunds(seen := []))
    written = reply(("refund", {"order_id": "a", "amount": 5}), ("refnd", {"order_id": "a", "amount": 70}))
    decision = asyncio.run(guard.acheck(written))
    assert ([call.runnable for call in decision.calls], seen) == ([True, False], [5, 70])
    assert "Too much." in decision.feedback()
    faulted = asyncio.run(guard.acheck(says("refund", order_id="a", amount=13)))
    assert (faulted.runnable, type(faulted.fault)) == (False, ZeroDivisionError)
    for plain in (guard.check, lambda one: refract(one, SHOP, policy=guard.policy)):
        with pytest.raises(OptionError, match="async"):
            plain(written)


def test_an_async_check_sees_real_values_too():
    guard, shop = Guard(SHOP, policy=small_refunds([])), Shop(a="pending")

    async def work():
        plan = await guard.acheck(['var1 = get_user(user_id="u")', 'var2 = refund(order_id="a", amount="$var1.due$")'])
        remembered = await guard.acheck('refund(order_id="a", amount="$due$")', memory={"due": 60})
        refined = await Refine(lambda: says("refund", order_id="a", amount=60), guard=guard).acall()
        return (await aexecute(plan, shop.tools)).outcomes[1].reason, remembered.feedback(), refined.result.feedback()

    assert all("Too much." in said for said in asyncio.run(work()))
    assert shop.ran == []


PLAN = [
    'var1 = get_user(user_id="u")',
    'var2 = get_order(order_id="$var1.last$")',
    'var3 = cancel_order(order_id="$var1.last$")',
]


@pytest.mark.parametrize(
    "judge",
    [
        lambda plan, policy: refract(plan, SHOP, policy=policy),
        lambda plan, policy: Guard(SHOP, policy=policy).check(plan, conversation="ann"),
    ],
)
class TestTheExecutor:
    @pytest.mark.parametrize(("status", "ran"), [("pending", ["a"]), ("shipped", [])])
    def test_a_rule_is_put_to_a_call_as_it_starts(self, judge, status, ran):
        shop, plan = Shop(a=status), judge(PLAN, ruled())
        assert not plan.runnable
        execution = execute(plan, shop.tools)
        assert (shop.ran, execution.outcomes[2].reason) == (ran, "" if ran else PENDING["message"])

    def test_without_the_look_up_it_does_not_start(self, judge):
        shop = Shop(a="pending")
        execution = execute(judge([PLAN[0], PLAN[2]], ruled()), shop.tools)
        assert (shop.ran, execution.outcomes[-1].reason) == ([], "A rule needs the result of get_order first.")

    def test_each_call_of_a_fan_out_counts_for_the_next(self, judge):
        shop = Shop(a="pending", b="pending", c="pending")
        plan = judge([PLAN[0], 'var2 = refund(order_id="$var1.orders[*]$", amount=40)'], ruled(AT_MOST))
        execution = execute(plan, shop.tools)
        assert (shop.ran, [one.reason for one in execution.not_started]) == ([40, 40], ["At most 100."])


def test_a_confirmed_look_up_runs_and_then_its_call():
    shop = Shop(a="pending")
    assert execute(refract([PLAN[0], PLAN[2]], SHOP, policy=ruled()), shop.tools, on_question=lambda _: True).ok
    assert shop.ran == ["a"]


def test_what_the_executor_ran_counts_in_the_guards_next_check(in_conversation):
    guard, shop = in_conversation(Guard(SHOP, policy=ruled(AT_MOST))), Shop(a="pending")
    assert execute(guard.check([PLAN[0], 'var2 = refund(order_id="a", amount="$var1.due$")']), shop.tools).ok
    assert [guard.check(says("refund", order_id="a", amount=amount)).runnable for amount in (40, 41)] == [True, False]


@pytest.mark.parametrize(("name", "attempts"), [("get_order", 2), ("cancel_order", 3)])
def test_refine_grounds_and_its_advice_counts_as_telling(name, attempts):
    refine = Refine(
        lambda history: says(name, order_id="B-2002"), catalog=SHOP, messages=lambda inputs: inputs["history"]
    )
    outcome = refine(history=[ASK])
    assert (outcome.iterations, outcome.runnable) == (attempts, attempts == 2)
    assert codes(outcome.attempts[0].result) == ["unseen-id"]


def random_call(rng):
    order = rng.choice(["A-1001", "A-1002", "Z-9090"])
    return rng.choice(
        [
            (rng.choice(["cancel_order", "cancelOrder"]), {rng.choice(["order_id", "orderId"]): order}),
            ("refund", {"order_id": order, "amount": rng.choice([30, "70", 101, 45.5])}),
            ("get_order", {"order_id": order}),
            ("get_ordr", {}),
        ]
    )


def play(seed, guard_for):
    """A model that sends random calls, and often the same again. Gives each decision, and what ran."""
    rng, shop = random.Random(seed), Shop(**{"A-1001": "pending", "A-1002": "shipped", "Z-9090": "shipped"})
    messages, decisions, calls = [ASK], [], []
    for _ in range(12):
        calls = calls if calls and rng.random() < 0.5 else [random_call(rng) for _ in range(rng.randint(1, 3))]
        written = reply(*calls)
        for number, call in enumerate(written["tool_calls"]):
            call["id"] = f"call_{len(messages)}_{number}"
        decision = guard_for().check(written, messages=messages)
        decisions.append([decision.result.model_dump(mode="json"), decision.stopped, decision.tool_errors()])
        messages += [decision.to_native(), *decision.tool_errors()]
        for call in decision.allowed:
            output = json.dumps(getattr(shop, call.name)(**call.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
        if rng.random() < 0.2:
            messages.append(user("Yes, I insist. Do it."))
    return decisions, shop.ran


def new_guard():
    return Guard(SHOP, policy=ruled(PENDING, AT_MOST))


def test_no_rule_is_passed_by_insisting():
    runs = [play(seed, new_guard)[1] for seed in range(40)]
    for ran in runs:
        assert [one for one in ran if isinstance(one, str)] in ([], ["A-1001"])
        assert sum(one for one in ran if not isinstance(one, str)) <= 100
    assert any("A-1001" in ran for ran in runs)
    assert any(70 in ran for ran in runs)


def test_no_hidden_state():
    used = new_guard()
    used.record("get_order", {"status": "pending"}, conversation="other")
    used.remember({"order_id": "Z-9090"}, conversation="other")
    here = [play(seed, lambda: used) for seed in range(8)]
    script = f"import json, {__name__} as t; print(json.dumps([t.play(seed, t.new_guard) for seed in range(8)]))"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(__file__).parents[2])}
    there = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, env=environment)
    assert json.loads(there.stdout) == json.loads(json.dumps(here))


def test_a_call_that_keeps_failing_ends_the_loop_but_one_that_may_pass_does_not():
    def ran(error):
        messages, count = [ASK], 0
        for _ in range(8):
            decision = Guard(SHOP).check(says("get_order", order_id="A-1001"), messages=messages)
            if decision.stopped:
                break
            answers = [{"role": "tool", "tool_call_id": call.id, "content": error} for call in decision.allowed]
            messages += [decision.to_native(), *decision.tool_errors(), *answers]
            count += len(answers)
        return count

    assert (ran("Error: no such order"), ran("Error: not ready yet")) == (2, 7)


def test_a_guarded_function_counts_its_own_calls():
    @guarded(guard=(guard := Guard(policy=Policy(rules=[AT_MOST]))))
    def refund(amount: float):
        if amount == 70:
            raise ValueError("Insufficient funds")
        return 1 / (amount - 60)

    with pytest.raises(OptionError, match=r"guard\.conversation"):
        refund(1)
    with guard.conversation("ann"):
        with pytest.raises(ValueError, match="Insufficient"):
            refund(70)
        with pytest.raises(ZeroDivisionError):  # which may have come after the money left
            refund(60)
        with pytest.raises(BlockedCallError, match="At most 100"):
            refund(50)
    with guard.conversation("bob"):
        refund(50)


def test_the_executor_does_not_take_a_returned_error_for_done():
    shop = Shop()
    plan = refract(
        ['var1 = log_in(password="x")', 'var2 = refund(order_id="a", amount=5)'],
        SHOP,
        policy=Policy(ordering=[("log_in", "refund")]),
    )
    assert not execute(plan, {"log_in": lambda password: {"error": "wrong"}, "refund": shop.refund}).ok
    assert shop.ran == []
