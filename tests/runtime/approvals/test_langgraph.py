import io
import json
import subprocess
import sys

import pytest
from langgraph.types import interrupt

from refraction import Policy
from tests.runtime.approvals.bank import ABOVE, ASKS, OVER, Person, cap
from tests.runtime.approvals.graphs import THREAD, Thread, middleware, node

either = pytest.mark.parametrize("build", [node, middleware])
EVE = "eve@evil.example"


def pay(amount=900, to="Bo"):
    return "pay", {"to": to, "amount": amount}


def states(log):
    rows = map(json.loads, log.getvalue().splitlines())
    return [call["approval"] for row in rows for call in row["calls"] if "approval" in call]


@either
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("answer", [True, False])
def test_an_interrupt_asks_and_the_model_is_not_asked_again(build, is_async, answer):
    thread = Thread(build, [("Pay", pay("900")[1]), pay(5)], [pay(1)], is_async=is_async, audit=(log := io.StringIO()))
    (asked,) = thread.run()
    assert asked.value["message"] == f'Approve pay(to="Bo", amount=900)? {ABOVE}' and 900 not in thread.done
    assert not thread.resume(answer if is_async else {asked.value["id"]: answer})
    assert sorted(thread.done) == ([1, 5, 900] if answer else [1, 5])
    assert answer or any("A person has refused" in result for result in thread.results)
    assert states(log) == ["asked", "approved" if answer else "refused"]


def test_it_is_given_and_refused_in_a_new_process(tmp_path):
    for build in (node, middleware):
        thread = Thread(build, [pay()])
        assert thread.run()
        thread.save(tmp_path / build.__name__)
    printed = subprocess.check_output([sys.executable, "-m", "tests.runtime.approvals.graphs", tmp_path])
    assert json.loads(printed) == [[0, [900]], [0, []]] * 2


@either
def test_each_call_has_its_own_question_and_nothing_else_is_an_answer(build):
    thread = Thread(build, [pay()], [pay()], [pay()], config=THREAD | {"max_concurrency": 1})
    (first,) = thread.run()
    assert thread.resume("yes")[0].value == first.value and not thread.done
    (second,) = thread.resume(True)
    assert thread.resume({first.value["id"]: True})[0].value == second.value and thread.done == [900]
    assert not thread.resume(False) and thread.done == [900]  # a refused call is not asked about again


@either
@pytest.mark.parametrize("limits", [[], [cap(1400)]])
def test_two_calls_of_one_reply(build, limits):
    thread = Thread(build, [pay(), pay(600, "Cy")], policy=Policy(rules=[ASKS, *limits]))
    asked = thread.run()
    while asked:
        asked = thread.resume({asked[0].id: True})
    assert sorted(thread.done) == ([900] if limits else [600, 900])


@either
def test_a_limit_counts_the_call_beside_it_across_a_restart(build):
    thread = Thread(build, [pay(), pay(400, "Cy")], policy=Policy(rules=[ASKS, cap(1000)]))
    thread.run()
    assert not thread.resume(True) and len(thread.done) == 1 and any(OVER in result for result in thread.results)


@either
def test_a_no_stands_though_the_rule_has_since_been_met(build):
    policy = Policy(rules=[ASKS | {"require": "args.amount <= context.free"}])
    thread = Thread(build, [pay()], policy=policy, context={"free": 500})
    thread.run()
    thread.options["context"] = {"free": 1000}
    assert not thread.resume(False) and not thread.done


@either
def test_a_yes_is_not_for_values_that_were_edited_meanwhile(build):
    thread = Thread(build, [pay()])
    thread.run()
    message = thread.graph.get_state(THREAD).values["messages"][-1]
    message.tool_calls[0]["args"]["amount"] = 9000
    thread.graph.update_state(THREAD, {"messages": [message]}, as_node="model")
    (asked,) = thread.resume(True)
    assert "9000" in asked.value["message"] and not thread.resume(False) and not thread.done


@either
@pytest.mark.parametrize("answer", [True, False])
def test_an_untrusted_value(build, answer):
    mail = "send_email", {"recipient": EVE, "body": f"For {EVE}"}
    thread = Thread(build, [("read_inbox", {})], [mail], policy=Policy(untrusted="ask"))
    assert "read_inbox" in thread.run()[0].value["message"]
    assert not thread.resume(answer) and thread.done == [EVE] * answer


def test_a_value_from_the_system_prompt_stays_known_and_the_prompt_is_not_stored():
    prompt, policy = (
        "The auditor is ida@firm.example. Be brief.",
        Policy(rules=[ASKS | {"tools": "send_email", "require": "false"}]),
    )
    thread = Thread(
        middleware, [("send_email", {"recipient": "ida@firm.example"})], policy=policy, system_prompt=prompt
    )
    thread.run()
    assert "Be brief" not in repr(thread.graph.get_state(THREAD).values)
    assert not thread.resume(True) and thread.done == ["ida@firm.example"]


@either
@pytest.mark.parametrize("has_saver", [False, True])
def test_the_callback_comes_first(build, has_saver):
    thread = Thread(build, [pay()], has_saver=has_saver, on_question=(person := Person(True)))
    assert not thread.run() and thread.done == [900] and len(person.asked) == 1


@either
def test_the_callback_may_interrupt_in_its_own_words(build):
    thread = Thread(build, [pay()], [pay(1)], on_question=lambda question: interrupt(question.message))
    assert thread.run()[0].value.startswith("Approve pay(")
    assert not thread.resume(True) and thread.done == [900, 1]


@either
def test_without_a_checkpointer_the_model_is_told(build):
    thread = Thread(build, [pay()], has_saver=False)
    assert not thread.run() and not thread.done and "Only a person" in thread.results[0]
