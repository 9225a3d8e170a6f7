"""A sound sequence, and the changes that break it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from refraction.catalog import Catalog, Tool
from refraction.catalog.shape import UNKNOWN_SHAPE, Shape, ValueShape
from refraction.model.calls import Step
from refraction.model.references import bare, show_reference
from refraction.model.values import Json, Path
from refraction.offline.linking import Link, link, links_in, write

Slot: TypeAlias = tuple[int, str]
"""A step and one of its parameters, both as the truth has them."""


@dataclass
class Changes:
    """All are keyed by the truth, so that several faults can be laid over each other."""

    names: dict[int, str] = field(default_factory=dict)
    labels: dict[int, str | None] = field(default_factory=dict)
    read_as: dict[int | str, str] = field(default_factory=dict)
    parameters: dict[Slot, str] = field(default_factory=dict)
    values: dict[Slot, Json] = field(default_factory=dict)
    keys: dict[tuple[Slot, Link], Path] = field(default_factory=dict)
    notations: dict[Slot, str] = field(default_factory=dict)
    extras: dict[Slot, Json] = field(default_factory=dict)
    wrappers: dict[int, str] = field(default_factory=dict)
    lost: set[Slot] = field(default_factory=set)
    lost_steps: set[int] = field(default_factory=set)


class Mutant:
    def __init__(self, truth: Sequence[Step], catalog: Catalog, memory: dict[str, Json]) -> None:
        self.truth = truth
        self.catalog = catalog
        self.memory = memory
        self.linked = link(truth, memory)
        self.order = list(range(len(truth)))
        self.changes = Changes()
        self.taken: set[tuple[int | str, str]] = set()
        """What a fault has touched, so that the next does not undo it. `<name>` and `<label>` stand for those."""

    def calls(self) -> Iterator[tuple[int, Tool]]:
        return ((step, tool) for step in self.order if (tool := self.catalog.get(self.truth[step].name)))

    def slots(self) -> Iterator[tuple[Slot, Tool, Any]]:
        """The arguments that no fault has touched."""
        for step, tool in self.calls():
            for name, value in self.linked[step].arguments.items():
                if (step, name) not in self.taken and name in tool.input.properties:
                    yield (step, name), tool, value

    def readers(self, source: int | str) -> list[Slot]:
        """The arguments of tools that read a step or a memory entry."""
        return [
            (step, name)
            for step, _ in self.calls()
            for name, value in self.linked[step].arguments.items()
            if (step, name) not in self.changes.lost and any(found.source == source for found in links_in(value))
        ]

    def sources(self) -> list[int | str]:
        """What is read, and whose label no fault has touched."""
        every: list[int | str] = [*self.order, *self.memory]
        return [source for source in every if (source, "<label>") not in self.taken and self.readers(source)]

    def label(self, source: int | str) -> str:
        return source if isinstance(source, str) else bare(self.truth[source].label or "")

    def labels_in_use(self) -> set[str | None]:
        true_labels = map(self.label, range(len(self.truth)))
        return {*true_labels, *self.memory, *self.changes.labels.values(), *self.changes.read_as.values()}

    def shape(self, source: int | str) -> Shape:
        if isinstance(source, str):
            return ValueShape(self.memory[source]) if source in self.memory else UNKNOWN_SHAPE
        tool = self.catalog.get(self.truth[source].name)
        return tool.shape if tool else UNKNOWN_SHAPE

    def broken(self) -> list[Step]:
        return [self._step(step) for step in self.order]

    def _step(self, step: int) -> Step:
        changes, arguments = self.changes, {}
        for name, value in self.linked[step].arguments.items():
            slot = step, name
            if slot not in changes.lost:
                written = write(changes.values.get(slot, value), partial(self._reference, slot))
                arguments[changes.parameters.get(slot, name)] = written
        arguments |= {name: value for (owner, name), value in changes.extras.items() if owner == step}
        return Step(
            name=changes.names.get(step, self.truth[step].name),
            arguments={changes.wrappers[step]: arguments} if step in changes.wrappers else arguments,
            label=changes.labels.get(step, self.truth[step].label),
        )

    def _reference(self, slot: Slot, found: Link) -> str:
        label = self.changes.read_as.get(found.source) or self.label(found.source)
        text = show_reference(label, self.changes.keys.get((slot, found), found.keys))
        return self.changes.notations.get(slot, "$%s$") % text[1:-1]
