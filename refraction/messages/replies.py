"""Reads what the model has just written: calls, a message, a whole response, or the last turn of a conversation."""

from collections.abc import Sequence
from typing import Any

from refraction.messages import dispatch
from refraction.messages.dispatch import ENDINGS, KEYS, ROLES, as_part, keys_of_kind, read_call, read_part, speaker_of
from refraction.messages.events import Event, Extra, Flaw, Form, Item, Reasoning, Site, Stop, Text, ToolCall
from refraction.messages.fields import Fields, fields_of, items_of, text_at
from refraction.messages.parts import Part, texts_in
from refraction.messages.provider import KeyKind
from refraction.messages.providers import PROVIDERS, USUAL
from refraction.model.values import Path

CALL_LISTS = keys_of_kind(KeyKind.CALLS)
PLAN_LISTS = ("steps", "plan", "actions", "sequence")
CHOICE_LISTS = keys_of_kind(KeyKind.CHOICES)
# A provider may declare a key that is listed here too, and it must still be read once.
_CONTENTS = tuple(dict.fromkeys((*CHOICE_LISTS, "message", "messages", "output", "content", "parts")))
_LISTS = tuple(dict.fromkeys((*CALL_LISTS, *PLAN_LISTS)))
CONTAINER_KEYS = frozenset((*_LISTS, *_CONTENTS))
_LONE_CALLS = {key: one.name for one in PROVIDERS.values() for key in one.keys if one.keys[key] is KeyKind.ONE_CALL}
_STOP_KEYS = sorted(keys_of_kind(KeyKind.STOP_REASON), key=lambda key: key not in USUAL.keys)
_METADATA_KEYS, _REASONING_KEYS = keys_of_kind(KeyKind.METADATA), keys_of_kind(KeyKind.REASONING)
_EXPLAINED = frozenset(
    (*CONTAINER_KEYS, "role", *(key for key in KEYS if KEYS[key] not in (KeyKind.METADATA, KeyKind.ATTACHMENTS)))
)
_TEXT_TYPES = ("", "text", "output_text")
_CALL_TYPES = ("", "function", "tool-call")
"""A block of one of these types is a call if it names a tool."""
_MAX_DEPTH = 12

USUAL_FORM = Form(USUAL.name, ("function", "name"), ("function", "arguments"), ("id",))
_RESPONSE_KEYS = frozenset(
    {"choices", "id", "object", "created", "model", "usage", "system_fingerprint", "service_tier"}
)
_CHOICE_KEYS = frozenset({"message", "finish_reason", "index", "logprobs"})
_MESSAGE_KEYS = frozenset({"role", "content", "tool_calls", "finish_reason"})
_MAY_BE_EMPTY = frozenset({"refusal", "annotations", "audio", "function_call"})
_ENTRY_KEYS = frozenset({"id", "type", "function", "index"})
_USUAL_REST = ToolCall(None, USUAL_FORM, (), None, None, None, is_parallel=True)[6:]
_new = tuple.__new__  # a named tuple's own constructor would be a fifth of the fast path
_USUAL_STOPS = {reason: Stop(ENDINGS[reason], reason) for reason in ("stop", "tool_calls")}


def read_reply(source: Any, max_parts: int) -> list[Event]:
    """Read a reply into events. They keep their order, except that a stop reason comes before its message.

    If the reply has over `max_parts` messages and blocks, or is nested too deeply, the events so far end in a `Flaw`.
    """
    is_listed = type(source) is list and len(source) == 1
    if events := _usual_reply(source[0], (0,), max_parts) if is_listed else _usual_reply(source, (), max_parts):
        return events
    return _ReplyReader(max_parts).read(source)


def _usual_reply(reply: Any, path: Path, max_parts: int) -> list[Event] | None:
    """Read a plain Chat Completions reply quickly. Return what `_ReplyReader` would, or None for any other reply."""
    if type(reply) is not dict:
        return None
    message: Any = reply
    stopped: Any = reply
    if "choices" in reply:
        choices = reply["choices"] if reply.keys() <= _RESPONSE_KEYS and reply.get("object") != "response" else None
        stopped = choices[0] if type(choices) is list and len(choices) == 1 else None
        if type(stopped) is not dict or not stopped.keys() <= _CHOICE_KEYS:
            return None
        message, path = stopped.get("message"), (*path, "choices", 0, "message")
        if type(message) is not dict or "finish_reason" in message:
            return None
    entries, text, reason = message.get("tool_calls"), message.get("content"), stopped.get("finish_reason")
    if not path[1:] and len(message) == 2 and text and type(text) is str and message.get("role") == "assistant":
        return [Text(text, Site((*path, "content"), path, USUAL.name))]
    if type(entries) is not list or not 0 < len(entries) < max_parts // 2 or message.get("role") != "assistant":
        return None
    if not _MESSAGE_KEYS.issuperset(message):
        others = message.keys() - _MESSAGE_KEYS
        if not others <= _MAY_BE_EMPTY or any(map(message.get, others)):
            return None
    if (reason is not None and reason not in ("stop", "tool_calls")) or (text and type(text) is not str):
        return None
    events: list[Event] = [_USUAL_STOPS[reason]] if reason else []
    for number, entry in enumerate(entries):
        if type(entry) is not dict or not _ENTRY_KEYS.issuperset(entry) or entry.get("type") != "function":
            return None
        function = entry.get("function")
        if type(function) is not dict or len(function) != 2 or "arguments" not in function or "id" not in entry:
            return None
        if type(name := function.get("name")) is not str:
            return None
        at = (*path, "tool_calls", number)
        events.append(_new(ToolCall, (entry, USUAL_FORM, at, name, function["arguments"], entry["id"], *_USUAL_REST)))
    if text:
        events.append(Text(text, Site((*path, "content"), path, USUAL.name)))
    return events


