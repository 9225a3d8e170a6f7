"""Defines a form of log, the events that it maps its rows to, and the readers that all forms share."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

from pydantic_core import from_json

from refraction.errors import RefractionError
from refraction.messages.conversations import HISTORY_KEYS, is_reply, listed_tools, opening_of
from refraction.messages.dispatch import role_of, unwrap_message
from refraction.messages.events import Prompt, ToolResult
from refraction.messages.fields import text_at
from refraction.model.values import Json

Object: TypeAlias = dict[str, Json]

_TRACE_KEYS = frozenset({"messages", "contents", "choices", "role", "calls", "generated_text", "format_version"})
_STARTS_OF_JSON = ("{", "[", '"')
_MAX_SECONDS = 1e11
"""A number past this, which as seconds is after the year 5000, counts a smaller unit."""


class BadRowError(RefractionError):
    """One row cannot be used. The run goes on."""


class Span(NamedTuple):
    """Where an event belongs: its trace, its id, its times and whose it is. What the log does not say is None."""

    trace: Json
    id: Json
    start: float | None
    end: float | None
    session: Json = None
    user: Json = None


class ModelRequest(NamedTuple):
    messages: list[Json]
    """In any provider's form, with the instructions as the first."""
    tools: Json = None
    """Their specifications, as a list or as its JSON."""
    follows: Json = None
    """The name of the stored response or conversation that it goes on from."""


class LoggedExchange(NamedTuple):
    """One request to a model, with the reply."""

    span: Span
    request: ModelRequest
    reply: list[Json]
    """Its messages or items. It is empty if the request failed."""
    name: Json = None
    """By which a later request may follow it."""


class ToolRun(NamedTuple):
    """One run of a tool, with its result."""

    span: Span
    tool: str
    arguments: Json
    call_id: Json
    result: Json
    is_error: bool


class EmptySpan(NamedTuple):
    """A step whose content was not recorded."""

    span: Span
    advice: str
    """How to record it."""


class Fragment(NamedTuple):
    """A part of an event that spans several rows. Those with one key are given to `assemble` together."""

    key: str
    order: float
    """What they are sorted by. Equal ones keep the log's order, so 0 will do for a log that is written in order."""
    data: Json


class Transcript(NamedTuple):
    """A whole conversation."""

    context: Object
    """What rules read as `context`. Its `session`, if it has one, names the conversation in reports."""
    messages: list[Json]
    """In any provider's form."""
    times: Sequence[float | None] = ()
    """Of each message, in seconds since 1970."""
    is_coding_agent: bool = False
    """Whether to judge it as the hook would, by the context's `agent` and `cwd`. Then any tool is taken to exist."""


LogEvent: TypeAlias = LoggedExchange | ToolRun | EmptySpan | Fragment | Transcript


class SpanData(NamedTuple):
    """The content of an OpenTelemetry span, whichever JSON it came in."""

    span: Span
    name: Json
    attributes: Object
    events: list[tuple[str, Json]]
    error: Json
    """Its text, or whether there was one."""


SpanReader: TypeAlias = Callable[[SpanData], Iterable[LogEvent]]

FORMS: list[type["LogForm"]] = []
"""Every subclass of `LogForm`, by rank."""


class LogForm:
    """One library's way of writing a log. To add one, subclass this in a new module of this package.

    A library with rows of its own defines `recognises` and `read`. One that puts its own attributes on OpenTelemetry's
    spans defines `span_reader`. Each import makes its own instance, so that may remember earlier rows.
    """

    title: str
    """As the message for an unknown form lists it."""
    holders: tuple[str, ...] = ()
    """The keys under which a document holds a list of its rows."""
    rank = 1
    """Where two forms recognise a row or a span, the one with the lower rank gets it."""

    def __init_subclass__(cls) -> None:
        FORMS.append(cls)
        FORMS.sort(key=lambda form: (form.rank, form.__name__))

    @staticmethod
    def recognises(row: Object) -> bool:
        """Whether a row is of this form."""
        return False

    @staticmethod
    def span_reader(attributes: Object) -> SpanReader | None:
        """The function that reads an OpenTelemetry span with these attributes, if they are this library's."""
        return None

    @staticmethod
    def is_envelope(row: Object) -> bool:
        """Whether a row that it recognises only holds others, under its `holders`."""
        return False

    def adopts(self, row: Object) -> bool:
        """Whether a row that no form recognises is its own, when it follows one that is."""
        return False

    def read(self, row: Object, file: str) -> Iterable[LogEvent]:
        """Map a row to its events. Raises `BadRowError`."""
        raise NotImplementedError

    def assemble(self, fragments: Iterator[Json]) -> Iterable[LogEvent]:
        """Make events from the data of the fragments that have one key. Raises `BadRowError`.

        A fault is reported at the row of the fragment that was taken last, or at the first row once the loop is over.
        """
        raise NotImplementedError


def is_trace(row: Object) -> bool:
    """Whether a row holds a trace by itself, though it may also have the ids, type and times of a span."""
    return not _TRACE_KEYS.isdisjoint(row)


def merged(updates: Iterable[Object]) -> Object:
    """Merge the events that create and update a row."""
    return {key: value for update in updates for key, value in update.items() if value is not None}


# Requests, replies and results, out of the wrappings that tracing libraries share


NO_REQUEST = ModelRequest([])


def decoded(value: Json) -> Json:
    """The value that a text holds as JSON, or else the text."""
    if type(value) is str and value.startswith(_STARTS_OF_JSON):
        try:
            return from_json(value)
        except (ValueError, TypeError):
            with suppress(ValueError, RecursionError):  # slower, but it takes half of a character
                return json.loads(value)
    return value


