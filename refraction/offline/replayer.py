"""Putting a trace through the repair: whole, or a step at a time with what the tools really returned."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from refraction.api.request import make_request
from refraction.api.result import run
from refraction.catalog import Catalog
from refraction.history import History, PastCall, results
from refraction.history.history import known_calls
from refraction.history.results import Returned, returned
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.calls import Step
from refraction.model.lazy import cached_property
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import bare
from refraction.model.values import Json
from refraction.offline.linking import link, links_in
from refraction.offline.logs import coding_agents
from refraction.offline.logs.catalogs import catalog_for
from refraction.offline.logs.forms.form import BadRowError
from refraction.offline.logs.judged_replies import DECISION, JudgedReply, recorded_turn
from refraction.offline.logs.lines import Row
from refraction.offline.logs.outcomes import Outcomes
from refraction.offline.logs.traces import Trace, read_trace
from refraction.offline.replay import Replay, known_as, with_values, without_rules
from refraction.planning.ordering import prerequisites
from refraction.rules.past_calls import in_log

_NO_TOOLS = Catalog(())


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
        if trace.is_transcript:
            coding_agents.adapt(trace, catalog or _NO_TOOLS, self.policy)
        catalog = catalog_for(trace, catalog, self.policy)
        if (self.stepwise or self.with_history or trace.is_joined) and trace.is_conversation:
            turns = self._conversation(trace, catalog)
            replay = Replay(trace, catalog, self.policy, "steps", [one for one in turns if one.event >= trace.counted])
            replay.earlier = [one for one in turns if one.event < trace.counted]
            return replay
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
        return bool(self.policy.checks) or any("context" in rule.reads for rule in self.policy.rules)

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
        self,
        reply: Json,
        time: float | None,
        trace: Trace,
        catalog: Catalog,
        memory: dict[str, Json],
        history: History | None = None,
    ) -> JudgedReply:
        memory = dict(memory)
        if history:
            history.output_names = frozenset(name for name in memory if memory[name] is not trace.memory.get(name))
        context = self._context(trace)
        if trace.is_transcript and context:
            context = coding_agents.context_for(Reply(reply), self.policy, context)
        request = make_request(
            reply,
            catalog,
            memory,
            self.policy,
            trace.request or None,
            messages=history,
            context=context,
            has_all_tools=False,
        )
        request.now = time
        request.past_calls = partial(in_log, request.history, request.host, time)
        result = run(request)
        request.history = request.past_calls = request.tracer = None  # or each reply would keep all that came before
        return JudgedReply(result, memory=memory)

    def _context(self, trace: Trace) -> Json:
        """Many data sets have a text by this name, which is no fault unless a rule would read it."""
        if trace.is_joined:
            return {**trace.context, **self.context} if self._reads_context else self.context or None
        if isinstance(trace.context, dict):
            return {**self.context, **trace.context}
        if trace.context is not None and self._reads_context:
            raise BadRowError("`context` must be an object of names and values")
        return self.context or None

    def _whole(self, trace: Trace, catalog: Catalog) -> JudgedReply:
        parts, answers = [], []
        for event in trace.events:
            if isinstance(event, Reply):
                parts += event.parts
            elif isinstance(event, Returned):
                answers.append(event)
        turn = self._turn(parts[0] if len(parts) == 1 else parts, trace.time, trace, catalog, trace.memory)
        if answers:
            Outcomes().give(turn, answers)
        for place, step in enumerate(turn.result.parsed if trace.results else ()):
            for key in (place, bare(step.label or "")):
                if key in trace.results:
                    turn.returned[place] = returned(trace.results[key], step.id)
        return turn

    def _conversation(self, trace: Trace, catalog: Catalog) -> list[JudgedReply]:
        history, happened = self._history(trace, catalog), trace.events
        places = [place for place, event in enumerate(happened) if isinstance(event, Reply)]
        turns, memory, made, outcomes = [], dict(trace.memory), list[PastCall](), Outcomes()
        for place, end in pairwise([*places, len(happened)]):
            reply, *following = happened[place:end]
            assert isinstance(reply, Reply)
            before = history.until(place) if history else self._known(made)
            turns.append(turn := self._turn(reply.parts, reply.time, trace, catalog, memory, before))
            turn.event = place
            for call, outcome in outcomes.give(turn, [event for event in following if isinstance(event, Returned)]):
                made.append(self._note(memory, call, outcome))
                made[-1].time = reply.time
        return turns

    def _known(self, made: list[PastCall]) -> History | None:
        return known_calls(made) if self.policy.rules or self.policy.ordering else None

    def _note(self, memory: dict[str, Json], call: Step, result: Returned) -> PastCall:
        past = PastCall(call.name, call.arguments, None, result, self.policy)
        if past.succeeded:
            memory[known_as(call)] = result.value
        else:
            memory.pop(known_as(call), None)  # a reference to this call must not read the one before it
        return past

    def _history(self, trace: Trace, catalog: Catalog) -> History | None:
        if not self.with_history:
            return None
        if len(trace.events) > (most := self.policy.limits.messages):
            raise BadRowError(f"has {len(trace.events)} messages, and limits.messages is {most}")
        # A row with only the model's side has nothing that a value could be grounded in.
        is_told = any(isinstance(event, Prompt) for event in trace.events)
        return History(trace.events, catalog, trace.events if is_told else None, policy=self.policy)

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
        turns, memory, made = [], dict(trace.memory), list[PastCall]()
        for place, step in enumerate(result.parsed):
            turns.append(turn := self._turn([step.model_dump()], trace.time, trace, catalog, memory, self._known(made)))
            call = next((call for call in turn.result.calls if call.step == 0), step)
            arguments = with_values(call, turn.memory).arguments if self.policy.rules else {}
            if outcome := whole.returned.get(place):
                turn.returned[0] = outcome
                ran = step.model_copy(update={"name": call.name, "arguments": arguments})
                made.append(self._note(memory, ran, outcome))
            else:  # a sequence need not give every result
                made.append(PastCall(call.name, arguments, None, results.known_as("done")))
            made[-1].time = trace.time
        return turns
