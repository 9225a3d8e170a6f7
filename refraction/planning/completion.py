"""Makes a repaired sequence meet its goals, keep the policy's ordering, and look up the records of its rules."""

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker import Flow, find_issues
from refraction.differ.missing_values import MissingValue
from refraction.differ.revision import Revision
from refraction.gate.decision import Fix
from refraction.gate.harm import seems_harmless, seems_risky
from refraction.gate.signals import Signal, share
from refraction.model.edits import Change, StepNumber
from refraction.model.goals import Goal
from refraction.model.questions import Question, ask_name, confirm_id
from refraction.model.references import is_label, show_reference
from refraction.model.values import Json, canonical
from refraction.optimizer.moves import Constant
from refraction.optimizer.task import Option, weigh
from refraction.planning.chains import Asked, Chain, Link, Node, Parameter, Planned, Producers, Requirement, choose
from refraction.planning.goals import differences, key_names, may_meet, steps_meeting, unmet
from refraction.planning.ordering import dependencies, prerequisites, waits, with_needs
from refraction.planning.suppliers import Suppliers
from refraction.rules.evaluation import MISSING_RECORD
from refraction.rules.review import review_issues

_BEST = 3
_MAX_NODES = 6
_MAX_SEEDS = 50
_MAX_LOOKUPS = 20
_MAX_PAID_MOVES = 3
_GAP_COST = 1
"""Of giving a goal's value to an argument that would else be asked for."""
_MOST_SUGGESTIONS = 20


class _Amendment(NamedTuple):
    """Gives a call of the goal's tool the goal's arguments."""

    place: int
    goal: Goal
    names: list[str]
    question: str


class _Hoist(NamedTuple):
    """Moves a call, and what it needs, before the step that waits for it."""

    places: list[int]
    signal: Signal
    reason: str
    question: str


def complete(revision: Revision) -> None:
    """Add the calls and moves that goals, ordering rules and records need.

    Goals come first, so that a call which a goal inserts can also be the one that a rule wants.
    """
    context = revision.context
    if None in revision.rejected:
        return
    if goals := unmet(revision.flow):
        _meet(revision, goals)
    given_up: set[str] = set()
    for turn in range(2 * len(context.policy.ordering)):
        numbers = revision.numbers
        early = (wait for wait in waits(revision.flow) if wait.after is None)
        wait = next((w for w in early if w.tool not in given_up and numbers[w.step] not in revision.rejected), None)
        if wait is None:
            break
        if not _put_before(revision, wait.tool, wait.step, (wait.tool, turn >= len(context.policy.ordering))):
            given_up.add(wait.tool)
    if context.policy.records and context.policy.insert_calls:
        _look_up(revision)


def _look_up(revision: Revision) -> None:
    """Insert the look-up of each record that a rule needs and the history lacks."""
    flow, numbers = revision.flow, revision.numbers
    faulty = {place for place, number in enumerate(numbers) if number in revision.rejected}
    faulty |= {issue.step or 0 for issue in find_issues(flow, warnings=False) if issue.severity == "error"}
    wanted: dict[str, tuple[StepNumber, Json]] = {}
    for issue in review_issues(flow, faulty):
        if issue.code == MISSING_RECORD and (lookup := issue.expected.get("lookup")):
            wanted.setdefault(canonical(lookup), (numbers[issue.step or 0], lookup))
    for purpose, (number, lookup) in islice(wanted.items(), _MAX_LOOKUPS):
        tool, place = flow.catalog.get(lookup["name"]), revision.numbers.index(number)
        if tool and not flow.policy.for_tool(tool.name).withheld:
            reason = f"a rule of {revision.flow.steps[place].name} needs its result"
            chain = _settle(revision, purpose, place, partial(_look_up_requirement, tool, lookup["arguments"], reason))
            Inserter(revision, purpose).insert(chain.calls, place)


def _look_up_requirement(tool: Tool, arguments: Json, reason: str, graph: Producers) -> list[Requirement]:
    node = graph.node(tool, (), arguments, wanted=True)
    graph.grow()
    return [Requirement(reason, [node] if node else [], [])]


