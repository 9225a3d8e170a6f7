"""One conversation in every provider's form gives the same facts."""

import json

import pytest
from anthropic.types import ToolUseBlock
from google.genai import types as gemini
from langchain_core import messages as lc
from langchain_core.load import dumpd
from mcp.types import CallToolResult, TextContent
from ollama import Message as OllamaMessage
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall
from pydantic_ai import messages as pai

from refraction import HistoryError, Limits, Policy, refract
from refraction.history.calls import returned
from refraction.history.failures import may_pass
from refraction.history.gaps import is_partial
from refraction.history.history import read_history
from tests.history.shop import SHOP, codes, did, ruled, says, user

ASK = "Cancel my order, please."
ARGUMENTS, ORDER = {"order_id": "A-1001"}, {"status": "shipped", "user_id": "u_77120"}
WRITTEN, TEXT = json.dumps(ARGUMENTS), json.dumps(ORDER)


def chat(failed):
    call = {"id": "c", "type": "function", "function": {"name": "get_order", "arguments": WRITTEN}}
    message = ChatCompletionMessage(role="assistant", tool_calls=[call])
    return [
        user(ASK),
        message,
        {"role": "tool", "tool_call_id": "c", "content": "Error: no such order." if failed else TEXT},
    ]


def chat_function(failed):
    call = {"role": "assistant", "content": None, "function_call": {"name": "get_order", "arguments": WRITTEN}}
    return [
        user(ASK),
        call,
        {"role": "function", "name": "get_order", "content": '{"error": "no"}' if failed else TEXT},
    ]


def responses(failed):
    call = ResponseFunctionToolCall(type="function_call", call_id="c", id="fc_1", name="get_order", arguments=WRITTEN)
    output = [{"type": "input_text", "text": "Error: order not found." if failed else TEXT}]
    asked = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]}
    items = [asked, {"type": "reasoning", "summary": []}, call]
    return {
        "instructions": "Help.",
        "input": [*items, {"type": "function_call_output", "call_id": "c", "output": output}],
    }


def anthropic(failed):
    use = ToolUseBlock(type="tool_use", id="c", name="get_order", input=ARGUMENTS)
    result = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": [{"type": "text", "text": TEXT}],
        "is_error": failed,
    }
    messages = [user(ASK), {"role": "assistant", "content": [{"type": "text", "text": "One moment."}, use]}]
    return {
        "system": [{"type": "text", "text": "Help."}],
        "messages": [*messages, {"role": "user", "content": [result]}],
    }


def bedrock(failed):
    result = {"toolUseId": "c", "content": [{"json": ORDER}], "status": "error" if failed else "success"}
    return [
        {"role": "user", "content": [{"text": ASK}, {"cachePoint": {"type": "default"}}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "get_order", "input": ARGUMENTS}}]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]


def gemini_objects(failed):
    response = {"error": "no"} if failed else {"output": ORDER}
    return [
        gemini.Content(role="user", parts=[gemini.Part(text=ASK)]),
        gemini.Content(role="model", parts=[gemini.Part.from_function_call(name="get_order", args=ARGUMENTS)]),
        gemini.Content(role="user", parts=[gemini.Part.from_function_response(name="get_order", response=response)]),
    ]


def gemini_json(failed):
    contents = [one.model_dump(by_alias=True, exclude_none=True) for one in gemini_objects(failed)]
    del contents[0]["role"]
    return {"systemInstruction": {"parts": [{"text": "Help."}]}, "contents": contents}


def ollama(failed):
    call = OllamaMessage(role="assistant", tool_calls=[{"function": {"name": "get_order", "arguments": ARGUMENTS}}])
    result = OllamaMessage(
        role="tool", tool_name="get_order", content="ValueError: invalid id" if failed else str(ORDER)
    )
    return [OllamaMessage(role="user", content=ASK), call, result]


def cohere(failed):
    document = {"type": "document", "document": {"data": '{"success": false}' if failed else TEXT}}
    return [*chat(failed)[:2], {"role": "tool", "tool_call_id": "c", "content": [document]}]


def langchain(failed):
    call = lc.AIMessage("", tool_calls=[{"name": "get_order", "args": ARGUMENTS, "id": "c"}])
    result = lc.ToolMessage(TEXT, tool_call_id="c", status="error" if failed else "success")
    return [lc.SystemMessage("Help."), lc.HumanMessage(ASK), call, result]


def langchain_stored(failed):
    return lc.messages_to_dict(langchain(failed))


def langchain_serialised(failed):
    return [("system", "Help."), *map(dumpd, langchain(failed)[1:])]


