"""OpenAI's Responses."""

from collections.abc import Container, Mapping, Sequence

from refraction.model.values import Json
from refraction.providers import openai
from refraction.providers.fields import text_at
from refraction.providers.mistral import short_id
from refraction.providers.wire.api import (
    Api,
    Ending,
    Wishes,
    as_object,
    objects,
    openai_error,
    placed,
    set_apart,
    without,
)
from refraction.providers.wire.responses_stream import ResponsesStream, is_call, is_clients, retexted

_TOOL_ITEMS = ("tool_search_output", "additional_tools")


class Responses(Api):
    provider = openai.RESPONSES
    route = "/responses"
    history_key = "input"
    id_key = "call_id"
    deferring_key = b'"background"'

    def tools(self, request: Json) -> list[Json]:
        holders = (request, *(item for item in objects(request.get("input")) if item.get("type") in _TOOL_ITEMS))
        return [tool for holder in holders for tool in objects(holder.get("tools"))]

    def wishes(self, request: Json) -> Wishes:
        choice = request.get("tool_choice")
        is_list = as_object(choice).get("type") == "allowed_tools"
        named = objects(choice.get("tools") if is_list else [choice])
        names = [one.get("name") for one in named if one.get("type") in ("function", "custom")]
        text_format = as_object(as_object(request.get("text")).get("format")).get("type")
        return Wishes(
            reads_text=choice != "none" and text_format in (None, "text"),
            needs_call=choice.get("mode") == "required" if is_list else bool(named) or choice == "required",
            only=frozenset(map(str, names)) if names and len(names) == len(named) else None,
            one_call=request.get("parallel_tool_calls") is False,
            is_stored=bool(request.get("previous_response_id") or request.get("conversation")),
            is_deferred=bool(request.get("background") and not request.get("stream")),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("output"), list) else []

    def calls(self, choice: Json) -> list[Json]:
        return [item for item in objects(choice["output"]) if is_call(item)]

    def for_parser(self, choice: Json, tools: Container[str]) -> Json:
        """Providers keep adding tools that they run themselves, each with a type of item of its own."""

        def is_providers(item: Json) -> bool:
            kind, name = text_at(item, "type"), text_at(item, "name")
            return kind not in ("", "function_call") and bool(name) and name not in tools

        output = [{"type": item["type"]} if is_providers(as_object(item)) else item for item in choice["output"]]
        return choice | {"output": output}

    def free_text_names(self, choice: Json) -> list[str]:
        return [*filter(None, map(_free_text_name, objects(choice["output"])))]

    def as_functions(self, choice: Json, names: Container[str]) -> Json:
        function = {"type": "function_call", "arguments": "{}"}
        items = objects(choice["output"])
        output = [without(item, "id", "input") | function if _free_text_name(item) in names else item for item in items]
        return choice | {"output": output}

    def has_any_call(self, choice: Json) -> bool:
        return any(
            is_call(item) or item.get("type") in self.provider.passed_through for item in objects(choice["output"])
        )

    def texts(self, choice: Json) -> list[str]:
        return [part["text"] for part in _parts(choice) if isinstance(part.get("text"), str)]

    def is_blank(self, choice: Json) -> bool:
        return not any(self.texts(choice)) and all(item.get("type") == "message" for item in objects(choice["output"]))

    def stop_reason(self, choice: Json) -> Json:
        return choice.get("status")

    def ending(self, choice: Json) -> Ending:
        is_filtered = as_object(choice.get("incomplete_details")).get("reason") == "content_filter"
        is_refused = is_filtered or any(part.get("type") == "refusal" for part in _parts(choice))
        return "refused" if is_refused else super().ending(choice)

    def rebuilt(self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str = "") -> Json:
        items = objects(choice["output"])
        is_whole = self.ending(choice) == "finished"
        kept = [retexted(item, texts) if is_whole or not is_clients(item) else None for item in items]
        whole = [
            {"status": "completed"} | call | {"id": call.get("id") or f"fc_{call.get('call_id')}"} for call in calls
        ]
        left = (texts.get(text, text) for text in self.texts(choice))
        told = _message(f"msg_{short_id(str(choice.get('id')))}", set_apart(notice, left)) if notice else None
        new = choice | {"output": placed(kept, [*map(is_call, items)], whole, told)}
        return new | {"output_text": "".join(self.texts(new))} if "output_text" in new else new

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        told = [
            {"type": "function_call_output", "call_id": call.get("call_id"), "output": error}
            for call, error in zip(self.calls(choice), errors, strict=True)
        ]
        told += [{"role": "user", "content": remark}] if remark else []
        if request.get("conversation"):  # the upstream has added the input and the reply to it
            return request | {"input": told}
        given = request.get("input")
        earlier = [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)
        said = [item for item in objects(choice["output"]) if is_call(item) or not is_clients(item)]
        if request.get("store") is False:  # an id would be looked up, and not found
            said = [
                item if item.get("type") != "function_call" else without(item, "id")
                for item in said
                if item.get("type") != "reasoning" or item.get("encrypted_content") or item.get("content")
            ]
        return request | {"input": [*earlier, *said, *told]}

    def error(self, status: int, message: str) -> Json:
        return openai_error(status, message)

    def stream(self) -> ResponsesStream:
        return ResponsesStream()


def _free_text_name(item: Json) -> str:
    return text_at(item, "name") if item.get("type") == "custom_tool_call" else ""


def _parts(choice: Json) -> list[Json]:
    messages = (item for item in objects(choice["output"]) if item.get("type") == "message")
    return [part for message in messages for part in objects(message.get("content"))]


def _message(item_id: str, text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": item_id, "role": "assistant", "status": "completed", "content": content}
