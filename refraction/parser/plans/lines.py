"""Steps on lines of text: the name or number around a call, and arguments in square brackets."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, repeat
from string import digits

from refraction.catalog.schema import ANYTHING, Schema
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.references import split_label
from refraction.model.values import Json
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, truncated, unreadable
from refraction.parser.literals import read_literal
from refraction.parser.lookup import is_identifier_like
from refraction.parser.parsed import PlanEntry, StepLine, Wording
from refraction.parser.plans.marks import may_refer
from refraction.parser.syntaxes import KEY
from refraction.parser.text.pieces import LEAD, TextPiece, line_end
from refraction.parser.text.python_calls import CallReader, Program

_PREFIX = lazy_pattern(
    r"[ \t]*+(?:[-*+\u2022] |[0-9]{1,4}[.)] (?=\S))?"
    r"(?P<before>\**+(?:(?i:step|task|node|action|call) (?=#?[0-9]))?[#$@%&\[(<{]{0,2}+)(?P<name>\w[\w-]{0,40}+)"
    r"(?P<after>(?:[\])>}]{1,2}+|(?=\**+ ?[:.)|=<\u2190-]))\**+ ?(?P<joint>:?=|[:.)|\u2190]|<?-)?\**+[ \t]*+)"
)
_SUFFIX = lazy_pattern(
    r"(?P<before>[ \t]*+(?:[-=]>|\u2192|as )[ \t]*+[#$@]?)(?P<name>[^\W\d]\w{0,40}+)(?=[ \t\r;]*+$)", re.MULTILINE
)
_USE = lazy_pattern(r"(?:[#$@%&<{] ?|[=(,] ?(?=\w++[.\[,)]))(\w[\w-]{0,40}+)")
_TOOL = lazy_pattern(r"(\w[\w .:/-]{0,80}?) ?(?=[\[(])")
_LAST_WORD = lazy_pattern(r"\S++")
_HASHED = lazy_pattern(r"#(\w{1,12}+)")
_PHRASE = lazy_pattern(r"\[[^\W\d]++ [^\W\d]")
"""No index is two words."""
_INDEX = lazy_pattern(r"\[-?[0-9]++\]")
_ITEM = lazy_pattern(
    r"^[ \t#*|-]*+(?:\[[ x]\] )?(?:(?i:step) ([0-9]{1,4}+)\b|([0-9]{1,4}+)(?:[.)]\**+ | ++\|))", re.MULTILINE
)
"""Opens an item of a list, a heading or a row of a table."""


class StepLineReader:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.text = program.text
        self.state = program.state
        self._stems = {"var"}
        self._has_squares = False

    def _is_name(self, name: str) -> bool:
        """Whether a word names a step.

        `var2` and `s1` are names, and so is a word that the text goes on to use. `Note` and `Option1` are not.
        """
        stem, number = split_label(name)
        is_numbered = number is not None and (len(stem) < 2 or stem in self._stems)
        if is_name := is_numbered or (not (name.istitle() and number is None) and name in self._used):
            self._stems.add(stem)
        return is_name

    @cached_property
    def _used(self) -> set[str]:
        return set(_USE.findall(self.text))

    @cached_property
    def _hashed(self) -> Counter[str]:
        return Counter(_HASHED.findall(self.text))

    def entry_before(self, before: str, *, is_step: bool = False) -> PlanEntry | None:
        """Read a step's name or number from the start of its line.

        `before` is all of a call's line that precedes it. With `is_step`, any word may be assigned to.
        """
        match = _PREFIX.fullmatch(before)
        if not match or not match["after"].strip():
            return None
        name, joint = match["name"], match["joint"] or ""
        line = StepLine(match["before"], match["after"], len(before) - match.start("before"))
        if name.isdecimal():
            return (
                PlanEntry(number=int(name), line=line, is_foreign=not LEAD.fullmatch(before)) if len(name) < 5 else None
            )
        is_assigned = joint in (":=", "<-", "\u2190") or (is_step and "=" in joint)
        if joint in (".", "-") or not (self._is_name(name) or is_assigned):
            return None
        return PlanEntry([name], line=line, is_foreign=split_label(name)[0] != "var")

    def hashed_entry(self, start: int, end: int) -> PlanEntry | None:
        """Read a step's name such as `#E1`.

        `#E1 = f()` is a step, where `#total1 = f()` is a comment unless the text goes on to use `#total1`.
        """
        name = _HASHED.findall(self.text, start, end)[0]
        stem = f"#{name.rstrip(digits)}"
        if not (stem.upper() == "#E" or stem in self._stems or self._hashed[name] > 1 or self.has_square_at(end)):
            return None
        self._stems.add(stem)
        line = StepLine("#", self.text[start + 1 + len(name) : end], end - start)
        names, number = ([], int(name)) if name.isdigit() else ([name], None)
        return PlanEntry(names, number, line=line, is_foreign=True)

    def has_square_at(self, start: int) -> bool:
        tool = _TOOL.match(self.text, start)
        return tool is not None and self.text[tool.end()] == "[" and self.program.is_tool(tool[1])

    def call_at(self, start: int) -> re.Match[str] | None:
        tool = _TOOL.match(self.text, start)
        if not tool or self.text[tool.end()] != "(":
            return None
        *_, last = _LAST_WORD.finditer(self.text, start, tool.end(1))
        found, head = self.program.head_at(*last.span(), self.text[start : last.start()])
        return head if found == start else None

    def read_hashed(self, entry: PlanEntry, start: int, *, is_first: bool) -> TextPiece | None:
        """Read what follows `#E1 =`, unless that is a call in parentheses."""
        tool, end = _TOOL.match(self.text, start), line_end(self.text, start)
        if tool and self.text[tool.end()] == "[":
            piece = self._read_square(tool[1], start, tool.end())
        elif not is_first or self.state.lookup.near(self.text[start : min(start + 80, end)].partition(" ")[0]):
            fault = unreadable("the line names a step, but holds no call")
            piece = TextPiece("call", start, end, [Draft().block(fault, self.text[start:end])])
        else:
            return None
        self.attach(piece, entry)
        return piece

    def read_squared(self, start: int, end: int, before: str) -> TextPiece | None:
        """Read a call such as `Search[text]`, whose name is at this span. `before` is the start of its line."""
        spaced = self.program.spaced_prefix(before, self.text[start:end])
        name, is_phrase = spaced + self.text[start:end], _PHRASE.match(self.text, end) is not None
        entry = self.entry_before(before[: len(before) - len(spaced)], is_step=self._has_squares or is_phrase)
        if entry is None or name in self.state.labels:
            return None
        is_known = self._has_squares or self.program.is_tool(name, or_near=True)
        is_like_tool = name[0].isupper() or (entry.number is not None and is_identifier_like(name))
        if not (is_known or is_phrase or (is_like_tool and not _INDEX.match(self.text, end))):
            return None
        piece = self._read_square(name, start - len(spaced), end)
        piece.intent, entry.is_foreign = "meant" if is_known else "plausible", True
        self._has_squares = is_known
        self.attach(piece, entry)
        return piece

    def attach(self, piece: TextPiece, entry: PlanEntry | None, *, is_positional: bool = False) -> None:
        """Give a call that has been read the name or the number that stands around it."""
        draft = piece.drafts[-1]
        suffix = None if draft.label or draft.fault or (entry and entry.names) else _SUFFIX.match(self.text, piece.end)
        if suffix and self._is_name(suffix["name"]):
            line = StepLine(suffix["before"], is_named_last=True)
            entry = PlanEntry([suffix["name"]], entry.number if entry else None, line=line, is_foreign=True)
            piece.end = suffix.end()
        if entry is None or entry.line is None:
            return
        line = entry.line._replace(is_positional=is_positional)
        if piece.wording.middle == "[":
            line = line._replace(brackets="[]", is_positional=not draft.arguments)
        if entry.names or entry.is_foreign:  # a mere number is left to the layout, as in any list
            piece.start, line = piece.start - line.lead, line._replace(lead=0)
            piece.tagged |= line.before == "#"
            draft.label = draft.label or next(iter(entry.names), None)
            draft.note(Signal.OTHER_NOTATION, "the word beside the call was read as the name of its step")
        own = draft.entry or PlanEntry()
        draft.entry = replace(entry, line=line, unquoted=own.unquoted, variables=own.variables, unnamed=own.unnamed)

    def _read_square(self, name: str, start: int, bracket: int) -> TextPiece:
        draft = Draft(name, entry=PlanEntry())
        end = closing_of(self.text, bracket)
        if end is None:
            end = line_end(self.text, bracket)
            is_last = not self.text[end : end + 200].strip()
            fault = (
                truncated("the text ends inside a step") if is_last else unreadable("a step's bracket is not closed")
            )
            draft.block(fault, self.text[start:end])
        else:
            read_square_arguments(draft, self.text[bracket + 1 : end - 1].strip(), self.state)
        return TextPiece("call", start, end, [draft], wording=Wording("step", "", "[", "]", "{value}"))


def number_items(text: str, calls: Sequence[TextPiece]) -> None:
    """Number the steps by the list items that they stand in, if each call has an item of its own."""
    if len(calls) < 2 or not may_refer([Draft(), *(piece.drafts[-1] for piece in calls)]):  # the first may read ahead
        return
    numbers: dict[Draft, int] = {}
    for start, piece in zip((0, *(piece.end for piece in calls)), calls, strict=False):
        draft, items = piece.drafts[-1], _ITEM.findall(text, start, piece.start)
        if draft.entry and (draft.entry.number is not None or draft.entry.node):
            continue
        if not items or (piece.drafts[1:] and piece.wording.style == "object"):
            return
        numbers[draft] = int("".join(items[-1]))
    for draft, number in numbers.items():
        draft.entry = replace(draft.entry or PlanEntry(), number=number, is_in_item=True)


# Arguments in square brackets: `Tool[text]`, whose text has no quotes and may hold brackets of its own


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


def read_square_arguments(draft: Draft, body: str, state: ParseState) -> None:
    """Fill a draft, which has an entry, from all that stands between its brackets."""
    tool = state.lookup.near(draft.name)
    keyword = _KEYWORD.match(body)
    takes = tool.input.properties.__contains__ if tool else lambda key: state.lookup.takes([key])
    is_named = bool(keyword and takes(keyword[1])) or body.startswith('{"')
    if (is_named or (tool and not _takes_text(tool))) and _read_as_call(draft, body, state):
        return
    parts = [body] if not tool or _takes_text(tool) or is_named else [part.strip() for part in body.split(",")]
    if is_named or (tool and len(parts) > max(len(tool.input.required), 1)):
        draft.note(Signal.TWO_READINGS, "the text in the brackets can be parted in several ways")
    if draft.entry and body:
        schemas = [*tool.input.properties.values()] if tool else []
        draft.entry.unnamed = [
            _typed(part, schema) for part, schema in zip(parts, chain(schemas, repeat(ANYTHING)), strict=False)
        ]


def _read_as_call(draft: Draft, body: str, state: ParseState) -> bool:
    reader, read = CallReader(f"({body})", 0, state), Draft(draft.name)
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
    """Convert a text to its parameter's type.

    Nothing in the brackets has quotes, so only its parameter shows that a number is one.
    """
    if schema.types and "string" not in schema.types:
        with suppress(ValueError):
            return read_literal(text)
    return quoted[2] if (quoted := _QUOTED.fullmatch(text)) else text


def _takes_text(tool: Tool) -> bool:
    """Whether all that stands in the brackets is one value."""
    needed = tool.input.required or [*tool.input.properties][:1]
    types = tool.input.at((needed[0],)).types if len(needed) == 1 else None
    return types is not None and (not types or "string" in types)
