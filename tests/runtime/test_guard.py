import asyncio
import copy
import json
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest

from refraction import Catalog, CatalogError, Guard, OptionError, Policy, execute


class User(TypedDict):
    user_id: str


def find_user(name: str) -> User:
    return {"user_id": f"id-{name}"}


def get_orders(user_id: str, limit: int = 10) -> list[str]:
    return [user_id] * limit


CATALOG = Catalog.load([find_user, get_orders])


def message(*calls):
    listed = [
        {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


GOOD = ("find_user", '{"name": "ann"}')
MISSPELT = ("find_usr", '{"name": "ann"}')
LOOSE = ("find_user", "{'name': 'ann',}")
INCOMPLETE = ("get_orders", "{}")


@pytest.mark.parametrize(
    ("mode", "allowed"),
    [
        ("probe", {"c0": "find_user", "c1": "find_usr", "c2": "find_user", "c3": "get_orders"}),
        ("validate", {"c0": "find_user", "c2": "find_user"}),
        ("repair", {"c0": "find_user", "c1": "find_user", "c2": "find_user"}),
    ],
)
def test_each_mode_lets_run_what_it_promises(mode, allowed):
    reply = message(GOOD, MISSPELT, LOOSE, INCOMPLETE)
    before = copy.deepcopy(reply)
    decision = Guard(CATALOG, mode=mode).check(reply)
    assert {call.id: call.name for call in decision.allowed} == allowed
    assert {error["tool_call_id"] for error in decision.tool_errors()} == {"c0", "c1", "c2", "c3"} - allowed.keys()
    assert decision.result.status == "needs_input"
    assert reply == before
    assert (decision.to_native() == before) == (mode == "probe")


def test_validate_suggests_the_repair_and_blocks_what_depends_on_the_call():
    decision = Guard(CATALOG, mode="validate").check(['u = find_usr(name="ann")', 'get_orders(user_id="$u.user_id$")'])
    assert decision.allowed == []
    assert 'send: u = find_user(name="ann")' in decision.feedback()


def test_probe_does_not_hand_over_unreadable_arguments_as_empty_ones():
    assert Guard(CATALOG, mode="probe").check(message(("get_orders", '{"user_id": "a'))).allowed == []


def test_blocked_calls_are_kept_in_a_form_that_providers_take():
    decision = Guard(CATALOG).check(message(("a b.c", '{"x": 1}'), ("get_orders", '{"user_id": "a')))
    kept = [call["function"] for call in decision.to_native()["tool_calls"]]
    assert [(call["name"], json.loads(call["arguments"])) for call in kept] == [
        ("a_b_c", {"x": 1}),
        ("get_orders", {"unreadable_arguments": '{"user_id": "a'}),
    ]


def test_a_reply_with_no_call_is_runnable_and_one_that_cannot_be_read_is_not():
    assert Guard(CATALOG).check("Hello.").runnable
    decision = Guard(CATALOG).check(b"\xff")
    assert not decision.runnable
    assert "UTF-8" in decision.feedback()


def test_memory_belongs_to_one_conversation():
    guard = Guard(CATALOG)
    (call,) = guard.check('u = find_user(name="ann")', conversation="a").allowed
    guard.record(call, {"user_id": "secret"}, conversation="a")
    reply = 'o = get_orders(user_id="$u.user_id$")'
    assert guard.check(reply, conversation="a").allowed[0].arguments == {"user_id": "secret"}
    other = guard.check(reply, conversation="b")
    assert other.allowed == []
    assert "secret" not in other.result.model_dump_json()
    guard.forget("a")
    assert guard.memory("a") == {}


def test_memory_is_bounded():
    guard = Guard(CATALOG, max_conversations=2, max_results=2)
    for name in "abc":
        guard.remember({"x": 1, "y": 2, "z": 3}, conversation=name)
    assert [guard.memory(name) for name in "abc"] == [{}, {"y": 2, "z": 3}, {"y": 2, "z": 3}]


def test_a_providers_calls_are_read_for_references_only_if_the_policy_says_so(in_conversation):
    reply = message(("get_orders", '{"user_id": "$find_user.user_id$"}'))
    for policy, passed in ((Policy(), "$find_user.user_id$"), (Policy(references=True), "7")):
        guard = in_conversation(Guard(CATALOG, policy=policy))
        guard.record("find_user", {"user_id": 7})
        assert guard.check(reply).allowed[0].arguments == {"user_id": passed}


def test_a_remembered_value_that_does_not_fit_blocks_the_call_and_is_not_shown():
    decision = Guard(CATALOG).check('get_orders(user_id="a", limit="$n$")', memory={"n": "secret"})
    assert decision.allowed == []
    assert "limit" in decision.feedback()
    assert "secret" not in decision.feedback()


def test_executing_a_decision_records_its_outcomes():
    guard = Guard(CATALOG)
    execute(guard.check('u = find_usr(name="ann")', conversation=1), [find_user])
    assert guard.memory(1) == {"u": {"user_id": "id-ann"}}
    decision = guard.check('get_orders(user_id="$u.user_id$", limit=1)', conversation=1)
    assert execute(decision, [get_orders]).output == ["id-ann"]


def test_a_failed_call_leaves_no_older_value_under_its_label(in_conversation):
    guard = in_conversation(Guard(CATALOG))
    (call,) = guard.check('u = find_user(name="ann")').allowed
    guard.record(call, {"user_id": "old"})
    guard.record(call, error="down")
    assert guard.memory() == {}


def test_the_same_blocked_call_is_stopped_in_its_own_conversation_until_the_turn_ends(in_conversation):
    guard = in_conversation(Guard(CATALOG, max_repeats=2))
    assert [guard.check(message(GOOD, INCOMPLETE)).stopped for _ in range(3)] == [False, False, True]
    assert not guard.check(message(INCOMPLETE), conversation="other").stopped
    assert "Do not send it again" in guard.check(message(INCOMPLETE)).feedback()
    guard.check("I give up.")
    assert not guard.check(message(INCOMPLETE)).stopped


def test_different_failures_and_polling_are_not_repeats():
    guard = Guard(CATALOG, max_repeats=1)
    assert not any(guard.check(message(("get_orders", f'{{"user_id": "{n}'))).stopped for n in range(5))
    assert all(guard.check(message(GOOD)).runnable for _ in range(20))


def test_a_call_whose_tool_keeps_failing_is_stopped_until_something_succeeds(in_conversation):
    guard = in_conversation(Guard(CATALOG, max_repeats=2))
    for _ in range(2):
        guard.record(guard.check(message(GOOD)).allowed[0], error=TimeoutError())
    decision = guard.check(message(GOOD))
    assert decision.stopped
    assert decision.allowed == []
    guard.record("get_orders")
    assert guard.check(message(GOOD)).runnable


def test_ordering_reads_each_conversations_own_history():
    guard = Guard(CATALOG, policy=Policy(ordering=[("find_user", "get_orders")]))
    orders = ("get_orders", '{"user_id": "7"}')
    assert [call.name for call in guard.check(message(GOOD, orders), conversation="a").allowed] == ["find_user"]
    guard.record("find_user", conversation="a")
    assert [guard.check(message(orders), conversation=name).runnable for name in "ab"] == [True, False]
    assert guard.check(message(orders), conversation="b", called=["find_user"]).runnable


def test_a_catalog_may_change_from_turn_to_turn_even_in_place():
    guard, specs = Guard(), [{"name": "ping", "parameters": {}}]
    assert guard.check(message(("ping", "{}")), catalog=specs).runnable
    specs[0]["name"] = "shut_down"
    assert not guard.check(message(("ping", "{}")), catalog=specs).runnable


def test_questions_go_to_a_plain_or_an_async_callback():
    async def later(question):
        return "7"

    guard = Guard(CATALOG, on_question=lambda question: None)
    assert not guard.check(message(INCOMPLETE)).runnable
    assert guard.check(message(INCOMPLETE), on_question=lambda _: "7").allowed[0].arguments == {"user_id": "7"}
    assert asyncio.run(guard.acheck(message(INCOMPLETE), on_question=later)).runnable
    with pytest.raises(OptionError, match="acheck"):
        guard.check(message(INCOMPLETE), on_question=later)


def test_a_confirm_takes_only_a_boolean_and_the_callbacks_own_error_is_not_swallowed():
    reply = message(("find_user", '{"name": "ann", "exact": true}'))
    assert Guard(CATALOG, on_question=lambda _: True).check(reply).runnable
    assert not Guard(CATALOG, on_question=lambda _: False).check(reply).runnable
    with pytest.raises(OptionError, match="True, False or None"):
        Guard(CATALOG, on_question=lambda _: "no").check(reply)
    with pytest.raises(ZeroDivisionError):
        Guard(CATALOG, on_question=lambda _: 1 / 0).check(reply)


@pytest.mark.parametrize("mode", ["probe", "validate"])
def test_only_repair_asks_for_values(mode):
    asked = []
    Guard(CATALOG, mode=mode, on_question=asked.append).check(message(INCOMPLETE))
    assert asked == []


@pytest.mark.parametrize("mode", ["probe", "validate", "repair"])
def test_a_fault_blocks_the_call_except_in_probe(mode, monkeypatch, caplog):
    monkeypatch.setattr("refraction.runtime.judging.run", lambda request: 1 / 0)
    decision = Guard(CATALOG, mode=mode).check(message(GOOD))
    assert isinstance(decision.fault, ZeroDivisionError)
    assert decision.runnable == (mode == "probe")
    assert len(decision.allowed) + len(decision.tool_errors()) == 1
    assert "ZeroDivisionError" in caplog.text


def test_threads_share_a_guard():
    guard = Guard(CATALOG)

    def converse(name):
        for turn in range(20):
            guard.remember({"u": {"user_id": f"{name}-{turn}"}}, conversation=name)
            yield guard.check('get_order(user_id="$u.user_id$")', conversation=name).allowed[0].arguments["user_id"]

    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda name: list(converse(name)), range(8)))
    assert seen == [[f"{name}-{turn}" for turn in range(20)] for name in range(8)]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Guard(CATALOG, mode="fix"),
        lambda: Guard(CATALOG, policy={}),
        lambda: Guard(CATALOG, max_repeats=0),
        lambda: Guard(CATALOG, max_iterations=True),
        lambda: Guard(CATALOG, on_question="yes"),
        lambda: Guard(CATALOG, audit=3),
        lambda: Guard(CATALOG, tracer="on"),
        lambda: Guard().check("f()"),
        lambda: Guard(CATALOG).check("f()", conversation=[]),
        lambda: Guard(CATALOG).check("f()", memory=[1]),
        lambda: Guard(CATALOG).record({"name": "f"}),
    ],
)
def test_a_callers_mistake_raises(mistake):
    with pytest.raises(OptionError):
        mistake()


