"""What is wrong with a value, and where, as far as can be told before its references are resolved."""

from collections.abc import Container, Iterator
from typing import TypeAlias

from jsonschema_rs import ValidationError

from refraction.catalog import Schema
from refraction.catalog.schema import DEFS, ROOT, RefFailures, ShallowValidator
from refraction.model.values import Json, Path, get_at, show_path, show_value, strings

# These judge a list or an object as a whole, which waits until the references in it are resolved.
_ABOUT_CONTENT = frozenset({"type", "enum", "const", "uniqueItems", "contains", "not"})

MAX_FAULTS = 10
"""For one argument. A list of a million wrong items has one cause."""

SchemaFault: TypeAlias = tuple[Path, ValidationError]


def is_default(schema: Schema, value: Json) -> bool:
    return value in schema.defaults and isinstance(value, bool) == isinstance(schema.defaults[0], bool)


class ValueChecker:
    """Finds the faults of values under one tool's schemas. It tries each value on each definition only once."""

    def __init__(self, deferred: Container[str], *, formats: bool = False) -> None:
        self._deferred = deferred
        self._formats = formats
        self._ref_failures: RefFailures = {}
        self._known: dict[str, list[SchemaFault]] = {}
        self._referrers: dict[ValidationError, dict[str, tuple[int, ValidationError]]] = {}
        """For a cause, the references on the way to it, innermost first, each with how far below it the cause is."""

    def fits(self, schema: Schema, value: Json) -> bool:
        """Whether a value is valid, as far as can be told without the strings that are deferred."""
        return schema.accepts(value) or (_holds(value, self._deferred) and not any(self.faults(schema, value)))

    def faults(self, schema: Schema, value: Json) -> Iterator[SchemaFault]:
        """Yield a value's faults. For a union, they are those of the branch that the value comes closest to."""
        validator = schema.shallow_format_validator if self._formats else schema.shallow_validator
        for error in validator.errors(ROOT, value, self._ref_failures):
            self._follow_references(error, validator)
            yield from self._causes(error, value)

    def conditions(self, fault: SchemaFault, schema: Schema, value: Json, prefix: Path = ()) -> list[str]:
        """Return the conditions under which a fault's rule applies. `prefix` leads to the value in its call."""
        path, cause = fault
        way = [*reversed(self._referrers.get(cause, {}).values()), (0, cause)]
        places = ((error, path[: len(path) - below]) for below, error in way)
        return [one for error, place in places for one in conditions_of(error, schema, value, place, prefix)]

    def _follow_references(self, start: ValidationError, validator: ShallowValidator) -> None:
        """Find the causes behind each failed `$ref`, innermost first.

        It uses no recursion, since values can be deep.
        """
        waiting: list[tuple[ValidationError, list[ValidationError] | None]] = [(start, None)]
        while waiting:
            error, inner = waiting.pop()
            if error.kind.name != "$ref":
                waiting += ((part, None) for branch in _branches(error) for part in branch)
            elif inner is not None:
                self._known[error.message] = self._all_causes(inner, error.instance)
            elif error.message not in self._known:
                self._known[error.message] = []
                inner = validator.errors(*self._ref_failures[error.message], self._ref_failures)
                waiting += [(error, inner), *((part, None) for part in inner)]

    def _all_causes(self, errors: list[ValidationError], value: Json) -> list[SchemaFault]:
        return list(dict.fromkeys(fault for error in errors for fault in self._causes(error, value)))

    def _causes(self, error: ValidationError, value: Json) -> list[SchemaFault]:
        kind, path = error.kind.name, _path_of(error, value)
        if (kind in _ABOUT_CONTENT or isinstance(error.instance, str)) and _holds(error.instance, self._deferred):
            return []
        if kind == "$ref":
            for below, cause in self._known[error.message]:
                self._referrers.setdefault(cause, {}).setdefault(error.message, (len(below), error))
            return [(path + below, cause) for below, cause in self._known[error.message]]
        branches = [self._all_causes(branch, value) for branch in _branches(error)]
        if not all(branches) and _holds(error.instance, self._deferred):
            return []
        return _closest(branches, len(path)) or [(path, error)]


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    """Return the errors of a union's branches, of only those with the value's own type if there are any."""
    branches, mistyped = getattr(error.kind, "context", []), ("type", error.instance_path)
    typed = [one for one in branches if all((part.kind.name, part.instance_path) != mistyped for part in one)]
    return typed or branches


