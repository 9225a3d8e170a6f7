"""References in forms that no reader knows, and the values that only look like them."""

import json
import random

import pytest

from refraction import refract
from tests.notations.studio import ADA, STUDIO, nodes, said

FIND = 'find_singer(name="Ada")'


def waiting(value, dep=(1,)):
    return [
        {"task": "Look Up", "id": 1, "dep": [-1], "args": {"query": "tides"}},
        {"task": "post_notice", "id": 2, "dep": [*dep], "args": {"text": value}},
    ]


def unlinked(value):
    notice = f"post_notice(text={json.dumps(value, ensure_ascii=False)})"
    return [
        waiting(value, dep=(-1,)),
        nodes(("transcribe", "a.wav"), ("post_notice", value)),
        f"1. {FIND}\n2. {notice}",
        f"var1 = {FIND}\nvar2 = {notice}",
        [{"name": "find_singer", "arguments": ADA}, {"name": "post_notice", "arguments": {"text": value}}],
    ]


def native(value):
    calls = [("find_singer", ADA), ("post_notice", {"text": value})]
    blocks = [{"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": given} for name, given in calls]
    return {"role": "assistant", "content": blocks}


def runs_as_text(plan, value, **options):
    result = refract(plan, STUDIO, **options)
    return result.runnable and value in result.calls[-1].arguments.values()


MARKS = [
    *("<artefact>-1", "<salida>_1", "{tulos}[1]", "[wynik]:1", "{{sortie_1}}", "<Ausgabe 1>", "%1%", "$uitvoer1"),
    *("[结果1]", "【出力1】", "⟦1⟧", "[परिणाम 1]", "«шаг 1»", "<artefact-1>.text", "{sonuç.1}", "[1단계]"),
    *("Lies <artefact>-1 vor", "Annonce {{sortie_1}} à tous"),
]


@pytest.mark.parametrize("value", MARKS)
def test_a_mark_around_an_earlier_steps_number_never_runs_as_text(value):
    assert not any(runs_as_text(plan, value) for plan in (waiting(value), *unlinked(value)))


@pytest.mark.parametrize("value", ["@salida1", "#salida1", "(salida 1)", "salida_1", "{{sortie}}", "请朗读[结果1]"])
def test_everyday_marks_are_held_where_a_step_waits_for_one_that_it_does_not_read(value):
    result = refract(waiting(value), STUDIO)
    assert (result.status, "$@1$" in said(result)[1][1]) == ("needs_input", True)


@pytest.mark.parametrize("value", ["@user1", "#room1", "(take 1)", "take_1", "#1", "@1"])
def test_they_are_text_where_it_waits_for_none(value):
    assert runs_as_text(waiting(value, dep=(-1,)), value)


def test_a_mark_around_the_awaited_id_is_that_reference():
    plan = waiting("<artefact>-1")
    result = refract(plan, STUDIO)
    assert (result.status, said(result)[1], result.to_native()) == ("repaired", ["post_notice", "$@1$"], plan)


def test_invented_words_and_brackets():
    rng = random.Random(3)
    forms = ["<%s>-%d", "<%s %d>", "{%s}_%d", "{{%s.%d}}", "[%s%d]", "[[%s:%d]]", "⟨%s %d⟩", "$(%s_%d)", "~%s%d~"]
    for _ in range(100):
        word = "".join(rng.choices(rng.choice(["bdgkmpvz", "äéñøç", "вгдж", "甲乙丙丁", "αβγδ"]), k=4))
        value = rng.choice(forms) % (word, 1)
        assert not any(runs_as_text(plan, value) for plan in (waiting(value), *unlinked(value))), value


@pytest.mark.parametrize("value", ["<node-3>", "<artefact>-2", "{{step_4.output}}"])
def test_a_reference_in_a_plan_of_one_step_is_held(value):
    step = {"tool": "post_notice", "args": {"text": value}}
    for plan in (nodes(("post_notice", value)), {"steps": [{"id": 1, **step}]}, [step], f'post_notice(text="{value}")'):
        assert not refract(plan, STUDIO).runnable


@pytest.mark.parametrize("value", ["$0", "$1"])
def test_a_place_for_an_id_among_nameless_calls_is_confirmed(value):
    plain = [{"name": "find_singer", "arguments": ADA}, {"name": "get_parts", "arguments": {"singer_id": value}}]
    for plan in (plain, f'{FIND}\nget_parts(singer_id="{value}")'):
        result = refract(plan, STUDIO)
        assert (result.status, said(result)[1]) == ("needs_input", ["get_parts", "$@1.singer_id$"])


@pytest.mark.parametrize(
    "value",
    [
        *("<h1>", "</h2>", "$5", "ISO-8859-1", "room-1", "x-1", "[1]", "[0-9]", "[a-z]{1}", "^1$", r"(\d+)-\1", "<3"),
        *("{0} of {1}", "{a: 1}", "**Day 1**", "See [Figure 1] and <h1>Notes</h1>", "${HOME}", "%20", "£1"),
    ],
)
def test_a_literal_passes_in_any_plan(value):
    plans = (*unlinked(value)[2:], native(value)) if value == "${HOME}" else (waiting(value), *unlinked(value))
    assert all(runs_as_text(plan, value) for plan in plans)


@pytest.mark.parametrize("value", ["<h1>", "#1", "[Draft 1]", "%test1%", "{{name_1}}", "<Typ 1>", "{1}", "$arg1"])
def test_a_providers_calls_keep_their_marks(value):
    assert refract(native(value), STUDIO).status == "valid"


def test_a_mark_that_the_user_wrote_is_a_value():
    assert all(runs_as_text(plan, "[Draft 1]", query="Post [Draft 1]") for plan in unlinked("[Draft 1]"))


@pytest.mark.parametrize("value", ["\u00ab1\u00bb", "task://1", "PREV"])
def test_a_pointer_at_the_step_that_is_waited_for_never_runs_as_text(value):
    second = refract(waiting(value), STUDIO).calls[1]
    assert second.arguments["text"] != value


@pytest.mark.parametrize("value", ["task://1", "PREV", "\u00abRoom 7\u00bb"])
def test_it_is_text_in_a_step_that_waits_for_nothing(value):
    assert refract(waiting(value, dep=(-1,)), STUDIO).calls[1].arguments == {"text": value}
