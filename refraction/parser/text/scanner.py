"""One pass over a text, from left to right, that cuts it into calls, tags, fences and other pieces."""

import re
from bisect import bisect
from collections.abc import Callable
from typing import NamedTuple

from refraction.gate.signals import Signal
from refraction.model.calls import RESULT_STEP
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.references import bare
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note, truncated, unreadable
from refraction.parser.literals import LiteralReader, skip_brackets
from refraction.parser.parsed import PlanEntry
from refraction.parser.plans.lines import StepLineReader
from refraction.parser.syntaxes import (
    CALL_CLOSE,
    CALL_OPEN,
    CONTROL_TOKEN,
    FIRST_CHARACTERS,
    HARMONY,
    KEY,
    NAME,
    NAMESPACE,
    NEXT_HARMONY_CALL,
    QUOTED,
    REASONING_CLOSE,
    REASONING_OPEN,
    RESULT_CLOSE,
    RESULT_OPEN,
    WRITTEN_LABEL,
    by_first_character,
)
from refraction.parser.text import markup
from refraction.parser.text.json_calls import OBJECT, read_json, read_listed_plan, read_xml_plan, salvage
from refraction.parser.text.markup import FUNCTION
from refraction.parser.text.pieces import JOIN, LEAD, Intent, Kind, TextPiece, is_punctuation, line_end, opens_program
from refraction.parser.text.python_calls import HEAD, NUMBERED_LABEL, CallReader, Program

# Anchors: the places at which the scanner stops


HASHED = r"#[A-Za-z]{0,8}[0-9]{1,4}+[ \t]*+(?::?=(?!=)|:(?= ?\w++\[))"
"""Opens a step of a ReWOO plan."""

_LANGUAGE = r"(?:[\w+#-]++(?=[ \t\r]*+$)|(?:json|python)(?=[\s\[{]))?"
_LINE_STARTS = {
    "comment": rf"(?!{HASHED})(?:#(?!#*+\s*+<)|//)[^\n]*+",
    "thought": r"Thought ?[0-9]*+:[^\n]*+",
    "observation": r"Observation ?[0-9]*+:[^\n]*+",
    "imports": r"(?:from [\w.]++ import |import (?=[\w.]++(?: as \w++)?(?:, ?[\w.]++)*+[ \t\r;]*+$))[^\n]*+",
    "definition": rf"(?:async )?(?:def|function|func|fn|class) {NAME}(?=\()",
    "captioned": r"\**+(?:Action|Tool|Function)(?: [Nn]ame)? ?[0-9]*+\**+:",
    # Compilers and tracebacks point at a fault with `~~~^^^`.
    "tilde_fence": rf"(?:[>*-][ \t]*+){{0,9}}+~{{3,}}+(?!\^){_LANGUAGE}",
    "docstring": r"\"{3}|'{3}|/\*",
    "quoted": rf"(?=(?:{QUOTED}|{WRITTEN_LABEL}[ \t]*+=[ \t]*+{QUOTED})\(|{QUOTED}[ \t]*+=)",
    "assignment": rf"(?!{HARMONY}){WRITTEN_LABEL}[ \t]*+=[ \t]*+(?!=|(?:await )?{NAME} ?\()",
}
_ANYWHERE = {
    "reasoning": REASONING_OPEN,
    "reasoning_end": REASONING_CLOSE,
    "result": RESULT_OPEN,
    "open": CALL_OPEN,
    "close": CALL_CLOSE,
    "control": CONTROL_TOKEN,
    "function": FUNCTION,
    "quotation": "<!--",
    "hashed": rf"(?<![\w#]){HASHED}[ \t]*+",
    "element": r"<(?=[\w.-]++[\s/>])",
    "fence": rf"`{{3,}}+{_LANGUAGE}",
    "object": r"\{(?=\s*+(?:[\"'\u201c/]|\{\"|\w++\s*+:|\Z))",
}
_WORDS = {
    "harmony": HARMONY,
    "python": rf"(?<!\w[./:\\-])(?<!\w::){NAME}(?:(?=\()|(?= \({KEY}=))",
    "square": r"(?<=[ :=.)])\w[\w.-]{0,80}+(?=\[)",
}
WHOLE_PIECES: dict[str, Kind] = {
    "comment": "comment",
    "control": "envelope",
    "observation": "result",
    "close": "close",
}


