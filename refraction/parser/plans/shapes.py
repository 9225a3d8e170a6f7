"""Values that are shaped like a reference in any language: marks around one small number, and perhaps some words."""

from enum import Enum, auto
from typing import NamedTuple
from unicodedata import category, normalize

from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import OUTPUT_WORDS, STEP_WORDS
from refraction.model.names import stems

HEADING_TAG = lazy_pattern(r"</?[hH][1-6]>")
"""The only tags of HTML that have a number."""

_MAX_LENGTH = 60
_NUMBER = lazy_pattern(r"\D*+(\d{1,3}+)\D*+")
_CLASSES = {"L": "a", "M": "a", "N": "0", "S": "~", "Ps": "{", "Pe": "}", "Pi": "[", "Pf": "]"}
_RUNS = lazy_pattern(r"([a0])\1++")

# These match an outline, in which `a` is a word and `0` is a number.
_JOINT = r"(?:[_.:#/'-]{1,2}+| #?)?"
_LEAD = rf"(?:a{_JOINT}){{1,5}}+"
_NUMBERED = rf"0(?:{_JOINT}a){{0,3}}"
_WORDED = rf"(?:{_LEAD}{_NUMBERED}|0(?:{_JOINT}a){{1,3}})"
_BODY = rf" ?#?(?:{_LEAD})?{_NUMBERED} ?"
_KEYS = r"(?:\.a(?:_a)*+)*+"


class Shape(Enum):
    """From those that have no everyday use to those that have many."""

    SUFFIXED = auto()
    """`<res>-1`, `{res}[1]`"""
    ENCLOSED = auto()
    """`<res 1>`, `{{res_1}}`, `%1%`, `@@1`"""
    INDEXED = auto()
    """`res[1]`"""
    LABEL = auto()
    """`[res 1]`, `$res1`, `%res1%`"""
    HANDLE = auto()
    """`@res1`, `(res 1)`"""
    NAME = auto()
    """`res_1`"""


_PATTERNS = {
    Shape.SUFFIXED: rf"[$%@#]?[<{{\[]++{_LEAD}[>}}\]]++(?:[_.:#-]0|\[0\]|\(0\)){_KEYS}",
    Shape.ENCLOSED: rf"(?:[$%@#]?(?:[<{{]++{_BODY}[>}}]++|\[\[{_BODY}\]\])|[$%@#](?:\({_BODY}\)|\[{_BODY}\])"
    rf"|%0{_KEYS}%|\$0\$|(?P<ends>[@#&^~!|=]++|%%|__|\$\$){_BODY}(?P=ends)"
    rf"|(?P<sign>[$@#%&^~])(?P=sign){_BODY}){_KEYS}",
    Shape.INDEXED: rf"a(?:_a)*+\[0\]{_KEYS}",
    Shape.LABEL: rf"\[{_WORDED}\]{_KEYS}|[$%&~]{_LEAD}{_NUMBERED}%?",
    Shape.HANDLE: rf"@{_LEAD}{_NUMBERED}|\({_WORDED}\)",
    Shape.NAME: rf"(?:a_)++0{_KEYS}",
}
_SHAPES = lazy_pattern("|".join(f"(?P<{shape.name}>{pattern})" for shape, pattern in _PATTERNS.items()))


class Marked(NamedTuple):
    shape: Shape
    number: int
    words: tuple[str, ...]

    @property
    def is_odd(self) -> bool:
        """Whether such marks have no everyday use, as those of `#1`, `[1]`, `(1)` and `<1%` have."""
        return self.shape in (Shape.SUFFIXED, Shape.ENCLOSED)

    @property
    def needs_no_plan(self) -> bool:
        """Whether it stands for a result even where there is no step for it to read."""
        says_step = not (STEP_WORDS.isdisjoint(self.words) and OUTPUT_WORDS.isdisjoint(self.words))
        return self.shape is Shape.SUFFIXED or (self.is_odd and says_step)


def marked_number(text: str) -> Marked | None:
    """The shape and the number of a text that is wholly such a value."""
    if len(text) > _MAX_LENGTH or not (number := _NUMBER.fullmatch(text)) or HEADING_TAG.fullmatch(text):
        return None
    outline = _RUNS.sub(r"\1", "".join(map(_class_of, normalize("NFKC", text.strip()))))
    if not (match := _SHAPES.fullmatch(outline)):
        return None
    words = tuple(word for word in stems(text) if not word.isdecimal())
    return Marked(Shape[str(match.lastgroup)], int(number[1]), words)


def _class_of(character: str) -> str:
    """Brackets, quotes and signs of other scripts become the ASCII marks that are used like them."""
    if character.isascii() and not character.isalnum():
        return character
    kind = category(character)
    return "?" if kind == "Sc" else _CLASSES.get(kind) or _CLASSES.get(kind[0], "?")
