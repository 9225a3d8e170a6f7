"""Finds the tries that a model made at one call, and pools their arguments.

Tries that disagree about a valid value are one call only if the later reuses the earlier's label, or swaps two roles
and passes other arguments. Two calls whose results one step reads stay apart. A try that worked is kept as it is. Where
the tries leave it open, the origin is the place that was looked up first.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker import Flow
from refraction.gate.harm import effects
from refraction.model import lexicon
from refraction.model.names import stems
from refraction.model.references import show_reference
from refraction.model.values import Json, canonical
from refraction.optimizer.feeds import Feed, clash
from refraction.optimizer.moves import Output
from refraction.optimizer.solving import solve
from refraction.optimizer.task import Decision, Option, Pair, Task
from refraction.optimizer.values import mend
from refraction.planning.needless import meanings

_OPEN_GROUPS = 8
_MAX_TRIES = 50
_MAX_VALUES = 6
_MAX_FEEDS = 12
_CLASH_FACTOR = 3
_BACKWARDS_COST = 2
"""It only breaks ties. A pair that costs more is a clash of roles."""


class Passed(NamedTuple):
    """One argument of a try."""

    name: str
    """As it was written."""
    value: Json
    meaning: str
    credible: bool
    """Whether it could be what was meant. A value that is plainly wrong tells two calls apart no more than a gap."""
    output: Output | None = None
    """What it reads, if it is a whole reference."""


class Try(NamedTuple):
    step: int
    tool: Tool
    arguments: dict[str, Passed]
    """By the parameter that each is for."""
    failed: bool


@dataclass(slots=True)
class Group:
    """Tries at one call."""

    tries: list[Try]
    doubts: list[str] = field(default_factory=list)

    @property
    def survivor(self) -> Try:
        """The try that worked, or else the last."""
        return next((attempt for attempt in self.tries if not attempt.failed), self.tries[-1])


class Pool(NamedTuple):
    arguments: dict[str, Passed]
    cost: int
    doubts: list[str]
    optimal: bool


def read_try(flow: Flow, index: int, tool: Tool, renamed: Mapping[str, str], *, failed: bool) -> Try:
    """Read a step as a try at a call. `renamed` gives the parameter for each misnamed argument."""
    written, meant = flow.steps[index].arguments, meanings(flow, index, {})
    arguments = {}
    for name, value in written.items():
        parameter, uses = renamed.get(name, name), [use for use in flow.uses[index] if use.path[0] == name]
        mended = mend(value, tool.input.at((parameter,)), flow.deferred)
        readable = all(
            use.source is not None and flow.shape(use.source).types_at(use.reference.keys) is not None for use in uses
        )
        credible = readable and not mended.holes and (parameter in tool.input.properties or bool(tool.input.extras))
        whole = uses[0] if uses and uses[0].whole and len(uses[0].path) == 1 and readable else None
        output = Output(whole.source, whole.reference.keys) if whole and whole.source is not None else None
        arguments[parameter] = Passed(name, value, meant[name] if uses else canonical(mended.value), credible, output)
    read = [name for name, passed in arguments.items() if passed.output][:_MAX_FEEDS] if failed else []
    for first, second in combinations(read, 2):
        if _opposed(first, second) and arguments[first].output == arguments[second].output:  # from here to here
            arguments |= {name: arguments[name]._replace(credible=False) for name in (first, second)}
    return Try(index, tool, arguments, failed)


def groups(flow: Flow, tries: Mapping[int, Try]) -> Iterator[Group]:
    """Group the tries by call.

    Two join only if nothing with effects is between them, and nothing has read the first.
    """
    read_by = {step: {use.step for use in uses} for step, uses in flow.readers.items() if isinstance(step, int)}
    first_reader = {step: min(steps) for step, steps in read_by.items()}
    found: list[Group] = []
    waiting: dict[Tool, list[Group]] = {}
    visible: dict[str | None, int] = {}
    for index, label in enumerate(flow.labels):
        attempt = tries.get(index)
        tool = attempt.tool if attempt else flow.tools[index]
        if not flow.is_result(index) and not (tool and effects(tool, flow.policy) == "read_only"):
            waiting.clear()
        elif attempt:
            own = waiting.setdefault(attempt.tool, [])
            own[:] = [
                group
                for group in own[-_OPEN_GROUPS:]
                if len(group.tries) < _MAX_TRIES
                and (not group.survivor.failed or _is_open(flow, group, index, first_reader, visible))
            ]
            # A call that reads two results takes them for two things, as an origin and a destination are.
            mine = read_by.get(index, set())
            joinable = [
                group for group in own if all(mine.isdisjoint(read_by.get(one.step, ())) for one in group.tries)
            ]
            fitting = [(group, doubts) for group in joinable if (doubts := _doubts(flow, group, attempt)) is not None]
            if fitting:
                group, doubts = min(reversed(fitting), key=lambda entry: len(entry[1]))
                rivals = sum(len(others) == len(doubts) for _, others in fitting) > 1
                read_too = bool(mine) and any(one.step in read_by for one in group.tries)
                group.tries.append(attempt)
                group.doubts += [*doubts, *["a try fits another call too"] * rivals]
                group.doubts += ["the results of two tries are read"] * read_too
            else:
                own.append(Group([attempt]))
                found.append(own[-1])
        visible[label] = index
    return (group for group in found if len(group.tries) > 1)


def look_alike(first: Try, second: Try) -> bool:
    """Whether nothing that two calls say tells them apart."""
    return first.tool is second.tool and not _conflicts(first, second)


def pool(group: Group, flow: Flow) -> Pool:
    """Choose one value for each parameter: what most tries say, so long as each role keeps to one producer."""
    survivor, costs = group.survivor, flow.policy.costs
    if not survivor.failed:
        return Pool(survivor.arguments, 0, _losses(group, survivor.arguments), optimal=True)
    names = [name for name in survivor.tool.input.properties if any(name in one.arguments for one in group.tries)]
    task = Task([Decision(("pool", name), _options(group, name, flow)) for name in names])
    fed = [(name, options) for name, (_, options) in zip(names, task.decisions, strict=True) if options[0].move.output]
    for (first, firsts), (second, seconds) in combinations(fed[:_MAX_FEEDS], 2):
        for one, other in product(firsts, seconds):
            if (output := one.move.output) and (other_output := other.move.output):
                weight = _CLASH_FACTOR * costs.role * clash(Feed(first, output), Feed(second, other_output))
                weight = weight or _BACKWARDS_COST * _is_backwards(first, second, output, other_output)
                if weight:
                    task.pairs.append(Pair(one, other, weight))
    solution = solve(task, flow.policy, flow.context.engine)
    arguments = survivor.arguments | {name: option.move for name, option in zip(names, solution.chosen, strict=True)}
    chosen = set(solution.chosen)
    clashes = any(cost > _BACKWARDS_COST and one in chosen and other in chosen for one, other, cost in task.pairs)
    ends = combinations(list(arguments.items())[:_MAX_FEEDS], 2)
    clashes |= any(one.meaning == other.meaning and _opposed(first, second) for (first, one), (second, other) in ends)
    doubts = [*_losses(group, arguments), *["the roles of its arguments clash"] * clashes]
    return Pool(arguments, sum(task.costs_of(solution.chosen)), doubts, solution.optimal)


def _options(group: Group, name: str, flow: Flow) -> list[Option]:
    said = [attempt.arguments[name] for attempt in reversed(group.tries) if name in attempt.arguments]
    credible = [passed for passed in said if passed.credible]
    values = list({passed.output or passed.meaning: passed for passed in reversed(credible or said)}.values())
    values.sort(key=lambda passed: [other.meaning for other in said].index(passed.meaning))
    values = values[:_MAX_VALUES]
    values += _rewirings(group, name, values, flow)
    return [
        Option(
            flow.policy.costs.value * sum(other.meaning != passed.meaning for other in credible) + (rank > 0),
            passed.meaning,
            move=passed,
        )
        for rank, passed in enumerate(values)
    ]


def _rewirings(group: Group, name: str, values: Sequence[Passed], flow: Flow) -> list[Passed]:
    """Offer the same key from the producer of the opposite role, which mends a try that swapped the two."""
    own = values[0].output
    others = {
        passed.output.source: None
        for attempt in group.tries
        for other, passed in attempt.arguments.items()
        if passed.output and _opposed(name, other)
    }
    if own is None:
        return []
    found = []
    for source in list(others)[:_MAX_VALUES]:
        assert isinstance(source, int | str)
        output, label = Output(source, own.keys), source if isinstance(source, str) else flow.labels[source]
        is_new = all(output != passed.output for passed in values)
        if label and is_new and flow.shape(source).types_at(own.keys) is not None:
            found.append(Passed(name, show_reference(label, own.keys), repr(output), credible=True, output=output))
    return found


def _is_backwards(first: str, second: str, one: Output, other: Output) -> bool:
    """Whether the origin would be looked up after the destination. It only breaks ties."""
    steps = one.source, other.source
    return _opposed(first, second) and isinstance(steps[0], int) and isinstance(steps[1], int) and steps[0] > steps[1]


def _losses(group: Group, arguments: Mapping[str, Passed]) -> list[str]:
    """Name what a try said that the pooled call does not. A wrong value is no loss if a right one replaces it."""
    lost = (
        name
        for attempt in group.tries
        for name, passed in attempt.arguments.items()
        if passed.value is not None
        and (name not in arguments or (passed.credible and passed.meaning != arguments[name].meaning))
    )
    return [f"a try's value for {name} is given up" for name in dict.fromkeys(lost)]


def _is_open(
    flow: Flow, group: Group, index: int, first_reader: Mapping[int, int], visible: Mapping[str | None, int]
) -> bool:
    """Whether the call could as well be made here: nothing has read it, and its references still mean the same."""
    uses = (use for attempt in group.tries for use in flow.uses[attempt.step] if use.source is not None)
    return all(first_reader.get(attempt.step, index + 1) > index for attempt in group.tries) and all(
        visible.get(use.reference.label, use.reference.label) == use.source for use in uses
    )


def _doubts(flow: Flow, group: Group, attempt: Try) -> list[str] | None:
    """Return what speaks against a try belonging to a group, or None if it surely is another call."""
    survivor = group.survivor
    if not survivor.failed:
        adds = any(passed.credible and name not in survivor.arguments for name, passed in attempt.arguments.items())
        # After a call has worked, another value for it is another call, however badly that value is written.
        departs = any(
            name in survivor.arguments and passed.meaning != survivor.arguments[name].meaning and _is_literal(passed)
            for name, passed in attempt.arguments.items()
        )
        return [] if attempt.failed and not (adds or departs or _conflicts(survivor, attempt)) else None
    conflicts = {name for other in group.tries for name in _conflicts(other, attempt)}
    if not conflicts:
        return []
    label = flow.labels[attempt.step]
    overwrites = label is not None and label == flow.labels[survivor.step]
    # The way out and the way back are written alike. A retry changes which arguments it passes.
    swapped = attempt.arguments.keys() != survivor.arguments.keys() and all(
        any(_is_swap(name, other, attempt) for other in group.tries) for name in conflicts
    )
    return [f"the tries disagree about {', '.join(sorted(conflicts))}"] if overwrites or swapped else None


def _is_literal(passed: Passed) -> bool:
    return passed.value not in (None, "") and "$" not in canonical(passed.value)


def _is_swap(name: str, first: Try, second: Try) -> bool:
    """Whether one try gives a parameter what the other gives its opposite."""
    return any(
        name in one.arguments and _opposed(name, opposite) and passed.meaning == one.arguments[name].meaning
        for one, other in ((first, second), (second, first))
        for opposite, passed in other.arguments.items()
    )


def _conflicts(first: Try, second: Try) -> list[str]:
    pairs = ((name, one, second.arguments.get(name)) for name, one in first.arguments.items())
    return [
        name for name, one, other in pairs if other and one.credible and other.credible and one.meaning != other.meaning
    ]


def _opposed(first: str, second: str) -> bool:
    return lexicon.opposed(stems(first), stems(second))
