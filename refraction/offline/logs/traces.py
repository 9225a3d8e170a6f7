"""Reads one row of a log as a trace, whatever wrote it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast

from refraction.history.calls import Returned, returned
from refraction.history.history import Event, read_events
from refraction.messages.conversations import (
    HISTORY_KEYS,
    Reply,
    is_conversation,
    is_reply,
    listed_tools,
    open_request,
)
from refraction.messages.events import Prompt, ToolCall
from refraction.messages.fields import text_at
from refraction.messages.replies import CHOICE_LISTS
from refraction.model.references import bare
from refraction.model.values import Json, type_name
from refraction.offline.logs.forms.form import BadRowError as BadRowError
from refraction.offline.logs.forms.form import decoded, seconds
from refraction.offline.logs.rows import LogRow, bad_byte

UNKNOWN_FORM = "holds no calls in any known form"
_COMPLETIONS = ("generated_text", "prediction", "completion")
_PREDICTIONS = (*_COMPLETIONS, "calls", "sequence")
_TRUTHS = ("ground_truth", "truth", "gold", "expected")
_CONVERSATIONS = (*HISTORY_KEYS, "conversation", "prompt")
_REQUESTS = ("input", "query", "request", "prompt", "question")
_IDS = ("id", "sample_id", "trace_id", "custom_id")
_RESULTS = ("response", "result")
_CALL_KEYS = frozenset({"arguments", "args", "parameters"})
_TIMES = ("time", "timestamp", "created_at", "created")


@dataclass
class Trace:
    """One conversation or plan from a log, with whatever its row says beside the calls."""

    file: str
    line: int
    id: str | None = None
    request: str = ""
    events: list[Event] = field(default_factory=list)
    is_conversation: bool = False
    results: dict[int | str, Json] = field(default_factory=dict)
    """For a plain sequence, what its steps returned, by place or by label."""
    memory: dict[str, Json] = field(default_factory=dict)
    context: Json = None
    truth: Json = None
    goals: Json = None
    tools: Json = None
    decision: dict[str, Json] | None = None
    """A row of the audit log, which is its own verdict."""
    is_joined: bool = False
    """Whether it was put together from the rows of a tracing library or a transcript."""
    is_transcript: bool = False
    """Whether it is a coding agent's."""
    unchecked: list[str] = field(default_factory=list)
    """The tools that it calls and whose schemas are not known."""
    counted: int = 0
    """How many of its first events another trace has too. They are history here, and are judged there."""

    @property
    def time(self) -> float | None:
        """The time of its last reply."""
        return next((event.time for event in reversed(self.events) if type(event) is Reply), None)


def load(text: str) -> Json:
    """Parse a row's JSON. Raises `BadRowError`."""
    if fault := bad_byte(text):
        raise BadRowError(fault)
    try:
        return json.loads(text.removesuffix(","))
    except json.JSONDecodeError as error:
        raise BadRowError(f"is not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}") from None
    except (ValueError, RecursionError):
        raise BadRowError("is nested too deeply, or holds a number that is too long") from None


def read_trace(row: LogRow) -> Trace:
    """Read a row in any known form. Raises `BadRowError`."""
    if row.fault:
        raise BadRowError(row.fault)
    data, trace = load(row.text), Trace(row.file, row.line)
    if row.is_joined:
        _read_joined(data, trace)
    elif isinstance(data, dict):
        _read_object(data, trace)
    elif is_conversation(data):
        trace.events, trace.is_conversation = read_events(data), True
    elif isinstance(data, list | str):
        _read_sequence(data, trace)
    else:
        raise BadRowError(f"is a {type_name(data)}, not a trace")
    if not row.is_joined:
        _read_times(data, trace)
    if row.truth is not None:
        _read_truth(row.truth, trace)
    trace.request = trace.request or next(_user_texts(trace.events), "")
    return trace


