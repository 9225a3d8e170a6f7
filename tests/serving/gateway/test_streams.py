"""What passes when, and that a stream comes to the same reply however it is cut."""

import json
import re
import threading
from random import Random

import pytest

from refraction import Catalog
from refraction.serving.gateway.stream import Holdback, start_of_call
from refraction.serving.http import EventSplitter, event_field
from tests.serving.gateway.clients import API_ERRORS, HTTP, TOOLS, ask, body_of
from tests.serving.gateway.replies import WIRES, Call, Thought, frame, says
from tests.serving.gateway.upstream import AWAIT_HANG_UP, HANG_UP, PATIENCE, SSE, Raw

RIGHT = Call("get_weather", {"city": "Zürich"})
CALLS = [
    RIGHT,
    RIGHT._replace(name="GetWeather"),
    Call("get_weather", {"citty": "東京", "days": "2"}),
    Call("get_weather", {}),
]
PROSE = ["Let me look. ", "Grüße 🌧\n\n", "a < b, and [1] is {x}.\n", "get ready\n", '{"rain": true} is data.\n']
LEAKS = [
    '<tool_call>{"name": "get_weather", "arguments": {"city": "Zürich"}}</tool_call>',
    "<tool_call>\n<function=get_wether>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
    '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}',
    '{"name": "get_weather", "parameters": {"city": "Oslo"}}',
    '```json\n[{"arguments": {"city": "Oslo"}, "name": "get_weather"}]\n```',
    '[get_weather(city="Oslo"), get_weather(city="Rome")]',
    'Action: get_weather\nAction Input: {"city": "Oslo"}',
    '<tool_call>{"name": "get_weather", "argu',
]
CATALOG = Catalog.load(TOOLS)
WHOLE_CALLS = ("ollama", "gemini")
"""Their streams have one event for a call, and one for the end."""


def any_reply(random):
    parts = [Thought("Will it rain?")] * random.randint(0, 1)
    text = "".join(random.sample(PROSE, random.randint(0, 3)))
    calls = [random.choice(CALLS)._replace(id=f"call_{number}") for number in range(random.randint(0, 2))]
    text += "" if calls or (text and random.random() < 0.3) else random.choice(LEAKS)
    return says(*parts, *filter(None, [text]), *calls, piece=random.choice([1, 2, 5, 500]))


