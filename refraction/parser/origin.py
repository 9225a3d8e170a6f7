"""Where each call stood in the input, so that the output can be given the input's shape."""

import copy
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.messages.events import Form
from refraction.messages.fields import fields_of
from refraction.messages.provider import Provider
from refraction.messages.providers import PROVIDERS
from refraction.model.values import Path

_MAX_OUTLINE = 100


class Wording(NamedTuple):
    """How a call was written in text: `head`, its name, `middle`, its arguments, `tail`."""

    style: Literal["python", "object", "json", "markup", "step"]
    head: str = ""
    middle: str = ""
    tail: str = ""
    parameter: str = ""
    """In markup, one argument, with `{key}` and `{value}` where those go. In a step, set if they have no names."""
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
    host: str | None = None
    """For a call in a message's text, that message's provider."""
    message: Path = ()

    @property
    def slot(self) -> tuple[Path, tuple[int, int]]:
        """Calls that were nested or packed together share one."""
        return self.path, self.span

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.form.provider if self.form else self.host or "plain"]

    @property
    def message_path(self) -> Path:
        """To the message whose text or list holds the call."""
        return self.message if self.host else self.path[:-2]


class Held:
    """An input that does not pickle. In another process it comes back as dicts and lists."""

    def __init__(self, source: Any) -> None:
        self._source = _copied(source)

    def restore(self) -> Any:
        return _copied(self._source)

    def __deepcopy__(self, _: Any) -> "Held":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (_outline(self._source, 0, {}),)


Snapshot: TypeAlias = bytes | Held | str | list[Any] | dict[str, Any]
"""An input pickled or held, or else text or plain data that nobody else can reach."""


class Origin(NamedTuple):
    snapshot: Snapshot | None = None
    places: tuple[Place, ...] | None = ()
    """One for each step. None if the input is a list of plain call objects."""
    namespaces: Mapping[str, str] = {}
    """Of the catalog's tools that have one."""

    def source(self) -> Any:
        """The input as it was when it was parsed."""
        if isinstance(self.snapshot, bytes):  # only those that `snapshot_of` made: an input of bytes is pickled too
            return pickle.loads(self.snapshot)
        return self.snapshot.restore() if isinstance(self.snapshot, Held) else _copied(self.snapshot)

    def place(self, step: int) -> Place:
        return Place((step,), Form()) if self.places is None else self.places[step]


def snapshot_of(source: Any) -> bytes | Held | str:
    """Pickling is the cheapest deep copy that keeps an SDK's types."""
    if type(source) is str:
        return source
    try:
        return pickle.dumps(source, pickle.HIGHEST_PROTOCOL)
    except Exception:  # a class of the caller's can fail in any way
        return Held(source)


def _copied(source: Any) -> Any:
    with suppress(Exception):
        return copy.deepcopy(source)
    return source


def _outline(node: Any, depth: int, done: dict[int, Any]) -> Any:
    if node is None or type(node) in (str, int, float, bool):
        return node
    if id(node) not in done and depth < _MAX_OUTLINE:
        if isinstance(node, list | tuple):
            done[id(node)] = [_outline(item, depth + 1, done) for item in node]
        else:
            done[id(node)] = {str(key): _outline(item, depth + 1, done) for key, item in fields_of(node).items()}
    return done.get(id(node))
