"""Questions, answers and the views of a result."""

import difflib
import pickle
import sys

import pytest

from refraction import Catalog, CatalogError, Costs, Limits, Mapping, OptionError, Policy, Result, refract
from tests.core.world import CATALOG, FROM, ROUTE, TO, TRIP, one, repair, trip

NO_DATE = [FROM, TO, f"var3 = search_trains({ROUTE})"]


def test_an_ask_carries_its_schema_and_stands_in_the_call():
    data = repair(*NO_DATE).model_dump(mode="json")
    (question,) = data["questions"]
    assert (question["kind"], question["id"], question["schema"]) == (
        "ask",
        "date",
        {"type": "string", "format": "date"},
    )
    assert data["calls"][2]["arguments"]["date"] == "$date$"
    assert [call["status"] for call in data["calls"]] == ["valid", "valid", "needs_input"]
    assert (data["format_version"], data["optimal"]) == (1, True)


def test_answers_work_in_another_process():
    result = repair(*NO_DATE)
    answered = result.answer(date="2031-05-04")
    assert answered.status == "repaired"
    assert answered == refract(NO_DATE, pickle.loads(pickle.dumps(CATALOG)), answers={"date": "2031-05-04"})
    assert answered == pickle.loads(pickle.dumps(result)).answer({"date": "2031-05-04"})


def test_a_wrong_answer_is_asked_again_and_a_mistyped_one_is_coerced():
    result = refract(one("lock_locker"), CATALOG)
    again = result.answer(locker="the red one")
    assert (again.status, again.issues[-1].code, again.questions[0].id) == ("needs_input", "invalid-answer", "locker")
    assert again.answer(locker="12").calls[0].arguments == {"locker": 12}


def test_a_placeholder_that_comes_back_is_still_a_question():
    assert refract(repair(*NO_DATE).calls, CATALOG).questions[0].id == "date"
    assert refract(one("find_station", town="$town$"), CATALOG).status == "needs_input"


def test_an_asks_id_is_no_label_and_no_memory_entry():
    result = repair('locker = find_station(town="x")', "lock_locker()", memory={"locker_2": "no number"})
    assert [question.id for question in result.questions] == ["locker_3"]


def test_an_answer_never_moves_to_another_question_after_a_refusal():
    first = repair('var1 = book_train(trainId="$var7.trains[0].trainId$", traveller={"full_name": "A", "age": 1})')
    confirm = next(question for question in first.questions if question.kind == "confirm")
    second = first.answer({confirm.id: False, "date": "2031-01-01"})
    assert "2031-01-01" not in str(second)
    assert second.status == "needs_input"


def test_the_query_only_ranks_suggestions():
    wrong = trip('date="2031-05-04"', 'date="2031-05-04", fare="cheap"')
    plain, ranked = repair(*wrong), repair(*wrong, query="An advance ticket, please")
    assert [result.questions[0].suggestions[0] for result in (plain, ranked)] == ["anytime", "advance"]
    assert plain.calls == ranked.calls


def test_defensive_confirms_likely_edits_but_not_safe_ones():
    policy = Policy(defensive=True)
    assert repair('FindStation(Town="x")', policy=policy).status == "repaired"
    result = repair('find_staton(town="x")', policy=policy)
    (question,) = result.questions
    assert result.edits[question.edit].after == result.calls[0].name == "find_station"
    assert result.answer({question.id: True}).status == "repaired"


def test_good_parallel_calls_proceed_and_dependants_wait():
    result = repair(FROM, "var2 = nonsense(a=1)", 'var3 = find_station(town="$var2.x$")', "lock_locker(locker='1')")
    assert [call.status for call in result.calls] == ["valid", "rejected", "rejected", "repaired"]
    assert result.status == "rejected"


def test_the_diff_is_an_ndiff():
    result = repair(*trip("var2 = find_station(town=", "var2 = find_station(input="))
    assert list(difflib.restore(result.diff, 2)) == TRIP
    assert result.diff[1:5] == [
        '- var2 = find_station(input="York")',
        "?                     ^^^^^",
        '+ var2 = find_station(town="York")',
        "?                     ^^^^",
    ]
    assert str(result) == "\n".join(result.diff)


def test_the_diff_is_coloured_only_on_a_terminal(monkeypatch):
    result = repair(*NO_DATE)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[32m+ ask(date)\x1b[0m" in str(result)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in str(result)


def test_tokens_say_what_was_enforced():
    tokens = repair(FROM, 'var2 = find_staton(twon="$var1.place.nam$")').tokens
    assert [(token.kind, token.enforced) for token in tokens if token.step == 1] == [
        ("order", True),
        ("tool", False),
        ("label", True),
        ("parameter", False),
        ("source", True),
        ("key", False),
    ]
    assert all(token.enforced for token in tokens if token.step == 0)


def test_feedback_names_the_fault_and_the_call_to_send():
    assert repair(*TRIP).feedback() == ""
    assert refract(one("find_station", town="x", near=True), CATALOG).feedback().splitlines() == [
        "Call 1 (find_station) was not run.",
        '- find_station has no parameter "near". It takes: town.',
        'If this is what you meant, send: find_station(town="x")',
        "That does without near. If that makes it wrong, do not send it.",
    ]


def test_costs_change_the_choice():
    call = one("find_station", anything="Bath")
    assert refract(call, CATALOG).calls[0].arguments == {"town": "Bath"}
    assert refract(call, CATALOG, policy=Policy(costs=Costs(parameter=500))).calls[0].arguments == {"town": "$town$"}


def test_a_limit_is_named():
    result = repair(*TRIP, policy=Policy(limits=Limits(steps=3)))
    assert (result.status, result.issues[0].code) == ("rejected", "limit-exceeded")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Policy(defensiv=True), "defensiv"),
        (lambda: Policy(costs={"ask": -1}), "ask"),
        (lambda: repair(FROM, policy={"defensive": True}), "must be a Policy"),
        (lambda: repair(FROM, engine="fast"), "no engine 'fast'"),
        (lambda: repair(FROM, memory=[1]), "memory must map"),
        (lambda: repair(FROM, memory={1: 2}), "must be text"),
        (lambda: repair(FROM, mappings=[("a", "b")]), "Mapping"),
        (lambda: repair(FROM, mappings=[Mapping("a", "b", "nowhere")]), "not in the catalog"),
        (lambda: repair(*NO_DATE).answer(data="x"), "no question 'data'; open are: date"),
        (lambda: repair(*NO_DATE).answer(date={1, 2}), "not a JSON value"),
        (lambda: (r := repair('find_station(town="x", y=1)')).answer({r.questions[0].id: "no"}), "true or false"),
    ],
)
def test_a_callers_mistake_raises(mistake, message):
    with pytest.raises(OptionError, match=message):
        mistake()


def test_an_unreadable_catalog_raises():
    with pytest.raises(CatalogError, match="nowhere"):
        Catalog.load("nowhere.json")


@pytest.mark.parametrize("name", ["find_station", "find_staton"])
def test_a_result_is_what_pydantic_would_have_built(name):
    result = refract([one(name, town="Leeds")], CATALOG)
    rebuilt = Result.model_validate_json(result.model_dump_json())
    assert (repr(rebuilt), rebuilt.calls, rebuilt.parsed) == (repr(result), result.calls, result.parsed)
    assert result.model_copy(deep=True).calls[0].model_copy(update={"id": "a"}).id == "a"
