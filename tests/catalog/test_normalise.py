import datetime

import pytest

from refraction.catalog.keywords import read_type

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def tool(node, **beside):
    return {"name": "t", "inputSchema": {"type": "object", "properties": {"p": node}, **beside}}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("dict", {"type": "object"}),
        ("STRING", STRING),
        ("int or float", {"type": ["integer", "number"]}),
        ("list of floats", {"type": "array", "items": {"type": "number"}}),
        ("List[str]", {"type": "array", "items": STRING}),
        ("string[]", {"type": "array", "items": STRING}),
        ("Optional[List[int | str]]", {"type": ["array", "null"], "items": {"type": ["integer", "string"]}}),
        ("list of int or str", {"type": ["array", "string"]}),
        ("Dict[str, int]", {"type": "object"}),
        ("Tuple[int, str]", {"type": "array"}),
        ("Date (yyyy-mm-dd)", STRING),
        ("int, optional", INTEGER),
        (["int", None], {"type": ["integer", "null"]}),
        ("any", {}),
        ("str or Widget", {}),
        ("", {}),
        (7, {}),
    ],
)
def test_type_names(name, schema):
    assert read_type(name) == schema


@pytest.mark.parametrize(
    ("node", "accepted", "refused"),
    [
        ({"allowed_values": ["a"], "enum": []}, ["a"], ["b"]),
        ({"type": "string", "allowed_values": "1-100"}, ["7"], [7]),
        ({"type": "array", "items": None, "enum": []}, [[1]], [1]),
        ({"type": "array", "items": STRING, "enum": ["a", "b"]}, [["b", "a"], []], [["c"], "a"]),
        ({"type": "array", "enum": [["a"]]}, [["a"]], [[]]),
        ({"type": "integer", "enum": ["1", "any"]}, [1, "any"], [2, "1"]),
        ({"type": "string", "enum": [1, "b"]}, ["1", "b"], [1]),
        ({"type": ["string", "null"], "enum": ["a"]}, ["a", None], ["b"]),
        ({"type": "array", "items": [INTEGER, STRING], "additionalItems": False}, [[1, "a"]], [["a"], [1, "a", 2]]),
        ({"type": "array", "items": [STRING]}, [["a", "b"]], [["a", 1]]),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": "5", "exclusiveMaximum": False}, [5], [0, 6]),
        ({"type": "string", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"allOf": [STRING], "nullable": True}, ["a", None], [1]),
        ({"any_of": [{"type_": "ARRAY", "min_items": "1"}, {"type": "NULL"}]}, [[1], None], [[]]),
        ({"properties": {"a": {"required": True}}, "required": ["a", "a"]}, [{"a": 1}], [{}]),
        ({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, [{"a": 1, "b": 1}], [{"a": 1}, {"c": 1}]),
        ({"enum": [datetime.date(2024, 8, 15)], "default": object()}, ["2024-08-15"], [1]),
        ({"type": "string", "description": "half an emoji \ud83d"}, ["a"], [1]),
        ({"$defs": {"Inner": STRING}, **ref("Inner")}, ["a"], [1]),
        ({"items": {"$ref": "#leaf"}, "$defs": {"x": {"$anchor": "leaf", **STRING}}}, [["a"]], [[1]]),
        ({"type": "array", "items": {"$ref": "#/properties/p"}}, [[[], [[]]]], [[[1]]]),
        ({"$ref": "#", "type": "object"}, [{"p": {}}], [{"p": 1}]),
    ],
)
def test_dialects_and_slips(load, node, accepted, refused):
    catalog = load(tool(node))
    schema = catalog["t"].input.properties["p"]
    assert catalog.warnings == ()
    assert [value for value in accepted + refused if schema.accepts(value)] == accepted


@pytest.mark.parametrize(
    ("pattern", "accepted", "refused"),
    [
        (r"\A\d+\Z", "12", "12a"),
        (r"^(?P<word>\p{L}+)$", "été", "1"),
        (r"^[[:alpha:]_]+$", "a_b", "1"),
        (r"^[\w-.]+$", "a-.", "/"),
        (r"^\p{XDigit}{,2}$", "fF", "fff"),
        (r"^\Qa.b\E$", "a.b", "axb"),
        (r"^{\w+}\<$", "{a}<", "a"),
        (r"^[^]$", "\n", "ab"),
        (r"^[]a]$", "]", "b"),
        (r"/^ab$/i", "AB", "abc"),
    ],
)
def test_foreign_patterns(load, pattern, accepted, refused):
    schema = load(tool({"pattern": pattern}))["t"].input.properties["p"]
    assert (schema.accepts(accepted), schema.accepts(refused)) == (True, False)


@pytest.mark.parametrize(
    ("node", "defs", "cause"),
    [
        ({"pattern": "("}, {}, "cannot be compiled"),
        ({"minLength": -1}, {}, "`minLength`"),
        (ref("absent"), {}, "points at nothing"),
        ({"$ref": "https://example.invalid/a.json"}, {}, "nothing is fetched"),
        ({"$ref": "other.json"}, {}, "not read from one"),
        (ref("a"), {"a": ref("b"), "b": {"allOf": [ref("a")]}}, "leads back to itself"),
        (ref("0"), {str(n): ref(n + 1) if n < 2000 else {} for n in range(2001)}, "too many others"),
        (ref("0"), {str(n): {"allOf": [ref(n + 1)] * 2} if n < 25 else {} for n in range(26)}, "too many others"),
    ],
)
def test_what_cannot_be_read_is_loosened_with_a_warning(load, node, defs, cause):
    catalog = load(tool(node, **{"$defs": defs}))
    assert catalog["t"].input.accepts({"p": "anything"})
    assert "tool `t`" in catalog.warnings[0]
    assert cause in catalog.warnings[0]


def test_a_union_that_lists_itself_keeps_its_other_branches(load):
    schema = load(tool(ref("a"), **{"$defs": {"a": {"anyOf": [ref("a"), STRING]}}}))["t"].input
    assert (schema.accepts({"p": "a"}), schema.accepts({"p": 1})) == (True, False)


def test_definitions_with_awkward_or_equal_names_stay_apart(load):
    node = {"prefixItems": [{"$ref": "#/$defs/a~1b%20c"}, {"$ref": "#/definitions/a~1b%20c"}]}
    schema = load(tool(node, **{"$defs": {"a/b c": STRING}, "definitions": {"a/b c": INTEGER}}))["t"].input
    assert (schema.accepts({"p": ["a", 1]}), schema.accepts({"p": ["a", "b"]})) == (True, False)


def test_an_unreadable_root_opens_the_arguments(load):
    assert load({"name": "t", "inputSchema": ref("absent")})["t"].input.extras is not None


def test_a_required_name_is_always_a_parameter(load):
    assert list(load(tool(STRING, required=["q"]))["t"].input.properties) == ["p", "q"]


def test_a_default_is_kept_as_data(load):
    default = {"$ref": "#/nowhere", "type": "dict"}
    assert load(tool({"default_value": default}))["t"].input.properties["p"].defaults == (default,)


def test_references_reach_files_in_the_folder_only(load, write):
    outside = write("outside.json", STRING)
    write("api/types/id.yaml", "Id: {$ref: '../number.json'}")
    write("api/number.json", INTEGER)
    (outside.parent / "api" / "link.json").symlink_to(outside)
    assert load(write("api/t.json", tool({"$ref": "types/id.yaml#/Id"})))["t"].input.properties["p"].types == {
        "integer"
    }
    for reference in ("../outside.json", str(outside), outside.as_uri(), "link.json"):
        catalog = load(write("api/t.json", tool({"$ref": reference})))
        assert catalog["t"].input.accepts({"p": 1})
        assert reference in catalog.warnings[0]
