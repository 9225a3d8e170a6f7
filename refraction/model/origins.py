"""Where a value of a call came from."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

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
    """A call's link to its conversation. A copy of the call shares it, and a pickle leaves it behind."""

    __slots__ = ("trace",)

    def __init__(self, trace: Callable[[str, dict[str, Json]], dict[Path, list[Origin]]] | None = None) -> None:
        self.trace = trace

    def __reduce__(self) -> tuple[Any, ...]:
        return Tracing, ()

    def __deepcopy__(self, _: Any) -> "Tracing":
        return self
