import asyncio
import copy
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refraction import Guard, OptionError, Policy, Refine, check
from refraction.runtime import AuditLog

GOOD = 'weather(city="Oslo")'
REPAIRABLE = 'Weather(city="Oslo", days="2")'
MISSING = "weather(days=2)"
HOPELESS = "zzz(q=1, r=2, s=3)"
CUT = '{"name": "weather", "arguments": {"city": "Os'


def itself(inputs, output):
    return output


def rows(stream):
    return [json.loads(line) for line in stream.getvalue().splitlines()]


def test_it_stops_at_the_threshold(script):
    outcome = Refine(script(0.1, 0.8, 1.0), 5, itself, 0.8)(topic="x")
    assert (outcome.output, outcome.score, outcome.iterations, outcome.exit_reason) == (0.8, 0.8, 2, "threshold_met")
    assert not outcome.runnable


def test_running_out_returns_the_earliest_best(script):
    outcome = Refine(script("a", "bb", "cc", ""), 4, lambda _, output: len(output), 9)()
    assert (outcome.output, outcome.exit_reason) == ("bb", "budget_exhausted")
    assert [attempt.score for attempt in outcome.attempts] == [1, 2, 2, 0]


def test_negative_scores_are_ranked(script):
    assert Refine(script(-3, -1, -2), reward_fn=itself)().output == -1


def test_no_threshold_uses_the_whole_budget_and_escalates_nothing(script):
    outcome = Refine(script(5, 7, 6), reward_fn=itself, threshold=None, escalate=lambda _: "called")()
    assert (outcome.output, outcome.iterations, outcome.escalation) == (7, 3, None)


@pytest.mark.parametrize(("chosen", "used"), [(None, [0, 0.5, 1]), ([0.2, 0.9], [0.2, 0.9, 0.2])])
def test_temperatures_vary(script, chosen, used):
    module = script(0)
    Refine(module, reward_fn=itself, temperatures=chosen)()
    assert module.column("temperature") == used


def test_a_module_gets_only_what_it_can_take():
    def first(module):
        return Refine(module, 1, lambda *_: 1)(question="q").output

    assert first(lambda question: question) == "q"
    assert first(lambda **all: all) == {"question": "q", "temperature": 0, "feedback": None}
    assert first(lambda turn, **inputs: (turn.number, inputs)) == (1, {"question": "q"})


def test_an_input_keeps_its_name():
    outcome = Refine(lambda temperature, self: (temperature, self), 1, lambda *_: 1)(temperature=70, self=1)
    assert outcome.output == (70, 1)


def test_a_repairable_candidate_costs_one_call(script, catalog):
    outcome = Refine(script(REPAIRABLE), catalog=catalog)()
    assert (outcome.score, outcome.model_calls, outcome.runnable) == (1, 1, True)
    assert outcome.output == 'weather(city="Oslo", days=2)'
    assert outcome.attempts[0].reply == REPAIRABLE
    assert outcome.calls[0].arguments == {"city": "Oslo", "days": 2}


def test_the_default_reward_ranks_by_nearness_to_running(script, catalog):
    replies = ["", HOPELESS, "send_mail()", MISSING, f"{GOOD}\n" * 200 + MISSING, GOOD]
    scores = [attempt.score for attempt in Refine(script(*replies), 6, catalog=catalog)().attempts]
    assert 0 == scores[0] == scores[1] < scores[2] < scores[3] < scores[4] < 0.5 < scores[5] == 1


@pytest.mark.parametrize("empty", ["", None, [], "It is sunny.", {"role": "assistant", "content": ""}])
@pytest.mark.parametrize("reward", [None, lambda *_: 1])
def test_an_empty_reply_earns_nothing_where_a_call_is_required(script, catalog, empty, reward):
    outcome = Refine(script(empty), reward_fn=reward, catalog=catalog)()
    assert (outcome.score, outcome.runnable, outcome.exit_reason) == (0, False, "budget_exhausted")
    assert Refine(script(empty), reward_fn=reward, catalog=catalog, require_call=False)().score == 1


