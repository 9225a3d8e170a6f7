"""The rows of log files, as a stream."""

import gzip
import io
import json
import re
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from refraction.errors import FileError
from refraction.files.faults import as_file_errors, file_error
from refraction.model.values import Json

MAX_ROW = 16 << 20
"""Characters in one line, or in a file that is one JSON document."""

_GZIP = b"\x1f\x8b"
_BLANK = " \t\n\ufeff\x00\x1a"
_NO_ROW = ("#", "//", "```")
_SPACE = re.compile(r"[\s,]*")
_PARTS_OF_A_TRACE = frozenset({"name", "role", "type", "function", "parts", "functionCall", "toolUse"})


class Row(NamedTuple):
    file: str
    line: int
    text: str
    truth: str | None = None
    """The text of the row that holds its ground truth, if that is in another file."""
    catalog: str = ""
    """Which of a job's catalogs it belongs to."""
    fault: str = ""
    """Why it cannot be used, if that is known already."""


class Source:
    """Files of JSON Lines, gzipped or not, in UTF-8, UTF-16 or UTF-32. `-` is standard input."""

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

    def __iter__(self) -> Iterator[Row]:
        start = 0
        for file, size in zip(self.files, self._sizes, strict=True):
            with ExitStack() as stack:
                try:
                    raw = sys.stdin.buffer if file == "-" else stack.enter_context(Path(file).expanduser().open("rb"))
                    text = stack.enter_context(_text(raw))  # type: ignore[arg-type]
                    for count, row in enumerate(_rows(file, text)):
                        if size and count % 16 == 0:
                            self.position = start + raw.tell()
                        yield row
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


def _rows(file: str, text: IO[str]) -> Iterator[Row]:
    rows = _lines(file, text)
    head, size = [], 0
    for row in rows:
        head.append(row)
        size += len(row.text)
        # A first line that stands alone, with another after it, means JSON Lines. Otherwise this may be one document.
        if size > MAX_ROW or row.fault or (len(head) == 2 and _is_json(head[0].text)):
            break
    else:
        if found := _document_rows(head):
            return iter(found)
    if len(head) > 1 and head[0].text in ("[", "{") and not _is_json(head[1].text.removesuffix(",")):
        raise FileError(f"{file}: is neither JSON Lines nor well-formed JSON of at most {MAX_ROW >> 20} MB")
    return chain(head, rows)


def _lines(file: str, text: IO[str]) -> Iterator[Row]:
    number = 0
    try:
        while line := text.readline(MAX_ROW):
            number += 1
            if len(line) == MAX_ROW and not line.endswith("\n"):
                while (rest := text.readline(MAX_ROW)) and not rest.endswith("\n"):
                    pass
                yield Row(file, number, "", fault=f"is over the limit of {MAX_ROW >> 20} MB")
            elif (line := line.strip(_BLANK)) and not line.startswith(_NO_ROW):
                yield Row(file, number, line)
    except (EOFError, zlib.error, UnicodeError) as error:
        yield Row(file, number + 1, "", fault=f"the rest of the file cannot be read: {error}")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _document_rows(lines: list[Row]) -> list[Row]:
    """The rows of a JSON list of rows, or of values that span lines. Empty if the lines are neither."""
    text = "\n".join(row.text for row in lines)
    try:
        values = list(_values(text, 0, len(text)))
        if len(values) == 1 and isinstance(items := values[0][2], list) and items and all(map(_is_row, items)):
            values = list(_values(text, 1, len(text) - 1))
    except (ValueError, RecursionError):
        return []
    rows, place, counted = [], 0, 0
    for start, end, _ in values:
        place, counted = place + text.count("\n", counted, start), start
        rows.append(lines[place]._replace(text=text[start:end]))
    return rows


def _values(text: str, start: int, stop: int) -> Iterator[tuple[int, int, Json]]:
    decoder = json.JSONDecoder()
    while (gap := _SPACE.match(text, start)) and (start := gap.end()) < stop:
        value, end = decoder.raw_decode(text, start)
        yield start, end, value
        start = end


def _is_row(item: Json) -> bool:
    return isinstance(item, list) or (isinstance(item, dict) and _PARTS_OF_A_TRACE.isdisjoint(item))


def with_truths(rows: Iterator[Row], truths: Source) -> Iterator[Row]:
    """Each row with the row at the same place in another file."""
    others = iter(truths)
    for row in rows:
        truth = next(others, None)
        if truth is None or truth.fault:
            yield row._replace(fault=f"{truths.files[0]} has no ground truth for it")
        else:
            yield row._replace(truth=truth.text)
    if spare := sum(1 for _ in others):
        warnings.warn(f"{truths.files[0]} has {spare:,} more rows than the logs; are they in step?", stacklevel=1)
