"""A reply's events, sorted by what the parser does with each."""

from collections.abc import Iterable

from refraction.messages.events import (
    Ending,
    Event,
    Extra,
    Flaw,
    Item,
    OpaqueCall,
    Reasoning,
    Stop,
    Text,
    ToolCall,
    ToolResult,
)
from refraction.model.policy import Limits
from refraction.parser.drafts import Reading
from refraction.parser.faults import Fault, ambiguous, limit_exceeded, truncated, unreadable

_PARTS_PER_STEP = 50
"""Messages and blocks count against the limit on steps too, at this rate."""
_COMPARISONS_PER_STEP = 200
"""So does the search for each result's call, which is long only if very many calls are waiting."""


def max_parts(limits: Limits) -> int:
    return _PARTS_PER_STEP * limits.steps


class SortedReply:
    """Raises `Fault` if the reply is past a limit."""

    def __init__(self, events: Iterable[Event], reading: Reading) -> None:
        self._reading = reading
        self.entries: list[ToolCall | Item] = []
        """The calls, and whatever stands among them."""
        self.texts: list[Text] = []
        self.reasoning: list[Reasoning] = []
        self.extras: list[Extra] = []
        self.has_opaque_calls = False
        """Whether it has calls that are not ours to judge, or that have run."""
        self.has_results = False
        self.faults: list[Fault] = []
        """Those of the whole reply, whether it has calls or not."""
        self._stops: dict[Ending, str] = {}
        self._has_unknown_role = False
        self._comparisons = _COMPARISONS_PER_STEP * reading.limits.steps
        for event in events:
            self._add(event)

    def _add(self, event: Event) -> None:
        if type(event) is ToolCall and event.may_be_hosted and event.name not in self._reading.lookup.catalog:
            self.has_opaque_calls = True
        elif isinstance(event, ToolCall | Item):
            self.entries.append(event)
        elif type(event) is Text:
            self.texts.append(event)
        elif type(event) is Reasoning:
            self.reasoning.append(event)
        elif type(event) is Extra:
            self.extras.append(event)
        elif type(event) is OpaqueCall:
            self.has_opaque_calls = True
        elif type(event) is ToolResult:
            self._add_result(event)
        elif type(event) is Stop:
            self._add_stop(event)
        elif type(event) is Flaw:
            self._add_flaw(event)

    def _add_result(self, result: ToolResult) -> None:
        """A call that has its result has run already."""
        self.has_opaque_calls = self.has_results = True
        for place, call in enumerate(self.entries):
            self._comparisons -= 1
            if self._comparisons < 0:
                raise limit_exceeded("steps", self._reading.limits.steps)
            if type(call) is ToolCall and result.answers(call.id, call.name):
                del self.entries[place]
                return

    def _add_stop(self, stop: Stop) -> None:
        self._stops[stop.ending] = stop.reason
        if stop.ending is Ending.OUT_OF_ROOM:
            self.faults.append(truncated(f"the reply was cut off: its stop reason is `{stop.reason}`"))
        elif stop.ending is Ending.MALFORMED:
            self.faults.append(unreadable(f"the provider could not read the call: `{stop.reason}`"))

    def _add_flaw(self, flaw: Flaw) -> None:
        if flaw is Flaw.TOO_DEEP:
            raise unreadable("the input is nested too deeply to be a list of calls or a response")
        if flaw is Flaw.TOO_LONG:
            raise limit_exceeded("steps", self._reading.limits.steps)
        if flaw is Flaw.CHUNK:
            self.faults.append(truncated("this is one chunk of a stream; pass the whole response"))
        elif flaw is Flaw.UNKNOWN_ROLE:
            self._has_unknown_role = True
        else:
            self.faults.append(ambiguous("several alternative choices hold calls; pass the one to run"))

    def report(self, *, has_calls: bool) -> None:
        """Hand the faults of the whole reply on to the reading."""
        faults, stops = self._reading.faults, self._stops
        faults += self.faults
        if has_calls and (reason := stops.get(Ending.INTERRUPTED) or stops.get(Ending.REFUSED)):
            faults.append(truncated(f"the reply was interrupted: its stop reason is `{reason}`"))
        if has_calls and self._has_unknown_role:
            faults.append(ambiguous("a message has a role that no provider has, so it may be a result and no reply"))
        if Ending.CALLING in stops and not (has_calls or self.has_opaque_calls or faults):
            faults.append(unreadable(f"the reply holds no call, though its stop reason is `{stops[Ending.CALLING]}`"))
