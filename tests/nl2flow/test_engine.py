"""The real planner against exhaustive search and the search engine."""

import random

import pytest

from refraction import Limits, Policy, refract
from refraction.cli.demo import DEMO
from refraction.errors import EngineError
from refraction.optimizer import solving
from refraction.optimizer.nl2flow import engine
from refraction.optimizer.nl2flow.encoding import chains, price
from refraction.optimizer.nl2flow.planner import MAX_COST, Deadline
from refraction.optimizer.solving import search, solve
from refraction.optimizer.task import UNREPAIRED, Decision, Option, Pair, Task
from tests.core.mutations import broken
from tests.core.world import CATALOG
from tests.notations.studio import STUDIO, miswired
from tests.optimizer.random_tasks import every_solution, random_task, total


def task_of(*decisions, pairs=()):
    return Task([Decision((number,), options) for number, options in enumerate(decisions)], list(pairs))


def planned(task):
    return engine.cheapest(task, Deadline(None))


def side_by_side(tasks):
    """One task of many, whose facts are kept apart, so that few launches solve them all."""
    for number, task in enumerate(tasks):
        for option in (option for decision in task.decisions for option in decision.options):
            for field in ("needs", "gives", "claims"):
                setattr(option, field, tuple((number, fact) for fact in getattr(option, field)))
    return Task([d for task in tasks for d in task.decisions], [pair for task in tasks for pair in task.pairs])


@pytest.mark.parametrize("scale", ["small", "unrepaired"])
def test_it_makes_the_same_choices_as_exhaustive_search(scale):
    tasks = [task for task in map(random_task, range(45)) if every_solution(task)]
    rng = random.Random(0)
    for decision in (decision for task in tasks for decision in task.decisions if scale == "unrepaired"):
        rng.choice(decision.options).cost += rng.choice((0, UNREPAIRED))
    expected = [option for task in tasks for option in min(every_solution(task), key=lambda found: found[0])[1]]
    assert len(tasks) > 30
    assert planned(side_by_side(tasks)) == expected


def test_it_finds_no_solution_where_there_is_none():
    tasks = [task for task in map(random_task, range(400)) if not every_solution(task)][:5]
    assert [planned(task) for task in tasks] == [None] * 5


@pytest.mark.parametrize(
    "decisions",
    [
        pytest.param([[Option(0, needs=("a",))], [Option(0, gives=("a",))]], id="given too late"),
        pytest.param([[Option(0, gives=("a",)), Option(0, gives=("b",))], [Option(0, needs=("a", "b"))]], id="rivals"),
        pytest.param([[Option(0, claims=("a",))], [Option(0, claims=("a",))]], id="claimed twice"),
        pytest.param([[]], id="no option"),
    ],
)
def test_a_task_with_no_solution_is_an_error(decisions):
    with pytest.raises(EngineError, match="no solution"):
        solve(task_of(*decisions), Policy(), "nl2flow")


def test_two_cheap_rivals_do_not_stand_in_for_a_dear_option():
    dear = Option(UNREPAIRED)
    task = task_of([Option(1, gives=("a",)), Option(1, gives=("b",))], [Option(0, needs=("a", "b")), dear])
    assert planned(task)[1] is dear


def test_costs_on_one_pair_add_up():
    first, cheap, other = Option(0), Option(0), Option(5)
    task = task_of([first], [cheap, other], pairs=[Pair(first, cheap, 3), Pair(first, cheap, 3)])
    assert planned(task) == [first, other]


def test_facts_may_be_anything_hashable():
    facts = ["id", "ID", "ask", "map me", "größe", ("a", 1), None]
    wanted = Option(2, gives=(facts[1],))
    task = task_of([Option(1, gives=(facts[0], *facts[2:])), wanted], [Option(0, needs=("ID",)), Option(9, facts)])
    assert planned(task)[0] is wanted


def test_an_empty_task_has_an_empty_solution():
    assert solve(Task(), Policy(), "nl2flow").chosen == []


def test_a_long_chain_of_unrepaired_costs_fits_the_planners_integers():
    rng = random.Random(1)
    task = task_of(
        *(
            [*(Option(rng.randrange(5_000), claims=(slot,)) for slot in range(n // 2, n // 2 + 2)), Option(UNREPAIRED)]
            for n in range(120)
        )
    )
    ((_, chain),) = chains(task)
    assert price(chain).bound <= MAX_COST
    assert total(task, planned(task)) == total(task, search(task).chosen) > 50 * UNREPAIRED


def test_costs_that_cannot_fit_are_refused():
    task = task_of([Option(cost, gives=(cost,)) for cost in (0, 10**12 // 7, 10**12 // 3, 10**12 + 10**10)])
    with pytest.raises(EngineError, match="too large"):
        planned(task)


def test_the_choices_are_the_planners(monkeypatch):
    monkeypatch.setattr(solving, "search", lambda *_: None)
    task = task_of([Option(3), Option(2)])
    assert solve(task, Policy(), "nl2flow").chosen == [task.decisions[0].options[1]]


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        (["decision0_option0", "decision1_option0"], "breaks the task's constraints"),
        (["decision0_option0", "decision0_option1", "decision1_option1"], "one option for each decision"),
        (["decision0_option1", "decision1_option1"], "the engines disagree"),
    ],
)
def test_a_wrong_answer_from_the_planner_is_caught(monkeypatch, plan, complaint):
    monkeypatch.setattr(engine, "find_plan", lambda *_: plan)
    task = task_of(*([Option(0, claims=("a",)), Option(5)] for _ in range(2)))
    with pytest.raises(EngineError, match=complaint):
        solve(task, Policy(), "nl2flow")


def test_where_the_search_is_cut_short_the_planner_is_still_exact_and_no_margin_is_trusted():
    task = task_of([Option(0, claims=("a",)), Option(1)], [Option(0, claims=("a",)), Option(50)])
    solution = solve(task, Policy(limits=Limits(search_states=1)), "nl2flow")
    assert (total(task, solution.chosen), solution.optimal) == (1, True)
    assert set(solution.regrets.values()) == {0}


def test_the_trip_example():
    result = refract(DEMO, "builtin:travel", engine="nl2flow")
    assert result == refract(DEMO, "builtin:travel")
    assert result.answer(date="2031-05-04").status == "repaired"


@pytest.mark.parametrize("batch", range(2))
def test_damaged_sequences_get_repairs_of_the_same_cost(batch):
    for steps, options in map(broken, range(15 * batch, 15 * (batch + 1))):
        by_planner, by_search = (refract(steps, CATALOG, engine=name, **options) for name in ("nl2flow", "search"))
        assert (by_planner.cost, by_planner.status) == (by_search.cost, by_search.status), steps


@pytest.mark.parametrize("seed", range(4))
def test_rewired_plans_get_the_same_repairs(seed):
    searched, planned = (refract(miswired(seed), STUDIO, engine=engine) for engine in ("search", "nl2flow"))
    assert any(edit.kind == "set_reference" for edit in searched.edits)
    assert (planned.calls, planned.edits, planned.questions) == (searched.calls, searched.edits, searched.questions)
