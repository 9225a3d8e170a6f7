"""Calling the user's code, with copies of what it may change."""

import asyncio
import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from types import MethodType
from typing import Any, TypeVar

from pydantic import BaseModel

from refraction.errors import OptionError
from refraction.runtime.driver import Driver

T = TypeVar("T")
_FINAL = "_refraction_final"
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class MisuseError(OptionError):
    """A callback does not keep its contract. Trying again would not help, so it is never a failed attempt."""


def mark_final(error: Exception) -> None:
    """Say that asking again would meet the same error. A mark, unlike a class, lets the error keep its own type."""
    vars(error)[_FINAL] = True


def is_final(error: Exception) -> bool:
    return _FINAL in vars(error)


async def invoke(driver: Driver, role: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call one of the user's functions. Raises `MisuseError` if it cannot take these arguments.

    An async run prefers the function's `acall`, and runs a plain function in a thread.
    """
    _check_signature(role, function, arguments, keywords)

    def call() -> Any:
        try:
            return function(*arguments, **keywords)
        except StopIteration as error:  # neither a coroutine nor a future can carry this one
            raise RuntimeError(f"{name_of(function)} raised StopIteration") from error

    for form in (getattr(function, "acall", None), function) if driver.is_async else ():
        if inspect.iscoroutinefunction(form):
            return await form(*arguments, **keywords)
    value = await asyncio.to_thread(call) if driver.is_async else call()
    return await driver.resolve(value, f"{name_of(function)} is async: use `await refine.acall(...)`", MisuseError)


def wanted(
    function: Callable[..., Any], offered: Mapping[str, Any], *, after: int = 0, unnamed: Collection[str] = ()
) -> dict[str, Any]:
    """The keywords that a function names past its first `after` parameters. `**kwargs` gets those in `unnamed`."""
    parameters = list(signature.parameters.values()) if (signature := _signature(function)) else []
    names = {parameter.name for parameter in parameters[after:] if parameter.kind in _BY_NAME}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        names.update(unnamed)
    return {name: value for name, value in offered.items() if name in names}


def _check_signature(role: str, function: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
    if not callable(function):
        raise MisuseError(f"the {role} must be a function, not {type(function).__name__}")
    if signature := _signature(function):
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise MisuseError(f"cannot call the {role} {name_of(function)}: {error}") from None


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    # A module in the style of DSPy takes any keyword, and hands it on to its `forward`.
    forward = getattr(type(function), "forward", None)
    try:
        return inspect.signature(MethodType(forward, function) if inspect.isfunction(forward) else function)
    except (TypeError, ValueError):
        return None


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def private(value: T) -> T:
    """A copy of data, which a callback may change at will. Clients, locks and other live objects stay shared."""
    try:
        return _copy(value, {})  # type: ignore[no-any-return]
    except RecursionError:  # the parser will refuse it, and a model's reply must not raise
        return value


def _copy(value: Any, seen: dict[int, Any]) -> Any:
    if id(value) in seen:
        return seen[id(value)]
    if type(value) is tuple:
        return tuple(_copy(item, seen) for item in value)
    if isinstance(value, dict | list):
        copied = seen[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (own := _copy(item, seen)) is not item:
                copied[key] = own
        return copied
    if isinstance(value, set | bytearray | BaseModel) or dataclasses.is_dataclass(value):
        try:
            return copy.deepcopy(value)
        except (TypeError, copy.Error):  # it holds a live object
            return copy.copy(value)
    return value
