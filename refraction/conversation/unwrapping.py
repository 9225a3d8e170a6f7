"""A tool's result, out of whichever provider's wrapping. MCP's is `model.contents`' to open."""

import json
from contextlib import suppress

from refraction.model.contents import is_mcp_result, opened
from refraction.model.values import Json
from refraction.parser import read_literal
from refraction.providers import declared
from refraction.providers.fields import field_at, fields_of, text_at

_WRAPPERS = declared("result_wrappers")
_MEDIA = ("image", "audio", "video", "file", "document", "resource", "screenshot")
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
"""Of Vercel's SDK, each beside a `value`."""


def unwrapped(content: Json, *, is_response: bool = False) -> Json:
    """`is_response` says that it is Gemini's, which must be an object, and so wraps whatever is none."""
    if isinstance(content, list):
        return _in_blocks(content)
    if not isinstance(content, dict):
        return content
    if is_response and len(content) == 1 and (key := next(iter(content))) in _WRAPPERS:
        return content[key]
    if content.keys() == {"type", "value"} and content["type"] in _TYPED_OUTPUTS:
        return unwrapped(content["value"])
    if is_mcp_result(content):
        return opened(content)
    return _in_block(content) if content.get("type") == "text" else content


def decoded(content: Json) -> Json:
    """The list or object in a text. Some frameworks pass on a function's result as Python prints it."""
    if isinstance(content, str) and content.lstrip().startswith(("{", "[", '"{', '"[')):
        with suppress(ValueError, RecursionError):
            if content.startswith('"'):  # encoded twice
                return json.loads(json.loads(content))
            return read_literal(content) if content.startswith(("{'", "[{'")) else json.loads(content)
    return content


def holds_media(content: Json) -> bool:
    return any(map(_is_media, content if isinstance(content, list) else [content]))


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
    return field_at(block, ("document", "data")) or block  # Cohere's


def _is_media(block: Json) -> bool:
    kind = text_at(block, "type") or text_at(block, "kind") or next(iter(fields_of(block)), "")
    return kind == "binary" or any(word in kind for word in _MEDIA)
