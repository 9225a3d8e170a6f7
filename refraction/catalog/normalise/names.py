"""The schemas of a document that a reference can name."""

from refraction.catalog.normalise.keywords import SCHEMA_MAPS
from refraction.catalog.normalise.scopes import Located, identifier_of
from refraction.model.lazy import cached_property
from refraction.model.values import Json

DEFINITION_KEYS = ("$defs", "definitions", "defs")
_TABLES = frozenset({*DEFINITION_KEYS, *SCHEMA_MAPS, "dependencies", "schemas", "responses"})
_CONTAINERS = (dict, list)
_DATA = frozenset({"const", "enum", "default", "example", "examples"})


class Document:
    """Each search of it is made once, on first need."""

    def __init__(self, top: Located) -> None:
        self._top = top

    @cached_property
    def names(self) -> "Names":
        return Names(self._top)

    @cached_property
    def dynamic_anchors(self) -> dict[str, dict[str, Located]]:
        return self.names.dynamic if _has_dynamic_anchors(self._top.root) else {}


class Names:
    def __init__(self, top: Located) -> None:
        self.exact: dict[str, Located | None] = {}
        """By `ADDRESS#` and `ADDRESS#anchor`. None where different schemas have one name."""
        self.loose: dict[str, Located | None] = {}
        """Whatever the scope: by `$id` as written, by its last part, by `#anchor` and by `/definition`."""
        self.dynamic: dict[str, dict[str, Located]] = {}
        """By address, the dynamic anchors of a resource. A `$recursiveAnchor` is one with no name."""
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
                if isinstance(child, dict | list) and (is_table or key not in _DATA):
                    waiting.append((located.at(child), not is_table and key in _TABLES))

    def _add(self, located: Located) -> None:
        node, base = located.value, located.scope.base
        address, _, fragment = identifier_of(node, located.scope).partition("#")
        if node is located.scope.resource:
            _note(self.exact, f"{base}#", located)
        if address:
            _note(self.loose, address, located)
            _note(self.loose, address.rpartition("/")[2], located)
        for anchor in (fragment, node.get("$anchor"), node.get("$dynamicAnchor")):
            if anchor and isinstance(anchor, str):
                _note(self.exact, f"{base}#{anchor}", located)
                _note(self.loose, f"#{anchor}", located)
        if (anchor := dynamic_anchor(node)) or (anchor == "" and node is located.resource().value):
            self.dynamic.setdefault(base, {})[anchor] = located
        for key in DEFINITION_KEYS:
            for name, schema in node[key].items() if isinstance(node.get(key), dict) else ():
                _note(self.loose, f"/{name}", located.enter(schema))


def dynamic_anchor(schema: Json) -> str | None:
    if not isinstance(schema, dict):
        return None
    anchor = schema.get("$dynamicAnchor")
    return anchor if isinstance(anchor, str) else "" if schema.get("$recursiveAnchor") is True else None


def _has_dynamic_anchors(document: Json) -> bool:
    """Far quicker than `Names`, which most documents never need."""
    waiting, seen = [document], set()
    for node in waiting:
        if isinstance(node, dict) and ("$dynamicAnchor" in node or "$recursiveAnchor" in node):
            return True
        if isinstance(node, _CONTAINERS) and id(node) not in seen:
            seen.add(id(node))
            waiting += node.values() if isinstance(node, dict) else node
    return False


def _note(names: dict[str, Located | None], name: str, located: Located) -> None:
    first = names.setdefault(name, located)
    try:
        if first and first.value is not located.value and first.value != located.value:
            names[name] = None
    except RecursionError:
        names[name] = None
