"""Decides which calls of an execution may start now. It starts none itself."""

import dataclasses
import heapq
import inspect
import logging
from collections import Counter, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any, Protocol

from refraction.api.result import Result, live_request
from refraction.checker import Flow
from refraction.differ.feedback import NEEDS_A_PERSON, Feedbacks
from refraction.errors import FileError, OptionError
from refraction.gate.harm import Harm, effects, harm
from refraction.model.calls import Call
from refraction.model.memory import Memory
from refraction.model.questions import Question
from refraction.model.references import bare
from refraction.model.values import printable
from refraction.runtime.asking import (
    OnQuestion,
    checked_callback,
)
from refraction.runtime.audit import Answered, LateEdits, conversation_field, describe_late_repair, trace_fault
from refraction.runtime.conversations import NO_OUTPUT, positive
from refraction.runtime.decision import Decision, internals_of
from refraction.runtime.execution import Execution, Job, Outcome, Prepared, Preparer, Resumption
from refraction.runtime.late_rules import LateRules
from refraction.runtime.modes import duplicates

logger = logging.getLogger("refraction.execute")

_UNCHECKED = "It could not be checked against its real values."
_REFUSED = "Its tool refused it."
_UNLOGGED = "Its repair could not be written to the audit log. The fault is not in the call."
_CANCELLED = "The run was cancelled first."


