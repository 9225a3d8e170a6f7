import asyncio
import contextvars
import threading
from dataclasses import dataclass
from datetime import date
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from refraction import Catalog, Guard, OptionError, Policy, Result, ToolPolicy, aexecute, execute, refract


class Shop:
    """Tools that note each call."""

    def __init__(self, value: Any = None):
        self.value, self.ran = value, []
        self.tools = [self.fetch, self.pay, self.echo, self.fail]

    def fetch(self):
        self.ran.append("fetch")
        return {"value": self.value}

    def pay(self, amount: float):
        self.ran.append(("pay", amount))
        return amount

    def echo(self, value):
        self.ran.append(("echo", value))
        return value

    def fail(self, value=None):
        raise TimeoutError("down")


CATALOG = Catalog.load(Shop().tools)


@pytest.fixture(params=["together", "in turn", "async"])
def run(request):
    def executed(lines, tools, catalog=None, policy=Policy(), **options):  # noqa: B008
        result = refract(lines, tools if catalog is None else catalog, policy=policy, memory=options.pop("known", None))
        if request.param == "async":
            return asyncio.run(aexecute(result, tools, **options))
        return execute(result, tools, max_concurrency=1 if request.param == "in turn" else 8, **options)

    return executed


def statuses(execution):
    return [outcome.status for outcome in execution.outcomes]


def test_references_are_resolved_and_keep_their_types(run):
    day = date(2026, 1, 2)
    lines = [
        "a = fetch()",
        'b = echo(value=["$a.value.day$", {"n": "$n$"}, "n is $n$"])',
        'var_result(first="$b[0]$")',
    ]
    execution = run(lines, Shop({"day": day}).tools, known={"n": 3})
    assert execution.ok
    assert execution.outputs["b"] == [day, {"n": 3}, "n is 3"]
    assert execution.output["first"] is day
    assert execution.memory.keys() == {"n", "a", "b"}


def test_a_reused_label_means_the_latest_call_before_the_reference(run):
    lines = ["a = echo(value=1)", 'b = echo(value="$a$")', "a = echo(value=2)", 'c = echo(value="$a$")']
    assert run(lines, Shop().tools).outputs == {"a": 2, "b": 1, "c": 2}


def test_an_output_is_never_read_for_references(run):
    execution = run(["a = fetch()", 'echo(value="$a.value$")'], Shop("$key$").tools, known={"key": "secret"})
    assert execution.output == "$key$"


@pytest.mark.parametrize("value", ["secret", None, [1], True, float("nan"), "$amount$", object()])
def test_a_real_value_that_does_not_fit_blocks_the_call(run, value):
    shop = Shop(value)
    execution = run(["a = fetch()", 'b = pay(amount="$a.value$")', 'echo(value="$b$")'], shop.tools)
    assert statuses(execution) == ["done", "blocked", "skipped"]
    assert shop.ran == ["fetch"]
    assert "amount" in execution.outcomes[1].reason
    assert "secret" not in execution.outcomes[1].reason


def test_a_real_value_is_coerced_if_nothing_is_lost(run):
    assert run(["a = fetch()", 'pay(amount="$a.value$")'], Shop("2.5").tools).output == 2.5


def test_a_missing_key_blocks_the_call(run):
    execution = run(["a = fetch()", 'echo(value="$a.other$")'], Shop().tools)
    assert execution.outcomes[1].reason == "$a.other$ has no value: there is no key `other`."


def test_the_policys_checks_see_the_real_values(run):
    policy = Policy(checks=[lambda step: "too much" if step.arguments.get("amount") == 900 else None])
    execution = run(["a = fetch()", 'pay(amount="$a.value$")'], Shop(900).tools, policy=policy)
    assert execution.outcomes[1].reason == "too much"


@pytest.mark.parametrize("text", ["5 * $a.value$", "$a.value$0", "-$a.value$"])
def test_arithmetic_is_blocked_unless_it_is_asked_for(run, text):
    execution = run(["a = fetch()", f'pay(amount="{text}")'], Shop(3).tools)
    assert statuses(execution) == ["done", "blocked"]


