"""What a provider's module adds so that the gateway serves its HTTP API."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from refraction.messages.fields import as_object
from refraction.messages.provider import Provider
from refraction.messages.streams.stream import Stream
from refraction.model.values import Json


class Layout(Enum):
    """How a stream's events are laid out."""

    EVENTS = auto()
    """Server-sent events."""
    NAMED_EVENTS = auto()
    """Server-sent events, each with its type as its name."""
    DATA_EVENTS = auto()
    """Server-sent events with no comments, among which an error comes as bare JSON."""
    LINES = auto()
    ARRAY = auto()


class Wishes(NamedTuple):
    """What a request says of the calls that it wants."""

    reads_text: bool = True
    """False if calls are switched off, or the text is to be JSON. It then holds no call, whatever it looks like."""
    needs_call: bool = False
    only: frozenset[str] | None = None
    one_call: bool = False
    is_stored: bool = False
    """The upstream keeps the conversation, and will take results only for the calls that it made itself."""
    is_chained: bool = False
    """The next request names this reply's id in place of the conversation."""
    previous: str = ""
    """The id of the stored reply that this request goes on from."""
    is_deferred: bool = False
    """The reply is fetched by a later request."""


class SchemalessCall(NamedTuple):
    """A call that the client may run, and that has no schema to judge it by: in free text, or to a built-in tool."""

    node: Json
    names: tuple[str, ...]
    """Those by which a policy may know its tool, the usual one first."""
    text: str | None = None
    """None unless it is in free text."""
    is_named_by_type: bool = False
    """Whether its names come from the provider's type for it, and not from the model."""


class Api(Provider, ABC):
    """A choice is a whole reply that offers no alternatives. The gateway learns what it says from the one reader."""

    route: str | tuple[str, ...]
    """How its path ends, in lower case."""
    id_key = "id"
    keeps_ids = True
    """Whether each call has an id, which clients send back. If not, the gateway makes up none."""
    choices_key = ""
    """Where a reply lists its alternatives, if it may have several."""
    usage_key = "usage"
    deferring_key = b""
    """A request without this is never deferred."""
    own_mark = b""
    """A request without this holds nothing for `restored` to change."""
    history_routes: tuple[str, ...] = ()
    """How the paths of its other routes end whose requests need `restored` too."""

    def claims(self, path: str, headers: Iterable[bytes]) -> bool:
        """Whether a request to another route, with these names of headers, is from one of its clients."""
        return False

    def layout(self, path: str, query: str) -> Layout:
        return Layout.NAMED_EVENTS

    def streams(self, path: str, request: Json) -> bool:
        """Whether the request asks for a stream."""
        return bool(request.get("stream"))

    def id_of(self, call: Json) -> Json:
        return call.get(self.id_key)

    def identified(self, call: Json, call_id: str) -> Json:
        """The call with an id that the gateway has made up, or with none unless it `keeps_ids`."""
        return call | {self.id_key: call_id}

    def usage(self, reply: Json) -> Json:
        return reply.get(self.usage_key)

    def with_usage(self, reply: Json, usage: Json) -> Json:
        return reply | {self.usage_key: usage}

    def tokens_written(self, choice: Json) -> int:
        """Those of the answer, without the reasoning."""
        usage = as_object(self.usage(choice))
        key = "completion_tokens" if "completion_tokens" in usage else "output_tokens"
        total, details = usage.get(key), as_object(usage.get(f"{key}_details"))
        thought = details.get("reasoning_tokens") or details.get("thinking_tokens") or 0
        return total - thought if isinstance(total, int) and isinstance(thought, int) else 0

    @abstractmethod
    def wishes(self, request: Json) -> Wishes: ...

    @abstractmethod
    def choices(self, reply: Json) -> list[Json]:
        """None if the reply is not of this API."""

    def joined(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        """The reply with these in place of its choices."""
        return choices[0]

    @abstractmethod
    def calls(self, choice: Json) -> list[Json]:
        """The entries that `rebuilt` replaces."""

    def essence(self, choice: Json) -> Json:
        """The choice without what is only costly to check. `calls` takes it too, and its texts keep their paths."""
        return choice

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        return []

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        """The choice with a call to the function of this name, without arguments, in place of that call."""
        return choice

    @abstractmethod
    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        """The choice with these calls in place of its own, these texts for the old ones, and a notice added."""

    def is_awaited(self, call: Json) -> bool:
        """Whether a program that the provider runs made this call, and waits for its result."""
        return False

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        """A changed choice, in a form that the provider takes back in the next request.

        `attempts` are the choices as the provider wrote them. `choice` was made from the last, and the next request
        will hold none of the others. Signatures and ids that no longer hold must go, and pairs must stay whole.
        """
        return choice

    def restored(self, request: Json) -> Json:
        """The client's request without the ids that the gateway made up, which the provider does not know."""
        return request

    def stored_id(self, request: Json, choice: Json) -> str:
        """The id by which a later request may go on from this choice, though this request does not say so."""
        return ""

    def completed(self, request: Json, refusal: str, error: str, delivered: Json) -> Json:
        """A request that goes on from a stored reply, with what the provider's refusal says is missing, or None.

        A stored call that lacks a result gets `error`. A result that lacks its call gets it from `delivered`, which
        is the choice that the client was given, if that is known.
        """
        return None

    @abstractmethod
    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        """The request that goes on after a choice, with an error for each of its calls, and a word from the user."""

    @abstractmethod
    def error(self, status: int, message: str) -> Json: ...

    @abstractmethod
    def stream(self) -> Stream:
        """A reader of one streamed reply."""


def openai_error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": "refraction_gateway"}}


def swapped(parts: Sequence[Json], old: Json, new: Json) -> list[Json]:
    return [new if part is old else part for part in parts]


def set_apart(notice: str, texts: Iterable[str]) -> str:
    """Clients join a reply's texts with nothing between them."""
    return f"\n\n{notice}" if any(texts) else notice


def placed(parts: Sequence[Json], slots: Sequence[bool], calls: Sequence[Json], notice: Json) -> list[Json]:
    """The parts with the calls in the slots, in order, and the notice before them. A part that is None is gone."""
    waiting, done = [*calls][::-1], []
    for part, is_slot in zip(parts, slots, strict=True):
        if is_slot:
            done += [notice, waiting.pop() if waiting else None]
            notice = None
        else:
            done.append(part)
    return [part for part in (*done, notice, *waiting[::-1]) if part is not None]
