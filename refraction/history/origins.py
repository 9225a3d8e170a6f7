"""Traces a value to the messages and results that gave it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise, takewhile
from operator import attrgetter
from typing import NamedTuple, cast

from refraction.history.calls import PastCall, Returned, returned
from refraction.history.fields import Field, fields_in
from refraction.history.history import History, own_words
from refraction.history.identifiers import Value
from refraction.history.spelling import Scalar, Sought, find_whole, is_link, plain, squeezed, token_at, tokens
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.calls import Kind, Origin
from refraction.model.fuzzy import OSA, process
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.memory import Memory, as_text
from refraction.model.names import stems
from refraction.model.values import Json, Path, as_json, show_path

_BATCH = 200_000
"""So many characters are searched at once: enough to be quick on many short texts, with no copy of a whole history."""
_BATCH_TEXTS = 64
_SCANS = 16
"""After so many look-ups, an index is cheaper than a scan for each."""
_NEAR = 0.7
_MAX_CANDIDATES = 1000
_MAILBOX = lazy_pattern(r"""\s*(?:(?:[^\s<>@]{1,40} ){0,4}<[^\s<>]+>|[^\s<>@]+@[^\s<>@]+|"[^"@]{1,40})\s*""")
"""One address of a header, or what stands before the comma in a name such as `"Lee, Ann"`."""
_HEADERS = frozenset({"from", "to", "cc", "bcc", "sender", "recipient", "author", "value"})
"""Under these keys, `Ann Lee <ann@example.org>` is an address and no prose."""


class Source:
    """A text that can give values: a prompt, a reply that the user answered, a result or an entry of the memory."""

    def __init__(
        self,
        kind: Kind,
        text: str,
        turn: int | None = None,
        result: Returned | None = None,
        key: Path = (),
        *,
        place: int = 0,
        reply: int | None = None,
    ) -> None:
        self.kind, self.text, self.turn, self.result, self.key = kind, text, turn, result, key
        self.place, self.reply = place, reply
        """Among the history's events: where it became a source, and the reply that a result follows."""

    @cached_property
    def plain(self) -> str:
        return plain(self.text)

    @cached_property
    def fields(self) -> list[Field]:
        """They are kept with the result, since a replay traces each reply of a conversation afresh."""
        if self.result is None:
            return []
        if "_fields" not in (kept := vars(self.result)):
            kept["_fields"] = fields_in(self.result.value)
        return cast("list[Field]", kept["_fields"])

    def fields_with(self, letters: bytes) -> Iterator[Field]:
        """Those in which these letters and digits stand together."""
        joined, ends = self._field_letters
        at = joined.find(letters)
        while 0 <= at < len(joined):
            number = bisect_left(ends, at + 1)
            yield self.fields[number]
            at = joined.find(letters, ends[number])

    @cached_property
    def _field_letters(self) -> tuple[bytes, list[int]]:
        parts = [squeezed(plain(field.text)) + b" " for field in self.fields]
        return b"".join(parts), [*accumulate(map(len, parts))]

    @cached_property
    def letters(self) -> bytes:
        return squeezed(self.plain)


class Place(NamedTuple):
    """One place where a value stands."""

    kind: Kind
    source: Source
    field: Field | None = None
    call: PastCall | None = None
    """The call whose result it is in."""
    is_echo: bool = False
    """Whether that call had sent the value, so that the result only gives it back."""

    @property
    def is_given(self) -> bool:
        """Whether it shows that the thing exists. An error that only echoes the value does not."""
        return not (self.is_echo and self.source.result and self.source.result.is_amiss)

    @property
    def origin(self) -> Origin:
        tool, call = (self.call.tool, self.call.id) if self.call else (None, None)
        return Origin(self.kind, self.source.turn, tool, call, self.field.key if self.field else self.source.key)


class _Texts:
    """Sources, in batches that are searched at once."""

    def __init__(self, sources: list[Source]) -> None:
        self.sources = sources
        self.places: dict[tuple[Source, tuple[Scalar, bool]], list[Place]] = {}
        """Where each value that was sought stands in a result."""

    def holding(self, letters: bytes, count: int) -> Iterator[Source]:
        """Those of the first `count` in which these letters and digits stand together."""
        for start, end, joined in self._batches:
            if start >= count:
                return
            if letters in joined:
                yield from (source for source in self.sources[start : min(end, count)] if letters in source.letters)

    @cached_property
    def _batches(self) -> list[tuple[int, int, bytes]]:
        starts, size = [0], 0
        for number, source in enumerate(self.sources):
            if size > _BATCH or number - starts[-1] == _BATCH_TEXTS:
                starts.append(number)
                size = 0
            size += len(source.text)
        return [
            (start, end, squeezed(plain("\n".join([one.text for one in self.sources[start:end]]))))
            for start, end in pairwise([*starts, len(self.sources)])
        ]


