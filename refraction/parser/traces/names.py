"""Where a text names tools."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from refraction.model.lazy import lazy_pattern
from refraction.model.names import MAX_NAME, stems
from refraction.parser.lookup import Lookup, is_identifier_like
from refraction.parser.structured.unknown_forms import CAPTION, Named
from refraction.parser.syntax import NAME

REACH = 400
"""How far a tool's name may stand from its arguments."""
WORD = lazy_pattern(NAME)
SYNTAX = lazy_pattern(r"""[()\[\]{}<=@"]|[^\s-]>""")
STOP = lazy_pattern(r"[.!?](?:\s|\Z)|\u3002")

_RUN = lazy_pattern(r"\w++")
_UNUSUAL = lazy_pattern(
    rf"(?<!\w)(?!(?:[A-Za-z][a-z]*+|[A-Z]++|[0-9][0-9./:-]{{0,20}}+)(?!\w|[./:\\-]{{1,2}}\w)){NAME}"
)
_PARTS = lazy_pattern(r"[^./:]++")
_CAPTIONED = lazy_pattern(
    rf"(?:(?<![^\W_]){CAPTION}s?(?:\W{{0,4}}(?i:name)| the)?|^[ -]*+name)(?:[^\w,.]|(?<=functions)\.){{1,12}}\Z",
    re.MULTILINE,
)
_CAPTION_REACH = 40
_MAX_NAMESAKES = 50


class Name(NamedTuple):
    start: int
    end: int
    named: Named


def names_in(text: str, lookup: Lookup) -> Iterator[Name]:
    index = lookup.catalog.index
    # Most of a reply is ordinary words and numbers, which are passed over unless one of them is a tool's name.
    lowered = set(_RUN.findall(text.lower()))
    has_plain_name = not (index.by_name.keys().isdisjoint(lowered) and index.by_short_name.keys().isdisjoint(lowered))
    for word in (WORD if has_plain_name else _UNUSUAL).finditer(text):
        for start, end in _spans_in(word, lookup):
            if tool := lookup.spelt(written := text[start:end].replace("\\_", "_")):
                ends = {start, start + written.find(":") + 1}  # `call:name` is one word
                is_captioned = any(_CAPTIONED.search(text, max(start - _CAPTION_REACH, 0), one) for one in ends)
                yield Name(start, end, Named(written, tool, is_captioned))
                break


def _spans_in(word: re.Match[str], lookup: Lookup) -> Iterator[tuple[int, int]]:
    """Where a word may have a tool's name: as all of it, as one part, or run into what a lost mark set apart."""
    (start, end), text = word.span(), word.string
    if "/" not in word[0] or word[0] in lookup.catalog:  # else it is a path or an address
        yield start, end
    if (word[0].isalpha() and not is_identifier_like(word[0])) or end - start > MAX_NAME:
        return
    for part in _PARTS.finditer(text, start, end):
        if is_identifier_like(part[0]) or ":" in word[0]:
            yield part.span()
    if SYNTAX.match(text, end):
        yield from _run_in(word, lookup)


def _run_in(word: re.Match[str], lookup: Lookup) -> Iterator[tuple[int, int]]:
    """A tool's very name, with a letter straight before or after it."""
    tools = (tool for own in stems(word[0]) for tool in lookup.catalog.index.by_word.get(own, ())[:_MAX_NAMESAKES])
    for tool in tools:
        before, name, after = word[0].partition(tool.name)
        if is_identifier_like(name) and (before[-1:].isalpha() or after[:1].isalpha()):
            yield word.start() + len(before), word.end() - len(after)
