"""A record never stands where text is wanted, and the feedback about it holds none of its values."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from refraction import Catalog, execute, refract
from refraction.runtime import Guard
from tests.core.world import TEXT, many, record, tool

SECRET = "tern-4417"
FIELDS = {"name": "Ana", "code": SECRET}
GUEST = record(name=TEXT, code=TEXT)
INN = Catalog.load(
    [
        tool("greet", record(text=TEXT, names=many(TEXT), card=record(line=TEXT), guests=many(GUEST), anything={})),
        tool("get_guest", record(), GUEST),
        tool("list_guests", record(), record(guests=many(GUEST))),
        tool("get_motto", record(), record(motto=TEXT)),
        tool("get_something", record()),
    ]
)


@dataclass
class Guest:
    name: str
    code: str


class Model(BaseModel):
    name: str
    code: str


class Row(NamedTuple):
    name: str
    code: str


RECORDS = [
    FIELDS,
    [FIELDS, FIELDS],
    ["Bo", [FIELDS]],
    {"guest": FIELDS},
    {f"{SECRET}@inn.example": 1, "name": 2},
    *(kind(**FIELDS) for kind in (Guest, Model, Row, SimpleNamespace)),
    (Model(**FIELDS),),
]


def run(plan, output):
    sent = []
    tools = dict.fromkeys(("get_something", "get_motto"), lambda: output) | {
        "greet": lambda **given: sent.append(given)
    }
    return execute(refract(plan, INN), tools), sent


@pytest.mark.parametrize("value", RECORDS)
@pytest.mark.parametrize("given", ['text="Hola $WHO$"', 'text="$WHO$"', 'names="$WHO$"', 'card={"line": "$WHO$!"}'])
def test_a_record_in_the_memory_is_not_sent_as_text(value, given):
    result = refract(f"greet({given})", INN, memory={"WHO": value})
    assert (result.status, result.issues[0].code) == ("rejected", "record-as-text")
    assert SECRET not in f"{result.feedback()} {result.to_native()} {result.model_dump_json()}"


@pytest.mark.parametrize(
    ("value", "given"),
    [
        *((value, 'text="Hola $WHO$"') for value in (["Ana", "Bo"], date(2031, 5, 4), Path("a"), '{"name": "Ana"}')),
        ({"content": [{"type": "text", "text": "Ana"}]}, 'text="Hola $WHO$"'),
        (FIELDS, 'text="Hola $WHO.name$"'),
        (FIELDS, 'anything="$WHO$"'),
        ([FIELDS], 'guests="$WHO$"'),
    ],
)
def test_other_values_and_other_places_pass(value, given):
    assert refract(f"greet({given})", INN, memory={"WHO": value}).status == "valid"


@pytest.mark.parametrize(
    ("source", "text", "offered"),
    [
        ("get_guest", "$var1$", "$var1.name$"),
        ("get_guest", "Hola $var1$", "$var1.name$"),
        ("list_guests", "Hola $var1.guests$", "$var1.guests[0].name$"),
        ("list_guests", "Hola $var1.guests[*]$", "$var1.guests[*].name$"),
        ("list_guests", "Hola $var1$", "$var1.guests.name$"),
    ],
)
def test_a_declared_record_is_rejected_and_its_keys_are_offered(source, text, offered):
    result = refract([f"var1 = {source}()", f'greet(text="{text}")'], INN)
    assert [call.status for call in result.calls] == ["valid", "rejected"]
    assert offered in result.feedback()


@pytest.mark.parametrize("value", RECORDS)
@pytest.mark.parametrize("source", ["get_something", "get_motto"])
def test_a_real_result_that_turns_out_a_record_blocks_its_reader(source, value):
    execution, sent = run([f"var1 = {source}()", 'greet(text="Hola $var1$")'], value)
    assert (execution.outcomes[1].status, sent) == ("blocked", [])
    assert SECRET not in execution.outcomes[1].reason


@pytest.mark.parametrize("value", ["Ahoy", {"motto": "Ahoy"}, ["Ahoy"]])
def test_a_result_that_is_one_value_feeds_a_text(value):
    _, sent = run(["var1 = get_something()", 'greet(text="Say $var1$")'], value)
    assert "Ahoy" in sent[0]["text"]


def test_a_guard_does_not_deliver_a_record_as_text():
    decision = Guard(INN).check('greet(text="Hola $WHO$")', memory={"WHO": FIELDS})
    assert not decision.runnable
    assert SECRET not in repr(decision.calls)
