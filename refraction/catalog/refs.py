"""Resolves a schema's `$ref`s, without the network and without leaving the catalog's folder.

`Located` tracks the scope that a reference is read in, and `RefResolver` finds its target. `Definitions` gives each
target a name in `$defs`, and `CycleCutter` removes the references that would never end.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote, urljoin

from refraction.catalog.collector import MAX_DEPTH, MAX_DYNAMIC_SCOPES, SpecSource
from refraction.catalog.keywords import SCHEMA_MAPS, UNIONS
from refraction.catalog.schema import DEFS, target_of
from refraction.errors import FileError
from refraction.files.reading import read_data
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.values import Json

SCOPE_KEYS = frozenset({"$schema", "$id", "id"})
_LATEST_DRAFT = 2020

DEFINITION_KEYS = ("$defs", "definitions", "defs")
_SCHEMA_TABLES = frozenset({*DEFINITION_KEYS, *SCHEMA_MAPS, "dependencies", "schemas", "responses"})
_CONTAINERS = (dict, list)
_DATA_KEYWORDS = frozenset({"const", "enum", "default", "example", "examples"})
_ADDRESS = lazy_pattern(r"[a-zA-Z][a-zA-Z0-9+.-]*:|[/\\]{2}")
_MISSING = object()
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]+")
_MAX_EXPANSION = 10_000
_DRAFT = lazy_pattern(r"json-schema\.org/draft(?:-0|/)([3467]|2019)")
_SCHEME = lazy_pattern(r"[a-zA-Z][a-zA-Z0-9+.-]*:")


class UnresolvedRefError(Exception):
    """A `$ref` leads nowhere, or somewhere that may not be read."""


class RefScope(NamedTuple):
    """What a schema inherits from those around it: the draft that it is written in, and its base address."""

    draft: int | None = None
    """3, 4, 6, 7, 2019 or 2020, if a `$schema` says."""
    base: str = ""
    resource: Json = None
    """The nearest schema with an `$id`, which is what `#` means."""

    def is_before(self, draft: int) -> bool:
        return self.draft is not None and self.draft < draft


class Located(NamedTuple):
    """A value, with the document and the scope against which the references inside it resolve."""

    value: Json
    root: Json
    file: Path | None = None
    scope: RefScope = RefScope()

    def at(self, value: Json) -> "Located":
        """Return another value in the same scope."""
        return Located(value, self.root, self.file, self.scope)

    def enter(self, value: Json) -> "Located":
        """Return another value, with its own `$schema` and `$id` in force."""
        scope = self.scope
        if isinstance(value, dict) and value is not scope.resource and not SCOPE_KEYS.isdisjoint(value):
            if isinstance(declared := value.get("$schema"), str):
                scope = scope._replace(draft=int(found[1]) if (found := _DRAFT.search(declared)) else _LATEST_DRAFT)
            # The older drafts ignore an `$id` beside a `$ref`, yet generators write both at the top.
            is_ignored = scope.is_before(2019) and "$ref" in value and not declared
            if not is_ignored and (address := identifier_of(value, scope).partition("#")[0]):
                scope = RefScope(scope.draft, join_address(scope.base, address), value)
        return Located(value, self.root, self.file, scope)

    def top(self) -> "Located":
        return Located(self.root, self.root, self.file).enter(self.root)

    def resource(self) -> "Located":
        return self.at(self.root if self.scope.resource is None else self.scope.resource)


def identifier_of(schema: dict[str, Json], scope: RefScope) -> str:
    identifier = schema.get("$id", schema.get("id") if scope.is_before(6) else None)
    return identifier if isinstance(identifier, str) else ""


def join_address(base: str, address: str) -> str:
    """Resolve an address against a base as RFC 3986 says. `urljoin` drops a base whose scheme it does not know."""
    if _SCHEME.match(address):
        return address
    scheme = found[0] if (found := _SCHEME.match(base)) else ""
    try:
        return scheme + urljoin(base.removeprefix(scheme), address)
    except ValueError:
        return address


class SchemaDocument:
    """A document's named schemas and dynamic anchors. Each is searched for once, when first needed."""

    def __init__(self, top: Located) -> None:
        self._top = top

    @cached_property
    def names(self) -> "SchemaNames":
        return SchemaNames(self._top)

    @cached_property
    def dynamic_anchors(self) -> dict[str, dict[str, Located]]:
        return self.names.dynamic if _has_dynamic_anchors(self._top.root) else {}


