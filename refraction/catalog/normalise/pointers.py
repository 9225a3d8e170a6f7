"""Finding what a `$ref` points at, without the network and without leaving the catalog's folder."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from refraction.catalog.findings import Source
from refraction.catalog.limits import MAX_DEPTH
from refraction.errors import FileError
from refraction.files.reading import read_data
from refraction.model.values import Json

_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|[/\\]{2}")
_DEFINITION_KEYS = ("$defs", "definitions", "defs")
_MISSING = object()


class UnresolvedRefError(Exception):
    """A `$ref` leads nowhere, or somewhere that may not be read."""


class Located(NamedTuple):
    """A value, with the document against which the references inside it resolve."""

    value: Json
    root: Json
    file: Path | None = None

    def at(self, value: Json) -> "Located":
        return Located(value, self.root, self.file)


class Resolver:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._names: dict[int, tuple[Json, dict[str, list[Located]]]] = {}

    def resolve(self, reference: str, origin: Located) -> Located:
        address, _, fragment = reference.partition("#")
        try:
            document = self._document(address, origin) if address else origin.at(origin.root)
            return self._inside(document, fragment)
        except UnresolvedRefError as error:
            raise UnresolvedRefError(f"$ref {reference!r} {error}") from None

    def follow(self, located: Located) -> Located:
        """The object at the end of a chain of references."""
        for _ in range(MAX_DEPTH):
            reference = located.value.get("$ref") if isinstance(located.value, dict) else None
            if not isinstance(reference, str):
                return located
            located = self.resolve(reference, located)
        raise UnresolvedRefError(f"$ref {reference!r} leads round in a circle")

    def _inside(self, document: Located, fragment: str) -> Located:
        if fragment and not fragment.startswith("/"):
            found = self._named(f"#{fragment}", document)
        else:
            keys = pointer_keys(fragment)
            for root in (document.value, self._source.document):
                if (value := _walk(root, keys)) is not _MISSING:
                    return Located(value, root, document.file)
            # A schema that was pasted into another still points at definitions that are no longer at the top.
            is_definition = len(keys) > 1 and keys[-2] in (*_DEFINITION_KEYS, "schemas")
            found = self._named(f"/{keys[-1]}", document) if is_definition else None
        if found is None:
            raise UnresolvedRefError("points at nothing")
        return found

    def _document(self, address: str, origin: Located) -> Located:
        if found := self._named(address, origin) or self._named(f"/{address}", origin):
            return found
        if _ADDRESS.match(address):
            raise UnresolvedRefError("is an address, and nothing is fetched")
        source = self._source
        folder, files, warn = source.folder, source.findings.files, source.findings.warnings.append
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
        return Located(files[file], files[file], file)

    def _named(self, name: str, document: Located) -> Located | None:
        """The one schema with this `$id`, this `#anchor` or this `/definition`."""
        if id(document.root) not in self._names:
            self._names[id(document.root)] = document.root, _index(document)
        found = self._names[id(document.root)][1].get(name, [])
        try:
            return found[0] if found and all(other.value == found[0].value for other in found[1:]) else None
        except RecursionError:
            return None


def pointer_keys(pointer: str) -> list[str]:
    return [unquote(key).replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]


def _walk(value: Json, keys: list[str]) -> Json:
    for key in keys:
        if isinstance(value, list):
            value = {str(place): item for place, item in enumerate(value)}
        if not isinstance(value, dict):
            return _MISSING
        # A caller's own YAML loader may have made numbers of the status codes.
        value = value.get(int(key) if key not in value and key.isdecimal() and len(key) < 9 else key, _MISSING)
    return value


def _index(document: Located) -> dict[str, list[Located]]:
    names: dict[str, list[Located]] = {}
    waiting, seen = [document.root], set()
    while waiting:
        node = waiting.pop()
        if not isinstance(node, dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        waiting.extend(node.values() if isinstance(node, dict) else node)
        if isinstance(node, list):
            continue
        if isinstance(identifier := node.get("$id"), str):
            for name in {identifier.rstrip("#"), identifier.rpartition("/")[2]}:
                names.setdefault(name, []).append(Located(node, node, document.file))
        for key in ("$anchor", "$dynamicAnchor"):
            if isinstance(node.get(key), str):
                names.setdefault(f"#{node[key]}", []).append(document.at(node))
        for key in _DEFINITION_KEYS:
            for name, schema in node[key].items() if isinstance(node.get(key), dict) else ():
                names.setdefault(f"/{name}", []).append(document.at(schema))
    return names
