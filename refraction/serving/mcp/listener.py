"""Serving the HTTP proxy until a signal says to stop."""

import logging
import socket

import uvicorn

from refraction.serving import listening
from refraction.serving.access import Access
from refraction.serving.mcp.judge import Judge
from refraction.serving.mcp.reverse_proxy import PATH, ReverseProxy
from refraction.serving.mcp.upstream import Endpoint
from refraction.serving.upstream import is_loopback

_log = logging.getLogger("refraction.mcp")


def listen(host: str, port: int, upstream: Endpoint, judge: Judge, access: Access, list_timeout: float) -> None:
    proxy = ReverseProxy(upstream, judge, access, list_timeout)
    config = listening.configure(proxy, lifespan="off", timeout_graceful_shutdown=2)
    with listening.bind(host, port, upstream.url, "--url") as bound:
        if not is_loopback(bound.getsockname()[0]):
            _log.warning("other machines can reach this proxy, and it has no login of its own")
        ready = f"listening on {listening.origin_of(bound)}{PATH}, in front of {upstream.shown}"
        listening.run(_Server(config, proxy, upstream), bound, lambda: _log.info("%s", ready))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, proxy: ReverseProxy, upstream: Endpoint) -> None:
        super().__init__(config)
        self._proxy, self._upstream = proxy, upstream

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._proxy.stopping.set()
        await super().shutdown(sockets)
        await self._upstream.close()
