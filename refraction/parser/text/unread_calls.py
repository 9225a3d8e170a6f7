"""Searching what is left of a text for calls that no reader understood, so that none is lost in silence.

A call in any notation has a tool's name and, near it, that tool's parameters with values. A call that is found by this
alone never runs unconfirmed, because nothing shows where it ends.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import unescape
from itertools import islice
from typing import Any, NamedTuple
from unicodedata import normalize

from refraction.catalog.tool import Tool
from refraction.errors import FileError
from refraction.files.reading import parse_data
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.names import MAX_NAME, stems
from refraction.model.values import canonical, grouped
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, excerpt, unreadable
from refraction.parser.literals import Copier, read_values
from refraction.parser.lookup import Lookup, is_identifier_like, is_parameter
from refraction.parser.plans.objects import Plan, plan_in
from refraction.parser.syntaxes import CALL_CLOSE, CALL_OPEN, NAME, SEPARATOR, by_first_character
from refraction.parser.text.json_calls import OBJECT
from refraction.parser.text.pieces import TextPiece, blanked, is_mention
from refraction.parser.unknown_forms import CAPTION, TYPE_NAMES, NamedTool, ObjectSearch, is_hosts_own

# Where a text names tools


REACH = 400
"""How far a tool's name may stand from its arguments."""
WORD = lazy_pattern(NAME)
SYNTAX = lazy_pattern(r"""[()\[\]{}<=@"]|[^\s-]>""")
STOP = lazy_pattern(r"[.!?](?:\s|\Z)|\u3002")

_PARAGRAPH = lazy_pattern(r"\n*+((?:[^\n]++\n?)*+)")
_RUN = lazy_pattern(r"\w++")
_UNUSUAL = lazy_pattern(
    rf"(?<!\w)(?!(?:[A-Za-z][a-z]*+|[A-Z]++|[0-9][0-9./:-]{{0,20}}+)(?!\w|[./:\\-]{{1,2}}\w)){NAME}"
)
_PARTS = lazy_pattern(r"[^./:]++")
_CAPTIONED = lazy_pattern(
    rf"(?:(?<![^\W_]){CAPTION}s?(?:\W{{0,4}}(?i:name)| the)?|^[ -]*+name)(?:[^\w,.]|(?<=functions)\.){{1,12}}\Z",
    re.MULTILINE,
)
_CAPTION_REACH = 40
_MAX_NAMESAKES = 50


class NameInText(NamedTuple):
    start: int
    end: int
    named: NamedTool


def names_in(text: str, lookup: Lookup) -> Iterator[NameInText]:
    index = lookup.catalog.index
    # Most of a reply is ordinary words and numbers, which are passed over unless one of them is a tool's name.
    spans = [paragraph.span(1) for paragraph in _PARAGRAPH.finditer(text)]
    lowered = {run for start, end in spans for run in _RUN.findall(text[start:end].lower())}
    has_plain_name = not (index.by_name.keys().isdisjoint(lowered) and index.by_short_name.keys().isdisjoint(lowered))
    words = WORD if has_plain_name else _UNUSUAL
    for word in (word for span in spans for word in words.finditer(text, *span)):
        for start, end in _spans_in(word, lookup):
            if tool := lookup.spelt(written := text[start:end].replace("\\_", "_")):
                ends = {start, start + written.find(":") + 1}  # `call:name` is one word
                is_captioned = any(_CAPTIONED.search(text, max(start - _CAPTION_REACH, 0), one) for one in ends)
                yield NameInText(start, end, NamedTool(written, tool, is_captioned))
                break


def _spans_in(word: re.Match[str], lookup: Lookup) -> Iterator[tuple[int, int]]:
    """Where a word may have a tool's name: as all of it, as one part, or run into what a lost mark set apart."""
    (start, end), text = word.span(), word.string
    if "/" not in word[0] or word[0] in lookup.catalog:  # else it is a path or an address
        yield start, end
    if (word[0].isalpha() and not is_identifier_like(word[0])) or end - start > MAX_NAME:
        return
    for part in _PARTS.finditer(text, start, end):
        if is_identifier_like(part[0]) or ":" in word[0]:
            yield part.span()
    if SYNTAX.match(text, end):
        yield from _run_in(word, lookup)


