"""Calls that are kept apart from any messages, in a guard's memory or in a ledger, and how messages settle them."""

import copy
import hashlib
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from refraction.history.calls import PastCall, Returned
from refraction.model.lazy import cached_property
from refraction.model.values import Json, canonical, grouped, printable

_TAG = 4
_AT_ONCE = 0.1
"""Seconds. No process starts, or takes over a paused run, so quickly."""


class KeptCall(PastCall):
    """It is reserved, and counts as `unknown`, until it has a result."""

    def __init__(self, tool: str, args: dict[str, Json], call_id: str | None, mark: str = "", ordinal: int = 0) -> None:
        super().__init__(tool, args, call_id)
        self.tool, self.args, self.written = tool, args, args
        self.mark = mark
        """From `mark_of`."""
        self.ordinal = ordinal
        """How many calls with this mark its conversation's messages had before it."""
        self.position = ""
        """Where the conversation stood when it was judged."""
        self.address = ""
        """From `address_of`, if it has an id."""
        self.time: float = time.time()
        """When it was let through, or else when it was first recorded or seen."""
        self.is_time_late = False
        """Whether it was first seen in messages, and so may have run long before its `time`."""
        self.last_active = self.time
        """When it ended, as far as a ledger knows, or else its `time`. A window counts from then."""

    @cached_property
    def token(self) -> str:
        """Its own name, under which a person settles it. It opens with a tag of the process that made it."""
        return _tag_of(os.getpid()) + secrets.token_hex(4)

    def is_raced_by(self, other: "KeptCall") -> bool:
        """Whether two processes judged them at once. Both may then run, whereas a resumed call comes later."""
        return abs(self.time - other.time) < _AT_ONCE and not self.token.startswith(other.token[:_TAG])

    @property
    def is_open(self) -> bool:
        return self.returned is None


class Scope(NamedTuple):
    """Whose calls a ledger keeps together."""

    per: str
    """A rule's `per`, or "" for a conversation's own."""
    key: str

    @property
    def stored(self) -> str:
        return digest(self)

    def __str__(self) -> str:
        return printable(f"{self.per or 'conversation'} = {self.key}"[:200])


class Stored(NamedTuple):
    """As much of a call as the rules of a scope read, and for how many seconds. None is for ever."""

    args: dict[str, Json]
    result: Json
    lifetime: float | None


@dataclass(slots=True)
class Book:
    """The kept calls of one conversation or one key, while they are locked. Its store saves what has changed."""

    calls: list[KeptCall] = field(default_factory=list)
    is_whole: bool = False
    """Whether it has had its conversation's calls from the start."""
    takes_stranger: Callable[[KeptCall], bool] = lambda call: True
    """Whether a call that only the messages have is added. It is not if it must be older than the rules look."""
    added: list[KeptCall] = field(default_factory=list)
    settled: list[KeptCall] = field(default_factory=list)

    def add(self, call: KeptCall) -> None:
        self.calls.append(call)
        self.added.append(call)

    def settle(self, call: KeptCall, result: Returned) -> None:
        call.returned = result
        self.settled.append(call)

    def take_in(self, seen: Iterable[KeptCall]) -> None:
        """Settle the reserved calls that messages show to have ended, and add those that it lacks."""
        known = grouped(((call.mark, call.ordinal), call) for call in self.calls)
        for call in seen:
            twins = known.get((call.mark, call.ordinal))
            if twins is None:
                if self.takes_stranger(call):
                    self.add(call)
            elif call.returned:
                # Ids come again in other conversations, and ordinals after a summary.
                twins = [twin for twin in twins if call.position and twin.position == call.position] or twins
                live = twins if call.outcome == "not_run" else _unreleased(twins)
                # Every later request has this result again, and it must settle no second call.
                if live and all(twin.is_open for twin in live):
                    self.settle(live[0], call.returned)

    def as_reserved(self, seen: list[KeptCall]) -> list[KeptCall]:
        """These calls, each under the mark of the one that was reserved with its id and tool but other arguments."""
        marks, kept = {call.mark for call in seen}, {call.mark for call in self.calls}
        unseen = (call for call in self.calls if call.address and call.mark not in marks)
        others, found = grouped(((call.address, call.tool), call) for call in unseen), []
        for call in seen:
            if call.mark not in kept and (twins := others.get((call.address, call.tool))):
                twin, call = twins.pop(0), copy.copy(call)
                call.mark, call.ordinal = twin.mark, twin.ordinal
            found.append(call)
        return found

    def open_at(self, address: str) -> KeptCall | None:
        """The call of a result that has only an id to go by, as in a conversation that the provider keeps."""
        calls = [call for call in self.calls if address and call.address == address]
        return calls[0] if len(calls) == 1 and calls[0].is_open else None

    def is_reserving(self, token: str) -> bool:
        return any(call.is_open and call.token == token for call in self.calls)

    def reserved_as(self, call: KeptCall) -> KeptCall | None:
        """The reservation that this very call already has, because it is being judged again."""
        twins = _unreleased(one for one in self.calls if one.mark == call.mark and one.ordinal == call.ordinal)
        is_again = call.id and all(twin.is_open for twin in twins)
        same = (twin for twin in twins if twin.position == call.position and not twin.is_raced_by(call))
        return next(same, None) if is_again else None


@cache
def _tag_of(process: int) -> str:
    """Random, since containers share their process ids. A forked worker gets its own."""
    return secrets.token_hex(_TAG // 2)


def mark_of(conversation: str, call_id: str | None, tool: str, arguments: dict[str, Json]) -> str:
    """What is equal for a call as it was delivered and as a history has it. Providers reuse ids."""
    given = {name: _as_whole(value) for name, value in arguments.items() if value is not None}
    return digest([conversation, call_id or None, tool, given])


def address_of(conversation: str, call_id: str | None) -> str:
    return digest([conversation, call_id]) if call_id else ""


def digest(value: Json) -> str:
    return hashlib.sha256(canonical(value).encode(errors="surrogatepass")).hexdigest()[:32]


def marked(calls: Iterable[PastCall], conversation: str, *, with_ids: bool) -> Iterator[tuple[PastCall, str, int]]:
    """The calls of a history that may have reached their tools, each with its mark and its ordinal."""
    before: Counter[str] = Counter()
    for call in calls:
        if not call.was_blocked:
            mark = mark_of(conversation, call.id if with_ids else None, call.tool, call.args)
            yield call, mark, before[mark]
            before[mark] += 1


def _unreleased(calls: Iterable[KeptCall]) -> list[KeptCall]:
    return [call for call in calls if call.outcome != "not_run"]


def _as_whole(value: Any) -> Any:
    """A client in JavaScript gives 450.0 back as 450."""
    if isinstance(value, dict):
        return {key: _as_whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_as_whole, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
