"""The catalog of the tools that a model may call, and an index for finding a few tools among many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from refraction.catalog.collector import LeftOut, qualified
from refraction.catalog.loader import load_sources
from refraction.catalog.tool import Tool
from refraction.model.names import fold, segments, stems, words
from refraction.model.policy import Mapping
from refraction.model.values import grouped


class Catalog:
    """Tools by name. It is immutable, picklable and safe to share between threads. Build one with `load`."""

    def __init__(self, tools: Iterable[Tool], mappings: Iterable[Mapping] = (), warnings: Iterable[str] = ()) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._mappings = tuple(mappings)
        self._warnings = tuple(warnings)

    @classmethod
    def load(cls, source: Any) -> Catalog:
        """Read a path, parsed specifications, Python functions, other catalogs, or a list that mixes them.

        A tool that cannot be read gives a `CatalogWarning`. A source that is no catalog raises `CatalogError`.
        """
        return source if isinstance(source, Catalog) else cls(*load_sources(source))

    @property
    def mappings(self) -> tuple[Mapping, ...]:
        """The mappings that the source itself declares."""
        return self._mappings

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was left out while loading, and why."""
        return self._warnings

    @cached_property
    def left_out(self) -> frozenset[str]:
        """The names of the tools that could not be read. A call to one is never repaired into a call to another."""
        unread = [(one.namespace, one.tool) for one in self._warnings if isinstance(one, LeftOut) and one.tool]
        names = (name for namespace, bare in unread for name in (bare, qualified(namespace, bare)))
        return frozenset(name for name in names if name not in self._tools)

    @cached_property
    def index(self) -> ToolIndex:
        return ToolIndex(tuple(self))

    def get(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (tuple(self), self._mappings, self._warnings)

    def __repr__(self) -> str:
        return f"<Catalog of {len(self)} tools>"


class ToolIndex:
    """Finds tools by their names, words, parameters and output keys. Most tables are built on first use.

    A folded name is one without case or separators.
    """

    def __init__(self, tools: tuple[Tool, ...]) -> None:
        self.tools = tools
        self.by_exact_name = {tool.name: tool for tool in tools}

    @cached_property
    def folded_names(self) -> list[str]:
        """The folded name of each tool, in the order of `tools`."""
        return [fold(tool.name) for tool in self.tools]

    @cached_property
    def by_name(self) -> dict[str, list[Tool]]:
        """The tools by their whole folded name."""
        return self._group(lambda tool: [fold(tool.name)])

    @cached_property
    def by_short_name(self) -> dict[str, list[Tool]]:
        """The tools by their folded name with one or more of its namespaces left off."""

        def short_names(tool: Tool) -> list[str]:
            parts = segments(tool.name)
            return [fold("_".join(parts[start:])) for start in range(1, len(parts))]

        return self._group(short_names)

    @cached_property
    def namespaces(self) -> frozenset[str]:
        """The folded namespaces. A name's first word counts, since `slack_post` is as common as `slack.post`."""
        firsts = (word for tool in self.tools for word in (*segments(tool.name)[:-1], *words(tool.name)[:1]))
        return frozenset(map(fold, firsts))

    @cached_property
    def declared_namespaces(self) -> dict[str, str]:
        """The namespace of each tool that is declared in one, by the tool's name."""
        return {tool.name: tool.namespace for tool in self.tools if tool.namespace}

    @cached_property
    def acts_on_repeats(self) -> bool:
        """Whether any tool is declared not idempotent."""
        return any(tool.idempotent is False for tool in self.tools)

    @cached_property
    def by_word(self) -> dict[str, list[Tool]]:
        return self._group(lambda tool: stems(tool.name))

    @cached_property
    def by_parameter(self) -> dict[str, list[Tool]]:
        return self._group(lambda tool: map(fold, tool.input.properties))

    @cached_property
    def by_output_key(self) -> dict[str, list[Tool]]:
        """The tools by the folded last key of each of their output fields."""
        return self._group(lambda tool: tool.shape.by_key)

    def _group(self, keys_of: Callable[[Tool], Iterable[str]]) -> dict[str, list[Tool]]:
        return grouped((key, tool) for tool in self.tools for key in dict.fromkeys(keys_of(tool)))
