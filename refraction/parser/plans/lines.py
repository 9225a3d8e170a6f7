"""Steps on lines: the name or number around a call, and arguments in square brackets."""

import re
from collections import Counter
from functools import cached_property

from refraction.catalog.tool import Tool
from refraction.model.fixes import Signal
from refraction.model.references import split_label
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, truncated, unreadable
from refraction.parser.origin import Wording
from refraction.parser.plans.notation import Entry, Line
from refraction.parser.syntax import KEY
from refraction.parser.text.pieces import LEAD, Piece
from refraction.parser.text.python_calls import CallReader
from refraction.parser.text.recovery import line_end

_PREFIX = re.compile(
    r"[ \t]*+(?:[-*+\u2022] |[0-9]{1,4}[.)] (?=\S))?"
    r"(?P<before>\**+(?:(?i:step|task|node|action|call) (?=#?[0-9]))?[#$@%&\[(<{]{0,2}+)(?P<name>\w[\w-]{0,40}+)"
    r"(?P<after>(?:[\])>}]{1,2}+|(?=\**+ ?[:.)|=<\u2190-]))\**+ ?(?P<joint>:?=|[:.)|\u2190]|<?-)?\**+[ \t]*+)"
)
_SUFFIX = re.compile(
    r"(?P<before>[ \t]*+(?:[-=]>|\u2192|as )[ \t]*+[#$@]?)(?P<name>[^\W\d]\w{0,40}+)(?=[ \t\r;]*+$)", re.MULTILINE
)
_USE = re.compile(r"(?:[#$@%&<{] ?|[=(,] ?(?=\w++[.\[,)]))(\w[\w-]{0,40}+)")
_TOOL = re.compile(r"(\w[\w .:/-]{0,80}?) ?(?=[\[(])")
_KEYWORD = re.compile(rf"\s*+({KEY})\s*+[=:]")
_BRACKET = re.compile(r"[\[\]]|\n(?=[ \t]*+(?:\n|Plan\b|#\w{1,12} ?=))")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*+)\1""", re.DOTALL)


class StepLines:
    def __init__(self, text: str, reading: Reading) -> None:
        self.text = text
        self.reading = reading
        self._stems = {"var"}

    def is_name(self, name: str) -> bool:
        """`var2` and `s1` are names, and so is a word that the text goes on to use. `Note` and `Option1` are not."""
        stem, number = split_label(name)
        if is_name := (number is not None and (len(stem) < 2 or stem in self._stems)) or self._uses[name] > 0:
            self._stems.add(stem)
        return is_name

    def is_step(self, name: str) -> bool:
        """`#E1 = f()` is a step, where `#total1 = f()` is a comment."""
        stem, _ = split_label(name)
        if is_step := name[:-1].rstrip("0123456789") == "E" or f"#{stem}" in self._stems or self._hashed[name] > 1:
            self._stems.add(f"#{stem}")
        return is_step

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(_USE.findall(self.text))

    @cached_property
    def _hashed(self) -> Counter[str]:
        return Counter(re.findall(r"#(\w{1,12}+)", self.text))

    def entry_before(self, before: str, *, is_step: bool = False) -> Entry | None:
        """`before` is all of a call's line that precedes it. With `is_step`, any word may be assigned to."""
        match = _PREFIX.fullmatch(before)
        if not match or not match["after"].strip():
            return None
        name, size = match["name"], len(before) - match.start("before")
        line = Line(match["before"], match["after"], size)
        if name.isdecimal():
            return Entry(number=int(name), line=line) if len(name) < 5 else None
        is_assigned = "=" in match["after"] or "<" in match["after"] or "\u2190" in match["after"]
        if match["joint"] in (".", "-") or not (self.is_name(name) or (is_assigned and (is_step or "<" in line.after))):
            return None
        return Entry([name], line=line, is_foreign=split_label(name)[0] != "var")

    def attach(self, piece: Piece, entry: Entry | None, before: str) -> None:
        """Give a call that has been read the name or the number that stands around it."""
        draft = piece.drafts[-1]
        suffix = None if draft.label or draft.fault else _SUFFIX.match(self.text, piece.end)
        if suffix and not (entry and entry.names) and self.is_name(suffix["name"]):
            line = Line(suffix["before"], is_named_last=True)
            entry, piece.end = (
                Entry([suffix["name"]], entry.number if entry else None, line=line, is_foreign=True),
                suffix.end(),
            )
        if entry is None or entry.line is None:
            return
        if piece.wording.middle == "[":
            entry.line = entry.line._replace(brackets="[]", is_positional=not draft.arguments)
        if draft.entry:
            entry.unquoted, entry.variables, entry.unnamed = (
                draft.entry.unquoted,
                draft.entry.variables,
                draft.entry.unnamed,
            )
        draft.entry = entry
        if entry.names or not LEAD.fullmatch(before):
            piece.start -= entry.line.lead
            entry.line, entry.is_foreign = entry.line._replace(lead=0), entry.is_foreign or not entry.names
            draft.note(Signal.OTHER_NOTATION, "the word beside the call was read as the name of its step")
        if entry.names and not draft.label:
            draft.label = entry.names[0]

    def tool_at(self, start: int) -> re.Match[str] | None:
        return _TOOL.match(self.text, start)

    def read_square(self, name: str, start: int, bracket: int) -> Piece:
        """`Tool[text]`, whose text has no quotes and may hold brackets of its own."""
        draft = Draft(name, entry=Entry())
        end = self._closing(bracket)
        if end is None:
            end = line_end(self.text, bracket)
            is_last = not self.text[end : end + 200].strip()
            fault = (
                truncated("the text ends inside a step") if is_last else unreadable("a step's bracket is not closed")
            )
            draft.block(fault, self.text[start:end])
        else:
            self._read_arguments(draft, self.text[bracket + 1 : end - 1].strip())
        return Piece("call", start, end, [draft], wording=Wording("step", "", "[", "]", "{value}"))

    def _closing(self, bracket: int) -> int | None:
        depth, end = 0, line_end(self.text, bracket)
        line = self.text[bracket:end].rstrip()
        for mark in _BRACKET.finditer(self.text, bracket, bracket + max(len(line), 2000)):
            depth += (mark[0] == "[") - (mark[0] == "]")
            if mark[0] == "\n":
                return None
            if not depth:  # a text may close more brackets than it opens
                is_early = mark.end() < end and line.endswith("]") and "[" not in self.text[mark.end() : end]
                return bracket + len(line) if is_early else mark.end()
        return None

    def _read_arguments(self, draft: Draft, body: str) -> None:
        tool = self.reading.lookup.near(draft.name)
        keyword = _KEYWORD.match(body)
        is_named = bool(tool and keyword and keyword[1] in tool.input.properties) or body.startswith('{"')
        if (is_named or (tool and not _takes_text(tool))) and self._read_as_call(draft, body):
            return
        parts = [body] if not tool or _takes_text(tool) or is_named else [part.strip() for part in body.split(",")]
        if is_named or (tool and len(parts) > max(len(tool.input.required), 1)):
            draft.note(Signal.TWO_READINGS, "the text in the brackets can be parted in several ways")
        if draft.entry and body:
            draft.entry.unnamed = [quoted[2] if (quoted := _QUOTED.fullmatch(part)) else part for part in parts]

    def _read_as_call(self, draft: Draft, body: str) -> bool:
        reader, read = CallReader(f"({body})", 0, self.reading), Draft(draft.name)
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


def _takes_text(tool: Tool) -> bool:
    """Whether all that stands in the brackets is one value."""
    needed = tool.input.required or [*tool.input.properties][:1]
    types = tool.input.at((needed[0],)).types if len(needed) == 1 else None
    return types is not None and (not types or "string" in types)
