"""Solves a task: by the built-in search, or by handing it to NL2Flow."""

import heapq
import time
from collections.abc import Sequence
from typing import TypeAlias

from refraction.errors import EngineError, OptionError
from refraction.model.policy import Policy
from refraction.optimizer.task import Decision, Fact, Option, Pair, Solution, Task

ENGINES = ("search", "nl2flow")
_SPARE_LAYERS = 100
"""The budget is this many layers at full width, plus `_STATES_A_DECISION` for each decision."""
_STATES_A_DECISION = 16


def solve(task: Task, policy: Policy, engine: str) -> Solution:
    """Return the cheapest solution of a task, by the named engine."""
    if engine == "nl2flow":
        solution = _by_planner(task, policy)
    else:
        deadline = None if policy.timeout is None else time.monotonic() + policy.timeout
        solution = search(task, policy.limits.search_states, deadline)
    if solution is None:  # every decision has an option that needs nothing
        raise EngineError("the repair task has no solution")
    return solution


def require_engine(engine: str) -> None:
    """Raise if an engine is unknown or not installed, so that this shows before the first bad call does."""
    if engine not in ENGINES:
        raise OptionError(f"there is no engine {engine!r}; the engines are {', '.join(ENGINES)}")
    if engine == "nl2flow":
        from refraction.optimizer.nl2flow.planner import require_installed

        require_installed()


def _by_planner(task: Task, policy: Policy) -> Solution | None:
    """Solve with NL2Flow. The search only measures the margins, since the planner would need a launch for each."""
    from refraction.optimizer.nl2flow.engine import cheapest
    from refraction.optimizer.nl2flow.planner import Deadline

    deadline = Deadline(policy.timeout)
    chosen = cheapest(task, deadline)
    if chosen is None:
        return None
    measured = search(task, policy.limits.search_states, deadline.end)
    if measured is None or not measured.optimal:
        # With no margin known, every rival counts as close, so the edits that have one are confirmed.
        return Solution(chosen, regrets={option: 0 for decision in task.decisions for option in decision.options})
    planned, searched = sum(task.costs_of(chosen)), sum(task.costs_of(measured.chosen))
    if planned != searched:
        raise EngineError(f"the engines disagree: NL2Flow's least cost is {planned}, and the search's {searched}")
    return Solution(chosen, regrets=measured.regrets)


_State: TypeAlias = int


_Edge: TypeAlias = tuple[_State, Option, int, _State]


_Action: TypeAlias = tuple[Option, int, int, int, Sequence[tuple[int, int]]]
"""An option with its facts as bits: what it needs, claims and adds, and what each earlier partner costs."""


def search(task: Task, width: int = 500, deadline: float | None = None) -> Solution | None:
    """Return the cheapest solution, or None. Ties go to the earlier option of the earlier decision.

    At most `width` states are kept after each decision. Past the budget or the `deadline` only one is.
    """
    pairs = task.pairs_by_second()
    run = _Search(width, width * _SPARE_LAYERS + _STATES_A_DECISION * len(task.decisions), deadline)
    chosen: dict[int, Option] = {}
    for part in task.parts():
        if len(part) == 1:
            best = run.pick(task.decisions[part[0]].options)
        else:
            best = run.solve(_compile([*map(task.decisions.__getitem__, part)], pairs))
        if best is None:
            return None
        for place, index in enumerate(part):
            chosen[index] = best[place]
    return Solution([*map(chosen.__getitem__, range(len(chosen)))], run.exact, run.regrets)


def _compile(decisions: Sequence[Decision], pairs: dict[Option, list[Pair]]) -> list[list[_Action]]:
    """Restate options with their facts as bits. A fact has two: the lower for given, and the higher for claimed."""
    bits: dict[Fact, int] = {}
    options = (option for decision in decisions for option in decision.options)
    paired = {pair.first for option in options for pair in pairs.get(option, ())} if pairs else ()
    layers = []
    for decision in decisions:
        actions: list[_Action] = []
        for option in decision.options:
            needs = claims = gives = 0
            for fact in option.needs:
                needs |= bits.setdefault(fact, 1 << 2 * len(bits))
            for fact in option.claims:
                claims |= bits.setdefault(fact, 1 << 2 * len(bits)) << 1
            for fact in (*option.gives, option) if option in paired else option.gives:
                gives |= bits.setdefault(fact, 1 << 2 * len(bits))
            costs = [(bits.get(pair.first, 0), pair.cost) for pair in pairs[option]] if option in pairs else ()
            actions.append((option, needs, claims, claims | gives, costs))
        layers.append(actions)
    return layers


class _Search:
    """One search: a dynamic programme over the decisions, whose states are the facts that still matter."""

    def __init__(self, width: int, budget: int, deadline: float | None) -> None:
        self.width = width
        self.budget = budget
        self.deadline = deadline
        self.exact = True
        self.regrets: dict[Option, int] = {}

    def pick(self, options: Sequence[Option]) -> list[Option] | None:
        """Take the cheapest option of a decision that stands alone, as most do. An option that needs a fact is out."""
        best = None
        for option in options:
            if not option.needs and (best is None or option.cost < best.cost):
                best = option
        if best is None:
            return None
        for option in options:
            if not option.needs:
                self.regrets[option] = option.cost - best.cost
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
    """Return, for each decision, the bits that some later decision reads."""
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
        for state, option, cost, successor in edges:
            if state == here and after.get(successor) == rest - cost:
                chosen.append(option)
                here = successor
                break
    return chosen
