"""At these depths, work that doubles with each level would never finish."""

import datetime
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from refraction import Catalog, check, refract
from refraction.checker.validation import ValueChecker

DEPTH = 30


class Equals(BaseModel):
    op: Literal["is"]
    field: str
    value: int
    since: datetime.date | None = None


class All(BaseModel):
    args: list["Tagged"]
    op: Literal["and"]


class Some(BaseModel):
    args: list["Tagged"]
    op: Literal["or"]


Tagged = Annotated[All | Some | Equals, Field(discriminator="op")]


class Either(BaseModel):
    op: Literal["or", "xor"]
    args: list["Either | Both | Equals | None"] | None = None


class Both(BaseModel):
    op: Literal["and", "nand"]
    args: list["Either | Both | Equals | None"] | None = None


def tagged(where: Tagged) -> None: ...


def nullable(where: Either | Both | Equals | None = None) -> None: ...


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def written(name, node, **defs):
    takes = {"properties": {"where": ref("node")}, "$defs": {"node": node, "leaf": Equals.model_json_schema(), **defs}}
    return {"name": name, "inputSchema": takes}


def group(**more):
    return {"properties": {"args": {"type": "array", "items": ref("node"), **more}}, "required": ["args"]}


UNION = {"anyOf": [ref("a"), ref("b"), ref("leaf")]}
TREES = [
    written("untagged", UNION, a=group(), b=group(minItems=1)),
    written("joined", UNION, a={"allOf": [group(), ref("b")]}, b={"allOf": [group(), group(minItems=1)]}),
    written("conditional", {"if": {"required": ["args"]}, "then": {"allOf": [group()] * 2}, "else": ref("leaf")}),
]
CATALOG = Catalog.load([tagged, nullable, *TREES, {"name": "look_up"}])
every_tree = pytest.mark.parametrize("name", ["tagged", "nullable", "untagged", "joined", "conditional"])
LEAF = ("where", *("args", 0) * DEPTH)


def leaf(**changes):
    return {"op": "is", "field": "age", "value": 1} | changes


def calls(name, where, depth=DEPTH, beside=()):
    for level in range(depth):
        where = {"args": [where, *beside], "op": "and" if level % 2 else "or"}
    return [{"name": "look_up", "arguments": {}, "label": "var1"}, {"name": name, "arguments": {"where": where}}]


def found(issues):
    return [(issue.code, issue.path) for issue in issues]


@every_tree
def test_the_wrong_leaf_is_named(name):
    result = refract(calls(name, leaf(value="many"), beside=[leaf()] * 5), CATALOG)
    assert (result.status, found(result.issues)) == ("needs_input", [("wrong-type", (*LEAF, "value"))])


@pytest.mark.parametrize("name", ["tagged", "nullable", "untagged", "joined"])
def test_the_wrong_leaf_is_repaired(name):
    result = refract(calls(name, leaf(value="1")), CATALOG)
    assert (result.status, result.calls[1].arguments) == ("repaired", calls(name, leaf())[1]["arguments"])


@every_tree
def test_a_reference_excuses_its_own_place_only(name):
    assert check(calls(name, leaf(value="$var1.x$")), CATALOG) == []
    issues = check(calls(name, leaf(field="$var1.x$", value="many")), CATALOG)
    assert found(issues) == [("wrong-type", (*LEAF, "value"))]


@every_tree
def test_a_wrong_format_is_a_warning_unless_it_is_blatant(name):
    assert check(calls(name, leaf(since="2026-01-31")), CATALOG) == []
    for since, status in (("31.01.2026", "valid"), ("soon", "needs_input")):
        result = refract(calls(name, leaf(since=since)), CATALOG)
        assert (result.status, found(result.issues)) == (status, [("wrong-format", (*LEAF, "since"))])


def test_a_tag_after_many_wrong_leaves_still_picks_the_branch():
    issues = check(calls("tagged", leaf(value="many"), beside=[leaf(value="many")] * 12), CATALOG)
    assert {(issue.code, issue.path[-1]) for issue in issues} == {("wrong-type", "value")}


@pytest.mark.parametrize(
    ("name", "where", "code", "key", "expected"),
    [
        ("tagged", leaf(op="equals"), "not-in-enum", "op", ["and", "or", "is"]),
        ("tagged", {"op": "and"}, "missing-argument", "args", ["array"]),
        ("tagged", {"op": "is", "field": "age"}, "missing-argument", "value", ["integer"]),
        ("nullable", {"op": "nand", "args": 1}, "wrong-type", "args", ["array", "null"]),
    ],
)
def test_the_closest_branch_gives_the_fault(name, where, code, key, expected):
    (issue,) = check(calls(name, where, depth=1), CATALOG)
    assert (issue.code, issue.path, issue.expected) == (code, ("where", "args", 0, key), expected)


def test_branches_that_are_equally_far_give_one_fault():
    catalog = Catalog.load(written("t", {"anyOf": [{"required": ["id"]}, {"required": ["url"]}]}))
    issues = check({"name": "t", "arguments": {"where": {}}}, catalog)
    assert found(issues) == [("invalid-value", ("where",))]


@pytest.mark.parametrize("key", ["next", "", "01"])
def test_the_deepest_value_that_is_let_in(key):
    a, b = ({"type": "object", "properties": {key: ref("node") | {"title": title}}} for title in "ab")
    chain = {f"link{n}": {"anyOf": [ref(f"link{n + 1}"), {"type": "null"}]} for n in range(12)}
    catalog = Catalog.load(written("t", ref("link0"), **chain, link12={"allOf": [a, ref("b")]}, b=b))
    where = 1
    for _ in range(60):
        where = {key: where}
    assert refract({"name": "t", "arguments": {"where": where}}, catalog).status == "needs_input"


def schemas(inner):
    lists = st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=3))
    keywords = ["items", "contains", "not", "if", "then", "else", "propertyNames", "unevaluatedProperties"]
    single = st.dictionaries(st.sampled_from(keywords), inner, max_size=2)
    properties = st.dictionaries(st.sampled_from("ab"), inner)
    return st.builds(lambda lists, single, named: lists | single | {"properties": named}, lists, single, properties)


ENDS = [False, {"type": "integer"}, {"type": "object"}, {"const": 1}, {"required": ["a"]}, ref("other")]
SCHEMAS = st.recursive(st.sampled_from([*ENDS, {"properties": {"a": ref("node")}}]), schemas, max_leaves=6)
VALUES = st.recursive(
    st.sampled_from([1, 2, "a", None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(SCHEMAS, SCHEMAS, st.lists(VALUES, min_size=4, max_size=4))
def test_a_value_has_a_fault_just_when_its_schema_refuses_it(node, other, values):
    schema = Catalog.load(written("t", node, other=other))["t"].input.properties["where"]
    oracle = jsonschema.Draft202012Validator(schema.standalone)
    for value in values:
        assert any(ValueChecker(()).faults(schema, value)) != oracle.is_valid(value)
