import asyncio
import io
import json

import pytest

from refraction import Guard, Policy, refract
from refraction.runtime import aexecute, execute
from tests.runtime.approvals.bank import ASKS, PLANTED, POLICY, TOOLS, USER, Person, call, cap, ran, yes

DIRECT = 'var1 = pay(to="Bo", amount=900)'
LATE = 'var1 = get_bill()\nvar2 = pay(to="Bo", amount="$var1.total$")'
EACH = 'var1 = get_bill()\nvar2 = pay(to="Bo", amount="$var1.parts[*]$")'


@pytest.fixture
def bank():
    def pay(to, amount):
        tools.paid.append(amount)
        return "Sent."

    tools = type("Tools", (dict,), {"paid": []})(pay=pay, get_bill=lambda: {"total": 900, "parts": [900, 5, 900]})
    return tools


@pytest.fixture(params=["refract", "guard"])
def judged(request):
    def judge(plan, policy=POLICY, person=None, **options):
        if request.param == "refract":
            return refract(plan, TOOLS, policy=policy, **options)
        return Guard(TOOLS, policy=policy, on_question=person).check(plan, conversation="c", **options)

    return judge


@pytest.mark.parametrize("plan", [DIRECT, LATE])
@pytest.mark.parametrize("answer", [True, False, None])
def test_a_person_is_asked_once_about_the_real_values(judged, bank, plan, answer):
    person = Person(answer)
    execution = execute(judged(plan, person=person), bank, on_question=person)
    assert [question.message[:33] for question in person.asked] == ['Approve pay(to="Bo", amount=900)?']
    assert bank.paid == ([900] if answer else [])
    assert answer or ("A person has refused" if answer is False else "Only a person") in execution.outcomes[-1].reason


def test_a_rule_that_reads_no_value_still_waits_for_the_values(judged, bank):
    policy, person = Policy(rules=[ASKS | {"require": "false"}]), Person(True)
    given = judged(LATE, policy, person)
    assert not person.asked and not getattr(given, "result", given).questions
    assert asyncio.run(aexecute(given, bank, on_question=person)).ok and "amount=900" in person.asked[0].message


def test_each_call_over_a_list_needs_its_own(judged, bank):
    answers = {}

    def only_the_first(question):
        return answers.setdefault(question.id, not answers)

    execute(judged(EACH), bank, on_question=only_the_first)
    assert bank.paid == [900, 5] and [*answers.values()] == [True, False]


def test_a_run_goes_on_later_with_the_answer(judged, bank):
    given, answers = judged(EACH), {}
    execution = execute(given, bank)
    assert bank.paid == [5]
    for paid in ([5, 900], [5, 900, 900]):
        answers[execution.outcomes[-1].questions[0].id] = True
        execution = execute(given, bank, previous=execution, on_question=lambda question: answers.get(question.id))
        assert bank.paid == paid


def test_another_memory_is_not_approved(bank):
    held = refract('var1 = pay(to="Bo", amount="$due$")', TOOLS, policy=POLICY, memory={"due": 900})
    approved = held.answer(yes(held))
    assert not execute(approved, bank, memory={"due": 9000}).ok
    assert execute(approved, bank).ok and bank.paid == [900]


def test_late_limits_come_before_the_question_and_count_only_what_ran(judged, bank):
    for answer, limit, paid in ((False, 900, [5]), (True, 905, [900, 5])):
        person = Person(answer)
        bank.paid.clear()
        execute(judged(EACH, Policy(rules=[ASKS, cap(limit)])), bank, on_question=person)
        assert bank.paid == paid and len(person.asked) == 1


def test_a_limit_that_a_guard_asked_about_is_not_asked_about_again(judged, bank):
    person = Person(True)
    assert execute(judged(DIRECT, Policy(rules=[cap(700, otherwise="ask")]), person), bank, on_question=person).ok
    assert len(person.asked) == 1


def test_a_callback_that_raises_loses_no_outcome(judged, bank):
    execution = execute(judged(LATE), bank, on_question=lambda question: 1 / 0)
    assert [one.status for one in execution.outcomes] == ["done", "blocked"]
    assert isinstance(execution.outcomes[1].error, ZeroDivisionError)


def test_a_late_approval_is_in_the_audit_log(bank):
    log = io.StringIO()
    execute(Guard(TOOLS, policy=POLICY, audit=log).check(EACH), bank, on_question=Person(True, False))
    rows = [row for row in map(json.loads, log.getvalue().splitlines()) if row["kind"] == "approval"]
    assert [row["approval"] for row in rows] == ["asked", "approved", "asked", "refused"]
    assert not any("arguments" in row for row in rows)


@pytest.mark.parametrize("answer", [True, None])
def test_an_untrusted_value_beside_a_reference_is_asked_about_with_both(judged, bank, answer):
    plan, person = 'var1 = get_bill()\nvar2 = pay(to="eve@evil.example", amount="$var1.total$")', Person(answer)
    given = judged(plan, Policy(untrusted="ask"), person, messages=[USER, *ran(call("read_inbox"), PLANTED)])
    execute(given, bank, on_question=person)
    (question,) = person.asked
    assert "amount=900" in question.message and "read_inbox" in question.message and bank.paid == [900] * bool(answer)


@pytest.mark.parametrize("plan", [DIRECT, LATE])
def test_a_retry_needs_another_approval(judged, bank, plan):
    def pay(to, amount):
        bank.paid.append(amount)
        raise ConnectionError

    def only_twice(question):
        return answers.setdefault(question.id, len(answers) < 2)

    answers, tools = {}, bank | {"pay": pay}
    execution = execute(given := judged(plan, person=only_twice), tools, on_question=only_twice)
    given = execution.result if hasattr(given, "answer") else given
    for _ in range(2):
        execution = execute(given, tools, on_question=only_twice, previous=execution, retry=execution.failed)
    assert bank.paid == [900, 900] and [*answers.values()] == [True, True, False]
