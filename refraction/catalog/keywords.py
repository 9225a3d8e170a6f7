"""Reads the keywords, type names and patterns of other schema dialects, and common mistakes, as draft 2020-12."""

import json
import math
import re
from copy import deepcopy
from functools import lru_cache

import jsonschema_rs

from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json, type_name

COUNTS = frozenset(
    f"{end}{subject}" for end in ("min", "max") for subject in ("Length", "Items", "Properties", "Contains")
)
BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
TEXTS = frozenset({"description", "title", "format"})
FLAGS = frozenset({"uniqueItems", "deprecated", "readOnly", "writeOnly"})
UNIONS = ("anyOf", "oneOf")
SCHEMA_LISTS = frozenset({*UNIONS, "allOf", "prefixItems"})
SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
SUBSCHEMAS = frozenset(
    {"items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"}
    | {"not", "if", "then", "else"}
)
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
KEYWORDS = frozenset(
    {"type", "enum", "const", "default", "examples", "pattern", "required", "dependentRequired", "nullable"}
    | {"$schema", "$id", "$defs", "definitions", "$comment"}
).union(COUNTS, BOUNDS, TEXTS, FLAGS, SCHEMA_LISTS, SCHEMA_MAPS, SUBSCHEMAS, REFERENCES)
_ANNOTATIONS = (
    "$ref",
    "description",
    "title",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "nullable",
)

# Google's SDKs write keywords in snake case, and `$ref` without its sign.
ALIASES = {
    **{re.sub("[A-Z]", r"_\g<0>", name).lower(): name for name in KEYWORDS if not name.islower()},
    "allowed_values": "enum",
    "default_value": "default",
    "type_": "type",
    "format_": "format",
    "ref": "$ref",
    "x-nullable": "nullable",
}

_FLAG_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_NUMBER = lazy_pattern(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")


def read_flag(value: Json) -> bool | None:
    """Return the boolean that a value stands for, also as text such as `yes`, or None."""
    if isinstance(value, str):
        return _FLAG_WORDS.get(value.lower())
    return value if isinstance(value, bool) else None


def read_number(value: Json) -> int | float | None:
    """Return the finite number that a value stands for, also as text, or None."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = json.loads(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def read_prose(value: Json) -> str:
    """Return a text without lone surrogates, which cannot be encoded. Anything but text gives an empty string."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else value.encode(errors="replace").decode()


def bare_reference(raw: dict[str, Json]) -> dict[str, Json]:
    """Return a `$ref` without the constraints beside it, which drafts before 2019-09 ignore."""
    bare = {key: raw[key] for key in _ANNOTATIONS if key in raw}
    # Undeclared arguments are refused, so whatever declares or allows one must stay.
    if isinstance(raw.get("properties"), dict):
        bare["properties"] = {name: {} for name in raw["properties"]}
    if raw.get("additionalProperties", False) is not False:
        bare["additionalProperties"] = True
    return bare


def reconcile_enum(node: dict[str, Json]) -> None:
    """Make `enum` and `type` agree where, read strictly, they would refuse the very values that are listed."""
    types, members = types_of(node), node["enum"]
    if not types or not members:
        return
    if "array" in types and set(types) <= {"array", "null"} and not any(isinstance(item, list) for item in members):
        items = node.setdefault("items", {})
        if members := [member for member in node.pop("enum") if member is not None]:
            items = node["items"] = {"enum": members, **items} if isinstance(items, dict) else {"enum": members}
            reconcile_enum(items)
        return
    node["enum"] = members = [member if _has_type(member, types) else _convert(member, types) for member in members]
    if other_types := [
        str(type_name(member)) for member in members if member is not None and not _has_type(member, types)
    ]:
        node["type"] = list(dict.fromkeys([*types, *other_types]))
    # This is how strict function calling marks an enum as optional.
    if "null" in types and None not in members:
        members.append(None)


def _has_type(value: Json, types: list[str]) -> bool:
    name = type_name(value)
    whole = name == "integer" or (name == "number" and value.is_integer())
    return name in types or (whole and ("number" in types or "integer" in types))


def _convert(member: Json, types: list[str]) -> Json:
    """Return an enum's member in one of these types, such as `1` for `"1"`, or else unchanged."""
    readings: list[Json] = [json.dumps(member)] if isinstance(member, int | float) else []
    if isinstance(member, str):
        readings += [read_number(member), read_flag(member)]
    return next((reading for reading in readings if reading is not None and _has_type(reading, types)), member)


def allow_null(node: dict[str, Json]) -> dict[str, Json]:
    """Return a schema that also accepts null. The node may be changed in place."""
    if node.keys().isdisjoint(("$ref", "allOf", "const", "not", *UNIONS)):
        if "type" in node and "null" not in types_of(node):
            node["type"] = [*types_of(node), "null"]
        if "enum" in node and None not in node["enum"]:
            node["enum"].append(None)
        return node
    notes: dict[str, Json] = {
        key: node.pop(key) for key in ("description", "title", "default", "readOnly") if key in node
    }
    return {**notes, "anyOf": [node, {"type": "null"}]}


# Type names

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
_MAX_TYPE_NAME_LENGTH = 200

_TRAILING_NOTE = lazy_pattern(r"\s*(?:\([^()]*\)|,\s*(?:optional|required|default\b.*))$")
_GENERIC = lazy_pattern(r"([\w.]+)\s*[\[<](.*)[\]>]")
_COLLECTION_OF = lazy_pattern(r"(?:an? )?(\w+) of (.+)")
_BRACKET_OR_SEPARATOR = lazy_pattern(r"[\[<(]|[\]>)]|\||,|/| or ")


def read_type(declared: Json) -> dict[str, Json]:
    """Return a new schema for a loose type name, such as `int or float` or `List[str]`, or for a list of them.

    An unknown name gives an empty schema, which accepts anything.
    """
    names = declared if isinstance(declared, list | tuple) else [declared]
    if not all(name is None or (isinstance(name, str) and len(name) <= _MAX_TYPE_NAME_LENGTH) for name in names):
        return {}
    return deepcopy(_union([_read_type_name("null" if name is None else name.lower()) for name in names]))


@lru_cache(maxsize=1024)
def _read_type_name(text: str) -> dict[str, Json]:
    text = _TRAILING_NOTE.sub("", text.strip())
    if name := _json_type(text):
        return {"type": name}
    parts = _split_alternatives(text)
    if (match := _COLLECTION_OF.fullmatch(text)) and (name := _json_type(match[1])):
        if name != "array":
            return {"type": name} if len(parts) == 1 else {}
        if len(parts) == 1:
            return _array(_read_type_name(match[2]))
        # In "list of int or str", the second name may be an item's or the whole value's.
        return _union([{"type": "array"}, *map(_read_type_name, parts[1:])])
    if len(parts) > 1:
        return _union([_read_type_name(part) for part in parts])
    if text.endswith("[]"):
        return _array(_read_type_name(text[:-2]))
    match = _GENERIC.fullmatch(text)
    return _generic(match[1].rpartition(".")[2], match[2]) if match else {}


def _json_type(text: str) -> str | None:
    text = text.removeprefix("typing.")
    return _TYPES.get(text) or _TYPES.get(text.removesuffix("s"))


def _generic(head: str, inner: str) -> dict[str, Json]:
    if head in ("optional", "union"):
        return _union([_read_type_name(inner), *([{"type": "null"}] if head == "optional" else [])])
    name = _json_type(head)
    if name == "array" and head != "tuple":
        return _array(_read_type_name(inner))
    return {"type": name} if name else {}


def _split_alternatives(text: str) -> list[str]:
    """Split a type name at the separators that stand outside any bracket."""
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
    """Return the names under a normalised node's own `type`."""
    declared = node.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


# Patterns

_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\x5b-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9a-fA-F",
}
_QUOTED = r"\\Q(?P<quoted>.*?)(?:\\E|\Z)"
_ESCAPE = r"\\[pPxu]\{[^{}]*+\}|\\."
_CLASS = r"\[(?P<negated>\^?+)(?P<members>\]?+(?:\[:\w++:\]|\\.|[^\]\\])*+)\]"
_TOKEN = lazy_pattern(rf"{_QUOTED}|{_ESCAPE}|\[\^\]|{_CLASS}|\{{(?:\d++,?+\d*+|,\d++)\}}|[{{}}]", re.DOTALL)
_MEMBER = lazy_pattern(rf"\[:\w++:\]|{_ESCAPE}|.", re.DOTALL)
_SET_ESCAPE = lazy_pattern(r"\\[dDsSwWpP]|\[:")
_JAVASCRIPT_LITERAL = lazy_pattern(r"/(\^.*)/([gimsu]*)", re.DOTALL)
_REWRITES = {r"\A": "^", r"\Z": "$", r"\z": "$", r"\<": "<", r"\>": ">", "[^]": r"[\s\S]", "{": r"\{", "}": r"\}"}
_MAX_PATTERN_LENGTH = 10_000


