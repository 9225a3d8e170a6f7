"""Traces a value to the messages and results that gave it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain, count, islice, takewhile
from typing import NamedTuple

from refraction.history.calls import PastCall, Returned, returned
from refraction.history.fields import Field, fields_in
from refraction.history.history import History, own_words
from refraction.history.identifiers import Value
from refraction.history.spelling import (
    Scalar,
    ValueMatcher,
    find_whole,
    is_link,
    plain,
    ranges,
    squeezed,
    token_at,
    tokens,
)
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.calls import Kind, Origin
from refraction.model.fuzzy import OSA, process
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.memory import Memory, as_text
from refraction.model.names import stems
from refraction.model.values import Json, Path, as_json, show_path

_BATCH_TEXTS, _BATCH_SIZE = 64, 200_000
"""So many texts or characters are searched at once: enough to be quick, with no copy of a whole history."""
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
        reply: int | None = None,
    ) -> None:
        self.kind, self.text, self.turn, self.result, self.key = kind, text, turn, result, key
        self.reply = reply
        """For a result, the place among the history's events of the reply that it follows."""

    @cached_property
    def places(self) -> dict[tuple[Scalar, bool], list["Place"]]:
        """Where each value that was sought stands in it."""
        return {}

    @cached_property
    def ranges(self) -> list[range]:
        return [*ranges(self.text)]

    @cached_property
    def plain(self) -> str:
        return plain(self.text)

    @cached_property
    def fields(self) -> list[Field]:
        return fields_in(self.result.value) if self.result else []

    def fields_with(self, letters: bytes) -> Iterator[Field]:
        """Yield the fields in which these letters and digits stand together."""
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
        return squeezed(plain(self.text))  # `self.plain` would keep a copy of each text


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
        return not (self.is_echo and self.source.result and self.source.result.looks_failed)

    @property
    def origin(self) -> Origin:
        tool, call = (self.call.tool, self.call.id) if self.call else (None, None)
        return Origin(self.kind, self.source.turn, tool, call, self.field.key if self.field else self.source.key)


class _Batch:
    """Sources that one search can rule out together."""

    def __init__(self, sources: list[Source]) -> None:
        self.sources = sources

    @cached_property
    def letters(self) -> bytes:
        return squeezed(plain("\n".join([source.text for source in self.sources])))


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
        is_stated = ValueMatcher(part, is_link=as_link).is_in(stated, plain(stated))
        places = self.places(part, is_link=as_link)
        return [Place("system", Source("system", stated)), *places] if is_stated else places

    def places(self, value: Scalar, *, is_link: bool = False) -> list[Place]:
        """Everywhere that a value stands, in any spelling, oldest first."""
        if (value, is_link) not in self._places:
            matcher = ValueMatcher(value, is_link=is_link)
            sources = self.sources_with(matcher.letters)
            found = (place for source in sources for place in self._found(source, matcher, (value, is_link)))
            self._places[value, is_link] = [*found] if matcher.is_traceable else []
        return self._places[value, is_link]

    def copy_of(self, value: str) -> tuple[str, int] | None:
        """Return the latest prompt or successful result that has exactly this value, and the position in it."""
        if value not in self._copies:
            if len(self._copies) < _SCANS or tokens(value) != [value]:
                self._copies[value] = self._scan(value)
            else:
                self._copies[value] = (text, find_whole(value, text)) if (text := self._by_token.get(value)) else None
        return self._copies[value]

    def sources_with(self, letters: bytes) -> list[Source]:
        """Return the sources in which these letters and digits stand together, oldest first."""
        in_events = self._in_events
        batched = (source for batch in in_events.batches if letters in batch.letters for source in batch.sources)
        candidates = (*self._beside, *batched, *in_events.latest, *self._in_known)
        return [source for source in candidates if source.letters.find(letters) >= 0]  # `in` is slow on short bytes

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
        """All sources, oldest first."""
        batched = chain.from_iterable(batch.sources for batch in self._in_events.batches)
        return [*self._beside, *batched, *self._in_events.latest, *self._in_known]

    @cached_property
    def _beside(self) -> list[Source]:
        return [*self._read_beside()]

    @cached_property
    def _in_events(self) -> "_Sources":
        return self._history.fold("sources", _Sources(), partial(_with_sources_from, self._history))

    @cached_property
    def _in_known(self) -> list[Source]:
        results = [call.returned for call in self._history.known if call.returned and not call.was_blocked]
        return [*map(_kept_source, results, count(max(self._in_events.turn, 1)))]

    def _found(self, source: Source, matcher: ValueMatcher, key: tuple[Scalar, bool]) -> list[Place]:
        if key not in source.places:
            source.places[key] = [*self._in(source, matcher)]
        return source.places[key]

    def _in(self, source: Source, matcher: ValueMatcher) -> Iterator[Place]:
        if source.result is None:
            yield from [Place(source.kind, source)] if matcher.is_in(source.text, source.plain) else ()
            return
        found: list[tuple[Kind, Field | None]] = [
            ("field" if matcher.is_all_of(text) or (matcher.is_address and _is_header(field)) else "text", field)
            for field in source.fields_with(matcher.letters)
            if matcher.is_in(field.text, text := plain(field.text))
        ]
        if not found and matcher.is_in(source.text, source.plain):  # it spans several fields
            found = [("text", None)]
        call = self.call_of(source) if found else None
        is_echo = call is not None and matcher.is_in(sent := as_json(call.written), plain(sent))
        yield from (Place(kind, source, field, call, is_echo) for kind, field in found)

    def _scan(self, value: str) -> tuple[str, int] | None:
        return self._history.fold(("copy", value), None, lambda old, start: self._scan_from(start, value) or old)

    def _scan_from(self, start: int, value: str) -> tuple[str, int] | None:
        for event in islice(reversed(self._history.events), len(self._history.events) - start):
            if not isinstance(event, Prompt | Returned) or value not in (text := event.text):
                continue
            given = own_words(event) if isinstance(event, Prompt) else "" if event.looks_failed else text
            if (at := find_whole(value, given)) >= 0:
                return text, at
        return None

    @cached_property
    def _by_token(self) -> dict[str, str]:
        given = (one for one in self.sources if one.kind != "shown" and not (one.result and one.result.looks_failed))
        return {token: source.text for source in given for token in tokens(source.text)}

    @cached_property
    def _calls(self) -> dict[int, PastCall]:
        return {id(call.returned): call for call in self._history.calls}


