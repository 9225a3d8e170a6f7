"""Checks of a caller's options. Each returns what it was given, or raises `OptionError`."""

from collections.abc import Mapping
from typing import TypeVar

from refraction.errors import OptionError
from refraction.model.memory import Memory

T = TypeVar("T")


def positive(name: str, number: int) -> int:
    if type(number) is not int or number < 1:
        raise OptionError(f"{name} must be a whole number of at least 1, not {number!r}")
    return number


def checked_memory(memory: Memory) -> Memory:
    if not isinstance(memory, Mapping) or not all(isinstance(name, str) for name in memory):
        raise OptionError("memory must map names, as text, to values")
    return memory


def checked_callback(on_question: T) -> T:
    if on_question is not None and not callable(on_question):
        raise OptionError(f"on_question must be a function, not {type(on_question).__name__}")
    return on_question
