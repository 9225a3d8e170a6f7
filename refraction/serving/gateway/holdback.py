"""How much of a text that is still arriving is sure not to be a call.

It goes by how calls begin, and the parser has the last word. So a wrong hold only delays text, and a call that
is missed here is still judged, though its text was shown.
"""

import re
from typing import NamedTuple

from refraction.catalog import Catalog
from refraction.model.names import fold
from refraction.parser.lookup import Lookup, is_identifier_like
from refraction.parser.syntaxes import CALL_OPEN, NAME
from refraction.parser.text.markup import FUNCTION

_REACH = 200
"""How far into a line or an object its call has shown itself."""

_WRAPPING = r"```\w*+|[\s\ufeff`\"]|\[(?![A-Z_]{1,20}+(?:\]|\Z))|functools(?=\[)|print\("
_LEAD = rf"(?:\A\s*+|^[ \t]{{0,3}}+(?=\S))(?:{_WRAPPING}){{0,60}}+"
_TAG = rf"{CALL_OPEN}|{FUNCTION}|<\|start\|>|<\|channel\|>commentary|to=functions\."
_CAPTION = r"(?:Action|Tool|Function)(?: [Nn]ame)? ?[0-9]*+:[ \t`]*+"
_LABEL = r"(?:[0-9]{1,2}[.)] )?(?:\w++ ?= ?)?"
_START = re.compile(
    rf"(?:{_LEAD}|(?<!`)(?=[<\[t{{]))(?:(?P<tag>{_TAG})|(?P<object>\{{)(?=\s*+(?:[\"']|\w++\s*+:|\w*+\s*+\Z)))"
    rf"|\A\s*+\[?{_LABEL}{NAME}\(\w++="  # a reply that opens so is a call, whatever it names
    rf"|{_LEAD}(?:(?P<name>{NAME})(?:\(|[ \t]*+\{{)|<(?P<element>[\w.-]++)[\s/>]|{_CAPTION}(?P<captioned>{NAME})\W)",
    re.MULTILINE,
)
_UNFINISHED_TAG = r"(?:</?[^\s<>]{0,40}+(?:\s++(?:n(?:a(?:me? ?)?)?)?)?|\[[A-Z_]{0,20}+|\bto=[a-z]*+)"
_UNFINISHED = re.compile(
    rf"(?:\A\s*+\[?(?:{_LABEL}{NAME}\(\w*+|(?:[0-9]{{1,2}}[.)] |\w++ ?= ?)(?P<begun>[\w.:/\\-]*+))"
    rf"|{_LEAD}(?:{_UNFINISHED_TAG}|{_CAPTION}[\w.:/-]*+|(?P<word>[\w.:/\\-]++)[ \t]?)?|(?<!`){_UNFINISHED_TAG})\Z",
    re.MULTILINE,
)
_ORDINARY = re.compile(r"[\w ,.;:!?'()]*+")
_KEY_OR_NAME = re.compile(rf"\b(?:arguments|parameters|tool_calls)[\"']?\s*+:|[\"'](?P<name>{NAME})[\"']|[{{}}]")
_NAMESPACES = ("functions.", "default_api.")
_OPENING_WORDS = ("functools", "print", "Action", "Tool", "Function")


class _Sight(NamedTuple):
    place: int
    is_sure: bool


class Holdback:
    def __init__(self, catalog: Catalog) -> None:
        self._lookup = Lookup(catalog)
        self._before = ""
        """The last character that is clear."""
        self._open = ""
        self.length = 0
        self.clear = 0
        """How many characters may be shown."""
        self.is_sure = False
        """Whether a call seems to begin there, so that all the rest waits for the end."""

    def feed(self, piece: str) -> None:
        self.length += len(piece)
        if self.is_sure:
            return
        text = self._before + self._open + piece
        is_ordinary = not self._open and self._before not in "\n" and _ORDINARY.fullmatch(piece)
        sight = _Sight(len(text), is_sure=False) if is_ordinary else self._sight(text, len(self._before))
        self.clear += sight.place - len(self._before)
        self._before, self._open = text[max(sight.place - 1, 0) : sight.place], text[sight.place :]
        self.is_sure = sight.is_sure

    def finish(self) -> None:
        if not self.is_sure:
            self.clear, self._open = self.length, ""

    def _sight(self, text: str, start: int) -> _Sight:
        position = start
        while match := _START.search(text, position):
            name = match["name"] or match["element"] or match["captioned"]
            if match["object"]:
                is_call, position = self._is_call(text, match.start("object"))
            else:
                is_call, position = not name or self._names(name), match.end()
            if is_call is not False:
                return _Sight(match.start(), is_sure=bool(is_call))
        position = max(start, len(text) - _REACH)
        while tail := _UNFINISHED.search(text, position):
            if not (word := tail["word"] or tail["begun"]) or "[" in tail[0] or self._may_open(word):
                return _Sight(tail.start(), is_sure=False)
            position = tail.end() - len(word) + 1
        return _Sight(len(text), is_sure=False)

    def _names(self, word: str) -> bool:
        return self._lookup.spelt(word) is not None

    def _is_call(self, text: str, start: int) -> tuple[bool | None, int]:
        """Of an object, or None if it is too early to say. And how far it was read."""
        depth = 0
        for match in _KEY_OR_NAME.finditer(text, start, start + _REACH):
            if match[0] in "{}":
                if not (depth := depth + (1 if match[0] == "{" else -1)):
                    return False, match.end()
            elif not match["name"] or match["name"] in ("arguments", "parameters") or self._names(match["name"]):
                return True, match.end()
        return False if len(text) >= start + _REACH else None, start + _REACH // 2

    def _may_open(self, word: str) -> bool:
        catalog = self._lookup.catalog
        names = (*_NAMESPACES, *_OPENING_WORDS, *(tool.name for tool in catalog))
        if any(name.startswith(word) for name in names) or word.startswith(_NAMESPACES):
            return True
        opening = fold(word)[:3]  # of a name that is misspelt further on
        return is_identifier_like(word) and any(name.startswith(opening) for name in catalog.index.folded_names)


def start_of_call(text: str, catalog: Catalog) -> int | None:
    """Where a stream of this text would be held."""
    holdback = Holdback(catalog)
    holdback.feed(text)
    return holdback.clear if holdback.is_sure else None
