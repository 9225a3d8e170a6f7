"""Reduces messages to fingerprints, which show where the replies are and whether two lists are one conversation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refraction.messages.conversations import Reply, read_conversation
from refraction.messages.dispatch import CONTEXT_TYPES, ROLES, role_of, unwrap_message
from refraction.messages.events import Prompt, Role, Text, ToolCall, ToolResult
from refraction.messages.fields import fields_of, text_at
from refraction.model.values import Json, canonical
from refraction.offline.logs.forms.form import decoded

_UNIQUE_ID = 16
"""An id this long was drawn at random. Shorter ones, such as `call_0`, come again in every conversation."""


class Fingerprint(NamedTuple):
    """A call, an answer or a user's message, in a form that does not depend on who recorded it."""

    kind: str
    text: str
    """For a call, its id."""
    tool: str = ""
    arguments: Json = None

    @property
    def is_unique(self) -> bool:
        return self.kind == "call" and len(self.text) >= _UNIQUE_ID

    @property
    def identity(self) -> tuple[str, ...]:
        """What is compared. A unique id is enough, since a host may repair a call but keeps its id."""
        if self.kind != "call" or len(self.text) >= _UNIQUE_ID:
            return self.kind, self.text
        return self.kind, self.text, self.tool, canonical(decoded(self.arguments) or {})


def role(message: Json) -> Role:
    """A message's role. Anything that is not told to the model counts as the model's own."""
    try:
        return ROLES[message["role"]]
    except (KeyError, TypeError):
        fields = fields_of(unwrap_message(message))
        if known := role_of(fields):
            return known
        # One with a role that no provider has is not taken for a copy of a reply, so that it is kept and reported.
        return "system" if text_at(fields, "type") in CONTEXT_TYPES else "tool" if fields.get("role") else "model"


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


def fingerprints_backwards(messages: Sequence[Json]) -> Iterator[tuple[int, Fingerprint]]:
    """Yield each fingerprint with the place after its message, newest first.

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
                yield end, Fingerprint("user", text)
        end = start


def reply_fingerprints(reply: Sequence[Json]) -> list[Fingerprint]:
    return [fingerprint for _, fingerprint in _of_reply(reply, 0, len(reply))]


def _of_reply(messages: Sequence[Json], start: int, end: int) -> list[tuple[int, Fingerprint]]:
    fingerprints = [
        (place + 1, fingerprint) for place in range(start, end) for fingerprint in _of_message(messages[place])
    ]
    calls = [one for one in fingerprints if one[1].kind == "call"]
    return [*calls[:-1], (end, calls[-1][1])] if calls else fingerprints


def _of_message(message: Json) -> list[Fingerprint]:
    if (fingerprints := _of_usual_message(message)) is not None:
        return fingerprints
    return [
        Fingerprint("call", str(one.id or ""), str(one.name), one.arguments)
        if isinstance(one, ToolCall)
        else Fingerprint("answer", one.text.strip())
        for one in Reply([unwrap_message(message)]).events
        if isinstance(one, ToolCall) or (isinstance(one, Text) and one.text.strip())
    ]


def _of_usual_message(message: Json) -> list[Fingerprint] | None:
    """The fast path, for a message of Chat Completions or of OpenTelemetry. It gives the same calls, or None."""
    try:
        if calls := message.get("tool_calls"):
            return [
                Fingerprint("call", str(one["id"] or ""), str(one["function"]["name"]), one["function"]["arguments"])
                for one in calls
            ]
        if "parts" not in message:
            text = "function_call" not in message and message["content"].strip()
            return [Fingerprint("answer", text)] if text else None
        fingerprints = []
        for part in message["parts"]:
            if part["type"] == "tool_call":
                fingerprints.append(Fingerprint("call", str(part["id"] or ""), str(part["name"]), part["arguments"]))
            elif part["type"] == "text" and (text := part["content"].strip()):
                fingerprints.append(Fingerprint("answer", text))
        return fingerprints
    except (KeyError, TypeError, AttributeError):
        return None