class SchemaNames:
    """The schemas of a document that a reference can name."""

    def __init__(self, top: Located) -> None:
        self.exact: dict[str, Located | None] = {}
        """The schemas by `ADDRESS#` and `ADDRESS#anchor`. A name that different schemas share has None."""
        self.loose: dict[str, Located | None] = {}
        """The same, whatever the scope: by `$id` as written, by its last part, by `#anchor` and by `/definition`."""
        self.dynamic: dict[str, dict[str, Located]] = {}
        """The dynamic anchors of each resource, by its address. A `$recursiveAnchor` is one with no name."""
        waiting, seen = [(top, False)], set()
        while waiting:
            located, is_table = waiting.pop()
            if not isinstance(node := located.value, dict | list) or id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, dict) and not is_table:
                located = located.enter(node)
                self._add(located)
            # The keys of a table are names, so `default` there is a property and no keyword.
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                if isinstance(child, dict | list) and (is_table or key not in _DATA_KEYWORDS):
                    waiting.append((located.at(child), not is_table and key in _SCHEMA_TABLES))

    def _add(self, located: Located) -> None:
        node, base = located.value, located.scope.base
        address, _, fragment = identifier_of(node, located.scope).partition("#")
        if node is located.scope.resource:
            _register(self.exact, f"{base}#", located)
        if address:
            _register(self.loose, address, located)
            _register(self.loose, address.rpartition("/")[2], located)
        for anchor in (fragment, node.get("$anchor"), node.get("$dynamicAnchor")):
            if anchor and isinstance(anchor, str):
                _register(self.exact, f"{base}#{anchor}", located)
                _register(self.loose, f"#{anchor}", located)
        if (anchor := dynamic_anchor(node)) or (anchor == "" and node is located.resource().value):
            self.dynamic.setdefault(base, {})[anchor] = located
        for key in DEFINITION_KEYS:
            for name, schema in node[key].items() if isinstance(node.get(key), dict) else ():
                _register(self.loose, f"/{name}", located.enter(schema))


def dynamic_anchor(schema: Json) -> str | None:
    if not isinstance(schema, dict):
        return None
    anchor = schema.get("$dynamicAnchor")
    return anchor if isinstance(anchor, str) else "" if schema.get("$recursiveAnchor") is True else None


def _has_dynamic_anchors(document: Json) -> bool:
    """Search a document for any dynamic anchor. This is far quicker than building `SchemaNames`."""
    waiting, seen = [document], set()
    for node in waiting:
        if isinstance(node, dict) and ("$dynamicAnchor" in node or "$recursiveAnchor" in node):
            return True
        if isinstance(node, _CONTAINERS) and id(node) not in seen:
            seen.add(id(node))
            waiting += node.values() if isinstance(node, dict) else node
    return False


def _register(names: dict[str, Located | None], name: str, located: Located) -> None:
    first = names.setdefault(name, located)
    try:
        if first and first.value is not located.value and first.value != located.value:
            names[name] = None
    except RecursionError:
        names[name] = None


