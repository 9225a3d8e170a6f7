"""A call as the model wrote it, and as it comes out."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.model.base import FrozenModel, fast_constructor
from refraction.model.values import Json, Path

Kind: TypeAlias = Literal["user", "system", "field", "text", "shown"]


class Origin(NamedTuple):
    """One place that gave a value."""

    kind: Kind
    """`field` is a whole field of a result, and `text` only its prose. `shown` is a reply that the user answered."""
    turn: int | None = None
    """How many replies of the model came before it. None for the memory, the context and the schema."""
    tool: str | None = None
    """For a result, the tool that gave it."""
    call: str | None = None
    """And the id of that call."""
    key: Path = ()
    """Where it stands in the result or the memory."""


class Tracing:
    """Links a call to its conversation. A copy of the call shares it, and a pickle leaves it behind."""

    __slots__ = ("trace",)

    def __init__(self, trace: Callable[[str, dict[str, Json]], dict[Path, list[Origin]]] | None = None) -> None:
        self.trace = trace

    def __reduce__(self) -> tuple[Any, ...]:
        return Tracing, ()

    def __deepcopy__(self, _: Any) -> "Tracing":
        return self


Status: TypeAlias = Literal["valid", "repaired", "needs_input", "rejected"]
STATUSES: tuple[Status, ...] = ("valid", "repaired", "needs_input", "rejected")
RUNNABLE: tuple[Status, ...] = ("valid", "repaired")

RESULT_STEP = "var_result"
"""NESTFUL's closing step. It names what the sequence returns, and is no tool."""


def worst(statuses: Iterable[Status]) -> Status:
    found = {*statuses}
    for status in STATUSES[:0:-1]:
        if status in found:
            return status
    return "valid"


class Step(FrozenModel):
    """One call of a sequence. Its arguments are plain JSON, with references as text."""

    name: str
    arguments: dict[str, Json]
    label: str | None = None
    id: str | None = None


class Call(Step):
    """A call of the output, with a status of its own."""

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


new_step, _new_call = fast_constructor(Step), fast_constructor(Call)


def as_call(step: Step, status: Status, number: int) -> Call:
    fields = step.__dict__.copy()
    fields["arguments"], fields["status"], fields["step"] = fields["arguments"].copy(), status, number
    return _new_call(fields)
