"""Whether the upstream answers."""

import asyncio
import time

from refraction.serving.upstream import UnreachableError, Upstream

_FRESH = 1
"""Seconds for which an answer holds. The route needs no token, so it must not be a way to flood the upstream."""
_PATIENCE = 3


class Readiness:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._lock = asyncio.Lock()
        self._is_ready, self._until = False, 0.0

    async def check(self) -> bool:
        async with self._lock:
            if time.monotonic() >= self._until:
                self._is_ready = await self._ask()
                self._until = time.monotonic() + _FRESH
            return self._is_ready

    async def _ask(self) -> bool:
        """With no credential, a refusal is an answer too. A server that is loading its model says 503."""
        try:
            async with asyncio.timeout(_PATIENCE), self._upstream.send("HEAD", self._upstream.url, []) as response:
                return response.status_code not in (502, 503, 504)
        except (UnreachableError, TimeoutError):
            return False
