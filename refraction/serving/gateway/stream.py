"""Reads a stream from the upstream, and holds back whatever may be a tool call until it is judged."""

import re
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from refraction.catalog import Catalog
from refraction.messages.api import SILENT, Api, EventKind
from refraction.model.names import fold
from refraction.model.values import Json
from refraction.parser.lookup import Lookup, is_identifier_like
from refraction.parser.syntaxes import CALL_OPEN, NAME
from refraction.parser.text.markup import FUNCTION
from refraction.serving.gateway.wire import MAX_BODY_BYTES, MAX_HELD_BYTES, Framing, RefusalError, read_object
from refraction.serving.http import TooLargeError

_REACH = 200
"""How far into a line or an object its call has shown itself."""

_WRAPPING = r"```\w*+|[\s\ufeff`\"]|\[(?![A-Z_]{1,20}+(?:\]|\Z))|functools(?=\[)|print\("
_LEAD = rf"(?:\A\s*+|^[ \t]{{0,3}}+(?=\S))(?:{_WRAPPING}){{0,60}}+"
_TAG = rf"{CALL_OPEN}|{FUNCTION}|<\|start\|>|<\|channel\|>commentary|to=functions\."
_CAPTION = r"(?:Action|Tool|Function)(?: [Nn]ame)? ?[0-9]*+:[ \t`]*+"
_LABEL = r"(?:[0-9]{1,2}[.)] )?(?:\w++ ?= ?)?"
_START = re.compile(
    rf"(?:{_LEAD}|(?<!`)(?=[<\[t{{]))(?:(?P<tag>{_TAG})|(?P<object>\{{)(?=\s*+(?:[\"']|\w++\s*+:|\w*+\s*+\Z)))"
    rf"|\A\s*+\[?{_LABEL}{NAME}\(\w++="  # a reply that opens so is a call, whatever it names
    rf"|{_LEAD}(?:(?P<name>{NAME})(?:\(|[ \t]*+\{{)|<(?P<element>[\w.-]++)[\s/>]|{_CAPTION}(?P<captioned>{NAME})\W)",
    re.MULTILINE,
)
_UNFINISHED_TAG = r"(?:</?[^\s<>]{0,40}+(?:\s++(?:n(?:a(?:me? ?)?)?)?)?|\[[A-Z_]{0,20}+|\bto=[a-z]*+)"
_UNFINISHED = re.compile(
    rf"(?:\A\s*+\[?(?:{_LABEL}{NAME}\(\w*+|(?:[0-9]{{1,2}}[.)] |\w++ ?= ?)(?P<begun>[\w.:/\\-]*+))"
    rf"|{_LEAD}(?:{_UNFINISHED_TAG}|{_CAPTION}[\w.:/-]*+|(?P<word>[\w.:/\\-]++)[ \t]?)?|(?<!`){_UNFINISHED_TAG})\Z",
    re.MULTILINE,
)
_ORDINARY = re.compile(r"[\w ,.;:!?'()]*+")
_KEY_OR_NAME = re.compile(rf"\b(?:arguments|parameters|tool_calls)[\"']?\s*+:|[\"'](?P<name>{NAME})[\"']|[{{}}]")
_NAMESPACES = ("functions.", "default_api.")
_OPENING_WORDS = ("functools", "print", "Action", "Tool", "Function")


class _HoldPoint(NamedTuple):
    place: int
    is_sure: bool


