"""Giving each schema that is referred to one name in `$defs`."""

import re
from collections.abc import Hashable
from typing import TypeAlias

from refraction.catalog.limits import MAX_DYNAMIC_SCOPES
from refraction.catalog.normalise.pointers import UnresolvedRefError
from refraction.catalog.normalise.scopes import Located
from refraction.model.values import Json

Bindings: TypeAlias = dict[str, Located]
"""By name, the outermost dynamic anchor on the way to a schema."""

_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]+")


class Definitions:
    """A schema is copied once for each set of bindings that it is reached with, so no reference stays dynamic."""

    def __init__(self, defs: dict[str, Json]) -> None:
        self.waiting: list[tuple[str, Located, Bindings]] = []
        """Named, but not yet read."""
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
