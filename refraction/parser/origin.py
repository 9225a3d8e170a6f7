"""Where each call stood in the input, so that the output can be given the input's shape."""

import copy
import pickle
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.model.values import Path

Provider: TypeAlias = Literal[
    "plain", "chat", "chat-function", "responses", "anthropic", "gemini", "bedrock", "langchain", "mcp"
]


class Form(NamedTuple):
    """Where a call object keeps its parts."""

    provider: Provider = "plain"
    name: Path = ("name",)
    arguments: Path = ("arguments",)
    id: Path = ("id",)


class Wording(NamedTuple):
    """How a call was written in text: `head`, its name, `middle`, its arguments, `tail`."""

    style: Literal["python", "object", "json", "markup"]
    head: str = ""
    middle: str = ""
    tail: str = ""
    parameter: str = ""
    """In markup, one argument, with `{key}` and `{value}` where those go."""
    separator: str = "\n"
    """What would stand between this call and one added after it."""


class Place(NamedTuple):
    path: Path = ()
    """From the input to the call object, or to the text that holds the call."""
    form: Form | None = None
    """None for a call in text."""
    span: tuple[int, int] = (0, 0)
    wording: Wording = Wording("python")
    as_written: bool = True
    """Whether the call's own text or object says exactly what its step does."""
    pack_id: str | None = None
    """For a call unpacked from a parallel one, that one's id, or "" if it has none."""
    host: Provider | None = None
    """For a call in a message's text, that message's provider."""
    message: Path = ()


class Pickled(NamedTuple):
    data: bytes


class Origin(NamedTuple):
    snapshot: Any = None
    places: tuple[Place, ...] | None = ()
    """One for each step. None if the input is a list of plain call objects."""

    def source(self) -> Any:
        """The input as it was when it was parsed."""
        return pickle.loads(self.snapshot.data) if isinstance(self.snapshot, Pickled) else _copied(self.snapshot)

    def place(self, step: int) -> Place:
        return Place((step,), Form()) if self.places is None else self.places[step]


def snapshot_of(source: Any) -> Any:
    """Pickling is the cheapest deep copy that keeps an SDK's types. Only bytes made here are ever unpickled."""
    if isinstance(source, str):
        return source
    try:
        return Pickled(pickle.dumps(source, pickle.HIGHEST_PROTOCOL))
    except Exception:  # a class of the caller's can fail in any way
        return _copied(source)


def _copied(source: Any) -> Any:
    with suppress(Exception):
        return copy.deepcopy(source)
    return source
