"""Collects the tools, mappings and warnings of one load, and holds it to the limits on a catalog's size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from refraction.catalog.tool import Tool, with_servers
from refraction.errors import CatalogError
from refraction.model.policy import Mapping
from refraction.model.values import Json

MAX_TOOLS = 50_000

MAX_DEPTH = 64
"""The deepest nesting of schemas, of lists of tools, and of a default or a listed value."""

MAX_SCHEMA_NODES = 200_000
"""The most nodes in one schema. A part that is shared without a `$ref` counts each time it is used."""

MAX_DYNAMIC_SCOPES = 64
"""The most copies of one definition. It needs one for each set of dynamic anchors that it is reached with."""


class CatalogWarning(UserWarning):
    """Part of a catalog was left out or loosened. `Catalog.warnings` holds the same text."""


class LeftOut(str):
    """The warning that a tool was left out. It also carries the tool's name."""

    tool: str | None = None
    namespace: str | None = None


class BadToolError(Exception):
    """One tool cannot be read. The others still can."""


@dataclass
class Collector:
    """What a load has found so far."""

    tools: dict[tuple[str | None, str], Tool] = field(default_factory=dict)
    """The tools, by namespace and bare name."""
    mappings: list[Mapping] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Why each entry that was left out could not be read."""
    entries_read: int = 0
    files: dict[Path, Json] = field(default_factory=dict)
    """The files that a `$ref` has led to."""
    documents: dict[int, Any] = field(default_factory=dict)
    """Each `SchemaDocument` that a `$ref` has searched, by the `id` of its root. Many tools may share one."""
    _places: dict[tuple[str | None, str], str] = field(default_factory=dict)

    def add(self, tool: Tool, place: str) -> None:
        """Add a tool. If a different tool has its name already, keep that one and warn."""
        self.entries_read += 1
        key = tool.namespace, tool.bare_name
        kept = self.tools.setdefault(key, tool)
        first_place = self._places.setdefault(key, place)
        if kept is not tool and _contract(kept) != _contract(tool):
            clash = f"the name `{qualified(*key)}` clashes with a different tool in {first_place}"
            self.warnings.append(f"{place}: {clash}; the first is kept")
        self.expect(0)

    def named_tools(self) -> list[Tool]:
        """Return the tools under their final names. A name gets its namespace only if two tools share it."""
        # A tool that was left out counts too. Otherwise a call to it would run the other tool of that name.
        unread = {(warning.namespace, warning.tool) for warning in self.warnings if isinstance(warning, LeftOut)}
        uses = Counter(name for _, name in {*self.tools, *unread})
        named: dict[str, Tool] = {}
        for (namespace, name), tool in self.tools.items():
            if namespace and uses[name] > 1:
                tool = replace(tool, name=qualified(namespace, name))
            if named.setdefault(tool.name, tool) is not tool:
                place = self._places[namespace, name]
                self.warnings.append(f"{place}: the name `{tool.name}` clashes with another tool; the first is kept")
        return with_servers([*named.values()])

    def leave_out(
        self, place: str, cause: object, *, tool: str | None = None, namespace: str | None = None, subject: str = ""
    ) -> None:
        """Record that an entry could not be read, and why."""
        subject = f"tool `{qualified(namespace, tool)}`" if tool else subject
        self.faults.append(f"{place}: {subject}: {cause}" if subject else f"{place}: {cause}")
        warning = LeftOut(f"{place}: {subject or 'an entry'} is left out: {cause}")
        warning.tool, warning.namespace = tool, namespace
        self.warnings.append(warning)

    def expect(self, count: int, place: str = "the catalog") -> None:
        """Raise `CatalogError` if this many tools, or those found so far, are over the limit."""
        if max(count, len(self.tools), len(self.faults)) > MAX_TOOLS:
            raise CatalogError(f"{place}: is over the limit of {MAX_TOOLS:,} tools")


class SpecSource(NamedTuple):
    """Where specifications come from, and the collector for what is read from them."""

    place: str
    """The name of the source in messages."""
    collector: Collector
    document: Json = None
    file: Path | None = None
    folder: Path | None = None
    """The only folder whose files a `$ref` may read."""
    namespace: str | None = None

    def warner(self, tool: str) -> Callable[[str], None]:
        """Return a function that records a warning about this tool."""
        return lambda message: self.collector.warnings.append(f"{self.place}: tool `{tool}`: {message}")


def qualified(namespace: str | None, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


def _contract(tool: Tool) -> tuple[Json, ...]:
    """Return what two definitions of a tool must agree on to count as the same."""
    return tool.input.standalone, tool.output and tool.output.standalone, tool.effects
