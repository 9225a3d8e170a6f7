"""The base classes of a provider whose HTTP API the gateway serves: its requests, replies and streams."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from refraction.messages.fields import as_object
from refraction.messages.provider import Provider
from refraction.model.values import Json, grouped


class StreamFormat(Enum):
    """How a stream's events are written as bytes."""

    EVENTS = auto()
    """Server-sent events."""
    NAMED_EVENTS = auto()
    """Server-sent events, each with its type as its name."""
    DATA_EVENTS = auto()
    """Server-sent events without comments. An error comes as bare JSON."""
    LINES = auto()
    """One JSON object on each line."""
    ARRAY = auto()
    """The items of one JSON array."""


class RequestOptions(NamedTuple):
    """What a request says about the calls that it wants, and about the conversation's storage."""

    reads_text: bool = True
    """Whether the reply's text may hold a call. It cannot if calls are switched off, or JSON is asked for."""
    needs_call: bool = False
    only: frozenset[str] | None = None
    """The only tools that may be called, if the request names any."""
    one_call: bool = False
    is_stored: bool = False
    """Whether the upstream keeps the conversation. It then takes results only for calls that it made itself."""
    is_chained: bool = False
    """Whether the next request will name this reply's id in place of the conversation."""
    previous: str = ""
    """The id of the stored reply that this request continues."""
    is_background: bool = False
    """Whether the reply is fetched by a later request."""


class SchemalessCall(NamedTuple):
    """A call that the client may run but that has no schema: one in free text, or to a built-in tool."""

    node: Json
    names: tuple[str, ...]
    """The names by which a policy may know its tool, the usual one first."""
    text: str | None = None
    """The call's text, or None unless it is in free text."""
    is_named_by_type: bool = False
    """Whether its names come from the provider's type for it, and not from the model."""


class Api(Provider, ABC):
    """A provider that the gateway serves.

    The methods work on a *choice*, which is a whole reply with only one alternative. They only take replies apart and
    put them together. The gateway learns what a reply says from `read_reply`, as the library does.
    """

    route: str | tuple[str, ...]
    """The end of its path, in lower case."""
    id_key = "id"
    keeps_ids = True
    """Whether clients send each call's id back. If not, the gateway makes up no ids."""
    choices_key = ""
    """The key under which a reply lists its alternatives, if it may have several."""
    usage_key = "usage"
    background_key = b""
    """Bytes that every background request holds, so that other requests need not be parsed before they are sent."""
    id_marker = b""
    """Bytes that every id of the gateway's own making holds. Only a request with them needs `without_own_ids`."""
    history_routes: tuple[str, ...] = ()
    """The ends of other paths whose requests need `without_own_ids` too."""

    def is_own_client(self, path: str, headers: Iterable[bytes]) -> bool:
        """Whether a request to another route, with these header names, is from a client of this API."""
        return False

    def stream_format(self, path: str, query: str) -> StreamFormat:
        return StreamFormat.NAMED_EVENTS

    def streams(self, path: str, request: Json) -> bool:
        """Whether the request asks for a stream."""
        return bool(request.get("stream"))

    def id_of(self, call: Json) -> Json:
        return call.get(self.id_key)

    def with_new_id(self, call: Json, call_id: str) -> Json:
        """Return the call with an id that the gateway made up, or with no id unless the API `keeps_ids`."""
        return call | {self.id_key: call_id}

    def usage(self, reply: Json) -> Json:
        return reply.get(self.usage_key)

    def with_usage(self, reply: Json, usage: Json) -> Json:
        return reply | {self.usage_key: usage}

    def output_tokens(self, choice: Json) -> int:
        """Count the tokens of the answer, without those of the reasoning."""
        usage = as_object(self.usage(choice))
        key = "completion_tokens" if "completion_tokens" in usage else "output_tokens"
        total, details = usage.get(key), as_object(usage.get(f"{key}_details"))
        thought = details.get("reasoning_tokens") or details.get("thinking_tokens") or 0
        return total - thought if isinstance(total, int) and isinstance(thought, int) else 0

    @abstractmethod
    def options(self, request: Json) -> RequestOptions: ...

    @abstractmethod
    def choices(self, reply: Json) -> list[Json]:
        """Split a reply into its choices. The list is empty if the reply is not of this API."""

    def with_choices(self, request: Json, reply: Json, choices: Sequence[Json]) -> Json:
        """Return the reply with these choices in place of its own."""
        return choices[0]

    @abstractmethod
    def calls(self, choice: Json) -> list[Json]:
        """Return the choice's calls, which are the entries that `rebuilt` replaces."""

    def trimmed(self, choice: Json) -> Json:
        """Return the choice without the parts that need no check. Its calls stay, and its texts keep their paths."""
        return choice

    def schemaless_calls(self, choice: Json) -> list[SchemalessCall]:
        return []

    def as_function(self, choice: Json, call: SchemalessCall, name: str) -> Json:
        """Replace a schemaless call in the choice with a call to the function of this name, without arguments."""
        return choice

    @abstractmethod
    def rebuilt(
        self, choice: Json, calls: Sequence[Json], texts: Mapping[str, str], notice: str, *, is_finished: bool
    ) -> Json:
        """Return the choice with these calls in place of its own, new texts for old ones, and a notice added."""

    def is_from_program(self, call: Json) -> bool:
        """Whether a program that the provider runs made this call, and waits for its result."""
        return False

    def replayable(self, choice: Json, attempts: Sequence[Json]) -> Json:
        """Make a changed choice fit to be sent back to the provider in the client's next request.

        `attempts` are the choices as the provider wrote them. `choice` was made from the last, and the next request
        will hold none of the others. Signatures and ids that no longer hold must go, and pairs must stay whole.
        """
        return choice

    def without_own_ids(self, request: Json) -> Json:
        """Return the client's request without the ids that the gateway made up, which the provider does not know."""
        return request

    def stored_id(self, request: Json, choice: Json) -> str:
        """Return the id by which a later request may continue this choice, or "" if the provider does not store it."""
        return ""

    def with_missing_pairs(self, request: Json, refusal: str, error: str, delivered: Json) -> Json:
        """Add to a request what the provider's `refusal` says is missing, or return None if nothing can be added.

        The request continues a stored reply. A stored call that lacks a result gets `error`. A result that lacks its
        call gets it from `delivered`, which is the choice that the client was given, if that is known.
        """
        return None

    @abstractmethod
    def retry_request(self, request: Json, choice: Json, errors: Sequence[str], remark: str = "") -> Json:
        """Build the request that follows a choice, with an error for each of its calls and a `remark` from the user."""

    def error(self, status: int, message: str) -> Json:
        """Return the body of an HTTP error. The default is OpenAI's, which many servers copy."""
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": "refraction_gateway"}}

    @abstractmethod
    def stream(self) -> "Stream":
        """Make a reader for one streamed reply."""


