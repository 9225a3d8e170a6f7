import json
from types import SimpleNamespace

import pytest

from refraction import refract
from refraction.catalog import Catalog

CITY = {"type": "string"}
SCHEMA = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
PLAIN = {"name": "tide", "parameters": SCHEMA}
BY_NAME = {"city": {**CITY, "required": True}}

FORMS = {
    "one tool": PLAIN,
    "OpenAI Chat": [{"type": "function", "function": PLAIN}],
    "OpenAI Responses": [{"type": "function", **PLAIN, "strict": True}, {"type": "web_search"}],
    "OpenAI namespace": [{"type": "namespace", "name": "sea", "tools": [{"type": "function", **PLAIN}]}],
    "a request": {"model": "m", "messages": [], "tools": [PLAIN]},
    "Anthropic": [{"name": "tide", "input_schema": SCHEMA}],
    "MCP reply": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "tide", "inputSchema": SCHEMA}]}},
    "Gemini": [
        {"functionDeclarations": [{"name": "tide", "parameters": {**SCHEMA, "type": "OBJECT"}}]},
        {"googleSearch": {}},
    ],
    "Bedrock": {"toolConfig": {"tools": [{"toolSpec": {"name": "tide", "inputSchema": {"json": SCHEMA}}}]}},
    "Cohere": [{"name": "tide", "parameter_definitions": {"city": {"type": "str", "required": True}}}],
    "BFCL row": {"id": "x", "question": [], "function": [{"name": "tide", "parameters": {**SCHEMA, "type": "dict"}}]},
    "NESTFUL query": [{"name": "tide", "query_parameters": BY_NAME}],
    "NESTFUL path": [{"name": "tide", "path_parameters": {"city": CITY}, "query_parameters": {}}],
    "NESTFUL arguments": [{"name": "tide", "arguments": BY_NAME}],
    "listed parameters": [{"name": "tide", "parameters": [{"name": "city", **CITY, "required": True}]}],
    "required beside": [{"name": "tide", "parameters": {"city": "string"}, "required": ["city"]}],
    "required inside": [
        {"name": "tide", "parameters": {"type": "object", "properties": {"city": CITY, "required": ["city"]}}}
    ],
    "table by name": {"tide": {"parameters": SCHEMA}},
    "table by server": {"sea": {"tools": [PLAIN]}, "land": {"tools": []}},
    "titled schema": {"title": "tide", **SCHEMA},
    "schema as text": [{"name": "tide", "parameters": json.dumps(SCHEMA)}],
    "tools as text": {"tools": json.dumps([PLAIN])},
    "JSON text": json.dumps([PLAIN]),
    "JSON bytes": json.dumps([PLAIN]).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tool(form):
    catalog = Catalog.load(FORMS[form])
    (tool,) = catalog
    assert (tool.name, tool.output, tool.effects, catalog.warnings) == ("tide", None, None, ())
    assert {key: value for key, value in tool.input.node.items() if key != "title"} == SCHEMA


def test_sdk_objects():
    from langchain_core.tools import tool
    from mcp import types
    from openai.types.responses import FunctionTool

    @tool
    def tide(city: str) -> str:
        """Tide times."""

    listed = types.Tool(name="tide", input_schema=SCHEMA, annotations=types.ToolAnnotations(read_only_hint=True))
    for source in (tide, types.ListToolsResult(tools=[listed]), FunctionTool(type="function", strict=True, **PLAIN)):
        assert Catalog.load([source])["tide"].input.required == ("city",)
    assert Catalog.load(listed)["tide"].effects == "read_only"


def test_tools_whose_input_the_provider_defines_take_anything():
    catalog = Catalog.load([{"type": "bash_20250124", "name": "bash"}, {"type": "custom", "custom": {"name": "sql"}}])
    assert [tool.name for tool in catalog if tool.input.extras is not None] == ["bash", "sql"]


