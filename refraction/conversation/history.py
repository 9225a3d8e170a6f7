"""What came before a reply. Each fact is worked out when it is first asked for."""

from collections import abc
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, TypeAlias, cast

from refraction.catalog import Catalog
from refraction.conversation.calls import PastCall, answer, calls_of
from refraction.conversation.failures import refusal_start
from refraction.conversation.results import Returned
from refraction.errors import HistoryError
from refraction.messages.conversations import HISTORY_KEYS, Reply, Turn, open_request, read_conversation
from refraction.messages.events import Gap, Prompt, ToolChange
from refraction.model.lazy import cached_property
from refraction.model.policy import Grounding, Limits
from refraction.model.values import strings

Event: TypeAlias = Prompt | Reply | Returned | ToolChange | Gap

_NO_TOOLS = Catalog(())


class History:
    """`grounding` applies where the policy does not say. `known` are calls that no message holds.

    With no `messages`, only those calls are known of the conversation, and nothing is grounded in it.
    """

    def __init__(
        self,
        happened: list[Event],
        catalog: Catalog,
        messages: Any = None,
        grounding: Grounding = "block",
        known: abc.Sequence[PastCall] = (),
    ) -> None:
        self.events = happened
        self.catalog = catalog
        self.messages = messages
        self.grounding = grounding
        self.known = known
        self._calls: dict[int, list[PastCall]] = {}
        self._has_run: dict[str, bool] = {}
        self._strays: dict[int, list[Returned]] = {}
        """By reply, the results after it that answer none of its calls."""

    def followed_by(self, more: abc.Iterable[Event]) -> "History":
        return self._with([*self.events, *more])

    def until(self, place: int) -> "History":
        """What came before the reply that is this event. Ask for earlier ones first: they share what has been read."""
        earlier = self._with(self.events[:place])
        earlier._calls, earlier._strays = self._calls, self._strays
        return earlier

    def _with(self, happened: list[Event]) -> "History":
        return History(happened, self.catalog, self.messages, self.grounding, self.known)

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
            calls = calls_of(reply, self.catalog, is_answered=bool(results))
            if results and (strays := answer(calls, results)):
                self._strays[place] = strays
            self._calls[place] = calls
        return self._calls[place]

    def newest_calls(self) -> Iterator[PastCall]:
        """It reads no further back than it is asked to."""
        yield from reversed(self.known)
        late: dict[str | None, Returned] = {}  # results that took longer than a turn
        for place in reversed(range(len(self.events))):
            if type(self.events[place]) is Reply:
                for call in reversed(self.calls_at(place)):
                    if late and call.outcome is None and call.id:
                        call.outcome = late.pop(call.id, None)
                    yield call
                if place in self._strays:
                    late |= {result.id: result for result in self._strays[place]}

    @cached_property
    def calls(self) -> list[PastCall]:
        """Oldest first."""
        return [*self.newest_calls()][::-1]

    @property
    def tool_changes(self) -> list[ToolChange]:
        if ToolChange not in map(type, self.events):  # much quicker than the list, and nearly always so
            return []
        return [event for event in self.events if type(event) is ToolChange]

    @property
    def may_lack_tools(self) -> bool:
        """Whether turns that it does not hold may have added tools."""
        return any(type(event) is Gap and event.may_add_tools for event in self.events)

    def has_run(self, tool: str) -> bool:
        if tool not in self._has_run:
            self._has_run[tool] = any(call.tool == tool and call.succeeded for call in self.newest_calls())
        return self._has_run[tool]

    def replies_since_user(self) -> Iterator[list[PastCall]]:
        """The calls of each reply since the user's last word, newest first."""
        for place in reversed(range(len(self.events))):
            if type(event := self.events[place]) is Reply:
                yield self.calls_at(place)
            elif type(event) is Prompt and event.role == "user" and own_words(event):
                return

    def has_said(self, text: str) -> bool:
        """Whether the user or the instructions hold this very text."""
        return any(text in own_words(event) for event in self.events if type(event) is Prompt and text in event.text)

    def has_sent(self, text: str) -> bool:
        """Whether a call that succeeded had this text within a value, as one that wrote a file has."""
        succeeded = (call for call in self.newest_calls() if call.succeeded)
        return any(text in value for call in succeeded for _, value in strings(call.args))

    def refusals(self, since: Returned | None = None) -> Iterator[str]:
        """Refraction's own feedback, newest first."""
        for event in takewhile(lambda event: event is not since, reversed(self.events)):
            if type(event) is Prompt and (start := refusal_start(event.text)) is not None:
                yield event.text[start:]
            elif type(event) is Returned and event.is_refusal:
                yield event.value["error"] if isinstance(event.value, dict) else event.value

    def has_just_refused(self, text: str, advice: str) -> bool:
        """Whether the last reply has this text as a value, and Refraction's feedback on it has this advice."""
        last = next((place for place in reversed(range(len(self.events))) if type(self.events[place]) is Reply), None)
        if last is None or not any(advice in refusal for refusal in self._with(self.events[last:]).refusals()):
            return False
        calls = calls_of(cast(Reply, self.events[last]), self.catalog, is_answered=True)
        return any(text == value for call in calls for _, value in strings(call.args))


def own_words(prompt: Prompt) -> str:
    """A loop without tool messages gives the model our feedback as the user's."""
    return prompt.text[: refusal_start(prompt.text)]


def read_events(messages: abc.Iterable[Any], opening: abc.Sequence[Turn] = (), *, strict: bool = False) -> list[Event]:
    """The events of a list of messages, after those of what its request says beside them."""
    turns = read_conversation(messages, Returned, strict=strict)
    return cast("list[Event]", [*opening, *turns] if opening else turns)


def known_calls(calls: abc.Iterable[PastCall]) -> History:
    """Of a conversation whose messages are out of sight."""
    return History([], _NO_TOOLS, known=tuple(calls))


def framework_history(messages: abc.Sequence[Any], *, instructions: str = "", is_whole: bool = True) -> History:
    """An adapter's user did not ask for it to be read, so it raises nothing and its findings only warn."""
    opening: list[Turn] = [Prompt("system", instructions), *([] if is_whole else [Gap()])]
    return History(read_events(messages, opening), _NO_TOOLS, messages, "warn")


def read_history(messages: Any, catalog: Catalog, limits: Limits) -> History:
    """From a list of messages, or a request that holds one. Raises `HistoryError`."""
    listed, opening = _in_request(messages) if isinstance(messages, abc.Mapping) else (messages, [])
    if isinstance(listed, str | bytes) or not isinstance(listed, abc.Sequence):
        raise HistoryError(f"messages must be a list of messages or a request, not a {type(listed).__name__}")
    if len(listed) > limits.messages:
        raise HistoryError(f"the history has {len(listed)} messages, and limits.messages is {limits.messages}")
    try:
        happened = read_events(listed, opening, strict=True)
    except RecursionError:
        raise HistoryError("messages are nested too deeply") from None
    return History(happened, catalog, messages)


def _in_request(request: abc.Mapping[str, Any]) -> tuple[Any, list[Turn]]:
    listed, opening = open_request(request)
    if listed is None and not opening:
        raise HistoryError(f"messages must be a list of messages, or a request with one of {', '.join(HISTORY_KEYS)}")
    return [] if listed is None else listed, opening
