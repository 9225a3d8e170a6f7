"""What a release promised. The samples are never rewritten: a new format version gets a new one."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from refraction import Policy, Result, refract
from refraction.runtime import read_audit
from tests.compatibility.surface import RECORD, surface

HERE = Path(__file__).parent


def test_the_public_surface_only_grows():
    recorded, current = set(RECORD.read_text().splitlines()), set(surface())
    assert recorded - current == set(), "programs written against a release rely on these"
    assert current - recorded == set(), "if these are to be public for good, run surface.py"


def test_a_result_of_version_1_opens_whole():
    stored = json.loads((HERE / "result-1.json").read_text())
    assert stored.items() <= Result.model_validate(stored).model_dump(mode="json").items()


def test_a_result_of_a_later_version_is_refused():
    with pytest.raises(ValidationError, match="format_version"):
        Result.model_validate(json.loads((HERE / "result-1.json").read_text()) | {"format_version": 2})


def test_an_audit_log_of_version_1_opens_whole():
    log = HERE / "audit-1.jsonl"
    rows = list(read_audit(log))
    assert rows == [json.loads(line) for line in log.read_text().splitlines()]
    assert [row["kind"] for row in rows] == ["decision", "decision", "refine"]


def test_hints_of_version_1_take_effect():
    lines = ['var1 = places(city="Oslo")', "var2 = TripadvisorSearchRestaurants()"]
    result = refract(lines, "builtin:travel", policy=Policy(hints=HERE / "hints-1.json"))
    assert result.status == "repaired"
    assert [(call.name, call.arguments) for call in result.calls] == [
        ("TripadvisorSearchLocation", {"query": "Oslo"}),
        ("TripadvisorSearchRestaurants", {"locationId": "$var1.geoId$"}),
    ]
