"""Calls written as `label = Tool(key=value)`, with the variables and nested calls of a Python-style plan."""

import builtins
import re

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.names import words
from refraction.model.references import KEYS, LABEL, bare, parse_keys, show_reference
from refraction.model.values import Json, Path
from refraction.parser.arguments import bind_positional, check_slip
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, Note, ambiguous, excerpt, unreadable
from refraction.parser.literals import NOT_JSON, LiteralReader
from refraction.parser.lookup import is_identifier_like
from refraction.parser.parsed import CallPlace, PlanEntry
from refraction.parser.plans.marks import ACCESS, UNQUOTED
from refraction.parser.syntaxes import KEY, NAME, QUOTED, WRITTEN_LABEL
from refraction.parser.text.pieces import Intent, TextPiece, is_mention

HEAD = lazy_pattern(
    rf"(?:(?P<label>{WRITTEN_LABEL}|{QUOTED})[ \t]*+=[ \t]*+)?(?:await )?(?P<name>{NAME}|{QUOTED}) ?(?=\()"
)
NUMBERED_LABEL = lazy_pattern(r"\$?var_?(?:\d++|result)\b")

_KEYWORD = lazy_pattern(rf"({KEY})\s*+(=(?!=)|:(?=[\s\"']))")
_QUOTED_KEYWORD = lazy_pattern(rf"(?=(?:{QUOTED}|'[^'\n]*+')\s*+[=:])")
_SPREAD = lazy_pattern(r"\*\*(?=\{)")
_INNER_CALL = lazy_pattern(rf"(?:await )?({NAME})(?=\()")
_UNQUOTED_REFERENCE = lazy_pattern(rf"\${LABEL}(?:\.[\w -]++|\[[^$\[\]\n]{{0,200}}+\])*+\$")
_VARIABLE = lazy_pattern(r"\$?([^\W\d]\w*+)")
_ACCESS = lazy_pattern(
    r"""\.get\((?:"([^"\n]*+)"|'([^'\n]*+)')\)|\.(\w++)|\[(?:"([^"\n]*+)"|'([^'\n]*+)'|(-?[0-9]{1,9}))\]"""
)
_ENTRY_END = lazy_pattern(r"(?=\s*+(?:[,)\]}#]|\Z)|[ \t\r]*+\n)")
_BY_PLACE = lazy_pattern(r"(?i:step|node|task)_?[0-9]{1,4}\b|(?i:step|node|task|result|output)s\[[0-9]{1,4}\]")
_FOREIGN = lazy_pattern(
    rf"(?![#@][^\W\d]++\s*+[,)]|\{{++(?:\s*+\}}|[^}}]{{0,200}}[:,]|\s*+[\"'0-9]))(?:{UNQUOTED})|(?:{_BY_PLACE.pattern}){ACCESS}"
)
_FIELD = lazy_pattern(r"\{\{|\}\}|\{([^{}]*+)\}")
_PATH = lazy_pattern(rf"({LABEL})({KEYS})")
_PLAIN_PATH = lazy_pattern(r"""\w++(?:\.\w++|\[(?:-?[0-9]++|"[\w -]*+"|'[\w -]*+')\])*+""")


