"""Langfuse's observations, as its API, its UI and its blob storage export them, and its older SDKs send them."""

from collections.abc import Iterable, Iterator

from refraction.messages.fields import as_object, objects, text_at
from refraction.model.values import Json
from refraction.offline.logs.forms.form import (
    EmptySpan,
    Fragment,
    LogEvent,
    LogForm,
    Object,
    Span,
    SpanData,
    SpanReader,
    decoded,
    exchange,
    is_trace,
    merged,
    request_in,
    seconds,
    tool_run,
)
from refraction.offline.logs.forms.litellm import REDACTED
from refraction.offline.logs.forms.opentelemetry import GEN_AI_KEYS, lacks_messages

_ADVICE = "export Langfuse's observations with their input and output, and see that the SDK captures them"


class LangfuseForm(LogForm):
    title = "Langfuse's observations"
    holders = ("data", "trace", "traces", "observations", "batch")
    rank = 2  # its rows have common keys, such as `id` and `type`

    @staticmethod
    def recognises(row: Object) -> bool:
        return (_is_observation(row) or _is_event(row) or _is_root(row) or _is_score(row)) and not is_trace(row)

    @staticmethod
    def span_reader(attributes: Object) -> SpanReader | None:
        if "langfuse.observation.input" in attributes and lacks_messages(attributes):
            return _span
        is_read = attributes.get("langfuse.observation.type") in ("generation", "tool")
        return _span if is_read and GEN_AI_KEYS.isdisjoint(attributes) else None

    def read(self, row: Object, file: str) -> Iterable[LogEvent]:
        if _is_observation(row):
            return _observation(row)
        if _is_event(row):
            (kind, _, action), body = row["type"].partition("-"), row["body"]
            data = body if kind == "observation" else body | {"type": kind}
            is_read = kind in ("generation", "tool", "observation")
            return [Fragment(str(body.get("id")), action == "update", data)] if is_read else ()
        shared = {"traceId": row.get("id"), "sessionId": row.get("sessionId"), "userId": row.get("userId")}
        return [record for one in objects(row.get("observations")) for record in _observation(merged([shared, one]))]

    def assemble(self, fragments: Iterator[Json]) -> Iterable[LogEvent]:
        return _observation(merged(fragments))


def _is_observation(row: Object) -> bool:
    is_timed = "startTime" in row or "start_time" in row
    return is_timed and "type" in row and "id" in row and ("traceId" in row or "trace_id" in row)


def _is_event(row: Object) -> bool:
    return type(row.get("body")) is dict and text_at(row, "type").endswith(("-create", "-update", "sdk-log"))


def _is_root(row: Object) -> bool:
    """Whether the row is what Langfuse calls a trace. Its input and output only repeat those of its observations."""
    is_own = "htmlPath" in row or "html_path" in row or "bookmarked" in row or type(row.get("observations")) is list
    return is_own and "id" in row and "timestamp" in row


def _is_score(row: Object) -> bool:
    return ("data_type" in row and "trace_id" in row) or ("dataType" in row and "traceId" in row)


def _observation(row: Object) -> Iterable[LogEvent]:
    def field(camel: str, snake: str) -> Json:
        return row.get(camel) or row.get(snake)

    if (kind := str(row.get("type")).lower()) not in ("generation", "tool"):
        return ()
    times = seconds(field("startTime", "start_time")), seconds(field("endTime", "end_time"))
    whose = field("sessionId", "session_id"), field("userId", "user_id")
    span = Span(field("traceId", "trace_id"), row.get("id"), *times, *whose)
    error = row.get("level") == "ERROR" and (field("statusMessage", "status_message") or True)
    options = field("modelParameters", "model_parameters")
    return _observed(span, kind, row.get("name"), row.get("input"), row.get("output"), error, options)


def _span(recorded: SpanData) -> Iterable[LogEvent]:
    def field(name: str) -> Json:
        return recorded.attributes.get(f"langfuse.observation.{name}")

    error = (field("level") == "ERROR" and (field("status_message") or True)) or recorded.error
    return _observed(
        recorded.span, field("type"), recorded.name, field("input"), field("output"), error, field("model.parameters")
    )


def _observed(
    span: Span, kind: str, name: Json, given: Json, output: Json, error: Json, options: Json
) -> list[LogEvent]:
    """The records of a generation or a tool. The present SDKs send the same fields as the attributes of a span."""
    if REDACTED in (given, output) or (kind == "tool" and given is None):
        return [EmptySpan(span, _ADVICE)]
    if kind == "tool":
        arguments = as_object(decoded(given))
        if arguments.keys() == {"args", "kwargs"} and not arguments["args"]:  # of a function under `@observe`
            given = arguments["kwargs"]
        return [tool_run(span, name, given, None, output, error)]
    request = request_in(given)
    messages, tools = [*request.messages], list[Json]()
    while messages and (spec := _tool_in(messages[-1])):
        tools.insert(0, spec)
        messages.pop()
    specs = request.tools or tools or as_object(decoded(options)).get("tools")
    request = request._replace(messages=messages, tools=specs)
    return [*exchange(span, request, output, _ADVICE, has_failed=bool(error))]


def _tool_in(message: Json) -> Json:
    """The tool's spec in a message, if any. The handler for LangChain lists tools as messages, after the real ones."""
    is_listed = type(message) is dict and message.get("role") == "tool" and len(message) == 2
    spec = as_object(message.get("content")) if is_listed else {}
    return spec if "function" in spec or ("name" in spec and ("input_schema" in spec or "parameters" in spec)) else None
