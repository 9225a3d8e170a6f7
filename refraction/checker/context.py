"""All that a sequence is judged against."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from refraction.catalog import Catalog
from refraction.history import History, PastCall
from refraction.history.calls import Returned
from refraction.history.history import known_calls
from refraction.model.goals import Goal
from refraction.model.memory import Memory
from refraction.model.policy import Grounding, Mapping, Policy
from refraction.model.rules import Rule
from refraction.model.values import Json, as_json, strings

if TYPE_CHECKING:
    from refraction.history.origins import Tracer
    from refraction.parser.parsed import Links


@dataclass(slots=True)
class Context:
    """The catalog, the policy, the memory and the conversation. Every stage gets it whole, and none changes it."""

    catalog: Catalog
    policy: Policy
    memory: Memory
    query: str | None = None
    mappings: tuple[Mapping, ...] = ()
    answers: dict[str, Json] = field(default_factory=dict)
    engine: str = "search"
    goals: tuple[Goal, ...] = ()
    called: frozenset[str] = frozenset()
    """The tools that have run already."""
    history: History | None = None
    host: dict[str, Json] = field(default_factory=dict)
    """What the caller gave as `context`."""
    awaited: dict[Hashable, Any] | None = None
    """For a caller that can await: what each of the policy's checks returned for each call, or is yet to."""
    judged_again: bool = False
    """Whether the rules are put to each call again as it starts, so that one which waits for a result may pass."""
    links: "Links | None" = None
    """Which step waits for which, if the sequence is in a planner's notation."""
    are_parallel: bool = False
    """Whether the sequence is a provider's own calls."""
    past_calls: Callable[[Rule, str | None], Sequence[PastCall]] | None = None
    """Gives the calls that a rule reads for a key, where the history is not all that is known."""
    defers_limits: bool = False
    """Whether the rules over `calls` are left to a guard, which puts them to a call as it reserves it."""
    conversation: str = ""
    """The name of the conversation, if it has one that outlasts the process. An approval holds only there."""
    approvals_used: dict[str, int] = field(default_factory=dict)
    """By subject, how many approvals a guard knows to be used up."""
    now: float | Literal["clock"] | None = "clock"
    """The time for rules, in seconds since 1970. A replay gives the log's, or None if the log has none."""
    _tracer: "Tracer | None" = field(default=None, init=False, repr=False, compare=False)

    @property
    def tracer(self) -> "Tracer":
        """Finds where values came from. There is one for each context, so that a value is traced once."""
        if self._tracer is None:
            from refraction.history.origins import Tracer

            said, given = [self.query or "", *self.answers.values()], [self.host, [it.arguments for it in self.goals]]
            self._tracer = Tracer(self.history or known_calls(()), said, given, self.memory)
        return self._tracer

    def has_said(self, text: str) -> bool:
        """Whether the user wrote this text, in the request, in an answer or in the conversation."""
        is_answer = any(text == said for _, said in strings(self.answers))
        return is_answer or text in (self.query or "") or bool(self.history and self.history.has_said(text))

    def holds(self, text: str) -> bool:
        """Whether the user or a tool wrote this text.

        Refraction's own feedback does not count, since it quotes the model.
        """
        events = self.history.events if self.history else ()
        results = (event for event in events if isinstance(event, Returned))
        return self.has_said(text) or any(_is_in(result, text) and not result.is_refusal for result in results)

    def insists_on(self, text: str, advice: str) -> bool:
        """Whether the model's last reply had this very text, and was refused with this advice."""
        return bool(self.history and self.history.has_just_refused(text, advice))

    def has_run(self, tool: str) -> bool:
        """Whether a tool has run without failing, which is what the policy's ordering asks."""
        return tool in self.called or bool(self.history and self.history.has_run(tool))

    def grounding(self, tool: str) -> Grounding:
        """Return what to do about a tool's values that the conversation does not show. Without messages, nothing."""
        return "off" if self.history is None or self.history.messages is None else self.policy.grounding_of(tool)


def _is_in(result: Returned, text: str) -> bool:
    """Whether a result holds a text, perhaps with JSON's escapes."""
    return text in result.text or ("\\" in result.text and as_json(text)[1:-1] in as_json(result.value))
