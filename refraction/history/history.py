"""What came before a reply. Each fact is worked out when it is first asked for."""

from collections import abc, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from refraction.catalog import Catalog
from refraction.errors import HistoryError
from refraction.history.calls import CallRepair, PastCall, Returned, answer, calls_of
from refraction.history.failures import refusal_start
from refraction.messages.conversations import HISTORY_KEYS, Reply, Turn, open_request, read_conversation
from refraction.messages.events import Gap, Prompt, ToolChange
from refraction.model.calls import Step
from refraction.model.lazy import cached_property
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.values import strings

T = TypeVar("T")
Event: TypeAlias = Prompt | Reply | Returned | ToolChange | Gap

_NO_TOOLS = Catalog(())


class History:
    """What has happened in a conversation: the events of its messages, and then the `known` calls that none holds.

    With no `messages`, only those calls are known of the conversation, and nothing is grounded in it. `recent` are
    those of them that were made since the user's last word, by reply.
    """

    def __init__(
        self,
        happened: list[Event],
        catalog: Catalog,
        messages: Any = None,
        known: abc.Sequence[PastCall] = (),
        recent: abc.Sequence[list[PastCall]] = (),
        policy: Policy = DEFAULT_POLICY,
    ) -> None:
        self.events = happened
        self.catalog, self.policy = catalog, policy
        self.messages = messages
        self.known, self.recent = known, recent
        self.lacks_results = False
        """Whether results of `known` calls were dropped to save memory. Any value may have stood in their prose."""
        self.output_names: frozenset[str] = frozenset()
        """The names under which the memory holds results of `known` calls. Those are no word of the caller's."""
        self.repair: CallRepair | None = None
        """Set it before any call is read."""
        self._calls: dict[int, list[PastCall]] = {}
        self._has_run: dict[str, bool] = {}
        self._unmatched: dict[int, list[Returned]] = {}
        """By reply, the results after it that answer none of its calls."""
        self._folds: dict[Hashable, tuple[int, Any]] = {}
        """By name, the value of each `fold`, after how many events it has taken in."""

    def read_by(self, catalog: Catalog, policy: Policy) -> "History":
        """The same history, with its calls read by this catalog and policy."""
        if self.catalog is catalog and self.policy is policy:
            return self
        other = self._with(self.events, self.known)
        other.catalog, other.policy, other.repair = catalog, policy, None
        return other

    def followed_by(self, more: abc.Iterable[Event]) -> "History":
        return self.with_events([*self.events, *more])

    def with_events(self, events: list[Event]) -> "History":
        return self._with(events, self.known)

    def with_known(self, calls: abc.Sequence[PastCall]) -> "History":
        """This history, and then calls that have run since."""
        later = self._with(self.events, (*self.known, *calls))
        later.share_reading(self)
        return later

    def until(self, place: int) -> "History":
        """What came before the calls at a place. Ask for earlier ones first: they share what has been read."""
        earlier = self._with(self.events[:place], self.known[: max(0, place - len(self.events))])
        earlier.share_reading(self)
        return earlier

    def share_reading(self, other: "History") -> None:
        """Share what has been worked out with a history of the same conversation.

        The events of one must start with those of the other, and must add no result to the other's last reply.
        """
        self._calls, self._unmatched, self._folds = other._calls, other._unmatched, other._folds

    def fold(self, name: Hashable, empty: T, extend: Callable[[T, int], T]) -> T:
        """A fact about the events, which a later turn of the conversation extends instead of working it out again.

        `extend` is given the fact for the events before a place, and that place. It returns the fact for all of them,
        and must not change the one that it was given.
        """
        start, value = self._folds.get(name, (0, empty))
        if start > len(self.events):
            return extend(empty, 0)
        if start < len(self.events):
            self._folds[name] = len(self.events), (value := extend(value, start))
        return cast("T", value)

    def _with(self, happened: list[Event], known: abc.Sequence[PastCall]) -> "History":
        other = History(happened, self.catalog, self.messages, known, self.recent, self.policy)
        other.repair, other.lacks_results, other.output_names = self.repair, self.lacks_results, self.output_names
        return other

    def calls_at(self, place: int) -> list[PastCall]:
        """The calls of the reply that is this event, with the results that follow it."""
        if place not in self._calls:
            reply, results = self.events[place], []
            if type(reply) is not Reply:
                return []
            for later in range(place + 1, len(self.events)):
                if type(event := self.events[later]) is Returned:
                    results.append(event)
                elif type(event) is Reply:
                    break
            calls = calls_of(reply, self.catalog, self.policy, self.repair, is_answered=bool(results))
            if results and (unmatched := answer(calls, results)):
                self._unmatched[place] = unmatched
            self._calls[place] = calls
        return self._calls[place]

    def calls_from(self, start: int) -> Iterator[PastCall]:
        """The calls of the replies from this place on, oldest first."""
        places = [place for place, event in enumerate(self.events[start:], start) if type(event) is Reply]
        return chain.from_iterable(map(self.calls_at, places))

    def newest_calls(self) -> Iterator[PastCall]:
        """Yield the calls from the newest back, reading no further than is asked for."""
        yield from reversed(self.known)
        late: dict[str | None, Returned] = {}  # results that took longer than a turn
        for place in reversed(range(len(self.events))):
            if type(self.events[place]) is Reply:
                for call in reversed(self.calls_at(place)):
                    if call.id and call.id in late and (call.returned is None or call.returned.mark == "running"):
                        call.returned = late.pop(call.id)
                    yield call
                if place in self._unmatched:
                    late = {result.id: result for result in self._unmatched[place]} | late

    @cached_property
    def calls(self) -> list[PastCall]:
        """All calls, oldest first."""
        return [*self.fold("calls", list[PastCall](), self._with_calls_from), *self.known]

    def _with_calls_from(self, earlier: list[PastCall], start: int) -> list[PastCall]:
        calls = [*earlier, *self.calls_from(start)]
        if any(place >= start for place in self._unmatched):
            deque(self.newest_calls(), maxlen=0)  # it gives each late result to its call
        return calls

    def placed_calls(self) -> Iterator[tuple[PastCall, int]]:
        """Yield the calls, oldest first, each with the place of its reply. The `known` are numbered after those."""
        for place in range(len(self.events) if self.calls else 0):  # `calls` gives each late result to its call
            yield from ((call, place) for call in self.calls_at(place))
        yield from ((call, place) for place, call in enumerate(self.known, len(self.events)))

    @cached_property
    def lone_results(self) -> list[Returned]:
        """The results whose calls it does not hold, except those that only say that a call is still running."""
        calls, opening = self.calls, takewhile(lambda event: type(event) is not Reply, self.events)
        results = [event for event in opening if type(event) is Returned]
        results += (
            one for place, unmatched in sorted(self._unmatched.items()) if place < len(self.events) for one in unmatched
        )
        answered = {id(call.returned) for call in calls} if results else set()
        return [result for result in results if id(result) not in answered and result.mark != "running"]

    @property
    def tool_changes(self) -> list[ToolChange]:
        return self.events_of(ToolChange)

    def events_of(self, kind: type[T]) -> list[T]:
        """The events of one class, oldest first."""

        def extend(earlier: list[T], start: int) -> list[T]:
            return [*earlier, *[event for event in self.events[start:] if type(event) is kind]]

        return self.fold(kind.__name__, [], extend)

    def any_event(self, test: Callable[[Event], bool]) -> bool:
        """Whether an event passes a test, which must be the same function at each turn."""
        return self.fold(test, False, lambda found, start: found or any(map(test, self.events[start:])))

    @property
    def may_lack_tools(self) -> bool:
        """Whether turns that it does not hold may have added tools."""
        return any(gap.may_add_tools for gap in self.events_of(Gap))

    def has_run(self, tool: str) -> bool:
        if tool not in self._has_run:
            self._has_run[tool] = any(call.tool == tool and call.succeeded for call in self.newest_calls())
        return self._has_run[tool]

    def replies_since_user(self) -> Iterator[list[PastCall]]:
        """The calls of each reply since the user's last word, newest first."""
        yield from reversed(self.recent)
        for place in reversed(range(len(self.events))):
            if type(event := self.events[place]) is Reply:
                yield self.calls_at(place)
            elif type(event) is Prompt and event.role == "user" and own_words(event):
                return

    def has_said(self, text: str) -> bool:
        """Whether the user or the instructions hold this very text."""
        return any(text in own_words(event) for event in self.events_of(Prompt) if text in event.text)

    def has_sent(self, text: str) -> bool:
        """Whether a call that succeeded had this text within a value, as one that wrote a file has."""
        succeeded = (call for call in self.newest_calls() if call.succeeded)
        return any(text in value for call in succeeded for _, value in strings(call.args))

    def refusals(self, since: Returned | None = None) -> Iterator[str]:
        """Refraction's own feedback, newest first."""
        if since is None:
            every = self.fold("refusals", list[str](), lambda old, start: [*old, *_refusals_in(self.events[start:])])
            return reversed(every)
        return _refusals_in(takewhile(lambda event: event is not since, reversed(self.events)))

    def has_just_refused(self, text: str, advice: str) -> bool:
        """Whether the last reply has this text as a value, and Refraction's feedback on it has this advice."""
        if self.recent:
            calls = self.recent[-1]
            refusals: abc.Iterable[str] = (call.returned.text for call in calls if call.returned and call.was_blocked)
        else:
            places = (place for place in reversed(range(len(self.events))) if type(self.events[place]) is Reply)
            if (last := next(places, None)) is None:
                return False
            calls = calls_of(cast(Reply, self.events[last]), self.catalog, is_answered=True)
            refusals = _refusals_in(self.events[last:])
        is_told = any(advice in refusal for refusal in refusals)
        return is_told and any(text == value for call in calls for _, value in strings(call.written))


