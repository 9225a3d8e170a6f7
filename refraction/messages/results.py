"""A tool's result, out of whichever provider's wrapping. MCP's is `model.contents`' to open."""

import json
from typing import Any, Literal, Self, TypeAlias, get_args

from pydantic_core import to_jsonable_python

from refraction.messages.fields import Fields, field_at, fields_of, text_at
from refraction.model.lazy import cached_property
from refraction.model.memory import is_mcp_result, unwrap_result
from refraction.model.values import Json

Mark: TypeAlias = Literal["error", "no_error", "running", "declined", "skipped"]

# LangChain's `success` is only its default, and says nothing.
_MARKS: dict[str, Mark] = {mark: mark for mark in get_args(Mark)} | {"failed": "error", "in_progress": "running"}
_MEDIA = ("image", "audio", "video", "file", "document", "resource", "screenshot")
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
"""Of Vercel's SDK, each beside a `value`."""
_UNREAD = "(a result that could not be read)"


class ToolResult:
    """What a tool returned, from a message or a block with the usual keys. `of` makes one from any other form.

    It reads the message only when it is asked, since most results of a history are never looked at.
    """

    def __init__(self, fields: Fields) -> None:
        self.fields = fields

    @classmethod
    def of(cls, given: Any, call_id: Any = None, tool: Any = None, *, mark: Mark | None = None) -> Self:
        return cls({"content": given, "tool_call_id": call_id, "name": tool, "status": mark})

    @property
    def id(self) -> str | None:
        """Its call's."""
        usual = self.fields.get("tool_call_id")  # tried first, for speed
        return usual if type(usual) is str else self._first_text("call_id", "tool_use_id", "id", "toolCallId")

    @property
    def tool(self) -> str | None:
        return self._first_text("name", "tool_name", "toolName")

    def answers(self, call_id: Any, tool: Any) -> bool:
        """Whether it is this call's result: by the id, or where one of them has none by the tool."""
        own = self.id
        return bool(call_id == own if call_id and own else self.tool in (None, tool))

    @property
    def mark(self) -> Mark | None:
        """What the message says of how the call went, whatever the result itself does."""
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
        """All of it, to search in."""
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
    """A list of which any item is no block is the tool's own data."""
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
