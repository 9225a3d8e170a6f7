"""How a stream's events are laid out in bytes: as server-sent events, as lines, or as the items of a JSON array."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import httpx2

from refraction.messages.api import StreamFormat
from refraction.model.values import Json
from refraction.serving import sse
from refraction.serving.gateway.bodies import dump
from refraction.serving.upstream import is_stream

_LINE_END = re.compile(rb"\n")
_IN_TEXT, _OUTSIDE_TEXT = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*+', re.DOTALL), re.compile(rb'["{}]')
_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")


class Splitter(Protocol):
    """Cuts a stream into events. Joined, and followed by `rest`, they are the stream."""

    rest: bytearray

    def feed(self, chunk: bytes) -> list[bytes]: ...


class Framing:
    """Server-sent events. One object serves one client."""

    splitter: Callable[[], Splitter] = sse.Splitter
    keep_alive = b": keep-alive\n\n"

    def is_stream(self, response: httpx2.Response, *, is_asked_for: bool) -> bool:
        return is_stream(response)

    def data(self, raw: bytes) -> bytes:
        """What an event says. It is empty for a comment or the like."""
        return sse.field(raw, b"data")

    def must_be_json(self, data: bytes) -> bool:
        """Whether a client may take these data for an event, so that they must not pass unread."""
        return data.lstrip().startswith(b"{")

    def name(self, raw: bytes) -> str | None:
        """The type that stands beside an event's data, if clients go by that."""
        return None

    def framed(self, event: Json) -> bytes:
        return b"data: %s\n\n" % dump(event)

    def with_end(self, rest: bytes) -> bytes:
        """A last event that lacks its end, with that end."""
        return rest + b"\n\n"

    def outgoing(self, events: bytes) -> bytes:
        """The next events for the client, as they must be written after those that it has."""
        return events

    def closed(self, events: bytes) -> bytes:
        """As `outgoing`, for the last ones."""
        return self.outgoing(events)


class _NamedEvents(Framing):
    def name(self, raw: bytes) -> str | None:
        return sse.field(raw, b"event").decode() or None

    def framed(self, event: Json) -> bytes:
        name = event.get("type")
        is_name = isinstance(name, str) and name.isprintable()
        return (f"event: {name}\n".encode() if is_name else b"") + super().framed(event)


class _DataEvents(Framing):
    """Google's clients read whatever is no data as JSON, which is how an error comes. So a comment would break them."""

    keep_alive = b""

    def data(self, raw: bytes) -> bytes:
        lines = (line.removeprefix(b"data:") for line in raw.splitlines() if not line.startswith(_OTHER_FIELDS))
        return b"\n".join(lines).strip()

    def must_be_json(self, data: bytes) -> bool:
        return bool(data)

    def framed(self, event: Json) -> bytes:
        return dump(event) + b"\n" if "error" in event else super().framed(event)


class _LineSplitter(sse.Splitter):
    end = _LINE_END


class _Lines(Framing):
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
    """An event is an object, with the bracket or the comma before it."""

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
        """False while a string is still open."""
        if self._is_in_text and (text := _IN_TEXT.match(self.rest, self._read)):
            self._is_in_text = self.rest[text.end() : text.end() + 1] != b'"'
            self._read = text.end() + (not self._is_in_text)
        return not self._is_in_text


class _Array(_Lines):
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
        """Only the upstream's own end, or an end of ours, closes the array."""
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
