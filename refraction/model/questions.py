"""What only a person, or the model, can settle."""

import re
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

from pydantic import ConfigDict, Field

from refraction.errors import OptionError
from refraction.model.base import FrozenModel
from refraction.model.names import MAX_NAME
from refraction.model.values import Json, Path

APPROVAL_PREFIX = "approve-"
"""No other question has a hyphen in its id, so no name that a model writes can give one such an id."""

_CONFIRM_ID = re.compile(r"(confirm_[a-z_]+_[0-9a-f]{8})(?:_[0-9]+)?")
_SUFFIX = re.compile(r"_[0-9a-f]{1,8}$")


class Question(FrozenModel):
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

    @property
    def is_approval(self) -> bool:
        """Whether it is a confirm that only a person may answer. Its message has the whole call, and the reasons."""
        return self.id.startswith(APPROVAL_PREFIX)


def confirm_id(name: Sequence[Hashable], meaning: Hashable) -> str:
    """Return the id of a confirm. It is the same in every process, whatever else is answered."""
    return f"confirm_{name[0]}_{zlib.crc32(ascii((name, meaning)).encode()):08x}"


def confirm_answers(answers: Mapping[str, Json]) -> dict[str, bool]:
    """Return the answers to confirms. One about several calls has the ids `ID` and `ID_STEP`, and any no refuses it."""
    verdicts: dict[str, bool] = {}
    for name, answer in answers.items():
        if match := _CONFIRM_ID.fullmatch(name):
            verdicts[match[1]] = _as_verdict(name, answer) and verdicts.get(match[1], True)
    return verdicts


def approval_answers(answers: Mapping[str, Json]) -> dict[str, bool]:
    return {name: _as_verdict(name, answer) for name, answer in answers.items() if name.startswith(APPROVAL_PREFIX)}


def _as_verdict(name: str, answer: Json) -> bool:
    if not isinstance(answer, bool):  # "no" is true to Python
        raise OptionError(f"the answer to {name} must be true or false, not {answer!r}")
    return answer


def refused_confirms(answers: Mapping[str, Json]) -> set[str]:
    return {name for name, verdict in confirm_answers(answers).items() if not verdict} if answers else set()


def ask_name(path: Path) -> str:
    """Return the stem of the id for an ask about this argument: its last key, as an identifier."""
    key = next((key for key in reversed(path) if isinstance(key, str)), "")
    name = re.sub(r"\W+", "_", key[:MAX_NAME]) or "value"
    return f"_{name}" if name[0].isnumeric() else name


def is_placeholder(text: str, path: Path) -> bool:
    """Whether this is what an unanswered ask leaves at this path, as in `date="$date$"`."""
    if len(text) < 4 or text[0] != "$" or text[-1] != "$":
        return False
    name = ask_name(path)
    return text[1:-1] == name or (len(name) > 1 and _SUFFIX.sub("", text[1:-1]) == name)
