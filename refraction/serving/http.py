"""HTTP for both proxies: headers, an ASGI client's request, who may connect, and server-sent events.

Events are kept as the bytes that came, because a parser would lose their comments and unknown fields.
"""

import asyncio
import codecs
import ipaddress
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeAlias
from urllib.parse import urlsplit

Headers: TypeAlias = list[tuple[bytes, bytes]]
"""With names in lower case."""

JSON_HEADERS: Headers = [(b"content-type", b"application/json")]

_HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect", b"alt-svc"}
    | {b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"}
    # Bodies are decoded and may be edited, so these are worked out anew.
    | {b"host", b"content-length", b"content-encoding", b"accept-encoding"}
)


def get_header(headers: Headers, name: bytes) -> bytes | None:
    """A header's value, with repeats joined by commas, or None if it is missing."""
    values = [value for key, value in headers if key == name]
    return b", ".join(values) if values else None


def with_headers(headers: Headers, new: Headers) -> Headers:
    """The headers with the `new` ones in place of any that have the same names."""
    names = {name for name, _ in new}
    return [(name, value) for name, value in headers if name not in names] + new


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """The headers that a proxy passes on, with their names in lower case."""
    lowered = [(name.lower(), value) for name, value in headers]
    named = {name.strip() for name in (get_header(lowered, b"connection") or b"").lower().split(b",")}
    return [(name, value) for name, value in lowered if name not in _HOP_BY_HOP and name not in named]


Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]
Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]


class TooLargeError(Exception):
    """A body or a stream is over its limit in bytes."""


class GoneError(Exception):
    """The client hung up before its request was whole."""


class Client:
    """One request's side of an ASGI connection. `timeout` is how many seconds it may pause within its body."""

    def __init__(self, receive: Receive, send: Send, timeout: float | None = None) -> None:
        self._receive, self._send, self._timeout = receive, send, timeout
        self._is_received = asyncio.Event()
        self.is_streaming = self.is_answered = False

    async def chunks(self) -> AsyncIterator[bytes]:
        while not self._is_received.is_set():
            async with asyncio.timeout(self._timeout):
                message = await self._receive()
            if message["type"] != "http.request":
                raise GoneError
            if not message.get("more_body"):
                self._is_received.set()
            yield message.get("body", b"")

    async def answer(self, status: int, body: bytes, headers: Headers) -> None:
        self.is_answered = True
        length = [] if status in (204, 304) else [(b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *length]})
        await self._send({"type": "http.response.body", "body": body})

    async def start(self, status: int, headers: Headers) -> None:
        self.is_streaming = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, part: bytes) -> None:
        if part:
            await self._send({"type": "http.response.body", "body": part, "more_body": True})

    async def end(self, part: bytes = b"") -> None:
        await self._send({"type": "http.response.body", "body": part})

    async def run_while_connected(self, work: Coroutine[Any, Any, None], stop: asyncio.Event | None = None) -> bool:
        """Do the work, but cancel it if the client hangs up or `stop` is set. Returns False if it was cancelled."""
        task = asyncio.ensure_future(work)
        interrupts = [asyncio.ensure_future(one) for one in (self._hangs_up(), *([stop.wait()] if stop else ()))]
        for interrupt in interrupts:
            interrupt.add_done_callback(lambda _: task.cancel())
        try:
            await task
        except asyncio.CancelledError:
            if not any(interrupt.done() for interrupt in interrupts):
                raise
            return False
        finally:
            for interrupt in interrupts:
                interrupt.cancel()
        return True

    async def _hangs_up(self) -> None:
        await self._is_received.wait()
        await self._receive()


async def read_all(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """Join the chunks. Raises `TooLargeError` once they exceed `limit` bytes."""
    parts, size = [], 0
    async for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise TooLargeError
    return b"".join(parts)


class Access:
    """Decides by `Host` and `Origin` who may connect. With None for `hosts`, any host name is allowed.

    Listening on loopback is not enough, because a web page can send requests there.
    """

    def __init__(self, hosts: Iterable[str] | None, origins: Iterable[str]) -> None:
        self._hosts = None if hosts is None else {"localhost", *(_host_of(f"//{host}") for host in hosts)} - {""}
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    def objection(self, headers: Headers) -> tuple[int, str] | None:
        """The status and the text with which to refuse a request, or None if it may pass."""
        host = _host_of("//" + (get_header(headers, b"host") or b"").decode("latin-1"))
        # DNS rebinding needs a name, so any address will do.
        if self._hosts is not None and host not in self._hosts and not _is_address(host):
            return 421, "This Host is not allowed. The proxy's --allow-host adds one."
        if (sent := get_header(headers, b"origin")) is not None:
            origin = sent.decode("latin-1").lower()
            if origin not in self._origins and not is_loopback(_host_of(origin)):
                return 403, "This Origin is not allowed. The proxy's --allow-origin adds one."
        elif get_header(headers, b"sec-fetch-site") == b"cross-site":  # an image or a link sends no Origin
            return 403, "Another site may not send requests here."
        return None


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (raises if what follows the host is no port)
    except ValueError:
        return ""
    return "" if parts.path or parts.username is not None else parts.hostname or ""


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


_BLANK_LINE = re.compile(rb"\n(?:\r\n|\n|\r)|\r(?:\r\n|\r)")


class EventSplitter:
    """Cuts a stream into server-sent events. The events and `rest` together are the stream's exact bytes."""

    end = _BLANK_LINE

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(len(self.rest) - 1, 0)
        self.rest += chunk
        ends = [blank.end() for blank in self.end.finditer(self.rest, searched)]
        if not ends:
            return []
        whole = bytes(self.rest[: ends[-1]])
        del self.rest[: ends[-1]]
        return [whole[start:end] for start, end in zip([0, *ends], ends, strict=False)]


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield each event as soon as it is complete, and at the end whatever is left."""
    splitter = EventSplitter()
    async for chunk in chunks:
        for event in splitter.feed(chunk):
            yield event
    if splitter.rest:
        yield bytes(splitter.rest)


def event_field(event: bytes, name: bytes) -> bytes:
    """The value of an event's field. Several lines of the field are joined by line breaks."""
    lines = (line.partition(b":") for line in event.removeprefix(codecs.BOM_UTF8).splitlines())
    return b"\n".join([value.removeprefix(b" ") for key, _, value in lines if key == name])


def with_event_data(event: bytes, data: bytes) -> bytes:
    """The event with other data, and its other fields as they were."""
    kept = [line for line in event.splitlines() if line and line.partition(b":")[0] != b"data"]
    return b"\n".join([*kept, *(b"data: " + line for line in data.splitlines())]) + b"\n\n"
