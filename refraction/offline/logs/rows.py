"""Reads the rows of log files as a stream: JSON Lines, values that span lines, one large document, or CSV."""

import csv
import gzip
import io
import json
import re
import sys
import warnings
import zlib
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from pydantic_core import from_json

from refraction.errors import FileError
from refraction.files.reading import as_file_errors, file_error
from refraction.model.values import Json
from refraction.offline.logs.forms import HOLDERS, form_of

_GZIP = b"\x1f\x8b"
_MAX_HEADER = 1 << 14
_MESSAGE_KEYS = frozenset({"name", "role", "type", "function", "parts", "functionCall", "toolUse"})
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


class LogRow(NamedTuple):
    """One row of a log, as text, so that it is cheap to send to a worker."""

    file: str
    line: int
    text: str
    truth: str | None = None
    """The text of the row that holds its ground truth, if that is in another file."""
    catalog: str = ""
    """Which of a job's catalogs it belongs to."""
    fault: str = ""
    """Why it cannot be used, if that is known already."""
    is_joined: bool = False
    """Whether it is a conversation that was put together from several rows of a log."""


class ScannedRow(NamedTuple):
    line: int
    text: str
    value: Json = None
    """None if the text is not JSON."""
    fault: str = ""


class LogFiles:
    """Files of JSON, gzipped or not, in UTF-8, UTF-16 or UTF-32. `-` is standard input."""

    def __init__(self, files: Sequence[str | Path]) -> None:
        self.files = [str(file) for file in files]
        self._sizes = [_size(file) for file in self.files]
        self.size = None if None in self._sizes else sum(filter(None, self._sizes))
        """In bytes. None if an input is a pipe."""
        self.position = 0

    def identity(self) -> Json:
        """What changes when a file does. None if an input cannot be read twice."""
        if self.size is None:
            return None
        return [self.files, [_version(file) for file in self.files]]

    def __iter__(self) -> Iterator[LogRow]:
        return (LogRow(file, found.line, found.text, fault=found.fault) for file, found in self.scanned())

    def scanned(self) -> Iterator[tuple[str, ScannedRow]]:
        """Each row with its file, parsed where it can be."""
        start = 0
        for file, size in zip(self.files, self._sizes, strict=True):
            with ExitStack() as stack:
                try:
                    raw = sys.stdin.buffer if file == "-" else stack.enter_context(Path(file).expanduser().open("rb"))
                    text = stack.enter_context(_text(raw))  # type: ignore[arg-type]
                    for count, found in enumerate(_rows(text)):
                        if size and count % 16 == 0:
                            self.position = start + raw.tell()
                        yield file, found
                except OSError as error:
                    raise file_error(file, "read", error) from error
            self.position = start = start + (size or 0)


def _version(file: str) -> tuple[str, int, int]:
    with as_file_errors(file, "read"):
        path = Path(file).expanduser().resolve()
        status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


def _size(file: str) -> int | None:
    if file == "-":
        if sys.stdin is None or sys.stdin.closed:
            raise FileError("standard input is closed, or was read already: only one file can be -")
        return None
    try:
        path = Path(file).expanduser()
        size = path.stat().st_size
    except (OSError, ValueError, RuntimeError) as error:
        raise file_error(file, "read", error) from error
    if path.is_dir():
        raise FileError(f"{file}: is a folder; name the logs in it")
    return size if path.is_file() else None


def _text(raw: io.BufferedReader) -> IO[str]:
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
    try:
        encoding = json.detect_encoding(stream.peek(4)[:4])
    except (EOFError, zlib.error) as error:
        raise OSError(f"the archive is damaged: {error}") from None
    # A bad byte becomes a lone surrogate, by which its row is refused, and only that row.
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape" if "8" in encoding else "replace")


