"""The read-only steps that a plan can do without: repeats, results that are known already, and dead ends."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from refraction.checker import Flow, Use
from refraction.model.goals import Goal
from refraction.model.memory import as_data, has_value
from refraction.model.names import fold
from refraction.model.references import is_label
from refraction.model.values import canonical, get_at, with_value
from refraction.optimizer.keys import is_specific
from refraction.optimizer.moves import Output
from refraction.optimizer.solving import solve
from refraction.optimizer.task import Decision, Fact, Option, Task
from refraction.planning.goals import met_before, steps_meeting
from refraction.planning.ordering import dependencies, may_have_effects, only_reads, waits, with_needs

_MAX_WAYS = 8
"""How many of the steps that meet one goal are weighed."""


class Remembered(NamedTuple):
    """A step whose result the memory holds, and what each of its readers would read there."""

    step: int
    reads: dict[Use, Output]
    by_label: bool
    """Whether the memory has the step's own label, and not just a key of the same name."""


def meanings(flow: Flow, index: int, same: dict[int, int]) -> dict[str, str]:
    """Return each argument as a text that is equal for equal values. A reference is named by its source."""
    arguments = flow.steps[index].arguments
    for use in reversed(flow.uses[index]):
        source = same.get(use.source, use.source) if isinstance(use.source, int) else use.source
        label, keys, start, end = use.reference
        text = get_at(arguments, use.path)
        arguments = with_value(
            arguments, use.path, f"{text[:start]}\0{(label if source is None else source, keys)}\0{text[end:]}"
        )
    return {name: canonical(value) for name, value in arguments.items()}


def repeats(flow: Flow, unsettled: Collection[int]) -> dict[int, int]:
    """Map each repeat of a read-only call to the first such call. A call with effects starts the count afresh."""
    firsts: dict[Hashable, int] = {}
    same: dict[int, int] = {}
    if len(set(flow.tools)) == len(flow.tools):
        return same
    for index, tool in enumerate(flow.tools):
        if may_have_effects(flow, index):
            firsts.clear()
        elif tool and index not in unsettled:
            defaults = {
                name: canonical(schema.defaults[0]) for name, schema in tool.input.properties.items() if schema.defaults
            }
            call = tool.name, frozenset((defaults | meanings(flow, index, same)).items())
            if firsts.setdefault(call, index) != index:
                same[index] = firsts[call]
    return same


def remembered(flow: Flow) -> Iterator[Remembered]:
    """Yield the steps whose results the memory holds. It stops at the first step that may have effects."""
    if not flow.memory:
        return
    wanted = {step for goal in flow.context.goals if not met_before(goal, flow) for step in steps_meeting(goal, flow)}
    wanted.update(wait.after for wait in waits(flow) if wait.after is not None)
    for index, label in enumerate(flow.labels):
        if may_have_effects(flow, index):
            return
        if index in wanted or not only_reads(flow, index):
            continue
        uses = flow.readers.get(index, [])
        if label and label in flow.memory and flow.definitions[label] == [index]:
            reads = {use: Output(label, use.reference.keys) for use in uses}
            if _is_about(flow, index, label) and all(_serves(flow, use, output) for use, output in reads.items()):
                yield Remembered(index, reads, by_label=True)
        elif uses and flow.tools.count(flow.tools[index]) == 1:
            found = {use: outputs[0] for use in uses if len(outputs := _namesakes(flow, index, use)) == 1}
            if len(found) == len(uses):
                yield Remembered(index, found, by_label=False)


def dead_ends(flow: Flow, goals: Sequence[Goal], kept: Collection[int]) -> tuple[list[int], bool]:
    """Return the most steps that can go while every goal is still met, and whether that is surely the most."""
    graph = dependencies(flow)
    ways = [steps for goal in goals if not met_before(goal, flow) and (steps := steps_meeting(goal, flow))]
    fixed = [index for index in graph if index in kept or not only_reads(flow, index)]
    needed = with_needs(graph, [*fixed, *(steps[0] for steps in ways if len(steps) == 1)])
    ways = [steps[:_MAX_WAYS] for steps in ways if needed.isdisjoint(steps)]
    optimal = True
    if ways:
        doubtful = sorted(with_needs(graph, [step for steps in ways for step in steps]) - needed, reverse=True)
        needs = {step: [other for other in graph[step] if other not in needed] for step in doubtful}
        solution = solve(_keeping_task(ways, needs, max(1, flow.policy.costs.insert)), flow.policy, flow.context.engine)
        needed.update(option.move for option in solution.chosen if option.move is not None)
        optimal = solution.optimal
    return [index for index in graph if index not in needed], optimal


def _keeping_task(ways: list[list[int]], needs: dict[int, list[int]], cost: int) -> Task:
    """Pose which steps to keep. Whatever relies on a step claims one of its uses, and a drop claims them all."""
    uses: dict[int, list[Fact]] = {step: [] for step in needs}

    def relying(user: Hashable, steps: list[int]) -> tuple[Fact, ...]:
        for step in steps:
            uses[step].append((user, step))
        return tuple((user, step) for step in steps)

    task = Task()
    for number, steps in enumerate(ways):
        options = [Option(0, step, claims=relying(("goal", number), [step])) for step in steps]
        task.decisions.append(Decision(("goal", number), options))
    for step, others in needs.items():
        drop = Option(0, "drop", claims=tuple(uses[step]))
        keep = Option(cost, "keep", claims=relying(step, others), move=step)
        task.decisions.append(Decision(("keep", step), [drop, keep]))
    return task


def _namesakes(flow: Flow, index: int, use: Use) -> list[Output]:
    """Return the places in the memory that are named like the key that a reference reads."""
    key = use.reference.keys[-1] if use.reference.keys else None
    if not isinstance(key, str) or not is_specific(key):
        return []
    entries = [entry for entry in flow.memory if is_label(entry) and entry not in flow.definitions]
    outputs = [
        Output(entry, () if fold(entry) == fold(key) else use.reference.keys)
        for entry in entries
        if _is_about(flow, index, entry)
    ]
    return [output for output in outputs if _serves(flow, use, output)]


def _is_about(flow: Flow, index: int, entry: str) -> bool:
    """Whether an entry may be this step's result. One that holds another value for an argument is not."""
    known, read = as_data(flow.memory[entry]), {use.path[0] for use in flow.uses[index]}
    arguments = flow.steps[index].arguments.items()
    return not isinstance(known, dict) or all(
        canonical(known[name]) == canonical(value) for name, value in arguments if name in known and name not in read
    )


def _serves(flow: Flow, use: Use, output: Output) -> bool:
    """Whether the memory has a value there that the reference's parameter accepts."""
    tool = flow.tools[use.step]
    accepts = tool.input.at(use.path).accepts if tool and use.whole else None
    return has_value(flow.memory[str(output.source)], output.keys, accepts)
