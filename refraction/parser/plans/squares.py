"""Arguments in square brackets: `Tool[text]`, whose text has no quotes and may hold brackets of its own."""

import re
from contextlib import suppress
from itertools import chain, repeat

from refraction.catalog.schema import ANYTHING, Schema
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault
from refraction.parser.syntax import KEY
from refraction.parser.text.python_calls import CallReader
from refraction.parser.text.recovery import line_end
from refraction.parser.values.literals import read_literal

_KEYWORD = lazy_pattern(rf"\s*+({KEY})\s*+[=:]")
_BRACKET = lazy_pattern(r"[\[\]]|\n(?=[ \t]*+(?:\n|Plan\b|#\w{1,12} ?=))")
_QUOTED = lazy_pattern(r"""(["'])((?:(?!\1).)*+)\1""", re.DOTALL)


def closing_of(text: str, bracket: int) -> int | None:
    """The position after the bracket that closes this one."""
    depth, end = 0, line_end(text, bracket)
    line = text[bracket:end].rstrip()
    for mark in _BRACKET.finditer(text, bracket, bracket + max(len(line), 2000)):
        depth += (mark[0] == "[") - (mark[0] == "]")
        if mark[0] == "\n":
            return None
        if not depth:  # a text may close more brackets than it opens
            is_early = mark.end() < end and line.endswith("]") and "[" not in text[mark.end() : end]
            return bracket + len(line) if is_early else mark.end()
    return None


def read_square_arguments(draft: Draft, body: str, reading: Reading) -> None:
    """Fill a draft, which has an entry, from all that stands between its brackets."""
    tool = reading.lookup.near(draft.name)
    keyword = _KEYWORD.match(body)
    takes = tool.input.properties.__contains__ if tool else lambda key: reading.lookup.takes([key])
    is_named = bool(keyword and takes(keyword[1])) or body.startswith('{"')
    if (is_named or (tool and not _takes_text(tool))) and _read_as_call(draft, body, reading):
        return
    parts = [body] if not tool or _takes_text(tool) or is_named else [part.strip() for part in body.split(",")]
    if is_named or (tool and len(parts) > max(len(tool.input.required), 1)):
        draft.note(Signal.TWO_READINGS, "the text in the brackets can be parted in several ways")
    if draft.entry and body:
        schemas = [*tool.input.properties.values()] if tool else []
        draft.entry.unnamed = [
            _typed(part, schema) for part, schema in zip(parts, chain(schemas, repeat(ANYTHING)), strict=False)
        ]


def _read_as_call(draft: Draft, body: str, reading: Reading) -> bool:
    reader, read = CallReader(f"({body})", 0, reading), Draft(draft.name)
    try:
        reader.read_call(read)
    except Fault:
        return False
    if read.fault or len(reader.drafts) > 1 or reader.position < len(body) + 2:
        return False
    if reader.positional and any(note.is_doubt for note in reader.notes):
        return False
    draft.arguments, draft.notes, draft.entry = read.arguments, read.notes, read.entry or draft.entry
    return True


def _typed(text: str, schema: Schema) -> Json:
    """Nothing in the brackets has quotes, so only its parameter shows that a number is one."""
    if schema.types and "string" not in schema.types:
        with suppress(ValueError):
            return read_literal(text)
    return quoted[2] if (quoted := _QUOTED.fullmatch(text)) else text


def _takes_text(tool: Tool) -> bool:
    """Whether all that stands in the brackets is one value."""
    needed = tool.input.required or [*tool.input.properties][:1]
    types = tool.input.at((needed[0],)).types if len(needed) == 1 else None
    return types is not None and (not types or "string" in types)