class Holdback:
    """Tracks how much of a text that is still arriving is sure not to be a tool call.

    It only looks at how calls begin, and the parser decides in the end. So a wrong hold only delays text, and a call
    that is missed here is still judged, though its text was shown.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._lookup = Lookup(catalog)
        self._before = ""
        """The last character that may be shown."""
        self._open = ""
        self.length = 0
        self.clear = 0
        """How many characters may be shown."""
        self.is_sure = False
        """Whether a call seems to begin there, so that all the rest waits for the end."""

    def feed(self, piece: str) -> None:
        self.length += len(piece)
        if self.is_sure:
            return
        text = self._before + self._open + piece
        is_ordinary = not self._open and self._before not in "\n" and _ORDINARY.fullmatch(piece)
        point = _HoldPoint(len(text), is_sure=False) if is_ordinary else self._hold_point(text, len(self._before))
        self.clear += point.place - len(self._before)
        self._before, self._open = text[max(point.place - 1, 0) : point.place], text[point.place :]
        self.is_sure = point.is_sure

    def finish(self) -> None:
        if not self.is_sure:
            self.clear, self._open = self.length, ""

    def _hold_point(self, text: str, start: int) -> _HoldPoint:
        """Where a call starts or may be starting. It is the end of the text if none does."""
        position = start
        while match := _START.search(text, position):
            name = match["name"] or match["element"] or match["captioned"]
            if match["object"]:
                is_call, position = self._is_call(text, match.start("object"))
            else:
                is_call, position = not name or self._names(name), match.end()
            if is_call is not False:
                return _HoldPoint(match.start(), is_sure=bool(is_call))
        position = max(start, len(text) - _REACH)
        while tail := _UNFINISHED.search(text, position):
            if not (word := tail["word"] or tail["begun"]) or "[" in tail[0] or self._may_open(word):
                return _HoldPoint(tail.start(), is_sure=False)
            position = tail.end() - len(word) + 1
        return _HoldPoint(len(text), is_sure=False)

    def _names(self, word: str) -> bool:
        return self._lookup.spelt(word) is not None

    def _is_call(self, text: str, start: int) -> tuple[bool | None, int]:
        """Whether the object at `start` is a call, or None if it is too early to say, and how far it was read."""
        depth = 0
        for match in _KEY_OR_NAME.finditer(text, start, start + _REACH):
            if match[0] in "{}":
                if not (depth := depth + (1 if match[0] == "{" else -1)):
                    return False, match.end()
            elif not match["name"] or match["name"] in ("arguments", "parameters") or self._names(match["name"]):
                return True, match.end()
        return False if len(text) >= start + _REACH else None, start + _REACH // 2

    def _may_open(self, word: str) -> bool:
        """Whether more characters could make this word the start of a call."""
        catalog = self._lookup.catalog
        names = (*_NAMESPACES, *_OPENING_WORDS, *(tool.name for tool in catalog))
        if any(name.startswith(word) for name in names) or word.startswith(_NAMESPACES):
            return True
        opening = fold(word)[:3]  # of a name that is misspelt further on
        return is_identifier_like(word) and any(name.startswith(opening) for name in catalog.index.folded_names)


def start_of_call(text: str, catalog: Catalog) -> int | None:
    """Where a stream of this text would be held."""
    holdback = Holdback(catalog)
    holdback.feed(text)
    return holdback.clear if holdback.is_sure else None


_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError)
_UNREADABLE = "The upstream's stream holds an event that the gateway cannot read."


class StreamFailedError(Exception):
    """The upstream ended its stream with an error of its own."""

    def __init__(self, raw: bytes, event: Json) -> None:
        self.raw, self.event = raw, event


class _Event(NamedTuple):
    raw: bytes
    data: Json
    kind: EventKind
    ends: tuple[tuple[Holdback, int], ...] = ()
    """For each text that it adds to, that text's length with it."""


class StreamReader:
    """Reads one stream from the upstream, and tells which events may go to the client before the verdict.

    Events pass in order and unchanged, so whatever follows a held one waits too. Even the opening events wait until
    there is something to show, so that a reply of nothing but calls can be replaced without trace.

    `catalog` is None if the text is not searched for calls. With `holds_unrecognised`, a stream that may belong to
    another API is held.
    """

    def __init__(
        self, api: Api, framing: Framing, catalog: Catalog | None, *, holds_unrecognised: bool = False
    ) -> None:
        self.stream = api.stream()
        self.size = 0
        self._framing, self._catalog, self._holds_unrecognised = framing, catalog, holds_unrecognised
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
        """The number of bytes received of an event that is not complete yet."""
        return len(self._splitter.rest)

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._unsent_size += len(chunk)
        if self.size > MAX_BODY_BYTES or self._unsent_size > MAX_HELD_BYTES:
            raise TooLargeError
        for raw in self._splitter.feed(chunk):
            self._take(raw)

    def finish(self) -> None:
        """Take the end of the stream. Raises `RefusalError` if it was cut off."""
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
        except _SHAPE_ERRORS:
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
        except _SHAPE_ERRORS:
            raise RefusalError(502, _UNREADABLE) from None
        if kind is EventKind.FAILURE:
            raise StreamFailedError(raw, event)
        if kind is EventKind.VISIBLE and self._holds_unrecognised and not self.stream.is_recognised:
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
        """Take the bytes that may go to the client now."""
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
        """Take the events that only waited for something to show. An error must follow them."""
        events, self._free = self._free, []
        return self._sent(events)

    def unsent(self) -> list[Json]:
        return [event.data for event in (*self._free, *self._held) if event.data is not None]

    def unsent_bytes(self) -> bytes:
        return b"".join(event.raw for event in (*self._free, *self._held))
