"""Whether calls can get through: the upstream answers, and the audit log takes rows."""

import asyncio
import time

from refraction.runtime import AuditLog
from refraction.serving.upstream import UnreachableError, Upstream

OK = "ok"
_FRESH = 1
"""Seconds for which an answer holds. The route needs no token, so it must not be a way to flood the upstream."""
_PATIENCE = 3


class Readiness:
    def __init__(self, upstream: Upstream, audit: AuditLog | None) -> None:
        self._upstream, self._audit = upstream, audit
        self._lock = asyncio.Lock()
        self._status, self._until = OK, 0.0

    async def check(self) -> str:
        """`OK`, or what is wrong."""
        async with self._lock:
            if time.monotonic() >= self._until:
                self._status = OK if await self._ask() else "the upstream does not answer"
                if self._audit and not await asyncio.to_thread(self._audit.is_writable):
                    self._status = "the audit log cannot be written"
                self._until = time.monotonic() + _FRESH
            return self._status

    async def _ask(self) -> bool:
        """With no credential, a refusal is an answer too. A server that is loading its model says 503."""
        try:
            async with asyncio.timeout(_PATIENCE), self._upstream.send("HEAD", self._upstream.url, []) as response:
                return response.status_code not in (502, 503, 504)
        except (UnreachableError, TimeoutError):
            return False
