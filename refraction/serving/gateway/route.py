"""The way of one request to the upstream, and of an answer that is not judged back to the client."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import httpx2

from refraction.messages.api import Api
from refraction.serving import headers as header_rules
from refraction.serving.asgi import Client, TooLargeError, read_all
from refraction.serving.gateway import side_routes
from refraction.serving.gateway.bodies import RefusalError
from refraction.serving.gateway.framing import Framing
from refraction.serving.gateway.settings import KEEP_ALIVE, MAX_BODY_BYTES, MAX_HELD_BYTES, MIB
from refraction.serving.headers import Headers
from refraction.serving.upstream import SlowError, UnreachableError, Upstream

OWN_PREFIX = b"x-refraction-"
STATUS = OWN_PREFIX + b"status"
_releasing: set["asyncio.Task[None]"] = set()
"""The loop itself keeps no task alive."""


@dataclass(slots=True)
class Route:
    upstream: Upstream
    client: Client
    method: str
    path: str
    """As the client gave it."""
    url: httpx2.URL
    headers: Headers
    api: Api | None
    framing: Framing = field(default_factory=Framing)
    asks_for_stream: bool = False
    status: str = "passed"
    name: str | None = None
    """The request's in the audit log, if its reply is read."""
    notes: Headers = field(default_factory=list)
    """The gateway's own headers for the answer, besides the status."""
    last_bytes: bytes = b""
    """They end a stream, once the upstream is let go. A client may hang up as soon as it has them."""

    @property
    def shown(self) -> str:
        return side_routes.shown(self.method, self.path)

    @asynccontextmanager
    async def open(self, body: bytes | AsyncIterator[bytes], extra: Headers) -> AsyncIterator[httpx2.Response]:
        with _as_refusals():
            async with self.upstream.send(self.method, self.url, [*self.headers, *extra], body) as response:
                if response.has_redirect_location:  # a client that followed it would leave the gateway behind
                    raise UnreachableError(f"The server at {self.upstream.shown} redirects, which is not followed.")
                yield response

    def is_stream(self, response: httpx2.Response) -> bool:
        return self.framing.is_stream(response, is_asked_for=self.asks_for_stream)

    async def write(self, events: bytes) -> None:
        await self.client.write(self.framing.outgoing(events))

    async def end(self, events: bytes) -> None:
        await self.client.end(self.framing.closed(events))

    def open_again(self, body: bytes) -> AbstractAsyncContextManager[httpx2.Response]:
        """With another body, for which the client's key would fetch the first answer."""
        self.headers = [one for one in self.headers if not one[0].endswith(b"idempotency-key")]
        return self.open(body, [])

    def headers_of(self, response: httpx2.Response) -> Headers:
        kept = (one for one in header_rules.end_to_end(response.headers.raw) if not one[0].startswith(OWN_PREFIX))
        return [*kept, *self.notes]

    async def answer(self, status: int, body: bytes, headers: Headers) -> None:
        await self.client.answer(status, body, [*headers, (STATUS, self.status.encode())])

    async def pass_on(self, response: httpx2.Response, watch: Callable[[bytes], None] | None = None) -> bytes | None:
        """Byte for byte. So that an error can follow, an API's stream goes by events, and its body is returned."""
        headers = self.headers_of(response)
        if self.api and not self.is_stream(response):
            return await whole(response)
        if not self.is_stream(response):
            kept = [] if "content-encoding" in response.headers else response.headers.get_list("content-length")
            headers += [(STATUS, self.status.encode()), *((b"content-length", one.encode()) for one in kept[:1])]
        await self.client.start(response.status_code, headers)
        splitter = self.framing.splitter()
        async for chunk in response.aiter_bytes():
            if watch:
                watch(chunk)
            await self.write(b"".join(splitter.feed(chunk)) if self.api else chunk)
            if len(splitter.rest) > MAX_HELD_BYTES:
                raise TooLargeError
        self.last_bytes = bytes(splitter.rest)
        return None


async def whole(response: httpx2.Response) -> bytes:
    return await read_all(response.aiter_bytes(), MAX_BODY_BYTES)


async def read_announced(response: httpx2.Response, chunks: AsyncIterator[bytes]) -> bytes:
    """The body, as soon as it has the length that the upstream announced. `chunks` may be left unfinished."""
    length = None if "content-encoding" in response.headers else response.headers.get("content-length")
    parts, size = [], 0
    async for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise TooLargeError
        if str(size) == length:
            break
    return b"".join(parts)


def release_later(chunks: AsyncIterator[bytes], opened: AsyncExitStack) -> None:
    """Give the connection of a response that has been read back to the pool, without making the client wait."""

    async def release() -> None:
        with suppress(RefusalError):
            async with opened:
                await anext(chunks, None)

    _releasing.add(task := asyncio.ensure_future(release()))
    task.add_done_callback(_releasing.discard)


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except UnreachableError as error:
        raise RefusalError(504 if isinstance(error, SlowError) else 502, str(error)) from None
    except TooLargeError:
        limits = f"{MAX_BODY_BYTES // MIB} MiB in all, and {MAX_HELD_BYTES // MIB} MiB held"
        raise RefusalError(502, f"The upstream's reply is past the gateway's limits: {limits}.") from None


class Pulse:
    """Writes to a stream, and keeps it alive while there is nothing to write."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._loop = asyncio.get_running_loop()
        self._last = self._loop.time()
        self._task = asyncio.ensure_future(self._beat())

    async def write(self, events: bytes) -> None:
        if events:
            self._last = self._loop.time()
            await self._route.write(events)

    def stop(self) -> None:
        self._task.cancel()

    async def _beat(self) -> None:
        while self._route.framing.keep_alive:
            await asyncio.sleep(self._last + KEEP_ALIVE - self._loop.time())
            if self._loop.time() >= self._last + KEEP_ALIVE:
                await self.write(self._route.framing.keep_alive)
