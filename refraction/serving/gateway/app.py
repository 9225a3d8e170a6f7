"""The gateway, as an ASGI application."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from refraction.errors import CatalogError, FileError
from refraction.model.policy import DEFAULT_POLICY
from refraction.model.values import Json
from refraction.providers.wire import CHAT, api_at
from refraction.providers.wire.api import Api
from refraction.runtime import AuditLog, Guard
from refraction.runtime.modes import only_observes
from refraction.serving import headers as header_rules
from refraction.serving.asgi import Client, GoneError, Receive, Scope, Send, TooLargeError, read_all
from refraction.serving.gateway import bodies, metrics
from refraction.serving.gateway.admission import Admission, read_upstream
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.exchange import Exchange
from refraction.serving.gateway.judge import Judge
from refraction.serving.gateway.reader import framed
from refraction.serving.gateway.readiness import Readiness
from refraction.serving.gateway.route import OWN_PREFIX, Route
from refraction.serving.gateway.settings import CLIENT_PATIENCE, MAX_BODY_BYTES, MAX_BODY_VALUES, MIB, Settings
from refraction.serving.gateway.tools import ToolCache, Tools, key_of, load_tools
from refraction.serving.gateway.watching import Watch
from refraction.serving.headers import JSON, Headers
from refraction.serving.upstream import Upstream

_THREADS = 64
"""So many costly requests can be at work before a cheap one waits for them."""
_TOO_LARGE = (
    f"The request is past the gateway's limits: {MAX_BODY_BYTES // MIB} MiB, and {MAX_BODY_VALUES:,} JSON values."
)
_log = logging.getLogger("refraction.gateway")


def guard_of(settings: Settings) -> Guard:
    """It counts no repeats and is told no results, so it has no state."""
    audit = None if settings.audit is None else AuditLog(settings.audit, values=settings.audit_values)
    policy = settings.policy or DEFAULT_POLICY
    return Guard(mode=settings.mode, policy=policy, audit=audit, max_repeats=None, context=settings.context)


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._guard = guard_of(settings)
        self._only_observes = only_observes(self._guard.mode, self._guard.policy)
        self._upstream = Upstream(read_upstream(settings.upstream), [], settings.timeout)
        self._admission = Admission(settings, self._upstream.url)
        self._readiness = Readiness(self._upstream)
        self._metrics = metrics.Metrics()
        self._tools = ToolCache()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        client, path = Client(receive, send, CLIENT_PATIENCE), scope["path"]
        if path in ("/healthz", "/readyz"):
            is_well = path == "/healthz" or await self._readiness.check()
            text = b'{"status":"ok"}' if is_well else b'{"status":"the upstream does not answer"}'
            await client.answer(200 if is_well else 503, text, JSON)
            return
        shape = api_at(path) or (
            api_at("/messages") if header_rules.get(scope["headers"], b"anthropic-version") else None
        )
        api = api_at(path) if scope["method"] == "POST" else None
        route = Route(self._upstream, client, scope["method"], self._upstream.url, [], api)
        try:
            route.headers = self._admission.headers(scope["headers"])
            if path == "/metrics":
                text = await asyncio.to_thread(self._metrics.text)
                await client.answer(200, text, [(b"content-type", metrics.CONTENT_TYPE)])
                return
            route.url = self._admission.url(scope["raw_path"], scope["query_string"])
            if not await client.attend(self._relay(route, scope["headers"])):
                raise GoneError
            if client.is_streaming:
                await client.end(route.last_bytes)
        except GoneError:
            route.status = route.status if route.status == "observed" or client.is_answered else "cancelled"
        except Exception as error:
            await _refuse(route, shape or CHAT, error)
        self._metrics.requests.labels(api.provider.name if api else "other", route.status).inc()

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._upstream.close()
        await send({"type": "lifespan.shutdown.complete"})

    async def _relay(self, route: Route, sent: Headers) -> None:
        framing = [header for header in sent if header[0] in (b"content-encoding", b"content-length")]
        if route.api is None:
            has_body = framing or header_rules.get(sent, b"transfer-encoding")
            await _pass(route, route.client.chunks() if has_body else await read_all(route.client.chunks(), 0), framing)
            return
        if int(header_rules.get(sent, b"content-length") or 0) > MAX_BODY_BYTES:
            raise TooLargeError
        body = raw = await read_all(route.client.chunks(), MAX_BODY_BYTES)
        started, api = time.perf_counter(), route.api
        try:
            if coding := header_rules.get(sent, b"content-encoding"):
                body = await asyncio.to_thread(bodies.decompressed, raw, coding)
            request = await bodies.sized(len(body), lambda: bodies.read_object(body))
            if request is None and body:  # the upstream may read what we cannot
                raise RefusalError(400, "The request's body is no JSON object.")
            judge = await self._judge_of(route, api, request or {}, len(body))
        except (RefusalError, TooLargeError):
            if not self._only_observes:
                raise
            route.status, judge = "unchecked", None
        if judge is None:
            await _pass(route, raw, framing)
            return
        reading = time.perf_counter() - started
        exchange = (
            Watch(route, judge, request, self._metrics)
            if self._only_observes
            else Exchange(route, judge, request, self._settings.retries, self._metrics)
        )
        try:
            await exchange.run(body)
        finally:
            self._metrics.added.observe(reading + exchange.seconds)

    async def _judge_of(self, route: Route, api: Api, request: Json, size: int) -> Judge | None:
        if not (specs := api.tools(request)):
            return None
        wishes = api.wishes(request)
        if wishes.is_deferred:
            self._unchecked(route, "its reply is fetched later, with `background`")
            return None
        try:
            tools = await self._tools_of(specs, size)
        except (CatalogError, ValueError):
            self._unchecked(route, "its list of tools cannot be loaded")
            return None
        if tools.unread:
            self._metrics.unread_tools.inc()
            route.notes.append((OWN_PREFIX + b"unchecked-tools", b"%d" % len(tools.unread)))
        name = f"gateway-{secrets.token_hex(6)}"
        route.notes.append((OWN_PREFIX + b"id", name.encode()))
        return Judge(self._guard, api, tools, wishes, name)

    async def _tools_of(self, specs: list[Json], size: int) -> Tools:
        key = await bodies.sized(size, lambda: key_of(specs))
        if (tools := self._tools.get(key)) is None:
            self._tools.put(key, tools := await asyncio.to_thread(load_tools, specs))
        return tools

    def _unchecked(self, route: Route, cause: str) -> None:
        """The request passes, unless the policy forbids something."""
        policy, mode = self._guard.policy, self._guard.mode
        withholds = any(one.withheld or one.withheld_parameters for one in policy.tools.values())
        passes = self._only_observes or not (policy.rules or policy.ordering or withholds)
        _log.warning("a request was %s, because %s", "not checked" if passes else "refused", cause)
        if self._guard.audit:
            with suppress(FileError):
                self._guard.audit.write("unchecked", conversation=None, mode=mode, allowed=passes)
        if not passes:
            raise RefusalError(400, f"The gateway's policy cannot be held for this request, because {cause}.")
        route.status = "unchecked"


async def _pass(route: Route, body: bytes | AsyncIterator[bytes], framing: Headers) -> None:
    async with route.open(body, framing) as response:
        answer = await route.pass_on(response)
    if answer is not None:
        await route.answer(response.status_code, answer, route.headers_of(response))


async def _refuse(route: Route, api: Api, error: Exception) -> None:
    if isinstance(error, RefusalError):
        status, text = error.status, str(error)
    elif isinstance(error, TooLargeError):
        status, text = 413, _TOO_LARGE
    elif isinstance(error, TimeoutError):
        status, text = 408, f"The request's body paused for more than {CLIENT_PATIENCE} seconds."
    else:
        status, text = 500, "The gateway failed. The fault is not in the request."
    _log.log(
        logging.WARNING if status >= 500 else logging.INFO,
        "%d: %s",
        status,
        text,
        exc_info=error if status == 500 else None,
    )
    route.status, body = "error" if status >= 500 else "refused", api.error(status, text)
    if not route.client.is_streaming:
        await route.answer(status, bodies.dump(body), [*JSON, *route.notes])
    elif route.api:  # any other stream is left unfinished, which tells its client as much
        await route.client.end(framed(api, api.stream().failure(body)))
