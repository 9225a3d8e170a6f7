"""The manual's loops, through the real SDKs, against a mock that is as strict about history as the providers are."""

import asyncio
import json
import re
from functools import partial
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from refraction.runtime import BlockedCallError
from tests.integrations.harness import Play, Said

PAGE = (Path(__file__).parents[2] / "docs/integrations.md").read_text("utf-8")
LOOPS = re.findall(r"```python\n(.*?)```", PAGE.split("## The OpenAI and Anthropic SDKs")[1], re.DOTALL)
USAGE = {"input_tokens": 1, "output_tokens": 1}


def events(*bodies):
    text = "".join(f"event: {body.get('type', 'message')}\ndata: {json.dumps(body)}\n\n" for body in bodies)
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def chat_server(play, body):
    said = [call for message in body["messages"] for call in message.get("tool_calls") or ()]
    play.calls = [Said(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in said]
    play.answers = [(one["tool_call_id"], one["content"]) for one in body["messages"] if one["role"] == "tool"]
    calls = [
        {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for index, call in enumerate(play.next_turn())
    ]
    message = {"role": "assistant", "tool_calls": calls} if calls else {"role": "assistant", "content": "done"}
    choice = {"index": 0, "finish_reason": "stop" if not calls else "length" if play.cut_off else "tool_calls"}
    reply = {"id": "r", "created": 0, "model": "m"}
    if body.get("stream"):
        return events(reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]})
    return httpx2.Response(200, json=reply | {"object": "chat.completion", "choices": [choice | {"message": message}]})


def responses_server(play, body):
    items = body["input"]
    play.calls = [Said(i["call_id"], i["name"], i["arguments"]) for i in items if i.get("type") == "function_call"]
    play.answers = [(i["call_id"], i["output"]) for i in items if i.get("type") == "function_call_output"]
    calls = [
        {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in play.next_turn()
    ]
    text = {"type": "output_text", "text": "done", "annotations": []}
    output = calls or [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}]
    status = "incomplete" if calls and play.cut_off else "completed"
    reply = {"id": "r", "object": "response", "status": status, "output": output}
    if body.get("stream"):
        return events({"type": f"response.{status}", "sequence_number": 0, "response": reply})
    return httpx2.Response(200, json=reply)


def anthropic_server(play, body):
    blocks = [block for one in body["messages"] if isinstance(one["content"], list) for block in one["content"]]
    play.calls = [Said(b["id"], b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
    play.answers = [(b["tool_use_id"], b["content"]) for b in blocks if b["type"] == "tool_result"]
    calls = play.next_turn()
    reason = "end_turn" if not calls else "max_tokens" if play.cut_off else "tool_use"
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": {}} for call in calls]
    reply = {"id": "r", "type": "message", "role": "assistant", "model": "m", "usage": USAGE}
    text = [] if calls else [{"type": "text", "text": "done"}]
    if not body.get("stream"):
        for use, call in zip(uses, calls, strict=True):
            use["input"] = {"city": "Par"} if play.cut_off else json.loads(call.arguments)
        return httpx2.Response(200, json=reply | {"content": uses + text, "stop_reason": reason})
    stream = [{"type": "message_start", "message": reply | {"content": text}}]
    for index, (use, call) in enumerate(zip(uses, calls, strict=True)):
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        stream += [
            {"type": "content_block_start", "index": index, "content_block": use},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": USAGE}
    return events(*stream, ending, {"type": "message_stop"})


def chat_stream(client, **request):
    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(stream=True, **request):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def responses_stream(client, **request):
    return list(client.responses.create(stream=True, **request))[-1].response


def anthropic_stream(client, **request):
    with client.messages.stream(max_tokens=9, **request) as stream:
        return stream.get_final_message()


APIS = {
    "chat": (chat_server, openai.OpenAI, openai.AsyncOpenAI, lambda c: c.chat.completions.create, chat_stream),
    "responses": (responses_server, openai.OpenAI, openai.AsyncOpenAI, lambda c: c.responses.create, responses_stream),
    "anthropic": (
        anthropic_server,
        anthropic.Anthropic,
        anthropic.AsyncAnthropic,
        lambda c: partial(c.messages.create, max_tokens=9),
        anthropic_stream,
    ),
}


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=["sync", "async", "stream"])
def run(api, request):
    server, client_class, async_class, method, stream = APIS[api]

    def played(*turns, cut_off=False, approve=lambda call: True):
        play = Play([[Said(*call) for call in turn] for turn in turns], cut_off)
        transport = httpx2.MockTransport(lambda sent: server(play, json.loads(sent.content)))
        options = {"api_key": "none", "base_url": "http://127.0.0.1/v1", "max_retries": 0}

        def create(**given):
            if request.param == "async":
                client = async_class(http_client=httpx2.AsyncClient(transport=transport), **options)
                return asyncio.run(method(client)(model="m", **given))
            client = client_class(http_client=httpx2.Client(transport=transport), **options)
            return (partial(stream, client) if request.param == "stream" else method(client))(model="m", **given)

        manual = {"get_weather": play.tools()[0]}
        exec("\n".join(LOOPS), manual)
        assert manual[f"{api}_loop"](create, [{"role": "user", "content": "hello"}], approve) == "done"
        play.assert_history_is_acceptable()
        return play

    return played


def test_the_good_calls_are_repaired_and_run_and_the_bad_one_is_answered(run):
    play = run([("c1", "get_wether", '{"city": "Paris", "days": "2"}'), ("c2", "launch rocket!", '{"fuel": 1}')])
    assert play.ran == [("get_weather", "Paris", 2)]
    assert play.calls[0].name == "get_weather"
    assert "There is no tool" in play.answer("c2")


@pytest.mark.parametrize("api", ["chat", "responses"])  # Anthropic's arguments arrive parsed
def test_broken_json_is_repaired(run):
    assert run([("c1", "get_weather", "{'city': 'Paris',}")]).ran == [("get_weather", "Paris", 1)]


def test_a_truncated_call_never_runs(run):
    play = run([("c1", "get_weather", '{"city": "Paris", "note": "Bring an umb')], cut_off=True)
    assert play.ran == []
    assert "cut off" in play.answer("c1")


def test_calls_that_share_an_id_each_get_their_own_answer(run):
    play = run([("c1", "get_weather", '{"city": "Paris"}'), ("c1", "get_weather", '{"city": "Rome"}')])
    assert ["Paris" in play.answer(call.id) for call in play.calls] == [True, False]


def test_approval_sees_the_repaired_call(run):
    asked = []
    play = run([("c1", "get_wether", '{"city": "Paris"}')], approve=lambda call: asked.append(call.name))
    assert (asked, play.ran) == (["get_weather"], [])


def test_the_same_failing_call_ends_the_loop(run):
    with pytest.raises(BlockedCallError, match="already failed 3 times"):
        run(*([(f"c{number}", "get_weather", "{}")] for number in range(5)))
