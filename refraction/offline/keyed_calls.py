"""Stands in for the ledger in a replay, so that a limit with `per` counts the calls of all traces.

A first pass over the log collects the calls that such limits count. Each trace can then be judged by itself, on any
worker and in any order.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from refraction.history import PastCall
from refraction.messages.conversations import Reply
from refraction.messages.events import ToolCall
from refraction.model.rules import Rule
from refraction.model.values import grouped
from refraction.offline.logs.traces import Trace


class KeyedCall(NamedTuple):
    per: str
    key: str
    """The value of `per` for this call."""
    file: str
    line: int
    trace_id: str | None
    call: PastCall


class KeyedCalls:
    """The calls of a whole log that limits with `per` count, by their key. `files` are the log's, in their order."""

    def __init__(self, calls: Iterable[KeyedCall] = (), files: Sequence[str] = ()) -> None:
        self._files = {file: place for place, file in enumerate(files)}
        self._by_key = grouped(((one.per, one.key), one) for one in sorted(calls, key=_time_of))

    def before(self, trace: Trace, now: float | None, rule: Rule, key: str | None) -> Iterator[PastCall]:
        """The calls of other traces that came before `now`, within the rule's window.

        Where a time is missing, or two are equal, the order of the log decides.
        """
        if rule.per is None or key is None:
            return
        calls = self._by_key.get((rule.per, key), [])
        if now is not None:
            untimed = bisect_right(calls, _NO_TIME, key=_time_of)
            start = bisect_left(calls, now - rule.within.total_seconds(), key=_time_of) if rule.within else untimed
            calls = calls[:untimed] + calls[start : bisect_right(calls, now, key=_time_of)]
        here, shared = self._position(trace), _shared_ids(trace)
        for one in calls:
            if (one.file, one.line, one.trace_id) == (trace.file, trace.line, trace.id) or one.call.id in shared:
                continue
            if (now is not None and _NO_TIME < _time_of(one) < now) or self._position(one) < here:
                yield one.call

    def _position(self, where: Trace | KeyedCall) -> tuple[int, int]:
        return self._files.get(where.file, 0), where.line


_NO_TIME = float("-inf")


def _time_of(one: KeyedCall) -> float:
    return _NO_TIME if one.call.time is None else one.call.time


def _shared_ids(trace: Trace) -> set[str]:
    """The ids of the calls that a fork shares with another trace. Its own history has them already."""
    replies = (event for event in trace.events[: trace.counted] if type(event) is Reply)
    return {
        call.id for reply in replies for call in reply.events if type(call) is ToolCall and isinstance(call.id, str)
    }
