"""LangSmith's runs, as its SDK, its command line and its API give them, and as the SDK sends them."""

from collections.abc import Iterable, Iterator

from refraction.messages.conversations import listed_tools
from refraction.messages.fields import as_object, objects
from refraction.messages.transcripts import gap
from refraction.model.values import Json
from refraction.offline.logs.forms.form import (
    EmptySpan,
    Fragment,
    LogEvent,
    LogForm,
    Object,
    Span,
    decoded,
    exchange,
    follows_in,
    is_trace,
    merged,
    request_in,
    seconds,
    tool_run,
)

_ADVICE = "export the runs with their inputs and outputs, and unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"
_LEFT_OUT = {"role": "user", "content": ""}
"""What the wrapper for Gemini records in place of results."""


class LangSmithForm(LogForm):
    title = "LangSmith's runs"
    holders = ("runs", "post", "patch")

    @staticmethod
    def recognises(row: Object) -> bool:
        is_run = ("run_type" in row and ("inputs" in row or "trace_id" in row)) or "dotted_order" in row
        return is_run and not is_trace(row)

    def read(self, row: Object, file: str) -> Iterator[LogEvent]:
        is_half = not row.get("end_time") or "inputs" not in row or "run_type" not in row
        if is_half and row.get("id") and row.get("run_type") in (None, "llm", "tool"):  # as the SDK sends a long run
            yield Fragment(str(row["id"]), bool(row.get("end_time")), row | {"child_runs": None})
        else:
            yield from _run(row)
        for child in objects(row.get("child_runs")):
            yield from self.read(child, file)

    def assemble(self, fragments: Iterator[Json]) -> Iterable[LogEvent]:
        return _run(merged(fragments))


def _run(row: Object) -> Iterable[LogEvent]:
    if (kind := row.get("run_type")) not in ("llm", "tool"):
        return ()
    extra = as_object(decoded(row.get("extra")))
    about = as_object(extra.get("metadata") or row.get("custom_metadata"))
    session = about.get("thread_id") or about.get("session_id") or about.get("conversation_id")
    times = seconds(row.get("start_time")), seconds(row.get("end_time"))
    span = Span(row.get("trace_id"), row.get("id") or row.get("run_id"), *times, session, about.get("user_id"))
    inputs, outputs, error = decoded(row.get("inputs")), decoded(row.get("outputs")), row.get("error")
    if kind == "llm":
        request, options = request_in(inputs), as_object(extra.get("invocation_params"))
        if options:
            request = request._replace(
                tools=request.tools or listed_tools(options), follows=request.follows or follows_in(options)
            )
        if _LEFT_OUT in request.messages:
            messages = [gap(None, None).message if one == _LEFT_OUT else one for one in request.messages]
            request = request._replace(messages=messages)
        return exchange(span, request, outputs, _ADVICE, has_failed=bool(error))
    if not (inputs or outputs or error):
        return [EmptySpan(span, _ADVICE)]
    result = outputs["output"] if as_object(outputs).keys() == {"output"} else outputs or None
    return [tool_run(span, row.get("name"), inputs, extra.get("tool_call_id"), result, error)]
