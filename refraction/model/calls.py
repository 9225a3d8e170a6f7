"""A call as the model wrote it, and as it comes out."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict

from refraction.model.values import Json

Status: TypeAlias = Literal["valid", "repaired", "needs_input", "rejected"]
STATUSES: tuple[Status, ...] = ("valid", "repaired", "needs_input", "rejected")
RUNNABLE: tuple[Status, ...] = ("valid", "repaired")

RESULT_STEP = "var_result"
"""NESTFUL's closing step. It names what the sequence returns, and is no tool."""

R = TypeVar("R", bound="Record")
_ALL_GIVEN: dict[type, set[str]] = {}
"""The records of a kind can share this set, since they are frozen and a copy gets its own."""
# For `unchecked`: the setters of the slots themselves, which skip the work of a frozen model's `__setattr__`.
_new = object.__new__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="valid")


class Record(BaseModel):
    """The base of the data in a result."""

    model_config = ConfigDict(frozen=True)


def unchecked(kind: type[R], fields: dict[str, Any]) -> R:
    """A record from all its fields, in their order, and known to be right.

    Validating these again would be a fifth of the time of a valid call, and `model_construct` is slower still.
    """
    record = _new(kind)
    _set_fields(record, fields)
    _set_given(record, _ALL_GIVEN.get(kind) or _ALL_GIVEN.setdefault(kind, {*fields}))
    _set_extra(record, None)
    _set_private(record, None)
    return record


class Step(Record):
    """One call of a sequence. Its arguments are plain JSON, with references as text."""

    name: str
    arguments: dict[str, Json]
    label: str | None = None
    id: str | None = None


class Call(Step):
    """A call of the output, with a verdict of its own."""

    status: Status
    step: int
    """The number by which issues, edits and questions name it: its place in the input, from 0.

    Inserted calls are numbered after the input's.
    """

    @property
    def runnable(self) -> bool:
        return self.status in RUNNABLE


def as_call(step: Step, status: Status, number: int) -> Call:
    return unchecked(Call, dict(step.__dict__, arguments=step.arguments.copy(), status=status, step=number))
