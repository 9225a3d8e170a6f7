"""Loads the tools that a request lists as a catalog."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from refraction.catalog import Catalog
from refraction.catalog.cache import CachedLoader
from refraction.catalog.changes import with_changes
from refraction.catalog.collector import qualified
from refraction.errors import CatalogError
from refraction.history.history import History
from refraction.messages.conversations import Turn, listed_tools, open_request, read_conversation
from refraction.messages.events import Gap, ToolCall, ToolChange
from refraction.messages.fields import as_object, objects
from refraction.messages.provider import fit_name
from refraction.messages.providers.gemini import GEMINI
from refraction.model.values import Json
from refraction.runtime.audit import STAND_IN, safe_name

_Name: TypeAlias = tuple[str | None, str]
"""A namespace, and a name in it."""
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_log = logging.getLogger("refraction.gateway")


class ToolListing(NamedTuple):
    """What a request says of its tools."""

    specs: list[Json]
    changes: list[ToolChange]
    is_partial: bool
    """Whether turns that the upstream keeps may have added others."""


class RequestTools(NamedTuple):
    """A request's catalog, and what is not known about its tools."""

    catalog: Catalog
    unread: frozenset[str]
    """Those whose schema could not be loaded. In the catalog they take any arguments."""
    is_partial: bool = False

    def with_unlisted(self, calls: Iterable[ToolCall]) -> "RequestTools | None":
        """Add each called tool that a stored turn may have defined. Returns None if there is none."""
        listed = {(tool.namespace, tool.bare_name) for tool in self.catalog}
        named = {(call.namespace or None, call.name) for call in calls if isinstance(call.name, str)}
        # An upstream takes no tool under a name with other characters, so such a call is faulty whatever was added.
        unlisted = {
            (namespace, name)
            for namespace, name in named - listed
            if name and fit_name(name) == name and not {name, qualified(namespace, name)} & self.catalog.left_out
            if name not in self.catalog or (namespace and self.catalog.index.declared_namespaces)
        }
        return self.with_open(unlisted)._replace(is_partial=False) if unlisted else None

    def with_open(self, names: Iterable[_Name]) -> "RequestTools":
        """Add a tool that takes any arguments under each of these names."""
        listed = {tool.bare_name for tool in self.catalog if tool.description != STAND_IN}
        specs = tuple(_open_spec(*key, "" if key[1] in listed else STAND_IN) for key in sorted(names, key=repr))
        return self._replace(catalog=with_changes(self.catalog, [ToolChange(defined=specs)]))


NO_TOOLS = RequestTools(Catalog(()), frozenset(), is_partial=True)
"""Those of a request that lists none. The upstream may keep some, in a thread or a prompt."""


def tool_listing_of(request: Json, history: History | None = None) -> ToolListing:
    """Collect a request's tools and their later changes. Without a `history`, it reads what messages it can."""
    if history is None:
        listed, opening = open_request(request)
        turns: Sequence[Turn] = opening + read_conversation(objects(listed))
    else:
        turns = history.events
    changes = [turn for turn in turns if type(turn) is ToolChange]
    is_partial = any(type(turn) is Gap and turn.may_add_tools for turn in turns)
    return ToolListing(objects(listed_tools(request)), changes, is_partial)


def as_plain(offer: ToolListing) -> tuple[Any, ...]:
    """The listing as plain tuples, which the cache can use as a key."""
    return offer.specs, [*map(tuple, offer.changes)], offer.is_partial


@CachedLoader
def cached_tools(plain: tuple[Any, ...]) -> RequestTools:
    specs, changes, is_partial = plain
    return load_tools(ToolListing(specs, [*map(ToolChange._make, changes)], is_partial))


def load_tools(offer: ToolListing) -> RequestTools:
    """Load the tools. One whose schema cannot be read takes any arguments, since it worked without the gateway.

    Raises `CatalogError`.
    """
    unread: set[_Name] = set()
    catalog = _load(unread, offer.specs)
    if offer.changes:
        catalog = with_changes(catalog, offer.changes, partial(_load, unread))
    if names := _names(catalog, unread):
        shown = ", ".join(map(safe_name, sorted(names)[:10]))
        _log.warning(
            "the schemas of %d tools cannot be loaded, so their arguments are not checked: %s", len(names), shown
        )
    return RequestTools(catalog, names, offer.is_partial)


def _load(unread: set[_Name], listed: list[Json]) -> Catalog:
    """Load the specs, and add to `unread` the tools whose schemas had to be left out."""
    catalog, specs = Catalog(()), objects(listed)
    with suppress(CatalogError):
        catalog = Catalog.load({"tools": specs})  # in an envelope, no text is taken for a file's name
    read = {(tool.namespace, tool.bare_name) for tool in catalog}
    own: set[_Name] = set()
    loosened = [_loosened(spec, None, read, own) for spec in specs]
    unread |= own
    return Catalog.load({"tools": loosened}) if own else catalog


def _names(catalog: Catalog, keys: set[_Name]) -> frozenset[str]:
    return frozenset(tool.name for tool in catalog if (tool.namespace, tool.bare_name) in keys)


def _open_spec(namespace: str | None, name: str, description: str = "") -> Json:
    spec = {"name": name, "description": description, "parameters": _ANY_ARGUMENTS}
    return {"type": "namespace", "name": namespace, "tools": [spec]} if namespace else spec


def _loosened(spec: Json, namespace: str | None, read: set[_Name], unread: set[_Name]) -> Json:
    for key in filter(spec.get, GEMINI.spec_keys.holders):
        return spec | {key: [_loosened(member, namespace, read, unread) for member in objects(spec[key])]}
    name = (as_object(spec.get("function")) or spec).get("name")
    if not isinstance(name, str) or not name.strip() or (namespace, name) in read:
        return spec
    if spec.get("type") == "namespace":
        return spec | {"tools": [_loosened(member, name, read, unread) for member in objects(spec.get("tools"))]}
    unread.add((namespace, name))
    return _open_spec(None, name)
