"""What a tool's result holds, where that is JSON in text or in MCP's content blocks."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

_STRUCTURED = ("structuredContent", "structured_content")
_IS_ERROR = ("isError", "is_error")
_RESULT_FIELDS = frozenset({"content", *_STRUCTURED, *_IS_ERROR, "resultType", "result_type", "_meta", "meta"})


def contents(result: Any) -> list[Any]:
    """The ways to read into a result, best first. There are none if it is plain data."""
    if isinstance(result, str):
        return [] if (data := _parsed(result)) is result else [data]
    if type(result) in (int, float, bool) or (type(result) is dict and "content" not in result):
        return []
    fields = _mcp_fields(result)
    found = [fields[key] for key in _STRUCTURED if fields.get(key) is not None]
    if found and isinstance(found[0], dict) and found[0].keys() == {"result"}:  # the SDK's wrapper of a non-object
        found.insert(0, _parsed(found[0]["result"]))
    texts = _texts(result)
    if texts is None:
        return found
    items = [_parsed(text) for text in texts]
    data = [item for item in items if not isinstance(item, str)]
    # The SDK sends a list as a block for each item, so one block may be a list of one. Prose may stand beside JSON.
    return [*found, *(items if len(items) == 1 else data if len(data) == 1 else ()), items]


def opened(result: Any) -> Any:
    return next(iter(contents(result)), result)


def text_in(result: Any) -> str | None:
    """The text of a result that is made of text blocks."""
    return "\n".join(texts) if (texts := _texts(result)) else None


def is_mcp_result(result: Any) -> bool:
    return bool(_mcp_fields(result))


def reported_error(result: Any) -> str | None:
    """An MCP tool does not raise: it returns its failure."""
    fields = _mcp_fields(result)
    return (text_in(result) or "It gave no reason.") if any(fields.get(key) is True for key in _IS_ERROR) else None


def _mcp_fields(result: Any) -> Mapping[str, Any]:
    fields = _fields(result)
    blocks = fields.get("content")
    if not isinstance(blocks, list) or not fields.keys() <= _RESULT_FIELDS:
        return {}
    return fields if all("type" in _fields(block) for block in blocks) else {}


def _texts(result: Any) -> list[str] | None:
    """None unless the result is content blocks. Beside text, an image or a link is passed over."""
    if fields := _mcp_fields(result):
        texts = [text for block in fields["content"] if (text := _text(block)) is not None]
        return texts if texts or not fields["content"] else None
    if isinstance(result, list) and result and all(_text(block) is not None for block in result):
        return [_fields(block)["text"] for block in result]
    return None


def _text(block: Any) -> str | None:
    fields = _fields(block)
    kind, text = fields.get("type"), fields.get("text")
    return text if isinstance(kind, str) and kind == "text" and isinstance(text, str) else None


def _fields(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else vars(value) if isinstance(value, BaseModel) else {}


def _parsed(text: Any) -> Any:
    """Only a list or an object: whether "42" is a number is for its reader's schema to say."""
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