class RefResolver:
    """Finds what a `$ref` points at. Its methods raise `UnresolvedRefError`."""

    def __init__(self, source: SpecSource) -> None:
        self._source = source

    def resolve(self, reference: str, origin: Located) -> Located:
        address, _, fragment = reference.partition("#")
        try:
            document = self._document(address, origin) if address else origin.resource()
            return self._inside(document, fragment)
        except UnresolvedRefError as error:
            raise UnresolvedRefError(f"$ref {reference!r} {error}") from None

    def follow(self, located: Located) -> Located:
        """Return the object at the end of a chain of references."""
        for _ in range(MAX_DEPTH):
            reference = located.value.get("$ref") if isinstance(located.value, dict) else None
            if not isinstance(reference, str):
                return located
            located = self.resolve(reference, located)
        raise UnresolvedRefError(f"$ref {reference!r} leads round in a circle")

    def dynamic_anchors(self, located: Located) -> dict[str, Located]:
        """Return the dynamic anchors of the resource that this value is part of."""
        return self._document_of(located).dynamic_anchors.get(located.scope.base, {})

    def _inside(self, resource: Located, fragment: str) -> Located:
        if fragment and not fragment.startswith("/"):
            names, anchor = self._document_of(resource).names, f"#{unquote(fragment)}"
            found = names.exact.get(resource.scope.base + anchor) or names.loose.get(anchor)
        else:
            keys = pointer_keys(fragment)
            # A schema that was pasted into another still points at definitions that are no longer at the top.
            whole = self._source.document
            found = (
                _walk_pointer(resource, keys)
                or _walk_pointer(resource.top(), keys)
                or _walk_pointer(Located(whole, whole, resource.file).top(), keys)
            )
            if not found and len(keys) > 1 and keys[-2] in (*DEFINITION_KEYS, "schemas"):
                found = self._document_of(resource).names.loose.get(f"/{keys[-1]}")
        if found is None:
            raise UnresolvedRefError("points at nothing")
        return found

    def _document(self, address: str, origin: Located) -> Located:
        names = self._document_of(origin).names
        exact = names.exact.get(f"{join_address(origin.scope.base, address)}#")
        if found := exact or names.loose.get(address) or names.loose.get(f"/{address}"):
            return found
        if _ADDRESS.match(address):
            raise UnresolvedRefError("is an address, and nothing is fetched")
        source = self._source
        folder, files, warn = source.folder, source.collector.files, source.collector.warnings.append
        if folder is None or origin.file is None:
            raise UnresolvedRefError("names a file, but the catalog was not read from one")
        try:
            file = (origin.file.parent / unquote(address)).resolve()
            if not file.is_relative_to(folder):
                raise UnresolvedRefError("leads outside the catalog's folder")
            if not file.is_file():
                raise UnresolvedRefError("names no file")
            if file not in files:
                files[file] = source.document if file == source.file else read_data(file, warn=warn)
        except (FileError, OSError, ValueError, RuntimeError) as error:
            raise UnresolvedRefError(f"cannot be followed: {error}") from None
        return Located(files[file], files[file], file).top()

    def _document_of(self, located: Located) -> SchemaDocument:
        known: dict[int, SchemaDocument] = self._source.collector.documents
        if id(located.root) not in known:
            known[id(located.root)] = SchemaDocument(located.top())
        return known[id(located.root)]


def pointer_keys(pointer: str) -> list[str]:
    return [unquote(key).replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]


def _walk_pointer(located: Located, keys: list[str]) -> Located | None:
    for key in keys:
        value = located.value
        if isinstance(value, list):
            value = {str(place): item for place, item in enumerate(value)}
        if not isinstance(value, dict):
            return None
        # A caller's own YAML loader may have made numbers of the status codes.
        value = value.get(int(key) if key not in value and key.isdecimal() and len(key) < 9 else key, _MISSING)
        if value is _MISSING:
            return None
        located = located.enter(value)
    return located


Bindings: TypeAlias = dict[str, Located]
"""For each name, the outermost dynamic anchor on the way to a schema."""


