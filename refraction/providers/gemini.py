"""Google's Gemini, in the camel case of its API and the snake case of its SDK."""

from refraction.model.values import Json
from refraction.providers.provider import Blocked, Provider


def _error_reply(call: Blocked) -> Json:
    response = {"name": call.name, "response": {"error": call.error}} | ({"id": call.id} if call.id else {})
    return {"function_response" if call.holder == "function_call" else "functionResponse": response}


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
    stop_keys=("finishReason",),
    out_of_room=("max_tokens",),
    interrupted=("safety", "recitation"),
    malformed=("malformed_function_call",),
    call_holders=("functionCall", "function_call"),
    modules=("google.",),
    argument_keys=("args",),
    takes_object=True,
    new_call=lambda id_, name, arguments: {"functionCall": {"id": id_, "name": name, "args": arguments}},
    error_reply=_error_reply,
)
