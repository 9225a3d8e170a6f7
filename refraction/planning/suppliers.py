"""Where a planned call can get an argument: the memory, an earlier step, or another tool."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.catalog.shape import OutputField, Shape, types_agree
from refraction.checker import Flow
from refraction.gate.harm import effects, seems_harmless, seems_risky
from refraction.gate.signals import Signal, is_doubtful, share
from refraction.model.lexicon import is_identifier
from refraction.model.memory import has_value
from refraction.model.names import fold, stems
from refraction.model.policy import Mapping
from refraction.model.references import is_label, parse_keys
from refraction.model.values import Path, grouped
from refraction.optimizer.keys import Need, content_words, is_specific, supports

_MAX_TOOLS = 50
_MAX_HOLDERS = 6


class Supplier(NamedTuple):
    source: int | str | Tool
    """A step, a memory entry, or a tool that would have to be called."""
    keys: Path
    score: float


class Suppliers:
    """What is within reach of a call that is placed before the step `position`."""

    def __init__(self, flow: Flow, position: int) -> None:
        self.flow = flow
        self.position = position
        self._found: dict[tuple[Tool, str], list[Supplier]] = {}

    def for_need(self, need: Need) -> list[Supplier]:
        """The outputs and the keys of memory entries that fit a parameter."""
        if (need.tool, need.name) not in self._found:
            usable = self.flow.policy.references is not False
            self._found[need.tool, need.name] = list(self._search(need)) if usable else []
        return self._found[need.tool, need.name]

    def entries(self, need: Need, role: tuple[str, ...], *, only_input: bool) -> Iterator[Supplier]:
        """The memory entries that are named for a parameter: `origin_query`, or just `origin` for the one input."""
        own = stems(need.name)
        names = [(*(word for word in role if word not in own), *own)]
        names += [role] if role and only_input and not is_identifier(need.name) else []
        named = [entry for name in names for entry in self._entries_by_name.get(name, ())]
        named += (mapping.key for mapping in self._mappings_to(need) if mapping.key in self._visible_entries)
        for entry in dict.fromkeys(named) if self.flow.policy.references is not False else ():
            if has_value(self.flow.memory[entry], (), need.schema.accepts):
                yield Supplier(entry, (), share(Signal.ENTRY_NAMED))

    def filters(self, tool: Tool) -> list[Need]:
        """For a look-up that requires nothing, the optional parameters that memory entries are named for."""
        if tool.input.required or not seems_harmless(tool, self.flow.policy):
            return []
        withheld = self.flow.policy.for_tool(tool.name).withheld_parameters
        needs = (Need(tool, name, schema) for name, schema in tool.input.properties.items() if name not in withheld)
        return [need for need in needs if any(self.entries(need, (), only_input=False))]

    def tool_of(self, source: int | str | Tool) -> Tool | None:
        return self.flow.tools[source] if isinstance(source, int) else source if isinstance(source, Tool) else None

    def _search(self, need: Need) -> Iterator[Supplier]:
        mappings, own = self._mappings_to(need), stems(need.name)
        keys = [fold(need.name), *("".join(own[start:]) for start in range(1, len(own)))]
        keys += (fold(mapping.key.rpartition(".")[2]) for mapping in mappings)
        catalog = self.flow.catalog
        declared = [catalog[name] for mapping in mappings if (name := mapping.from_tool) and name in catalog]
        holders = [holder for key in keys for holder in self._holders.get(key, [])[-_MAX_HOLDERS:]]
        holders += (step for step in range(self.position) if declared and self.flow.tools[step] in declared)
        tools = [tool for key in keys for tool in self._returning(key, own)]
        sources: list[int | str | Tool] = [*holders, *declared, *tools]
        for source in dict.fromkeys(sources):
            found = self._best(need, source, mappings)
            if found and (not isinstance(source, Tool) or self._may_feed(source, need, found.keys)):
                yield found

    def _returning(self, key: str, words: tuple[str, ...]) -> list[Tool]:
        """Thousands of tools may return an `id`. Those named for the parameter come first."""
        tools = self.flow.catalog.index.by_output_key.get(key, [])
        if len(tools) > _MAX_TOOLS:
            tools = sorted(tools, key=lambda tool: set(words).isdisjoint(stems(tool.name)))
        return tools[:_MAX_TOOLS]

    def _best(self, need: Need, source: int | str | Tool, mappings: list[Mapping]) -> Supplier | None:
        tool = self.tool_of(source)
        if tool is need.tool:
            return None
        shape = source.shape if isinstance(source, Tool) else self.flow.shape(source)
        found: list[tuple[float, Path]] = [
            (share(Signal.MAPPED), keys)
            for mapping in mappings
            if (mapping.from_tool == tool.name if mapping.from_tool and tool else shape.fields)
            and shape.types_at(keys := parse_keys(f".{mapping.key}")) is not None
        ]
        found += _by_name(need, shape, tool.name if tool else str(source), lists=tool is not None)
        if isinstance(source, str):
            found = [
                (score, keys) for score, keys in found if has_value(self.flow.memory[source], keys, need.schema.accepts)
            ]
        if not found:
            return None
        score, keys = max(found, key=lambda entry: entry[0])
        return Supplier(source, _indexed(tool.output or ANYTHING, keys) if tool else keys, score)

    def _may_feed(self, tool: Tool, need: Need, keys: Path) -> bool:
        policy = self.flow.policy
        echoes = bool(keys) and fold(str(keys[-1])) in map(fold, tool.input.required)
        # Nobody makes a thing only to destroy it.
        futile = effects(need.tool, policy) == "destructive" and not seems_harmless(tool, policy)
        # What a search for nothing in particular finds is no value, unless it is one thing and the tool is about it.
        unrelated = content_words(tool.name).isdisjoint(content_words(f"{need.tool.name} {need.name}"))
        unfiltered = bool(tool.input.properties) and not tool.input.required and not self.filters(tool)
        arbitrary = unfiltered and (0 in keys or (unrelated and not self._mappings_to(need)))
        return not (echoes or futile or arbitrary or policy.for_tool(tool.name).withheld or seems_risky(tool, policy))

    def _mappings_to(self, need: Need) -> list[Mapping]:
        return [
            m for m in self.flow.context.mappings if m.parameter == need.name and m.to_tool in (None, need.tool.name)
        ]

    @cached_property
    def _visible_entries(self) -> dict[str, None]:
        hidden = set(self.flow.labels[: self.position])
        return dict.fromkeys(entry for entry in self.flow.memory if is_label(entry) and entry not in hidden)

    @cached_property
    def _entries_by_name(self) -> dict[tuple[str, ...], list[str]]:
        return grouped((stems(entry), entry) for entry in self._visible_entries)

    @cached_property
    def _holders(self) -> dict[str, list[int | str]]:
        """For each folded key, the memory entries and then the steps that have it."""
        sources: list[int | str] = [*self._visible_entries, *range(self.position)]
        return grouped((key, source) for source in sources for key in self.flow.shape(source).by_key)


def _by_name(need: Need, shape: Shape, owner: str, *, lists: bool) -> Iterator[tuple[float, Path]]:
    """A key must name the same kind of thing as the parameter: `origin` is no `originId`."""

    def qualifies(field: OutputField) -> bool:
        kind = stems(field.keys[-1])[-1:] == stems(need.name)[-1:] or fold(field.keys[-1]) == fold(need.name)
        return kind and types_agree(field.types, need.schema.types) and (lists or not field.in_list)

    for keys, signals in supports(need, tuple(filter(qualifies, shape.fields)), owner):
        # A plan reads a list's first item, and shows that it does.
        if is_specific(need.name) and not is_doubtful(set(signals) - {Signal.IN_A_LIST}):
            yield share(*signals), keys


def _indexed(schema: Schema, keys: Path) -> Path:
    """The path with `[0]` at each list, since a key alone resolves only on a list of one."""
    path: list[str | int] = []
    for key in keys:
        if isinstance(key, str) and schema.items and not schema.properties:
            path.append(0)
            schema = schema.items
        path.append(key)
        schema = schema.at((key,)) if isinstance(key, str) else schema.items or schema
    return tuple(path)
