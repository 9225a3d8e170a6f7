"""Evidence beyond names: the look of a value, what other calls do, and which tool can produce a key."""

import pytest

from refraction import refract
from tests.core.world import TEXT, lines, one, record, tool

PLACES = [
    tool("find_place", record(["query"], query=TEXT), record(placeId=TEXT, latitude=TEXT, longitude=TEXT, city=TEXT)),
    tool("list_cafes", record(["latitude", "longitude"], latitude=TEXT, longitude=TEXT)),
    tool("list_shows", record(["city", "date"], city=TEXT, date=TEXT)),
    tool("list_trips", record(["city", "theme"], city=TEXT, theme=TEXT)),
    tool("find_cab", record(["from_place", "to_place"], from_place=TEXT, to_place=TEXT)),
    tool("invite", record(["email"], email=TEXT), record(invitation_id=TEXT)),
    tool("plan_day", record(["day"], day=TEXT | {"format": "date"}, start_date=TEXT)),
    tool("post_update", record(["message"], message=TEXT)),
]
PLACE = 'var1 = find_place(query="Ghent")'


def asked(result):
    return [question.id for question in result.questions if question.kind == "ask"]


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ('invite(who="ana@example.org")', False),
        ('invite(value="ana@example.org")', True),
        ('list_cafes(latitude="51.05", east="3.72")', False),
        ('plan_day(value="2031-05-04")', True),
        ('plan_day(value="jazz")', False),
        ('plan_day(day="2031-05-04", start="2031-05-04")', True),
        ('plan_day(day="2031-05-04", start="the harbour")', False),
    ],
)
def test_a_value_bears_out_a_name_but_does_not_replace_it(line, runs):
    assert refract(line, PLACES).runnable is runs


def test_a_stray_value_goes_where_another_call_passes_it():
    result = refract(['list_shows(city="Ghent", date="2031-05-04")', 'list_trips(value="Ghent")'], PLACES)
    assert result.calls[1].arguments == {"city": "Ghent", "theme": "$theme$"}


def test_a_stray_that_fits_two_parameters_is_not_settled_by_supplying_one():
    assert not refract([PLACE, 'var2 = list_trips(value="Bruges")'], PLACES).runnable


def test_a_remark_is_never_offered_as_a_value():
    assert asked(refract('find_place(reasoning="The user asked")', PLACES)) == ["query"]
    assert asked(refract('post_update(reason="We are late")', PLACES)) == ["message"]


def test_the_other_end_of_a_literal_is_asked_for():
    assert asked(refract([PLACE, 'var2 = list_cafes(latitude="48.85")'], PLACES)) == ["longitude"]
    result = refract([PLACE, 'var2 = list_cafes(latitude="$var1.latitude$")'], PLACES)
    assert (result.status, result.calls[1].arguments["longitude"]) == ("repaired", "$var1.longitude$")


def test_a_precedent_does_not_make_a_call_the_duplicate_of_another():
    tools = [{"name": "get_home"}, {"name": "get_weather", "inputSchema": {"required": ["place"]}}]
    assert asked(refract(["var1 = get_home()", 'get_weather(place="$var1.town$")', "get_weather()"], tools)) == [
        "place"
    ]


def test_an_identifier_is_no_message():
    assert asked(refract(['var1 = invite(email="ana@example.org")', "var2 = post_update()"], PLACES)) == ["message"]


def test_a_step_never_becomes_its_own_producer():
    result = refract(['var2 = post_update(message="$var1.city$")', 'var3 = find_place(query="$var1.city$")'], PLACES)
    assert result.status == "needs_input"
    assert lines(result)[0] == 'var1 = find_place(query="$query$")'


@pytest.mark.parametrize("key", ["invitation", "invitaton_id"])
def test_a_producer_is_found_for_a_key_that_is_itself_miswritten(key):
    result = refract(f'var2 = post_update(message="Sent $var1.{key}$")', PLACES)
    assert lines(result) == [
        'var1 = invite(email="$email$")',
        'var2 = post_update(message="Sent $var1.invitation_id$")',
    ]


def test_a_producer_that_can_be_told_what_to_seek_comes_first():
    gives = record(shop_id=TEXT)
    tools = [
        tool("search_all_shops", record(page=TEXT), gives),
        tool("search_named_shops", record(["name"], name=TEXT), gives),
        tool("get_hours", record(["shop_id"], shop_id=TEXT)),
    ]
    assert refract('var2 = get_hours(shop_id="$var1.shop_id$")', tools).calls[0].name == "search_named_shops"


