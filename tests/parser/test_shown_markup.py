"""Markup that a text only shows, and its neighbours that are calls."""

import html
import json
import textwrap

import pytest

from refraction import Catalog, refract
from tests.core.world import TEXT, record, tool

CATALOG = Catalog.load([tool(name, record(["name"], name=TEXT)) for name in ("sink_boat", "get_boat")])
SINK = '<tool_call>{"name": "sink_boat", "arguments": {"name": "M\u00f6we \U0001f6a4"}}</tool_call>'
LOOK = SINK.replace("sink_boat", "get_boat")
TALL = "<function=sink_boat>\n<parameter=name>\n5 Gulls\n</parameter>\n</function>"


def says(*texts):
    return {"role": "assistant", "content": [{"type": "text", "text": text} for text in texts]}


def after(result):
    call = {"type": "tool_use", "id": "t1", "name": "get_boat", "input": {"name": "Tern"}}
    answer = {"role": "tool", "tool_call_id": "t1", "content": result}
    return [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": [call]}, answer]


def running(reply, **options):
    return [call.name for call in refract(reply, CATALOG, **options).calls if call.runnable]


@pytest.mark.parametrize(
    "setting",
    [
        "`{}`",
        "Die Zeile: `` {} ``",
        "Log:\n> {}",
        "| Qwen | {} |",
        "<pre>\n{}\n</pre>",
        "So: <code class='x'>{}</code>",
    ],
)
def test_markup_that_is_set_off_is_confirmed(setting):
    assert refract(setting.format(SINK), CATALOG).status == "needs_input"
    assert refract(says(setting.format(LOOK)), CATALOG).status == "needs_input"


@pytest.mark.parametrize(
    "lead",
    [
        "I use `this` now. ",
        "It`s time. ",
        "> Sink it.\n",
        "<code>x</code>\n",
        "The file has a stray ``` in it.\n",
        "It fails at\n  f(x)\n  ~~~^^^\n",
        "I saw\n```sh\nls\n```",
    ],
)
def test_what_only_looks_like_an_open_quotation_hides_no_call(lead):
    assert running(lead + SINK) == ["sink_boat"]


@pytest.mark.parametrize("lead", ["Use ``` for a fence:", "It opens with <tool_call>"])
def test_a_mention_does_not_undo_the_fence_after_it(lead):
    result = refract(f"{lead}\n```\n{SINK}\n```", CATALOG)
    assert (result.status, result.calls) == ("valid", [])


def test_a_fence_that_the_reasoning_left_open_loses_no_call():
    assert refract(f"Perhaps\n```py\nx\n</think>\n{SINK}", CATALOG).status == "needs_input"


def test_the_blocks_of_a_message_are_one_text():
    result = refract(says("```\n", SINK, "\n```"), CATALOG)
    assert (result.status, result.calls) == ("valid", [])
    assert running(says("Let me look.", LOOK)) == ["get_boat"]
    assert running(says("Let me see to it.", SINK)) == running(says(LOOK, "is the form.")) == []
    assert running(says(SINK, LOOK)) == ["sink_boat", "get_boat"]


@pytest.mark.parametrize(
    "shown",
    [
        json.dumps,
        html.escape,
        lambda text: json.dumps(json.dumps({"body": text})),
        lambda text: json.dumps(text).replace("<", "\\u003c"),
        lambda text: json.dumps(text.split("\n")),
        lambda text: '7,"{}"'.format(text.replace('"', '""')),
        lambda text: textwrap.indent(text, "+"),
        lambda text: textwrap.indent(text, "10:02:11 INFO "),
        lambda text: "\n".join(f"logs/a.txt:{number}:{line}" for number, line in enumerate(text.split("\n"), 8)),
    ],
)
def test_a_copy_is_a_quotation_in_whatever_layout_it_was_shown(shown):
    for markup in (SINK, TALL):
        assert running(says(markup), messages=after(shown(markup))) == []
    for other in ("15 Gulls", "Old 5 Gulls", "5 Gulls II"):
        assert running(says(TALL), messages=after(shown(TALL.replace("5 Gulls", other)))) == ["sink_boat"]


HOSTED = {"type": "mcp_tool_result", "tool_use_id": "m1", "content": [{"type": "text", "text": SINK}]}


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": SINK}}]},
        {"role": "assistant", "content": [HOSTED]},
        {"type": "shell_call_output", "call_id": "s1", "output": [{"stdout": SINK}]},
        {"type": "function_result", "call_id": "s1", "name": "get_boat", "result": SINK},
        {"parts": [{"functionResponse": {"name": "get_boat", "response": {"log": SINK}}}]},
        {"role": "TOOL", "tool_results": [{"outputs": [{"log": SINK}]}]},
    ],
)
def test_all_that_the_model_was_shown_can_be_quoted(message):
    assert running(says(SINK), messages=[{"role": "user", "content": "Show it."}, message]) == []


def test_markup_beside_a_hosted_tool_may_be_its_result():
    reply = {"role": "assistant", "content": [HOSTED, {"type": "text", "text": SINK}]}
    assert refract(reply, CATALOG).status == "needs_input"
