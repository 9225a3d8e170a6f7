"""A server at a URL."""

import ipaddress
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx2

from refraction.errors import OptionError
from refraction.serving import sse
from refraction.serving.mcp import headers as header_rules
from refraction.serving.mcp.headers import Headers
from refraction.serving.mcp.messages import Packet, read_packet

_MAX_REDIRECTS = 5
# A tool may run, and a stream stay quiet, for as long as the host cares to wait.
_TIMEOUTS = httpx2.Timeout(None, connect=30).as_dict()


class UnreachableError(Exception):
    """The server gave no answer that can be passed on. The text holds no credential."""


class Upstream:
    def __init__(self, url: str, headers: Headers) -> None:
        try:
            self.url = httpx2.URL(url)
        except httpx2.InvalidURL as error:
            raise OptionError(f"--url is no address: {error}") from None
        if self.url.scheme not in ("http", "https") or not self.url.host or (self.url.port or 0) > 65535:
            raise OptionError("--url takes an address such as https://example.com/mcp")
        self.shown = str(self.url.copy_with(userinfo=b"", query=None, fragment=None))
        self._headers = [(b"accept-encoding", b"identity"), *headers]
        # With a cap, the streams that hosts keep open would starve their calls.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
        self._client = httpx2.AsyncClient(limits=limits, trust_env=not is_loopback(self.url.host))

    @asynccontextmanager
    async def open(
        self, method: str, headers: Headers, body: bytes = b"", query: bytes = b""
    ) -> AsyncIterator[httpx2.Response]:
        """A response that is still arriving. Leaving the block hangs up."""
        query = b"&".join(filter(None, (self.url.query, query)))
        headers = header_rules.replaced(headers, self._headers)
        try:
            url = self.url.copy_with(query=query or None)
            for _ in range(_MAX_REDIRECTS):
                # Built apart from the client, which would add one caller's cookies to another's request.
                request = httpx2.Request(method, url, headers=headers, content=body, extensions={"timeout": _TIMEOUTS})
                async with aclosing(await self._client.send(request, stream=True)) as response:
                    if not response.has_redirect_location:
                        yield response
                        return
                    url = self._redirected(url, response)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = type(error).__name__ if isinstance(error, httpx2.LocalProtocolError) else error
            raise UnreachableError(f"The server at {self.shown} failed: {str(cause) or repr(cause)}") from None
        raise UnreachableError(f"The server at {self.shown} redirects in a circle.")

    async def close(self) -> None:
        await self._client.aclose()

    def _redirected(self, url: httpx2.URL, response: httpx2.Response) -> httpx2.URL:
        """A host that followed a redirect would leave the proxy behind, and another origin must get no credential."""
        target = url.join(response.headers["location"])
        same_origin = (target.scheme, target.host, target.port) == (url.scheme, url.host, url.port)
        if response.status_code in (307, 308) and same_origin:
            return target.copy_with(userinfo=url.userinfo)
        shown = target.copy_with(userinfo=b"", query=None, fragment=None)
        raise UnreachableError(f"The server at {self.shown} redirects to {shown}. If that is right, give it as --url.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def packets(response: httpx2.Response) -> AsyncIterator[Packet]:
    """The messages of a response, be it one body or a stream."""
    if not is_stream(response):
        yield read_packet(await response.aread())
        return
    async for event in sse.events(response.aiter_bytes()):
        if data := sse.field(event, b"data"):
            yield read_packet(data)
