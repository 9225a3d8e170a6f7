"""The gateway as an ASGI application, and the server that runs it in one process or several."""

import asyncio
import gc
import inspect
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

import httpx2
import uvicorn
from uvicorn.supervisors import Multiprocess

from refraction.api.request import as_policy
from refraction.catalog.collector import CatalogWarning
from refraction.errors import OptionError
from refraction.files.imports import import_checks
from refraction.messages.api import Api
from refraction.messages.providers import PROVIDERS
from refraction.messages.providers.openai_chat import CHAT
from refraction.model.policy import DEFAULT_POLICY, Mode
from refraction.runtime import AuditLog, Guard
from refraction.runtime.audit import trace_fault
from refraction.serving.context import ContextFile, open_to_objections
from refraction.serving.gateway.exchange import JudgedExchange, ObservedExchange, StoredReplies
from refraction.serving.gateway.judge import ReplyJudge, SharedState, warm_up
from refraction.serving.gateway.monitoring import (
    METRICS_CONTENT_TYPE,
    METRICS_FOLDER_VARIABLE,
    READY,
    Metrics,
    Readiness,
)
from refraction.serving.gateway.requests import Gatekeeper, RequestReader, read_upstream, restored_body
from refraction.serving.gateway.route import Route, carries_no_call, is_listed, normalised
from refraction.serving.gateway.unchecked import PolicyCoverage, UncheckedCause, UncheckedTraffic
from refraction.serving.gateway.wire import (
    CLIENT_TIMEOUT,
    MAX_BODY_BYTES,
    MAX_BODY_VALUES,
    MIB,
    RefusalError,
    dump,
    framing_of,
)
from refraction.serving.http import (
    JSON_HEADERS,
    Client,
    GoneError,
    Headers,
    Receive,
    Scope,
    Send,
    TooLargeError,
    get_header,
    is_loopback,
    read_all,
)
from refraction.serving.logs import log_to_stderr
from refraction.serving.network import Upstream, bind, origin_of, run_server, server_config, shown

_APIS = [provider for provider in PROVIDERS.values() if isinstance(provider, Api)]
_THREADS = 64
"""So many costly requests can be at work before a cheap one waits for them."""
_TOO_LARGE = (
    f"The request is past the gateway's limits: {MAX_BODY_BYTES // MIB} MiB, and {MAX_BODY_VALUES:,} JSON values."
)
_log = logging.getLogger("refraction.gateway")


@dataclass(frozen=True, kw_only=True)
class GatewaySettings:
    """What a gateway is started with. It is plain data, so that each worker can build its own gateway."""

    upstream: str = field(repr=False)
    mode: Mode = "repair"
    policy: str | None = None
    checks: tuple[str, ...] = ()
    """Each as `module:name`."""
    context: ContextFile = field(default_factory=ContextFile)
    ledger: str | None = field(default=None, repr=False)
    retries: int = 2
    timeout: float = 600
    audit: str | None = None
    audit_values: bool = False
    token: str | None = field(default=None, repr=False)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()
    """Those that may pass unjudged under any policy."""
    quiet: bool = False