def _closest(branches: list[list[SchemaFault]], depth: int) -> list[SchemaFault]:
    """Return the faults of the closest branch. There is none if the value fits several, or misses several equally."""
    distances = [_distance(branch, depth) for branch in branches]
    if not branches or not all(branches):
        return []
    best = branches[distances.index(least := min(distances))]
    rivals = any(distance == least and branch != best for distance, branch in zip(distances, branches, strict=True))
    return [] if rivals and any(len(path) == depth for path, _ in best) else best


def _distance(branch: list[SchemaFault], depth: int) -> tuple[bool, bool, int, list[int]]:
    """Rank a branch: a wrong type is worst, then a wrong tag. Otherwise, deeper faults mean a closer branch."""
    found = sorted((len(path) - depth, error.kind.name) for path, error in branch)
    misshapen = sum(level == 0 for level, _ in found) + found.count((1, "enum"))  # an enum may be a tag, or not
    return (0, "type") in found, (1, "const") in found, misshapen, [-level for level, _ in found]


def _path_of(error: ValidationError, value: Json) -> Path:
    """Return an error's path.

    It is read against the value, since the validator reports a key such as "1" as a number.
    """
    path: list[str | int] = []
    for key in error.instance_path[1:]:
        part = str(key) if isinstance(value, dict) else key
        try:
            value = value[part]
        except LookupError:
            break
        path.append(part)
    return tuple(path)


def _holds(value: Json, deferred: Container[str]) -> bool:
    return any(text in deferred for _, text in strings(value))


_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "prefixItems", "allOf", "anyOf", "oneOf"})
_DESCENDS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"}
    | {"items", "prefixItems", "unevaluatedItems"}
)
_REMARKS = frozenset({"type", "title", "description"})
_MAX_SCHEMA = 200
"""In characters."""


def conditions_of(error: ValidationError, schema: Schema, value: Json, path: Path, prefix: Path) -> Iterator[str]:
    """Yield the conditions around an error, outermost first. `path` leads to it in `value`, and `prefix` to `value`."""
    _, part, *way = error.schema_path
    node: Json = schema.defs.get(str(part).removeprefix(DEFS), schema.node)
    depth, steps = len(path) - len(error.instance_path) + 1, iter(way)
    for keyword in steps if depth >= 0 else ():
        if not isinstance(node, dict) or keyword not in node:
            return
        held, place = get_at(value, path[:depth]), (*prefix, *path[:depth])
        if keyword in ("then", "else"):
            yield f"{'when' if keyword == 'then' else 'unless'} {_described(node['if'], held, place, schema)}"
        elif keyword == "dependentRequired":
            yield from needed_by(str(error.kind.as_dict().get("property")), node, held, place)
        node, depth = node[keyword], depth + (keyword in _DESCENDS)
        if keyword in _BY_NAME and (name := next(steps, None)) is not None:
            node = node[int(name)] if isinstance(node, list) else node.get(str(name))
            if keyword == "dependentSchemas":
                yield f"when {show_path((*place, str(name)))} is given"


def needed_by(name: str, node: Json, held: Json, place: Path) -> list[str]:
    """Return the condition under which `dependentRequired` asks an object for this key, if it does."""
    keys = (key for key, needed in node.get("dependentRequired", {}).items() if key in held and name in needed)
    return [f"when {show_path((*place, key))} is given" for key in keys][:1]


def conditions_text(conditions: list[str]) -> str:
    """Return the sentence that tells under which conditions a broken rule applies."""
    return f" That rule holds {', and '.join(dict.fromkeys(conditions))}." if conditions else ""


def _described(test: Json, value: Json, place: Path, schema: Schema) -> str:
    if isinstance(test, dict) and test.keys() == {"$ref"}:
        test = schema.defs.get(test["$ref"].removeprefix(DEFS), test)
    keywords = test.keys() - _REMARKS if isinstance(test, dict) else set()
    subject = show_path(place) if place else "the call"
    if keywords == {"const"}:
        return f"{subject} is {show_value(test['const'])}"
    if keywords == {"enum"}:
        return f"{subject} is one of {show_value(test['enum'], _MAX_SCHEMA)}"
    if keywords and keywords <= {"properties", "required"} and isinstance(value, dict):
        tests, required = test.get("properties", {}), test.get("required", ())
        clauses = [f"{show_path((*place, key))} is given" for key in required if key not in tests]
        for key, inner in tests.items():
            passes_absent = key not in value and key not in required
            clauses.append(_described(inner, value.get(key), (*place, key), schema) + " or left out" * passes_absent)
        if clauses:
            return " and ".join(clauses)
    return f"{subject} fits {show_value(test, _MAX_SCHEMA)}"
