"""A result that is an object or a list, for a parameter that takes one value."""

import pytest

from refraction import Catalog, refract
from refraction.runtime import execute
from tests.core.world import TEXT, many, record, tool
from tests.notations.studio import said

ORDER = record(order_id=TEXT, buyer=TEXT, address=record(city=TEXT, street=TEXT), tags=many(TEXT))
SHOP = Catalog.load(
    [
        tool("get_user", record(), record(user_id=TEXT, name=TEXT)),
        tool("get_order", record(), ORDER),
        tool("list_users", record(), many(record(user_id=TEXT))),
        tool("get_anything", record(), {"type": "object"}),
        tool("get_unknown", record()),
        tool("notify", record(["user_id"], user_id=TEXT)),
        tool("greet", record(["userId"], userId=TEXT)),
        tool("block", record(["id"], id=TEXT)),
        tool("locate", record(["city"], city=TEXT)),
        tool("search", record(["where"], where=record(user_id=TEXT))),
        tool("archive", record(["user"], user={"type": "object"})),
        tool("summarise", record(["text"], text=TEXT)),
    ]
)


@pytest.mark.parametrize(
    ("plan", "read"),
    [
        ("WHO = get_user()\nnotify(user_id=WHO)", "$@1.user_id$"),
        ("WHO = get_user()\nnotify(WHO)", "$@1.user_id$"),
        ("WHO = get_user()\ngreet(userId=WHO)", "$@1.user_id$"),
        ("var1 = get_user()\nnotify(user_id=var1)", "$@1.user_id$"),
        ("notify(user_id=get_user())", "$@1.user_id$"),
        ('WHO = get_user()\nsearch(where={"user_id": WHO})', {"user_id": "$@1.user_id$"}),
        ("it = get_order()\nlocate(city=it.address)", "$@1.address.city$"),
        ("it = get_user()\nnotify(user_id=it)\nit = get_order()", "$it.user_id$"),
        ("1. get_user()\n2. greet($1)", "$@1.user_id$"),
        ("WHO = get_user()\narchive(user=WHO)", "$@1$"),
        ("WHO = get_unknown()\nnotify(user_id=WHO)", "$@1$"),
    ],
)
def test_it_reads_the_key_of_the_parameters_name_unless_it_can_be_taken_whole(plan, read):
    result = refract(plan, SHOP)
    assert result.status == "repaired"
    assert read in (*said(result)[1], *result.calls[1].arguments.values())
    assert said(refract(result.to_native(), SHOP)) == said(result)


def test_python_is_written_back_with_the_key_and_runs():
    result, told = refract("WHO = get_user()\nnotify(user_id=WHO)", SHOP), []
    assert result.to_native() == 'WHO = get_user()\nnotify(user_id=WHO["user_id"])'
    execute(
        result, {"get_user": lambda: {"user_id": "U1", "name": "Ada"}, "notify": lambda user_id: told.append(user_id)}
    )
    assert told == ["U1"]


@pytest.mark.parametrize("plan", ["WHO = get_user()\nblock(id=WHO)", "1. get_user()\n2. block($1)"])
def test_a_key_of_another_name_is_offered(plan):
    result = refract(plan, SHOP)
    assert (result.status, said(result)[1], result.to_native()) == ("needs_input", ["block", "$@1.user_id$"], plan)
    accepted = result.answer({question.id: True for question in result.questions})
    assert (accepted.runnable, said(accepted)) == (True, said(result))


@pytest.mark.parametrize(
    "plan",
    [
        "WHO = get_user()\nit = get_order()\nnotify(user_id=it)",
        "ALL = list_users()\nnotify(user_id=ALL)",
        "it = get_anything()\nnotify(user_id=it)",
        "it = get_order()\nlocate(city=it.tags)",
        "block(id=get_order())",
        "#E1 = get_order[]\n#E2 = locate[#E1]",
    ],
)
def test_what_no_key_surely_mends_is_held(plan):
    assert refract(plan, SHOP).status == "needs_input"


def test_a_whole_record_does_not_feed_a_text():
    result = refract("WHO = get_user()\nsummarise(text=WHO)", SHOP)
    assert (result.status, result.issues[0].code) == ("rejected", "record-as-text")
