import pytest

from refraction import OptionError, Result, plan, refract

SEQUENCE = ['a = find_item(query="lamp")', 'b = find_item(query="desk")', "c = get_price()"]


def test_they_are_distinct_and_cheapest_first(shop, accept, assert_sound):
    result = refract(SEQUENCE, shop)
    every = [result, *result.alternatives(10)]
    values = [other.calls[-1].arguments["item_id"] for other in every if len(other.calls) == 3]
    assert {"$a.item_id$", "$b.item_id$"} < set(values)
    assert len(set(values)) == len(values) == 3
    assert [other.cost for other in every] == sorted(other.cost for other in every)
    assert result.alternatives(1) == every[1:2]
    for other in every[1:]:
        assert (other.status, accept(other).status) == ("needs_input", "repaired")
        assert_sound(accept(other), shop)


def test_other_routes_are_a_plan_s_alternatives(shop):
    assert [[call.name for call in other.calls] for other in plan("price", shop).alternatives(5)] == [["get_price"]]


def test_giving_up_a_goal_is_no_alternative(shop):
    result = refract(["unheard_of()"], shop, goals=["get_balance"])
    assert (result.status, result.alternatives(3)) == ("rejected", [])


def test_a_sole_repair_and_valid_input_have_none(shop):
    assert refract(["functions.get_balance()"], shop).alternatives(3) == []
    assert refract(["get_balance()"], shop).alternatives(3) == []
    assert refract(SEQUENCE, shop).alternatives(0) == []


def test_mistakes_raise(shop):
    result = refract(SEQUENCE, shop)
    for k in (-1, 101, "2", True):
        with pytest.raises(OptionError, match="whole number"):
            result.alternatives(k)
    with pytest.raises(OptionError, match="loaded from JSON"):
        Result.model_validate_json(result.model_dump_json()).alternatives(1)
