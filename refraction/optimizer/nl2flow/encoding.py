"""Restates each independent part of a task as a chain of stages, of which a plan takes one action each.

NL2Flow's operators only ever add to what is known, so everything is put as a need. An option that claims something
needs to know that each earlier rival for it chose otherwise. A cost on two options is paid in a stage of its own,
whose actions are the joint choices of the two decisions.

Each option is an operator. Each stage gives an item that the next one needs, and the last such item is the goal.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

from refraction.errors import EngineError
from refraction.optimizer.nl2flow.planner import MAX_COST
from refraction.optimizer.task import Decision, Fact, Option, Pair, Task

_MAX_CLAIM_NEEDS = 200_000
"""These grow with the square of the number of decisions that claim one thing."""
_STEPS_TRIED = 8
_MAX_EXACT_TIES = 30


class Action(NamedTuple):
    cost: int
    needs: tuple[int, ...]
    gives: tuple[int, ...]


class Stage(NamedTuple):
    actions: tuple[Action, ...]
    decides: bool
    """Whether its actions are the options of a decision, in their order."""


Chain: TypeAlias = tuple[Stage, ...]


@dataclass(slots=True)
class _OpenAction:
    cost: int
    needs: list[Hashable]
    gives: list[Hashable] = field(default_factory=list)


def chains(task: Task) -> Iterator[tuple[list[int], Chain]]:
    """Yield each independent part's decisions, by index, with its chain. Parts of one form have equal chains."""
    pairs = task.pairs_by_second()
    for part in task.parts():
        yield part, _Encoder([task.decisions[index] for index in part], pairs).chain()


class _Encoder:
    def __init__(self, decisions: Sequence[Decision], pairs: dict[Option, list[Pair]]) -> None:
        self.options = [decision.options for decision in decisions]
        self.pairs = pairs
        self.places = {option: place for place, options in enumerate(self.options) for option in options}
        self.drafts = {
            option: _OpenAction(option.cost, [("fact", f) for f in option.needs], [("fact", f) for f in option.gives])
            for option in self.places
        }
        self.choices: set[Hashable] = set()

    def chain(self) -> Chain:
        self._forbid_shared_claims()
        stages: list[tuple[list[_OpenAction], bool]] = []
        for place, options in enumerate(self.options):
            stages.append(([self.drafts[option] for option in options], True))
            stages += ((joint, False) for joint in self._joint_choices(place))
        return _numbered(stages)

    def _chose(self, options: Iterable[Option], place: int) -> Hashable:
        """Return the fact that a decision took one of these options."""
        among = tuple(options)
        fact = ("chose", place, among)
        if fact not in self.choices:
            self.choices.add(fact)
            for option in among:
                self.drafts[option].gives.append(fact)
        return fact

    def _forbid_shared_claims(self) -> None:
        spared: dict[Fact, list[Hashable]] = {}
        count = 0
        for place, options in enumerate(self.options):
            for option in options:
                needs = [fact for claim in option.claims for fact in spared.get(claim, ())]
                self.drafts[option].needs += needs
                count += len(needs)
            if count > _MAX_CLAIM_NEEDS:
                raise EngineError("too many decisions of this task compete for NL2Flow; use the search engine")
            for claim in dict.fromkeys(claim for option in options for claim in option.claims):
                others = (option for option in options if claim not in option.claims)
                spared.setdefault(claim, []).append(self._chose(others, place))

    def _joint_choices(self, place: int) -> Iterator[list[_OpenAction]]:
        """Yield a stage for each earlier decision that this one is paired with.

        Options that pay alike share actions.
        """
        tables: dict[int, dict[tuple[Option, Option], int]] = {}
        for option in self.options[place]:
            for first, second, cost in self.pairs.get(option, ()):
                if cost and self.places.get(first, place) < place:
                    table = tables.setdefault(self.places[first], {})
                    table[first, second] = table.get((first, second), 0) + cost
        for earlier, table in tables.items():
            firsts = self.options[earlier]
            rows: dict[tuple[int, ...], list[Option]] = {}
            for second in self.options[place]:
                rows.setdefault(tuple(table.get((first, second), 0) for first in firsts), []).append(second)
            joint = []
            for row, seconds in rows.items():
                for cost in sorted(set(row)):
                    paying = (first for first, paid in zip(firsts, row, strict=True) if paid == cost)
                    joint.append(_OpenAction(cost, [self._chose(seconds, place), self._chose(paying, earlier)]))
            yield joint


