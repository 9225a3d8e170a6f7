"""The ndiff view of a repair."""

import difflib
import re
from collections.abc import Iterator, Sequence

from refraction.model.calls import Call, Step
from refraction.model.edits import Edit
from refraction.model.questions import Question
from refraction.model.values import grouped
from refraction.parser import show_call

_PIECE = re.compile(r"[A-Z]?[a-z]+|[^\W_a-zA-Z]+|.", re.DOTALL)
_MAX_PIECES = 600
"""Matching is quadratic, so longer lines get no guide."""
_COLOURS = {"-": "31", "+": "32", "?": "33"}


def diff_lines(
    before: Sequence[Step], after: Sequence[Call], edits: Sequence[Edit], questions: Sequence[Question]
) -> list[str]:
    """Return the diff's lines. They are paired by step number, which is exact and faster than `difflib.ndiff`."""
    moved = {edit.step for edit in edits if edit.kind == "move_call"}
    staying = {call.step for call in after} - moved
    asked = grouped((question.step, f"+ {question.kind}({question.id})") for question in questions)
    lines, shown = asked.get(None, []), 0

    def removals(end: int) -> Iterator[str]:
        return (f"- {show_call(before[step])}" for step in range(shown, end) if step not in staying)

    for call in after:
        new = show_call(call)
        if call.step >= len(before) or call.step in moved:
            lines += [*asked.get(call.step, ()), f"+ {new}"]
            continue
        lines += [*removals(call.step), *asked.get(call.step, ())]
        shown, old = call.step + 1, show_call(before[call.step])
        lines += [f"  {new}"] if old == new else _changed(old, new)
    return [*lines, *removals(len(before))]


def coloured(lines: Sequence[str]) -> list[str]:
    return [f"\x1b[{_COLOURS[line[0]]}m{line}\x1b[0m" if line[0] in _COLOURS else line for line in lines]


def _changed(old: str, new: str) -> Iterator[str]:
    """Yield the old and the new line, each with a guide line that marks what differs."""
    pieces = _PIECE.findall(old), _PIECE.findall(new)
    guides = ["", ""]
    if max(map(len, pieces)) <= _MAX_PIECES:
        for tag, *spans in difflib.SequenceMatcher(None, *pieces, autojunk=False).get_opcodes():
            mark = {"equal": " ", "replace": "^", "delete": "-", "insert": "+"}[tag]
            for side in (0, 1):
                guides[side] += mark * sum(map(len, pieces[side][spans[2 * side] : spans[2 * side + 1]]))
    for sign, line, guide in zip("-+", (old, new), guides, strict=True):
        yield f"{sign} {line}"
        if guide.strip():
            yield f"? {guide.rstrip()}"