def replace_part(parts: Sequence[Json], old: Json, new: Json) -> list[Json]:
    return [new if part is old else part for part in parts]


def as_new_paragraph(notice: str, texts: Iterable[str]) -> str:
    """Put a blank line before the notice if any text precedes it. Clients join texts with nothing between."""
    return f"\n\n{notice}" if any(texts) else notice


def fill_call_slots(parts: Sequence[Json], slots: Sequence[bool], calls: Sequence[Json], notice: Json) -> list[Json]:
    """Put the calls into the parts that are slots, in order, with the notice before them. A None is dropped."""
    waiting, done = [*calls][::-1], []
    for part, is_slot in zip(parts, slots, strict=True):
        if is_slot:
            done += [notice, waiting.pop() if waiting else None]
            notice = None
        else:
            done.append(part)
    return [part for part in (*done, notice, *waiting[::-1]) if part is not None]


# Streams


class EventKind(Enum):
    """What a stream's event means for passing it on to the client."""

    OPENING = auto()
    """It announces something, and is of no use until that comes."""
    SILENT = auto()
    """It shows the user nothing."""
    VISIBLE = auto()
    """It is text, reasoning, progress, or of an unknown type."""
    HELD = auto()
    """It is part of a call or of the reply's end, so it waits for the verdict."""
    FAILURE = auto()


class EventInfo(NamedTuple):
    kind: EventKind
    texts: tuple[tuple[Hashable, str | None], ...] = ()
    """What the event adds to the reply's texts, each under a key. None ends that text."""


OPENING, SILENT, VISIBLE, HELD, FAILURE = map(EventInfo, EventKind)


class FinalChoice(NamedTuple):
    """The choice with which a changed stream must end."""

    choice: Json
    source: "Stream | None"
    """The stream that the choice came from: the first, or a retry's. None if a retry was answered whole."""
    unsent: Sequence[Json]
    """The events of that stream which the client lacks."""
    texts: Mapping[str, str]
    """The new text for each of the first stream's texts that held a call."""
    notice: str


