"""Loose type names, such as `int or float` and `List[str]`, as schemas. An unknown name constrains nothing."""

from copy import deepcopy
from functools import lru_cache

from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

_SPELLINGS = {
    "string": "string str text char character date datetime date-time time uuid url uri email",
    "integer": "integer int long short bigint int8 int16 int32 int64 uint uint32 uint64",
    "number": "number float double decimal numeric real float32 float64",
    "boolean": "boolean bool",
    "array": "array list tuple set frozenset sequence iterable arraylist vector",
    "object": "object dict dictionary map mapping hashmap hashtable record struct",
    "null": "null none nonetype",
}
JSON_TYPES = frozenset(_SPELLINGS)
_TYPES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_MAX_LENGTH = 200

_REMARK = lazy_pattern(r"\s*(?:\([^()]*\)|,\s*(?:optional|required|default\b.*))$")
_GENERIC = lazy_pattern(r"([\w.]+)\s*[\[<](.*)[\]>]")
_COLLECTION_OF = lazy_pattern(r"(?:an? )?(\w+) of (.+)")
_BRACKET_OR_SEPARATOR = lazy_pattern(r"[\[<(]|[\]>)]|\||,|/| or ")


def read_type(declared: Json) -> dict[str, Json]:
    """The `type`, and perhaps the `items`, that a name or a list of names stands for. The result is the caller's."""
    names = declared if isinstance(declared, list | tuple) else [declared]
    if not all(name is None or (isinstance(name, str) and len(name) <= _MAX_LENGTH) for name in names):
        return {}
    return deepcopy(_union([_read("null" if name is None else name.lower()) for name in names]))


@lru_cache(maxsize=1024)
def _read(text: str) -> dict[str, Json]:
    text = _REMARK.sub("", text.strip())
    if name := _named(text):
        return {"type": name}
    parts = _split(text)
    if (match := _COLLECTION_OF.fullmatch(text)) and (name := _named(match[1])):
        if name != "array":
            return {"type": name} if len(parts) == 1 else {}
        if len(parts) == 1:
            return _array(_read(match[2]))
        # In "list of int or str", the second name may be an item's or the whole value's.
        return _union([{"type": "array"}, *map(_read, parts[1:])])
    if len(parts) > 1:
        return _union([_read(part) for part in parts])
    if text.endswith("[]"):
        return _array(_read(text[:-2]))
    match = _GENERIC.fullmatch(text)
    return _generic(match[1].rpartition(".")[2], match[2]) if match else {}


def _named(text: str) -> str | None:
    text = text.removeprefix("typing.")
    return _TYPES.get(text) or _TYPES.get(text.removesuffix("s"))


def _generic(head: str, inner: str) -> dict[str, Json]:
    if head in ("optional", "union"):
        return _union([_read(inner), *([{"type": "null"}] if head == "optional" else [])])
    name = _named(head)
    if name == "array" and head != "tuple":
        return _array(_read(inner))
    return {"type": name} if name else {}


def _split(text: str) -> list[str]:
    """The alternatives that stand outside any bracket."""
    parts, depth, start = [], 0, 0
    for match in _BRACKET_OR_SEPARATOR.finditer(text):
        depth += (match[0] in "[<(") - (match[0] in "]>)")
        if depth == 0 and match[0] not in "]>)":
            parts.append(text[start : match.start()])
            start = match.end()
    return [part for part in [*parts, text[start:]] if part.strip()]


def _array(items: dict[str, Json]) -> dict[str, Json]:
    return {"type": "array", "items": items} if items else {"type": "array"}


def _union(options: list[dict[str, Json]]) -> dict[str, Json]:
    if not options or not all(options):
        return {}
    names = list(dict.fromkeys(name for option in options for name in types_of(option)))
    union: dict[str, Json] = {"type": names[0] if len(names) == 1 else names}
    items = _union([option.get("items", {}) for option in options if "array" in types_of(option)])
    return {**union, "items": items} if items else union


def types_of(node: dict[str, Json]) -> list[str]:
    """The names under a normalised node's own `type`."""
    declared = node.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)
