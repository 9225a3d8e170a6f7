import pytest

from refraction import OptionError, Policy, ToolPolicy, check, refract

RULES = [("log_in", "pay")]
POLICY = Policy(ordering=RULES)
LOG_IN, PAY = 'log_in(user="ana")', 'pay(amount="5")'


def names(result):
    return [call.name for call in result.calls]


@pytest.mark.parametrize(
    ("sequence", "called", "codes"),
    [
        ([LOG_IN, PAY], [], []),
        ([PAY], ["log_in"], []),
        ([PAY], "log_in", []),
        ([PAY], ["find_item"], ["missing-prerequisite"]),
        ([PAY, LOG_IN], [], ["out-of-order"]),
    ],
)
def test_check_and_refract_agree_on_the_rule(shop, sequence, called, codes):
    assert [issue.code for issue in check(sequence, shop, policy=POLICY, called=called)] == codes
    assert (refract(sequence, shop, policy=POLICY, called=called).status == "valid") == (not codes)


def test_a_late_call_is_moved_up(shop, assert_sound):
    result = refract([PAY, PAY, LOG_IN], shop, policy=POLICY)
    assert (result.status, names(result)) == ("repaired", ["log_in", "pay", "pay"])
    assert [(edit.kind, edit.grade) for edit in result.edits] == [("move_call", "safe")]
    assert_sound(result, shop, policy=POLICY)


def test_a_move_past_another_call_with_effects_is_confirmed(shop):
    result = refract([PAY, 'add_to_cart(item_id="a", quantity="1")', LOG_IN], shop, policy=POLICY)
    assert [question.kind for question in result.questions] == ["confirm"]
    assert [call.status for call in result.calls] == ["needs_input", "needs_input", "valid"]


def test_a_moved_call_takes_its_producer_along(shop, accept, assert_sound):
    sequence = [f"a = {PAY}", 'b = find_item(query="x")', 'c = log_in(user="$b.item_id$")']
    result = refract(sequence, shop, policy=POLICY)
    assert not any(call.runnable for call in result.calls)
    assert names(accept(result)) == ["find_item", "log_in", "pay"]
    assert accept(result).status == "repaired"
    assert_sound(accept(result), shop, policy=POLICY)


def test_a_missing_call_is_inserted_and_blocks_only_what_waits_for_it(shop, accept, assert_sound):
    result = refract(["get_balance()", PAY], shop, policy=POLICY)
    assert [(call.name, call.status) for call in result.calls] == [
        ("get_balance", "valid"),
        ("log_in", "needs_input"),
        ("pay", "needs_input"),
    ]
    assert accept(result, user="ana").calls[1].arguments == {"user": "ana"}
    assert_sound(accept(result), shop, policy=POLICY)
    assert result.answer({result.questions[0].id: False}).status == "rejected"


@pytest.mark.parametrize(
    "settings",
    [{"insert_calls": False, "reorder": False}, {"reorder": False, "tools": {"log_in": ToolPolicy(withheld=True)}}],
)
def test_a_rule_that_cannot_be_kept_rejects_the_call(shop, settings):
    result = refract([PAY, LOG_IN], shop, policy=Policy(ordering=RULES, **settings))
    assert result.calls[0].status == "rejected"
    assert "log_in must be called before pay" in result.feedback()


def test_the_rule_holds_for_a_repaired_name(shop):
    assert (
        refract(['functions.pay(amount="5")'], shop, policy=Policy(ordering=RULES, insert_calls=False)).status
        == "rejected"
    )


def test_a_blocked_first_call_blocks_the_second(shop):
    assert [call.status for call in refract(["log_in()", PAY], shop, policy=POLICY).calls] == ["needs_input"] * 2


def test_rules_chain(shop):
    policy = Policy(ordering=[("log_in", "pay"), ("get_ticket", "log_in")])
    assert names(refract([PAY], shop, policy=policy)) == ["get_ticket", "log_in", "pay"]
    assert names(refract([PAY, LOG_IN, "get_ticket()"], shop, policy=policy)) == ["get_ticket", "log_in", "pay"]


def test_a_payment_is_never_inserted_beside_a_late_one(shop):
    result = refract([LOG_IN, PAY], shop, policy=Policy(ordering=[("pay", "log_in")], reorder=False))
    assert (result.status, names(result)) == ("rejected", ["log_in", "pay"])


def test_a_rule_for_another_catalog_warns(shop):
    result = refract([PAY], shop, policy=Policy(ordering=[("log_in", "ship_parcel")]))
    assert (result.status, [issue.code for issue in result.issues]) == ("valid", ["idle-rule"])


def test_mistakes_of_the_caller_raise(shop):
    with pytest.raises(OptionError, match="cycle"):
        refract([PAY], shop, policy=Policy(ordering=[("log_in", "pay"), ("pay", "log_in")]))
    with pytest.raises(OptionError, match="called"):
        refract([PAY], shop, called=[3])
