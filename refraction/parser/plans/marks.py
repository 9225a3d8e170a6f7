"""Recognising a reference by its marks alone, without knowing the plan's steps.

Any punctuation can mark a reference, so these tests only find candidates. `references` then looks at what each points
at. The checker uses them too, to hold the values that look like references and were not read as such.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple
from unicodedata import category, normalize

from refraction.model.calls import Step
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import OUTPUT_WORDS, STEP_WORDS
from refraction.model.names import stems
from refraction.model.references import KEYS, LABEL, whole_reference
from refraction.model.values import strings
from refraction.parser.drafts import Draft

MAX_REFERENCE = 200
STRONG = lazy_pattern(r"\{[{%]|[$%@#]\{|[$@]\(|\$[$.\[]|<<|\[\[")
"""These marks have no everyday use but to stand for something else."""
BARE_PREVIOUS = frozenset({"PREV", "PREVIOUS"})
STEP_SPOKEN_OF = lazy_pattern(r"(?i:(?:of|from)[ _](?:step[ _][0-9]|(?:the )?previous step)|\Aprev(?:ious)?_)")

ACCESS = r"""(?:\.[^\W\d][\w-]*+|\[(?:-?[0-9]{1,9}|\*|"[^"\n]{1,80}"|'[^'\n]{1,80}')\])*+"""
_BRACKETED = (
    r"[$%@#]?(?:\{\{\{[^{}\n]{1,200}+\}\}\}|\{\{[^{}\n]{1,200}+\}\}|\{[^{}\n]{1,200}+\})"
    r"|<<[^<>\n]{1,80}+>>|<[^<>\n]{1,80}+>(?:-[0-9]{1,4}+)?|\[\[[^\[\]\n]{1,80}+\]\]|[$@]\([^()\n]{1,80}+\)"
)
_SIGNED = (
    r"(?<![^\W_])(?<![$#@%&^\\])(?P<sign>[$#@%&^\u00a7])(?P=sign)?"
    rf"\.?\w++(?![.,][0-9])(?:(?<![0-9])[:-][0-9]++)?{ACCESS}(?:(?P=sign){{1,2}}(?!\w))?"
)
UNQUOTED = rf"(?:{_BRACKETED}){ACCESS}|{_SIGNED}"

_MAX_IDS = 100
_MARKS = frozenset("{<>[($#@%&^\u00a7.:/")
_KEY_FOLLOWS = lazy_pattern(r"""['")]*+(?:[./]|->)[^\W\d]|\$""")
_OURS = lazy_pattern(rf"\${LABEL}{KEYS}\$")
_HINT = lazy_pattern(
    r"""[{<\[$]|\A[^\w\s/+.'"(-]|\s[#@%&^\u00a7]\w|\A[\w.:-]{1,40}[0-9][.:/][^\W\d]|\A\w++://[0-9]{1,3}\Z"""
)


@cache
def _marked() -> re.Pattern[str]:
    return re.compile(rf"(?P<ours>{_OURS.pattern})|{_BRACKETED}|{_SIGNED}|\$?\[[^\[\]\n]{{1,80}}+\]|(?P<word>\w++)")


def marked_spans(text: str, within: tuple[int, int], words: frozenset[str]) -> Iterator[tuple[int, int]]:
    """The parts of a text that marks set apart, and those of its `words` that need none."""
    if words or within[0] or _HINT.search(text) or "#" in text:
        for match in _marked().finditer(text, *within):
            if not match["ours"] and (not match["word"] or match[0] in words):
                yield match.span()


def is_ours(text: str) -> bool:
    return _OURS.fullmatch(text) is not None


def holds_ours(text: str) -> bool:
    return _OURS.search(text) is not None


def may_refer(steps: Sequence[Step | Draft]) -> bool:
    """A quick test for references in another notation than `$label.key$`."""
    for step in steps[1:]:
        for value in step.arguments.values():
            if type(value) is str:
                if "$" in value:
                    if not step.id and whole_reference(value):
                        continue
                elif value in BARE_PREVIOUS:
                    return True
                elif value.isalnum() or (value[:1].isalnum() and _MARKS.isdisjoint(value)):
                    continue
                if _hints(value) or (step.id and _is_keyed_id(value, steps)):
                    return True
            elif type(value) in (dict, list) and value and _may_hold(value, steps[0]):
                return True
    return False


def _is_keyed_id(text: str, steps: Sequence[Step | Draft]) -> bool:
    """Whether it has the id of a step, with a key or a closing `$` after that."""
    for step in steps[:_MAX_IDS] if len(text) <= MAX_REFERENCE else ():
        if step.id and step.id in text:
            before, _, after = text.partition(step.id)
            is_path = before.endswith("/") and not before.endswith("://")
            if not (is_path or before[-1:].isalnum()) and _KEY_FOLLOWS.match(after):
                return True
    return False


def _hints(text: str) -> bool:
    return bool(_HINT.search(text) and ("$" not in text or _HINT.search(_OURS.sub("_", text))))


def _may_hold(value: object, first: Step | Draft) -> bool:
    return (type(value) is dict and "$ref" in value) or any(
        _hints(text) or text in (first.id, first.label) or _is_keyed_id(text, (first,)) for _, text in strings(value)
    )


# Marks around one small number, in any language


HEADING_TAG = lazy_pattern(r"</?[hH][1-6]>")
"""The only tags of HTML that have a number."""

_MAX_LENGTH = 60
_NUMBER = lazy_pattern(r"\D*+(\d{1,3}+)\D*+")
_CLASSES = {"L": "a", "M": "a", "N": "0", "S": "~", "Ps": "{", "Pe": "}", "Pi": "\u2039", "Pf": "\u203a"}
_RUNS = lazy_pattern(r"([a0])\1++")

# These match an outline, in which `a` is a word and `0` is a number.
_JOINT = r"(?:[_.:#/'-]{1,2}+| #?)?"
_LEAD = rf"(?:a{_JOINT}){{1,5}}+"
_NUMBERED = rf"0(?:{_JOINT}a){{0,3}}"
_WORDED = rf"(?:{_LEAD}{_NUMBERED}|0(?:{_JOINT}a){{1,3}})"
_BODY = rf" ?#?(?:{_LEAD})?{_NUMBERED} ?"
_KEYS = r"(?:\.a(?:_a)*+)*+"


class MarkShape(Enum):
    """The kinds of mark, ordered from those with no everyday use to those with many."""

    SUFFIXED = auto()
    """`<res>-1`, `{res}[1]`"""
    ENCLOSED = auto()
    """`<res 1>`, `{{res_1}}`, `%1%`, `@@1`, or a number in any quotation marks but ASCII's"""
    INDEXED = auto()
    """`res[1]`"""
    LABEL = auto()
    """`[res 1]`, `$res1`, `%res1%`"""
    HANDLE = auto()
    """`@res1`, `(res 1)`"""
    NAME = auto()
    """`res_1`"""


_PATTERNS = {
    MarkShape.SUFFIXED: rf"[$%@#]?[<{{\[]++{_LEAD}[>}}\]]++(?:[_.:#-]0|\[0\]|\(0\)){_KEYS}",
    MarkShape.ENCLOSED: rf"(?:[$%@#]?(?:[<{{]++{_BODY}[>}}]++|\[\[{_BODY}\]\])|[$%@#](?:\({_BODY}\)|\[{_BODY}\])"
    rf"|\u20390\u203a|%0{_KEYS}%|\$0\$|(?P<ends>[@#&^~!|=]++|%%|__|\$\$){_BODY}(?P=ends)"
    rf"|(?P<sign>[$@#%&^~])(?P=sign){_BODY}){_KEYS}",
    MarkShape.INDEXED: rf"a(?:_a)*+\[0\]{_KEYS}",
    MarkShape.LABEL: rf"[\[\u2039]{_WORDED}[\]\u203a]{_KEYS}|[$%&~]{_LEAD}{_NUMBERED}%?",
    MarkShape.HANDLE: rf"@{_LEAD}{_NUMBERED}|\({_WORDED}\)",
    MarkShape.NAME: rf"(?:a_)++0{_KEYS}",
}
_SHAPES = lazy_pattern("|".join(f"(?P<{shape.name}>{pattern})" for shape, pattern in _PATTERNS.items()))


class Marked(NamedTuple):
    shape: MarkShape
    number: int
    words: tuple[str, ...]

    @property
    def is_odd(self) -> bool:
        """Whether such marks have no everyday use, as those of `#1`, `[1]`, `(1)` and `<1%` have."""
        return self.shape in (MarkShape.SUFFIXED, MarkShape.ENCLOSED)

    @property
    def needs_no_plan(self) -> bool:
        """Whether it stands for a result even where there is no step for it to read."""
        says_step = not (STEP_WORDS.isdisjoint(self.words) and OUTPUT_WORDS.isdisjoint(self.words))
        return self.shape is MarkShape.SUFFIXED or (self.is_odd and says_step)


def marked_number(text: str) -> Marked | None:
    """The shape and the number of a text that is wholly such a value."""
    if len(text) > _MAX_LENGTH or not (number := _NUMBER.fullmatch(text)) or HEADING_TAG.fullmatch(text):
        return None
    outline = _RUNS.sub(r"\1", "".join(map(_class_of, normalize("NFKC", text.strip()))))
    if not (match := _SHAPES.fullmatch(outline)):
        return None
    words = tuple(word for word in stems(text) if not word.isdecimal())
    return Marked(MarkShape[str(match.lastgroup)], int(number[1]), words)


def _class_of(character: str) -> str:
    """Return a character's class in an outline.

    Brackets, quotes and signs of other scripts become the ASCII marks that are used like them.
    """
    if character.isascii() and not character.isalnum():
        return character
    kind = category(character)
    return "?" if kind == "Sc" else _CLASSES.get(kind) or _CLASSES.get(kind[0], "?")
