"""The base classes of results and of settings."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from refraction.errors import OptionError
from refraction.model import lazy
from refraction.model.values import show_path

R = TypeVar("R", bound="FrozenModel")
# For `unchecked`: the setters of the slots themselves, which skip the work of a frozen model's `__setattr__`.
_new = object.__new__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class FrozenModel(BaseModel):
    """The base of the data in a result."""

    model_config = ConfigDict(frozen=True, defer_build=lazy.defers_models)


def fast_constructor(kind: type[R]) -> Callable[[dict[str, Any]], R]:
    """Return a function that builds a record without validation, from all its fields in their order.

    Validating these again would be a fifth of the time of a valid call, and `model_construct` is slower still.
    """
    given = set(kind.model_fields)  # the records can share it, since they are frozen and a copy gets its own

    def make(fields: dict[str, Any]) -> R:
        record = _new(kind)
        _set_fields(record, fields)
        _set_given(record, given)
        _set_extra(record, None)
        _set_private(record, None)
        return record

    return make


class Options(BaseModel):
    """Immutable settings. A misspelt or mistyped one raises `OptionError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=lazy.defers_models)

    if not TYPE_CHECKING:  # type checkers should go on seeing the fields as the signature

        def __init__(self, /, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except ValidationError as error:
                faults = "; ".join(f"{show_path(fault['loc'])}: {fault['msg']}" for fault in error.errors())
                raise OptionError(f"bad {type(self).__name__} option: {faults}") from None
