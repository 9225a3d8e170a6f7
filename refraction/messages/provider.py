"""What a provider's module defines: how its messages are read, and how calls and errors are written for it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter

from refraction.messages.events import Ending, Event, Form, Prompt, Role, ToolCall
from refraction.messages.fields import Fields, field_at, fields_of, items_of, with_field
from refraction.messages.parts import Part, PartReader
from refraction.model.memory import as_data
from refraction.model.values import Json, Path

Words: TypeAlias = tuple[str, ...]


class SpecKeys(NamedTuple):
    """The keys of a provider's specifications of tools."""

    holders: Words = ()  # hold a tool, or a list of them
    free_text_holders: Words = ()  # hold a tool that takes only text
    inputs: Words = ()
    outputs: Words = ()
    schema_holders: Words = ()  # stand alone around a schema
    others: Words = ()  # hold no parameters
    switches: Words = ()  # patterns for those that switch on a tool which the provider runs


class Holds(Enum):
    """What a key of a message or a response holds."""

    CALLS = auto()
    ONE_CALL = auto()
    CHOICES = auto()
    REASONING = auto()
    STOP_REASON = auto()
    METADATA = auto()
    """An object that may hold a stop reason."""
    ATTACHMENTS = auto()
    REQUEST = auto()
    """A response's copy of something that was sent."""


class Blocked(NamedTuple):
    """A call to answer with an error, and where it stands in the input."""

    id: str | None
    name: str
    error: str
    source: Any
    path: Path
    message: Path
    form: Form | None


class Provider:
    """Each overrides only what it has. Servers mix their forms, so all providers' tables are read as one."""

    name: str
    spec_keys = SpecKeys()
    roles: Mapping[str, Role] = {}
    keys: Mapping[str, Holds] = {}
    """Of its messages and responses, beside `content`, `parts`, `message`, `messages` and `output`."""
    endings: Mapping[str, Ending] = {}
    """By stop reason, in lower case."""
    history_key = ""
    """The key of a request that holds the conversation."""

    argument_key = "arguments"
    """Where a call's arguments go."""
    takes_object = False
    """Whether a call's arguments are an object, and not JSON text."""
    takes_stray_keys = False
    """Whether keys beside a call's name may be arguments that the model put there."""
    answers_by_id = False
    checks_history = True
    """Whether it refuses a conversation that holds an ill-formed call."""

    # Reading

    def typed_parts(self) -> Mapping[str, PartReader]:
        """The readers of its blocks and items, by their type."""
        return {}

    def keyed_parts(self) -> Mapping[str, PartReader]:
        """The readers of those that a key with a value marks."""
        return {}

    def context_parts(self) -> Mapping[str, PartReader]:
        """By type, the readers of those that nobody says: gaps, and changes of tools."""
        return {}

    def recognises(self, message: Fields, speaker: str) -> bool:
        """Whether a reply or a response is in its form."""
        return False

    def speaker(self, message: Fields) -> str:
        """The role of a message that has no `role`, or "" if this is no message of its own."""
        return ""

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        """A call that no type or key marks, if it is in this provider's form. `form` is what it has otherwise."""
        return None

    def amend(self, message: Fields, events: list[Event]) -> list[Event]:
        """A message's events, with what only its other keys tell."""
        return events

    def opening(self, request: Fields) -> Iterable[Event]:
        """What a request tells the model beside its messages."""
        return ()

    def turns(self, listed: Any) -> Any:
        """What a request has under `history_key`, with every role spelt out."""
        return listed

    def listed_tools(self, request: Fields) -> Any:
        return None

    def tool_spec(self, tool: Any) -> Json:
        """The specification of a tool object, if it is one of its SDK's."""
        return None

    # Writing

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        """`arguments` are as `written` gives them. Every provider that recognises messages has this."""
        raise NotImplementedError

    def written(self, arguments: Json) -> Json:
        """Arguments as its calls hold them."""
        return arguments if self.takes_object else json_text(arguments)

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        """A copy of the input, with calls added to the message whose text is at this path."""
        return extended(native, text[: len(message) + 1], calls)

    def holds_object(self, node: Any) -> bool:
        """Whether this call's arguments must be an object."""
        return self.takes_object

    def is_set_aside(self, node: Any) -> bool:
        """Whether this call is one that it could not read, and will not run in that form."""
        return False

    def with_id(self, node: Any, form: Form, call_id: str, old_id: str | None) -> Any:
        return with_field(node, form.id, call_id)

    def with_namespace(self, node: Any, name: str, namespaces: Mapping[str, str], *, is_renamed: bool) -> Any:
        """A call to this tool, with its namespace wherever the provider keeps one. `namespaces` are by tool."""
        return node

    def settled(self, message: Any) -> tuple[Any, Iterable[Path]]:
        """A message whose calls were rewritten, and the paths of its lists that still hold copies of the old ones."""
        return message, ()

    def error_reply(self, call: Blocked) -> Any:
        answered = {"tool_call_id": call.id} if call.id else {"name": call.name}
        return {"role": "tool", **answered, "content": call.error}


def endings(**reasons: str) -> dict[str, Ending]:
    """Stop reasons by what they say, as in `endings(finished="stop", out_of_room="length max_tokens")`."""
    return {reason: Ending[name.upper()] for name, listed in reasons.items() for reason in listed.split()}


def instructions(given: Any) -> list[Event]:
    """A request's instructions, which may be a text, blocks or a message."""
    return [Prompt("system", _text_of(given))] if given else []


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if fields := fields_of(content):
        return _text_of(fields.get("text") or fields.get("content") or fields.get("parts"))
    return "\n".join(filter(None, map(_text_of, items_of(content))))


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_serialisable)


def _serialisable(value: Any) -> Any:
    """A value resolved from the memory may be a record, a date or the like."""
    data = as_data(value)
    return str(value) if data is value else data


def extended(native: Any, path: Path, calls: list[Json]) -> Any:
    """A copy of the input with calls at the end of the list at this path, less any block whose text is now empty."""
    owner, items = field_at(native, path[:-1]), field_at(native, path) or []
    if isinstance(items, str):
        items = [{"type": "text", "text": items}]
    kept = [item for item in items if fields_of(item).get("text") != ""]
    return with_field(native, path, [*kept, *(_typed_like(owner, path[-1:], call) for call in calls)])


def with_stop_reason(native: Any, message: Path, key: str, reason: str) -> Any:
    """A copy of the input in which a reply that says it has finished gives this reason instead."""
    for end in range(len(message) + 1):
        if field_at(native, (*message[:end], key)) in ("stop", "end_turn"):
            native = with_field(native, (*message[:end], key), reason)
    return native


def _typed_like(owner: Any, field: Path, item: dict[str, Any]) -> Any:
    """The item as the SDK's own class, if its list belongs to an SDK object."""
    if isinstance(owner, BaseModel) and field and (declared := type(owner).model_fields.get(str(field[0]))):
        annotation: Any = declared.annotation
        with suppress(ValueError, TypeError):
            return TypeAdapter(annotation).validate_python([item])[0]
    return item
