"""The gateway, as an ASGI application."""

import asyncio
import inspect
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import httpx2

from refraction.api.request import as_policy
from refraction.errors import OptionError
from refraction.files.imports import import_checks
from refraction.messages.api import Api
from refraction.messages.providers import PROVIDERS
from refraction.messages.providers.openai_chat import CHAT
from refraction.model.policy import DEFAULT_POLICY
from refraction.runtime import AuditLog, Guard
from refraction.runtime.reporting import trace_fault
from refraction.serving import headers as header_rules
from refraction.serving.asgi import Client, GoneError, Receive, Scope, Send, TooLargeError, read_all
from refraction.serving.gateway import bodies, metrics, side_routes
from refraction.serving.gateway.admission import Admission, read_upstream
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.coverage import Coverage
from refraction.serving.gateway.exchange import Exchange
from refraction.serving.gateway.framing import framing_of
from refraction.serving.gateway.intake import Intake, restored_body
from refraction.serving.gateway.judge import Bench, Judge
from refraction.serving.gateway.readiness import OK, Readiness
from refraction.serving.gateway.route import Route
from refraction.serving.gateway.settings import CLIENT_PATIENCE, MAX_BODY_BYTES, MAX_BODY_VALUES, MIB, Settings
from refraction.serving.gateway.stored import StoredReplies
from refraction.serving.gateway.unchecked import Cause, Unchecked
from refraction.serving.gateway.watching import Watch
from refraction.serving.headers import JSON, Headers
from refraction.serving.objections import open_to_objections
from refraction.serving.upstream import Upstream

_APIS = [provider for provider in PROVIDERS.values() if isinstance(provider, Api)]
_THREADS = 64
"""So many costly requests can be at work before a cheap one waits for them."""
_TOO_LARGE = (
    f"The request is past the gateway's limits: {MAX_BODY_BYTES // MIB} MiB, and {MAX_BODY_VALUES:,} JSON values."
)
_log = logging.getLogger("refraction.gateway")


