from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from refraction.history.history import read_events
from refraction.messages.conversations import Reply
from refraction.runtime.conversations import MessageReader

CALL = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "Pay."},
    {"role": "assistant", "content": "I will."},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "sent"},
]


def shown(events):
    return [(len(event.parts), event.text) if type(event) is Reply else event.text for event in events]


@given(st.lists(st.tuples(st.sampled_from(["add", "add", "add", "edit", "drop"]), st.integers(0, 11))))
def test_reading_turn_by_turn_gives_what_reading_afresh_does(changes):
    reader, messages = MessageReader(), []
    for change, number in changes:
        if change == "add" or not messages:
            messages.append({**MESSAGES[number % len(MESSAGES)]})
        elif change == "edit":
            messages[number % len(messages)]["content"] += "!"
        else:
            del messages[number % len(messages)]
        assert shown(reader.events(messages)) == shown(read_events(messages))


def test_a_message_is_read_once_until_one_of_its_parts_changes():
    @dataclass
    class Part:
        content: str
        part_kind: str = "user-prompt"

    @dataclass
    class Request:
        parts: list
        kind: str = "request"

    reader, messages = MessageReader(), [Request([Part("Pay Bo.")])]
    (first,) = reader.events(messages)
    assert reader.events([*messages, Request([Part("Now.")])])[0] is first
    reader.events(messages)
    messages[0].parts[0].content = "Pay Al."
    assert shown(reader.events(messages)) == ["Pay Al."]
