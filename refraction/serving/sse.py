"""Server-sent events, kept as the bytes that came. A parser would lose their comments and unknown fields."""

import codecs
import re
from collections.abc import AsyncIterator

_BLANK_LINE = re.compile(rb"\n(?:\r\n|\n|\r)|\r(?:\r\n|\r)")


class Splitter:
    """Cuts a stream into events. Joined, and followed by `rest`, they are the stream."""

    end = _BLANK_LINE

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(len(self.rest) - 1, 0)
        self.rest += chunk
        ends = [blank.end() for blank in self.end.finditer(self.rest, searched)]
        if not ends:
            return []
        whole = bytes(self.rest[: ends[-1]])
        del self.rest[: ends[-1]]
        return [whole[start:end] for start, end in zip([0, *ends], ends, strict=False)]


async def events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Each event as soon as it is whole. Joined, they are the stream."""
    splitter = Splitter()
    async for chunk in chunks:
        for event in splitter.feed(chunk):
            yield event
    if splitter.rest:
        yield bytes(splitter.rest)


def field(event: bytes, name: bytes) -> bytes:
    lines = (line.partition(b":") for line in event.removeprefix(codecs.BOM_UTF8).splitlines())
    return b"\n".join([value.removeprefix(b" ") for key, _, value in lines if key == name])


def with_data(event: bytes, data: bytes) -> bytes:
    kept = [line for line in event.splitlines() if line and line.partition(b":")[0] != b"data"]
    return b"\n".join([*kept, *(b"data: " + line for line in data.splitlines())]) + b"\n\n"
