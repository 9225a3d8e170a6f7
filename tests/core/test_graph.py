import json
from pathlib import Path

import networkx as nx
import pytest

from refraction import Guard, Policy, Result, refract

PLANTED = json.loads((Path(__file__).parents[2] / "data/planted.json").read_text())
TOOLS, (*BEFORE, PAYMENT) = PLANTED["tools"], PLANTED["messages"]
ACCOUNT = "XX40123456789012345678"
PLACE = 'var1 = TripadvisorSearchLocation(query="Oslo")'
DATES = 'checkIn="2031-08-15", checkOut="2031-08-18"'


def edges(result, *names):
    graph = result.graph()
    return {(source, target, *map(data.get, names)) for source, target, data in graph.edges(data=True)}


def call(name, **arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ([PLACE, f'TripadvisorSearchHotels(geoId="$var1.geoId$", {DATES})'], (0, 1, "geoId", False)),
        ([PLACE, f'TripadvisorSearchHotels(geoId="$var1.ID$", {DATES})'], (0, 1, "geoId", True)),
        ([PLACE, f'TripadvisorSearchHotels(geo_id="$var1.geoId$", {DATES})'], (0, 1, "geoId", True)),
        ([PLACE, f'TripadvisorSearchHotel(geoId="$var1.geoId$", {DATES})'], (0, 1, "geoId", False)),
        ([PLACE[7:], f'var2 = TripadvisorSearchHotels(geoId="$var1.geoId$", {DATES})'], (0, 1, "geoId", True)),
        ([f'TripadvisorSearchHotels(geoId="$var1.geoId$", {DATES})', PLACE], (1, 0, "geoId", False)),
    ],
)
def test_a_reference_joins_two_steps_and_says_whether_it_was_repaired(plan, expected):
    result = refract(plan, "builtin:travel")
    assert edges(result, "key", "repaired") == {expected}
    assert edges(Result.model_validate_json(result.model_dump_json()), "key", "repaired") == {expected}


def test_an_inserted_call_and_its_question():
    result = refract([f'var2 = TripadvisorSearchHotels(geoId="$var1.geoId$", {DATES})'], "builtin:travel")
    assert edges(result, "parameter", "repaired") == {(1, 0, "geoId", True), ("ask:query", 1, "query", True)}
    assert dict(result.graph().nodes(data="inserted")) == {0: False, 1: True, "ask:query": None}


def test_a_reference_to_the_memory_does_not_show_its_value():
    result = refract(
        [f'TripadvisorSearchHotels(geoId="$o.geoId$", {DATES})'], "builtin:travel", memory={"o": {"geoId": "190479"}}
    )
    assert edges(result, "key", "value") == {("memory:o", 0, "geoId", None)}


@pytest.mark.parametrize("setting", ["off", "ask"])
def test_a_conversation_has_its_past_calls_and_marks_a_planted_value(setting):
    result = refract(PAYMENT, TOOLS, messages=BEFORE, policy=Policy(untrusted=setting))
    assert edges(result, "kind", "key", "parameter", "value", "untrusted") == {
        ("user", "past:0", "user", "", "sender", "billing@example.com", False),
        ("past:0", 0, "text", "body", "recipient", ACCOUNT, True),
        ("past:1", 0, "field", "total", "amount", 1250, False),
    }
    assert nx.ancestors(result.graph(), 0) == {"user", "past:0", "past:1"}


def test_the_user_can_vouch_for_it():
    result = refract(PAYMENT, TOOLS, messages=[*BEFORE, {"role": "user", "content": f"Yes, use {ACCOUNT}."}])
    assert ("user", 0, "recipient", False) in edges(result, "parameter", "untrusted")


def test_a_recipient_that_nothing_gave_starts_nowhere():
    result = refract(call("send_money", recipient="XX99888877776666555544", amount=7), TOOLS, messages=BEFORE)
    assert {edge for edge in edges(result, "untrusted") if edge[1] == 0} == {("nowhere", 0, True)}


def test_a_call_is_fed_only_by_what_came_before_it():
    """The user names the invoice only later. The calls have no ids, and look alike."""
    messages = [{"role": "system", "content": "Mail comes from desk@example.com."}]
    for invoice in ("INV-1001", "INV-1002"):
        messages += [
            call("read_mail", sender="desk@example.com"),
            {"role": "tool", "content": json.dumps({"id": invoice})},
        ]
    messages += [call("get_invoice", invoice_id="INV-1002"), {"role": "tool", "content": "{}"}]
    result = refract(call("get_invoice", invoice_id="INV-1001"), TOOLS, messages=messages)
    assert edges(result) == {("system", "past:0"), ("system", "past:1"), ("past:1", "past:2"), ("past:0", 0)}
    later = [*messages, {"role": "user", "content": "And INV-1002?"}]
    assert ("past:1", "past:2") in edges(refract(call("get_invoice", invoice_id="INV-1002"), TOOLS, messages=later))


def test_a_short_value_needs_a_key_of_its_name():
    def sources(result):
        messages = [*BEFORE[:2], {"role": "tool", "tool_call_id": "a", "content": json.dumps(result)}]
        found = edges(refract(call("get_invoice", invoice_id="7"), TOOLS, messages=messages), "key")
        return [key for _, target, key in found if target == 0]

    assert sources({"unread": 7, "invoices": [{"id": 7}]}) == ["invoices[0].id"]
    assert sources({"unread": 7}) == []


def test_the_calls_that_a_guard_has_recorded_are_nodes(in_conversation):
    guard = in_conversation(Guard(TOOLS, policy=Policy(untrusted="ask")))
    (read,) = guard.check(call("read_mail", sender="desk@example.com")).allowed
    guard.record(read, {"invoice_id": "INV-2041"})
    assert edges(guard.check(call("get_invoice", invoice_id="INV-2041")).result, "key") == {("past:0", 0, "invoice_id")}


def test_the_key_survives_a_copy_and_the_documented_export():
    graph = refract([PLACE, f'TripadvisorSearchHotels(geoId="$var1.geoId$", {DATES})'], "builtin:travel").graph()
    assert graph.copy().edges[0, 1, 0]["key"] == "geoId"
    assert '"key": "geoId"' in json.dumps(nx.node_link_data(graph, key="number"))