def _read_joined(data: Json, trace: Trace) -> None:
    about, tool_lists, earlier, parts = data
    if isinstance(about, list):
        about = dict(zip(("trace", "session", "user"), about, strict=True))
    trace.id, trace.is_conversation, trace.is_joined = (
        id_text(about.get("session") or about.get("trace")) or None,
        True,
        True,
    )
    trace.context = {key: value for key, value in about.items() if value and key != "trace"}
    trace.is_transcript = tool_lists is False
    trace.tools = _all_tools(tool_lists) if tool_lists else None
    trace.events = read_events(earlier)
    trace.counted = len(trace.events)
    for time, messages in parts:
        events = read_events(messages)
        for event in events:
            if type(event) is Reply:
                event.time = time
        trace.events += events
    _pair_by_order(trace.events)


def _all_tools(lists: list[Json]) -> Json:
    """Merge the tools of all requests. Of those with the same name, the latest is kept."""
    if len(lists) == 1:
        return lists[0]
    specs = (spec for listed in map(decoded, lists) for spec in (listed if isinstance(listed, list) else [listed]))
    return [*{text_at(one, "name") or text_at(one, "function", "name") or repr(one): one for one in specs}.values()]


def _pair_by_order(events: list[Event]) -> None:
    """Pair results with calls by order, as some libraries record a call under an id that its result lacks."""
    places = [place for place, event in enumerate(events) if type(event) is Reply]
    asked = {place: [one.id for one in cast(Reply, events[place]).events if type(one) is ToolCall] for place in places}
    known = {one for ids in asked.values() for one in ids if isinstance(one, str)}
    for place, end in pairwise([*places, len(events)]):
        results = [(at, one) for at in range(place, end) if isinstance(one := events[at], Returned)]
        if len(results) == len(asked[place]) and all(one.id and one.id not in known for _, one in results):
            for (at, result), call_id in zip(results, asked[place], strict=True):
                events[at] = Returned({**result.fields, "tool_call_id": call_id})


def _read_times(data: Json, trace: Trace) -> None:
    """Give each reply the time of its message, or else that of its row."""
    of_row = _time_in(data)
    for event in trace.events:
        if type(event) is Reply:
            event.time = _time_in(event.parts[0]) or of_row


def _time_in(data: Json) -> float | None:
    if not isinstance(data, dict) or data.keys().isdisjoint(_TIMES):
        return None
    return seconds(_first(data, _TIMES))


def _user_texts(happened: list[Event]) -> Iterator[str]:
    return (event.text for event in happened if isinstance(event, Prompt) and event.role == "user")


def id_of(data: dict[str, Json]) -> str | None:
    for key in _IDS:
        if (value := data.get(key)) is not None and (text := id_text(value)):
            return text
    return None


def id_text(value: Json) -> str:
    """Write an id as text. A data frame turns whole numbers into 1.0 and 2.0 if their column has a gap."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value).strip() if type(value) in (str, int) else ""


def has_prediction(data: dict[str, Json]) -> bool:
    return not data.keys().isdisjoint(_PREDICTIONS)


def prediction_of(data: dict[str, Json]) -> Json:
    """The reply as the row has it. In a row with no prediction, that is NESTFUL's `output`."""
    return next((data[key] for key in (*_PREDICTIONS, "output") if key in data), None)


def request_of(data: dict[str, Json]) -> str:
    for key in _REQUESTS:
        if key in data and isinstance(data[key], str):
            return str(data[key])
    return ""


def truth_of(data: dict[str, Json]) -> Json:
    """The row's ground truth. NESTFUL's `output` counts as one only beside a prediction."""
    keys = (*_TRUTHS, "output") if has_prediction(data) else _TRUTHS
    return _first(data, keys)


def _first(data: dict[str, Json], keys: tuple[str, ...]) -> Json:
    for key in filter(data.__contains__, keys):
        if data[key] is not None:
            return data[key]
    return None