def test_a_reference_without_its_signs_to_a_lost_step_is_not_text():
    assert not refract('var2 = post_update(message="var1.city")', PLACES).runnable
    assert refract('var2 = post_update(message="var1.csv")', PLACES).status == "valid"


def test_of_two_namesakes_the_producers_sibling_is_proposed():
    takes = record(["shop"], shop=TEXT)
    tools = [tool("MallGetHours", takes), tool("Mall_Get_Hours", takes), tool("Mall_Find_Shop", record())]
    result = refract(["var1 = Mall_Find_Shop()", 'var2 = mallgethours(shop="$var1$")'], tools)
    assert (result.status, result.calls[1].name) == ("needs_input", "Mall_Get_Hours")


def test_half_a_name_is_confirmed_whatever_its_arguments():
    tools = [tool("city_live_bus_arrival_board", record(stop=TEXT), readOnlyHint=True)]
    assert refract(one("city_live"), tools).status == "needs_input"
    assert refract(one("city_live", stop="Dam"), tools).status == "needs_input"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("See $town.city$ soon", "See $var1.city$ soon"),
        ("$town.city$, at $var1.latitude$", "$var1.city$, at $var1.latitude$"),
        ("Let $x.city$ and $ab.cd$ cost $5", "Let $x.city$ and $ab.cd$ cost $5"),
    ],
)
def test_a_dangling_label_inside_text_is_known_by_its_key(text, meant):
    result = refract([PLACE, f'var2 = post_update(message="{text}")'], PLACES)
    assert result.runnable
    assert result.calls[1].arguments["message"] == meant.replace("var1", result.calls[0].label)


def test_a_slip_of_one_name_is_not_another_tool_that_needs_less():
    tools = [
        tool("shop_catalog_product_offers", record(["sku"], sku=TEXT, page=TEXT), readOnlyHint=True),
        tool("shop_catalog_product_details", record(page=TEXT), readOnlyHint=True),
    ]
    result = refract('shop_catalog_product_ofers(page="1")', tools)
    assert (result.status, result.calls[0].name) == ("needs_input", "shop_catalog_product_offers")


def test_an_unrelated_calls_echo_of_its_argument_is_confirmed():
    tools = [
        tool("search_hotels", record(["destination"], destination=TEXT), record(destination=TEXT, hotel=TEXT)),
        tool("order_ride", record(["destination"], destination=TEXT)),
    ]
    assert not refract(['var1 = search_hotels(destination="Ghent")', "var2 = order_ride()"], tools).runnable


def test_an_edit_that_reads_an_inserted_call_is_as_unsure_and_needs_no_second_confirm():
    tools = [*PLACES, tool("get_hours", record(["placeId"], placeId=TEXT))]
    result = refract("var1 = get_hours()", tools, answers={"query": "Ghent"})
    assert [edit.grade for edit in result.edits if edit.kind in ("insert_call", "add_argument")] == ["unsure"] * 2
    (confirm,) = result.questions
    assert result.answer({confirm.id: True}).status == "repaired"


@pytest.mark.parametrize(("nested", "status"), [(record(ticketCode=TEXT), "needs_input"), (record(x=TEXT), "repaired")])
def test_two_keys_of_the_parameters_name_are_rivals(nested, status):
    tools = [
        tool("find_ticket", record(), record(ticket_code=TEXT, context=nested)),
        tool("show_ticket", record(["ticket_code"], ticket_code=TEXT)),
    ]
    assert refract(["var1 = find_ticket()", "var2 = show_ticket()"], tools).status == status


def test_an_edit_that_rests_on_an_unsure_tool_is_as_unsure():
    result = refract('list_late_shows(City="Ghent", date="2031-05-04")', PLACES)
    assert [(edit.kind, edit.grade) for edit in result.edits] == [
        ("rename_tool", "unsure"),
        ("rename_argument", "unsure"),
    ]
    assert len(result.questions) == 1


def test_round_trips_keep_their_places_when_a_label_is_reused():
    trips = [f'var{n + 2} = find_cab(from_place="$var{n}.placeId$", to_place="$var{n}.placeId$")' for n in (1, 2)]
    result = refract([PLACE, 'var1 = find_place(query="Bruges")', *trips], PLACES)
    assert lines(result) == [PLACE, 'var2 = find_place(query="Bruges")', *trips]