@pytest.mark.parametrize("unsound", [MISSING, HOPELESS, CUT, f"{GOOD}\n{MISSING}"])
def test_no_reward_makes_an_unsound_candidate_runnable(script, catalog, unsound):
    outcome = Refine(script(unsound), reward_fn=lambda *_: 1, catalog=catalog)()
    assert not outcome.runnable and outcome.calls == [] and outcome.exit_reason == "budget_exhausted"


def test_a_reply_nested_past_all_reason_is_a_result(script, catalog):
    nested = []
    for _ in range(3000):
        nested = [nested]
    assert Refine(script([{"name": "weather", "arguments": {"city": nested}}]), catalog=catalog)().score == 0


@pytest.mark.parametrize("echo", ["$city$", "$your_city$", "<city name>"])
def test_a_placeholder_sent_back_is_no_answer(script, catalog, echo):
    outcome = Refine(script(MISSING, f'weather(city="{echo}")', GOOD), catalog=catalog)()
    assert [attempt.runnable for attempt in outcome.attempts] == [False, False, True]


def test_a_reference_is_an_answer(script, catalog):
    assert Refine(script(MISSING, 'weather(city="$home$")'), catalog=catalog, memory={"home": "Oslo"})().runnable
    assert Refine(script("send_mail()", f'sky = {GOOD}\nsend_mail(to="Ann", body="$sky$")'), catalog=catalog)().runnable


def test_a_sound_candidate_beats_one_that_scores_higher(script, catalog):
    loop = Refine(script(MISSING, GOOD), 2, lambda _, __, result: 0.2 if result.runnable else 0.9, catalog=catalog)
    assert loop().output == GOOD


def test_a_low_threshold_settles_for_an_open_question(script, catalog):
    outcome = Refine(script(MISSING), threshold=0.25, catalog=catalog)()
    assert (outcome.exit_reason, outcome.iterations, outcome.runnable) == ("threshold_met", 1, False)


def test_memory_values_reach_the_output_but_not_the_model(script, catalog):
    module = script('send_mail(to="$boss$")', 'send_mail(to="$boss$", body="Hi")')
    outcome = Refine(module, catalog=catalog, memory={"boss": "ann@example.com"})()
    assert "ann@example.com" in outcome.output and "ann@example.com" not in str(module.seen)


def test_escalation_gets_the_best_candidate(script, catalog):
    loop = Refine(script(HOPELESS, MISSING, ""), catalog=catalog, escalate=lambda run: run.result.answer(city="Rome"))
    outcome = loop()
    assert outcome.escalation.runnable and not outcome.runnable
    assert loop.update(module=script(GOOD))().escalation is None


def test_failures_within_the_count_are_attempts(script):
    outcome = Refine(script(ValueError("down"), 1), reward_fn=itself, fail_count=1)()
    assert outcome.output == 1 and str(outcome.attempts[0].error) == "down"


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_one_failure_too_many_raises_and_keeps_the_run(script, allowed):
    with pytest.raises(ValueError, match="down") as caught:
        Refine(script(0.5, ValueError("down")), 9, itself, fail_count=allowed)()
    so_far = caught.value.refine_result
    assert (so_far.output, so_far.iterations, so_far.exit_reason) == (0.5, allowed + 2, "failed")


def test_fail_count_starts_afresh_for_each_run(script):
    loop = Refine(script(*[ValueError(), 1] * 3), reward_fn=itself, fail_count=1)
    assert [loop().iterations for _ in range(3)] == [2, 2, 2]


@pytest.mark.parametrize("budget", [1, 2, 3])
def test_a_run_with_no_candidate_raises(script, budget):
    with pytest.raises(ValueError, match="no candidate"):
        Refine(script(ValueError()), budget, itself)()


def test_a_reward_that_raises_or_gives_nan_fails_only_its_attempt(script):
    outcome = Refine(script("many", "nan", "1"), reward_fn=lambda _, output: float(output))()
    assert [(attempt.reply, attempt.score) for attempt in outcome.attempts] == [("many", None), ("nan", None), ("1", 1)]


@pytest.mark.parametrize("reward", [(0.5, "Shorter."), SimpleNamespace(score=0.5, feedback="Shorter.")])
def test_a_reward_can_give_advice(script, reward):
    module = script("text")
    Refine(module, 2, lambda *_: reward)()
    assert "Shorter." in module.seen[1]["feedback"]