def translate_pattern(pattern: str) -> str | None:
    """Translate a regular expression from Python, Java, PCRE, Go or a browser into the validator's dialect.

    Returns None if no translation surely means the same.
    """
    return _translate(pattern) if len(pattern) <= _MAX_PATTERN_LENGTH else None


@lru_cache(maxsize=1024)
def _translate(pattern: str) -> str | None:
    if literal := _JAVASCRIPT_LITERAL.fullmatch(pattern):
        flags = "".join(flag for flag in "ims" if flag in literal[2])
        pattern = f"(?{flags}){literal[1]}" if flags else literal[1]
    if "&&[" in pattern:  # Java's intersection of classes would compile, with another meaning
        return None
    translated = _TOKEN.sub(_rewrite, pattern)
    try:
        jsonschema_rs.Draft202012Validator({"pattern": translated}, offline=True)
    except ValueError:
        return None
    return translated


def _rewrite(match: re.Match[str]) -> str:
    token = match[0]
    if match["quoted"] is not None:
        return re.escape(match["quoted"])
    if match["members"] is not None:
        return f"[{match['negated']}{_rewrite_members(match['members'])}]"
    if token.startswith("{,"):
        return "{0" + token[1:]
    if members := _named_class(token):
        return f"[{members}]"
    return _REWRITES.get(token, token)


def _rewrite_members(text: str) -> str:
    members = _MEMBER.findall(text)
    rewritten = []
    for place, member in enumerate(members):
        neighbours = members[max(place - 1, 0) : place + 2]
        # Most dialects read the dash of `[\w-.]` as itself, since a set cannot end a range.
        if member == "]" or (member == "-" and any(_SET_ESCAPE.match(other) for other in neighbours)):
            rewritten.append("\\" + member)
        else:
            rewritten.append(member[1] if member in (r"\<", r"\>") else _named_class(member) or member)
    return "".join(rewritten)


def _named_class(token: str) -> str | None:
    if token.startswith("[:"):
        return _POSIX_CLASSES.get(token[2:-2])
    # The validator reads the other names in `\p{...}` itself.
    return _POSIX_CLASSES[token[3:-1].lower()] if token in (r"\p{XDigit}", r"\p{Print}", r"\p{Punct}") else None
