"""What a piece of text would point at, if it were a reference: a step by its name or its number, and keys."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import OUTPUT_WORDS, PREVIOUS, STEP_WORDS
from refraction.model.names import fold, stems
from refraction.model.references import parse_keys
from refraction.model.values import Path
from refraction.parser.plans.marks import MAX_REFERENCE, STRONG

POINTING = STEP_WORDS | OUTPUT_WORDS | PREVIOUS | {"ref", "from", "source", "var", "variable", "context", "state"}
"""Words that may stand before a step's name in a reference."""

_TOKEN = lazy_pattern(r"[^\W\d_]++|[0-9]{1,9}+")
_KEY = lazy_pattern(r"""(?P<keyword>\w++=)|"([^"]*+)"|'([^']*+)'(?=[\])])|(\w(?:[\w-]*\w)?|(?<=\[)\*(?=\]))""")
_JOINT = lazy_pattern(r"""[\s'")\]}>]*+(?:\??[.\[(]{1,2}|::?|/|#|->|,\s?|_|(?<=[)\]>]))['"$]?""")
_END = lazy_pattern(r"""[^\w+*|=!,]*+""")
_BRACKET = lazy_pattern(r"[\[\]{}()'\"]")
_MAX_LEAD = 5
_MAX_NAME_TOKENS = 8


class Key(NamedTuple):
    key: str | int
    start: int
    """Where the punctuation before it starts."""
    end: int


class Pointer(NamedTuple):
    text: str
    start: int
    """Of the name or the number."""
    end: int
    is_named: bool
    keys: Sequence[Key] | None
    """None if an expression follows."""

    @property
    def head(self) -> str:
        return self.text[: self.start]

    @property
    def name(self) -> str:
        return self.text[self.start : self.end]

    @property
    def is_number(self) -> bool:
        return not self.is_named and self.name.isdecimal()

    @property
    def lead(self) -> tuple[str, ...]:
        """The words before the name."""
        return stems(self.head)

    @property
    def is_marked(self) -> bool:
        return not self.text[0].isalnum() or self.head.endswith(("[", ":", "(", "'", '"', "#", "@"))

    @property
    def is_strong(self) -> bool:
        is_tag = self.text.startswith("<") and self.says_step
        return is_tag or STRONG.search(self.head) is not None

    @property
    def says_step(self) -> bool:
        return not POINTING.isdisjoint(self.lead)


def pointer_in(text: str, names: frozenset[str]) -> Pointer | None:
    """`names` are folded. With no name in it, a text may point by a number, or at the step before."""
    if len(text) > MAX_REFERENCE:
        return None
    tokens = [*_TOKEN.finditer(text)][: _MAX_LEAD + _MAX_NAME_TOKENS]
    for first, token in enumerate(tokens[: _MAX_LEAD + 1] if names else ()):
        for last in reversed(tokens[first : first + _MAX_NAME_TOKENS]):
            name = text[token.start() : last.end()]
            if fold(name) in names and _is_apart(text, token.start(), last.end()) and not _BRACKET.search(name):
                return _pointer(text, token.start(), last.end(), is_named=True)
    for token in tokens[:_MAX_LEAD]:
        if token[0].isdecimal() and not text[token.end() : token.end() + 1].isalpha():
            is_index = token.start() and "." in text[: token.start()] and _is_previous(tokens[0])
            return None if is_index else _pointer(text, *token.span(), is_named=False)
        if _is_previous(token) and text[token.end() : token.end() + 1] != "[":
            return _pointer(text, *token.span(), is_named=False)
    return None


def _is_previous(token: re.Match[str]) -> bool:
    return token[0].lower() in PREVIOUS or token.string[max(token.start() - 1, 0) : token.end()] == "$json"


def _is_apart(text: str, start: int, end: int) -> bool:
    return not text[max(start - 1, 0) : start].isalnum() and not text[end : end + 1].isalnum()


def _pointer(text: str, start: int, end: int, *, is_named: bool) -> Pointer:
    return Pointer(text, start, end, is_named, keys_after(text, end))


def keys_after(text: str, position: int) -> list[Key] | None:
    """The path that follows a name, in any punctuation: `.a[0]`, `['a']`, `/a`, `, key='a'`."""
    keys: list[Key] = []
    position += text[position : position + 1] in ("'", '"')
    end = len(text.rstrip("_")) if text.startswith("_") else len(text)
    while match := _KEY.search(text, position + text.startswith("_", position), end):
        joint = text[position : match.start()]
        follows_keyword = not joint and text[position - 1] == "="
        if not follows_keyword and (not _JOINT.fullmatch(text, position, match.start()) or _lists(joint, match)):
            return None
        if not match["keyword"] and not text.startswith("(", match.end()):  # `.get(` and `.first()` are no keys
            written = match[match.lastindex or 0]
            (key,) = parse_keys(f"[{written}]") if match[4] else (written,)
            keys.append(Key(key, position + len(joint) - len(joint.lstrip("'\")]}>")), match.end()))
        position = match.end()
    return keys if _END.fullmatch(text[position:].rstrip(text[0])) else None


def _lists(joint: str, match: re.Match[str]) -> bool:
    return "," in joint and not match["keyword"] and not match[2]


def path_of(keys: Sequence[Key]) -> Path:
    return tuple(key.key for key in keys)
