"""What a guard remembers of each conversation. All of it is bounded, except the calls that rules read."""

import re
import threading
from collections import OrderedDict, deque
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from refraction.errors import OptionError
from refraction.history import History, PastCall
from refraction.history.calls import Returned
from refraction.history.history import Event, known_calls, read_events
from refraction.history.tracked import TrackedCall
from refraction.messages.conversations import Reply
from refraction.model.calls import Step
from refraction.model.memory import Memory
from refraction.model.names import ToolNames
from refraction.model.policy import Policy
from refraction.model.references import bare
from refraction.model.rules import Rule
from refraction.model.values import as_json
from refraction.rules.limits import counts
from refraction.rules.review import extras_of

_RECENT_RECORDS = 1000
"""So many look-ups and changes are kept. A record that is older must be looked up again."""


class Retention:
    """Says which calls a policy reads later, and so how much of each is kept and for how long."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.limits = [rule for rule in policy.rules if rule.reads_calls]
        """The rules over `calls`."""
        self._shows_all = any("calls" in extras_of(check) for check in policy.checks)
        self._reads_results = self._shows_all or any(rule.reads_results for rule in self.limits)
        self._firsts = {first for first, _ in policy.ordering}
        self._records = [*policy.records.values()]
        self._of_records = ToolNames(tool for record in self._records for tool in record.tools)
        lenient = (policy.records[name] for rule in policy.rules if rule.if_unknown == "pass" for name in rule.given)
        self._of_lenient = ToolNames(tool for record in lenient for tool in record.tools)
        """To forget one of these would let a rule pass."""
        self.has_timed_records = any(isinstance(record.max_age, timedelta) for record in self._records)
        self.traces = policy.untrusted == "ask" or any("origins" in rule.reads for rule in policy.rules)
        """Whether values are traced to results. A conversation then keeps those of all tools, in memory only."""
        self.is_idle = not (self.limits or self._records or self._firsts or self._shows_all)

    def limits_counting(self, tool: str) -> list[Rule]:
        return [rule for rule in self.limits if counts(rule, tool)]

    def reserves(self, tool: str) -> bool:
        """Whether a call to this tool matters while it still runs."""
        is_change = any(record.is_changed_by(tool) for record in self._records)
        return self._shows_all or is_change or bool(self.limits_counting(tool))

    def reads(self, tool: str) -> bool:
        """Whether the policy reads earlier calls to this tool."""
        return tool in self._firsts or tool in self._of_records or self.reserves(tool)

    def keeps_in_memory(self, tool: str, kept: Iterable[TrackedCall], *, is_only_copy: bool) -> bool:
        """Whether a conversation that has these calls needs further ended ones of this tool.

        An ordering needs only one success, and a ledger has the calls of the limits that it serves.
        """
        if tool in self._of_records or self._lasts(tool, is_only_copy):
            return True
        return tool in self._firsts and not any(call.tool == tool and call.succeeded for call in kept)

    def kept_result(self, call: PastCall, result: Returned, *, is_traced: bool = False) -> Returned:
        """Copy a result with its outcome fixed. The copy has the value only if something reads it."""
        outcome = PastCall(call.tool, call.args, None, result, self.policy).outcome
        return result.kept(outcome, with_value=is_traced or self._reads_results or call.tool in self._of_records)

    def lasting(self, calls: Sequence[TrackedCall], *, is_only_copy: bool) -> list[TrackedCall]:
        """Return the calls that must never be evicted, since a rule might pass without them."""
        is_lasting = {tool: self._lasts(tool, is_only_copy) for tool in {call.tool for call in calls}}
        tools = self._with_their_records((tool for tool, lasts in is_lasting.items() if lasts), calls)
        return [call for call in calls if call.tool in tools]

    def still_read(self, calls: Sequence[TrackedCall], *, is_only_copy: bool) -> list[TrackedCall]:
        """Return the calls that can still matter. Of those that tell of records, only the latest are kept."""
        firsts = {call.tool: call for call in calls if call.tool in self._firsts and call.succeeded}
        # An old look-up must not outlive the change that came after it.
        whole = self._with_their_records((tool for tool in firsts if tool in self._of_records), calls)
        of_records = [call for call in calls if call.tool in self._of_records]
        running = [call for call in calls if call.is_open]
        lasting = self.lasting(calls, is_only_copy=is_only_copy)
        kept = {*map(id, (*lasting, *firsts.values(), *of_records[-_RECENT_RECORDS:], *running))}
        return [call for call in calls if id(call) in kept or call.tool in whole]

    def _lasts(self, tool: str, is_only_copy: bool) -> bool:
        is_counted = is_only_copy and any(rule.per is None for rule in self.limits_counting(tool))
        return is_counted or self._shows_all or tool in self._of_lenient

    def _with_their_records(self, tools: Iterable[str], calls: Sequence[TrackedCall]) -> set[str]:
        """These tools, and those of the calls that tell of the same records."""
        found, names = set(tools), {call.tool for call in calls}
        groups = [{name for name in names if name in record.tools} for record in self._records]
        while more := [group for group in groups if group & found and not group <= found]:
            found = found.union(*more)
        return found


K = TypeVar("K")
V = TypeVar("V")

NO_OUTPUT: Any = object()

_MAX_REPLIES = 64
"""So many of a turn's replies are searched for repeats, and as many calls of each."""
_MAX_TRACED = 2_000_000
"""So many characters of a conversation's results and their arguments are kept to trace values to."""
_CALL_SIZE = 500
"""What a call counts for besides its text, so that their number is bounded too."""


