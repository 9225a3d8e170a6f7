"""Finding what a `$ref` points at, without the network and without leaving the catalog's folder."""

from urllib.parse import unquote

from refraction.catalog.findings import Source
from refraction.catalog.limits import MAX_DEPTH
from refraction.catalog.normalise.names import DEFINITION_KEYS, Document
from refraction.catalog.normalise.scopes import Located, join
from refraction.errors import FileError
from refraction.files.reading import read_data
from refraction.model.lazy import lazy_pattern

_ADDRESS = lazy_pattern(r"[a-zA-Z][a-zA-Z0-9+.-]*:|[/\\]{2}")
_MISSING = object()


class UnresolvedRefError(Exception):
    """A `$ref` leads nowhere, or somewhere that may not be read."""


class Resolver:
    def __init__(self, source: Source) -> None:
        self._source = source

    def resolve(self, reference: str, origin: Located) -> Located:
        address, _, fragment = reference.partition("#")
        try:
            document = self._document(address, origin) if address else origin.resource()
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

    def dynamic_anchors(self, located: Located) -> dict[str, Located]:
        """Those of the resource that this is part of."""
        return self._around(located).dynamic_anchors.get(located.scope.base, {})

    def _inside(self, resource: Located, fragment: str) -> Located:
        if fragment and not fragment.startswith("/"):
            names, anchor = self._around(resource).names, f"#{unquote(fragment)}"
            found = names.exact.get(resource.scope.base + anchor) or names.loose.get(anchor)
        else:
            keys = pointer_keys(fragment)
            # A schema that was pasted into another still points at definitions that are no longer at the top.
            whole = self._source.document
            found = (
                _walk(resource, keys)
                or _walk(resource.top(), keys)
                or _walk(Located(whole, whole, resource.file).top(), keys)
            )
            if not found and len(keys) > 1 and keys[-2] in (*DEFINITION_KEYS, "schemas"):
                found = self._around(resource).names.loose.get(f"/{keys[-1]}")
        if found is None:
            raise UnresolvedRefError("points at nothing")
        return found

    def _document(self, address: str, origin: Located) -> Located:
        names = self._around(origin).names
        exact = names.exact.get(f"{join(origin.scope.base, address)}#")
        if found := exact or names.loose.get(address) or names.loose.get(f"/{address}"):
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
        return Located(files[file], files[file], file).top()

    def _around(self, located: Located) -> Document:
        known = self._source.findings.documents
        if id(located.root) not in known:
            known[id(located.root)] = Document(located.top())
        return known[id(located.root)]


def pointer_keys(pointer: str) -> list[str]:
    return [unquote(key).replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]


def _walk(located: Located, keys: list[str]) -> Located | None:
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
