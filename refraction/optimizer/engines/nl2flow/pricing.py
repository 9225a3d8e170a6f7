"""The costs that the planner sees. They rank a chain's solutions as the task does, and fit the planner's integers.

A planner would take two options of one decision to get the facts of both, so such options carry a surcharge that
outweighs whatever that could save. Where there is room, a small term also breaks ties as the search engine does.
"""

from collections.abc import Iterator
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

from refraction.errors import EngineError
from refraction.optimizer.engines.nl2flow.encoding import Chain
from refraction.optimizer.engines.nl2flow.planner import MAX_COST

_Table: TypeAlias = list[list[int]]
"""A cost for each action of each stage."""

_STEPS_TRIED = 8
_MAX_EXACT_TIES = 30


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
    """Every action costs at least 1, so that a plan holds no idle one."""
    table = [[cost + (surcharge if tempts else 1) for cost in row] for row, tempts in zip(costs, tempting, strict=True)]
    return Prices(table, _spread(table))


def _spread(costs: _Table) -> int:
    return sum(map(max, costs))


def _narrowed(costs: _Table) -> _Table:
    """The smallest equivalent costs that are easy to find.

    A cost such as that of an unrepaired fault need only outweigh all the small ones together.
    """
    tables = [costs]
    for step in sorted({cost for row in costs for cost in row if cost > 0})[-_STEPS_TRIED:]:
        enough = 1 + sum(max(cost % step for cost in row) for row in costs)
        if enough < step:
            tables.append([[cost // step * enough + cost % step for cost in row] for row in costs])
    return min(([[cost - min(row) for cost in row] for row in table] for table in tables), key=_spread)


def _tie_breakers(chain: Chain) -> Iterator[tuple[list[int], int]]:
    """What a later option costs more in each stage, from exact to none, and how much of the range it may take up."""
    sizes = [len(stage.actions) if stage.decides else 1 for stage in chain]
    open_stages = [int(size > 1) for size in sizes]
    if sum(open_stages) <= _MAX_EXACT_TIES:
        place_values = list(accumulate(reversed(sizes[1:]), mul, initial=1))[::-1]
        yield list(map(mul, place_values, open_stages)), MAX_COST // 4
    yield list(map(mul, list(accumulate(reversed(open_stages)))[::-1], open_stages)), MAX_COST
    yield open_stages, MAX_COST
    yield [0] * len(chain), MAX_COST
