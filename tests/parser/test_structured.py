"""Call objects and provider messages, as dicts."""

import enum
import pickle
from collections import OrderedDict
from decimal import Decimal

import pytest

from refraction import Call, Step, refract

OSLO = 'find_train(to="Oslo")'
TO_OSLO = {"to": "Oslo"}


def chat(arguments, name="find_train"):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def plain(**arguments):
    return {"name": "find_train", "arguments": arguments}


@pytest.mark.parametrize(
    "source",
    [
        plain(to="Oslo"),
        (plain(to="Oslo"),),
        iter([plain(to="Oslo")]),
        [Step(name="find_train", arguments=TO_OSLO)],
        [Call(name="find_train", arguments=TO_OSLO, status="repaired", step=4)],
        [Call(name="find_train", arguments=TO_OSLO, status="repaired", step=4).model_dump()],
        {"input": "To Oslo", "output": [plain(to="Oslo")]},
        chat('{"to": "Oslo"}'),
        chat(TO_OSLO) | {"content": "Not wipe_cache()."},
        {"role": "assistant", "content": None, "function_call": {"name": "find_train", "arguments": '{"to": "Oslo"}'}},
        [chat('{"to": "Bern"}'), {"role": "tool", "tool_call_id": "c1", "content": "none"}, chat('{"to": "Oslo"}')],
    ],
)
def test_well_formed_calls_give_no_edits(outcome, source):
    assert outcome(source) == ("clean", [OSLO])


@pytest.mark.parametrize(
    "source",
    [
        None,
        [],
        {"role": "assistant", "content": 'I used find_train(to="Oslo") for that.', "tool_calls": None},
        {"role": "user", "content": OSLO},
        {"role": "assistant", "content": '{"name": "Ada", "parameters": {"age": 36}}'},
        {"role": "assistant", "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sql", "input": "x"}}]},
        {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s", "name": "web", "input": {}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": OSLO}, {"type": "text", "text": "When?"}]},
        {"role": "model", "parts": [{"text": OSLO, "thought": True}, {"text": "When?"}]},
    ],
)
def test_a_reply_with_no_call(outcome, source):
    assert outcome(source) == ("clean", [])


@pytest.mark.parametrize(
    ("verdict", "source"),
    [
        ("safe", chat('"{\\"to\\": \\"Oslo\\"}"')),
        ("safe", chat("{'to': 'Oslo',}")),
        ("safe", chat('{\\"to\\": \\"Oslo\\"}')),
        ("safe", chat('{"to": "Oslo"} {"to":"Oslo"}')),
        ("safe", chat('{}{"to": "Oslo"}')),
        ("safe", chat('```json\n{"to": "Oslo"}\n```')),
        ("safe", chat('{"to": "Oslo"}<|call|>')),
        ("safe", {"role": "assistant", "content": f"<tool_call>{OSLO}</tool_call>"}),
        ("likely", chat('{"to": "Oslo"}}')),
        ("likely", chat('[{"to": "Oslo"}]')),
        ("likely", {"name": "find_train", "arguments": ["Oslo"]}),
        ("likely", {"name": "find_train", "arguments": {}, "to": "Oslo"}),
        ("unsure", {"role": "assistant", "content": f"You can run:\n```\n{OSLO}\n```"}),
    ],
)
def test_slips(outcome, verdict, source):
    assert outcome(source) == (verdict, [OSLO])


def test_empty_arguments_are_safe_only_for_a_tool_that_takes_none(outcome):
    assert outcome(chat("", "get_time")) == ("safe", ["get_time()"])
    assert outcome(chat("", "wipe_cache")) == ("unsure", ["wipe_cache()"])


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("truncated", '{"to": "Os'),
        ("truncated", '{"to": "Oslo"}{"to"'),
        ("duplicate-key", '{"to": "Oslo", "to": "Bern"}'),
        ("ambiguous", '{"to": "Oslo"}{"to": "Bern"}'),
        ("unreadable", "to Oslo, please"),
        ("not-json", '{"seats": Infinity}'),
    ],
)
def test_unreadable_arguments_keep_their_call_and_its_id(read, code, arguments):
    parsed = read(chat(arguments))
    assert [(step.name, step.id) for step in parsed.steps] == [("find_train", "c1")]
    assert [(issue.code, issue.step, issue.found) for issue in parsed.issues] == [(code, 0, arguments)]


