"""Chooses the calls to insert, and what feeds them, by posing the producer graph as a task.

Readers are decided before their producers. An option that reads a node claims one of that node's uses, and the
option that leaves the node out claims them all, so a node that is read must be inserted.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

from refraction.model import lexicon
from refraction.model.names import stems
from refraction.model.policy import Policy
from refraction.optimizer.evidence.sources import is_specific
from refraction.optimizer.moves import Constant
from refraction.optimizer.solving import solve
from refraction.optimizer.task import Decision, Fact, Option, Pair, Task
from refraction.optimizer.workspace import UNREPAIRED
from refraction.planning.ordering import prerequisites
from refraction.planning.producers import Link, Node, Producers, Slot

_ONLY_CHOICE_COST = 1
_ROLE_FACTOR = 2


class Wish(NamedTuple):
    """Something that must be brought about: by inserting one of the nodes, or by one of the other options."""

    reason: str
    nodes: Sequence[Node]
    others: Sequence[Option] = ()


class Asked(NamedTuple):
    """A value to ask for. Slots with the same topic share one question."""

    topic: Hashable


@dataclass(slots=True)
class Planned:
    """A call to insert."""

    node: Node
    cost: int = 0
    reasons: list[str] = field(default_factory=list)
    values: dict[Slot, Link | Constant | Asked] = field(default_factory=dict)


class Chain(NamedTuple):
    calls: list[Planned]
    """In running order."""
    others: list[tuple[Any, int]]
    """The moves of the other options that were chosen, with their costs."""
    optimal: bool


def choose(wishes: Sequence[Wish], producers: Producers, policy: Policy, engine: str) -> Chain:
    nodes = _running_order(wishes, producers, policy)
    poser = _Poser(policy, nodes)
    for number, wish in enumerate(wishes):
        options = [*wish.others, *(poser.reading(node, Option(0, move=node)) for node in wish.nodes)]
        poser.decide(("goal", number), options if wish.nodes else [*options, Option(UNREPAIRED)])
    for node in reversed(nodes):
        poser.pose(node)
    if not nodes and not any(wish.others for wish in wishes):
        return Chain([], [], optimal=True)
    solution = solve(poser.task, policy, engine)
    chosen = list(zip(solution.chosen, poser.task.costs_of(solution.chosen), strict=True))

    calls = {node: Planned(node) for node in nodes}
    others = []
    for wish, (option, cost) in zip(wishes, chosen, strict=False):
        if isinstance(option.move, Node):
            calls[option.move].reasons.append(wish.reason)
        elif option.move:
            others.append((option.move, cost))
    for option, cost in chosen[len(wishes) :]:
        if option.move:
            node, slot, value = option.move
            calls[node].cost += cost
            if slot:
                calls[node].values[slot] = value
            if isinstance(value, Link) and isinstance(value.source, Node):
                calls[value.source].reasons.append(f"{node.tool.name} needs it for {slot.need.name}")
    return Chain([call for call in calls.values() if call.reasons], others, solution.optimal)


def _running_order(wishes: Sequence[Wish], producers: Producers, policy: Policy) -> list[Node]:
    """Each node after its producers and, where the data allow, after what the policy puts before it."""
    import networkx as nx

    graph: nx.DiGraph[Any] = producers.needs()
    graph.add_node(root := "wishes")
    graph.add_edges_from((root, node) for wish in wishes for node in wish.nodes)
    if firsts := prerequisites(policy.ordering):
        _, *nodes = nx.dfs_preorder_nodes(graph, root)
        for node, first in product(nodes, nodes):
            if first.tool.name in firsts.get(node.tool.name, ()) and not nx.has_path(graph, first, node):
                graph.add_edge(node, first)
    return [*nx.dfs_postorder_nodes(graph, root)][:-1]


class _Poser:
    def __init__(self, policy: Policy, nodes: list[Node]) -> None:
        self.policy = policy
        self.task = Task()
        self.numbers = {node: number for number, node in enumerate(nodes)}
        self.uses: dict[Node, list[Fact]] = {node: [] for node in nodes}
        self.topics: set[Hashable] = set()
        self._calls = Counter((node.tool, node.role) for node in nodes)

    def decide(self, name: tuple[Hashable, ...], options: list[Option]) -> None:
        for number, option in enumerate(options):
            option.meaning = number
        self.task.decisions.append(Decision(name, options))

    def reading(self, node: Node, option: Option) -> Option:
        """The option, made to require a node."""
        use = ("use", self.numbers[node], len(self.uses[node]))
        self.uses[node].append(use)
        option.claims += (use,)
        option.gives += (("read", self.numbers[node]),)
        return option

    def pose(self, node: Node) -> None:
        number = self.numbers[node]
        on, off = (("inserted", number),), (("left out", number),)
        leave = Option(0, gives=off, claims=tuple(self.uses[node]))
        insert = Option(node.cost, needs=(("read", number),), gives=on, move=(node, None, None))
        self.decide(("insert", number), [leave, insert])
        options = {slot: self._options(node, slot) for slot in node.slots}
        for slot, own in options.items():
            for option in own:
                option.needs += on
            self.decide(("fill", number, slot.need.name), [Option(0, needs=off), *own])
        for first, second in combinations(node.slots, 2):
            self._keep_roles(node, first, second, options)

    def _options(self, node: Node, slot: Slot) -> list[Option]:
        if len(slot.need.schema.choices) == 1:
            return [Option(_ONLY_CHOICE_COST, move=(node, slot, Constant(slot.need.schema.choices[0])))]
        options = []
        for link in slot.links:
            # One output never feeds two parameters of a call, nor the calls for two roles.
            claim = ("feeds", node.tool.name if node.role else self.numbers[node], link.name)
            option = Option(link.cost, claims=(claim,), move=(node, slot, link))
            options.append(self.reading(link.source, option) if isinstance(link.source, Node) else option)
        topic = self._topic(node, slot)
        move, asked = (node, slot, Asked(topic)), (("asked", topic),)
        if topic in self.topics:
            options.append(Option(0, needs=asked, move=move))
        self.topics.add(topic)
        return [*options, Option(slot.ask, gives=asked, move=move)]

    def _topic(self, node: Node, slot: Slot) -> Hashable:
        """Two tools' `member_id` is one question. Their `query` or `name` is two, as is one tool's in two calls."""
        name, schema = slot.need.name, slot.need.schema
        names_a_thing = is_specific(name) and not lexicon.FREE_TEXT.issuperset(stems(name))
        shared = names_a_thing and self._calls[node.tool, node.role] == 1
        rules = sorted((key, repr(value)) for key, value in schema.node.items() if key not in ("description", "title"))
        return (slot.role, name, repr(rules)) if shared else (node.name, name)

    def _keep_roles(self, node: Node, first: Slot, second: Slot, options: dict[Slot, list[Option]]) -> None:
        """Parameters of one role share a producer, and those of two roles do not."""
        if node.role in (first.role, second.role):
            return
        for one, other in product(options[first], options[second]):
            links = one.move[2], other.move[2]
            if isinstance(links[0], Link) and isinstance(links[1], Link) and links[0].keys and links[1].keys:
                together = links[0].source == links[1].source
                if together != (first.role == second.role):
                    self.task.pairs.append(Pair(one, other, _ROLE_FACTOR * self.policy.costs.role))
