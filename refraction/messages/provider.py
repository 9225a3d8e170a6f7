"""The base class of providers: how one's messages are read, and how calls and errors are written for it."""

import hashlib
import json
import re
import string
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
_ALPHABET = string.ascii_letters + string.digits
_LENGTH = 9
"""Mistral's older tokenizers refuse an id that is not nine letters or digits."""


class SpecKeys(NamedTuple):
    """The keys that a provider uses in its tool specifications."""

    holders: Words = ()  # hold a tool, or a list of them
    free_text_holders: Words = ()  # hold a tool that takes only text
    inputs: Words = ()
    outputs: Words = ()
    schema_holders: Words = ()  # stand alone around a schema
    others: Words = ()  # hold no parameters
    switches: Words = ()  # patterns for those that switch on a tool which the provider runs


class KeyKind(Enum):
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
    """One provider's form of messages. A subclass overrides only what that provider has.

    Servers mix their forms, so the tables of all providers are merged and every message is read by all of them.
    """

    name: str
    spec_keys = SpecKeys()
    roles: Mapping[str, Role] = {}
    keys: Mapping[str, KeyKind] = {}
    """The keys of its messages and responses, other than `content`, `parts`, `message`, `messages` and `output`."""
    endings: Mapping[str, Ending] = {}
    """What each stop reason means. The reasons are in lower case."""
    history_key = ""
    """The key of a request that holds the conversation."""

    name_key, argument_key = "name", "arguments"
    """Where a call's tool and its arguments go."""
    takes_object = False
    """Whether a call's arguments are an object, and not JSON text."""
    takes_stray_keys = False
    """Whether keys beside a call's name may be arguments that the model put there."""
    answers_by_id = False
    checks_history = True
    """Whether it refuses a conversation that holds an ill-formed call."""

    # Reading

    def typed_parts(self) -> Mapping[str, PartReader]:
        """Return the readers of its blocks and items, by their type."""
        return {}

    def keyed_parts(self) -> Mapping[str, PartReader]:
        """Return the readers of the parts that are known by a key, such as `functionCall`.

        A reader is given every part with that key, whoever wrote it, so it must return None for another provider's.
        """
        return {}

    def context_parts(self) -> Mapping[str, PartReader]:
        """Return, by type, the readers of the parts that have no speaker: gaps, and changes of tools."""
        return {}

    def recognises(self, message: Fields, speaker: str) -> bool:
        """Whether a reply or a response is in its form."""
        return False

    def speaker(self, message: Fields) -> str:
        """Return the role of a message that has no `role` key, or "" if the message is not this provider's."""
        return ""

    def unwrap(self, message: Fields) -> Fields | None:
        """Return a prompt or a result of its own with the usual keys, or None for any other message.

        Those are `role`, `content` and, for a result, `tool_call_id`. A message that has a known `role` and a `content`
        is read as it is.
        """
        return None

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        """Read a call that no type or key marks, if it is this provider's. `form` is what the usual keys give."""
        return None

    def amend(self, message: Fields, events: list[Event]) -> list[Event]:
        """Return the events of a message that the model wrote, corrected by what its other keys say."""
        return events

    def opening(self, request: Fields) -> Iterable[Event]:
        """Read what a request tells the model beside its messages, such as instructions."""
        return ()

    def turns(self, listed: Any) -> Any:
        """Return what a request has under `history_key`, with whatever only that key implies spelt out."""
        return listed

    def listed_tools(self, request: Fields) -> Any:
        return None

    def tool_spec(self, tool: Any) -> Json:
        """Return the specification of a tool object, if it is from this provider's SDK."""
        return None

    # Writing

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        """Make a call, with `arguments` as `written` gives them. A provider that has `recognises` needs this too."""
        raise NotImplementedError

    def written(self, arguments: Json) -> Json:
        """Return the arguments in the form that its calls hold: an object, or JSON text."""
        return arguments if self.takes_object else json_text(arguments)

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        """Return a copy of the input, with calls added to the message whose text is at this path."""
        return extended(native, text[: len(message) + 1], calls)

    def holds_object(self, node: Any) -> bool:
        """Whether this call's arguments must be an object."""
        return self.takes_object

    def is_set_aside(self, node: Any) -> bool:
        """Whether the provider could not read this call, and so will not run it in that form."""
        return False

    def with_id(self, node: Any, form: Form, call_id: str, old_id: str | None) -> Any:
        return with_field(node, form.id, call_id)

    def with_namespace(self, node: Any, name: str, namespaces: Mapping[str, str], *, is_renamed: bool) -> Any:
        """Return the call with this tool's namespace wherever the provider keeps one. `namespaces` is by tool."""
        return node

    def settled(self, message: Any) -> tuple[Any, Iterable[Path]]:
        """Finish a message whose calls were rewritten. Also return the paths of any stale copies of the calls."""
        return message, ()

    def error_reply(self, call: Blocked) -> Any:
        """Make the result that answers a blocked call with its error."""
        answered = {"tool_call_id": call.id} if call.id else {"name": call.name}
        return {"role": "tool", **answered, "content": call.error}


def endings(**reasons: str) -> dict[str, Ending]:
    """Make a table of stop reasons, as in `endings(finished="stop", out_of_room="length max_tokens")`."""
    return {reason: Ending[name.upper()] for name, listed in reasons.items() for reason in listed.split()}


def instructions(given: Any) -> list[Event]:
    """Read a request's instructions, which may be a text, blocks or a message."""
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
    """Turn a value from the memory, such as a record or a date, into JSON data."""
    data = as_data(value)
    return str(value) if data is value else data


def extended(native: Any, path: Path, calls: list[Json]) -> Any:
    """Return a copy of the input with calls added to the list at this path. Blocks whose text is now empty go."""
    owner, items = field_at(native, path[:-1]), field_at(native, path) or []
    if isinstance(items, str):
        items = [{"type": "text", "text": items}]
    kept = [item for item in items if fields_of(item).get("text") != ""]
    return with_field(native, path, [*kept, *(_typed_like(owner, path[-1:], call) for call in calls)])


def with_stop_reason(native: Any, message: Path, key: str, reason: str) -> Any:
    """Return a copy of the input in which a finished reply gives this stop reason instead."""
    for end in range(len(message) + 1):
        if field_at(native, (*message[:end], key)) in ("stop", "end_turn"):
            native = with_field(native, (*message[:end], key), reason)
    return native


def _typed_like(owner: Any, field: Path, item: dict[str, Any]) -> Any:
    """Convert the item to the SDK's own class, if its list belongs to an SDK object."""
    if isinstance(owner, BaseModel) and field and (declared := type(owner).model_fields.get(str(field[0]))):
        annotation: Any = declared.annotation
        with suppress(ValueError, TypeError):
            return TypeAdapter(annotation).validate_python([item])[0]
    return item


# Ids and names that every provider accepts


def short_id(seed: str) -> str:
    """Derive an id from a seed."""
    digest = hashlib.sha256(seed.encode(errors="surrogatepass")).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:_LENGTH])


def derived_id(parent: str, suffix: str) -> str:
    """Make an id for a call that comes from another call. It is a short id if the parent's is."""
    is_short = len(parent) == _LENGTH and parent.isascii() and parent.isalnum()
    return short_id(parent + suffix) if is_short else parent + suffix


def fit_name(name: str) -> str:
    """Return the nearest tool name that providers accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
