"""What the judge says of a choice."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from refraction.model.values import Json
from refraction.runtime import Decision

Status: TypeAlias = Literal["valid", "observed", "repaired", "retried", "lookup", "held", "blocked"]
"""From the best to the worst."""


def worst(statuses: Iterable[str]) -> str:
    return max(statuses, key=get_args(Status).index, default="passed")


class Complaint(NamedTuple):
    """The arguments of `Api.retry_request`."""

    choice: Json
    errors: list[str]
    remark: str = ""


class Verdict(NamedTuple):
    status: Status
    choice: Json
    """What the client gets, if this is the last attempt."""
    texts: Mapping[str, str] = {}
    """What became of the texts that held calls."""
    notice: str = ""
    for_model: Complaint | None = None
    """None unless asking again may help."""
    for_history: Complaint | None = None
    """Only the blocked calls and their feedback. The rest never happened, and must not count as said or failed."""
    decision: Decision | None = None
    may_be_answer: bool = False
    """Whether the choice is a text that may only show a call. It passes as it is, unless asking brings the call."""
