"""The pieces that the scanner cuts a text into, and tests of the text around a piece."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.parser.drafts import Draft
from refraction.parser.lookup import Lookup
from refraction.parser.parsed import Wording
from refraction.parser.syntaxes import NAME

Kind: TypeAlias = Literal[
    "call", "code", "open", "close", "fence", "result", "reasoning", "envelope", "comment", "quotation"
]
Intent: TypeAlias = Literal["meant", "plausible", "doubtful"]


@dataclass(slots=True, eq=False)
class TextPiece:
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


def is_punctuation(gap: str) -> bool:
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


def line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


DATA_FENCE = lazy_pattern(r"[`~]++(?:json\w*+|ya?ml|xml|toml|ini|te?xt|plain\w*+|tool\w*+|function\w*+|action)?", re.I)
"""The opening of a code fence that names no programming language."""
_FIRST_WORD = lazy_pattern(rf"\W*+({NAME})")


def opens_program(text: str, opening: TextPiece, end: int, lookup: Lookup) -> bool:
    """Whether a code fence names a programming language, and its code does not start with a tool's name."""
    if DATA_FENCE.fullmatch(text, opening.start, opening.end):
        return False
    first = _FIRST_WORD.match(text, opening.end, end)
    return not (first and lookup.spelt(first[1]))


# Calls that a sentence only talks about. The cues are English.


_PAST = r"(?:\w+[^\We]ed|ran|made|sent|got|found|gave|said|wrote|took|shows)"
_BEFORE = lazy_pattern(
    rf"\b(?:I|we)(?:['\u2019]ve| have| had)?(?: \w+ly| already| just| also)? {_PAST}\b(?:[^\w.,;:]++\w++){{0,6}}\W*+\Z"
    r"|\byou (?:can|could|would|may|might)\b|\b(?:for (?:example|instance)|example|e\.g|such as|like)\W*+\Z"
    r"|\b(?:results?|output|response) (?:of|from)\W*+\Z"
    r"|(?:\b(?:not|never|cannot)|n['\u2019]t)(?: \w++){1,3}\W*+\Z",
    re.IGNORECASE,
)
_AFTER = lazy_pattern(
    rf"[`*)]*+(?:,? (?:which|that|call|function|tool|and it))? (?:{_PAST}|was|is|has|takes|returns)\b"
)
_INTENDS = lazy_pattern(r"\b(?:I|we)(?:['\u2019]ll| will| need| am going| should)\b|\blet(?: me|['\u2019]s)\b", re.I)
_QUOTED_AND_MORE = lazy_pattern(r"[^`\n]{0,300}+`[^\w\n]*+\w++(?:[^\w\n]++\w++){2}")
_SENTENCE_START = lazy_pattern(r"[.!?](?<!e\.g\.)\s")
_REACH = 200


def is_mention(text: str, start: int, end: int) -> bool:
    """Whether the sentence around this span reports it, explains it, or quotes it as code and goes on."""
    line = text[max(start - _REACH, 0) : start].rpartition("\n")[2]
    before = _SENTENCE_START.split(line)[-1]
    if _INTENDS.search(before):
        return False
    is_quoted = line.count("`") % 2 == 1 and _QUOTED_AND_MORE.match(text, end)
    return bool(is_quoted or _BEFORE.search(before) or _AFTER.match(text, end))
