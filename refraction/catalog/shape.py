"""The keys that can be read from a tool's result. They come from its schema before the call, and its value after."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from refraction.catalog.schema import ANYTHING, Schema
from refraction.errors import UnresolvedError
from refraction.model.lazy import cached_property
from refraction.model.memory import as_data, holds_record, look_up, unwrap_result
from refraction.model.names import fold
from refraction.model.values import EACH, Path, grouped, show_path, type_name

CONTAINERS = frozenset({"object", "array"})

_NUMBERS = frozenset({"integer", "number"})
_MAX_FIELDS = 400
_MAX_DEPTH = 5
_PATHS_SHOWN = 30


class OutputField(NamedTuple):
    """One key path of a result."""

    keys: tuple[str, ...]
    types: frozenset[str]
    schema: Schema
    in_list: bool
    """Whether the path passes through a list that may hold several items."""


class Shape(ABC):
    """The key paths of a result, and their types."""

    @abstractmethod
    def types_at(self, keys: Path) -> frozenset[str] | None:
        """Return the types at a key path: an empty set if they are unknown, and None if there is no such path.

        For a path with `[*]`, they are the types of one item's value.
        """

    @abstractmethod
    def has_record_at(self, keys: Path) -> bool:
        """Whether a key path that exists is known to give a record, or a list of them."""

    @abstractmethod
    def _walk(self) -> Iterator[OutputField]: ...

    @cached_property
    def fields(self) -> tuple[OutputField, ...]:
        """The paths that a repair may propose, shallow before deep."""
        return tuple(islice(self._walk(), _MAX_FIELDS))

    @cached_property
    def first_paths(self) -> tuple[str, ...]:
        """The first few paths as text, for a message."""
        return tuple(show_path(field.keys) for field in self.fields[:_PATHS_SHOWN])

    @cached_property
    def by_key(self) -> dict[str, list[OutputField]]:
        """The fields by their last key, folded."""
        return grouped((fold(field.keys[-1]), field) for field in self.fields)


class SchemaShape(Shape):
    """The shape that an output schema declares."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._declared: dict[Path, frozenset[str]] = {}

    def types_at(self, keys: Path) -> frozenset[str] | None:
        if not (types := self._declared.get(keys)):
            types = schema.types if (schema := self._schema_at(keys)) else None
            if types and len(self._declared) < _MAX_FIELDS:
                self._declared[keys] = types
        return types

    def has_record_at(self, keys: Path) -> bool:
        """An object with one key counts as a wrapper of that key's value. One with no declared keys is no record."""
        schema = self._schema_at(keys)
        for _ in range(_MAX_DEPTH):
            if schema is None or not schema.types <= {*CONTAINERS, "null"}:
                break
            if len(schema.properties) > 1:
                return True
            schema = next(iter(schema.properties.values()), schema.items)
        return False

    def _schema_at(self, keys: Path) -> Schema | None:
        schema = self.schema
        for key in keys:
            if schema.types and schema.types.isdisjoint(CONTAINERS):
                return None
            if isinstance(key, int):
                # Catalogs often describe one item of a list in place of the list, so an object may be indexed.
                schema = schema.items or (schema if schema.properties else ANYTHING)
                continue
            record = _record_of(schema)
            if key in record.properties:
                schema = record.properties[key]
            elif record.extras or not record.properties:
                return ANYTHING
            else:
                return None
        return schema

    def _walk(self) -> Iterator[OutputField]:
        waiting: deque[tuple[tuple[str, ...], Schema, bool]] = deque([((), self.schema, False)])
        while waiting:
            keys, schema, in_list = waiting.popleft()
            record = _record_of(schema)
            in_list = in_list or record is not schema
            for key, child in record.properties.items():
                yield OutputField((*keys, key), child.types, child, in_list)
                if len(keys) + 1 < _MAX_DEPTH:
                    waiting.append(((*keys, key), child, in_list))


class ValueShape(Shape):
    """The shape of a value that is known, such as a memory entry."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def types_at(self, keys: Path) -> frozenset[str] | None:
        try:
            found = look_up(self.value, keys)
        except UnresolvedError:
            return None
        return frozenset().union(*map(_types_of, found)) if EACH in keys else _types_of(found)

    def has_record_at(self, keys: Path) -> bool:
        return holds_record(look_up(self.value, keys))

    def _walk(self) -> Iterator[OutputField]:
        waiting: deque[tuple[tuple[str, ...], Any, bool]] = deque([((), as_data(unwrap_result(self.value)), False)])
        while waiting:
            keys, value, in_list = waiting.popleft()
            if isinstance(value, list) and value:
                value, in_list = as_data(unwrap_result(value[0])), in_list or len(value) > 1
            for key, child in value.items() if isinstance(value, dict) else ():
                if isinstance(key, str):
                    yield OutputField((*keys, key), _types_of(child), ANYTHING, in_list)
                    if len(keys) + 1 < _MAX_DEPTH:
                        waiting.append(((*keys, key), as_data(unwrap_result(child)), in_list))


UNKNOWN_SHAPE = SchemaShape(ANYTHING)


def types_agree(given: frozenset[str], wanted: frozenset[str]) -> bool:
    """Whether a value of a `given` type can be of a `wanted` one. Unknown types agree with all."""
    if not (given and wanted and given.isdisjoint(wanted)):
        return True
    return not (given.isdisjoint(_NUMBERS) or wanted.isdisjoint(_NUMBERS))


def _record_of(schema: Schema) -> Schema:
    """Return the schema whose keys can be read: for a list, that of its items."""
    return schema.items if schema.items and not schema.properties else schema


def _types_of(value: Any) -> frozenset[str]:
    name = type_name(as_data(value))
    return frozenset((name,) if name else ())
