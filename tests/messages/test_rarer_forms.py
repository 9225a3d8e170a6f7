"""Results, parallel calls and changes of tools, in the forms that few clients use."""

import pytest

from refraction import Catalog, Policy, refract
from refraction.model.policy import Limits
from tests.core.world import TEXT, record, tool

CATALOG = Catalog.load(
    [tool("reset_clock", record()), *(tool(name, record(["name"], name=TEXT)) for name in ("find_boat", "get_berth"))]
)
MARKUP = '<tool_call>{"name": "reset_clock", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    "told",
    [
        {"name": "reset_clock", "response": {}},
        {"tool_call_id": "c1", "name": "reset_clock", "output": "done"},
        {"author": {"role": "tool"}, "content": MARKUP},
        {"type": "ToolMessageChunk", "tool_call_id": "c1", "content": MARKUP},
        {"type": "FunctionMessageChunk", "name": "reset_clock", "content": MARKUP},
        {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": MARKUP}]}},
        {"part_kind": "user-prompt", "content": MARKUP},
        ("tool", MARKUP),
    ],
)
def test_what_the_model_was_told_is_no_call(told):
    for reply in (told, [{"name": "reset_clock", "arguments": {}, "id": "c1"}, told]):
        result = refract(reply, CATALOG)
        assert (result.status, result.calls) == ("valid", [])


def batches(value):
    types = pytest.importorskip("google.genai.types")
    calls = [("find_boat", "Tern"), ("get_berth", value)]
    yield {"role": "CHATBOT", "tool_calls": [{"name": name, "parameters": {"name": one}} for name, one in calls]}
    yield [types.FunctionCall(name=name, args={"name": one}) for name, one in calls]
    tags = (f"<function={name}><parameter=name>{one}</parameter></function>" for name, one in calls)
    yield {"role": "assistant", "content": "\n".join(tags)}


@pytest.mark.parametrize("value", ["${step1.id}", "{{find_boat.id}}", "<OUTPUT>-0"])
def test_parallel_calls_do_not_read_each_other(value):
    for reply in batches(value):
        assert [call.runnable for call in refract(reply, CATALOG).calls] == [True, False], reply


def test_a_system_message_may_add_tools():
    added = {"role": "system", "content": "More tools.", "tools": [tool("find_boats", record(name=TEXT))]}
    result = refract({"name": "find_boats", "arguments": {}}, CATALOG, messages=[added])
    assert (result.status, result.calls[0].name) == ("valid", "find_boats")


def test_a_list_of_calls_that_is_no_list_can_be_written_back():
    invalid = {"type": "invalid_tool_call", "id": "c1", "name": "find_boat", "args": "{"}
    reply = {"type": "ai", "content": "", "tool_calls": 1.5, "invalid_tool_calls": [invalid]}
    assert refract(reply, CATALOG).to_native()["invalid_tool_calls"] == []


def test_the_search_for_the_calls_of_results_is_bounded():
    calls = [{"name": "reset_clock", "arguments": {}, "id": f"c{number}"} for number in range(200)]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": ""} for call in calls]
    policy = Policy(limits=Limits(steps=20))
    assert refract(calls + results, CATALOG, policy=policy).status == "valid"
    assert refract(calls + results[::-1], CATALOG, policy=policy).issues[0].code == "limit-exceeded"