class Flag(Protocol):
    """A `threading.Event` or an `asyncio.Event`."""

    def is_set(self) -> bool: ...


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `execute`, checked."""

    on_question: OnQuestion | None
    timeout: float | None
    cancel: Flag | None
    max_concurrency: int
    arithmetic: bool
    max_fan_out: int
    stop_on_failure: bool

    def is_cancelled(self) -> bool:
        return self.cancel is not None and self.cancel.is_set()

    def __post_init__(self) -> None:
        timeout, cancel = self.timeout, self.cancel
        if timeout is not None and (
            isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0
        ):
            raise OptionError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise OptionError(f"cancel must be an event, not a {type(cancel).__name__}")
        checked_callback(self.on_question)
        positive("max_concurrency", self.max_concurrency)
        positive("max_fan_out", self.max_fan_out)
        for name, flag in (("arithmetic", self.arithmetic), ("stop_on_failure", self.stop_on_failure)):
            if not isinstance(flag, bool):
                raise OptionError(f"{name} must be true or false, not {flag!r}")


class Schedule:
    """Hands out each call at most once, when all that it waits for has ended."""

    def __init__(
        self,
        result: Result,
        decision: Decision | None,
        tools: Mapping[str, Callable[..., Any]],
        memory: Memory,
        resumption: Resumption,
        settings: Settings,
        *,
        can_await: bool,
    ) -> None:
        request = live_request(result)
        self._result, self._decision, self._resumption = result, decision, resumption
        internals = internals_of(decision) if decision else None
        self._conversation = internals.tracking.state if internals else None
        self._stops, self._asks = settings.stop_on_failure, settings.on_question is not None
        self._duplicates = {} if decision else duplicates(result.parsed)  # a guard has dealt with its own
        self._feedbacks = Feedbacks(result.parsed, result.issues, result.questions, result.edits)
        self._memory = {**request.memory, **{bare(name): value for name, value in memory.items()}}
        self.awaited = dict(request.awaited or {}) if can_await else None
        """What the policy's checks say of real values. Nothing starts until each is awaited: see `go_on`."""
        self._flow = flow = Flow(result.calls, dataclasses.replace(request, memory=self._memory, awaited=self.awaited))
        self._rules = LateRules(result, flow.context, resumption, internals)
        self.tracking = self._rules.tracking
        self._order = Order(flow, self._rules.tools, by_name=self._stops)
        repairs = decision is None or decision.mode == "repair"
        self._preparer = Preparer(
            flow,
            result.calls,
            tools,
            resumption,
            arithmetic=settings.arithmetic,
            max_fan_out=settings.max_fan_out,
            repairs=repairs,
        )
        self._outcomes: dict[int, Outcome] = {}
        self._open: dict[int, Prepared] = {}
        """The steps that are prepared and have no outcome yet."""
        self._queued: dict[int, deque[Job]] = {}
        self._running: Counter[int] = Counter()
        self._reached: set[int] = set()
        """The steps of which this execution has started a call."""
        self._doubtful: set[int] = set()
        """The steps whose results do not plainly show success. They meet no ordering."""
        self._asking: int | None = None
        """The step that waits for an answer or for async checks."""
        self._approval: Question | None = None
        """What that step waits for, if it is a person's approval of its next call."""
        self._answered: dict[int, list[Answered]] = {}
        """By place, the answers to the confirms of its late repair."""
        self._failure: int | None = None
        """With `stop_on_failure`, the first place that failed. Nothing starts from there on."""
        self._ready = [*self._order.first]
        """A heap of the places that wait for no other."""

    def next_job(self) -> Job | None:
        """Return the first call that may start. Those that turn out not to be runnable are settled on the way."""
        while self._ready and self._asking is None:
            place = heapq.heappop(self._ready)
            if place in self._outcomes or (place not in self._open and not self._enter(place)):
                continue
            if not self._queued[place] or self._is_stopped(place):
                self._close(place)
                continue
            job = self._queued[place].popleft()
            objection = self._rules.start(job)
            if isinstance(objection, Question) and self._asks:
                self._queued[place].appendleft(job)
                self._asking, self._approval = place, objection
                return None
            if objection:
                self._block(job, objection)
                heapq.heappush(self._ready, place)
                continue
            self._running[place] += 1
            if self._queued[place] and not self._order.alone[place]:
                heapq.heappush(self._ready, place)
            return job
        return None

    def finish(self, job: Job, outcome: Outcome) -> None:
        """Record a call's outcome, and let the calls that waited for it start."""
        place = job.place
        past = self._rules.finish(job, outcome)
        if outcome.status == "done" and past.returned and (past.failed or past.returned.is_error):
            outcome = dataclasses.replace(outcome, status="failed", reason=printable(past.returned.error or _REFUSED))
        elif not past.succeeded:
            self._doubtful.add(place)
        self._resumption.note(outcome, job.digest)
        self._open[place].parts[job.item] = outcome
        self._running[place] -= 1
        self._reached.add(place)
        self._note_failure(place, outcome)
        if not self._queued[place] or self._is_stopped(place):
            self._close(place)
        elif self._order.alone[place]:
            heapq.heappush(self._ready, place)

    def question(self) -> Question | None:
        """Return the confirm of a late repair, or the approval, that the schedule waits for. See `answer`."""
        if self._asking is None or self.awaits_checks:
            return None
        return self._approval or self._open[self._asking].questions[0]

    @property
    def awaits_checks(self) -> bool:
        return self.awaited is not None and any(map(inspect.isawaitable, self.awaited.values()))

    def go_on(self, error: Exception | None = None) -> None:
        """Resume after the async checks were awaited, or after one of them raised."""
        place, self._asking = self._asking, None
        assert place is not None
        call = self._open.pop(place).call
        if error is None:
            heapq.heappush(self._ready, place)
        else:
            self._settle(place, Outcome(call, "blocked", error=error, reason=_UNCHECKED))

    def answer(self, confirmed: bool | None, error: Exception | None = None) -> None:
        """Resume with the answer to `question`. With None, its call is blocked."""
        place, self._asking = self._asking, None
        assert place is not None
        if question := self._approval:
            self._approval = None
            if confirmed is not None:
                self._rules.approvals.answers[question.id] = confirmed
            elif place not in self._outcomes:
                self._block(self._queued[place].popleft(), question, error)
            heapq.heappush(self._ready, place)
            return
        prepared = self._open.pop(place)
        question = prepared.questions[0]
        if confirmed is not None:
            edit = None if question.edit is None else prepared.edits[question.edit]
            self._answered.setdefault(place, []).append(Answered(question, confirmed, edit))
        if confirmed:
            self._resumption.confirmed.add(question.id)
            heapq.heappush(self._ready, place)
            return
        if confirmed is False:
            prepared.edits, prepared.questions = (), ()
        self._log_repair(place, prepared)
        outcome = prepared.outcome("")
        self._settle(place, dataclasses.replace(outcome, error=error or outcome.error))

    def execution(self) -> Execution:
        """End the run, release the calls that never started, and return all outcomes."""
        self._rules.close()
        for place in sorted(self._open):
            self._settle(place, self._open.pop(place).outcome(_CANCELLED))
        outcomes = [
            self._outcomes.get(place) or Outcome(call, "skipped", reason=_CANCELLED)
            for place, call in enumerate(self._result.calls)
        ]
        memory = dict(self._memory)
        for label, outcome in zip(self._flow.labels, outcomes, strict=True):
            if label and outcome.status == "done":
                memory[label] = outcome.output
            elif label:
                memory.pop(label, None)  # an older value must not pass for this call's
        return Execution(
            self._result,
            outcomes,
            memory,
            self._resumption.started,
            frozenset(self._resumption.confirmed),
            self._resumption.retried,
        )

    def _enter(self, place: int) -> bool:
        """Prepare a step. False if it must wait for an answer."""
        self._open[place] = prepared = self._prepare(place)
        if self.awaits_checks or (prepared.questions and self._asks and not self._is_stopped(place)):
            self._asking = place
            return False
        self._log_repair(place, prepared)
        self._queued[place] = deque(part for part in prepared.parts if isinstance(part, Job))
        for part in prepared.parts:
            if isinstance(part, Outcome):
                self._note_failure(place, part)
        return True

    def _log_repair(self, place: int, prepared: Prepared) -> None:
        """Write a step's late repair to the guard's audit log, before it starts. If that fails, block the step."""
        approving, answered = self._rules.approvals.approving, self._answered.pop(place, [])
        if not (approving.audit and (prepared.edits or answered)):
            return
        starts = any(isinstance(part, Job) for part in prepared.parts)
        if not starts and any(part.arguments is not None for part in prepared.parts):
            return  # an earlier execution ran it, and logged it
        is_allowed = all(isinstance(part, Job) or part.status != "blocked" for part in prepared.parts)
        is_allowed = is_allowed and not self._is_stopped(place)
        late = LateEdits(prepared.call.step, is_allowed, prepared.edits, prepared.questions, answered)
        row = describe_late_repair(self._result, late, values=approving.audit.values)
        try:
            approving.audit.write("late_repair", conversation=conversation_field(approving.conversation), **row)
        except FileError as error:
            logger.error("%s", error)
            prepared.parts = [
                Outcome(part.call, "blocked", error=error, reason=_UNLOGGED) if isinstance(part, Job) else part
                for part in prepared.parts
            ]

    def _block(self, job: Job, objection: str | Question, error: Exception | None = None) -> None:
        if isinstance(objection, Question):
            outcome = Outcome(job.call, "blocked", error=error, reason=NEEDS_A_PERSON, questions=(objection,))
        else:
            outcome = Outcome(job.call, "blocked", reason=objection)
        self._open[job.place].parts[job.item] = outcome
        self._note_failure(job.place, outcome)

    def _close(self, place: int) -> None:
        if self._running[place]:
            return
        first = "" if self._failure is None else printable(self._result.calls[self._failure].name)
        self._settle(place, self._open.pop(place).outcome(f"The run stopped at {first}, which did not complete."))

    def _note_failure(self, place: int, outcome: Outcome) -> None:
        if self._stops and outcome.status != "done" and not self._is_stopped(place):
            self._failure = place

    def _is_stopped(self, place: int) -> bool:
        return self._failure is not None and place >= self._failure

    def _settle(self, place: int, outcome: Outcome) -> None:
        self._outcomes[place] = outcome
        self._note_failure(place, outcome)
        is_resumed = place not in self._reached and any(one.arguments is not None for one in (outcome, *outcome.items))
        if not is_resumed and not (outcome.status == "done" and self._flow.is_result(place)):
            self._record(self._result.calls[place], outcome)
        for follower in self._order.end(place):
            heapq.heappush(self._ready, follower)

    def _record(self, call: Call, outcome: Outcome) -> None:
        has_started = call.runnable and outcome.status != "skipped"
        if self._conversation and (has_started or call.label):
            self._conversation.gave(call, outcome.output if outcome.status == "done" else NO_OUTPUT)

    def _prepare(self, place: int) -> Prepared:
        call = self._result.calls[place]
        if refusal := self._refusal(place, call):
            return Prepared(call, [refusal])
        sources = {use.reference.label: use.source for use in self._flow.uses[place] if use.source is not None}
        known = {label: self._value_of(source) for label, source in sources.items()}
        try:
            return self._preparer.prepare(place, known)
        except Exception as fault:
            logger.error("the call of step %d could not be checked: %s", call.step, trace_fault(fault))
            return Prepared(call, [Outcome(call, "blocked", error=fault, reason=_UNCHECKED)])

    def _value_of(self, source: int | str) -> Any:
        return self._outcomes[source].output if isinstance(source, int) else self._memory[source]

    def _refusal(self, place: int, call: Call) -> Outcome | None:
        if not call.runnable:
            feedback = self._decision.feedback(call) if self._decision else self._feedbacks.on(call)
            return Outcome(call, "blocked", reason=feedback)
        if call.step in self._duplicates:
            return Outcome(call, "blocked", reason=self._duplicates[call.step])
        for need in sorted(self._order.needs[place]):
            earlier = self._outcomes[need]
            is_first = (earlier.call.name, call.name) in self._flow.policy.ordering
            if earlier.status != "done" or (is_first and need in self._doubtful):
                reason = f"It depends on {printable(earlier.call.name)}, which did not complete."
                return Outcome(call, "skipped", reason=reason)
        return None


