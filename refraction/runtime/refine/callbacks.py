"""Calling the user's code. The loop only says what to call, so one loop serves both sync and async runs."""

import asyncio
import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Generator, Mapping
from types import MethodType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel

from refraction.errors import OptionError

T = TypeVar("T")
_FINAL = "_refraction_final"
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Invocation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}


Steps: TypeAlias = Generator[Invocation, Any, T]
"""Yields what to call, and is sent each value or thrown each error."""


class MisuseError(OptionError):
    """A callback does not keep its contract. Trying again would not help, so it is never a failed attempt."""


def mark_final(error: Exception) -> None:
    """Say that asking again would meet the same error. A mark, unlike a class, lets the error keep its own type."""
    vars(error)[_FINAL] = True


def is_final(error: Exception) -> bool:
    return _FINAL in vars(error)


def drive(steps: Steps[T]) -> T:
    resume: Callable[[Any], Invocation] = steps.send
    value: Any = None
    while True:
        try:
            invocation = resume(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, value = steps.send, _call(invocation)
            if inspect.isawaitable(value):
                if inspect.iscoroutine(value):
                    value.close()
                raise MisuseError(f"{name_of(invocation.function)} is async: use `await refine.acall(...)`")
        except BaseException as error:
            resume, value = steps.throw, error


async def adrive(steps: Steps[T]) -> T:
    resume: Callable[[Any], Invocation] = steps.send
    value: Any = None
    while True:
        try:
            invocation = resume(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, value = steps.send, await _await(invocation)
        except BaseException as error:
            resume, value = steps.throw, error


async def _await(invocation: Invocation) -> Any:
    function, arguments, keywords = invocation
    if inspect.iscoroutinefunction(twin := getattr(function, "acall", None)):
        function = twin
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **keywords)
    value = await asyncio.to_thread(_call, invocation)  # a blocking client must not stall the event loop
    return await value if inspect.isawaitable(value) else value


def _call(invocation: Invocation) -> Any:
    try:
        return invocation.function(*invocation.arguments, **invocation.keywords)
    except StopIteration as error:  # neither a generator nor a future can carry this one
        raise RuntimeError(f"{name_of(invocation.function)} raised StopIteration") from error


def wanted(
    function: Callable[..., Any], offered: Mapping[str, Any], *, after: int = 0, unnamed: Collection[str] = ()
) -> dict[str, Any]:
    """The keywords that a function names past its first `after` parameters. `**kwargs` gets those in `unnamed`."""
    parameters = list(signature.parameters.values()) if (signature := _signature(function)) else []
    names = {parameter.name for parameter in parameters[after:] if parameter.kind in _BY_NAME}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        names.update(unnamed)
    return {name: value for name, value in offered.items() if name in names}


def invocation_of(role: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Invocation:
    """Raises `MisuseError` if the function cannot be called so."""
    if not callable(function):
        raise MisuseError(f"the {role} must be a function, not {type(function).__name__}")
    if signature := _signature(function):
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise MisuseError(f"cannot call the {role} {name_of(function)}: {error}") from None
    return Invocation(function, arguments, keywords)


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