def _any_of(patterns: dict[str, str]) -> str:
    return "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())


ANCHOR = re.compile(
    rf"(?:^|(?<=\A\ufeff))[ \t]*+(?:{_any_of(_LINE_STARTS)})"
    rf"|(?=[{FIRST_CHARACTERS}`{{#])(?:{_any_of(_ANYWHERE)})|(?<!\w)(?:{_any_of(_WORDS)})",
    re.MULTILINE,
)
_MATTERS_IN_PROGRAM = lazy_pattern(
    rf"""\n[ \t]*+(?:{_LINE_STARTS["imports"]}|{_LINE_STARTS["definition"]}|(?=<(?P<element>[\w.-]++)))|"""
    + "```|~~~|\"\"\"|'''|to=functions|"
    + by_first_character("|".join((CALL_OPEN, FUNCTION, REASONING_OPEN, REASONING_CLOSE, RESULT_OPEN))),
    re.MULTILINE,
)
"""What in a program bears on the text around it: the names that it binds, markup, and what may end its fence."""


# Text that is set off to be shown: code fences, inline code, block quotes, tables and their HTML


_RUN = lazy_pattern("```++|~~~++")
_ENDS_LINE = lazy_pattern(r"[ \t\r]*+(?:\n|\Z|<[|/\uff5c])")
_OPENS_CODE = lazy_pattern(r"[\w+#-]*+[ \t\r]*+(?:[\n<\[{]|\Z)")
"""What follows a fence's mark, unlike the rest of a sentence."""
_TICKS = lazy_pattern("`++")
_QUOTED_LINE = lazy_pattern(r"[ \t]*+[>|]")
_OPEN_ELEMENT = lazy_pattern(r"<(pre|code|blockquote|samp|kbd|q)(?: [^<>]*+)?>(?!.*</\1>)", re.DOTALL)


class Fences:
    def __init__(self, text: str) -> None:
        self._text = text

    def end_of(self, start: int, after: int = 0) -> int:
        """Where the code fence that opens here is closed, no sooner than `after`, or else the end of the text.

        As in Markdown, only a run as long as its own closes it, on its own line or at the end of a later one. Failing
        that, one that opens a line and has markup right after it does.
        """
        text, opening = self._text, _RUN.match(self._text, start)
        assert opening
        is_first_line, position = not after, after or opening.end()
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


# Skipping a call that cannot be read, so that the calls after it still can be


_TAG = lazy_pattern(rf"(?P<own></{NAMESPACE}(?:function|invoke)>)|{CALL_CLOSE}|{CALL_OPEN}|{FUNCTION}")
_REASONING_END = lazy_pattern(REASONING_CLOSE)


class Extent(NamedTuple):
    end: int
    is_certain: bool
    """If not, what follows could still be a part of it, such as the rest of a string."""
    looked_to: int
    ends_at_tag: bool = False


def extent_of(piece: TextPiece, text: str, bracket: int | None, *, is_cut: bool, is_tagged: bool) -> Extent:
    """Find where an unreadable piece ends.

    The piece ends as far as its reader looked. `bracket` is where its outermost one opens, if it has one.
    """
    closed = None if bracket is None or is_cut else skip_brackets(text, bracket)
    looked_to = len(text) if closed is None else max(closed, piece.end)
    if is_tagged and (tag := _TAG.search(text, piece.start + 1, closed or len(text))):
        looked_to = max(tag.end(), piece.end) if bracket is None else looked_to
        extent = Extent(tag.end() if tag["own"] else tag.start(), piece.end <= tag.end(), looked_to, True)
    elif closed is not None and closed >= piece.end:
        extent = Extent(closed, True, looked_to)
    else:
        extent = Extent(line_end(text, piece.start if piece.intent == "doubtful" else piece.end), False, looked_to)
    if reasoning_end := _REASONING_END.search(text, piece.start, extent.end):
        return Extent(reasoning_end.start(), extent.is_certain or piece.end <= reasoning_end.end(), looked_to)
    return extent


