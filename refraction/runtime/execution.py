"""What came of running a sequence."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.api.result import Result
from refraction.model.calls import Call
from refraction.model.edits import Edit
from refraction.model.questions import Question
from refraction.model.references import bare

OutcomeStatus: TypeAlias = Literal["done", "failed", "timed_out", "cancelled", "blocked", "skipped"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """One call. A `blocked` one was refused, and a `skipped` one never started because of another, or a cancel."""

    call: Call
    status: OutcomeStatus
    output: Any = None
    error: BaseException | None = None
    """What the tool raised."""
    reason: str = ""
    """Why it is not done."""
    arguments: dict[str, Any] | None = None
    """The real values that the tool was called with. None if it was not called, or once for each item."""
    edits: tuple[Edit, ...] = ()
    """The repairs of its references against the real results. They are in `call`, unless a question is open."""
    questions: tuple[Question, ...] = ()
    """The open confirms of those edits, or the approval that its real values need."""
    items: tuple["Outcome", ...] = ()
    """Of a call that fans out over a list, the call for each item."""


class Started(NamedTuple):
    """A call that reached its tool."""

    outcome: Outcome
    likeness: str
    """Its arguments as they were then, since a tool may change them in place."""


@dataclass(frozen=True, slots=True)
class Execution:
    result: Result = field(repr=False)
    """What was run, after any answers."""
    outcomes: list[Outcome]
    """One for each call, in the order of `result.calls`."""
    memory: dict[str, Any] = field(repr=False)
    """The memory that was given, and each output under its label."""
    _started: tuple[Started, ...] = field(default=(), repr=False, compare=False)
    """By this execution, and by all that came before it."""
    _confirmed: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    _retried: tuple[Outcome, ...] = field(default=(), repr=False, compare=False)

    @property
    def done(self) -> list[Outcome]:
        """The calls that ran to their end. Here, in `failed` and in `not_started`, a fan-out counts item by item."""
        return self._with("done")

    @property
    def failed(self) -> list[Outcome]:
        """The calls that started and did not complete. Each may have taken effect."""
        return self._with("failed", "timed_out", "cancelled")

    @property
    def not_started(self) -> list[Outcome]:
        return self._with("blocked", "skipped")

    def _with(self, *statuses: OutcomeStatus) -> list[Outcome]:
        return [one for outcome in self.outcomes for one in outcome.items or (outcome,) if one.status in statuses]

    @property
    def ok(self) -> bool:
        """Whether the reply was readable and every call is done."""
        return all(outcome.status == "done" for outcome in self.outcomes) and bool(
            self.outcomes or self.result.runnable
        )

    @property
    def outputs(self) -> dict[str, Any]:
        """The outputs of the labelled calls that are done."""
        done = (outcome for outcome in self.outcomes if outcome.status == "done")
        return {bare(outcome.call.label): outcome.output for outcome in done if outcome.call.label}

    @property
    def output(self) -> Any:
        """The last call's output, or None if that call is not done."""
        return self.outcomes[-1].output if self.outcomes and self.outcomes[-1].status == "done" else None
