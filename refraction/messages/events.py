"""The events that messages are read into, whichever provider wrote them."""

import json
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

from pydantic_core import to_jsonable_python

from refraction.messages.fields import Fields, field_at, fields_of, text_at
from refraction.model.lazy import cached_property
from refraction.model.memory import is_mcp_result, unwrap_result
from refraction.model.values import Json, Path

Role: TypeAlias = Literal["user", "system", "tool", "model"]
ToolName: TypeAlias = tuple[str | None, str | None]
"""A namespace, if there is one, and a name in it. With no name, it stands for the whole namespace."""
Mark: TypeAlias = Literal["error", "no_error", "running", "declined", "skipped"]
"""The status that a message gives a tool's result."""

# LangChain's `success` is only its default, and says nothing.
_MARKS: dict[str, Mark] = {mark: mark for mark in get_args(Mark)} | {"failed": "error", "in_progress": "running"}
_MEDIA = ("image", "audio", "video", "file", "document", "resource", "screenshot")
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
"""The types with which Vercel's SDK wraps a result's `value`."""
_UNREAD = "(a result that could not be read)"


class Site(NamedTuple):
    """Where something stands in the input."""

    path: Path = ()
    message: Path = ()
    """The path of the message around it."""
    provider: str = "plain"
    """The provider of that message."""


class Form(NamedTuple):
    """The paths at which a call object keeps its name, arguments and id."""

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
    """A call object. Its name, arguments and id are as written, so they may be of any type."""

    node: Any
    form: Form
    path: Path
    name: Any
    arguments: Any
    id: Any
    is_parallel: bool = False
    """Whether it is a provider's native call. Clients run those side by side."""
    namespace: str = ""
    is_unfinished: bool = False
    """Whether the provider says that more of it was to follow."""
    taken_from: str = ""
    """The list in which a framework keeps the calls that it could not read, if it stands there."""
    raw_arguments: tuple[str, ...] = ()
    """The texts that the model wrote, where a framework keeps them beside what it made of them."""
    may_be_hosted: bool = False
    """Whether its type is unknown. Such a call is the provider's own, unless it names one of the client's tools."""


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
    """What is missing. `content` can hold no calls. A `conversation` that the provider stores may still be empty."""
    may_add_tools: bool = False
    block: Any = None
    """The block that stands for it in a message, such as an attached document."""


class Ending(Enum):
    """What a stop reason says of a reply."""

    FINISHED = auto()
    CALLING = auto()
    """It is finished, and has calls."""
    PAUSED = auto()
    """Its content is complete so far, and a later request continues it."""
    OUT_OF_ROOM = auto()
    """It is cut off, even if it has no calls."""
    INTERRUPTED = auto()
    """Any calls that it has are cut off."""
    REFUSED = auto()
    """Like `INTERRUPTED`, but it overrides any other stop reason of the reply."""
    MALFORMED = auto()
    """The provider could not read its call."""


class Stop(NamedTuple):
    ending: Ending
    reason: str


class Item(NamedTuple):
    """Something that stands where a call should but is no call object, such as a line of text."""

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


class ToolResult:
    """What a tool returned, read from a message or a block with the usual keys.

    The message is read only on demand, because most results of a history are never looked at.
    """

    def __init__(self, fields: Fields) -> None:
        self.fields = fields

    @classmethod
    def of(cls, given: Any, call_id: Any = None, tool: Any = None, *, mark: Mark | None = None) -> Self:
        """Make a result from its parts, for a provider that has other keys."""
        return cls({"content": given, "tool_call_id": call_id, "name": tool, "status": mark})

    @property
    def id(self) -> str | None:
        """The id of the call that it answers."""
        usual = self.fields.get("tool_call_id")  # tried first, for speed
        return usual if type(usual) is str else self._first_text("call_id", "tool_use_id", "id", "toolCallId")

    @property
    def tool(self) -> str | None:
        return self._first_text("name", "tool_name", "toolName")

    def answers(self, call_id: Any, tool: Any) -> bool:
        """Whether this is the result of that call. Ids decide, or the tool's name if either lacks an id."""
        own = self.id
        return bool(call_id == own if call_id and own else self.tool in (None, tool))

    @property
    def mark(self) -> Mark | None:
        """The status that the message itself gives the call, whatever the content says."""
        fields = self.fields
        flag = fields.get("is_error", fields.get("isError"))
        if flag is True:
            return "error"
        status = fields.get("status")
        if isinstance(status, str) and status in _MARKS:
            return _MARKS[status]
        return "no_error" if flag is False else None

    @property
    def given(self) -> Any:
        """The result as the message holds it."""
        for key in ("content", "output", "response", "result", "parts"):
            if (value := self.fields.get(key)) is not None:
                return value
        return None

    @cached_property
    def content(self) -> Json:
        """The result as JSON, without the blocks around it."""
        if isinstance(given := self.given, str):
            return given
        try:
            return _unwrapped(to_jsonable_python(given, fallback=str, bytes_mode="base64"))
        except (ValueError, RecursionError):
            return _UNREAD

    @property
    def text(self) -> str:
        """The whole result as text, for searching."""
        content = self.fields.get("content")
        return content if isinstance(content, str) else self._as_text

    @property
    def has_media(self) -> bool:
        """Whether the model saw more in it than `text` has."""
        if isinstance(self.fields.get("content"), str):
            return False
        blocks = self.content if isinstance(self.content, list) else [self.content]
        return any(map(_is_media, blocks)) or _UNREAD in self.text

    @cached_property
    def _as_text(self) -> str:
        return self.content if isinstance(self.content, str) else json.dumps(self.content, ensure_ascii=False)

    def _first_text(self, *keys: str) -> str | None:
        for key in keys:
            if (value := self.fields.get(key)) and isinstance(value, str):
                return value
        return None


def _unwrapped(content: Json) -> Json:
    if isinstance(content, list):
        return _in_blocks(content)
    if not isinstance(content, dict):
        return content
    if content.keys() == {"type", "value"} and content["type"] in _TYPED_OUTPUTS:
        return _unwrapped(content["value"])
    if is_mcp_result(content):
        return unwrap_result(content)
    return _in_block(content) if content.get("type") == "text" else content


def _in_blocks(items: list[Json]) -> Json:
    """Unwrap a list of content blocks. If any item is no block, the list is the tool's own data and stays as it is."""
    parts = [_in_block(item) if isinstance(item, dict) else item for item in items]
    if not items or any(part is item for part, item in zip(parts, items, strict=True)):
        return items
    if len(parts) == 1:
        return parts[0]
    return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _in_block(block: dict[str, Json]) -> Json:
    if block.keys() in ({"json"}, {"text"}):  # Bedrock's
        return next(iter(block.values()))
    if text_at(block, "type") in ("text", "input_text") and isinstance(block.get("text"), str):
        return block["text"]
    if block.keys() == {"type", "content"} and block["type"] == "text":  # OpenTelemetry's
        return block["content"]
    return field_at(block, ("document", "data")) or block  # Cohere's


def _is_media(block: Json) -> bool:
    kind = text_at(block, "type") or text_at(block, "kind") or next(iter(fields_of(block)), "")
    return kind == "binary" or any(word in kind for word in _MEDIA)


Event: TypeAlias = (
    Prompt | Text | Reasoning | ToolCall | OpaqueCall | ToolResult | ToolChange | Gap | Stop | Item | Extra | Flaw
)
