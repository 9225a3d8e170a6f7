"""Every provider's form: read, written back, and answered."""

import copy
import json

import pytest
from anthropic.types import Message, ToolUseBlock
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from mcp.types import CallToolRequest, CallToolRequestParams, CallToolResult
from openai.types.chat import ChatCompletion, ChatCompletionMessageFunctionToolCall
from openai.types.responses import Response

from refraction import Call
from refraction.parser import to_native, tool_errors

WRONG, RIGHT = ("find_trian", {"to": 1}), ("find_train", {"to": "Oslo"})


def completion(*calls, content=None):
    tool_calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    message = {"role": "assistant", "content": content, "tool_calls": tool_calls or None}
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop", "message": message}
    return ChatCompletion(id="r", object="chat.completion", created=1, model="m", choices=[choice])


def chat(name, arguments):
    return completion(("c1", name, json.dumps(arguments)), content="Looking.")


def responses(name, arguments):
    call = {"type": "function_call", "id": "fc", "call_id": "c1", "name": name, "arguments": json.dumps(arguments)}
    output = [{"type": "reasoning", "id": "rs", "summary": []}, call]
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return Response(id="r", object="response", created_at=1, model="m", status="completed", output=output, **settings)


def claude_message(*content, stop_reason="tool_use"):
    usage = {"input_tokens": 1, "output_tokens": 1}
    return Message(
        id="r", type="message", role="assistant", model="m", content=content, stop_reason=stop_reason, usage=usage
    )


def anthropic(name, arguments):
    call = {"type": "tool_use", "id": "c1", "name": name, "input": arguments}
    return claude_message({"type": "text", "text": "Looking."}, call)


def gemini(name, arguments):
    part = {"functionCall": {"id": "c1", "name": name, "args": arguments}, "thoughtSignature": "s"}
    return {"candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": "Hm."}, part]}}]}


def bedrock(name, arguments):
    content = [{"text": "Looking."}, {"toolUse": {"toolUseId": "c1", "name": name, "input": arguments}}]
    return {"stopReason": "tool_use", "output": {"message": {"role": "assistant", "content": content}}}


def langchain(name, arguments):
    raw = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    block = {"type": "tool_use", "id": "c1", "name": name, "input": arguments}
    return AIMessage([block], additional_kwargs={"tool_calls": [raw]}, id="m")


