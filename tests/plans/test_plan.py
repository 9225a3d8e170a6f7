import pytest

from refraction import Mapping, OptionError, Policy, ToolPolicy, plan, refract
from refraction.parser import show_call

FLIGHT = (
    'var3 = SkyScrapperFlightSearch(originSkyId="$var1.skyId$", destinationSkyId="$var2.skyId$", '
    'originEntityId="$var1.entityId$", destinationEntityId="$var2.entityId$", date="$date$")'
)


def lines(result):
    return [show_call(call) for call in result.calls]


def names(result):
    return [call.name for call in result.calls]


def asks(result):
    return [question.id for question in result.questions if question.kind == "ask"]


def test_each_role_gets_its_own_producer(travel, accept, assert_sound):
    result = plan(["SkyScrapperFlightSearch"], travel)
    assert (lines(result)[2], asks(result)) == (FLIGHT, ["query", "query_2", "date"])
    assert "origin" in result.questions[1].message
    assert not any(call.runnable for call in result.calls)
    done = accept(result, query="Lisbon", query_2="Oslo", date="2027-03-02")
    assert (done.status, [call.arguments.get("query") for call in done.calls]) == ("repaired", ["Lisbon", "Oslo", None])
    assert_sound(done, travel, goals=["SkyScrapperFlightSearch"])


def test_the_memory_answers_by_role(travel):
    result = plan("flightId", travel, memory={"destination": "Oslo", "origin": "Lisbon", "date": "2027-03-02"})
    assert [call.arguments.get("query") for call in result.calls] == ["$origin$", "$destination$", None]
    assert asks(result) == []
    assert asks(plan("flightId", travel, memory={"query": "Oslo", "date": "2027-03-02"})) == ["query_2", "query_3"]


def test_goals_and_steps_take_the_roles_in_order(travel):
    searches = ['SkyScrapperSearchAirport(query="Lisbon")', 'SkyScrapperSearchAirport(query="Oslo")']
    for result in (plan([*searches, "flightId"], travel), refract(searches, travel, goals=["flightId"])):
        assert lines(result) == [f"var1 = {searches[0]}", f"var2 = {searches[1]}", FLIGHT]


def test_a_mapping_extends_the_chain(travel):
    assert asks(plan("phone", travel)) == ["locationId"]
    result = plan("phone", travel, mappings=[Mapping("geoId", "locationId")])
    assert (len(result.calls), asks(result)) == (3, ["query"])


def test_a_long_chain_beats_one_question(tool):
    words = [f"{shade}_{tree}" for shade in ("red", "pale", "dark") for tree in ("birch", "cedar", "elder", "hazel")]
    catalog = [tool(f"get_{word}", before, word) for before, word in zip(["", *words], words, strict=False)]
    result = plan("dark_hazel", catalog)
    assert (len(result.calls), asks(result), result.optimal) == (12, [], True)


def test_the_route_with_the_fewest_questions_wins(tool):
    catalog = [
        tool("get_direct", "street town", "parcel"),
        tool("get_far", "zone", "parcel"),
        tool("get_zone", "pin", "zone"),
    ]
    assert names(plan("parcel", catalog)) == ["get_zone", "get_far"]
    assert names(plan("parcel", catalog, memory={"street": "a", "town": "b"})) == ["get_direct"]
    withheld = Policy(tools={"get_far": ToolPolicy(withheld=True)})
    assert names(plan("parcel", catalog, policy=withheld)) == ["get_direct"]


def test_cycles_of_producers_end(tool):
    catalog = [tool("get_hen", "egg", "hen"), tool("get_egg", "hen", "egg"), tool("cook", "hen egg", "meal")]
    assert len(asks(plan("meal", catalog))) == 1
    assert names(plan("meal", catalog, memory={"hen": "h"})) == ["get_egg", "cook"]
    assert names(plan("meal", catalog, memory={"egg": "e"})) == ["get_hen", "cook"]


def test_goals_share_producers_and_questions(shop, tool, accept):
    assert names(plan(["price", "add_to_cart"], shop)) == ["find_item", "get_price", "add_to_cart"]
    result = plan(["one", "two"], [tool("one", "member_id query"), tool("two", "member_id query")])
    assert asks(result) == ["member_id", "query", "query_2"]
    confirmed = result.answer({q.id: True for q in result.questions if q.kind == "confirm"}, query="a", query_2="b")
    assert not any(call.runnable for call in confirmed.calls)
    assert [call.arguments["member_id"] for call in accept(result, member_id="m").calls] == ["m", "m"]


def test_no_key_is_taken_for_its_common_name_alone(tool):
    assert names(plan("fly", [tool("fly", "date"), tool("get_news", "", "date", read_only=True)])) == ["fly"]


def test_nothing_is_paid_to_get_a_value(shop, tool):
    assert names(plan("print_receipt", [shop, tool("print_receipt", "receipt_id")], memory={"amount": "5"})) == [
        "print_receipt"
    ]


def test_the_first_hit_of_a_search_is_used_only_if_it_searches_for_something():
    memory = {"member": {"id": "m-1"}}
    assert asks(plan("createLoan", "builtin:library", memory=memory)) == ["bookId"]
    assert lines(plan("createLoan", "builtin:library", memory=memory | {"title": "Emma"})) == [
        'var1 = searchBooks(title="$title$")',
        'var2 = createLoan(bookId="$var1.books[0].id$", memberId="$member.id$")',
    ]


def test_a_plan_keeps_the_ordering_rules(shop):
    policy = Policy(ordering=[("log_in", "pay")])
    for goals in (["pay"], ["pay", "log_in"]):
        result = plan(goals, shop, policy=policy)
        assert (names(result), {edit.kind for edit in result.edits}) == (["log_in", "pay"], {"insert_call"})
    assert names(plan("pay", shop, policy=policy, called=["log_in"])) == ["pay"]


def test_refusing_a_producer_gives_the_next_best_and_keeps_the_answers(travel):
    first = plan("TripadvisorSearchHotels", travel)
    second = first.answer({first.questions[0].id: False, "checkIn": "2027-03-02", "query": "Oslo"})
    assert names(second) == ["TripadvisorSearchHotels"]
    assert second.calls[0].arguments["checkIn"] == "2027-03-02"
    assert [question.path for question in second.questions] == [(), ("geoId",), ("checkOut",)]
    assert second.answer({second.questions[0].id: False}).status == "rejected"


def test_a_wrong_answer_is_asked_again():
    result = plan("delete_ticket", "builtin:helpdesk", answers={"ticket_id": "soon"})
    assert (asks(result), result.issues[-1].code) == (["ticket_id"], "invalid-answer")
    assert result.answer(ticket_id="7").calls[0].arguments == {"ticket_id": 7}


def test_a_plan_needs_a_goal(shop):
    with pytest.raises(OptionError, match="at least one goal"):
        plan([], shop)
