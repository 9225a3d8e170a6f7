"""Which steps need which, and which have no effects."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from refraction.checker import Flow
from refraction.gate.harm import effects
from refraction.planning.ordering import waits

if TYPE_CHECKING:
    from networkx import DiGraph


def dependencies(flow: Flow) -> "DiGraph[int]":
    """An edge leads from each step to those that it reads, or that an ordering rule makes it wait for."""
    import networkx as nx

    graph: DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(flow.steps)))
    graph.add_edges_from((use.step, use.source) for uses in flow.uses for use in uses if isinstance(use.source, int))
    graph.add_edges_from((wait.step, wait.after) for wait in waits(flow) if wait.after is not None)
    return graph


def with_needs(graph: "DiGraph[int]", steps: Iterable[int]) -> set[int]:
    """These steps, and all that they depend on."""
    import networkx as nx

    return set(chain.from_iterable(nx.bfs_layers(graph, [*steps])))


def only_reads(flow: Flow, index: int) -> bool:
    """Whether the catalog or the policy declares a step free of effects. A name such as `get_ticket` is no proof."""
    tool = flow.tools[index]
    return tool is not None and effects(tool, flow.policy) == "read_only"


def may_have_effects(flow: Flow, index: int) -> bool:
    return not (only_reads(flow, index) or flow.is_result(index))
