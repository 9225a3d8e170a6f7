from random import Random

import networkx as nx
import pytest

from refraction.optimizer.planning.graphs import cycle_groups, reached


def random_graphs(seed, *, acyclic):
    random = Random(seed)
    for size in range(1, 25):
        nodes = random.sample(range(size), size)
        pools = {node: range(node if acyclic else size) for node in nodes}
        yield {node: random.choices(pool, k=random.randrange(4)) if pool else [] for node, pool in pools.items()}


@pytest.mark.parametrize("seed", range(5))
def test_the_order_is_that_of_networkx(seed):
    for graph in random_graphs(seed, acyclic=True):
        starts, other = list(graph)[:3], nx.DiGraph(graph)
        expected = dict.fromkeys(node for start in starts for node in nx.dfs_postorder_nodes(other, start))
        assert reached(graph, starts) == list(expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_cycles_are_those_of_networkx(seed):
    for graph in random_graphs(seed, acyclic=False):
        groups = cycle_groups(graph)
        found = {frozenset(node for node in graph if groups[node] == first) for first in groups.values()}
        assert found == set(map(frozenset, nx.strongly_connected_components(nx.DiGraph(graph))))


def test_a_long_chain_needs_no_recursion():
    ring = {node: [(node + 1) % 5000] for node in range(5000)}
    assert reached(ring, [0]) == list(range(4999, -1, -1))
    assert len(set(cycle_groups(ring).values())) == 1