@pytest.mark.parametrize(
    ("code", "source"),
    [
        ("truncated", {"choices": [{"finish_reason": "length", "message": chat("{}")}]}),
        ("truncated", {"choices": [{"finish_reason": "content_filter", "message": chat("{}")}]}),
        ("truncated", {"choices": [{"delta": chat("{}")}]}),
        ("truncated", {"role": "assistant", "content": [], "stop_reason": "max_tokens"}),
        ("truncated", {"object": "response", "status": "incomplete", "output": []}),
        ("truncated", {"candidates": [{"finishReason": "MAX_TOKENS", "content": {"parts": []}}]}),
        ("truncated", {"stopReason": "max_tokens", "output": {"message": {"role": "assistant", "content": []}}}),
        ("truncated", {"done_reason": "length", "message": chat({})}),
        ("unreadable", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
        ("ambiguous", {"choices": [{"message": chat("{}")}, {"message": chat("{}")}]}),
    ],
)
def test_faults_of_the_whole_response(read, code, source):
    assert [(issue.code, issue.step) for issue in read(source).issues] == [(code, None)]


@pytest.mark.parametrize("source", [7, object(), {"to": "Oslo"}, [None], [{"arguments": {}}], {"name": "", "args": {}}])
def test_what_is_no_call_is_not_passed_over(outcome, source):
    assert outcome(source).verdict == "unreadable"


def test_a_parallel_call_is_unpacked_with_derived_ids(read):
    uses = [{"recipient_name": "functions.get_time", "parameters": {}}, "junk"]
    parsed = read(chat({"tool_uses": uses}, "multi_tool_use.parallel"))
    assert [(step.name, step.id) for step in parsed.steps] == [("functions.get_time", "c1_1"), ("", "c1_2")]
    assert [issue.step for issue in parsed.issues] == [1]


def test_values_are_copied_into_plain_json(read):
    city = enum.StrEnum("City", {"OSLO": "Oslo"}).OSLO
    via = [(1, Decimal("2.5")), OrderedDict(a=city)]
    (step,) = read(plain(via=via)).steps
    via.clear()
    assert repr(step.arguments) == "{'via': [[1, 2.5], {'a': 'Oslo'}]}"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        *(("not-json", value) for value in (float("nan"), "\ud800", {"\udc00": 1}, {1: 2}, {1}, b"x", len)),
        ("lossy-number", Decimal("0.12345678901234567890123")),
        pytest.param("lossy-number", 10**5000, id="long"),
    ],
    ids=ascii,
)
def test_values_with_no_json_form_are_blocked(outcome, code, value):
    assert outcome(plain(via=value)) == (code, ["find_train()"])


def test_limits(outcome):
    cycle = []
    cycle.append(cycle)
    shared = ["x"]
    for _ in range(40):
        shared = [shared, shared]
    assert outcome(plain(via=cycle)).verdict == "limit-exceeded"
    assert outcome(plain(via=shared), input_bytes=10_000) == ("limit-exceeded", [])
    assert outcome(plain(via=[[1]]), depth=2).verdict == "limit-exceeded"
    assert outcome(plain(via=[[1]]), depth=3).verdict == "clean"
    assert outcome("\u00e9" * 6, input_bytes=10).verdict == "limit-exceeded"
    for source in ([plain()] * 3, [OSLO] * 3, f"{OSLO}\n" * 3):
        assert outcome(source, steps=2) == ("limit-exceeded", [])
    assert outcome(cycle).verdict == "unreadable"


def test_what_is_parsed_can_be_pickled_whatever_the_input(read):
    deep = []
    for _ in range(5000):
        deep = [deep]
    for source in (chat("{}"), plain(via=lambda: 0), plain(via=deep)):
        parsed = read(source)
        assert pickle.loads(pickle.dumps(parsed)) == parsed


def langchain_turns(to):
    call = {"name": "find_train", "args": {"to": to}, "id": to}
    return {"type": "ai", "content": "", "tool_calls": [call]}, {"type": "tool", "content": "9:00", "tool_call_id": to}


def pydantic_ai_turns(to):
    call = {"part_kind": "tool-call", "tool_name": "find_train", "args": {"to": to}, "tool_call_id": to}
    result = {"part_kind": "tool-return", "tool_name": "find_train", "content": "9:00", "tool_call_id": to}
    return {"kind": "response", "parts": [call]}, {"kind": "request", "parts": [result]}


@pytest.mark.parametrize("turns", [langchain_turns, pydantic_ai_turns])
def test_messages_without_a_role_are_no_plan_and_only_the_latest_turn_is_read(read, turns):
    (first, answer), (second, _) = turns("Graz"), turns("Linz")
    for source, places in (([first, answer, second], ["Linz"]), ([first, second], ["Graz", "Linz"])):
        parsed = read(source)
        assert ([step.arguments["to"] for step in parsed.steps], parsed.notes, parsed.issues) == (places, [], [])


def test_brackets_in_a_tools_own_name_are_not_arguments():
    tools = [{"name": "Get_Reviews(Tips)", "parameters": {"hotel": {"type": "string"}}}]
    slip = refract({"name": "Get_Reveiws(Tips)", "arguments": {"hotel": "h1"}}, tools)
    assert (slip.status, slip.calls[0].name) == ("repaired", "Get_Reviews(Tips)")
    assert not refract({"name": "Get_Reviews(Tips)(a=1)", "arguments": {}}, tools).runnable