def in_pieces(random, events):
    data = b"".join(events)
    data = data.replace(b"\n", b"\r\n") if random.random() < 0.3 else data
    cuts = sorted(random.sample(range(1, len(data)), random.randint(1, 30)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def test_a_stream_cut_at_any_bytes_comes_to_the_reply_that_is_sent_whole(upstream, start, api):
    gateway, random, endings = start(retries=0), Random(7), set()
    for _ in range(40):
        reply = any_reply(random)
        upstream.play(reply, Raw(in_pieces(random, WIRES[api].events(reply)), 200, SSE))
        whole, streamed = ask(gateway, api, False), ask(gateway, api, True)
        assert streamed[:6] == whole[:6], reply
        endings.add((whole.stop, "Refraction" in whole.text))
    assert len(endings) == 4


def test_a_stream_that_breaks_off_anywhere_gives_an_error_and_no_part_of_a_call(upstream, gateway, api):
    random, events = Random(3), WIRES[api].events(says("Let me look.", RIGHT, piece=40))
    data = b"".join(events)
    # Chat Completions is whole once it has its stop reason, and Messages likewise.
    end = len(b"".join(events[: {"chat": -2, "messages": -1}.get(api)])) - 3
    for cut in [*random.sample(range(end), 12), end]:
        broken = Raw([data[:cut], *random.choice([[HANG_UP], []])], 200, SSE)
        upstream.play(broken, broken)
        sent = HTTP.post(gateway + WIRES[api].path_for(True), json=body_of(api, stream=True)).content
        assert b"get_weather" not in sent
        assert b"call_1" not in sent
        with pytest.raises(API_ERRORS, match=r"upstream|server at"):
            ask(gateway, api, True)


def posted(gateway, api, **options):
    return HTTP.stream("POST", gateway + WIRES[api].path_for(True), json=body_of(api, stream=True, **options))


def read_until(chunks, wanted):
    seen = b""
    while wanted not in seen:
        seen += next(chunks)
    return seen


def with_novelties(api, events):
    novel, place = WIRES[api].framed({"type": "novel.event", "value": 1}), max(len(events) - 3, 1)
    return [events[0], b"\n" if api == "ollama" else b": a comment\n\n", *events[1:place], novel, *events[place:]]


@pytest.mark.parametrize("parts", [["If a <b, [1] or {}."], [Thought("Hm."), "Let me look.", RIGHT], [RIGHT]])
def test_a_valid_stream_passes_byte_for_byte(upstream, gateway, api, parts):
    events = with_novelties(api, WIRES[api].events(says(*parts)))
    upstream.play(Raw(events, 200, SSE))
    with posted(gateway, api) as response:
        assert response.read() == b"".join(events)


def test_an_unknown_event_outlives_a_repair(upstream, gateway, api):
    events = with_novelties(api, WIRES[api].events(says(CALLS[1])))
    upstream.play(Raw(events, 200, SSE))
    with posted(gateway, api) as response:
        lines = (line.removeprefix("data:") for line in response.iter_lines() if not line.startswith("event:"))
        sent = [json.loads(line) for line in lines if "novel.event" in line]
    assert [(event["type"], event["value"]) for event in sent] == [("novel.event", 1)]


@pytest.mark.parametrize("parts", [["Let me look.", RIGHT], [f"Let me look. {LEAKS[0]}"]], ids=["call", "leak"])
def test_text_passes_while_the_call_is_held_and_the_stream_is_kept_alive(upstream, gateway, api, parts, monkeypatch):
    monkeypatch.setattr("refraction.serving.gateway.route.KEEP_ALIVE", 0.05)
    events, go_on = WIRES[api].events(says(*parts, piece=500)), threading.Event()
    place = next(place for place, event in enumerate(events) if "Zürich".encode() in event or b"00fcrich" in event)
    upstream.play(Raw([*events[: place + 1], go_on, *events[place + 1 :]], 200, SSE))
    with posted(gateway, api) as response:
        chunks = response.iter_bytes()
        early = read_until(chunks, b"Let me look.")
        early += read_until(chunks, {"ollama": b" ", "gemini": b""}.get(api, b": keep-alive\n\n"))
        go_on.set()
        assert b"get_weather" not in early
        assert b"get_weather" in b"".join(chunks)


def test_a_client_that_leaves_cancels_the_upstream_request(upstream, gateway, api):
    events = WIRES[api].events(says("Let me look.", RIGHT, piece=500))
    upstream.play(Raw([*events[: -1 if api in WHOLE_CALLS else -4], AWAIT_HANG_UP], 200, SSE))
    with posted(gateway, api) as response:
        read_until(response.iter_bytes(), b"Let me look.")
    assert upstream.was_left.wait(PATIENCE)


def test_the_upstreams_own_error_event_passes_and_the_held_call_does_not(upstream, gateway, api):
    wire, reply = WIRES[api], says("Let me look.", RIGHT)
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    if api == "responses":
        error = {
            "type": "response.failed",
            "response": wire.whole(reply) | {"status": "failed", "error": error["error"]},
        }
    upstream.play(Raw([*wire.events(reply)[: -1 if api in WHOLE_CALLS else -4], wire.framed(error)], 200, SSE))
    with posted(gateway, api) as response:
        sent = response.read()
    assert b"Overloaded" in sent
    assert b"get_weather" not in sent


def test_calls_that_all_have_one_index_are_told_apart(upstream, gateway):
    reply = says(RIGHT, Call("get_weather", {"city": "Rome"}, "call_2"), piece=500)
    events = [event.replace(b'[{"index": 1, ', b'[{"index": 0, ') for event in WIRES["chat"].events(reply)]
    upstream.play(Raw(events, 200, SSE))
    assert ask(gateway, "chat", True).calls == [call[:2] for call in reply.parts]


OSLO, ROME = ("get_weather", '{"city": "Oslo"}'), ("get_weather", '{"city": "Rome"}')


@pytest.mark.parametrize(
    ("deltas", "calls"),
    [
        ([("get_weather", '{"city": '), ("get_weather", '"Oslo"}')], [OSLO]),
        ([("get_weather", "{}"), OSLO], [OSLO]),
        ([OSLO, OSLO], [OSLO]),
        ([OSLO, ROME], [OSLO, ROME]),
    ],
)
@pytest.mark.parametrize("call_id", ["", "call_1"])
def test_the_client_joins_deltas_that_each_have_a_name_as_they_were_judged(upstream, gateway, deltas, calls, call_id):
    first, *_, stop, usage, done = WIRES["chat"].events(says(RIGHT))
    functions = ({"name": name, "arguments": arguments} for name, arguments in deltas)
    parts = ({"tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": one}]} for one in functions)
    chunks = (json.loads(event_field(first, b"data")) | {"choices": [{"index": 0, "delta": part}]} for part in parts)
    upstream.play(Raw([first, *(frame(chunk, named=False) for chunk in chunks), stop, usage, done], 200, SSE))
    # Under one id, the second may be meant to replace the first.
    wanted = [] if call_id and len(calls) > 1 else [(name, json.loads(arguments)) for name, arguments in calls]
    assert ask(gateway, "chat", True).calls == wanted


