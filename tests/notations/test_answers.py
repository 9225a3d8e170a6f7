"""JSON that tells the user about actions, and the plans that are most like it."""

import json

import pytest

from refraction import refract
from tests.notations.studio import ADA, CHAIN, STUDIO, nodes, said, steps

HALL = {"hall": "Aula", "seats": 40}
BOOK = {"tool": "book_hall", "args": HALL}


def message(value):
    return {"role": "assistant", "content": text(value)}


def text(value):
    return json.dumps(value, ensure_ascii=False, indent=1)


ANSWERS = {
    "what was done": {
        "summary": "The hall is yours.",
        "actions_taken": [{"action": "book_hall", **HALL}, {"action": "post_notice", "text": "See you there"}],
    },
    "a record of calls": {"answer": "All is booked.", "tools_used": [{**BOOK, "result": "ok"}]},
    "a list of outcomes": [{"action": "book_hall", **HALL, "status": "done"}],
    "what is needed": {
        "reply": "I need a few details.",
        "actions": [{"action": "book_hall", "needed_inputs": ["hall", "seats (a number)"]}],
    },
    "an offer": {"question": "Shall I?", "proposed_changes": [{"type": "set_fee", "singer_id": "S-1", "price": "9"}]},
    "what can be done": {
        "message": "I can do these.",
        "actions": [{"action": "book_hall", "label": "Book a hall"}, {"action": "set_fee", "label": "Set a fee"}],
    },
    "German": {"antwort": "Der Saal ist frei.", "aktionen": [{"aktion": "book_hall", **HALL, "kosten": 120}]},
    "Chinese": {"回复": "请确认", "操作": [{"类型": "book_hall", **HALL, "说明": "预订礼堂"}]},
    "a to-do list": {"todos": [{"task": "Buy tea", "due": "Monday"}, {"task": "Call Ada", "depends_on": [1]}]},
    "a to-do list of tools": {
        "intro": "Still open:",
        "todo": [{"id": 1, "task": "book_hall", "owner": "Bo"}, {"id": 2, "task": "post_notice", "after": [1]}],
    },
    "an itinerary": {"days": [{"day": 1, "steps": [{"action": "Walk to the pier", "inputs": ["a map"]}]}]},
    "a recipe": {"steps": [{"step": 1, "action": "mix", "inputs": ["flour", "water"], "tool": "a wooden spoon"}]},
    "a repair": {"steps": [{"tool": "torque_wrench", "purpose": "Tighten the bolt"}]},
    "a workflow": {
        "jobs": {"test": {"steps": [{"uses": "actions/checkout@v4", "with": {"name": "a"}}, {"run": "ls"}]}}
    },
    "a pipeline": {"steps": [{"task": "Npm@1", "inputs": {"command": "install"}}]},
    "an editor's tasks": {"tasks": [{"label": "build", "type": "shell", "command": "make_all", "args": ["-j"]}]},
    "servers": {"servers": {"files": {"command": "npx", "args": ["-y", "files"]}}},
    "advice": {"answer": "Try this at home.", "suggested_tools": [{"tool": "ffmpeg", "args": ["-i", "a.wav"]}]},
    "a listing of code": {"functions": [{"function": "sum_all", "args": ["a", "b"]}]},
    "a manual": {"tools": [{"tool": "sum_all", "parameters": {"a": "int"}}]},
    "a tour": {"plan": [{"day": 1, "activity": "city_tour", "details": {"name": "Louvre"}}]},
    "pseudocode": {"steps": ["1. load_data(path)", "2. train_model(data)"]},
}


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_holds_no_call(name):
    fenced = f"Here you are.\n```json\n{text(ANSWERS[name])}\n```"
    for source in (text(ANSWERS[name]), fenced, message(ANSWERS[name]), {"role": "assistant", "content": fenced}):
        result = refract(source, STUDIO)
        assert (result.status, result.calls) == ("valid", [])


@pytest.mark.parametrize(
    "value",
    [
        {"message": "Shall I book it?", "actions": [{"action": "book_hall", **HALL}]},
        {"message": "Shall I book it?", "proposed_actions": [BOOK]},
        {"pending_actions": [{"action": "book_hall", **HALL}]},
    ],
)
def test_what_may_be_either_is_an_answer_in_a_message_and_else_confirmed(value):
    assert (refract(message(value), STUDIO).status, refract(message(value), STUDIO).calls) == ("valid", [])
    for source in (text(value), value):
        result = refract(source, STUDIO)
        assert (result.status, said(result)) == ("needs_input", [["book_hall", "Aula", 40]])


def test_calls_beside_prose_in_a_message_are_confirmed_unless_they_only_read():
    assert refract(message({"reply": "Shall I?", "steps": [BOOK]}), STUDIO).status == "needs_input"
    assert refract(message({"reply": "One moment.", "steps": [{"tool": "find_singer", "args": ADA}]}), STUDIO).runnable


@pytest.mark.parametrize(
    "plan",
    [
        {"thought": "She needs a hall.", "steps": [BOOK]},
        {"steps": [{"action": "book_hall", **HALL}]},
        [{"name": "book_hall", **HALL}],
        {"task_steps": ["Book the hall"], **json.loads(nodes(("book_hall", "Aula", 40)))},
    ],
)
def test_a_plan_that_says_nothing_else_runs(plan):
    for source in (text(plan), message(plan)):
        result = refract(source, STUDIO)
        assert (result.runnable, said(result)) == (True, [["book_hall", "Aula", 40]])


def test_steps_that_read_each_other_are_a_plan_whatever_stands_around_them():
    result = refract(message({"reply": "Here it is.", "next_actions": steps("<node-0>")}), STUDIO)
    assert (result.runnable, said(result)) == (True, CHAIN)


def test_a_call_beside_an_answer_is_not_lost():
    assert not refract(text(ANSWERS["what was done"] | {"then": BOOK}), STUDIO).runnable


def test_one_call_in_a_string_is_confirmed():
    assert refract(text({"steps": ['post_notice(text="a")']}), STUDIO).status == "needs_input"


def test_a_tag_declares_calls():
    assert refract(f"<tool_call>{text(ANSWERS['an offer'])}</tool_call>", STUDIO).calls