def put(recent: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    """Store the newest entry, and forget the oldest if that is one too many."""
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)


def memory_name(tool: str) -> str:
    """The name under which an unlabelled call's output is remembered: its tool's, as a reference can write it."""
    return re.sub(r"[^\w-]", "_", tool)


class MessageReader:
    """Reads a framework's messages into events, and on the next turn reads only those that are new.

    If an earlier message, or one of its `parts`, has been given another value, it reads them all again.
    """

    def __init__(self) -> None:
        self._read: tuple[list[Any], list[Event]] = [], []
        """The values of the messages that have been read, and their events. Threads replace the pair as a whole."""

    def events(self, messages: Sequence[Any]) -> list[Event]:
        (known, events), values = self._read, [*map(_values_of, messages)]
        try:
            is_same = values[: len(known)] == known
        except Exception:  # a tool may return anything, and arrays refuse to be compared
            is_same = False
        events = events + read_events(messages[len(known) :]) if is_same else read_events(messages)
        if events and type(events[-1]) is not Reply:  # the next message might belong to that reply
            self._read = values, events
        return events


def _values_of(message: Any) -> list[Any]:
    fields = message if type(message) is dict else getattr(message, "__dict__", None)
    if fields is None:
        return [message]
    values = [type(message), *fields.values()]
    if type(parts := fields.get("parts")) is list:
        values += map(_values_of, parts)
    return values


class Conversation:
    """What a guard keeps of one conversation. Its methods are thread-safe, and never wait for a ledger."""

    def __init__(self, retention: Retention, max_results: int = 1) -> None:
        self.admission_lock = threading.RLock()
        """Held while calls are reserved or settled. That may wait for a ledger, so an event loop must not take it."""
        self._lock = threading.RLock()
        self.calls: list[TrackedCall] = []
        """Those that the policy reads or traces values to, in the order in which they ended."""
        self.is_whole = False
        """Whether messages have shown it from its start."""
        self.reader = MessageReader()
        """It holds the messages, so it is dropped when the turn ends."""
        self.version = 0
        """It changes whenever `calls` do."""
        self.is_durable = True
        """False if its messages hold its calls, and its id may never come again."""
        self.is_only_copy = False
        """Whether no ledger has its calls, as when its id means nothing after a restart."""
        self.sees_replies = True
        """Whether its last check was of a model's reply, so that the end of the turn will show too."""
        self._retention, self._max_results = retention, max_results
        self._memory: OrderedDict[str, Any] = OrderedDict()
        self._recent: deque[list[PastCall]] = deque(maxlen=_MAX_REPLIES)
        self._running: dict[int, TrackedCall] = {}
        self._next_sweep = _MAX_REPLIES
        self._traced: OrderedDict[TrackedCall, int] = OrderedDict()
        """The calls that have their whole results, oldest first, each with its size."""
        self._traced_size = 0
        self.lacks_results = False
        """Whether results were dropped to save memory."""
        self._output_names: frozenset[str] = frozenset()

    def history(self, without: Container[TrackedCall] = (), *, may_lack_results: bool = False) -> History | None:
        """Return its calls as a history, or None if there is nothing to tell. A call that still runs stands last."""
        lacks_results = self.lacks_results or may_lack_results
        if self._retention.is_idle and not (self._recent or self.calls or lacks_results):
            return None
        with self._lock:
            ended = (call for call in self.calls if id(call) not in self._running)
            calls = (call for call in (*ended, *self._running.values()) if call not in without)
            history = known_calls(calls, [[*reply] for reply in self._recent])
            history.lacks_results, history.output_names = lacks_results, self._output_names
            return history

    def add(self, calls: Iterable[TrackedCall], *, are_running: bool = False) -> None:
        """Add calls, and now and then drop those that can no longer matter."""
        with self._lock:
            for call in calls:
                self.calls.append(call)
                self._running |= {id(call): call} if are_running else {}
                self.version += 1
            if len(self.calls) > self._next_sweep:
                read = {*self._retention.still_read(self.calls, is_only_copy=self.is_only_copy), *self._traced}
                self.calls = [call for call in self.calls if call in read]
                self._next_sweep = 2 * len(self.calls) + _MAX_REPLIES

    def end(self, call: TrackedCall) -> None:
        """Move a call behind the others, now that it has its result."""
        with self._lock:
            self._running.pop(id(call), None)
            place = next((place for place in reversed(range(len(self.calls))) if self.calls[place] is call), None)
            if place is not None:
                del self.calls[place]
            self.add([call])

    def trace_to(self, call: TrackedCall) -> None:
        """Keep the whole result of a call that is about to `end`. The oldest ones make room for it."""
        size = _CALL_SIZE + len(as_json(call.args)) + len(call.returned.text if call.returned else "")
        with self._lock:
            self._traced_size += size - self._traced.pop(call, 0)
            self._traced[call] = size
            while self._traced_size > _MAX_TRACED and len(self._traced) > 1:
                self._drop_oldest_result()

    def _drop_oldest_result(self) -> None:
        call, size = self._traced.popitem(last=False)
        call.returned = call.returned and self._retention.kept_result(call, call.returned)
        self._traced_size -= size
        self.lacks_results = True

    def catch_up(self, stored: Iterable[TrackedCall]) -> None:
        """End the reserved calls that another process, or a person, has settled in the ledger."""
        with self._lock:
            waiting = {call.token: call for call in self.calls if call.is_open}
            for ended in stored if waiting else ():
                if not ended.is_open and (call := waiting.pop(ended.token, None)):
                    call.returned = ended.returned
                    self.end(call)

    def begin_reply(self) -> None:
        """Start the next reply in the count of repeats."""
        with self._lock:
            if self._recent and self._recent[-1]:
                self._recent.append([])

    def note(self, call: PastCall) -> None:
        """Note a call for the count of repeats, which starts with the turn's first call that goes amiss."""
        with self._lock:
            if self._recent or (call.returned and call.returned.looks_failed):
                if not self._recent or len(self._recent[-1]) >= _MAX_REPLIES:
                    self._recent.append([])
                self._recent[-1].append(call)

    def end_turn(self) -> None:
        with self._lock:
            self._recent.clear()
            self._running.clear()
            self.reader = MessageReader()
            for call in self.calls:
                call.turns_ago += 1

    def memory(self) -> dict[str, Any]:
        with self._lock:
            return dict(self._memory)

    def remember(self, name: str, value: Any) -> None:
        with self._lock:
            put(self._memory, name, value, self._max_results)
            self._output_names -= {name}

    def gave(self, call: Step, output: Any = NO_OUTPUT) -> None:
        """Remember a call's output. With no output, forget the older one, so that no reference reads that instead."""
        name = bare(call.label or "") or memory_name(call.name)
        with self._lock:
            if output is NO_OUTPUT:
                self._memory.pop(name, None)
            else:
                self.remember(name, output)
                if self._retention.traces:
                    self._output_names = frozenset(self._memory.keys() & {name, *self._output_names})

    def shrink(self) -> bool:
        """Forget all but the calls without which a rule might pass. Says whether anything is left to know."""
        with self._lock:
            while self._traced:
                self._drop_oldest_result()
            calls = self.calls if self.is_durable else []
            self.calls = self._retention.lasting(calls, is_only_copy=self.is_only_copy)
            self._memory.clear()
            self.end_turn()
            return bool(self.calls) or (self.lacks_results and self.is_durable)