def decoded_whole(value: Json, name: str) -> Json:
    """As `decoded`, for a field that always holds JSON. Raises `BadRowError`."""
    if type(read := decoded(value)) is str and read.startswith(("[", "{")):
        raise BadRowError(f"its `{name}` is not whole JSON: is there a limit on the length of what is recorded?")
    return read


def request_in(given: Json) -> ModelRequest:
    """Read a provider's request, a list of messages, or a prompt."""
    body = decoded(given)
    if type(body) is not dict:
        return ModelRequest(_messages(body))
    key = next((key for key in HISTORY_KEYS if body.get(key)), None)
    if key is None:
        prompt = body if "role" in body else body.get("prompts") or body.get("prompt")
        return ModelRequest(_messages(prompt), listed_tools(body))
    messages = HISTORY_KEYS[key].turns(_messages(body[key]))
    if type(config := body.get("config")) is dict:  # as Gemini's SDK takes its options
        body = config | body
    if told := [one for one in opening_of(body) if type(one) is Prompt]:
        messages = [*({"role": one.role, "content": one.text} for one in told), *messages]
    return ModelRequest(messages, body.get("tools") or listed_tools(body), follows_in(body))


def follows_in(request: Json) -> Json:
    conversation = request.get("conversation")
    return request.get("previous_response_id") or (conversation and (text_at(conversation, "id") or conversation))


def _messages(listed: Json) -> list[Json]:
    if type(listed) is not list:
        listed = [listed] if listed else []
    elif (
        len(listed) == 1 and type(listed[0]) is list and unwrap_message(listed[0]) is listed[0]
    ):  # LangChain's batch of one
        listed = listed[0]
    return [
        one if type(one) is dict else {"role": "user", "content": one} if type(one) is str else unwrap_message(one)
        for one in listed
    ]


def reply_in(given: Json) -> list[Json]:
    """Read a provider's response, a message, a list of items, or a text. Of several choices, it takes the first."""
    body = decoded(given)
    if not body:
        return []
    if type(body) is dict:
        if choices := body.get("choices") or body.get("generations") or body.get("candidates"):
            return _choice(choices[0][0] if type(choices[0]) is list else choices[0])
        if "role" in body:
            return [body]
        for key in ("output", "outputs", "message", "messages"):
            if type(body.get(key)) in (list, dict) and (key != "output" or len(body) == 1 or "object" in body):
                return reply_in(body[key][-1:] if key == "messages" else body[key])
        if is_reply(message := unwrap_message(body)):
            return [message]
        if body.keys() == {"output"}:
            return reply_in(body["output"])
    elif type(body) is list and all(type(one) is dict for one in body):
        if any("role" in one or "call_id" in one or "kwargs" in one for one in body):
            return [*map(unwrap_message, body)]
        if "message" in body[0]:
            return _choice(body[0])
        if all("type" in one for one in body):
            return [{"role": "assistant", "content": body}]
    return [{"role": "assistant", "content": body if type(body) is str else json.dumps(body)}]


def _choice(choice: Json) -> list[Json]:
    message = unwrap_message(choice.get("message") or choice.get("content")) or {"content": choice.get("text")}
    reason = choice.get("finish_reason") or choice.get("finishReason")
    return [{"role": "assistant", **message, **({"finish_reason": reason} if reason else {})}]


def stored_name(request: ModelRequest, response: Json) -> Json:
    """The name by which a later request of the Responses API may go on from this one."""
    if str(request.follows).startswith("conv_"):
        return request.follows
    name = response.get("id") if type(response) is dict else response
    return name if type(name) is str and name.startswith("resp") else None


def exchange(
    span: Span, request: ModelRequest, response: Json, advice: str, *, has_failed: bool
) -> list[LoggedExchange | EmptySpan]:
    """Make the event for a request and its response. `advice` says how to record the content, if there is none."""
    response = decoded(response)
    reply = reply_in(response) if not has_failed or type(response) is not str else []
    if has_failed and not any(one.get("tool_calls") or one.get("call_id") for one in reply):
        reply = []  # what stands in its place is the error
    if reply or request.messages:
        return [LoggedExchange(span, request, reply, stored_name(request, response))]
    return [] if has_failed else [EmptySpan(span, advice)]


def tool_run(span: Span, tool: Json, arguments: Json, call_id: Json, result: Json, error: Json) -> ToolRun:
    """Make the event for a tool's run. `error` is an error's text, or True."""
    if type(result) is str and '"tool_call_id"' in result:
        result = decoded(result)
    if type(result) is dict and role_of(message := unwrap_message(result)) == "tool":  # as LangChain's tools return it
        given = ToolResult(message)
        result, call_id, error = given.given, call_id or given.id, error or given.mark == "error"
    if result is None and type(error) is str:
        result = error.partition("\n\nTraceback")[0]
    return ToolRun(span, str(tool), arguments, call_id, result, bool(error))


def seconds(given: Json) -> float | None:
    """Read a time as seconds since 1970: ISO 8601 (UTC by default), or a count of seconds, ms, µs or ns."""
    try:
        if type(given) is str and given[4:5] == "-":
            time = datetime.fromisoformat(given)
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        count = float(given)
    except (TypeError, ValueError, OverflowError):
        return None
    if _MAX_SECONDS * 1e6 <= count < _MAX_SECONDS * 1e9:  # as OTLP counts, tried first for speed
        return count / 1e9
    for unit in (1, 1e3, 1e6):
        if 0 < count < _MAX_SECONDS * unit:
            return count / unit
    return None
