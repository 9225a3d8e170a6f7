"""Streams that are no server-sent events, or stricter ones: Ollama's lines, and Gemini's events and JSON array."""

import json
import threading
from random import Random

import pytest

from refraction.messages.api import StreamFormat
from refraction.serving.gateway.wire import framing_of
from tests.serving.gateway.clients import API_ERRORS, HTTP, ask, body_of
from tests.serving.gateway.exchanges import CANCEL, LACKING, MISSPELT, RIGHT, post
from tests.serving.gateway.replies import WIRES, says
from tests.serving.gateway.upstream import HANG_UP, SSE, Raw

GEMINI, OLLAMA = WIRES["gemini"], WIRES["ollama"]
OSLO = {"name": "get_weather", "args": {"city": "Oslo"}}


def array(*chunks):
    """Laid out as Google does."""
    items = [json.dumps(chunk, indent=2).encode() for chunk in chunks]
    return [b"[" + items[0], *(b"\n,\r\n" + item for item in items[1:]), b"\n]"]


def arrayed(reply):
    return Raw(array(*GEMINI.chunks(reply)))


def parts_in(response):
    return [
        part for chunk in response.json() for one in chunk.get("candidates", ()) for part in one["content"]["parts"]
    ]


def post_for_array(gateway, **options):
    return HTTP.post(gateway + GEMINI.array_path, json=body_of("gemini", **options))


def test_an_array_is_cut_into_its_items_wherever_its_bytes_are():
    random = Random(5)
    for _ in range(200):
        items = [{"a": ["".join(random.choices('{}[]",\\\né', k=6)), {"b": {}}]} for _ in range(random.randint(1, 4))]
        data, framing = b"".join(array(*items)), framing_of(StreamFormat.ARRAY)
        splitter, size = framing.splitter(), random.choice([1, 2, 7, 500])
        events = [event for start in range(0, len(data), size) for event in splitter.feed(data[start : start + size])]
        assert [json.loads(framing.data(event)) for event in events] == items
        assert b"".join(events) + splitter.rest == data


@pytest.mark.parametrize("options", [{}, {"tools": []}], ids=["judged", "without tools"])
def test_a_valid_array_passes_byte_for_byte(upstream, gateway, options):
    upstream.play(answer := arrayed(says("Let me look.", RIGHT)))
    assert post_for_array(gateway, **options).content == b"".join(answer.body)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ([says(MISSPELT)], ""),
        ([says("Let me look.", MISSPELT)], "Let me look."),
        ([says("Hm.", LACKING), says("Again.", RIGHT)], "Hm.\n\nAgain."),
        ([says('Hm. <tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>', piece=99)], "Hm. "),
    ],
)
def test_an_array_that_must_change_stays_one(upstream, gateway, script, text):
    upstream.play(*map(arrayed, script))
    parts = parts_in(post_for_array(gateway))
    assert "".join(part.get("text", "") for part in parts) == text
    assert [OSLO.items() <= part["functionCall"].items() for part in parts if "functionCall" in part] == [True]


@pytest.mark.parametrize("before", [[], ["Let me look."]])
@pytest.mark.parametrize("end", [[HANG_UP], [b',{"error": {"code": 503}}]'], [b",{"], [b"]"]])
def test_an_array_that_fails_ends_with_an_error_and_no_call(upstream, gateway, before, end):
    upstream.play(Raw([*array(*GEMINI.chunks(says(*before, RIGHT)))[:-2], *end]))
    response = post_for_array(gateway)
    assert (response.json()[-1]["error"]["code"] in (502, 503), "get_weather" in response.text) == (True, False)


def test_googles_error_within_a_stream_is_bare_json(upstream, gateway):
    error = json.dumps({"error": {"code": 503, "message": "Overloaded"}}, indent=2).encode()
    upstream.play(Raw([*GEMINI.events(says("Let me look.", RIGHT))[:-1], error], 200, SSE))
    with pytest.raises(API_ERRORS, match="Overloaded"):
        ask(gateway, "gemini", True)


@pytest.mark.parametrize("lead", [b"", b": a comment\r"])
def test_a_call_outside_any_data_is_judged_since_googles_client_reads_it(upstream, start, policy, lead):
    events = GEMINI.events(says("Let me look.", CANCEL))
    upstream.play(Raw([*events[:-2], lead + events[-2].removeprefix(b"data: "), events[-1]], 200, SSE))
    assert ask(start(policy=policy), "gemini", True).calls == [("get_order", CANCEL.arguments)]


def test_a_line_after_ollamas_last_is_dropped(upstream, gateway):
    upstream.play(Raw([*OLLAMA.events(says("Hello.")), OLLAMA.events(says(CANCEL))[0]]))
    assert ask(gateway, "ollama", True)[:2] == ("Hello.", [])


@pytest.mark.parametrize("api", ["ollama", "gemini"])
def test_clients_read_a_stream_that_was_kept_alive(upstream, gateway, api, monkeypatch):
    monkeypatch.setattr("refraction.serving.gateway.route.KEEP_ALIVE", 0.01)
    events, go_on = WIRES[api].events(says("Let me look.", MISSPELT)), threading.Event()
    upstream.play(Raw([*events[:-1], go_on, events[-1]], 200, {"content-type": WIRES[api].media_type}))
    threading.Timer(0.15, go_on.set).start()
    assert ask(gateway, api, True)[:2] == ("Let me look.", [RIGHT[:2]])


@pytest.mark.parametrize("tools", [{}, {"tools": []}], ids=["judged", "watched"])
def test_ollama_streams_unless_it_is_told_not_to(upstream, start, tools):
    events, go_on = OLLAMA.events(says("It will rain.", piece=99)), threading.Event()
    upstream.play(Raw([events[0], go_on, *events[1:]]))
    body = {key: value for key, value in body_of("ollama", **tools).items() if key != "stream"}
    with HTTP.stream("POST", start() + OLLAMA.path, json=body) as response:
        lines = response.iter_lines()
        assert json.loads(next(lines))["message"]["content"] == "It will rain."
        go_on.set()
        assert json.loads(next(lines))["done"]


def test_a_stream_in_another_layout_delivers_nothing(upstream, gateway):
    upstream.play(arrayed(says(CANCEL)), *[Raw(GEMINI.events(says(CANCEL)), 200, SSE)] * 2)
    answers = post(gateway, "gemini", stream=True), post_for_array(gateway), post(gateway, "ollama", stream=True)
    assert [("cancel_order" in one.text, "error" in one.text) for one in answers] == [(False, True)] * 3
