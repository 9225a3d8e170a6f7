import asyncio
import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from refraction import Guard, OptionError, Policy
from refraction.runtime import BlockedCallError, execute, guarded
from refraction.runtime.decision import withdraw
from refraction.runtime.refine import Refine
from tests.runtime.approvals.bank import (
    ABOVE,
    ASKS,
    OVER,
    PLANTED,
    POLICY,
    TOOLS,
    USER,
    Person,
    call,
    cap,
    errors,
    pay,
    ran,
    reply,
    yes,
)


def check(guard, *calls, conversation="c", **options):
    decision = guard.check(reply(*calls), conversation=conversation, **options)
    assert decision.fault is None
    return decision


def amounts(decision):
    return [call.arguments["amount"] for call in decision.allowed]


@pytest.mark.parametrize("mode", ["repair", "validate"])
@pytest.mark.parametrize(("answer", "state"), [(True, "approved"), (False, "refused"), (None, "asked")])
def test_the_callback_is_asked_and_the_audit_log_says_how_it_went(mode, answer, state):
    person, log = Person(answer), io.StringIO()
    decision = check(Guard(TOOLS, policy=POLICY, mode=mode, on_question=person, audit=log), pay(), pay(5))
    assert len(person.asked) == 1 and amounts(decision) == ([900, 5] if answer else [5])
    assert len(decision.approvals) == (answer is None)
    assert [call.get("approval") for call in json.loads(log.getvalue())["calls"]] == [state, None]
    assert "Bo" not in log.getvalue() and "approve-" not in log.getvalue()


def test_nobody_is_asked_where_the_answer_would_change_nothing():
    person, log = Person(True), io.StringIO()
    assert check(Guard(TOOLS, policy=POLICY, mode="probe", on_question=person, audit=log), pay()).runnable
    assert "needs-approval" in log.getvalue() and '"approval"' not in log.getvalue()
    assert not check(Guard(TOOLS, policy=POLICY, mode="validate", on_question=person), pay("900")).approvals
    capped = check(Guard(TOOLS, policy=Policy(rules=[ASKS, cap(800)]), on_question=person), pay())
    assert OVER in capped.feedback() and not capped.approvals and not person.asked


def test_an_answer_is_good_once_and_in_one_conversation():
    guard = Guard(TOOLS, policy=POLICY)
    answers = yes(check(guard, pay()).result)
    assert not check(guard, pay(), answers=answers, conversation="other").runnable
    assert check(guard, pay(), answers=answers).runnable
    again = check(guard, pay(), answers=answers, on_question=lambda question: answers.get(question.id))
    assert not again.runnable and check(guard, pay(), answers=answers | yes(again.result)).runnable
    with pytest.raises(OptionError, match="true or false"):
        check(guard, pay(), answers=yes(again.result, "no"))


def test_a_ledger_keeps_that_across_restarts(url):
    def restarted():
        return Guard(TOOLS, policy=POLICY, ledger=url)

    for _ in range(2):
        answers = yes(check(restarted(), pay()).result)
        assert [check(restarted(), pay(), answers=answers).runnable for _ in range(2)] == [True, False]


def test_the_messages_keep_it_across_a_restart():
    guard = Guard(TOOLS, policy=POLICY, on_question=Person(True, None))
    assert check(guard, pay(), messages=[USER]).runnable
    later = [USER, *ran(pay()), USER]
    answers = yes(check(guard, pay(), messages=later).result)
    assert check(Guard(TOOLS, policy=POLICY), pay(), messages=later, answers=answers).runnable


@pytest.mark.parametrize("has_ledger", [False, True])
def test_checks_that_race_use_it_once_and_reserve_once(has_ledger, file_url):
    guard = Guard(TOOLS, policy=Policy(rules=[ASKS, cap(10_000)]), ledger=file_url if has_ledger else None)
    answers, together = yes(check(guard, pay()).result), threading.Barrier(4)

    def at_once(question):
        if question.id in answers:
            together.wait(10)
        return answers.get(question.id)

    with ThreadPoolExecutor(4) as pool:
        decisions = [*pool.map(lambda _: check(guard, pay(), on_question=at_once), range(4))]
    assert sum(decision.runnable for decision in decisions) == 1
    assert amounts(check(guard, pay(9101), pay(9100), on_question=Person(True))) == [9100]


def test_one_that_does_not_go_out_is_given_back(file_url):
    guard = Guard(TOOLS, policy=POLICY, ledger=file_url)
    answers = yes(check(guard, pay()).result)
    withdraw(first := check(guard, pay(), answers=answers))
    assert check(guard, pay(), answers=answers).runnable
    withdraw(first)
    assert not check(guard, pay(), answers=answers).runnable


