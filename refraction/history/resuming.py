"""Lets a conversation's next turn reuse what was worked out from the same messages at the last one."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic import BaseModel

from refraction.history.calls import Returned
from refraction.history.history import Event, History
from refraction.messages.conversations import Reply

_MAX_KEPT = 32
"""Each holds a whole conversation, so only the most recent are kept."""
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class _Kept(NamedTuple):
    history: History
    contents: list[Any]
    """What each event was read from. These are copies, because callers edit their messages in place."""


class RecentHistories:
    """The last history of each of a few conversations. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()

    def resume(self, conversation: Hashable, history: History) -> History:
        """Return the same history, with the last one's work if it only adds turns to that."""
        with self._lock:
            last = self._kept.pop(conversation, None)  # so that no other thread continues it another way
        contents = [*map(_content_of, history.events)]
        if last and not _continues(history, contents, last):
            last = None
        old = last.history.events if last else []
        try:
            new = [*map(_own_copy, history.events[len(old) :])]
        except (TypeError, RecursionError):
            return history
        history = history.with_events([*old, *new])
        if last:
            history.share_reading(last.history)
        with self._lock:
            self._kept[conversation] = _Kept(history, [*(last.contents if last else ()), *map(_content_of, new)])
            if len(self._kept) > _MAX_KEPT:
                self._kept.popitem(last=False)
        return history

    def forget(self, conversation: Hashable) -> None:
        with self._lock:
            self._kept.pop(conversation, None)


def _continues(history: History, contents: list[Any], last: _Kept) -> bool:
    if history.catalog is not last.history.catalog or history.policy is not last.history.policy:
        return False
    count = len(last.contents)
    if Returned in map(type, takewhile(lambda event: type(event) is not Reply, history.events[count:])):
        return False  # it answers a call that has been read as unanswered
    try:
        return contents[:count] == last.contents
    except (TypeError, ValueError):  # as from an array that has taken a plain value's place
        return False


def _content_of(event: Event) -> Any:
    return event.fields if type(event) is Returned else event.parts if type(event) is Reply else event


def _own_copy(event: Event) -> Event:
    if type(event) is Returned:
        return Returned(_copied(event.fields))
    if type(event) is Reply:
        reply = Reply(_copied(event.parts))
        reply.time = event.time
        return reply
    return event


def _copied(value: Any) -> Any:
    """A deep copy that shares its texts, and so is quick to compare. Raises `TypeError` if `==` could miss a change."""
    kind = type(value)
    if kind in _SCALARS or isinstance(value, Enum | Decimal | date | time | timedelta):
        return value
    if kind is dict:
        return {key: _copied(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_copied, value))
    if not (isinstance(value, BaseModel) or is_dataclass(kind)):
        raise TypeError(kind)
    duplicate = copy.copy(value)
    vars(duplicate).update(_copied(vars(value)))
    return duplicate
