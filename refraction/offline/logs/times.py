"""The ways in which logs write a time."""

from datetime import UTC, datetime

from refraction.model.values import Json

_MAX_SECONDS = 1e11
"""A number past this, which as seconds is after the year 5000, counts a smaller unit."""


def seconds(given: Json) -> float | None:
    """Since the epoch, from ISO 8601 or a count of seconds, milli-, micro- or nanoseconds. With no zone, it is UTC."""
    try:
        if type(given) is str and given[4:5] == "-":
            time = datetime.fromisoformat(given)
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        count = float(given)
    except (TypeError, ValueError, OverflowError):
        return None
    if _MAX_SECONDS * 1e6 <= count < _MAX_SECONDS * 1e9:  # as OTLP counts, tried first for speed
        return count / 1e9
    for unit in (1, 1e3, 1e6):
        if 0 < count < _MAX_SECONDS * unit:
            return count / unit
    return None
