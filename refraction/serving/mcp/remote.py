"""An MCP server at a URL: the protocol's HTTP headers, the connection, and a bridge for hosts that only speak stdio."""

import asyncio
import base64
import contextlib
import hashlib
import logging
import queue
import re
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2

from refraction.messages.fields import as_object
from refraction.model.values import Json
from refraction.serving.http import Headers, end_to_end, event_field, get_header, read_events, with_headers
from refraction.serving.mcp import raw_json
from refraction.serving.mcp.listing import read_page
from refraction.serving.mcp.messages import (
    VERSION_KEY,
    Message,
    Packet,
    RequestId,
    error_reply,
    read_message,
    read_packet,
)
from refraction.serving.network import UnreachableError, Upstream, is_stream, read_url, shown

SESSION = b"mcp-session-id"

_MIRROR_PREFIXES = (b"mcp-method", b"mcp-name", b"mcp-param-")
_PER_REQUEST = (
    *_MIRROR_PREFIXES,
    *(b"accept", b"content-", b"cache-control", b"last-event-id", b"x-request-id", b"x-correlation-id"),
    *(b"traceparent", b"tracestate", b"baggage", b"sentry-trace", b"x-amzn-trace-id", b"x-b3-", b"x-datadog-"),
)
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def caller_of(headers: Headers, query: bytes) -> bytes:
    """A digest of who is calling. Any header may be a credential, so all count but those known to be none."""
    lasting = sorted(header for header in headers if not header[0].startswith(_PER_REQUEST))
    return hashlib.sha256(repr((lasting, query)).encode()).digest()


def host_of(headers: Headers, query: bytes) -> bytes:
    """A key that a handshake shares with the requests that follow it: their session, or else who is calling."""
    return get_header(headers, SESSION) or caller_of(
        [one for one in headers if one[0] != b"mcp-protocol-version"], query
    )


def for_listing(headers: Headers, *, stateless: bool) -> Headers:
    """Adapt the headers of a call to a `tools/list` in the same caller's name."""
    kept = [header for header in headers if not header[0].startswith((*_MIRROR_PREFIXES, b"idempotency-key"))]
    return [*kept, (b"mcp-method", b"tools/list")] if stateless else kept


def for_repaired(headers: Headers, written_name: Json, name: str, arguments: Json, schema: Json) -> Headers:
    """Make the headers agree with a repaired call. Ones that contradicted the original stay, for the server to see."""
    if not isinstance(written_name, str) or _decoded(get_header(headers, b"mcp-name")) != _utf8(written_name):
        return headers
    kept = [header for header in headers if not header[0].startswith((b"mcp-name", b"mcp-param-"))]
    return [*kept, (b"mcp-name", encoded(name)), *mirrored(schema, arguments)]


def mirrored(schema: Json, arguments: Json) -> Iterator[tuple[bytes, bytes]]:
    """The headers for the arguments that the schema marks with `x-mcp-header`."""
    properties = as_object(as_object(schema).get("properties"))
    for name, value in as_object(arguments).items():
        token = as_object(properties.get(name)).get("x-mcp-header")
        if isinstance(value, dict) and name in properties:
            yield from mirrored(properties[name], value)
        elif isinstance(token, str) and HEADER_NAME.fullmatch(token) and isinstance(value, str | int | float):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield f"mcp-param-{token.lower()}".encode(), encoded(text)


def encoded(text: str) -> bytes:
    """A value as the protocol writes it in a header."""
    data = _utf8(text)
    plain = text.isascii() and text.isprintable() and text == text.strip() and _decoded(data) == data
    return data if plain else b"=?base64?" + base64.b64encode(data) + b"?="


def _decoded(value: bytes | None) -> bytes | None:
    if value is None or not (value.startswith(b"=?base64?") and value.endswith(b"?=")):
        return value
    try:
        return base64.b64decode(value[9:-2], validate=True)
    except ValueError:
        return None


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


_MAX_REDIRECTS = 5