def _run_in(word: re.Match[str], lookup: Lookup) -> Iterator[tuple[int, int]]:
    """Find a tool's exact name with a letter straight before or after it."""
    tools = (tool for own in stems(word[0]) for tool in lookup.catalog.index.by_word.get(own, ())[:_MAX_NAMESAKES])
    for tool in tools:
        before, name, after = word[0].partition(tool.name)
        if is_identifier_like(name) and (before[-1:].isalpha() or after[:1].isalpha()):
            yield word.start() + len(before), word.end() - len(after)


# Whether a name stands in a call


_KEY = r"[^\W\d][\w-]{0,99}+"

_MAX_BINDINGS = 16
_ENOUGH_SIGNS = 3
_VALUE_REACH = 80
_BINDING = lazy_pattern(
    rf"""(?:(?<![a-z])(?:param|arg(?!_value))\w{{0,9}}+(?: name)?\s?[=>]\s?["']?"""
    rf"""|<?arg_key |<parameter (?!name)|<(?!arg_key>|parameter[ =])|(?<!\S)--)(?P<marked>{_KEY})"""
    rf"""|(?:(?<![\w-])(?P<key>{_KEY})(?P<quote>[\\"']{{1,3}})?[`*]{{0,3}}+[ \t]{{0,2}}+"""
    r"""(?P<sign>=>?|:=?|-?>|(?=\\?["'`]\w))"""
    rf"""|^[ \t]{{0,20}}+(?P<bare>{_KEY}) )[ \t*`]{{0,9}}+(?=(?P<value>[^\n]{{0,40}}))""",
    re.MULTILINE,
)
_OPEN = lazy_pattern(CALL_OPEN)
_NEXT_BLOCK = lazy_pattern(rf"\n(?:\n|(?={CALL_OPEN}))")
_LITERAL = lazy_pattern(r"""[\\"'\u201c]|[-$]?[0-9]++(?![\w ])|[\[{<$]|(?i:true|false)\b""")
_KEYED_LINE = lazy_pattern(r"^[ -]", re.MULTILINE)
_TEMPLATE_WORD = lazy_pattern("arg|param|tool|.*escape|.*_call")
_MARKUP = lazy_pattern(r"\A[^<>\n]*+>|<[^<>]*+>?")
_FIRST_WORD = lazy_pattern(r"\w++")
_SENTENCE = lazy_pattern(rf"[^\W\d_]++(?:,? [^\W\d_]++){{3}}|{STOP.pattern}|[^\W\x00-\u024f]{{6}}")
_NOT_PROSE = lazy_pattern(r""""[^"\n]*+"|'[^'\n]*+'|<[^<>\n]*+>""")
_LISTED = lazy_pattern(r"\s*+(?:[-*+#|]++|[0-9]++\.) [`*]*+")
_ASSIGNS = lazy_pattern(r".*[#$]\w++ ?= ?")
_ANNOUNCES_OBJECT = lazy_pattern(r"[^.\n]*+\s*+(?:```\w*+\s*+)?[{}]")


def arguments_of(name: NameInText, text: str) -> list[re.Match[str]]:
    """The keys that are given values beside a tool's name, if they are mostly its parameters."""
    after = _arguments_in(text, name.end, name.end + REACH, name)
    if after or not name.named.is_captioned:
        return after
    start = max(text.rfind("\n\n", max(name.start - REACH, 0), name.start), name.start - REACH, 0)
    lines = (line.start() for line in _KEYED_LINE.finditer(text, start, name.start))
    return _arguments_in(text, next(lines, start), name.start, name)


def has_arguments(text: str, lookup: Lookup) -> bool:
    """Whether the text gives a value to a parameter of any tool."""
    return any(lookup.takes([binding["marked"] or binding["key"] or ""]) for binding in _BINDING.finditer(text))


