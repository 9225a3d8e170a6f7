"""A request's tools as a catalog, kept by their content."""

import hashlib
import logging
import marshal
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from refraction.catalog import Catalog
from refraction.errors import CatalogError
from refraction.messages.conversations import listed_tools, open_request, read_conversation
from refraction.messages.events import ToolChange
from refraction.messages.fields import as_object, objects
from refraction.model.values import Json
from refraction.runtime.rows import safe_name
from refraction.serving.gateway.settings import MIB

MAX_CATALOGS = 128
MAX_CATALOG_BYTES = 16 * MIB
"""Of all the specifications whose catalogs are kept."""

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_log = logging.getLogger("refraction.gateway")


class Tools(NamedTuple):
    catalog: Catalog
    unread: frozenset[str]
    """Those whose schema could not be loaded. In the catalog they take any arguments."""


class Key(NamedTuple):
    digest: bytes
    size: int


def specs_of(request: Json) -> list[Json]:
    """The tools that a request lists, and those that its conversation adds."""
    listed, _ = open_request(request)
    changes = (turn for turn in read_conversation(objects(listed)) if type(turn) is ToolChange)
    return objects(listed_tools(request)) + objects([spec for change in changes for spec in change.defined])


def key_of(specs: list[Json]) -> Key:
    written = marshal.dumps(specs, 2)  # several times as fast as JSON, and this version depends on nothing but values
    return Key(hashlib.sha256(written).digest(), len(written))


class ToolCache:
    """For one event loop."""

    def __init__(self) -> None:
        self._recent: OrderedDict[Key, Tools] = OrderedDict()
        self._size = 0

    def get(self, key: Key) -> Tools | None:
        if (tools := self._recent.get(key)) is not None:
            self._recent.move_to_end(key)
        return tools

    def put(self, key: Key, tools: Tools) -> None:
        self._size += 0 if key in self._recent else key.size
        self._recent[key] = tools
        while len(self._recent) > MAX_CATALOGS or (self._size > MAX_CATALOG_BYTES and len(self._recent) > 1):
            self._size -= self._recent.popitem(last=False)[0].size


def load_tools(specs: list[Json]) -> Tools:
    """A tool that cannot be read worked without the gateway, and has to go on working. Raises `CatalogError`."""
    catalog = Catalog(())
    with suppress(CatalogError):
        catalog = Catalog.load({"tools": specs})  # in an envelope, no text is taken for a file's name
    read = {(tool.namespace, tool.bare_name) for tool in catalog}
    unread: set[tuple[str | None, str]] = set()
    loosened = [_loosened(spec, None, read, unread) for spec in specs]
    if not unread:
        return Tools(catalog, frozenset())
    catalog = Catalog.load({"tools": loosened})
    names = frozenset(tool.name for tool in catalog if (tool.namespace, tool.bare_name) in unread)
    shown = ", ".join(map(safe_name, sorted(names)[:10]))
    _log.warning("the schemas of %d tools cannot be loaded, so their arguments are not checked: %s", len(names), shown)
    return Tools(catalog, names)


def _loosened(
    spec: Json, namespace: str | None, read: set[tuple[str | None, str]], unread: set[tuple[str | None, str]]
) -> Json:
    name = (as_object(spec.get("function")) or spec).get("name")
    if not isinstance(name, str) or not name.strip() or (namespace, name) in read:
        return spec
    if spec.get("type") == "namespace":
        return spec | {"tools": [_loosened(member, name, read, unread) for member in objects(spec.get("tools"))]}
    unread.add((namespace, name))
    return {"name": name, "parameters": _ANY_ARGUMENTS}