class Stream(ABC):
    """Reads one streamed reply event by event, assembles the whole reply, and writes a new end if it must change."""

    is_whole = False
    """Whether the upstream has said that the reply is complete."""
    is_over = False
    """Whether its last event has come."""
    is_irregular = False
    """Whether a client might assemble the calls differently from `reply`. The gateway then rewrites them."""
    terminator = b""
    """The data of the event that closes the stream, if that is not JSON."""

    @property
    @abstractmethod
    def is_recognised(self) -> bool:
        """Whether an event has shown that it is a stream of this API."""

    @abstractmethod
    def take(self, event: Json) -> EventInfo:
        """Add an event from the upstream, and say what kind it is."""

    @abstractmethod
    def reply(self) -> Json:
        """Assemble the events so far into the reply that an unstreamed request would have got."""

    @abstractmethod
    def sent(self, event: Json) -> None:
        """Note that the client has this event."""

    def close(self) -> None:
        """Note that the terminator has come."""
        self.is_over = True

    @abstractmethod
    def length_of_text(self, event: Json) -> int:
        """Return the length of the event's text, or 0 if it adds to several texts."""

    @abstractmethod
    def split(self, event: Json, length: int) -> tuple[Json, Json]:
        """Split an event with one text into two, of which the first has this many characters."""

    @abstractmethod
    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        """Yield the events to send in place of the unsent ones."""

    def failure(self, error: Json) -> Json:
        """Turn an error's body into an event."""
        return error

    def without_calls(self, failure: Json) -> Json:
        """Remove any calls that the upstream's own failure event repeats."""
        return failure

    def _unshown_text(self, text: str, shown: str, final: FinalChoice) -> str:
        """Return what is left to send of a reply's only text. A retry's text or a notice starts a new paragraph."""
        if final.source is not self:
            return as_new_paragraph(text, [shown]) if text else ""
        return remainder(text, shown) if text.startswith(shown) or not final.notice else f"\n\n{final.notice}"


def remainder(text: str, shown: str) -> str:
    """Return what is left to send of a text. What was shown cannot be taken back."""
    return text[len(shown) :] if text.startswith(shown) else ""


class BlockStream(Stream):
    """A stream whose reply is a numbered list of blocks, as in Anthropic's Messages and OpenAI's Responses."""

    index_key: str
    blocks_key: str
    frame_types: tuple[str, ...]
    """The types of the events that open and end the reply."""

    def __init__(self) -> None:
        self._begun: set[int] = set()
        self._ended: set[int] = set()
        self._has_begun = False

    @abstractmethod
    def blocks(self) -> dict[int, Json]: ...

    @abstractmethod
    def is_call(self, block: Json) -> bool: ...

    @abstractmethod
    def is_text(self, block: Json) -> bool: ...

    @abstractmethod
    def with_new_texts(self, block: Json, texts: Mapping[str, str]) -> Json:
        """Return the block with new texts for old ones, or None if that leaves nothing of it."""

    @abstractmethod
    def _opening(self, final: FinalChoice) -> Iterator[Json]: ...

    @abstractmethod
    def _closed(self, index: int, block: Json) -> tuple[Json, list[Json]]:
        """Finish a text block that was begun. Return it as the client will have it, and the events to send."""

    @abstractmethod
    def _written(self, index: int, block: Json) -> Iterator[Json]:
        """Yield all the events of a block that the client has not seen."""

    @abstractmethod
    def _closing(self, final: FinalChoice, blocks: list[Json], usage: Json) -> Iterator[Json]: ...

    def _after(self, shown: Sequence[Json], wanted: Sequence[Json]) -> Sequence[Json]:
        """Adjust the wanted blocks, so that they can follow those that the client has already."""
        return wanted

    def ending(self, unsent: Sequence[Json], finals: Sequence[FinalChoice], usage: Json) -> Iterator[Json]:
        (final,) = finals
        if not self._has_begun:
            yield from self._opening(final)
        own = self._by_block(unsent)
        replayable = own if final.source is self else self._by_block(final.unsent)
        yield from (event for event in replayable.get(None, ()) if event.get("type") not in self.frame_types)

        delivered, wanted = [], [*final.choice[self.blocks_key]]
        for index, block in sorted(self.blocks().items()):
            if index in self._begun:
                new, events = self.with_new_texts(block, final.texts), own.get(index, [])
                # A retry's text is new even if it is the same. Other blocks of this attempt may have been carried over.
                if new in wanted and (final.source is self or not self.is_text(block)):
                    wanted.remove(new)
                if new != block and index not in self._ended:
                    block, events = self._closed(index, new)
                delivered.append(block)
                yield from events

        source = final.source.blocks() if isinstance(final.source, BlockStream) else {}
        unused = {
            index: block for index, block in source.items() if final.source is not self or index not in self._begun
        }
        for index, block in enumerate(self._after(delivered, wanted), max(self._begun, default=-1) + 1):
            delivered.append(block)
            same = None if self.is_call(block) else next((key for key, old in unused.items() if old == block), None)
            if same in replayable.keys() - {None}:  # its own events may hold what we do not know
                yield from (event | {self.index_key: index} for event in replayable.pop(same))
            else:
                yield from self._written(index, block)
        yield from self._closing(final, delivered, usage)

    def _by_block(self, events: Sequence[Json]) -> dict[int | None, list[Json]]:
        return grouped((event.get(self.index_key), event) for event in events)
