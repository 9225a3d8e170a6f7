"""One request, as an ASGI server hands it over."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeAlias

from refraction.serving.headers import Headers

Scope: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[dict[str, Any]]]
Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]


class TooLargeError(Exception):
    """Something is past its limit in bytes."""


class GoneError(Exception):
    """The client hung up before its request was whole."""


class Client:
    """`patience` is how many seconds it may pause within its body."""

    def __init__(self, receive: Receive, send: Send, patience: float | None = None) -> None:
        self._receive, self._send, self._patience = receive, send, patience
        self._has_spoken = asyncio.Event()
        self.is_streaming = self.is_answered = False

    async def chunks(self) -> AsyncIterator[bytes]:
        while not self._has_spoken.is_set():
            async with asyncio.timeout(self._patience):
                message = await self._receive()
            if message["type"] != "http.request":
                raise GoneError
            if not message.get("more_body"):
                self._has_spoken.set()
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

    async def attend(self, work: Coroutine[Any, Any, None], stop: asyncio.Event | None = None) -> bool:
        """Do the work, but cancel it if the client hangs up or `stop` is set. False if it was cancelled."""
        task = asyncio.ensure_future(work)
        rivals = [asyncio.ensure_future(one) for one in (self._hangs_up(), *([stop.wait()] if stop else ()))]
        for rival in rivals:
            rival.add_done_callback(lambda _: task.cancel())
        try:
            await task
        except asyncio.CancelledError:
            if not any(rival.done() for rival in rivals):
                raise
            return False
        finally:
            for rival in rivals:
                rival.cancel()
        return True

    async def _hangs_up(self) -> None:
        await self._has_spoken.wait()
        await self._receive()


async def read_all(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    parts, size = [], 0
    async for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise TooLargeError
    return b"".join(parts)
