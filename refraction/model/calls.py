"""A call as the model wrote it, and as it comes out."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from refraction.model.values import Json

Status: TypeAlias = Literal["valid", "repaired", "needs_input", "rejected"]
STATUSES: tuple[Status, ...] = ("valid", "repaired", "needs_input", "rejected")
RUNNABLE: tuple[Status, ...] = ("valid", "repaired")

RESULT_STEP = "var_result"
"""NESTFUL's closing step. It names what the sequence returns, and is no tool."""


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="valid")


class Record(BaseModel):
    """The base of the data in a result."""

    model_config = ConfigDict(frozen=True)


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
