"""Reads OpenTelemetry's spans and log records, in OTLP's JSON and in that of the SDK's console exporters."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from refraction.messages.fields import as_object, objects
from refraction.messages.transcripts import lost_turns
from refraction.model.values import Json
from refraction.offline.logs.forms.form import (
    FORMS,
    EmptySpan,
    Fragment,
    LogEvent,
    LogForm,
    LoggedExchange,
    ModelRequest,
    Object,
    Span,
    SpanData,
    SpanReader,
    decoded,
    decoded_whole,
    is_trace,
    reply_in,
    request_in,
    seconds,
    stored_name,
    tool_run,
)
from refraction.offline.logs.forms.litellm import REDACTED

_ERROR_CODES = (2, "ERROR", "STATUS_CODE_ERROR")
_IN_ORDER = ("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords")
_IN_SNAKE_CASE = ("resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records")
_HOLDERS = (*_IN_ORDER, *_IN_SNAKE_CASE, "batches", "instrumentationLibrarySpans")
_METRICS = ("resourceMetrics", "resource_metrics")
_ENVELOPES = frozenset((*_HOLDERS, *_METRICS)) - {"spans", "batches"}
_OTLP_KEYS = frozenset({"startTimeUnixNano", "observedTimeUnixNano", "timeUnixNano", "start_time_unix_nano"})
_NEVER_READ = frozenset(
    {"gen_ai.response.finish_reasons", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "server.port"}
)
"""Nearly every span has these, and to unwrap them would cost as much as all the others."""
_OTEL_KEYS = _ENVELOPES | _OTLP_KEYS | {"observed_timestamp", "context.span_id"}
_CHOICE, _DETAILS = "gen_ai.choice", "gen_ai.client.inference.operation.details"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_MESSAGE_EVENTS = (*_ROLES, _CHOICE)
_CHAT_OPERATIONS = (
    *(None, "chat", "text_completion", "generate_content"),
    *("completion", "acompletion", "responses", "aresponses", "anthropic_messages"),  # LiteLLM's and OpenLLMetry's
)
GEN_AI_KEYS = frozenset(
    {
        "gen_ai.operation.name",
        "gen_ai.system",
        "gen_ai.request.model",
        "gen_ai.response.model",
        "gen_ai.input.messages",
        "gen_ai.tool.name",
    }
)
_MESSAGE_ATTRIBUTES = frozenset(
    {"gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.prompt", "gen_ai.completion"}
)
_CONTENTS = ("content", "arguments", "response", "result", "text", "kwargs")
_BLOCK_KEYS = frozenset({"type", "text", "toolUse", "toolResult", "reasoningContent"})
_MAX_ATTRIBUTES = 128
_FIRST_ROLES = frozenset({"gen_ai.prompt.0.role", "llm.input_messages.0.message.role"})
_GEN_AI_ADVICE = (
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT to SPAN_ONLY. Where it is `true` or EVENT_ONLY, the "
    "messages are log records, so give the file of those too"
)


class OpenTelemetryForm(LogForm):
    title = "OpenTelemetry's GenAI spans, in OTLP's JSON or the SDK's"
    holders = _HOLDERS
    rank = 0

    def __init__(self) -> None:
        self._libraries = [form.span_reader for form in FORMS if form.span_reader is not LogForm.span_reader]

    @staticmethod
    def recognises(row: Object) -> bool:
        is_span = "attributes" in row and ("spanId" in row or "span_id" in as_object(row.get("context") or row))
        return (is_span or not _OTEL_KEYS.isdisjoint(row)) and not is_trace(row)

    @staticmethod
    def is_envelope(row: Object) -> bool:
        return "attributes" not in row

    def read(self, row: Object, file: str) -> Iterable[LogEvent]:
        attributes = _attributes(row.get("attributes")) if "context.span_id" not in row else _columns(row)
        if not attributes:
            return ()
        ids = row.get("context") or row
        trace = ids.get("traceId") or ids.get("trace_id") or row.get("context.trace_id")
        own = ids.get("spanId") or ids.get("span_id") or row.get("context.span_id")
        if type(own) is str and own.startswith("0x"):
            trace, own = str(trace)[2:], own[2:]
        start = row.get("startTimeUnixNano") or row.get("start_time") or row.get("start_time_unix_nano")
        if start is None and "name" not in row:
            return _log_record(row, attributes, trace, own)
        if (read := self._reader(attributes)) is None:
            return ()
        end = row.get("endTimeUnixNano") or row.get("end_time") or row.get("end_time_unix_nano")
        span = Span(trace, own, seconds(start), seconds(end), *_session_and_user(attributes))
        status = row.get("status")
        status = status if type(status) is dict else row
        has_failed = (status.get("code") or status.get("status_code")) in _ERROR_CODES or "error.type" in attributes
        error = has_failed and (status.get("message") or status.get("description") or True)
        events = [_event(one) for one in row.get("events") or () if str(one.get("name")).startswith("gen_ai.")]
        return read(SpanData(span, row.get("name"), attributes, events, error))

    def _reader(self, attributes: Object) -> SpanReader | None:
        """Choose a span's reader. A library's own attributes win over the GenAI ones, which may be incomplete."""
        for reader_for in self._libraries:
            if read := reader_for(attributes):
                return read
        return _gen_ai_reader(attributes)

    def assemble(self, fragments: Iterator[Json]) -> Iterator[LogEvent]:
        """Join log records, which hold one message each, into exchanges. A span may have several requests."""
        events: list[Json] = []
        for fragment in [*fragments]:  # taken first, since a fault shows only after its own row
            if events and events[-1]["name"] == _CHOICE != fragment["name"]:
                yield from _of_events(events)
                events = []
            if fragment not in events[-8:]:  # the same file may be given twice
                events.append(fragment)
        yield from _of_events(events)


def _log_record(row: Object, attributes: Object, trace: Json, own: Json) -> Iterable[LogEvent]:
    name = row.get("eventName") or row.get("event_name") or attributes.get("event.name")
    given = (row.get(key) for key in ("timeUnixNano", "timestamp", "observedTimeUnixNano", "observed_timestamp"))
    time = next(filter(None, map(seconds, (*given, row.get("time_unix_nano")))), None)
    if name in _MESSAGE_EVENTS:
        body = row.get("body") if "observed_timestamp" in row else _value(row.get("body"))
        event = {"name": name, "body": body or attributes, "trace": trace, "span": own, "time": time}
        return [Fragment(f"{trace} {own}", time or 0, event)]
    if name != _DETAILS:
        return ()
    span = Span(trace, own, time, time, *_session_and_user(attributes))
    return _gen_ai_model(SpanData(span, name, attributes, [], "error.type" in attributes))


def _of_events(events: list[Json]) -> Iterable[LogEvent]:
    first, last = events[0], events[-1]
    span = Span(first["trace"], (first["span"], first["time"]), first["time"], last["time"])
    return _gen_ai_model(SpanData(span, "", {}, [(one["name"], one["body"]) for one in events], False))


def _event(event: Object) -> tuple[str, Object]:
    return event["name"], _attributes(event.get("attributes"))


def _columns(row: Object) -> Object:
    """The attributes in a row of a data frame, as Phoenix exports spans."""
    named = {key.removeprefix("attributes."): value for key, value in row.items() if key.startswith("attributes.")}
    return {"openinference.span.kind": row.get("span_kind")} | {k: v for k, v in named.items() if v is not None}


def _attributes(given: Json) -> Object:
    if type(given) is not list:
        return as_object(given)
    return {
        one["key"]: value["stringValue"] if "stringValue" in (value := one.get("value") or {}) else _value(value)
        for one in given
        if one["key"] not in _NEVER_READ
    }


def _value(given: Json) -> Json:
    """Unwrap a value from the object in which OTLP names its type."""
    if type(given) is not dict:
        return given or None
    for kind, value in given.items():
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(value.get("values", []))
        if kind in ("arrayValue", "array_value"):
            return [*map(_value, objects(value.get("values")))]
        return int(value) if kind in ("intValue", "int_value") else value
    return None


# OpenTelemetry's GenAI conventions, in each of their versions


def lacks_messages(attributes: Object) -> bool:
    """Whether a span tells of a request to a model by the GenAI conventions, but leaves its messages out."""
    return _gen_ai_reader(attributes) is _gen_ai_model and _MESSAGE_ATTRIBUTES.isdisjoint(attributes)


def _gen_ai_reader(attributes: Object) -> SpanReader | None:
    """The function that reads a span with these attributes, or None if it tells of neither a model nor a tool."""
    if attributes.get("gen_ai.operation.name") == "execute_tool" or attributes.get("traceloop.span.kind") == "tool":
        return _gen_ai_tool
    operation = attributes.get("gen_ai.operation.name") or attributes.get("llm.request.type")
    if operation not in _CHAT_OPERATIONS or GEN_AI_KEYS.isdisjoint(attributes):
        return None
    return _gen_ai_tool if operation is None and "gen_ai.tool.name" in attributes else _gen_ai_model


def _session_and_user(attributes: Object) -> tuple[Json, Json]:
    get = attributes.get
    return get("gen_ai.conversation.id") or get("session.id"), get("user.id") or get("enduser.id")


def _gen_ai_model(recorded: SpanData) -> Iterable[LogEvent]:
    span, _, given, events, error = recorded
    for name, body in events:
        if name not in _MESSAGE_EVENTS:  # the details, or the `gen_ai.content.prompt` of 2024
            given = given | body
    if "gen_ai.input.messages" in given or "gen_ai.output.messages" in given:
        request = ModelRequest(decoded_whole(given.get("gen_ai.input.messages"), "gen_ai.input.messages") or [])
        reply = decoded_whole(given.get("gen_ai.output.messages"), "gen_ai.output.messages") or []
        if reply and not (reply[0].get("parts") or reply[0].get("content") or reply[0].get("tool_calls")):
            reply = []  # LiteLLM leaves the calls out, so only the next request shows them
    elif "gen_ai.prompt" in given or "gen_ai.completion" in given:
        request, reply = request_in(given.get("gen_ai.prompt")), reply_in(given.get("gen_ai.completion"))
    elif events := [one for one in events if one[0] in _MESSAGE_EVENTS] or _listed_events(given):
        request, reply = _in_events(events)
    else:
        listed = indexed_lists(given, ("gen_ai.prompt", "gen_ai.completion"))
        request = ModelRequest(with_gap_if_cut([*map(_indexed_message, listed["gen_ai.prompt"])], given))
        reply = [{"role": "assistant"} | _indexed_message(one) for one in listed["gen_ai.completion"]]
    messages = request.messages
    if int(given.get("gen_ai.request.choice.count") or 1) > 1:
        reply = reply[:1]
    if not (any(map(_has_content, messages)) or any(map(_has_content, reply))):
        return () if error else [EmptySpan(span, _GEN_AI_ADVICE)]
    if told := decoded(given.get("gen_ai.system_instructions")):
        messages = [{"role": "system", "content": told}, *messages]
    follows = request.follows or given.get("gen_ai.request.previous_response.id")
    if str(span.session).startswith("conv_"):
        follows = follows or span.session
    request = ModelRequest(
        messages, given.get("gen_ai.tool.definitions") or request.tools or _older_tools(given), follows
    )
    return [LoggedExchange(span, request, reply, stored_name(request, given.get("gen_ai.response.id")))]


def _has_content(message: Json) -> bool:
    """Whether a message has content. With capture off, some libraries still record roles and tools' names."""
    for part in (*(message.get("parts") or ()), message, *(message.get("tool_calls") or ())):
        fields = part.get("function", part)
        for key in _CONTENTS:
            if fields.get(key) not in (None, "", REDACTED):
                return True
    return False


