"""Ollama's own API. Its calls are those of Chat Completions, with an object for the arguments and mostly no id."""

from collections.abc import Mapping
from typing import Any

from refraction.messages import parts
from refraction.messages.events import ToolCall
from refraction.messages.fields import Fields, field_at
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, Provider, extended
from refraction.model.values import Json, Path


class Ollama(Provider):
    name = "ollama"
    keys = {"done_reason": Holds.STOP_REASON, "thinking": Holds.REASONING, "images": Holds.ATTACHMENTS}
    takes_object = takes_stray_keys = answers_by_id = True

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {"function": self._call}

    def _call(self, part: Part) -> list[ToolCall] | None:
        is_own = "type" not in part.fields and isinstance(field_at(part.fields, ("function", "arguments")), Mapping)
        return parts.held_call(part, self.name, "function") if is_own else None

    def recognises(self, message: Fields, speaker: str) -> bool:
        has_own_key = "images" in message or "thinking" in message
        return "done" in message or "done_reason" in message or (bool(speaker) and has_own_key)

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"id": call_id, "function": {"name": name, "arguments": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return extended(native, (*message, "tool_calls"), calls)

    def error_reply(self, call: Blocked) -> Json:
        return {**super().error_reply(call), "tool_name": call.name}


OLLAMA = Ollama()
