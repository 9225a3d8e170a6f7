"""Repairs that the plan itself decides."""

import pytest

from refraction import check, refract
from tests.notations.studio import STUDIO, nodes, said

QUERY = "Clean 'take.wav', make the transcribed text shorter, and put it on me.png"
HEAR, FIND = 'var1 = transcribe(audio="take.wav")', 'var1 = find_singer(name="Ada")'


def last(plan, **options):
    result = refract(plan, STUDIO, query=QUERY, **options)
    return result.status, *said(result)[-1][1:]


@pytest.mark.parametrize(
    ("status", "text"),
    [
        ("repaired", "the result of step 1"),
        ("repaired", "<output of step 1>"),
        ("repaired", "output_from_transcribe"),
        ("repaired", "text from the previous step"),
        ("repaired", "transcribed_text"),
        ("repaired", "<transcript>"),
        ("repaired", "$var2$"),
        ("needs_input", "transcribed text"),
        ("needs_input", "PLACEHOLDER"),
        ("needs_input", "<text>"),
    ],
)
def test_a_stand_in_is_wired_on_evidence_and_else_offered(status, text):
    assert last(f'{HEAR}\nvar2 = shorten(text="{text}")') == (status, "$@1.text$")


@pytest.mark.parametrize("text", ["<singer_id>", "the singer id from step 1", "singer_id_from_find_singer"])
def test_a_stand_in_may_name_a_key(text):
    assert last(f'{FIND}\nvar2 = get_parts(singer_id="{text}")') == ("repaired", "$@1.singer_id$")


def test_a_step_with_no_label_gets_one():
    assert last('transcribe(audio="take.wav")\nshorten(txt="the result of step 1")') == ("repaired", "$@1.text$")


def test_prose_within_a_text_is_offered():
    assert last(f'{HEAR}\nReader(prompt="Rate the result of step 1, please")') == ("needs_input", "Rate $@1$, please")


def test_two_steps_may_describe_one_result():
    plan = nodes(("transcribe", "take.wav"), ("shorten", "transcribed text"), ("draw_poster", "transcribed text"))
    assert last(plan) == ("repaired", "$@1.text$")


def test_the_users_own_words_are_a_value():
    plan = f'{HEAR}\nvar2 = post_notice(text="the result of step 1")'
    assert refract(plan, STUDIO, query="Post 'the result of step 1'").status == "valid"


def test_a_refused_wiring_is_asked_for_and_the_text_can_be_insisted_on():
    offered = refract(f'{HEAR}\nvar2 = shorten(text="transcribed text")', STUDIO)
    asked = offered.answer({offered.questions[0].id: False})
    assert [(one.kind, one.path) for one in asked.questions] == [("ask", ("text",))]
    answered = asked.answer({asked.questions[0].id: "transcribed text"})
    assert (answered.runnable, answered.calls[1].arguments) == (True, {"text": "transcribed text"})


def test_a_refused_reference_is_not_made_by_the_search_instead():
    plan = f'{HEAR}\nvar2 = transcribe(audio="me.wav")\nvar3 = shorten(text="$var3$")'
    offered = refract(plan, STUDIO)
    assert offered.status == "needs_input"
    assert offered.answer({offered.questions[0].id: False}).status == "needs_input"


@pytest.mark.parametrize(
    ("expected", "tool", "file"),
    [
        (("repaired", "$@1.audio$"), "transcribe", "cleaned_take.wav"),
        (("needs_input", "$@1.audio$"), "transcribe", "other.wav"),
        (("needs_input", "$@1.audio$"), "delete_take", "cleaned_take.wav"),
        (("valid", "take.wav"), "transcribe", "take.wav"),
    ],
)
def test_a_file_that_nobody_has(expected, tool, file):
    assert last(f'var1 = clean_audio(audio="take.wav")\nvar2 = {tool}(audio="{file}")') == expected


def test_without_the_request_no_file_is_known_to_be_made_up():
    plan = 'var1 = clean_audio(audio="take.wav")\nvar2 = transcribe(audio="cleaned_take.wav")'
    assert refract(plan, STUDIO).status == "valid"


@pytest.mark.parametrize("values", [(), ("",), ("x.wav",)])
def test_a_link_is_the_evidence_for_what_is_lacking(values):
    calls = ("clean_audio", "take.wav"), ("transcribe", *values)
    assert last(nodes(*calls, links=[("clean_audio", "transcribe")])) == ("repaired", "$@1.audio$")
    assert last(nodes(*calls)) == ("needs_input", "$@1.audio$")


def test_a_linked_step_that_is_passed_over_is_offered():
    plan = nodes(("clean_audio", "take.wav"), ("transcribe", "take.wav"), links=[("clean_audio", "transcribe")])
    assert last(plan) == ("needs_input", "$@1.audio$")


