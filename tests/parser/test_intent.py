"""Calls that a reply may not mean, and parts of calls that must not be lost."""

import json

import pytest

from refraction import refract

WIPE = 'wipe_cache(only="tmp")'
CALL = {"name": "find_train", "arguments": {"to": "Oslo"}}


def fenced(before, code, after=""):
    return f"{before}\n```\n{code}\n```\n{after}"


@pytest.mark.parametrize(
    "text",
    [
        fenced("This cannot be undone, so please confirm first.", WIPE),
        fenced("", WIPE, 'Reply "yes" to go on.'),
        fenced("Here is what I would do, given the rights:", WIPE),
        fenced("To undo this later:", WIPE),
        fenced("You can do it yourself:", WIPE),
        fenced("I cleared it with:", WIPE),
        f'{WIPE}\nHm, that is off. I meant:\nwipe_cache(only="log")',
        "Available tools:\n- wipe_cache()\n- get_time()",
        f"/*\n{WIPE}\n*/",
        f"<tool_call>{json.dumps(CALL)}</tool_call>\nThe file ends with </think> I believe.",
        json.dumps({"thought": "go", "next": CALL}),
        json.dumps({"type": "find_train", "to": "Oslo"}),
        json.dumps(CALL | {"filter": "direct"}),
        json.dumps(CALL | {"dry_run": True}),
        json.dumps(CALL | {"Seats": 2}),
    ],
)
def test_it_is_read_and_confirmed(outcome, text):
    assert outcome(text).verdict == "unsure"


def test_the_like_of_them_run(outcome):
    assert outcome(fenced("I need to clear it with:", WIPE)).verdict == "likely"
    assert outcome(CALL | {"received_at": 17}).verdict == "clean"


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("ambiguous", '<invoke name="find_train" seats="2"><parameter name="to">Oslo</parameter></invoke>'),
        ("unreadable", "Action: find_train[Oslo]"),
        ("unreadable", "Tool: find_train\nto: Oslo"),
        ("unreadable", 'wipe_cache()\n  .only("tmp")'),
    ],
)
def test_an_argument_outside_the_arguments_blocks_the_call(outcome, code, text):
    assert outcome(text).verdict == code


def test_a_call_through_a_named_server(outcome):
    text = (
        "<use_mcp_tool>\n<server_name>rail</server_name>\n<tool_name>find_train</tool_name>\n"
        '<arguments>{"to": "Oslo"}</arguments>\n</use_mcp_tool>'
    )
    assert outcome(text) == ("safe", ['find_train(to="Oslo")'])


def test_a_call_written_again_after_another_is_kept(outcome):
    again = fenced("Check:", "get_time()")
    assert outcome(again + fenced("Clear:", WIPE) + again) == ("unsure", ["get_time()", WIPE, "get_time()"])
    assert outcome(again + again) == ("likely", ["get_time()"])


def test_a_call_in_an_anthropic_message_with_no_stop_reason_becomes_a_block(catalog):
    text = {"type": "text", "text": f"<tool_call>{json.dumps(CALL)}</tool_call>"}
    (block,) = refract({"type": "message", "role": "assistant", "content": [text]}, catalog).to_native()["content"]
    assert (block["type"], block["input"]) == ("tool_use", {"to": "Oslo"})


def test_a_blocked_packed_call_has_a_name_that_its_provider_takes(catalog):
    uses = {"tool_uses": [{"recipient_name": "functions.find_train", "parameters": {}}]}
    call = {"id": "a", "function": {"name": "multi_tool_use.parallel", "arguments": json.dumps(uses)}}
    native = refract({"role": "assistant", "tool_calls": [call]}, catalog).to_native()
    assert native["tool_calls"][0]["function"]["name"] == "find_train"


@pytest.mark.parametrize("code", ['find_train { to: "Graz" }', 'find_train(to: "Graz")', 'find_train(to="Graz")'])
def test_a_message_that_is_fenced_code_does_not_run_unasked(outcome, code):
    def verdict(language):
        return outcome({"role": "assistant", "content": f"```{language}\n{code}\n```"}).verdict

    assert {verdict(language) for language in ("rust", "go", "swift", "c++", "", "python", "js")} == {"unsure"}
    assert verdict("tool_code") in ("safe", "likely")


def program(code, after=""):
    return {"role": "assistant", "content": f"Here it is:\n```python\nrows = load(1)\n{code}\n```\n{after}"}


def test_a_programs_statements_do_not_count_against_the_limit_on_steps(outcome):
    assert outcome(program("total = add(total, 1)\nsize = 3\n" * 200), steps=2) == ("clean", [])


@pytest.mark.parametrize(
    "code",
    [
        "size = 3\n" * 5,
        'fence = "```"\nsize = 3',
        f'guide = """\n```\n{WIPE}\n```\n"""\nsize = 3',
        "def f(a):\n    g(a)",
    ],
)
def test_the_call_after_a_program_is_read(outcome, code):
    assert outcome(program(code, f"<tool_call>{json.dumps(CALL)}</tool_call>")).lines == ['find_train(to="Oslo")']


@pytest.mark.parametrize(
    "markup", [f"<tool_call>{json.dumps(CALL)}</tool_call>", "<find_train><to>A</to></find_train>"]
)
def test_markup_deep_in_a_program_is_a_quotation(outcome, markup):
    assert outcome(program(f"size = 3\nsize = 4\n{markup}")) == ("quoted-call", [])


def test_a_value_that_a_program_may_have_changed_is_not_passed_on(outcome):
    message = program("seats = 3\nshow(seats)", 'find_train(to="Oslo", seats=seats)')
    message["content"] = f"seats = 2\n{message['content']}"
    assert outcome(message).lines == ['find_train(to="Oslo", seats="seats")']