@pytest.mark.parametrize(
    "parameters",
    [
        None,
        {},
        [],
        *({"type": "object", "properties": empty} for empty in ({}, [], None)),
        {"type": "object", "additionalProperties": False},
    ],
)
def test_a_tool_without_parameters(parameters):
    schema = Catalog.load({"name": "now", "parameters": parameters})["now"].input
    assert (schema.properties, schema.extras) == ({}, None)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "object", "title": "Note", "$schema": "http://json-schema.org/draft-07/schema#", "required": []},
        {"type": "object", "required": ["text"]},
        {"$ref": "#/$defs/any", "$defs": {"any": {"type": "object"}}},
    ],
)
def test_an_object_with_no_list_of_properties_takes_any_arguments(schema):
    call = {"name": "note", "arguments": {"text": "a", "rank": 2}}
    assert refract([call], {"name": "note", "inputSchema": schema}).status == "valid"


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "tool_search"},
        {"type": "tool_search", "execution": "client", "description": "Find tools.", "parameters": SCHEMA},
        {"type": "mcp", "server_label": "sea", "allowed_tools": {"tool_names": ["tide"]}, "require_approval": "never"},
        {"type": "computer_toolset_20260801", "configs": {"zoom": {"enabled": False}}},
        {"type": "mcp_toolset", "mcp_server_name": "sea", "tools": [{"name": "tide", "input_schema": {}}]},
        {"systemTool": {"name": "nova_grounding"}},
    ],
)
def test_what_the_provider_runs_is_skipped_in_silence(entry):
    catalog = Catalog.load([entry, PLAIN])
    assert ([tool.input.node for tool in catalog], catalog.warnings) == ([SCHEMA], ())
    assert len(Catalog.load([entry])) == 0


@pytest.mark.parametrize(
    ("fields", "idempotent"),
    [
        ({}, None),
        ({"annotations": {"destructiveHint": True}}, None),
        ({"annotations": {"idempotentHint": False}}, False),
        ({"annotations": {"idempotent_hint": True}}, True),
        ({"annotations": {"readOnlyHint": True, "idempotentHint": False}}, None),
        ({"method": "PUT"}, True),
        ({"method": "POST"}, None),
    ],
)
def test_idempotence(fields, idempotent):
    assert Catalog.load({**PLAIN, **fields})["tide"].idempotent is idempotent


def test_idempotence_of_operations():
    item = {method: {"operationId": method} for method in ("get", "put", "delete", "post", "patch")}
    catalog = Catalog.load({"openapi": "3.1.0", "paths": {"/tides": item}})
    assert [tool.idempotent for tool in catalog] == [True, True, True, None, None]


@pytest.mark.parametrize("name", ["type", "properties", "required", "items", "description", "enum", "$ref", "ref"])
def test_a_parameter_named_like_a_keyword(name):
    entry = {"type": "string", "required": True}
    for parameters in ({name: entry}, {"type": "object", "properties": {name: entry}}):
        schema = Catalog.load({"name": "t", "parameters": parameters})["t"].input
        assert schema.node == {"type": "object", "properties": {name: CITY}, "required": [name]}


@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        ({"output_parameters": {"type": "string", "id": {"type": "int"}}}, ["type", "id"]),
        ({"outputSchema": SCHEMA}, ["city"]),
        ({"response": {"type": "dict", "properties": {"city": CITY}}}, ["city"]),
        ({"returns": {"description": "What was found."}}, []),
        ({"output_parameters": {}}, None),
        ({"returns": "Whatever was found."}, None),
    ],
)
def test_outputs(fields, keys):
    output = Catalog.load({**PLAIN, **fields})["tide"].output
    assert (output and list(output.properties)) == keys


@pytest.mark.parametrize(
    ("fields", "effects"),
    [
        ({"annotations": {"title": "Tides", "readOnlyHint": None}}, None),
        ({"annotations": {"readOnlyHint": True, "destructiveHint": True}}, "read_only"),
        ({"annotations": {"destructive_hint": False}}, "write"),
        ({"annotations": {"openWorldHint": False}}, "destructive"),
        ({"method": "GET"}, "read_only"),
        ({"method": "delete"}, "destructive"),
        ({"method": "POST"}, None),
    ],
)
def test_effects(fields, effects):
    assert Catalog.load({**PLAIN, **fields})["tide"].effects == effects


def test_a_model_written_out_with_its_unset_fields():
    unset = dict.fromkeys(["default", "const", "enum", "items", "any_of"])
    declaration = {"name": "tide", "parameters": {**unset, **SCHEMA}, "response": None}
    source = [{"function_declarations": [declaration], "google_search": None}]
    catalog = Catalog.load([*source, {"function_declarations": None, "google_search": {}}])
    assert (catalog["tide"].input.node, catalog.warnings) == (SCHEMA, ())


def test_framework_objects_are_read_by_their_attributes():
    definition = SimpleNamespace(name="tide", parameters_json_schema=SCHEMA, return_schema=SCHEMA)
    wrapper = SimpleNamespace(name="tide", tool_def=definition)
    for source in (definition, {"tide": wrapper}, SimpleNamespace(tools={"tide": wrapper})):
        (tool,) = Catalog.load(source)
        assert tool.input.required == tool.output.required == ("city",)
