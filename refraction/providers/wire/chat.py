"""Chat Completions."""

from collections.abc import Container, Mapping, Sequence

from refraction.model.values import Json
from refraction.providers import openai
from refraction.providers.fields import text_at
from refraction.providers.wire.api import Api, Wishes, as_object, objects, openai_error, without
from refraction.providers.wire.chat_stream import ChatStream

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""Of a message's other fields, those that a server may demand back. It may refuse the rest."""


class Chat(Api):
    """The older `function_call` is judged as a tool call, and written back as it came."""

    provider = openai.CHAT
    route = "/chat/completions"
    history_key = "messages"
    names_events = False

    def tools(self, request: Json) -> list[Json]:
        return objects(request.get("tools")) or objects(request.get("functions"))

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

    def free_text_names(self, choice: Json) -> list[str]:
        return [*filter(None, map(_free_text_name, self.calls(choice)))]

    def as_functions(self, choice: Json, names: Container[str]) -> Json:
        calls = [
            self.provider.new_call(call.get("id"), name, "{}") if (name := _free_text_name(call)) in names else call
            for call in self.calls(choice)
        ]
        return self.rebuilt(choice, calls, {})

    def essence(self, choice: Json) -> Json:
        return without(_message(choice), "choices") | {"finish_reason": choice["choices"][0].get("finish_reason")}

    def has_any_call(self, choice: Json) -> bool:
        return bool(self.calls(choice))

    def texts(self, choice: Json) -> list[str]:
        content = _message(choice).get("content")
        texts = [content, *(part.get("text") for part in objects(content))]
        return [text for text in texts if isinstance(text, str)]

    def is_blank(self, choice: Json) -> bool:
        return not any(without(_message(choice), "role").values())

    def stop_reason(self, choice: Json) -> Json:
        return "content_filter" if _message(choice).get("refusal") else choice["choices"][0].get("finish_reason")

    def rebuilt(self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str = "") -> Json:
        (old,), message = choice["choices"], without(_message(choice), "tool_calls")
        content = message.get("content")
        if isinstance(content, list):
            parts = [
                part | {"text": texts.get(part["text"], part["text"])} if "text" in part else part for part in content
            ]
            message["content"] = [*parts, {"type": "text", "text": notice}] if notice else parts
        elif notice or content in texts:
            message["content"] = "\n\n".join(filter(None, (texts.get(content or "", content), notice))) or None
        if calls:
            message["tool_calls"] = [*calls]
        reason = old.get("finish_reason")
        if self.ending(choice) == "finished" and not (calls and self.calls(choice)):
            reason = "tool_calls" if calls else "stop"
        return {**choice, "choices": [{**old, "message": message, "finish_reason": reason}]}

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        message, calls = _message(choice), self.calls(choice)
        said = {"role": "assistant", "content": message.get("content") or (None if calls else "")}
        said |= {key: message[key] for key in (*_REASONING, "tool_calls") if message.get(key)}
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


def _message(choice: Json) -> dict[str, Json]:
    return as_object(choice["choices"][0].get("message") if "choices" in choice else choice)


def _free_text_name(call: Json) -> str:
    return text_at(as_object(call.get("custom")), "name")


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
