"""The policy's ordering rules: which calls wait for which, and which come too early."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from refraction.checker import Flow
from refraction.errors import OptionError
from refraction.gate.harm import effects
from refraction.model.issues import Issue
from refraction.model.values import grouped

if TYPE_CHECKING:
    from networkx import DiGraph


class Wait(NamedTuple):
    """A step, a tool that must be called before it, and the nearest earlier step that calls that tool."""

    step: int
    tool: str
    after: int | None


@lru_cache(maxsize=64)
def prerequisites(ordering: tuple[tuple[str, str], ...]) -> dict[str, list[str]]:
    """Return the tools that must be called before each tool. Raises `OptionError` if the rules form a cycle."""
    firsts = grouped((second, first) for first, second in dict.fromkeys(ordering))
    try:
        TopologicalSorter(firsts).prepare()
    except CycleError as error:
        raise OptionError(f"the ordering rules form a cycle: {' before '.join(error.args[1])}") from None
    return firsts


def waits(flow: Flow) -> Iterator[Wait]:
    """Yield what each step must wait for. Nothing waits for a tool that has run already."""
    firsts, has_run = prerequisites(flow.policy.ordering), flow.context.has_run
    latest: dict[str, int] = {}
    for index, step in enumerate(flow.steps if firsts else ()):
        yield from (Wait(index, tool, latest.get(tool)) for tool in firsts.get(step.name, ()) if not has_run(tool))
        latest[step.name] = index


def ordering_issues(flow: Flow) -> Iterator[Issue]:
    last = {step.name: index for index, step in enumerate(flow.steps)}
    for index, tool, after in waits(flow):
        if after is None:
            name, later = flow.steps[index].name, tool in last
            code, fault = ("out-of-order", "not after it") if later else ("missing-prerequisite", "and has not been")
            message = f"{tool} must be called before {name}, {fault}."
            yield Issue(code=code, step=index, expected=tool, found=name, message=message)


def dependencies(flow: Flow) -> "DiGraph[int]":
    """Return a graph with an edge from each step to those that it reads or must wait for."""
    import networkx as nx

    needs: dict[int, Iterable[int]] = dict(enumerate(map(sorted, flow.prerequisites())))
    return nx.DiGraph(needs)


def with_needs(graph: "DiGraph[int]", steps: Iterable[int]) -> set[int]:
    """Return these steps, and all that they depend on."""
    import networkx as nx

    return set(chain.from_iterable(nx.bfs_layers(graph, [*steps])))


def only_reads(flow: Flow, index: int) -> bool:
    """Whether the catalog or the policy declares a step free of effects. A name such as `get_ticket` is no proof."""
    tool = flow.tools[index]
    return tool is not None and effects(tool, flow.policy) == "read_only"


def may_have_effects(flow: Flow, index: int) -> bool:
    return not (only_reads(flow, index) or flow.is_result(index))
