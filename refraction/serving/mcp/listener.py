"""Serving the HTTP proxy until a signal says to stop."""

import logging
import signal
import socket

import uvicorn

from refraction.errors import OptionError
from refraction.serving.access import Access
from refraction.serving.mcp.judge import Judge
from refraction.serving.mcp.reverse_proxy import PATH, ReverseProxy
from refraction.serving.mcp.upstream import Upstream, is_loopback

_log = logging.getLogger("refraction.mcp")


def listen(host: str, port: int, upstream: Upstream, judge: Judge, access: Access, list_timeout: float) -> None:
    proxy = ReverseProxy(upstream, judge, access, list_timeout)
    config = uvicorn.Config(
        proxy,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,  # the server's own pass through
        date_header=False,
        timeout_keep_alive=75,  # longer than hosts keep a connection, so that none is closed under a call
        timeout_graceful_shutdown=2,
    )
    server = _Server(config, proxy, upstream)
    # Once it has shut down, uvicorn raises the signal again for the handler that was there before.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with _bound(host, port) as bound:
        address, port = bound.getsockname()[:2]
        if port == upstream.url.port and is_loopback(address) and upstream.url.host in (address, "localhost"):
            raise OptionError(f"--url is the proxy's own address. Give the server's, or another --port than {port}.")
        if not is_loopback(address):
            _log.warning("other machines can reach this proxy, and it has no login of its own")
        shown = f"[{address}]" if ":" in address else address
        _log.info("listening on http://%s:%d%s, in front of %s", shown, port, PATH, upstream.shown)
        server.run([bound])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, proxy: ReverseProxy, upstream: Upstream) -> None:
        super().__init__(config)
        self._proxy, self._upstream = proxy, upstream

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._proxy.stopping.set()
        await super().shutdown(sockets)
        await self._upstream.close()


def _bound(host: str, port: int) -> socket.socket:
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise OptionError(f"cannot listen on {host} port {port}: {cause}. Choose with --host and --port.") from None
    # Connections inherit this. Without it, a body that follows its headers waits 40 ms for their acknowledgement.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