@pytest.mark.parametrize(
    ("text", "value", "amount"),
    [
        ("5 * $a.value$", 1.1, 5.5),
        ("($a.value$ + 0.2) * 10", "0.1", 3),
        ("$a.value$ ** 2 - 7 // 2 % 2", -3, 8),
        ("5 * $a.value$", "1 + 1", None),
        ("5 * $a.value$", True, None),
        ("5 * $a.value$", float("inf"), None),
        ("1 / $a.value$", 0, None),
        ("9 ** 9 ** $a.value$", 9, None),
        ("1e999 * $a.value$", 9, None),
        ("$a.value$ ** 0.5", -1, None),
        ("$a.value$0", 3, None),
        ("abs($a.value$)", 3, None),
        ("$a.value$.e", 3, None),
        ("-" * 290 + "$a.value$", 3, 3),
        ("1+" * 999 + "$a.value$", 3, None),
    ],
)
def test_arithmetic_is_exact_and_bounded(text, value, amount):
    result = refract(["a = fetch()", f'pay(amount="{text}")'], CATALOG)
    last = execute(result, Shop(value).tools, arithmetic=True).outcomes[-1]
    assert (last.status, last.output, last.error) == ("blocked" if amount is None else "done", amount, None)


def test_after_a_failure_the_rest_runs_but_no_dependant(run):
    lines = ["a = fail()", 'b = echo(value="$a$")', 'c = echo(value="$b$")', "d = echo(value=1)"]
    execution = run(lines, Shop().tools, known={"a": "stale"}, timeout=30)
    assert statuses(execution) == ["failed", "skipped", "skipped", "done"]
    assert isinstance(execution.outcomes[0].error, TimeoutError)
    assert execution.memory == {"d": 1}
    assert not execution.ok


def test_an_ordering_rule_is_a_dependency(run):
    execution = run(["fail()", "pay(amount=1)"], Shop().tools, policy=Policy(ordering=[("fail", "pay")]))
    assert statuses(execution) == ["failed", "skipped"]


def test_questions_go_to_the_callback_and_without_one_the_call_is_blocked(run):
    assert run(["pay()"], Shop().tools, on_question=lambda question: 4).output == 4
    execution = run(["pay()", "echo(value=1)"], Shop().tools)
    assert statuses(execution) == ["blocked", "done"]
    assert "amount is missing" in execution.outcomes[0].reason


def test_a_call_that_an_earlier_execution_started_is_not_run_again():
    shop = Shop(1)
    result = refract(["a = echo(value=1)", "b = echo(value=1)", "c = pay()", 'echo(value=["$a$", "$c$"])'], CATALOG)
    first = execute(result, shop.tools)
    second = execute(result.answer(amount=5), shop.tools, previous=first)
    assert second.ok
    assert shop.ran == [("echo", 1), ("echo", 1), ("pay", 5), ("echo", [1, 5])]


def test_a_decision_runs_only_what_its_mode_allows():
    shop = Shop()
    decision = Guard(CATALOG, mode="validate").check(['pay(amount="3")', "pay()", "echo(value=1)"])
    assert statuses(execute(decision, shop.tools, on_question=lambda _: 1)) == ["blocked", "blocked", "done"]


def test_independent_calls_run_side_by_side():
    barrier = threading.Barrier(3, timeout=30)

    def meet(n: int):
        return barrier.wait()

    async def join():
        return await asyncio.to_thread(barrier.wait)

    assert execute(refract(["meet(n=1)", "meet(n=2)", "join()"], [meet, join]), [meet, join]).ok


def test_a_tool_that_is_declared_to_write_runs_alone_and_in_its_place(run):
    events = []

    async def note(name):
        events.append(f"{name} starts")
        for _ in range(5):
            await asyncio.sleep(0)
        events.append(f"{name} ends")

    tools = {"read": note, "save": note}
    run(
        ["read(name=1)", "save(name=2)", "read(name=3)"],
        tools,
        policy=Policy(tools={"save": ToolPolicy(effects="write")}),
    )
    assert events == [f"{name} {event}" for name in (1, 2, 3) for event in ("starts", "ends")]


