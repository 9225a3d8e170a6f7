"""A call in any notation has a tool's name and, near it, that tool's parameters with values.

What is found by that alone never runs unconfirmed, since nothing shows where it ends.

Amid prose, a name that resembles no tool counts only if a tag, a label, a neighbouring call or its parameters mark it.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import unescape
from itertools import islice
from typing import Any
from unicodedata import normalize

from refraction.catalog.tool import Tool
from refraction.errors import FileError
from refraction.files.reading import parse_data
from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.values import canonical, grouped
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, excerpt, unreadable
from refraction.parser.lookup import is_identifier_like
from refraction.parser.plans.objects import Plan, plan_in
from refraction.parser.structured.unknown_forms import Named, Search
from refraction.parser.text import markers
from refraction.parser.text.json_calls import OBJECT
from refraction.parser.text.mentions import is_mention
from refraction.parser.text.pieces import Piece, blanked
from refraction.parser.traces.bindings import KEY, arguments_of, has_arguments, stands_as_call, value_word
from refraction.parser.traces.names import REACH, STOP, WORD, Name, names_in
from refraction.parser.values.literals import read_values
from refraction.parser.values.plain import Copier

_UNREAD = "if {} was meant to be called, the call cannot be read: send it again as a tool call"

_MAX_TRACES = 20
_MAX_NEAR = 3
_MAX_NAMES = 10_000
"""Judging a name costs as much as reading a thousand characters."""
_MAX_YAML = 100_000
_YAML = lazy_pattern(
    rf"^[ \t]*+(?:- )?{KEY}:(?:[ \t][^\n]*+)?\r?(?:\n(?:[ \t-][^\n]*+|{KEY}:(?=\s)[^\n]*+))*+", re.MULTILINE
)
_ALIAS = lazy_pattern(r"(?<![\w*])\*\w")
"""A few of them can stand for millions of values."""
_MARKER = lazy_pattern(rf"(?<!`)(?!</?tool>)(?:{markers.OPEN}|{markers.CLOSE}|{markers.SEPARATOR})")


class Traces:
    """`rest` is the text with all that is accounted for blanked, and `read` the calls that were read in it."""

    def __init__(self, rest: str, read: list[Piece], reading: Reading) -> None:
        self._rest = rest
        self._reading = reading
        self._room = _MAX_NAMES
        self._names = self._names_in(rest)
        self._starts = [name.start for name in self._names]
        self._drafts = [draft for piece in read for draft in piece.drafts]
        self._called = grouped((reading.lookup.near(draft.name), draft) for draft in self._drafts if self._names)
        self._written: dict[Tool, set[str]] = {}

    def find(self, objects: Iterable[Piece]) -> list[Piece]:
        """`objects` are the pieces of JSON that are no call in a known form."""
        found, blocks, texts = [], [], list[str]()
        for start, end, value in self._values(objects):
            drafts, is_answer = self._plan(value) if self._rest[start] != "{" else Plan([])
            if is_answer:
                blocks.append((start, end))
                continue
            for named in self._near(start, end) if not drafts else ():
                search = Search(self._reading)
                if drafts := [*search.calls(value, named)]:
                    break
            if drafts:
                found.append(Piece("call", start, end, drafts, wording=OBJECT, as_written=False))
            elif self._rest[start] == "{":
                texts += (text for text in search.texts if not WORD.fullmatch(text))
            else:
                continue  # lines that only look like YAML may hold a call in any other notation
            blocks.append((start, end))
        sighted = {draft.name for piece in found for draft in piece.drafts}
        rest = blanked(self._rest, blocks)
        # HTML's entities and full-width punctuation hide a call's syntax.
        if self._names and (plain := normalize("NFKC", unescape(rest))) != rest and len(plain) <= len(rest):
            texts.append(plain)
        loose = (one for text in (rest, *texts) for one in self._loose(text, sighted))
        return [*self._without_repeats(found), *islice(loose, _MAX_TRACES)] or self._nameless()

    def _plan(self, value: Any) -> Plan:
        plan = plan_in(value, self._reading)
        for draft in plan.steps:
            draft.note(Signal.MAY_NOT_BE_MEANT, "the plan is in YAML, where nothing shows that it is whole")
        return plan

    def _names_in(self, text: str) -> list[Name]:
        names = [*islice(names_in(text, self._reading.lookup), self._room + 1)]
        self._room -= len(names)
        if self._room < 0:
            raise unreadable("the text names tools too often to be searched for calls")
        return names

    def _nameless(self) -> list[Piece]:
        """A call's marker beside some tool's arguments, where the name is lost."""
        marker = None if self._drafts else _MARKER.search(self._rest)
        around = self._rest[max(marker.start() - REACH, 0) : marker.end() + REACH] if marker else ""
        if not marker or is_mention(self._rest, *marker.span()) or not has_arguments(around, self._reading.lookup):
            return []
        draft = Draft().block(unreadable(_UNREAD.format("a tool")), around.strip())
        return [Piece("call", marker.start(), marker.start(), [draft])]

    def _values(self, objects: Iterable[Piece]) -> Iterator[tuple[int, int, Any]]:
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

    def _near(self, start: int, end: int) -> list[Named | None]:
        """The tools that the prose names before a value, or else after it. A list of fields must be announced."""
        text, is_json, named = self._rest, self._rest[start] == "{", list[Named | None]()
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

    def _without_repeats(self, pieces: list[Piece]) -> list[Piece]:
        copier = Copier(self._reading.limits)
        seen = {draft.identity(copier) for draft in self._drafts if pieces} - {None}
        return [piece for piece in pieces if not seen.issuperset(draft.identity(copier) for draft in piece.drafts)]

    def _loose(self, text: str, sighted: set[str]) -> Iterator[Piece]:
        """Each has no width, so that the text around it stays as it is."""
        names = self._names if text == self._rest else self._names_in(text)
        has_marker = bool(names) and not self._drafts and _MARKER.search(text) is not None
        text_end = len(text.rstrip())
        for name in (name for name in names if name.named.written not in sighted):
            if bindings := arguments_of(name, text):
                is_call = not self._explains(name.named.tool, bindings)
            else:
                is_marked = has_marker and is_identifier_like(name.named.written)
                is_call = self._may_be_another(name, text) and (is_marked or stands_as_call(name, text, text_end))
            end = max([name.end, *(binding.end() for binding in bindings)])
            if is_call and not is_mention(text, name.start, _call_end(text, name, end)):
                sighted.add(name.named.written)
                fault = unreadable(_UNREAD.format(excerpt(name.named.tool.name, 80)))
                draft = Draft(name.named.written).block(fault, text[max(name.start - 40, 0) : end + 60].strip())
                position = min(name.start, len(self._rest))
                yield Piece("call", position, position, [draft])

    def _may_be_another(self, name: Name, text: str) -> bool:
        """Beside calls, a name without arguments mostly explains them, or plans what comes later."""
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
        return values <= self._written[tool] or any(draft.fault for draft in own[:_MAX_TRACES])


def _call_end(text: str, name: Name, end: int) -> int:
    """Past the bracket that closes the call, if there is one on the line of its last key."""
    closing = text[end : end + REACH].partition("\n")[0].find(")") if text[name.end : name.end + 1] == "(" else -1
    return end + closing + 1 if closing >= 0 else name.end
