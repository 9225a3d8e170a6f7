"""Parameters and values."""

import pytest

from refraction import OptionError, Policy, ToolPolicy, check, refract
from tests.core.world import CATALOG, FLAG, REAL, TEXT, WHOLE, many, one, record, tool

PAIR = {**record(["left"], left=WHOLE, note=TEXT), "additionalProperties": False}
TREE = {"$defs": {"node": record(["size"], size=WHOLE, parts=many({"$ref": "#/$defs/node"}))}, "$ref": "#/$defs/node"}


def call(schema, policy=None, /, **arguments):
    return refract(one("act", **arguments), [tool("act", schema)], policy=policy or Policy())


def mended(schema, value):
    defs = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    result = call({**record(["it"], it=schema), **defs}, it=value)
    return result.status, result.calls[0].arguments["it"]


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (WHOLE, "3", 3),
        (WHOLE, "3.0", 3),
        (WHOLE, "90071992547409931", 90071992547409931),
        (REAL, "1.50", 1.5),
        (FLAG, "False", False),
        (TEXT, 12, "12"),
        (TEXT, ["only"], "only"),
        (TEXT, {"type": "string", "value": "inner"}, "inner"),
        (many(WHOLE), "[1, '2']", [1, 2]),
        (many(WHOLE), "7", [7]),
        (many(TEXT), "one", ["one"]),
        (many({"enum": ["red", "blue"]}), "Red, blue", ["red", "blue"]),
        ({"enum": ["off_peak", "peak"]}, "Off Peak", "off_peak"),
        ({"enum": ["True", "False"]}, True, "True"),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [WHOLE, many(WHOLE), {"type": "null"}]}, "4", 4),
        (PAIR, '{"Left": "1", "note": null}', {"left": 1}),
        (
            TREE,
            {"size": 1, "parts": [{"size": "2", "parts": {"size": 3}}]},
            {"size": 1, "parts": [{"size": 2, "parts": [{"size": 3}]}]},
        ),
    ],
)
def test_a_value_with_one_reading_is_coerced(schema, written, meant):
    assert repr(mended(schema, written)) == repr(("repaired", meant))


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (WHOLE, "007"),
        (WHOLE, "2.5"),
        (WHOLE, 2.5),
        (WHOLE, "1.000"),
        (WHOLE, "19.00"),
        (WHOLE, "1,000"),
        (WHOLE, "5 kg"),
        (WHOLE, True),
        (WHOLE, None),
        (REAL, "0.1234567890123456789012"),
        (REAL, "nan"),
        (REAL, "1e999"),
        (FLAG, "maybe"),
        (TEXT, ["a", "b"]),
        (many(WHOLE), "[1, 2"),
        ({"type": "integer", "maximum": 5}, 6),
        ({"enum": ["C", "Go"]}, "C++"),
        ({"enum": ["12", "21"]}, "1-2"),
        ({"enum": ["mb", "MB"]}, "Mb"),
    ],
)
def test_a_value_with_no_lossless_reading_is_asked_for(schema, written):
    assert mended(schema, written) == ("needs_input", "$it$")


@pytest.mark.parametrize(
    ("schema", "written", "offered"),
    [
        ({"enum": ["ascending", "random"]}, "asc", "ascending"),
        (TEXT, 1.1, "1.1"),
        (REAL, "1.500", 1.5),
        (many(TEXT), "Paris, France", ["Paris", "France"]),
        (PAIR, {"left": 1, "colour": "red"}, {"left": 1}),
    ],
)
def test_a_doubtful_reading_is_confirmed(schema, written, offered):
    assert mended(schema, written) == ("needs_input", offered)


def test_only_the_missing_part_of_a_value_is_asked_for():
    result = call(record(it=many(PAIR)), it=[{"left": "1"}, {"note": "n"}])
    assert [(question.id, question.path) for question in result.questions] == [("left", ("it", 1, "left"))]
    assert result.answer(left=2).calls[0].arguments == {"it": [{"left": 1}, {"note": "n", "left": 2}]}


def test_blanks_on_optionals_are_dropped_but_real_values_stay():
    result = call(record(a=WHOLE, b=WHOLE, c=TEXT, d=FLAG), a=None, b="", c="", d=False)
    assert (result.status, result.calls[0].arguments) == ("repaired", {"c": "", "d": False})


@pytest.mark.parametrize(
    ("written", "status"),
    [("pageSize", "repaired"), ("page_szie", "repaired"), ("size", "needs_input"), ("max_page_size", "needs_input")],
)
def test_a_stray_for_an_optional_parameter(written, status):
    assert call(record(page_size=WHOLE), **{written: 5}).status == status


@pytest.mark.parametrize(
    ("written", "declared"),
    [
        ("min_price", "max_price"),
        ("timeout_ms", "timeout"),
        ("end_date", "start_date"),
        ("exclude_tags", "tags"),
        ("api_key", "city"),
        ("thought", "city"),
    ],
)
@pytest.mark.parametrize("required", [True, False])
def test_a_name_that_means_something_else_never_runs(written, declared, required):
    assert call(record([declared] if required else [], **{declared: TEXT}), **{written: "5"}).status == "needs_input"


@pytest.mark.parametrize(("stray", "status"), [("input", "repaired"), ("arg0", "repaired"), ("where", "needs_input")])
def test_the_one_stray_runs_as_the_one_missing_parameter_only_if_its_name_says_nothing(stray, status):
    schema = record(["town", "days"], town=TEXT, days=WHOLE)
    result = call(schema, **{stray: "Bath"}, days=2)
    assert (result.status, result.calls[0].arguments) == (status, {"town": "Bath", "days": 2})
    assert call(schema, town="Bath", long="a while").status == "needs_input"
    assert call(record(["a", "b"], a=TEXT, b=TEXT), foo="1", bar="2").status == "needs_input"


