"""Whether anything but the model itself has given a value."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile

from rapidfuzz import process
from rapidfuzz.distance import OSA

from refraction.conversation.events import Prompt, Reply, text_of
from refraction.conversation.history import History, own_words
from refraction.conversation.results import Returned
from refraction.model.lazy import cached_property

_TOKEN = re.compile(r"#?\w(?:[\w@.+-]*\w)?")
_SEPARATORS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_GAP = r"(?:[\W_]|%[0-9a-f]{2}|\b(?:dot|at)\b){0,6}?"
_PREFIX = re.compile(
    r"\W*(?:[^\W\d_]+[\W_]+(?=[^\W_]*\d|[^\W_]+[\W_]+\d)){0,2}(?:[^\W\d_]{1,4}(?=[\d\W_]+\Z))?0*(?=[^\W0])"
)
_MIN_CORE = 4
"""A shorter rest is in most conversations by chance. It counts beside its noun: `task 7` gives `T-0007`."""
_SHORT_HASH = re.compile(r"(?=.*[a-f])[0-9a-f]{7,}")
_SCANS = 16
"""After so many look-ups, an index is cheaper than a scan for each."""
_NEAR = 0.7


class Mentions:
    """`others` are texts from outside the history, such as the memory's."""

    def __init__(self, history: History, others: Iterable[str]) -> None:
        self._history = history
        self._others = others
        self._scans = 0

    def holds(self, value: str, noun: str = "") -> bool:
        """Without regard to case, separators or a prefix: `9502127` gives `#W9502127`."""
        self._scans += 1
        if self._scans > _SCANS and value in self._tokens:
            return True
        if self._scans <= _SCANS and self._is_in_recent_text(value):
            return True
        value = value.casefold()
        core = value[prefix.end() :] if "@" not in value and (prefix := _PREFIX.match(value)) else value
        if self._has(value) or (not value.isascii() and json.dumps(value)[1:-1] in self._text):
            return True
        if core == value:
            return False
        if len(core) >= _MIN_CORE:
            return _pattern(core, alone=True).search(self._text) is not None
        beside = rf"(?:#|\b(?:{re.escape(noun or 'id')}|id|no|number)s?\W(?:\W|\d|and\b|or\b|is\b){{0,40}}?)"
        return re.search(rf"{beside}(?<!\w){re.escape(core)}(?!\w)", self._text) is not None

    def holds_as_data(self, value: str) -> bool:
        """In a result, or as a quotation: not merely as words of a sentence."""
        return re.search(rf"""["'`\u201c]{re.escape(value.casefold())}\\?["'`\u201d]""", self._text) is not None or any(
            type(event) is Returned and value in event.text and not event.failed for event in self._history.events
        )

    def was_reported(self, value: str) -> bool:
        """Whether the model told it to the user in a turn whose calls are gone, as many chat apps keep only texts."""
        texts = []
        opening = takewhile(lambda event: not isinstance(event, Returned), self._history.events)
        for event, following in pairwise(opening):
            if isinstance(event, Reply) and isinstance(following, Prompt) and own_words(following):
                texts.append(text_of(event.parts).casefold())
        return any(_pattern(value.casefold(), alone=False).search(text) for text in texts)

    def nearest(self, value: str) -> str | None:
        scorer = OSA.normalized_similarity
        found = process.extractOne(value, [*self._tokens], scorer=scorer, processor=str.casefold, score_cutoff=_NEAR)
        return found[0] if found else None

    def _is_in_recent_text(self, value: str) -> bool:
        """The usual case: the value was copied as it stands."""
        for event in reversed(self._history.events):
            if type(event) is not Reply and (at := (text := event.text).find(value)) >= 0:
                around = text[at - 1 : at] + text[at + len(value) : at + len(value) + 1]
                is_given = at < len(own_words(event)) if isinstance(event, Prompt) else not event.failed
                if is_given and not any(map(str.isalnum, around)):
                    return True
        return False

    def _has(self, value: str) -> bool:
        is_encoded = "%" in self._text or ("@" in value and " at " in self._text)
        may_be_there = _squeezed(value) in self._squeezed or (is_encoded and not value.isalnum())
        return may_be_there and _pattern(value, alone=False).search(self._text) is not None

    @cached_property
    def _text(self) -> str:
        return "\n~~~~~~~\n".join((*self._given, *self._others)).casefold()

    @cached_property
    def _squeezed(self) -> bytes:
        return _squeezed(self._text)

    @cached_property
    def _tokens(self) -> dict[str, None]:
        """Newest first. The memory's are left out, since the model may not have seen them."""
        return dict.fromkeys(token for text in self._given for token in _TOKEN.findall(text.replace("\\n", " ")))

    @cached_property
    def _given(self) -> list[str]:
        return [*_given_texts(self._history)]


def _given_texts(history: History) -> Iterator[str]:
    """What the model made up does not become real by being echoed in an error, or by being said again."""
    for place, event in reversed([*enumerate(history.events)]):
        if isinstance(event, Prompt):
            yield own_words(event)
        elif isinstance(event, Returned):
            if not event.failed:
                yield event.text
        else:
            for call in history.calls_at(place):
                if call.outcome and call.failed and not call.outcome.is_refusal:  # it may list the ones that exist
                    own = set(_TOKEN.findall(json.dumps(call.args, ensure_ascii=False)))
                    yield " ".join(token for token in _TOKEN.findall(call.outcome.text) if token not in own)


def _pattern(value: str, *, alone: bool) -> re.Pattern[str]:
    """`alone` rules out another prefix: `gift_card_12` does not give `credit_card_12`."""
    first, *rest = [char for char in value if char.isalnum()] or [""]
    last = rest[-1] if rest else first
    before = ("[a-z0-9]", "[a-z0-9][_-]") if alone else ("[0-9]",) if first.isdigit() else ("[a-z]",)
    # The first letter stands before what looks behind it, since only then does the search skip ahead to it.
    bounded = "".join(f"(?<!{one}.)" for one in before) if first.isascii() else ""
    padded = r"|(?<=000.)" if first.isdigit() and first != "0" and not alone else ""
    after = "" if _SHORT_HASH.fullmatch(value) or not last.isascii() else r"(?!\d)" if last.isdigit() else "(?![a-z])"
    opening = rf"{first}(?:{bounded}|(?<=\\[nrt].)|(?<=%[0-9a-f]{{2}}.){padded})" if first else ""
    return re.compile(opening + "".join(_GAP + char for char in rest) + after)


def _squeezed(text: str) -> bytes:
    return text.encode("ascii", "ignore").translate(None, _SEPARATORS)
