"""Putting a trace through the repair: whole, or a step at a time with what the tools really returned."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from refraction.api.functions import refract
from refraction.catalog import Catalog
from refraction.model.calls import Call, Status, Step, worst
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import bare
from refraction.model.values import Json
from refraction.offline.linking import link, links_in
from refraction.offline.logs.conversations import Reply, Returned, returned
from refraction.offline.logs.lines import Row
from refraction.offline.logs.traces import BadRowError, Trace, catalog_of, read_trace
from refraction.offline.logs.turns import DECISION, Turn, recorded_turn
from refraction.parser import parse

_NO_TOOLS = Catalog(())


@dataclass
class Replay:
    """The steps of all turns are numbered through, in the order in which they were written."""

    trace: Trace
    catalog: Catalog
    policy: Policy
    mode: str
    """`whole`, `steps`, or `recorded` for a row of the audit log."""
    turns: list[Turn]

    @cached_property
    def status(self) -> Status:
        return worst(turn.result.status for turn in self.turns)

    @cached_property
    def written(self) -> list[Step]:
        return [step for turn in self.turns for step in turn.result.parsed]

    def numbered_turns(self) -> Iterator[tuple[int, Turn]]:
        """Each turn, with the number of its first step."""
        first = 0
        for turn in self.turns:
            yield first, turn
            first += len(turn.result.parsed)

    @cached_property
    def calls(self) -> list[tuple[int | None, Call, Turn]]:
        """The repaired calls in running order, each with its number, which an inserted call lacks."""
        return [
            (first + call.step if call.step < len(turn.result.parsed) else None, call, turn)
            for first, turn in self.numbered_turns()
            for call in turn.result.calls
        ]

    @cached_property
    def proposed(self) -> list[Step]:
        """The repaired calls, under the labels by which later turns knew their results."""
        return [
            call.model_copy(update={"label": _memory_name(call)}) if self.mode == "steps" else call
            for _, call, _ in self.calls
        ]

    @cached_property
    def unattended(self) -> list[Step]:
        """The sequence with nobody to answer: a blocked call stays as it was written."""
        return [
            call if call.runnable or number is None else self.written[number]
            for number, call, _ in self.calls
            if call.runnable or number is not None
        ]

    @cached_property
    def truth(self) -> list[Step] | None:
        if self.trace.truth is None:
            return None
        parsed = parse(self.trace.truth, self.catalog, self.policy.limits)
        if faults := [issue.message for issue in parsed.issues if issue.severity == "error"]:
            raise BadRowError(f"its ground truth cannot be read: {faults[0]}")
        return [*parsed.steps]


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
                    tool.effects,
                    tool.input.standalone,
                    tool.output and tool.output.standalone,
                ]
                for tool in catalog
            ]
            + [[repr(catalog.mappings)]]
            for name, catalog in self.catalogs.items()
        }
        return [tools, repr(self.policy), self.stepwise]

    def _turn(self, reply: Json, trace: Trace, catalog: Catalog, memory: dict[str, Json], event: int = 0) -> Turn:
        return Turn(refract(reply, catalog, memory=memory, query=trace.request or None, policy=self.policy), event)

    def _whole(self, trace: Trace, catalog: Catalog) -> Turn:
        parts = [part for event in trace.events if isinstance(event, Reply) for part in event.parts]
        turn = self._turn(parts[0] if len(parts) == 1 else parts, trace, catalog, trace.memory)
        for event in trace.events:
            if isinstance(event, Returned):
                _note(turn, event)
        for place, step in enumerate(turn.result.parsed if trace.results else ()):
            for key in (place, bare(step.label or "")):
                if key in trace.results:
                    turn.returned[place] = returned(trace.results[key], step.id)
        return turn

    def _conversation(self, trace: Trace, catalog: Catalog) -> list[Turn]:
        turns: list[Turn] = []
        memory = dict(trace.memory)
        for place, event in enumerate(trace.events):
            if isinstance(event, Reply):
                turns.append(self._turn(event.parts, trace, catalog, memory, place))
            elif isinstance(event, Returned) and turns and (call := _note(turns[-1], event)) and not event.failed:
                memory[_memory_name(call)] = event.value
        return turns

    def _sequence(self, trace: Trace, catalog: Catalog, whole: Turn) -> list[Turn]:
        """No turns unless the log has the result of every step that another reads."""
        result = whole.result
        order = [call.step for call in result.calls]
        read = {found.source for call in link(result.calls) for found in links_in(call.arguments)}
        needed = {order[source] for source in read if isinstance(source, int) and order[source] < len(result.parsed)}
        misread = any(edit.kind == "parse" and edit.grade != "safe" for edit in result.edits)
        unread = any(not step.name for step in result.parsed) or result.status == "rejected"
        if not whole.returned or not needed <= whole.returned.keys() or misread or unread:
            return []
        turns, memory = [], dict(trace.memory)
        for place, step in enumerate(result.parsed):
            turns.append(turn := self._turn([step.model_dump()], trace, catalog, memory))
            if outcome := whole.returned.get(place):
                turn.returned[0] = outcome
                if not outcome.failed:
                    memory[_memory_name(step)] = outcome.value
        return turns


def _note(turn: Turn, event: Returned) -> Call | None:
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
    return bare(step.label or "") or re.sub(r"[^\w-]", "_", step.name)
