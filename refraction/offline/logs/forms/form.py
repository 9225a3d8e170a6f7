"""What a form of log defines, and the records that it maps its rows to."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from refraction.errors import RefractionError
from refraction.model.values import Json

Object: TypeAlias = dict[str, Json]

_OF_A_TRACE = frozenset({"messages", "contents", "choices", "role", "calls", "generated_text", "format_version"})


class BadRowError(RefractionError):
    """One row cannot be used. The run goes on."""


class Span(NamedTuple):
    """Which step of which run a record tells of. Whatever the log does not say is None."""

    trace: Json
    id: Json
    start: float | None
    end: float | None
    session: Json = None
    user: Json = None


class Request(NamedTuple):
    messages: list[Json]
    """In any provider's form, with the instructions as the first."""
    tools: Json = None
    """Their specifications, as a list or as its JSON."""
    follows: Json = None
    """The name of the stored response or conversation that it goes on from."""


class Exchange(NamedTuple):
    """One request to a model, with the reply."""

    span: Span
    request: Request
    reply: list[Json]
    """Its messages or items. It is empty if the request failed."""
    name: Json = None
    """By which a later request may follow it."""


class ToolRun(NamedTuple):
    span: Span
    tool: str
    arguments: Json
    call_id: Json
    result: Json
    is_error: bool


class Blank(NamedTuple):
    """A step whose content was not recorded."""

    span: Span
    advice: str
    """How to record it."""


class Piece(NamedTuple):
    """A part of what several rows tell. Those with the same key are given to `assemble`, sorted by `order`."""

    key: str
    order: float
    data: Json


class Transcript(NamedTuple):
    """A whole conversation."""

    context: Object
    """Its `session`, its `agent` and its `cwd`."""
    messages: list[Json]
    times: list[float | None]


Record: TypeAlias = Exchange | ToolRun | Blank | Piece | Transcript


class LogForm:
    """Each import makes its own, so it may remember earlier rows."""

    title: str
    """As the message for an unknown form lists it."""
    holders: tuple[str, ...] = ()
    """The keys under which a document holds a list of its rows."""

    @staticmethod
    def recognises(row: Object) -> bool:
        raise NotImplementedError

    @staticmethod
    def is_envelope(row: Object) -> bool:
        """Whether a row that it recognises only holds others, under its `holders`."""
        return False

    def adopts(self, row: Object) -> bool:
        """Whether a row that no form recognises is its own, when it follows one that is."""
        return False

    def read(self, row: Object, file: str) -> Iterable[Record]:
        """Raises `BadRowError`."""
        raise NotImplementedError

    def assemble(self, pieces: Iterator[Json]) -> Iterable[Record]:
        raise NotImplementedError


def is_trace(row: Object) -> bool:
    """Whether a row holds a trace by itself, though it may also have the ids, type and times of a span."""
    return not _OF_A_TRACE.isdisjoint(row)


def merged(updates: Iterable[Object]) -> Object:
    """A row, from the events that create and update it."""
    return {key: value for update in updates for key, value in update.items() if value is not None}
