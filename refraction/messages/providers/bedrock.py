"""Amazon Bedrock's Converse API."""

from collections.abc import Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.events import Event, Mark, ToolResult
from refraction.messages.fields import Fields, fields_of, text_at
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, KeyKind, Provider, SpecKeys, endings, with_stop_reason
from refraction.model.values import Json, Path

_MARKS: dict[str, Mark] = {"error": "error", "success": "no_error"}


class Bedrock(Provider):
    name = "bedrock"
    spec_keys = SpecKeys(
        holders=("toolSpec", "toolConfig"),
        inputs=("inputSchema",),
        schema_holders=("json",),
        switches=("cachePoint", "systemTool"),
    )
    keys = {"stopReason": KeyKind.STOP_REASON}
    endings = endings(
        finished="end_turn",
        calling="tool_use",
        out_of_room="max_tokens model_context_window_exceeded",
        interrupted="content_filtered guardrail_intervened",
        malformed="malformed_tool_use malformed_model_output",
    )
    argument_key = "input"
    takes_object = answers_by_id = True

    def keyed_parts(self) -> Mapping[str, PartReader]:
        return {
            "toolUse": self._call,
            "toolResult": _result,
            "reasoningContent": parts.reasoning,
            "cachePoint": parts.nothing,
        }

    def _call(self, part: Part) -> Sequence[Event] | None:
        if text_at(part.fields, "toolUse", "type") == "server_tool_use":
            return parts.opaque(part)
        return parts.held_call(part, self.name, "toolUse", self.argument_key)

    def recognises(self, message: Fields, speaker: str) -> bool:
        return "stopReason" in message

    def listed_tools(self, request: Fields) -> Any:
        return fields_of(request.get("toolConfig")).get("tools")

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return with_stop_reason(super().add_calls(native, message, text, calls), message, "stopReason", "tool_use")

    def error_reply(self, call: Blocked) -> Json:
        return {"toolResult": {"toolUseId": call.id, "content": [{"text": call.error}], "status": "error"}}


BEDROCK = Bedrock()


def _result(part: Part) -> list[Event]:
    held = fields_of(part.fields["toolResult"])
    mark = _MARKS.get(text_at(held, "status"))
    return [ToolResult.of(held.get("content"), held.get("toolUseId"), mark=mark)]
