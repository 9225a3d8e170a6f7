"""An MCP server at a URL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2

from refraction.serving import sse
from refraction.serving.headers import Headers
from refraction.serving.mcp.messages import Packet, read_packet
from refraction.serving.upstream import UnreachableError, Upstream, is_stream, read_url, shown

_MAX_REDIRECTS = 5


class Endpoint(Upstream):
    """It has no time limit: a tool may run, and a stream stay quiet, for as long as the host cares to wait."""

    def __init__(self, url: str, headers: Headers) -> None:
        super().__init__(read_url(url, "--url", "https://example.com/mcp"), headers)

    @asynccontextmanager
    async def open(
        self, method: str, headers: Headers, body: bytes = b"", query: bytes = b""
    ) -> AsyncIterator[httpx2.Response]:
        """A response that is still arriving. Leaving the block hangs up."""
        try:
            url = self.url.copy_with(query=b"&".join(filter(None, (self.url.query, query))) or None)
        except httpx2.InvalidURL as error:
            raise UnreachableError(f"The server at {self.shown} failed: {error}") from None
        for _ in range(_MAX_REDIRECTS):
            async with self.send(method, url, headers, body) as response:
                if not response.has_redirect_location:
                    yield response
                    return
                url = self._redirected(url, response)
        raise UnreachableError(f"The server at {self.shown} redirects in a circle.")

    def _redirected(self, url: httpx2.URL, response: httpx2.Response) -> httpx2.URL:
        """A host that followed a redirect would leave the proxy behind, and another origin must get no credential."""
        target = url.join(response.headers["location"])
        same_origin = (target.scheme, target.host, target.port) == (url.scheme, url.host, url.port)
        if response.status_code in (307, 308) and same_origin:
            return target.copy_with(userinfo=url.userinfo)
        advice = "If that is right, give it as --url."
        raise UnreachableError(f"The server at {self.shown} redirects to {shown(target)}. {advice}")


async def packets(response: httpx2.Response) -> AsyncIterator[Packet]:
    """The messages of a response, be it one body or a stream."""
    if not is_stream(response):
        yield read_packet(await response.aread())
        return
    async for event in sse.events(response.aiter_bytes()):
        if data := sse.field(event, b"data"):
            yield read_packet(data)
