"""What a run tells its module, and what it leaves behind."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic_core import to_jsonable_python

from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.model.calls import Call
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.values import Json
from refraction.runtime.decision import Decision

FORMAT_VERSION = 1

ExitReason: TypeAlias = Literal["threshold_met", "fixed_point", "budget_exhausted", "needs_approval", "failed"]


@dataclass(frozen=True, slots=True)
class Turn:
    """All that the loop can tell a module about the attempt that it is asked to make."""

    number: int = 1
    temperature: float | None = None
    feedback: str | None = None
    previous: Any = None
    """The reply that the feedback is about. References to the memory are not resolved in it."""
    catalog: Catalog | None = None
    policy: Policy = DEFAULT_POLICY


@dataclass(frozen=True, slots=True)
class Attempt:
    """One iteration: a candidate and its score, or the error that came in their place."""

    number: int
    strategy: str
    temperature: float | None = None
    """None for a draft, which the caller supplied."""
    feedback: str | None = None
    """The advice that was written for this attempt."""
    reply: Any = None
    """What the module returned."""
    candidate: Any = field(default=None, repr=False)
    """The reply after growth and the caller's rules, before Refraction."""
    output: Any = None
    """The candidate after Refraction, in its own shape."""
    result: Result | None = field(default=None, repr=False)
    runnable: bool = False
    score: float | None = None
    remark: str = ""
    """What the reward function said beside its score."""
    error: Exception | None = None

    def to_json(self) -> dict[str, Json]:
        return {
            "number": self.number,
            "strategy": self.strategy,
            "temperature": self.temperature,
            "feedback": self.feedback,
            "reply": plain(self.reply),
            "status": self.result and self.result.status,
            "runnable": self.runnable,
            "score": plain(self.score),
            "error": None if self.error is None else f"{type(self.error).__name__}: {self.error}",
        }


@dataclass(frozen=True, slots=True)
class RefineResult:
    """The best candidate of a run, and how the run went."""

    output: Any
    score: float | None
    """None only in a failed run that had no candidate."""
    exit_reason: ExitReason
    runnable: bool
    """Whether the output's calls passed the checker. Without a catalog nothing checks them, so it is false."""
    result: Result | None = field(repr=False)
    """What Refraction made of the best candidate: its calls, edits and open questions."""
    attempts: tuple[Attempt, ...] = field(repr=False)
    escalation: Any = None
    """What the `escalate` callback returned."""
    decision: Decision | None = field(default=None, repr=False)
    """If the guard's ledger counts the calls, its decision, which has reserved them. Give it to `execute`."""

    @property
    def iterations(self) -> int:
        return len(self.attempts)

    @property
    def model_calls(self) -> int:
        """How often the module was called. A critic's calls are not among them."""
        return sum(attempt.temperature is not None for attempt in self.attempts)

    @property
    def calls(self) -> list[Call]:
        """The calls to run. It is empty unless all of them may run."""
        return self.result.calls if self.result and self.runnable else []

    def to_json(self) -> dict[str, Json]:
        return {
            "format_version": FORMAT_VERSION,
            "output": plain(self.output),
            "score": plain(self.score),
            "iterations": self.iterations,
            "model_calls": self.model_calls,
            "exit_reason": self.exit_reason,
            "runnable": self.runnable,
            "result": self.result and self.result.model_dump(mode="json"),
            "attempts": [attempt.to_json() for attempt in self.attempts],
        }


def plain(value: Any) -> Json:
    try:
        return to_jsonable_python(value, fallback=str, inf_nan_mode="null")
    except ValueError:  # bytes that are no text, a lone surrogate, or a value that contains itself
        return ascii(value)
