"""The policy's ordering rules: which calls wait for which, and which come too early."""

from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from refraction.checker import Flow
from refraction.errors import OptionError
from refraction.model.issues import Issue
from refraction.model.values import grouped


class Wait(NamedTuple):
    """A step, a tool that must be called before it, and the nearest earlier step that calls that tool."""

    step: int
    tool: str
    after: int | None


@lru_cache(maxsize=64)
def prerequisites(ordering: tuple[tuple[str, str], ...]) -> dict[str, list[str]]:
    """The tools that must be called before each tool. Raises `OptionError` if no order satisfies the rules."""
    firsts = grouped((second, first) for first, second in dict.fromkeys(ordering))
    try:
        TopologicalSorter(firsts).prepare()
    except CycleError as error:
        raise OptionError(f"the ordering rules form a cycle: {' before '.join(error.args[1])}") from None
    return firsts


def waits(flow: Flow) -> Iterator[Wait]:
    """Nothing waits for a tool that has run already."""
    firsts, has_run = prerequisites(flow.policy.ordering), flow.context.has_run
    latest: dict[str, int] = {}
    for index, step in enumerate(flow.steps if firsts else ()):
        yield from (Wait(index, tool, latest.get(tool)) for tool in firsts.get(step.name, ()) if not has_run(tool))
        latest[step.name] = index


def ordering_issues(flow: Flow) -> Iterator[Issue]:
    last = {step.name: index for index, step in enumerate(flow.steps)}
    for index, tool, after in waits(flow):
        if after is None:
            name, later = flow.steps[index].name, tool in last
            code, fault = ("out-of-order", "not after it") if later else ("missing-prerequisite", "and has not been")
            message = f"{tool} must be called before {name}, {fault}."
            yield Issue(code=code, step=index, expected=tool, found=name, message=message)