def _numbered(stages: list[tuple[list[_OpenAction], bool]]) -> Chain:
    """Number the facts that are needed, and leave out the rest.

    The last stage that needs a fact also gives it. Plans that differ only in facts that no longer matter then meet
    in one state, which keeps the planner's work on a long chain from doubling with each decision.
    """
    last_needed = {fact: place for place, (drafts, _) in enumerate(stages) for draft in drafts for fact in draft.needs}
    numbers = {fact: number for number, fact in enumerate(last_needed)}
    chain = []
    for place, (drafts, decides) in enumerate(stages):
        spent = {numbers[fact] for draft in drafts for fact in draft.needs if last_needed[fact] == place}
        actions = (
            Action(
                draft.cost,
                tuple(sorted({numbers[fact] for fact in draft.needs})),
                tuple(sorted(spent | {numbers[fact] for fact in draft.gives if last_needed.get(fact, -1) > place})),
            )
            for draft in drafts
        )
        chain.append(Stage(tuple(actions), decides))
    return tuple(chain)


_Table: TypeAlias = list[list[int]]
"""A cost for each action of each stage."""


class Prices(NamedTuple):
    costs: _Table
    bound: int
    """No plan that takes one action a stage costs more."""


def price(chain: Chain) -> Prices:
    costs = _narrowed([[action.cost for action in stage.actions] for stage in chain])
    tempting = [len({action.gives for action in stage.actions}) > 1 for stage in chain]
    for weights, room in _tie_breakers(chain):
        unit = 1 + sum(weight * (len(row) - 1) for weight, row in zip(weights, costs, strict=True))
        ranked = [
            [cost * unit + rank * weight for rank, cost in enumerate(row)]
            for weight, row in zip(weights, costs, strict=True)
        ]
        prices = _surcharged(ranked, tempting, _spread(ranked) + 1)
        if prices.bound <= room:
            return prices
    # A smaller surcharge nearly always does, and a plan that keeps to one option a decision is the cheapest anyway.
    surcharge = (MAX_COST - _spread(costs) - len(costs)) // max(1, sum(tempting))
    if surcharge <= 0:
        raise EngineError("the costs of this task are too large for NL2Flow's planner; use the search engine")
    return _surcharged(costs, tempting, surcharge)


def _surcharged(costs: _Table, tempting: list[bool], surcharge: int) -> Prices:
    """Raise the costs so that each action costs at least 1, and no plan holds an idle one."""
    table = [[cost + (surcharge if tempts else 1) for cost in row] for row, tempts in zip(costs, tempting, strict=True)]
    return Prices(table, _spread(table))


def _spread(costs: _Table) -> int:
    return sum(map(max, costs))


def _narrowed(costs: _Table) -> _Table:
    """Shrink the costs without changing which plan is cheapest.

    A cost such as that of an unrepaired fault need only outweigh all the small ones together.
    """
    tables = [costs]
    for step in sorted({cost for row in costs for cost in row if cost > 0})[-_STEPS_TRIED:]:
        enough = 1 + sum(max(cost % step for cost in row) for row in costs)
        if enough < step:
            tables.append([[cost // step * enough + cost % step for cost in row] for row in costs])
    return min(([[cost - min(row) for cost in row] for row in table] for table in tables), key=_spread)


def _tie_breakers(chain: Chain) -> Iterator[tuple[list[int], int]]:
    """Yield ways to charge more for a later option, from exact to none, each with the largest total that it allows."""
    sizes = [len(stage.actions) if stage.decides else 1 for stage in chain]
    open_stages = [int(size > 1) for size in sizes]
    if sum(open_stages) <= _MAX_EXACT_TIES:
        place_values = list(accumulate(reversed(sizes[1:]), mul, initial=1))[::-1]
        yield list(map(mul, place_values, open_stages)), MAX_COST // 4
    yield list(map(mul, list(accumulate(reversed(open_stages)))[::-1], open_stages)), MAX_COST
    yield open_stages, MAX_COST
    yield [0] * len(chain), MAX_COST
