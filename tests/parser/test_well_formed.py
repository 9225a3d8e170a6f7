import json
from decimal import Decimal
from random import Random

import pytest

from refraction import Limits
from refraction.messages import replies
from refraction.parser import parse, sources
from refraction.parser.sources import read_plain_calls, read_usual_calls

NAMES = ["find_train"] * 6 + [
    "get_time",
    "find_trian",
    "get_timeget_time",
    "find_train(to='A')",
    "",
    "parallel",
    "é",
    3,
]
TEXTS = [
    *['{"to": "Graz"}'] * 8,
    *("{}", "", ' {"to": 1}', '{"to": 1} ', '{"to": 1', '{"to": 1}}', '{"to": 1}{"to": 1}', "{'to': 1}", "{to: 1}"),
    *('{"to": 1, "to": 2}', '{\\"to\\": 1}', '{"to": NaN}', '{"to": "\\ud800"}', '{"to": "é"}', '{"to": "{{a.id}}"}'),
    *(
        '{"tool_uses": [{"name": "get_time"}]}',
        '{"via": [[[[1]]]]}',
        '{"seats": 2}',
        '{"to": "a.b"}',
        {"to": "A"},
        None,
    ),
    json.dumps({"to": "x" * 300}),
]
IN_MESSAGES = [
    {"finish_reason": "tool_calls"},
    *[{}] * 8,
    *({"content": None, "refusal": None, "annotations": []}, {"content": ""}, {"role": "user"}, {"delta": None}),
    *({"content": '<tool_call>{"name": "get_time"}</tool_call>'}, {"finish_reason": "length"}, {"name": "get_time"}),
]
IN_CHOICES = [{}, {}, {"delta": {}}, *({"finish_reason": one} for one in ("stop", "length", "error", None, []))]
IN_ENTRIES = [*[{}] * 12, {"index": 0}, {"id": ""}, {"id": 7}, {"id": "é"}, {"type": "custom"}, {"label": "var1"}]
OBJECTS = [
    *[{"to": "Graz"}] * 4,
    *({}, {"to": "{{a.id}}"}, {"to": "$a.id$"}, {"via": [[[[1]]]]}, {"to": "x" * 300}, {"to": "\ud800"}),
    *({"tool_uses": [{"name": "get_time"}]}, {"name": "get_time", "arguments": {}}, {"to": "A</tool_call>"}),
]
IN_OTHER_CALLS = [{"status": "incomplete"}, {"status": "completed"}, {"namespace": "trains"}, {"seats": 2}]


def message(random):
    entries = [
        {
            "id": random.choice("abc"),
            "type": "function",
            "function": {"name": random.choice(NAMES), "arguments": random.choice(TEXTS)}
            | random.choice([*[{}] * 9, {"seats": 2}]),
        }
        | random.choice(IN_ENTRIES)
        for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3]))
    ]
    whole = {"role": "assistant", "tool_calls": entries} | random.choice(IN_MESSAGES)
    if random.random() < 0.4:
        choice = {"index": 0, "message": whole, "finish_reason": "tool_calls"} | random.choice(IN_CHOICES)
        whole = {"id": "r", "object": "chat.completion", "choices": [choice] * random.choice([1, 1, 1, 2])}
        whole |= random.choice([{}, {}, {"usage": {"total_tokens": 9}}, {"status": "failed"}, {"object": "response"}])
    return random.choice([whole, [whole]])


def other_message(random):
    """A reply of Responses, Anthropic, Ollama or Gemini."""
    form, entries = random.choice(["function_call", "tool_use", "function", "functionCall"]), []
    for _ in range(random.choice([1, 1, 1, 1, 2])):
        arguments = random.choice([*TEXTS, *OBJECTS * 2])
        key = random.choice([*[{"tool_use": "input", "functionCall": "args"}.get(form, "arguments")] * 9, "input"])
        call = {"name": random.choice(NAMES), key: arguments} | random.choice([{}, {"id": "a"}, {"call_id": "b"}])
        call |= random.choice([*[{}] * 12, *IN_ENTRIES[12:], *IN_OTHER_CALLS])
        entry = {"type": form} | call if form in ("function_call", "tool_use") else {form: call}
        entries.append(entry | random.choice([*IN_ENTRIES, {"thoughtSignature": "x"}, {"arguments": "{}"}]))
    reason = random.choice(["stop", "stop", "stop", "max_tokens"])
    return {
        "function_call": {"object": "response", "output": entries, "status": reason.replace("stop", "completed")},
        "tool_use": {"type": "message", "role": "assistant", "content": entries, "stop_reason": reason},
        "function": {"message": {"role": "assistant", "tool_calls": entries}, "done": True, "done_reason": reason},
        "functionCall": {"candidates": [{"content": {"role": "model", "parts": entries}, "finishReason": reason}]},
    }[form]


def test_the_fast_path_gives_the_events_that_the_general_reader_does():
    random, direct_readings = Random(0), 0
    for source in (message(random) for _ in range(5000)):
        events = replies.read_reply(source, 100)
        assert events == replies._ReplyReader(100).read(source), source
        direct_readings += any(getattr(event, "form", None) is replies.USUAL_FORM for event in events)
    assert direct_readings > 500


@pytest.mark.parametrize("message", [message, other_message])
def test_a_message_is_read_as_the_general_reader_reads_it(catalog, monkeypatch, message):
    monkeypatch.setattr(sources, "read_usual_calls", lambda *_: None)
    random, direct_readings = Random(0), 0
    for _ in range(5000):
        source, limits = message(random), random.choice([Limits(), Limits(steps=2, depth=4, input_bytes=200)])
        if direct := read_usual_calls(source, replies.read_reply(source, 100), catalog, limits):
            general = parse(source, catalog, limits)
            assert (direct, direct.origin, direct.notation) == (general, general.origin, general.notation), source
            direct_readings += 1
    assert direct_readings > 200


@pytest.mark.parametrize("value", ["Graz", 3, None, ("Graz",), {"city": "Graz"}, Decimal("1.5")])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_plain_call_is_kept_as_it_was_given(catalog, value, is_listed):
    call = {"label": "a", "arguments": {"to": value}, "name": "find_train"}
    source = [call] if is_listed else call
    given, origin = repr(source), read_plain_calls(source, catalog, Limits()).origin
    for copy in (source, origin.source()):
        (copy[0] if is_listed else copy)["arguments"].clear()
    assert repr(origin.source()) == given
