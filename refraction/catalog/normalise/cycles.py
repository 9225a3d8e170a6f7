"""Cutting the references that would send a validator round and round on one value."""

from collections.abc import Callable, Iterator

from refraction.catalog.limits import MAX_DEPTH
from refraction.catalog.normalise.keywords import UNIONS
from refraction.catalog.schema import DEFS, target_of
from refraction.model.values import Json

_MAX_EXPANSION = 10_000


class CycleCutter:
    """Follows only the keywords that apply to the same value. Recursion through a property or an item is left be."""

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
        if name in self._extents:
            return self._extents[name]
        entered = (*entered, name)
        height = size = 0
        for node, level in _in_place(self._defs[name], 1):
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


def _in_place(node: Json, level: int) -> Iterator[tuple[dict[str, Json], int]]:
    if isinstance(node, dict):
        yield node, level
        children = [part for keyword in ("allOf", *UNIONS) for part in node.get(keyword, ())]
        children += [node[keyword] for keyword in ("not", "if", "then", "else") if keyword in node]
        for child in (*children, *node.get("dependentSchemas", {}).values()):
            yield from _in_place(child, level + 1)