def _meet(revision: Revision, goals: list[Goal]) -> None:
    """Meet the goals, by amending calls or by adding calls at the end."""
    flow = revision.flow
    end = max((place + 1 for place in range(len(flow.steps)) if not flow.is_result(place)), default=0)

    def requirements(graph: Producers) -> list[Requirement]:
        # The goals that name a tool go first, so that another goal's producer does not take their place.
        for goal in sorted(goals, key=lambda goal: goal.tool is None):
            for tool in _seeds(goal, flow):
                graph.node(tool, (), goal.arguments, wanted=goal.tool is not None)
        graph.grow()
        return [
            Requirement(f"it meets the goal {goal}", _meeting(goal, graph), list(_amendments(revision, goal)))
            for goal in goals
        ]

    chain = _settle(revision, "goals", end, requirements)
    for amendment, cost in chain.others:
        _amend(revision, amendment, cost)
    Inserter(revision, "goals").insert(chain.calls, end)


def _put_before(revision: Revision, name: str, place: int, purpose: Hashable) -> bool:
    """Move up or insert a call of a tool before a place. Returns whether that could be done."""
    flow = revision.flow
    tool, reason = flow.catalog.get(name), f"{name} must be called before {flow.steps[place].name}"
    hoists = list(_hoists(revision, name, place, reason))
    # A payment that comes too late is moved or stays. It is never made twice.
    doubles = tool and seems_risky(tool, flow.policy) and tool in flow.tools
    insertable = not doubles and not flow.policy.for_tool(name).withheld

    def requirements(graph: Producers) -> list[Requirement]:
        node = graph.node(tool, wanted=True) if tool and insertable else None
        graph.grow()
        return [Requirement(reason, [node] if node else [], hoists)]

    chain = _settle(revision, purpose, place, requirements)
    numbers = revision.numbers
    for hoist, cost in chain.others:
        revision.refusable.append(hoist.question)
        *needed, last = (
            Change("move_call", numbers[moved], (), moved, place + offset, reason=f"{name} needs it")
            for offset, moved in enumerate(hoist.places)
        )
        last.cost, last.reason = cost, hoist.reason
        revision.add(Fix([last, *needed], (hoist.signal,), hoist.question), changes=[*needed, last])
    Inserter(revision, purpose).insert(chain.calls, place)
    return bool(chain.calls or chain.others)


def _settle(
    revision: Revision, purpose: Hashable, position: int, requirements: Callable[[Producers], list[Requirement]]
) -> Chain:
    """Return the cheapest chain with no refused call in it.

    Refusing a call that a goal names first rules out the outputs that fed it, and only then the call itself.
    """
    context = revision.context
    suppliers = Suppliers(revision.flow, position)
    banned: set[Hashable] = set()
    while True:
        producers = Producers(suppliers, banned)
        chain = choose(requirements(producers), producers, context.policy, context.engine)
        refused = [call for call in chain.calls if insertion_id(purpose, call) in revision.refused]
        if not refused:
            revision.optimal &= chain.optimal
            revision.refusable += (insertion_id(purpose, call) for call in chain.calls)
            return chain
        for call in refused:
            node, links = call.node, [value for value in call.values.values() if isinstance(value, Link)]
            guesses = [(node.name, link.name) for link in links if isinstance(link.source, int | str)]
            banned.update(guesses if node.wanted and guesses else [node.name])


def _seeds(goal: Goal, flow: Flow) -> list[Tool]:
    """Return the tools whose call could meet a goal, the most harmless first."""
    if goal.tool:
        return [flow.catalog[goal.tool]]
    key = key_names(goal.key or "")[-1]
    producers = flow.catalog.index.by_output_key.get(key, ())
    tools = [tool for tool in producers if may_meet(goal, tool) and not flow.policy.for_tool(tool.name).withheld]
    tools.sort(key=lambda tool: (not seems_harmless(tool, flow.policy), len(tool.input.required)))
    return tools[:_MAX_SEEDS]


def _meeting(goal: Goal, graph: Producers) -> list[Node]:
    """Return the best few nodes that meet a goal. One that another goal needs anyway is always among them."""
    able = (node for node in graph.estimates if may_meet(goal, node.tool))
    nodes = [node for node in able if not differences(goal, node.tool, node.given, graph.flow)]
    return list(dict.fromkeys((*(node for node in nodes if node.wanted), *nodes[:_MAX_NODES])))


