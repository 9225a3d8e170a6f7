"""OpenAI's Chat Completions, as OpenAI and the servers that copy it speak it: its messages, requests and stream."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.api import (
    FAILURE,
    SILENT,
    VISIBLE,
    Api,
    EventInfo,
    EventKind,
    FinalChoice,
    RequestOptions,
    SchemalessCall,
    Stream,
    StreamFormat,
    replace_part,
)
from refraction.messages.events import Ending, Event, Stop
from refraction.messages.fields import Fields, as_object, field_at, objects, text_at, with_field, without
from refraction.messages.parts import PartReader
from refraction.messages.provider import Blocked, KeyKind, Provider, SpecKeys, endings, extended, with_stop_reason
from refraction.model.values import Json, Path, grouped

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""The other fields of a message that a server may demand back in a retry. It may refuse the rest."""
_CALL_KEYS = ("tool_calls", "function_call")
_REPEATED = frozenset({"role", "type", "id", "name", "format"})
"""The keys that some servers repeat in each delta."""
_SIGNED_THINKING = ("thinking_blocks", "reasoning_details")
"""Where LiteLLM and OpenRouter keep Claude's thinking, whose signature holds only after the same messages."""


class Chat(Api):
    """The gateway judges the legacy `function_call` as a tool call, and writes it back in the form that it came in."""

    name = "chat"
    spec_keys = SpecKeys(holders=("function", "tools", "functions"), free_text_holders=("custom",), others=("strict",))
    roles = {
        "assistant": "model",
        "user": "user",
        "system": "system",
        "developer": "system",
        "tool": "tool",
        "function": "tool",
    }
    keys = {
        "choices": KeyKind.CHOICES,
        "tool_calls": KeyKind.CALLS,
        "finish_reason": KeyKind.STOP_REASON,
        "reasoning_content": KeyKind.REASONING,
        "reasoning": KeyKind.REASONING,
    }
    endings = endings(
        finished="stop",
        calling="tool_calls function_call",
        out_of_room="length model_length max_tokens",
        interrupted="content_filter error",
    )
    history_key = "messages"
    takes_stray_keys = answers_by_id = True
    route = "/chat/completions"
    choices_key = "choices"

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {"custom": parts.opaque}

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {"function": lambda part: parts.held_call(part, self.name, "function")}

    def recognises(self, message: Fields, speaker: str) -> bool:
        return "choices" in message

    def amend(self, message: Fields, events: list[Event]) -> list[Event]:
        return [*events, Stop(Ending.REFUSED, "refusal")] if text_at(message, "refusal") else events

    def listed_tools(self, request: Fields) -> Any:
        return request.get("tools") or request.get("functions")

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        if field_at(native, (*message, "content")) == "":
            native = with_field(native, (*message, "content"), None)
        native = extended(native, (*message, "tool_calls"), calls)
        return with_stop_reason(native, message, "finish_reason", "tool_calls")

    def stream_format(self, path: str, query: str) -> StreamFormat:
        return StreamFormat.EVENTS

    def options(self, request: Json) -> RequestOptions:
        choice = request.get("tool_choice") or request.get("function_call")
        allowed = as_object(as_object(choice).get("allowed_tools"))
        named = objects(allowed.get("tools")) or objects([choice])
        names = (as_object(one.get("function") or one.get("custom") or one).get("name") for one in named)
        only = frozenset(name for name in names if isinstance(name, str))
        return RequestOptions(
            reads_text=choice != "none" and as_object(request.get("response_format")).get("type") in (None, "text"),
            needs_call=allowed.get("mode") == "required" if allowed else bool(only) or choice in ("required", "any"),
            only=only or None,
            one_call=request.get("parallel_tool_calls") is False or _is_legacy(request),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [{**reply, "choices": [_from_legacy(choice)]} for choice in objects(reply.get("choices"))]

    def with_choices(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        written = []
        for place, (old, new) in enumerate(zip(objects(reply["choices"]), choices, strict=True)):
            choice = new["choices"][0] | {"index": old.get("index", place)}
            if _is_legacy(request) and self.calls(new):
                choice |= {"message": _as_legacy(choice["message"]), "finish_reason": "function_call"}
            written.append(choice)
        return {**choices[0], "choices": written}

    def calls(self, choice: Json) -> list[Json]:
        return objects(_message(choice).get("tool_calls"))

    def trimmed(self, choice: Json) -> Json:
        if not self.calls(choice):
            return choice
        return without(_message(choice), "choices") | {"finish_reason": choice["choices"][0].get("finish_reason")}

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        return [
            SchemalessCall(call, (text_at(call, "custom", "name"),), text_at(call, "custom", "input"))
            for call in self.calls(choice)
            if call.get("type") == "custom"
        ]

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        calls = replace_part(self.calls(choice), call.node, self.new_call(call.node.get("id"), name, "{}"))
        return self.rebuilt(choice, calls, {}, "", is_finished=False)

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        (old,), message = choice["choices"], without(_message(choice), "tool_calls")
        content = message.get("content")
        if isinstance(content, list):
            blocks = [
                part | {"text": texts.get(part["text"], part["text"])} if "text" in part else part for part in content
            ]
            message["content"] = [*blocks, {"type": "text", "text": notice}] if notice else blocks
        elif notice or content in texts:
            message["content"] = "\n\n".join(filter(None, (texts.get(content or "", content), notice))) or None
        if calls:
            message["tool_calls"] = [*calls]
        reason = old.get("finish_reason")
        if is_finished and not (calls and self.calls(choice)):
            reason = "tool_calls" if calls else "stop"
        return {**choice, "choices": [{**old, "message": message, "finish_reason": reason}]}

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        message, first, last = _message(choice), _message(attempts[0]), _message(attempts[-1])
        for key in _SIGNED_THINKING if len(attempts) > 1 else ():
            if _has_signed_thinking(message, key):  # only the first attempt's fits the client's history
                message = without(message, key) | ({key: first[key]} if first.get(key) else {})
        if calls := self.calls(choice):
            message = _signed(message, calls, [*self.calls(attempts[-1])[:1], last])
        return choice | {"choices": [choice["choices"][0] | {"message": message}]}

    def retry_request(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        message, calls = _message(choice), self.calls(choice)
        said = {"role": "assistant", "content": message.get("content") or (None if calls else "")}
        said |= {key: message[key] for key in (*_REASONING, "tool_calls") if message.get(key) not in (None, [], {})}
        answered = zip(calls, errors, strict=True)
        results = [{"role": "tool", "tool_call_id": call.get("id"), "content": error} for call, error in answered]
        if calls and _is_legacy(request):
            said = _as_legacy(said)
            results = [{"role": "function", "name": said["function_call"].get("name"), "content": errors[0]}]
        added = [said, *results, *([{"role": "user", "content": remark}] if remark else ())]
        return without(request, "n") | {"messages": [*objects(request.get("messages")), *added]}

    def stream(self) -> "ChatStream":
        return ChatStream()


class FunctionCalling(Provider):
    """The legacy form, in which a message has one call, without an id."""

    name = "chat-function"
    keys = {"function_call": KeyKind.ONE_CALL}

    def error_reply(self, call: Blocked) -> Json:
        return {"role": "function", "name": call.name, "content": call.error}


CHAT, FUNCTION_CALLING = Chat(), FunctionCalling()


def _message(choice: Json) -> dict[str, Json]:
    return as_object(choice["choices"][0].get("message") if "choices" in choice else choice)


def _signed(message: Json, calls: list[Json], holders: list[Json]) -> Json:
    """Move Gemini's signature to whichever call is first now, since it signs a reply on its first call.

    `holders` are the objects that may have the signature. OpenRouter keeps it beside the calls, under the first id.
    """
    signed = [one["extra_content"] for one in holders if text_at(one, "extra_content", "google", "thought_signature")]
    if signed and not calls[0].get("extra_content"):
        message = message | {"tool_calls": [calls[0] | {"extra_content": signed[0]}, *calls[1:]]}
    if (old := len(holders) > 1 and holders[0].get("id")) and (details := objects(message.get("reasoning_details"))):
        moved = [one | {"id": calls[0].get("id")} if one.get("id") == old else one for one in details]
        message = message | {"reasoning_details": moved}
    return message


def _is_legacy(request: Json) -> bool:
    return bool(request.get("functions")) and not request.get("tools")


def _from_legacy(choice: Json) -> Json:
    message = as_object(choice.get("message"))
    if not (function := message.get("function_call")):
        return choice
    calls = objects(message.get("tool_calls"))
    if function not in (call.get("function") for call in calls):
        calls.append({"id": "function0", "type": "function", "function": function})
    return choice | {"message": without(message, "function_call") | {"tool_calls": calls}}


def _as_legacy(message: Json) -> Json:
    return without(message, "tool_calls") | {"function_call": message["tool_calls"][0]["function"]}


def _has_signed_thinking(message: Json, key: str) -> bool:
    return any(one.get("signature") or one.get("type") == "redacted_thinking" for one in objects(message.get(key)))


# The stream


class _StreamedChoice:
    """What a stream has delivered of one choice."""

    def __init__(self) -> None:
        self.deltas: list[Json] = []
        self.calls: list[list[Json]] = []
        """The deltas of each call."""
        self.open_calls: dict[Json, list[Json]] = {}
        """The same lists, by the index that the upstream gives the call."""
        self.others: dict[str, Json] = {}
        """The fields beside the deltas, such as the stop reason."""
        self.shown: list[str] = []
        self.has_begun = False

    def message(self) -> Json:
        message = {"role": "assistant", "content": None} | _merged(self.deltas)
        calls = [{"type": "function"} | without(_merged(deltas), "index") for deltas in self.calls]
        return without(message, "tool_calls") | ({"tool_calls": calls} if calls else {})


class ChatStream(Stream):
    terminator = b"[DONE]"

    def __init__(self) -> None:
        self._choices: dict[int, _StreamedChoice] = {}
        self._envelope: dict[str, Json] = {}
        self._usage: Json = None
        self._has_usage_chunk = False

    @property
    def is_recognised(self) -> bool:
        return bool(self._choices)

    def take(self, event: Json) -> EventInfo:
        if event.get("error"):
            return FAILURE
        if "choices" not in event and "usage" not in event:
            return VISIBLE
        # Azure's content filter sends chunks whose id and object are empty, and a client skips those.
        self._envelope |= {key: value for key, value in event.items() if value or key not in self._envelope}
        choices = event.get("choices") or ()
        if usage := event.get("usage"):
            self._usage, self._has_usage_chunk = usage, not choices
        if not choices:
            return SILENT
        kind, texts = EventKind.SILENT, []
        for choice in choices:
            index, delta = choice.get("index") or 0, choice.get("delta") or {}
            state = self._choices.get(index) or self._choices.setdefault(index, _StreamedChoice())
            state.deltas.append(delta)
            if isinstance(text := delta.get("content"), str) and text:
                texts.append((index, text))
            if choice.get("finish_reason") or delta.get("tool_calls") or delta.get("function_call"):
                kind = EventKind.HELD
                state.others |= {key: value for key, value in choice.items() if value}
                self._take_calls(state, delta.get("tool_calls") or ())
            elif kind is EventKind.SILENT and (texts or any(value for key, value in delta.items() if key != "role")):
                kind = EventKind.VISIBLE
            if as_object(choice.get("message")).keys() & _CALL_KEYS:  # a client may prefer this to the deltas
                kind, self.is_irregular = EventKind.HELD, True
        if kind is EventKind.HELD or self.is_whole:
            self.is_whole = all("finish_reason" in state.others for state in self._choices.values())
        return EventInfo(kind, tuple(texts))

    def _take_calls(self, state: _StreamedChoice, deltas: Sequence[Json]) -> None:
        for delta in deltas:
            index, call = delta.get("index"), state.open_calls.get(delta.get("index"))
            if call is None or _begins_another(delta, call[0]):
                self.is_irregular |= index != len(state.calls)
                state.calls.append(call := [])
                state.open_calls[index] = call
            elif _function(delta).get("name"):  # one SDK joins the names, and another keeps the last
                self.is_irregular = True
            call.append(delta)

    def reply(self) -> Json:
        choices = [
            {"finish_reason": None, **without(state.others, "delta"), "index": index, "message": state.message()}
            for index, state in sorted(self._choices.items())
        ]
        return self._envelope | {"object": "chat.completion", "choices": choices, "usage": self._usage}

    def sent(self, event: Json) -> None:
        for choice in event.get("choices") or ():
            state = self._choices[choice.get("index") or 0]
            state.has_begun = True
            if isinstance(text := as_object(choice.get("delta")).get("content"), str):
                state.shown.append(text)

    def close(self) -> None:
        """End the reply too, because some servers never give a stop reason."""
        self.is_over = self.is_whole = True

    def length_of_text(self, event: Json) -> int:
        return len(event["choices"][0]["delta"]["content"]) if len(event["choices"]) == 1 else 0

    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        (first,) = event["choices"]
        text, calls = (
            first["delta"]["content"],
            {key: first["delta"][key] for key in _CALL_KEYS if key in first["delta"]},
        )
        head = {"index": first.get("index") or 0, "delta": without(first["delta"], *calls) | {"content": text[:length]}}
        tail = first | {"delta": calls | {"content": text[length:]}}
        return without(event, "usage") | {"choices": [head | {"finish_reason": None}]}, event | {"choices": [tail]}

    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        yield from (event for event in unsent if not event.get("choices") and not event.get("usage"))
        envelope, endings = without(self._envelope, "choices", "usage"), []
        for (index, state), final in zip(sorted(self._choices.items()), finals, strict=True):
            if final.source is not self:
                yield from (event for event in final.unsent if "choices" not in event and "usage" not in event)
            for place, choice in enumerate(self._parts(index, state, final, unsent)):
                role = {} if place or state.has_begun else {"role": "assistant"}
                part = choice | {"index": index, "delta": role | choice["delta"], "finish_reason": None}
                yield envelope | {"choices": [part]}
            last = without(final.choice, "message", "logprobs") | {"index": index, "delta": {}}
            endings.append(envelope | {"choices": [last]})
        if usage and self._has_usage_chunk:
            endings.append(envelope | {"choices": []})
        if usage and endings:
            endings[-1]["usage"] = usage
        yield from endings

    def _parts(self, index: int, state: _StreamedChoice, final: FinalChoice, unsent: Sequence[Json]) -> Iterator[Json]:
        """Yield the reasoning and whatever else was held, then the text, then each call whole."""
        message = final.choice["message"]
        yield from self._reasoning(index, state, final, unsent)
        shown, text = "".join(state.shown), message.get("content")
        text = text if isinstance(text, str) else "" if final.source else _text_of(text)
        if (text := self._unshown_text(text, shown, final)) or not state.has_begun:
            yield {"delta": {"content": text or None}}
        if call := message.get("function_call"):
            yield {"delta": {"function_call": call}}
        for place, call in enumerate(message.get("tool_calls") or ()):
            yield {"delta": {"tool_calls": [_as_delta(call) | {"index": place}]}}

    def _reasoning(
        self, index: int, state: _StreamedChoice, final: FinalChoice, unsent: Sequence[Json]
    ) -> Iterator[Json]:
        """Yield the held deltas without their text and calls, and with the final message's signatures."""
        message, own = final.choice["message"], _of_choice(unsent, index)
        held = own if final.source is self else _of_choice(final.unsent, 0)
        written, shown = _merged(state.deltas), _merged(state.deltas[: max(len(state.deltas) - len(own), 0)])
        for key in _SIGNED_THINKING:
            if message.get(key) and message[key] == written.get(key):  # the rest of what is being shown
                yield from ({"delta": {key: one["delta"][key]}} for one in own if one["delta"].get(key))
            elif parts := [one for one in objects(message.get(key)) if one not in objects(shown.get(key))]:
                yield {"delta": {key: parts}}
        for choice in held:
            delta = without(choice["delta"], "role", *_CALL_KEYS, *_SIGNED_THINKING)
            if isinstance(delta.get("content"), str):
                del delta["content"]
            if any(delta.values()) or choice.get("logprobs"):
                yield without(choice, "message") | {"delta": delta}
        if message.get("reasoning_content") == "":  # DeepSeek wants it back even so
            yield {"delta": {"reasoning_content": ""}}


def _of_choice(events: Sequence[Json], index: int) -> list[Json]:
    choices = (choice for event in events for choice in event.get("choices") or ())
    return [one | {"delta": one.get("delta") or {}} for one in choices if (one.get("index") or 0) == index]


def _function(call: Json) -> dict[str, Json]:
    return as_object(call.get("function"))


def _begins_another(delta: Json, first: Json) -> bool:
    """Whether a delta starts a new call. Some servers give every call the same index, or none.

    Those that give no id either send each call whole.
    """
    new, old = _function(delta), _function(first)
    if not new.get("name"):
        return False
    if delta.get("id") and first.get("id") and delta["id"] != first["id"]:
        return True
    before, now = str(old.get("arguments")), str(new.get("arguments"))
    are_whole = all(text.startswith("{") and text.endswith("}") for text in (before, now))
    # A second copy of one call, or its arguments after a placeholder, is no other call.
    is_other = new["name"] != old.get("name") or (not delta.get("id") and before not in ("{}", now))
    return are_whole and bool(old.get("name")) and is_other


def _text_of(content: Json) -> str:
    return "".join(part.get("text", "") for part in objects(content))


def _as_delta(call: Json) -> Json:
    """Write a call's arguments as text, because clients concatenate them."""
    function = _function(call)
    if isinstance(arguments := function.get("arguments"), dict):
        return call | {"function": function | {"arguments": json.dumps(arguments)}}
    return call


def _merged(deltas: Sequence[Json]) -> dict[str, Json]:
    pairs = ((key, value) for delta in deltas for key, value in delta.items() if value is not None)
    return {key: _joined(key, values) for key, values in grouped(pairs).items()}


def _joined(key: str, values: list[Json]) -> Json:
    if key == "tool_calls":
        return []
    if all(isinstance(value, str) for value in values):
        distinct = [*filter(None, dict.fromkeys(values))] if key in _REPEATED else values
        return "".join(distinct[:1] if key in _REPEATED - {"name"} else distinct)
    if all(isinstance(value, dict) for value in values):
        return _merged(values)
    if key == "content":  # Mistral sends its reasoning as parts, and its answer as text
        return "".join(value for value in values if isinstance(value, str))
    if all(isinstance(value, list) for value in values):
        items = [item for value in values for item in value]
        if all("index" in as_object(item) for item in items):
            return [_merged(same) for same in grouped((repr((i["index"], i.get("type"))), i) for i in items).values()]
        return items
    return values[-1]