def _refusals_in(events: abc.Iterable[Event]) -> Iterator[str]:
    for event in events:
        if type(event) is Prompt and (start := refusal_start(event.text)) is not None:
            yield event.text[start:]
        elif type(event) is Returned and event.is_refusal:
            yield event.value["error"] if isinstance(event.value, dict) else event.value


def own_words(prompt: Prompt) -> str:
    """Return a prompt without our feedback, which a loop without tool messages sends as the user's."""
    return prompt.text[: refusal_start(prompt.text)]


def read_events(messages: abc.Iterable[Any], opening: abc.Sequence[Turn] = (), *, strict: bool = False) -> list[Event]:
    """The events of a list of messages, after those of what its request says beside them."""
    turns = read_conversation(messages, Returned, strict=strict)
    return cast("list[Event]", [*opening, *turns] if opening else turns)


def known_calls(calls: abc.Iterable[PastCall], recent: abc.Sequence[list[PastCall]] = ()) -> History:
    """Return the history of a conversation whose messages are not available."""
    return History([], _NO_TOOLS, None, tuple(calls), recent)


def framework_history(messages: abc.Sequence[Any], *, instructions: str = "", gap: Gap | None = None) -> History:
    """Read a framework's own messages. It raises nothing, since they may hold kinds that we do not know."""
    opening: list[Turn] = [Prompt("system", instructions), *([gap] if gap else [])]
    return History(read_events(messages, opening), _NO_TOOLS, messages)