def _rows(text: IO[str]) -> Iterable[ScannedRow]:
    try:
        head = text.readline(_MAX_HEADER)
    except (EOFError, zlib.error, UnicodeError) as error:
        return [ScannedRow(1, "", fault=f"the rest of the file cannot be read: {error}")]
    for delimiter in ",;\t" if head[:1] not in "{[" else ():
        names = [name.strip() for name in next(csv.reader([head], delimiter=delimiter, skipinitialspace=True))]
        if form_of(dict.fromkeys(names, "")):
            return _table_rows(text, names, delimiter)
    return _JsonScanner(text, head, _is_row, HOLDERS)


def _table_rows(text: IO[str], names: list[str], delimiter: str) -> Iterator[ScannedRow]:
    """Yield the rows of a CSV file whose columns are those of a known form."""
    csv.field_size_limit(max(MAX_ROW, csv.field_size_limit()))
    table, line = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True), 2
    try:
        for cells in table:
            if fault := bad_byte("".join(cells)):
                yield ScannedRow(line, "", fault=fault)
            elif len(cells) == len(names) and any(cells):
                yield ScannedRow(line, "", {name: cell or None for name, cell in zip(names, cells, strict=True)})
            elif any(map(str.strip, cells)):
                yield ScannedRow(line, "", fault=f"has {len(cells)} cells, and the header has {len(names)}")
            line = table.line_num + 2
    except (csv.Error, EOFError, zlib.error, UnicodeError) as error:
        yield ScannedRow(line, "", fault=f"the rest of the file cannot be read: {error}")


def _is_row(item: Json) -> bool:
    if isinstance(item, dict):
        return _MESSAGE_KEYS.isdisjoint(item) or form_of(item) is not None
    return isinstance(item, list)


def with_truths(rows: Iterator[LogRow], truths: LogFiles) -> Iterator[LogRow]:
    """Give each row its ground truth, which is the row at the same place in another file."""
    others = iter(truths)
    for row in rows:
        truth = next(others, None)
        if truth is None or truth.fault:
            yield row._replace(fault=f"{truths.files[0]} has no ground truth for it")
        else:
            yield row._replace(truth=truth.text)
    if spare := sum(1 for _ in others):
        warnings.warn(f"{truths.files[0]} has {spare:,} more rows than the logs; are they in step?", stacklevel=1)


# Finding the rows in a text of JSON


class _TooLargeError(Exception):
    pass


def bad_byte(text: str) -> str:
    """Names the first byte that could not be decoded, if there is one."""
    bad = not text.isascii() and _SURROGATE.search(text)
    return f"byte 0x{ord(bad[0]) - 0xDC00:02x} is not valid UTF-8" if bad else ""


