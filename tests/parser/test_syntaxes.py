"""What each family of models writes runs, and what only looks like a call passes."""

import html
import json
import random

import pytest

from refraction import Catalog, refract
from tests.core.world import TEXT, one, record, tool
from tests.parser.replies import CALLS, TOOLS, WITHOUT_CALLS, delivered, made_up_syntaxes, native_syntaxes

CATALOG = Catalog.load(TOOLS)
VISBY = {"port": "Visby"}


def ran(result):
    return [(call.name, call.arguments) for call in result.calls if call.runnable]


def as_message(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize("family", native_syntaxes("search", {}))
def test_a_native_syntax_runs(family):
    for name, arguments in CALLS:
        text = native_syntaxes(name, arguments)[family]
        assert ran(refract(text, CATALOG)) == ran(refract(as_message(text), CATALOG)) == [(name, arguments)], text


@pytest.mark.parametrize("family", native_syntaxes("search", {}))
def test_a_call_in_the_reasoning_of_an_empty_message_is_confirmed(family):
    thought = native_syntaxes("book_ferry", VISBY)[family]
    result = refract(as_message("") | {"reasoning_content": thought}, CATALOG)
    assert not result.runnable
    assert ran(result.answer({question.id: True for question in result.questions})) == [("book_ferry", VISBY)]
    assert refract(as_message("Which day?") | {"reasoning_content": thought}, CATALOG).status == "valid"


@pytest.mark.parametrize("text", made_up_syntaxes("book_ferry", VISBY))
def test_no_call_runs_in_place_of_one_beside_it(text):
    result = refract(f'var1 = search(query="ferries")\n{text.replace("book_ferry", "book_fery")}', CATALOG)
    assert not result.runnable or ("book_ferry", VISBY) in ran(result)


@pytest.mark.parametrize(
    "text",
    [
        "Plan: look for one.\n#E1 = search[night ferries to the islands in May]",
        json.dumps({"nodes": [{"task": "book_ferry", "arguments": ["Visby"]}], "links": []}),
        "search(query='a')\nprint(default_api.book_fery(port='Visby'))",
        "search(query='a')\n@call list_ports;",
        "search(query='a')\nThen call fax(number='1')",
        "search(query='a')\nvar2: fax(number='1')",
        "<search>night ferries to the islands in May</search>",
        'With book_ferry there is no need to search.\n{"port": "Visby"}',
        html.escape('{"name": "search", "arguments": {"query": "a"}}'),
        '\uff5b"name"\uff1a"search"\uff0c"arguments"\uff1a\uff5b"query"\uff1a"a"\uff5d\uff5d',
    ],
)
def test_a_call_in_a_strange_notation_is_not_lost(text):
    assert len(refract(text, CATALOG).calls) == 1 + text.startswith("search")


@pytest.mark.parametrize(
    "plan", ["Order: search -> list_ports -> book_ferry", "Later (book_ferry).", "After that I will use list_ports."]
)
def test_a_plan_beside_a_call_does_not_hold_it_up(plan):
    assert refract(f"{plan}\n{native_syntaxes('search', {'query': 'a'})['Hermes']}", CATALOG).runnable


def test_a_report_of_a_call_is_no_call():
    assert refract(as_message('I wrote to them with sendLetter(address="Kiel").'), CATALOG).calls == []


def test_neither_half_of_a_split_call_runs():
    halves = [one("book_ferry", port="Visby") | {"id": "a"}, one("book_ferry", seats=2) | {"id": "a"}]
    assert ran(refract(halves, CATALOG)) == []
    assert refract([halves[0], one("book_ferry", port="Kiel") | {"id": "a"}], CATALOG).runnable


def test_a_value_that_swallowed_the_next_pair_of_tags_does_not_run():
    result = refract(one("book_ferry", port="Visby</arg_value><arg_key>seats</arg_key><arg_value>3"), CATALOG)
    assert (result.status, result.issues[0].code) == ("rejected", "swallowed-argument")


@pytest.mark.parametrize("text", WITHOUT_CALLS)
def test_a_reply_without_a_call_passes(text):
    for seed in range(12):
        source = delivered(text, random.Random(seed))
        if not isinstance(source, str):  # a bare text is expected to be calls
            result = refract(source, CATALOG)
            assert (result.status, result.calls) == ("valid", []), source


@pytest.mark.parametrize("rest", ['"port": "Visby"}', '"Visby", 2', '"Visby" "Kiel"'])
def test_a_text_that_is_not_all_the_arguments_is_not_the_first_of_them(rest):
    assert not refract(f"[TOOL_CALLS]book_ferry[ARGS]{rest}", CATALOG).runnable
    assert ran(refract('[TOOL_CALLS]book_ferry[ARGS]"Visby"', CATALOG)) == [("book_ferry", VISBY)]


@pytest.mark.parametrize(
    "envelope",
    [
        {"arguments": VISBY},
        {"name": "book_ferry", "arguments": json.dumps(VISBY)},
        {"name": "functions.book_ferry", "parameters": VISBY},
        {"name": "book_ferry", "arguments": {"name": "book_ferry", "arguments": VISBY}},
        {"id": "c1", "type": "function", "function": {"name": "book_ferry", "arguments": json.dumps(VISBY)}},
        {"id": "c1", "type": "tool_use", "name": "book_ferry", "input": VISBY},
    ],
)
def test_an_envelope_repeated_in_the_arguments_is_taken_off(envelope):
    assert ran(refract(one("book_ferry", **envelope), CATALOG)) == [("book_ferry", VISBY)]


def test_a_repeated_envelope_gives_no_values():
    named = [tool("add_port", record(["name"], name=TEXT, coast=TEXT))]
    assert not refract(one("add_port", name="add_port", arguments={"coast": "east"}), named).runnable
    for tools in (named, [tool("add_port", record() | {"additionalProperties": True})]):
        result = refract(one("add_port", name="add_port", arguments={"name": "Kiel"}), tools)
        assert ran(result) == [("add_port", {"name": "Kiel"})]
    assert not refract(one("book_ferry", name="search", arguments=VISBY), CATALOG).runnable
