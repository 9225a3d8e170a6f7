"""Run by `test_providers.py`, against a copy of the package to which `zenith.py` and `zenith_log.py` were added."""

import json

from refraction import refract
from refraction.offline.logs.importing import imported
from refraction.offline.logs.rows import LogFiles, LogRow
from refraction.offline.replayer import Replayer
from refraction.serving.gateway.app import GatewaySettings
from tests.serving.gateway.clients import HTTP, TOOLS
from tests.serving.gateway.conftest import _running
from tests.serving.gateway.upstream import Raw, ScriptedUpstream


def reply(verb, halt="rested", **slots):
    return {"role": "oracle", "halt": halt, "deeds": [{"type": "deed", "ref": "d1", "verb": verb, "slots": slots}]}


ASKED = {"role": "seeker", "content": "Oslo, please."}
RIGHT, MISSPELT = reply("get_weather", city="Oslo"), reply("get_wether", city="Oslo")
FAILED = {"role": "seeker", "content": [{"type": "echo", "ref": "d1", "heard": "Error: no such city", "woe": True}]}
REQUEST = {"creed": "Be brief.", "powers": TOOLS, "scroll": [ASKED]}


def test_a_reply():
    assert refract(MISSPELT, TOOLS).to_native() == RIGHT
    assert refract(reply("get_weather", "spent", city="Oslo"), TOOLS).issues[0].code == "truncated"
    assert refract(reply("get_weather"), TOOLS).tool_errors()[0]["ref"] == "d1"


def test_a_history():
    request = REQUEST | {"scroll": [ASKED, RIGHT, FAILED]}
    assert [issue.code for issue in refract(RIGHT, TOOLS, messages=request).issues] == ["repeated-failure"]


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


def test_the_gateway():
    upstream = ScriptedUpstream()
    upstream.play(*(Raw(json.dumps(one).encode()) for one in (reply("get_weather"), MISSPELT)))
    with _running(GatewaySettings(upstream=upstream.url)) as url:
        assert HTTP.post(f"{url}/v1/consult", json=REQUEST).json()["deeds"] == RIGHT["deeds"]
