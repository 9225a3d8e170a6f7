"""Finding the rows in a log's text: JSON Lines, values that span lines, or the items of one large document."""

import json
import re
import zlib
from collections.abc import Callable, Collection, Generator, Iterator
from typing import IO, NamedTuple

from pydantic_core import from_json

from refraction.model.values import Json

MAX_ROW = 16 << 20
"""Characters in one row."""

_CHUNK = 1 << 18
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x00\x1a]*")
_BETWEEN_ITEMS = re.compile(r"[\s,:]*")
_NO_ROW = ("#", "//", "```")
_UNINDENTED = re.compile(r"\n(?=[^\s}\]])")
_OPENS_A_BLOCK = re.compile(r"[{\[][ \t]*\n")
_SURROGATE = re.compile("[\udc80-\udcff]")
_DECODER = json.JSONDecoder()


class Found(NamedTuple):
    line: int
    text: str
    value: Json = None
    """None if the text is not JSON."""
    fault: str = ""


class _TooLargeError(Exception):
    pass


def bad_byte(text: str) -> str:
    """Names the first byte that could not be decoded, if there is one."""
    bad = not text.isascii() and _SURROGATE.search(text)
    return f"byte 0x{ord(bad[0]) - 0xDC00:02x} is not valid UTF-8" if bad else ""