def test_a_broken_contract_raises_at_once(script):
    module = script("x")
    with pytest.raises(OptionError, match="must return a number"):
        Refine(module, reward_fn=lambda *_: None)()
    assert len(module.seen) == 1
    with pytest.raises(OptionError, match="question"):
        Refine(lambda question: 1, reward_fn=itself)(qestion="?")


def test_a_broken_check_costs_no_second_call(script, catalog):
    module = script(GOOD)
    with pytest.raises(OptionError, match="check"):
        Refine(module, catalog=catalog, policy=Policy(checks=[lambda call: 1 / 0]))()
    assert len(module.seen) == 1


def test_nothing_of_the_callers_is_mutated(catalog):
    inputs = {"messages": [{"role": "user"}], "lock": threading.Lock(), "tags": {"a"}}
    draft = [{"name": "Weather", "arguments": {"days": "2"}}]
    before = copy.deepcopy(draft)

    def module(messages, lock, tags, previous):
        assert (messages, lock, tags) == ([{"role": "user"}], inputs["lock"], {"a"})
        messages[0].clear()
        tags.clear()
        previous.clear()
        return draft

    def vandal(given, output, *_):
        given["messages"].clear()
        output.clear()

    loop = Refine(module, 3, lambda *pair: vandal(*pair) or 0, fail_count=0, catalog=catalog, critic=vandal)
    assert loop.improve(draft, **inputs).output == before == draft
    assert inputs["messages"] == [{"role": "user"}]


@pytest.mark.parametrize(("effort", "iterations"), [("low", 1), ("medium", 3), ("high", 6), ("max", 10)])
def test_effort_sets_the_budget_and_a_guard_bounds_it(script, catalog, effort, iterations):
    loop = Refine(script(MISSING), catalog=catalog, effort=effort)
    assert loop().iterations == iterations
    assert loop.update(guard=Guard(max_iterations=4))().iterations == min(iterations, 4)


def test_a_guard_lends_its_catalog_policy_mode_and_log(script, catalog):
    log = io.StringIO()
    assert Refine(script(REPAIRABLE, GOOD), guard=Guard(catalog, mode="validate", audit=log))().iterations == 2
    assert [row["kind"] for row in rows(log)] == ["refine"]
    refusing = Guard(catalog, mode="probe", policy=Policy(checks=[lambda call: "Not today."]))
    assert not Refine(script(GOOD), guard=refusing)().runnable
    assert Refine(script(1), reward_fn=itself, guard=refusing, kind="text")().exit_reason == "threshold_met"


def test_settings_change_between_runs(script):
    loop = Refine(script(0.5), reward_fn=itself, effort="high")
    loop.N = 2
    assert (loop().iterations, loop.effort) == (2, None)
    assert loop.update(threshold=0.5)().iterations == 1
    with pytest.raises(OptionError):
        loop.update(threshold=0.9, N=0)
    with pytest.raises(OptionError, match="treshold"):
        loop.treshold = 0.9
    assert loop.threshold == 0.5


