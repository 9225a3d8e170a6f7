"""The attempts of a run: what the module is told, how it is called, and what is kept of each."""

import asyncio
import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, Literal, TypeAlias, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.errors import OptionError
from refraction.model.calls import Call
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.values import Json
from refraction.runtime.decision import Decision
from refraction.runtime.driver import Driver

FORMAT_VERSION = 1

ExitReason: TypeAlias = Literal["threshold_met", "fixed_point", "budget_exhausted", "needs_approval", "failed"]


@dataclass(frozen=True, slots=True)
class Turn:
    """All that the loop can tell a module about the attempt that it is asked to make."""

    number: int = 1
    temperature: float | None = None
    feedback: str | None = None
    previous: Any = None
    """The reply that the feedback is about. References to the memory are not resolved in it."""
    catalog: Catalog | None = None
    policy: Policy = DEFAULT_POLICY


@dataclass(frozen=True, slots=True)
class Attempt:
    """One iteration: a candidate and its score, or the error that came in their place."""

    number: int
    strategy: str
    temperature: float | None = None
    """None for a draft, which the caller supplied."""
    feedback: str | None = None
    """The advice that was written for this attempt."""
    reply: Any = None
    """What the module returned."""
    candidate: Any = field(default=None, repr=False)
    """The reply after growth and the caller's rules, before Refraction."""
    output: Any = None
    """The candidate after Refraction, in its own shape."""
    result: Result | None = field(default=None, repr=False)
    runnable: bool = False
    score: float | None = None
    remark: str = ""
    """What the reward function said beside its score."""
    error: Exception | None = None

    def to_json(self) -> dict[str, Json]:
        return {
            "number": self.number,
            "strategy": self.strategy,
            "temperature": self.temperature,
            "feedback": self.feedback,
            "reply": plain(self.reply),
            "status": self.result and self.result.status,
            "runnable": self.runnable,
            "score": plain(self.score),
            "error": None if self.error is None else f"{type(self.error).__name__}: {self.error}",
        }


@dataclass(frozen=True, slots=True)
class RefineResult:
    """The best candidate of a run, and how the run went."""

    output: Any
    score: float | None
    """None only in a failed run that had no candidate."""
    exit_reason: ExitReason
    runnable: bool
    """Whether the output's calls passed the checker. Without a catalog nothing checks them, so it is false."""
    result: Result | None = field(repr=False)
    """What Refraction made of the best candidate: its calls, edits and open questions."""
    attempts: tuple[Attempt, ...] = field(repr=False)
    escalation: Any = None
    """What the `escalate` callback returned."""
    decision: Decision | None = field(default=None, repr=False)
    """If the guard's ledger counts the calls, its decision, which has reserved them. Give it to `execute`."""

    @property
    def iterations(self) -> int:
        return len(self.attempts)

    @property
    def model_calls(self) -> int:
        """How often the module was called. A critic's calls are not among them."""
        return sum(attempt.temperature is not None for attempt in self.attempts)

    @property
    def calls(self) -> list[Call]:
        """The calls to run. It is empty unless all of them may run."""
        return self.result.calls if self.result and self.runnable else []

    def to_json(self) -> dict[str, Json]:
        return {
            "format_version": FORMAT_VERSION,
            "output": plain(self.output),
            "score": plain(self.score),
            "iterations": self.iterations,
            "model_calls": self.model_calls,
            "exit_reason": self.exit_reason,
            "runnable": self.runnable,
            "result": self.result and self.result.model_dump(mode="json"),
            "attempts": [attempt.to_json() for attempt in self.attempts],
        }


def plain(value: Any) -> Json:
    try:
        return to_jsonable_python(value, fallback=str, inf_nan_mode="null")
    except ValueError:  # bytes that are no text, a lone surrogate, or a value that contains itself
        return ascii(value)


# Calling the user's code, with copies of what it may change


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
