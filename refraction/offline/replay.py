"""A trace that has been through the repair."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Literal, TypeAlias

from refraction.catalog import Catalog
from refraction.errors import UnresolvedError
from refraction.model.calls import Call, Status, Step, worst
from refraction.model.edits import Edit
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.policy import Policy
from refraction.model.references import Syntax, bare
from refraction.model.values import Json
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.judged_replies import JudgedReply
from refraction.offline.logs.traces import Trace
from refraction.offline.metrics import Grounded, ground
from refraction.parser import parse
from refraction.runtime.conversations import memory_name

Mode: TypeAlias = Literal["whole", "steps", "recorded"]
"""The last is for a row of the audit log."""


class Replay:
    """The steps of all turns are numbered through, in the order in which they were written."""

    def __init__(self, trace: Trace, catalog: Catalog, policy: Policy, mode: Mode, turns: list[JudgedReply]) -> None:
        """Raises `BadRowError`."""
        self.trace = trace
        self.catalog = catalog
        self.policy = policy
        self.mode = mode
        self.turns = turns
        self.earlier: list[JudgedReply] = []
        """The replies before those, which count in another trace."""
        self.status: Status = "valid"
        self.written: list[Step] = []
        self.issues: list[Issue] = []
        self.edits: list[Edit] = []
        """The steps of these and of the issues are numbered within their own turns."""
        self.numbered_turns: list[tuple[int, JudgedReply]] = []
        """Each turn, with the number of its first step."""
        self.calls: list[tuple[int | None, Call, JudgedReply]] = []
        """The repaired calls in running order, each with its number, which an inserted call lacks."""
        for turn in turns:
            result, first = turn.result, len(self.written)
            if result.status != self.status:
                self.status = worst((self.status, result.status))
            self.written += result.parsed
            self.issues += result.issues
            self.edits += result.edits
            self.numbered_turns.append((first, turn))
            for call in result.calls:
                self.calls.append((first + call.step if call.step < len(result.parsed) else None, call, turn))
        self.true_plan = None if trace.truth is None else _read_truth(trace.truth, catalog, policy)
        """The ground truth as it was given."""
        self._grounded: dict[str, list[Grounded]] = {}

    def grounded(self, steps: Sequence[Step], known: Iterable[str] = ()) -> list[Grounded]:
        """As `ground`. The tags and each metric ask for the same few sequences."""
        known = [*known]
        key = repr([known, *((step.name, step.label, step.arguments) for step in steps)])  # `==` takes true for 1
        if key not in self._grounded:
            self._grounded[key] = ground(steps, known)
        return self._grounded[key]

    @cached_property
    def passes_values(self) -> bool:
        """In a conversation with no labels, the model copies a result's value where a plan would refer to it."""
        return self.trace.is_conversation and not any(step.label for step in self.written)

    @cached_property
    def proposed(self) -> list[Step]:
        """The repaired calls, with references only if the model writes such itself."""
        return [with_values(call, turn.memory) if self.passes_values else call for _, call, turn in self.calls]

    @cached_property
    def unattended(self) -> list[Step]:
        """The sequence with nobody to answer: a blocked call stays as it was written, and where."""
        running, blocked = [], []
        for (number, call, _), step in zip(self.calls, self.proposed, strict=True):
            if call.runnable:
                running.append((number, step))
            elif number is not None:
                blocked.append((number, self.written[number]))
        # A call that was inserted or moved up goes with the first written of those that follow it.
        places = accumulate((len(self.written) if one is None else one for one, _ in reversed(running)), min)
        placed = [(place, step) for place, (_, step) in zip(reversed([*places]), running, strict=True)]
        return [step for _, step in sorted(placed + blocked, key=lambda pair: pair[0])]

    @cached_property
    def labelled(self) -> list[Step]:
        """The repaired calls, under the labels by which later turns knew their results."""
        return [
            call.model_copy(update={"label": known_as(call)}) if self.mode == "steps" else call
            for _, call, _ in self.calls
        ]

    @cached_property
    def truth(self) -> list[Step] | None:
        """To compare with the trace: if that passes values, so does this."""
        if self.true_plan is None or not self.passes_values:
            return self.true_plan
        outcomes = [
            (step, outcome.value)
            for (_, call, turn), step in zip(self.calls, self.proposed, strict=True)
            if (outcome := turn.returned.get(call.step)) and not outcome.is_amiss
        ]
        steps, memory = [], dict(self.trace.memory)
        for step in self.true_plan:
            steps.append(step := with_values(step, memory))
            for made, value in outcomes if step.label else ():
                if (made.name, made.arguments) == (step.name, step.arguments):
                    memory[known_as(step)] = value
        return steps


def _read_truth(given: Json, catalog: Catalog, policy: Policy) -> list[Step]:
    parsed = parse(given, catalog, policy.limits)
    if faults := [issue.message for issue in parsed.issues if issue.severity == "error"]:
        raise BadRowError(f"its ground truth cannot be read: {faults[0]}")
    if not parsed.steps and isinstance(given, str) and given.strip() not in ("", "[]"):
        raise BadRowError("its ground truth is text with no call in it; where no call is right, write []")
    return [*parsed.steps]


def without_rules(policy: Policy) -> Policy:
    """For a look at a trace as a whole, which has none of the results that rules need."""
    return policy.model_copy(update={"rules": (), "records": {}}) if policy.rules or policy.records else policy


def known_as(step: Step) -> str:
    """The name of its result in the memory."""
    return bare(step.label or "") or memory_name(step.name)


def with_values(step: Step, memory: dict[str, Json]) -> Step:
    """A reference that leads nowhere stays as it is."""
    arguments, syntax = dict(step.arguments), Syntax(memory, guess=False)
    for name, value in step.arguments.items() if memory else ():
        with suppress(UnresolvedError):
            arguments[name] = resolve(value, memory, syntax)
    return step.model_copy(update={"arguments": arguments})
