"""Anthropic's Messages."""

from collections.abc import Mapping, Sequence

from refraction.model.values import Json
from refraction.providers import anthropic
from refraction.providers.wire.api import Api, Wishes, as_object, objects, placed, set_apart
from refraction.providers.wire.messages_stream import MessagesStream, is_call, retexted

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Api):
    provider = anthropic.ANTHROPIC
    route = "/messages"
    history_key = "messages"

    def wishes(self, request: Json) -> Wishes:
        choice = as_object(request.get("tool_choice"))
        has_format = as_object(request.get("output_config")).get("format") or request.get("output_format")
        return Wishes(
            reads_text=choice.get("type") != "none" and not has_format,
            needs_call=choice.get("type") in ("any", "tool"),
            only=frozenset({choice["name"]}) if isinstance(choice.get("name"), str) else None,
            one_call=choice.get("disable_parallel_tool_use") is True,
        )

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("content"), list) else []

    def calls(self, choice: Json) -> list[Json]:
        return [block for block in objects(choice["content"]) if is_call(block)]

    def has_any_call(self, choice: Json) -> bool:
        return any(str(block.get("type")).endswith("tool_use") for block in objects(choice["content"]))

    def texts(self, choice: Json) -> list[str]:
        return [block["text"] for block in objects(choice["content"]) if isinstance(block.get("text"), str)]

    def is_blank(self, choice: Json) -> bool:
        return all(block.get("text") == "" for block in objects(choice["content"]))

    def stop_reason(self, choice: Json) -> Json:
        return choice.get("stop_reason")

    def rebuilt(self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str = "") -> Json:
        blocks = objects(choice["content"])
        left = (texts.get(text, text) for text in self.texts(choice))
        told = {"type": "text", "text": set_apart(notice, left)} if notice else None
        content = placed([retexted(block, texts) for block in blocks], [*map(is_call, blocks)], calls, told)
        if self.ending(choice) != "finished":
            return choice | {"content": content}
        stop = {"stop_reason": "tool_use" if calls else "end_turn"}
        return choice | {"content": content} | stop | ({"stop_sequence": None} if choice.get("stop_sequence") else {})

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        told = [
            {"type": "tool_result", "tool_use_id": call.get("id"), "content": error, "is_error": True}
            for call, error in zip(self.calls(choice), errors, strict=True)
        ]
        told += [{"type": "text", "text": remark}] if remark else []
        # The API refuses a text block that is blank.
        said = [block for block in objects(choice["content"]) if "text" not in block or str(block["text"]).strip()]
        added = [*([{"role": "assistant", "content": said}] if said else ()), {"role": "user", "content": told}]
        return request | {"messages": [*objects(request.get("messages")), *added]}

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def stream(self) -> MessagesStream:
        return MessagesStream()
