"""What only a person, or the model, can settle."""

from typing import Literal

from pydantic import ConfigDict, Field

from refraction.model.calls import Record
from refraction.model.values import Json, Path


class Question(Record):
    """An `ask` wants a value, and stands in its call as `"$id$"`. A `confirm` wants true or false."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind: Literal["ask", "confirm"]
    id: str
    message: str
    step: int | None
    path: Path = ()
    value_schema: Json = Field(default=None, validation_alias="schema", serialization_alias="schema")
    """The JSON Schema that the answer to an ask must fit. It is `schema` in JSON."""
    suggestions: list[Json] = Field(default_factory=list)
    """Possible answers to an ask, best first. A value from an output or the memory is given as a reference."""
    edit: int | None = None
    """The place in `Result.edits` of the edit that a confirm is about."""
