"""The messages of a pydantic-ai run. Each has a `kind` for its role, and each of its parts a `part_kind`."""

from collections.abc import Mapping

from refraction.messages import parts
from refraction.messages.events import Event, Form, Mark, Text, ToolCall, ToolResult
from refraction.messages.fields import Fields, text_at
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Provider
from refraction.model.values import Json

_MARKS: dict[str, Mark] = {
    **dict.fromkeys(("failed", "interrupted", "retried"), "error"),
    "denied": "declined",
    "skipped": "skipped",
}
"""The mark for each `outcome` of a tool's return."""


class PydanticAi(Provider):
    name = "pydantic-ai"
    roles = {"response": "model", "request": "user", "user-prompt": "user", "system-prompt": "system"}
    argument_key = "args"
    checks_history = False

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {
            "text": _text,
            "cache-point": parts.nothing,
            **dict.fromkeys(("tool-return", "retry-prompt"), _result),
            **dict.fromkeys(("builtin-tool-call", "builtin-tool-return"), parts.opaque),
        }

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        is_own = part.fields.get("part_kind") == "tool-call"
        return parts.call_in(part, form._replace(provider=self.name)) if is_own else None

    def recognises(self, message: Fields, speaker: str) -> bool:
        return speaker == "response"

    def speaker(self, message: Fields) -> str:
        if (kind := message.get("part_kind")) in ("user-prompt", "system-prompt"):
            return str(kind)
        return kind if (kind := message.get("kind")) in ("request", "response") and "parts" in message else ""

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"part_kind": "tool-call", "tool_name": name, "args": arguments, "tool_call_id": call_id}


PYDANTIC_AI = PydanticAi()


def _text(part: Part) -> list[Event] | None:
    text = text_at(part.fields, "content")
    return [Text(text, part.at._replace(path=(*part.at.path, "content")))] if text else None


def _result(part: Part) -> list[Event]:
    fields = part.fields
    mark = "error" if part.kind == "retry-prompt" else _MARKS.get(text_at(fields, "outcome"))
    return [ToolResult.of(fields.get("content"), fields.get("tool_call_id"), fields.get("tool_name"), mark=mark)]
