"""The tools that a trace is judged by."""

import json
import re
from dataclasses import replace
from functools import lru_cache

from refraction.catalog import Catalog
from refraction.catalog.changes import with_changes
from refraction.errors import CatalogError
from refraction.messages.conversations import Reply
from refraction.messages.events import ToolCall, ToolChange
from refraction.model.policy import Policy
from refraction.model.values import Json
from refraction.offline.logs.traces import BadRowError, Trace

_MCP = re.compile(r"mcp__.+?__|mcp_[^_]+_")
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


def catalog_for(trace: Trace, given: Catalog | None, policy: Policy) -> Catalog:
    """The `given` catalog, or else the trace's own. Raises `BadRowError`.

    Many tracing libraries record no schemas, and no catalog has a coding agent's own tools. Such a tool is taken to
    exist and to accept any arguments, so that the policy still applies, and is noted in `trace.unchecked`.
    """
    if trace.is_transcript or (trace.is_joined and given is None and not trace.tools):
        return _as_called(trace, given or Catalog(()), policy)
    if given is None and trace.tools is None:
        raise BadRowError("has no `tools`, and no catalog was given")
    catalog = catalog_of(trace.tools) if given is None else given
    if changes := [event for event in trace.events if type(event) is ToolChange]:
        # A row is judged by one catalog, so a tool that was taken away later stays in it.
        return with_changes(catalog, [ToolChange(change.defined) for change in changes])
    return catalog


def catalog_of(tools: Json) -> Catalog:
    """Rows repeat their tools, and reading those costs more than all else."""
    try:
        return _load(tools if isinstance(tools, str) else json.dumps(tools))
    except (CatalogError, ValueError) as error:
        raise BadRowError(f"its `tools` cannot be read: {error}") from None


@lru_cache(maxsize=64)
def _load(text: str) -> Catalog:
    specs = json.loads(text)
    specs = [specs] if isinstance(specs, dict) else specs
    # To the loader, a string is a path, and a log must not make it open files.
    if not isinstance(specs, list) or not all(isinstance(spec, dict) for spec in specs):
        raise CatalogError("expected a list of objects")
    return Catalog.load(specs)


def _as_called(trace: Trace, given: Catalog, policy: Policy) -> Catalog:
    replies = (event for event in trace.events if type(event) is Reply)
    calls = (one for reply in replies for one in reply.events if type(one) is ToolCall)
    names = {call.name for call in calls if call.name and isinstance(call.name, str)}
    known = {name: tool for name in sorted(names) if (tool := given.get(name) or given.get(_MCP.sub("", name, 1)))}
    trace.unchecked = sorted(names - known.keys())
    # A rule needs its look-ups, though this trace may have made none.
    lookups = {record.lookup for record in policy.records.values()} - names - {tool.name for tool in given}
    specs = [{"name": name, "parameters": _ANY_ARGUMENTS} for name in (*trace.unchecked, *sorted(lookups))]
    renamed = [replace(tool, name=name, namespace=None) for name, tool in known.items() if name not in given]
    others = [tool for tool in given if tool.name in names or not renamed]
    return Catalog([*others, *renamed, *(catalog_of(specs) if specs else ())], given.mappings)