class CallReader(LiteralReader):
    """Reads one call. `drafts` gets the calls nested in it, and then the call itself."""

    def __init__(self, text: str, position: int, state: ParseState, *, in_list: bool = False) -> None:
        super().__init__(text, position, state.limits.depth, in_list=in_list)
        self.state = state
        self.drafts: list[Draft] = []
        self.positional = 0
        """How many of the call's arguments have no name."""
        self.unquoted: set[str] = set()
        self.variables: dict[str, str] = {}

    def read_head(self, head: re.Match[str]) -> Draft:
        """The label and the name of a match of `HEAD`."""
        label = self._written(head, "label") if head["label"] else None
        draft = Draft(self._written(head, "name"), label=label)
        self.position = head.end()
        return draft

    def read_call(self, draft: Draft) -> None:
        """Fill a draft from the parenthesis at `position`."""
        start = self.position
        values: list[Json] = []
        for _ in self.entries("("):
            if (key := self._keyword()) is not None:
                self.put(draft.arguments, key, self.value())
            elif self.take(_SPREAD):
                self.note(Note(Signal.OTHER_NOTATION, "an object after `**` was read as the arguments"))
                for key, value in super().braced().items():
                    self.put(draft.arguments, key, value)
            else:
                if draft.arguments:
                    self.block(ambiguous("an argument without a name follows one with a name"))
                values.append(self.value())
        self.positional = len(values)
        draft.notes += [note for note in self.notes if note != NOT_JSON]
        if self.unquoted or self.variables:
            draft.entry = PlanEntry(unquoted=self.unquoted, variables=self.variables)
        try:
            if draft.entry and any(isinstance(value, str) and value in self.unquoted for value in values):
                draft.entry.unnamed = values
            elif values and not self.fault:
                bind_positional(draft, values, self.state)
            check_slip(draft, self.state)
        except Fault as fault:
            self.block(fault)
        if self.fault:
            draft.block(self.fault, draft.name + self.text[start : self.position])
        self.drafts.append(draft)

    def braced(self) -> Json:
        is_inner = self.text[self.position - 1] == "{"
        return (not is_inner and self._unquoted()) or super().braced()

    def _unquoted(self) -> str | None:
        """Read what can only be a reference in a planner's notation. It is resolved once all steps are known."""
        match = _FOREIGN.match(self.text, self.position)
        if not match or not _ENTRY_END.match(self.text, match.end()):
            return None
        self.position = match.end()
        self.unquoted.add(match[0])
        return match[0]

    def other(self) -> Json:
        start = self.position
        if (reference := self.take(_UNQUOTED_REFERENCE)) and self.take(_ENTRY_END):
            self.note(Note(Signal.OTHER_NOTATION, "a reference without quotes was read as one"))
            return reference[0]
        self.position = start
        if (call := self.take(_INNER_CALL)) and (call[1] == "dict" or self.state.lookup.near(call[1])):
            return self._inner_call(call[1])
        self.position = start
        if variable := self.take(_VARIABLE):
            name, keys = variable[1], self._keys()
            is_place = name not in self.state.labels and _BY_PLACE.match(self.text, start)
            if not is_place and self.take(_ENTRY_END) and (found := self._variable(name, keys)):
                if name in self.state.labels and name not in self.state.constants:
                    self.variables[found[0]] = self.text[start : self.position]
                return found[0]
        self.position = start
        return self._unquoted() or super().other()

    def formatted(self, template: str) -> str:
        def fill(field: re.Match[str]) -> str:
            if field[1] is None:
                return field[0][0]
            path = _PLAIN_PATH.fullmatch(field[1]) and _PATH.fullmatch(field[1])
            found = self._variable(path[1], parse_keys(path[2])) if path else None
            if not found or type(found[0]) not in (str, int):
                self.block(unreadable(f"`{excerpt(field[0], 60)}` is an expression, and nothing is evaluated"))
                return ""
            return str(found[0])

        return _FIELD.sub(fill, template)

    def _written(self, head: re.Match[str], group: str) -> str:
        self.position = head.start(group)
        return (self.string() or "") if head[group][0] == '"' else self.unescaped(head[group])

    def _keyword(self) -> str | None:
        if keyword := self.take(_KEYWORD):
            key, sign = self.unescaped(keyword[1]), keyword[2]
        elif self.take(_QUOTED_KEYWORD):
            key, sign = self.string() or "", self.peek()
            if sign not in "=:":
                raise self.unexpected("`=`")
            self.position += 1
        else:
            return None
        if sign == ":":
            self.note(Note(Signal.OTHER_NOTATION, "`:` after a parameter's name was read as `=`"))
        return key

    def _keys(self) -> Path:
        keys: list[str | int] = []
        while access := self.take(_ACCESS):
            keys.append(int(access[6]) if access[6] else access[access.lastindex or 0])
        return tuple(keys)

    def _variable(self, name: str, keys: Path) -> tuple[Json] | None:
        """The value that a variable stands for, in a tuple since it may be null."""
        if name in self.state.constants:
            if keys:
                return None
            value, size = self.state.constants[name]
            self.state.substitutions.spend(size)
            reason = f"the variable `{excerpt(name, 60)}` was replaced by the value assigned to it"
            self.note(Note(Signal.PLAIN_IN_CONTEXT, reason))
            return (value,)
        reference = show_reference(name, keys)
        shown = excerpt(reference, 80)
        if name in self.state.labels:
            self.note(Note(Signal.OTHER_NOTATION, f"a variable was read as the reference {shown}"))
        elif NUMBERED_LABEL.fullmatch(name) or (keys and self.text[self.position - 1] == "]"):
            self.note(Note(Signal.TWO_READINGS, f"a variable that no call assigns was read as {shown}"))
        else:
            return None
        return (reference,)

    def _inner_call(self, name: str) -> Json:
        inner = Draft(name)
        outer_notes, self.notes = self.notes, {}
        self.read_call(inner)
        self.notes = outer_notes
        if name == "dict" and name not in self.state.lookup.catalog:
            self.notes.update(dict.fromkeys(self.drafts.pop().notes))
            self.note(Note(Signal.OTHER_NOTATION, "`dict(...)` was read as an object"))
            return inner.arguments
        self.state.check_count(len(self.drafts))
        inner.label, inner.entry = self.state.fresh_label(), inner.entry or PlanEntry()
        inner.entry.is_nested = True
        note = Note(Signal.PLAIN_IN_CONTEXT, f"a nested call became a step of its own, labelled `{inner.label}`")
        inner.notes.append(note)
        self.note(note)
        reference = show_reference(bare(inner.label), self._keys())
        if not self.take(_ENTRY_END):
            super().other()
            self.block(unreadable("a nested call is part of an expression, and nothing is evaluated"))
        return reference