def test_a_call_that_hangs_times_out(run):
    release = threading.Event()

    def hang():
        release.wait()

    async def stall():
        await asyncio.Event().wait()

    execution = run(["a = hang()", "stall()", 'echo(value="$a$")'], [hang, stall, Shop().echo], timeout=0.05)
    release.set()
    assert statuses(execution) == ["timed_out", "timed_out", "skipped"]


def test_an_event_cancels_the_run_and_keeps_what_completed():
    cancel = threading.Event()

    async def stall(value):
        cancel.set()
        await asyncio.Event().wait()

    tools = [stall, Shop().echo]
    result = refract(["a = echo(value=1)", 'b = stall(value="$a$")', 'echo(value="$b$")'], tools)
    assert statuses(execute(result, tools, cancel=cancel)) == ["done", "cancelled", "skipped"]
    assert statuses(execute(result, tools, cancel=cancel, max_concurrency=1)) == ["skipped"] * 3


def test_cancelling_the_task_cancels_its_calls():
    async def main():
        started, ended = asyncio.Event(), []

        async def stall():
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.append(True)

        task = asyncio.create_task(aexecute(refract("stall()", [stall]), [stall]))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), ended

    assert asyncio.run(main()) == (True, [True])


def test_execute_works_inside_an_event_loop_and_keeps_the_context():
    user = contextvars.ContextVar("user")

    def whoami():
        return user.get()

    async def main():
        user.set("ann")
        return execute(refract("whoami()", [whoami]), [whoami]).output

    assert asyncio.run(main()) == "ann"


def test_one_at_a_time_runs_in_the_callers_thread():
    tools = {"where": lambda: threading.current_thread()}
    assert execute(refract("where()", tools), tools, max_concurrency=1).output is threading.current_thread()


class Point(BaseModel):
    x: int


@dataclass
class Found:
    point: Point


def test_a_function_gets_the_types_that_it_declares(run):
    point = Point(x=1)

    def find() -> Found:
        return Found(point)

    def plot(day: date, /, point: Point, pair: tuple[int, int] = (0, 0)):
        return day, point, pair

    lines = [
        "a = find()",
        'b = plot(day="2026-01-02", point="$a.point$")',
        'c = plot(day="2026-01-02", point={"x": 2}, pair=[1, 2])',
        'plot(day="tomorrow", point={"x": 2})',
    ]
    execution = run(lines, [find, plot])
    assert execution.outputs["b"][1] is point
    assert execution.outputs["c"] == (date(2026, 1, 2), Point(x=2), (1, 2))
    assert execution.outcomes[-1].status == "blocked"


@pytest.mark.parametrize(
    "options",
    [{"timeout": 0}, {"max_concurrency": 0}, {"cancel": True}, {"memory": []}, {"previous": 1}, {"tools": {"echo": 1}}],
)
def test_a_bad_option_raises(options):
    with pytest.raises(OptionError):
        execute(**{"result": refract("echo(value=1)", CATALOG), "tools": Shop().tools, **options})


def test_nothing_runs_if_a_function_or_the_catalog_is_missing():
    shop, result = Shop(), refract(["fetch()", "pay(amount=1)"], CATALOG)
    with pytest.raises(OptionError, match="no function for pay"):
        execute(result, [shop.fetch])
    with pytest.raises(OptionError, match="loaded from JSON"):
        execute(Result.model_validate_json(result.model_dump_json()), shop.tools)
    assert shop.ran == []


def node(number: int, inputs: list[int], fails: bool): ...


NODES = Catalog.load([node])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sets(st.integers(0, 7), max_size=3), st.booleans()), max_size=8), st.sampled_from([1, 4]))
def test_a_call_runs_once_exactly_if_all_that_it_reads_is_done(graph, limit):
    ran, done, lines, expected = [], set(), [], []

    def run_node(number, inputs, fails):
        ran.append(number)
        return 1 // (not fails) * number

    for number, (reads, fails) in enumerate(graph):
        reads = sorted(one for one in reads if one < number)
        lines.append(f"v{number} = node(number={number}, inputs={[f'$v{one}$' for one in reads]}, fails={fails})")
        if done.issuperset(reads):
            expected.append(number)
            done |= set() if fails else {number}
    execution = execute(refract(lines, NODES), {"node": run_node}, max_concurrency=limit)
    assert sorted(ran) == expected
    assert execution.outputs == {f"v{number}": number for number in done}


