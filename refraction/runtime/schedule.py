"""Which calls may start now, and with what. It starts nothing itself."""

import dataclasses
import hashlib
import heapq
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from refraction.api.result import Result
from refraction.checker import Flow
from refraction.differ.feedback import Feedbacks
from refraction.errors import OptionError
from refraction.model.calls import Call
from refraction.model.memory import Memory
from refraction.model.references import bare
from refraction.model.values import canonical, printable
from refraction.runtime.decision import Decision
from refraction.runtime.dependencies import prerequisites
from refraction.runtime.enforcement import echoes
from refraction.runtime.execution import Execution, Outcome, Started
from refraction.runtime.python_values import Binder, json_view
from refraction.runtime.resolution import UnfitError, real_arguments

logger = logging.getLogger("refraction.execute")


class Job(NamedTuple):
    place: int
    call: Call
    arguments: dict[str, Any]
    function: Callable[..., Any]
    start: Callable[[], Any]
    likeness: str


class Schedule:
    """Each call is handed out at most once, when all that it waits for has ended."""

    def __init__(
        self,
        result: Result,
        decision: Decision | None,
        tools: Mapping[str, Callable[..., Any]],
        memory: Memory,
        *,
        arithmetic: bool,
        previous: Execution | None,
    ) -> None:
        request = result._live_request()
        self._result, self._decision, self._arithmetic = result, decision, arithmetic
        self._echoes = {} if decision else echoes(result.parsed)  # a guard has dealt with its own
        self._feedbacks = Feedbacks(result.parsed, result.issues, result.questions, result.edits)
        self._memory = {**request.memory, **{bare(name): value for name, value in memory.items()}}
        self._flow = Flow(result.calls, dataclasses.replace(request, memory=self._memory))
        wanted = {call.name for call in result.calls if call.runnable and call.name in request.catalog}
        if missing := sorted(wanted - tools.keys()):
            raise OptionError(f"tools has no function for {', '.join(missing)}; nothing was run")
        self._binders = {name: Binder(tools[name]) for name in wanted}
        self._started_before = list(previous._started if previous else ())
        self._started: list[Started] = []
        self._outcomes: dict[int, Outcome] = {}
        self._needs = prerequisites(self._flow)
        self._waiting = [needs | turn for needs, turn in zip(self._needs, _turns(self._flow), strict=True)]
        self._followers: list[list[int]] = [[] for _ in result.calls]
        for place, awaited in enumerate(self._waiting):
            for earlier in awaited:
                self._followers[earlier].append(place)
        self._ready = [place for place, awaited in enumerate(self._waiting) if not awaited]

    def next_job(self) -> Job | None:
        """The first call that may start. Those that turn out not to be runnable are settled on the way."""
        while self._ready:
            place = heapq.heappop(self._ready)
            prepared = self._prepare(place)
            if isinstance(prepared, Job):
                return prepared
            if prepared.arguments is None and prepared.status != "done":
                self._record(prepared)
            self._settle(place, prepared)
        return None

    def finish(self, job: Job, outcome: Outcome) -> None:
        self._started.append(Started(outcome, job.likeness))
        self._record(outcome)
        self._settle(job.place, outcome)

    def execution(self) -> Execution:
        outcomes = [
            self._outcomes.get(place) or Outcome(call, "skipped", reason="The run was cancelled first.")
            for place, call in enumerate(self._result.calls)
        ]
        memory = dict(self._memory)
        for label, outcome in zip(self._flow.labels, outcomes, strict=True):
            if label and outcome.status == "done":
                memory[label] = outcome.output
            elif label:
                memory.pop(label, None)  # an older value must not pass for this call's
        return Execution(self._result, outcomes, memory, (*self._started, *self._started_before))

    def _record(self, outcome: Outcome) -> None:
        if self._decision is None:
            return
        conversation, call = self._decision._conversation, outcome.call
        if outcome.status == "done":
            conversation.succeeded(call, outcome.output)
        elif call.runnable and outcome.status not in ("cancelled", "skipped"):
            conversation.failed(call)
        elif call.label or outcome.status == "cancelled":
            conversation.gave_nothing(call)

    def _settle(self, place: int, outcome: Outcome) -> None:
        self._outcomes[place] = outcome
        for follower in self._followers[place]:
            self._waiting[follower].discard(place)
            if not self._waiting[follower]:
                heapq.heappush(self._ready, follower)

    def _prepare(self, place: int) -> Job | Outcome:
        call = self._result.calls[place]
        if not call.runnable:
            return Outcome(call, "blocked", reason=self._feedback(call))
        if call.step in self._echoes:
            return Outcome(call, "blocked", reason=self._echoes[call.step])
        for need in sorted(self._needs[place]):
            if (earlier := self._outcomes[need]).status != "done":
                reason = f"It depends on {printable(earlier.call.name)}, which did not complete."
                return Outcome(call, "skipped", reason=reason)
        try:
            return self._job(place, call)
        except UnfitError as error:
            return Outcome(call, "blocked", reason=str(error))
        except Exception as fault:
            logger.exception("a call to %r could not be checked", call.name)
            return Outcome(call, "blocked", error=fault, reason="It could not be checked against its real values.")

    def _job(self, place: int, call: Call) -> Job | Outcome:
        known = {
            use.reference.label: self._outcomes[use.source].output
            if isinstance(use.source, int)
            else self._memory[use.source]
            for use in self._flow.uses[place]
            if use.source is not None
        }
        arguments = real_arguments(self._flow, place, known, arithmetic=self._arithmetic)
        if self._flow.is_result(place):
            return Outcome(call, "done", arguments)
        if call.name not in self._binders:  # only `probe` lets one through
            raise UnfitError(f"There is no tool {call.name!r}.")
        likeness = _likeness(arguments)
        if earlier := self._take_earlier(call, likeness):
            return dataclasses.replace(earlier, call=call)
        binder = self._binders[call.name]
        try:
            return Job(place, call, arguments, binder.function, binder.bind(arguments), likeness)
        except ValueError as error:
            raise UnfitError(str(error)) from None

    def _take_earlier(self, call: Call, likeness: str) -> Outcome | None:
        """The outcome that this very call had in an earlier execution. Answers can renumber inserted calls."""
        same_tool = [
            (place, one) for place, one in enumerate(self._started_before) if one.outcome.call.name == call.name
        ]
        for place, one in sorted(same_tool, key=lambda pair: pair[1].outcome.call.step != call.step):
            # An argument that is another call's output is the same object now, with whatever the tool did to it.
            if likeness == one.likeness or likeness == _likeness(one.outcome.arguments):
                self._started.append(self._started_before.pop(place))
                return one.outcome
        return None

    def _feedback(self, call: Call) -> str:
        return self._decision.feedback(call) if self._decision else self._feedbacks.on(call)


def _likeness(arguments: dict[str, Any] | None) -> str:
    return hashlib.blake2b(canonical(json_view(arguments)).encode(), digest_size=16).hexdigest()


def _turns(flow: Flow) -> Iterable[set[int]]:
    """A tool that is declared to change something runs alone, in its place, since others may see the change."""
    last_change: set[int] = set()
    since: set[int] = set()
    for place, tool in enumerate(flow.tools):
        if tool and (flow.policy.for_tool(tool.name).effects or tool.effects) in ("write", "destructive"):
            yield last_change | since
            last_change, since = {place}, set()
        else:
            yield set(last_change)
            since.add(place)
