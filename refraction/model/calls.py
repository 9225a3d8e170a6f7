"""A call as the model wrote it, and as it comes out."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict

from refraction.model import lazy
from refraction.model.origins import Origin, Tracing
from refraction.model.values import Json, Path

Status: TypeAlias = Literal["valid", "repaired", "needs_input", "rejected"]
STATUSES: tuple[Status, ...] = ("valid", "repaired", "needs_input", "rejected")
RUNNABLE: tuple[Status, ...] = ("valid", "repaired")

RESULT_STEP = "var_result"
"""NESTFUL's closing step. It names what the sequence returns, and is no tool."""

R = TypeVar("R", bound="Record")
# For `unchecked`: the setters of the slots themselves, which skip the work of a frozen model's `__setattr__`.
_new = object.__new__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def worst(statuses: Iterable[Status]) -> Status:
    found = {*statuses}
    for status in STATUSES[:0:-1]:
        if status in found:
            return status
    return "valid"


class Record(BaseModel):
    """The base of the data in a result."""

    model_config = ConfigDict(frozen=True, defer_build=lazy.defers_models)


def unchecked(kind: type[R]) -> Callable[[dict[str, Any]], R]:
    """A maker of records from all their fields, in their order, and known to be right.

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

    @property
    def origins(self) -> dict[Path, list[Origin]]:
        """By the path of each text and number, where it came from, oldest first. The model's own has no origin.

        It is worked out when it is read. A call that was loaded from JSON has no conversation, and gives nothing.
        """
        tracing: Tracing | None = self.__dict__.get("_tracing")
        return tracing.trace(self.name, self.arguments) if tracing and tracing.trace else {}


new_step, _new_call = unchecked(Step), unchecked(Call)


def as_call(step: Step, status: Status, number: int) -> Call:
    fields = step.__dict__.copy()
    fields["arguments"], fields["status"], fields["step"] = fields["arguments"].copy(), status, number
    return _new_call(fields)
