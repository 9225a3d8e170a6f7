"""Traces a value to the messages and results that gave it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

from refraction.conversation.calls import PastCall
from refraction.conversation.history import History, own_words
from refraction.conversation.result_fields import Field, fields_in
from refraction.conversation.results import Returned
from refraction.conversation.spelling import Scalar, Sought, find_whole, plain, squeezed, token_at, tokens
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.fuzzy import OSA, process
from refraction.model.lazy import cached_property
from refraction.model.names import stems
from refraction.model.origins import Kind, Origin
from refraction.model.values import Path, as_json

_BATCH = 200_000
"""So many characters are searched at once: enough to be quick on many short texts, with no copy of a whole history."""
_SCANS = 16
"""After so many look-ups, an index is cheaper than a scan for each."""
_NEAR = 0.7
_MAX_CANDIDATES = 1000
_MAILBOXES = re.compile(r"(?:(?:[^<>@\n]{0,99}<\S+@\S+>|[^\s,;]+@[^\s,;]+)(?:[,;] ?|\Z))+")
_HEADERS = frozenset({"from", "to", "cc", "bcc", "sender", "recipient", "author", "value"})
"""Under these keys, `Ann Lee <ann@example.org>` is an address and no prose."""


class Source:
    """A text that can give values: a prompt, a reply that the user answered, a result or an entry of the memory."""

    def __init__(self, kind: Kind, text: str, turn: int | None = None, result: Returned | None = None, key: Path = ()):
        self.kind, self.text, self.turn, self.result, self.key = kind, text, turn, result, key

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


class Tracer:
    """Finds values in one conversation. `beside` gives the sources that are no messages, such as the memory."""

    def __init__(self, history: History, beside: Callable[[], Iterable[Source]]) -> None:
        self._history, self._beside = history, beside
        self._places: dict[tuple[Scalar, bool], list[Place]] = {}
        self._copies: dict[str, tuple[str, int] | None] = {}

    def places(self, value: Scalar, *, is_link: bool = False) -> list[Place]:
        """Everywhere that a value stands, in any spelling, oldest first."""
        if (value, is_link) not in self._places:
            sought = Sought(value, is_link=is_link)
            found = (place for source in self.sources_with(sought.letters) for place in self._in(source, sought))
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
        for joined, sources in self._batches:
            if letters in joined:
                yield from (source for source in sources if letters in source.letters)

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
        return self._calls.get(id(source.result)) if source.result else None

    @cached_property
    def sources(self) -> list[Source]:
        """Oldest first. Refraction's own feedback only quotes the model, and is none."""
        sources, turn = [*self._beside()], 0
        unanswered: list[Source] = []
        for event in self._history.events:
            if type(event) is Reply:
                unanswered += [Source("shown", text, turn)] if (text := event.text) else ()
                turn += 1
            elif type(event) is Returned and not event.is_refusal:
                sources.append(Source("field", event.text, turn, event))
            elif type(event) is Prompt and (words := own_words(event)):
                if event.role == "user":
                    sources += unanswered
                    unanswered = []
                sources.append(Source("user" if event.role == "user" else "system", words, turn))
        kept = (call.returned for call in self._history.known if call.returned and not call.was_blocked)
        return sources + [
            Source("field", result.text, later, result) for later, result in enumerate(kept, max(turn, 1))
        ]

    def _in(self, source: Source, sought: Sought) -> Iterator[Place]:
        if source.result is None:
            yield from [Place(source.kind, source)] if sought.is_in(source.text, source.plain) else ()
            return
        found: list[tuple[Kind, Field | None]] = [
            ("field" if sought.is_all_of(text) or _is_header(field) else "text", field)
            for field in source.fields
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
    def _batches(self) -> list[tuple[bytes, list[Source]]]:
        batches: list[list[Source]] = [[]]
        size = 0
        for source in self.sources:
            if size > _BATCH:
                batches.append([])
                size = 0
            batches[-1].append(source)
            size += len(source.text)
        return [(squeezed(plain("\n".join([one.text for one in batch]))), batch) for batch in batches]


def _is_header(field: Field) -> bool:
    return "@" in field.text and not _HEADERS.isdisjoint(stems(field.name)) and bool(_MAILBOXES.fullmatch(field.text))


def _tokens_with(piece: str, texts: list[str]) -> Iterator[str]:
    count = 0
    for text in texts:
        at = text.find(piece)
        while at >= 0:
            yield token_at(text, at)
            if (count := count + 1) == _MAX_CANDIDATES:
                return
            at = text.find(piece, at + 1)
