"""What the conversation shows to be wrong with a call. Each module here has one `Finder`, with its codes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import ClassVar, NamedTuple

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.conversation import History
from refraction.conversation.results import Returned
from refraction.model.codes import BY_DESCRIPTION
from refraction.model.values import Json, Path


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


class Finder(ABC):
    """It is given every call of one flow, in their order."""

    codes: ClassVar[dict[str, str]]
    """What each of its codes means. The manual's table is written from these."""
    needs_messages = True
    """Whether it has nothing to say where only a guard's own record of calls is known."""

    def __init__(self, flow: Flow, history: History) -> None:
        self._flow, self._history = flow, history

    @abstractmethod
    def findings(self, index: int, tool: Tool) -> Iterable[Finding]:
        """They are not read if the policy turns `grounding` off for the tool."""


@cache
def finders() -> list[type[Finder]]:
    """Imported at the first conversation, since they compile many patterns."""
    modules = (import_module(f"{__name__}.{one.name}") for one in iter_modules(__path__))
    return [value for module in modules for value in vars(module).values() if Finder in getattr(value, "__bases__", ())]


@cache
def finding_codes() -> dict[str, str]:
    """The code of all that the policy's `grounding` governs, with its meaning."""
    return {code: meaning for finder in finders() for code, meaning in finder.codes.items()} | BY_DESCRIPTION
