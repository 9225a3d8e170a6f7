"""Anthropic's Messages API."""

from refraction.providers.fields import Fields, text_at
from refraction.providers.provider import Provider


def _opens_with_text_block(fields: Fields) -> bool:
    """Only Anthropic's messages have both types. Those of the Responses API hold `output_text`."""
    blocks = fields["content"] if text_at(fields, "type") == "message" else None
    return isinstance(blocks, list) and bool(blocks) and text_at(blocks[0], "type") == "text"


ANTHROPIC = Provider(
    "anthropic",
    input_keys=("input_schema",),
    other_spec_keys=("cache_control", "defer_loading", "allowed_callers", "input_examples"),
    recognises=lambda fields, _: "content" in fields and ("stop_reason" in fields or _opens_with_text_block(fields)),
    passed_through=("server_tool_use", "mcp_tool_use"),
    passed_keys=("toolset_name",),
    reasoning=("thinking",),
    system_keys=("system",),
    unseen_types=("compaction",),
    result_blocks=("tool_result",),
    result_id_keys=("tool_use_id",),
    error_flags=("is_error",),
    stop_keys=("stop_reason",),
    finished=("end_turn",),
    out_of_room=("max_tokens", "model_context_window_exceeded"),
    interrupted=("refusal", "server_timeout"),
    malformed=("schema_enforcement_failed",),
    calling=("tool_use",),
    stop_for_calls="tool_use",
    call_types=("tool_use",),
    argument_keys=("input",),
    takes_object=True,
    new_call=lambda id_, name, arguments: {"type": "tool_use", "id": id_, "name": name, "input": arguments},
    error_reply=lambda call: {"type": "tool_result", "tool_use_id": call.id, "content": call.error, "is_error": True},
    answers_by_id=True,
)
