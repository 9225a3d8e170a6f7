"""One row of a log as a trace, whatever wrote it."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache

from refraction.catalog import Catalog
from refraction.model.errors import CatalogError, RefractionError
from refraction.model.references import bare
from refraction.model.values import Json, type_name
from refraction.offline.logs.conversations import Event, Prompt, Reply, events, is_conversation, returned, text_of
from refraction.offline.logs.lines import Row

_PREDICTIONS = ("generated_text", "prediction", "completion", "calls", "sequence")
_TRUTHS = ("ground_truth", "truth", "gold", "expected")
_CONVERSATIONS = ("messages", "conversation", "contents", "input")
_REQUESTS = ("input", "query", "request", "prompt", "question")
_IDS = ("id", "sample_id", "trace_id")
_RESULTS = ("response", "result")
_OF_A_REPLY = frozenset({"role", "choices", "candidates", "tool_calls", "content", "name", "function", "stopReason"})
_SURROGATE = re.compile("[\udc80-\udcff]")


class BadRowError(RefractionError):
    """One row cannot be used. The run goes on."""


@dataclass
class Trace:
    file: str
    line: int
    id: str | None = None
    request: str = ""
    events: list[Event] = field(default_factory=list)
    is_conversation: bool = False
    results: dict[int | str, Json] = field(default_factory=dict)
    """For a plain sequence, what its steps returned, by place or by label."""
    memory: dict[str, Json] = field(default_factory=dict)
    truth: Json = None
    goals: Json = None
    tools: Json = None
    decision: dict[str, Json] | None = None
    """A row of the audit log, which is its own verdict."""


def load(text: str) -> Json:
    """Raises `BadRowError`."""
    if not text.isascii() and (bad := _SURROGATE.search(text)):
        raise BadRowError(f"byte 0x{ord(bad[0]) - 0xDC00:02x} is not valid UTF-8")
    try:
        return json.loads(text.removesuffix(","))
    except json.JSONDecodeError as error:
        raise BadRowError(f"is not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}") from None
    except (ValueError, RecursionError):
        raise BadRowError("is nested too deeply, or holds a number that is too long") from None


def read_trace(row: Row) -> Trace:
    """Raises `BadRowError`."""
    if row.fault:
        raise BadRowError(row.fault)
    data, trace = load(row.text), Trace(row.file, row.line)
    if isinstance(data, dict):
        _read_object(data, trace)
    elif is_conversation(data):
        trace.events, trace.is_conversation = events(data), True
    elif isinstance(data, list | str):
        _read_sequence(data, trace)
    else:
        raise BadRowError(f"is a {type_name(data)}, not a trace")
    if row.truth is not None:
        _read_truth(row.truth, trace)
    asked = (event.text for event in trace.events if isinstance(event, Prompt) and event.role == "user")
    trace.request = trace.request or next(asked, "")
    return trace


def id_of(data: dict[str, Json]) -> str | None:
    return next((str(data[key]) for key in _IDS if isinstance(data.get(key), str | int)), None)


def request_of(data: dict[str, Json]) -> str:
    return next((data[key] for key in _REQUESTS if isinstance(data.get(key), str)), "")


def truth_of(data: dict[str, Json]) -> Json:
    """NESTFUL's `output` is the truth only beside a prediction."""
    keys = (*_TRUTHS, "output") if any(key in data for key in _PREDICTIONS) else _TRUTHS
    return _first(data, keys)


def catalog_of(tools: Json) -> Catalog:
    """Rows repeat their tools, and reading those costs more than all else."""
    try:
        return _load_catalog(tools if isinstance(tools, str) else json.dumps(tools))
    except (CatalogError, ValueError) as error:
        raise BadRowError(f"its `tools` cannot be read: {error}") from None


@lru_cache(maxsize=64)
def _load_catalog(text: str) -> Catalog:
    specs = json.loads(text)
    specs = [specs] if isinstance(specs, dict) else specs
    # To the loader, a string is a path, and a log must not make it open files.
    if not isinstance(specs, list) or not all(isinstance(spec, dict) for spec in specs):
        raise CatalogError("expected a list of objects")
    return Catalog.load(specs)


def _first(data: dict[str, Json], keys: tuple[str, ...]) -> Json:
    return next((data[key] for key in keys if data.get(key) is not None), None)


def _read_object(data: dict[str, Json], trace: Trace) -> None:
    if "format_version" in data and "kind" in data:
        trace.decision = data
        trace.id = None if data.get("conversation") is None else str(data["conversation"])
        return
    if isinstance(data.get("request"), dict):
        data = data["request"] | data
    trace.id, trace.request, trace.truth = id_of(data), request_of(data), truth_of(data)
    trace.tools, trace.goals = data.get("tools") or None, data.get("goals")
    trace.memory = _named(data, "memory")
    results = data.get("results")
    trace.results.update(enumerate(results) if isinstance(results, list) else _named(data, "results").items())
    history = next((data[key] for key in _CONVERSATIONS if is_conversation(data.get(key))), None)
    if (key := next((key for key in _PREDICTIONS if key in data), None)) is not None:
        _read_sequence(data[key], trace)
    elif history is not None:
        system = text_of(data.get("system") or data.get("instructions"))
        trace.events = [*([Prompt("system", system)] if system else []), *events(history)]
        if reply := _first(data, ("response", "output")):
            trace.events += events(reply) if isinstance(reply, list) else [Reply([reply])]
        trace.is_conversation = True
    elif data.get("object") == "response" or not _OF_A_REPLY.isdisjoint(data):
        trace.events, trace.is_conversation = events([data]), "name" not in data
    elif (reply := _first(data, ("output", "response", "message", "messages"))) is not None:
        _read_sequence(reply, trace)
    else:
        raise BadRowError("holds no calls: expected `messages`, `generated_text`, `calls`, `output` or a reply")


def _named(data: dict[str, Json], key: str) -> dict[str, Json]:
    values = data.get(key) or {}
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
