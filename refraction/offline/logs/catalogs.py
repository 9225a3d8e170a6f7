"""The tools that a trace is judged by."""

import json

from refraction.catalog import Catalog
from refraction.catalog.cache import CachedLoader
from refraction.catalog.changes import with_changes
from refraction.catalog.formats.specs import PARAMETER_KEYS
from refraction.errors import CatalogError
from refraction.messages.conversations import Reply
from refraction.messages.events import ToolCall, ToolChange
from refraction.messages.fields import as_object, objects, text_at
from refraction.model.policy import Policy
from refraction.model.values import Json
from refraction.offline.logs.forms.bodies import decoded
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.traces import Trace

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
    if given is None and trace.is_joined:
        trace.tools, trace.unchecked = _with_schemas(trace)
    catalog = catalog_of(trace.tools) if given is None else given
    if changes := [event for event in trace.events if type(event) is ToolChange]:
        # A row is judged by one catalog, so a tool that was taken away later stays in it.
        return with_changes(catalog, [ToolChange(change.defined) for change in changes])
    return catalog


def catalog_of(tools: Json) -> Catalog:
    """Rows repeat their tools, and reading those costs more than all else."""
    try:
        return _load(tools)
    except (CatalogError, ValueError) as error:
        raise BadRowError(f"its `tools` cannot be read: {error}") from None


@CachedLoader
def _load(tools: Json) -> Catalog:
    specs = json.loads(tools) if isinstance(tools, str) else tools
    specs = [specs] if isinstance(specs, dict) else specs
    # To the loader, a string is a path, and a log must not make it open files.
    if not isinstance(specs, list) or not all(isinstance(spec, dict) for spec in specs):
        raise CatalogError("expected a list of objects")
    return Catalog.load(specs)


def _called(trace: Trace) -> dict[str, list[str]]:
    """Each tool that is called, with the arguments that all its calls have."""
    called: dict[str, list[str]] = {}
    for reply in (event for event in trace.events if type(event) is Reply):
        for call in reply.events:
            if type(call) is ToolCall and call.name and isinstance(call.name, str):
                given = as_object(decoded(call.arguments))
                called[call.name] = [name for name in called.get(call.name, given) if name in given]
    return called


def _with_schemas(trace: Trace) -> tuple[Json, list[str]]:
    """OpenTelemetry lets a library record only the names of tools. Gives all, and those of them that are called."""
    specs = decoded(trace.tools)
    bare = [
        spec
        for spec in objects(specs)
        if spec.get("type") == "function" and text_at(spec, "name") and not any(map(spec.get, PARAMETER_KEYS))
    ]
    if not bare:
        return trace.tools, []
    opened = [spec | {"parameters": _ANY_ARGUMENTS} if spec in bare else spec for spec in specs]
    return opened, sorted(_called(trace).keys() & {spec["name"] for spec in bare})


def _as_called(trace: Trace, given: Catalog, policy: Policy) -> Catalog:
    called = _called(trace)
    trace.unchecked = sorted(name for name in called if name not in given)
    # An argument that every call has is not known to be optional, so no repair may drop it.
    specs = [{"name": name, "parameters": _ANY_ARGUMENTS | {"required": called[name]}} for name in trace.unchecked]
    specs += [
        {"name": name, "parameters": _ANY_ARGUMENTS}
        for name in sorted(_named_in(policy))
        if name not in called and name not in given
    ]
    return Catalog([*given, *(catalog_of(specs) if specs else ())], given.mappings)


def _named_in(policy: Policy) -> set[str]:
    """These exist too, though this trace may not call them."""
    names = {name for rule in policy.rules for name in rule.tools.exact}
    for record in policy.records.values():
        names |= {record.lookup, *record.updated_by.exact, *record.listed_by.exact}
    return names.union(policy.tools, *policy.ordering)
