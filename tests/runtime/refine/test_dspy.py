import asyncio
import dataclasses

import dspy
import pytest
from dspy.clients.engines.dummy_engine import DummyEngine
from dspy.utils import DummyLM

from refraction import OptionError, Refine
from refraction.integrations.dspy import as_module, refract_prediction, reward_function

ADVICE = {"discussion": "A city is missing.", "advice": {"self": "Name the city."}}


def weather(city: str, days: int = 1):
    """The forecast for a city."""


TOOLS = [dspy.Tool(weather)]


class Choose(dspy.Signature):
    question: str = dspy.InputField()
    tools: list[dspy.Tool] = dspy.InputField()
    chosen: dspy.ToolCalls = dspy.OutputField()


def calling(name, **arguments):
    return {"chosen": {"tool_calls": [{"name": name, "args": arguments}]}}


@pytest.fixture
def length_stops(monkeypatch):
    complete = DummyEngine.complete
    monkeypatch.setattr(DummyEngine, "complete", lambda *a: dataclasses.replace(complete(*a), finish_reason="length"))


def test_the_reward_drops_into_dspy_refine():
    lm = DummyLM([calling("weather", days=2), ADVICE, calling("Weather", city="Oslo", days="2")])
    with dspy.context(lm=lm):
        loop = dspy.Refine(dspy.Predict(Choose), N=3, reward_fn=reward_function(), threshold=1.0)
        result = refract_prediction(loop(question="Oslo?", tools=TOOLS), TOOLS)
    assert (result.status, result.calls[0].arguments) == ("repaired", {"city": "Oslo", "days": 2})


def test_the_reward_can_insist_on_flawless_text(catalog):
    lm = DummyLM([{"plan": "-", "steps": steps} for steps in ('Weather(city="Oslo")', 'weather(city="Oslo")')])
    with dspy.context(lm=lm):
        reward = reward_function(catalog, repaired=0.9)
        loop = dspy.BestOfN(dspy.ChainOfThought("question -> steps"), N=2, reward_fn=reward, threshold=1.0)
        assert loop(question="Oslo?").steps == 'weather(city="Oslo")'


def test_no_call_earns_nothing(catalog):
    nothing = dspy.Prediction(chosen=dspy.ToolCalls(tool_calls=[]))
    assert reward_function(catalog)({}, nothing) == 0
    assert reward_function(catalog, require_call=False)({}, nothing) == 1


def test_a_reply_that_was_cut_off_is_rejected_though_dspy_closed_it(length_stops):
    with dspy.context(lm=DummyLM([calling("weather", city="Os")] * 2), trace=[]):
        loop = dspy.Refine(dspy.Predict(Choose), N=1, reward_fn=reward_function(), threshold=1.0)
        assert refract_prediction(loop(question="Oslo?", tools=TOOLS), TOOLS).status == "rejected"
        ours = Refine(as_module(dspy.Predict(Choose)), N=1, catalog=[weather])
        assert not ours(question="Oslo?", tools=TOOLS).runnable


def test_an_unclear_field_or_catalog_is_the_callers_to_name(catalog):
    prediction = dspy.Prediction(plan='weather(city="Oslo")', note="Hi")
    assert reward_function(catalog, field="plan")({}, prediction) == 1
    with pytest.raises(OptionError, match="plan, note"):
        reward_function(catalog)({}, prediction)
    with pytest.raises(OptionError, match="catalog"):
        reward_function()({}, prediction)


@pytest.mark.parametrize("run", [lambda loop, **i: loop(**i), lambda loop, **i: asyncio.run(loop.acall(**i))])
def test_a_program_in_our_loop_gets_advice_at_no_extra_call(run):
    program = dspy.Predict(Choose)
    lm = DummyLM([calling("weather", days=2), calling("Weather", city="Oslo")])
    with dspy.context(lm=lm):
        outcome = run(Refine(as_module(program), catalog=[weather], fail_count=0), question="Oslo?", tools=TOOLS)
    assert (outcome.iterations, outcome.output.tool_calls[0].name) == (2, "weather")
    assert "city is missing" in dspy.clients.base_lm.GLOBAL_HISTORY[-1]["messages"][0]["content"]
    assert program.lm is None and program.signature is Choose


def test_without_a_catalog_the_reward_sees_the_prediction():
    with dspy.context(lm=DummyLM([{"answer": "It is Brussels"}, {"answer": "Brussels"}])):
        loop = Refine(as_module(dspy.Predict("question -> answer")), reward_fn=lambda _, p: " " not in p.answer)
        assert loop(question="Capital?").output.answer == "Brussels"


def test_a_bare_module_gets_only_what_its_forward_takes():
    class Echo(dspy.Module):
        def forward(self, question):
            return dspy.Prediction(answer=question)

    assert Refine(Echo(), reward_fn=lambda *_: 1)(question="Hi").output.answer == "Hi"


def test_a_tool_that_takes_any_keyword_is_not_blocked():
    def save(title: str, **rest):
        return rest

    tool = dspy.Tool(save)
    result = refract_prediction('save(title="A", colour="red")', [tool])
    assert result.status == "valid"
    assert tool(**result.calls[0].arguments) == {"colour": "red"}


def test_a_bad_key_is_sent_once(endpoint):
    endpoint.replies = [401] * 3
    lm = dspy.LM("openai/tiny", api_base=endpoint.url, api_key="wrong", cache=False)
    with dspy.context(lm=lm), pytest.raises(dspy.LMAuthError):
        Refine(as_module(dspy.Predict("question -> calls")), N=3, catalog=[weather])(question="Oslo?")
    assert len(endpoint.requests) == 1