def _amendments(revision: Revision, goal: Goal) -> Iterator[Option]:
    """Yield the ways to meet a goal by changing a call. For a look-up, a second call is cheaper than a change."""
    flow, costs = revision.flow, revision.context.policy.costs
    goals = revision.context.goals
    settled = {(place, name) for one in goals for place in steps_meeting(one, flow)[:1] for name in one.arguments}
    options = []
    for place, tool in enumerate(flow.tools):
        number, arguments = revision.numbers[place], flow.steps[place].arguments
        if tool is None or tool.name != goal.tool or number in revision.rejected:
            continue
        names = differences(goal, tool, arguments, flow)
        question = confirm_id(("goal", number, goal.tool), canonical(goal.arguments))
        if question in revision.refused or any((place, name) in settled for name in names):
            continue
        change = costs.value + costs.insert * seems_harmless(tool, flow.policy)
        addition = weigh(costs.binding, share(Signal.GOAL_GIVES))
        cost = sum(
            _GAP_COST if _asks(revision, number, name) else change if name in arguments else addition for name in names
        )
        options.append(Option(cost, claims=(("amends", place),), move=_Amendment(place, goal, names, question)))
    yield from sorted(options, key=lambda option: option.cost)[:_BEST]


def _asks(revision: Revision, number: StepNumber, name: str) -> list[str]:
    """Return the placeholder of the open question about an argument, if there is one."""
    return [f"${ask.id}$" for ask in revision.asks if (ask.step, ask.path) == (number, (name,))]


def _amend(revision: Revision, amendment: _Amendment, cost: int) -> None:
    """Give a call a goal's arguments. It is confirmed unless it only fills gaps in the tool's one call."""
    place, goal, names, question = amendment
    flow, number = revision.flow, revision.numbers[place]
    tool, arguments = flow.catalog[goal.tool or ""], flow.steps[place].arguments
    fills = all(_asks(revision, number, name) for name in names) and flow.tools.count(tool) == 1
    changes, new = [], []
    for name in names:
        marks = _asks(revision, number, name)
        asking = (one for one in revision.changes if (one.step, one.path) == (number, (name,)) and one.after in marks)
        if (change := next(asking, None)) is None:
            change = Change("set_value" if name in arguments else "add_argument", number, (name,), arguments.get(name))
            new.append(change)
        change.after, change.reason = deepcopy(goal.arguments[name]), f"the goal {goal} gives this value"
        change.cost += cost * (name == names[-1])
        changes.append(change)
        revision.asks = [ask for ask in revision.asks if (ask.step, ask.path[:1]) != (number, (name,))]
    revision.refusable.append(question)
    revision.add(Fix(changes[::-1], (Signal.GOAL_GIVES if fills else Signal.GOAL_OVERRULES,), question), changes=new)


def _hoists(revision: Revision, name: str, place: int, reason: str) -> Iterator[Option]:
    """Yield the option of moving a later call of a tool up to a place, with the steps that it depends on."""
    flow, policy, numbers = revision.flow, revision.context.policy, revision.numbers
    later = [other for other in range(place + 1, len(flow.steps)) if flow.steps[other].name == name]
    for step in later[:1] if policy.reorder else ():
        moved = sorted(other for other in with_needs(dependencies(flow), [step]) if other >= place)
        question = confirm_id(("order", numbers[step]), name)
        if place in moved or question in revision.refused or not _keeps_wiring(flow, moved, place):
            continue
        # The rule itself settles the order of this call and those that wait for it, but of no others.
        firsts = prerequisites(policy.ordering)
        passed = [other for other in range(place, step) if other not in moved and flow.tools[other]]
        pairs = ((first, second) for first in moved for second in passed if second < first)
        unruled = [(a, b) for a, b in pairs if flow.steps[a].name not in firsts.get(flow.steps[b].name, ())]
        doubtful = numbers[step] < len(revision.written) and any(_may_interact(flow, *pair) for pair in unruled)
        doubt = "; it passes a call that it may affect" if doubtful else ""
        hoist = _Hoist(moved, Signal.PASSES_EFFECTS if doubtful else Signal.REQUIRED_ORDER, reason + doubt, question)
        yield Option(policy.costs.order * min(len(moved), _MAX_PAID_MOVES), move=hoist)


def _may_interact(flow: Flow, first: int, second: int) -> bool:
    tools = [tool for tool in (flow.tools[first], flow.tools[second]) if tool]
    policy = flow.policy
    return any(seems_risky(tool, policy) for tool in tools) or not any(seems_harmless(tool, policy) for tool in tools)


def _keeps_wiring(flow: Flow, moved: list[int], place: int) -> bool:
    """Whether every reference still reads the same step after a move. A reused label can prevent that."""
    order = [*range(place), *moved, *sorted(set(range(place, len(flow.steps))) - set(moved))]
    after = Flow([flow.steps[old] for old in order], flow.context, flow.pending)
    return all(
        [order[use.source] if isinstance(use.source, int) else use.source for use in uses]
        == [use.source for use in flow.uses[old]]
        for old, uses in zip(order, after.uses, strict=True)
    )