class Scanner:
    """Holds about one row of the text at a time. `head` is what has been read of it already.

    A list that is all of the file is split if each item `is_row`. A document that is too large to hold is split too:
    at its lists, and in an object at the keys in `holders`.
    """

    def __init__(self, text: IO[str], head: str, is_row: Callable[[Json], bool], holders: Collection[str]) -> None:
        self._stream, self._is_row, self._holders = text, is_row, holders
        self._text, self._at, self._line = head, 0, 1
        self._has_ended, self._damage = False, ""

    def __iter__(self) -> Iterator[Found]:
        is_first = True
        while self._skip(_BETWEEN_ROWS):
            end = self._line_end()
            line, number = self._text[self._at : end], self._line
            if line.startswith(_NO_ROW):
                self._at = end
            elif line.endswith("}") and len(line) < MAX_ROW and (value := _quickly(line)) is not None:
                self._at, is_first = end, False
                yield Found(number, line, value)
                yield from self._json_lines()
            else:
                yield from self._unusual_row(line, is_first)
                is_first = False
        if self._damage:
            yield Found(self._line, "", fault=f"the rest of the file cannot be read: {self._damage}")

    def _json_lines(self) -> Iterator[Found]:
        """The fast path: the objects that follow, each on a line of its own."""
        text, at = self._text, self._at
        while (end := text.find("\n", at + 1)) > 0 and text[end - 1] == "}":
            line = text[at + 1 : end]
            if (value := _quickly(line)) is None:
                return
            self._at = at = end
            self._line += 1
            yield Found(self._line, line, value)

    def _unusual_row(self, line: str, is_first: bool) -> Iterator[Found]:
        number, opens_block = self._line, _OPENS_A_BLOCK.match(self._text, self._at)
        try:
            if line[0] not in "{[":
                if len(line) >= MAX_ROW:
                    raise _TooLargeError
                self._at += len(line)
                yield Found(number, line.strip(" \t\ufeff\x00\x1a"))
                return
            found = self._value()
            if not found.text.count("\n") and line[len(found.text) :].strip(" \t,\x00\x1a")[:1] not in "{[":
                self._at += len(line) - len(found.text)
                yield Found(number, line)  # such as a line of a program's own, which starts with [1]
            elif is_first and self._is_list_of_rows(found.value) and not self._skip(_BETWEEN_ROWS):
                yield from _items(found)
            else:
                yield found
        except _TooLargeError:
            yield from self._large_row(number)
        except (ValueError, RecursionError) as error:
            if opens_block and isinstance(error, json.JSONDecodeError):
                yield self._broken(number, error)
                self._skip_block()
            else:
                self._at += len(line)
                yield Found(number, line.rstrip())

    def _is_list_of_rows(self, value: Json) -> bool:
        return isinstance(value, list) and bool(value) and all(map(self._is_row, value))

    def _large_row(self, number: int) -> Iterator[Found]:
        has_rows = False
        try:
            for found in self._opened():
                if not has_rows and not self._is_row(found.value):
                    break
                has_rows = True
                yield found
            else:
                if has_rows:
                    return
            raise _TooLargeError
        except json.JSONDecodeError as error:
            yield self._broken(self._line, error)
        except (_TooLargeError, ValueError, RecursionError):
            yield Found(self._line if has_rows else number, "", fault=f"is over the limit of {MAX_ROW >> 20} MB")
        self._skip_block()

    def _opened(self) -> Iterator[Found]:
        """The rows in the list or object that starts here."""
        if (closer := {"[": "]", "{": "}"}.get(self._text[self._at])) is None:
            raise _TooLargeError
        self._at += 1
        while self._skip(_BETWEEN_ITEMS) and self._text[self._at] != closer:
            if closer == "]":
                try:
                    yield self._value()
                    continue
                except _TooLargeError:
                    if self._text[self._at] != "{":
                        raise
                before = self._line
                if not (yield from _counted(self._opened())):
                    yield Found(before, "", fault=f"is over the limit of {MAX_ROW >> 20} MB")
                continue
            key = self._value().value
            if self._skip(_BETWEEN_ITEMS) and str(key) in self._holders and self._text[self._at] in "[{":
                yield from self._opened()
            else:
                self._value()
        if self._at == len(self._text):
            raise json.JSONDecodeError("The file ends too soon", self._text, self._at)
        self._at += 1

    def _value(self) -> Found:
        """Reads the JSON value that starts here. Where it raises, it has not moved on."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if end < len(self._text) - 2 or self._has_ended:  # or a number may go on
                    break
            except json.JSONDecodeError as error:
                if self._has_ended or self._text.find("\n", error.pos) >= 0:
                    raise
            if len(self._text) - self._at >= MAX_ROW:
                raise _TooLargeError
            self._read()
        text, line = self._text[self._at : end], self._line
        self._at, self._line = end, line + text.count("\n")
        return Found(line, text, None if bad_byte(text) else value)

    def _broken(self, number: int, error: json.JSONDecodeError) -> Found:
        line = self._line + self._text.count("\n", self._at, error.pos)
        return Found(number, "", fault=f"is not JSON: {error.msg.removesuffix(' at')} at line {line}")

    def _skip_block(self) -> None:
        """Moves past the indented lines of a value that cannot be read. Each of them alone might pass for a row."""
        while not (found := _UNINDENTED.search(self._text, self._at)) and not self._has_ended:
            self._move(max(self._at, len(self._text) - 1))
            self._read()
        self._move(found.end() if found else len(self._text))

    def _skip(self, gap: re.Pattern[str]) -> bool:
        """Says whether anything follows the gap."""
        while True:
            self._move(gap.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or self._has_ended:
                return self._at < len(self._text)
            self._read()

    def _line_end(self) -> int:
        while (end := self._text.find("\n", self._at)) < 0:
            if self._has_ended or len(self._text) - self._at >= MAX_ROW:
                return len(self._text)
            self._read()
        return end

    def _move(self, to: int) -> None:
        self._at, self._line = to, self._line + self._text.count("\n", self._at, to)

    def _read(self) -> None:
        """Doubles what is held, so that a long row is not parsed again and again."""
        parts = [self._text[self._at :]]
        try:
            for _ in range(max(min(len(parts[0]), MAX_ROW - len(parts[0])), _CHUNK) >> 12):
                parts.append(self._stream.read(1 << 12))  # in small steps, to keep all that precedes any damage
            self._has_ended = not parts[-1]
        except (EOFError, zlib.error, UnicodeError) as error:
            self._has_ended, self._damage = True, str(error)
            parts = [(text := "".join(parts))[: text.rfind("\n") + 1]]
        self._text, self._at = "".join(parts), 0


def _quickly(line: str) -> Json:
    try:
        return from_json(line, cache_strings="keys")
    except (ValueError, TypeError):
        return None


def _counted(rows: Iterator[Found]) -> Generator[Found, None, int]:
    count = 0
    for row in rows:
        count += 1
        yield row
    return count


def _items(listed: Found) -> Iterator[Found]:
    text, at, line = listed.text, 1, listed.line
    for _ in listed.value:
        start = _BETWEEN_ITEMS.match(text, at).end()  # type: ignore[union-attr]
        value, end = _DECODER.raw_decode(text, start)
        line += text.count("\n", at, start)
        yield Found(line, text[start:end], value)
        at, line = end, line + text.count("\n", start, end)
