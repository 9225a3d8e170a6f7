"""Terminal colour codes, and tokens that a server leaves anywhere in a text."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate

from refraction.gate.signals import Signal
from refraction.parser.drafts import Draft
from refraction.parser.syntaxes import pattern_of, tokens

NOISE = re.compile(rf"\x1b\[[0-9;]{{0,40}}+[A-Za-z]|{pattern_of(tokens('noise'))}")


def restore_places(drafts: list[Draft], text: str) -> None:
    """Give the calls that were read in a text without its noise their places in the text itself."""
    noise = [*NOISE.finditer(text)]
    removed = [0, *accumulate(len(match[0]) for match in noise)]
    positions = [match.start() - before for match, before in zip(noise, removed, strict=False)]
    colours = [0, *accumulate(match[0][0] == "\x1b" for match in noise)]
    for draft in drafts:
        start, end = draft.place.span
        first = bisect_right(positions, start)
        last = max(bisect_left(positions, end), first)
        draft.place = draft.place._replace(span=(start + removed[first], end + removed[last]), as_written=False)
        if colours[last] > colours[first]:
            draft.note(Signal.TWO_READINGS, "colour codes within the call were left out, but may be part of a value")
        else:
            draft.note(Signal.OTHER_NOTATION, "colour codes or stray tokens were left out")
