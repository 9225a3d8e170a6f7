"""OpenAI's Chat Completions, as it and the servers that copy it speak it, and its Responses API."""

from refraction.providers.fields import text_at
from refraction.providers.provider import Provider

CHAT = Provider(
    "chat",
    tool_holders=("function", "tools", "functions"),
    free_text_holders=("custom",),
    other_spec_keys=("strict",),
    recognises=lambda fields, _: "choices" in fields,
    choice_lists=("choices",),
    call_lists=("tool_calls",),
    passed_through=("custom",),
    reasoning=("reasoning_content", "reasoning"),
    stop_keys=("finish_reason",),
    finished=("stop",),
    out_of_room=("length", "model_length", "max_tokens"),
    interrupted=("content_filter", "error"),
    calling=("tool_calls", "function_call"),
    stop_for_calls="tool_calls",
    call_holders=("function",),
    has_stray_keys=True,
    new_call=lambda id_, name, text: {"id": id_, "type": "function", "function": {"name": name, "arguments": text}},
    new_calls_at=lambda message, _: (*message, "tool_calls"),
    nulls_empty_text=True,
    answers_by_id=True,
)

CHAT_FUNCTION = Provider(
    "chat-function",
    lone_calls=("function_call",),
    error_reply=lambda call: {"role": "function", "name": call.name, "content": call.error},
)

RESPONSES = Provider(
    "responses",
    recognises=lambda fields, _: text_at(fields, "object") == "response",
    result_types=("function_call_output",),
    text_types=("output_text",),
    passed_through=(
        *("custom_tool_call", "mcp_call", "mcp_approval_request", "mcp_list_tools", "tool_search_call", "program"),
        *("web_search_call", "file_search_call", "computer_call", "code_interpreter_call", "image_generation_call"),
        *("shell_call", "local_shell_call", "apply_patch_call"),
    ),
    reasoning=("reasoning", "reasoning_text", "summary_text", "summary"),
    request_keys=("instructions", "input", "prompt", "tools", "tool_choice", "metadata"),
    stop_keys=("status",),
    out_of_room=("incomplete",),
    interrupted=("failed", "cancelled", "in_progress", "queued"),
    call_types=("function_call",),
    id_keys=("call_id",),
    namespace_key="namespace",
    unfinished=("incomplete", "in_progress"),
    new_call=lambda id_, name, text: {"type": "function_call", "call_id": id_, "name": name, "arguments": text},
    new_calls_at=lambda message, _: message[:-1],
    item_id="id",
    error_reply=lambda call: {"type": "function_call_output", "call_id": call.id, "output": call.error},
    answers_by_id=True,
)