# The scanner


_RESULT_END = lazy_pattern(RESULT_CLOSE)
_CHANNEL_END = lazy_pattern(r"<\|end\|>|(?=<\|start\|>)")
_NAME_BEFORE = lazy_pattern(rf"^[ \t`*]*+(?P<name>{NAME})[`*:]*+\s*+\Z", re.MULTILINE)
_COMMENT_AFTER = lazy_pattern(rf"[ \t,;\]]*+(?!{HASHED})((?:#|//)[^\n]*+)")
_PRINTED = lazy_pattern(rf"print\(\s*+(?={NAME}\()")
_NEXT_STEP = lazy_pattern(r"(?i:\b(?:call|invoke)|\bvar[0-9]{1,4}:) `?\Z")
"""After a call, this announces another, whatever its name."""
_MID_SENTENCE = lazy_pattern(r"[^\W\d]  \w")
"""The two characters on each side of a tag that is only mentioned."""
_OPENING = lazy_pattern(r"""(?:\[\s*+){1,2}\Z|(?:\[\s*+){2}(?:(?:"[^"\n]*+"|[0-9]++),\s*+){1,2}\Z""")
_PLAIN_CALL = lazy_pattern(r"""\[\s*+\{\s*+"name": ?"[\w.-]++",\s*+"(?:arguments|parameters)": ?\{""")
_PLAN_ROOT = lazy_pattern(r"<((?i:plan|steps|workflow))(?: [^<>]{0,200}+)?>\s*+<")
_CLOSINGS = {"<!--": "-->", "/*": "*/"}
_OPENS_MARKUP = frozenset({"open", "function", "harmony", "control"})
_ASIDES = ("reasoning", "reasoning_end", "result")
_LOOK_BACK = 300
_PIECES_PER_STEP = 20
"""Tags, comments and repeats count against the limit on steps too, at this rate."""

_IN_DOUBT = "the call follows text that could not be read, and may be a part of it"
_IN_REASONING = "a tag that ends reasoning follows, so the call may be a part of that"


class _Fence(NamedTuple):
    mark: str
    start: int
    end: int
    pieces_before: int


_NO_FENCE = _Fence("", 0, 0, 0)


