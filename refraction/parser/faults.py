"""The two things that reading can give besides a value: a note on how it was read, or a fault."""

from functools import partial
from typing import NamedTuple

from refraction.gate.signals import Signal


class Note(NamedTuple):
    """A liberty taken in reading. It becomes an edit of kind `parse`."""

    signal: Signal
    reason: str

    @property
    def is_doubt(self) -> bool:
        return self.signal in (Signal.TWO_READINGS, Signal.MAY_NOT_BE_MEANT)


class Fault(ValueError):
    """Why something cannot be read. It becomes an issue."""

    def __init__(self, message: str, *, code: str) -> None:
        super().__init__(message)
        self.code = code


truncated = partial(Fault, code="truncated")
"""The input was cut off, or the provider says so. It is never closed and run."""
unreadable = partial(Fault, code="unreadable")
"""Something meant as a call has no reading."""
ambiguous = partial(Fault, code="ambiguous")
"""Something meant as a call has two readings."""
not_json = partial(Fault, code="not-json")
"""A value has no JSON form: NaN, half a surrogate pair, an object of some class."""


def duplicate_key(key: str) -> Fault:
    """One key is given twice."""
    return Fault(f"`{excerpt(key, 60)}` is given twice", code="duplicate-key")


def lossy_number(text: str) -> Fault:
    """A number has more digits than can be passed on."""
    return Fault(f"the number {excerpt(text, 40)} cannot be held without losing digits", code="lossy-number")


def limit_exceeded(limit: str, value: int) -> Fault:
    """The input is past one of `Policy.limits`."""
    return Fault(f"the input is past the limit `{limit}` of {value:,}", code="limit-exceeded")


def excerpt(text: str, limit: int = 200) -> str:
    """Shorten model output and remove its lone surrogates, so that an issue can hold it."""
    if len(text) > limit:
        text = f"{text[: limit * 2 // 3]} ... {text[-(limit // 4) :]}"
    return encodable(text)


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