def guard_of(settings: GatewaySettings) -> Guard:
    """Build the guard. It keeps nothing but its ledger, since each request brings its own history."""
    audit = None if settings.audit is None else AuditLog(settings.audit, values=settings.audit_values)
    checks = import_checks(settings.checks)
    if any(map(inspect.iscoroutinefunction, checks)):
        raise OptionError("--check takes no async function, since the gateway runs each check in a thread")
    policy = open_to_objections(as_policy(settings.policy or DEFAULT_POLICY).model_copy(update={"checks": checks}))
    return Guard(mode=settings.mode, policy=policy, audit=audit, max_repeats=None, ledger=settings.ledger)


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._upstream = Upstream(read_upstream(settings.upstream), [], settings.timeout)
        self._gatekeeper = Gatekeeper(self._upstream.url, settings.token, settings.hosts, settings.origins)
        self._metrics = Metrics()
        guard = guard_of(settings)
        self._readiness = Readiness(self._upstream, guard.audit)
        coverage = PolicyCoverage(guard.policy, guard.mode, has_checks=bool(settings.checks))
        unchecked = UncheckedTraffic(guard, coverage, self._metrics)
        self._shared = SharedState(guard, settings.context, coverage, unchecked, bool(settings.ledger))
        self._stored = StoredReplies()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
            return
        client, path = Client(receive, send, CLIENT_TIMEOUT), scope["path"]
        if path in ("/healthz", "/readyz"):
            health = READY if path == "/healthz" else await self._readiness.check()
            await client.answer(200 if health == READY else 503, dump({"status": health}), JSON_HEADERS)
            return
        api = _api_at(path) if scope["method"] == "POST" else None
        route = Route(self._upstream, client, scope["method"], path, self._upstream.url, [], api)
        if api:
            route.framing = framing_of(api.stream_format(path, scope["query_string"].decode("latin-1")))
        try:
            route.headers, query = self._gatekeeper.admitted(scope["headers"], scope["query_string"])
            if path == "/metrics":
                text = await asyncio.to_thread(self._metrics.text)
                await client.answer(200, text, [(b"content-type", METRICS_CONTENT_TYPE)])
                return
            route.url = self._gatekeeper.url(scope["raw_path"], query)
            if not await client.run_while_connected(self._relay(route, scope["headers"])):
                raise GoneError
            if client.is_streaming:
                await route.end(route.last_bytes)
        except GoneError:
            route.status = route.status if route.status == "observed" or client.is_answered else "cancelled"
        except Exception as error:
            names = [name for name, _ in scope["headers"]]
            await _refuse(route, api or next((one for one in _APIS if one.is_own_client(path, names)), CHAT), error)
        self._metrics.requests.labels(api.name if api else "other", route.status).inc()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._upstream.close()
        await send({"type": "lifespan.shutdown.complete"})

    async def _relay(self, route: Route, sent: Headers) -> None:
        if route.api is None:
            if (get_header(sent, b"upgrade") or b"").lower() == b"websocket":  # on this status, Codex uses HTTP
                raise RefusalError(426, "The gateway does not speak WebSocket. Send the request over HTTP.")
            if not carries_no_call(route.method, route.path):
                is_exempt = is_listed(route.method, route.path, self._settings.routes)
                await self._shared.unchecked.admit(route, UncheckedCause.ROUTE, is_exempt=is_exempt)
            framing = [header for header in sent if header[0] in (b"content-encoding", b"content-length")]
            chunks, has_body = route.client.chunks(), framing or get_header(sent, b"transfer-encoding")
            body = chunks if has_body else await read_all(chunks, 0)
            path = normalised(route.path)
            if has_body and (api := next((one for one in _APIS if path.endswith(one.history_routes)), None)):
                body, framing = await restored_body(api, await read_all(chunks, MAX_BODY_BYTES), framing)
            async with route.open(body, framing) as response:
                await route.pass_on(response)
            return
        intake = RequestReader(route, route.api, self._shared)
        framing = await intake.receive(sent)
        async with AsyncExitStack() as opened:
            response = await opened.enter_async_context(route.open(intake.sending(), framing))
            await intake.read()
            if response.is_success:  # otherwise the upstream's own complaint is the better one
                intake.raise_if_unreadable()
            if intake.judge:
                await self._judge_response(route, intake, intake.judge, response, opened.pop_all())
                return
            answer = await route.pass_on(response)
        if answer is not None:
            await route.answer(response.status_code, answer, route.headers_of(response))

    async def _judge_response(
        self, route: Route, intake: RequestReader, judge: ReplyJudge, response: httpx2.Response, opened: AsyncExitStack
    ) -> None:
        if judge.tools.unread:
            self._metrics.unread_tools.inc()
        sent = intake.request
        if response.status_code == 400 and judge.options.is_stored and not intake.only_observes:
            async with opened:
                sent, response = await self._stored.resent(route, sent, judge.options.previous, response, opened)
                opened = opened.pop_all()
        if intake.only_observes or judge.has_nothing_to_check:
            await ObservedExchange(route, judge, intake.request, self._metrics).run(response, opened)
            return
        exchange = JudgedExchange(
            route, judge, sent, intake.request, self._settings.retries, self._metrics, self._stored
        )
        try:
            await exchange.run(response, opened)
        finally:
            self._metrics.added.observe(intake.seconds + exchange.seconds)


def _api_at(path: str) -> Api | None:
    """The API that a path belongs to. The match is lenient, so that no path that the upstream takes is missed."""
    route = normalised(path)
    return next((api for api in _APIS if route.endswith(api.route)), None)


async def _refuse(route: Route, api: Api, error: Exception) -> None:
    if isinstance(error, RefusalError):
        status, text = error.status, str(error)
    elif isinstance(error, TooLargeError):
        status, text = 413, _TOO_LARGE
    elif isinstance(error, TimeoutError):
        status, text = 408, f"The request's body paused for more than {CLIENT_TIMEOUT} seconds."
    else:
        status, text = 500, "The gateway failed. The fault is not in the request."
    fault = f" {trace_fault(error)}" if status == 500 else ""
    _log.log(logging.WARNING if status >= 500 else logging.INFO, "%d: %s%s", status, text, fault)
    route.status, body = "error" if status >= 500 else "refused", api.error(status, text)
    if not route.client.is_streaming:
        await route.answer(status, dump(body), [*JSON_HEADERS, *route.notes])
    elif route.api:  # any other stream is left unfinished, which tells its client as much
        await route.end(route.framing.framed(api.stream().failure(body)))


def serve(settings: GatewaySettings, host: str, port: int, workers: int, drain: int) -> None:
    """Run the gateway until a signal says to stop."""
    upstream = read_upstream(settings.upstream)
    guard_of(settings)  # a faulty policy or log fails here, once
    Upstream(upstream, [])  # as does a faulty proxy or certificate
    if not settings.token and not is_loopback(host):
        raise OptionError(f"other machines can reach {host}, so it needs a token: set REFRACTION_TOKEN, or --token")
    log_to_stderr(quiet=settings.quiet)
    _allow_many_connections()
    config = server_config(
        partial(_build, settings, is_worker=workers > 1),
        factory=True,
        lifespan="on",
        workers=workers,
        timeout_graceful_shutdown=drain,
        timeout_worker_healthcheck=60,
    )
    with bind(host, port, upstream, "--upstream") as bound:
        announce = partial(_log.info, "listening on %s/v1, in front of %s", origin_of(bound), shown(upstream))
        if workers == 1:
            run_server(uvicorn.Server(config), bound, announce)
            return
        with tempfile.TemporaryDirectory(prefix="refraction-metrics-") as folder:
            os.environ[METRICS_FOLDER_VARIABLE] = folder
            supervisor = _Supervisor(config, [bound])
            announce()
            supervisor.run()


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        for bound in self.sockets:  # or new clients would wait for workers that no longer accept any
            bound.close()
        super().terminate_all()


def _build(settings: GatewaySettings, *, is_worker: bool) -> Gateway:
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
    """Stop this worker when its supervisor dies, or it would keep serving the port under the old policy."""
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024. Each stream takes two."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65_536 if hard < 0 else min(hard, 65_536)), hard))
