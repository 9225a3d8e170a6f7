"""Bytes to JSON and back, within limits."""

import asyncio
import codecs
import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import httpx2
from pydantic_core import from_json

from refraction.model.values import Json
from refraction.serving.asgi import TooLargeError
from refraction.serving.gateway.settings import MAX_BODY_BYTES, MAX_BODY_VALUES, MIB

T = TypeVar("T")

CODINGS = ("gzip", "deflate", "br", "zstd", "identity")
_SEPARATORS = (b",", b"[", b"{")
_SMALL = 128 * 1024
"""Up to this many bytes, the work costs less than handing it to a thread would."""


class RefusalError(Exception):
    """Ends a request with this status, and this text in its provider's shape."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


async def sized(size: int, work: Callable[[], T]) -> T:
    """Work on much data is kept from stalling the other requests."""
    return work() if size <= _SMALL else await asyncio.to_thread(work)


def decompressed(body: bytes, coding: bytes) -> bytes:
    names = [name.strip() for name in coding.decode("latin-1").lower().split(",")]
    if len(names) > 2 or not set(names) <= set(CODINGS):
        raise RefusalError(415, f"The gateway reads these content encodings: {', '.join(CODINGS)}.")
    whole = bytearray()
    try:
        for part in httpx2.Response(200, headers=[(b"content-encoding", coding)], content=iter([body])).iter_bytes():
            whole += part
            if len(whole) > MAX_BODY_BYTES:
                raise TooLargeError
    except httpx2.DecodingError:
        raise RefusalError(400, "The request's body is not compressed as its Content-Encoding says.") from None
    return bytes(whole)


def read_object(body: bytes) -> dict[str, Json] | None:
    """None if it is no JSON object."""
    if len(body) > MAX_BODY_VALUES and _has_too_many_values(body):
        raise TooLargeError
    with suppress(ValueError):  # twice as fast, but it refuses what providers take, such as half a surrogate pair
        return value if isinstance(value := from_json(body, cache_strings=False), dict) else None
    try:
        value = json.loads(body.removeprefix(codecs.BOM_UTF8).decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _has_too_many_values(body: bytes) -> bool:
    """Counts the commas and opening brackets outside strings, without reading the JSON."""
    if sum(map(body.count, _SEPARATORS)) <= MAX_BODY_VALUES:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    count = in_string = 0
    for start in range(0, len(unescaped), MIB):
        pieces = unescaped[start : start + MIB].split(b'"')
        count += sum(map(b"".join(pieces[in_string::2]).count, _SEPARATORS))
        if count > MAX_BODY_VALUES:
            return True
        in_string = (in_string + len(pieces) - 1) % 2
    return False


def dump(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
