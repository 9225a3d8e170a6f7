"""The blocks and items of a message: the keys of a call, and the readers that several providers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from refraction.messages.events import Event, Form, OpaqueCall, Reasoning, Site, ToolCall, ToolResult
from refraction.messages.fields import Fields, field_at, fields_of
from refraction.model.values import Path

# Servers and models mix the keys of a call freely, so every provider's calls are read by all of them.
NAME_KEYS = (
    *("name", "tool", "tool_name", "toolName", "function", "function_name", "functionName", "recipient_name"),
    *("func_name", "action", "api", "api_name"),
)
USUAL_ARGUMENT_KEYS = ("arguments", "args", "input")
_BESIDE_HOLDER = (*USUAL_ARGUMENT_KEYS, "parameters")
ARGUMENT_KEYS = (
    *(*_BESIDE_HOLDER, "params", "tool_input", "tool_args", "tool_arguments", "tool_kwargs"),
    *("action_input", "function_args", "kwargs", "inputs"),
)
ID_KEYS = ("call_id", "tool_call_id", "toolUseId", "toolCallId", "tool_id", "id")

_REASONING_KEYS = ("text", "content", "thinking", "reasoning", "summary", "reasoningContent", "reasoningText")
_MAX_REASONING_DEPTH = 4


class Part(NamedTuple):
    """One block or item of a message, with its fields and its type."""

    node: Any
    fields: Fields
    kind: str
    at: Site


PartReader: TypeAlias = Callable[[Part], Sequence[Event] | None]
"""Returns a part's events, or None if the part turns out not to be its provider's."""


def kind_of(fields: Fields) -> str:
    kind = fields.get("type") or fields.get("part_kind")
    return str.__str__(kind) if isinstance(kind, str) else ""


def name_key(fields: Fields) -> str | None:
    for key in filter(fields.__contains__, NAME_KEYS):
        if isinstance(fields[key], str):
            return key
    return None


def find_form(fields: Fields, provider: str, default: str = "arguments", holder: str = "") -> Form:
    """Find where a call keeps its parts. `default` is the key for its arguments if it has none yet."""
    inside: Path = (holder,) if holder else ()
    inner = fields_of(fields[holder]) if holder else fields
    arguments = _first_key(inner, ARGUMENT_KEYS)
    beside = _first_key(fields, _BESIDE_HOLDER) if holder and arguments is None else None
    name, given = (*inside, name_key(inner) or "name"), (beside,) if beside else (*inside, arguments or default)
    if id_key := _first_key(inner, ID_KEYS):
        return Form(provider, name, given, (*inside, id_key))
    outer_key = _first_key(fields, ID_KEYS) if holder else None
    return Form(provider, name, given, (outer_key,) if outer_key else ())


def call_in(part: Part, form: Form) -> ToolCall:
    fields = part.fields
    name, arguments = field_at(fields, form.name), field_at(fields, form.arguments)
    call_id = field_at(fields, form.id) if form.id else None
    return ToolCall(part.node, form, part.at.path, name, arguments, call_id, form.provider != "plain")


def held_call(part: Part, provider: str, holder: str, default: str = "arguments") -> list[ToolCall] | None:
    """Read the call whose name and arguments are in an object under the key `holder`."""
    return (
        [call_in(part, find_form(part.fields, provider, default, holder))] if fields_of(part.fields[holder]) else None
    )


def opaque(part: Part) -> list[Event]:
    return [OpaqueCall(part.at.path)]


def result(part: Part) -> list[Event]:
    return [ToolResult(part.fields)]


def nothing(_: Part) -> list[Event]:
    return []


def reasoning(part: Part) -> list[Event]:
    """Read a block of reasoning. An encrypted one has no text, but still gives an event."""
    return [Reasoning(text, part.at) for text in [*texts_in(part.node)] or [""]]


def texts_in(node: Any, depth: int = 0) -> Iterator[str]:
    """Yield the texts of a piece of reasoning, which may be a list of blocks."""
    if isinstance(node, str):
        yield node
    elif depth < _MAX_REASONING_DEPTH:
        parts = node if isinstance(node, list) else map(fields_of(node).get, _REASONING_KEYS)
        yield from (text for part in parts if part for text in texts_in(part, depth + 1))


def _first_key(fields: Fields, keys: Iterable[str]) -> str | None:
    return next(filter(fields.__contains__, keys), None)