# Which steps wait for which


class Order:
    """Says which steps must end before each one starts.

    A step needs those that it reads, and those that the policy's ordering or the plan's own links put first. It also
    waits its turn if it or an earlier one runs alone. A tool runs alone if it is `ruled`, or is declared to change
    something. With `by_name`, a name that suggests a change is enough.
    """

    def __init__(self, flow: Flow, ruled: Container[str], *, by_name: bool) -> None:
        self.needs = flow.prerequisites()
        """For each step, the places of those that must complete first."""
        changing = zip(flow.steps, _changing(flow, by_name=by_name), strict=True)
        self.alone = [changes or step.name in ruled for step, changes in changing]
        waiting = (needs | turn for needs, turn in zip(self.needs, _turns(self.alone), strict=True))
        self._sorter = TopologicalSorter(dict(enumerate(waiting)))  # networkx takes too long to import for a valid plan
        self._sorter.prepare()
        self.first = sorted(self._sorter.get_ready())

    def end(self, place: int) -> Sequence[int]:
        """Mark a step as ended, and return the places that now wait for nothing."""
        self._sorter.done(place)
        return self._sorter.get_ready()


def _changing(flow: Flow, *, by_name: bool) -> list[bool]:
    return [
        tool is not None and harm(tool, flow.policy) >= Harm.WRITES and (by_name or bool(effects(tool, flow.policy)))
        for tool in flow.tools
    ]


def _turns(changing: list[bool]) -> Iterator[set[int]]:
    """Yield what each step waits for so that a tool which changes something runs alone, in its written place."""
    last_change: set[int] = set()
    since: set[int] = set()
    for place, changes in enumerate(changing):
        if changes:
            yield last_change | since
            last_change, since = {place}, set()
        else:
            yield set(last_change)
            since.add(place)
