"""Putting a trace through the repair: whole, or a step at a time with what the tools really returned."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

from refraction.api.request import make_request
from refraction.api.result import run
from refraction.catalog import Catalog
from refraction.conversation import History, PastCall
from refraction.conversation.events import Prompt, Reply
from refraction.conversation.history import known_calls
from refraction.conversation.results import Returned, returned
from refraction.errors import UnresolvedError
from refraction.model.calls import Call, Status, Step, worst
from refraction.model.edits import Edit
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import Syntax, bare
from refraction.model.values import Json
from refraction.offline.linking import link, links_in
from refraction.offline.logs.judged_replies import DECISION, JudgedReply, recorded_turn
from refraction.offline.logs.lines import Row
from refraction.offline.logs.outcomes import Outcomes
from refraction.offline.logs.traces import BadRowError, Trace, catalog_of, read_trace
from refraction.offline.metrics import Grounded, ground
from refraction.optimizer.planning.ordering import prerequisites
from refraction.parser import parse
from refraction.runtime.conversations import memory_name

Mode: TypeAlias = Literal["whole", "steps", "recorded"]
"""The last is for a row of the audit log."""

_NO_TOOLS = Catalog(())


class Replay:
    """The steps of all turns are numbered through, in the order in which they were written."""

    def __init__(self, trace: Trace, catalog: Catalog, policy: Policy, mode: Mode, turns: list[JudgedReply]) -> None:
        """Raises `BadRowError`."""
        self.trace = trace
        self.catalog = catalog
        self.policy = policy
        self.mode = mode
        self.turns = turns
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
            call.model_copy(update={"label": _memory_name(call)}) if self.mode == "steps" else call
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
            if (outcome := turn.returned.get(call.step)) and not outcome.failed
        ]
        steps, memory = [], dict(self.trace.memory)
        for step in self.true_plan:
            steps.append(step := with_values(step, memory))
            for made, value in outcomes if step.label else ():
                if (made.name, made.arguments) == (step.name, step.arguments):
                    memory[_memory_name(step)] = value
        return steps


def _read_truth(given: Json, catalog: Catalog, policy: Policy) -> list[Step]:
    parsed = parse(given, catalog, policy.limits)
    if faults := [issue.message for issue in parsed.issues if issue.severity == "error"]:
        raise BadRowError(f"its ground truth cannot be read: {faults[0]}")
    if not parsed.steps and isinstance(given, str) and given.strip() not in ("", "[]"):
        raise BadRowError("its ground truth is text with no call in it; where no call is right, write []")
    return [*parsed.steps]


class _Known:
    """What the calls so far have left, as a guard would know it."""

    def __init__(self, trace: Trace) -> None:
        self.memory = dict(trace.memory)
        self.called: set[str] = set()

    def note(self, call: Step, outcome: Returned) -> None:
        if outcome.failed:
            self.memory.pop(_memory_name(call), None)  # a reference to this call must not read the one before it
        else:
            self.memory[_memory_name(call)] = outcome.value
            self.called.add(call.name)


@dataclass(frozen=True)
class Replayer:
    """A row that belongs to none of the `catalogs` must bring its own `tools`."""

    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    policy: Policy = DEFAULT_POLICY
    stepwise: bool = False
    with_history: bool = False
    """Whether each step is judged with what came before it, for grounding and the policy's rules."""
    context: Mapping[str, Json] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """A faulty policy is no fault of each row. Raises `OptionError`."""
        prerequisites(self.policy.ordering)
        for catalog in self.catalogs.values():
            make_request([], catalog, None, self.policy)

    def __call__(self, row: Row) -> Replay | None:
        """None for a row of the audit log that is no decision. Raises `BadRowError`."""
        trace = read_trace(row)
        catalog = self.catalogs.get(row.catalog)
        if trace.decision is not None:
            turns = [recorded_turn(trace.decision)] if trace.decision["kind"] == DECISION else None
            return Replay(trace, catalog or _NO_TOOLS, self.policy, "recorded", turns) if turns else None
        if catalog is None:
            if trace.tools is None:
                raise BadRowError("has no `tools`, and no catalog was given")
            catalog = catalog_of(trace.tools)
        if (self.stepwise or self.with_history) and trace.is_conversation:
            return Replay(trace, catalog, self.policy, "steps", self._conversation(trace, catalog))
        has_rules = bool(self.policy.rules)
        whole = self._ruleless._whole(trace, catalog)
        if (self.stepwise or has_rules) and (turns := self._sequence(trace, catalog, whole)):
            return Replay(trace, catalog, self.policy, "steps", turns)
        return Replay(trace, catalog, self.policy, "whole", [self._whole(trace, catalog) if has_rules else whole])

    @cached_property
    def _ruleless(self) -> "Replayer":
        return replace(self, policy=without_rules(self.policy)) if self.policy.rules else self

    @cached_property
    def _reads_context(self) -> bool:
        return any("context" in rule.expression(text).reads for rule in self.policy.rules for text in rule.sources)

    def identity(self) -> Json:
        """What decides its results, as data."""
        tools = {
            name: [
                [
                    tool.name,
                    tool.description,
                    [tool.effects, tool.namespace, tool.idempotent],
                    tool.input.standalone,
                    tool.output and tool.output.standalone,
                ]
                for tool in catalog
            ]
            + [[repr(catalog.mappings)]]
            for name, catalog in self.catalogs.items()
        }
        return [tools, repr(self.policy), self.stepwise, self.with_history, dict(self.context)]

    def _turn(
        self, reply: Json, trace: Trace, catalog: Catalog, known: _Known, history: History | None = None
    ) -> JudgedReply:
        memory = dict(known.memory)
        request = make_request(
            reply,
            catalog,
            memory,
            self.policy,
            trace.request or None,
            called=known.called,
            messages=history,
            context=self._context(trace),
            has_all_tools=False,
        )
        result = run(request)
        request.history = None  # or each reply would keep a list of all that came before it
        return JudgedReply(result, memory=memory)

    def _context(self, trace: Trace) -> Json:
        """Many data sets have a text by this name, which is no fault unless a rule would read it."""
        if not self._reads_context:
            return None
        if not isinstance(trace.context, dict | None):
            raise BadRowError("`context` must be an object of names and values")
        return {**self.context, **(trace.context or {})}

    def _whole(self, trace: Trace, catalog: Catalog) -> JudgedReply:
        parts, results = [], []
        for event in trace.events:
            if isinstance(event, Reply):
                parts += event.parts
            elif isinstance(event, Returned):
                results.append(event)
        turn = self._turn(parts[0] if len(parts) == 1 else parts, trace, catalog, _Known(trace))
        if results:
            Outcomes().give(turn, results)
        for place, step in enumerate(turn.result.parsed if trace.results else ()):
            for key in (place, bare(step.label or "")):
                if key in trace.results:
                    turn.returned[place] = returned(trace.results[key], step.id)
        return turn

    def _conversation(self, trace: Trace, catalog: Catalog) -> list[JudgedReply]:
        history, happened = self._history(trace, catalog), trace.events
        places = [place for place, event in enumerate(happened) if isinstance(event, Reply)]
        turns, known, outcomes = [], _Known(trace), Outcomes()
        for place, end in pairwise([*places, len(happened)]):
            reply, *following = happened[place:end]
            assert isinstance(reply, Reply)
            turns.append(turn := self._turn(reply.parts, trace, catalog, known, history and history.until(place)))
            turn.event = place
            for call, outcome in outcomes.give(turn, [event for event in following if isinstance(event, Returned)]):
                known.note(call, outcome)
        return turns

    def _history(self, trace: Trace, catalog: Catalog) -> History | None:
        if not self.with_history:
            return None
        if len(trace.events) > (most := self.policy.limits.messages):
            raise BadRowError(f"has {len(trace.events)} messages, and limits.messages is {most}")
        # A row with only the model's side has nothing that a value could be grounded in.
        is_told = any(isinstance(event, Prompt) for event in trace.events)
        return History(trace.events, catalog, trace.events if is_told else None)

    def _sequence(self, trace: Trace, catalog: Catalog, whole: JudgedReply) -> list[JudgedReply]:
        """No turns unless the log has the result of every step that another reads."""
        result = whole.result
        order = [call.step for call in result.calls]
        read = {found.source for call in link(result.calls) for found in links_in(call.arguments)}
        needed = {order[source] for source in read if isinstance(source, int) and order[source] < len(result.parsed)}
        misread = any(edit.kind == "parse" and edit.grade != "safe" for edit in result.edits)
        unread = any(not step.name for step in result.parsed) or result.status == "rejected"
        if not whole.returned or not needed <= whole.returned.keys() or misread or unread:
            return []
        turns, known, made = [], _Known(trace), list[PastCall]()
        for place, step in enumerate(result.parsed):
            history = known_calls(made) if self.policy.rules else None
            turns.append(turn := self._turn([step.model_dump()], trace, catalog, known, history))
            call = next((call for call in turn.result.calls if call.step == 0), step)
            if outcome := whole.returned.get(place):
                turn.returned[0] = outcome
                known.note(step.model_copy(update={"name": call.name}), outcome)
            else:
                known.called.add(call.name)  # a sequence need not give every result
            if history:
                made.append(PastCall(call.name, with_values(call, turn.memory).arguments, outcome=outcome))
        return turns


def without_rules(policy: Policy) -> Policy:
    """For a look at a trace as a whole, which has none of the results that rules need."""
    return policy.model_copy(update={"rules": (), "records": {}}) if policy.rules or policy.records else policy


def _memory_name(step: Step) -> str:
    return bare(step.label or "") or memory_name(step.name)


def with_values(step: Step, memory: dict[str, Json]) -> Step:
    """A reference that leads nowhere stays as it is."""
    arguments, syntax = dict(step.arguments), Syntax(memory, guess=False)
    for name, value in step.arguments.items() if memory else ():
        with suppress(UnresolvedError):
            arguments[name] = resolve(value, memory, syntax)
    return step.model_copy(update={"arguments": arguments})
