"""The socket and the ASGI server."""

import signal
import socket
from collections.abc import Callable
from typing import Any

import httpx2
import uvicorn

from refraction.errors import OptionError
from refraction.serving.upstream import is_loopback


def bind(host: str, port: int, upstream: httpx2.URL, option: str) -> socket.socket:
    """`option` is the one that named the upstream."""
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise OptionError(f"cannot listen on {host} port {port}: {cause}. Choose with --host and --port.") from None
    address, port = bound.getsockname()[:2]
    names = ("localhost", "127.0.0.1", "::1") if address in ("0.0.0.0", "::") else ("localhost",) * is_loopback(address)
    if port == upstream.port and upstream.host in (address, *names):
        bound.close()
        raise OptionError(f"{option} is the proxy's own address. Give the server's, or another --port than {port}.")
    # Connections inherit this. Without it, a body that follows its headers waits 40 ms for their acknowledgement.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


def origin_of(bound: socket.socket) -> str:
    address, port = bound.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def configure(app: Any, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,  # the upstream's own pass through
        date_header=False,
        timeout_keep_alive=75,  # longer than clients keep a connection, so that none is closed under a request
        **options,
    )


def run(server: uvicorn.Server, bound: socket.socket, announce: Callable[[], None]) -> None:
    """Until a signal says to stop. `announce` is called once that is safe."""
    # Once it has shut down, uvicorn raises the signal again for the handler that was there before.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    announce()
    server.run([bound])
