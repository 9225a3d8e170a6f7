"""Finds what the conversation shows to be wrong with a call.

To add a finding, add a module here with a subclass of `Finder` or `ValueFinder`. It is discovered by itself.
"""

from abc import ABC, abstractmethod
from functools import cache
from importlib import import_module
from inspect import isabstract
from pkgutil import iter_modules
from typing import ClassVar, NamedTuple

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.validation import MAX_FAULTS
from refraction.history import History
from refraction.history.calls import Returned
from refraction.history.identifiers import Value, values_of
from refraction.history.origins import Tracer
from refraction.model.issues import BY_DESCRIPTION
from refraction.model.values import Json, Path, show_path, show_value


class Finding(NamedTuple):
    code: str
    fact: str
    """What is so. It is the same each time, so that a history shows whether the model was told it."""
    advice: str
    blocks: bool
    path: Path = ()
    found: Json = None
    expected: Json = None
    since: Returned | None = None
    """The result that it is about. What the model was told before that does not count."""
    is_firm: bool = False
    """Whether it blocks even a model that was told and insists."""
    is_doubt: bool = False
    """Whether such a model gets through even to a risky tool, since it has no other way to send a right value."""


class Finder(ABC):
    """Looks for one kind of fault. It is made once for a reply, and is given each of its calls in order."""

    codes: ClassVar[dict[str, str]]
    """What each of its codes means. The manual's table is written from these."""
    needs_messages = True
    """Whether it has nothing to say where only a guard's own record of calls is known."""

    def __init__(self, flow: Flow, history: History) -> None:
        self._flow, self._history = flow, history

    @abstractmethod
    def findings(self, index: int, tool: Tool) -> list[Finding]:
        """Return the faults of the call at this place. They are ignored if the tool's `grounding` is off."""


class ValueFinder(Finder):
    """Judges each text and number of a call by its origins."""

    def findings(self, index: int, tool: Tool) -> list[Finding]:
        found: list[Finding] = []
        for one in _values_at(self._flow, index, tool):
            if len(found) < MAX_FAULTS and (finding := self.finding(one, tool, index)):
                found.append(finding)
        return found

    @abstractmethod
    def finding(self, one: Value, tool: Tool, index: int) -> Finding | None: ...

    @property
    def _tracer(self) -> Tracer:
        return self._flow.context.tracer


def about(one: Value) -> str:
    """Return the usual opening of a finding on a value, such as `order_id is "A1"`."""
    return f"{show_path(one.path)} is {show_value(one.value)}"


def _values_at(flow: Flow, index: int, tool: Tool) -> list[Value]:
    """List a call's texts and numbers, once for all finders. References are left out, as they have no value yet."""
    listed: dict[int, list[Value]] = vars(flow).setdefault("_values", {})
    if index not in listed:
        values = values_of(flow.steps[index].arguments, tool.input)
        listed[index] = [one for one in values if one.value not in flow.deferred]
    return listed[index]


@cache
def finders() -> list[type[Finder]]:
    """Return the finders of this package's modules. They are imported only now, since they compile many patterns."""
    modules = (import_module(f"{__name__}.{one.name}") for one in iter_modules(__path__))
    classes = (value for module in modules for value in vars(module).values() if isinstance(value, type))
    return [one for one in dict.fromkeys(classes) if issubclass(one, Finder) and not isabstract(one)]


@cache
def finding_codes() -> dict[str, str]:
    """The code of all that the policy's `grounding` governs, with its meaning."""
    return {code: meaning for finder in finders() for code, meaning in finder.codes.items()} | BY_DESCRIPTION
