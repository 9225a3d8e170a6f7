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

_ASCII = [chr(byte) for byte in range(128)]
_SEPARATORS = "".join(char for char in _ASCII if not char.isalnum()).encode()
_LOWER = bytes(range(256)).lower()
_BREAKS = bytes(32 if byte in _SEPARATORS and byte not in b"#@._+-" else byte for byte in range(256))
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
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
        if self._is_copied(value):
            return True
        value = value.casefold()
        core = value[prefix.end() :] if "@" not in value and (prefix := _PREFIX.match(value)) else value
        # An address may be spelt out, with `dot` and `at`.
        if not self.may_hold(min(re.split("[@.]", core), key=self.may_hold) if "@" in value else core):
            return False
        if _pattern(value, alone=False).search(self._given) or json.dumps(value) in self._given:
            return True
        if core == value:
            return False
        if len(core) >= _MIN_CORE:
            return _pattern(core, alone=True).search(self._given) is not None
        beside = rf"(?:#|\b(?:{re.escape(noun or 'id')}|id|no|number)s?\W(?:\W|\d|and\b|or\b|is\b){{0,40}}?)"
        return re.search(rf"{beside}(?<!\w){re.escape(core)}(?!\w)", self._given) is not None

    def may_hold(self, value: str) -> bool:
        """Quick and lenient: whether its letters and digits stand together anywhere."""
        return not value.isascii() or _squeezed(value) in self._squeezed

    def holds_as_data(self, value: str) -> bool:
        """In a result, or as a quotation: not merely as words of a sentence."""
        if not self.may_hold(value):
            return False
        results = (event for event in self._history.events if type(event) is Returned)
        quoted = rf"""["'`\u201c]{re.escape(value.casefold())}\\?["'`\u201d]"""
        return any(value in one.text and not one.failed for one in results) or bool(re.search(quoted, self._given))

    def was_reported(self, value: str) -> bool:
        """Whether the model told it to the user in a turn whose calls are gone, as many chat apps keep only texts."""
        opening = takewhile(lambda event: not isinstance(event, Returned), self._history.events)
        answered = (one for one, then in pairwise(opening) if isinstance(then, Prompt) and own_words(then))
        text = "\n".join(text_of(one.parts) for one in answered if isinstance(one, Reply)).casefold()
        return _squeezed(value) in _squeezed(text) and bool(_pattern(value.casefold(), alone=False).search(text))

    def nearest(self, value: str) -> str | None:
        """Never one from the memory, which the model may not have seen."""
        written = value.encode(errors="replace")
        near = process.extract(written, _tokens(self._shown), scorer=OSA.normalized_similarity, score_cutoff=_NEAR)
        found = (token.decode(errors="replace").strip(".-") for token, *_ in near)
        return next((token for token in found if token != value and self._is_in_history(token)), None)

    def _is_copied(self, value: str) -> bool:
        """The usual case."""
        self._scans += 1
        if self._scans <= _SCANS:
            return self._is_in_history(value)
        return value.casefold().encode(errors="replace") in self._given_tokens

    def _is_in_history(self, value: str) -> bool:
        for event in reversed(self._history.events):
            if isinstance(event, Reply) or (at := (text := event.text).find(value)) < 0:
                continue
            around = text[at - 1 : at] + text[at + len(value) : at + len(value) + 1]
            is_given = at < len(own_words(event)) if isinstance(event, Prompt) else not event.failed
            if is_given and not any(map(str.isalnum, around)):
                return True
        return False

    @cached_property
    def _shown(self) -> str:
        return "\n".join([event.text for event in self._history.events if not isinstance(event, Reply)])

    @cached_property
    def _outside(self) -> str:
        return "\n".join(self._others)

    @cached_property
    def _squeezed(self) -> bytes:
        text = f"{self._shown}\n{self._outside}"
        return _squeezed(text + _ESCAPE.sub("", text) if "%" in text else text)

    @cached_property
    def _given(self) -> str:
        return "\n~~~~~~~\n".join((*_given_texts(self._history), self._outside)).casefold()

    @cached_property
    def _given_tokens(self) -> set[bytes]:
        return set(_tokens(self._given))


def _given_texts(history: History) -> Iterator[str]:
    """What the model made up does not become real by being echoed in an error."""
    latest = 0
    for place, event in enumerate(history.events):
        if isinstance(event, Reply):
            latest = place
        elif isinstance(event, Prompt):
            yield own_words(event)
        elif not event.failed:
            yield event.text
        elif not event.is_refusal:  # it may list the ones that exist
            written = json.dumps([call.args for call in history.calls_at(latest)], ensure_ascii=False)
            own = {token.strip(b".#-") for token in _tokens(written)}
            others = (token for token in _tokens(event.text) if token.strip(b".#-") not in own)
            yield " ".join(f"'{token.decode(errors='replace')}'" for token in others)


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
    return text.encode("ascii", "ignore").translate(_LOWER, _SEPARATORS)


def _tokens(text: str) -> list[bytes]:
    return list(dict.fromkeys(text.replace("\\n", " ").encode(errors="replace").translate(_BREAKS).split()))
