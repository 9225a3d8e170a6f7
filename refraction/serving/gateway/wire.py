"""Bodies and streams as bytes: size limits, JSON, and how a stream's events are framed."""

import asyncio
import codecs
import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Protocol, TypeVar

import httpx2
from pydantic_core import from_json

from refraction.messages.api import StreamFormat
from refraction.model.values import Json
from refraction.serving.http import EventSplitter, TooLargeError, event_field
from refraction.serving.network import is_stream

MIB = 1024 * 1024
MAX_BODY_BYTES = 128 * MIB
"""A request or a reply, once it is decompressed."""
MAX_BODY_VALUES = 2_000_000
"""Counted as commas and opening brackets outside strings. Reading JSON stops other threads, and costs by the value."""
MAX_HELD_BYTES = 32 * MIB
CLIENT_TIMEOUT = 60
KEEP_ALIVE = 5


T = TypeVar("T")

CODINGS = ("gzip", "deflate", "br", "zstd", "identity")
_SEPARATORS = (b",", b"[", b"{")
_MAX_INLINE_BYTES = 128 * 1024
"""Up to this many bytes, the work costs less than handing it to a thread would."""


class RefusalError(Exception):
    """Ends a request with this status, and this text in its provider's error format."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


async def run_by_size(size: int, work: Callable[[], T]) -> T:
    """Run small work at once and large work in a thread, so that it does not stall the other requests."""
    return work() if size <= _MAX_INLINE_BYTES else await asyncio.to_thread(work)


def decompressed(body: bytes, coding: bytes) -> bytes:
    """Undo a body's `Content-Encoding`. Raises `RefusalError`, or `TooLargeError`."""
    names = [name.strip() for name in coding.decode("latin-1").lower().split(",")]
    if len(names) > 2 or not set(names) <= set(CODINGS):
        raise RefusalError(415, f"The gateway reads these content encodings: {', '.join(CODINGS)}.")
    whole = bytearray()
    try:
        for part in httpx2.Response(200, headers=[(b"content-encoding", coding)], content=iter([body])).iter_bytes():
            whole += part
            if len(whole) > MAX_BODY_BYTES:
                raise TooLargeError
    except httpx2.DecodingError:
        raise RefusalError(400, "The request's body is not compressed as its Content-Encoding says.") from None
    return bytes(whole)