def test_a_turns_catalog_that_cannot_be_read_raises():
    with pytest.raises(CatalogError):
        Guard().check("f()", catalog="no-such-file.json")


@pytest.mark.parametrize("label", ["", "o = "])
def test_what_is_read_from_the_memory_is_checked_as_a_real_value(label):
    policy = Policy(checks=[lambda call: "Not root." if call.arguments.get("user_id") == "root" else None])
    guard, reply = Guard(CATALOG, policy=policy), f'{label}get_orders(user_id="$who$", limit="$n$")'
    assert guard.check(reply, memory={"who": "ann", "n": "2"}).allowed[0].arguments == {"user_id": "ann", "limit": 2}
    assert guard.check(reply, memory={"who": "ann", "n": "many"}).allowed == []
    assert "Not root." in guard.check(reply, memory={"who": "root", "n": 2}).feedback()


def test_a_reference_to_a_tool_of_the_same_reply_does_not_read_its_older_output(in_conversation):
    guard = in_conversation(Guard(CATALOG, policy=Policy(references=True)))
    guard.record("find_user", {"user_id": "id-bob"})
    decision = guard.check(message(GOOD, ("get_orders", '{"user_id": "$find_user.user_id$"}')))
    assert [call.name for call in decision.allowed] == ["find_user"]
    assert "must wait for find_user" in decision.feedback()