class Conversations:
    """The most recently used conversations, by id, and of the others what rules still read."""

    def __init__(self, retention: Retention, limit: int, max_results: int) -> None:
        self._retention, self._limit, self._max_results = retention, limit, max_results
        self._lock = threading.Lock()
        self._recent: OrderedDict[Hashable, Conversation] = OrderedDict()
        self._idle: dict[Hashable, Conversation] = {}
        self._in_use: WeakValueDictionary[Hashable, Conversation] = WeakValueDictionary()
        """One that is evicted while a check still holds it must not start anew."""

    def __getitem__(self, name: Hashable) -> Conversation:
        with self._lock:
            if conversation := self._recent.get(checked_id(name)):
                self._recent.move_to_end(name)
                return conversation
            conversation = self._in_use.get(name)
            self._idle.pop(name, None)
            self._recent[name] = conversation = conversation or Conversation(self._retention, self._max_results)
            self._in_use[name] = conversation
            oldest = self._recent.popitem(last=False) if len(self._recent) > self._limit else None
        if oldest and oldest[1].shrink():
            self.hold(*oldest)
        return conversation

    def hold(self, name: Hashable, conversation: Conversation) -> None:
        """Keep one that has calls which rules read, even if it has been evicted."""
        with self._lock:
            if name not in self._recent and self._in_use.get(name) is conversation:
                self._idle[name] = conversation

    def peek(self, name: Hashable) -> Conversation | None:
        with self._lock:
            return self._in_use.get(checked_id(name))

    def forget(self, name: Hashable) -> None:
        with self._lock:
            for held in (self._recent, self._idle, self._in_use):
                held.pop(checked_id(name), None)


# Checks of a caller's options. Each returns what it was given, or raises `OptionError`.


def positive(name: str, number: int) -> int:
    if type(number) is not int or number < 1:
        raise OptionError(f"{name} must be a whole number of at least 1, not {number!r}")
    return number


def checked_memory(memory: Memory) -> Memory:
    if not isinstance(memory, Mapping) or not all(isinstance(name, str) for name in memory):
        raise OptionError("memory must map names, as text, to values")
    return memory


def checked_id(name: Hashable) -> Hashable:
    try:
        hash(name)
    except TypeError:
        raise OptionError(f"conversation must be an id, such as a string, not a {type(name).__name__}") from None
    return name
