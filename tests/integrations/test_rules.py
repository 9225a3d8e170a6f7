"""The conversation and the policy's rules, inside each real framework."""

import json
from contextlib import nullcontext

import pytest

from refraction import Policy, ToolPolicy
from tests.integrations.harness import FRAMEWORKS, Play, Said

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)

POLICY = Policy(
    records={"forecast": {"lookup": "get_weather", "key": "city"}},
    rules=[
        {
            "tools": "send_email",
            "given": {"forecast": "context.home"},
            "require": "forecast.sky.startsWith('clear') && !calls.exists(c, c.tool == 'send_email' && !c.failed)",
            "message": "One invitation, and only in fair weather.",
        }
    ],
)


def mail(call_id):
    return [Said(call_id, "send_email", json.dumps({"to": "ann@park.example", "body": "Picnic?"}))]


@pytest.mark.parametrize("how", ["sync", "stream"])
def test_an_agent_is_stopped_by_a_rule_makes_the_look_up_and_finishes(framework, how):
    play = Play([mail("a"), [Said("b", "get_weather", '{"city": "Oslo"}')], mail("c"), mail("d")])
    assert framework(play, how, policy=POLICY, context=lambda _: {"home": "Oslo"}) == "done"
    assert 'Call get_weather(city="Oslo") first' in play.answer("a")
    assert play.ran == [("get_weather", "Oslo", 1), ("send_email", "ann@park.example", "Picnic?")]
    assert "One invitation" in play.answer("d")
    play.assert_history_is_acceptable()


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({}, False),
        ({"policy": Policy(grounding="warn")}, True),
        (
            {"mode": "probe", "policy": Policy(tools={"send_email": ToolPolicy(grounding="block", mode="repair")})},
            False,
        ),
    ],
)
def test_a_made_up_address_is_blocked_unless_the_policy_says_otherwise(framework, options, runs):
    play = Play([[Said("a", "send_email", '{"to": "bo@lake.example", "body": "Picnic?"}')]])
    assert framework(play, "async", **options) == "done"
    assert bool(play.ran) is runs


def test_a_context_function_may_be_async(framework):
    async def context(_):
        return {"home": "Oslo"}

    play = Play([mail("a")])
    assert framework(play, "async", policy=POLICY, context=context) == "done"
    assert 'Call get_weather(city="Oslo") first' in play.answer("a")


WATCHED = Policy(records=POLICY.records, rules=[POLICY.rules[0].model_copy(update={"mode": "probe"})])


@pytest.mark.parametrize(
    ("options", "goes_on"),
    [
        ({"mode": "probe", "policy": POLICY}, True),
        ({"policy": WATCHED}, True),
        ({"policy": POLICY}, False),
        (
            {"mode": "probe", "policy": POLICY.model_copy(update={"tools": {"send_email": ToolPolicy(mode="repair")}})},
            False,
        ),
    ],
)
def test_a_context_function_that_raises_stops_only_a_run_that_enforces_by_it(framework, options, goes_on, caplog):
    play = Play([mail("a")])
    with nullcontext() if goes_on else pytest.raises(KeyError):
        framework(play, "sync", context=lambda _: {}["home"], **options)
    assert (bool(play.ran), "the function for context failed" in caplog.text) == (goes_on, goes_on)
