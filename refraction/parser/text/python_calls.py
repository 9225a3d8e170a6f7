"""Calls written as `label = Tool(key=value)`, with the variables and nested calls of a Python-style plan."""

import re

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.references import KEYS, LABEL, bare, parse_keys, show_reference
from refraction.model.values import Json, Path
from refraction.parser.arguments import bind_positional, check_slip
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, Note, ambiguous, excerpt, unreadable
from refraction.parser.origin import Place
from refraction.parser.plans.marks import ACCESS, UNQUOTED
from refraction.parser.plans.notation import Entry
from refraction.parser.syntax import KEY, NAME, QUOTED, WRITTEN_LABEL
from refraction.parser.values.literals import Reader
from refraction.parser.values.scalars import NOT_JSON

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


class CallReader(Reader):
    """Reads one call. `drafts` gets the calls nested in it, and then the call itself."""

    def __init__(self, text: str, position: int, reading: Reading, *, in_list: bool = False) -> None:
        super().__init__(text, position, reading.limits.depth, in_list=in_list)
        self.reading = reading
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
            draft.entry = Entry(unquoted=self.unquoted, variables=self.variables)
        try:
            if draft.entry and any(isinstance(value, str) and value in self.unquoted for value in values):
                draft.entry.unnamed = values
            elif values and not self.fault:
                bind_positional(draft, values, self.reading)
            check_slip(draft, self.reading)
        except Fault as fault:
            self.block(fault)
        if self.fault:
            draft.block(self.fault, draft.name + self.text[start : self.position])
        self.drafts.append(draft)

    def braced(self) -> Json:
        is_inner = self.text[self.position - 1] == "{"
        return (not is_inner and self._unquoted()) or super().braced()

    def _unquoted(self) -> str | None:
        """What can only be a reference in a planner's notation. Whether it is one is known once all steps are."""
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
        if (call := self.take(_INNER_CALL)) and (call[1] == "dict" or self.reading.lookup.near(call[1])):
            return self._inner_call(call[1])
        self.position = start
        if variable := self.take(_VARIABLE):
            name, keys = variable[1], self._keys()
            is_place = name not in self.reading.labels and _BY_PLACE.match(self.text, start)
            if not is_place and self.take(_ENTRY_END) and (found := self._variable(name, keys)):
                if name in self.reading.labels and name not in self.reading.constants:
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
        if name in self.reading.constants:
            if keys:
                return None
            value, size = self.reading.constants[name]
            self.reading.substitutions.spend(size)
            reason = f"the variable `{excerpt(name, 60)}` was replaced by the value assigned to it"
            self.note(Note(Signal.PLAIN_IN_CONTEXT, reason))
            return (value,)
        reference = show_reference(name, keys)
        shown = excerpt(reference, 80)
        if name in self.reading.labels:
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
        if name == "dict" and name not in self.reading.lookup.catalog:
            self.notes.update(dict.fromkeys(self.drafts.pop().notes))
            self.note(Note(Signal.OTHER_NOTATION, "`dict(...)` was read as an object"))
            return inner.arguments
        self.reading.check_count(len(self.drafts))
        inner.label, inner.entry = self.reading.fresh_label(), inner.entry or Entry()
        inner.entry.is_nested = True
        note = Note(Signal.PLAIN_IN_CONTEXT, f"a nested call became a step of its own, labelled `{inner.label}`")
        inner.notes.append(note)
        self.note(note)
        reference = show_reference(bare(inner.label), self._keys())
        if not self.take(_ENTRY_END):
            super().other()
            self.block(unreadable("a nested call is part of an expression, and nothing is evaluated"))
        return reference


def read_plain_line(line: str, reading: Reading) -> list[Draft]:
    """The call that a line is, after any that are nested in it. There are none if the line holds anything else."""
    if not (head := HEAD.match(line)) or head["name"] == "print":
        return []
    reader = CallReader(line, 0, reading)
    draft = reader.read_head(head)
    try:
        reader.read_call(draft)
    except Fault:
        return []
    if line[reader.position :].strip():
        return []
    for draft in reader.drafts:
        draft.place = Place(span=(0, reader.position), as_written=not draft.notes)
    return reader.drafts
