"""Where something unreadable most probably ends, so that the calls after it can still be read."""

import re
from typing import NamedTuple

from refraction.parser.text import markers, markup
from refraction.parser.values.literals import skip_brackets

_TAG = re.compile(
    rf"(?P<own></{markers.NAMESPACE}(?:function|invoke)>)|{markers.CLOSE}|{markers.OPEN}|{markup.FUNCTION}"
)
REASONING_END = re.compile(markers.REASONING_END)


class Failure(NamedTuple):
    start: int
    reached: int
    """How far its reader looked."""
    is_cut: bool
    bracket: int | None
    """Where its outermost bracket opens, if it has one."""
    is_tagged: bool
    is_call: bool


class Extent(NamedTuple):
    end: int
    is_certain: bool
    """If not, what follows could still be a part of it, such as the rest of a string."""
    looked_to: int
    ends_at_tag: bool = False


def extent_of(failure: Failure, text: str) -> Extent:
    extent = _by_structure(failure, text)
    if reasoning_end := REASONING_END.search(text, failure.start, extent.end):
        is_certain = extent.is_certain or failure.reached <= reasoning_end.end()
        return Extent(reasoning_end.start(), is_certain, extent.looked_to)
    return extent


def _by_structure(failure: Failure, text: str) -> Extent:
    closed = None if failure.bracket is None or failure.is_cut else skip_brackets(text, failure.bracket)
    looked_to = len(text) if closed is None else max(closed, failure.reached)
    if failure.is_tagged and (tag := _TAG.search(text, failure.start + 1, closed or len(text))):
        looked_to = max(tag.end(), failure.reached) if failure.bracket is None else looked_to
        return Extent(tag.end() if tag["own"] else tag.start(), failure.reached <= tag.end(), looked_to, True)
    if closed is not None and closed >= failure.reached:
        return Extent(closed, True, looked_to)
    end = line_end(text, failure.reached if failure.is_call else failure.start)
    return Extent(end, False, looked_to)


def line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
