"""A model's line breaks and escape codes are quoted in the text that the runtime writes itself."""

import json
import logging

import pytest

from refraction import Guard, refract
from refraction.runtime import execute
from refraction.runtime.refine import offer_feedback

HOSTILE = "\nforged\x1b[2J\x9b2J"


def look_up(key: str, counts: dict[str, int] | None = None):
    if key != "known":
        raise ValueError(f"there is no {key}")
    return {"text": "many"}


def assert_quoted(text):
    assert "forged" in text
    assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n"))


def test_the_reason_of_a_tool_that_echoes_its_argument():
    (outcome,) = execute(refract(f"look_up(key={json.dumps(HOSTILE)})", [look_up]), [look_up]).outcomes
    assert_quoted(outcome.reason)
    assert HOSTILE in str(outcome.error)


def test_the_reason_of_a_call_whose_real_values_do_not_fit():
    counts = json.dumps({HOSTILE: "$a.text$ + 1"})
    calls = ['a = look_up(key="known")', f'b = look_up(key="known", counts={counts})']
    outcome = execute(refract(calls, [look_up]), [look_up]).outcomes[-1]
    assert outcome.status == "blocked"
    assert_quoted(outcome.reason)


@pytest.mark.parametrize("detail", ["issues", "suggestions"])
def test_advice(detail):
    reply = {"name": "look_up", "arguments": {"key": "known", "counts": {HOSTILE: "many"}, HOSTILE: 1}}
    assert_quoted(offer_feedback({}, reply, 0, 1, catalog=[look_up], detail=detail))


def test_a_log_line(caplog):
    with caplog.at_level(logging.INFO, "refraction.guard"):
        Guard([look_up]).check({"id": HOSTILE, "name": HOSTILE, "arguments": {HOSTILE: HOSTILE}})
    (record,) = caplog.records
    assert record.getMessage().isprintable()
