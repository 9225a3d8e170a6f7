import pytest

from refraction import Policy, ToolPolicy, assess

FIND, PRICE = 'a = find_item(query="lamp")', 'b = get_price(item_id="$a.item_id$")'


def names(result):
    return [call.name for call in result.calls]


@pytest.mark.parametrize(
    ("sequence", "verdicts"),
    [
        ([PRICE], (False, False, False)),
        ([FIND], (True, False, False)),
        (["get_balance()", FIND, PRICE], (True, True, False)),
        ([FIND, PRICE], (True, True, True)),
    ],
)
def test_the_three_verdicts(shop, sequence, verdicts):
    found = assess(sequence, shop, goals=["price"])
    assert (found.sound, found.meets_goals, found.shortest) == verdicts
    assert (found.cheaper is not None) == (verdicts == (True, True, False))
    assert type(found).model_validate_json(found.model_dump_json()).shortest == found.shortest


def test_a_chain_that_serves_no_goal_goes(shop, assert_sound):
    cheaper = assess([FIND, PRICE, "get_balance()"], shop, goals=["balance"]).cheaper
    assert (cheaper.status, names(cheaper)) == ("repaired", ["get_balance"])
    assert_sound(cheaper, shop, goals=["balance"])


def test_the_cheapest_way_to_a_goal_is_kept(shop):
    cheaper = assess([FIND, PRICE, 'c = get_price(item_id="7")'], shop, goals=["price"]).cheaper
    assert [call.step for call in cheaper.calls] == [2]


@pytest.mark.parametrize("call", ['pay(amount="5")', "get_ticket()", 'add_to_cart(item_id="1", quantity="1")'])
def test_a_call_that_may_have_effects_stays(shop, call):
    found = assess([call, call, "get_balance()"], shop, goals=["balance"])
    assert found.shortest
    assert [issue.code for issue in found.issues] == ["may-have-effects"] * 2


def test_the_policy_can_declare_a_tool_read_only(shop):
    policy = Policy(tools={"get_ticket": ToolPolicy(effects="read_only")})
    assert not assess(["get_ticket()", "get_balance()"], shop, goals=["balance"], policy=policy).shortest


def test_what_effects_and_rules_need_stays(shop):
    assert assess(
        [FIND, 'add_to_cart(item_id="$a.item_id$", quantity="1")', "get_balance()"], shop, goals=["balance"]
    ).shortest
    policy = Policy(ordering=[("get_balance", "pay")])
    assert assess(["get_balance()", 'pay(amount="5")'], shop, goals=["pay"], policy=policy).shortest
    assert not assess(['pay(amount="5")'], shop, goals=["pay"], policy=policy).sound


def test_a_result_that_the_memory_holds_is_not_fetched_again(shop, assert_sound):
    memory = {"a": {"item_id": "7"}}
    cheaper = assess([FIND, PRICE], shop, goals=["price"], memory=memory).cheaper
    assert (cheaper.status, names(cheaper)) == ("repaired", ["get_price"])
    assert_sound(cheaper, shop, memory=memory)
    assert assess([FIND, PRICE], shop, goals=["price"], memory={"price": "3"}).cheaper.calls == []


def test_a_key_of_the_same_name_is_confirmed(shop):
    cheaper = assess([FIND, PRICE], shop, goals=["price"], memory={"item_id": "7"}).cheaper
    assert [(call.arguments, call.status) for call in cheaper.calls] == [({"item_id": "$item_id$"}, "needs_input")]
    assert len(cheaper.answer({cheaper.questions[0].id: False}).calls) == 2


def test_a_stale_or_foreign_memory_is_not_used(shop):
    assert assess(['pay(amount="5")', FIND, PRICE], shop, goals=["price"], memory={"a": {"item_id": "7"}}).shortest
    assert assess([FIND, PRICE], shop, goals=["price"], memory={"a": {"item_id": "7", "query": "desk"}}).shortest
    assert assess([FIND, PRICE], shop, goals=["price"], memory={"a": {"colour": "red"}}).shortest


def test_with_no_goals_the_sequence_says_what_it_is_for(shop):
    assert assess([FIND, PRICE, "get_balance()"], shop).shortest
    assert len(assess([FIND, PRICE, "get_balance()", "get_balance()"], shop).cheaper.calls) == 3
    cheaper = assess([FIND, "get_balance()", 'var_result(item="$a$")'], shop).cheaper
    assert names(cheaper) == ["find_item", "var_result"]


def test_a_shorter_route_is_found(shop, tool):
    catalog = [shop, tool("quote", "barcode", "price", read_only=True)]
    assert assess([FIND, PRICE], catalog, goals=["price"]).shortest
    cheaper = assess([FIND, PRICE], catalog, goals=["price"], memory={"barcode": "1"}).cheaper
    assert (names(cheaper), cheaper.status) == (["quote"], "needs_input")
