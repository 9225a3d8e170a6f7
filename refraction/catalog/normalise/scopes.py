"""What a schema takes from those around it: the draft that it is written in, and its base address."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

SCOPE_KEYS = frozenset({"$schema", "$id", "id"})
_LATEST_DRAFT = 2020

_DRAFT = lazy_pattern(r"json-schema\.org/draft(?:-0|/)([3467]|2019)")
_SCHEME = lazy_pattern(r"[a-zA-Z][a-zA-Z0-9+.-]*:")


class Scope(NamedTuple):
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
    scope: Scope = Scope()

    def at(self, value: Json) -> "Located":
        return Located(value, self.root, self.file, self.scope)

    def enter(self, value: Json) -> "Located":
        """Like `at`, with the value's own `$schema` and `$id` in force."""
        scope = self.scope
        if isinstance(value, dict) and value is not scope.resource and not SCOPE_KEYS.isdisjoint(value):
            if isinstance(declared := value.get("$schema"), str):
                scope = scope._replace(draft=int(found[1]) if (found := _DRAFT.search(declared)) else _LATEST_DRAFT)
            # The older drafts ignore an `$id` beside a `$ref`, yet generators write both at the top.
            is_ignored = scope.is_before(2019) and "$ref" in value and not declared
            if not is_ignored and (address := identifier_of(value, scope).partition("#")[0]):
                scope = Scope(scope.draft, join(scope.base, address), value)
        return Located(value, self.root, self.file, scope)

    def top(self) -> "Located":
        return Located(self.root, self.root, self.file).enter(self.root)

    def resource(self) -> "Located":
        return self.at(self.root if self.scope.resource is None else self.scope.resource)


def identifier_of(schema: dict[str, Json], scope: Scope) -> str:
    identifier = schema.get("$id", schema.get("id") if scope.is_before(6) else None)
    return identifier if isinstance(identifier, str) else ""


def join(base: str, address: str) -> str:
    """As RFC 3986 says, for any scheme. `urljoin` alone drops a base whose scheme it does not know."""
    if _SCHEME.match(address):
        return address
    scheme = found[0] if (found := _SCHEME.match(base)) else ""
    try:
        return scheme + urljoin(base.removeprefix(scheme), address)
    except ValueError:
        return address
