"""A plain list of tools is loaded once, and again when it has changed."""

import json

import numpy
import pytest

from refraction import CatalogWarning, refract
from refraction.catalog import cache
from refraction.catalog.cache import cached_catalog


def specs(name="wait", **seconds):
    return [{"name": name, "parameters": {"type": "object", "properties": {"seconds": {"type": "integer", **seconds}}}}]


def test_a_list_is_loaded_once_however_often_it_arrives():
    text = json.dumps(specs())
    assert cached_catalog(json.loads(text)) is cached_catalog(json.loads(text))


def test_a_change_in_place_is_seen_and_does_not_reach_the_older_catalog():
    tools = specs(enum=[1, 2])
    before = cached_catalog(tools)
    assert refract("wait(seconds=2)", tools).status == "valid"
    tools[0]["parameters"]["properties"]["seconds"]["enum"].pop()
    assert refract("wait(seconds=2)", tools).status != "valid"
    assert before["wait"].input.at(("seconds",)).choices == (1, 2)


def test_values_that_python_takes_for_equal_are_told_apart():
    defaults = [cached_catalog(specs(default=one))["wait"].input.at(("seconds",)).defaults[0] for one in (1, True, 1.0)]
    assert [*map(type, defaults)] == [int, bool, float]


def test_a_file_is_read_each_time(tmp_path):
    path = tmp_path / "tools.json"
    for name in ("wait", "sleep"):
        path.write_text(json.dumps(specs(name)))
        assert name in cached_catalog([str(path)])


def test_its_warnings_are_given_each_time():
    tools = [*specs(), {"name": "odd", "parameters": 7}]
    for _ in range(2):
        with pytest.warns(CatalogWarning):
            cached_catalog(tools)


def test_it_is_bounded_in_number_and_in_size(monkeypatch):
    for number in range(cache._MAX_CATALOGS + 5):
        cached_catalog(specs(f"wait_{number}"))
    assert len(cache._recent) == cache._MAX_CATALOGS
    monkeypatch.setattr(cache, "_MAX_BYTES", 3000)
    for size in (1000, 1001, 1002):
        cached_catalog(specs(description="x" * size))
    assert 2000 < cache._size() <= 3000
    large = specs(description="x" * 4000)
    assert cached_catalog(large) is cached_catalog(large)
    assert len(cache._recent) == 1


def test_each_loader_has_its_own_results_and_can_be_asked_without_loading():
    loads = []
    counted = cache.CachedLoader(lambda tools: loads.append(tools) or "loaded")
    tools = specs("nap")
    cached_catalog(tools)
    assert counted.get(tools) is None
    assert [counted(tools), counted(tools), counted.get(tools)] == ["loaded"] * 3
    assert loads == [tools]


def test_choices_that_come_from_numpy_still_hold():
    tools = specs(type="string", enum=[*numpy.array(["few", "many"])])
    assert [refract(f"wait(seconds={word!r})", tools).runnable for word in ("few", "nine")] == [True, False]
