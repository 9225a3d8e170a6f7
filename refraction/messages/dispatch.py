"""Merges the tables of all providers, and uses them to read a single message or part."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refraction.messages import parts
from refraction.messages.events import Event, Form, Role, Site, ToolCall
from refraction.messages.fields import Fields, field_at, fields_of, text_at
from refraction.messages.parts import ARGUMENT_KEYS, Part, PartReader
from refraction.messages.provider import KeyKind, Provider
from refraction.messages.providers import PROVIDERS
from refraction.model.values import grouped

_ALL = tuple(PROVIDERS.values())
_NOWHERE = Site()


def _readers(table: Callable[[Provider], Mapping[str, PartReader]]) -> dict[str, list[PartReader]]:
    return grouped(entry for provider in _ALL for entry in table(provider).items())


def overriding(method: str) -> tuple[Provider, ...]:
    """Return the providers that have their own version of a method, so that the others need not be asked."""
    return tuple(one for one in _ALL if getattr(type(one), method) is not getattr(Provider, method))


ROLES = {word: role for provider in _ALL for word, role in provider.roles.items()}
ENDINGS = {reason: ending for provider in _ALL for reason, ending in provider.endings.items()}
KEYS = {key: holds for provider in _ALL for key, holds in provider.keys.items()}
_CONTEXT = _readers(lambda provider: provider.context_parts())
CONTEXT_TYPES = frozenset(_CONTEXT)
_BY_TYPE = _readers(lambda provider: provider.typed_parts()) | _CONTEXT
_BY_KEY = _readers(lambda provider: provider.keyed_parts())
_RECOGNISERS, _SPEAKERS, _UNWRAPPERS, _CALL_OWNERS = map(overriding, ("recognises", "speaker", "unwrap", "bare_call"))


def keys_of_kind(holds: KeyKind) -> tuple[str, ...]:
    return tuple(key for key in KEYS if KEYS[key] is holds)


def speaker_of(fields: Fields) -> str:
    """Return a message's own word for its role, in lower case, or "" if this is no message."""
    if "role" in fields and (role := text_at(fields, "role")):
        return role.lower()
    for provider in _SPEAKERS:
        if speaker := provider.speaker(fields):
            return speaker.lower()
    return ""


def role_of(fields: Fields) -> Role | None:
    return ROLES.get(speaker_of(fields))


def is_message(fields: Fields) -> bool:
    """Whether an object is a message. A workflow's node of the type `tool` is not."""
    return "role" in fields or (bool(speaker_of(fields)) and (fields.get("type") != "tool" or "tool_call_id" in fields))


def unwrap_message(message: Any) -> Any:
    """Give the usual keys to a message that has a provider's own, or that is a pair of a role and a text."""
    if isinstance(message, dict):
        for provider in _UNWRAPPERS:
            if (usual := provider.unwrap(message)) is not None:
                return usual
        return message
    is_pair = isinstance(message, tuple | list) and len(message) == 2 and isinstance(message[0], str)
    return {"role": message[0], "content": message[1]} if is_pair and message[0] in ROLES else message


def provider_of(message: Fields, speaker: str) -> str | None:
    for provider in _RECOGNISERS:
        if provider.recognises(message, speaker):
            return provider.name
    return None


def as_part(node: Any, at: Site = _NOWHERE) -> Part:
    fields = fields_of(node)
    return Part(node, fields, parts.kind_of(fields), at)


def read_part(part: Part) -> Sequence[Event] | None:
    """Read a block or an item that a provider's key or type marks. Return None if none does."""
    fields = part.fields
    for key in filter(fields.__contains__, _BY_KEY):
        if fields[key] and (events := _first_reading(_BY_KEY[key], part)) is not None:
            return events
    if part.kind in _BY_TYPE and (events := _first_reading(_BY_TYPE[part.kind], part)) is not None:
        return events
    # Each tool that a provider runs itself has a type of result of its own.
    is_result = part.kind.endswith(("_result", "_output")) and fields.keys().isdisjoint(ARGUMENT_KEYS)
    return parts.opaque(part) if is_result else None


def _first_reading(readers: list[PartReader], part: Part) -> Sequence[Event] | None:
    for read in readers:
        if (events := read(part)) is not None:
            return events
    return None


def bare_call(part: Part, provider: str) -> ToolCall | None:
    """Read a call that only a tool's name marks. `provider` is that of the message around it."""
    if parts.name_key(part.fields) is None:
        return None
    form = parts.find_form(part.fields, provider, PROVIDERS[provider].argument_key)
    for owner in _CALL_OWNERS:
        if call := owner.bare_call(part, form):
            return call
    return parts.call_in(part, form)


def read_call(node: Any, provider: str = "plain", at: Site = _NOWHERE) -> ToolCall | None:
    """Read one object as a call, in any provider's form or a model's own."""
    if not (part := as_part(node, at)).fields:
        return None
    events = read_part(part)
    if events is None:
        return bare_call(part, provider)
    return events[0] if events and type(events[0]) is ToolCall else None


def form_of(node: Any) -> Form | None:
    """Return where an object keeps a call's parts, or None if it is no call."""
    return call.form if (call := read_call(node)) else None


def has_arguments(node: Any, form: Form) -> bool:
    return form.arguments[-1] in fields_of(field_at(node, form.arguments[:-1]))
