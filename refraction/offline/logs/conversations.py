"""A provider's messages as three kinds of event: what the model was told, what it replied, what a tool returned."""

import json
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from refraction.model.values import Json

_ROLES = {"user": "user", "human": "user", "system": "system", "developer": "system"}
_RESULTS = ("tool", "function", "function_call_output")


class Prompt(NamedTuple):
    role: str
    text: str


class Reply(NamedTuple):
    parts: list[Json]
    """The messages or items that follow each other with no prompt or result between them."""


class Returned(NamedTuple):
    id: str | None
    tool: str | None
    value: Json
    failed: bool


Event: TypeAlias = Prompt | Reply | Returned


def is_conversation(items: Json) -> bool:
    return isinstance(items, list) and any(
        isinstance(item, dict) and ("role" in item or item.get("type") in ("ai", "human", "function_call_output"))
        for item in items
    )


def events(messages: list[Json]) -> list[Event]:
    found: list[Event] = []
    for message in messages:
        if isinstance(message, dict) and isinstance(message.get("data"), dict) and "type" in message:
            message = {"type": message["type"], **message["data"]}  # as LangChain stores one
        speaker = (message.get("role") or message.get("type")) if isinstance(message, dict) else None
        if speaker in _RESULTS and "function" not in message:
            content = message.get("content", message.get("output"))
            if "parts" in message:
                found += _returned_in(message["parts"])
            else:
                found.append(returned(content, message.get("tool_call_id") or message.get("call_id"), message))
        elif isinstance(speaker, str) and speaker in _ROLES:
            content = message.get("content", message.get("parts"))
            found += _returned_in(content)
            if text := text_of(content):
                found.append(Prompt(_ROLES[speaker], text))
        elif found and isinstance(found[-1], Reply):
            found[-1].parts.append(message)
        else:
            found.append(Reply([message]))
    return found


def text_of(content: Json) -> str:
    """The text of a message, or of its content."""
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content") or content.get("parts"))
    if isinstance(content, list):
        blocks = (block for block in content if not isinstance(block, dict) or block.get("type") != "tool_result")
        return "\n".join(filter(None, map(text_of, blocks)))
    return content if isinstance(content, str) else ""


def returned(content: Json, call_id: Json = None, holder: dict[str, Json] | None = None) -> Returned:
    holder = holder or {}
    value = _value(content)
    failed = (
        holder.get("is_error") is True
        or holder.get("status") == "error"
        or (isinstance(value, dict) and bool(value.get("error") or value.get("isError")))
        or (isinstance(value, str) and value[:6].lower() in ("error:", "error "))
    )
    tool = holder.get("name")
    return Returned(
        call_id if isinstance(call_id, str) else None, tool if isinstance(tool, str) else None, value, failed
    )


def _returned_in(content: Json) -> Iterator[Returned]:
    for block in content if isinstance(content, list) else ():
        if not isinstance(block, dict):
            continue
        if block.get("type") == "tool_result":
            yield returned(block.get("content"), block.get("tool_use_id"), block)
        elif isinstance(inner := block.get("toolResult"), dict):
            yield returned(inner.get("content"), inner.get("toolUseId"), inner)
        elif isinstance(inner := block.get("functionResponse") or block.get("function_response"), dict):
            yield returned(inner.get("response"), inner.get("id"), inner)


def _value(content: Json) -> Json:
    if isinstance(content, list) and len(content) == 1 and isinstance(block := content[0], dict):
        if block.keys() == {"json"}:
            return block["json"]
        if block.keys() == {"text"} or block.get("type") == "text":
            content = block.get("text")
    if isinstance(content, str) and content.lstrip().startswith(("{", "[")):
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            return content
    return content
