import pytest

from refraction import OptionError, Refine
from refraction.runtime.refine import (
    best_of_n,
    compose,
    grow_until_threshold,
    propose_critique_refine,
    rewrite_until_fixed,
    self_reflection,
)


def fifths(inputs, output):
    return len(output) / 5


def two_calls(inputs, output, result):
    return len(result.calls) / 2


def stages(outcome):
    return [attempt.strategy for attempt in outcome.attempts[1:]]


def test_rules_run_to_a_fixed_point_with_no_second_call(script):
    squeeze = rewrite_until_fixed(lambda text: text.replace("  ", " "), str.strip)
    outcome = Refine(script(" a        b "), reward_fn=fifths, strategy=squeeze, escalate=lambda _: "told")()
    assert (outcome.output, outcome.model_calls, outcome.exit_reason) == ("a b", 1, "fixed_point")
    assert outcome.escalation == "told"


@pytest.mark.parametrize("rule", [lambda text: text + "x", str.swapcase])
def test_rules_that_never_settle_run_out(script, rule):
    outcome = Refine(script("a"), reward_fn=lambda *_: 0, strategy=rewrite_until_fixed(rule, passes=4))()
    assert outcome.exit_reason == "budget_exhausted" and len(outcome.output) <= 5


def test_rules_alone_still_need_one_candidate(script):
    outcome = Refine(script(TimeoutError(), "a"), reward_fn=fifths, strategy=rewrite_until_fixed)()
    assert (outcome.output, outcome.iterations) == ("a", 2)


def test_a_draft_needs_no_module(catalog):
    loop = Refine(catalog=catalog)
    outcome = loop.improve('Weather(city="Oslo")')
    assert (outcome.output, outcome.model_calls, outcome.exit_reason) == ('weather(city="Oslo")', 0, "threshold_met")
    assert loop.improve("weather()").exit_reason == "fixed_point"
    with pytest.raises(OptionError, match="no module"):
        loop()
    with pytest.raises(OptionError, match="needs a module"):
        loop.strategy = "self_reflection"


def test_what_a_rule_writes_is_checked(script, catalog):
    breaking = rewrite_until_fixed(lambda text: "weather()")
    assert not Refine(script('weather(city="Oslo")'), catalog=catalog, strategy=breaking)().runnable


def test_self_reflection_follows_the_latest_reply_and_recalls_earlier_faults(script, catalog):
    module = script("weather()", 'send_mail(to="Ann")', ValueError(), "")
    Refine(module, 4, catalog=catalog, strategy=self_reflection)()
    assert module.column("previous") == [None, "weather()", 'send_mail(to="Ann")', 'send_mail(to="Ann")']
    assert "city" in module.seen[2]["feedback"] and "body" in module.seen[2]["feedback"]


def test_propose_critique_refine_revises_the_best_and_critiques_it_once(script):
    module, judged = script("aa", "b", "ccc", ""), []

    def critic(inputs, output, reward, threshold):
        judged.append((inputs, output, reward, threshold))
        return f"Longer than {output}."

    Refine(module, 4, fifths, strategy=propose_critique_refine, critic=critic)(topic="x")
    assert module.column("previous") == [None, "aa", "aa", "ccc"]
    assert module.column("feedback") == [None, "Longer than aa.", "Longer than aa.", "Longer than ccc."]
    assert judged == [({"topic": "x"}, "aa", 0.4, 1), ({"topic": "x"}, "ccc", 0.6, 1)]


def test_a_critic_that_raises_leaves_the_default_advice(script, caplog):
    module = script("a")
    Refine(module, 2, fifths, critic=lambda *_: 1 / 0)()
    assert "scored 0.2" in module.seen[1]["feedback"] and "critic raised" in caplog.text


def test_best_of_n_gives_no_advice(script):
    module = script("a")
    Refine(module, reward_fn=fifths, strategy=best_of_n)()
    assert module.column("feedback") == module.column("previous") == [None] * 3


