import pytest

from refraction import OptionError, Policy, Refine, ToolPolicy, refract
from refraction.runtime.refine import offer_feedback

FAULTY = 'weather(city="Oslo", colour="red")'
LEVELS = ("issues", "suggestions", "corrected")


def test_each_level_says_more(catalog):
    issues, suggestions, corrected = (offer_feedback({}, FAULTY, 0, 1, catalog=catalog, detail=d) for d in LEVELS)
    assert all("colour" in advice for advice in (issues, suggestions, corrected))
    assert "Drop colour" in suggestions and "Drop colour" not in issues
    assert 'weather(city="Oslo")' in corrected and 'weather(city="Oslo")' not in issues + suggestions


def test_a_loop_advises_with_its_own_settings(catalog):
    assert "Drop colour" in Refine(catalog=catalog, detail="suggestions").offer_feedback({}, FAULTY, 0, 1)


def test_a_result_needs_no_catalog(catalog):
    assert "colour" in offer_feedback({}, refract(FAULTY, catalog), 0.4, 1)


def test_good_outputs_get_no_advice_and_unsound_ones_always_do(catalog):
    assert offer_feedback({}, 'weather(city="Oslo")', 1, 1, catalog=catalog) == offer_feedback({}, "Hi", 1, 1) == ""
    assert "colour" in offer_feedback({}, FAULTY, 1, 1, catalog=catalog)


def test_prose_is_told_its_score():
    assert "scored 0.25, and it must reach 0.9" in offer_feedback({}, "Hi", 0.25, 0.9)


@pytest.mark.parametrize("reply", ["It is sunny.", "zzz(q=1, r=2, s=3)"])
def test_the_tools_are_listed_without_those_withheld(catalog, reply):
    policy = Policy(tools={"send_mail": ToolPolicy(withheld=True)})
    assert "The tools are: weather." in offer_feedback({}, reply, 0, 1, catalog=catalog, policy=policy)


@pytest.mark.parametrize("detail", LEVELS)
def test_advice_is_short_and_holds_no_memory_value(catalog, detail):
    reply = 'weather(city="Oslo", days="$user.age$")\n' + "send_mail()\n" * 300
    memory = {"user": {"to": "SECRET", "name": "SECRET"}, "body": "SECRET"}
    advice = offer_feedback({}, reply, 0, 1, catalog=catalog, memory=memory, detail=detail)
    assert advice and "SECRET" not in advice and len(advice) < 8000


@pytest.mark.parametrize("detail", LEVELS)
def test_a_fault_behind_a_misspelt_name_is_named(catalog, detail):
    assert "city" in offer_feedback({}, "Weather()", 0, 1, catalog=catalog, detail=detail)


def test_a_critic_writes_the_advice_and_may_build_on_the_default(catalog):
    def critic(inputs, outputs, reward, threshold, advice, result):
        return f"{inputs['q']} {outputs} {reward}/{threshold} {result.status} {'colour' in advice}"

    assert (
        offer_feedback({"q": "?"}, FAULTY, 0, 1, catalog=catalog, critic=critic) == f"? {FAULTY} 0/1 needs_input True"
    )


@pytest.mark.parametrize("bad", [{"detail": "all"}, {"critic": lambda *_: 3}, {"critic": lambda: ""}, {"critic": "x"}])
def test_a_callers_mistake_raises(bad):
    with pytest.raises(OptionError, match=next(iter(bad))):
        offer_feedback({}, "Hi", 0, 1, **bad)