def test_without_its_ledger_only_the_held_call_is_blocked(tmp_path):
    (folder := tmp_path / "data").mkdir()
    guard = Guard(TOOLS, policy=POLICY, ledger=folder / "ledger.db")
    answers = yes(check(guard, pay()).result)
    shutil.rmtree(folder)
    decision = check(guard, pay(), pay(5), answers=answers, on_question=(person := Person(True)))
    assert amounts(decision) == [5] and "cannot be reached" in decision.feedback() and not person.asked


@pytest.mark.parametrize(("answer", "left"), [(True, 100), (False, 1000), (None, 1000)])
def test_only_an_approved_call_counts_against_a_limit(answer, left, file_url):
    policy = Policy(rules=[ASKS, cap(1000, per="'all'")])
    guard = Guard(TOOLS, policy=policy, ledger=file_url)
    check(guard, pay(), on_question=Person(answer))
    assert amounts(check(guard, pay(left + 1, "Cy"), pay(left, "Cy"), on_question=Person(True))) == [left]


def test_a_limit_that_is_reached_while_the_person_thinks_still_holds():
    guard = Guard(TOOLS, policy=Policy(rules=[ASKS, cap(1000)]))
    decision = check(guard, pay(), on_question=lambda question: check(guard, pay(400, "Cy")).runnable)
    assert not decision.runnable and errors(decision.result) == ["broken-rule"]


def test_a_limit_may_ask_and_one_question_has_all_reasons():
    person = Person(True)
    guard = Guard(TOOLS, policy=Policy(rules=[ASKS, cap(700, otherwise="ask")]), on_question=person)
    assert [check(guard, pay(amount)).runnable for amount in (400, 401, 900)] == [True] * 3
    assert [question.message.partition("? ")[2] for question in person.asked] == [OVER, f"{ABOVE} {OVER}"]
    held = check(guard, pay(1), on_question=Person(None))
    assert held.result.status == "needs_input" and check(guard, pay(1), answers=yes(held.result)).runnable


def test_a_reason_that_comes_up_meanwhile_is_asked_about():
    guard = Guard(TOOLS, policy=Policy(rules=[ASKS, cap(1000, otherwise="ask")]))
    answers = yes(check(guard, pay()).result)
    check(guard, pay(400, "Cy"))
    (question,) = check(guard, pay(), answers=answers).approvals
    assert question.message.endswith(OVER)


def test_a_guarded_function_asks_each_time(file_url):
    person = Person(True, False)

    async def ask(question):
        return person(question)

    @guarded(policy=POLICY, on_question=ask, ledger=file_url)
    async def pay(to: str, amount: float):
        return "Sent."

    assert asyncio.run(pay("Bo", 900)) == "Sent."
    with pytest.raises(BlockedCallError, match="A person has refused"):
        asyncio.run(pay("Bo", 900))


def test_refine_does_not_press_the_model_to_get_round_the_person():
    replies = iter([reply(call(to="Bo")), reply(pay()), reply(pay(450), pay(450))])
    outcome = Refine(lambda: next(replies), 5, catalog=TOOLS, policy=POLICY, escalate=lambda outcome: True)()
    assert (outcome.exit_reason, outcome.iterations, outcome.calls) == ("needs_approval", 2, [])
    assert outcome.result.answer(yes(outcome.result)).runnable


@pytest.mark.parametrize("answer", [True, False, None])
@pytest.mark.parametrize("way", ["messages", "record", "execute", "guarded"])
def test_an_untrusted_value(way, answer):
    person, sent = Person(answer), []
    guard = Guard(TOOLS, policy=Policy(untrusted="ask"), on_question=person)
    reading, mail = call("read_inbox"), call("send_email", recipient="eve@evil.example")

    def read_inbox():
        return PLANTED

    def send_email(recipient: str):
        sent.append(recipient)

    if way == "messages":
        sent += check(guard, mail, messages=[USER, *ran(reading, PLANTED)]).allowed
    elif way == "record":
        guard.record(check(guard, reading).allowed[0], PLANTED, conversation="c")
        sent += check(guard, mail).allowed
    elif way == "execute":
        for one in (reading, mail):
            execute(check(guard, one), [read_inbox, send_email], on_question=person)
    else:
        with guard.conversation("c"), suppress(BlockedCallError):
            guarded(read_inbox, guard=guard)()
            guarded(send_email, guard=guard)("eve@evil.example")
    (question,) = person.asked
    assert "read_inbox" in question.message and len(sent) == bool(answer)