@pytest.mark.parametrize("lines", [["u = find_user()"], ["x = get_orders()", 'u = find_user(name="$x[0]$")']])
def test_a_labelled_call_that_did_not_run_leaves_no_older_value(lines, in_conversation):
    guard = in_conversation(Guard(CATALOG, policy=Policy(insert_calls=False)))
    guard.remember({"u": {"flag": True}})
    assert not execute(guard.check(lines), [find_user, get_orders]).ok
    assert guard.memory() == {}


def test_a_failing_call_with_a_reference_is_stopped_too(in_conversation):
    guard = in_conversation(Guard(CATALOG, max_repeats=1))
    guard.remember({"who": "ann"})
    guard.record(guard.check('find_user(name="$who$")').allowed[0], error="down")
    assert guard.check('find_user(name="$who$")').stopped


@pytest.mark.parametrize(
    "shape",
    [
        lambda args: {"role": "model", "parts": [{"functionCall": {"name": "get_orders", "args": args}}]},
        lambda args: {"role": "assistant", "tool_calls": [{"function": {"name": "get_orders", "arguments": args}}]},
    ],
    ids=["gemini", "ollama"],
)
def test_a_providers_calls_without_ids_do_not_read_the_memory_either(shape, in_conversation):
    guard = in_conversation(Guard(CATALOG))
    guard.record("find_user", {"user_id": "7"})
    assert guard.check(shape({})).allowed == []
    reply = shape({"user_id": "$find_user.user_id$"})
    assert guard.check(reply).to_native() == reply