def test_items_that_have_no_index_are_told_apart(upstream, gateway):
    events = WIRES["responses"].events(says(Thought("Hm."), "Let me look.", CALLS[1]))
    upstream.play(Raw([re.sub(rb', "output_index": \d', b"", event) for event in events], 200, SSE))
    with posted(gateway, "responses") as response:
        *_, last = EventSplitter().feed(sent := response.read())
    assert b"GetWeather" not in sent
    output = json.loads(event_field(last, b"data"))["response"]["output"]
    assert [item.get("name", item["type"]) for item in output] == ["reasoning", "message", "get_weather"]


def test_an_event_with_no_type_is_known_by_its_name(upstream, gateway):
    events = WIRES["messages"].events(says(CALLS[1]))
    upstream.play(Raw([event.replace(b'"type": "content_block_start", ', b"") for event in events], 200, SSE))
    assert ask(gateway, "messages", True).calls == [RIGHT[:2]]


def test_deltas_that_disagree_with_the_judged_call_do_not_get_out(upstream, gateway):
    events = WIRES["responses"].events(says(Call("get_weather", {"city": "Oslo"}), piece=500))
    upstream.play(Raw([one.replace(b"Oslo", b"Rome") if b".delta" in one else one for one in events], 200, SSE))
    with posted(gateway, "responses") as response:
        sent = response.read()
    assert b"Oslo" in sent
    assert b"Rome" not in sent


@pytest.mark.parametrize("label", ["application/json", "application/x-ndjson", "text/plain"])
def test_a_stream_is_judged_whatever_it_is_labelled(upstream, gateway, api, label):
    upstream.play(*(Raw(WIRES[api].events(says(call)), 200, {"content-type": label}) for call in (CALLS[-1], CALLS[1])))
    assert ask(gateway, api, True).calls == [RIGHT[:2]]


def test_a_retry_that_is_answered_whole_still_ends_the_stream(upstream, gateway, api):
    whole = WIRES[api].whole(says(Thought("Hm."), "Again.", RIGHT))
    upstream.play(says(CALLS[-1]), Raw(json.dumps(whole).encode()))
    assert ask(gateway, api, True)[:4] == ("Again.", [RIGHT[:2]], "calls", (10, 5))


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("before", ["", "Let me look.\n"])
def test_no_character_of_a_call_is_clear(before, leak):
    holdback = Holdback(CATALOG)
    for character in before + leak:
        holdback.feed(character)
    assert holdback.clear == len(before) == start_of_call(before + leak, CATALOG)


@pytest.mark.parametrize(
    "text",
    [
        *("Hello", "I", "v1.2 ", "PyTorch", "The get_weather tool takes a city", "Use `<tool_call>` tags.", "One.\n\n"),
        *("Here:\n```python\nimport os\nprint(os.name)\n", '```json\n{"rain": {"mm": 3}} ', "<p>Rain</p> is"),
    ],
)
def test_other_text_is_clear_at_once(text):
    holdback = Holdback(CATALOG)
    holdback.feed(text)
    assert holdback.clear == len(text)
