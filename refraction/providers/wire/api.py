"""What the gateway needs to know of an API."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from refraction.model.values import Json
from refraction.providers.provider import Provider
from refraction.providers.wire.stream import Stream

Ending: TypeAlias = Literal["finished", "cut", "refused"]


class Wishes(NamedTuple):
    """What a request says of the calls that it wants."""

    reads_text: bool = True
    """False if calls are switched off, or the text is to be JSON. It then holds no call, whatever it looks like."""
    needs_call: bool = False
    only: frozenset[str] | None = None
    one_call: bool = False
    is_stored: bool = False
    """The upstream keeps the conversation, and will take results only for the calls that it made itself."""
    is_deferred: bool = False
    """The reply is fetched by a later request."""


class Api(ABC):
    """A choice is a whole reply that offers no alternatives."""

    provider: Provider
    route: str
    history_key: str
    id_key = "id"
    deferring_key = b""
    """A request without this is never deferred."""
    names_events = True
    """Whether an event's type is also its SSE name."""

    def tools(self, request: Json) -> list[Json]:
        return objects(request.get("tools"))

    @abstractmethod
    def wishes(self, request: Json) -> Wishes: ...

    def choices(self, reply: Json) -> list[Json]:
        return [reply]

    def joined(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        """The reply with these in place of its choices."""
        return choices[0]

    @abstractmethod
    def calls(self, choice: Json) -> list[Json]: ...

    def essence(self, choice: Json) -> Json:
        """Of a choice that has calls, all that the parser needs to walk. `calls` reads it too."""
        return without(choice, *self.provider.request_keys)

    def is_judged(self, call: Json) -> bool:
        """A call in free text, or to a tool that the provider defines, has no schema to judge it by."""
        provider = self.provider
        return call.get("type") not in provider.passed_through and not any(map(call.get, provider.passed_keys))

    def for_parser(self, choice: Json, tools: Container[str]) -> Json:
        """The choice without what only looks like a call to the client. All else keeps its place."""
        return choice

    def free_text_names(self, choice: Json) -> list[str]:
        """Of the tools that it calls with a text in place of arguments."""
        return []

    def as_functions(self, choice: Json, names: Container[str]) -> Json:
        """The choice with its free-text calls to these tools as calls to functions, without arguments."""
        return choice

    @abstractmethod
    def has_any_call(self, choice: Json) -> bool:
        """Those that the provider runs itself count too."""

    @abstractmethod
    def texts(self, choice: Json) -> list[str]: ...

    @abstractmethod
    def is_blank(self, choice: Json) -> bool:
        """Whether it holds nothing at all, not even reasoning."""

    @abstractmethod
    def stop_reason(self, choice: Json) -> Json: ...

    def ending(self, choice: Json) -> Ending:
        reason = self.stop_reason(choice)
        if reason in self.provider.interrupted:
            return "refused"
        return "cut" if reason in (*self.provider.out_of_room, "pause_turn") else "finished"

    @abstractmethod
    def rebuilt(self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str = "") -> Json:
        """The choice with these calls in place of its own, these texts for the old ones, and a notice added."""

    @abstractmethod
    def continued(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        """The request that goes on after a choice, with an error for each of its calls, and a word from the user."""

    @abstractmethod
    def error(self, status: int, message: str) -> Json: ...

    @abstractmethod
    def stream(self) -> Stream: ...


def objects(value: Json) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def without(value: Json, *keys: str) -> dict[str, Json]:
    return {key: item for key, item in value.items() if key not in keys}


def openai_error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": "refraction_gateway"}}


def tokens_written(usage: Json) -> int:
    """Those of the answer, without the reasoning."""
    key = "completion_tokens" if "completion_tokens" in as_object(usage) else "output_tokens"
    total, details = as_object(usage).get(key), as_object(as_object(usage).get(f"{key}_details"))
    thought = details.get("reasoning_tokens") or details.get("thinking_tokens") or 0
    return total - thought if isinstance(total, int) and isinstance(thought, int) else 0


def summed(usages: Iterable[Json]) -> Json:
    """Counts add up at any depth, and lists join. Of anything else the last holds."""
    given = [usage for usage in usages if usage is not None]
    if given and all(isinstance(usage, dict) for usage in given):
        keys = dict.fromkeys(key for usage in given for key in usage)
        return {key: summed(usage.get(key) for usage in given) for key in keys}
    if given and all(type(usage) in (int, float) for usage in given):
        return sum(given)
    if given and all(isinstance(usage, list) for usage in given):
        return [item for usage in given for item in usage]
    return given[-1] if given else None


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
