"""Ollama's own API. Its calls are those of Chat Completions, with an object for the arguments and mostly no id."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.api import Api, Layout, Wishes
from refraction.messages.events import ToolCall
from refraction.messages.fields import Fields, as_object, field_at, objects, text_at, without
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, extended
from refraction.messages.streams.ollama import OllamaStream
from refraction.model.values import Json, Path

_OWN_ROUTE = re.compile(r"/api/(?!v[0-9]).*")


class Ollama(Api):
    name = "ollama"
    keys = {"done_reason": Holds.STOP_REASON, "thinking": Holds.REASONING, "images": Holds.ATTACHMENTS}
    takes_object = takes_stray_keys = answers_by_id = True
    history_key = "messages"
    route = "/api/chat"
    keeps_ids = False  # its Python client drops them

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {"function": self._call}

    def _call(self, part: Part) -> list[ToolCall] | None:
        is_own = "type" not in part.fields and isinstance(field_at(part.fields, ("function", "arguments")), Mapping)
        return parts.held_call(part, self.name, "function") if is_own else None

    def recognises(self, message: Fields, speaker: str) -> bool:
        has_own_key = "images" in message or "thinking" in message
        return "done" in message or "done_reason" in message or (bool(speaker) and has_own_key)

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return ({"id": call_id} if call_id else {}) | {"function": {"name": name, "arguments": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return extended(native, (*message, "tool_calls"), calls)

    def error_reply(self, call: Blocked) -> Json:
        return {**super().error_reply(call), "tool_name": call.name}

    def claims(self, path: str, headers: Iterable[bytes]) -> bool:
        return bool(_OWN_ROUTE.fullmatch(path))

    def layout(self, path: str, query: str) -> Layout:
        return Layout.LINES

    def streams(self, path: str, request: Json) -> bool:
        return request.get("stream") is not False

    def identified(self, call: Json, call_id: str) -> Json:
        return without(call, "id")

    def usage(self, reply: Json) -> Json:
        return {key: value for key, value in reply.items() if key.endswith(("_count", "_duration"))} or None

    def with_usage(self, reply: Json, usage: Json) -> Json:
        return reply | usage

    def tokens_written(self, choice: Json) -> int:
        return count if isinstance(count := choice.get("eval_count"), int) else 0

    def wishes(self, request: Json) -> Wishes:
        """It has no choice of tool."""
        return Wishes(reads_text=not request.get("format"))

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("message"), dict) else []

    def calls(self, choice: Json) -> list[Json]:
        return objects(choice["message"].get("tool_calls"))

    def essence(self, choice: Json) -> Json:
        return {"message": choice["message"], "done_reason": choice.get("done_reason")}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        text = text_at(choice, "message", "content")
        content = "\n\n".join(filter(None, (texts.get(text, text), notice)))
        listed = {"tool_calls": [_numbered(call, place) for place, call in enumerate(calls)]} if calls else {}
        return choice | {"message": without(choice["message"], "tool_calls") | {"content": content} | listed}

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        results = [
            {"role": "tool", "tool_name": text_at(call, "function", "name"), "content": error}
            | ({"tool_call_id": call["id"]} if call.get("id") else {})
            for call, error in zip(self.calls(choice), errors, strict=True)
        ]
        said, told = choice["message"] | {"role": "assistant"}, [{"role": "user", "content": remark}] if remark else []
        return request | {"messages": [*objects(request.get("messages")), said, *results, *told]}

    def error(self, status: int, message: str) -> Json:
        return {"error": message}

    def stream(self) -> OllamaStream:
        return OllamaStream()


OLLAMA = Ollama()


def _numbered(call: Json, place: int) -> Json:
    """Some clients keep a reply's calls by this number."""
    return call | {"function": as_object(call.get("function")) | {"index": place}}
