"""A request's tools: those that cannot be loaded, and their cache."""

import json

import pytest

from refraction.serving.gateway import tools
from tests.gateway.clients import TOOLS, ask
from tests.gateway.exchanges import CANCEL, MISSPELT, RIGHT, post, status_of
from tests.gateway.replies import Call, says

pytestmark = pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")


def unloadable(name):
    return {"name": name, "parameters": "see the manual"}


def test_a_tool_that_cannot_be_loaded_passes_and_the_others_are_judged(upstream, start, api, caplog):
    odd = Call("odd", {"any": "thing"}, "call_2")
    upstream.play(says(MISSPELT, odd), says(odd))
    gateway = start()
    assert ask(gateway, api, True, tools=[*TOOLS, unloadable("odd")]).calls == [RIGHT[:2], odd[:2]]
    assert "not checked: odd" in caplog.text
    response = post(gateway, api, tools=[unloadable("odd"), unloadable("a\r\nset-cookie: b")])
    assert (status_of(response), response.headers["x-refraction-unchecked-tools"]) == ("valid", "2")
    assert "cookie" not in f"{response.headers}{caplog.text}"


def test_such_a_tool_fails_closed_if_a_rule_covers_it(upstream, gateway, api):
    upstream.play(*[says(CANCEL)] * 3)
    got = ask(gateway, api, False, tools=[*TOOLS[:2], unloadable("cancel_order")])
    assert got.calls == []
    assert "schema cannot be loaded" in got.text


def test_a_clients_tools_never_name_a_file(tmp_path):
    (file := tmp_path / "tools.json").write_text(
        json.dumps([{"name": "inside", "parameters": {"properties": {"secret": {}}}}])
    )
    loaded = tools.load_tools([{"tools": [str(file)]}, {"name": "a", "parameters": {"$ref": f"{file}#/0/parameters"}}])
    assert [(tool.name, [*tool.input.properties]) for tool in loaded.catalog] == [("a", [])]


def test_the_cache_is_bounded_by_count_and_by_size():
    cache, loaded = tools.ToolCache(), tools.load_tools(TOOLS)
    keys = [tools.key_of([{"name": f"tool_{number}"}]) for number in range(tools.MAX_CATALOGS + 1)]
    for key in keys:
        cache.put(key, loaded)
    assert [cache.get(key) for key in keys[:2]] == [None, loaded]
    cache.put(tools.Key(b"large", tools.MAX_CATALOG_BYTES), loaded)
    assert cache.get(keys[-1]) is None