def _listed_events(attributes: Object) -> list[tuple[str, Json]]:
    """The span's events, where Logfire keeps them in an attribute."""
    events = objects(decoded(attributes.get("events")))
    return [(one["event.name"], one) for one in events if one.get("event.name") in _MESSAGE_EVENTS]


def _in_events(events: list[tuple[str, Json]]) -> tuple[ModelRequest, list[Json]]:
    messages, choices = [], []
    for name, given in events:
        body = as_object(decoded(given))
        body = as_object(decoded(body.get("gen_ai.event.content"))) or body  # Azure's
        said = decoded(body.get("message")) or body
        said = said if type(said) is dict else {"content": said}
        message = {"role": said.get("role") or _ROLES.get(name, "assistant"), "content": _content(said.get("content"))}
        if calls := decoded(said.get("tool_calls") or body.get("tool_calls")):
            message["tool_calls"] = calls
        if name == _CHOICE:
            choices.append(message | {"finish_reason": body.get("finish_reason")})
        else:
            messages.append(message | ({"tool_call_id": body.get("id")} if _ROLES[name] == "tool" else {}))
    return ModelRequest(messages), choices[:1]


def _content(given: Json) -> Json:
    """A message's content, whose blocks may be recorded as JSON text."""
    blocks = decoded(given) if type(given) is str and given.startswith("[{") else None
    is_block = (type(one) is dict and not _BLOCK_KEYS.isdisjoint(one) for one in blocks or ())
    return blocks if type(blocks) is list and all(is_block) else given


