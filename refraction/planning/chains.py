"""Finds the cheapest chain of calls to insert, in a graph that links each call to those that could feed it."""

import heapq
from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, NamedTuple

from refraction.catalog import Tool
from refraction.gate.harm import effects, seems_harmless, seems_risky
from refraction.model import lexicon
from refraction.model.lexicon import is_identifier
from refraction.model.names import stems
from refraction.model.policy import Policy
from refraction.model.values import Json, Path, canonical, grouped
from refraction.optimizer.keys import Need, is_specific
from refraction.optimizer.moves import Constant
from refraction.optimizer.solving import solve
from refraction.optimizer.task import UNREPAIRED, Decision, Fact, Option, Pair, Task, weigh
from refraction.planning.ordering import prerequisites
from refraction.planning.suppliers import Supplier, Suppliers

if TYPE_CHECKING:
    from networkx import DiGraph

QUESTION = 20
"""In a plan, an ask costs this many times `Costs.ask`, so that a long chain of calls beats one more question."""
_RISKY_QUESTIONS = 3
_EFFECTS_QUESTIONS = 0.75
"""What a call that nobody named costs extra, in questions, if it seems risky or has declared effects."""
_UNKNOWN_EFFECTS_DIVISOR = 5
_LINK_DIVISOR = 4
"""Unknown effects add this fraction of `Costs.insert`, and a link costs at most this fraction of `Costs.binding`."""
_IDENTIFIER_PERCENT = 40
_PRODUCIBLE_PERCENT = 30
"""How much dearer it is to ask for an identifier, and for what a tool could give."""
_MAX_NODES = 300
_MAX_ROLE = 4
_BEST = 3
_ONLY_CHOICE_COST = 1
_ROLE_FACTOR = 2


@dataclass(eq=False)
class Node:
    """A call that could be inserted."""

    tool: Tool
    role: tuple[str, ...]
    """What sets it apart from another call of its tool, such as `origin`."""
    given: Mapping[str, Json]
    cost: int
    wanted: bool = False
    """Whether a goal or a rule names its tool."""
    slots: "list[Parameter]" = field(default_factory=list)

    @property
    def name(self) -> Hashable:
        return self.tool.name, self.role, canonical(self.given)


class Link(NamedTuple):
    """One way to fill a slot."""

    source: int | str | Node
    keys: Path
    cost: int

    @property
    def name(self) -> Hashable:
        return self.source.name if isinstance(self.source, Node) else self.source, self.keys


@dataclass(eq=False)
class Parameter:
    """A required parameter of a node that has no value yet."""

    need: Need
    role: tuple[str, ...]
    links: list[Link]
    ask: int
    """What it costs to ask for it."""