def test_nothing_is_guessed_for_a_tool_that_moves_money():
    assert refract(one("refund_booking", thing="B1"), CATALOG).status == "needs_input"
    assert refract(one("refund_booking"), CATALOG, memory={"booking_id": "B1"}).status == "needs_input"
    assert refract(one("get_booking"), CATALOG, memory={"booking_id": "B1"}).status == "repaired"


def test_dropping_a_value_is_confirmed_unless_the_policy_allows_it():
    asked = call(record(a=TEXT), a="x", only_late=True)
    assert (asked.status, asked.calls[0].arguments) == ("needs_input", {"a": "x"})
    assert asked.answer({asked.questions[0].id: False}).status == "rejected"
    assert call(record(a=TEXT), Policy(drop_unknown=True), a="x", only_late=True).status == "repaired"


def test_an_open_schema_takes_extra_arguments_but_a_misspelt_required_one_is_still_found():
    schema = {**record(["town"], town=TEXT), "additionalProperties": True}
    assert call(schema, town="Bath", more=1).status == "valid"
    assert call(schema, twon="Bath", more=1).calls[0].arguments == {"town": "Bath", "more": 1}


@pytest.mark.parametrize(
    "written",
    [
        {"properties": {"town": "Bath"}},
        {"type": "object", "properties": {"town": "Bath"}},
        {"arguments": {"kwargs": {"Town": "Bath"}}},
        {"args": '{"town": "Bath"}'},
        {"act": {"town": "Bath"}},
        {"parameters": {"twon": "Bath"}},
    ],
)
def test_a_wrapper_is_taken_off(written):
    result = call(record(["town"], town=TEXT), **written)
    assert (result.status, result.calls[0].arguments) == ("repaired", {"town": "Bath"})


def test_an_echoed_schema_is_not_a_call():
    assert not call(record(town=TEXT), type="object", properties={"town": {"type": "string"}}).runnable


def test_flattened_keys_go_into_their_object():
    assert call(record(["body"], body=PAIR), left=1).calls[0].arguments == {"body": {"left": 1}}


def test_a_root_union_is_repaired_towards_the_branch_that_its_tag_names():
    schema = {
        "oneOf": [
            record(["mode", "level"], mode={"const": "dim"}, level=WHOLE),
            record(["mode", "rate"], mode={"const": "blink"}, rate=REAL),
        ]
    }
    assert call(schema, mode="blink", rate="2.5").calls[0].arguments == {"mode": "blink", "rate": 2.5}
    assert [question.id for question in call(schema, mode="dim").questions] == ["level"]


def test_an_argument_that_another_makes_required_is_asked_for():
    schema = {**record(card=TEXT, code=TEXT), "dependentRequired": {"card": ["code"]}}
    assert call(schema).status == "valid"
    assert [question.id for question in call(schema, card="c").questions] == ["code"]


def test_arguments_that_exclude_each_other_are_rejected():
    result = call({**record(a=TEXT, b=TEXT), "maxProperties": 1}, a="1", b="2")
    assert (result.status, result.issues[0].code) == ("rejected", "conflicting-arguments")


def test_another_notation_and_an_off_schema_default_only_warn():
    result = call(
        record(day={"type": "string", "format": "date"}, n={"type": "integer", "default": "any"}),
        day="4 May 2031",
        n="any",
    )
    assert (result.status, {issue.code for issue in result.issues}) == ("valid", {"wrong-format", "off-schema-default"})


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('Hi</text><parameter name="audience">staff', "rejected"),
        ("Hi</text>\n<audience>staff", "rejected"),
        ("<text>Hi</text><audience>a document</audience>", "valid"),
        ('<parameter name="other">', "valid"),
    ],
)
def test_markup_that_swallowed_an_argument(text, status):
    assert call(record(text=TEXT, audience=TEXT), text=text).status == status


def test_a_withheld_parameter_is_neither_asked_for_nor_accepted():
    schema, policy = (
        record(["user", "text"], user=TEXT, text=TEXT),
        Policy(tools={"act": ToolPolicy(withheld_parameters=("user",))}),
    )
    assert call(schema, policy, text="x").status == "valid"
    for name in ("user", "User"):
        result = call(schema, policy, text="x", **{name: "root"})
        assert (result.status, result.calls[0].arguments) == ("needs_input", {"text": "x"})


def test_the_callers_checks_judge_the_repaired_call():
    policy = Policy(checks=[lambda step: "Too many." if step.arguments["n"] > 3 else None])
    assert call(record(n=WHOLE), policy, n="2").status == "repaired"
    result = call(record(n=WHOLE), policy, n="5")
    assert (result.status, result.issues[-1].message) == ("rejected", "Too many.")
    with pytest.raises(OptionError, match="failed on step 0: KeyError"):
        call(record(n=WHOLE), policy)


def test_issues_name_the_place_and_what_was_expected():
    issues = check(one("book_train", trainId=[], traveller={"age": "x", "pet": 1}, sofa=1), CATALOG)
    assert {(issue.code, issue.path) for issue in issues} == {
        ("wrong-type", ("trainId",)),
        ("wrong-type", ("traveller", "age")),
        ("missing-argument", ("traveller", "full_name")),
        ("unknown-argument", ("traveller", "pet")),
        ("unknown-argument", ("sofa",)),
    }
    assert (issues[0].expected, issues[0].found) == (["string"], [])
