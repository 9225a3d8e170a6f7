"""Hands a task to an engine."""

import time

from refraction.errors import EngineError, OptionError
from refraction.model.policy import Policy
from refraction.optimizer.engines.search import search
from refraction.optimizer.task import Solution, Task

ENGINES = ("search", "nl2flow")


def solve(task: Task, policy: Policy, engine: str) -> Solution:
    if engine == "nl2flow":
        solution = _by_planner(task, policy)
    else:
        deadline = None if policy.timeout is None else time.monotonic() + policy.timeout
        solution = search(task, policy.limits.search_states, deadline)
    if solution is None:  # every decision has an option that needs nothing
        raise EngineError("the repair task has no solution")
    return solution


def require_engine(engine: str) -> None:
    """Raises if there is no such engine or it is not installed. Valid input must not hide that until a bad call."""
    if engine not in ENGINES:
        raise OptionError(f"there is no engine {engine!r}; the engines are {', '.join(ENGINES)}")
    if engine == "nl2flow":
        from refraction.optimizer.engines.nl2flow.planner import require_installed

        require_installed()


def _by_planner(task: Task, policy: Policy) -> Solution | None:
    """The planner makes every choice. The search only measures the margins, which would take a launch an option."""
    from refraction.optimizer.engines.nl2flow.engine import cheapest
    from refraction.optimizer.engines.nl2flow.planner import Deadline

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
