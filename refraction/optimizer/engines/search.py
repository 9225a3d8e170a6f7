"""The in-process engine: an exact search over the decisions in their order.

A state holds only the facts that later decisions still look at, so partial repairs that differ in nothing else
merge, and a chain of a thousand decisions takes a thousand small steps. A backward pass over the same graph
gives the cost of the best solution through every option, from which the margins follow.
"""

import heapq
import time
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeAlias

from refraction.optimizer.task import Decision, Fact, Option, Pair, Solution, Task

_State: TypeAlias = int
_Edge: TypeAlias = tuple[_State, Option, int, _State]

_Action: TypeAlias = tuple[Option, int, int, int, Sequence[tuple[int, int]]]
"""An option with its facts as bits: what it needs, claims and adds, and what each earlier partner costs."""

_SPARE_LAYERS = 100
"""The budget is this many layers at full width, plus `_STATES_A_DECISION` for each decision."""
_STATES_A_DECISION = 16


def search(task: Task, width: int = 500, deadline: float | None = None) -> Solution | None:
    """The cheapest solution, or None if none was found. Ties go to the earlier option of the earlier decision.

    At most `width` states are kept after each decision. Past the budget or the `deadline` only one is.
    """
    pairs: dict[Option, list[Pair]] = {}
    for pair in task.pairs:
        pairs.setdefault(pair.second, []).append(pair)
    run = _Run(width, width * _SPARE_LAYERS + _STATES_A_DECISION * len(task.decisions), deadline)
    chosen: dict[int, Option] = {}
    for part in task.parts():
        decisions = [task.decisions[index] for index in part]
        best = run.solve(_compile(decisions, pairs)) if part[1:] else run.pick(decisions[0].options)
        if best is None:
            return None
        chosen.update(zip(part, best, strict=True))
    return Solution([chosen[index] for index in range(len(chosen))], run.exact, run.regrets)


def _compile(decisions: Sequence[Decision], pairs: dict[Option, list[Pair]]) -> list[list[_Action]]:
    bits: dict[tuple[bool, Fact], int] = {}

    def mask(facts: Sequence[Fact], *, claimed: bool = False) -> int:
        total = 0
        for fact in facts:
            total |= bits.setdefault((claimed, fact), 1 << len(bits))
        return total

    paired = {pair.first for decision in decisions for option in decision.options for pair in pairs.get(option, ())}

    def action(option: Option) -> _Action:
        claims = mask(option.claims, claimed=True) if option.claims else 0
        gives = (*option.gives, option) if option in paired else option.gives
        costs = [(mask((pair.first,)), pair.cost) for pair in pairs[option]] if option in pairs else ()
        needs = mask(option.needs) if option.needs else 0
        return option, needs, claims, claims | mask(gives) if gives else claims, costs

    return [list(map(action, decision.options)) for decision in decisions]


class _Run:
    def __init__(self, width: int, budget: int, deadline: float | None) -> None:
        self.width = width
        self.budget = budget
        self.deadline = deadline
        self.exact = True
        self.regrets: dict[Option, int] = {}

    def pick(self, options: Sequence[Option]) -> list[Option] | None:
        """A decision that stands alone, as most do, needs no search. Nothing gives what its options need."""
        possible = [option for option in options if not option.needs]
        if not possible:
            return None
        best = min(possible, key=attrgetter("cost"))
        self.regrets.update({option: option.cost - best.cost for option in possible})
        return [best]

    def solve(self, layers: list[list[_Action]]) -> list[Option] | None:
        reached: list[dict[_State, int]] = [{0: 0}]
        graph: list[list[_Edge]] = []
        for actions, live in zip(layers, _live_after(layers), strict=True):
            edges, states = _expand(reached[-1], actions, live)
            graph.append(edges)
            reached.append(self._narrow(states))
        if not reached[-1]:
            return None
        return _walk(graph, self._costs_to_go(graph, reached))

    def _narrow(self, states: dict[_State, int]) -> dict[_State, int]:
        late = self.deadline is not None and time.monotonic() > self.deadline
        width = 1 if late or self.budget <= 0 else self.width
        if len(states) > width:
            self.exact = False
            states = dict(heapq.nsmallest(width, states.items(), key=lambda entry: entry[1]))
        self.budget -= len(states)
        return states

    def _costs_to_go(self, graph: list[list[_Edge]], reached: list[dict[_State, int]]) -> list[dict[_State, int]]:
        best, regrets = reached[-1][0], self.regrets
        to_go: list[dict[_State, int]] = [{0: 0}]
        for edges, so_far in zip(reversed(graph), reversed(reached[:-1]), strict=True):
            after = to_go[-1]
            before: dict[_State, int] = {}
            for state, option, cost, successor in edges:
                if successor in after:
                    rest = cost + after[successor]
                    if state not in before or rest < before[state]:
                        before[state] = rest
                    regret = so_far[state] + rest - best
                    if option not in regrets or regret < regrets[option]:
                        regrets[option] = regret
            to_go.append(before)
        return to_go[::-1]


def _live_after(layers: list[list[_Action]]) -> list[int]:
    """For each decision, the bits that some later decision reads."""
    masks, live = [], 0
    for actions in reversed(layers):
        masks.append(live)
        for _, needs, claims, _, pairs in actions:
            live |= needs | claims
            for bit, _ in pairs:
                live |= bit
    return masks[::-1]


def _expand(states: dict[_State, int], actions: list[_Action], live: int) -> tuple[list[_Edge], dict[_State, int]]:
    edges: list[_Edge] = []
    successors: dict[_State, int] = {}
    for state, so_far in states.items():
        for option, needs, claims, adds, pairs in actions:
            if state & needs != needs or state & claims:
                continue
            cost = option.cost + sum(extra for bit, extra in pairs if state & bit) if pairs else option.cost
            successor = (state | adds) & live
            edges.append((state, option, cost, successor))
            if successor not in successors or so_far + cost < successors[successor]:
                successors[successor] = so_far + cost
    return edges, successors


def _walk(graph: list[list[_Edge]], to_go: list[dict[_State, int]]) -> list[Option]:
    chosen, here = [], 0
    for depth, edges in enumerate(graph):
        rest, after = to_go[depth][here], to_go[depth + 1]
        option, here = next(
            (option, successor)
            for state, option, cost, successor in edges
            if state == here and after.get(successor) == rest - cost
        )
        chosen.append(option)
    return chosen