@pytest.mark.parametrize("items", ['["a"]', '"$a.value$"'])
def test_a_tool_that_changes_its_arguments_is_not_run_again(items):
    runs = []

    def drain(items: list[str]):
        runs.append(items.pop())

    tools = [Shop(["a"]).fetch, drain]
    result = refract(["a = fetch()", f"b = drain(items={items})"], tools)
    assert execute(result, tools, previous=execute(result, tools)).ok
    assert runs == ["a"]


def test_a_call_is_not_run_again_after_an_execution_that_never_reached_it():
    shop, cancel = Shop(), threading.Event()
    cancel.set()
    result = refract(["pay(amount=5)"], CATALOG)
    cancelled = execute(result, shop.tools, previous=execute(result, shop.tools), cancel=cancel)
    assert execute(result, shop.tools, previous=cancelled).output == 5
    assert shop.ran == [("pay", 5)]


@pytest.mark.parametrize("value", [b"\xff", object(), float("inf"), float("nan")], ids=type)
def test_a_value_with_no_json_form_is_never_replaced_by_a_stand_in(value):
    def as_list(value: list[Any]): ...

    def as_text(value: str): ...

    shop = Shop(value)
    tools = [shop.fetch, shop.echo, as_list, as_text]
    lines = ["a = fetch()", *(f'{name}(value="$a.value$")' for name in ("as_list", "as_text", "echo"))]
    execution = execute(refract(lines, tools), tools)
    assert statuses(execution) == ["done", "blocked", "blocked", "done"]
    assert execution.output is value


@pytest.mark.parametrize(("second", "statuses"), [("a", ["done", "blocked"]), ("b", ["done", "done"])])
def test_a_call_that_is_echoed_under_its_id_runs_once(second, statuses):
    shop = Shop()
    calls = [{"id": name, "name": "pay", "arguments": {"amount": 1}} for name in ("a", second)]
    assert [outcome.status for outcome in execute(refract(calls, shop.tools), shop.tools).outcomes] == statuses
    assert len(shop.ran) == statuses.count("done")


def test_a_date_inside_text_has_no_quotes():
    shop = Shop(date(2031, 5, 4))

    def name_file(name: str):
        return name

    tools = [shop.fetch, name_file]
    assert execute(refract(["a = fetch()", 'name_file(name="$a.value$.txt")'], tools), tools).output == "2031-05-04.txt"


def step(name, tool, /, *after, **arguments):
    return {"id": name, "tool": tool, "args": arguments, "depends_on": [*after]}


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_step_waits_for_one_that_the_plan_puts_first_though_it_reads_nothing_of_it(is_guarded, direction):
    events = []

    async def get_page(name: str):
        events.append(f"start {name}")
        await asyncio.sleep(0)
        events.append(f"end {name}")

    plan = [step("a", "get_page", name="x"), step("b", "get_page", "a", name="y"), step("c", "get_page", name="z")]
    plan = plan[::direction]
    assert execute(Guard([get_page]).check(plan) if is_guarded else refract(plan, [get_page]), [get_page]).ok
    assert events.index("end x") < events.index("start y")
    assert events.index("start z") < events.index("end x")


@pytest.mark.parametrize(("first", "status", "then"), [("fail", "failed", "skipped"), ("pay", "blocked", "blocked")])
def test_it_does_not_run_if_that_one_does_not_complete(run, first, status, then):
    plan = [step("a", first), step("b", "echo", "a", value=1), step("c", "echo", "b", value=2), step("d", "fetch")]
    execution = run(plan, Shop().tools)
    assert {one.call.label: one.status for one in execution.outcomes} == {
        "a": status,
        "b": then,
        "c": then,
        "d": "done",
    }
