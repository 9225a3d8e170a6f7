"""Server-sent events, kept as the bytes that came. A parser would lose their comments and unknown fields."""

import re
from collections.abc import AsyncIterator

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")


async def events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Each event as soon as it is whole. Joined, they are the stream."""
    buffer = bytearray()
    async for chunk in chunks:
        searched = max(len(buffer) - 2, 0)
        buffer += chunk
        start = 0
        for end in [blank.end() for blank in _BLANK_LINE.finditer(buffer, searched)]:
            yield bytes(buffer[start:end])
            start = end
        del buffer[:start]
    if buffer:
        yield bytes(buffer)


def field(event: bytes, name: bytes) -> bytes:
    lines = (line.partition(b":") for line in event.splitlines())
    return b"\n".join(value.removeprefix(b" ") for key, _, value in lines if key == name)


def with_data(event: bytes, data: bytes) -> bytes:
    kept = [line for line in event.splitlines() if line and line.partition(b":")[0] != b"data"]
    return b"\n".join([*kept, *(b"data: " + line for line in data.splitlines())]) + b"\n\n"
