"""Pieces grouped into runs of calls, each with what surrounds it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from refraction.model.lazy import cached_property, lazy_pattern
from refraction.parser.lookup import Lookup
from refraction.parser.syntax import NAME
from refraction.parser.text.pieces import JOIN, LEAD, TAIL, Piece, is_glue
from refraction.parser.text.recovery import line_end

_CODE_LINE = lazy_pattern(
    r"^[ \t]*+(?:(?:if|elif|else|for|while|try|except|with|def|class)\b[^\n]*[:{]|return\b[^\n]*+"
    r"|[\w.\[\]\"']++ ?[-+*/]?= [^\n]*+)[ \t\r]*+$",
    re.MULTILINE,
)
_DATA_FENCE = lazy_pattern(r"[`~]++(?:json\w*+|ya?ml|xml|toml|ini|te?xt|plain\w*+|tool\w*+|function\w*+|action)?", re.I)
_PROSE_KINDS = ("code", "result", "quotation")
_CALL_FENCE = lazy_pattern(r"[`~]++(?:tool|function)\w*+", re.I)
"""Gemini and Gemma mark their calls with such a fence."""
_ACTION = "Action:"
"""Command R puts this before a fence of calls."""
_BARE_GAP = lazy_pattern(rf"(?:[^\w`]|[0-9]|functools\[|\band\b|{_ACTION})*+")
_FIRST_WORD = lazy_pattern(rf"\W*+({NAME})")
_PUNCTUATION = lazy_pattern(r"[ \t,;.\\\[\])}`]*+[\s,;\\\])}`]*+")


@dataclass(slots=True, eq=False)
class Run:
    """Calls with only punctuation between them. There is a gap before each, and one after the last."""

    calls: list[Piece]
    gaps: list[str]
    before: Piece | None
    """The piece that ends the first gap, if any does. `after` is the one that ends the last."""
    after: Piece | None = None
    lead_in: str = ""
    """The last prose before the run."""
    fence: int | None = None
    """The number of the code fence that it is in."""
    after_result: bool = False

    @property
    def punctuation(self) -> str:
        """What holds the calls together, and what directly surrounds them."""
        lead = self.gaps[0][-200:].rstrip(" \t\r\n`")
        tail = _PUNCTUATION.match(self.gaps[-1])
        return lead[len(lead.rstrip("[")) :] + "".join(self.gaps[1:-1]) + (tail[0] if tail else "")

    def on_own_lines(self) -> list[bool]:
        """For each call, whether only calls and punctuation share its lines."""
        count = len(self.calls)
        left, right = [False] * count, [False] * count
        for index in range(count):
            _, newline, line = self.gaps[index].rpartition("\n")
            if index and not newline:
                left[index] = left[index - 1]
            else:
                left[index] = bool(LEAD.fullmatch(line)) and bool(newline or not _is_inline(self.before))
        for index in reversed(range(count)):
            line, newline, _ = self.gaps[index + 1].partition("\n")
            if index < count - 1 and not newline:
                right[index] = right[index + 1]
            else:
                right[index] = bool(TAIL.fullmatch(line)) and bool(newline or not _is_inline(self.after))
        return [starts and ends for starts, ends in zip(left, right, strict=True)]


def _is_inline(piece: Piece | None) -> bool:
    return piece is not None and piece.kind in ("call", "code")


def _is_aside(piece: Piece, text: str) -> bool:
    is_heading = text.startswith("##", piece.start)
    return piece.kind in ("reasoning", "result") or (piece.kind == "comment" and not is_heading)


class Layout:
    def __init__(self, text: str, pieces: list[Piece]) -> None:
        self.text = text
        self.pieces: list[Piece] = []
        self.gaps: list[str] = []
        """The text before each piece, and after the last. A comment or an envelope counts as a line break."""
        self.is_wrapped = any(piece.kind in ("reasoning", "envelope", "fence", "open", "close") for piece in pieces)
        unread = [piece for piece in pieces if piece.kind == "envelope"]
        self.statements = {piece for piece in unread if not text.startswith(("<", "from ", "import "), piece.start)}
        """Constants and what is printed, which may be a call in another notation."""
        self.envelopes = [piece for piece in unread if piece not in self.statements]
        self.asides = [piece for piece in pieces if _is_aside(piece, text)]
        """Reasoning, comments and results, whose calls are not made."""
        self._has_comment = any(piece.kind == "comment" for piece in pieces)
        parts, position = [], 0
        for piece in pieces:
            parts.append(text[position : piece.start])
            position = piece.end
            if piece.kind not in ("comment", "reasoning", "envelope"):
                self.pieces.append(piece)
                self.gaps.append("\n".join(parts))
                parts = []
        self.gaps.append("\n".join([*parts, text[position:]]))
        self.glue = [is_glue(gap) for gap in self.gaps]
        self.code_in: set[int | None] = set()
        """The fences that hold other code, with None for the text outside them."""
        self.runs = self._find_runs()
        self.has_prose = not all(self.glue) or any(piece.kind in _PROSE_KINDS for piece in self.pieces)

    def is_only_calls(self) -> bool:
        """Stricter than having no prose: no caption, heading or comment, and nothing set off as code."""
        if self.has_prose or self._has_comment or not all(map(_BARE_GAP.fullmatch, self.gaps)):
            return False
        return not any(map(self.is_fenced, self.runs))

    @cached_property
    def ends_in_calls(self) -> bool:
        """Whether nothing but markup follows its last call."""
        last = max(index for index, piece in enumerate(self.pieces) if piece.kind == "call" and piece.intent == "meant")
        is_quoted = any(piece.kind in _PROSE_KINDS for piece in self.pieces[last:])
        return not is_quoted and all(map(_BARE_GAP.fullmatch, self.gaps[last + 1 :]))

    def is_fenced(self, run: Run) -> bool:
        """Whether it stands in a fence that shows code, unlike one inside a call's tags or one that marks calls."""
        if run.fence is None or (run.fence and self.pieces[run.fence - 1].kind == "open"):
            return False
        fence = self.pieces[run.fence]
        return not (_CALL_FENCE.fullmatch(self.text, fence.start, fence.end) or self.gaps[run.fence].strip() == _ACTION)

    def is_in_program(self, run: Run) -> bool:
        """Whether it stands amid other code, in a fence that names a programming language."""
        if run.fence is None or run.fence not in self.code_in:
            return False
        return not _DATA_FENCE.fullmatch(self.text, self.pieces[run.fence].start, self.pieces[run.fence].end)

    def programs(self, lookup: Lookup) -> Iterator[tuple[int, int]]:
        """The spans of code that is an answer: a fence in a programming language that does not open with a call."""
        fences = [piece for piece in self.pieces if piece.kind == "fence"]
        for opening, closing in zip_longest(fences[::2], fences[1::2]):
            end = closing.start if closing else len(self.text)
            first = _FIRST_WORD.match(self.text, opening.end, end)
            is_data = _DATA_FENCE.fullmatch(self.text, opening.start, opening.end)
            if not is_data and not (first and lookup.spelt(first[1])):
                yield opening.end, end
        yield from ((one.start, line_end(self.text, one.end)) for one in self.pieces[:100] if one.kind == "code")

    def _find_runs(self) -> list[Run]:
        runs: list[Run] = []
        fence, lead_in, after_result = None, "", False
        previous: Piece | None = None
        for index, piece in enumerate([*self.pieces, None]):
            gap = self.gaps[index]
            joined = self.glue[index] and ("\n" in gap or JOIN.fullmatch(gap))
            if not self.glue[index]:
                lead_in = gap
                if fence is not None or _CODE_LINE.search(gap):
                    self.code_in.add(fence)
            if previous and previous.kind == "call":
                runs[-1].gaps.append(gap)
                runs[-1].after = piece
            if piece is None:
                break
            if piece.kind == "call":
                if previous and previous.kind == "call" and joined:
                    runs[-1].calls.append(piece)
                else:
                    runs.append(Run([piece], [gap], previous, None, lead_in, fence, after_result))
            elif piece.kind == "fence":
                fence = index if fence is None else None
            elif piece.kind == "code":
                self.code_in.add(fence)
            after_result |= piece.kind == "result"
            previous = piece
        return runs
