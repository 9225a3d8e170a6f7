"""The optimisation problem behind a repair. It knows nothing of tools.

Choose one option for each decision, so that every fact that a chosen option needs is given by an option
chosen for an earlier decision, and no two chosen options claim the same thing. The cost is that of the chosen
options plus that of each pair that is chosen together.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from refraction.model.values import grouped

UNREPAIRED = 100_000
"""The cost of leaving a fault as it is, which rejects its call. It is not part of a result's cost."""


Fact: TypeAlias = Hashable


cost_of = attrgetter("cost")


@dataclass(slots=True, eq=False)
class Option:
    """One way to settle a decision."""

    cost: int
    meaning: Hashable = None
    """Options of one decision that mean the same are not rivals."""
    needs: tuple[Fact, ...] = ()
    gives: tuple[Fact, ...] = ()
    claims: tuple[Fact, ...] = ()
    move: Any = None
    """What choosing it does. Engines do not look at it."""


class Decision(NamedTuple):
    """A fault, with the options from which exactly one is chosen."""

    name: tuple[Hashable, ...]
    options: Sequence[Option]


class Pair(NamedTuple):
    """A cost, never negative, on choosing two options together. `first` belongs to the earlier decision."""

    first: Option
    second: Option
    cost: int


@dataclass(slots=True)
class Task:
    decisions: list[Decision] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)

    def costs_of(self, chosen: Sequence[Option]) -> list[int]:
        """Return what each chosen option adds to the total. A pair counts towards its second option."""
        if not self.pairs:
            return [*map(cost_of, chosen)]
        costs = {option: option.cost for option in chosen}
        for first, second, cost in self.pairs:
            if first in costs and second in costs:
                costs[second] += cost
        return list(costs.values())

    def pairs_by_second(self) -> dict[Option, list[Pair]]:
        return grouped((pair.second, pair) for pair in self.pairs) if self.pairs else {}

    def parts(self) -> list[list[int]]:
        """Split the decisions, by index, into groups that do not constrain each other."""
        if len(self.decisions) == 1:
            return [[0]]
        first_seen: dict[Fact, int] = {}
        partners: dict[Option, list[Fact]] = {}
        for first, second, _ in self.pairs:
            partners.setdefault(first, []).append(first)
            partners.setdefault(second, []).append(first)
        groups = [[index] for index in range(len(self.decisions))]
        for index, decision in enumerate(self.decisions):
            for option in decision.options:
                links = option.needs + option.gives + option.claims
                for link in (*links, *partners[option]) if option in partners else links:
                    if (other := groups[first_seen.setdefault(link, index)]) is not (own := groups[index]):
                        smaller, larger = (own, other) if len(own) <= len(other) else (other, own)
                        larger += smaller
                        for member in smaller:
                            groups[member] = larger
        return [sorted(group) for group in {id(group): group for group in groups}.values()]


@dataclass(slots=True)
class Solution:
    chosen: list[Option]
    """One option for each decision, in the task's order."""
    optimal: bool = True
    regrets: dict[Option, int] = field(default_factory=dict)
    """How much dearer the best solution with each option is. Options in no solution are left out."""


def weigh(weight: int, evidence: float) -> int:
    """Return the cost of breaking a token: its weight, less the share that the evidence takes off."""
    cost = round(weight * (1 - evidence))
    return cost if cost > 0 else min(weight, 1)
