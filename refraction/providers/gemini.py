"""Google's Gemini, in the camel case of its API and the snake case of its SDK."""

from refraction.model.values import Json
from refraction.providers.fields import Fields
from refraction.providers.provider import Blocked, Provider


def _error_reply(call: Blocked) -> Json:
    response = {"name": call.name, "response": {"error": call.error}} | ({"id": call.id} if call.id else {})
    return {"function_response" if call.holder == "function_call" else "functionResponse": response}


def _signed(call: Json, gone: Fields) -> Json:
    """A turn's first call must go back with a signature. Google documents this one for a call that has none."""
    signature = gone.get("thoughtSignature") or gone.get("thought_signature")
    return {**call, "thoughtSignature": signature or "skip_thought_signature_validator"}


GEMINI = Provider(
    "gemini",
    tool_holders=("functionDeclarations", "function_declarations"),
    input_keys=("parametersJsonSchema", "parameters_json_schema"),
    output_keys=("responseJsonSchema", "response_json_schema"),
    other_spec_keys=("behavior",),
    switches=(
        r"google_?(search(_?retrieval)?|maps)|(file|enterprise_?web|\w+ai)_?search",
        r"code_?execution|url_?context|retrieval|computer_?use",
    ),
    recognises=lambda fields, speaker: "candidates" in fields or speaker == "model",
    choice_lists=("candidates",),
    other_blocks=("thought", "thoughtSignature"),
    passed_keys=(
        *("executableCode", "executable_code", "codeExecutionResult", "code_execution_result"),
        *("functionResponse", "function_response", "toolResponse", "tool_response"),
    ),
    history_keys=("contents",),
    system_keys=("systemInstruction", "system_instruction"),
    unseen_keys=("cachedContent", "cached_content"),
    model_roles=("model",),
    result_holders=("functionResponse", "function_response"),
    result_id_keys=("id",),
    result_keys=("response",),
    result_wrappers=("output", "result"),
    stop_keys=("finishReason",),
    out_of_room=("max_tokens", "continuation"),
    interrupted=(
        *("safety", "recitation", "language", "other", "blocklist", "prohibited_content", "spii", "escalation"),
        *("image_safety", "image_prohibited_content", "image_recitation", "image_other", "no_image", "model_armor"),
        *("too_many_tool_calls", "missing_thought_signature", "pup_limited_disabled"),
    ),
    malformed=("malformed_function_call", "malformed_response", "unexpected_tool_call"),
    call_holders=("functionCall", "function_call"),
    modules=("google.",),
    argument_keys=("args",),
    unfinished_keys=("willContinue", "will_continue", "partialArgs", "partial_args"),
    takes_object=True,
    new_call=lambda id_, name, arguments: {"functionCall": {"id": id_, "name": name, "args": arguments}},
    lifted=_signed,
    error_reply=_error_reply,
)
