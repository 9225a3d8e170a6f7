import pytest

from refraction.optimizer.solving import search
from refraction.optimizer.task import Decision, Option, Task
from tests.optimizer.random_tasks import every_solution, random_task, total


@pytest.mark.parametrize("batch", range(4))
def test_search_agrees_with_exhaustive_search(batch):
    solvable = 0
    for seed in range(250 * batch, 250 * (batch + 1)):
        task = random_task(seed)
        solutions, found = every_solution(task), search(task)
        if not solutions:
            assert found is None, seed
            continue
        solvable += 1
        best, first_best = min(solutions, key=lambda solution: solution[0])
        assert found.optimal
        assert found.chosen == first_best, seed
        assert sum(task.costs_of(found.chosen)) == best, seed
        regrets = {}
        for cost, chosen in solutions:
            for option in chosen:
                regrets[option] = min(cost - best, regrets.get(option, cost))
        assert found.regrets == regrets, seed
    assert 100 < solvable < 250


def assignment(size):
    """Every decision wants the same few cheap slots, so the states are many."""
    return Task(
        [
            Decision((row,), [Option(column * (row + 1), claims=(column,)) for column in range(size)])
            for row in range(size)
        ]
    )


def test_a_search_that_is_cut_short_says_so_and_is_still_consistent():
    task = assignment(7)
    exact, narrow = search(task), search(task, width=2)
    assert exact.optimal
    assert not narrow.optimal
    assert total(task, narrow.chosen) > total(task, exact.chosen)


def test_a_passed_deadline_gives_a_greedy_solution():
    task = assignment(7)
    late = search(task, deadline=0)
    assert not late.optimal
    assert total(task, late.chosen) is not None


def test_a_long_chain_is_solved_exactly():
    task = Task([Decision((0,), [Option(0, gives=((0, "a"),)), Option(5, gives=((0, "b"),))])])
    for link in range(1, 3000):
        options = [Option(side == "a", needs=((link - 1, side),), gives=((link, side),)) for side in "ab"]
        task.decisions.append(Decision((link,), options))
    solution = search(task)
    assert solution.optimal
    assert total(task, solution.chosen) == 5
