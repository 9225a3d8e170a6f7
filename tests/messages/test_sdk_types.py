"""What is read from each provider and written back to it, held to its SDK's own types."""

import json
from typing import get_args

import pytest

from refraction import Catalog, Limits, Policy, refract
from refraction.messages.providers import PROVIDERS
from tests.core.world import TEXT, record

STOPS = {"type": "function", "name": "stops", "parameters": record(["line"], line=TEXT)}
CATALOG, LINE = Catalog.load([STOPS]), {"line": "7"}
TAGGED = f"<tool_call>{json.dumps({'name': 'stops', 'arguments': LINE})}</tool_call>"
ORDINARY = {
    *("stop", "end_turn", "stop_sequence", "complete", "completed", "pause_turn", "compaction"),
    *("tool_calls", "tool_call", "tool_use", "function_call", "finish_reason_unspecified"),
}
"""After any other reason no call may run, so a reason that an SDK adds fails here until it is classified."""


def call(provider, call_id="c1", arguments=LINE):
    own = PROVIDERS[provider]
    return own.new_call(call_id, "stops", own.written(arguments))


def literals(annotation):
    return (
        [annotation]
        if isinstance(annotation, str)
        else [one for part in get_args(annotation) for one in literals(part)]
    )


def stop_reasons(sdk):
    if sdk == "chat":
        from openai.types.chat.chat_completion import Choice

        return literals(Choice.model_fields["finish_reason"].annotation)
    if sdk == "responses":
        from openai.types.responses import ResponseStatus

        return literals(ResponseStatus)
    if sdk == "anthropic":
        from anthropic.types import StopReason
        from anthropic.types.beta import BetaStopReason

        return literals(StopReason | BetaStopReason)
    if sdk == "gemini":
        from google.genai.types import FinishReason

        return list(FinishReason)
    if sdk == "cohere":
        from cohere.types import ChatFinishReason

        return literals(ChatFinishReason)
    if sdk == "mistral":  # mistral-common has no type for a response
        return ["stop", "length", "model_length", "error", "tool_calls"]
    from botocore.loaders import Loader

    return Loader().load_service_model("bedrock-runtime", "service-2")["shapes"]["StopReason"]["enum"]


def response(sdk, reason, calls):
    chat = {"role": "assistant", "tool_calls": calls}
    return {
        "responses": {"object": "response", "status": reason, "output": calls},
        "anthropic": {"role": "assistant", "stop_reason": reason, "content": calls},
        "gemini": {"candidates": [{"finishReason": reason, "content": {"role": "model", "parts": calls}}]},
        "bedrock": {"stopReason": reason, "output": {"message": {"role": "assistant", "content": calls}}},
        "cohere": {"finish_reason": reason, "message": chat},
        "ollama": {"done": True, "done_reason": reason, "message": chat},
    }.get(sdk, {"choices": [{"finish_reason": reason, "message": chat}]})


@pytest.mark.parametrize("sdk", ["chat", "responses", "anthropic", "gemini", "bedrock", "cohere", "mistral"])
def test_every_stop_reason_is_classified(sdk):
    calls = [call("chat" if sdk in ("cohere", "mistral") else sdk)]
    runs = {reason: refract(response(sdk, reason, calls), CATALOG).runnable for reason in stop_reasons(sdk)}
    assert runs == {reason: reason.lower() in ORDINARY for reason in runs}
    assert set(runs.values()) == {True, False}


@pytest.mark.parametrize("sdk", ["chat", "responses", "anthropic", "gemini", "bedrock", "ollama"])
@pytest.mark.parametrize("limits", [Limits(steps=2), Limits(input_bytes=200)])
def test_a_reply_past_a_limit_has_an_error_for_each_call(sdk, limits):
    calls = [call(sdk, f"id_{number}", {"line": "7" * 100}) for number in range(3)]
    result = refract(response(sdk, None, calls), CATALOG, policy=Policy(limits=limits))
    assert (result.status, result.issues[0].code) == ("rejected", "limit-exceeded")
    assert [f"id_{number}" in json.dumps(error) for number, error in enumerate(result.tool_errors())] == [True] * 3


def test_ollama_takes_back_a_lifted_call_and_an_error():
    from ollama import ChatResponse, Message

    lifted = refract(ChatResponse(done=True, message=Message(role="assistant", content=TAGGED)), CATALOG).to_native()
    assert Message(**lifted.message.model_dump()).tool_calls[0].function.arguments == LINE
    blocked = refract(Message(role="assistant", tool_calls=[call("ollama", arguments={})]), CATALOG)
    assert [Message(**error).tool_name for error in blocked.tool_errors()] == ["stops"]


PACKED = {"tool_uses": [{"recipient_name": "stops", "parameters": {"line": line}} for line in "78"]}


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": TAGGED + TAGGED.replace("7", "8")},
        {
            "role": "assistant",
            "tool_calls": [PROVIDERS["chat"].new_call("abcDEF123", "multi_tool_use.parallel", json.dumps(PACKED))],
        },
    ],
    ids=["lifted", "unpacked"],
)
def test_mistral_takes_back_derived_ids(message):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.protocol.instruct.validator import MistralRequestValidatorV3, ValidationMode

    native = refract(message, CATALOG).to_native()
    answers = [{"role": "tool", "tool_call_id": one["id"], "content": "ok"} for one in native["tool_calls"]]
    request = ChatCompletionRequest.from_openai([{"role": "user", "content": "Go"}, native, *answers], model="m")
    MistralRequestValidatorV3(ValidationMode.serving).validate_request(request)
    assert len({answer["tool_call_id"] for answer in answers}) == 2


@pytest.mark.parametrize("signature", [b"signed", None])
def test_gemini_gets_a_signature_with_a_lifted_call(signature):
    from google.genai.types import Content, Part

    native = refract(Content(role="model", parts=[Part(text=TAGGED, thought_signature=signature)]), CATALOG).to_native()
    (part,) = Content.model_validate(native.model_dump()).parts
    assert part.function_call.args == LINE
    sent = part.model_dump(mode="json")["thought_signature"]
    assert part.thought_signature == signature if signature else sent == "skip_thought_signature_validator"


@pytest.mark.parametrize(
    ("changes", "limits", "status"),
    [
        ({"arguments": '{"Line": "7"}'}, Limits(), "repaired"),
        ({"arguments": '{"line": "7'}, Limits(), "rejected"),
        ({"status": "incomplete"}, Limits(), "rejected"),
        ({}, Limits(input_bytes=5), "rejected"),
    ],
)
def test_a_call_keeps_its_namespace(changes, limits, status):
    from openai.types.responses import ResponseFunctionToolCall

    tools = [{"type": "namespace", "name": name, "tools": [STOPS]} for name in ("bus", "tram")]
    item = ResponseFunctionToolCall(**call("responses") | changes, namespace="tram")
    result = refract([item], tools, policy=Policy(limits=limits))
    (native,) = result.to_native()
    assert (result.status, result.calls[0].name) == (status, "tram.stops")
    assert (type(native), native.namespace, native.name) == (ResponseFunctionToolCall, "tram", "stops")
