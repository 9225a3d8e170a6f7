"""Where a text sets something off to show it: code fences, inline code, block quotes, tables and their HTML."""

import re
from bisect import bisect

from refraction.model.lazy import cached_property, lazy_pattern

_RUN = lazy_pattern("`{3,}+|~{3,}+")
_ENDS_LINE = lazy_pattern(r"[ \t\r]*+(?:\n|\Z|<[|/\uff5c])")
_OPENS_CODE = lazy_pattern(r"[\w+#-]*+[ \t\r]*+(?:[\n<\[{]|\Z)")
"""What follows a fence's mark, unlike the rest of a sentence."""
_TICKS = lazy_pattern("`++")
_QUOTED_LINE = lazy_pattern(r"[ \t]*+[>|]")
_OPEN_ELEMENT = lazy_pattern(r"<(pre|code|blockquote|samp|kbd|q)(?: [^<>]*+)?>(?!.*</\1>)", re.DOTALL)


class Fences:
    def __init__(self, text: str) -> None:
        self._text = text

    def end_of(self, start: int) -> int:
        """Where the code fence that opens here is closed, or else the end of the text.

        As in Markdown, only a run as long as its own closes it, on its own line or at the end of a later one. Failing
        that, one that opens a line and has markup right after it does.
        """
        text, opening = self._text, _RUN.match(self._text, start)
        assert opening
        is_first_line, position = True, opening.end()
        for run in _RUN.finditer(text, position):
            is_first_line, position = is_first_line and text.find("\n", position, run.start()) < 0, run.end()
            is_glued = text[run.start() - 1] == "\n" and text.startswith(("<", "["), position)
            ends = is_first_line or _ENDS_LINE.match(text, position) or (is_glued and run.start() == self._marks[-1])
            if ends and run[0].startswith(opening[0]):
                return position
        return len(text)

    def is_mentioned(self, start: int) -> bool:
        """Whether a sentence only speaks of the mark here: it goes on after it, and the later marks are in pairs."""
        run = _RUN.match(self._text, start)
        assert run
        if _OPENS_CODE.match(self._text, run.end()):
            return False
        return (len(self._marks) - bisect(self._marks, start)) % 2 == 0

    @cached_property
    def _marks(self) -> list[int]:
        return [run.start() for run in _RUN.finditer(self._text)]


def shown_until(text: str, start: int, before: str) -> int:
    """The end of the inline code, quoted line, table row or such element of HTML that is open here, or else 0.

    `before` is the prose that leads up to `start`.
    """
    if element := _OPEN_ELEMENT.search(before):
        return _end_at(text, f"</{element[1]}>", start)
    line = before.rpartition("\n")[2]
    line_start = start - len(line)
    if _QUOTED_LINE.match(line) and text[line_start - 1 : line_start] in ("", "\n"):
        return _end_at(text, "\n\n", start)
    ticks = _TICKS.findall(line)
    return text.find(ticks[-1], start) + 1 if len(ticks) % 2 and ticks[-1] in ("`", "``") else 0


def _end_at(text: str, closing: str, start: int) -> int:
    return end if (end := text.find(closing, start)) >= 0 else len(text)
