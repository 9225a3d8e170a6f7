"""The calls that a guard tracks apart from any messages, in its memory or in a ledger.

A call is reserved when it is let through, and settled when its result is known. Ids alone cannot match a result to
its reservation, since providers reuse them. So each call has a fingerprint of its conversation, id, tool and values.
"""

import hashlib
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from refraction.history.calls import PastCall, Returned
from refraction.history.history import History
from refraction.model.lazy import cached_property
from refraction.model.values import Json, canonical, grouped, printable

_TAG_LENGTH = 4
_RACE_SECONDS = 0.1
"""No process starts, or takes over a paused run, as quickly as this."""


class TrackedCall(PastCall):
    """A call that a guard has let through or has seen. Until it has a result it is open, and counts as `unknown`."""

    def __init__(
        self, tool: str, args: dict[str, Json], call_id: str | None, fingerprint: str = "", ordinal: int = 0
    ) -> None:
        super().__init__(tool, args, call_id)
        self.tool, self.args, self.written = tool, args, args
        self.fingerprint = fingerprint
        self.ordinal = ordinal
        """How many calls with this fingerprint came before it in the messages."""
        self.position = ""
        """A digest of where the conversation stood when it was judged. The executor clears it as the call starts."""
        self.address = ""
        """A digest of its conversation and its id, if it has one."""
        self.time: float = time.time()
        """When it was let through, or else when it was first recorded or seen."""
        self.is_time_late = False
        """Whether it was first seen in messages, and so may have run long before its `time`."""
        self.last_active = self.time
        """When it ended, as far as a ledger knows, or else its `time`. A limit's window counts from then."""

    @cached_property
    def token(self) -> str:
        """The unique name under which a person can settle it. It opens with a tag of the process that made it."""
        return _tag_of(os.getpid()) + secrets.token_hex(4)

    @property
    def is_open(self) -> bool:
        return self.returned is None

    @property
    def is_waiting(self) -> bool:
        """Whether it is reserved and is not known to have started. Only then may another check share it."""
        return self.returned is None and bool(self.position)

    def is_raced_by(self, other: "TrackedCall") -> bool:
        """Whether two processes judged these calls at once. Both may then run, whereas a resumed call comes later."""
        return abs(self.time - other.time) < _RACE_SECONDS and not self.token.startswith(other.token[:_TAG_LENGTH])


class MessageCall(NamedTuple):
    """A call as the messages show it. Every check meets each of these again, so its result is not read until needed."""

    call: PastCall
    fingerprint: str
    ordinal: int
    position: str = ""
    """Where the conversation stood before it, if it is in the newest reply."""

    @property
    def has_ended(self) -> bool:
        return self.call.returned is not None and self.call.returned.mark != "running"


class MessageCalls(NamedTuple):
    """The calls of some messages that may have reached their tools, oldest first."""

    calls: list[MessageCall]
    counts: Counter[str]
    """How many of them have each fingerprint."""
    unanswered: list[PastCall]


def message_calls(history: History, reads: Callable[[str], bool], conversation: str, *, with_ids: bool) -> MessageCalls:
    """Fingerprint a history's calls to the tools that are read. A later turn only adds its new calls to these."""
    empty = MessageCalls([], Counter(), [])

    def extended(earlier: MessageCalls, more: Iterable[PastCall]) -> MessageCalls:
        calls, counts, unanswered = [*earlier.calls], earlier.counts.copy(), [*earlier.unanswered]
        for call in more:
            if reads(call.tool) and not call.was_blocked:
                fingerprint = fingerprint_of(conversation, call.id if with_ids else None, call.tool, call.args)
                calls.append(one := MessageCall(call, fingerprint, counts[fingerprint]))
                counts[fingerprint] += 1
                unanswered += () if one.has_ended else (call,)
        return MessageCalls(calls, counts, unanswered)

    def extend(earlier: MessageCalls, start: int) -> MessageCalls:
        if any(call.was_blocked for call in earlier.unanswered):  # a late refusal changes the ordinals after it
            earlier, start = empty, 0
        return extended(earlier, history.calls_from(start))

    if not history.calls:  # reading them gives each late result to its call
        return empty
    found = history.fold((message_calls, reads, conversation, with_ids), empty, extend)
    return extended(found, history.known) if history.known else found


class LedgerScope(NamedTuple):
    """Whose calls a ledger keeps together: one conversation's, or those of one key of a rule's `per`."""

    per: str
    """The text of the rule's `per`, or "" for a conversation."""
    key: str

    @property
    def digest(self) -> str:
        return digest(self)

    def __str__(self) -> str:
        return printable(f"{self.per or 'conversation'} = {self.key}"[:200])


class StoredPart(NamedTuple):
    """The part of a call that the rules of a scope read, which is all that a ledger stores."""

    args: dict[str, Json]
    result: Json
    lifetime: float | None
    """In seconds. None is for ever."""


