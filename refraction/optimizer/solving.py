"""Hands a task to an engine."""

import time

from refraction.model.errors import EngineError
from refraction.model.policy import Policy
from refraction.optimizer.engines.search import search
from refraction.optimizer.task import Solution, Task

ENGINES = ("search",)


def solve(task: Task, policy: Policy, engine: str) -> Solution:
    deadline = None if policy.timeout is None else time.monotonic() + policy.timeout
    solution = search(task, policy.limits.search_states, deadline)
    if solution is None:  # every decision has an option that needs nothing
        raise EngineError("the repair task has no solution")
    return solution
