"""The rows of log files, as a stream."""

import csv
import gzip
import io
import json
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from refraction.errors import FileError
from refraction.files.reading import as_file_errors, file_error
from refraction.model.values import Json
from refraction.offline.logs.forms import HOLDERS, form_of
from refraction.offline.logs.scanning import MAX_ROW, Found, Scanner, bad_byte

_GZIP = b"\x1f\x8b"
_MAX_HEADER = 1 << 14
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
    is_joined: bool = False
    """Whether it is a conversation that was put together from several rows of a log."""


class Source:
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

    def __iter__(self) -> Iterator[Row]:
        return (Row(file, found.line, found.text, fault=found.fault) for file, found in self.scanned())

    def scanned(self) -> Iterator[tuple[str, Found]]:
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


def _rows(text: IO[str]) -> Iterable[Found]:
    try:
        head = text.readline(_MAX_HEADER)
    except (EOFError, zlib.error, UnicodeError) as error:
        return [Found(1, "", fault=f"the rest of the file cannot be read: {error}")]
    for delimiter in ",;\t" if head[:1] not in "{[" else ():
        names = [name.strip() for name in next(csv.reader([head], delimiter=delimiter, skipinitialspace=True))]
        if form_of(dict.fromkeys(names, "")):
            return _table_rows(text, names, delimiter)
    return Scanner(text, head, _is_row, HOLDERS)


def _table_rows(text: IO[str], names: list[str], delimiter: str) -> Iterator[Found]:
    """Of a CSV file whose columns are those of a known form."""
    csv.field_size_limit(max(MAX_ROW, csv.field_size_limit()))
    table, line = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True), 2
    try:
        for cells in table:
            if fault := bad_byte("".join(cells)):
                yield Found(line, "", fault=fault)
            elif len(cells) == len(names) and any(cells):
                yield Found(line, "", {name: cell or None for name, cell in zip(names, cells, strict=True)})
            elif any(map(str.strip, cells)):
                yield Found(line, "", fault=f"has {len(cells)} cells, and the header has {len(names)}")
            line = table.line_num + 2
    except (csv.Error, EOFError, zlib.error, UnicodeError) as error:
        yield Found(line, "", fault=f"the rest of the file cannot be read: {error}")


def _is_row(item: Json) -> bool:
    if isinstance(item, dict):
        return _PARTS_OF_A_TRACE.isdisjoint(item) or form_of(item) is not None
    return isinstance(item, list)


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
