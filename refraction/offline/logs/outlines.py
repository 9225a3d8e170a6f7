"""Just enough of a list of messages to tell where its replies are, and whether two lists are one conversation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refraction.messages.conversations import Reply, read_conversation
from refraction.messages.dispatch import CONTEXT_TYPES, ROLES, role_of, unstored
from refraction.messages.events import Prompt, Role, Text, ToolCall
from refraction.messages.fields import fields_of, text_at
from refraction.messages.results import ToolResult
from refraction.model.values import Json, canonical
from refraction.offline.logs.forms.bodies import decoded

_UNIQUE_ID = 16
"""An id this long was drawn at random. Shorter ones, such as `call_0`, come again in every conversation."""


class Mark(NamedTuple):
    """A call, an answer or a user's message, in a form that does not depend on who recorded it."""

    kind: str
    text: str
    """For a call, its id."""
    tool: str = ""
    arguments: str = ""

    @property
    def is_unique(self) -> bool:
        return self.kind == "call" and len(self.text) >= _UNIQUE_ID

    @property
    def identity(self) -> tuple[str, ...]:
        """A host may have repaired a call before it sent it back, but it keeps the id."""
        return self[:2] if self.is_unique else self


def role(message: Json) -> Role:
    """Whatever is not told to the model is its own."""
    try:
        return ROLES[message["role"]]
    except (KeyError, TypeError):
        fields = fields_of(unstored(message))
        return role_of(fields) or ("system" if text_at(fields, "type") in CONTEXT_TYPES else "model")


def last_reply(messages: Sequence[Json]) -> tuple[int, int]:
    """Where the model's last run of messages starts and ends, or two zeros."""
    end = len(messages)
    while end and role(messages[end - 1]) != "model":
        end -= 1
    start = end and end - 1
    while start and role(messages[start - 1]) == "model":
        start -= 1
    return start, end


def instructions_end(messages: Sequence[Json]) -> int:
    end = 0
    while end < len(messages) and role(messages[end]) == "system":
        end += 1
    return end


def opens_with_result(messages: Sequence[Json]) -> bool:
    start = instructions_end(messages)
    return start < len(messages) and role(messages[start]) == "tool"


def result_ids(messages: Sequence[Json]) -> list[str]:
    return [one.id for one in read_conversation(messages) if isinstance(one, ToolResult) and one.id]


def marks_backwards(messages: Sequence[Json]) -> Iterator[tuple[int, Mark]]:
    """Each mark with the place after its message, newest first.

    Instructions, results and the text beside a call are left out, since hosts rewrite those from request to request.
    """
    end = len(messages)
    while end:
        start = end - 1
        if (speaker := role(messages[start])) == "model":
            while start and role(messages[start - 1]) == "model":
                start -= 1
            yield from reversed(_of_reply(messages, start, end))
        elif speaker == "user":
            said = [one.text for one in read_conversation(messages[start:end]) if type(one) is Prompt]
            if text := "\n".join(said).strip():
                yield end, Mark("user", text)
        end = start


def reply_marks(reply: Sequence[Json]) -> list[Mark]:
    return [mark for _, mark in _of_reply(reply, 0, len(reply))]


def _of_reply(messages: Sequence[Json], start: int, end: int) -> list[tuple[int, Mark]]:
    calls, texts = [], []
    for place in range(start, end):
        for event in Reply([unstored(messages[place])]).events:
            if type(event) is ToolCall:
                arguments = canonical(decoded(event.arguments) or {})
                calls.append((place + 1, Mark("call", str(event.id or ""), str(event.name), arguments)))
            elif type(event) is Text and event.text.strip():
                texts.append((place + 1, Mark("answer", event.text.strip())))
    if not calls:
        return texts
    return [*calls[:-1], (end, calls[-1][1])]
