"""What is wrong with a value, and where, as far as can be told before its references are resolved."""

from collections.abc import Container, Iterator
from typing import TypeAlias

from jsonschema_rs import ValidationError

from refraction.catalog import Schema
from refraction.catalog.shallow import ROOT, Refusals, ShallowValidator
from refraction.checker.conditions import conditions_of
from refraction.model.values import Json, Path, strings

# These judge a list or an object as a whole, which waits until the references in it are resolved.
_ABOUT_CONTENT = frozenset({"type", "enum", "const", "uniqueItems", "contains", "not"})

MAX_FAULTS = 10
"""For one argument. A list of a million wrong items has one cause."""

Fault: TypeAlias = tuple[Path, ValidationError]


def is_default(schema: Schema, value: Json) -> bool:
    return value in schema.defaults and isinstance(value, bool) == isinstance(schema.defaults[0], bool)


class Judge:
    """Tries a value on a definition once, however many branches lead there. It serves the schemas of one tool."""

    def __init__(self, deferred: Container[str], *, formats: bool = False) -> None:
        self._deferred = deferred
        self._formats = formats
        self._refusals: Refusals = {}
        self._known: dict[str, list[Fault]] = {}
        self._referrers: dict[ValidationError, dict[str, tuple[int, ValidationError]]] = {}
        """For a cause, the references on the way to it, innermost first, each with how far below it the cause is."""

    def fits(self, schema: Schema, value: Json) -> bool:
        """Whether a value is valid, as far as can be told without the strings that are deferred."""
        return schema.accepts(value) or (_holds(value, self._deferred) and not any(self.faults(schema, value)))

    def faults(self, schema: Schema, value: Json) -> Iterator[Fault]:
        """Of a union, only the faults of the branch that the value comes closest to."""
        validator = schema.shallow_format_validator if self._formats else schema.shallow_validator
        for error in validator.errors(ROOT, value, self._refusals):
            self._follow_references(error, validator)
            yield from self._causes(error, value)

    def conditions(self, fault: Fault, schema: Schema, value: Json, prefix: Path = ()) -> list[str]:
        """Those under which the rule holds that one of `faults` breaks. `prefix` leads to the value in its call."""
        path, cause = fault
        way = [*reversed(self._referrers.get(cause, {}).values()), (0, cause)]
        places = ((error, path[: len(path) - below]) for below, error in way)
        return [one for error, place in places for one in conditions_of(error, schema, value, place, prefix)]

    def _follow_references(self, start: ValidationError, validator: ShallowValidator) -> None:
        """Innermost first, and with no recursion, since each level of a value may pass through many references."""
        waiting: list[tuple[ValidationError, list[ValidationError] | None]] = [(start, None)]
        while waiting:
            error, inner = waiting.pop()
            if error.kind.name != "$ref":
                waiting += ((part, None) for branch in _branches(error) for part in branch)
            elif inner is not None:
                self._known[error.message] = self._all_causes(inner, error.instance)
            elif error.message not in self._known:
                self._known[error.message] = []
                inner = validator.errors(*self._refusals[error.message], self._refusals)
                waiting += [(error, inner), *((part, None) for part in inner)]

    def _all_causes(self, errors: list[ValidationError], value: Json) -> list[Fault]:
        return list(dict.fromkeys(fault for error in errors for fault in self._causes(error, value)))

    def _causes(self, error: ValidationError, value: Json) -> list[Fault]:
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
    """A union's branches of the value's own type, if it has any. Else null would admit whatever holds a reference."""
    branches, mistyped = getattr(error.kind, "context", []), ("type", error.instance_path)
    typed = [one for one in branches if all((part.kind.name, part.instance_path) != mistyped for part in one)]
    return typed or branches


def _closest(branches: list[list[Fault]], depth: int) -> list[Fault]:
    """No branch, if the value fits several, or misses several equally at the union's own `depth`."""
    distances = [_distance(branch, depth) for branch in branches]
    if not branches or not all(branches):
        return []
    best = branches[distances.index(least := min(distances))]
    rivals = any(distance == least and branch != best for distance, branch in zip(distances, branches, strict=True))
    return [] if rivals and any(len(path) == depth for path, _ in best) else best


def _distance(branch: list[Fault], depth: int) -> tuple[bool, bool, int, list[int]]:
    """Another type rules a branch out, and then another tag. Else the deeper its faults lie, the closer it is."""
    found = sorted((len(path) - depth, error.kind.name) for path, error in branch)
    misshapen = sum(level == 0 for level, _ in found) + found.count((1, "enum"))  # an enum may be a tag, or not
    return (0, "type") in found, (1, "const") in found, misshapen, [-level for level, _ in found]


def _path_of(error: ValidationError, value: Json) -> Path:
    """The validator reports a key such as "1" as a number, so the path is read against the value."""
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
