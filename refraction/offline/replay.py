"""Putting a trace through the repair: whole, or a step at a time with what the tools really returned."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from refraction.api.functions import refract
from refraction.catalog import Catalog
from refraction.conversation.events import Reply
from refraction.conversation.results import Returned, returned
from refraction.errors import UnresolvedError
from refraction.model.calls import Call, Status, Step, worst
from refraction.model.memory import resolve
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import Syntax, bare
from refraction.model.values import Json
from refraction.offline.linking import link, links_in
from refraction.offline.logs.judged_replies import DECISION, JudgedReply, recorded_turn
from refraction.offline.logs.lines import Row
from refraction.offline.logs.traces import BadRowError, Trace, catalog_of, read_trace
from refraction.parser import parse
from refraction.runtime.conversations import memory_name

_NO_TOOLS = Catalog(())


@dataclass
class Replay:
    """The steps of all turns are numbered through, in the order in which they were written."""

    trace: Trace
    catalog: Catalog
    policy: Policy
    mode: str
    """`whole`, `steps`, or `recorded` for a row of the audit log."""
    turns: list[JudgedReply]

    @cached_property
    def status(self) -> Status:
        return worst(turn.result.status for turn in self.turns)

    @cached_property
    def written(self) -> list[Step]:
        return [step for turn in self.turns for step in turn.result.parsed]

    def numbered_turns(self) -> Iterator[tuple[int, JudgedReply]]:
        """Each turn, with the number of its first step."""
        first = 0
        for turn in self.turns:
            yield first, turn
            first += len(turn.result.parsed)

    @cached_property
    def calls(self) -> list[tuple[int | None, Call, JudgedReply]]:
        """The repaired calls in running order, each with its number, which an inserted call lacks."""
        return [
            (first + call.step if call.step < len(turn.result.parsed) else None, call, turn)
            for first, turn in self.numbered_turns()
            for call in turn.result.calls
        ]

    @cached_property
    def passes_values(self) -> bool:
        """In a conversation with no labels, the model copies a result's value where a plan would refer to it."""
        return self.trace.is_conversation and not any(step.label for step in self.written)

    @cached_property
    def proposed(self) -> list[Step]:
        """The repaired calls, with references only if the model writes such itself."""
        return [_with_values(call, turn.memory) if self.passes_values else call for _, call, turn in self.calls]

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
            steps.append(step := _with_values(step, memory))
            for made, value in outcomes if step.label else ():
                if (made.name, made.arguments) == (step.name, step.arguments):
                    memory[_memory_name(step)] = value
        return steps

    @cached_property
    def true_plan(self) -> list[Step] | None:
        """The ground truth as it was given. Raises `BadRowError`."""
        if (given := self.trace.truth) is None:
            return None
        parsed = parse(given, self.catalog, self.policy.limits)
        if faults := [issue.message for issue in parsed.issues if issue.severity == "error"]:
            raise BadRowError(f"its ground truth cannot be read: {faults[0]}")
        if not parsed.steps and isinstance(given, str) and given.strip() not in ("", "[]"):
            raise BadRowError("its ground truth is text with no call in it; where no call is right, write []")
        return [*parsed.steps]


class _Known:
    """What the calls so far have left, as a guard would know it."""

    def __init__(self, trace: Trace) -> None:
        self.memory = dict(trace.memory)
        self.called: Counter[str] = Counter()

    def note(self, call: Step, outcome: Returned) -> None:
        if outcome.failed:
            self.called[call.name] -= 1
            self.memory.pop(_memory_name(call), None)  # a reference to this call must not read the one before it
        else:
            self.memory[_memory_name(call)] = outcome.value


@dataclass(frozen=True)
class Replayer:
    """A row that belongs to none of the `catalogs` must bring its own `tools`."""

    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    policy: Policy = DEFAULT_POLICY
    stepwise: bool = False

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
        if self.stepwise and trace.is_conversation:
            return Replay(trace, catalog, self.policy, "steps", self._conversation(trace, catalog))
        whole = self._whole(trace, catalog)
        if self.stepwise and (turns := self._sequence(trace, catalog, whole)):
            return Replay(trace, catalog, self.policy, "steps", turns)
        return Replay(trace, catalog, self.policy, "whole", [whole])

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
        return [tools, repr(self.policy), self.stepwise]

    def _turn(self, reply: Json, trace: Trace, catalog: Catalog, known: _Known, event: int = 0) -> JudgedReply:
        memory, called = dict(known.memory), list(+known.called)
        result = refract(reply, catalog, memory=memory, called=called, query=trace.request or None, policy=self.policy)
        # A log need not hold every result, so a call counts as made until one says that it failed.
        known.called.update(call.name for call in result.calls if call.step < len(result.parsed))
        return JudgedReply(result, event, memory)

    def _whole(self, trace: Trace, catalog: Catalog) -> JudgedReply:
        parts = [part for event in trace.events if isinstance(event, Reply) for part in event.parts]
        turn = self._turn(parts[0] if len(parts) == 1 else parts, trace, catalog, _Known(trace))
        for event in trace.events:
            if isinstance(event, Returned):
                _note(turn, event)
        for place, step in enumerate(turn.result.parsed if trace.results else ()):
            for key in (place, bare(step.label or "")):
                if key in trace.results:
                    turn.returned[place] = returned(trace.results[key], step.id)
        return turn

    def _conversation(self, trace: Trace, catalog: Catalog) -> list[JudgedReply]:
        turns: list[JudgedReply] = []
        known = _Known(trace)
        for place, event in enumerate(trace.events):
            if isinstance(event, Reply):
                turns.append(self._turn(event.parts, trace, catalog, known, place))
            elif isinstance(event, Returned) and turns and (call := _note(turns[-1], event)):
                known.note(call, event)
        return turns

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
        turns, known = [], _Known(trace)
        for place, step in enumerate(result.parsed):
            turns.append(turn := self._turn([step.model_dump()], trace, catalog, known))
            if outcome := whole.returned.get(place):
                turn.returned[0] = outcome
                tool = next((call.name for call in turn.result.calls if call.step == 0), step.name)
                known.note(step.model_copy(update={"name": tool}), outcome)
        return turns


def _note(turn: JudgedReply, event: Returned) -> Call | None:
    """Give a result to its call: by id, or else to the first of that tool that has none."""
    written = turn.result.parsed
    for call in turn.result.calls:
        if call.step < len(written) and call.step not in turn.returned:
            same_tool = event.tool in (None, call.name, written[call.step].name)
            if call.id == event.id if call.id and event.id else same_tool:
                turn.returned[call.step] = event
                return call
    return None


def _memory_name(step: Step) -> str:
    return bare(step.label or "") or memory_name(step.name)


def _with_values(step: Step, memory: dict[str, Json]) -> Step:
    """A reference that leads nowhere stays as it is."""
    arguments, syntax = dict(step.arguments), Syntax(memory, guess=False)
    for name, value in step.arguments.items() if memory else ():
        with suppress(UnresolvedError):
            arguments[name] = resolve(value, memory, syntax)
    return step.model_copy(update={"arguments": arguments})