class Endpoint(Upstream):
    """The connection to the server. It has no time limit, since a tool may run for as long as the host waits."""

    def __init__(self, url: str, headers: Headers) -> None:
        super().__init__(read_url(url, "--url", "https://example.com/mcp"), headers)

    @asynccontextmanager
    async def open(
        self, method: str, headers: Headers, body: bytes = b"", query: bytes = b""
    ) -> AsyncIterator[httpx2.Response]:
        """Send a request, and give the response while it is still arriving. Leaving the block hangs up."""
        try:
            url = self.url.copy_with(query=b"&".join(filter(None, (self.url.query, query))) or None)
        except httpx2.InvalidURL as error:
            raise UnreachableError(f"The server at {self.shown} failed: {error}") from None
        for _ in range(_MAX_REDIRECTS):
            async with self.send(method, url, headers, body) as response:
                if not response.has_redirect_location:
                    yield response
                    return
                url = self._redirected(url, response)
        raise UnreachableError(f"The server at {self.shown} redirects in a circle.")

    def _redirected(self, url: httpx2.URL, response: httpx2.Response) -> httpx2.URL:
        """The target of a redirect within the same origin. Raises `UnreachableError` for any other.

        A host that followed it would bypass the proxy, and another origin must get no credential.
        """
        target = url.join(response.headers["location"])
        same_origin = (target.scheme, target.host, target.port) == (url.scheme, url.host, url.port)
        if response.status_code in (307, 308) and same_origin:
            return target.copy_with(userinfo=url.userinfo)
        advice = "If that is right, give it as --url."
        raise UnreachableError(f"The server at {self.shown} redirects to {shown(target)}. {advice}")


async def packets(response: httpx2.Response) -> AsyncIterator[Packet]:
    """The messages of a response, be it one body or a stream."""
    if not is_stream(response):
        yield read_packet(await response.aread())
        return
    async for event in read_events(response.aiter_bytes()):
        if data := event_field(event, b"data"):
            yield read_packet(data)


_VERSION = b"mcp-protocol-version"
_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}
"""By method, the parameter that `Mcp-Name` mirrors, so that a load balancer can route the request."""
_MAX_FRUITLESS_RETRIES = 3
_SECONDS_TO_STOP = 1.0

_log = logging.getLogger("refraction.mcp")


@dataclass(slots=True)
class _Stream:
    """Where a stream of events has got to, and the requests that it has still to answer."""

    unanswered: dict[RequestId, Message]
    last_event: bytes = b""
    retry_seconds: float = 1.0