class Producers:
    """The graph of calls that could be inserted. `banned` names the nodes and links that the user has refused."""

    def __init__(self, suppliers: Suppliers, banned: Collection[Hashable]) -> None:
        self.suppliers = suppliers
        self.flow = suppliers.flow
        self.costs = self.flow.policy.costs
        self.banned = banned
        self.nodes: dict[Hashable, Node] = {}
        self.estimates: dict[Node, float] = {}
        self._waiting: deque[Node] = deque()

    def node(
        self, tool: Tool, role: tuple[str, ...] = (), given: Mapping[str, Json] | None = None, *, wanted: bool = False
    ) -> Node | None:
        """Return the node for a call, or None if it may not be inserted."""
        node = Node(tool, role, given or {}, self._cost(tool, wanted=wanted), wanted)
        if node.name in self.banned or not self.flow.policy.insert_calls:
            return None
        if node.name not in self.nodes and (wanted or len(self.nodes) < _MAX_NODES):
            self.nodes[node.name] = node
            self._waiting.append(node)
        return self.nodes.get(node.name)

    def grow(self) -> None:
        """Find the producers of every node, and theirs. Then keep the best few, with no cycle among them."""
        import networkx as nx

        while self._waiting:
            node = self._waiting.popleft()
            node.slots = list(self._slots(node))
        self._estimate()
        rank = {node: place for place, node in enumerate(self.estimates)}
        components = nx.strongly_connected_components(self.needs())
        groups = {node: number for number, component in enumerate(components) for node in component}
        for node in rank:
            for slot in node.slots:
                made = [
                    (self.estimates[source] * (not source.wanted) + link.cost, link)
                    for link in slot.links
                    if isinstance(source := link.source, Node)
                    and (groups[source] != groups[node] or rank[source] < rank[node])
                ]
                known = [link for link in slot.links if not isinstance(link.source, Node)]
                made.sort(key=lambda entry: entry[0])
                slot.links = [*heapq.nsmallest(_BEST + 1, known, key=lambda link: link.cost)]
                slot.links += (link for _, link in made[:_BEST])

    def needs(self) -> "DiGraph[Node]":
        """Return a graph with an edge from each node to those that could feed it."""
        import networkx as nx

        graph: DiGraph[Node] = nx.DiGraph()
        graph.add_nodes_from(self.nodes.values())
        links = ((node, link.source) for node in self.nodes.values() for slot in node.slots for link in slot.links)
        graph.add_edges_from((node, source) for node, source in links if isinstance(source, Node))
        return graph

    def _estimate(self) -> None:
        """Estimate each node's cost as if nothing were shared. This is Dijkstra's search, in Knuth's form for trees."""
        filled = {slot: min([slot.ask, *_known_costs(slot)]) for node in self.nodes.values() for slot in node.slots}
        readers = grouped((link.source, (slot, link.cost)) for slot in filled for link in slot.links)

        def total(node: Node) -> int:
            return node.cost + sum(filled[slot] for slot in node.slots)

        waiting = list(self.nodes.values())
        while waiting:
            waiting.remove(node := min(waiting, key=total))
            self.estimates[node] = total(node)
            for slot, cost in readers.get(node, ()):
                filled[slot] = min(filled[slot], total(node) + cost)

    def _cost(self, tool: Tool, *, wanted: bool) -> int:
        """Price a call. One with effects that nobody named costs enough to be made only where it saves a question."""
        policy, question = self.flow.policy, QUESTION * self.costs.ask
        if wanted or seems_harmless(tool, policy):
            return max(1, self.costs.insert)
        if seems_risky(tool, policy):
            return self.costs.insert + _RISKY_QUESTIONS * question + 1
        if effects(tool, policy):
            return self.costs.insert + int(_EFFECTS_QUESTIONS * question) + 1
        return self.costs.insert + self.costs.insert // _UNKNOWN_EFFECTS_DIVISOR + 1

    def _slots(self, node: Node) -> Iterator[Parameter]:
        tool, signature = node.tool, node.tool.signature(dict(node.given))
        withheld = self.flow.policy.for_tool(tool.name).withheld_parameters
        required = (name for name in signature.required if name not in withheld)
        needs = [self.suppliers.need(tool, name, signature.at((name,))) for name in required]
        needs += [] if node.given else self.suppliers.filters(tool)
        roles = self._roles(needs)
        places = list(dict.fromkeys(filter(None, roles.values())))
        for need in needs:
            if need.name in node.given:
                continue
            own = roles[need.name]
            role = tuple(dict.fromkeys((*node.role, *own)))[:_MAX_ROLE]
            found = [*self.suppliers.entries(need, role, only_input=len(needs) == 1), *self.suppliers.for_need(need)]
            ways = self._links(found, role, places.index(own) if own else None)
            links = [link for link in ways if link.source is not node and (node.name, link.name) not in self.banned]
            # Between equally many questions, prefer those that a person can answer and no tool can.
            producible = any(isinstance(link.source, Node) for link in links)
            percent = 100 + _IDENTIFIER_PERCENT * is_identifier(need.name) + _PRODUCIBLE_PERCENT * producible
            yield Parameter(need, role, links, QUESTION * self.costs.ask * percent // 100)

    def _roles(self, needs: list[Need]) -> dict[str, tuple[str, ...]]:
        """Give a role to parameters that one output would fit alike, so that each gets a producer of its own."""
        tool_of, for_need = self.suppliers.tool_of, self.suppliers.for_need
        fitting = {need.name: {(tool_of(found.source), found.keys) for found in for_need(need)} for need in needs}
        roles = {}
        for name, outputs in fitting.items():
            rivals = [set(stems(other)) for other in fitting if other != name and outputs & fitting[other]]
            roles[name] = tuple(word for word in stems(name) if any(word not in rival for rival in rivals))
        return roles

    def _links(self, found: list[Supplier], role: tuple[str, ...], place: int | None) -> Iterator[Link]:
        """Yield a slot's links.

        Of several like sources the first role prefers the first, and no role prefers the latest.
        """
        alike: dict[Tool | None, list[Link]] = {}
        for source, keys, score in found:
            if isinstance(source, str) and lexicon.opposed(stems(source), role):
                continue
            cost = weigh(self.costs.binding // _LINK_DIVISOR, score)
            group = alike.setdefault(self.suppliers.tool_of(source), [])
            if isinstance(source, Tool):
                group += (Link(node, keys, cost) for node in self.nodes.values() if node.tool is source and node.given)
                if fresh := self.node(source, role):
                    yield Link(fresh, keys, cost)
            else:
                group.append(Link(source, keys, cost))
        for group in alike.values():
            for rank, link in enumerate(group):
                latest = len(group) - 1 if isinstance(link.source, int) else 0
                yield link._replace(cost=link.cost + abs(rank - (latest if place is None else place)))


def _known_costs(slot: Parameter) -> Iterator[int]:
    if len(slot.need.schema.choices) == 1:
        yield 0
    yield from (link.cost for link in slot.links if not isinstance(link.source, Node))


class Requirement(NamedTuple):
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
    values: dict[Parameter, Link | Constant | Asked] = field(default_factory=dict)


class Chain(NamedTuple):
    calls: list[Planned]
    """In running order."""
    others: list[tuple[Any, int]]
    """The moves of the other options that were chosen, with their costs."""
    optimal: bool


def choose(requirements: Sequence[Requirement], producers: Producers, policy: Policy, engine: str) -> Chain:
    """Solve for the cheapest calls that bring about every requirement."""
    nodes = _running_order(requirements, producers, policy)
    builder = _TaskBuilder(policy, nodes)
    for number, requirement in enumerate(requirements):
        options = [*requirement.others, *(builder.reading(node, Option(0, move=node)) for node in requirement.nodes)]
        builder.decide(("goal", number), options if requirement.nodes else [*options, Option(UNREPAIRED)])
    for node in reversed(nodes):
        builder.pose(node)
    if not nodes and not any(requirement.others for requirement in requirements):
        return Chain([], [], optimal=True)
    solution = solve(builder.task, policy, engine)
    chosen = list(zip(solution.chosen, builder.task.costs_of(solution.chosen), strict=True))

    calls = {node: Planned(node) for node in nodes}
    others = []
    for requirement, (option, cost) in zip(requirements, chosen, strict=False):
        if isinstance(option.move, Node):
            calls[option.move].reasons.append(requirement.reason)
        elif option.move:
            others.append((option.move, cost))
    for option, cost in chosen[len(requirements) :]:
        if option.move:
            node, slot, value = option.move
            calls[node].cost += cost
            if slot:
                calls[node].values[slot] = value
            if isinstance(value, Link) and isinstance(value.source, Node):
                calls[value.source].reasons.append(f"{node.tool.name} needs it for {slot.need.name}")
    return Chain([call for call in calls.values() if call.reasons], others, solution.optimal)


def _running_order(requirements: Sequence[Requirement], producers: Producers, policy: Policy) -> list[Node]:
    """Order the nodes: each after its producers and, where the data allow, after what the policy puts first."""
    import networkx as nx

    graph: nx.DiGraph[Any] = producers.needs()
    graph.add_node(root := "requirements")
    graph.add_edges_from((root, node) for requirement in requirements for node in requirement.nodes)
    if firsts := prerequisites(policy.ordering):
        _, *nodes = nx.dfs_preorder_nodes(graph, root)
        for node, first in product(nodes, nodes):
            if first.tool.name in firsts.get(node.tool.name, ()) and not nx.has_path(graph, first, node):
                graph.add_edge(node, first)
    return [*nx.dfs_postorder_nodes(graph, root)][:-1]


class _TaskBuilder:
    """States a graph of nodes as a task."""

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
        """Make an option require a node, and return it."""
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

    def _options(self, node: Node, slot: Parameter) -> list[Option]:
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

    def _topic(self, node: Node, slot: Parameter) -> Hashable:
        """Return what a slot's question is about.

        Two tools share one for `member_id`, but not for `query` or `name`.
        """
        name, schema = slot.need.name, slot.need.schema
        names_a_thing = is_specific(name) and not lexicon.FREE_TEXT.issuperset(stems(name))
        shared = names_a_thing and self._calls[node.tool, node.role] == 1
        rules = sorted((key, repr(value)) for key, value in schema.node.items() if key not in ("description", "title"))
        return (slot.role, name, repr(rules)) if shared else (node.name, name)

    def _keep_roles(
        self, node: Node, first: Parameter, second: Parameter, options: dict[Parameter, list[Option]]
    ) -> None:
        """Charge for feeding one role from two producers, or two roles from one."""
        if node.role in (first.role, second.role):
            return
        for one, other in product(options[first], options[second]):
            links = one.move[2], other.move[2]
            if isinstance(links[0], Link) and isinstance(links[1], Link) and links[0].keys and links[1].keys:
                together = links[0].source == links[1].source
                if together != (first.role == second.role):
                    self.task.pairs.append(Pair(one, other, _ROLE_FACTOR * self.policy.costs.role))
