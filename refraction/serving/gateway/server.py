"""Running the gateway in one process or several, until a signal says to stop."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from refraction.catalog.collector import CatalogWarning
from refraction.errors import OptionError
from refraction.serving import listening
from refraction.serving.gateway.admission import read_upstream
from refraction.serving.gateway.app import Gateway, guard_of
from refraction.serving.gateway.judge import warm_up
from refraction.serving.gateway.metrics import FOLDER_VARIABLE
from refraction.serving.gateway.settings import Settings
from refraction.serving.logs import log_to_stderr
from refraction.serving.upstream import Upstream, is_loopback, shown

_log = logging.getLogger("refraction.gateway")


def serve(settings: Settings, host: str, port: int, workers: int, drain: int) -> None:
    upstream = read_upstream(settings.upstream)
    guard_of(settings)  # a faulty policy or log fails here, once
    Upstream(upstream, [])  # as does a faulty proxy or certificate
    if not settings.token and not is_loopback(host):
        raise OptionError(f"other machines can reach {host}, so it needs a token: set REFRACTION_TOKEN, or --token")
    log_to_stderr(quiet=settings.quiet)
    _allow_many_connections()
    config = listening.configure(
        partial(_build, settings, is_worker=workers > 1),
        factory=True,
        lifespan="on",
        workers=workers,
        timeout_graceful_shutdown=drain,
        timeout_worker_healthcheck=60,
    )
    with listening.bind(host, port, upstream, "--upstream") as bound:
        announce = partial(_log.info, "listening on %s/v1, in front of %s", listening.origin_of(bound), shown(upstream))
        if workers == 1:
            listening.run(uvicorn.Server(config), bound, announce)
            return
        with tempfile.TemporaryDirectory(prefix="refraction-metrics-") as folder:
            os.environ[FOLDER_VARIABLE] = folder
            supervisor = _Supervisor(config, [bound])
            announce()
            supervisor.run()


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        for bound in self.sockets:  # or new clients would wait for workers that no longer accept any
            bound.close()
        super().terminate_all()


def _build(settings: Settings, *, is_worker: bool) -> Gateway:
    log_to_stderr(quiet=settings.quiet)
    # They advise an install, but the gateway itself answers a request for a WebSocket.
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.funcName != "_unsupported_upgrade_warning")
    logging.getLogger("refraction.refine").setLevel(logging.WARNING)  # its scores mean nothing to an operator
    if is_worker and (parent := multiprocessing.parent_process()):
        threading.Thread(target=_stop_after, args=(parent,), daemon=True).start()
    # They quote a client's schemas, and Python would remember each one.
    warnings.simplefilter("ignore", CatalogWarning)
    sys.setswitchinterval(0.001)  # how long a thread that judges can keep the streams waiting
    gateway = Gateway(settings)
    warm_up()
    # One request holds more objects than start a collection by default, and none of what is loaded by now will go.
    gc.freeze()
    gc.set_threshold(10_000, 1, 1)  # or evicted catalogs, which hold cycles, would pile up
    return gateway


def _stop_after(parent: multiprocessing.process.BaseProcess) -> None:
    """A supervisor that is killed outright cannot stop its workers, which would keep the port under the old policy."""
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _allow_many_connections() -> None:
    """A stream takes two, and the usual limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65_536 if hard < 0 else min(hard, 65_536)), hard))