@pytest.mark.parametrize(
    ("replies", "grown"),
    [
        (([1, 2], [2, 3, 3], 4), [1, 2, 3, 4]),
        (((1,), [2], None), (1, 2)),
        (({"a": 1}, {"b": 2}, {}), {"a": 1, "b": 2}),
        (({1}, {2}, {1}), {1, 2}),
        (("a", "b", "b"), "a\nb"),
        (("a", "ab", ""), "ab"),
    ],
)
def test_growth_joins_values(script, replies, grown):
    assert Refine(script(*replies), reward_fn=fifths, kind="collection")().output == grown


def test_growth_keeps_what_does_no_harm_and_sets_aside_what_does(script):
    module = script([1], [-5], [0], [2], [99])
    outcome = Refine(module, 9, lambda _, items: sum(items), 3, strategy=grow_until_threshold)()
    assert (outcome.output, outcome.iterations) == ([1, 0, 2], 4)
    assert "only what should be added" in module.seen[1]["feedback"]


def test_growth_takes_a_merge_function(script):
    adding = grow_until_threshold(merge=lambda total, more: total + more)
    assert Refine(script(0.5), reward_fn=lambda _, total: total, strategy=adding)().output == 1
    with pytest.raises(OptionError, match="merge"):
        Refine(script(0.5), reward_fn=lambda _, total: total, strategy=grow_until_threshold)()


def test_growth_of_calls_repeats_none(script, catalog):
    module = script('weather(city="Oslo")', 'Weather(city="Oslo")', 'WEATHER(city="Oslo")\nweather(city="Rome")')
    outcome = Refine(module, reward_fn=two_calls, catalog=catalog, strategy=grow_until_threshold)()
    assert [call.arguments["city"] for call in outcome.calls] == ["Oslo", "Rome"] and outcome.iterations == 3


def test_growth_replaces_a_blocked_call_but_never_just_drops_it(script, catalog):
    first = 'weather(city="Oslo")\nsend_mail(to="Ann")'
    loop = Refine(script(first, "", 'weather(city="Oslo")'), catalog=catalog, strategy=grow_until_threshold)
    assert not loop().runnable
    loop.module = script(first, 'send_mail(to="Ann", body="Hi")')
    assert [call.name for call in loop().calls] == ["weather", "send_mail"]


@pytest.mark.parametrize(
    "doubtful",
    [
        {"finish_reason": "length", "tool_calls": [{"name": "weather", "arguments": {"city": "Ro"}}]},
        'I could call weather(city="Rome") if you like.',
    ],
)
def test_growth_does_not_launder_a_doubtful_reply(script, catalog, doubtful):
    outcome = Refine(script('weather(city="Oslo")', doubtful), 2, two_calls, catalog=catalog, kind="collection")()
    assert len(outcome.calls) == 1


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (compose(best_of_n, self_reflection), ["best_of_n"] * 3 + ["self_reflection"] * 2),
        ("best_of_n+self_reflection", ["best_of_n"] * 3 + ["self_reflection"] * 2),
        (["best_of_n", [self_reflection(1)]], ["best_of_n"] * 4 + ["self_reflection"]),
        ([best_of_n(1), self_reflection(1)], ["best_of_n", "self_reflection"]),
        ([best_of_n(99), self_reflection], ["best_of_n"] * 5),
    ],
)
def test_a_composition_shares_one_budget(script, strategy, expected):
    assert stages(Refine(script("a"), 6, fifths, strategy=strategy)()) == expected


def test_rules_apply_to_every_candidate_of_a_composition(script):
    strategy = [rewrite_until_fixed(str.strip), self_reflection]
    assert Refine(script("  a  ", " abcde "), 2, fifths, strategy=strategy)().output == "abcde"


def test_the_default_depends_on_the_kind_of_target(script, catalog):
    assert stages(Refine(script(""), 2, catalog=catalog)()) == ["self_reflection"]
    assert stages(Refine(script(""), 2, fifths)()) == ["propose_critique_refine"]
    assert stages(Refine(script(""), 2, fifths, kind="collection")()) == ["grow_until_threshold"]


@pytest.mark.parametrize(
    "make",
    [compose, lambda: self_reflection(0), lambda: rewrite_until_fixed("x"), lambda: grow_until_threshold(merge=1)],
)
def test_a_bad_strategy_is_refused(make):
    with pytest.raises(OptionError):
        make()