def pydantic_ai(failed):
    result = pai.ToolReturnPart("get_order", ORDER, "c", outcome="failed" if failed else "success")
    return [
        pai.ModelRequest([pai.SystemPromptPart("Help."), pai.UserPromptPart(ASK)]),
        pai.ModelResponse([pai.TextPart("One moment."), pai.ToolCallPart("get_order", WRITTEN, "c")]),
        pai.ModelRequest([result]),
    ]


def pydantic_ai_stored(failed):
    return json.loads(pai.ModelMessagesTypeAdapter.dump_json(pydantic_ai(failed)))


def vercel(failed):
    named = {"toolCallId": "c", "toolName": "get_order"}
    output = {"type": "error-json" if failed else "json", "value": ORDER}
    return [
        user(ASK),
        {"role": "assistant", "content": [{"type": "tool-call", **named, "input": ARGUMENTS}]},
        {"role": "tool", "content": [{"type": "tool-result", **named, "output": output}]},
    ]


def mcp_result(failed):
    result = CallToolResult(content=[TextContent(type="text", text=TEXT)], isError=failed)
    return [*chat(failed)[:2], {"role": "tool", "tool_call_id": "c", "content": result}]


def in_text(failed):
    call = f'<tool_call>{{"name": "get_order", "arguments": {WRITTEN}}}</tool_call>'
    return [
        user(ASK),
        {"role": "assistant", "content": call},
        {"role": "tool", "content": "Error: no such order" if failed else TEXT},
    ]


FORMS = [
    *(chat, chat_function, responses, anthropic, bedrock, gemini_objects, gemini_json, ollama, cohere, langchain),
    *(langchain_stored, langchain_serialised, pydantic_ai, pydantic_ai_stored, vercel, mcp_result, in_text),
]


def read(messages):
    return read_history(messages, SHOP, Policy())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_facts(form):
    history = read(form(False))
    assert [(call.tool, call.args, call.result, call.failed) for call in history.calls] == [
        ("get_order", ARGUMENTS, ORDER, False)
    ]
    assert history.has_said(ASK)
    assert not is_partial(history)
    assert [(call.succeeded, call.returned.is_error) for call in read(form(True)).calls] == [(False, True)]
    assert refract(says("get_user", user_id="u_77120"), SHOP, messages=form(False)).status == "valid"
    assert codes(refract(says("get_user", user_id="u_90455"), SHOP, messages=form(False))) == ["unseen-id"]
    assert codes(
        refract(says("cancel_order", **ARGUMENTS), SHOP, messages=form(False), policy=ruled(grounding="off"))
    ) == ["broken-rule"]


def test_results_find_their_calls_when_ids_repeat_or_a_result_comes_late():
    first, second, third = (did("get_order", {"n": number}, order_id=str(number)) for number in range(3))
    second[0]["tool_calls"][0]["id"] = second[1]["tool_call_id"] = third[1]["tool_call_id"]
    messages = [user(ASK), first[0], user("And?"), *second, *third, first[1]]
    assert [(call.args["order_id"], call.result) for call in read(messages).calls] == [
        (str(n), {"n": n}) for n in range(3)
    ]


@pytest.mark.parametrize(
    "said",
    [
        *("Error: no such user", "ERROR 42", "Error executing tool x: no", "ValueError: bad", "Failed to log in"),
        *("Invalid password.", "Traceback (most recent call last):", "<tool_use_error>No</tool_use_error>"),
        *("HTTP 403 Forbidden", "An error occurred while running the tool.", "Call 2 (log_in) was not run.\n- No."),
        *("Exit code 1\nboom", "Wrong password.", "User rejected the tool call", "Order 7 was not found."),
        *({"status": "FAILED"}, {"statusCode": 403}, {"detail": "Not found"}, [{"errorCode": "X"}], {"exit_code": 2}),
        *({"error": {"code": 3}}, {"ok": False}, {"status": "error", "message": "No"}, {"errors": ["No"]}),
        *({"stdout": "F" * 900, key: 1} for key in ("exit_code", "exitCode", "returncode")),
    ],
)
def test_these_results_are_failures(said):
    assert returned(said if isinstance(said, str) else json.dumps(said)).looks_failed