def read_object(body: bytes) -> dict[str, Json] | None:
    """Parse a body, or return None if it is no JSON object. Raises `TooLargeError`."""
    if len(body) > MAX_BODY_VALUES and _has_too_many_values(body):
        raise TooLargeError
    with suppress(ValueError):  # twice as fast, but it refuses what providers take, such as half a surrogate pair
        return value if isinstance(value := from_json(body, cache_strings=False), dict) else None
    try:
        value = json.loads(body.removeprefix(codecs.BOM_UTF8).decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _has_too_many_values(body: bytes) -> bool:
    """Counts the commas and opening brackets outside strings, without reading the JSON."""
    if sum(map(body.count, _SEPARATORS)) <= MAX_BODY_VALUES:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    count = in_string = 0
    for start in range(0, len(unescaped), MIB):
        pieces = unescaped[start : start + MIB].split(b'"')
        count += sum(map(b"".join(pieces[in_string::2]).count, _SEPARATORS))
        if count > MAX_BODY_VALUES:
            return True
        in_string = (in_string + len(pieces) - 1) % 2
    return False


def dump(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


_LINE_END = re.compile(rb"\n")
_IN_TEXT, _OUTSIDE_TEXT = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*+', re.DOTALL), re.compile(rb'["{}]')
_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")


class Splitter(Protocol):
    """Cuts a stream into events. The events and `rest` together are the stream's exact bytes."""

    rest: bytearray

    def feed(self, chunk: bytes) -> list[bytes]: ...


class Framing:
    """How events are laid out in bytes. This base class is for server-sent events. One object serves one client."""

    splitter: Callable[[], Splitter] = EventSplitter
    keep_alive = b": keep-alive\n\n"

    def is_stream(self, response: httpx2.Response, *, is_asked_for: bool) -> bool:
        return is_stream(response)

    def data(self, raw: bytes) -> bytes:
        """An event's payload, which is empty for a comment or the like."""
        return event_field(raw, b"data")

    def must_be_json(self, data: bytes) -> bool:
        """Whether a client may take this payload for an event, so that it must not pass unread."""
        return data.lstrip().startswith(b"{")

    def name(self, raw: bytes) -> str | None:
        """The event's type from its `event:` line, in APIs whose clients go by that."""
        return None

    def framed(self, event: Json) -> bytes:
        return b"data: %s\n\n" % dump(event)

    def with_end(self, rest: bytes) -> bytes:
        """Add the delimiter that the stream's last event lacks."""
        return rest + b"\n\n"

    def outgoing(self, events: bytes) -> bytes:
        """The bytes to write for the next events, given what the client already has."""
        return events

    def closed(self, events: bytes) -> bytes:
        """The bytes to write for the last events."""
        return self.outgoing(events)


class _NamedEvents(Framing):
    def name(self, raw: bytes) -> str | None:
        return event_field(raw, b"event").decode() or None

    def framed(self, event: Json) -> bytes:
        name = event.get("type")
        is_name = isinstance(name, str) and name.isprintable()
        return (f"event: {name}\n".encode() if is_name else b"") + super().framed(event)


class _DataEvents(Framing):
    """Google's server-sent events, which have no keep-alive.

    Its clients read any line that is no `data:` as JSON, which is how an error comes. A comment would break them.
    """

    keep_alive = b""

    def data(self, raw: bytes) -> bytes:
        lines = (line.removeprefix(b"data:") for line in raw.splitlines() if not line.startswith(_OTHER_FIELDS))
        return b"\n".join(lines).strip()

    def must_be_json(self, data: bytes) -> bool:
        return bool(data)

    def framed(self, event: Json) -> bytes:
        return dump(event) + b"\n" if "error" in event else super().framed(event)


class _LineSplitter(EventSplitter):
    end = _LINE_END


class _Lines(Framing):
    """One JSON object on each line, as Ollama streams."""

    splitter: Callable[[], Splitter] = _LineSplitter
    keep_alive = b" "  # it opens the next line, since clients fail on an empty one

    def is_stream(self, response: httpx2.Response, *, is_asked_for: bool) -> bool:
        return response.is_success and (is_asked_for or "ndjson" in response.headers.get("content-type", ""))

    def data(self, raw: bytes) -> bytes:
        return raw.strip()

    def must_be_json(self, data: bytes) -> bool:
        return bool(data)

    def framed(self, event: Json) -> bytes:
        return dump(event) + b"\n"

    def with_end(self, rest: bytes) -> bytes:
        return rest + b"\n"


class _ItemSplitter:
    """Cuts a JSON array into its objects, each with the bracket or the comma before it."""

    def __init__(self) -> None:
        self.rest = bytearray()
        self._read = self._depth = 0
        self._is_in_text = False

    def feed(self, chunk: bytes) -> list[bytes]:
        self.rest += chunk
        ends = [0]
        while self._skip_text() and (mark := _OUTSIDE_TEXT.search(self.rest, self._read)):
            self._read, self._is_in_text = mark.end(), mark[0] == b'"'
            self._depth += (mark[0] == b"{") - (mark[0] == b"}")
            if mark[0] == b"}" and self._depth <= 0:
                ends.append(self._read)
        events = [bytes(self.rest[start:end]) for start, end in pairwise(ends)]
        self._read = (self._read if self._is_in_text else len(self.rest)) - ends[-1]
        del self.rest[: ends[-1]]
        return events

    def _skip_text(self) -> bool:
        """Move past the string that is being read. Returns False if its end has not arrived yet."""
        if self._is_in_text and (text := _IN_TEXT.match(self.rest, self._read)):
            self._is_in_text = self.rest[text.end() : text.end() + 1] != b'"'
            self._read = text.end() + (not self._is_in_text)
        return not self._is_in_text


class _Array(_Lines):
    """One JSON array whose items arrive one by one, as Gemini streams without `alt=sse`."""

    splitter = _ItemSplitter

    def __init__(self) -> None:
        self._is_open = False

    def is_stream(self, response: httpx2.Response, *, is_asked_for: bool) -> bool:
        return response.is_success

    def data(self, raw: bytes) -> bytes:
        data = raw.strip()
        return data[1:].lstrip() if data[:1] in b"[,]" else data

    def framed(self, event: Json) -> bytes:
        return b",\r\n" + dump(event)

    def with_end(self, rest: bytes) -> bytes:
        return rest

    def outgoing(self, events: bytes) -> bytes:
        if self._is_open or not events.strip():
            return events
        self._is_open = True
        return events if events.lstrip().startswith(b"[") else b"[" + events.lstrip().removeprefix(b",")

    def closed(self, events: bytes) -> bytes:
        """Close the array after an event of ours. A stream that the upstream cut off stays open."""
        return self.outgoing(events + b"]" if events.rstrip().endswith(b"}") else events)


def framing_of(layout: StreamFormat) -> Framing:
    return _FRAMINGS[layout]()


_FRAMINGS: dict[StreamFormat, type[Framing]] = {
    StreamFormat.EVENTS: Framing,
    StreamFormat.NAMED_EVENTS: _NamedEvents,
    StreamFormat.DATA_EVENTS: _DataEvents,
    StreamFormat.LINES: _Lines,
    StreamFormat.ARRAY: _Array,
}