def insertion_id(purpose: Hashable, call: Planned) -> str:
    """Return the id that confirms an inserted call. It covers each argument's source, so it fits no other call."""
    sources = [(slot.need.name, value.name) for slot, value in call.values.items() if isinstance(value, Link)]
    return confirm_id(("insert", purpose, call.node.name), repr(sources))


class Inserter:
    """Turns planned calls into edits and questions."""

    def __init__(self, revision: Revision, purpose: Hashable) -> None:
        self.revision = revision
        self.purpose = purpose
        self._labels: dict[int | str | Node, str | None] = {}
        self._asked: dict[Hashable, Json] = {}

    def insert(self, calls: Sequence[Planned], position: int) -> None:
        revision = self.revision
        self._label(calls, position)
        self._flow, self._taken = revision.flow, {*revision.names_in_use(), *self._labels.values()}
        first = len(revision.written) + sum(change.kind == "insert_call" for change in revision.changes)
        for offset, call in enumerate(calls):
            number, node = StepNumber(first + offset), call.node
            self._asks: list[Question] = []
            arguments = deepcopy(dict(node.given))
            for slot, value in call.values.items():
                arguments[slot.need.name] = self._value(number, node, slot, value, calls)
            step = {"name": node.tool.name, "arguments": arguments, "label": self._labels[node], "id": None}
            after, reason = {"position": position + offset, "call": step}, "; ".join(dict.fromkeys(call.reasons))
            change = Change("insert_call", number, after=after, cost=call.cost, reason=reason)
            revision.add(Fix([change], (Signal.NEW_CALL,), insertion_id(self.purpose, call)))
            revision.ask(self._asks)

    def _label(self, calls: Sequence[Planned], position: int) -> None:
        """Label what is read. A plain batch of calls gets no label that it does not need."""
        flow, fresh = self.revision.flow, self.revision.fresh_labels()
        read = dict.fromkeys(v.source for call in calls for v in call.values.values() if isinstance(v, Link))
        visible = {label: place for place, label in enumerate(flow.labels[:position]) if label and is_label(label)}
        steps = sorted(source for source in read if isinstance(source, int))
        renamed = {place: next(fresh) for place in steps if visible.get(flow.labels[place] or "") != place}
        labelled = flow.policy.references is not False and (any(flow.labels) or not flow.steps or bool(steps))
        self._labels |= {place: renamed.get(place, flow.labels[place]) for place in steps}
        self._labels |= {entry: entry for entry in read if isinstance(entry, str)}
        self._labels |= {call.node: next(fresh) if labelled or call.node in read else None for call in calls}
        self.revision.add(
            Fix(self.revision.rewiring(renamed, {}, "an inserted call reads it"), (Signal.AS_WRITTEN,), "")
        )

    def _value(
        self, number: StepNumber, node: Node, slot: Parameter, value: Link | Constant | Asked, calls: Sequence[Planned]
    ) -> Json:
        if isinstance(value, Constant):
            return deepcopy(value.value)
        if isinstance(value, Link):
            return show_reference(self._labels[value.source] or "", value.keys)
        if value.topic not in self._asked:
            users = [call.node.tool.name for call in calls if value in call.values.values()]
            self._asked[value.topic] = self._ask(number, node, slot, self._id(value.topic, slot), users)
        return deepcopy(self._asked[value.topic])

    def _ask(self, number: StepNumber, node: Node, slot: Parameter, name: str, users: list[str]) -> Json:
        parameter, schema = slot.need.name, slot.need.schema
        missing = MissingValue(name, number, (parameter,), schema)
        if answer := missing.answer(self._flow, self.revision.issues):
            return answer.value
        role = f", for the {' '.join(node.role)}" if node.role else ""
        known = [value for value in (*schema.defaults, *schema.choices) if value is not None and schema.accepts(value)]
        suggested = deepcopy(list({repr(value): value for value in known}.values())[:_MOST_SUGGESTIONS])
        opening = f"What should {parameter} be in the call to {' and '.join(users)}{role}"
        self._asks.append(missing.question(opening, suggested))
        return missing.placeholder

    def _id(self, topic: Hashable, slot: Parameter) -> str:
        key, stem = (self.purpose, topic), ask_name((slot.need.name,))
        if self.revision.first is None:
            names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            name = next(name for name in names if name not in self._taken)
        else:
            name = self.revision.first.plan_ids.get(key) or f"{stem}_{zlib.crc32(ascii(key).encode()):08x}"
        self._taken.add(name)
        self.revision.plan_ids[key] = name
        return name
