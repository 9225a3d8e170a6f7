"""Amazon Bedrock's Converse API."""

from refraction.providers.provider import Provider

BEDROCK = Provider(
    "bedrock",
    tool_holders=("toolSpec", "toolConfig"),
    input_keys=("inputSchema",),
    schema_holders=("json",),
    switches=("cachePoint", "systemTool"),
    recognises=lambda fields, _: "stopReason" in fields,
    other_blocks=("reasoningContent",),
    reasoning=("reasoningContent", "reasoningText"),
    passed_through=("server_tool_use",),
    passed_keys=("toolResult",),
    result_holders=("toolResult",),
    result_id_keys=("toolUseId",),
    result_wrappers=("json",),
    error_states=(("status", "error"),),
    stop_keys=("stopReason",),
    finished=("end_turn",),
    out_of_room=("max_tokens", "model_context_window_exceeded"),
    interrupted=("content_filtered", "guardrail_intervened"),
    malformed=("malformed_tool_use", "malformed_model_output"),
    calling=("tool_use",),
    stop_for_calls="tool_use",
    call_holders=("toolUse",),
    argument_keys=("input",),
    id_keys=("toolUseId",),
    takes_object=True,
    new_call=lambda id_, name, arguments: {"toolUse": {"toolUseId": id_, "name": name, "input": arguments}},
    error_reply=lambda call: {
        "toolResult": {"toolUseId": call.id, "content": [{"text": call.error}], "status": "error"}
    },
    answers_by_id=True,
)