def value_word(binding: re.Match[str]) -> str:
    """The first word of a key's value. After a marked key, more markup may come before it."""
    value = binding["value"] or ""
    if binding["marked"]:
        value = _MARKUP.sub("", binding.string[binding.end() : binding.end() + _VALUE_REACH])
    word = _FIRST_WORD.search(value)
    return word[0] if word else ""


def _arguments_in(text: str, start: int, end: int, name: NameInText) -> list[re.Match[str]]:
    own, others = list[re.Match[str]](), 0
    for binding in islice(_BINDING.finditer(text, start, end), _MAX_BINDINGS):
        key, value = binding["marked"] or binding["key"] or binding["bare"], binding["value"] or ""
        if _OPEN.match(text, binding.start()) if own else _is_apart(text[start : binding.start()], name.named):
            break
        if not _binds(binding, name.named):
            continue
        if is_parameter(key, name.named.tool):
            own.append(binding)
            if value.startswith(("[", "{")):
                break  # the keys within are not the tool's
        elif not (binding["bare"] or is_hosts_own(key) or _TEMPLATE_WORD.match(key) or value.startswith("{")):
            others += 1
    is_announced = name.named.is_captioned or text[name.end : name.end + 1] in ("(", "[", "{")
    return own if len(own) + is_announced > others else []


def _is_apart(gap: str, named: NamedTool) -> bool:
    return bool(STOP.search(gap) or (not named.is_captioned and "\n" in gap.strip() and _SENTENCE.search(gap)))


def _binds(binding: re.Match[str], named: NamedTool) -> bool:
    """Whether a key is given a value.

    Prose has colons too, so after one the value must be a literal. A type in its place makes a signature.
    """
    if not binding["marked"] and value_word(binding) in TYPE_NAMES:
        return False
    if binding["bare"]:
        return named.is_captioned and not _SENTENCE.search(binding["value"])
    is_literal = binding["quote"] or _LITERAL.match(binding["value"] or "")
    return binding["sign"] != ":" or bool(is_literal or (named.is_captioned and binding["value"]))


def stands_as_call(name: NameInText, text: str, text_end: int) -> bool:
    """Whether a name with no arguments stands in machine text, and not in a sentence or a list."""
    line = text[max(name.start - REACH, 0) : name.start].rpartition("\n")[2]
    head, rest = STOP.split(line)[-1], text[name.end : name.end + REACH]
    tail, later = [*_NEXT_BLOCK.split(rest, maxsplit=1), ""][:2]
    named, is_distinct = name.named, is_identifier_like(name.named.written)
    if named.is_captioned and not named.tool.input.properties and _ANNOUNCES_OBJECT.match(rest):
        return True
    is_element = line.strip() == "<" and rest.startswith(">") and f"</{named.written}>" in rest
    if is_element or (rest.startswith("[") and _ASSIGNS.fullmatch(line)):
        return True
    if _LISTED.fullmatch(line) or line.endswith("`") or _SENTENCE.search(_NOT_PROSE.sub("", f"{head}_{tail}")):
        return False
    if not is_distinct and named.tool.input.required and "<" in head:  # as in `<form action="search">`
        return False
    is_last = text_end - name.end <= REACH and not _SENTENCE.search(later)
    is_all = is_last and not tail.strip() and name.start <= REACH and not text[: name.start].strip()
    marks = named.is_captioned + bool(SYNTAX.search(head + tail)) + is_all
    return marks > 0 and marks + is_distinct + (is_last or not named.tool.input.required) >= _ENOUGH_SIGNS


# The search


_UNREAD = "if {} was meant to be called, the call cannot be read: send it again as a tool call"

_MAX_UNREAD = 20
_MAX_NEAR = 3
_MAX_NAMES = 10_000
"""Judging a name costs as much as reading a thousand characters."""
_MAX_YAML = 100_000
_YAML = lazy_pattern(
    rf"^[ \t]*+(?:- )?{_KEY}:(?:[ \t][^\n]*+)?\r?(?:\n(?:[ \t-][^\n]*+|{_KEY}:(?=\s)[^\n]*+))*+", re.MULTILINE
)
_ALIAS = lazy_pattern(r"(?<![\w*])\*\w")
"""A few of them can stand for millions of values."""
_MARKER = lazy_pattern(rf"(?<!`)(?!</?tool>)(?:{CALL_OPEN}|{CALL_CLOSE}|{SEPARATOR})")
_MARKER_START = lazy_pattern(by_first_character(_MARKER.pattern))


