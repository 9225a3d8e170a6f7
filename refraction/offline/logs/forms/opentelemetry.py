"""OpenTelemetry's spans and log records, in OTLP's JSON and in that of the SDK's console exporters."""

from collections.abc import Iterable, Iterator

from refraction.messages.fields import as_object, objects
from refraction.model.values import Json
from refraction.offline.logs.forms import conventions
from refraction.offline.logs.forms.form import LogForm, Object, Piece, Record, Span, is_trace
from refraction.offline.logs.times import seconds

_ERROR_CODES = (2, "ERROR", "STATUS_CODE_ERROR")
_IN_ORDER = ("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords")
_IN_SNAKE_CASE = ("resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records")
_HOLDERS = (*_IN_ORDER, *_IN_SNAKE_CASE, "batches", "instrumentationLibrarySpans")
_METRICS = ("resourceMetrics", "resource_metrics")
_ENVELOPES = frozenset((*_HOLDERS, *_METRICS)) - {"spans", "batches"}
_OF_OTLP = frozenset({"startTimeUnixNano", "observedTimeUnixNano", "timeUnixNano", "start_time_unix_nano"})
_NEVER_READ = frozenset(
    {"gen_ai.response.finish_reasons", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "server.port"}
)
"""Nearly every span has these, and to unwrap them would cost as much as all the others."""
_MARKS = _ENVELOPES | _OF_OTLP | {"observed_timestamp", "context.span_id"}


class OpenTelemetry(LogForm):
    title = "OpenTelemetry's GenAI and OpenInference spans, in OTLP's JSON or the SDK's"
    holders = _HOLDERS

    @staticmethod
    def recognises(row: Object) -> bool:
        is_span = "attributes" in row and ("spanId" in row or "span_id" in as_object(row.get("context") or row))
        return (is_span or not _MARKS.isdisjoint(row)) and not is_trace(row)

    @staticmethod
    def is_envelope(row: Object) -> bool:
        return "attributes" not in row

    def read(self, row: Object, file: str) -> Iterable[Record]:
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
        if (read := conventions.reader_of(attributes)) is None:
            return ()
        end = row.get("endTimeUnixNano") or row.get("end_time") or row.get("end_time_unix_nano")
        span = Span(trace, own, seconds(start), seconds(end), *conventions.session_and_user(attributes))
        status = row.get("status")
        status = status if type(status) is dict else row
        has_failed = (status.get("code") or status.get("status_code")) in _ERROR_CODES or "error.type" in attributes
        error = has_failed and (status.get("message") or status.get("description") or True)
        events = [_event(one) for one in row.get("events") or () if str(one.get("name")).startswith("gen_ai.")]
        return read(conventions.Recorded(span, row.get("name"), attributes, events, error))

    def assemble(self, pieces: Iterator[Json]) -> Iterator[Record]:
        """Each message of the older conventions is a log record. A span may have those of several requests."""
        events: list[Json] = []
        for piece in pieces:
            if events and events[-1]["name"] == conventions.CHOICE != piece["name"]:
                yield from _of_events(events)
                events = []
            if piece not in events[-8:]:  # the same file may be given twice
                events.append(piece)
        yield from _of_events(events)


def _log_record(row: Object, attributes: Object, trace: Json, own: Json) -> Iterable[Record]:
    name = row.get("eventName") or row.get("event_name") or attributes.get("event.name")
    given = (row.get(key) for key in ("timeUnixNano", "timestamp", "observedTimeUnixNano", "observed_timestamp"))
    time = next(filter(None, map(seconds, (*given, row.get("time_unix_nano")))), None)
    if name in conventions.MESSAGE_EVENTS:
        body = row.get("body") if "observed_timestamp" in row else _value(row.get("body"))
        event = {"name": name, "body": body or attributes, "trace": trace, "span": own, "time": time}
        return [Piece(f"{trace} {own}", time or 0, event)]
    if name != conventions.DETAILS:
        return ()
    span = Span(trace, own, time, time, *conventions.session_and_user(attributes))
    return conventions.gen_ai(conventions.Recorded(span, name, attributes, [], "error.type" in attributes))


def _of_events(events: list[Json]) -> Iterable[Record]:
    first, last = events[0], events[-1]
    span = Span(first["trace"], (first["span"], first["time"]), first["time"], last["time"])
    return conventions.gen_ai(conventions.Recorded(span, "", {}, [(one["name"], one["body"]) for one in events], False))


def _event(event: Object) -> tuple[str, Object]:
    return event["name"], _attributes(event.get("attributes"))


def _columns(row: Object) -> Object:
    """Of a row of a data frame, as Phoenix exports spans."""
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
    """OTLP wraps each value in an object that names its type."""
    if type(given) is not dict:
        return given or None
    for kind, value in given.items():
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(value.get("values", []))
        if kind in ("arrayValue", "array_value"):
            return [*map(_value, objects(value.get("values")))]
        return int(value) if kind in ("intValue", "int_value") else value
    return None
