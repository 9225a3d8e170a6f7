"""HTTP headers, and which of them cross a proxy."""

from collections.abc import Iterable
from typing import TypeAlias

Headers: TypeAlias = list[tuple[bytes, bytes]]
"""With names in lower case."""

JSON: Headers = [(b"content-type", b"application/json")]

_OF_ONE_HOP = frozenset(
    {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect", b"alt-svc"}
    | {b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"}
    # Bodies are decoded and may be edited, so these are worked out anew.
    | {b"host", b"content-length", b"content-encoding", b"accept-encoding"}
)


def get(headers: Headers, name: bytes) -> bytes | None:
    values = [value for key, value in headers if key == name]
    return b", ".join(values) if values else None


def replaced(headers: Headers, new: Headers) -> Headers:
    names = {name for name, _ in new}
    return [(name, value) for name, value in headers if name not in names] + new


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = {name.strip() for name in (get(lowered, b"connection") or b"").lower().split(b",")}
    return [(name, value) for name, value in lowered if name not in _OF_ONE_HOP and name not in named]