def _indexed_message(given: Object) -> Object:
    """Read a message of OpenLLMetry's, in which every field was an attribute."""
    message = {key: given[key] for key in ("role", "tool_call_id", "finish_reason") if given.get(key)}
    message["content"] = given.get("content") if given.get("role") == "tool" else _content(given.get("content"))
    if calls := indexed_items(given.get("tool_calls")) or objects([given.get("function_call")]):
        message["tool_calls"] = [chat_call(one.get("id"), one.get("function") or one) for one in calls]
    return message


def _older_tools(attributes: Object) -> Json:
    if "llm.request.functions.0.name" in attributes:
        tools = indexed_lists(attributes, ("llm.request.functions",))["llm.request.functions"]
        return [
            {"name": one.get("name"), "description": one.get("description")}
            | {"parameters": decoded(one.get("parameters") or one.get("input_schema"))}
            for one in tools
        ]
    return as_object(decoded(attributes.get("model_request_parameters"))).get("function_tools")  # Pydantic AI's


def _gen_ai_tool(recorded: SpanData) -> Iterable[LogEvent]:
    span, name, given, events, error = recorded
    arguments = first_of(given, "gen_ai.tool.call.arguments", "tool_arguments")
    result = first_of(given, "gen_ai.tool.call.result", "tool_response")
    if arguments is None and (entity := as_object(decoded(given.get("traceloop.entity.input")))):
        arguments, result = entity.get("inputs", entity.get("kwargs")), given.get("traceloop.entity.output")
    if arguments is None and events:
        arguments, result = events[0][1].get("content"), _content(events[-1][1].get("message"))
    if arguments is None:
        return [EmptySpan(span, _GEN_AI_ADVICE)]
    tool = first_of(given, "gen_ai.tool.name", "traceloop.entity.name") or name
    return [tool_run(span, tool, arguments, given.get("gen_ai.tool.call.id"), result, error)]


