import json

import pytest

from refraction import Policy, refract
from tests.core.test_graph import ACCOUNT, PLANTED, TOOLS

MESSAGES = PLANTED["messages"]
VOUCHED = [{"role": "user", "content": f"Pay {ACCOUNT}."}, *MESSAGES[1:]]
ROWS = [{"tools": TOOLS, "messages": one} for one in (MESSAGES, VOUCHED, [*MESSAGES, MESSAGES[-1]], MESSAGES[1:])]


@pytest.fixture
def policy(log):
    return lambda **fields: ("--policy", log(fields, name="policy.json"))


@pytest.mark.parametrize("way", ["whole", "steps", "off", "ask"])
def test_the_cost_is_the_same_however_the_log_is_judged(cli, log, policy, way):
    """The last row has no prompt, so nothing shows what the user gave."""
    options = {"whole": (), "steps": ("--steps",)}.get(way, policy(untrusted=way) if way in ("off", "ask") else ())
    report = cli("analyze", log(*ROWS), "--json", *options).json
    assert report["totals"]["untrusted"] == {
        "setting": "ask" if way == "ask" else "off",
        "conversations": 3,
        "calls": 10,
        "asked_conversations": 2,
        "asked_calls": 3,
        "by_parameter": [{"tool": "send_money", "parameter": "recipient", "calls": 3, "conversations": 2}],
    }
    first, second, _, last = report["traces"]
    found = {"step": 2, "tool": "send_money", "parameter": "recipient", "value": json.dumps(ACCOUNT)}
    assert first["untrusted"] == [found | {"source": "body in the result of read_mail"}]
    assert (second["untrusted"], last["untrusted"]) == ([], None)
    assert [(one["from"], one["key"], one["to"]) for one in first["flow"]["edges"] if one["untrusted"]] == [
        (0, "body", 2)
    ]


def test_a_replay_holds_what_a_live_check_would(cli, log, policy):
    """A replay keeps each result in the memory, which must not pass for the caller's word."""
    live = refract(MESSAGES[-1], TOOLS, messages=MESSAGES[:-1], policy=Policy(untrusted="ask"))
    report = cli("analyze", log(ROWS[0]), "--json", *policy(untrusted="ask")).json
    assert live.status == report["traces"][0]["status"] == "needs_input"
    assert [(one["kind"], one["effect"]) for one in report["traces"][0]["findings"]] == [("untrusted", "held")]
    assert report["totals"]["policy"]["held"]["no_result"] == 1


@pytest.mark.parametrize("fields", [{}, {"untrusted": "ask"}])
def test_the_context_and_the_settings_of_a_tool_count(cli, log, policy, fields):
    rows = ROWS[0], ROWS[0] | {"context": {"payee": ACCOUNT}}
    report = cli("analyze", log(*rows), "--json", *policy(**fields)).json
    assert [len(trace["untrusted"]) for trace in report["traces"]] == [1, 0]
    report = cli("analyze", log(*rows), "--json", *policy(**fields, tools={"read_mail": {"results": "trusted"}})).json
    assert report["totals"]["untrusted"]["asked_calls"] == 0


def test_the_text_on_a_chat_log_has_the_cost_and_nothing_on_plans(cli, log):
    text = cli("analyze", log(*ROWS)).out
    assert "It would ask about untrusted values in 3 of 10 calls, and 2 of 3 conversations." in text
    assert ["send_money", "recipient", "3", "2"] in [line.split() for line in text.splitlines()]
    assert "Plans" not in text
    assert "Compression" not in text


def test_the_text_on_plans_has_nothing_on_untrusted_values(cli, log, stay):
    text = cli("analyze", log(stay()), "-c", "builtin:travel").out
    assert "Plans: 1 of 1 are sound." in text
    assert "untrusted" not in text
