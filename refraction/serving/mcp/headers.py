"""Which HTTP headers say who is calling, and which mirror a call."""

import base64
import hashlib
import re
from collections.abc import Iterator

from refraction.model.values import Json
from refraction.serving.headers import Headers, get
from refraction.serving.mcp.messages import as_object

SESSION = b"mcp-session-id"

_MIRRORS = (b"mcp-method", b"mcp-name", b"mcp-param-")
_OF_ONE_REQUEST = (
    *_MIRRORS,
    *(b"accept", b"content-", b"cache-control", b"last-event-id", b"x-request-id", b"x-correlation-id"),
    *(b"traceparent", b"tracestate", b"baggage", b"sentry-trace", b"x-amzn-trace-id", b"x-b3-", b"x-datadog-"),
)
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def caller_of(headers: Headers, query: bytes) -> bytes:
    """A digest of who is calling. Any header may be a credential, so all count but those known to be none."""
    lasting = sorted(header for header in headers if not header[0].startswith(_OF_ONE_REQUEST))
    return hashlib.sha256(repr((lasting, query)).encode()).digest()


def host_of(headers: Headers, query: bytes) -> bytes:
    """What is equal for a handshake and the requests that follow it: their session, or else who is calling."""
    return get(headers, SESSION) or caller_of([one for one in headers if one[0] != b"mcp-protocol-version"], query)


def for_listing(headers: Headers, *, stateless: bool) -> Headers:
    """The headers of a call, made fit for a `tools/list` in the same caller's name."""
    kept = [header for header in headers if not header[0].startswith((*_MIRRORS, b"idempotency-key"))]
    return [*kept, (b"mcp-method", b"tools/list")] if stateless else kept


def for_repaired(headers: Headers, written_name: Json, name: str, arguments: Json, schema: Json) -> Headers:
    """Headers that agree with a repaired call. If they did not agree with the written one, the server should see it."""
    if not isinstance(written_name, str) or _decoded(get(headers, b"mcp-name")) != _utf8(written_name):
        return headers
    kept = [header for header in headers if not header[0].startswith((b"mcp-name", b"mcp-param-"))]
    return [*kept, (b"mcp-name", encoded(name)), *mirrored(schema, arguments)]


def mirrored(schema: Json, arguments: Json) -> Iterator[tuple[bytes, bytes]]:
    """The headers for the arguments that the schema marks with `x-mcp-header`."""
    properties = as_object(as_object(schema).get("properties"))
    for name, value in as_object(arguments).items():
        token = as_object(properties.get(name)).get("x-mcp-header")
        if isinstance(value, dict) and name in properties:
            yield from mirrored(properties[name], value)
        elif isinstance(token, str) and TOKEN.fullmatch(token) and isinstance(value, str | int | float):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield f"mcp-param-{token.lower()}".encode(), encoded(text)


def encoded(text: str) -> bytes:
    """A value as the protocol writes it in a header."""
    data = _utf8(text)
    plain = text.isascii() and text.isprintable() and text == text.strip() and _decoded(data) == data
    return data if plain else b"=?base64?" + base64.b64encode(data) + b"?="


def _decoded(value: bytes | None) -> bytes | None:
    if value is None or not (value.startswith(b"=?base64?") and value.endswith(b"?=")):
        return value
    try:
        return base64.b64decode(value[9:-2], validate=True)
    except ValueError:
        return None


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")
