"""Which steps need which, and which have no effects."""

from refraction.checker import Flow
from refraction.gate.harm import effects
from refraction.optimizer.planning.ordering import waits


def dependencies(flow: Flow) -> dict[int, list[int]]:
    """For each step, those that it reads, or that an ordering rule makes it wait for."""
    read = ((use.step, use.source) for uses in flow.uses for use in uses if isinstance(use.source, int))
    awaited = ((wait.step, wait.after) for wait in waits(flow) if wait.after is not None)
    graph: dict[int, list[int]] = {step: [] for step in range(len(flow.steps))}
    for step, needed in dict.fromkeys((*read, *awaited)):
        graph[step].append(needed)
    return graph


def only_reads(flow: Flow, index: int) -> bool:
    """Whether the catalog or the policy declares a step free of effects. A name such as `get_ticket` is no proof."""
    tool = flow.tools[index]
    return tool is not None and effects(tool, flow.policy) == "read_only"


def may_have_effects(flow: Flow, index: int) -> bool:
    return not (only_reads(flow, index) or flow.is_result(index))
