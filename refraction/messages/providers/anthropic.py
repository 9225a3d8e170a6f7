"""Anthropic's Messages API."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.api import Api, SchemalessCall, Wishes, placed, set_apart, swapped
from refraction.messages.events import Event, Gap, ToolChange
from refraction.messages.fields import Fields, as_object, fields_of, items_of, objects, text_at
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, Holds, SpecKeys, endings, instructions, with_stop_reason
from refraction.messages.streams.messages import MessagesStream, is_call, retexted
from refraction.model.values import Json, Path

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Anthropic(Api):
    name = "anthropic"
    spec_keys = SpecKeys(
        inputs=("input_schema",), others=("cache_control", "defer_loading", "allowed_callers", "input_examples")
    )
    keys = {"stop_reason": Holds.STOP_REASON}
    endings = endings(
        finished="end_turn stop_sequence",
        calling="tool_use",
        paused="pause_turn",
        out_of_room="max_tokens model_context_window_exceeded",
        interrupted="refusal server_timeout",
        malformed="schema_enforcement_failed",
    )
    history_key = "messages"
    argument_key = "input"
    takes_object = answers_by_id = True
    route = "/messages"

    def typed_parts(self) -> Mapping[str, PartReader]:
        return {
            "tool_use": self._call,
            "tool_result": parts.result,
            **dict.fromkeys(("thinking", "redacted_thinking"), parts.reasoning),
            **dict.fromkeys(("server_tool_use", "mcp_tool_use"), parts.opaque),
        }

    def context_parts(self) -> Mapping[str, PartReader]:
        changes = dict.fromkeys(("tool_addition", "tool_removal"), lambda part: _tool_changes([part.fields]))
        return {**changes, "compaction": _compaction}

    def _call(self, part: Part) -> Sequence[Event]:
        if part.fields.get("toolset_name"):  # the provider defines the tool, so the request has no schema for it
            return parts.opaque(part)
        return [parts.call_in(part, parts.find_form(part.fields, self.name, self.argument_key))]

    def recognises(self, message: Fields, speaker: str) -> bool:
        """Only Anthropic's messages have both types. Those of the Responses API hold `output_text`."""
        blocks = items_of(message.get("content")) if message.get("type") == "message" else ()
        opens_with_text = bool(blocks) and text_at(blocks[0], "type") == "text"
        return "content" in message and ("stop_reason" in message or opens_with_text)

    def opening(self, request: Fields) -> Iterable[Event]:
        is_stored = text_at(request, "thread", "previous_message_id")
        return [*instructions(request.get("system")), *([Gap("turns", may_add_tools=True)] if is_stored else ())]

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return with_stop_reason(super().add_calls(native, message, text, calls), message, "stop_reason", "tool_use")

    def error_reply(self, call: Blocked) -> Json:
        return _error_block(call.id, call.error)

    def claims(self, path: str, headers: Iterable[bytes]) -> bool:
        return b"anthropic-version" in headers

    def wishes(self, request: Json) -> Wishes:
        choice = as_object(request.get("tool_choice"))
        has_format = as_object(request.get("output_config")).get("format") or request.get("output_format")
        return Wishes(
            reads_text=choice.get("type") != "none" and not has_format,
            needs_call=choice.get("type") in ("any", "tool"),
            only=frozenset({choice["name"]}) if isinstance(choice.get("name"), str) else None,
            one_call=choice.get("disable_parallel_tool_use") is True,
            is_stored=bool(text_at(request, "thread", "previous_message_id")),
        )

    def choices(self, reply: Json) -> list[Json]:
        return [reply] if isinstance(reply.get("content"), list) else []

    def calls(self, choice: Json) -> list[Json]:
        return [block for block in objects(choice["content"]) if is_call(block)]

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        named = ((call, text_at(call, "toolset_name"), text_at(call, "name")) for call in self.calls(choice))
        return [SchemalessCall(call, (name, toolset, f"{toolset}.{name}")) for call, toolset, name in named if toolset]

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        return choice | {"content": swapped(choice["content"], call.node, self.new_call(call.node.get("id"), name, {}))}

    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        blocks = objects(choice["content"])
        kept = [retexted(block, texts) for block in blocks]
        left = (text_at(block, "text") for block in kept)
        told = {"type": "text", "text": set_apart(notice, left)} if notice else None
        content = placed(kept, [*map(is_call, blocks)], calls, told)
        if not is_finished:
            return choice | {"content": content}
        stop = {"stop_reason": "tool_use" if calls else "end_turn"}
        return choice | {"content": content} | stop | ({"stop_sequence": None} if choice.get("stop_sequence") else {})

    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        told = [_error_block(call.get("id"), error) for call, error in zip(self.calls(choice), errors, strict=True)]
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


ANTHROPIC = Anthropic()


def _error_block(call_id: Json, error: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": error, "is_error": True}


def _compaction(part: Part) -> list[Event] | None:
    """A summary of earlier turns, which lists their changes of tools."""
    if "content" not in part.fields and "tool_changes" not in part.fields:
        return None
    return [Gap("turns"), *_tool_changes(items_of(part.fields.get("tool_changes")))]


def _tool_changes(blocks: Iterable[Any]) -> list[Event]:
    """A reference to an MCP tool changes nothing for us, since the provider runs those."""
    changes: list[Event] = []
    for block in map(fields_of, blocks):
        tool = fields_of(block.get("tool"))
        if tool.get("definition"):
            changes.append(ToolChange(defined=(tool["definition"],)))
        elif tool.get("type") == "tool_reference":
            named = ((None, text_at(tool, "name")),)
            changes.append(ToolChange(removed=named) if block.get("type") == "tool_removal" else ToolChange((), named))
    return changes
