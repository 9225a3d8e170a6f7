"""A lenient reader of JSON and Python literals. It never completes what was cut off."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.values import Json
from refraction.parser import faults
from refraction.parser.faults import Fault, Note, ambiguous, excerpt, truncated, unreadable
from refraction.parser.values import scalars
from refraction.parser.values.plain import Copier
from refraction.parser.values.scalars import MARKDOWN, NOT_JSON, NUMBER, STRING_REST, STRING_START

SLIPPED_BRACKET = Note(Signal.SYNTAX_SLIP, "one missing bracket was supplied where only it could stand")
_UNQUOTED_KEY = Note(Signal.SYNTAX_SLIP, "a key without quotes was read as text")
ENVELOPE_DEPTH = 10
"""How much nesting may surround a call's arguments."""
_MAX_OTHERS = 10_000
_STRICT_SIZE = 2000
"""How far `json` may read an object before it is left to the lenient reader."""

_SPACE = lazy_pattern(r"\s*+")
_COMMENT = lazy_pattern(r"(?:(?<=[\s,])#(?!E?[0-9]{1,4}[,)])|//)[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?")
_SIMPLE_STRING = lazy_pattern(r'"(?!"")([^"\\\x00-\x1f]*+)"')
_WORD = lazy_pattern(r"[-+]?[^\W\d]\w*+")
_BARE_KEY = lazy_pattern(r"(?:[\w$.-]|\\_)++(?=\s*+:)")
_NEXT_ENTRY = lazy_pattern(r"""["']?[\w-]++["']?[ \t]*+[:=]""")
_VALUE_END = lazy_pattern(r"\s*+(?:[,)\]}]|\Z|```|</|<\|)|[ \t]*+[\r\n]|\s++(?:#|/[/*])")
_ENVELOPE_END = lazy_pattern(r"```|</[\w:]++>|<\|\w++\|>")
_BARE_TEXT = lazy_pattern(r"(?!lambda\b)[\w@#/~](?:[\w@.:/\\%?&'-]|(?<=\w) (?=\w))*+")
_ARITHMETIC = lazy_pattern(r"[\d.]++[/%][\d.]++")
_STRUCTURE = lazy_pattern(r"""[,()\[\]{}\n]|(?<![^\W_])'|\"""")
_ESCAPED_JSON = lazy_pattern(r'\s*+\[?\{\s*+\\"')
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Reader:
    """Reads from `position` on.

    A fault that leaves the structure clear, such as a repeated key, is kept in `fault` and reading goes on, so that
    only its own call is blocked. Any other is raised, with `position` as far as the reader looked.
    """

    def __init__(self, text: str, position: int, depth: int, *, in_list: bool = False) -> None:
        self.text = text
        self.position = position
        self.depth = depth
        self.in_list = in_list
        self.notes: dict[Note, None] = {}
        self.fault: Fault | None = None
        self._open: list[str] = []
        self._others = 0

    def note(self, note: Note) -> None:
        self.notes[note] = None

    def block(self, fault: Fault) -> None:
        self.fault = self.fault or fault

    def peek(self) -> str:
        """The next character that is not space or comment. The text may not end here."""
        while True:
            char = self.text[self.position : self.position + 1]
            if char.isspace():
                self.take(_SPACE)
            elif not char:
                raise truncated("the text ends before its brackets are closed")
            elif char in "#/" and self.take(_COMMENT):
                self.note(NOT_JSON)
            else:
                return char

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def unexpected(self, wanted: str) -> Fault:
        found = self.text[self.position : self.position + 20].partition("\n")[0]
        return unreadable(f"expected {wanted} at `{excerpt(found)}`")

    def value(self) -> Json:
        char = self.peek()
        if char == "{":
            return self.braced()
        if char in "[(":
            return self._sequence(char)
        if (text := self.string()) is not None:
            return text
        start = self.position
        token = self.take(NUMBER) or self.take(_WORD)
        if token and _VALUE_END.match(self.text, self.position):
            word = token[0]
            if token.re == NUMBER:
                return self._number(word)
            if word.lower() in _CONSTANTS:
                if word not in ("true", "false", "null"):
                    self.note(NOT_JSON)
                return _CONSTANTS[word.lower()]
            if word.lstrip("+-") in ("NaN", "nan", "Infinity", "inf", "undefined"):
                self.block(faults.not_json(f"{word} is not a JSON value"))
                return None
        self.position = start
        self._others += 1
        if self._others > _MAX_OTHERS:
            raise unreadable("too many values are not literals")
        return self.other()

    def other(self) -> Json:
        """What stands where a value should, and is no literal."""
        start = self.position
        self.position, closed = skip_value(self.text, start)
        if not closed:
            raise truncated("the text ends inside a value")
        text = self.text[start : self.position].strip()
        if not text:
            raise self.unexpected("a value")
        if _BARE_TEXT.fullmatch(text) and not _ARITHMETIC.fullmatch(text):
            self.note(Note(Signal.TWO_READINGS, f"`{excerpt(text, 60)}` has no quotes, and was read as text"))
        else:
            self.block(unreadable(f"`{excerpt(text, 60)}` is an expression, and nothing is evaluated"))
        return text

    def string(self) -> str | None:
        if simple := self.take(_SIMPLE_STRING):
            return simple[1]
        if not (start := self.take(STRING_START)):
            return None
        prefix, quote = start.groups()
        if not (rest := self.take(STRING_REST[quote])):
            self.position = len(self.text)
            raise truncated("the text ends inside a string: it was cut off, or a quote is missing")
        try:
            text = scalars.decode_string(rest[1], prefix, quote, self.note)
        except Fault as fault:
            self.block(fault)
            return rest[1]
        return self.formatted(text) if prefix in ("f", "F") else text

    def formatted(self, template: str) -> str:
        """The value of an f-string."""
        self.block(unreadable("an f-string is an expression, and nothing is evaluated"))
        return template

    def entries(self, opener: str) -> Iterator[None]:
        """Enter a bracket, stop at the start of each entry, and leave after the closing bracket."""
        if len(self._open) >= self.depth + ENVELOPE_DEPTH:
            raise faults.limit_exceeded("depth", self.depth)
        closer = _CLOSERS[opener]
        self._open.append(closer)
        self.position += 1
        char = self.peek()
        while char != closer:
            yield
            end = self.position
            char = self.peek()
            if char == ",":
                self.position += 1
                char = self.peek()
                if char == closer:
                    self.note(NOT_JSON)
                elif char == "{" and self._open == ["}"] and self._slip():  # the next call of a list starts
                    self.position = end
                    break
            elif char != closer:
                if self._closes_outer(char) and self._slip():
                    self.position = end
                    break
                on_new_line = "\n" in self.text[end : self.position]
                if opener == "[" or not on_new_line or not _NEXT_ENTRY.match(self.text, self.position):
                    raise self.unexpected(f"`,` or `{closer}`")
                self.note(Note(Signal.SYNTAX_SLIP, "a missing comma was supplied at the end of a line"))
        else:
            self.position += 1
        self._open.pop()

    def put(self, entries: dict[str, Json], key: str, value: Json) -> None:
        if key in entries:
            self.block(faults.duplicate_key(key))
        entries[key] = value

    def _closes_outer(self, char: str) -> bool:
        if len(self._open) > 1:
            return char == self._open[-2]
        return (char == "]" and self.in_list) or _ENVELOPE_END.match(self.text, self.position) is not None

    def _slip(self) -> bool:
        """Allow one slip. A second leaves too many readings."""
        first = SLIPPED_BRACKET not in self.notes
        self.note(SLIPPED_BRACKET)
        return first

    def _number(self, token: str) -> Json:
        if token[0] in "+." or not token[-1].isdigit() or "_" in token or token[1:2] in ("x", "o", "b"):
            self.note(NOT_JSON)
        try:
            return scalars.read_number(token)
        except Fault as fault:
            self.block(fault)
            return None

    def _sequence(self, opener: str) -> Json:
        items, end = [], 0
        for _ in self.entries(opener):
            items.append(self.value())
            end = self.position
        if opener == "(":
            self.note(NOT_JSON)
            if len(items) == 1 and "," not in self.text[end : self.position]:
                return items[0]
        if end == self.position and _is_ragged(items):
            self.block(ambiguous("a list is not closed, and its bracket could stand in several places"))
        return items

    def braced(self) -> Json:
        if (strict := self._strict_object()) is not None:
            return strict
        entries: dict[str, Json] = {}
        inner = self.position + 1
        for _ in self.entries("{"):
            if self.position == inner and self.text[inner] == "{":
                self.note(Note(Signal.SYNTAX_SLIP, "doubled braces, as in a format string, were read as single ones"))
                entries = self.braced()
                continue
            key = self.string()
            if key is None:
                key = self._bare_key()
            if self.peek() != ":":
                raise self.unexpected("`:`")
            self.position += 1
            self.put(entries, key, self.value())
        return entries

    def _strict_object(self) -> Json:
        """The object at the position if it is sound JSON, which `json` reads much faster. Else None."""
        text = self.text[self.position : self.position + _STRICT_SIZE]
        try:
            value, end = _STRICT.raw_decode(text)
        except (ValueError, RecursionError):
            return None
        if len(self._open) + text.count("{", 0, end) + text.count("[", 0, end) > self.depth + ENVELOPE_DEPTH:
            return None  # it may be too deep
        self.position += end
        return value

    def _bare_key(self) -> str:
        if not (key := self.take(_BARE_KEY)):
            raise self.unexpected("a key")
        self.note(NOT_JSON if key[0].isdigit() else _UNQUOTED_KEY)
        return self.unescaped(key[0])

    def unescaped(self, name: str) -> str:
        if "\\_" in name:
            self.note(MARKDOWN)
        return name.replace("\\_", "_")