def read_history(messages: Any, catalog: Catalog, policy: Policy) -> History:
    """Read a list of messages, or a request that holds one. Raises `HistoryError`."""
    limits = policy.limits
    listed, opening = _in_request(messages) if isinstance(messages, abc.Mapping) else (messages, [])
    if isinstance(listed, str | bytes) or not isinstance(listed, abc.Sequence):
        raise HistoryError(f"messages must be a list of messages or a request, not a {type(listed).__name__}")
    if len(listed) > limits.messages:
        raise HistoryError(f"the history has {len(listed)} messages, and limits.messages is {limits.messages}")
    try:
        happened = read_events(listed, opening, strict=True)
    except RecursionError:
        raise HistoryError("messages are nested too deeply") from None
    return History(happened, catalog, messages, policy=policy)


def _in_request(request: abc.Mapping[str, Any]) -> tuple[Any, list[Turn]]:
    listed, opening = open_request(request)
    if listed is None and not opening:
        raise HistoryError(f"messages must be a list of messages, or a request with one of {', '.join(HISTORY_KEYS)}")
    return [] if listed is None else listed, opening


class PastAttempt(NamedTuple):
    call: PastCall
    reply: int
    """How many replies ago it was made."""
    has_looked: bool
    """Whether another call has succeeded in a later reply."""
    has_changed: bool
    """Whether one that may change something has succeeded later, or beside it."""


def attempts_of(
    history: History, forms: Sequence[Step], may_act: Callable[[str], bool], *, patience: int | None = None
) -> Iterator[PastAttempt]:
    """Yield the earlier attempts at a call, newest first. `forms` are the ways in which the history may have it.

    With `patience`, it stops after that many replies in a row in which only other calls succeeded.
    """
    has_looked = has_changed = False
    idle = 0
    for reply, calls in enumerate(history.replies_since_user()):
        same = [call for call in calls if any(call.is_same(form.name, form.arguments) for form in forms)]
        others = [call for call in calls if call not in same and call.succeeded]
        has_changed = has_changed or any(may_act(call.tool) for call in others)
        yield from (PastAttempt(call, reply, has_looked, has_changed) for call in reversed(same))
        has_looked = has_looked or bool(others)
        idle = 0 if same else idle + bool(others)
        if idle == patience:
            return