@pytest.mark.parametrize(
    ("expected", "calls"),
    [
        (("repaired", "$@2.text$"), [("transcribe", "take.wav"), ("shorten", "<node-0>"), ("draw_poster", "<node-2>")]),
        (("repaired", "$@2.text$"), [("clean_audio", "take.wav"), ("transcribe", "<node-0>"), ("shorten", "<node-0>")]),
        (("needs_input", "$@2$"), [("Look Up", "a"), ("Look Up", "b"), ("Reader", "<node-3>")]),
        (("needs_input", "$@1.audio$"), [("clean_audio", "take.wav"), ("delete_take", "<node-1>")]),
        (("needs_input", "$audio$"), [("draw_poster", "A choir"), ("transcribe", "<node-0>")]),
    ],
)
def test_a_miscounted_reference(expected, calls):
    assert last(nodes(*calls)) == expected


def test_a_text_may_hold_the_number_that_is_wanted():
    assert last('1. Look Up("seats")\n2. divide($1, 2)') == ("repaired", "$@1$", 2)
    assert last('1. count_seats("a")\n2. Look Up("b")\n3. divide($2, 2)') == ("needs_input", "$@1$", 2)


@pytest.mark.parametrize(
    ("expected", "call"),
    [
        (("repaired", "Aula", 30), 'book_hall(30, "Aula")'),
        (("needs_input", "Aula", 30), 'book_hall(hall=30, seats="Aula")'),
        (("repaired", "30", 12), 'book_hall(hall=30, seats="12")'),
        (("needs_input", "Aula", 30), 'book_hall("Aula", 30, "evening")'),
        (("repaired", "Hello", "me.png"), 'add_caption("me.png", "Hello")'),
        (("needs_input", "Hello", "me.png"), nodes(("add_caption", "me.png", "Hello", "red"))),
        (("repaired", 0.75, 1), 'divide(top="3/4", bottom=1)'),
        (("repaired", -2.5, 1), 'divide(top="-5 / 2", bottom=1)'),
        (("needs_input", 1 / 3, 1), 'divide(top="1/3", bottom=1)'),
        (("needs_input", 1, "$top$"), 'divide(top="1/0", bottom=1)'),
        (("needs_input", 1, "$top$"), 'divide(top="03/04", bottom=1)'),
        (("needs_input", "Aula", "$seats$"), 'book_hall(hall="Aula", seats="6/3")'),
    ],
)
def test_order_surplus_and_fractions(expected, call):
    status, *values = last(call)
    assert (status, sorted(map(str, values))) == (expected[0], sorted(map(str, expected[1:])))
    assert "$" in str(values) or tuple(values) == expected[1:]


def test_a_misspelt_tool_and_its_stand_in_are_repaired_together():
    assert last(f'{HEAR}\nvar2 = shorten_(text="<output of step 1>")') == ("repaired", "$@1.text$")
    assert last('var1 = transcirbe(audio="take.wav")\nshorten(text="transcribed_text")') == ("repaired", "$@1.text$")


def test_two_stand_ins_share_out_the_unread_results():
    calls = [("clean_audio", "take.wav")] * 2 + [("transcribe", "<output>")] * 2
    result = refract(nodes(*calls), STUDIO, query=QUERY)
    assert result.status == "needs_input"
    assert {call.arguments["audio"] for call in result.calls[2:]} == {"$var1.audio$", "$var2.audio$"}


def test_the_next_source_is_offered_after_a_refusal_and_as_an_alternative():
    offered = refract(f'{HEAR}\nvar2 = transcribe(audio="me.wav")\nvar3 = shorten(text="PLACEHOLDER")', STUDIO)
    again = offered.answer({offered.questions[0].id: False})
    assert [one.calls[2].arguments["text"] for one in (offered, again)] == ["$var2.text$", "$var1.text$"]
    assert again.status == "needs_input"
    assert offered.alternatives(1)[0].calls == again.calls


def test_a_step_is_moved_up_once_its_own_reference_is_rewired():
    plan = nodes(("clean_audio", "take.wav"), ("shorten", "<node-2>"), ("transcribe", "<node-1>"))
    calls = refract(plan, STUDIO, query=QUERY).calls
    assert [(call.name, *call.arguments.values()) for call in calls[1:]] == [
        ("transcribe", "$var1.audio$"),
        ("shorten", "$var3.text$"),
    ]


def test_a_step_waits_for_a_blocked_one_that_only_comes_first():
    def statuses(**after):
        first = {"id": "a", "tool": "count_seats", "args": {}}
        plan = [first, {"id": "b", "tool": "post_notice", "args": {"text": "Counted"}, **after}]
        return [call.status for call in refract(plan, STUDIO).calls]

    assert statuses(depends_on=["a"]) == ["needs_input", "needs_input"]
    assert statuses(depends_on=[])[1] in ("valid", "repaired")


def test_check_names_the_faults():
    plan = nodes(("transcribe", "me.png"), ("shorten", "output of step 1"))
    assert [(one.step, one.code) for one in check(plan, STUDIO)] == [(0, "wrong-medium"), (1, "stand-in")]
