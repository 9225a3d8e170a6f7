"""What messages are read into, whichever provider wrote them. `ToolResult` is in `results.py`."""

from enum import Enum, auto
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.messages.results import ToolResult
from refraction.model.values import Path

Role: TypeAlias = Literal["user", "system", "tool", "model"]
ToolName: TypeAlias = tuple[str | None, str | None]
"""A namespace, if there is one, and a name in it. With no name, it stands for the whole namespace."""


class Site(NamedTuple):
    """Where something stands in the input."""

    path: Path = ()
    message: Path = ()
    """The path of the message around it."""
    provider: str = "plain"
    """That message's."""


class Form(NamedTuple):
    """Where a call object keeps its parts."""

    provider: str = "plain"
    name: Path = ("name",)
    arguments: Path = ("arguments",)
    id: Path = ("id",)


class Prompt(NamedTuple):
    """What the user or the instructions told the model."""

    role: str
    text: str


class Text(NamedTuple):
    """What the model said."""

    text: str
    at: Site


class Reasoning(NamedTuple):
    text: str
    at: Site


class ToolCall(NamedTuple):
    """A call object. Its name, arguments and id are as it gives them, which may be in any type."""

    node: Any
    form: Form
    path: Path
    name: Any
    arguments: Any
    id: Any
    is_parallel: bool = False
    """Whether it is one of a provider's calls, which its client runs side by side."""
    namespace: str = ""
    is_unfinished: bool = False
    """Whether the provider says that more of it was to follow."""
    taken_from: str = ""
    """The list in which a framework keeps the calls that it could not read, if it stands there."""
    raw_arguments: tuple[str, ...] = ()
    """The texts that the model wrote, where a framework keeps them beside what it made of them."""
    may_be_hosted: bool = False
    """Whether its type is unknown, so that it is the provider's own call unless it names one of the client's tools."""


class OpaqueCall(NamedTuple):
    """A call with no arguments to judge: one that the provider runs itself, its result, or a call in free text."""

    path: Path


class ToolChange(NamedTuple):
    """Tools that come or go within a conversation."""

    defined: tuple[Any, ...] = ()
    """Specifications of tools that are new, or defined anew."""
    restored: tuple[ToolName, ...] = ()
    removed: tuple[ToolName, ...] = ()
    removes_others: bool = False


class Gap(NamedTuple):
    """Something that the model saw and we cannot read, such as a picture or turns that are stored elsewhere."""

    hides: Literal["content", "turns", "conversation"] = "content"
    """Only `content` holds no calls. A `conversation` that the provider keeps by name may have no turns yet."""
    may_add_tools: bool = False
    block: Any = None
    """What a message has of it, such as an attached document."""


class Ending(Enum):
    """What a stop reason says of a reply."""

    FINISHED = auto()
    CALLING = auto()
    """It is finished, and has calls."""
    PAUSED = auto()
    """What it has is whole, and a later request goes on with it."""
    OUT_OF_ROOM = auto()
    """It is cut off, even if it has no calls."""
    INTERRUPTED = auto()
    """Any calls that it has are cut off."""
    REFUSED = auto()
    """As `INTERRUPTED`, whatever another stop reason of the reply says."""
    MALFORMED = auto()
    """The provider could not read its call."""


class Stop(NamedTuple):
    ending: Ending
    reason: str


class Item(NamedTuple):
    """What stands where a call should, and is no call object: a line of text, or a mistake."""

    node: Any
    path: Path


class Extra(NamedTuple):
    """A block, or a message's other keys, that no provider explains. It may hold a call in a form of its own."""

    node: Any
    is_block: bool = True


class Flaw(Enum):
    """Why the input is not one whole reply."""

    CHUNK = auto()
    SEVERAL_CHOICES = auto()
    UNKNOWN_ROLE = auto()
    """A message has a role that no provider has, and no calls of its own, so it may be a result."""
    TOO_DEEP = auto()
    TOO_LONG = auto()


Event: TypeAlias = (
    Prompt | Text | Reasoning | ToolCall | OpaqueCall | ToolResult | ToolChange | Gap | Stop | Item | Extra | Flaw
)