class _OverflowError(Exception):
    """Stops the reading of a reply that is too long or too deep. Its argument is the `Flaw`."""


class _ReplyReader:
    """Walks a reply in any form. In each method, `provider` is that of the message or response around the node."""

    def __init__(self, max_parts: int) -> None:
        self._room = max_parts
        self._events: list[Event] = []
        self._messages: list[Fields] = []

    def read(self, source: Any) -> list[Event]:
        try:
            self._item(source, (), "plain")
        except _OverflowError as overflow:
            return [*self._events, overflow.args[0]]
        if ToolCall not in map(type, self._events):  # beside calls, a message's other keys hold copies of them
            self._events += (Extra(rest, is_block=False) for rest in map(_unexplained, self._messages) if rest)
        return self._events

    def _visit(self, path: Path) -> None:
        self._room -= 1
        if len(path) > _MAX_DEPTH or self._room < 0:
            raise _OverflowError(Flaw.TOO_LONG if self._room < 0 else Flaw.TOO_DEEP)

    def _item(self, node: Any, path: Path, provider: str) -> None:
        """Read something that should be a call, or hold calls."""
        self._visit(path)
        if isinstance(node, list | tuple):
            if type(node) is tuple and _is_input(node):  # LangChain's pair of a role and a text
                return
            for index in range(_latest_turn(node), len(node)):
                self._item(node[index], (*path, index), provider)
            return
        part = as_part(node, Site(path, path, _host(provider)))
        fields, speaker = part.fields, speaker_of(part.fields)
        if speaker:
            self._with_role(fields, path, provider, speaker)
            return
        events = read_part(part)
        if events is None and (call := dispatch.bare_call(part, provider)):
            events = [call]
        if events is not None and not (events and type(events[0]) is ToolCall and _holds_calls(events[0], fields)):
            self._events += events
        elif not CONTAINER_KEYS.isdisjoint(fields):
            self._message(fields, path, provider, speaker)
        else:
            self._events.append(Extra(node) if _is_block(part) else Item(node, path))

    def _with_role(self, fields: Fields, path: Path, provider: str, speaker: str) -> None:
        start = len(self._events)
        if ROLES.get(speaker, "model") == "model":
            self._message(fields, path, provider, speaker)
        if speaker not in ROLES and ToolCall not in map(type, self._events[start:]):
            self._events.append(Flaw.UNKNOWN_ROLE)

    def _message(self, fields: Fields, path: Path, provider: str, speaker: str) -> None:
        self._visit(path)
        provider = dispatch.provider_of(fields, speaker) or provider
        events, start = self._events, len(self._events)
        events += _stops(fields)
        if "delta" in fields:
            events.append(Flaw.CHUNK)
        has_calls = self._listed_calls(fields, path, provider)
        if has_calls and speaker and not any(map(fields.get, PLAN_LISTS)):
            events[start:] = map(_as_parallel, events[start:])
        self._messages.append(fields)
        if speaker and not fields.keys().isdisjoint(_REASONING_KEYS):
            at = Site((*path, "parts" if "parts" in fields else "content"), path, _host(provider))
            events += (Reasoning(text, at) for key in _REASONING_KEYS for text in texts_in(fields.get(key)) if text)
        if has_calls:  # the content may repeat them, so only its text is read
            self._texts(fields.get("content"), Site((*path, "content"), path, _host(provider)))
        else:
            self._contents(fields, path, provider)
        callers = (event.form.provider for event in events[start:] if type(event) is ToolCall and has_calls)
        for name in dict.fromkeys((_host(provider), *callers)):
            events[start:] = PROVIDERS[name].amend(fields, events[start:])

    def _listed_calls(self, fields: Fields, path: Path, provider: str) -> bool:
        """Read the calls that a message holds apart from its content, and return whether there are any."""
        start = len(self._events)
        for key in filter(fields.get, _LISTS):
            self._item(fields[key], (*path, key), provider)
        if any(type(event) in (ToolCall, Item, Text) for event in self._events[start:]):
            return True
        for key, owner in _LONE_CALLS.items():
            if fields.get(key) and (call := read_call(fields[key], owner, Site((*path, key)))):
                self._events.append(call)
                return True
        return False

    def _texts(self, content: Any, at: Site) -> None:
        if content and isinstance(content, str):
            self._events.append(Text(content, at))
        for index, block in enumerate(items_of(content)):
            if text := text_at(block, "text"):
                self._events.append(Text(text, at._replace(path=(*at.path, index, "text"))))

    def _contents(self, fields: Fields, path: Path, provider: str) -> None:
        for key in filter(fields.get, _CONTENTS):
            content, is_list = fields[key], isinstance(fields[key], list | tuple)
            if is_list and key in CHOICE_LISTS:
                self._choices(content, (*path, key), provider)
            elif key == "messages" or (is_list and key == "output"):
                self._item(content, (*path, key), provider)
            elif is_list:
                for index, block in enumerate(content):
                    self._block(block, (*path, key, index), provider, path)
            else:
                self._block(content, (*path, key), provider, path)

    def _block(self, node: Any, path: Path, provider: str, message: Path) -> None:
        """Read one part of a message's content."""
        self._visit(path)
        at = Site(path, message, _host(provider))
        if isinstance(node, str):
            self._events.append(Text(node, at))
            return
        _, fields, kind, _ = part = as_part(node, at)
        text = fields.get("text") if kind in _TEXT_TYPES and not fields.get("thought") else None
        if text and isinstance(text, str):
            self._events.append(Text(text, at._replace(path=(*path, "text"))))
        elif speaker_of(fields):
            self._item(node, path, provider)
        elif (events := read_part(part)) is not None:
            self._events += events
        elif kind in _CALL_TYPES and (call := dispatch.bare_call(part, provider if kind else "plain")):
            self._events.append(call)
        elif kind in _CALL_TYPES and not isinstance(path[-1], int):
            self._message(fields, path, provider, "")
        elif text != "":
            self._events.append(Extra(node))

    def _choices(self, choices: Sequence[Any], path: Path, provider: str) -> None:
        """Read alternative replies. The one with calls counts, or else the first."""
        events, start = self._events, len(self._events)
        read = []
        for index, choice in enumerate(map(fields_of, choices)):
            self._message(choice, (*path, index), provider, speaker_of(choice))
            read.append(events[start:])
            del events[start:]
        calling = [number for number, own in enumerate(read) if ToolCall in map(type, own)]
        for number, own in enumerate(read):
            events += own if number in (calling or [0]) else (one for one in own if type(one) not in (Text, Item))
        if len(calling) > 1:
            events.append(Flaw.SEVERAL_CHOICES)


