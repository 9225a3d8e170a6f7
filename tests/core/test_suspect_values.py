"""Values that fit their schema, and still must not reach a tool."""

import pytest

from refraction import Catalog, refract
from tests.core.world import TEXT, many, one, record, tool

EMAIL = TEXT | {"format": "email"}
SHOP = Catalog.load(
    [
        tool("get_order", record(["order_id"], order_id=TEXT, shop=TEXT, coupon={"type": ["string", "null"]})),
        tool("add_note", record(["text"], text=TEXT, surname=TEXT, email=EMAIL, tags=many(record(colour=TEXT)))),
        tool("find_rows", record(["table"], table=TEXT, where=TEXT), readOnlyHint=True),
        tool("clear_rows", record(["table"], table=TEXT, where=TEXT), destructiveHint=True),
    ]
)


@pytest.mark.parametrize(
    ("value", "code"),
    [
        *((text, "placeholder") for text in ("<your_id>", "{{order_id}}", "[ORDER ID]", "YOUR_ORDER_ID", "string")),
        *((text, "null-as-text") for text in ("null", "None", "undefined")),
    ],
)
def test_a_blank_is_asked_for(value, code):
    result = refract(one("get_order", order_id=value), SHOP)
    assert ([issue.code for issue in result.issues], [ask.kind for ask in result.questions]) == ([code], ["ask"])
    assert result.answer({result.questions[0].id: "A7"}).runnable


@pytest.mark.parametrize("name", ["shop", "coupon"])
def test_null_as_text_does_not_run_for_an_optional_parameter(name):
    result = refract(one("get_order", order_id="A7", **{name: "null"}), SHOP)
    assert (result.status, result.issues[0].code) == ("needs_input", "null-as-text")


@pytest.mark.parametrize("value", ['<|"|>A7<|"|>', 'A7<|"|>', "A7</arg_value>", "A7\n</parameter>", "A7</order_id>"])
def test_a_value_is_offered_without_its_markup(value):
    result = refract(one("get_order", order_id=value), SHOP)
    assert (result.issues[0].code, result.calls[0].arguments) == ("leaked-markup", {"order_id": "A7"})
    assert result.status == "needs_input"


@pytest.mark.parametrize(
    "given",
    [
        *({"text": text} for text in ("null", "<b>bold</b>", "<parameter>1</parameter>", "Dear {name},", "[draft]")),
        {"text": "a", "surname": "Null"},
        {"text": "a", "email": "ana@localhost"},
        {"text": "a", "tags": [{"colour": "red", "size": 2}]},
    ],
)
def test_a_value_that_only_looks_suspect_runs(given):
    assert refract(one("add_note", **given), SHOP).status == "valid"


def test_a_blatant_format_and_a_misspelt_nested_key_do_not_run_as_written():
    assert refract(one("add_note", text="a", email="Ana Silva"), SHOP).status == "needs_input"
    result = refract(one("add_note", text="a", tags=[{"Colour": "red"}]), SHOP)
    assert (result.status, result.calls[0].arguments["tags"]) == ("repaired", [{"colour": "red"}])


@pytest.mark.parametrize("blank", [None, "null", {}, []])
def test_a_blank_filter_on_a_destructive_tool_is_not_dropped_unasked(blank):
    assert refract(one("clear_rows", table="a", where=blank), SHOP).status == "needs_input"


def test_a_null_filter_on_a_tool_that_reads_is_dropped():
    result = refract(one("find_rows", table="a", where=None), SHOP)
    assert (result.status, result.calls[0].arguments) == ("repaired", {"table": "a"})