def guard_of(settings: Settings) -> Guard:
    """Each request brings its own history, so all its state is in its ledger."""
    audit = None if settings.audit is None else AuditLog(settings.audit, values=settings.audit_values)
    checks = import_checks(settings.checks)
    if any(map(inspect.iscoroutinefunction, checks)):
        raise OptionError("--check takes no async function, since the gateway runs each check in a thread")
    policy = open_to_objections(as_policy(settings.policy or DEFAULT_POLICY).model_copy(update={"checks": checks}))
    return Guard(mode=settings.mode, policy=policy, audit=audit, max_repeats=None, ledger=settings.ledger)


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._upstream = Upstream(read_upstream(settings.upstream), [], settings.timeout)
        self._admission = Admission(settings, self._upstream.url)
        self._metrics = metrics.Metrics()
        guard = guard_of(settings)
        self._readiness = Readiness(self._upstream, guard.audit)
        coverage = Coverage(guard.policy, guard.mode, has_checks=bool(settings.checks))
        unchecked = Unchecked(guard, coverage, self._metrics)
        self._bench = Bench(guard, settings.context, coverage, unchecked, bool(settings.ledger), StoredReplies())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        client, path = Client(receive, send, CLIENT_PATIENCE), scope["path"]
        if path in ("/healthz", "/readyz"):
            health = OK if path == "/healthz" else await self._readiness.check()
            await client.answer(200 if health == OK else 503, bodies.dump({"status": health}), JSON)
            return
        api = _api_at(path) if scope["method"] == "POST" else None
        route = Route(self._upstream, client, scope["method"], path, self._upstream.url, [], api)
        if api:
            route.framing = framing_of(api.stream_format(path, scope["query_string"].decode("latin-1")))
        try:
            route.headers, query = self._admission.admitted(scope["headers"], scope["query_string"])
            if path == "/metrics":
                text = await asyncio.to_thread(self._metrics.text)
                await client.answer(200, text, [(b"content-type", metrics.CONTENT_TYPE)])
                return
            route.url = self._admission.url(scope["raw_path"], query)
            if not await client.attend(self._relay(route, scope["headers"])):
                raise GoneError
            if client.is_streaming:
                await route.end(route.last_bytes)
        except GoneError:
            route.status = route.status if route.status == "observed" or client.is_answered else "cancelled"
        except Exception as error:
            names = [name for name, _ in scope["headers"]]
            await _refuse(route, api or next((one for one in _APIS if one.is_own_client(path, names)), CHAT), error)
        self._metrics.requests.labels(api.name if api else "other", route.status).inc()

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._upstream.close()
        await send({"type": "lifespan.shutdown.complete"})

    async def _relay(self, route: Route, sent: Headers) -> None:
        if route.api is None:
            if (header_rules.get(sent, b"upgrade") or b"").lower() == b"websocket":  # on this status, Codex uses HTTP
                raise RefusalError(426, "The gateway does not speak WebSocket. Send the request over HTTP.")
            if not side_routes.carries_no_call(route.method, route.path):
                is_exempt = side_routes.is_listed(route.method, route.path, self._settings.routes)
                await self._bench.unchecked.admit(route, Cause.ROUTE, is_exempt=is_exempt)
            framing = [header for header in sent if header[0] in (b"content-encoding", b"content-length")]
            chunks, has_body = route.client.chunks(), framing or header_rules.get(sent, b"transfer-encoding")
            body = chunks if has_body else await read_all(chunks, 0)
            path = side_routes.normalised(route.path)
            if has_body and (api := next((one for one in _APIS if path.endswith(one.history_routes)), None)):
                body, framing = await restored_body(api, await read_all(chunks, MAX_BODY_BYTES), framing)
            async with route.open(body, framing) as response:
                await route.pass_on(response)
            return
        intake = Intake(route, route.api, self._bench)
        framing = await intake.receive(sent)
        async with AsyncExitStack() as opened:
            response = await opened.enter_async_context(route.open(intake.sending(), framing))
            await intake.read()
            if response.is_success:  # otherwise the upstream's own complaint is the better one
                intake.refuse_if_unfit()
            if intake.judge:
                await self._judged(route, intake, intake.judge, response, opened.pop_all())
                return
            answer = await route.pass_on(response)
        if answer is not None:
            await route.answer(response.status_code, answer, route.headers_of(response))

    async def _judged(
        self, route: Route, intake: Intake, judge: Judge, response: httpx2.Response, opened: AsyncExitStack
    ) -> None:
        if judge.tools.unread:
            self._metrics.unread_tools.inc()
        sent = intake.request
        if response.status_code == 400 and judge.options.is_stored and not intake.only_observes:
            async with opened:
                sent, response = await self._bench.stored.resent(route, sent, judge.options.previous, response, opened)
                opened = opened.pop_all()
        if intake.only_observes or judge.is_idle:
            await Watch(route, judge, intake.request, self._metrics).run(response, opened)
            return
        exchange = Exchange(route, judge, sent, intake.request, self._settings.retries, self._metrics)
        try:
            await exchange.run(response, opened)
        finally:
            self._metrics.added.observe(intake.seconds + exchange.seconds)


def _api_at(path: str) -> Api | None:
    """Lenient, since a path that the upstream would take must not get past the gateway."""
    route = side_routes.normalised(path)
    return next((api for api in _APIS if route.endswith(api.route)), None)


async def _refuse(route: Route, api: Api, error: Exception) -> None:
    if isinstance(error, RefusalError):
        status, text = error.status, str(error)
    elif isinstance(error, TooLargeError):
        status, text = 413, _TOO_LARGE
    elif isinstance(error, TimeoutError):
        status, text = 408, f"The request's body paused for more than {CLIENT_PATIENCE} seconds."
    else:
        status, text = 500, "The gateway failed. The fault is not in the request."
    fault = f" {trace_fault(error)}" if status == 500 else ""
    _log.log(logging.WARNING if status >= 500 else logging.INFO, "%d: %s%s", status, text, fault)
    route.status, body = "error" if status >= 500 else "refused", api.error(status, text)
    if not route.client.is_streaming:
        await route.answer(status, bodies.dump(body), [*JSON, *route.notes])
    elif route.api:  # any other stream is left unfinished, which tells its client as much
        await route.end(route.framing.framed(api.stream().failure(body)))