class TextScanner:
    """Cuts one text into pieces. With `forced`, the text is known to be a call, so whatever looks like one is meant."""

    def __init__(self, text: str, state: ParseState, *, forced: bool = False) -> None:
        self.text = text
        self.state = state
        self.forced = forced
        self.pieces: list[TextPiece] = []
        self.position = 0
        self._tag_end: int | None = None
        self._in_list = False
        self._in_doubt = False
        self._quoted_until = 0
        self._doubted = 0
        self._listed_until = 0
        self._has_reasoned = False
        self._has_call = False
        self._fences = Fences(text)
        self._fence = _NO_FENCE
        self._program_end = 0
        """While the scanner is in a message's fenced program, where that ends."""
        self._is_amid_code = False
        """Whether that program has shown itself to be more than calls."""
        self._unskipped_until = 0
        self._program = Program(text, state)
        self._lines = StepLineReader(self._program)
        self._rereading = 4 * len(text) + 100_000

    def scan(self) -> list[TextPiece]:
        while anchor := ANCHOR.search(self.text, self.position):
            name = anchor.lastgroup or ""
            start, self.position = anchor.start(name), max(anchor.end(), anchor.start() + 1)
            if name in _OPENS_MARKUP:
                self._note_setting(start)
            elif name == "reasoning_end" and start < self._fence.end and self._is_left_open():
                self._fence, self._program_end, self._in_doubt = _NO_FENCE, 0, True  # the reasoning may have left it so
            if start < self._fence.end and self._is_markup(name, start):
                self._quote_fence(shows_call=name not in _ASIDES)
            elif name in WHOLE_PIECES:
                self._add(WHOLE_PIECES[name], start, anchor.end())
            else:
                getattr(self, f"_at_{name}")(start, anchor.end())
            self.state.check_count(len(self.pieces) // _PIECES_PER_STEP)
            if start < self._fence.end < self.position and name in ("assignment", "python"):
                self._extend_fence()
            if self._unskipped_until <= self.position < self._program_end:
                self._skip_program(start)
            if self.position >= len(self.text):
                break
        return self.pieces

    def _skip_program(self, start: int) -> None:
        """Move on to the next line of a program that matters, once the anchor at `start` shows that it is one.

        In a message, a call amid other code is a part of the answer, so there is no need to read it.
        """
        self._is_amid_code = self._is_amid_code or self._shows_code(start)
        if not self._is_amid_code:
            return
        marks = _MATTERS_IN_PROGRAM.finditer(self.text, self.position, self._program_end)
        found = next((one for one in marks if not one["element"] or one["element"] in self.state.lookup.catalog), None)
        stop = found.start() + 1 if found else self._program_end
        self._unskipped_until = stop
        if (line_start := self.text.rfind("\n", self.position, stop) + 1) > self.position + 1:
            self.position = line_start
            self.state.constants.clear()  # the skipped lines may assign them again

    def _shows_code(self, start: int) -> bool:
        """Whether the last piece, or a line before the anchor at `start`, is neither a call nor punctuation."""
        last = self.pieces[-1]
        if last.kind == "fence" and last.end > start:
            return False
        if last.end <= start:
            return not is_punctuation(self._before(start).rpartition("\n")[0])
        gap = self.text[self.pieces[-2].end : last.start] if self.pieces[1:] else ""
        is_other_call = last.intent == "doubtful" and last.wording.style == "python" and not last.is_cut
        return last.kind == "code" or not is_punctuation(gap) or (is_other_call and "\n" in gap and not self._in_list)

    def _add(self, kind: Kind, start: int, end: int) -> None:
        is_in_tag = kind == "open" or (kind in ("fence", "reasoning", "envelope", "comment") and self._is_tagged(start))
        self._tag_end = end if is_in_tag else None
        self.pieces.append(TextPiece(kind, start, end))
        self.position = max(end, self.position)

    def _add_call(self, piece: TextPiece) -> None:
        follows_tag = self._is_tagged(piece.start)
        piece.tagged |= follows_tag
        piece.as_written = not any(draft.notes for draft in piece.drafts)
        self._tag_end = piece.end if follows_tag else None
        self._has_call |= piece.intent == "meant"
        self.pieces.append(piece)
        self.position = max(piece.end, self.position)
        for draft in piece.drafts:
            if self._in_doubt:
                draft.note(Signal.MAY_NOT_BE_MEANT, _IN_DOUBT)
            if piece.start < self._quoted_until:
                draft.note(Signal.MAY_NOT_BE_MEANT, "the call stands inside a quotation, inline code or a comment")
            if draft.label:
                self.state.labels.add(bare(draft.label))
                self.state.constants.pop(draft.label, None)
        if comment := _COMMENT_AFTER.match(self.text, piece.end):
            self._add("comment", *comment.span(1))

    def _note_setting(self, start: int) -> None:
        """Note whether markup is set off as code or as a quotation, where it may only be shown."""
        if start >= self._quoted_until and (before := self._before(start)).strip():
            self._quoted_until = shown_until(self.text, start, before)

    def _is_tagged(self, start: int) -> bool:
        if self._tag_end is not None and not is_punctuation(self.text[self._tag_end : start]):
            self._tag_end = None
        return self._tag_end is not None

    def _before(self, start: int) -> str:
        """The text since the last piece, or as much of it as can matter."""
        return self.text[max(self.pieces[-1].end if self.pieces else 0, start - _LOOK_BACK) : start]

    def _leads_line(self, start: int) -> bool:
        line = self._before(start).rpartition("\n")[2]
        return bool(LEAD.fullmatch(line) or JOIN.fullmatch(line))

    def _is_in_list(self, start: int) -> bool:
        before = self._before(start).rstrip()
        self._in_list = before.endswith("[") or (self._in_list and before.strip() == ",")
        return self._in_list

    def _at_fence(self, start: int, end: int) -> None:
        if start < self._fence.end and not self.text.startswith(self._fence.mark, start):
            return  # it cannot close the fence that it is in, and so is only text
        self._program_end, self._is_amid_code = 0, False
        if start >= self._fence.end and not self._is_part_of_call(start, end):
            if not self._leads_line(start) and self._fences.is_mentioned(start):
                return
            mark = self.text[start] * self.text.count(self.text[start], start, end)
            self._fence = _Fence(mark, start, self._fences.end_of(start), len(self.pieces))
            opening = TextPiece("fence", start, end)
            if self.state.is_in_message and opens_program(self.text, opening, self._fence.end, self.state.lookup):
                self._program_end = self._fence.end
        self._add("fence", start, end)

    def _extend_fence(self) -> None:
        """A statement ran past what seemed to close the fence. If it is sound, that mark was inside a string."""
        if not any(draft.fault for draft in self.pieces[-1].drafts):
            self._fence = self._fence._replace(end=self._fences.end_of(self._fence.start, self.position))
            self._program_end = self._program_end and self._fence.end

    def _is_left_open(self) -> bool:
        return not self.text.endswith(self._fence.mark, 0, self._fence.end)

    def _is_part_of_call(self, start: int, end: int) -> bool:
        """Whether a fence stands inside a call's tags. If it opens with the same tag, the first was only mentioned."""
        if not self._is_tagged(start):
            return False
        tag = self.pieces[-1]
        return not self.text[end : end + _LOOK_BACK].lstrip().startswith(self.text[tag.start : tag.end])

    def _at_tilde_fence(self, start: int, end: int) -> None:
        self._at_fence(self.text.index("~", start), end)

    def _is_markup(self, anchor: str, start: int) -> bool:
        if anchor == "element":
            return self._tool_element(start) is not None
        return anchor in ("open", "function", "harmony", *_ASIDES)

    def _quote_fence(self, *, shows_call: bool) -> None:
        """Take the whole of the open fence for a quotation, with all that was read in it."""
        _, start, end, pieces_before = self._fence
        if shows_call or markup.OPENS_CALL.search(self.text, start, end):
            self.state.quotation = "A call's markup stands in a code fence, so it was taken for a quotation."
        del self.pieces[pieces_before:]
        self._add("quotation", start, end)

    def _at_quotation(self, start: int, end: int) -> None:
        if start >= self._quoted_until:
            opening = self.text[start:end]
            closing = self.text.find(_CLOSINGS.get(opening, opening), end)
            self._quoted_until = len(self.text) if closing < 0 else closing + 1

    _at_docstring = _at_quotation

    def _at_thought(self, start: int, end: int) -> None:
        action = self.text.find("Action:", start, end)
        self._add("reasoning", start, end if action < 0 else action)
        if action >= 0:
            self.position = action + 1
            self._at_captioned(action, end)

    def _at_imports(self, start: int, end: int) -> None:
        self._program.add_imports(self.text[start:end])
        self._add("envelope", start, end)

    def _at_definition(self, start: int, end: int) -> None:
        self._program.define(self.text[start:end])
        self._add("code", start, end)

    def _at_result(self, start: int, end: int) -> None:
        closing = _RESULT_END.search(self.text, end)
        self._add("result", start, closing.end() if closing else len(self.text))

    def _at_reasoning(self, start: int, end: int) -> None:
        if self.text[start - 1 : start] == "`":
            return
        closing = (_CHANNEL_END if "<|channel|>" in self.text[start:end] else _REASONING_END).search(self.text, end)
        if not closing and not self._leads_line(start):
            self._reread(len(self.text) - end)
            self._in_doubt = True
            return
        if not closing:
            self.state.faults.append(truncated("the reply ends inside its reasoning"))
        self._has_reasoned = True
        self._add("reasoning", start, closing.end() if closing else len(self.text))

    def _at_reasoning_end(self, start: int, end: int) -> None:
        """Take everything up to here for reasoning, since a chat template opened the block."""
        if self._has_reasoned and len(self.text) - end < 20:  # a stray tag at the very end
            self._add("envelope", start, end)
        elif _MID_SENTENCE.fullmatch(self.text[max(start - 2, 0) : start] + self.text[end : end + 2]):
            for piece in self.pieces[self._doubted :]:
                piece.note(Signal.MAY_NOT_BE_MEANT, _IN_REASONING)
            self._doubted = len(self.pieces)
        elif self.text[start - 1 : start] != "`":
            self._doubted = 0
            self.pieces.clear()
            self.state.constants.clear()
            self._tag_end = None
            self._add("reasoning", 0, end)

    def _at_open(self, start: int, end: int) -> None:
        if self.text[start - 1 : start] == "`" == self.text[end : end + 1]:
            return
        self._add("open", start, end)
        if header := markup.CHILD_HEADER.match(self.text, end):
            self._read_headed(header, markup.read_markup)
        elif header := markup.TAGGED_HEADER.match(self.text, end):
            following = self.text[header.end() : header.end() + 9]
            if following.startswith(("{", '"')) or (not following and self.state.lookup.near(header["name"])):
                self._read_headed(header, markup.read_after_header)
            elif following == "<arg_key>" or (following == "</tool_ca" and self.state.lookup.near(header["name"])):
                self._read_headed(header, markup.read_markup)

    def _at_function(self, start: int, end: int) -> None:
        if header := markup.FUNCTION_HEADER.match(self.text, start):
            if header["tag"] != "tool" or self.state.lookup.near(header["name"]):
                self._read_headed(header, markup.read_markup)
        else:
            piece = TextPiece("call", start, end, [Draft()], tagged=True)
            self._add_broken(piece, markup.unclosed_header(self.text, start))

    def _at_element(self, start: int, _: int) -> None:
        if (root := _PLAN_ROOT.match(self.text, start)) and self._read_elements(start, f"</{root[1]}>"):
            return
        if header := self._tool_element(start):
            self._note_setting(start)
            self._read_headed(header, markup.read_markup if header.re == markup.ELEMENT_HEADER else markup.read_empty)

    def _tool_element(self, start: int) -> re.Match[str] | None:
        """The opening tag at this place, if it leads its line and is named after a tool."""
        header = markup.ELEMENT_HEADER.match(self.text, start) or markup.EMPTY_HEADER.match(self.text, start)
        return header if header and header["name"] in self.state.lookup.catalog and self._leads_line(start) else None

    def _read_elements(self, start: int, closing: str) -> bool:
        found = self.text.find(closing, start)
        end = len(self.text) if found < 0 else found + len(closing)
        if piece := read_xml_plan(self.text, start, end, self.state):
            self._add_call(piece)
        else:
            self._reread(end - start)
        return piece is not None

    def _at_harmony(self, start: int, _: int) -> None:
        if header := markup.HARMONY_HEADER.match(self.text, start):
            piece = self._read_headed(header, markup.read_after_header)
            piece.wording = piece.wording._replace(separator=NEXT_HARMONY_CALL)

    def _at_captioned(self, start: int, _: int) -> None:
        header = markup.CAPTIONED_HEADER.match(self.text, start)
        if header and (self.text.startswith("{", header.end()) or self.state.lookup.near(header["name"])):
            self._read_headed(header, markup.read_after_header)
        elif named := markup.CAPTIONED_NAME.match(self.text, start):
            before = self.text[start : named.start("name")]
            if self._lines.has_square_at(named.start("name")) and self._lines.entry_before(before):
                self._at_square(*named.span("name"))
                return
            tool, end = self.state.lookup.catalog.get(named["name"]), line_end(self.text, named.end())
            if tool and named["key"] in (None, *tool.input.properties):
                fault = unreadable("the arguments after the tool's name are not a JSON object")
                self._add_call(TextPiece("call", start, end, [Draft(tool.name).block(fault, self.text[start:end])]))

    def _read_headed(
        self, header: re.Match[str], read: Callable[[re.Match[str], Draft, LiteralReader, ParseState], TextPiece]
    ) -> TextPiece:
        draft, reader = markup.draft_of(header), LiteralReader(self.text, header.end(), self.state.limits.depth)
        try:
            piece = read(header, draft, reader, self.state)
        except Fault as fault:
            piece = TextPiece("call", header.start(), reader.position, [draft], tagged=True)
            self._add_broken(piece, fault)
        else:
            self._add_call(piece)
        return piece

    def _at_object(self, start: int, _: int) -> None:
        reader = LiteralReader(self.text, start, self.state.limits.depth, in_list=self._is_in_list(start))
        if (opening := _OPENING.search(self._before(start))) and self._read_list(start - len(opening[0])):
            return
        is_declared = self._is_tagged(start) or self.forced
        header = _NAME_BEFORE.search(self.text, start - len(self._before(start)), start)
        try:
            piece = read_json(reader, self.state, is_declared)
        except Fault as fault:
            draft, is_call = salvage(self.text[start : min(reader.position + 200, start + 2000)], self.state)
            if header and not is_call and header["name"] in self.state.lookup.catalog:
                draft, is_call = markup.draft_of(header), True
            is_cut = fault.code == "truncated"
            intent: Intent = "meant" if is_call or is_declared else "plausible" if is_cut else "doubtful"
            self._add_broken(TextPiece("call", start, reader.position, [draft], intent, OBJECT), fault, bracket=start)
            return
        if piece.intent != "meant" and header and (tool := self.state.lookup.catalog.get(header["name"])):
            piece = self._read_headed(header, markup.read_after_header)
            piece.tagged = False
            if piece.drafts[0].arguments.keys().isdisjoint(tool.input.properties):
                piece.intent = "doubtful"
        else:
            self._add_call(piece)

    def _read_list(self, start: int) -> bool:
        """Read the list that starts here as a plan.

        A list of objects is read whole if it is a plan, since its steps explain each other.
        """
        if start < self._listed_until or _PLAIN_CALL.match(self.text, start):
            return False
        reader = LiteralReader(self.text, start, self.state.limits.depth)
        piece = read_listed_plan(reader, self.state, self._is_tagged(start) or self.forced)
        self._listed_until = reader.position
        if piece:
            self._in_list = False
            self._add_call(piece)
        return piece is not None

    def _at_hashed(self, start: int, end: int) -> None:
        if not (entry := self._lines.hashed_entry(start, end)):
            if not self._before(start).rpartition("\n")[2].strip():
                self._add("comment", start, line_end(self.text, start))
        elif head := self._lines.call_at(end):
            self._read_python(head, end, entry, is_announced=True)
        elif piece := self._lines.read_hashed(entry, end, is_first=not self._has_call):
            self._add_call(piece)

    def _at_square(self, start: int, end: int) -> None:
        if piece := self._lines.read_squared(start, end, self._before(start).rpartition("\n")[2]):
            self._add_call(piece)

    def _at_assignment(self, start: int, end: int) -> None:
        if self._lines.has_square_at(end):
            self.position = start + 1
            return
        name = self.text[start:end].partition("=")[0].strip()
        reader = CallReader(self.text, end, self.state)
        if self._program.assign(name, reader):
            value, _ = self.state.constants[name]
            if name == RESULT_STEP and isinstance(value, dict):
                note = Note(Signal.OTHER_NOTATION, "the assignment was read as the step that names the result")
                self._add_call(TextPiece("call", start, reader.position, [Draft(name, value, notes=[note])]))
            else:
                self._add("envelope", start, reader.position)
            return
        self._reread(reader.position - end)
        if NUMBERED_LABEL.fullmatch(name):
            end = line_end(self.text, end)
            fault = unreadable("the line assigns a label, but holds no call")
            self._add_call(TextPiece("call", start, end, [Draft(label=name).block(fault, self.text[start:end])]))

    def _at_quoted(self, start: int, _: int) -> None:
        if head := HEAD.match(self.text, start):
            self._read_python(head, start)

    def _at_python(self, start: int, end: int) -> None:
        printed = _PRINTED.match(self.text, start)
        inner = HEAD.match(self.text, printed.end()) if printed and not self._program.is_tool("print") else None
        if printed and inner and self._program.may_be_call(inner):
            if self._leads_line(start):
                self._add("envelope", start, printed.end())
            return
        line, named_at = self._before(start).rpartition("\n")[2], start
        start, head = self._program.head_at(start, end, line)
        if not head or self._program.is_signature(head):
            return
        before = line[: len(line) - (named_at - start)]
        entry = self._lines.entry_before(before) if before else None
        if self._has_call and _NEXT_STEP.search(self._before(start)) and self._program.is_step(head):
            self._read_python(head, start, entry, is_announced=True)
        elif entry or not before or self._leads_line(start) or self._program.may_be_call(head):
            self._read_python(head, start, entry)

    def _read_python(
        self, head: re.Match[str], start: int, entry: PlanEntry | None = None, *, is_announced: bool = False
    ) -> None:
        reader = CallReader(self.text, start, self.state, in_list=self._is_in_list(start))
        draft = reader.read_head(head)
        is_declared = self.forced or is_announced or self._is_tagged(start)
        if self._is_tagged(start) and draft.name not in self.state.lookup.catalog:
            draft.name = draft.name.removesuffix(".call")  # how Llama calls its built-in tools
        try:
            reader.read_call(draft)
        except Fault as fault:
            is_named = self._program.starts_named(head)
            intent = "meant" if is_declared else self._program.intent_of(draft, has_shape=is_named)
            piece = TextPiece("call", start, reader.position, [draft], intent, quotable=is_named)
            self._lines.attach(piece, entry)
            self._add_broken(piece, fault, bracket=head.end())
            return
        piece = self._program.piece_of(reader, start, head)
        if piece.kind == "envelope":
            self._add(piece.kind, piece.start, piece.end)
            return
        if is_declared:
            piece.intent = "meant"
        self._lines.attach(piece, entry, is_positional=0 < reader.positional >= len(draft.arguments))
        self._add_call(piece)

    def _add_broken(self, piece: TextPiece, fault: Fault, bracket: int | None = None) -> None:
        """Account for something unreadable, whose piece ends where its reader gave up."""
        if fault.code == "limit-exceeded" and piece.intent == "meant":
            raise fault
        is_cut, is_tagged = fault.code == "truncated", piece.tagged or self._is_tagged(piece.start)
        extent = extent_of(piece, self.text, bracket, is_cut=is_cut, is_tagged=is_tagged)
        self._reread(extent.looked_to - extent.end)
        if is_cut and extent.ends_at_tag:
            fault = unreadable("a string, a bracket or a tag is not closed")
        piece.end, piece.quotable = extent.end, piece.quotable and is_cut
        piece.drafts[0].fault = None
        piece.drafts[0].block(fault, self.text[piece.start : piece.end])
        self._add_call(piece)
        self._in_doubt |= not extent.is_certain

    def _reread(self, size: int) -> None:
        """Count text that is read again. It is capped, which keeps the pass linear."""
        self._rereading -= size
        if self._rereading < 0:
            raise unreadable("the text has too many brackets or quotes that are never closed")
