"""Sequences with their labels taken out: each reference points at the step that it reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from refraction.model.calls import Step
from refraction.model.references import Syntax, bare
from refraction.model.values import Json, Path, map_strings


class Link(NamedTuple):
    source: int | str
    """The place of an earlier step, or else the label as written: a memory entry, a question or nothing."""
    keys: Path


@dataclass(frozen=True, slots=True)
class Template:
    """A string that holds references."""

    pieces: tuple[str | Link, ...]


class Linked(NamedTuple):
    name: str
    arguments: dict[str, Any]
    """Plain JSON, with a `Template` for each string that holds a reference."""


def link(steps: Sequence[Step], known: Iterable[str] = ()) -> list[Linked]:
    """`known` are the other names that a reference may use."""
    labels = [bare(step.label or "") for step in steps]
    names = [*filter(None, labels), *known]
    syntax = Syntax(names, guess=bool(names))
    visible: dict[str, int] = {}

    def template(text: str) -> str | Template:
        pieces: list[str | Link] = []
        position = 0
        for found in syntax.find(text) if "$" in text else ():
            pieces += [text[position : found.start], Link(visible.get(found.label, found.label), found.keys)]
            position = found.end
        return Template(tuple(piece for piece in (*pieces, text[position:]) if piece != "")) if pieces else text

    linked = []
    for place, (step, label) in enumerate(zip(steps, labels, strict=True)):
        linked.append(Linked(step.name, map_strings(step.arguments, template)))
        visible[label] = place
    return linked


def links_in(value: Any) -> Iterator[Link]:
    if isinstance(value, Template):
        yield from (piece for piece in value.pieces if isinstance(piece, Link))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from links_in(item)


def whole_link(value: Any) -> Link | None:
    """The reference that is all of this value, if there is one."""
    if isinstance(value, Template) and len(value.pieces) == 1 and isinstance(value.pieces[0], Link):
        return value.pieces[0]
    return None


def write(value: Any, show: Callable[[Link], str]) -> Json:
    """A linked value as plain JSON again."""
    if isinstance(value, Template):
        return "".join(show(piece) if isinstance(piece, Link) else piece for piece in value.pieces)
    if isinstance(value, list):
        return [write(item, show) for item in value]
    if isinstance(value, dict):
        return {key: write(item, show) for key, item in value.items()}
    return value
