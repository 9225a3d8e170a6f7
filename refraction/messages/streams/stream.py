"""A streamed reply: what each event means, the whole that they make, and how to end one that must change."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from refraction.model.values import Json


class Role(Enum):
    OPENS = auto()
    """Announces something, and is of no use before that comes."""
    QUIET = auto()
    """Shows the user nothing."""
    LOUD = auto()
    """Text, reasoning, progress, or an event that we do not know."""
    HELD = auto()
    """A part of a call, or of the reply's end."""
    FAILS = auto()


class Seen(NamedTuple):
    role: Role
    texts: tuple[tuple[Hashable, str | None], ...] = ()
    """What it adds to the reply's texts, each under a key. None ends that text."""


OPENS, QUIET, LOUD, HELD, FAILS = map(Seen, Role)


class Final(NamedTuple):
    """How one choice is to end."""

    choice: Json
    source: "Stream | None"
    """The stream that it came from, which is a retry's or the first. None if a retry was answered whole."""
    unsent: Sequence[Json]
    """The events of that stream which the client lacks."""
    texts: Mapping[str, str]
    """What became of the first stream's texts."""
    notice: str


class Stream(ABC):
    is_whole = False
    """Whether the reply has been said to be complete."""
    is_over = False
    """Whether its last event has come."""
    is_irregular = False
    """Whether a client might put its calls together otherwise than `reply` does."""
    last_word = b""
    """The data of the event that closes the stream, if that is no JSON."""

    @property
    @abstractmethod
    def is_recognised(self) -> bool:
        """Whether an event has shown that it is a stream of this API."""

    @abstractmethod
    def take(self, event: Json) -> Seen: ...

    @abstractmethod
    def reply(self) -> Json: ...

    @abstractmethod
    def sent(self, event: Json) -> None:
        """Note that the client has this event."""

    def close(self) -> None:
        """The last word has come."""
        self.is_over = True

    @abstractmethod
    def length_of_text(self, event: Json) -> int:
        """0 unless the event adds to just one text."""

    @abstractmethod
    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        """An event with one text, as two. The first has this many characters."""

    @abstractmethod
    def ending(self, unsent: Sequence[Json], finals: Sequence[Final], usage: Json) -> Iterator[Json]:
        """The events to send in place of the unsent ones."""

    def failure(self, error: Json) -> Json:
        """The event for an error's body."""
        return error

    def without_calls(self, failure: Json) -> Json:
        """The upstream's own event of failure may repeat the calls so far."""
        return failure


def remainder(text: str, shown: str) -> str:
    """What is left to send of a text. What was shown cannot be taken back."""
    return text[len(shown) :] if text.startswith(shown) else ""
