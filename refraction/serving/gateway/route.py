"""One request's way to the upstream and back, and the routes whose answers cannot carry a tool call."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import httpx2

from refraction.errors import OptionError
from refraction.messages.api import Api
from refraction.serving.gateway.wire import KEEP_ALIVE, MAX_BODY_BYTES, MAX_HELD_BYTES, MIB, Framing, RefusalError
from refraction.serving.http import Client, Headers, TooLargeError, end_to_end, read_all
from refraction.serving.network import SlowError, UnreachableError, Upstream

OWN_PREFIX = b"x-refraction-"
STATUS = OWN_PREFIX + b"status"
_releasing: set["asyncio.Task[None]"] = set()
"""The loop itself keeps no task alive."""


@dataclass(slots=True)
class Route:
    """One request: where it goes on the upstream, and the client that gets its answer."""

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
        return loggable_route(self.method, self.path)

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
        """Send the request with another body. The idempotency key is dropped, or it would fetch the first answer."""
        self.headers = [one for one in self.headers if not one[0].endswith(b"idempotency-key")]
        return self.open(body, [])

    def headers_of(self, response: httpx2.Response) -> Headers:
        kept = (one for one in end_to_end(response.headers.raw) if not one[0].startswith(OWN_PREFIX))
        return [*kept, *self.notes]

    async def answer(self, status: int, body: bytes, headers: Headers) -> None:
        await self.client.answer(status, body, [*headers, (STATUS, self.status.encode())])

    async def pass_on(self, response: httpx2.Response, watch: Callable[[bytes], None] | None = None) -> bytes | None:
        """Relay a response byte for byte, or return the body of an API's response that is no stream.

        An API's stream is written in whole events, so that an error event can follow at any point.
        """
        headers = self.headers_of(response)
        if self.api and not self.is_stream(response):
            return await read_body(response)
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


async def read_body(response: httpx2.Response) -> bytes:
    return await read_all(response.aiter_bytes(), MAX_BODY_BYTES)


async def read_announced(response: httpx2.Response, chunks: AsyncIterator[bytes]) -> bytes:
    """Read the body, and stop as soon as it has the announced length. `chunks` may be left unfinished."""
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


class KeepAliveWriter:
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


_ID = "[^/]+"
_VERTEX = f"(?:projects/{_ID}/locations/{_ID}/)?"
_CACHES = f"{_VERTEX}cachedcontents"
"""Gemini gives back only their names and sizes."""
_ROUTES = {
    "GET": (
        *("models", f"models(?:/{_ID}){{1,3}}", "model/info"),
        *("", "health", "version", "tags", "ps", "props", "hello"),
        "files(?:/[^/:]+)?",  # with `:download`, it may be the replies of a batch of Gemini's
        *(f"conversations/{_ID}", f"vector_stores(?:/{_ID})?"),
        f"vector_stores/{_ID}/(?:files|file_batches)(?:/{_ID}(?:/files)?)?",
        f"(?:audio|videos|skills|containers)(?:/{_ID})*",
        *(f"{_CACHES}(?:/{_ID})?", f"{_VERTEX}publishers/{_ID}/models(?:/{_ID})?"),
    ),
    "POST": (
        *("embeddings?", "embed", "rerank", "moderations", "show", "tokenize", "detokenize"),
        *("messages/count_tokens", "responses/(?:input_tokens|compact)"),
        f"{_VERTEX}(?:publishers/{_ID}/)?models/{_ID}:(?:counttokens|computetokens|embedcontent|batchembedcontents)",
        *(f"{_VERTEX}(?:publishers/google/)?models/[^/]*(?:embedding|imagen)[^/]*:predict", _CACHES),
        *("pull", "push", "create", "copy", f"blobs/{_ID}"),  # Ollama's models
        *("files", "conversations", f"(?:audio|images|videos|skills|containers|uploads|vector_stores)(?:/{_ID})*"),
        *("alpha/search", "memories/trace_summarize", "event_logging/batch"),  # of Codex and Claude Code
    ),
    "PATCH": (f"{_CACHES}/{_ID}",),
    "DELETE": (
        *("delete", f"{_CACHES}/{_ID}"),
        f"(?:responses|chat/completions|conversations|files|models)/{_ID}",
        f"(?:audio|videos|skills|containers|vector_stores)(?:/{_ID})+",
    ),
}
_BASE = r"(?:(?:/[\w.-]+)*/v[0-9]\w*)?(?:/api|/openai(?:/deployments/[\w.-]+)?)?"
"""What may come before a route. It is anchored, so that an id at the end of another route is not taken for one."""
_PATTERNS = {method: re.compile(f"{_BASE}/(?:{'|'.join(routes)})") for method, routes in _ROUTES.items()}
_MAX_PATH = 500
_WORD = re.compile(r"[a-z_]{1,24}|[a-z]+(?:[A-Z][a-z]+){1,3}|v[0-9]\w{0,8}")


def normalised(path: str) -> str:
    """The path in lower case and without empty segments, since an upstream may be that lenient."""
    return "/" + "/".join(filter(None, path.lower().split("/")))


def carries_no_call(method: str, path: str) -> bool:
    """Whether the route's answer cannot hold a tool call. Any route that is not known may hold one."""
    if method in ("HEAD", "OPTIONS"):
        return True
    pattern = _PATTERNS.get(method)
    return bool(pattern and len(path) <= _MAX_PATH and pattern.fullmatch(normalised(path)))


def is_listed(method: str, path: str, routes: Iterable[str]) -> bool:
    """Whether it matches one of the operator's routes, such as `GET:/v1/files/*/content`."""
    return any(fnmatchcase(f"{method}:{normalised(path)}".lower(), route.lower()) for route in routes)


def checked_route(route: str) -> str:
    if not re.fullmatch(r"[A-Za-z]+:/\S*", route):
        raise OptionError(f"--allow-route takes a method and a path, such as POST:/v1/completions, not {route!r}")
    return route


def loggable_route(method: str, path: str) -> str:
    """The route for a log, with `*` in place of each id."""
    words = re.sub(r"[^/:]+", lambda part: part[0] if _WORD.fullmatch(part[0]) else "*", path[:_MAX_PATH])
    return f"{method[:10]} {words}"
