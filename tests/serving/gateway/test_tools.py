"""A request's tools: those that cannot be loaded, and their cache."""

import json
from collections import OrderedDict

import pytest

from refraction.catalog import cache
from refraction.serving.gateway import tools
from tests.serving.gateway.clients import TOOLS, ask, tool
from tests.serving.gateway.exchanges import CANCEL, LACKING, MISSPELT, RIGHT, post, status_of
from tests.serving.gateway.replies import WIRES, Call, says

pytestmark = pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")


def offer(*specs):
    return tools.tool_listing_of({"tools": [*specs]})


def unloadable(name):
    return {"name": name, "parameters": "see the manual"}


but_ollama = pytest.mark.parametrize("api", [api for api in WIRES if api != "ollama"])  # its client sends no such tool


@but_ollama
def test_a_tool_that_cannot_be_loaded_passes_and_the_others_are_judged(upstream, start, api, caplog):
    odd = Call("odd", {"any": "thing"}, "call_2")
    upstream.play(says(MISSPELT, odd), says(odd))
    gateway = start()
    assert ask(gateway, api, True, tools=[*TOOLS, unloadable("odd")]).calls == [RIGHT[:2], odd[:2]]
    assert "not checked: odd" in caplog.text
    response = post(gateway, api, tools=[unloadable("odd"), unloadable("a\r\nset-cookie: b")])
    assert (status_of(response), response.headers["x-refraction-unchecked-tools"]) == ("valid", "2")
    assert "cookie" not in f"{response.headers}{caplog.text}"


@but_ollama
def test_such_a_tool_fails_closed_if_a_rule_covers_it(upstream, gateway, api):
    upstream.play(*[says(CANCEL)] * 3)
    got = ask(gateway, api, False, tools=[*TOOLS[:2], unloadable("cancel_order")])
    assert got.calls == []
    assert "schema cannot be loaded" in got.text


def test_a_clients_tools_never_name_a_file(tmp_path):
    (file := tmp_path / "tools.json").write_text(
        json.dumps([{"name": "inside", "parameters": {"properties": {"secret": {}}}}])
    )
    loaded = tools.load_tools(
        offer({"tools": [str(file)]}, {"name": "a", "parameters": {"$ref": f"{file}#/0/parameters"}})
    )
    assert [(tool.name, [*tool.input.properties]) for tool in loaded.catalog] == [("a", [])]


FORECAST = tool("get_weathers", ["cities"], cities="array")
NEW = Call("get_weathers", {"cities": ["Oslo"]})
AS_FUNCTION = {"type": "function", **FORECAST}


def told(*blocks):
    return {"role": "system", "content": [*blocks]}


def adding(spec):
    definition = {"name": spec["name"], "input_schema": spec["parameters"]}
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}


def by_name(change, name):
    return {"type": f"tool_{change}", "tool": {"type": "tool_reference", "name": name}}


def update(**changes):
    return {"type": "configuration_update", "tools": changes}


COMPACTED = {"type": "compaction", "content": "Earlier.", "tool_changes": [adding(FORECAST)]}
ADDITIONS = [
    ("messages", [told(adding(FORECAST))]),
    ("messages", [{"role": "assistant", "content": [COMPACTED]}, {"role": "user", "content": "Oslo."}]),
    ("messages", [told(adding(FORECAST), by_name("removal", NEW.name), by_name("addition", NEW.name))]),
    ("responses", [update(add=[{"definition": AS_FUNCTION}])]),
    ("responses", [update(replace=[{"definition": AS_FUNCTION}])]),
    ("responses", [{"type": "additional_tools", "role": "developer", "tools": [AS_FUNCTION]}]),
    ("responses", [{"type": "tool_search_output", "call_id": "s", "tools": [AS_FUNCTION]}]),
]


@pytest.mark.parametrize(("api", "history"), ADDITIONS)
def test_a_tool_that_the_conversation_adds_is_judged_by_its_own_schema(upstream, start, api, history, streams):
    upstream.play(says(NEW), says(NEW._replace(arguments={"Cities": ["Oslo"]})))
    gateway = start(retries=0)
    assert [ask(gateway, api, streams, history=history).calls for _ in range(2)] == [[NEW[:2]]] * 2


def test_a_tool_that_is_defined_anew_takes_its_new_arguments(upstream, start):
    anew, call = tool("get_weather", ["cty"], cty="string"), Call("get_weather", {"cty": "Oslo"})
    upstream.play(says(call))
    assert ask(start(retries=0), "messages", False, history=[told(adding(anew))]).calls == [call[:2]]


@pytest.mark.parametrize(
    ("api", "history"),
    [
        ("messages", [told(by_name("removal", NEW.name))]),
        ("responses", [update(remove=[{"type": "function", "name": NEW.name}])]),
        ("responses", [update(replace=[{"reference": {"type": "function", "name": "get_weather"}}])]),
    ],
)
def test_a_call_to_a_tool_that_was_taken_away_does_not_run_its_neighbour(upstream, start, api, history):
    upstream.play(says(RIGHT._replace(name=NEW.name)), says(RIGHT))
    given = {"tools": [*TOOLS, TOOLS[0] | {"name": NEW.name}], "history": history}
    gateway = start(retries=0)
    assert [ask(gateway, api, False, **given).calls for _ in range(2)] == [[], [RIGHT[:2]]]


STORED = [
    ("responses", {"previous_response_id": "resp_0"}),
    ("responses", {"history": [{"type": "compaction", "encrypted_content": "x"}]}),
    ("messages", {"thread": {"type": "continue", "previous_message_id": "msg_0"}}),
]


@pytest.mark.parametrize(("api", "stored"), STORED)
def test_where_stored_turns_may_have_added_tools_an_unknown_name_passes(upstream, start, api, stored):
    upstream.play(says(RIGHT._replace(name=NEW.name)), says(LACKING))
    gateway = start(retries=0)
    assert [status_of(post(gateway, api, **stored)) for _ in range(2)] == ["valid", "blocked"]


def test_a_rule_still_covers_a_tool_that_stored_turns_added(upstream, gateway):
    upstream.play(*[says(CANCEL)] * 3)
    assert status_of(post(gateway, "responses", tools=TOOLS[:2], previous_response_id="resp_0")) == "blocked"


def test_a_reference_to_a_stored_message_hides_no_tool(upstream, gateway):
    upstream.play(says(MISSPELT))
    assert status_of(post(gateway, "responses", history=[{"type": "item_reference", "id": "msg_1"}])) == "repaired"


def test_the_same_tools_are_loaded_once_whatever_stands_beside_them(upstream, start, api, monkeypatch):
    loads, load = [], tools.load_tools
    monkeypatch.setattr(cache, "_recent", OrderedDict())
    monkeypatch.setattr(tools, "load_tools", lambda offer: loads.append(offer) or load(offer))
    gateway = start()
    for words in ("city", "get_weather", "string"):
        upstream.play(says(RIGHT))
        post(gateway, api, user=words)
    assert len(loads) == 1
