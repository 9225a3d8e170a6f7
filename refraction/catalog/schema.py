"""A normalised JSON Schema, with the validators and the look-ups that checks and repairs need."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

import jsonschema_rs
from jsonschema_rs import Draft202012Validator, ValidationError

from refraction.model.lazy import cached_property
from refraction.model.names import text_stems
from refraction.model.values import Json, Path, type_name

DEFS = "#/$defs/"
ROOT = "#"
_COMBINERS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_TYPE_AND_NOTES = frozenset({"type", "title", "description", "default", "examples"})
_MAX_BRANCHES = 64


class Schema:
    """One node of a draft 2020-12 schema, in which every `$ref` is `#/$defs/NAME` with NAME in `defs`.

    A schema is immutable. Its children are wrapped on first use, so it may be recursive.
    """

    def __init__(self, node: Json, defs: dict[str, Json] | None = None) -> None:
        self.node: dict[str, Json] = node if isinstance(node, dict) else {} if node else {"not": {}}
        self.defs = {} if defs is None else defs
        self._wrappers: dict[str, Schema] = {}
        """The wrappers of all nodes below one root, which share this table. See `_child`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.node, self.defs)  # compiled validators do not pickle

    def __repr__(self) -> str:
        return f"Schema({self.node!r})"

    def accepts(self, value: Json) -> bool:
        return self.validator.is_valid(value)

    @cached_property
    def validator(self) -> jsonschema_rs.Draft202012Validator:
        """The compiled validator, which ignores `format`. Raises `ValueError` if the schema is malformed."""
        if self._shared is not self:
            return self._shared.validator
        return jsonschema_rs.Draft202012Validator(self.standalone, validate_formats=False, offline=True)

    @cached_property
    def format_validator(self) -> jsonschema_rs.Draft202012Validator | None:
        """A validator that also asserts `format`, if the schema has one anywhere."""
        if self._shared is not self or not any(
            isinstance(node.get("format"), str) for node in _objects(self.standalone)
        ):
            return None
        return jsonschema_rs.Draft202012Validator(self.standalone, validate_formats=True, offline=True)

    @cached_property
    def shallow_validator(self) -> ShallowValidator:
        return (
            ShallowValidator(self.standalone, formats=False) if self._shared is self else self._shared.shallow_validator
        )

    @cached_property
    def _shared(self) -> Schema:
        """The shared schema of this type if this one asserts only a type, or else this schema itself.

        Most parameters assert only a type, so this saves compiling a validator for each.
        """
        kind = self.node.get("type", "")
        return _OF_TYPE.get(kind, self) if isinstance(kind, str) and self.node.keys() <= _TYPE_AND_NOTES else self

    @cached_property
    def shallow_format_validator(self) -> ShallowValidator:
        return ShallowValidator(self.standalone, formats=True)

    @cached_property
    def standalone(self) -> dict[str, Json]:
        """The schema with just the definitions that it reaches."""
        reached: dict[str, Json] = {}
        waiting = [self.node] if self.defs else []
        while waiting:
            for node in _objects(waiting.pop()):
                name = target_of(node)
                if name in self.defs and name not in reached:
                    reached[name] = self.defs[name]
                    waiting.append(reached[name])
        return {**self.node, "$defs": reached} if reached else self.node

    @cached_property
    def branches(self) -> tuple[Schema, ...]:
        """The alternatives of a union, each with its `$ref` and `allOf` merged in.

        They are an approximation that guides repair. Only `accepts` says whether a value is valid.
        """
        if _COMBINERS.isdisjoint(self.node):
            return (self,)
        return tuple(map(self._child, _flatten(self.node, self.defs, ())))

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types that it allows. Empty if it does not say."""
        if type(kind := self.node.get("type")) is str and _COMBINERS.isdisjoint(self.node):
            return frozenset((kind,))
        found: set[str] = set()
        for branch in self.branches:
            node = branch.node
            if "type" in node:
                found.update([node["type"]] if isinstance(node["type"], str) else node["type"])
            elif branch.choices:
                found.update(filter(None, map(type_name, branch.choices)))
            elif "properties" in node or "items" in node:
                found.add("object" if "properties" in node else "array")
            else:
                return frozenset()
        return frozenset(found)

    @cached_property
    def choices(self) -> tuple[Json, ...]:
        """The values that its `enum` or `const` lists."""
        nodes = [branch.node for branch in self.branches]
        return tuple(
            value for node in nodes for value in ([node["const"]] if "const" in node else node.get("enum", ()))
        )

    @cached_property
    def properties(self) -> dict[str, Schema]:
        """The properties that any branch declares, in their order."""
        found: dict[str, list[Json]] = {}
        for branch in self.branches:
            for name, node in branch.node.get("properties", {}).items():
                found.setdefault(name, []).append(node)
        return {name: self._any_of(nodes) for name, nodes in found.items()}

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The properties that every branch requires."""
        first, *others = [branch.node.get("required", ()) for branch in self.branches]
        return tuple(name for name in first if all(name in other for other in others))

    @cached_property
    def items(self) -> Schema | None:
        nodes = [branch.node["items"] for branch in self.branches if "items" in branch.node]
        return self._any_of(nodes) if nodes else None

    @cached_property
    def positions(self) -> tuple[Schema, ...]:
        """The schemas of a tuple's items."""
        return tuple(map(self._child, self.node.get("prefixItems", ())))

    @cached_property
    def extras(self) -> Schema | None:
        """The schema of undeclared properties, or None unless they are explicitly allowed."""
        nodes: list[Json] = []
        for branch in self.branches:
            nodes += (branch.node.get(key, False) for key in ("additionalProperties", "unevaluatedProperties"))
            nodes += branch.node.get("patternProperties", {}).values()
        allowed = [node for node in nodes if node is not False]
        return self._any_of(allowed) if allowed else None

    @cached_property
    def defaults(self) -> tuple[Json, ...]:
        """The declared default in a tuple, which is empty if there is none. None could be the default itself."""
        return self._declared("default")

    @cached_property
    def description(self) -> str:
        return "".join(map(str, self._declared("description")))

    @cached_property
    def description_stems(self) -> frozenset[str]:
        return text_stems(self.description)

    def given(self, present: Container[str]) -> Schema:
        """Return this branch with the properties that `dependentRequired` asks for, given those present."""
        dependants = self.node.get("dependentRequired", {})
        implied = [name for key in dependants if key in present for name in dependants[key]]
        return self._child({**self.node, "required": list(dict.fromkeys([*self.required, *implied]))})

    def at(self, path: Path) -> Schema:
        """Return the schema of the value at a path below this one."""
        schema = self
        for key in path:
            if isinstance(key, str):
                schema = schema.properties.get(key) or schema.extras or ANYTHING
            else:
                schema = schema.positions[key] if key < len(schema.positions) else schema.items or ANYTHING
        return schema

    def _declared(self, keyword: str) -> tuple[Json, ...]:
        for schema in (self, *self.branches):
            if keyword in schema.node:
                return (schema.node[keyword],)
        return ()

    def _any_of(self, nodes: list[Json]) -> Schema:
        return self._child(_combine("anyOf", nodes) if nodes[1:] else nodes[0])

    def _child(self, node: Json) -> Schema:
        """Wrap a node. Equal nodes share a wrapper, so a recursive schema has only a few."""
        child = Schema(node, self.defs)
        child._wrappers = self._wrappers
        return self._wrappers.setdefault(repr(node), child)