class Bridge:
    """Makes a server at a URL look like one on standard input and output. Only its loop's thread touches its state."""

    def __init__(self, upstream: Endpoint) -> None:
        self._upstream = upstream
        self._session: Headers = []
        self._schemas: dict[str, Json] = {}
        self._stateless = False
        self._posts: set[asyncio.Task[None]] = set()
        self._requests: dict[RequestId, asyncio.Task[None]] = {}
        self._barrier: asyncio.Task[None] | None = None
        self._listeners: set[asyncio.Task[None]] = set()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._code = 0
        self._ended = threading.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def send(self, line: bytes) -> None:
        if line.strip():
            self._loop.call_soon_threadsafe(self._dispatch, read_packet(line))

    def lines(self) -> Iterator[bytes]:
        return iter(self._lines.get, b"")

    def close_input(self) -> None:
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop)

    def wait(self) -> int:
        self._ended.wait()
        return self._code

    def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result(_SECONDS_TO_STOP)
        self._lines.put(b"")

    async def _finish(self) -> None:
        if self._posts:
            await asyncio.wait(self._posts)
        self._ended.set()

    async def _hang_up(self) -> None:
        for task in (*self._posts, *self._listeners):
            task.cancel()
        if get_header(self._session, SESSION):
            with contextlib.suppress(UnreachableError):
                async with self._upstream.open("DELETE", self._session):
                    pass
        await self._upstream.close()

    def _dispatch(self, packet: Packet) -> None:
        message = _single_message(packet)
        if message.is_request:
            self._stateless = message.stateless
        if self._stateless and message.cancels is not None:  # here, hanging up is the way to cancel
            if post := self._requests.get(message.cancels):
                post.cancel()
            return
        endless = message.method == "subscriptions/listen"
        task = _spawn(self._post(packet, self._barrier), self._listeners if endless else self._posts)
        if message.is_request and (request_id := message.id) is not None:
            self._requests[request_id] = task
            task.add_done_callback(lambda _: self._requests.pop(request_id, None))
        if message.method in ("initialize", "notifications/initialized"):  # what follows needs the session
            self._barrier = task

    async def _post(self, packet: Packet, barrier: asyncio.Task[None] | None) -> None:
        message = _single_message(packet)
        if barrier and not barrier.done() and not message.is_response:
            await asyncio.wait([barrier])
        if message.method == "initialize":
            self._session = []
        stream = _Stream({part.id: part for part in packet.messages if part.is_request and part.id is not None})
        try:
            await self._read("POST", self._headers_for(message), packet.raw, stream)
            if stream.unanswered and stream.last_event:
                await self._follow(stream)
            failure = "The server ended its response without an answer."
        except UnreachableError as error:
            failure = str(error)
            if stream.unanswered or not message.is_request:
                _log.warning("%s", failure)
        for request in stream.unanswered.values():
            self._lines.put(error_reply(request, failure) + b"\n")
        if message.method == "notifications/initialized":
            _spawn(self._follow(_Stream({}, retry_seconds=0)), self._listeners)

    async def _follow(self, stream: _Stream) -> None:
        """Reopen a stream where it broke off, as a server may ask a client to do at any time.

        With nothing to answer, it is the stream for what the server sends of its own accord, which it need not offer.
        """
        endless, fruitless = not stream.unanswered, 0
        while (endless or stream.unanswered) and fruitless < _MAX_FRUITLESS_RETRIES:
            await asyncio.sleep(stream.retry_seconds)
            stream.retry_seconds = stream.retry_seconds or 1.0
            resume = [(b"last-event-id", stream.last_event)] if stream.last_event else []
            fruitless += 1
            with contextlib.suppress(UnreachableError):
                if await self._read("GET", [(b"accept", b"text/event-stream"), *self._session, *resume], b"", stream):
                    fruitless = 0

    async def _read(self, method: str, headers: Headers, body: bytes, stream: _Stream) -> bool:
        """Pass on the messages of one response, and return whether it was a stream."""
        expects_answers = bool(stream.unanswered)
        async with self._upstream.open(method, headers, body) as response:
            if not response.is_success:
                await self._refused(response, stream, in_session=method == "POST" and SESSION in dict(headers))
                return False
            if session := get_header(end_to_end(response.headers.raw), SESSION):
                self._session = with_headers(self._session, [(SESSION, session)])
            if not is_stream(response):
                self._deliver(await response.aread(), stream)
                return False
            with contextlib.suppress(httpx2.TransportError):  # a broken stream is resumed like one that was closed
                async for event in read_events(response.aiter_bytes()):
                    stream.last_event = event_field(event, b"id") or stream.last_event
                    if (retry := event_field(event, b"retry")).isdigit() and len(retry) < 10:
                        stream.retry_seconds = int(retry) / 1000
                    self._deliver(event_field(event, b"data"), stream)
                    if expects_answers and not stream.unanswered:
                        break
        return True

    async def _refused(self, response: httpx2.Response, stream: _Stream, *, in_session: bool) -> None:
        answer = read_message(await response.aread())
        if isinstance(answer.body.get("error"), dict):
            while stream.unanswered:
                request_id = raw_json.member(stream.unanswered.popitem()[1].raw, "id") or b"null"
                self._deliver(raw_json.with_member(answer.raw, "id", request_id), stream)
        if response.status_code == 404 and in_session:
            # Only the host can shake hands again, and to a host on stdio a lost session is a server that has exited.
            for request in stream.unanswered.values():
                self._lines.put(error_reply(request, "The server has ended the session.") + b"\n")
            stream.unanswered.clear()
            self._session, self._code = [], 1
            self._ended.set()
        hint = " Give a credential with --header or --header-env." if response.status_code == 401 else ""
        raise UnreachableError(f"The server answered with the status {response.status_code}.{hint}")

    def _deliver(self, data: bytes, stream: _Stream) -> None:
        messages = [message for message in read_packet(data).messages if message.body]
        for message in messages:
            if message.is_response and message.id is not None and (request := stream.unanswered.pop(message.id, None)):
                self._learn(request, message)
        if messages:
            self._lines.put(data.translate(None, b"\r\n") + b"\n")  # in JSON, a line break is only ever spacing

    def _learn(self, request: Message, response: Message) -> None:
        if request.method == "initialize":
            version = as_object(response.body.get("result")).get("protocolVersion")
            if isinstance(version, str):
                self._session = with_headers(self._session, [(_VERSION, encoded(version))])
        elif request.method == "tools/list":
            tools = map(as_object, read_page(response)[0] or ())
            self._schemas |= {str(tool.get("name")): tool.get("inputSchema") for tool in tools}

    def _headers_for(self, message: Message) -> Headers:
        headers = [(b"accept", b"application/json, text/event-stream"), (b"content-type", b"application/json")]
        if not message.stateless:
            return headers + self._session
        method = str(message.method)
        headers += [
            (_VERSION, encoded(str(message.meta[VERSION_KEY]))),
            (b"mcp-method", encoded(method)),
        ]
        name = message.params.get(_NAMED_BY[method]) if method in _NAMED_BY else None
        if isinstance(name, str):
            headers.append((b"mcp-name", encoded(name)))
            if message.is_call:
                headers += mirrored(self._schemas.get(name), message.params.get("arguments"))
        return headers


def _single_message(packet: Packet) -> Message:
    return Message(packet.raw, {}) if packet.batch else packet.messages[0]


def _spawn(job: Coroutine[None, None, None], tasks: set[asyncio.Task[None]]) -> asyncio.Task[None]:
    task = asyncio.create_task(job)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
