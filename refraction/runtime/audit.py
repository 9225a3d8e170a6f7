"""The audit log: JSON Lines, one versioned row for each decision."""

import json
import os
import stat
import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeAlias

from refraction.errors import FileError, OptionError
from refraction.files.reading import file_error, read_text
from refraction.model.values import Json

FORMAT_VERSION = 1

_OPENING = '{"format_version":'
_IN_EVERY_ROW = {"format_version", "kind", "time", "redacted"}
_MAX_WRITES = 5

AuditTarget: TypeAlias = "AuditLog | str | os.PathLike[str] | IO[str]"


class AuditLog:
    """Appends rows to a file or a text stream. Threads may share one log, and processes one file.

    A file is opened for each row, so it can be rotated at any time and there is nothing to close. `values` tells
    whoever builds a row whether it may hold argument values; `refraction.runtime.rows.describe` honours it.
    """

    def __init__(self, target: str | os.PathLike[str] | IO[str], *, values: bool = False) -> None:
        if not isinstance(values, bool):
            raise OptionError(f"values must be true or false, not {values!r}")
        self.values = values
        self._lock = threading.Lock()
        self._refused = 0
        """The length of the last row, if the file did not take it."""
        self._target: Path | IO[str]
        if isinstance(target, str | os.PathLike):
            self._target = Path(target).expanduser().absolute()
            _append(self._target, b"\n" if _ends_mid_line(self._target) else b"")  # a bad path fails now
        elif callable(getattr(target, "write", None)):
            self._target = target
        else:
            raise OptionError(f"audit must be a path, a text stream or an AuditLog, not {type(target).__name__}")

    @classmethod
    def of(cls, target: AuditTarget) -> "AuditLog":
        """The log itself, or a redacting log on a path or a stream."""
        return target if isinstance(target, AuditLog) else cls(target)

    def write(self, kind: str, /, **fields: Json) -> None:
        """Append one row, with its version, kind and time. The fields are written as given. Raises `FileError`."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        row = {"format_version": FORMAT_VERSION, "kind": kind, "time": time, "redacted": not self.values, **fields}
        line = json.dumps(row, separators=(",", ":"), default=str) + "\n"
        with self._lock:
            if isinstance(self._target, Path):
                self._refused = len(line)
                _append_line(self._target, line.encode())
                self._refused = 0
            else:
                try:
                    self._target.write(line)
                    self._target.flush()
                except (OSError, ValueError) as error:  # the latter if it is closed
                    raise file_error("the audit stream", "written", error) from error

    def is_writable(self) -> bool:
        """False while the file that refused the last row has no room for a blank line of that length."""
        with self._lock, suppress(FileError):
            if self._refused and isinstance(self._target, Path):
                _append(self._target, b" " * self._refused + b"\n")
                self._refused = 0
        return not self._refused


def conversation_field(conversation: Hashable) -> str | int | None:
    """Return a conversation's id as a row holds it."""
    return conversation if isinstance(conversation, str | int | None) else str(conversation)


def read_audit(path: str | os.PathLike[str], kind: str | None = None) -> Iterator[dict[str, Any]]:
    """The rows of a log, or those of one kind. A row that a crash cut short is skipped. Raises `FileError`."""
    for number, row in _values(read_text(path)):
        if not isinstance(row, dict) or not isinstance(row.get("kind"), str) or "format_version" not in row:
            raise FileError(f"{path}, line {number}: is not a row of an audit log")
        if row["format_version"] != FORMAT_VERSION:
            version = row["format_version"]
            raise FileError(
                f"{path}, line {number}: has format version {version!r}, and only {FORMAT_VERSION} is known"
            )
        if kind in (None, row["kind"]):
            yield row


def _values(text: str) -> Iterator[tuple[int, Json]]:
    """Each with the number of its line. A line that is neither JSON nor torn gives None."""
    salvaged: Counter[str] = Counter()
    for number, line in enumerate(text.split("\n"), 1):
        if salvaged[line]:  # its writer saw that it had run into a torn line, and wrote it again
            salvaged[line] -= 1
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError):
            for row, start, end in _whole_rows(line):
                if start > 0 and end == len(line):
                    salvaged[line[start:]] += 1
                yield number, row
            if line.strip() and _OPENING not in line and not _OPENING.startswith(line):
                yield number, None


def _whole_rows(line: str) -> Iterator[tuple[Json, int, int]]:
    """The rows in a line that several writes ran into, each with where it starts and ends."""
    start = 0
    while (start := line.find(_OPENING, start)) >= 0:
        try:
            row, end = json.JSONDecoder().raw_decode(line, start)
        except (ValueError, RecursionError):
            start += 1
            continue
        # A torn row's values may hold rows too, but a comma or a closing bracket follows those.
        if row.keys() >= _IN_EVERY_ROW and not line.startswith((",", "]", "}"), end):
            yield row, start, end
        start = end


def _ends_mid_line(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"
    except (OSError, ValueError):
        return False


def _append_line(path: Path, line: bytes) -> None:
    """Write it again if it ran into a torn line. A look beforehand could be overtaken by the writer that tears."""
    for _ in range(_MAX_WRITES):
        if _append(path, line):
            return
    raise FileError(f"{path}: cannot be written: another writer keeps leaving its lines unfinished")


def _append(path: Path, data: bytes) -> bool:
    """One write in append mode, so that the rows of several processes do not interleave.

    False if it is known to have landed in the middle of a line.
    """
    try:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            written = os.fstat(file.fileno())
            return not stat.S_ISREG(written.st_mode) or _starts_line(path, written, file.raw.tell() - len(data))
    except (OSError, ValueError) as error:
        raise file_error(path, "written", error) from error


def _starts_line(path: Path, written: os.stat_result, offset: int) -> bool:
    if offset <= 0:
        return True
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(offset - 1)
            was_rotated = not os.path.samestat(written, os.fstat(file.fileno()))
            return was_rotated or file.read(1) in (b"\n", b"")
    except OSError:  # a log may be open only to writing
        return True
