"""A stream whose reply is a numbered list of blocks, as those of Anthropic's Messages and OpenAI's Responses are."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from refraction.messages.streams.stream import Final, Stream
from refraction.model.values import Json, grouped


class BlockStream(Stream):
    index_key: str
    blocks_key: str
    frame_types: tuple[str, ...]
    """Of the events that open and end the reply."""

    def __init__(self) -> None:
        self._begun: set[int] = set()
        self._ended: set[int] = set()
        self._has_begun = False

    @abstractmethod
    def blocks(self) -> dict[int, Json]: ...

    @abstractmethod
    def is_call(self, block: Json) -> bool: ...

    @abstractmethod
    def is_text(self, block: Json) -> bool: ...

    @abstractmethod
    def retexted(self, block: Json, texts: Mapping[str, str]) -> Json:
        """The block with new texts for old ones, or None if that leaves nothing of it."""

    @abstractmethod
    def _opening(self, final: Final) -> Iterator[Json]: ...

    @abstractmethod
    def _closed(self, index: int, block: Json) -> tuple[Json, list[Json]]:
        """A block of text that was begun, as the client will have it, and the events that bring it there."""

    @abstractmethod
    def _written(self, index: int, block: Json) -> Iterator[Json]: ...

    @abstractmethod
    def _closing(self, final: Final, blocks: list[Json], usage: Json) -> Iterator[Json]: ...

    def _after(self, shown: Sequence[Json], wanted: Sequence[Json]) -> Sequence[Json]:
        """The wanted blocks, made fit to follow those that the client has already."""
        return wanted

    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        (final,) = finals
        if not self._has_begun:
            yield from self._opening(final)
        own = self._by_block(unsent)
        replayable = own if final.source is self else self._by_block(final.unsent)
        yield from (event for event in replayable.get(None, ()) if event.get("type") not in self.frame_types)

        delivered, wanted = [], [*final.choice[self.blocks_key]]
        for index, block in sorted(self.blocks().items()):
            if index in self._begun:
                new, events = self.retexted(block, final.texts), own.get(index, [])
                # A retry's text is new even if it is the same. Other blocks of this attempt may have been carried over.
                if new in wanted and (final.source is self or not self.is_text(block)):
                    wanted.remove(new)
                if new != block and index not in self._ended:
                    block, events = self._closed(index, new)
                delivered.append(block)
                yield from events

        source = final.source.blocks() if isinstance(final.source, BlockStream) else {}
        unused = {
            index: block for index, block in source.items() if final.source is not self or index not in self._begun
        }
        for index, block in enumerate(self._after(delivered, wanted), max(self._begun, default=-1) + 1):
            delivered.append(block)
            same = None if self.is_call(block) else next((key for key, old in unused.items() if old == block), None)
            if same in replayable.keys() - {None}:  # its own events may hold what we do not know
                yield from (event | {self.index_key: index} for event in replayable.pop(same))
            else:
                yield from self._written(index, block)
        yield from self._closing(final, delivered, usage)

    def _by_block(self, events: Sequence[Json]) -> dict[int | None, list[Json]]:
        return grouped((event.get(self.index_key), event) for event in events)
