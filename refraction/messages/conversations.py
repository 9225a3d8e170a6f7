"""Reads what came before a reply: a list of messages, or the request that holds one."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from refraction.errors import HistoryError
from refraction.messages import dispatch
from refraction.messages.dispatch import CONTEXT_TYPES, ROLES, as_part, read_part, speaker_of
from refraction.messages.events import Event, Gap, Item, OpaqueCall, Prompt, Site, Text, ToolChange, ToolResult
from refraction.messages.fields import Fields, field_at, fields_of, items_of, text_at
from refraction.messages.parts import Part, kind_of
from refraction.messages.provider import KeyKind
from refraction.messages.providers import PROVIDERS, USUAL
from refraction.messages.replies import CALL_LISTS, CHOICE_LISTS, read_reply
from refraction.model.values import Json, show_value

HISTORY_KEYS = {one.history_key: one for one in (USUAL, *PROVIDERS.values()) if one.history_key}
"""The keys under which a request may hold its conversation."""
_ATTACHMENTS = dispatch.keys_of_kind(KeyKind.ATTACHMENTS)
_BESIDE_CONTENT = frozenset({"instructions", "tools", *_ATTACHMENTS})
"""The keys under which a prompt tells the model more than its content."""
_INPUT_EVENTS = (Prompt, ToolResult, ToolChange, Gap)
_RESPONSE_KEYS = (*CHOICE_LISTS, "message", "output", "parts")
_REPLY_KEYS = frozenset({"role", "content", *CHOICE_LISTS, *CALL_LISTS})
_OPENERS, _TOOL_LISTERS = dispatch.overriding("opening"), dispatch.overriding("listed_tools")


class Reply:
    """The model's messages or items that follow each other with no prompt or result between them.

    They are read on demand, because most replies of a history are never looked at.
    """

    time: float | None = None
    """When the model wrote it, in seconds since 1970, where a log says so."""

    _events: list[Event] | None = None

    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts

    @property
    def events(self) -> list[Event]:
        if self._events is None:
            self._events = self.read()
        return self._events

    @events.setter
    def events(self, events: list[Event]) -> None:
        self._events = events

    def read(self) -> list[Event]:
        """Return the events without keeping them, for a single pass over a long history."""
        return read_reply(self.parts, sys.maxsize) if self._events is None else self._events

    @property
    def text(self) -> str:
        """What the model said, without its reasoning."""
        said = (one.text if isinstance(one, Text) else one.node for one in self.events if isinstance(one, Text | Item))
        return "\n".join(text for text in said if text and isinstance(text, str))

    @property
    def hosted(self) -> list[Any]:
        """The blocks about tools that the provider ran, and any result that stands among the reply's parts."""
        blocks = [field_at(self.parts, one.path) for one in self.events if type(one) is OpaqueCall]
        return blocks + [one.fields for one in self.events if type(one) is ToolResult]


Turn: TypeAlias = Prompt | Reply | ToolResult | ToolChange | Gap


def read_conversation(
    messages: Iterable[Any], result: type[ToolResult] = ToolResult, *, strict: bool = False
) -> list[Turn]:
    """Read a list of messages into events. `result` is the class to use for tool results.

    An item that is no message counts as the model's own, or with `strict` raises `HistoryError`. Every check runs this
    over the whole history, so each branch first tests for the usual plain dicts by their exact types.
    """
    found: list[Turn] = []
    for number, message in enumerate(messages):
        fields, speaker = message, message.get("role") if type(message) is dict else None
        if speaker is None and type(message) is dict and "call_id" in message and type(message.get("type")) is str:
            speaker = message["type"]  # a call or a result in the form of Responses
        elif type(speaker) is not str or speaker not in ROLES:
            message = dispatch.unwrap_message(message)
            fields = fields_of(message)
            speaker = speaker_of(fields)
        role, content = ROLES.get(speaker), fields.get("content")
        if role == "tool":
            if type(content) is str or "output" in fields:
                found.append(result(fields))
            else:
                found += (result(one.fields) for one in _results_in(_with_content(fields)))
        elif role == "user" or role == "system":
            if type(content) is str and (len(fields) == 2 or (content and _BESIDE_CONTENT.isdisjoint(fields))):
                found.append(Prompt(role, content))
            elif type(content) is list and all(type(one) is dict and "tool_use_id" in one for one in content):
                found += map(result, content)
            elif len(fields) == 2 and (text := _only_text(content or fields.get("parts"))):
                found.append(Prompt(role, text))
            elif len(fields) == 2 and (results := _only_results(fields.get("parts"))):
                found += [result(one.fields) for one in results]
            elif strict and isinstance(content, int | float):
                raise HistoryError(f"messages[{number}] has a content that is neither text nor a list of blocks")
            else:
                fields = _with_content(fields)
                told = _context(fields) if kind_of(fields) in CONTEXT_TYPES else _read_prompt(role, fields)
                found += (result(one.fields) if isinstance(one, ToolResult) else one for one in told)
        elif role is None and (speaker or kind_of(fields)) in CONTEXT_TYPES:
            found += _context(fields)
        else:
            is_unusual = (role is None and "call_id" not in fields) or type(fields.get("tool_calls") or []) is not list
            if strict and is_unusual:
                _check_reply(message, fields, number)
            if type(content) is list:
                for block in content:
                    kind = block.get("type") if type(block) is dict else kind_of(fields_of(block))
                    if type(kind) is str and kind in CONTEXT_TYPES:
                        found += _context(block)
            if found and type(found[-1]) is Reply:
                found[-1].parts.append(message)
            else:
                found.append(Reply([message]))
    return found


