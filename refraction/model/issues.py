"""What was wrong."""

from operator import attrgetter
from typing import Literal, TypeAlias

from refraction.model.calls import Record, unchecked
from refraction.model.values import Json, Path

Severity: TypeAlias = Literal["error", "warning"]

_severity = attrgetter("severity")


class Issue(Record):
    """One fault of the input. An error blocks its call until it is repaired; a warning never does."""

    code: str
    message: str
    severity: Severity = "error"
    step: int | None = None
    """None for a fault of the whole input."""
    path: Path = ()
    expected: Json = None
    found: Json = None


_new_issue = unchecked(Issue)


def issue_at(
    step: int,
    path: Path,
    code: str,
    message: str,
    *,
    expected: Json = None,
    found: Json = None,
    severity: Severity = "error",
) -> Issue:
    """The checker's way to make one, without validating what it has just built."""
    return _new_issue(
        {
            "code": code,
            "message": message,
            "severity": severity,
            "step": step,
            "path": path,
            "expected": expected,
            "found": found,
        }
    )


def any_error(issues: list[Issue]) -> bool:
    return "error" in map(_severity, issues)
