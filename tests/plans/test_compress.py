import pytest

from refraction import Policy, compress

AIRPORTS = ['var1 = SkyScrapperSearchAirport(query="Lisbon")', 'var2 = SkyScrapperSearchAirport(query="Oslo")']
DATE = {"date": "2027-03-02"}


def legs(key, origin=1, destination=2):
    name = key[0].upper() + key[1:]
    return {f"origin{name}": f"$var{origin}.{key}$", f"destination{name}": f"$var{destination}.{key}$"}


def flight(label, arguments):
    return f"{label} = SkyScrapperFlightSearch({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


RIGHT = legs("skyId") | legs("entityId") | DATE


def test_repeats_merge_down_a_chain(shop, assert_sound):
    sequence = [
        'find_item(query="lamp")',
        'a = find_item(query="lamp")',
        'b = get_price(item_id="$a.item_id$")',
        'c = find_itme(query="lamp")',
        'd = get_price(item_id="$c.item_id$")',
        'pay(amount="$d.price$ net")',
    ]
    result = compress(sequence, shop)
    assert (result.status, [call.step for call in result.calls]) == ("repaired", [0, 2, 5])
    assert result.calls[2].arguments == {"amount": "$b.price$ net"}
    assert_sound(result, shop)


def test_a_clean_trace_is_valid(travel):
    assert compress([*AIRPORTS, flight("var3", RIGHT)], travel).status == "valid"


def test_a_read_after_an_effect_is_new(shop):
    for between in ('pay(amount="5")', "get_ticket()", "unheard_of()"):
        assert len(compress(["get_balance()", between, "get_balance()"], shop).calls) == 3


@pytest.mark.parametrize("call", ['pay(amount="5")', "get_ticket()"])
def test_calls_that_may_have_effects_never_merge(shop, call):
    result = compress([call, call], shop)
    assert (result.status, len(result.calls), result.issues[0].code) == ("valid", 2, "may-have-effects")


def test_a_mended_try_with_effects_does_not_run_beside_its_twin(shop):
    result = compress(['add_to_cart(item_id="1", quantty="2")', 'add_to_cart(item_id="1", quantity="2")'], shop)
    assert [call.status for call in result.calls] == ["needs_input", "valid"]
    assert [call.status for call in result.answer({result.questions[0].id: False}).calls] == ["rejected", "valid"]


@pytest.mark.parametrize(
    "tries",
    [
        [legs("skyId") | DATE, legs("entityId")],
        [DATE, legs("entityId"), legs("skyId")],
        [{"originalSkyId": "$var1.skyId$", "destinationSkyId": "$var2.skyId$"}, legs("entityId") | DATE],
        [legs("skyId", 1, 1) | DATE, legs("skyId") | legs("entityId")],
        [legs("skyId") | legs("entityId"), legs("skyId", 2, 2) | DATE],
        [legs("skyId"), RIGHT],
        [RIGHT, legs("skyId")],
    ],
)
def test_failed_tries_become_one_correct_call(travel, tries, assert_sound):
    result = compress([*AIRPORTS, *(flight(f"var{n}", arguments) for n, arguments in enumerate(tries, 3))], travel)
    assert (result.status, [call.arguments for call in result.calls[2:]]) == ("repaired", [RIGHT])
    assert_sound(result, travel)


@pytest.mark.parametrize(
    "tries",
    [
        [legs("skyId") | DATE, legs("entityId", 2, 1)],
        [legs("skyId", 2, 1) | DATE, legs("entityId")],
        [legs("skyId", 2, 1) | DATE, legs("skyId") | legs("entityId")],
        [legs("skyId", 2, 1), RIGHT],
    ],
)
def test_a_swapped_try_is_put_right_and_confirmed(travel, tries):
    result = compress([*AIRPORTS, *(flight(f"var{n}", arguments) for n, arguments in enumerate(tries, 3))], travel)
    assert [(call.arguments, call.status) for call in result.calls[2:]] == [(RIGHT, "needs_input")]
    (question,) = result.questions
    assert result.answer({question.id: True}).status == "repaired"
    assert len(result.answer({question.id: False}).calls) == 4


def test_the_way_back_is_no_retry(travel):
    out, back = legs("skyId") | legs("entityId"), legs("skyId", 2, 1) | legs("entityId", 2, 1)
    assert len(compress([*AIRPORTS, flight("var3", out), flight("var4", back)], travel).calls) == 4
    result = compress([*AIRPORTS, flight("var3", legs("skyId", 2, 1) | DATE), flight("var4", back)], travel)
    assert result.calls[2].arguments == back | DATE


def test_tries_about_different_things_stay_apart(travel):
    sequence = [f'TripadvisorSearchHotels(geoId="{place}", checkIn="2027-03-02")' for place in "12"]
    assert len(compress(sequence, travel).calls) == 2


def test_what_no_try_gave_is_asked_once(travel):
    result = compress([*AIRPORTS, flight("var3", legs("skyId")), flight("var4", legs("entityId"))], travel)
    assert [question.id for question in result.questions] == ["date"]
    assert [call.arguments for call in result.answer(DATE).calls[2:]] == [RIGHT]


def test_a_reader_follows_a_dropped_try(shop, assert_sound):
    result = compress(
        ['a = find_item(colour="red")', 'find_item(query="lamp", colour="red")', 'get_price(item_id="$a.item_id$")'],
        shop,
    )
    assert result.calls[1].arguments == {"item_id": f"${result.calls[0].label}.item_id$"}
    assert_sound(result, shop)


def test_losing_a_value_is_confirmed_as_is_any_pooling_under_a_defensive_policy(shop, travel):
    assert compress(['find_item(colour="red")', 'find_item(query="lamp")'], shop).status == "needs_input"
    sequence = [*AIRPORTS, flight("var3", legs("skyId")), flight("var4", RIGHT)]
    assert compress(sequence, travel, policy=Policy(defensive=True)).calls[2].status == "needs_input"


def test_a_dropped_call_keeps_its_id_in_its_edit(shop):
    calls = [{"id": name, "type": "function", "function": {"name": "get_balance", "arguments": "{}"}} for name in "ab"]
    result = compress({"role": "assistant", "tool_calls": calls}, shop)
    assert result.edits[-1].before["id"] == "b"
    assert [call["id"] for call in result.to_native()["tool_calls"]] == ["a"]
