"""What each step of a plan reads, and what it could read."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog import Schema
from refraction.catalog.media import MediaType, named_media_type, output_suits
from refraction.catalog.schema import ANYTHING
from refraction.checker.flow import Flow, Use
from refraction.model.lazy import cached_property
from refraction.model.values import Path, strings

NEARBY = 10
"""How many steps back a source is looked for."""


class Slot(NamedTuple):
    """One place in a call's arguments."""

    step: int
    path: Path
    name: str
    schema: Schema

    @property
    def medium(self) -> MediaType | None:
        return named_media_type(self.name, self.schema)


def is_plan(flow: Flow) -> bool:
    """Whether its steps can read each other."""
    return not flow.is_batch and flow.policy.references is not False


class Wires:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.is_planners = flow.context.links is not None
        self.read = set(flow.read)
        """The steps that some call reads."""

    def signature(self, step: int) -> Schema:
        return tool.input if (tool := self.flow.tools[step]) else ANYTHING

    def slot(self, step: int, path: Path) -> Slot:
        tool, signature = self.flow.tools[step], self.signature(step)
        meant = (tool.meant_parameter(str(path[0]), self.flow.steps[step].arguments), *path[1:]) if tool else path
        return Slot(step, path, next(key for key in reversed(meant) if isinstance(key, str)), signature.at(meant))

    def suits(self, source: int, slot: Slot, keys: Path = ()) -> bool:
        tool = self.flow.tools[source]
        return tool is not None and output_suits(tool, keys, slot.name, slot.schema)

    def earlier(self, slot: Slot, keys: Path = ()) -> list[int]:
        """Those that could feed a slot, nearest first."""
        places = reversed(range(max(slot.step - NEARBY, 0), slot.step))
        return [source for source in places if self.suits(source, slot, keys)]

    def is_linked(self, source: int, reader: int) -> bool:
        return (self.flow.labels[source], self.flow.labels[reader]) in (self.flow.context.links or ())

    def passed_over(self, step: int) -> list[int]:
        """The steps that the plan links to this one, and that it does not read."""
        places = reversed(range(max(step - NEARBY, 0), step))
        return [source for source in places if self.is_linked(source, step) and source not in self.sources[step]]

    def awaited(self, slot: Slot) -> list[int]:
        """Those that the plan links to the step, and that it does not read yet. Else those that no step reads."""
        earlier = [source for source in self.earlier(slot) if source not in self.sources[slot.step]]
        linked = [source for source in earlier if self.is_linked(source, slot.step)]
        return linked or [source for source in earlier if source not in self.read]

    def misfed(self) -> Iterator[tuple[Use, Slot]]:
        """The references that read what their parameter cannot take."""
        tools = self.flow.tools
        for use in (use for uses in self.flow.uses for use in uses if use.whole and tools[use.step]):
            if isinstance(use.source, int) and tools[use.source]:
                slot = self.slot(use.step, use.path)
                if not self.suits(use.source, slot, use.reference.keys):
                    yield use, slot

    @cached_property
    def sources(self) -> list[set[int | str | None]]:
        return [{use.source for use in uses} for uses in self.flow.uses]

    @cached_property
    def given(self) -> set[str]:
        """The texts that the caller has vouched for, in an answer or in the memory."""
        remembered = (value for value in self.flow.memory.values() if isinstance(value, str))
        return {*remembered, *(text for _, text in strings(self.flow.context.answers))}
