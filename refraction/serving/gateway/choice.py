"""One choice of a reply, as the reader of messages sees it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from refraction.messages.api import Api
from refraction.messages.dispatch import as_part, read_part
from refraction.messages.events import Ending, Event, Extra, OpaqueCall, Reasoning, Stop, Text, ToolCall
from refraction.messages.replies import read_reply
from refraction.model.lazy import cached_property
from refraction.model.values import Json
from refraction.serving.gateway.settings import MAX_BODY_VALUES

_REFUSALS, _CUTS = (Ending.INTERRUPTED, Ending.REFUSED), (Ending.OUT_OF_ROOM, Ending.PAUSED)


class Choice:
    def __init__(self, api: Api, body: Json) -> None:
        self.api, self.body = api, body
        self.calls = api.calls(body)
        self.trimmed = api.trimmed(body)

    @cached_property
    def _events(self) -> list[Event]:
        """A valid call never needs them."""
        return read_reply(self.trimmed, MAX_BODY_VALUES)

    @cached_property
    def texts(self) -> list[str]:
        return [event.text for event in self._events if type(event) is Text]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [event for event in self._events if type(event) is ToolCall and not event.may_be_hosted]

    @property
    def has_any_call(self) -> bool:
        """Those that the provider runs itself count too."""
        return any(isinstance(event, ToolCall | OpaqueCall) for event in self._events)

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing at all, not even reasoning."""
        has_other = any(type(one) is Reasoning or (type(one) is Extra and one.is_block) for one in self._events)
        return not (has_other or self.has_any_call or any(self.texts))

    @cached_property
    def ending(self) -> Literal["finished", "cut", "refused"]:
        """The first stop reason is that of the whole reply."""
        endings = [event.ending for event in self._events if type(event) is Stop] or [Ending.FINISHED]
        if endings[0] in _REFUSALS or Ending.REFUSED in endings:
            return "refused"
        return "cut" if endings[0] in _CUTS else "finished"

    def rebuilt(self, calls: Sequence[Json], texts: Mapping[str, str], notice: str = "") -> Json:
        """The body with these calls in place of its own, these texts for the old ones, and a notice added."""
        return self.api.rebuilt(self.body, calls, texts, notice, is_finished=self.ending == "finished")


def is_judged(call: Json) -> bool:
    """A call in free text, or to a tool that the provider defines, has no schema to judge it by."""
    return OpaqueCall not in map(type, read_part(as_part(call)) or ())
