import io
import pickle

import pytest

from refraction.catalog import Catalog, CatalogWarning, formats
from refraction.catalog.formats.specs import read_spec
from refraction.errors import CatalogError
from refraction.files.reading import builtin_files


def tool(name, **properties):
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


def names(catalog):
    return [tool.name for tool in catalog]


def nested(depth, wrap):
    value = {}
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("source", [[], (), {"tools": []}, "[]", {"openapi": "3.1.0"}, [{"type": "web_search"}]])
def test_an_empty_catalog(source):
    assert len(Catalog.load(source)) == 0


def test_sources_of_every_kind_merge_in_order(write):
    def d(): ...

    sources = [
        write("a.json", [tool("a")]),
        Catalog.load(tool("b")),
        iter([tool("c")]),
        d,
        io.StringIO('{"name": "e"}'),
    ]
    assert names(Catalog.load(sources)) == list("abcde")


def test_a_catalog_among_the_sources_brings_its_mappings_and_warnings(load):
    library, faulty = load("builtin:library"), load([tool("a"), {"name": "bad", "parameters": 7}])
    merged = load([library, faulty])
    assert (bool(merged.mappings), merged.mappings, merged.left_out) == (True, library.mappings, {"bad"})


def test_a_clash_names_both_places_and_keeps_the_first(load, write):
    first, second = write("first.json", tool("t", a={})), write("second.json", tool("t", b={}))
    catalog = load([first, second, first])
    (warning,) = catalog.warnings
    assert list(catalog["t"].input.properties) == ["a"]
    assert all(part in warning for part in ("`t`", "first.json", "second.json"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"parameters": 7}, "not a schema"),
        ({"parameters": "see the manual"}, "not a schema"),
        ({"inputSchema": {"type": "string"}}, "must be an object"),
        ({"paramters": {"a": {}}}, "`paramters`"),
        ({"inputSchema": nested(100, lambda inner: {"properties": {"a": inner}})}, "limit of 64"),
    ],
)
def test_one_bad_tool_is_named_and_the_rest_load(fields, cause):
    with pytest.warns(CatalogWarning, match=f"`bad`.*{cause}") as caught:
        catalog = Catalog.load([tool("a"), {"name": "bad", **fields}, tool("b")])
    assert names(catalog) == ["a", "b"]
    assert caught[0].filename == __file__
    assert pickle.loads(pickle.dumps(catalog)).left_out == catalog.left_out == {"bad"}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "found null"),
        ({}, "expected a tool's `name`"),
        ({"version": 2, "users": ["a"]}, "`version`, `users`"),
        ([1, 2], "entry 1"),
        ([{"name": "t", "arguments": {"city": "Oslo"}}], "it is a call"),
        ({"name": "app", "scripts": {"test": "x"}}, "`scripts`"),
        ({"mcpServers": {}}, "tools/list"),
        ({"swagger": "1.2"}, "not supported"),
        ("absent.json", "absent.json: cannot be read"),
        ("", "path is empty"),
        ("tools.py", "never run"),
        ("https://example.invalid/tools.json", "nothing is fetched"),
        ("builtin:absent", "only .*travel"),
        ('[{"name": ', "ends before"),
        ([tool("t")] * 50_001, "limit of 50,000 tools"),
        (nested(100, lambda inner: [inner]), "limit of 64"),
        (tool("t", p=nested(40, lambda inner: {"allOf": [inner, inner]})), "limit of 200,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_catalog_raises(source, cause):
    with pytest.raises(CatalogError, match=cause):
        Catalog.load(source)


def test_text_in_a_document_never_names_a_file(write):
    other = str(write("other.json", [tool("t")]))
    for source in (write("list.json", [other]), {"tools": [other]}):
        with pytest.raises(CatalogError, match="found the text"):
            Catalog.load(source)


def test_a_folder(load, write, tmp_path):
    with pytest.raises(CatalogError, match="holds no catalog"):
        load(tmp_path)
    write("b.yaml", "name: b\nparameters: {p: {$ref: shared/id.json}}")
    write("more/c.jsonl", tool("c"))
    write("a.json", [tool("a")])
    write("shared/id.json", {"type": "integer"})
    write(".hidden.json", tool("hidden"))
    write("README.md", "About these tools")
    write("broken.json", "[")
    catalog = load(tmp_path)
    assert names(catalog) == ["a", "b", "c"]
    assert ["broken.json" in warning for warning in catalog.warnings] == [True]
    write("d.json", {"name": "d", "parameters": 7})
    assert load(tmp_path).left_out == {"d"}


def test_one_page_of_a_list_and_a_repeated_key_warn(load):
    assert "every page" in load({"tools": [tool("t")], "nextCursor": "2"}).warnings[0]
    assert "two values" in load('{"name": "t", "description": "a", "description": "b"}').warnings[0]


@pytest.mark.parametrize("name", builtin_files())
def test_built_in_catalogs_load_cleanly(name):
    catalog = Catalog.load(f"builtin:{name}")
    assert len(catalog) > 1
    assert catalog.warnings == ()


def test_a_document_format_is_added_by_one_function(monkeypatch):
    monkeypatch.setattr(formats, "_FORMATS", [*formats._FORMATS])

    @formats.document_format(lambda document: "openrpc" in document)
    def read(document, source):
        for method in document["methods"]:
            tool = read_spec({"name": method["name"], "parameters": method["params"]}, source)
            source.collector.add(tool, source.place)

    methods = [{"name": "add", "params": [{"name": "a", "required": True, "schema": {"type": "integer"}}]}]
    assert Catalog.load({"openrpc": "1.3.2", "methods": methods})["add"].input.required == ("a",)
