"""Runs a job over rows in chunks, on several cores or a cluster, and resumes a run that was interrupted."""

import hashlib
import json
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from refraction.errors import EngineError, FileError
from refraction.files.reading import as_file_errors
from refraction.model.values import Json, canonical
from refraction.offline.jobs import BAD_ROWS, LogJob, Tally
from refraction.offline.logs.rows import LogRow

CHECKPOINT_SECONDS = 2.0
_CHUNK_CHARACTERS = 1 << 20
_FEW_CHUNKS = 4
"""Up to this many are done sooner than worker processes start."""
CHECKPOINT_VERSION = 1
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
Pending: TypeAlias = Callable[[], Tally]
_job: LogJob


class WorkerPool(NamedTuple):
    submit: Callable[[Sequence[LogRow], Mapping[str, int]], Pending]
    window: int
    """How many chunks to keep under way."""


class Observer:
    """Is told how a run is going."""

    def resumed(self, rows: int) -> None:
        pass

    def advanced(self, rows: int) -> None:
        pass

    def bad_row(self, bad_row: Json) -> None:
        pass


@dataclass(frozen=True)
class Runner:
    workers: int = 1
    scheduler: str | None = None
    resume: bool = True
    observer: Observer = Observer()  # noqa: RUF009

    def run(self, job: LogJob, rows: Iterable[LogRow], *, identity: Json = None, output: Path | None = None) -> Tally:
        """Run the job and return its totals. Raises `FileError` if no row can be used.

        `identity` is what changes when the rows do. Without one, an interrupted run starts afresh.
        """
        whole = [type(job).__name__, job.identity(), identity, output and str(output.resolve())]
        progress = _Progress(job, Checkpoint(whole) if identity else None, Spool(output) if output else None)
        try:
            if progress.start(resume=self.resume):
                self.observer.resumed(progress.rows)
            self._work(job, _chunks(islice(rows, progress.rows, None), job.chunk_rows), progress)
            _require_rows(progress.tally)
        except BaseException:
            progress.stop()
            raise
        progress.finish()
        return progress.tally

    def _work(self, job: LogJob, chunks: Iterator[list[LogRow]], progress: "_Progress") -> None:
        head = list(islice(chunks, _FEW_CHUNKS + 1))
        with self._pool(job, few=len(head) <= _FEW_CHUNKS) as pool:
            pending: deque[Pending] = deque()
            for chunk in chain(head, chunks):
                pending.append(pool.submit(chunk, progress.tally.room_left()))
                if len(pending) >= pool.window:
                    self._take(pending.popleft()(), progress)
            while pending:
                self._take(pending.popleft()(), progress)

    def _take(self, done: Tally, progress: "_Progress") -> None:
        progress.add(done)
        for bad_row in done.samples[BAD_ROWS]:
            self.observer.bad_row(bad_row)
        self.observer.advanced(progress.rows)

    def _pool(self, job: LogJob, *, few: bool) -> AbstractContextManager[WorkerPool]:
        if self.scheduler:
            return on_cluster(job, self.scheduler)
        return in_process(job) if few or self.workers == 1 else on_cores(job, self.workers)


class _Progress:
    """The tally, the output file and the checkpoint, kept in step."""

    def __init__(self, job: LogJob, checkpoint: "Checkpoint | None", spool: "Spool | None") -> None:
        self.tally = Tally(job.room)
        self._checkpoint = checkpoint
        self._spool = spool
        self._due = time.monotonic() + CHECKPOINT_SECONDS
        self._is_consistent = True

    @property
    def rows(self) -> int:
        return self.tally.total("rows", "read")

    def start(self, *, resume: bool) -> bool:
        state = self._checkpoint.load() if self._checkpoint and resume else None
        if state and (self._spool is None or self._spool.rewind(state["output"])):
            self.tally.restore(state["tally"])
            return True
        if self._spool:
            self._spool.rewind()
        return False

    def add(self, done: Tally) -> None:
        self._is_consistent = False  # an interrupt in here leaves the last checkpoint standing
        self.tally.merge(done)
        if self._spool:
            self._spool.write(done.lines)
        self._is_consistent = True
        if time.monotonic() >= self._due:
            self._save()

    def stop(self) -> None:
        if self._checkpoint and self.rows > self.tally.total("rows", "bad"):
            if self._is_consistent:
                self._save()
            if self._spool:
                self._spool.close()
            return
        if self._checkpoint:
            self._checkpoint.remove()
        if self._spool:
            self._spool.discard()

    def finish(self) -> None:
        if self._spool:
            self._spool.finish()
            self._spool.close()
        if self._checkpoint:
            self._checkpoint.remove()

    def _save(self) -> None:
        started = time.monotonic()
        if self._checkpoint:
            state = {"tally": self.tally.dump(), "output": self._spool and self._spool.mark()}
            try:
                self._checkpoint.save(state)
            except FileError as error:
                self._checkpoint = None
                warnings.warn(f"this run cannot be resumed: {error}", stacklevel=1)
        # Large cases make a checkpoint slow, and saving should stay a hundredth of the run.
        self._due = started + max(CHECKPOINT_SECONDS, 100 * (time.monotonic() - started))


