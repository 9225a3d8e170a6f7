"""Applies to a catalog the changes of a conversation that adds, redefines or removes tools."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from refraction.catalog.cache import cached_catalog
from refraction.catalog.catalog import Catalog
from refraction.catalog.collector import Collector
from refraction.errors import CatalogError
from refraction.messages.events import ToolChange, ToolName
from refraction.messages.fields import text_at

_PLACE = "the conversation"


def _load(specs: list[Any]) -> Catalog:
    return cached_catalog({"tools": specs})  # inside an object, text is never taken for a path


def with_changes(
    catalog: Catalog, changes: Sequence[ToolChange], load: Callable[[list[Any]], Catalog] = _load
) -> Catalog:
    """Return the catalog of the tools that may be called now.

    A removed tool is recorded as left out, so that a call to it is never repaired into a call to another.
    """
    tools = {(tool.namespace, tool.bare_name): tool for tool in catalog}
    removed: set[tuple[str | None, str]] = set()
    collector = Collector(mappings=[*catalog.mappings], warnings=[*catalog.warnings])
    for change in changes:
        removed |= set(tools) if change.removes_others else _named(tools, change.removed)
        removed -= _named(tools, change.restored)
        try:
            defined = load([*change.defined]) if change.defined else Catalog(())
        except CatalogError as error:
            for spec in change.defined:
                collector.leave_out(_PLACE, error, tool=text_at(spec, "name") or None)
            continue
        collector.warnings += defined.warnings
        for tool in defined:
            key = tool.namespace, tool.bare_name
            # What the caller declared of the tool's effects and its result still holds.
            tools[key] = replace(tools[key], input=tool.input, description=tool.description) if key in tools else tool
            removed.discard(key)
    for (namespace, name), tool in tools.items():
        if (namespace, name) in removed:
            collector.leave_out(_PLACE, "it was taken away", tool=name, namespace=namespace)
        else:
            collector.add(tool, _PLACE)
    return Catalog(collector.named_tools(), collector.mappings, collector.warnings)


def _named(keys: Collection[tuple[str | None, str]], names: Sequence[ToolName]) -> set[tuple[str | None, str]]:
    """Return the keys of the tools with these names. An entry with no name stands for its whole namespace."""
    named = {(namespace, name) for namespace, name in names if name is not None and (namespace, name) in keys}
    whole = {namespace for namespace, name in names if name is None}
    return named | {key for key in keys if key[0] in whole} if whole else named
