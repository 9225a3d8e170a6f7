"""Where chunks are worked on: in this process, on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from refraction.errors import EngineError
from refraction.offline.logs.lines import Row
from refraction.offline.running.jobs import Job, Tally

Pending: TypeAlias = Callable[[], Tally]

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_job: Job


class Pool(NamedTuple):
    submit: Callable[[Sequence[Row], Mapping[str, int]], Pending]
    window: int
    """How many chunks to keep under way."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def in_process(job: Job) -> Iterator[Pool]:
    yield Pool(lambda rows, room: partial(job.process, rows, room), 1)


@contextmanager
def on_cores(job: Job, workers: int) -> Iterator[Pool]:
    # A fork saves each worker half a second of imports, but would copy the locks that another thread holds.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context(method), _start_worker, (job,))
    try:
        yield Pool(lambda rows, room: executor.submit(_process, rows, room).result, 4 * workers)
    except BrokenExecutor:
        raise EngineError("a worker process was ended. Run the same command again to go on from here.") from None
    finally:
        executor.shutdown(cancel_futures=True)


def _start_worker(job: Job) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork has the parent's handler
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _process(rows: Sequence[Row], room: Mapping[str, int]) -> Tally:
    return _job.process(rows, room)


@contextmanager
def on_cluster(job: Job, address: str) -> Iterator[Pool]:
    """The rows travel with the tasks, so workers need no shared disk. They need the same version of Refraction."""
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

            def submit(rows: Sequence[Row], room: Mapping[str, int]) -> Pending:
                pending: Pending = client.submit(_process_packed, shared, pickle.dumps((rows, room)), pure=False).result
                return pending

            yield Pool(submit, 8 * sum(client.nthreads().values()))
        except (KilledWorker, TimeoutError, ImportError, ConnectionError, CancelledError) as error:
            raise EngineError(f"the cluster at {address} could not finish: {error!r}") from None


def _process_packed(job: Job, packed: bytes) -> Tally:
    """Packed, or Dask would search every row for futures."""
    return job.process(*pickle.loads(packed))
