"""Reads the OpenTelemetry spans that Vercel's AI SDK writes."""

from collections.abc import Iterable

from refraction.messages.fields import objects
from refraction.offline.logs.forms.form import (
    LogEvent,
    LogForm,
    Object,
    SpanData,
    SpanReader,
    decoded,
    decoded_whole,
    exchange,
    request_in,
    tool_run,
)
from refraction.offline.logs.forms.opentelemetry import (
    chat_call,
    first_of,
)


class VercelForm(LogForm):
    title = "the spans of Vercel's AI SDK"

    @staticmethod
    def span_reader(attributes: Object) -> SpanReader | None:
        operation = attributes.get("ai.operationId")
        if operation in ("ai.generateText.doGenerate", "ai.streamText.doStream"):
            return _model
        return _tool if operation == "ai.toolCall" else None


def _model(recorded: SpanData) -> Iterable[LogEvent]:
    span, _, given, _, error = recorded
    tools = [*map(decoded, given.get("ai.prompt.tools") or ())]
    request = request_in(decoded_whole(given.get("ai.prompt.messages"), "ai.prompt.messages"))._replace(tools=tools)
    calls = [
        chat_call(one.get("toolCallId"), {"name": one.get("toolName"), "arguments": first_of(one, "input", "args")})
        for one in objects(decoded(given.get("ai.response.toolCalls")))
    ]
    text = given.get("ai.response.text")
    reply = (calls or text) and {"role": "assistant", "content": text, "tool_calls": calls}
    return exchange(span, request, reply, "set `recordInputs` and `recordOutputs`", has_failed=bool(error))


def _tool(recorded: SpanData) -> Iterable[LogEvent]:
    span, _, given, _, error = recorded
    tool, arguments, call_id, result = (given.get(f"ai.toolCall.{key}") for key in ("name", "args", "id", "result"))
    return () if arguments is None else [tool_run(span, tool, arguments, call_id, result, error)]
