"""Where a schema is JSON Schema proper, the verdicts are those of the `jsonschema` package."""

import jsonschema
import pytest
import referencing

from refraction import refract

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
DRAFT_2019, DRAFT_2020 = (f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12"))
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
VALUES = ["a", 1, None, [], ["a"], [1], [1, "a"], [1, 2, 3], [[1]], [["a"]], [[1, 2]], {}]


def schema_of(node, draft, **defs):
    identifier, table = "id" if draft == DRAFT_4 else "$id", "definitions" if draft in (DRAFT_4, DRAFT_7) else "$defs"
    top = {"$schema": draft, identifier: "https://mill.example/v1/top", "type": "object"}
    return {**top, "properties": {"p": node}, table: defs}


def ref(reference):
    return {"$ref": reference}


def list_of(name, item):
    return {"$id": name, "$ref": "list", "$defs": {"item": {"$dynamicAnchor": "item", **item}}}


def generic(keyword="$dynamicRef", anchor="$dynamicAnchor"):
    return {"$id": "list", "type": "array", "items": {keyword: "#item"}, "$defs": {"any": {anchor: "item"}}}


TEXT_ITEM = {"$dynamicAnchor": "item", **STRING}
NESTED = {"$id": "nested", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}
SCHEMAS = {
    "an id is relative to the nearest above": schema_of(
        ref("b/size"),
        DRAFT_2020,
        a={"$id": "a/", "$defs": {"x": {"$id": "size", **STRING}}},
        b={"$id": "b/", "$defs": {"x": {"$id": "size", **INTEGER}}},
    ),
    "a reference climbs": schema_of(
        {"$id": "a/b/", "items": ref("../../size")}, DRAFT_2020, a={"$id": "size", **STRING}, b={"$id": "a/size"}
    ),
    "a pointer starts at the nearest id": schema_of(
        {"$id": "inner", "items": ref("#/$defs/x"), "$defs": {"x": STRING}}, DRAFT_2020, x=INTEGER
    ),
    "a pointer crosses an id": schema_of(
        ref("#/$defs/a/items"), DRAFT_2020, a={"$id": "a", "items": ref("#/$defs/x"), "$defs": {"x": STRING}}, x=INTEGER
    ),
    "an anchor belongs to its resource": schema_of(
        ref("a#x"), DRAFT_2020, a={"$id": "a", "items": {"$anchor": "x", **STRING}}, b={"$anchor": "x", **INTEGER}
    ),
    "an id in data names nothing": schema_of(
        ref("x"), DRAFT_2020, a={"default": {"$id": "x"}, "properties": {"default": {"$id": "x", **STRING}}}
    ),
    "a URN": schema_of(ref("urn:mill:a#/items"), DRAFT_2020, a={"$id": "urn:mill:a", "items": STRING}),
    "an id is an anchor in draft 7": schema_of(ref("#x"), DRAFT_7, a={"$id": "#x", **STRING}),
    "an id has no sign in draft 4": schema_of(ref("x"), DRAFT_4, a={"id": "x", **STRING}),
    "the outer dynamic anchor wins": schema_of(ref("list"), DRAFT_2020, list=generic(), item=TEXT_ITEM),
    "a plain reference is not dynamic": schema_of(
        {"$ref": "list", "maxItems": 1}, DRAFT_2020, list=generic(keyword="$ref", anchor="$anchor"), item=TEXT_ITEM
    ),
    "a plain anchor is not dynamic": schema_of(ref("list"), DRAFT_2020, list=generic(anchor="$anchor"), item=TEXT_ITEM),
    "one definition in two dynamic scopes": schema_of(
        {"anyOf": [ref("texts"), ref("counts")]},
        DRAFT_2020,
        list=generic(),
        texts=list_of("texts", STRING),
        counts=list_of("counts", INTEGER),
    ),
    "both kinds of reference": schema_of(
        {"$ref": "#/$defs/a", "$dynamicRef": "#/$defs/b"}, DRAFT_2020, a={"items": INTEGER}, b={"maxItems": 1}
    ),
    "a recursive anchor": schema_of(
        ref("short"),
        DRAFT_2019,
        nested=NESTED,
        short={"$id": "short", "$recursiveAnchor": True, "$ref": "nested", "maxItems": 1},
    ),
    "an empty enum": schema_of({"items": {"enum": []}}, DRAFT_2020),
    "an empty enum on an array": schema_of({"anyOf": [{"type": "array", "enum": []}, STRING]}, DRAFT_7),
    **{
        f"{case} in {draft}": schema_of(node, draft, x={"type": "array"})
        for draft, table in ((DRAFT_4, "definitions"), (DRAFT_7, "definitions"), (DRAFT_2019, "$defs"))
        for case, node in (
            ("a tuple of one", {"items": [INTEGER]}),
            ("siblings", {**ref(f"#/{table}/x"), "maxItems": 1}),
        )
    },
}


@pytest.mark.parametrize("case", SCHEMAS)
def test_verdicts_match_the_reference_validator(load, case):
    written = SCHEMAS[case]
    oracle = jsonschema.validators.validator_for(written)(written, registry=referencing.Registry())
    catalog = load({"name": "t", "inputSchema": written})
    accepted = [value for value in VALUES if oracle.is_valid({"p": value})]
    assert 0 < len(accepted) < len(VALUES)
    assert [value for value in VALUES if catalog["t"].input.accepts({"p": value})] == accepted
    assert catalog.warnings == ()


def test_ids_resolve_under_any_scheme(load):
    defs = {"a": {"$id": "a/", "items": {"$id": "x", **STRING}}, "b": {"$id": "b/", "items": {"$id": "x"}}}
    written = {**schema_of(ref("mill://tools/a/x"), DRAFT_2020, **defs), "$id": "mill://tools/top"}
    assert load({"name": "t", "inputSchema": written})["t"].input.properties["p"].types == {"string"}


def test_a_pointer_below_an_id_may_still_mean_the_top(load):
    written = schema_of({"$id": "inner", "items": ref("#/$defs/x")}, DRAFT_2020, x=STRING)
    assert load({"name": "t", "inputSchema": written})["t"].input.properties["p"].items.types == {"string"}


def test_notes_and_parameters_beside_an_old_reference_are_kept(load):
    written = schema_of(
        STRING, DRAFT_7, base={"properties": {"q": {**ref("#/definitions/x"), "default": 2}}}, x=INTEGER
    )
    schema = load({"name": "t", "inputSchema": {**written, **ref("#/definitions/base")}})["t"].input
    assert (list(schema.properties), schema.properties["q"].defaults) == (["p", "q"], (2,))


def test_dynamic_scopes_cannot_multiply_without_end(load):
    defs = {"step20": {"$id": "step20"}}
    for step in range(20):
        defs[f"step{step}"] = {"$id": f"step{step}", "prefixItems": [ref(f"left{step}"), ref(f"right{step}")]}
        for side in (f"left{step}", f"right{step}"):
            defs[side] = {"$id": side, "$dynamicAnchor": f"a{step}", "items": ref(f"step{step + 1}")}
    catalog = load({"name": "t", "inputSchema": schema_of(ref("step0"), DRAFT_2020, **defs)})
    assert "dynamic scopes" in catalog.warnings[0]
    assert len(catalog["t"].input.defs) <= 64 * len(defs)


def openapi(version, node):
    operation = {"operationId": "t", "parameters": [{"name": "p", "in": "query", "schema": node}]}
    return {"openapi": version, "paths": {"/": {"get": operation}}}


EMPTY = {**STRING, "enum": []}


@pytest.mark.parametrize(
    ("source", "runs"),
    [
        ({"name": "t", "parameters": {"type": "object", "properties": {"p": EMPTY}}}, False),
        (openapi("3.1.0", EMPTY), False),
        (openapi("3.0.3", EMPTY), True),
        ({"name": "t", "query_parameters": {"p": EMPTY}}, True),
        ({"name": "t", "parameters": [{"name": "p", **EMPTY}]}, True),
        ({"name": "t", "parameters": {"type": "dict", "properties": {"p": EMPTY}}}, True),
        ({"name": "t", "parameters": {"type_": "OBJECT", "properties": {"p": EMPTY}}}, True),
        ({"name": "t", "parameters": {"type": "object", "properties": {"p": {"allowed_values": []}}}}, True),
        ({"name": "t", "parameters": {"type": "object", "properties": {"p": {**EMPTY, "items": None}}}}, True),
    ],
)
def test_an_empty_enum_is_no_list_in_loose_formats_only(source, runs):
    result = refract([{"name": "t", "arguments": {"p": "a"}}], source)
    assert (result.status in ("valid", "repaired")) == runs
