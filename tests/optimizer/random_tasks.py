"""Small random tasks, and the slowest possible way to solve them."""

import itertools
import random

from refraction.optimizer.task import Decision, Option, Pair, Task


def random_task(seed):
    rng = random.Random(seed)
    task, given = Task(), []
    for number in range(rng.randint(1, 6)):
        options = [
            Option(
                cost=rng.randint(0, 12),
                meaning=rng.randrange(3),
                needs=tuple(rng.sample(given, min(len(given), rng.choice((0, 0, 1, 1, 2))))),
                gives=tuple({f"fact {number} {rng.randrange(2)}" for _ in range(rng.randint(0, 2))}),
                claims=tuple(rng.sample("xyz", rng.choice((0, 0, 0, 1)))),
            )
            for _ in range(rng.randint(1, 4))
        ]
        earlier = [option for decision in task.decisions for option in decision.options]
        for _ in range(rng.randint(0, 2) if earlier else 0):
            task.pairs.append(Pair(rng.choice(earlier), rng.choice(options), rng.randint(1, 15)))
        given += sorted({fact for option in options for fact in option.gives})
        task.decisions.append(Decision((number,), options))
    return task


def total(task, chosen):
    """The cost of a choice, or None if it breaks a constraint."""
    facts, claims = set(), []
    for option in chosen:
        if not facts.issuperset(option.needs):
            return None
        facts.update(option.gives)
        claims += option.claims
    if len(claims) != len(set(claims)):
        return None
    paired = sum(cost for first, second, cost in task.pairs if first in chosen and second in chosen)
    return paired + sum(option.cost for option in chosen)


def every_solution(task):
    """Each choice that holds, with its cost, in the order of the options."""
    choices = itertools.product(*(decision.options for decision in task.decisions))
    return [(cost, list(chosen)) for chosen in choices if (cost := total(task, chosen)) is not None]
