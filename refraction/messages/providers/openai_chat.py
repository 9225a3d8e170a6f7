"""OpenAI's Chat Completions, as it and the servers that copy it speak it."""

from collections.abc import Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.api import Api, Layout, SchemalessCall, Wishes, openai_error, swapped
from refraction.messages.events import Ending, Event, Stop
from refraction.messages.fields import Fields, as_object, field_at, objects, text_at, with_field, without
from refraction.messages.parts import PartReader
from refraction.messages.provider import Blocked, Holds, Provider, SpecKeys, endings, extended, with_stop_reason
from refraction.messages.streams.chat import SIGNED_THINKING, ChatStream, has_signed_thinking
from refraction.model.values import Json, Path

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""Of a message's other fields, those that a server may demand back. It may refuse the rest."""


class Chat(Api):
    """The gateway judges the older `function_call` as a tool call, and writes it back as it came."""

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
        "choices": Holds.CHOICES,
        "tool_calls": Holds.CALLS,
        "finish_reason": Holds.STOP_REASON,
        "reasoning_content": Holds.REASONING,
        "reasoning": Holds.REASONING,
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

    def layout(self, path: str, query: str) -> Layout:
        return Layout.EVENTS

    def wishes(self, request: Json) -> Wishes:
        choice = request.get("tool_choice") or request.get("function_call")
        allowed = as_object(as_object(choice).get("allowed_tools"))
        named = objects(allowed.get("tools")) or objects([choice])
        names = (as_object(one.get("function") or one.get("custom") or one).get("name") for one in named)
        only = frozenset(name for name in names if isinstance(name, str))
        return Wishes(
            reads_text=choice != "none" and as_object(request.get("response_format")).get("type") in (None, "text"),
            needs_call=allowed.get("mode") == "required" if allowed else bool(only) or choice in ("required", "any"),
            only=only or None,
            one_call=request.get("parallel_tool_calls") is False or _is_older(request),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [{**reply, "choices": [_newer(choice)]} for choice in objects(reply.get("choices"))]

    def joined(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        written = []
        for place, (old, new) in enumerate(zip(objects(reply["choices"]), choices, strict=True)):
            choice = new["choices"][0] | {"index": old.get("index", place)}
            if _is_older(request) and self.calls(new):
                choice |= {"message": _older(choice["message"]), "finish_reason": "function_call"}
            written.append(choice)
        return {**choices[0], "choices": written}

    def calls(self, choice: Json) -> list[Json]:
        return objects(_message(choice).get("tool_calls"))

    def essence(self, choice: Json) -> Json:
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
        calls = swapped(self.calls(choice), call.node, self.new_call(call.node.get("id"), name, "{}"))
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
        for key in SIGNED_THINKING if len(attempts) > 1 else ():
            if has_signed_thinking(message, key):  # only the first attempt's fits the client's history
                message = without(message, key) | ({key: first[key]} if first.get(key) else {})
        if calls := self.calls(choice):
            message = _signed(message, calls, [*self.calls(attempts[-1])[:1], last])
        return choice | {"choices": [choice["choices"][0] | {"message": message}]}

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        message, calls = _message(choice), self.calls(choice)
        said = {"role": "assistant", "content": message.get("content") or (None if calls else "")}
        said |= {key: message[key] for key in (*_REASONING, "tool_calls") if message.get(key) not in (None, [], {})}
        answered = zip(calls, errors, strict=True)
        results = [{"role": "tool", "tool_call_id": call.get("id"), "content": error} for call, error in answered]
        if calls and _is_older(request):
            said = _older(said)
            results = [{"role": "function", "name": said["function_call"].get("name"), "content": errors[0]}]
        added = [said, *results, *([{"role": "user", "content": remark}] if remark else ())]
        return without(request, "n") | {"messages": [*objects(request.get("messages")), *added]}

    def error(self, status: int, message: str) -> Json:
        return openai_error(status, message)

    def stream(self) -> ChatStream:
        return ChatStream()


class FunctionCalling(Provider):
    """The older form, in which a message has one call and that has no id."""

    name = "chat-function"
    keys = {"function_call": Holds.ONE_CALL}

    def error_reply(self, call: Blocked) -> Json:
        return {"role": "function", "name": call.name, "content": call.error}


CHAT, FUNCTION_CALLING = Chat(), FunctionCalling()


def _message(choice: Json) -> dict[str, Json]:
    return as_object(choice["choices"][0].get("message") if "choices" in choice else choice)


def _signed(message: Json, calls: list[Json], holders: list[Json]) -> Json:
    """Gemini signs a reply on its first call, and wants the signature back there, whichever call is first now.

    `holders` are what may have it. OpenRouter keeps it beside the calls, under the first one's id.
    """
    signed = [one["extra_content"] for one in holders if text_at(one, "extra_content", "google", "thought_signature")]
    if signed and not calls[0].get("extra_content"):
        message = message | {"tool_calls": [calls[0] | {"extra_content": signed[0]}, *calls[1:]]}
    if (old := len(holders) > 1 and holders[0].get("id")) and (details := objects(message.get("reasoning_details"))):
        moved = [one | {"id": calls[0].get("id")} if one.get("id") == old else one for one in details]
        message = message | {"reasoning_details": moved}
    return message


def _is_older(request: Json) -> bool:
    return bool(request.get("functions")) and not request.get("tools")


def _newer(choice: Json) -> Json:
    message = as_object(choice.get("message"))
    if not (function := message.get("function_call")):
        return choice
    calls = objects(message.get("tool_calls"))
    if function not in (call.get("function") for call in calls):
        calls.append({"id": "function0", "type": "function", "function": function})
    return choice | {"message": without(message, "function_call") | {"tool_calls": calls}}


def _older(message: Json) -> Json:
    return without(message, "tool_calls") | {"function_call": message["tool_calls"][0]["function"]}
