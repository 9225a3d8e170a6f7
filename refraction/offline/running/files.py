"""Output that appears whole or not at all, and the checkpoint from which a run resumes."""

import hashlib
import json
import os
import sys
import tempfile
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from refraction.errors import FileError
from refraction.files.reading import as_file_errors
from refraction.model.values import Json, canonical

CHECKPOINT_VERSION = 1


def check_writable(path: Path) -> None:
    """So that a long run does not fail at its end."""
    with as_file_errors(path, "written"):
        if path.exists() and not path.is_file():
            raise FileError(f"{path}: cannot be written: it is not a plain file")
        tempfile.TemporaryFile(dir=path.parent).close()  # only a real attempt gives the real cause


def write_atomically(path: Path, text: str) -> None:
    """Raises `FileError`."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    with as_file_errors(path, "written"):
        try:
            with draft.open("x", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class Spool:
    """A long output file. It grows under another name, and takes its own when it is complete."""

    def __init__(self, path: Path) -> None:
        check_writable(path)
        self.path = path
        self._partial = path.with_name(f"{path.name}.partial")
        with as_file_errors(path, "written"):
            self._file = self._partial.open("a+b")
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise FileError(f"{path}: another run is writing it") from None
        self._digest = hashlib.sha256()

    def rewind(self, mark: Json = None) -> bool:
        """Go back to a `mark`, or else to the start. False if the file is no longer what it was at that mark."""
        size, digest = mark or (0, hashlib.sha256().hexdigest())
        self._digest = hashlib.sha256()
        with as_file_errors(self.path, "written"):
            self._file.seek(0)
            while block := self._file.read(min(1 << 20, size - self._file.tell())):
                self._digest.update(block)
            if self._digest.hexdigest() != digest:
                return False
            self._file.truncate(size)
        return True

    def write(self, lines: list[str]) -> None:
        data = "".join(f"{line}\n" for line in lines).encode()
        self._digest.update(data)
        with as_file_errors(self.path, "written"):
            self._file.write(data)

    def mark(self) -> Json:
        with as_file_errors(self.path, "written"):
            self._file.flush()
            os.fsync(self._file.fileno())
        return self._file.tell(), self._digest.hexdigest()

    def finish(self) -> None:
        self.mark()
        if sys.platform == "win32":
            self._file.close()  # an open file cannot be renamed there
        with as_file_errors(self.path, "written"):
            self._partial.replace(self.path)

    def discard(self) -> None:
        self.close()
        with suppress(OSError):  # it must not hide the error that ended the run
            self._partial.unlink()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class Checkpoint:
    """It lives in the user's cache, under a digest of everything that decides the run's results."""

    def __init__(self, identity: Json) -> None:
        digest = hashlib.sha256(canonical([metadata.version("refraction-core"), identity]).encode()).hexdigest()
        cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self.path = Path(cache, "refraction", "runs", f"{digest[:32]}.json")

    def load(self) -> Json:
        """None if there is none that can be used."""
        try:
            state = json.loads(self.path.read_bytes())
        except (OSError, ValueError):
            return None
        return state if isinstance(state, dict) and state.get("format_version") == CHECKPOINT_VERSION else None

    def save(self, state: dict[str, Json]) -> None:
        with as_file_errors(self.path, "written"):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds cases from the log
        write_atomically(self.path, json.dumps({"format_version": CHECKPOINT_VERSION, **state}))

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