def read_plain_line(line: str, state: ParseState) -> list[Draft]:
    """The call that a line is, after any that are nested in it. There are none if the line holds anything else."""
    if not (head := HEAD.match(line)) or head["name"] == "print":
        return []
    reader = CallReader(line, 0, state)
    draft = reader.read_head(head)
    try:
        reader.read_call(draft)
    except Fault:
        return []
    if line[reader.position :].strip():
        return []
    for draft in reader.drafts:
        draft.place = CallPlace(span=(0, reader.position), as_written=not draft.notes)
    return reader.drafts


# Telling a call from the prose and the code that only look like one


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

    def __init__(self, text: str, state: ParseState) -> None:
        self.text = text
        self.state = state
        self._defined: set[str] = set()
        self._imported: set[str] = set()

    def define(self, statement: str) -> None:
        self._defined.add(statement.rpartition(" ")[2])

    def add_imports(self, statement: str) -> None:
        self._imported.update(_WORD.findall(statement))

    def is_tool(self, name: str, *, or_near: bool = False) -> bool:
        lookup = self.state.lookup
        if name in lookup.catalog:
            return name not in self._defined
        if name in _BUILTINS or self._is_own(name):
            return False
        return (lookup.near if or_near else lookup.known)(name) is not None

    def may_be_call(self, head: re.Match[str]) -> bool:
        """Whether a name inside a sentence may be a call: it is a tool's, or some tool takes its first argument."""
        name, first = head["name"], _STARTS_NAMED.match(self.text, head.end())
        if self.is_tool(name, or_near=bool(first) or is_identifier_like(name)):
            return True
        is_foreign = name in _BUILTINS or self._is_own(name) or not is_identifier_like(name)
        return bool(first and not is_foreign and self.state.lookup.takes([first[1]]))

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
        """Return the words before a name that belong to it.

        A tool's name may have spaces in it, which only the catalog can tell.
        """
        words = _WORD.finditer(before, max(len(before) - 80, 0)) if before.endswith(" ") else ()
        prefixes = (before[word.start() :] for word in words)
        return next((prefix for prefix in prefixes if prefix + name in self.state.lookup.catalog), "")

    def is_signature(self, head: re.Match[str]) -> bool:
        return _SIGNATURE.match(self.text, head.end()) is not None

    def starts_named(self, head: re.Match[str]) -> bool:
        return _STARTS_NAMED.match(self.text, head.end()) is not None

    def intent_of(self, draft: Draft, *, has_shape: bool) -> Intent:
        """Rate how surely a call is meant.

        `has_shape` says that it is written as a tool's call would be, with named arguments or none.
        """
        if NUMBERED_LABEL.fullmatch(draft.label or "") or self.is_tool(draft.name, or_near=True):
            return "meant"
        return "plausible" if has_shape and not self._is_own(draft.name) else "doubtful"

    def piece_of(self, reader: CallReader, start: int, head: re.Match[str]) -> TextPiece:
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
            return TextPiece("envelope", start, end)
        tool = self.state.lookup.known(draft.name)
        is_named = self.starts_named(head) or not (tool and tool.input.properties)
        has_values = has_literals if reader.positional else is_named
        return TextPiece("call", start, end, reader.drafts, intent, quotable=has_values and not draft.fault)

    def assign(self, name: str, reader: CallReader) -> bool:
        """Read `name = ...` from after the sign. If the rest of the line is a literal, that is the name's value."""
        start, substitutions = reader.position, self.state.substitutions
        room = substitutions.room
        try:
            value = reader.value()
        except Fault as fault:
            reader.block(fault)
        self.state.constants.pop(name, None)
        if reader.fault or reader.drafts or reader.unquoted or any(note.is_doubt for note in reader.notes):
            return False
        if _holds_call(value) or not reader.take(_END_OF_LINE):
            return False
        self.state.constants[name] = value, reader.position - start + room - substitutions.room
        return True


def _holds_call(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and "name" in first and ("arguments" in first or "parameters" in first)
