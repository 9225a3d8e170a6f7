"""What was wrong."""

from operator import attrgetter
from typing import Literal

from refraction.model.calls import Record
from refraction.model.values import Json, Path

_severity = attrgetter("severity")


class Issue(Record):
    """One fault of the input. An error blocks its call until it is repaired; a warning never does."""

    code: str
    message: str
    severity: Literal["error", "warning"] = "error"
    step: int | None = None
    """None for a fault of the whole input."""
    path: Path = ()
    expected: Json = None
    found: Json = None


def any_error(issues: list[Issue]) -> bool:
    return "error" in map(_severity, issues)
