"""The audit log: JSON Lines, one versioned row for each decision."""

import json
import os
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeAlias

from refraction.errors import FileError, OptionError
from refraction.files.reading import read_text
from refraction.model.values import Json

FORMAT_VERSION = 1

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
                _append(self._target, line.encode())
            else:
                self._target.write(line)
                self._target.flush()


def read_audit(path: str | os.PathLike[str], kind: str | None = None) -> Iterator[dict[str, Any]]:
    """The rows of a log, or those of one kind. A row that a crash cut short is skipped. Raises `FileError`."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            if not line.strip() or _is_torn(line):
                continue
            row = None
        if not isinstance(row, dict) or not isinstance(row.get("kind"), str) or "format_version" not in row:
            raise FileError(f"{path}, line {number}: is not a row of an audit log")
        if row["format_version"] != FORMAT_VERSION:
            version = row["format_version"]
            raise FileError(
                f"{path}, line {number}: has format version {version!r}, and only {FORMAT_VERSION} is known"
            )
        if kind in (None, row["kind"]):
            yield row


def _is_torn(line: str) -> bool:
    opening = '{"format_version":'
    return line.startswith(opening) or opening.startswith(line)


def _ends_mid_line(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"
    except (OSError, ValueError):
        return False


def _append(path: Path, data: bytes) -> None:
    """One write in append mode, so that the rows of several processes do not interleave."""
    try:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except (OSError, ValueError) as error:
        raise FileError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}") from None
