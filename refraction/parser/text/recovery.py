"""Where something that is not read most probably ends, so that the calls after it still can be."""

from typing import NamedTuple

from refraction.model.lazy import lazy_pattern
from refraction.parser.syntaxes import NAMESPACE
from refraction.parser.text import markers, markup
from refraction.parser.text.pieces import Piece
from refraction.parser.values.literals import skip_brackets

_TAG = lazy_pattern(rf"(?P<own></{NAMESPACE}(?:function|invoke)>)|{markers.CLOSE}|{markers.OPEN}|{markup.FUNCTION}")
REASONING_END = lazy_pattern(markers.REASONING_END)


class Extent(NamedTuple):
    end: int
    is_certain: bool
    """If not, what follows could still be a part of it, such as the rest of a string."""
    looked_to: int
    ends_at_tag: bool = False


def extent_of(piece: Piece, text: str, bracket: int | None, *, is_cut: bool, is_tagged: bool) -> Extent:
    """The piece ends as far as its reader looked. `bracket` is where its outermost one opens, if it has one."""
    closed = None if bracket is None or is_cut else skip_brackets(text, bracket)
    looked_to = len(text) if closed is None else max(closed, piece.end)
    if is_tagged and (tag := _TAG.search(text, piece.start + 1, closed or len(text))):
        looked_to = max(tag.end(), piece.end) if bracket is None else looked_to
        extent = Extent(tag.end() if tag["own"] else tag.start(), piece.end <= tag.end(), looked_to, True)
    elif closed is not None and closed >= piece.end:
        extent = Extent(closed, True, looked_to)
    else:
        extent = Extent(line_end(text, piece.start if piece.intent == "doubtful" else piece.end), False, looked_to)
    if reasoning_end := REASONING_END.search(text, piece.start, extent.end):
        return Extent(reasoning_end.start(), extent.is_certain or piece.end <= reasoning_end.end(), looked_to)
    return extent


def line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
