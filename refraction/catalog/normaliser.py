"""Copies a schema in any dialect, keyword by keyword, into the draft 2020-12 that `Schema` expects."""

import contextlib
import datetime
import decimal
import enum
import math
from collections.abc import Callable, Mapping

from refraction.catalog import keywords
from refraction.catalog.collector import MAX_DEPTH, MAX_SCHEMA_NODES, BadToolError, SpecSource
from refraction.catalog.keywords import JSON_TYPES, read_flag, read_number, read_prose, read_type, translate_pattern
from refraction.catalog.refs import (
    SCOPE_KEYS,
    Bindings,
    CycleCutter,
    Definitions,
    Located,
    RefResolver,
    UnresolvedRefError,
    dynamic_anchor,
)
from refraction.catalog.schema import DEFS, Schema
from refraction.errors import CatalogError
from refraction.model.values import Json

_Node = dict[str, Json]

_SEQUENCES = (list, tuple)
_NULLABLE = ("default", "const")


class _NotJsonError(Exception):
    pass


class Normaliser:
    """Reads the schemas of one document, which share their definitions. It never shares objects with its input.

    A keyword that cannot be read is left out, so a fault makes a schema looser and never stricter. `loose` is for a
    format that only resembles JSON Schema, in which an empty `enum` means that no list is given.
    """

    def __init__(self, source: SpecSource, warn: Callable[[str], None], *, loose: bool, openapi: bool = False) -> None:
        self.warn = warn
        self.resolver = RefResolver(source)
        self.defs: _Node = {}
        self._place = source.place
        self._loose = loose
        self._openapi = openapi
        self._cycles = CycleCutter(self.defs)
        self._definitions = Definitions(self.defs)
        self._scopes: list[Located] = []
        """Where the walk began, and each scope that it has entered since."""
        self._inherited: Bindings = {}
        self._nodes = 0

    def read(self, located: Located) -> Json:
        """Return a schema in normal form, and add the definitions that it refers to to `defs`.

        Raises `BadToolError` for a schema that is too deep, and `CatalogError` for one that is too large.
        """
        node = self._read_root(located, {})
        added = []
        while self._definitions.waiting:
            name, target, bindings = self._definitions.waiting.pop()
            added.append(name)
            try:
                self.defs[name] = self._read_root(target, bindings)
            except BadToolError as error:
                self.defs[name] = self._unknown(f"in the definition `{name}`, {error}")
        self._cycles.cut(added, self.warn)
        return node

    def as_input(self, node: Json) -> Schema:
        """Turn a normalised node into a tool's input, which must be an object schema that compiles."""
        schema = Schema(node, self.defs)
        if "type" not in schema.node or schema.node["type"] != "object":
            if schema.types and "object" not in schema.types:
                raise BadToolError(f"its parameters must be an object, not {' or '.join(sorted(schema.types))}")
            schema = Schema({**schema.node, "type": "object"}, self.defs)
        declared = {name for branch in schema.branches for name in branch.node.get("properties", ())}
        # Undeclared arguments are refused, so a required one that is not declared could never be passed.
        if (undeclared := [name for name in schema.required if name not in declared]) and schema.extras is None:
            properties = {**schema.node.get("properties", {}), **{name: {} for name in undeclared}}
            schema = Schema({**schema.node, "properties": properties}, self.defs)
        try:
            _ = schema.validator
        except ValueError as error:
            raise BadToolError(f"its schema is not valid: {str(error).splitlines()[0]}") from None
        return schema

    def _read_root(self, located: Located, bindings: Bindings) -> Json:
        self._scopes, self._inherited, self._nodes = [located.enter(located.value)], bindings, 0
        return self._schema(located.value, 0)

    def _count(self, depth: int) -> None:
        self._nodes += 1
        if depth > MAX_DEPTH:
            raise BadToolError(f"the schema is nested deeper than the limit of {MAX_DEPTH}")
        if self._nodes > MAX_SCHEMA_NODES:
            raise CatalogError(f"{self._place}: a schema expands past the limit of {MAX_SCHEMA_NODES:,} nodes")

    def _unknown(self, cause: object) -> _Node:
        """Warn of a part that cannot be read, and return a schema that accepts anything in its place."""
        self.warn(f"{cause}, so any value is accepted there")
        return {"additionalProperties": True}  # said outright, so that a tool then takes any argument

    def _schema(self, raw: Json, depth: int) -> Json:
        self._count(depth)
        if not isinstance(raw, dict):
            return self._object(dict(raw), depth) if isinstance(raw, Mapping) else self._shorthand(raw)
        if SCOPE_KEYS.isdisjoint(raw):
            return self._object(raw, depth)
        self._scopes.append(self._scopes[-1].enter(raw))
        node = self._object(raw, depth)
        self._scopes.pop()
        return node

    def _object(self, written: _Node, depth: int) -> _Node:
        raw = written if keywords.ALIASES.keys().isdisjoint(written) else _without_aliases(written)
        scope = self._scopes[-1].scope
        if isinstance(raw.get("$ref"), str) and scope.is_before(2019):
            raw = keywords.bare_reference(raw)
        node: _Node = {}
        if raw.get("enum") in ([], ()) and (scope.draft or not self._loose) and _is_standard(written):
            node["enum"] = []
        for key, value in raw.items():
            if key in keywords.KEYWORDS and (value is not None or (key in _NULLABLE and not _is_model_dump(raw))):
                self._keyword(node, key, value, depth + 1)
        if "properties" in node:
            self._gather_required(node, raw["properties"])
        self._older_drafts(node, raw, depth + 1)
        if "enum" in node:
            keywords.reconcile_enum(node)
        return keywords.allow_null(node) if "nullable" in raw and read_flag(raw["nullable"]) else node

    def _shorthand(self, raw: Json) -> Json:
        """Read what stands in place of a schema: a boolean, a type's name, a description or a Python class."""
        if (flag := read_flag(raw)) is not None:
            return flag
        if isinstance(raw, str):
            return read_type(raw) or {"description": read_prose(raw)}
        return read_type(raw.__name__) if isinstance(raw, type) else {}

    def _keyword(self, node: _Node, key: str, value: Json, depth: int) -> None:
        if key == "type":
            self._type(node, value, depth)
        elif key in keywords.TEXTS:
            if text := read_prose(value):
                node[key] = text
        elif key in keywords.SCHEMA_MAPS:
            self._schema_map(node, key, value, depth)
        elif key == "required":
            names = [value] if isinstance(value, str) and read_flag(value) is None else value
            if isinstance(names, _SEQUENCES) and names:
                node[key] = _names(names)
        elif key in keywords.REFERENCES:
            self._reference(node, key, value)
        elif key in ("default", "const") or (key in ("enum", "examples") and isinstance(value, _SEQUENCES) and value):
            with contextlib.suppress(_NotJsonError):
                node[key] = self._value(value, 0)
        elif key in keywords.SCHEMA_LISTS:
            if isinstance(value, _SEQUENCES) and value:
                node[key] = [*node.get(key, ()), *(self._schema(part, depth) for part in value)]
        elif key in keywords.SUBSCHEMAS:
            if not isinstance(value, _SEQUENCES):
                node[key] = self._schema(value, depth)
        else:
            self._constraint(node, key, value)

    def _type(self, node: _Node, value: Json, depth: int) -> None:
        if type(value) is str and value in JSON_TYPES:
            node["type"] = value
        elif isinstance(value, dict):
            node.setdefault("allOf", []).append(self._schema(value, depth))
        else:
            for key, implied in read_type(value.__name__ if isinstance(value, type) else value).items():
                node.setdefault(key, implied)

    def _schema_map(self, node: _Node, key: str, value: Json, depth: int) -> None:
        if not isinstance(value, Mapping):
            if value != []:  # how PHP and Lua write an empty object
                node.update(self._unknown(f"`{key}` is not an object"))
            return
        node[key] = schemas = {}
        for name, raw in value.items():
            if key == "patternProperties":
                pattern = self._pattern(str(name))
                schemas[pattern or ""] = {} if pattern is None else self._schema(raw, depth)
            # A list of required names is often misplaced by one level.
            elif not (name == "required" and isinstance(raw, list)):
                schemas[str(name)] = self._schema(raw, depth)

    def _constraint(self, node: _Node, key: str, value: Json) -> None:
        if key in keywords.FLAGS:
            if read_flag(value):
                node[key] = True
        elif key == "pattern":
            if isinstance(value, str) and (pattern := self._pattern(value)) is not None:
                node[key] = pattern
        elif (key in keywords.COUNTS or key in keywords.BOUNDS) and not isinstance(value, bool):
            number, is_count = read_number(value), key in keywords.COUNTS
            if number is None or (is_count and (number < 0 or number % 1)) or (key == "multipleOf" and number <= 0):
                self.warn(f"`{key}` has no usable number, and is ignored")
            elif not is_count:
                node[key] = number
            elif number < 2**63:
                node[key] = int(number)

    def _pattern(self, pattern: str) -> str | None:
        translated = translate_pattern(pattern)
        if translated is None:
            self.warn(f"the pattern {pattern[:80]!r} cannot be compiled, and is ignored")
        return translated

    def _reference(self, node: _Node, key: str, reference: Json) -> None:
        if not isinstance(reference, str):
            return
        try:
            target, bindings = self.resolver.resolve(reference, self._scopes[-1]), self._bindings()
            anchor = dynamic_anchor(target.value)
            if key != "$ref" and anchor == reference.partition("#")[2]:
                target = bindings.get(anchor, target)
            pointer = DEFS + self._definitions.name(reference, target, bindings)
        except UnresolvedRefError as error:
            node.update(self._unknown(error))
            return
        if node.setdefault("$ref", pointer) != pointer:
            node.setdefault("allOf", []).append({"$ref": pointer})

    def _bindings(self) -> Bindings:
        """Return the dynamic anchors in force at this point. The outermost of each name wins."""
        bindings = self._inherited
        for origin in self._scopes:
            # An OpenAPI document is no schema, and is too large to search for nothing.
            if origin.scope.resource is not None or not self._openapi:
                bindings = self.resolver.dynamic_anchors(origin) | bindings
        return bindings

    def _gather_required(self, node: _Node, properties: Mapping[Json, Json]) -> None:
        """Add the properties that say of themselves that they are required."""
        required = node.pop("required", [])
        for name, raw in properties.items():
            if isinstance(raw, dict):
                if "required" in raw and read_flag(raw["required"]):
                    required.append(name)
            elif name == "required" and isinstance(raw, list):
                required += raw
        if self._openapi:
            required = [name for name in _names(required) if not self._is_read_only(properties.get(name))]
        if required:
            node["required"] = _names(required)

    def _is_read_only(self, raw: Json) -> bool:
        """Whether a property is `readOnly`. OpenAPI requires such a property only of responses."""
        with contextlib.suppress(UnresolvedRefError):
            forms = (raw, self.resolver.follow(self._scopes[-1].at(raw)).value)
            return any(isinstance(form, dict) and form.get("readOnly") is True for form in forms)
        return False

    def _older_drafts(self, node: _Node, raw: _Node, depth: int) -> None:
        """Translate the keywords whose form has changed since drafts 4 to 7, and OpenAPI's discriminator."""
        for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if inclusive in node and raw.get(exclusive) is True:
                node[exclusive] = node.pop(inclusive)
        if isinstance(items := raw.get("items"), _SEQUENCES) and items:
            listed = [self._schema(item, depth) for item in items]
            # A list of one, with nothing to say that it is a tuple, is a slip for the schema of every item.
            is_tuple = "additionalItems" in raw or "maxItems" in raw or self._scopes[-1].scope.is_before(2020)
            if len(listed) == 1 and not is_tuple:
                node["items"] = listed[0]
            else:
                node["prefixItems"] = listed
                if "additionalItems" in raw:
                    node["items"] = self._schema(raw["additionalItems"], depth)
        for key in ("dependencies", "dependentRequired"):
            for name, needs in raw[key].items() if isinstance(raw.get(key), dict) else ():
                if isinstance(needs, _SEQUENCES):
                    node.setdefault("dependentRequired", {})[str(name)] = _names(needs)
                else:
                    node.setdefault("dependentSchemas", {})[str(name)] = self._schema(needs, depth)
        # Branches that a discriminator tells apart need not exclude each other.
        if self._openapi and "discriminator" in raw and "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")

    def _value(self, value: Json, depth: int) -> Json:
        """Copy a default or a listed value as plain JSON. Raises `_NotJsonError` if it has no JSON form."""
        self._count(depth)
        if isinstance(value, enum.Enum):
            return self._value(value.value, depth + 1)
        if isinstance(value, str):
            return read_prose(str(value))
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float | decimal.Decimal) and math.isfinite(value):
            return float(value)
        if isinstance(value, _SEQUENCES):
            return [self._value(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            return {str(key): self._value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        raise _NotJsonError


def _names(names: Json) -> list[str]:
    return list(dict.fromkeys(str(name) for name in names if isinstance(name, str | int)))


def _is_model_dump(raw: _Node) -> bool:
    """Whether this is an SDK's model written out with null for each keyword that was never set."""
    return sum(raw.get(key, "") is None for key in ("type", "enum", "items", "properties", "pattern", "format")) > 1


def _is_standard(raw: _Node) -> bool:
    """Whether this has JSON Schema's own spelling, and no null for a keyword that was never set."""
    is_unset = (value is None and key in keywords.KEYWORDS and key not in _NULLABLE for key, value in raw.items())
    return keywords.ALIASES.keys().isdisjoint(raw) and not any(is_unset)


def _without_aliases(raw: _Node) -> _Node:
    renamed = dict(raw)
    for alias in raw:
        name = keywords.ALIASES.get(alias)
        if name and raw.get(name) in (None, []) and (alias != "ref" or str(raw[alias]).startswith("#/")):
            renamed[name] = raw[alias]
    return renamed
