"""The tools that a model may call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from refraction.catalog.findings import LeftOut, qualified
from refraction.catalog.index import Index
from refraction.catalog.loader import load_sources
from refraction.catalog.tool import Tool
from refraction.model.policy import Mapping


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
        """The tools that the source names but that could not be read. A call to one is no misspelling of another."""
        unread = [(one.namespace, one.tool) for one in self._warnings if isinstance(one, LeftOut) and one.tool]
        names = (name for namespace, bare in unread for name in (bare, qualified(namespace, bare)))
        return frozenset(name for name in names if name not in self._tools)

    @cached_property
    def index(self) -> Index:
        return Index(tuple(self))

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