@pytest.mark.parametrize(
    "bad",
    [
        {"N": 0},
        {"N": True},
        {"module": "gpt"},
        {"fail_count": -1},
        {"threshold": float("nan")},
        {"effort": "huge"},
        {"detail": "all"},
        {"strategy": "guess"},
        {"temperatures": []},
        {"reward_fn": None},
        {"kind": "calls"},
        {"guard": 3},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(OptionError, match=next(iter(bad)).replace("kind", "catalog")):
        Refine(**{"module": str, "reward_fn": itself} | bad)


def test_each_run_writes_one_row_without_values(script, catalog):
    log = io.StringIO()
    loop = Refine(script(MISSING, GOOD, MISSING), 2, catalog=catalog, audit=log, target="trip")
    loop(secret="Bergen"), loop()
    with pytest.raises(KeyError):
        loop.update(module=script(KeyError("Bergen")))()
    assert [(row["target"], row["iterations"], row["score"], row["exit_reason"]) for row in rows(log)] == [
        ("trip", 2, 1, "threshold_met"),
        ("trip", 2, 0.3, "budget_exhausted"),
        ("trip", 2, None, "failed"),
    ]
    assert "Oslo" not in log.getvalue() and "Bergen" not in log.getvalue()
    loop.update(module=script(GOOD), audit=AuditLog(log, values=True))()
    assert rows(log)[-1]["output"] == GOOD


def test_the_row_is_written_even_if_escalation_fails(script):
    log = io.StringIO()
    with pytest.raises(ZeroDivisionError) as caught:
        Refine(script(0), reward_fn=itself, audit=log, escalate=lambda _: 1 / 0)()
    assert len(rows(log)) == 1 and caught.value.refine_result.output == 0


def test_every_callback_may_be_async():
    async def module(feedback):
        return feedback

    async def reward(inputs, output):
        return 0.5 if output else 0

    async def critic(*_):
        return "More."

    async def escalate(outcome):
        return outcome.output.upper()

    loop = Refine(module, reward_fn=reward, critic=critic, escalate=escalate)
    assert asyncio.run(loop.acall()).escalation == "MORE."
    assert asyncio.run(loop.aimprove("draft")).model_calls == 2
    with pytest.raises(OptionError, match="acall"):
        loop()


def test_blocking_modules_do_not_hold_the_event_loop():
    meeting = threading.Barrier(2, timeout=30)
    loop = Refine(lambda: meeting.wait(), 1, itself)

    async def both():
        return await asyncio.gather(loop.acall(), loop.acall())

    assert {outcome.output for outcome in asyncio.run(both())} == {0, 1}


def test_an_exhausted_iterator_is_a_failed_attempt():
    for run in (lambda loop: loop(), lambda loop: asyncio.run(loop.acall())):
        replies = iter([0.5])
        assert run(Refine(lambda: next(replies), reward_fn=itself)).output == 0.5  # noqa: B023
    with pytest.raises(RuntimeError, match="StopIteration"):
        Refine(lambda: next(replies), reward_fn=itself)()


def test_cancelling_ends_the_run_and_is_logged():
    log = io.StringIO()

    async def module():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(Refine(module, reward_fn=itself, audit=log).acall())
    assert [row["error"] for row in rows(log)] == ["CancelledError"]


def test_threads_share_one_loop(catalog):
    loop = Refine(lambda city, feedback: f'weather(city="{city}")' if feedback else MISSING, catalog=catalog)
    cities = [f"City {number}" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda city: loop(city=city).calls[0].arguments["city"], cities)) == cities


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    replies=st.lists(
        st.sampled_from([GOOD, REPAIRABLE, MISSING, HOPELESS, CUT, ""]) | st.text(max_size=20), min_size=1
    ),
    scores=st.none() | st.lists(st.floats(0, 1), min_size=5, max_size=5),
    strategy=st.lists(
        st.sampled_from(["self_reflection", "propose_critique_refine", "grow_until_threshold", "best_of_n"]),
        min_size=1,
        max_size=3,
    ),
    budget=st.integers(1, 5),
)
def test_any_run_is_bounded_sound_and_returns_its_best(catalog, replies, scores, strategy, budget):
    def module(turn):
        return replies[turn.number % len(replies)]

    reward = scores and (lambda _, output: scores[len(str(output)) % 5])
    outcome = Refine(module, budget, reward, fail_count=0, catalog=catalog, strategy=strategy)()
    assert outcome.iterations == budget or (outcome.exit_reason == "threshold_met" and outcome.iterations < budget)
    assert (outcome.runnable, outcome.score) == max((attempt.runnable, attempt.score) for attempt in outcome.attempts)
    assert not outcome.runnable or (outcome.calls and not check(outcome.output, catalog))
    assert json.loads(json.dumps(outcome.to_json()))["format_version"] == 1


def test_a_call_that_is_resent_alone_does_not_pass_its_reference_as_text():
    note = 'add_note(ticket_id=1, text="$var1.name$")'
    replies = iter([f'var1 = find_customer(email="a@b.c")\n{note[:-1]}, colour="red")', note])
    assert not Refine(lambda: next(replies), N=2, catalog="builtin:helpdesk")().runnable
