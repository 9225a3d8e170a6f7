import pytest

from refraction import Guard, OptionError, Policy, PolicyWarning, refract
from refraction.checker import policy_fit
from tests.history.shop import TOOLS, codes, says, tool

REFUND, GET_USER = says("refund", order_id="A-1001", amount=5), says("get_user", user_id="u_1")
WITHHELD = {"withheld": True}


def never(name):
    return {"tools": name, "require": "false"}


def told(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "refraction.policy"]


@pytest.mark.parametrize("name", ["refnud", "refnd", "refunds", "Refund"])
@pytest.mark.parametrize(
    "settings",
    [
        lambda name: {"tools": {name: WITHHELD}},
        lambda name: {"tools": {name: {"effects": "destructive"}}},
        lambda name: {"tools": {name: {"withheld_parameters": ["amount"]}}},
        lambda name: {"tools": {name: {"grounding": "block"}}},
        lambda name: {"ordering": [("log_in", name)]},
        lambda name: {"rules": [never(name)]},
        lambda name: {"rules": [{"tools": "refund", "require": f"!calls.exists(c, c.tool == '{name}')"}]},
    ],
)
def test_a_near_miss_is_an_error_or_blocks_that_tool(settings, name, caplog):
    policy = Policy(**settings(name))
    with pytest.raises(OptionError, match="the nearest is 'refund'"):
        refract(GET_USER, TOOLS, policy=policy)
    with pytest.raises(OptionError, match="correct the name"):
        Guard(TOOLS, policy=policy)
    guard, misspelt_call = Guard(policy=policy), says("re_fund", order_id="A-1001", amount=5)
    replies = GET_USER, REFUND, misspelt_call
    assert [guard.check(one, catalog=TOOLS, messages=[]).runnable for one in replies] == [True, False, False]
    (message,) = told(caplog)
    assert (repr(name) in message, message.endswith("This blocks refund")) == (True, True)


def test_a_typo_is_not_excused_by_a_right_spelling_elsewhere():
    policy = Policy(tools={"refund": {"mode": "repair"}, "refnud": WITHHELD})
    assert not Guard(policy=policy).check(REFUND, catalog=TOOLS).runnable


def test_a_guard_holds_for_a_tool_that_the_host_lists_under_a_prefix():
    guard = Guard(policy=Policy(tools={"refund": WITHHELD}))
    assert not guard.check(says("mcp__shop__refund"), catalog=[tool("mcp__shop__refund")]).runnable


@pytest.mark.parametrize(
    "settings",
    [
        {"tools": {"get_users": WITHHELD, "get_user": {"effects": "read_only"}}},
        {"tools": {"get_users": WITHHELD}, "rules": [{"tools": "get_user", "require": "true"}]},
        {"tools": {"get_usr": WITHHELD, "get_user": {}}},
        {"tools": {"set_user": WITHHELD}},
        {"tools": {"drop_table": WITHHELD}, "ordering": [("connect", "query")]},
    ],
)
def test_names_of_other_tools_only_warn(settings):
    policy = Policy(**settings)
    result = refract(GET_USER, TOOLS, policy=policy)
    assert (result.runnable, set(codes(result, "warning"))) == (True, {"idle-rule"})
    with pytest.warns(PolicyWarning):
        assert Guard(TOOLS, policy=policy).check(GET_USER, messages=[]).runnable


def test_two_rules_may_be_for_two_like_tools_of_which_a_turn_has_one():
    policy = Policy(rules=[never("get_users"), {"tools": "get_user", "require": "true"}])
    assert Guard(policy=policy).check(GET_USER, catalog=TOOLS).runnable


def test_the_operator_hears_once_of_a_rule_that_matches_no_tool(caplog):
    guard = Guard(policy=Policy(rules=[never("issue_credit")]))
    for count in range(len(TOOLS)):
        guard.check(REFUND, catalog=TOOLS[count:])
    assert ["'issue_credit'" in message for message in told(caplog)] == [True]


def test_what_was_told_is_remembered_only_for_recent_policies():
    for _ in range(100):
        Guard(policy=Policy(tools={"other": WITHHELD})).check(REFUND, catalog=TOOLS)
    assert len(policy_fit._reported) < 100