ANYTHING = Schema({})
_OF_TYPE = {"": ANYTHING} | {
    kind: Schema({"type": kind}) for kind in ("string", "integer", "number", "boolean", "array", "object")
}


def _objects(value: Json) -> Iterator[dict[str, Json]]:
    """Yield every object in a value, at any depth."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)


def target_of(node: Json) -> str:
    """Return the name of the definition that a node refers to, or an empty string."""
    return str(node.get("$ref", "")).removeprefix(DEFS) if isinstance(node, dict) else ""


def _flatten(node: Json, defs: dict[str, Json], entered: tuple[str, ...]) -> list[dict[str, Json]]:
    """Return the alternatives of a node, with no `$ref`, `allOf` or union left at their top."""
    if not isinstance(node, dict):
        return [{}]
    groups = [_flatten(part, defs, entered) for part in node.get("allOf", ())]
    if (name := target_of(node)) in defs and name not in entered:
        groups.append(_flatten(defs[name], defs, (*entered, name)))
    for union in (node.get("anyOf"), node.get("oneOf")):
        if union:
            groups.append([flat for part in union for flat in _flatten(part, defs, entered)])
    branches = [{key: value for key, value in node.items() if key not in _COMBINERS}]
    for group in groups:
        branches = [_merge(branch, part) for branch in branches for part in group]
        if len(branches) > _MAX_BRANCHES:
            branches = [_widen(branches)]
    return branches


def _merge(outer: dict[str, Json], inner: dict[str, Json]) -> dict[str, Json]:
    merged = {**inner, **outer}
    if "required" in outer and "required" in inner:
        merged["required"] = list(dict.fromkeys([*outer["required"], *inner["required"]]))
    if "properties" in outer and "properties" in inner:
        merged["properties"] = properties = dict(outer["properties"])
        for name, node in inner["properties"].items():
            properties[name] = _combine("allOf", [properties[name], node]) if name in properties else node
    return merged


def _combine(keyword: str, nodes: list[Json]) -> Json:
    """Join nodes under `anyOf` or `allOf`. Repeats are dropped, or a recursive schema would double at each level."""
    parts: list[Json] = []
    for node in nodes:
        listed = node[keyword] if isinstance(node, dict) and node.keys() == {keyword} and nodes[1:] else [node]
        parts += (part for part in listed if part not in parts)
    return parts[0] if len(parts) == 1 else {keyword: parts}


def _widen(branches: list[dict[str, Json]]) -> dict[str, Json]:
    """Replace too many branches by one loose branch, which keeps their property names or their listed values."""
    if all("const" in branch or "enum" in branch for branch in branches):
        return {"enum": [value for branch in branches for value in Schema(branch).choices]}
    names = [name for branch in branches for name in branch.get("properties", ())]
    return {"properties": {name: {} for name in names}} if names else {}


RefFailures: TypeAlias = dict[str, tuple[str, Json]]
"""For the message of each failed `$ref`, the reference and the value. The error itself has only a copy of that."""

_ref_failures: ContextVar[RefFailures] = ContextVar("ref_failures")


class ShallowValidator:
    """Lists a value's errors without following any `$ref`.

    A validator lists the errors of every branch of every union, so on a recursive schema its time is exponential in the
    value's depth. Here a `$ref` only gets a yes or a no, which is cheap, and the caller follows each one once.
    """

    def __init__(self, schema: dict[str, Json], *, formats: bool) -> None:
        defs = schema.get("$defs", {})
        parts = {f"#/$defs/{name}": node for name, node in defs.items()}
        whole = {"properties": {part: {"$ref": part} for part in parts}, "$defs": defs}
        full_validator = Draft202012Validator(whole, validate_formats=formats, offline=True)

        class RefKeyword:
            def __init__(self, parent: Json, reference: str, path: Json) -> None:
                self._reference = reference

            def validate(self, instance: Json) -> None:
                if not full_validator.is_valid({self._reference: instance}):
                    message = f"{self._reference} {id(instance)}"
                    _ref_failures.get()[message] = self._reference, instance
                    raise ValueError(message)

        shallow = {"properties": {ROOT: schema, **parts}, "$defs": defs}
        self._validator = Draft202012Validator(
            shallow, validate_formats=formats, keywords={"$ref": RefKeyword}, offline=True
        )

    def errors(self, part: str, value: Json, failures: RefFailures) -> list[ValidationError]:
        """Return the errors of a value. A `$ref` that fails is one error, and is recorded in `failures`.

        `part` is `ROOT` or the reference to validate against. It is also the first item of each error's
        `instance_path`.
        """
        token = _ref_failures.set(failures)
        try:
            return list(self._validator.iter_errors({part: value}))
        finally:
            _ref_failures.reset(token)
