"""The two ends of a proxy: connections to the upstream server, and the socket that clients connect to."""

import re
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from http.cookiejar import CookieJar
from typing import Any
from urllib.request import getproxies

import httpx2
import uvicorn

from refraction.errors import OptionError
from refraction.serving.http import Headers, is_loopback, with_headers

_CONNECT_SECONDS = 30


class UnreachableError(Exception):
    """The server gave no answer that can be passed on. The text holds no credential."""


class SlowError(UnreachableError):
    """The server was silent for too long."""


class _NoCookies(CookieJar):
    """A jar that keeps nothing, so that one caller's cookies never join another's request."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


class Upstream:
    """Pooled connections to one server. `timeout` is how many seconds it may be silent."""

    def __init__(self, url: httpx2.URL, headers: Headers, timeout: float | None = None) -> None:
        self.url = url
        self.shown = shown(url)
        self._headers = [(b"accept-encoding", b"identity"), *headers]
        connect = min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
        self._extensions = {"timeout": httpx2.Timeout(timeout, connect=connect).as_dict()}
        # With a cap, open streams would starve other requests. Servers close an idle connection after 5 seconds or so.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
        trusts_env, verify = not is_loopback(url.host), _certificates(url)  # a certificate counts on loopback too
        self._pool: httpx2.AsyncHTTPTransport | httpx2.AsyncClient
        self._send: Callable[[httpx2.Request], Awaitable[httpx2.Response]]
        if not url.userinfo and not (trusts_env and getproxies()):  # a client would add nothing but its cost
            self._pool = httpx2.AsyncHTTPTransport(limits=limits, verify=verify)
            self._send = self._pool.handle_async_request
            return
        try:
            self._pool = httpx2.AsyncClient(cookies=_NoCookies(), limits=limits, verify=verify, trust_env=trusts_env)
            self._send = partial(self._pool.send, stream=True)
        except (ImportError, ValueError, httpx2.InvalidURL) as error:  # its text may quote the proxy's password
            cause = "needs the package socksio" if isinstance(error, ImportError) else "is no http, https or socks5 URL"
            raise OptionError(f"the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY {cause}") from None

    @asynccontextmanager
    async def send(
        self, method: str, url: httpx2.URL, headers: Headers, body: bytes | AsyncIterator[bytes] = b""
    ) -> AsyncIterator[httpx2.Response]:
        """Send a request, and give the response while it is still arriving. Leaving the block hangs up."""
        headers = with_headers(headers, self._headers)
        try:
            request = httpx2.Request(method, url, headers=headers, content=body, extensions=dict(self._extensions))
            async with aclosing(await self._send(request)) as response:
                yield response
        except httpx2.TimeoutException:
            raise SlowError(f"The server at {self.shown} did not answer in time.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UnreachableError(f"The server at {self.shown} failed: {_cause(error)}") from None

    async def close(self) -> None:
        await self._pool.aclose()


def _certificates(url: httpx2.URL) -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context(trust_env=url.scheme == "https")
    except OSError as error:
        raise OptionError(f"the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}") from None


def _cause(error: Exception) -> str:
    """Describe an error without the bytes that it quotes, which may be a credential or part of a call."""
    if isinstance(error, httpx2.LocalProtocolError):
        return type(error).__name__
    text = re.split(r"[:'\"]", str(error))[0] if isinstance(error, httpx2.ProtocolError) else str(error)
    return text or type(error).__name__


def read_url(text: str, option: str, example: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL as error:
        raise OptionError(f"{option} is no address: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise OptionError(f"{option} takes an address such as {example}")
    return url


def shown(url: httpx2.URL) -> str:
    """The URL for a message, without the parts that may hold a credential."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def bind(host: str, port: int, upstream: httpx2.URL, option: str) -> socket.socket:
    """Open the listening socket. `option` is the flag that named the upstream, for an error's text."""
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


def server_config(app: Any, **options: Any) -> uvicorn.Config:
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


def run_server(server: uvicorn.Server, bound: socket.socket, announce: Callable[[], None]) -> None:
    """Serve until a signal says to stop. `announce` is called once signals are handled."""
    # Once it has shut down, uvicorn raises the signal again for the handler that was there before.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    announce()
    server.run([bound])
