"""JSON and Python literals, and a caller's own objects, turned into plain JSON values.

The reader is lenient, and notes each liberty that it takes. It never completes a text that was cut off.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any

from refraction.gate.signals import Signal
from refraction.model.lazy import lazy_pattern
from refraction.model.policy import DEFAULT_POLICY, Limits
from refraction.model.values import Json
from refraction.parser.faults import (
    Fault,
    Note,
    ambiguous,
    duplicate_key,
    excerpt,
    limit_exceeded,
    lossy_number,
    not_json,
    truncated,
    unreadable,
)
from refraction.parser.syntaxes import tokens

# Numbers and strings


_MAX_DIGITS = 4000  # Python refuses to print an integer much longer than this
MAX_INTEGER: int = 10**_MAX_DIGITS

_DIGITS = r"[0-9]++(?:_[0-9]++)*+"
NUMBER = lazy_pattern(
    r"[-+]?(?:0[xX][0-9a-fA-F]++|0[oO][0-7]++|0[bB][01]++"
    rf"|(?!0[0-9_])(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]++)?)"
)

NOT_JSON = Note(Signal.OTHER_NOTATION, "Python or JavaScript syntax was read as the JSON that it stands for")
MARKDOWN = Note(Signal.OTHER_NOTATION, "Markdown escapes were removed from names")

_QUOTES = tokens("quotes")
_QUOTE_TOKEN = "|".join(map(re.escape, _QUOTES))
STRING_START = lazy_pattern(f"([rRuUfF]?)(\"\"\"|'''|[\"'\u201c\u201d\u201e\u2018\u2019]|{_QUOTE_TOKEN})")
_CURLY_DOUBLE = lazy_pattern('((?:[^\u201c\u201d"\\\\]++|\\\\.|"(?!\\s*+[,:)\\]}]))*+)[\u201c\u201d"]', re.DOTALL)
_CURLY_SINGLE = lazy_pattern("((?:[^\u2018\u2019\\\\]++|\\\\.|(?<=\\w)\u2019(?=\\w))*+)[\u2018\u2019]", re.DOTALL)
STRING_REST = {
    '"': re.compile(r'((?:[^"\\]++|\\.)*+)"', re.DOTALL),
    # A quote between two letters cannot close the string, since no letter may follow one.
    "'": re.compile(r"((?:[^'\\]++|\\.|(?<=[^\W_])'(?=[^\W\d_]))*+)'", re.DOTALL),
    '"""': re.compile(r'((?:[^"\\]++|\\.|"(?!""))*+)"""', re.DOTALL),
    "'''": re.compile(r"((?:[^'\\]++|\\.|'(?!''))*+)'''", re.DOTALL),
    **dict.fromkeys("\u201c\u201d\u201e", _CURLY_DOUBLE),
    **dict.fromkeys("\u2018\u2019", _CURLY_SINGLE),
    **{token: re.compile(f"(.*?){re.escape(token)}", re.DOTALL) for token in _QUOTES},
}

_HEX = "[0-9a-fA-F]"
_ESCAPE = lazy_pattern(
    rf"\\(u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|x{_HEX}{{2}}|U00(?:0{_HEX}|10){_HEX}{{4}}"
    r"|0[0-7]{0,2}|N\{[A-Za-z0-9 -]{1,90}\}|.)",
    re.DOTALL,
)
_JSON_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_BARE_APOSTROPHE = lazy_pattern(r"(?<!\\)'")
_CONTROL = lazy_pattern(r"[\x00-\x1f]")
_ESCAPED_NAME = lazy_pattern(r"(?:[\w.$-]|\\_)++")
_DRIVE = lazy_pattern(r"\b[A-Za-z]:\\(?!\\)")


def read_number(text: str) -> int | float:
    """The value of a token that `NUMBER` matches, if no digit is lost."""
    if len(text) > _MAX_DIGITS // 2 and (len(text) > _MAX_DIGITS or not text.lstrip("-").isdigit()):
        raise lossy_number(text)
    try:
        return int(text, 0)
    except ValueError:
        return read_float(text)


def read_float(text: str) -> float:
    value = float(text)
    if len(text) <= 15 and "e" not in text and "E" not in text:
        return value
    digits = text.lower().partition("e")[0].replace(".", "").replace("_", "").lstrip("+-").strip("0")
    if not digits or repr(value) == text:
        return value
    if value and math.isfinite(value):
        shortest, as_written = repr(value), f"{value:.{min(len(digits), 800) - 1}e}"
        if Decimal(text) in (Decimal(shortest), Decimal(as_written)):
            return value
    raise lossy_number(text)


def decode_string(body: str, prefix: str, quote: str, note: Callable[[Note], None]) -> str:
    """The value of a string, given what stands between its quotes."""
    if quote[0] == "<":
        note(Note(Signal.OTHER_NOTATION, "quote tokens were read as quotes"))
        return body
    if quote != '"' or prefix:
        note(NOT_JSON if quote.isascii() else Note(Signal.OTHER_NOTATION, "curly quotes were read as straight ones"))
    if quote == "'" and _BARE_APOSTROPHE.search(body):
        note(Note(Signal.SYNTAX_SLIP, "a quote between two letters was read as an apostrophe"))
    if _CONTROL.search(body):
        body = body.replace("\r\n", "\n")
        if len(quote) == 1:
            note(Note(Signal.OTHER_NOTATION, "a raw line break or control character was kept in its string"))
    if "\\" not in body or prefix in ("r", "R"):
        return body
    if _ESCAPED_NAME.fullmatch(body):
        note(MARKDOWN)
        return body.replace("\\_", "_")
    return _unescape(body, note)


def _unescape(body: str, note: Callable[[Note], None]) -> str:
    known: set[str] = set()
    unknown: set[str] = set()

    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        value = _escaped(escape)
        (unknown if value is None else known).add(escape[0])
        return match[0] if value is None else value

    decoded = _ESCAPE.sub(replace, body)
    python_only = known - _JSON_ESCAPES.keys() - {"u"}
    # `\a`, `\v` and `\1` are escapes to Python, but a model far more often means a path or a pattern.
    in_doubt = unknown & set("av1234567") or (python_only - {"'"} and _DRIVE.search(body))
    if in_doubt or (unknown and known - {'"', "'"}):
        raise ambiguous("a string's backslashes are not all escaped, so each may be an escape or a backslash")
    if unknown & {"_", "u"} and not _DRIVE.search(body):
        note(Note(Signal.TWO_READINGS, "a backslash that may be Markdown or a broken escape was kept"))
    elif unknown:
        note(Note(Signal.SYNTAX_SLIP, "a backslash that starts no escape was kept"))
    if python_only:
        note(NOT_JSON)
    return decoded


def _escaped(escape: str) -> str | None:
    kind = escape[0]
    if kind == "0":
        return chr(int(escape, 8))
    if len(escape) == 1:
        return {"'": "'", "\n": ""}.get(kind, _JSON_ESCAPES.get(kind))
    if kind == "N":
        try:
            return unicodedata.lookup(escape[2:-1])
        except KeyError:
            return None
    if kind == "u" and len(escape) > 5:
        return bytes.fromhex(escape[1:5] + escape[7:]).decode("utf-16-be")
    return chr(int(escape[1:], 16))


# Python objects


_BUILTINS: dict[type, type] = {int: int, float: float, Mapping: dict, list: list, tuple: list}
_SURROGATE = lazy_pattern("[\ud800-\udfff]")


class Copier:
    """Copies the values of one input. It counts their size, since shared parts can make a small object a huge tree."""

    __slots__ = ("is_flat", "limits", "room")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.room = limits.input_bytes
        self.is_flat = True
        """Whether each object so far held only scalars of JSON's own types, so that its copy is exact."""

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise limit_exceeded("input_bytes", self.limits.input_bytes)

    def copy(self, value: Any, depth: int = 1) -> Json:
        kind = type(value)
        if kind is str:
            self.spend(size_of(value))
            if has_surrogate(value):
                raise not_json("a string holds half of a surrogate pair")
            return value
        if kind is dict or kind is list or kind is tuple:
            if depth > self.limits.depth:
                raise limit_exceeded("depth", self.limits.depth)
            self.is_flat = False
            if kind is dict:
                return self.copy_object(value, depth + 1)
            self.spend(len(value))
            return [self.copy(item, depth + 1) for item in value]
        if kind is int:
            if abs(value) >= MAX_INTEGER:
                raise lossy_number(f"of {value.bit_length():,} bits")
        elif kind is float:
            if not math.isfinite(value):
                raise not_json(f"{value} is not a JSON number")
        elif value is not None and kind is not bool:
            self.is_flat = False
            return self.copy(_as_builtin(value), depth)
        return value

    def copy_object(self, value: dict[Any, Any], depth: int = 2) -> dict[str, Json]:
        """Copy an object. `depth` is that of its values."""
        copied, size = {}, 0
        for key, item in value.items():
            if type(key) is not str or not key.isascii():
                if not isinstance(key, str):
                    raise not_json(f"a key of type {type(key).__name__} is not a string")
                key = self.copy(key)
            if type(item) is str and item.isascii():
                size += len(key) + len(item)
                copied[key] = item
            else:
                size += len(key)
                copied[key] = self.copy(item, depth)
        self.spend(size + len(value))
        return copied


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _as_builtin(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Decimal) and value.is_finite():
        return read_number(str(value))
    for family, builtin in _BUILTINS.items():
        if isinstance(value, family):
            return builtin(value)
    raise not_json(f"a value of type {type(value).__name__} has no JSON form")


# Whole literals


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


class LiteralReader:
    """Reads JSON and Python literals from a text, starting at `position`.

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
                self.block(not_json(f"{word} is not a JSON value"))
                return None
        self.position = start
        self._others += 1
        if self._others > _MAX_OTHERS:
            raise unreadable("too many values are not literals")
        return self.other()

    def other(self) -> Json:
        """Read something that stands where a value should, but is no literal."""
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
            text = decode_string(rest[1], prefix, quote, self.note)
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
            raise limit_exceeded("depth", self.depth)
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
            self.block(duplicate_key(key))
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
            return read_number(token)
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


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=read_float, parse_constant=_refuse)


def read_values(text: str, depth: int) -> tuple[list[Json], list[Note]]:
    """The literals that make up a whole text, and the liberties taken with them."""
    try:
        return [_STRICT.decode(text)], []
    except (ValueError, RecursionError):
        pass  # the lenient reader names the fault
    reader = LiteralReader(text, 0, depth)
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
