"""What must hold of every provider in the registry, and so of any that is added."""

import json
import pickle
import sys

import pytest

from refraction import Catalog, providers, refract
from refraction.parser.structured.objects import form_of
from refraction.providers import PROVIDERS, declared

CATALOG = Catalog.load([{"name": "weather", "parameters": {"city": {"type": "string", "required": True}}}])
WRITERS = [name for name, provider in PROVIDERS.items() if provider.recognises is not PROVIDERS["plain"].recognises]
"""A call in the text of a message becomes a call of its provider, so each that has messages must write one."""


def test_a_new_module_is_all_that_a_provider_needs(tmp_path, monkeypatch):
    (tmp_path / "zenith.py").write_text("from refraction.providers import Provider\nZENITH = Provider('zenith')")
    monkeypatch.setattr(providers, "__path__", [*providers.__path__, str(tmp_path)])
    names = [*providers._registry()]
    del sys.modules["refraction.providers.zenith"], providers.zenith
    assert names == [*[*PROVIDERS][:-1], "zenith", "plain"]


def written(name, arguments):
    provider = PROVIDERS[name]
    return provider.new_call("id_7", "weather", arguments if provider.takes_object else json.dumps(arguments))


@pytest.mark.parametrize("name", WRITERS)
def test_a_call_that_a_provider_writes_is_read_as_its_own_and_repaired_in_its_form(name):
    assert form_of(written(name, {})).provider == name
    result = pickle.loads(pickle.dumps(refract([written(name, {"City": "Rome"})], CATALOG)))
    assert result.to_native() == [written(name, {"city": "Rome"})]


@pytest.mark.parametrize("name", WRITERS)
def test_an_error_reply_carries_the_id_of_its_call(name):
    (reply,) = refract([written(name, {})], CATALOG).tool_errors()
    assert "id_7" in json.dumps(reply)


@pytest.mark.parametrize(
    ("meaning", "code"), [("out_of_room", "truncated"), ("interrupted", "truncated"), ("malformed", "unreadable")]
)
def test_every_declared_stop_reason_has_its_meaning_under_every_key(meaning, code):
    calls = [written("chat", {"city": "Rome"})]
    found = {
        tuple(issue.code for issue in refract({"tool_calls": calls, key: reason}, CATALOG).issues)
        for key in declared("stop_keys")
        for reason in declared(meaning)
    }
    assert found == {(code,)}


@pytest.mark.parametrize("kind", PROVIDERS["responses"].passed_through)
def test_a_call_that_passes_through_is_not_read_as_a_plan_when_it_is_alone(kind):
    item = {"type": kind, "id": "item_1", "name": "weather", "arguments": '{"city": "Oslo"}'}
    result = refract({"object": "response", "status": "completed", "output": [item]}, CATALOG)
    assert (result.status, result.calls) == ("valid", [])