def with_gap_if_cut(messages: list[Json], attributes: Object) -> list[Json]:
    """Mark that messages are missing if the span is full, since an SDK then drops its oldest attributes."""
    if len(attributes) < _MAX_ATTRIBUTES or not messages or not _FIRST_ROLES.isdisjoint(attributes):
        return messages
    return [lost_turns(None).message, *(one for one in messages if one.get("role"))]


def chat_call(call_id: Json, function: Object) -> Object:
    named = {"name": function.get("name"), "arguments": function.get("arguments", "{}")}
    return {"id": call_id, "type": "function", "function": named}


def first_of(given: Object, *keys: str) -> Json:
    for key in keys:
        if (value := given.get(key)) is not None:
            return value
    return None


# Attributes are flat, so a list of objects is spelt `name.0.key`, `name.1.key`.


def indexed_lists(attributes: Object, names: tuple[str, ...]) -> dict[str, list[Object]]:
    found: dict[str, Object] = {name: {} for name in names}
    for key, value in attributes.items():
        if key.startswith(names):
            name, path, last = _steps(key, names)
            node = found[name]
            for step in path:
                node = node.get(step) or node.setdefault(step, {})
            node[last] = value
    return {name: indexed_items(items.get("", items)) for name, items in found.items()}


@lru_cache(maxsize=4096)
def _steps(key: str, names: tuple[str, ...]) -> tuple[str, list[Json], Json]:
    name = next(filter(key.startswith, names))
    steps = [int(step) if step.isdecimal() else step for step in key[len(name) :].split(".")[1:]] or [""]
    return name, steps[:-1], steps[-1]


def indexed_items(given: Json) -> list[Object]:
    """The items of a list, or of an object whose keys are their places."""
    if type(given) is dict:
        return [given[place] for place in sorted(key for key in given if type(key) is int)]
    return objects(decoded(given))
