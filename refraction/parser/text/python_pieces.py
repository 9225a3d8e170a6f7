"""Telling a Python-style call from prose and code that only look like one."""

import builtins
import re

from refraction.model.lazy import lazy_pattern
from refraction.model.names import words
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, unreadable
from refraction.parser.lookup import is_identifier_like
from refraction.parser.syntax import KEY, NAME, QUOTED, WRITTEN_LABEL
from refraction.parser.text.mentions import is_mention
from refraction.parser.text.pieces import Intent, Piece
from refraction.parser.text.python_calls import HEAD, NUMBERED_LABEL, CallReader

_LABEL_BEFORE = lazy_pattern(
    rf"(?<![\w$.-])(?:(?:const|let|var) )?({WRITTEN_LABEL})[ \t]*+=[ \t]*+(?:await )?\Z|await \Z"
)
_STARTS_NAMED = lazy_pattern(rf"\(\s*+({KEY}|{QUOTED})\s*+=")
_MORE_KEYWORDS = lazy_pattern(rf"\)*+[ \t]*+,\s*+{KEY}=(?!{NAME}\()")
_CHAINED = lazy_pattern(r"[ \t\r\\]{0,20}+\n[ \t]{0,40}+\.[^\W\d]\w*+\(")
_END_OF_LINE = lazy_pattern(r"[ \t\r;]*+(?:#[^\n]*+)?$", re.MULTILINE)
_SIGNATURE = lazy_pattern(
    r"\(\s*+\w++\??\s?:\s?(?i:str|string|int|integer|float|number|bool|boolean|list|dict|optional)\b"
)
_WORD = lazy_pattern(r"\w++")
_BUILTINS = frozenset(dir(builtins)) | {"if", "elif", "for", "while", "return", "switch", "catch", "assert", "not"}


class Program:
    """A text seen as Python: what it defines, imports and assigns decides what its calls mean."""

    def __init__(self, text: str, reading: Reading) -> None:
        self.text = text
        self.reading = reading
        self._defined: set[str] = set()
        self._imported: set[str] = set()

    def define(self, statement: str) -> None:
        self._defined.add(statement.rpartition(" ")[2])

    def add_imports(self, statement: str) -> None:
        self._imported.update(_WORD.findall(statement))

    def is_tool(self, name: str, *, or_near: bool = False) -> bool:
        lookup = self.reading.lookup
        if name in lookup.catalog:
            return name not in self._defined
        if name in _BUILTINS or self._is_own(name):
            return False
        return (lookup.near if or_near else lookup.known)(name) is not None

    def may_be_call(self, head: re.Match[str]) -> bool:
        """Inside a sentence: a tool's name, or one that opens with an argument that some tool takes."""
        name, first = head["name"], _STARTS_NAMED.match(self.text, head.end())
        if self.is_tool(name, or_near=bool(first) or is_identifier_like(name)):
            return True
        is_foreign = name in _BUILTINS or self._is_own(name) or not is_identifier_like(name)
        return bool(first and not is_foreign and self.reading.lookup.takes([first[1]]))

    def is_step(self, head: re.Match[str]) -> bool:
        """Whether it is written as a tool's call would be, and the sentence does not only talk about it."""
        is_foreign = head["name"] in _BUILTINS or self._is_own(head["name"])
        return self.starts_named(head) and not is_foreign and not is_mention(self.text, *head.span())

    def _is_own(self, name: str) -> bool:
        return name in self._defined or name.partition(".")[0] in self._imported

    def head_at(self, start: int, end: int, before: str) -> tuple[int, re.Match[str] | None]:
        """Where the statement starts whose call has a name at this span, and its head. `before` precedes the name."""
        pattern = HEAD
        if prefix := self.spaced_prefix(before, self.text[start:end]):
            start, before = start - len(prefix), before[: -len(prefix)]
            name = re.escape(self.text[start:end])
            pattern = re.compile(rf"(?:(?P<label>{WRITTEN_LABEL})[ \t]*+=[ \t]*+)?(?P<name>{name}) ?(?=\()")
        if before.rstrip().endswith(("=", "await")) and (label := _LABEL_BEFORE.search(before)):
            offset = start - len(before)
            return offset + label.start(), pattern.match(self.text, offset + label.start(1) if label[1] else start)
        return start, pattern.match(self.text, start)

    def spaced_prefix(self, before: str, name: str) -> str:
        """A tool's name may have spaces in it, which only the catalog can tell."""
        words = _WORD.finditer(before, max(len(before) - 80, 0)) if before.endswith(" ") else ()
        prefixes = (before[word.start() :] for word in words)
        return next((prefix for prefix in prefixes if prefix + name in self.reading.lookup.catalog), "")

    def is_signature(self, head: re.Match[str]) -> bool:
        return _SIGNATURE.match(self.text, head.end()) is not None

    def starts_named(self, head: re.Match[str]) -> bool:
        return _STARTS_NAMED.match(self.text, head.end()) is not None

    def intent_of(self, draft: Draft, *, has_shape: bool) -> Intent:
        """`has_shape` says that it is written as a tool's call would be, with named arguments or none."""
        if NUMBERED_LABEL.fullmatch(draft.label or "") or self.is_tool(draft.name, or_near=True):
            return "meant"
        return "plausible" if has_shape and not self._is_own(draft.name) else "doubtful"

    def piece_of(self, reader: CallReader, start: int, head: re.Match[str]) -> Piece:
        """The piece for a call that has been read to its end."""
        draft, end = reader.drafts[-1], reader.position
        if _MORE_KEYWORDS.match(self.text, end):
            draft.block(unreadable("more arguments follow the call's closing bracket"), self.text[start:end])
        if _CHAINED.match(self.text, end):
            draft.block(unreadable("a method is chained to the call, and nothing is evaluated"), self.text[start:end])
        has_literals = not any(note.is_doubt for note in reader.notes) and not reader.unquoted
        # `set_timer(5)` is a call to some tool, where `sqrt(16)` and `max_flow(graph)` may be an answer.
        names_tool = has_literals and len(words(draft.name)) > 1 and words(draft.name)[-1].isalpha()
        intent = self.intent_of(draft, has_shape=not reader.positional or names_tool)
        if intent != "meant" and draft.name == "print" and reader.positional and len(reader.drafts) == 1:
            return Piece("envelope", start, end)
        tool = self.reading.lookup.known(draft.name)
        is_named = self.starts_named(head) or not (tool and tool.input.properties)
        has_values = has_literals if reader.positional else is_named
        return Piece("call", start, end, reader.drafts, intent, quotable=has_values and not draft.fault)

    def assign(self, name: str, reader: CallReader) -> bool:
        """Read `name = ...` from after the sign. If the rest of the line is a literal, that is the name's value."""
        start, substitutions = reader.position, self.reading.substitutions
        room = substitutions.room
        try:
            value = reader.value()
        except Fault as fault:
            reader.block(fault)
        self.reading.constants.pop(name, None)
        if reader.fault or reader.drafts or reader.unquoted or any(note.is_doubt for note in reader.notes):
            return False
        if _holds_call(value) or not reader.take(_END_OF_LINE):
            return False
        self.reading.constants[name] = value, reader.position - start + room - substitutions.room
        return True


def _holds_call(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and "name" in first and ("arguments" in first or "parameters" in first)
