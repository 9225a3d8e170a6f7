import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest


def run(command):
    arguments = [sys.executable, "-m", "refraction", *shlex.split(command)]
    return subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("command", "code", "shown"),
    [
        ("plan geoId -c builtin:travel --answer query=Oslo", 1, 'TripadvisorSearchLocation(query="Oslo")'),
        ("plan id -c builtin:library -m data/library-memory.json", 0, "met already"),
        ("plan geoID2 -c builtin:travel", 2, "did you mean geoId"),
        ("assess data/detour.txt -c builtin:travel --goal phone", 1, "unmet-goal"),
        ("check data/hasty.txt -c builtin:helpdesk --policy data/helpdesk-policy.yaml --called find_customer", 0, "No"),
        ("repair data/detour.txt -c builtin:travel --engine magic", 2, "no engine"),
        ("repair data/detour.txt -c builtin:travel --alternatives -1", 2, "whole number"),
    ],
)
def test_exit_codes(command, code, shown):
    done = run(command)
    assert done.returncode == code
    assert shown in (done.stderr if code == 2 else done.stdout)


def test_repair_takes_every_option_at_once():
    goal = "--goal 'SkyScrapperFlightSearch(date=\"2027-03-02\")'"
    done = run(f"repair data/travel.txt -c builtin:travel {goal} --engine nl2flow --verify --alternatives 1 --json")
    data = json.loads(done.stdout)
    assert (done.returncode, data["status"], len(data["alternatives"])) == (0, "repaired", 1)
    assert data["verification"]["sound"]


def test_an_assessment_as_json():
    data = json.loads(run("assess data/detour.txt -c builtin:travel --goal TripadvisorSearchHotels --json").stdout)
    assert (data["format_version"], data["shortest"], len(data["cheaper"]["calls"])) == (1, False, 2)
