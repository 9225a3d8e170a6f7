"""Judges a logged trace: as one sequence, or reply by reply with what the tools really returned."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter

from refraction.api.request import make_request
from refraction.api.result import run
from refraction.catalog import Catalog
from refraction.catalog.cache import CachedLoader
from refraction.catalog.changes import with_changes
from refraction.catalog.formats.specs import PARAMETER_KEYS
from refraction.errors import CatalogError
from refraction.history import History, PastCall
from refraction.history.calls import Returned, answer, known_as, returned
from refraction.history.history import Event, known_calls
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt, Text, ToolCall, ToolChange
from refraction.messages.fields import as_object, objects, text_at, with_field
from refraction.model.calls import Call, Step
from refraction.model.expressions import UnevaluableError
from refraction.model.lazy import cached_property
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import bare
from refraction.model.rules import Rule
from refraction.model.values import Json
from refraction.offline.jobs import LogJob, Tally
from refraction.offline.keyed_calls import KeyedCall, KeyedCalls
from refraction.offline.logs.forms.form import BadRowError, decoded
from refraction.offline.logs.rows import LogRow
from refraction.offline.logs.traces import Trace, read_trace
from refraction.offline.metrics import link_calls, references_in
from refraction.offline.replay import (
    DECISION,
    JudgedReply,
    Replay,
    memory_name_of,
    recorded_reply,
    with_values,
    without_rules,
)
from refraction.planning.ordering import prerequisites
from refraction.rules.limits import counts, in_log, key_of
from refraction.serving.hook.agents import AGENTS, MCP_PREFIX, HookEvent, context_of

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_NO_TOOLS = Catalog(())
_KEYED = "keyed calls"


@dataclass(frozen=True)
class Replayer:
    """Turns a log's row into a `Replay`. A row that belongs to none of the `catalogs` must bring its own `tools`."""

    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    policy: Policy = DEFAULT_POLICY
    stepwise: bool = False
    with_history: bool = False
    """Whether each step is judged with what came before it, for grounding and the policy's rules."""
    context: Mapping[str, Json] = field(default_factory=dict)
    keyed_calls: KeyedCalls = field(default_factory=KeyedCalls)
    """The calls of the whole log, for limits with `per`. `KeyedCallSearch` finds them."""

    def __post_init__(self) -> None:
        """Check the policy now, so that its faults are not reported for each row. Raises `OptionError`."""
        prerequisites(self.policy.ordering)
        for catalog in self.catalogs.values():
            make_request([], catalog, None, self.policy)

    def __call__(self, row: LogRow) -> Replay | None:
        """Judge a row. Returns None for a row of the audit log that is no decision. Raises `BadRowError`."""
        trace = read_trace(row)
        catalog = self.catalogs.get(row.catalog)
        if trace.decision is not None:
            turns = [recorded_reply(trace.decision)] if trace.decision["kind"] == DECISION else None
            return Replay(trace, catalog or _NO_TOOLS, self.policy, "recorded", turns) if turns else None
        if trace.is_transcript:
            _as_hook_sees(trace, catalog or _NO_TOOLS, self.policy)
        catalog = _catalog_for(trace, catalog, self.policy)
        if (self.stepwise or self.with_history or trace.is_joined) and trace.is_conversation:
            turns = self._judge_conversation(trace, catalog)
            replay = Replay(trace, catalog, self.policy, "steps", [one for one in turns if one.event >= trace.counted])
            replay.earlier = [one for one in turns if one.event < trace.counted]
            return replay
        has_rules = bool(self.policy.rules)
        whole = self.ruleless._judge_whole(trace, catalog)
        if (self.stepwise or has_rules) and (turns := self._judge_steps(trace, catalog, whole)):
            return Replay(trace, catalog, self.policy, "steps", turns)
        return Replay(trace, catalog, self.policy, "whole", [self._judge_whole(trace, catalog) if has_rules else whole])

    @cached_property
    def ruleless(self) -> "Replayer":
        return replace(self, policy=without_rules(self.policy)) if self.policy.rules else self

    @cached_property
    def _reads_context(self) -> bool:
        return bool(self.policy.checks) or any("context" in rule.reads for rule in self.policy.rules)

    def identity(self) -> Json:
        """Everything that decides its results, as data."""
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

    def _judge_reply(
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
        context = self.context_for(trace)
        if trace.is_transcript and context:
            context = _hook_context(Reply(reply), self.policy, context)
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
        request.past_calls = partial(self._past_calls, trace, request.history, request.host, time)
        result = run(request)
        request.history = request.past_calls = request._tracer = None  # or each reply would keep all that came before
        return JudgedReply(result, memory=memory, time=time)

    def _past_calls(
        self, trace: Trace, history: History | None, context: Json, now: float | None, rule: Rule, key: str | None
    ) -> Sequence[PastCall]:
        """The calls that a limit reads: those of this trace, and with `per` those of the others too."""
        own = in_log(history, context, now, rule, key)
        if not (others := [*self.keyed_calls.before(trace, now, rule, key)]):
            return own
        calls = [*others, *own]
        return calls if any(call.time is None for call in calls) else sorted(calls, key=attrgetter("time"))

    def context_for(self, trace: Trace) -> Json:
        """What rules read as `context` in this trace.

        Many data sets have a text under that key, which is an error only if a rule would read it.
        """
        if trace.is_joined:
            return {**trace.context, **self.context} if self._reads_context else self.context or None
        if isinstance(trace.context, dict):
            return {**self.context, **trace.context}
        if trace.context is not None and self._reads_context:
            raise BadRowError("`context` must be an object of names and values")
        return self.context or None

    def _judge_whole(self, trace: Trace, catalog: Catalog) -> JudgedReply:
        parts, answers = [], []
        for event in trace.events:
            if isinstance(event, Reply):
                parts += event.parts
            elif isinstance(event, Returned):
                answers.append(event)
        turn = self._judge_reply(parts[0] if len(parts) == 1 else parts, trace.time, trace, catalog, trace.memory)
        if answers:
            _ResultMatcher().give(turn, answers)
        for place, step in enumerate(turn.result.parsed if trace.results else ()):
            for key in (place, bare(step.label or "")):
                if key in trace.results:
                    turn.returned[place] = returned(trace.results[key], step.id)
        return turn

    def _judge_conversation(self, trace: Trace, catalog: Catalog) -> list[JudgedReply]:
        history, happened = self._history(trace, catalog), trace.events
        places = [place for place, event in enumerate(happened) if isinstance(event, Reply)]
        turns, memory, made, outcomes = [], dict(trace.memory), list[PastCall](), _ResultMatcher()
        for place, end in pairwise([*places, len(happened)]):
            reply, *following = happened[place:end]
            assert isinstance(reply, Reply)
            before = history.until(place) if history else self._known(made)
            turns.append(turn := self._judge_reply(reply.parts, reply.time, trace, catalog, memory, before))
            turn.event = place
            for call, outcome in outcomes.give(turn, [event for event in following if isinstance(event, Returned)]):
                made.append(self._remember(memory, call, outcome))
                made[-1].time = reply.time
        return turns

    def _known(self, made: list[PastCall]) -> History | None:
        return known_calls(made) if self.policy.rules or self.policy.ordering else None

    def _remember(self, memory: dict[str, Json], call: Step, result: Returned) -> PastCall:
        past = PastCall(call.name, call.arguments, None, result, self.policy)
        if past.succeeded:
            memory[memory_name_of(call)] = result.value
        else:
            memory.pop(memory_name_of(call), None)  # a reference to this call must not read the one before it
        return past

    def _history(self, trace: Trace, catalog: Catalog) -> History | None:
        if not self.with_history:
            return None
        if len(trace.events) > (most := self.policy.limits.messages):
            raise BadRowError(f"has {len(trace.events)} messages, and limits.messages is {most}")
        # A row with only the model's side has nothing that a value could be grounded in.
        has_prompt = any(isinstance(event, Prompt) for event in trace.events)
        return History(trace.events, catalog, trace.events if has_prompt else None, policy=self.policy)

    def _judge_steps(self, trace: Trace, catalog: Catalog, whole: JudgedReply) -> list[JudgedReply]:
        """Judge a plan step by step. Returns no turns unless the log has each result that another step reads."""
        result = whole.result
        order = [call.step for call in result.calls]
        read = {found.source for call in link_calls(result.calls) for found in references_in(call.arguments)}
        needed = {order[source] for source in read if isinstance(source, int) and order[source] < len(result.parsed)}
        misread = any(edit.kind == "parse" and edit.grade != "safe" for edit in result.edits)
        unread = any(not step.name for step in result.parsed) or result.status == "rejected"
        if not whole.returned or not needed <= whole.returned.keys() or misread or unread:
            return []
        turns, memory, made = [], dict(trace.memory), list[PastCall]()
        for place, step in enumerate(result.parsed):
            turns.append(
                turn := self._judge_reply([step.model_dump()], trace.time, trace, catalog, memory, self._known(made))
            )
            call = next((call for call in turn.result.calls if call.step == 0), step)
            arguments = with_values(call, turn.memory).arguments if self.policy.rules else {}
            if outcome := whole.returned.get(place):
                turn.returned[0] = outcome
                ran = step.model_copy(update={"name": call.name, "arguments": arguments})
                made.append(self._remember(memory, ran, outcome))
            else:  # a sequence need not give every result
                made.append(PastCall(call.name, arguments, None, known_as("done")))
            made[-1].time = trace.time
        return turns


@dataclass(frozen=True)
class KeyedCallSearch(LogJob):
    """The first pass over a log, if the policy has a limit with `per`. It collects the calls that such limits count."""

    replayer: Replayer

    @property
    def room(self) -> Mapping[str, int]:
        return {_KEYED: sys.maxsize}

    def identity(self) -> Json:
        return self.replayer.identity()

    def add(self, row: LogRow, tally: Tally) -> None:
        replay, policy = self._reader(row), self.replayer.policy
        if replay is None or replay.mode == "recorded":
            return
        trace, limits = replay.trace, [rule for rule in policy.rules if rule.per]
        context = self.replayer.context_for(trace) or {}
        for number, call, turn in replay.calls:
            result = turn.returned.get(call.step)
            rules = [rule for rule in limits if counts(rule, call.name)]
            if not rules or number is None or not (result or call.runnable):
                continue
            past = PastCall(call.name, with_values(call, turn.memory).arguments, call.id, result, policy)
            if result and not any(rule.reads_results for rule in rules):  # a whole log's results would fill the memory
                past = PastCall(past.tool, past.args, past.id, known_as(past.outcome))
            past.time = turn.time
            for per, rule in {str(rule.per): rule for rule in rules}.items():
                with suppress(UnevaluableError):  # a call without a key is nobody's
                    key = str(key_of(rule, past.args, context))
                    tally.keep(_KEYED, KeyedCall(per, key, trace.file, trace.line, trace.id, past))

    def replayer_with(self, tally: Tally, files: Sequence[str]) -> Replayer:
        """The replayer for the second pass."""
        return replace(self.replayer, keyed_calls=KeyedCalls(tally.samples[_KEYED], files))

    @cached_property
    def _reader(self) -> Replayer:
        return replace(self.replayer.ruleless, stepwise=True, with_history=False)


class _ResultMatcher:
    """Matches results to calls. Give it the replies of one trace in their order."""

    def __init__(self) -> None:
        self._unanswered: dict[str | None, tuple[JudgedReply, Call]] = {}

    def give(self, turn: JudgedReply, results: list[Returned]) -> list[tuple[Call, Returned]]:
        """Note the results that follow a reply. Returns each that has a call, with that call, in their order."""
        written, owners, left = turn.result.parsed, dict[Returned, tuple[JudgedReply, Call]](), results
        calls = {call.step: call for call in turn.result.calls if call.step < len(written)}
        for names in (written, calls):  # behind a guard, a result has the name of the repaired call
            waiting = {step: PastCall(names[step].name, None, calls[step].id) for step in sorted(calls)}
            left = answer([*waiting.values()], left) if left else left
            owners |= {one.returned: (turn, calls.pop(step)) for step, one in waiting.items() if one.returned}
        owners |= {late: self._unanswered.pop(late.id) for late in left if late.id in self._unanswered}
        self._unanswered |= {call.id: (turn, call) for call in calls.values() if call.id}
        answered = [(*owners[result], result) for result in results if result in owners]
        for its_turn, call, result in answered:
            its_turn.returned[call.step] = result
        return [(call, result) for _, call, result in answered]


# The tools that a trace is judged by


def _catalog_for(trace: Trace, given: Catalog | None, policy: Policy) -> Catalog:
    """The `given` catalog, or else the trace's own. Raises `BadRowError`.

    Many tracing libraries record no schemas, and no catalog has a coding agent's own tools. Such a tool is taken to
    exist and to accept any arguments, so that the policy still applies, and is noted in `trace.unchecked`.
    """
    if trace.is_transcript or (trace.is_joined and given is None and not trace.tools):
        return _catalog_from_calls(trace, given or Catalog(()), policy)
    if given is None and trace.tools is None:
        raise BadRowError("has no `tools`, and no catalog was given")
    if given is None and trace.is_joined:
        trace.tools, trace.unchecked = _with_schemas(trace)
    catalog = catalog_of(trace.tools) if given is None else given
    if changes := [event for event in trace.events if type(event) is ToolChange]:
        # A row is judged by one catalog, so a tool that was taken away later stays in it.
        return with_changes(catalog, [ToolChange(change.defined) for change in changes])
    return catalog


def catalog_of(tools: Json) -> Catalog:
    """Load a row's tools, from the cache if an earlier row had the same. Raises `BadRowError`."""
    try:
        return _load(tools)
    except (CatalogError, ValueError) as error:
        raise BadRowError(f"its `tools` cannot be read: {error}") from None


@CachedLoader
def _load(tools: Json) -> Catalog:
    specs = json.loads(tools) if isinstance(tools, str) else tools
    specs = [specs] if isinstance(specs, dict) else specs
    # To the loader, a string is a path, and a log must not make it open files.
    if not isinstance(specs, list) or not all(isinstance(spec, dict) for spec in specs):
        raise CatalogError("expected a list of objects")
    return Catalog.load(specs)


def _called(trace: Trace) -> dict[str, list[str]]:
    """Each tool that is called, with the arguments that all its calls have."""
    called: dict[str, list[str]] = {}
    for reply in (event for event in trace.events if type(event) is Reply):
        for call in reply.events:
            if type(call) is ToolCall and call.name and isinstance(call.name, str):
                given = as_object(decoded(call.arguments))
                called[call.name] = [name for name in called.get(call.name, given) if name in given]
    return called


def _with_schemas(trace: Trace) -> tuple[Json, list[str]]:
    """Let the tools that were recorded without a schema, as OpenTelemetry allows, take any arguments.

    Returns all the specs, and the names of those such tools that are called.
    """
    specs = decoded(trace.tools)
    bare = [
        spec
        for spec in objects(specs)
        if spec.get("type") == "function" and text_at(spec, "name") and not any(map(spec.get, PARAMETER_KEYS))
    ]
    if not bare:
        return trace.tools, []
    opened = [spec | {"parameters": _ANY_ARGUMENTS} if spec in bare else spec for spec in specs]
    return opened, sorted(_called(trace).keys() & {spec["name"] for spec in bare})


def _catalog_from_calls(trace: Trace, given: Catalog, policy: Policy) -> Catalog:
    called = _called(trace)
    trace.unchecked = sorted(name for name in called if name not in given)
    # An argument that every call has is not known to be optional, so no repair may drop it.
    specs = [{"name": name, "parameters": _ANY_ARGUMENTS | {"required": called[name]}} for name in trace.unchecked]
    specs += [
        {"name": name, "parameters": _ANY_ARGUMENTS}
        for name in sorted(_named_in(policy))
        if name not in called and name not in given
    ]
    return Catalog([*given, *(catalog_of(specs) if specs else ())], given.mappings)


def _named_in(policy: Policy) -> set[str]:
    """The tools that the policy names. They are taken to exist, though this trace may not call them."""
    names = {name for rule in policy.rules for name in rule.tools.exact}
    for record in policy.records.values():
        names |= {record.lookup, *record.updated_by.exact, *record.listed_by.exact}
    return names.union(policy.tools, *policy.ordering)


# A coding agent's transcript is judged as the hook would have judged its calls


def _as_hook_sees(trace: Trace, given: Catalog, policy: Policy) -> None:
    """Rename each call to an MCP tool to the catalog's name for it, which lacks the server's prefix.

    If a rule reads the files that a call names, each call also becomes a reply of its own, to have its own context.
    """
    reads_files = any("files" in rule.words for rule in policy.rules)
    events: list[Event] = []
    counted = 0
    for place, event in enumerate(trace.events):
        if type(event) is Reply:
            reply = _renamed(event, given)
            events += _one_by_one(reply) if reads_files else [reply]
        else:
            events.append(event)
        counted = len(events) if place < trace.counted else counted
    trace.events, trace.counted = events, counted


def _hook_context(reply: Reply, policy: Policy, known: dict[str, Json]) -> dict[str, Json]:
    """Add to the `known` context what the hook would. Without a working folder, no file can be placed."""
    call = next((one for one in reply.events if type(one) is ToolCall), None)
    if call is None or known.get("agent") not in AGENTS or not (cwd := known.get("cwd") or known.get("project")):
        return known
    fields = {"cwd": cwd, "tool_name": call.name, "tool_input": PastCall(call.name, call.arguments).written}
    return context_of(HookEvent(AGENTS[known["agent"]], fields), policy, {"project": cwd} | known)


def _renamed(reply: Reply, given: Catalog) -> Reply:
    parts = reply.parts
    for call in reply.events:
        if type(call) is not ToolCall or not isinstance(call.name, str) or call.name in given:
            continue
        if (bare := MCP_PREFIX.sub("", call.name, 1)) in given:
            parts = with_field(parts, (*call.path, *call.form.name), bare)
    return reply if parts is reply.parts else _at(reply.time, parts)


def _one_by_one(reply: Reply) -> Iterator[Reply]:
    calls = [one.node for one in reply.events if type(one) is ToolCall]
    if len(calls) < 2:
        yield reply
        return
    said = [{"role": "assistant", "content": one.text} for one in reply.events if type(one) is Text]
    for place, call in enumerate(calls):
        yield _at(reply.time, [*(() if place else said), call])


def _at(time: float | None, parts: list[Json]) -> Reply:
    reply = Reply(parts)
    reply.time = time
    return reply
