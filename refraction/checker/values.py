"""Validation of values whose references are not resolved yet."""

from collections.abc import Container, Iterator

from jsonschema_rs import ValidationError

from refraction.catalog import Schema
from refraction.model.values import Json, Path, strings

# These judge a list or an object as a whole, which waits until the references in it are resolved.
_ABOUT_CONTENT = frozenset(
    {"type", "enum", "const", "constant", "uniqueItems", "contains", "not", "oneOfMultipleValid"}
)


def fits(schema: Schema, value: Json, deferred: Container[str]) -> bool:
    """Whether a value is valid, as far as can be told without the strings in `deferred`."""
    if schema.accepts(value):
        return True
    return _holds(value, deferred) and next(faults(schema, value, deferred), None) is None


def faults(schema: Schema, value: Json, deferred: Container[str]) -> Iterator[ValidationError]:
    return (error for error in schema.validator.iter_errors(value) if not _excused(error, deferred))


def is_default(schema: Schema, value: Json) -> bool:
    return any(value == default and isinstance(value, bool) == isinstance(default, bool) for default in schema.defaults)


def path_of(error: ValidationError, value: Json) -> Path:
    """The validator reports a key such as "1" as a number, so the path is read against the value."""
    path: list[str | int] = []
    for key in error.instance_path:
        part = str(key) if isinstance(value, dict) else key
        try:
            value = value[part]
        except LookupError:
            break
        path.append(part)
    return tuple(path)


def _excused(error: ValidationError, deferred: Container[str]) -> bool:
    if isinstance(error.instance, str):
        return error.instance in deferred
    if branches := getattr(error.kind, "context", None):
        return _holds(error.instance, deferred) and any(
            all(_excused(inner, deferred) for inner in branch) for branch in branches
        )
    return error.kind.name in _ABOUT_CONTENT and _holds(error.instance, deferred)


def _holds(value: Json, deferred: Container[str]) -> bool:
    return any(text in deferred for _, text in strings(value))
