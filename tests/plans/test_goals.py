import pytest

from refraction import Goal, OptionError, Policy, ToolPolicy, check, refract

FIND = 'var1 = find_item(query="lamp")'


@pytest.mark.parametrize(
    "goal",
    [
        "find_item",
        "item_id",
        "itemId",
        'find_item(query="lamp")',
        Goal("find_item", {"query": "lamp"}),
        Goal(key="item_id"),
        Goal("find_item", key="item_id"),
        {"tool": "find_item", "arguments": {"query": "lamp"}},
    ],
)
def test_a_met_goal_leaves_the_sequence_alone(shop, goal):
    assert refract([FIND], shop, goals=[goal]) == refract([FIND], shop, goals=goal) == refract([FIND], shop)


@pytest.mark.parametrize("goal", ["get_price", "price"])
def test_an_unmet_goal_is_repaired_from_what_is_there(shop, goal, accept, assert_sound):
    assert [issue.code for issue in check([FIND], shop, goals=[goal])] == ["unmet-goal"]
    result = refract([FIND], shop, goals=[goal])
    assert result.calls[1].arguments == {"item_id": "$var1.item_id$"}
    assert [call.status for call in result.calls] == ["valid", "needs_input"]
    assert goal in result.feedback()
    assert accept(result).status == "repaired"
    assert_sound(accept(result), shop, goals=[goal])


def test_a_goal_is_judged_after_the_repair(shop):
    result = refract(['find_itme(query="lamp")'], shop, goals=["find_item"])
    assert [edit.kind for edit in result.edits] == ["rename_tool"]


def test_an_unlabelled_or_hidden_producer_gets_a_label(shop, accept, assert_sound):
    for sequence in (['find_item(query="lamp")'], ['a = find_item(query="lamp")', "a = get_balance()"]):
        result = accept(refract(sequence, shop, goals=["price"]))
        assert result.calls[-1].arguments == {"item_id": "$var1.item_id$"}
        assert result.calls[0].label == "var1"
        assert_sound(result, shop, goals=["price"])


def test_the_closing_step_stays_last(shop):
    result = refract([FIND, 'var_result(item="$var1$")'], shop, goals=["price"])
    assert [call.name for call in result.calls] == ["find_item", "get_price", "var_result"]


def test_the_memory_and_earlier_calls_meet_goals(shop):
    assert refract([], shop, goals=["price"], memory={"price": "3"}).status == "valid"
    assert refract([], shop, goals=["price"], memory={"quote": {"price": "3"}}).status == "valid"
    assert refract([], shop, goals=["price"], memory={"price": None}).status == "needs_input"
    assert refract([], shop, goals=["log_in"], called=["log_in"]).status == "valid"


def test_a_goal_fills_the_gap_that_would_be_asked_about(shop, assert_sound):
    result = refract(["find_item()"], shop, goals=['find_item(query="lamp")'])
    assert (result.status, len(result.edits), result.calls[0].arguments) == ("repaired", 1, {"query": "lamp"})
    assert_sound(result, shop)
    assert refract(["pay()"], shop, goals=['pay(amount="5")']).questions[0].kind == "confirm"


def test_another_value_means_a_second_look_up_but_no_second_payment(shop):
    assert len(refract([FIND], shop, goals=['find_item(query="desk")']).calls) == 2
    result = refract(['pay(amount="50")'], shop, goals=['pay(amount="5")'])
    assert [(call.arguments, call.status) for call in result.calls] == [({"amount": "5"}, "needs_input")]


def test_a_default_a_coercion_and_a_reference_count():
    goals = ['get_forecast(place="Oslo", days="1")']
    assert refract(['get_forecast(place="Oslo")'], "builtin:weather", goals=goals).status == "valid"
    assert (
        refract(['get_forecast(place="$p$")'], "builtin:weather", goals=goals, memory={"p": "Oslo"}).status == "valid"
    )


def test_a_goal_out_of_reach_rejects_the_result_but_no_call(shop):
    for result in (
        refract([FIND], shop, goals=["price"], policy=Policy(insert_calls=False)),
        refract([FIND], shop, goals=[Goal(key="weight")]),
    ):
        assert (result.status, result.calls[0].status) == ("rejected", "valid")
        assert "Nothing gives the goal" in str(result)


def test_unreadable_input_is_not_completed(shop):
    result = refract('<tool_call>{"name": "find_item", "arguments": {"query": "la', shop, goals=["price"])
    assert result.status == "rejected"
    assert not any(call.runnable for call in result.calls)


def test_the_ids_of_asks_stay_apart(shop, accept):
    result = accept(refract(["find_item()", "log_in()"], shop, goals=['find_item(colour="red")', "pay"]))
    assert result.status == "repaired"
    result = refract(["a = get_price()"], shop, goals=["add_to_cart"], policy=Policy(references=False))
    assert [question.id for question in result.questions if question.kind == "ask"] == [
        "item_id",
        "item_id_2",
        "quantity",
    ]


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("get_prise", "did you mean get_price"),
        (Goal("nothing"), "not in the catalog"),
        ('find_item(size="9")', "no parameter"),
        (Goal("find_item", {"query": {"a": 1}}), "must be of type string"),
        (Goal("find_item", key="price"), "does not return"),
        ("pay", "withholds"),
        (7, "a goal is"),
        ({"name": "pay"}, "a goal is"),
        (["price"] * 101, "limit"),
    ],
)
def test_a_mistaken_goal_raises(shop, goal, message):
    with pytest.raises(OptionError, match=message):
        refract([], shop, goals=goal, policy=Policy(tools={"pay": ToolPolicy(withheld=True)}))


@pytest.mark.parametrize(
    "fields", [{}, {"tool": ""}, {"key": "a", "arguments": {"b": 1}}, {"tool": "a", "arguments": {"b": {1}}}]
)
def test_a_malformed_goal_raises(fields):
    with pytest.raises(OptionError):
        Goal(**fields)
