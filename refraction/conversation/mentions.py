"""Whether anything but the model itself has given a value."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from rapidfuzz import process
from rapidfuzz.distance import OSA

from refraction.conversation.history import History, own_words
from refraction.conversation.results import Returned
from refraction.conversation.spelling import is_whole, pattern, plain, ranges, split_prefix, squeezed, tokens
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.lazy import cached_property

_MIN_CORE = 4
"""A shorter rest is in most conversations by chance. It counts beside its noun: `task 7` gives `T-0007`."""
_SCANS = 16
"""After so many look-ups, an index is cheaper than a scan for each."""
_NEAR = 0.7
_APART = "\n~~~~~~~\n"
"""Longer than any gap inside an id."""
_VALUE = re.compile(r"""(?:["'#]|[:=] ?)(\w{4,})""")
"""A word after a quote, `#`, `:` or `=`."""


class Mentions:
    """`others` are texts from outside the history, such as the memory's."""

    def __init__(self, history: History, others: Iterable[str]) -> None:
        self._history = history
        self._others = others
        self._scans = 0

    def holds(self, value: str, noun: str = "") -> bool:
        """Without regard to case, separators or a prefix: `9502127` gives `#W9502127`."""
        self._scans += 1
        if self._scans <= _SCANS and self._is_copied(value):
            return True
        prefix, core = split_prefix(value := plain(value))
        if self._scans > _SCANS and (value in self._tokens or (prefix and core in self._values)):
            return True
        if "@" in value:
            return self._holds_address(value)
        if self.may_hold(core) and (
            pattern(value, alone=False).search(self._given) or self._holds_core(prefix, core, noun)
        ):
            return True
        return core.isdecimal() and len(core) < 20 and any(int(core) in one for one in self._ranges)

    def may_hold(self, value: str) -> bool:
        """Quick and lenient: whether its letters and digits stand together anywhere."""
        return not value.isascii() or squeezed(value) in self._squeezed

    def holds_as_data(self, value: str) -> bool:
        """In a result, or as a quotation: not merely as words of a sentence."""
        if not self.may_hold(value):
            return False
        results = (event for event in self._history.events if type(event) is Returned)
        quoted = rf"""["'`\u201c]{re.escape(plain(value))}\\?["'`\u201d]"""
        return any(value in one.text and not one.is_amiss for one in results) or bool(re.search(quoted, self._given))

    def was_reported(self, value: str) -> bool:
        """Whether the model put it to the user, who answered."""
        value = plain(value)
        return squeezed(value) in self._squeezed_report and bool(pattern(value, alone=False).search(self._reported))

    def nearest(self, value: str) -> str | None:
        """Never one from the memory, which the model may not have seen."""
        if self._scans > _SCANS:
            return None
        near = process.extract(value, self._shown_tokens, scorer=OSA.normalized_similarity, score_cutoff=_NEAR)
        return next((token for token, *_ in near if token != value and self._is_copied(token)), None)

    def _is_copied(self, value: str) -> bool:
        """The usual case."""
        for event in reversed(self._history.events):
            if not isinstance(event, Prompt | Returned) or (at := (text := event.text).find(value)) < 0:
                continue
            is_given = at < len(own_words(event)) if isinstance(event, Prompt) else not event.is_amiss
            if is_given and is_whole(text, at, at + len(value)):
                return True
        return False

    def _holds_core(self, prefix: str, core: str, noun: str) -> bool:
        """Whether it was given without its prefix."""
        if not prefix:
            return False
        if len(core) >= _MIN_CORE:
            return core in self._values or bool(pattern(core, alone=True).search(self._said))
        nouns = "|".join(filter(None, (re.escape(noun), *re.findall(r"[^\W\d_]{2,}", prefix), "id", "no", "number")))
        beside = rf"(?:#|\b(?:{nouns})s?\W(?:\W|\d|and\b|or\b|is\b){{0,40}}?)"  # `#7`, `tasks 3 and 7`
        return re.search(rf"{beside}(?<!\w){re.escape(core)}(?!\w)", self._given) is not None

    def _holds_address(self, value: str) -> bool:
        """It may be spelt out with `dot` and `at`, or the user may have given its two halves apart."""
        if not all(map(self.may_hold, re.split("[@.]", value))):
            return False
        if pattern(value, alone=False).search(self._given):
            return True
        return any({*value.rsplit("@", 1)} <= {word.lstrip("@") for word in words} for words in self._said_tokens)

    @cached_property
    def _shown(self) -> str:
        """Every prompt and result, as it is."""
        return "\n".join([event.text for event in self._history.events if isinstance(event, Prompt | Returned)])

    @cached_property
    def _shown_tokens(self) -> list[str]:
        return tokens(self._shown)

    @cached_property
    def _outside(self) -> str:
        return _APART.join(self._others)

    @cached_property
    def _squeezed(self) -> bytes:
        return squeezed(plain(f"{self._shown}\n{self._outside}"))

    @cached_property
    def _said(self) -> str:
        """The words of the user and the instructions."""
        return plain(_APART.join(own_words(event) for event in self._history.events if type(event) is Prompt))

    @cached_property
    def _said_tokens(self) -> list[list[str]]:
        prompts = (event for event in self._history.events if type(event) is Prompt and event.role == "user")
        return [tokens(plain(own_words(prompt))) for prompt in prompts]

    @cached_property
    def _ranges(self) -> list[range]:
        return [*ranges(self._said)]

    @cached_property
    def _given(self) -> str:
        """All that can vouch for a value."""
        return _APART.join((self._said, plain(_APART.join((*_results(self._history), self._outside)))))

    @cached_property
    def _tokens(self) -> set[str]:
        return set(tokens(self._given))

    @cached_property
    def _values(self) -> set[str]:
        """What stands as a value, unlike the number of a line."""
        return set(_VALUE.findall(self._given))

    @cached_property
    def _reported(self) -> str:
        """Many apps keep only the texts of older turns, so all count until the first result. Then questions do."""
        texts, has_results = [], False
        for event, then in pairwise(self._history.events):
            has_results = has_results or type(event) is Returned
            if type(event) is Reply and type(then) is Prompt and own_words(then):
                text = event.text
                texts += [line for line in text.split("\n") if "?" in line] if has_results else [text]
        return plain(_APART.join(texts))

    @cached_property
    def _squeezed_report(self) -> bytes:
        return squeezed(self._reported)


def _results(history: History) -> Iterator[str]:
    """What the model made up does not become real by being echoed in an error."""
    latest, own = 0, None
    for place, event in enumerate(history.events):
        if type(event) is Reply:
            latest, own = place, None
        elif type(event) is Returned and not event.is_amiss:
            yield event.text
        elif type(event) is Returned and not event.is_refusal:  # it may list the ones that exist
            if own is None:
                written = json.dumps([call.args for call in history.calls_at(latest)], ensure_ascii=False)
                own = {token.strip("#") for token in tokens(written)}
            yield " ".join(f"'{token}'" for token in tokens(event.text) if token.strip("#") not in own)
