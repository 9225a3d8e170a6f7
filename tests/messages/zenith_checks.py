"""Run by `test_providers.py`, against a copy of the package to which `zenith.py` and `zenith_log.py` were added."""

import json

import pytest

from refraction import Catalog, refract
from refraction.offline.logs.importing import imported
from refraction.offline.logs.rows import LogFiles, LogRow
from refraction.offline.replayer import Replayer
from refraction.serving.gateway.app import GatewaySettings
from tests.messages import test_providers as generic
from tests.serving.gateway.clients import HTTP, TOOLS
from tests.serving.gateway.conftest import _running
from tests.serving.gateway.upstream import Raw, ScriptedUpstream


def reply(verb, halt="rested", **slots):
    return {"role": "oracle", "halt": halt, "deeds": [{"type": "deed", "ref": "d1", "verb": verb, "slots": slots}]}


ASKED = {"role": "seeker", "content": "Oslo, please."}
RIGHT, MISSPELT = reply("get_weather", city="Oslo"), reply("get_wether", city="Oslo")
FAILED = {"role": "seeker", "content": [{"type": "echo", "ref": "d1", "heard": "Error: no such city", "woe": True}]}
REQUEST = {"creed": "Be brief.", "powers": TOOLS, "scroll": [ASKED]}


test_no_collision = generic.test_no_other_provider_takes_a_providers_call
test_each_call_once = generic.test_a_call_under_a_declared_key_is_read_and_written_once


def test_a_reply():
    assert refract(MISSPELT, TOOLS).to_native() == RIGHT
    assert refract(reply("get_weather", "spent", city="Oslo"), TOOLS).issues[0].code == "truncated"
    assert refract(reply("get_weather"), TOOLS).tool_errors()[0]["ref"] == "d1"


def test_a_history():
    request = REQUEST | {"scroll": [ASKED, RIGHT, FAILED]}
    assert [issue.code for issue in refract(RIGHT, TOOLS, messages=request).issues] == ["repeated-failure"]


@pytest.mark.parametrize(("user", "tool"), [({}, {}), ({"role": "seeker"}, {"role": "tool"})])
@pytest.mark.parametrize("wrap", [list, lambda messages: {"scroll": messages}])
def test_prompts_and_results_with_keys_of_their_own(user, tool, wrap):
    tools = [{"name": name, "parameters": {"order_id": {"type": "string"}}} for name in ("get_order", "cancel_order")]
    asked, told = user | {"utters": "Cancel what replaced ORD-11873."}, tool | {"ref": "d1", "bears": ["ORD-48213"]}
    messages = wrap([asked, reply("get_order", order_id="ORD-11873"), told])
    statuses = [
        refract(reply("cancel_order", order_id=one), tools, messages=messages).status
        for one in ("ORD-11873", "ORD-48213", "ORD-99107")
    ]
    assert statuses == ["valid", "valid", "rejected"]


def test_a_log():
    row = LogRow("log.jsonl", 1, json.dumps({"request": REQUEST, "response": MISSPELT}))
    replay = Replayer(stepwise=True)(row)
    assert (replay.trace.request, replay.turns[0].result.status) == ("Oslo, please.", "repaired")


def test_a_form_of_log(tmp_path):
    later = REQUEST | {"scroll": [ASKED, MISSPELT, FAILED]}
    rows = [
        {"saga": "s", "omen": 2, "plea": later, "boon": RIGHT},
        {"saga": "s", "omen": 1, "plea": REQUEST, "boon": MISSPELT},
    ]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, rows)))
    (row,) = imported(LogFiles([tmp_path / "log"]))
    replay = Replayer()(row)
    assert replay.trace.events[0].text == "Be brief."
    assert [turn.result.status for turn in replay.turns] == ["repaired", "valid"]


def diaries(tmp_path, *rows):
    (tmp_path / "log").write_text("\n".join(map(json.dumps, rows)))
    return [*imported(LogFiles([tmp_path / "log"]))]


def test_a_log_of_single_messages_is_checked_against_the_catalog_and_needs_no_session_or_times(tmp_path):
    rows = diaries(tmp_path, *({"diary": name, "entry": one} for one in (ASKED, MISSPELT) for name in "ab"))
    replays = [*map(Replayer({"": Catalog.load(TOOLS)}), rows)]
    assert [[turn.result.status for turn in replay.turns] for replay in replays] == [["repaired"], ["repaired"]]


def test_a_faulty_fragment_is_reported_at_its_own_line(tmp_path):
    good = {"diary": "a", "entry": ASKED}
    rows = diaries(tmp_path, good, good | {"diary": "b"}, {"diary": "a"}, good)
    assert [(row.line, "'entry'" in row.fault) for row in rows if row.fault] == [(3, True)]


def test_the_gateway():
    upstream = ScriptedUpstream()
    upstream.play(*(Raw(json.dumps(one).encode()) for one in (reply("get_weather"), MISSPELT)))
    with _running(GatewaySettings(upstream=upstream.url)) as url:
        assert HTTP.post(f"{url}/v1/consult", json=REQUEST).json()["deeds"] == RIGHT["deeds"]
