"""Calls in text."""

from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, unreadable
from refraction.parser.python_calls import HEAD, CallReader


def read_text(text: str, reading: Reading) -> list[Draft]:
    return [draft for line in text.splitlines() if HEAD.match(line.strip()) for draft in read_line(line, reading)]


def read_content(text: str, reading: Reading) -> list[Draft]:
    return []


def read_line(line: str, reading: Reading) -> list[Draft]:
    line = line.strip()
    if not (head := HEAD.match(line)):
        return [Draft().block(unreadable("the line is not a call"), line)] if line else []
    reader = CallReader(line, 0, reading)
    draft = reader.read_head(head)
    try:
        reader.read_call(draft)
    except Fault as fault:
        return [draft.block(fault, line)]
    return reader.drafts
