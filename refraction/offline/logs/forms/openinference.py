"""Reads the OpenTelemetry spans that have OpenInference's attributes."""

from collections.abc import Iterable

from refraction.messages.conversations import is_conversation, listed_tools
from refraction.messages.fields import as_object
from refraction.model.values import Json
from refraction.offline.logs.forms.form import (
    NO_REQUEST,
    EmptySpan,
    LogEvent,
    LogForm,
    LoggedExchange,
    ModelRequest,
    Object,
    SpanData,
    SpanReader,
    decoded,
    exchange,
    follows_in,
    request_in,
    stored_name,
    tool_run,
)
from refraction.offline.logs.forms.opentelemetry import (
    chat_call,
    first_of,
    indexed_items,
    indexed_lists,
    with_gap_if_cut,
)

_HIDDEN = "__REDACTED__"
_ADVICE = "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and their kin"


class OpenInferenceForm(LogForm):
    title = "OpenInference's spans"

    @staticmethod
    def span_reader(attributes: Object) -> SpanReader | None:
        if not (kind := attributes.get("openinference.span.kind")):
            return None
        return _model if kind == "LLM" else _tool if kind == "TOOL" else lambda _: ()


def _model(recorded: SpanData) -> Iterable[LogEvent]:
    span, _, given, _, error = recorded
    # The provider's own request is whole, while an SDK drops the oldest attributes of a span that has over 128.
    sent = decoded(given.get("input.value"))
    request = request_in(sent) if type(sent) is dict and "model" in sent else NO_REQUEST
    is_whole = is_conversation(request.messages) or bool(request.follows)
    wanted = ("llm.output_messages", *(() if is_whole else ("llm.input_messages", "llm.tools")))
    listed = indexed_lists(given, wanted)
    if not is_whole:
        messages = [*map(_message, listed["llm.input_messages"])]
        messages = with_gap_if_cut(messages, given)
        if not messages or ("role" not in messages[0] and is_conversation(request_in(sent).messages)):
            messages = [] if sent == _HIDDEN else request_in(sent).messages
        options = as_object(decoded(given.get("llm.invocation_parameters")))
        specs = [decoded(_field(one, "tool", "json_schema")) for one in listed["llm.tools"]]
        request = ModelRequest(messages, listed_tools(options) or specs, follows_in(options))
    reply = [*map(_message, listed["llm.output_messages"])]
    answered = given.get("output.value")
    if any(one.get("content") == _HIDDEN for one in (*request.messages[-1:], *reply)):
        return [EmptySpan(span, _ADVICE)]
    if not reply:
        return exchange(span, request, answered != _HIDDEN and answered, _ADVICE, has_failed=bool(error))
    if len(reply) > 1 and '"choices"' in str(answered):
        reply = reply[:1]
    reply[-1] |= {"role": "assistant"} | (
        {"finish_reason": reason} if (reason := given.get("llm.finish_reason")) else {}
    )
    return [LoggedExchange(span, request, reply, stored_name(request, '"resp' in str(answered) and decoded(answered)))]


def _message(given: Object) -> Object:
    fields = given.get("message") or _nested(given)["message"]
    message = {"role": fields.get("role"), "content": fields.get("content")}
    if "contents" in fields and not message["content"]:
        parts = [_field(one, "message_content") or {} for one in indexed_items(fields["contents"])]
        blocks = [one for one in parts if one.get("type") not in ("tool_use", None) or "text" in one]
        message["content"] = [{"type": "text"} | one for one in blocks] or None
    if "tool_calls" in fields:
        calls = [_field(one, "tool_call") for one in indexed_items(fields["tool_calls"])]
        message["tool_calls"] = [chat_call(one.get("id"), one.get("function", {})) for one in calls]
    elif name := fields.get("function_call_name"):
        message["function_call"] = {"name": name, "arguments": fields.get("function_call_arguments_json")}
    if "tool_call_id" in fields:
        message |= {"role": "tool", "tool_call_id": fields["tool_call_id"]}
    if "name" in fields and message["role"] in ("tool", "function"):
        message["name"] = fields["name"]
    return message


def _tool(recorded: SpanData) -> Iterable[LogEvent]:
    span, name, given, _, error = recorded
    if given.get("input.value") in (None, _HIDDEN):
        return [EmptySpan(span, _ADVICE)]
    tool, call_id = given.get("tool.name") or name, first_of(given, "tool.id", "tool_call.id")
    return [tool_run(span, tool, given["input.value"], call_id, given.get("output.value"), error)]


def _field(given: Object, *path: str) -> Json:
    node = given if path[0] in given else _nested(given)
    for key in path:
        node = node.get(key) or {}
    return node


def _nested(flat: Object) -> Object:
    """Turn dotted keys into nested data. An export may have rebuilt the lists, and left the dots in their items."""
    nested: Object = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        node = nested
        for step in path:
            node = node.setdefault(step, {})
        node[last] = value
    return nested
