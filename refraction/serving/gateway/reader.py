"""One stream from the upstream: which of its events may pass, and which must wait for the verdict."""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from refraction.catalog import Catalog
from refraction.messages.api import SILENT, Api, EventKind
from refraction.model.values import Json
from refraction.serving.asgi import TooLargeError
from refraction.serving.gateway.bodies import RefusalError, read_object
from refraction.serving.gateway.framing import Framing
from refraction.serving.gateway.holdback import Holdback
from refraction.serving.gateway.settings import MAX_BODY_BYTES, MAX_HELD_BYTES

_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError)
_UNREADABLE = "The upstream's stream holds an event that the gateway cannot read."


class FailedError(Exception):
    """The upstream ended its stream with an error of its own."""

    def __init__(self, raw: bytes, event: Json) -> None:
        self.raw, self.event = raw, event


class _Event(NamedTuple):
    raw: bytes
    data: Json
    kind: EventKind
    ends: tuple[tuple[Holdback, int], ...] = ()
    """For each text that it adds to, that text's length with it."""


class Reader:
    """Events pass in order and as they came, so whatever follows a held one waits too.

    Until something shows, not even the opening passes. A reply that is only calls can then be replaced without trace.
    `catalog` is None if the text is not searched for calls. With `is_wary`, a stream that may be another API's is held.
    """

    def __init__(self, api: Api, framing: Framing, catalog: Catalog | None, *, is_wary: bool = False) -> None:
        self.stream = api.stream()
        self.size = 0
        self._framing, self._catalog, self._is_wary = framing, catalog, is_wary
        self._splitter = framing.splitter()
        self._free: list[_Event] = []
        """They wait only for something to show."""
        self._held: deque[_Event] = deque()
        self._unsent_size = 0
        self._holdbacks: dict[Hashable, Holdback] = {}
        self.is_open = False
        """Whether the client has been sent anything."""

    @property
    def unfinished(self) -> int:
        """Bytes of an event that is not whole yet."""
        return len(self._splitter.rest)

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._unsent_size += len(chunk)
        if self.size > MAX_BODY_BYTES or self._unsent_size > MAX_HELD_BYTES:
            raise TooLargeError
        for raw in self._splitter.feed(chunk):
            self._take(raw)

    def finish(self) -> None:
        """Raises `RefusalError` if the stream was cut off."""
        rest = bytes(self._splitter.rest)
        if (data := self._framing.data(rest)) and (data == self.stream.terminator or read_object(data)):
            self._take(self._framing.with_end(rest))
        elif rest and not data:
            self._held.append(_Event(rest, None, EventKind.SILENT))
        if not self.stream.is_whole:
            raise RefusalError(502, "The upstream's stream ended before its reply did.")

    def reply(self) -> Json:
        try:
            return self.stream.reply()
        except _MISSHAPEN:
            raise RefusalError(502, _UNREADABLE) from None

    def _take(self, raw: bytes) -> None:
        data = self._framing.data(raw)
        if self.stream.is_over:
            if not self._framing.must_be_json(data):  # a client might still read a call out of it
                self._held.append(_Event(raw, None, EventKind.SILENT))
            return
        if self.stream.terminator and data.strip() == self.stream.terminator:
            self.stream.close()
            self._held.append(_Event(raw, None, EventKind.HELD))
            return
        event = read_object(data) if data else None
        try:
            if event is None and self._framing.must_be_json(data):
                raise ValueError("an event is not JSON")
            if event and not event.get("type") and (name := self._framing.name(raw)):
                event["type"] = name
            kind, texts = SILENT if event is None else self.stream.take(event)
            ends = self._added(texts) if texts and self._catalog is not None else ()
        except _MISSHAPEN:
            raise RefusalError(502, _UNREADABLE) from None
        if kind is EventKind.FAILURE:
            raise FailedError(raw, event)
        if kind is EventKind.VISIBLE and self._is_wary and not self.stream.is_recognised:
            kind = EventKind.HELD
        self._held.append(_Event(raw, event, kind, ends))

    def _added(self, texts: tuple[tuple[Hashable, str | None], ...]) -> tuple[tuple[Holdback, int], ...]:
        assert self._catalog is not None
        ends = []
        for key, text in texts:
            holdback = self._holdbacks.get(key) or self._holdbacks.setdefault(key, Holdback(self._catalog))
            if text is None:
                holdback.finish()
            else:
                holdback.feed(text)
                ends.append((holdback, holdback.length))
        return tuple(ends)

    def passing(self) -> bytes:
        """What may go to the client now."""
        passing: list[_Event] = []
        while self._held and (event := self._next_free()):
            self._free.append(event)
            if event.kind is EventKind.VISIBLE or (
                event.kind is EventKind.SILENT and self.is_open and len(self._free) == 1
            ):
                self.is_open = True
                passing += self._free
                self._free.clear()
        return self._sent(passing)

    def _next_free(self) -> _Event | None:
        event = self._held[0]
        waiting = [(holdback, end) for holdback, end in event.ends if end > holdback.clear]
        if not waiting:
            return None if event.kind is EventKind.HELD else self._held.popleft()
        (holdback, end), length = waiting[0], self.stream.length_of_text(event.data)
        if not holdback.is_sure or length <= end - holdback.clear:
            return None
        head, tail = self.stream.split(event.data, length - (end - holdback.clear))
        self._held[0] = event._replace(raw=self._framing.framed(tail), data=tail)
        self._unsent_size += len(self._held[0].raw) - len(event.raw) + len(raw := self._framing.framed(head))
        return _Event(raw, head, EventKind.VISIBLE)

    def _sent(self, events: list[_Event]) -> bytes:
        for event in events:
            if event.data is not None:
                self.stream.sent(event.data)
        raw = b"".join([event.raw for event in events])
        self._unsent_size -= len(raw)
        return raw

    def opening(self) -> bytes:
        """What an error must follow: the events that only waited for something to show."""
        events, self._free = self._free, []
        return self._sent(events)

    def unsent(self) -> list[Json]:
        return [event.data for event in (*self._free, *self._held) if event.data is not None]

    def unsent_bytes(self) -> bytes:
        return b"".join(event.raw for event in (*self._free, *self._held))
