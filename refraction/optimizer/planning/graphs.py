"""Walks of a directed graph, given as each node's successors. None recurses, since a plan may be a long chain."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeAlias, TypeVar

_Node = TypeVar("_Node", bound=Hashable)
Graph: TypeAlias = Mapping[_Node, Iterable[_Node]]


def reached(graph: Graph[_Node], starts: Iterable[_Node]) -> list[_Node]:
    """The starts and all that they lead to, depth first, each after its successors unless they lead back to it."""
    return list(_unseen(graph, starts, set()))


def cycle_groups(graph: Graph[_Node]) -> dict[_Node, _Node]:
    """Nodes that lead to each other are mapped to the same one of them. This is Kosaraju's algorithm."""
    backwards: dict[_Node, list[_Node]] = {node: [] for node in graph}
    for node, successors in graph.items():
        for successor in successors:
            backwards[successor].append(node)
    seen: set[_Node] = set()
    return {node: first for first in reversed(reached(graph, graph)) for node in _unseen(backwards, [first], seen)}


def _unseen(graph: Graph[_Node], starts: Iterable[_Node], seen: set[_Node]) -> Iterator[_Node]:
    path: list[_Node] = []
    choices = [iter(starts)]
    while choices:
        for node in choices[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                choices.append(iter(graph[node]))
                break
        else:
            choices.pop()
            if path:
                yield path.pop()