def _is_ragged(items: Json) -> bool:
    """Whether a list, or one that it ends in, mixes lists with other items."""
    while isinstance(items, list) and items:
        if len({isinstance(item, list) for item in items}) > 1:
            return True
        items = items[-1]
    return False


def skip_value(text: str, position: int) -> tuple[int, bool]:
    """Where the value that starts here ends, by its brackets and quotes alone, and whether it does end."""
    depth = 0
    while mark := _STRUCTURE.search(text, position):
        char, position = mark[0], mark.end()
        if char in "\"'":
            if not (rest := STRING_REST[char].match(text, position)):
                break
            position = rest.end()
        elif char in "([{":
            depth += 1
        elif not depth:
            return mark.start(), True
        elif char in ")]}":
            depth -= 1
    return len(text), not depth and not mark


def skip_brackets(text: str, position: int) -> int | None:
    """Where the bracket at this position is closed, if it is."""
    while True:
        position, _ = skip_value(text, position + 1)
        if position == len(text):
            return None
        if text[position] not in ",\n":
            return position + 1


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise ValueError
    return entries


def _refuse(_: str) -> None:
    raise ValueError


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=scalars.read_float, parse_constant=_refuse)


def read_values(text: str, depth: int) -> tuple[list[Json], list[Note]]:
    """The literals that make up a whole text, and the liberties taken with them."""
    try:
        return [_STRICT.decode(text)], []
    except (ValueError, RecursionError):
        pass  # the lenient reader names the fault
    reader = Reader(text, 0, depth)
    values = [reader.value()]
    while reader.take(_SPACE) and reader.position < len(text):
        if text[reader.position] in "}]" and not text[reader.position + 1 :].strip():
            reader.note(Note(Signal.SYNTAX_SLIP, "one closing bracket too many was left out"))
            break
        if text[reader.position] != "{":
            raise reader.unexpected("nothing more")
        values.append(reader.value())
    if reader.fault:
        raise reader.fault
    return values, list(reader.notes)


def unescaped_json(text: str) -> str | None:
    """JSON text whose quotes are all escaped, as if it stood in a string, without the escapes."""
    if _ESCAPED_JSON.match(text):
        with suppress(ValueError):
            return str(json.loads(f'"{text.strip()}"', strict=False))
    return None


def read_literal(text: str) -> Json:
    """The value of a text that is exactly one JSON or Python literal. Raises `ValueError` for any other."""
    limits = DEFAULT_POLICY.limits
    values, notes = read_values(text, limits.depth)
    notes = [note for note in notes if note != _UNQUOTED_KEY]  # it has one reading
    if len(values) > 1 or any(note.signal is not Signal.OTHER_NOTATION or note == MARKDOWN for note in notes):
        raise ambiguous("the text is not exactly one literal with one reading")
    return Copier(limits).copy(values[0])