class Tracer:
    """Finds values in one conversation, and in what the caller gave beside it.

    `said` is what the user gave outside the messages, such as answers. `given` is what the host gave.
    """

    def __init__(self, history: History, said: Json, given: Json, memory: Memory) -> None:
        self._history, self._read_beside = history, partial(_beside, said, given, memory, history)
        self._places: dict[tuple[Scalar, bool], list[Place]] = {}
        self._copies: dict[str, tuple[str, int] | None] = {}

    def origins_of(self, one: Value) -> list[Origin]:
        """Where a value came from, oldest first. The list is empty if it is the model's own."""
        places = self.places_of(one, one.value, as_link=isinstance(one.value, str) and is_link(one.value))
        return [*dict.fromkeys(place.origin for place in places if not place.is_echo)]

    def places_of(self, one: Value, part: Scalar, *, as_link: bool = False) -> list[Place]:
        """Everywhere that an argument or a part of it stands, including the parameter's own schema."""
        stated = as_json([one.described, *one.schema.defaults, *(one.schema.choices or ())])
        is_stated = Sought(part, is_link=as_link).is_in(stated, plain(stated))
        places = self.places(part, is_link=as_link)
        return [Place("system", Source("system", stated)), *places] if is_stated else places

    def newest_places(self, value: Scalar) -> Iterator[Place]:
        """Yield the places of a value from the newest back."""
        return reversed(self.places(value))

    def places(self, value: Scalar, *, is_link: bool = False) -> list[Place]:
        """Everywhere that a value stands, in any spelling, oldest first."""
        if (value, is_link) not in self._places:
            sought = Sought(value, is_link=is_link)
            sources = self.sources_with(sought.letters)
            found = (place for source in sources for place in self._found(source, sought, (value, is_link)))
            self._places[value, is_link] = [*found] if sought.is_traceable else []
        return self._places[value, is_link]

    def copy_of(self, value: str) -> tuple[str, int] | None:
        """The latest prompt or successful result that has exactly this value, and where. It is the usual case."""
        if value not in self._copies:
            if len(self._copies) < _SCANS or tokens(value) != [value]:
                self._copies[value] = self._scan(value)
            else:
                self._copies[value] = (text, find_whole(value, text)) if (text := self._by_token.get(value)) else None
        return self._copies[value]

    def sources_with(self, letters: bytes) -> Iterator[Source]:
        """Those in which these letters and digits stand together, oldest first."""
        yield from self._beside.holding(letters, len(self._beside.sources))
        yield from self._texts.holding(letters, self._count)

    def nearest(self, value: str) -> str | None:
        """The given id that is most like this one. It is never from the memory, which the model may not have seen."""
        if len(self._copies) > _SCANS:
            return None
        # A near miss keeps the start, the middle or the end of the id.
        size = max(2, len(value) // 3)
        pieces = {value[start : start + size] for start in (0, (len(value) - size) // 2, len(value) - size)}
        texts = [source.text for source in reversed(self.sources) if source.turn is not None]
        found = dict.fromkeys(token for piece in sorted(pieces) for token in _tokens_with(piece, texts))
        near = process.extract(value, [*found], scorer=OSA.normalized_similarity, score_cutoff=_NEAR)
        return next((token for token, *_ in near if token != value and self._scan(token)), None)

    def gives_as_data(self, value: str) -> bool:
        """Whether a successful result has it, or someone put it in quotes. Words of a user's sentence are no data."""
        quoted = re.compile(rf"""["'`\u201c]{re.escape(plain(value))}\\?["'`\u201d]""")
        sources = (place.source for place in self.places(value) if place.is_given and place.kind != "shown")
        return any((one.result and value in one.text) or quoted.search(one.plain) for one in sources)

    def place_in(self, source: Source) -> Place:
        return Place(source.kind, source, None, self.call_of(source))

    def call_of(self, source: Source) -> PastCall | None:
        """The call that gave a result. Unless that came late, it is among those of the reply before it."""
        if source.result is None:
            return None
        nearby = self._history.calls_at(source.reply) if source.reply is not None else ()
        found = next((call for call in nearby if call.returned is source.result), None)
        return found or self._calls.get(id(source.result))

    @cached_property
    def sources(self) -> list[Source]:
        """Oldest first."""
        return [*self._beside.sources, *self._texts.sources[: self._count]]

    def _found(self, source: Source, sought: Sought, key: tuple[Scalar, bool]) -> list[Place]:
        kept = self._texts.places if source.result else {}
        if (source, key) not in kept:
            kept[source, key] = [*self._in(source, sought)]
        return kept[source, key]

    def _in(self, source: Source, sought: Sought) -> Iterator[Place]:
        if source.result is None:
            yield from [Place(source.kind, source)] if sought.is_in(source.text, source.plain) else ()
            return
        found: list[tuple[Kind, Field | None]] = [
            ("field" if sought.is_all_of(text) or (sought.is_address and _is_header(field)) else "text", field)
            for field in source.fields_with(sought.letters)
            if sought.is_in(field.text, text := plain(field.text))
        ]
        if not found and sought.is_in(source.text, source.plain):  # it spans several fields
            found = [("text", None)]
        call = self.call_of(source) if found else None
        is_echo = call is not None and sought.is_in(sent := as_json(call.written), plain(sent))
        yield from (Place(kind, source, field, call, is_echo) for kind, field in found)

    def _scan(self, value: str) -> tuple[str, int] | None:
        for event in reversed(self._history.events):
            if not isinstance(event, Prompt | Returned) or value not in (text := event.text):
                continue
            given = own_words(event) if isinstance(event, Prompt) else "" if event.is_amiss else text
            if (at := find_whole(value, given)) >= 0:
                return text, at
        return None

    @cached_property
    def _by_token(self) -> dict[str, str]:
        given = (one for one in self.sources if one.kind != "shown" and not (one.result and one.result.is_amiss))
        return {token: source.text for source in given for token in tokens(source.text)}

    @cached_property
    def _calls(self) -> dict[int, PastCall]:
        return {id(call.returned): call for call in self._history.calls}

    @cached_property
    def _beside(self) -> _Texts:
        return _Texts([*self._read_beside()])

    @cached_property
    def _texts(self) -> _Texts:
        """A replay traces each reply with the start of one history, whose texts are then read only once."""
        whole = self._history.whole
        if whole is None:
            return _Texts([*_sources_of(self._history)])
        if "_texts" not in (kept := vars(whole)):
            kept["_texts"] = _Texts([*_sources_of(whole)])
        return cast("_Texts", kept["_texts"])

    @cached_property
    def _count(self) -> int:
        """How many of those texts this history holds."""
        end = len(self._history.events) + len(self._history.known)
        return bisect_left(self._texts.sources, end, key=attrgetter("place"))


def whereabouts(place: Place) -> str:
    """Where a value stood, in words."""
    if place.kind in ("user", "system", "shown"):
        return {"user": "the user's words", "system": "the instructions", "shown": "an earlier reply"}[place.kind]
    result = f"the result of {place.call.tool}" if place.call else "a result"
    return f"{show_path(place.field.key)} in {result}" if place.field and place.field.key else result


def _beside(said: Json, given: Json, memory: Memory, history: History) -> Iterator[Source]:
    yield Source("user", as_json(said))
    yield Source("system", as_json(given))
    unmatched = {*map(id, memory.values())}
    for call in takewhile(lambda _: unmatched, history.newest_calls()) if memory else ():
        unmatched.discard(id(call.result))
    for name, known in memory.items():
        if id(known) not in unmatched and isinstance(known, dict | list | str):
            continue  # it is traced as the result that it is
        text = as_text(known)
        is_output = name in history.output_names
        yield Source("field", text, None, returned(text)) if is_output else Source("system", text, key=(name,))


def _sources_of(history: History) -> Iterator[Source]:
    """Oldest first. Refraction's own feedback only quotes the model, and is none."""
    turn, reply, unanswered = 0, None, list[tuple[str, int]]()
    for place, event in enumerate(history.events):
        if type(event) is Reply:
            unanswered += [(text, turn)] if (text := event.text) else ()
            turn, reply = turn + 1, place
        elif type(event) is Returned and not event.is_refusal:
            yield Source("field", event.text, turn, event, place=place, reply=reply)
        elif type(event) is Prompt and (words := own_words(event)):
            if event.role == "user":
                yield from (Source("shown", *shown, place=place) for shown in unanswered)
                unanswered = []
            yield Source("user" if event.role == "user" else "system", words, turn, place=place)
    known = enumerate(history.known, len(history.events))
    kept = ((place, call.returned) for place, call in known if call.returned and not call.was_blocked)
    for later, (place, result) in enumerate(kept, max(turn, 1)):
        yield Source("field", result.text, later, result, place=place)


def _is_header(field: Field) -> bool:
    if "@" not in field.text or _HEADERS.isdisjoint(stems(field.name)):
        return False
    return all(_MAILBOX.fullmatch(part) for part in re.split("[,;]", field.text.strip(",; ")))


def _tokens_with(piece: str, texts: list[str]) -> Iterator[str]:
    count = 0
    for text in texts:
        at = text.find(piece)
        while at >= 0:
            yield token_at(text, at)
            if (count := count + 1) == _MAX_CANDIDATES:
                return
            at = text.find(piece, at + 1)