@dataclass(slots=True)
class CallLog:
    """The tracked calls of one conversation or one key, while they are locked. Its owner saves what has changed."""

    calls: list[TrackedCall] = field(default_factory=list)
    is_whole: bool = False
    """Whether it has had its conversation's calls from the start."""
    wants: Callable[[MessageCall], bool] = lambda one: True
    """Whether to add a call that only the messages have."""
    added: list[TrackedCall] = field(default_factory=list)
    settled: list[TrackedCall] = field(default_factory=list)
    started: list[TrackedCall] = field(default_factory=list)

    def add(self, call: TrackedCall) -> None:
        self.calls.append(call)
        self.added.append(call)

    def settle(self, call: TrackedCall, result: Returned) -> None:
        call.returned = result
        self.settled.append(call)

    def start(self, token: str) -> None:
        """Note that a reserved call has started, so that no other check shares its reservation."""
        for call in self.calls:
            if call.is_open and call.token == token:
                call.position = ""
                self.started.append(call)

    def merge(self, shown: Iterable[MessageCall], track: Callable[[MessageCall], TrackedCall]) -> None:
        """Settle the reserved calls that the messages show to have ended, and add the calls that this log lacks."""
        known = {(call.fingerprint, call.ordinal) for call in self.calls}
        waiting = {call.fingerprint for call in self.calls if call.returned is None}
        alike = grouped(((call.fingerprint, call.ordinal), call) for call in self.calls if call.fingerprint in waiting)
        for one in shown:
            if (key := (one.fingerprint, one.ordinal)) not in known:
                if self.wants(one):
                    self.add(track(one))
            elif (twins := alike.get(key)) and (result := track(one).returned):
                # Ids come again in other conversations, and ordinals after a summary.
                twins = [twin for twin in twins if one.position and twin.position == one.position] or twins
                live = twins if result.outcome == "not_run" else _unreleased(twins)
                # Every later request shows this result again, and it must not settle a second call.
                if live and all(twin.is_open for twin in live):
                    self.settle(live[0], result)

    def matched_by_id(self, shown: list[MessageCall], conversation: str) -> list[MessageCall]:
        """Give each call the fingerprint of the one that was reserved under its id and tool, but with other values.

        An agent's transcript may word a call's arguments in another way than its hook did.
        """
        in_messages, in_log = {one.fingerprint for one in shown}, {call.fingerprint for call in self.calls}
        unmatched = (call for call in self.calls if call.address and call.fingerprint not in in_messages)
        by_id, matched = grouped(((call.address, call.tool), call) for call in unmatched), []
        for one in shown:
            if one.fingerprint not in in_log and (
                twins := by_id.get((address_of(conversation, one.call.id), one.call.tool))
            ):
                twin = twins.pop(0)
                one = one._replace(fingerprint=twin.fingerprint, ordinal=twin.ordinal)
            matched.append(one)
        return matched

    def open_at(self, address: str) -> TrackedCall | None:
        """Find the call of a result that has only an id to go by, as when the provider stores the conversation."""
        calls = [call for call in self.calls if address and call.address == address]
        return calls[0] if len(calls) == 1 and calls[0].is_open else None

    def has_waiting(self, token: str) -> bool:
        return any(call.is_waiting and call.token == token for call in self.calls)

    def reservation_of(self, call: TrackedCall) -> TrackedCall | None:
        """Find the reservation that this very call already has, because it is being judged again."""
        same = (one for one in self.calls if one.fingerprint == call.fingerprint and one.ordinal == call.ordinal)
        twins = _unreleased(same)
        if not (call.id and all(twin.is_open for twin in twins)):
            return None
        return next((twin for twin in twins if twin.position == call.position and not twin.is_raced_by(call)), None)


def fingerprint_of(conversation: str, call_id: str | None, tool: str, arguments: dict[str, Json]) -> str:
    """Return a digest that is equal for a call as it was delivered and as it comes back in the messages."""
    given = {name: _with_whole_numbers(value) for name, value in arguments.items() if value is not None}
    return digest([conversation, call_id or None, tool, given])


def address_of(conversation: str, call_id: str | None) -> str:
    return digest([conversation, call_id]) if call_id else ""


def digest(value: Json) -> str:
    return hashlib.sha256(canonical(value).encode(errors="surrogatepass")).hexdigest()[:32]


@cache
def _tag_of(process: int) -> str:
    """Make a tag for this process. It is random, since containers share their process ids."""
    return secrets.token_hex(_TAG_LENGTH // 2)


def _unreleased(calls: Iterable[TrackedCall]) -> list[TrackedCall]:
    return [call for call in calls if call.outcome != "not_run"]


def _with_whole_numbers(value: Any) -> Any:
    """Write 450.0 as 450, since a client in JavaScript gives it back so."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_whole_numbers, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
