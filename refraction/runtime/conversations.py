"""What a guard remembers of each conversation. Every part of it is bounded."""

import hashlib
import re
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Any, TypeVar

from refraction.conversation import PastCall
from refraction.conversation.results import returned
from refraction.errors import OptionError
from refraction.model.calls import Step
from refraction.model.references import bare
from refraction.model.values import canonical
from refraction.runtime.known_calls import MAX_KNOWN_CALLS

K = TypeVar("K")
V = TypeVar("V")

NO_OUTPUT: Any = object()

_MAX_FAILURES = 64
_MAX_TOOL_NAMES = 10_000


def put(recent: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    """Store the newest entry, and forget the oldest if that is one too many."""
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)


def memory_name(tool: str) -> str:
    """The name under which an unlabelled call's output is remembered: its tool's, as a reference can write it."""
    return re.sub(r"[^\w-]", "_", tool)


def _name_of(call: Step) -> str:
    return bare(call.label or "") or memory_name(call.name)


def fingerprint(step: Step, *detail: Any) -> bytes:
    text = canonical([step.name, step.arguments, detail])
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class Conversation:
    __slots__ = ("_blocked", "_called", "_errors", "_known", "_lock", "_max_results", "_memory", "held_texts")

    def __init__(self, max_results: int) -> None:
        self._max_results = max_results
        self._lock = threading.Lock()
        self._memory: OrderedDict[str, Any] = OrderedDict()
        self._called: OrderedDict[str, None] = OrderedDict()
        self._blocked: OrderedDict[bytes, int] = OrderedDict()
        self._errors: OrderedDict[bytes, int] = OrderedDict()
        self._known: deque[PastCall] = deque(maxlen=MAX_KNOWN_CALLS)
        self.held_texts: tuple[str, ...] = ()
        """The texts that the last check held for their markup."""

    def known(self) -> tuple[PastCall, ...]:
        with self._lock:
            return tuple(self._known)

    def note(self, call: PastCall) -> None:
        with self._lock:
            self._known.append(call)

    def memory(self) -> dict[str, Any]:
        with self._lock:
            return dict(self._memory)

    def called(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(self._called)

    def remember(self, name: str, value: Any) -> None:
        with self._lock:
            put(self._memory, name, value, self._max_results)

    def succeeded(self, call: Step, output: Any) -> None:
        """A tool that returns its failure, and does not raise it, has not done its work either."""
        is_done = output is NO_OUTPUT or not returned(output).failed
        with self._lock:
            if is_done:
                put(self._called, call.name, None, _MAX_TOOL_NAMES)
            self._errors.clear()  # something has changed, so what failed may now work
            if output is NO_OUTPUT:
                self._memory.pop(_name_of(call), None)
            else:
                put(self._memory, _name_of(call), output, self._max_results)

    def failed(self, call: Step) -> None:
        key = fingerprint(call)
        with self._lock:
            put(self._errors, key, self._errors.get(key, 0) + 1, _MAX_FAILURES)
        self.gave_nothing(call)

    def gave_nothing(self, call: Step) -> None:
        """A reference to this call must not read the one before it."""
        with self._lock:
            self._memory.pop(_name_of(call), None)

    def failures(self, call: Step) -> int:
        """How often the tool has failed on this very call since anything succeeded."""
        return self._errors.get(fingerprint(call), 0) if self._errors else 0

    def count_block(self, key: bytes) -> int:
        with self._lock:
            put(self._blocked, key, count := self._blocked.get(key, 0) + 1, _MAX_FAILURES)
            return count

    def end_turn(self) -> None:
        with self._lock:
            self._blocked.clear()
            self._errors.clear()


class Conversations:
    """The most recently used conversations, by id."""

    def __init__(self, limit: int, max_results: int) -> None:
        self._limit = limit
        self._max_results = max_results
        self._lock = threading.Lock()
        self._recent: OrderedDict[Hashable, Conversation] = OrderedDict()

    def __getitem__(self, name: Hashable) -> Conversation:
        with self._lock:
            conversation = self._recent.get(_checked(name)) or Conversation(self._max_results)
            put(self._recent, name, conversation, self._limit)
            return conversation

    def peek(self, name: Hashable) -> Conversation | None:
        with self._lock:
            return self._recent.get(_checked(name))

    def forget(self, name: Hashable) -> None:
        with self._lock:
            self._recent.pop(_checked(name), None)


def _checked(name: Hashable) -> Hashable:
    try:
        hash(name)
    except TypeError:
        raise OptionError(f"conversation must be an id, such as a string, not a {type(name).__name__}") from None
    return name
