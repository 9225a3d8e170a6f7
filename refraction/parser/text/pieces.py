"""What the scanner finds in a text, and the punctuation that may stand around a call."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.parser.drafts import Draft
from refraction.parser.origin import Wording

Kind: TypeAlias = Literal[
    "call", "code", "open", "close", "fence", "result", "reasoning", "envelope", "comment", "quotation"
]
Intent: TypeAlias = Literal["meant", "plausible", "doubtful"]


@dataclass(slots=True, eq=False)
class Piece:
    """A stretch of text that is not prose. Control tokens, imports and constants are `envelope`.

    A `quotation` is a code fence that shows a model family's markup.
    """

    kind: Kind
    start: int
    end: int
    drafts: list[Draft] = field(default_factory=list)
    """A call, after the calls nested in it. Or all the calls of one JSON value."""
    intent: Intent = "meant"
    """Whether it is a call by its own looks. If it is not, its company decides."""
    wording: Wording = field(default=Wording("python"))
    tagged: bool = False
    """Whether a tag or a marker declares it a call."""
    quotable: bool = True
    """Whether it is enough of a call to count inside a sentence, unlike `search()` or `search(query)`."""
    as_written: bool = True
    """Whether it was read without any liberty, apart from where it stands."""
    is_answer: bool = False
    """Whether it is JSON that only tells of actions, and so is not searched for calls."""

    def note(self, signal: Signal, reason: str) -> None:
        for draft in self.drafts:
            draft.note(signal, reason)

    @property
    def is_cut(self) -> bool:
        return any(draft.fault and draft.fault.code == "truncated" for draft in self.drafts)


_NUMBERING = r"[-*+\u2022]\s|\(?[0-9]{1,4}[.):|\s]|\[[0-9]{1,4}\]"
_CAPTION = r"(?:step|call|action|tool|function|output|answer|assistant|response)(?:[ _]?calls?)?\s?[0-9]{0,4}\**[:.]"
LEAD = lazy_pattern(rf"(?:[\s\ufeff\u200b\[`,]|\\(?=\[)|{_NUMBERING}|\*|{_CAPTION}|functools(?=\[))*+", re.IGNORECASE)
"""What may precede a call on a line of its own."""
TAIL = lazy_pattern(r"[\s\u200b\u3002,;.\\\])}`*]*+")
JOIN = lazy_pattern(r"[\s,;\[\])}`]*+(?:and\s[\s\[`]*+)?")
"""What may stand between two calls on one line."""


def is_glue(gap: str) -> bool:
    """Whether the text between two pieces holds no prose."""
    return all(JOIN.fullmatch(line) or LEAD.fullmatch(line) or TAIL.fullmatch(line) for line in gap.split("\n"))


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """The text with line breaks in place of these spans, so that all else keeps its position."""
    parts, position = [], 0
    for start, end in sorted(spans):
        start = max(start, position)
        parts += [text[position:start], "\n" * (end - start)]
        position = max(start, end)
    return "".join(parts) + text[position:]
