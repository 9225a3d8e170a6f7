"""The server behind a proxy."""

import ipaddress
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from http.cookiejar import CookieJar
from urllib.request import getproxies

import httpx2

from refraction.errors import OptionError
from refraction.serving import headers as header_rules
from refraction.serving.headers import Headers

_CONNECT_SECONDS = 30


class UnreachableError(Exception):
    """The server gave no answer that can be passed on. The text holds no credential."""


class SlowError(UnreachableError):
    """It was silent for too long."""


class _NoCookies(CookieJar):
    """One caller's cookies must not join another's request."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


class Upstream:
    """Pooled connections to one address. `patience` is how many seconds it may be silent."""

    def __init__(self, url: httpx2.URL, headers: Headers, patience: float | None = None) -> None:
        self.url = url
        self.shown = shown(url)
        self._headers = [(b"accept-encoding", b"identity"), *headers]
        connect = min(patience or _CONNECT_SECONDS, _CONNECT_SECONDS)
        self._extensions = {"timeout": httpx2.Timeout(patience, connect=connect).as_dict()}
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
        """A response that is still arriving. Leaving the block hangs up."""
        headers = header_rules.replaced(headers, self._headers)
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
    """An error of the protocol goes on to quote the bytes at fault, which may be a credential or part of a call."""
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
    """Without the parts that may be a credential."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")
