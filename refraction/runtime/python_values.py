"""Between the JSON that schemas judge and the objects that Python functions take and return."""

import inspect
import math
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from refraction.model.memory import as_data
from refraction.model.values import Json, show_path, with_decimals

_MAX_DEPTH = 100
_PLAIN_TYPES = (Any, object, str, int, float, bool, list, dict, type(None), typing.Union, types.UnionType)


def json_view(value: Any, depth: int = 0, *, exact: bool = False) -> Json:
    """How a value looks to a schema. Raises `ValueError` on a cycle.

    What has no JSON form gets a stand-in, such as `{}` for an open file. With `exact`, that raises too.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep")
    inner = partial(json_view, depth=depth + 1, exact=exact)
    if isinstance(value, Enum):
        return inner(value.value)
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return _stand_in("NaN" if math.isnan(value) else math.copysign(sys.float_info.max, value), exact)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return float(value)  # as text, no rule could add it up
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="strict" if exact else "replace")
    data = as_data(value)
    if isinstance(value, BaseModel):
        data = with_decimals(data, value.model_dump(by_alias=True, warnings=False))
    if isinstance(data, dict):
        return {str(inner(key)): inner(item) for key, item in data.items()}
    if isinstance(data, list | Set):
        return [inner(item) for item in data]
    if not isinstance(data, Iterator):  # looking into one would use it up
        with suppress(PydanticSerializationError):
            return to_jsonable_python(data)
    return _stand_in({}, exact)


def _stand_in(view: Json, exact: bool) -> Json:
    if exact:
        raise ValueError("it has no JSON form")
    return view


def has_json_form(value: Any) -> bool:
    """Whether its `json_view` may be passed to a tool in its place."""
    try:
        json_view(value, exact=True)
    except ValueError:
        return False
    return True


class Binder:
    """Gives a function its arguments as it declares them: a `date` for a date's text, a model for a dict."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except (TypeError, ValueError):
            return {}

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        inner = inspect.unwrap(self.function.func if isinstance(self.function, partial) else self.function)
        found: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.annotation is not parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
                with suppress(Exception):  # an annotation is any expression
                    found |= typing.get_type_hints(holder, getattr(inner, "__globals__", {}), include_extras=True)
        return found

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        found = {}
        for name, annotation in self._annotations.items():
            for config in () if _is_plain(annotation) else (ConfigDict(arbitrary_types_allowed=True), None):
                with suppress(Exception):  # a model takes no config, and some types have no schema at all
                    found[name] = TypeAdapter(annotation, config=config)
                    break
        return {name: adapter for name, adapter in found.items() if adapter.pydantic_complete}

    @cached_property
    def _fields(self) -> dict[str, FieldInfo]:
        """The parameters that `Field(...)` gives an alias or a default."""
        found = {name: one.default for name, one in self.parameters.items() if isinstance(one.default, FieldInfo)}
        for name, annotation in self._annotations.items():
            if typing.get_origin(annotation) is typing.Annotated:
                found.setdefault(name, FieldInfo.from_annotation(annotation))
        return found

    @cached_property
    def aliases(self) -> dict[str, str]:
        """By the name in the schema, the name in Python."""
        named = ((field.validation_alias, name) for name, field in self._fields.items())
        return {alias: name for alias, name in named if isinstance(alias, str)}

    def bind(
        self, arguments: Mapping[str, Any], extra: tuple[Any, ...] = (), untouched: Mapping[str, Any] | None = None
    ) -> Callable[[], Any]:
        """The call, ready to make. `extra` is for `*args`. Raises `ValueError` if a value is not of its type."""
        given = {self.aliases.get(name, name): value for name, value in arguments.items()}
        keywords = {name: self._converted(name, value) for name, value in given.items()} | dict(untouched or {})
        for name, field in self._fields.items():
            default = self.parameters[name].default
            if name not in keywords and not field.is_required() and default in (field, inspect.Parameter.empty):
                keywords[name] = field.get_default(call_default_factory=True)
        positional = []
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY or (
                extra and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            ):
                if name not in keywords and parameter.default is parameter.empty:
                    break
                positional.append(keywords.pop(name, parameter.default))
        return partial(self.function, *positional, *extra, **keywords)

    def _converted(self, name: str, value: Any) -> Any:
        if self._annotations.get(name) is str and not isinstance(value, str):
            view = _exact_view(name, value)
            return view if isinstance(view, str) else value
        adapter = self._adapters.get(name)
        if adapter is None or (value is None and self.parameters[name].default is None):
            return value
        with suppress(ValidationError):
            exact = adapter.validate_python(value, strict=True)
            if type(exact) is type(value) and _is_same(exact, value):
                return value
        try:
            return adapter.validate_python(value)
        except ValidationError:
            pass
        try:
            return adapter.validate_python(_exact_view(name, value))
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"{show_path((name, *fault['loc']))} is not acceptable: {fault['msg']}.") from None


def _exact_view(name: str, value: Any) -> Json:
    if not has_json_form(value):
        raise ValueError(f"{name} is not acceptable: it is of another type, and has no JSON form.")
    return json_view(value)


def _is_same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except Exception:  # arrays refuse to be compared
        return False


def _is_plain(annotation: Any) -> bool:
    """Whether JSON that fits the schema is of this type already."""
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return _is_plain(typing.get_args(annotation)[0])
    if origin is typing.Literal:
        return not any(isinstance(member, Enum) for member in typing.get_args(annotation))
    if origin is dict and typing.get_args(annotation)[:1] not in ((), (str,), (Any,)):
        return False
    return (origin or annotation) in _PLAIN_TYPES and all(map(_is_plain, typing.get_args(annotation)))
