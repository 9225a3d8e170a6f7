import copy
import pickle

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from refraction.catalog.keywords import ALIASES, KEYWORDS
from refraction.catalog.shape import SchemaShape
from refraction.errors import CatalogError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

NAMES = st.sampled_from(["a", "b", "type", "required"])
WORDS = st.sampled_from(["", "a", "1", "(", "object", "array", "List[int]", "#", "#/properties/p", "#/$defs/a"])
SCALARS = st.none() | st.booleans() | st.integers(-1, 3) | st.just(0.5) | WORDS


def trees(keys, leaves):
    return st.recursive(
        SCALARS,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=leaves,
    )


SCHEMA_KEYS = st.sampled_from([*sorted(KEYWORDS), *sorted(ALIASES), "a", "additionalItems", "dependencies"])
JUNK_SCHEMAS = st.dictionaries(SCHEMA_KEYS, trees(SCHEMA_KEYS, 8), max_size=5)
TOOL_KEYS = ["name", "tools", "function", "parameters", "arguments", "inputSchema", "returns", "annotations", "custom"]
OPENAPI_KEYS = ["in", "schema", "content", "requestBody", "responses", "200", "links", "$ref"]
DOCUMENT_KEYS = st.sampled_from([*TOOL_KEYS, *OPENAPI_KEYS, "type", "properties", "title"])


def sound_schemas(inner):
    parts = st.lists(inner, min_size=1, max_size=2)
    return st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(NAMES, inner, max_size=2),
            "required": st.lists(NAMES, unique=True),
            "additionalProperties": inner,
            "items": inner,
        },
    ) | st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems"]), parts, min_size=1, max_size=1)


LEAVES = st.sampled_from(
    [True, False, {"minimum": 1}, {"enum": ["a", 1, None]}, {"const": None}, {"pattern": "^a"}, {"not": {"const": 1}}]
    + [{"type": name} for name in ("string", "integer", "array", "object", ["number", "null"])]
    + [{"items": {"$ref": "#/properties/p"}}]
)


def tool(node, definition=None):
    return {"name": "t", "inputSchema": {"type": "object", "properties": {"p": node}, "$defs": {"a": definition or {}}}}


def containers(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return set() if children is None else {id(value)}.union(*map(containers, children))


@seeded
@given(st.recursive(LEAVES, sound_schemas, max_leaves=6), st.lists(trees(NAMES, 4), min_size=4, max_size=4))
def test_a_sound_schema_keeps_its_meaning(load, node, values):
    spec = tool(node)
    oracle, schema = jsonschema.Draft202012Validator(spec["inputSchema"]), load(spec)["t"].input
    for value in values:
        assert schema.accepts({"p": value}) == oracle.is_valid({"p": value})


@seeded
@given(JUNK_SCHEMAS, JUNK_SCHEMAS)
def test_any_schema_becomes_a_valid_one_that_shares_nothing(load, node, definition):
    spec = {**tool(node, definition), "outputSchema": node}
    before = copy.deepcopy(spec)
    loaded = load(spec)["t"]
    assert spec == before
    for schema in filter(None, (loaded.input, loaded.output)):
        jsonschema.Draft202012Validator.check_schema(schema.standalone, format_checker=None)
        assert containers(spec).isdisjoint(containers([schema.node, schema.defs]))
        assert pickle.loads(pickle.dumps(schema)).standalone == schema.standalone
        assert isinstance(SchemaShape(schema).fields, tuple)


@seeded
@given(st.dictionaries(DOCUMENT_KEYS, trees(DOCUMENT_KEYS, 12), max_size=4))
def test_any_document_loads_or_raises_our_error(load, fields):
    for source in (fields, {**fields, "name": "t"}, {"openapi": "3.0.0", "paths": {"/a": {"get": fields}}}):
        try:
            load(source)
        except CatalogError as error:
            assert "the catalog" in str(error)
