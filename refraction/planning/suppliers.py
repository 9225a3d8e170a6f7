"""Where a call that is to be inserted can get an argument. A plan takes only the resolver's convincing offers."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.catalog.shape import types_agree
from refraction.checker import Flow
from refraction.gate.harm import effects, seems_harmless, seems_risky
from refraction.gate.signals import Signal, is_doubtful, share
from refraction.model.lexicon import is_identifier
from refraction.model.memory import has_value
from refraction.model.names import fold, stems
from refraction.model.references import is_label
from refraction.model.values import Path, grouped
from refraction.optimizer.keys import Need, content_words, is_specific
from refraction.optimizer.moves import Insertion, Offer
from refraction.optimizer.sources import Resolver
from refraction.optimizer.workspace import Workspace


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
        self._space = Workspace(flow)
        self._resolver = Resolver(self._space)
        self._found: dict[Need, list[Supplier]] = {}

    def need(self, tool: Tool, name: str, schema: Schema) -> Need:
        return Need(tool, name, schema, self.position, is_planned=True)

    def for_need(self, need: Need) -> list[Supplier]:
        """Return the best output of each source that can feed a parameter."""
        if need not in self._found:
            offers = (offer for offer in self._resolver.sources(need) if self._is_sure(need, offer))
            best = (
                min(own, key=lambda one: one.cost) for own in grouped((o.output.source, o) for o in offers).values()
            )
            self._found[need] = [*filter(None, (self._supplier(need, offer) for offer in best))]
        return self._found[need]

    def entries(self, need: Need, role: tuple[str, ...], *, only_input: bool) -> Iterator[Supplier]:
        """Yield the memory entries named for a parameter in its role: `origin_query`, or `origin` for the one input."""
        own = stems(need.name)
        names = [(*(word for word in role if word not in own), *own)]
        names += [role] if role and only_input and not is_identifier(need.name) else []
        named = [entry for name in names for entry in self._entries_by_name.get(name, ())]
        named += (one.key for one in self._space.mappings_to(need.tool, need.name) if one.key in self._visible_entries)
        for entry in dict.fromkeys(named) if self.flow.policy.references is not False else ():
            if has_value(self.flow.memory[entry], (), need.schema.accepts):
                yield Supplier(entry, (), share(Signal.ENTRY_NAMED))

    def filters(self, tool: Tool) -> list[Need]:
        """Return the optional parameters that memory entries are named for, if a look-up requires nothing."""
        if tool.input.required or not seems_harmless(tool, self.flow.policy):
            return []
        withheld = self.flow.policy.for_tool(tool.name).withheld_parameters
        needs = (self.need(tool, *entry) for entry in tool.input.properties.items() if entry[0] not in withheld)
        return [need for need in needs if any(self.entries(need, (), only_input=False))]

    def tool_of(self, source: int | str | Tool) -> Tool | None:
        return source if isinstance(source, Tool) else self._space.tool(source)

    def _is_sure(self, need: Need, offer: Offer) -> bool:
        """Whether a mapping declares an output, or its key names the same kind of thing: `origin` is no `originId`."""
        source, keys = offer.output
        tool = self._space.tool(source)
        if tool is need.tool or not keys:
            return False
        if Signal.MAPPED in offer.signals:
            return True
        key, types = str(keys[-1]), self._space.shapes(source)[0][0].types_at(keys) or frozenset()
        is_same_kind = stems(key)[-1:] == stems(need.name)[-1:] or fold(key) == fold(need.name)
        # A plan reads the first item of a tool's list, and shows that it does.
        signals = set(offer.signals) - {Signal.IN_A_LIST} if tool else offer.signals
        fits = is_same_kind and types_agree(types, need.schema.types)
        return fits and is_specific(need.name) and not is_doubtful(signals)

    def _supplier(self, need: Need, offer: Offer) -> Supplier | None:
        source, keys = offer.output
        if tool := self._space.tool(source):
            keys = _indexed(tool.output or ANYTHING, keys)
        if not isinstance(source, Insertion):
            return Supplier(source, keys, share(*offer.signals))
        return Supplier(source.tool, keys, share(*offer.signals)) if self._may_feed(source.tool, need, keys) else None

    def _may_feed(self, tool: Tool, need: Need, keys: Path) -> bool:
        policy = self.flow.policy
        echoes = fold(str(keys[-1])) in map(fold, tool.input.required)
        # Nobody makes a thing only to destroy it.
        futile = effects(need.tool, policy) == "destructive" and not seems_harmless(tool, policy)
        # What a search for nothing in particular finds is no value, unless it is one thing and the tool is about it.
        unrelated = content_words(tool.name).isdisjoint(content_words(f"{need.tool.name} {need.name}"))
        unfiltered = bool(tool.input.properties) and not tool.input.required and not self.filters(tool)
        arbitrary = unfiltered and (0 in keys or (unrelated and not self._space.mappings_to(need.tool, need.name)))
        return not (echoes or futile or arbitrary or policy.for_tool(tool.name).withheld or seems_risky(tool, policy))

    @cached_property
    def _visible_entries(self) -> dict[str, None]:
        hidden = set(self.flow.labels[: self.position])
        return dict.fromkeys(entry for entry in self.flow.memory if is_label(entry) and entry not in hidden)

    @cached_property
    def _entries_by_name(self) -> dict[tuple[str, ...], list[str]]:
        return grouped((stems(entry), entry) for entry in self._visible_entries)


def _indexed(schema: Schema, keys: Path) -> Path:
    """Put `[0]` into a path at each list, since a key alone resolves only on a list of one."""
    path: list[str | int] = []
    for key in keys:
        if isinstance(key, str) and schema.items and not schema.properties:
            path.append(0)
            schema = schema.items
        path.append(key)
        schema = schema.at((key,)) if isinstance(key, str) else schema.items or schema
    return tuple(path)
