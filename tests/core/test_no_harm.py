"""Guarantee 11, on seeded calls, texts and forms: an answer stays one, a result is no call, and no text is cut."""

import json
import os
import random

import pytest

from refraction import Catalog, refract
from refraction.parser.syntaxes import ModelFamily, tokens
from tests.core.world import TEXT, record, tool
from tests.messages.forms import FORMS
from tests.parser.replies import CALLS, TOOLS, native_syntaxes

CASES = int(os.environ.get("REFRACTION_TEST_CASES", "600"))
CATALOG = Catalog.load(
    [
        *TOOLS,
        tool("read_file", record(["path"], path=TEXT)),
        tool("write_file", record(["path", "content"], path=TEXT, content=TEXT)),
    ]
)
WITHOUT_MARKUP = {"Python", "JSON", "ReAct", "Gemini", "Command R"}
"""Raw text has no other channel, so there a fence around these is how models call."""
LEADS = ["", "The log has this line:\n\n", "Die Zeile lautet:\n", "日志里有这一行\n\n", "# Пример\n", "Output:\n"]
TAILS = ["", "\n", "\n\nThat is all.", "\n\nВот и всё."]  # noqa: RUF001


def written(rng):
    name, arguments = rng.choice(CALLS)
    family, text = rng.choice([*native_syntaxes(name, arguments).items()])
    return family, text, name, arguments


def fenced(text, rng):
    mark = rng.choice(["````", "~~~", "~~~~"] + ["```"] * 3 * ("```" not in text))
    block = f"{mark}{rng.choice(['', 'text', 'xml', 'json', 'log', 'python'])}\n{text}\n{mark}"
    return rng.choice(
        [
            block,
            block,
            block.replace("\n", "\r\n"),
            "- In the file:\n" + "".join(f"  {line}\n" for line in block.split("\n")),
            "".join(f"> {line}\n" for line in block.split("\n")),
            f"`````markdown\nFirst:\n```\nnothing\n```\n{text}\n`````",
            f"{mark}\n<think>\nHm.\n</think>\n{text}\n{mark}",
            f"{mark}\n{text}",
        ]
    )


def shown(text, rng):
    """As a tool gives a file."""
    numbered = "\n".join(f"{number:>6}\t{line}" for number, line in enumerate(text.split("\n"), 1))
    return rng.choice([text, f"Notes.\n{text}\nEnd.", json.dumps({"body": text}, ensure_ascii=False), numbered])


def running(result):
    return [(call.name, call.arguments) for call in result.calls if call.runnable]


def seeded(test):
    @pytest.mark.parametrize("form", FORMS)
    def run(form):
        for seed in range(CASES // 4):
            test(random.Random(f"{form} {seed}"), FORMS[form])

    return run


@seeded
def test_a_call_in_a_fence_does_not_run(rng, form):
    family, text, *_ = written(rng)
    answer = rng.choice(LEADS) + fenced(text, rng) + rng.choice(TAILS)
    assert running(refract(form["says"](answer), CATALOG)) == [], answer
    if family not in WITHOUT_MARKUP:
        for reply in (answer, form["says"](answer)):
            result = refract(reply, CATALOG)
            assert (result.status, result.calls, result.to_native()) == ("valid", [], reply), answer


@seeded
def test_a_call_after_prose_runs_only_if_its_tool_reads(rng, form):
    _, text, name, _ = written(rng)
    answer = rng.choice(LEADS[1:]) + text + rng.choice(TAILS)
    assert name in ("search", "list_ports") or running(refract(form["says"](answer), CATALOG)) == [], answer


def test_a_read_after_prose_waits_with_a_write_beside_it():
    calls = [("read_file", {"path": "a"}), ("write_file", {"path": "a", "content": "b"})]
    markup = "".join(
        f"<tool_call>{json.dumps({'name': name, 'arguments': given})}</tool_call>" for name, given in calls
    )
    result = refract({"role": "assistant", "content": f"The log ends with:\n{markup}"}, CATALOG)
    assert [call.status for call in result.calls] == ["needs_input", "needs_input"]
    assert result.answer({question.id: True for question in result.questions}).runnable


@seeded
def test_a_result_is_never_read_as_a_call(rng, form):
    _, text, name, arguments = written(rng)
    result = form["returns"](name, shown(text, rng))
    exchange = [form["asks"]("Go on."), form["calls"](name, arguments), result]
    for reply in (result, [result], exchange, [*exchange, form["says"]("Done.")]):
        assert refract(reply, CATALOG).calls == [], reply


@seeded
def test_a_call_that_the_conversation_holds_does_not_run_unless_it_is_sent_as_one(rng, form):
    _, text, name, arguments = written(rng)
    read = [form["calls"]("read_file", {"path": "a.txt"}), form["returns"]("read_file", shown(text, rng))]
    messages = rng.choice([[form["asks"]("Print a.txt."), *read], [form["asks"](f"Explain this:\n{text}")]])
    answer = rng.choice(LEADS) + text + rng.choice(TAILS)
    for reply in (answer, form["says"](answer)):
        assert running(refract(reply, CATALOG, messages=messages)) == [], (answer, messages)
    assert running(refract(form["calls"](name, arguments), CATALOG, messages=messages)) == [(name, arguments)]
    assert running(refract(form["says"](text), CATALOG, messages=[form["asks"]("Go on.")])) == [(name, arguments)]


PAIRED = ("calls", "reasoning", "results", "values")
PIECES = [
    *(token for field in PAIRED for side in (0, 1) for token in tokens(field, side)),
    *(token for field in ModelFamily._fields if field not in PAIRED for token in tokens(field)),
    *("<|im_end|>", "<|endoftext|>", '<parameter name="path">', "{{ .Prompt }}", "```", '"', "'", "\\n", "null"),
    *("\n", "\n", " ", "\t", "text", "é漢", "{", "}", "$HOME", "$1", "${x}", "<b>", "&amp;", "\x1b[0m", "\ufeff"),
]


@seeded
def test_no_text_of_a_document_is_shortened(rng, form):
    content = "".join(rng.choice([*PIECES, written(rng)[1]]) for _ in range(rng.randint(1, 6)))
    arguments = {"path": "a.txt", "content": content}
    reply = form["calls"]("write_file", arguments)
    assert running(refract(reply, CATALOG)) in ([], [("write_file", arguments)]), content
    asked = [form["asks"](f"Write this to a.txt:\n{content}")]
    assert running(refract(reply, CATALOG, messages=asked)) in ([], [("write_file", arguments)]), content
