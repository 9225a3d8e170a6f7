"""A plan comes back in the notation that it came in."""

import json
import random

import pytest

from refraction import refract
from tests.notations.studio import LINES, OBJECTS, PLANS, STUDIO, nodes, said, with_ids


def confirmed(plan, **options):
    result = refract(plan, STUDIO, **options)
    return result.answer({one.id: True for one in result.questions if one.kind == "confirm"})


@pytest.mark.parametrize("name", PLANS)
def test_a_sound_plan_is_unchanged_and_a_slip_is_undone_in_place(name):
    plan = PLANS[name]
    assert refract(plan, STUDIO).to_native() == plan
    slipped = json.loads(json.dumps(plan).replace("get_parts", "getParts"))
    assert refract(slipped, STUDIO).to_native() == plan


@pytest.mark.parametrize(
    "reference", ["{{who.singer_id}}", "${{ steps.who.outputs.singer_id }}", "{{ pull('who')['singer_id'] }}"]
)
def test_a_repaired_key_is_spelt_like_the_written_one(reference):
    assert refract(with_ids(reference.replace("singer_id", "singerId")), STUDIO).to_native() == with_ids(reference)


@pytest.mark.parametrize(
    ("written", "repaired"),
    [
        (
            nodes(("transcribe", "a.wav"), ("shorten", "<node-1>"), ("add_caption", "me.png", "<node-2>")),
            nodes(("transcribe", "a.wav"), ("shorten", "<node-0>"), ("add_caption", "<node-1>", "me.png")),
        ),
        (
            nodes(("transcribe", "a.wav", "en"), ("shorten", "the transcribed text")),
            nodes(("transcribe", "a.wav"), ("shorten", "<node-0>")),
        ),
        ("#E1 = Look Up[a]\n#E2 = Reader[Sum up #E2]", "#E1 = Look Up[a]\n#E2 = Reader[Sum up #E1]"),
        (
            '1. transcribe(audio="a.wav")\n2. shorten(text="the result of step 1")',
            '1. transcribe(audio="a.wav")\n2. shorten(text="${1}")',
        ),
        ('1. get_parts($2)\n2. find_singer("Ada")\n3. join()', '1. find_singer("Ada")\n2. get_parts($1)\n3. join()'),
        (
            '1. Reader(prompt=Reader(prompt="a"))\n2. shorten(text=$1)',
            '1. Reader(prompt="a")\n2. Reader(prompt=$1)\n3. shorten(text=$2)',
        ),
    ],
)
def test_repairs_are_written_in_the_plans_notation(written, repaired):
    assert confirmed(written).to_native() == repaired


def test_a_step_waits_for_what_it_has_come_to_read():
    first = {"task": "transcribe", "id": 0, "dep": [-1], "args": {"audio": "a.wav"}}
    second = {"task": "shorten", "id": 1, "dep": [-1], "args": {"text": "output of transcribe"}}
    wired = second | {"dep": [0], "args": {"text": "<GENERATED>-0"}}
    assert refract([first, second], STUDIO).to_native() == [first, wired]


def test_an_inserted_step_is_written_like_the_others():
    seats = {"id": "a1", "tool": "count_seats", "args": {"hall": "Aula"}, "note": "first"}
    parts = {"id": "a3", "tool": "get_parts", "args": {"singer_id": "{{a2.singer_id}}", "year": "{{a1}}"}}
    found = {"id": "a2", "tool": "find_singer", "args": {"name": "Ada"}}
    native = confirmed({"steps": [seats, parts]}, answers={"name": "Ada"}).to_native()
    assert native == {"steps": [seats, found, parts]}


def test_a_blocked_step_stays_as_it_was_written():
    plan = nodes(("findSinger", "Ada"), ("Sing", "<node-0>"), links=[("findSinger", "Sing")])
    assert refract(plan, STUDIO).to_native() == plan.replace("findSinger", "find_singer")


def test_steps_that_read_nothing_become_a_messages_calls():
    native = refract({"role": "assistant", "content": "#E1 = find_singer[Ada]"}, STUDIO).to_native()
    assert [call["function"] for call in native["tool_calls"]] == [
        {"name": "find_singer", "arguments": '{"name": "Ada"}'}
    ]


def test_whatever_is_written_back_reads_as_the_same_calls():
    rng = random.Random(3)
    texts = [*LINES.values(), *map(json.dumps, OBJECTS.values())]
    for _ in range(500):
        text = rng.choice(texts)
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", "", "1", "x", " ", "$", "#", "["]) + text[at + rng.randrange(3) :]
        result = refract(text, STUDIO)
        native = result.to_native()
        if result.runnable:
            assert said(refract(native, STUDIO)) == said(result), text
