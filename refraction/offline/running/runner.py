"""The loop that feeds a job its rows."""

import time
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from refraction.errors import FileError
from refraction.model.values import Json
from refraction.offline.logs.lines import Row
from refraction.offline.running import pools
from refraction.offline.running.files import Checkpoint, Spool
from refraction.offline.running.jobs import BAD_ROWS, Job, Tally

CHECKPOINT_SECONDS = 2.0
_CHUNK_CHARACTERS = 1 << 20
_FEW_CHUNKS = 4
"""Up to this many are done sooner than worker processes start."""


class Observer:
    """Told how a run is going."""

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

    def run(self, job: Job, rows: Iterable[Row], *, identity: Json = None, output: Path | None = None) -> Tally:
        """`identity` is what changes when the rows do. Without one, an interrupted run starts afresh.

        Raises `FileError` if no row can be used.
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

    def _work(self, job: Job, chunks: Iterator[list[Row]], progress: "_Progress") -> None:
        head = list(islice(chunks, _FEW_CHUNKS + 1))
        with self._pool(job, few=len(head) <= _FEW_CHUNKS) as pool:
            pending: deque[pools.Pending] = deque()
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

    def _pool(self, job: Job, *, few: bool) -> AbstractContextManager[pools.Pool]:
        if self.scheduler:
            return pools.on_cluster(job, self.scheduler)
        return pools.in_process(job) if few or self.workers == 1 else pools.on_cores(job, self.workers)


class _Progress:
    """The tally, the output file and the checkpoint, kept in step."""

    def __init__(self, job: Job, checkpoint: Checkpoint | None, spool: Spool | None) -> None:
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


def _chunks(rows: Iterable[Row], most: int) -> Iterator[list[Row]]:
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
