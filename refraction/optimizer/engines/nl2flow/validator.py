"""Asks NL2Flow's validator whether steps can run in their order."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from refraction.optimizer.engines.nl2flow.compiler import FlowSpec, Operator
from refraction.optimizer.engines.nl2flow.planner import Deadline, find_plan

_WINDOW = 40
"""Steps at a launch. The validator's problem grows with the square of their number."""


class Link(NamedTuple):
    """One step, as the items that it needs and gives."""

    needs: Sequence[Hashable]
    gives: Sequence[Hashable]


def runs_in_order(links: Sequence[Link], known: Iterable[Hashable], deadline: Deadline) -> bool:
    """What the steps of a sound window give is known at the start of the next."""
    at_hand = set(known)
    for start in range(0, len(links), _WINDOW):
        window = links[start : start + _WINDOW]
        spec = _flow(window, at_hand)
        if find_plan(spec, deadline) != [operator.name for operator in spec.operators]:
            return False
        at_hand.update(item for link in window for item in link.gives)
    return True


def _flow(links: Sequence[Link], known: set[Hashable]) -> FlowSpec:
    """NL2Flow would let a step run ahead of its place in the reference, so each also needs its turn."""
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