def open_request(request: Fields, key: str | None = None) -> tuple[Any, list[Turn]]:
    """Return a request's messages (or None), and the events of what else it tells the model.

    `key` says where the messages are, if that is known.
    """
    opening = opening_of(request)
    key = key or next((key for key in HISTORY_KEYS if request.get(key) is not None), "")
    listed = request.get(key)
    if isinstance(listed, str):
        return [{"role": "user", "content": listed}], opening
    return HISTORY_KEYS.get(key, USUAL).turns(listed), opening


def opening_of(request: Fields) -> list[Turn]:
    """Return the events of what a request tells the model beside its messages, such as its instructions."""
    return _turns(event for provider in _OPENERS for event in provider.opening(request))


def listed_tools(request: Fields) -> Any:
    """Return the specifications of the tools that a request lists, or None."""
    return next(filter(None, (provider.listed_tools(request) for provider in _TOOL_LISTERS)), None)


def is_request(data: Any) -> bool:
    return isinstance(data, dict) and "type" not in data and any(key in data for key in HISTORY_KEYS)


def is_conversation(items: Json) -> bool:
    messages = (item for item in items if isinstance(item, dict)) if isinstance(items, list) else ()
    return any("role" in one or "parts" in one or speaker_of(dispatch.unwrap_message(one)) for one in messages)


def is_reply(data: Json) -> bool:
    """Whether this is a provider's message, response or call."""
    if not isinstance(data, Mapping):
        return False
    if not _REPLY_KEYS.isdisjoint(data) or dispatch.provider_of(data, speaker_of(data)):
        return True
    return (form := dispatch.form_of(data)) is not None and form.provider != "plain"


def _turns(events: Iterable[Event] | None) -> list[Turn]:
    return [event for event in events or () if isinstance(event, _INPUT_EVENTS)]


def _context(node: Any) -> list[Turn]:
    return _turns(read_part(as_part(node)))


def _check_reply(message: Any, fields: Fields, number: int) -> None:
    """Raise `HistoryError` if this is no message. An unknown type passes, because it may be a newer one."""
    if not isinstance(fields.get("tool_calls") or [], list | tuple):
        fault = "has `tool_calls` that are not a list"
    elif (role := fields.get("role")) is not None and dispatch.role_of(fields) is None:
        fault = f"has the role {show_value(role)}, which no provider has"
    elif not fields:
        fault = f"is {show_value(message)}, not a message with a role"
    elif role is None and not (text_at(fields, "type") or _is_response(fields)):
        fault = "has neither a role nor a type"
    else:
        return
    raise HistoryError(f"messages[{number}] {fault}")


def _is_response(fields: Fields) -> bool:
    return any(key in fields for key in _RESPONSE_KEYS) or dispatch.provider_of(fields, "") is not None


def _with_content(message: Fields) -> Fields:
    """Unwrap a message whose role is known, but which may keep its content under a provider's own key."""
    return message if "content" in message else fields_of(dispatch.unwrap_message(dict(message)))


def _blocks(message: Fields) -> Iterable[Any]:
    content = message.get("content") or message.get("parts")
    return items_of(content) or ([content] if content else [])


def _only_text(blocks: Any) -> str:
    """Return the text of a content that is one plain block of text, or ""."""
    block = blocks[0] if type(blocks) is list and len(blocks) == 1 else None
    return block["text"] if type(block) is dict and type(block.get("text")) is str else ""


def _only_results(blocks: Any) -> list[ToolResult]:
    """Return the result of a content that is one block and holds nothing else."""
    block = blocks[0] if type(blocks) is list and len(blocks) == 1 else None
    events = read_part(Part(block, block, "", Site())) if type(block) is dict and len(block) == 1 else None
    return [events[0]] if events and len(events) == 1 and type(events[0]) is ToolResult else []


def _results_in(message: Fields) -> list[ToolResult]:
    """Return the results that a tool's message holds as blocks, or else the message as one result."""
    events = (event for block in _blocks(message) for event in read_part(as_part(block)) or ())
    return [event for event in events if type(event) is ToolResult] or [ToolResult(message)]


def _read_prompt(role: str, message: Fields) -> Iterator[Turn]:
    """Read a message of the user or the system. Results come first, so that they follow their calls."""
    others: list[Turn] = [Gap(block=attached) for attached in map(message.get, _ATTACHMENTS) if attached]
    if role == "system" and (tools := items_of(message.get("tools"))):  # as Kimi's API adds them
        others.append(ToolChange(defined=tuple(tools)))
    if isinstance(instructions := message.get("instructions"), str):
        others.append(Prompt("system", instructions))
    texts = []
    for block in _blocks(message):
        part = as_part(block)
        kind = part.kind or text_at(part.fields, "kind")
        text = block if isinstance(block, str) else part.fields.get("text")
        if text is None and kind == "text":  # OpenTelemetry's
            text = part.fields.get("content")
        if isinstance(text, str):
            texts.append(text)
        elif ROLES.get(kind) in ("user", "system"):  # Pydantic AI's parts have roles of their own
            others += _read_prompt(ROLES[kind], part.fields)
        elif (events := read_part(part if kind == part.kind else part._replace(kind=kind))) is None or len(
            turns := _turns(events)
        ) < len(events):
            others.append(Gap(block=block))
        else:
            yield from (turn for turn in turns if type(turn) is ToolResult)
            others += (turn for turn in turns if type(turn) is not ToolResult)
    yield from others
    if text := "\n".join(filter(None, texts)):
        yield Prompt(role, text)
