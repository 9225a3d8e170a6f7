"""What must hold of every provider in the registry, and so of any that is added."""

import json
import pickle
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest

import refraction
from refraction import Catalog, refract
from refraction.messages.dispatch import ENDINGS, as_part, form_of, keys_of_kind, overriding
from refraction.messages.events import Ending
from refraction.messages.provider import KeyKind
from refraction.messages.providers import PROVIDERS
from refraction.messages.providers.openai_responses import HOSTED_TYPES

CATALOG = Catalog.load([{"name": "weather", "parameters": {"city": {"type": "string", "required": True}}}])
WRITERS = [provider.name for provider in overriding("recognises")]
"""A call in the text of a message becomes a call of its provider, so each that has messages must write one."""


def test_a_new_module_is_all_that_the_parser_the_history_the_logs_and_the_gateway_need(tmp_path):
    here = Path(__file__).parent
    shutil.copytree(Path(refraction.__file__).parent, tmp_path / "refraction")
    shutil.copy(here / "zenith.py", tmp_path / "refraction/messages/providers")
    shutil.copy(here / "zenith_log.py", tmp_path / "refraction/offline/logs/forms")
    (tmp_path / "tests").symlink_to(here.parent)
    command = [sys.executable, "-m", "pytest", "--import-mode=importlib", "--rootdir=.", "-c", "/dev/null"]
    shutil.copy(here / "zenith_checks.py", tmp_path)
    done = subprocess.run(
        [*command, "-xq", "--tb=short", "zenith_checks.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def written(name, arguments):
    provider = PROVIDERS[name]
    return provider.new_call("id_7", "weather", provider.written(arguments))


@pytest.mark.parametrize("name", WRITERS)
def test_no_other_provider_takes_a_providers_call(name):
    part = as_part(written(name, {"city": "Rome"}))
    taker = PROVIDERS[form_of(part.node).provider]
    hooks = [f"keyed_parts()[{key!r}]" for key in taker.keyed_parts() if key in part.fields]
    hooks += [f"typed_parts()[{part.kind!r}]"] if part.kind in taker.typed_parts() else []
    assert taker.name == name, (
        f"{taker.name} collides with {name}: its {' or '.join(hooks) or 'bare_call'} must return None for {part.node}"
    )


@pytest.mark.parametrize("table", ["roles", "keys", "endings"])
def test_no_two_providers_give_one_word_different_meanings(table):
    collisions = [
        f"{word!r} is {meaning} in {one.name}.{table}, but {getattr(other, table)[word]} in {other.name}.{table}"
        for one, other in combinations(PROVIDERS.values(), 2)
        for word, meaning in getattr(one, table).items()
        if getattr(other, table).get(word, meaning) != meaning
    ]
    assert not collisions, "\n".join(collisions)


@pytest.mark.parametrize("name", WRITERS)
def test_a_call_under_a_declared_key_is_read_and_written_once(name):
    for key in keys_of_kind(KeyKind.CALLS):
        result = refract({"role": "assistant", key: [written(name, {"City": "Rome"})]}, CATALOG)
        assert (len(result.calls), json.dumps(result.to_native()).count("id_7")) == (1, 1), key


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
    ("meaning", "code"),
    [(Ending.OUT_OF_ROOM, "truncated"), (Ending.INTERRUPTED, "truncated"), (Ending.MALFORMED, "unreadable")],
)
def test_every_declared_stop_reason_has_its_meaning_under_every_key(meaning, code):
    calls = [written("chat", {"city": "Rome"})]
    found = {
        tuple(issue.code for issue in refract({"tool_calls": calls, key: reason}, CATALOG).issues)
        for key in keys_of_kind(KeyKind.STOP_REASON)
        for reason in ENDINGS
        if ENDINGS[reason] is meaning
    }
    assert found == {(code,)}


@pytest.mark.parametrize("kind", [*HOSTED_TYPES, "custom_tool_call"])
def test_a_call_that_passes_through_is_not_read_as_a_plan_when_it_is_alone(kind):
    item = {"type": kind, "id": "item_1", "name": "weather", "arguments": '{"city": "Oslo"}'}
    result = refract({"object": "response", "status": "completed", "output": [item]}, CATALOG)
    assert (result.status, result.calls) == ("valid", [])