def describe_place(place: Place) -> str:
    """Say in words where a value stood."""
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


class _Sources(NamedTuple):
    """The sources among a history's events so far."""

    batches: tuple[_Batch, ...] = ()
    latest: tuple[Source, ...] = ()
    """Those that do not fill a batch yet."""
    turn: int = 0
    reply: int | None = None
    """The place of the last reply."""
    unanswered: tuple[tuple[Reply, int], ...] = ()
    """The replies since the user last spoke, each with its turn."""


def _with_sources_from(history: History, earlier: _Sources, start: int) -> _Sources:
    """Add the sources from this place on. Refraction's own feedback is none, because it only quotes the model."""
    found, turn, reply, unanswered = [*earlier.latest], earlier.turn, earlier.reply, [*earlier.unanswered]
    for place, event in enumerate(history.events[start:], start):
        if type(event) is Reply:
            unanswered.append((event, turn))
            turn, reply = turn + 1, place
        elif type(event) is Returned and not event.is_refusal:
            found.append(Source("field", event.text, turn, event, reply=reply))
        elif type(event) is Prompt and (words := own_words(event)):
            if event.role == "user":
                found += (Source("shown", text, its_turn) for one, its_turn in unanswered if (text := one.text))
                unanswered = []
            found.append(Source("user" if event.role == "user" else "system", words, turn))
    batches, first, size = [*earlier.batches], 0, 0
    for end, source in enumerate(found, 1):
        size += len(source.text)
        if end - first == _BATCH_TEXTS or size > _BATCH_SIZE:
            batches.append(_Batch(found[first:end]))
            first, size = end, 0
    return _Sources(tuple(batches), tuple(found[first:]), turn, reply, tuple(unanswered))


def _kept_source(result: Returned, turn: int) -> Source:
    """The source for a result that a guard recorded. It stays with the result, so that each turn does not reread it."""
    source: Source | None = vars(result).get("_source")
    if source is None or source.turn != turn:
        source = vars(result)["_source"] = Source("field", result.text, turn, result)
    return source


def _is_header(field: Field) -> bool:
    if "@" not in field.text or _HEADERS.isdisjoint(stems(field.name)):
        return False
    return all(_MAILBOX.fullmatch(part) for part in re.split("[,;]", field.text.strip(",; ")))


def _tokens_with(piece: str, texts: list[str]) -> Iterator[str]:
    seen = 0
    for text in texts:
        at = text.find(piece)
        while at >= 0:
            yield token_at(text, at)
            if (seen := seen + 1) == _MAX_CANDIDATES:
                return
            at = text.find(piece, at + 1)