def mcp_request(name, arguments):
    return {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def dumped(build):
    return lambda *call: build(*call).model_dump()


BUILDERS = [
    *(chat, responses, anthropic, gemini, bedrock, langchain, mcp_request),
    *map(dumped, (chat, responses, anthropic, langchain)),
    lambda *call: chat(*call).choices[0].message,
    lambda *call: chat(*call).choices[0].message.tool_calls,
    lambda *call: chat(*call).choices[0].message.tool_calls[0],
    lambda *call: responses(*call).output,
    lambda *call: anthropic(*call).content,
    lambda *call: langchain(*call).tool_calls,
    lambda *call: gemini(*call)["candidates"][0]["content"]["parts"],
    lambda *call: bedrock(*call)["output"]["message"]["content"],
    lambda name, arguments: CallToolRequest(params=CallToolRequestParams(name=name, arguments=arguments)),
    lambda name, arguments: CallToolRequestParams(name=name, arguments=arguments),
    lambda name, arguments: [{"name": name, "arguments": arguments, "label": "$var_1"}],
    lambda name, arguments: [f"var1 = {name}(to={json.dumps(arguments['to'])})"],
]


def calls_of(parsed, status="repaired", **changes):
    return [Call(**dict(step) | changes, status=status, step=number) for number, step in enumerate(parsed.steps)]


def repaired(parsed, status="repaired"):
    return calls_of(parsed, status, name=RIGHT[0], arguments=RIGHT[1])


@pytest.mark.parametrize("build", BUILDERS)
def test_each_form_is_read_and_written_back(read, build):
    source = build(*WRONG)
    parsed = read(source)
    assert ([(step.name, step.arguments) for step in parsed.steps], *parsed.notes, *parsed.issues) == ([WRONG],)
    native = to_native(parsed, repaired(parsed))
    assert (native, type(native)) == (build(*RIGHT), type(source))
    assert to_native(parsed, repaired(parsed, "needs_input")) == source == build(*WRONG)


@pytest.mark.parametrize(
    ("build", "reply"),
    [
        (chat, {"role": "tool", "tool_call_id": "c1", "content": "no"}),
        (responses, {"type": "function_call_output", "call_id": "c1", "output": "no"}),
        (anthropic, {"type": "tool_result", "tool_use_id": "c1", "content": "no", "is_error": True}),
        (gemini, {"functionResponse": {"id": "c1", "name": "find_trian", "response": {"error": "no"}}}),
        (bedrock, {"toolResult": {"toolUseId": "c1", "content": [{"text": "no"}], "status": "error"}}),
        (langchain, ToolMessage("no", name="find_trian", tool_call_id="c1", status="error")),
        (
            mcp_request,
            {"jsonrpc": "2.0", "id": 7, "result": {"content": [{"type": "text", "text": "no"}], "isError": True}},
        ),
    ],
)
def test_error_replies(read, build, reply):
    parsed = read(build(*WRONG))
    assert tool_errors(parsed, [(call, "no") for call in calls_of(parsed, "rejected")]) == [reply]


def test_the_reply_to_bare_mcp_parameters_is_a_tool_result(read):
    parsed = read(CallToolRequestParams(name="get_time"))
    (reply,) = tool_errors(parsed, [(calls_of(parsed, "rejected")[0], "no")])
    assert CallToolResult.model_validate(reply).is_error


def test_unchanged_calls_keep_their_bytes_and_later_mutation_does_not_show(read):
    source = completion(("c1", "find_train", '{ "to":"Oslo" }'), ("c2", "find_train", "{'to': 'Bern'}"))
    parsed = read(source)
    source.choices[0].message.tool_calls.clear()
    written = to_native(parsed, calls_of(parsed)).choices[0].message.tool_calls
    assert [call.function.arguments for call in written] == ['{ "to":"Oslo" }', '{"to": "Bern"}']


def test_reordered_and_inserted_calls_keep_or_derive_their_ids(read):
    parsed = read(completion(("c1", "find_train", "{}"), ("c2", "wipe_cache", "{}")))
    first, second = calls_of(parsed)
    added = Call(name="get_time", arguments={}, status="repaired", step=2)
    written = to_native(parsed, [second, added, first]).choices[0].message.tool_calls
    assert [(call.id, call.function.name) for call in written] == [
        ("c2", "wipe_cache"),
        ("c1_added2", "get_time"),
        ("c1", "find_train"),
    ]
    unconfirmed = added.model_copy(update={"status": "needs_input"})
    assert len(to_native(parsed, [unconfirmed, first, second]).choices[0].message.tool_calls) == 2
    assert tool_errors(parsed, [(unconfirmed, "no")]) == []


@pytest.mark.parametrize("status", ["repaired", "rejected"])
def test_an_unpacked_call_is_written_under_the_id_that_its_reply_has(read, status):
    uses = [{"recipient_name": "get_time", "parameters": {}}, {"recipient_name": "wipe_cache", "parameters": {}}]
    parsed = read(completion(("c1", "multi_tool_use.parallel", json.dumps({"tool_uses": uses}))))
    native = to_native(parsed, calls_of(parsed, status))
    assert native == completion(("c1_1", "get_time", "{}"), ("c1_2", "wipe_cache", "{}"))


def test_langchain_invalid_calls_move_into_tool_calls(read):
    invalid = [
        {"name": "find_train", "args": "{'to': 'Oslo'}", "id": "c1", "error": "bad"},
        {"name": None, "args": '{"to": "Be', "id": "c2", "error": None},
    ]
    parsed = read(AIMessage("", invalid_tool_calls=invalid))
    native = to_native(parsed, [calls_of(parsed)[0], calls_of(parsed, "rejected")[1]])
    assert [(call["id"], call["args"]) for call in native.tool_calls] == [("c1", {"to": "Oslo"}), ("c2", {})]
    assert native.invalid_tool_calls == []


def test_arguments_that_langchain_completed_are_still_truncated(outcome):
    chunk = AIMessageChunk(
        "", tool_call_chunks=[{"name": "write_file", "args": '{"path": "/tm', "id": "c", "index": 0}]
    )
    assert chunk.tool_calls[0]["args"] == {"path": "/tm"}
    assert outcome(chunk).verdict == "truncated"


def test_a_call_in_a_messages_text_becomes_a_native_call(read):
    text = 'Looking.\n<tool_call>\n{"name": "find_train", "arguments": {"to": "Oslo"}}\n</tool_call>'
    parsed = read(completion(content=text))
    native = to_native(parsed, calls_of(parsed))
    assert native == completion((parsed.steps[0].id, "find_train", '{"to": "Oslo"}'), content="Looking.")
    assert isinstance(native.choices[0].message.tool_calls[0], ChatCompletionMessageFunctionToolCall)

    parsed = read(claude_message({"type": "text", "text": "```\nget_time()\n```"}, stop_reason="end_turn"))
    call = ToolUseBlock(type="tool_use", id=parsed.steps[0].id, name="get_time", input={})
    assert to_native(parsed, calls_of(parsed)) == claude_message(call)


@pytest.mark.parametrize(
    "template",
    [
        "Sure:\n```python\n[x = NAME(to=VALUE)]  # north\n```\nDone.",
        '<tool_call>\n{"name": "NAME", "arguments": {"to": VALUE}}\n</tool_call>',
        '{"name": "NAME", "parameters": {"to": VALUE}}',
        '[TOOL_CALLS]NAME[ARGS]{"to": VALUE}',
        '<|channel|>commentary to=functions.NAME<|message|>{"to": VALUE}<|call|>',
        '<|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{"to": VALUE}<|tool_call_end|>',
        "<tool_call>\n<function=NAME>\n<parameter=to>\nWORD\n</parameter>\n</function>\n</tool_call>",
        '<invoke name="NAME">\n<parameter name="to">WORD</parameter>\n</invoke>',
        "<tool_call>NAME\n<arg_key>to</arg_key><arg_value>WORD</arg_value>\n</tool_call>",
    ],
)
def test_text_is_rewritten_in_its_own_style(read, template):
    def text(name, word):
        return template.replace("NAME", name).replace("VALUE", f'"{word}"').replace("WORD", word)

    parsed = read(text("find_trian", "Bern"))
    assert to_native(parsed, repaired(parsed)) == text("find_train", "Oslo")
    assert to_native(parsed, repaired(parsed, "rejected")) == text("find_trian", "Bern")
    added = Call(name="get_time", arguments={}, status="repaired", step=1)
    again = read(to_native(parsed, [added, *repaired(parsed)]))
    assert ([step.name for step in again.steps], *again.issues) == (["get_time", "find_train"],)


def test_lines_follow_the_running_order(read):
    lines = ["# plan", "a = find_train(to=get_time())", "b  =  wipe_cache( )"]
    parsed = read(copy.copy(lines))
    inner, outer, last = calls_of(parsed)
    assert to_native(parsed, [inner, outer, last]) == [
        "# plan",
        "inner1 = get_time()",
        'a = find_train(to="$inner1$")',
        lines[2],
    ]
    assert to_native(parsed, [last, inner, outer]) == [
        "# plan",
        lines[2],
        "inner1 = get_time()",
        'a = find_train(to="$inner1$")',
    ]
