import pickle
from itertools import permutations

import pytest

from refraction.catalog import Catalog


def function(name, parameter="id"):
    return {"type": "function", "name": name, "parameters": {"type": "object", "properties": {parameter: {}}}}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools)}


def names(catalog):
    return {tool.name: tool.namespace for tool in catalog}


BUS, TRAM = namespace("bus", function("stops"), function("fare")), namespace("tram", function("stops"))
BOTH = {"bus.stops": "bus", "fare": "bus", "tram.stops": "tram"}


@pytest.mark.parametrize("entries", list(permutations([BUS, TRAM, function("stops", "town")])))
def test_only_shared_names_are_qualified(entries):
    catalog = Catalog.load(entries)
    assert (names(catalog), catalog.warnings) == ({**BOTH, "stops": None}, ())
    assert list(catalog["stops"].input.properties) == ["town"]
    assert catalog["bus.stops"].bare_name == "stops"


def test_merges_and_copies_keep_namespaces():
    bus, both = Catalog.load(BUS), Catalog.load([BUS, TRAM])
    for source in ([bus, Catalog.load(TRAM)], [bus, both], [both, BUS], list(both), pickle.loads(pickle.dumps(both))):
        merged = Catalog.load(source)
        assert (names(merged), merged.warnings) == (BOTH, ())
    assert names(bus) == {"stops": "bus", "fare": "bus"}


def test_a_clash_within_a_namespace_warns(load):
    catalog = load([BUS, namespace("bus", function("fare", "zone"))])
    assert list(catalog["fare"].input.properties) == ["id"]
    assert "`bus.fare` clashes" in catalog.warnings[0]


def test_a_clash_with_a_dotted_name_warns(load):
    catalog = load([function("bus.stops"), BUS, TRAM])
    assert catalog["bus.stops"].namespace is None
    assert "`bus.stops` clashes" in catalog.warnings[0]


def test_a_tool_that_is_left_out_does_not_lend_its_name(load):
    broken = {"name": "stops", "parameters": 7}
    for entry, left_out in ((broken, {"stops"}), (namespace("bus", broken), {"stops", "bus.stops"})):
        catalog = load([entry, TRAM])
        assert (names(catalog), catalog.left_out) == ({"tram.stops": "tram"}, left_out)


def test_sdk_namespaces():
    from agents import function_tool, tool_namespace
    from openai.types.responses import NamespaceTool

    @function_tool
    def stops(line: str) -> str:
        """The stops of a line."""

    catalog = Catalog.load([NamespaceTool(**BUS), *tool_namespace(name="tram", description="Trams.", tools=[stops])])
    assert names(catalog) == BOTH