class _JsonScanner:
    """Finds the rows in a text of JSON, and holds about one at a time. `head` is what has been read already.

    A list that is the whole file is split if each item `is_row`. A document that is too large to hold is split too: at
    its lists, and in an object at the keys in `holders`.
    """

    def __init__(self, text: IO[str], head: str, is_row: Callable[[Json], bool], holders: Collection[str]) -> None:
        self._stream, self._is_row, self._holders = text, is_row, holders
        self._text, self._at, self._line = head, 0, 1
        self._has_ended, self._damage = False, ""

    def __iter__(self) -> Iterator[ScannedRow]:
        is_first = True
        while self._skip(_BETWEEN_ROWS):
            end = self._line_end()
            line, number = self._text[self._at : end], self._line
            if line.startswith(_NO_ROW):
                self._at = end
            elif line.endswith("}") and len(line) < MAX_ROW and (value := _parse_line(line)) is not None:
                self._at, is_first = end, False
                yield ScannedRow(number, line, value)
                yield from self._json_lines()
            else:
                yield from self._unusual_row(line, is_first)
                is_first = False
        if self._damage:
            yield ScannedRow(self._line, "", fault=f"the rest of the file cannot be read: {self._damage}")

    def _json_lines(self) -> Iterator[ScannedRow]:
        """The fast path: the objects that follow, each on a line of its own."""
        text, at = self._text, self._at
        while (end := text.find("\n", at + 1)) > 0 and text[end - 1] == "}":
            line = text[at + 1 : end]
            if (value := _parse_line(line)) is None:
                return
            self._at = at = end
            self._line += 1
            yield ScannedRow(self._line, line, value)

    def _unusual_row(self, line: str, is_first: bool) -> Iterator[ScannedRow]:
        number, opens_block = self._line, _OPENS_A_BLOCK.match(self._text, self._at)
        try:
            if line[0] not in "{[":
                if len(line) >= MAX_ROW:
                    raise _TooLargeError
                self._at += len(line)
                yield ScannedRow(number, line.strip(" \t\ufeff\x00\x1a"))
                return
            found = self._value()
            if not found.text.count("\n") and line[len(found.text) :].strip(" \t,\x00\x1a")[:1] not in "{[":
                self._at += len(line) - len(found.text)
                yield ScannedRow(number, line)  # such as a line of a program's own, which starts with [1]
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
                yield ScannedRow(number, line.rstrip())

    def _is_list_of_rows(self, value: Json) -> bool:
        return isinstance(value, list) and bool(value) and all(map(self._is_row, value))

    def _large_row(self, number: int) -> Iterator[ScannedRow]:
        has_rows = False
        try:
            for found in self._rows_inside():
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
            yield ScannedRow(self._line if has_rows else number, "", fault=f"is over the limit of {MAX_ROW >> 20} MB")
        self._skip_block()

    def _rows_inside(self) -> Iterator[ScannedRow]:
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
                if not (yield from _counted(self._rows_inside())):
                    yield ScannedRow(before, "", fault=f"is over the limit of {MAX_ROW >> 20} MB")
                continue
            key = self._value().value
            if self._skip(_BETWEEN_ITEMS) and str(key) in self._holders and self._text[self._at] in "[{":
                yield from self._rows_inside()
            else:
                self._value()
        if self._at == len(self._text):
            raise json.JSONDecodeError("The file ends too soon", self._text, self._at)
        self._at += 1

    def _value(self) -> ScannedRow:
        """Read the JSON value that starts here. If it raises, the position has not moved."""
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
        return ScannedRow(line, text, None if bad_byte(text) else value)

    def _broken(self, number: int, error: json.JSONDecodeError) -> ScannedRow:
        line = self._line + self._text.count("\n", self._at, error.pos)
        return ScannedRow(number, "", fault=f"is not JSON: {error.msg.removesuffix(' at')} at line {line}")

    def _skip_block(self) -> None:
        """Moves past the indented lines of a value that cannot be read. Each of them alone might pass for a row."""
        while not (found := _UNINDENTED.search(self._text, self._at)) and not self._has_ended:
            self._move(max(self._at, len(self._text) - 1))
            self._read()
        self._move(found.end() if found else len(self._text))

    def _skip(self, gap: re.Pattern[str]) -> bool:
        """Move past a gap, and return whether anything follows it."""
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
        """Read as much again as is held, so that a long row is parsed only a few times."""
        parts = [self._text[self._at :]]
        try:
            for _ in range(max(min(len(parts[0]), MAX_ROW - len(parts[0])), _CHUNK) >> 12):
                parts.append(self._stream.read(1 << 12))  # in small steps, to keep all that precedes any damage
            self._has_ended = not parts[-1]
        except (EOFError, zlib.error, UnicodeError) as error:
            self._has_ended, self._damage = True, str(error)
            parts = [(text := "".join(parts))[: text.rfind("\n") + 1]]
        self._text, self._at = "".join(parts), 0


def _parse_line(line: str) -> Json:
    try:
        return from_json(line, cache_strings="keys")
    except (ValueError, TypeError):
        return None


def _counted(rows: Iterator[ScannedRow]) -> Generator[ScannedRow, None, int]:
    count = 0
    for row in rows:
        count += 1
        yield row
    return count


def _items(listed: ScannedRow) -> Iterator[ScannedRow]:
    text, at, line = listed.text, 1, listed.line
    for _ in listed.value:
        start = _BETWEEN_ITEMS.match(text, at).end()  # type: ignore[union-attr]
        value, end = _DECODER.raw_decode(text, start)
        line += text.count("\n", at, start)
        yield ScannedRow(line, text[start:end], value)
        at, line = end, line + text.count("\n", start, end)