def _chunks(rows: Iterable[LogRow], most: int) -> Iterator[list[LogRow]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row.text) + len(row.truth or "")
        if len(chunk) >= most or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _require_rows(tally: Tally) -> None:
    if not tally.total("rows", "read"):
        raise FileError("the input has no rows")
    if tally.total("rows", "read") == tally.total("rows", "bad"):
        first = tally.samples[BAD_ROWS][0]
        raise FileError(f"no row can be used. {first['file']}, line {first['line']}: {first['error']}")


# Where chunks are worked on: in this process, on this machine's cores, or on a Dask cluster


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def in_process(job: LogJob) -> Iterator[WorkerPool]:
    yield WorkerPool(lambda rows, room: partial(job.process, rows, room), 1)


@contextmanager
def on_cores(job: LogJob, workers: int) -> Iterator[WorkerPool]:
    # A fork saves each worker half a second of imports, but would copy the locks that another thread holds.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context(method), _start_worker, (job,))
    try:
        yield WorkerPool(lambda rows, room: executor.submit(_process, rows, room).result, 4 * workers)
    except BrokenExecutor:
        raise EngineError("a worker process was ended. Run the same command again to go on from here.") from None
    finally:
        executor.shutdown(cancel_futures=True)


def _start_worker(job: LogJob) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork has the parent's handler
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _process(rows: Sequence[LogRow], room: Mapping[str, int]) -> Tally:
    return _job.process(rows, room)


@contextmanager
def on_cluster(job: LogJob, address: str) -> Iterator[WorkerPool]:
    """Work on a Dask cluster, whose workers need the same version of Refraction.

    The rows travel with the tasks, so workers need no shared disk.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise EngineError('--scheduler needs Dask. Install the extra: pip install ".[dask]"') from None
    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise EngineError(f"there is no Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            # A task, not scattered data: the cluster can make it again when its worker is lost.
            shared = client.submit(pickle.loads, pickle.dumps(job), pure=False)

            def submit(rows: Sequence[LogRow], room: Mapping[str, int]) -> Pending:
                pending: Pending = client.submit(_process_packed, shared, pickle.dumps((rows, room)), pure=False).result
                return pending

            yield WorkerPool(submit, 8 * sum(client.nthreads().values()))
        except (KilledWorker, TimeoutError, ImportError, ConnectionError, CancelledError) as error:
            raise EngineError(f"the cluster at {address} could not finish: {error!r}") from None


def _process_packed(job: LogJob, packed: bytes) -> Tally:
    """Process pickled rows. Dask would search unpickled ones for futures, which is slow."""
    return job.process(*pickle.loads(packed))


# Output that appears whole or not at all, and the checkpoint from which a run resumes


def check_writable(path: Path) -> None:
    """Raise `FileError` now if the path cannot be written, so that a long run does not fail at its end."""
    with as_file_errors(path, "written"):
        if path.exists() and not path.is_file():
            raise FileError(f"{path}: cannot be written: it is not a plain file")
        tempfile.TemporaryFile(dir=path.parent).close()  # only a real attempt gives the real cause


def write_atomically(path: Path, text: str) -> None:
    """Write the whole text, or leave the file as it was. Raises `FileError`."""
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
    """A run's saved progress. It lies in the user's cache, under a digest of all that decides the results."""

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
