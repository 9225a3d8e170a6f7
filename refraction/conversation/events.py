"""Any provider's messages as three kinds of event: what the model was told, what it replied, what a tool returned."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from refraction.conversation.results import Returned
from refraction.errors import HistoryError
from refraction.model.values import Json, show_value
from refraction.providers import declared
from refraction.providers.fields import Fields, fields_of, text_at

UNSEEN = "unseen"
"""The role of a prompt that stands for something which the model saw and we cannot read."""

_ROLES = {word: role for role in ("user", "system", "tool", "model") for word in declared(f"{role}_roles")}
_RESULT_BLOCKS, _RESULT_HOLDERS = declared("result_blocks"), declared("result_holders")
_UNSEEN_KEYS, _UNSEEN_TYPES = declared("unseen_keys").keys(), declared("unseen_types")
_BESIDE_CONTENT = frozenset({"instructions", *_UNSEEN_KEYS})
"""The keys under which a prompt tells the model more than its content."""
_OF_A_RESPONSE = (*declared("choice_lists"), "message", "output")
_NO_CONTENT = ("cachePoint", "cache-point")


class Prompt(NamedTuple):
    role: str
    text: str


class Reply(NamedTuple):
    parts: list[Any]
    """The messages or items that follow each other with no prompt or result between them."""


Event: TypeAlias = Prompt | Reply | Returned


def is_conversation(items: Json) -> bool:
    return isinstance(items, list) and any(
        isinstance(item, dict)
        and ("role" in item or "parts" in item or item.get("type") in ("ai", "human", "function_call_output"))
        for item in items
    )


def events(messages: Iterable[Any], *, strict: bool = False) -> list[Event]:
    """What is no message counts as the model's own, or with `strict` raises `HistoryError`.

    Every check runs this over the whole history. So each branch first takes the usual plain dicts by their exact
    types, with no call of a helper, and leaves all other forms to one.
    """
    found: list[Event] = []
    for number, message in enumerate(messages):
        fields, speaker = message, None
        if type(message) is dict:
            speaker = message.get("role")
            if type(speaker) is not str and "call_id" in message:  # a call or a result in the form of Responses
                speaker = message.get("type")
        if type(speaker) is not str:
            message = _unstored(message)
            fields = fields_of(message)
            speaker = text_at(fields, "role") or text_at(fields, "type") or text_at(fields, "kind")
        role = _ROLES.get(speaker)
        if role == "tool" and "function" not in fields:
            if type(fields.get("content")) is str or "output" in fields:
                found.append(Returned(fields))
            else:
                found += _results_in(fields)
        elif role == "user" or role == "system":
            content = fields.get("content")
            if type(content) is str and (len(fields) == 2 or (content and _BESIDE_CONTENT.isdisjoint(fields))):
                found.append(Prompt(role, content))
            elif type(content) is list and all(type(one) is dict and "tool_use_id" in one for one in content):
                found += map(Returned, content)
            elif strict and isinstance(content, int | float):
                raise HistoryError(f"messages[{number}] has a content that is neither text nor a list of blocks")
            else:
                found += _told(role, fields)
        else:
            is_unusual = (role is None and "call_id" not in fields) or type(fields.get("tool_calls") or []) is not list
            if strict and is_unusual:
                _check_reply(message, fields, number)
            if speaker in _UNSEEN_TYPES:
                found.append(Prompt(UNSEEN, ""))
            elif found and type(found[-1]) is Reply:
                found[-1].parts.append(message)
            else:
                found.append(Reply([message]))
    return found


def text_of(content: Any) -> str:
    """The text of a message, or of its content."""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, (text_of(block) for block in content if not _result_in(fields_of(block)))))
    fields = fields_of(content)
    return text_of(fields.get("text") or fields.get("content") or fields.get("parts") or "") if fields else ""


def kind_of(fields: Fields) -> str:
    kind = fields.get("type") or fields.get("part_kind") or fields.get("kind")
    return kind if isinstance(kind, str) else ""


def _unstored(message: Any) -> Any:
    """LangChain stores a message in two ways, and takes a pair of a role and a text for one."""
    if isinstance(message, tuple | list) and len(message) == 2 and isinstance(message[0], str) and message[0] in _ROLES:
        return {"role": message[0], "content": message[1]}
    if isinstance(message, dict) and "type" in message:
        inner = message.get("data") or message.get("kwargs")
        return {"type": message["type"], **inner} if isinstance(inner, dict) else message
    return message


def _check_reply(message: Any, fields: Fields, number: int) -> None:
    """An item of a type that is not known may be a newer one."""
    if not isinstance(fields.get("tool_calls") or [], list | tuple):
        fault = "has `tool_calls` that are not a list"
    elif (role := fields.get("role")) is not None and text_at(fields, "role") not in _ROLES:
        fault = f"has the role {show_value(role)}, which no provider has"
    elif not fields:
        fault = f"is {show_value(message)}, not a message with a role"
    elif role is None and not text_at(fields, "type") and not any(key in fields for key in (*_OF_A_RESPONSE, "parts")):
        fault = "has neither a role nor a type"
    else:
        return
    raise HistoryError(f"messages[{number}] {fault}")


def _blocks(fields: Fields) -> list[Any]:
    content = fields.get("content") or fields.get("parts")
    if isinstance(content, list | tuple):
        return [*content]
    return [content] if content else []


def _result_in(block: Fields) -> Fields | None:
    if kind_of(block) in _RESULT_BLOCKS:
        return block
    for key in _RESULT_HOLDERS:
        if inner := block.get(key):
            return fields_of(inner)
    return None


def _results_in(message: Fields) -> list[Returned]:
    """A tool's message holds results as blocks, or else is one itself."""
    inner = [Returned(result) for block in _blocks(message) if (result := _result_in(fields_of(block)))]
    return inner or [Returned(message)]


def _told(role: str, fields: Fields) -> Iterator[Event]:
    """The results come first, so that they follow their calls."""
    prompts = [Prompt(UNSEEN, "")] if any(fields.get(key) for key in _UNSEEN_KEYS & fields.keys()) else []
    if isinstance(instructions := fields.get("instructions"), str):
        prompts.append(Prompt("system", instructions))
    texts = []
    for block in _blocks(fields):
        inner = fields_of(block)
        if result := _result_in(inner):
            yield Returned(result)
        elif isinstance(text := block if isinstance(block, str) else inner.get("text"), str):
            texts.append(text)
        elif kind_of(inner) in _ROLES:  # Pydantic AI's parts have roles of their own
            prompts += (one for one in _told(_ROLES[kind_of(inner)], inner) if isinstance(one, Prompt))
        elif not any(mark in inner or mark == kind_of(inner) for mark in _NO_CONTENT):
            prompts.append(Prompt(UNSEEN, ""))
    yield from prompts
    if text := "\n".join(filter(None, texts)):
        yield Prompt(role, text)