class Definitions:
    """Gives each schema that is referred to a name in `$defs`.

    A schema is copied once for each set of bindings that it is reached with, so no reference stays dynamic.
    """

    def __init__(self, defs: dict[str, Json]) -> None:
        self.waiting: list[tuple[str, Located, Bindings]] = []
        """The schemas that have a name, but have not been read yet."""
        self._defs = defs
        self._copies: dict[Hashable, tuple[Located, dict[Hashable, str]]] = {}

    def name(self, reference: str, target: Located, bindings: Bindings) -> str:
        _, copies = self._copies.setdefault((id(target.value), target.scope.base), (target, {}))
        bound = frozenset((anchor, id(located.value)) for anchor, located in bindings.items())
        if bound not in copies:
            if len(copies) == MAX_DYNAMIC_SCOPES:
                raise UnresolvedRefError(f"$ref {reference!r} is reached in over {MAX_DYNAMIC_SCOPES} dynamic scopes")
            name = _UNSAFE_IN_NAME.sub("_", reference.rpartition("/")[2]).strip("_")[:80] or "root"
            while name in self._defs:
                name = f"{name}_{len(self._defs)}"
            self._defs[name], copies[bound] = {}, name
            self.waiting.append((name, target, bindings))
        return copies[bound]


class CycleCutter:
    """Removes the references that would send a validator round in circles on one value.

    It follows only the keywords that apply to the same value. Recursion through a property or an item is fine.
    """

    def __init__(self, defs: dict[str, Json]) -> None:
        self._defs = defs
        self._extents: dict[str, tuple[int, int]] = {}
        """For each finished definition, how deep it goes and how many nodes it expands to."""

    def cut(self, names: list[str], warn: Callable[[str], None]) -> None:
        for name in names:
            self._separate_parents(name)
        for name in names:
            self._measure(name, (), 0, warn)

    def _separate_parents(self, child: str) -> None:
        """Where a parent is a union of its children, let a child extend just what the parent itself declares."""
        for part in _parts(self._defs[child], "allOf"):
            name = target_of(part)
            parent = self._defs.get(name)
            if any(target_of(branch) == child for union in UNIONS for branch in _parts(parent, union)):
                # No other name has a dot, so this one is free.
                base = {key: value for key, value in self._defs[name].items() if key not in UNIONS}
                self._defs[f"{name}.base"] = base
                part["$ref"] += ".base"

    def _measure(self, name: str, entered: tuple[str, ...], depth: int, warn: Callable[[str], None]) -> tuple[int, int]:
        """Return how deep a definition goes and how many nodes it expands to, cutting references on the way."""
        if name in self._extents:
            return self._extents[name]
        entered = (*entered, name)
        height = size = 0
        for node, level in _same_value_nodes(self._defs[name], 1):
            height, size = max(height, level), size + 1
            for union in UNIONS:
                # A branch that is only the union again adds no values to it.
                if branches := [branch for branch in node.get(union, ()) if branch != {"$ref": DEFS + name}]:
                    node[union] = branches
            if not (target := target_of(node)):
                continue
            if target not in entered and depth + level < MAX_DEPTH:
                below, nodes = self._measure(target, entered, depth + level, warn)
                if level + below <= MAX_DEPTH and size + nodes <= _MAX_EXPANSION:
                    height, size = max(height, level + below), size + nodes
                    continue
            fault = "leads back to itself" if target in entered else "expands through too many others"
            warn(f"the definition `{target}` {fault}, so that reference constrains nothing")
            del node["$ref"]
        self._extents[name] = height, size
        return height, size


def _parts(node: Json, keyword: str) -> list[Json]:
    return node.get(keyword, []) if isinstance(node, dict) else []


def _same_value_nodes(node: Json, level: int) -> Iterator[tuple[dict[str, Json], int]]:
    if isinstance(node, dict):
        yield node, level
        children = [part for keyword in ("allOf", *UNIONS) for part in node.get(keyword, ())]
        children += [node[keyword] for keyword in ("not", "if", "then", "else") if keyword in node]
        for child in (*children, *node.get("dependentSchemas", {}).values()):
            yield from _same_value_nodes(child, level + 1)