def _as_parallel(event: Event) -> Event:
    """Mark a message's call as parallel, whatever form it has."""
    return event._replace(is_parallel=True) if type(event) is ToolCall and not event.is_parallel else event


def _host(provider: str) -> str:
    return USUAL.name if provider == "plain" else provider


def _unexplained(message: Fields) -> Fields:
    return {key: value for key, value in message.items() if key not in _EXPLAINED and value is not None}


def _stops(message: Fields) -> list[Stop]:
    holders = (message, *(fields_of(message[key]) for key in _METADATA_KEYS if key in message))
    reasons = (text_at(holder, key).lower() for holder in holders for key in filter(holder.__contains__, _STOP_KEYS))
    return [Stop(ENDINGS[reason], reason) for reason in reasons if reason in ENDINGS]


def _latest_turn(items: Sequence[Any]) -> int:
    """Find where the model's last turn starts. Calls before the last prompt or result have already run."""
    for index in range(len(items), 0, -1):
        if _is_input(items[index - 1]):
            return index
    return 0


def _is_input(node: Any) -> bool:
    """Whether it is a message to the model: a prompt or a result."""
    return dispatch.role_of(fields_of(dispatch.unwrap_message(node))) not in (None, "model")


def _holds_calls(call: ToolCall, fields: Fields) -> bool:
    """Whether an object with a call's keys is really a message or a plan around calls."""
    if "content" in fields and call.form.name[0] in _LONE_CALLS:
        return True
    if CONTAINER_KEYS.isdisjoint(fields) or dispatch.has_arguments(call.node, call.form):
        return False
    plans = (plan for key in PLAN_LISTS if isinstance(plan := fields.get(key), list) and plan)
    return any(key in fields for key in CALL_LISTS) or any(read_call(plan[0]) for plan in plans)


def _is_block(part: Part) -> bool:
    """Whether an item is text or the like, from a list of content blocks, and so no attempt at a call."""
    if part.kind:
        return part.kind != "function" and "arguments" not in part.fields
    return any(key in part.fields for key in ("text", "thought", "thoughtSignature"))