class UnreadCallSearch:
    """Searches one text for calls that were not read.

    `rest` is the text with all that is accounted for blanked, and `read` the calls that were read in it.
    """

    def __init__(self, rest: str, read: list[TextPiece], state: ParseState) -> None:
        self._rest = rest
        self._reading = state
        self._room = _MAX_NAMES
        self._names = self._names_in(rest)
        self._starts = [name.start for name in self._names]
        self._drafts = [draft for piece in read for draft in piece.drafts]
        self._called = grouped((state.lookup.near(draft.name), draft) for draft in self._drafts if self._names)
        self._written: dict[Tool, set[str]] = {}

    def find(self, objects: Iterable[TextPiece]) -> list[TextPiece]:
        """Return the calls that are found. `objects` are the pieces of JSON that are no call in a known form."""
        found, blocks, texts = [], [], list[str]()
        for start, end, value in self._values(objects):
            drafts, is_answer = self._plan(value) if self._rest[start] != "{" else Plan([])
            if is_answer:
                blocks.append((start, end))
                continue
            for named in self._near(start, end) if not drafts else ():
                search = ObjectSearch(self._reading)
                if drafts := [*search.calls(value, named)]:
                    break
            if drafts:
                found.append(TextPiece("call", start, end, drafts, wording=OBJECT, as_written=False))
            elif self._rest[start] == "{":
                texts += (text for text in search.texts if not WORD.fullmatch(text))
            else:
                continue  # lines that only look like YAML may hold a call in any other notation
            blocks.append((start, end))
        reported = {draft.name for piece in found for draft in piece.drafts}
        rest = blanked(self._rest, blocks)
        # HTML's entities and full-width punctuation hide a call's syntax.
        if self._names and (plain := normalize("NFKC", unescape(rest))) != rest and len(plain) <= len(rest):
            texts.append(plain)
        loose = (one for text in (rest, *texts) for one in self._loose(text, reported))
        return [*self._without_repeats(found), *islice(loose, _MAX_UNREAD)] or self._nameless()

    def _plan(self, value: Any) -> Plan:
        plan = plan_in(value, self._reading)
        for draft in plan.steps:
            draft.note(Signal.MAY_NOT_BE_MEANT, "the plan is in YAML, where nothing shows that it is whole")
        return plan

    def _names_in(self, text: str) -> list[NameInText]:
        names = [*islice(names_in(text, self._reading.lookup), self._room + 1)]
        self._room -= len(names)
        if self._room < 0:
            raise unreadable("the text names tools too often to be searched for calls")
        return names

    def _nameless(self) -> list[TextPiece]:
        """Find a call whose name is lost, by a call's marker beside some tool's arguments."""
        start = None if self._drafts else _MARKER_START.search(self._rest)
        marker = _MARKER.match(self._rest, start.start()) if start else None
        around = self._rest[max(marker.start() - REACH, 0) : marker.end() + REACH] if marker else ""
        if not marker or is_mention(self._rest, *marker.span()) or not has_arguments(around, self._reading.lookup):
            return []
        draft = Draft().block(unreadable(_UNREAD.format("a tool")), around.strip())
        return [TextPiece("call", marker.start(), marker.start(), [draft])]

    def _values(self, objects: Iterable[TextPiece]) -> Iterator[tuple[int, int, Any]]:
        spans = []
        for piece in objects:
            with suppress(Fault):
                values, _ = read_values(self._rest[piece.start : piece.end], self._reading.limits.depth)
                spans.append((piece.start, piece.end))
                yield piece.start, piece.end, values
        for block in _YAML.finditer(blanked(self._rest, spans)) if self._names else ():
            start, end = block.span()
            is_named = bisect(self._starts, start - REACH) < bisect(self._starts, end)
            if is_named and end - start <= _MAX_YAML and not _ALIAS.search(block[0]):
                with suppress(FileError):
                    yield start, end, parse_data(block[0], "reply.yaml")

    def _near(self, start: int, end: int) -> list[NamedTool | None]:
        """The tools that the prose names before a value, or else after it. A list of fields must be announced."""
        text, is_json, named = self._rest, self._rest[start] == "{", list[NamedTool | None]()
        before, after = bisect(self._starts, start - 1), bisect(self._starts, end - 1)
        for name in reversed(self._names[max(before - _MAX_NEAR, 0) : before]):
            if start - name.end > REACH:
                break
            is_captioned = name.named.is_captioned and not STOP.search(text, name.end, start)
            is_announced = is_captioned or not text[name.end : start].strip()
            if (is_json or is_announced) and not is_mention(text, name.start, name.end):
                named.append(name.named._replace(is_captioned=is_captioned))
            if is_identifier_like(name.named.written):
                break  # an ordinary word may be a tool's name by chance, so then the one before it is tried too
        if not named and is_json and after < len(self._names) and self._names[after].start - end <= REACH:
            named.append(self._names[after].named._replace(is_captioned=False))
        return named or [None]

    def _without_repeats(self, pieces: list[TextPiece]) -> list[TextPiece]:
        copier = Copier(self._reading.limits)
        seen = {draft.identity(copier) for draft in self._drafts if pieces} - {None}
        return [piece for piece in pieces if not seen.issuperset(draft.identity(copier) for draft in piece.drafts)]

    def _loose(self, text: str, reported: set[str]) -> Iterator[TextPiece]:
        """Yield a blocked call for each name that stands in one.

        Each has no width, so that the text around it stays as it is.
        """
        names = self._names if text == self._rest else self._names_in(text)
        has_marker = bool(names) and not self._drafts and _MARKER_START.search(text) is not None
        text_end = len(text.rstrip())
        for name in (name for name in names if name.named.written not in reported):
            if bindings := arguments_of(name, text):
                is_call = not self._explains(name.named.tool, bindings)
            else:
                is_marked = has_marker and is_identifier_like(name.named.written)
                is_call = self._may_be_another(name, text) and (is_marked or stands_as_call(name, text, text_end))
            end = max([name.end, *(binding.end() for binding in bindings)])
            if is_call and not is_mention(text, name.start, _call_end(text, name, end)):
                reported.add(name.named.written)
                fault = unreadable(_UNREAD.format(excerpt(name.named.tool.name, 80)))
                draft = Draft(name.named.written).block(fault, text[max(name.start - 40, 0) : end + 60].strip())
                position = min(name.start, len(self._rest))
                yield TextPiece("call", position, position, [draft])

    def _may_be_another(self, name: NameInText, text: str) -> bool:
        """Whether a name without arguments may be one more call.

        Beside calls, a name without arguments mostly explains them, or plans what comes later.
        """
        tool, runs_on = name.named.tool, text[name.end : name.end + 1]
        is_whole = tool not in self._called and (not tool.input.required or runs_on in ("[", ">"))
        return not self._drafts or is_whole or runs_on.isalpha()

    def _explains(self, tool: Tool, bindings: list[re.Match[str]]) -> bool:
        """Whether these are only the values of a call that the reply makes, or tries to."""
        if not (own := self._called.get(tool)):
            return False
        if tool not in self._written:
            self._written[tool] = set(re.findall(r"\w+", "".join(canonical(one.arguments) for one in own).casefold()))
        values = {value_word(binding).casefold() for binding in bindings} - {"", "none"}
        return values <= self._written[tool] or any(draft.fault for draft in own[:_MAX_UNREAD])


def _call_end(text: str, name: NameInText, end: int) -> int:
    """Past the bracket that closes the call, if there is one on the line of its last key."""
    closing = text[end : end + REACH].partition("\n")[0].find(")") if text[name.end : name.end + 1] == "(" else -1
    return end + closing + 1 if closing >= 0 else name.end
