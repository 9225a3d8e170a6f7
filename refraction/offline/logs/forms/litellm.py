"""LiteLLM's standard logging payloads, the arguments of its callbacks, and its proxy's spend logs."""

from base64 import b64decode
from collections.abc import Iterable

from refraction.messages.fields import as_object, text_at
from refraction.model.values import Json
from refraction.offline.logs.forms.form import (
    EmptySpan,
    LogEvent,
    LogForm,
    Object,
    Span,
    decoded,
    exchange,
    request_in,
    seconds,
)

REDACTED = "redacted-by-litellm"
_WRAPPED_ID = "resp_bGl0ZWxsbTp"
_ADVICE = "unset LiteLLM's `turn_off_message_logging`, and for spend logs set `store_prompts_in_spend_logs`"
_CHAT_CALLS = ("completion", "responses", "messages", "generate_content", "pass_through")
"""The call types that hold one of these are requests to a chat model. The others embed, transcribe and so on."""


class LiteLlmForm(LogForm):
    title = "LiteLLM's logs"
    holders = ("data",)

    @staticmethod
    def recognises(row: Object) -> bool:
        return ("call_type" in row and "startTime" in row) or "standard_logging_object" in row

    def read(self, row: Object, file: str) -> Iterable[LogEvent]:
        row = as_object(decoded(row.get("standard_logging_object"))) or row
        if (kind := row.get("call_type")) and not any(map(str(kind).__contains__, _CHAT_CALLS)):
            return ()
        # `id` is the provider's, which a cache repeats. A spend log makes up a session for a request that has none.
        own_id = row.get("litellm_call_id") or row.get("id") or row.get("request_id"), row.get("startTime")
        trace, session = (None, None) if "request_id" in row else (row.get("trace_id"), row.get("session_id"))
        times = seconds(row.get("startTime")), seconds(row.get("endTime"))
        span = Span(trace or row.get("session_id"), own_id, *times, session or None, row.get("end_user"))
        sent = as_object(decoded(row.get("proxy_server_request")))
        request = request_in(sent.get("body", sent)) if sent else None
        if not (request and request.messages):
            request = request_in(as_object(row.get("model_parameters")) | {"messages": decoded(row.get("messages"))})
        if request.messages and as_object(request.messages[-1]).get("content") == REDACTED:
            return [EmptySpan(span, _ADVICE)]
        response = decoded(row.get("response"))
        if name := text_at(response, "id").startswith(_WRAPPED_ID) and _unwrapped(response["id"]):
            response |= {"id": name}
        request = request._replace(follows=_unwrapped(request.follows)) if request.follows else request
        return exchange(span, request, response, _ADVICE, has_failed=row.get("status") == "failure")


def _unwrapped(name: Json) -> Json:
    """The provider's id of a stored response. LiteLLM wraps it in an id of its own, and logs either one."""
    if not str(name).startswith(_WRAPPED_ID):
        return name
    return b64decode(f"{name.removeprefix('resp_')}==").decode(errors="replace").rpartition("response_id:")[2]