def _read_object(data: dict[str, Json], trace: Trace) -> None:
    if "format_version" in data and "kind" in data and "time" in data:
        trace.decision = data
        trace.id = None if data.get("conversation") is None else str(data["conversation"])
        return
    if "request" in data and isinstance(request := _body(data["request"]), dict):
        data = request | data
    trace.id, trace.request, trace.truth = id_of(data), request_of(data), truth_of(data)
    trace.tools, trace.goals = listed_tools(data), data.get("goals")
    trace.memory, trace.context = _named(data, "memory"), data.get("context")
    if results := data.get("results"):
        trace.results.update(enumerate(results) if isinstance(results, list) else _named(data, "results").items())
    history, reply = _history(data), _body(_first(data, ("response", "output")))
    if key := next(filter(data.__contains__, _PREDICTIONS), None):
        if key in _COMPLETIONS and history and not isinstance(history[-1], Reply):
            trace.events, trace.is_conversation = [*history, *_replies(data[key])], True
        else:
            trace.request = trace.request or next(_user_texts(history), "")
            _read_sequence(data[key], trace)
    elif history:
        reply = reply or {key: data[key] for key in CHOICE_LISTS if key in data}
        trace.events, trace.is_conversation = [*history, *(_replies(reply) if reply else ())], True
    elif "name" in data and (not _CALL_KEYS.isdisjoint(data) or data.keys() <= {"name", "id", "label"}):
        trace.events = [Reply([data])]
    elif is_reply(data):
        trace.events, trace.is_conversation = read_events([data]), True
    elif reply is not None or is_reply(reply := _body(data.get("result")) or data.get("message")):
        _read_sequence(reply, trace)
    else:
        raise BadRowError(UNKNOWN_FORM)


def _body(value: Json) -> Json:
    """Unwrap a request or a response from the envelope of a batch API."""
    if isinstance(value, dict):
        if isinstance(value.get("body"), dict):
            return value["body"]
        if value.get("type") == "succeeded":
            return value.get("message")
    return value


def _history(data: dict[str, Json]) -> list[Event]:
    for key in filter(data.__contains__, _CONVERSATIONS):
        messages = data[key]
        if isinstance(messages, str) and messages.startswith("["):  # as a table's cell holds them
            with suppress(ValueError, RecursionError):
                messages = json.loads(messages)
        if is_conversation(messages):
            # Only beside a Responses request's `input` do `conversation` and `prompt` stand for stored messages.
            beside = {name: value for name, value in data.items() if key == "input" or name not in _CONVERSATIONS}
            listed, opening = open_request(beside | {key: messages}, key)
            return read_events(listed, opening)
    return []


def _replies(reply: Json) -> list[Event]:
    return read_events(reply) if isinstance(reply, list) and reply else [Reply([reply or ""])]


def _named(data: dict[str, Json], key: str) -> dict[str, Json]:
    if not (values := data.get(key)):
        return {}
    if not isinstance(values, dict):
        raise BadRowError(f"`{key}` must be an object of names and values")
    return {bare(name): value for name, value in values.items()}


def _read_sequence(calls: Json, trace: Trace) -> None:
    if isinstance(calls, list):
        calls = [*calls]
        for place, call in enumerate(calls):
            if isinstance(call, dict) and "arguments" in call and any(key in call for key in _RESULTS):
                if (result := _first(call, _RESULTS)) is not None:
                    trace.results[place] = returned(result).value
                calls[place] = {key: value for key, value in call.items() if key not in _RESULTS}
    trace.events = [Reply([calls])]


def _read_truth(text: str, trace: Trace) -> None:
    try:
        data = load(text)
    except BadRowError as error:
        raise BadRowError(f"the row of its ground truth {error}") from None
    if not isinstance(data, dict):
        trace.truth = data
        return
    other = id_of(data)
    if None not in (trace.id, other) and trace.id != other:
        raise BadRowError(f"has the id {trace.id!r}, but the ground truth at its place has {other!r}")
    trace.id, trace.request = trace.id or other, request_of(data) or trace.request
    trace.tools = trace.tools or data.get("tools")
    trace.truth = _first(data, (*_TRUTHS, "output", "calls", "sequence"))
    if trace.truth is None:
        raise BadRowError("the row of its ground truth has no `output`, `calls` or `ground_truth`")
