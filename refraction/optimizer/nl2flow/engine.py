"""Solves a task with the planner, a batch of parts at a launch, and checks what comes back."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from refraction.errors import EngineError
from refraction.optimizer.nl2flow.compiler import DOMAIN, PROBLEM, FlowSpec, Operator
from refraction.optimizer.nl2flow.encoding import Chain, Prices, chains, price
from refraction.optimizer.nl2flow.planner import MAX_COST, Deadline, compile_flow, find_plan
from refraction.optimizer.task import Fact, Option, Task

_BATCH_OPERATORS = 250
"""NL2Flow's time grows with the square of a flow's size, so beyond this another launch is cheaper."""
_WINDOW = 40
"""Steps at a launch. The validator's problem grows with the square of their number."""


class _Part(NamedTuple):
    decisions: list[int]
    chain: Chain
    prices: Prices


def cheapest(task: Task, deadline: Deadline) -> list[Option] | None:
    """Return the cheapest option for each decision, or None if the task has no solution."""
    if not all(decision.options for decision in task.decisions):
        return None
    parts = list(chains(task))
    picks: dict[Chain, list[int]] = {}
    for batch in _batches(parts):
        plan = find_plan(_flow(batch), deadline, sum(part.prices.bound for part in batch))
        if plan is None:
            return None
        taken = set(plan)
        for part in batch:
            picks[part.chain] = _picks(part, taken)
    places = {index: pick for part, chain in parts for index, pick in zip(part, picks[chain], strict=True)}
    chosen = [decision.options[places[index]] for index, decision in enumerate(task.decisions)]
    if not _consistent(chosen):
        raise EngineError("the planner's answer breaks the task's constraints")
    return chosen


def export(task: Task, folder: Path, deadline: Deadline) -> list[Path]:
    """Write the domain and the problem of each launch, and return the files. Only a large task has several."""
    batches = list(_batches(list(chains(task))))
    files = []
    for number, batch in enumerate(batches, start=1):
        place = folder / str(number) if len(batches) > 1 else folder
        place.mkdir(parents=True, exist_ok=True)
        compile_flow(_flow(batch), place, deadline)
        files += [place / DOMAIN, place / PROBLEM]
    return files


def _batches(parts: Sequence[tuple[list[int], Chain]]) -> Iterator[list[_Part]]:
    """Group the parts into batches that one launch can solve. Parts with equal chains are solved once."""
    batch: list[_Part] = []
    operators = bound = 0
    seen: set[Chain] = set()
    for decisions, chain in parts:
        if chain in seen:
            continue
        seen.add(chain)
        part, size = _Part(decisions, chain, price(chain)), sum(len(stage.actions) for stage in chain)
        if batch and (operators + size > _BATCH_OPERATORS or bound + part.prices.bound > MAX_COST):
            yield batch
            batch, operators, bound = [], 0, 0
        batch.append(part)
        operators, bound = operators + size, bound + part.prices.bound
    if batch:
        yield batch


def _stage_names(part: _Part) -> Iterator[str]:
    decisions = iter(part.decisions)
    for place, stage in enumerate(part.chain):
        yield f"decision{next(decisions)}" if stage.decides else f"pairs{part.decisions[0]}_{place}"


def _flow(batch: Sequence[_Part]) -> FlowSpec:
    """Build a batch's flow. Each stage needs the one before it to be settled, and the goal is to settle the last."""
    operators: list[Operator] = []
    settled = "started"
    for part in batch:
        fact = f"fact{part.decisions[0]}_{{}}".format
        for name, stage, costs in zip(_stage_names(part), part.chain, part.prices.costs, strict=True):
            before, settled = settled, f"settled_{name}"
            operators += (
                Operator(f"{name}_option{rank}", cost, [before, *map(fact, needs)], [settled, *map(fact, gives)])
                for rank, ((_, needs, gives), cost) in enumerate(zip(stage.actions, costs, strict=True))
            )
    return FlowSpec(operators, settled, known=["started"])


def _picks(part: _Part, taken: set[str]) -> list[int]:
    picks: list[int] = []
    for name, stage in zip(_stage_names(part), part.chain, strict=True):
        ranks = [rank for rank in range(len(stage.actions)) if f"{name}_option{rank}" in taken]
        if len(ranks) != 1:
            raise EngineError("the planner found no plan that takes one option for each decision")
        picks += ranks if stage.decides else ()
    return picks


def _consistent(chosen: Sequence[Option]) -> bool:
    given: set[Fact] = set()
    claimed: set[Fact] = set()
    for option in chosen:
        if not given.issuperset(option.needs) or not claimed.isdisjoint(option.claims):
            return False
        given.update(option.gives)
        claimed.update(option.claims)
    return True


class StepItems(NamedTuple):
    """One step, as the items that it needs and gives."""

    needs: Sequence[Hashable]
    gives: Sequence[Hashable]


def runs_in_order(links: Sequence[StepItems], known: Iterable[Hashable], deadline: Deadline) -> bool:
    """Whether NL2Flow's validator accepts the steps in this order. A long sequence goes a window at a time."""
    at_hand = set(known)
    for start in range(0, len(links), _WINDOW):
        window = links[start : start + _WINDOW]
        spec = _validation_flow(window, at_hand)
        if find_plan(spec, deadline) != [operator.name for operator in spec.operators]:
            return False
        at_hand.update(item for link in window for item in link.gives)
    return True


def _validation_flow(links: Sequence[StepItems], known: set[Hashable]) -> FlowSpec:
    """Build the flow to validate. Each step also needs its turn, or NL2Flow would let it run ahead of its place."""
    needed = dict.fromkeys(item for link in links for item in link.needs)
    names = {item: f"item{number}" for number, item in enumerate(needed)}

    def named(items: Iterable[Hashable]) -> list[str]:
        return [names[item] for item in dict.fromkeys(items) if item in names]

    operators = [
        Operator(f"call{place}", 1, [f"turn{place}", *named(link.needs)], [f"turn{place + 1}", *named(link.gives)])
        for place, link in enumerate(links)
    ]
    at_start = ["turn0", *named(item for item in needed if item in known)]
    return FlowSpec(operators, f"turn{len(links)}", at_start, validate=True)