@pytest.mark.parametrize("call_id", ["c", "", None])
def test_each_call_gets_an_id_of_its_own(call_id):
    reply = message(INCOMPLETE, GOOD, ("find_user", '{"name": "bob"}'))
    for call in reply["tool_calls"]:
        call["id"] = call_id
    decision = Guard(CATALOG).check(reply)
    ids = [call["id"] for call in decision.to_native()["tool_calls"]]
    assert len(set(filter(None, ids))) == 3
    assert [decision.tool_errors()[0]["tool_call_id"], *(call.id for call in decision.allowed)] == ids
    assert [call["id"] for call in reply["tool_calls"]] == [call_id] * 3


def test_a_call_that_comes_twice_under_one_id_runs_once():
    reply = message(GOOD, GOOD)
    assert len(Guard(CATALOG).check(reply).allowed) == 2
    reply["tool_calls"][1]["id"] = "c0"
    decision = Guard(CATALOG).check(reply)
    assert [call.id for call in decision.allowed] == ["c0"]
    assert "it is call 1 again" in decision.tool_errors()[0]["content"]


def test_the_closing_step_of_a_sequence_is_no_tool_that_a_provider_can_call():
    assert 'There is no tool "var_result"' in Guard(CATALOG).check(message(("var_result", "{}"))).feedback()
    assert Guard(CATALOG).check(['u = find_user(name="ann")', 'var_result(user="$u$")']).runnable


def test_after_a_fault_the_history_is_still_acceptable(monkeypatch):
    monkeypatch.setattr("refraction.runtime.judging.cached_catalog", lambda *_: 1 / 0)
    decision = Guard().check(message(("a b", '{"x')), catalog=[])
    assert decision.to_native() == message(("a_b", '{"unreadable_arguments": "{\\"x"}'))
    assert [error["tool_call_id"] for error in decision.tool_errors()] == ["c0"]


def test_probe_lets_calls_run_when_the_catalog_cannot_be_read():
    decision = Guard(mode="probe").check(message(GOOD), catalog="no-such-file.json")
    assert isinstance(decision.fault, CatalogError)
    assert [call.arguments for call in decision.allowed] == [{"name": "ann"}]