@pytest.mark.parametrize(
    "said",
    [
        *(
            "Error rates by month",
            "Errors: 0",
            "Logged in. 2 earlier attempts failed.",
            "3 passed, 0 failed",
        ),
        *("", "[]", "The call of the wild", "Report\nThe pump cannot start.", "A long tale that cannot end. " * 20),
        *("Created issue #42: Login failed", "Deleted 3 invalid rows", "Refunded 5 for the failed delivery."),
        *({"id": "s1", "status": "error"}, {"job": "j1", "state": "failed", "error": "OOM"}, {"exit_code": 0}),
        *({"error": None}, {"status": "failed", "id": 7}, {"errors": [], "data": 1}, {"note": "Error: x"}),
        *({"exit_code": "0"}, {"stdout": "." * 900, "exit_code": 0}),
    ],
)
def test_these_are_not(said):
    assert not returned(said if isinstance(said, str) else json.dumps(said)).looks_failed


def test_a_failure_may_pass_only_if_it_says_so():
    passing = ["Error: timed out", '{"status": 503}', "Rate limit reached", "Error: not ready yet"]
    lasting = [
        "Error",
        "Error: network n1 not found",
        '{"error": "x y", "retryable": false}',
        "Error: order 500 not found",
        "An error occurred. Please try again. Error: no such order",
    ]
    assert [*map(may_pass, passing + lasting)] == [True] * len(passing) + [False] * len(lasting)


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [user("Summary of the conversation so far: we chose an order."), user(ASK)],
        [{"role": "system", "content": "Help.\n\n## Conversation summary\nWe chose an order."}, user(ASK)],
        [user("[12 earlier messages omitted]"), user(ASK)],
        [{"role": "assistant", "content": "Summary: we chose an order."}, user(ASK)],
        [*did("get_user", "fine", user_id="x"), user(ASK)],
        [user(ASK), {"role": "tool", "tool_call_id": "gone", "content": "fine"}],
        [user(ASK), *did("get_user", "[cleared]", user_id="x")],
        [user([{"type": "text", "text": ASK}, {"type": "image_url", "image_url": {"url": "data:,"}}])],
        [{"role": "user", "content": ASK, "images": ["aGk="]}],
        [user(ASK), {"type": "file_search_call", "id": "f"}],
        [{"type": "item_reference", "id": "msg_1"}, user(ASK)],
        {"input": ASK, "previous_response_id": "resp_1"},
        [pai.ModelRequest([pai.UserPromptPart([ASK, pai.ImageUrl("https://shop.example/a.png")])])],
        [
            *anthropic(False)["messages"][:2],
            user([{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "image"}]}]),
        ],
    ],
)
def test_absence_from_a_partial_history_only_warns(messages):
    result = refract(says("get_user", user_id="u_90455"), SHOP, messages=messages)
    assert (result.status, codes(result, "warning")) == ("valid", ["unseen-id"])


def test_instructions_that_speak_of_summaries_leave_a_history_whole():
    instructions = "You help customers.\nWhen you hand over, write a summary of the conversation for your colleague."
    assert not is_partial(read([{"role": "system", "content": f"{instructions}\n## Summary\nBe kind."}, user(ASK)]))


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        (ASK, "not a str"),
        (7, "not a int"),
        ({"model": "m"}, "a request with one of"),
        ([user(ASK), None], r"messages\[1\] is null"),
        ([ASK], r"messages\[0\] is \"Cancel"),
        ([{"content": ASK}], "neither a role nor a type"),
        ([{"role": "wizard", "content": ASK}], 'the role "wizard"'),
        ([{"role": ["user"], "content": ASK}], "the role"),
        ([{"role": "user", "content": 7}], "neither text nor a list"),
        ([{"role": "assistant", "tool_calls": "get_order"}], "not a list"),
        ([user(ASK)] * 11, "11 messages, and limits.messages is 10"),
    ],
)
def test_a_malformed_history_is_an_error_that_says_where(messages, fault):
    with pytest.raises(HistoryError, match=fault):
        refract(says("get_user", user_id="x"), SHOP, messages=messages, policy=Policy(limits=Limits(messages=10)))


def test_nothing_that_a_model_or_a_tool_wrote_raises():
    deep = "[" * 5000 + "]" * 5000
    odd = [None, 7, {"function": 7}, {"function": {"name": 7}}, {"function": {"name": "get_order", "arguments": deep}}]
    results = [deep, '{"a":' * 900 + "1" + "}" * 900, "\ud800\0", 7, None, b"\xff", [[None]], {"type": [], "value": 1}]
    messages = [user(ASK), {"role": "assistant", "tool_calls": odd}]
    for content in results:
        messages += [says("get_order", order_id="A-1001"), {"role": "tool", "content": content}]
        policy = ruled(*ruled().rules, {"tools": ["cancel_order"], "require": "calls.all(c, c.result != 1)"})
        assert not refract(says("cancel_order", order_id="A-1001"), SHOP, messages=messages, policy=policy).runnable
