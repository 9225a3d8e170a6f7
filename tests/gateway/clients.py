"""The official SDKs, and what each makes of a reply, in one form."""

import json
from functools import cache
from typing import NamedTuple

import anthropic
import httpx2
import openai


def tool(name, required=(), **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": [*required]}}


TOOLS = [
    tool("get_weather", ["city"], city="string", days="integer"),
    tool("get_order", ["order_id"], order_id="string"),
    tool("cancel_order", ["order_id"], order_id="string"),
]
PROMPT = "The weather in Oslo, and order W1234567."
HTTP = httpx2.Client(trust_env=False, timeout=60)


class Got(NamedTuple):
    text: str
    calls: list
    """Each a name and its arguments."""
    stop: str
    """`calls`, `end` or `cut`."""
    usage: tuple
    thoughts: list
    ids: list
    said: list
    """The reply as it goes into the history."""


def body_of(api, tools=TOOLS, history=(), **options):
    messages = [{"role": "user", "content": PROMPT}, *history]
    if api == "chat":
        specs = [{"type": "function", "function": spec} for spec in tools]
        return {"model": "m", "messages": messages, "tools": specs, **options}
    if api == "responses":
        return {"model": "m", "input": messages, "tools": [{"type": "function", **spec} for spec in tools], **options}
    specs = [{"name": spec["name"], "input_schema": spec["parameters"]} for spec in tools]
    return {"model": "m", "max_tokens": 99, "messages": messages, "tools": specs, **options}


def answered(api, got, result):
    """The history of a reply with one call, and its result."""
    (call_id,), text = got.ids, json.dumps(result)
    results = {
        "chat": {"role": "tool", "tool_call_id": call_id, "content": text},
        "responses": {"type": "function_call_output", "call_id": call_id, "output": text},
        "messages": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]},
    }
    return [*got.said, results[api]]


@cache
def openai_at(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="sk-secret", max_retries=0, http_client=HTTP)


@cache
def anthropic_at(url):
    return anthropic.Anthropic(base_url=url, api_key="sk-secret", max_retries=0, http_client=HTTP)


def ask(url, api, streams, **options):
    return {"chat": _chat, "responses": _responses, "messages": _messages}[api](url, body_of(api, **options), streams)


def _chat(url, body, streams):
    if streams:
        with openai_at(url).chat.completions.stream(**body) as stream:
            stream.until_done()
            reply = stream.current_completion_snapshot
    else:
        reply = openai_at(url).chat.completions.create(**body)
    got = [of_choice(reply, choice) for choice in reply.choices]
    return got if "n" in body else got[0]


def of_choice(reply, choice):
    message, calls = choice.message, choice.message.tool_calls or []
    assert message.role == "assistant"
    return Got(
        message.content or "",
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        {"tool_calls": "calls", "stop": "end", "length": "cut"}[choice.finish_reason],
        (reply.usage.prompt_tokens, reply.usage.completion_tokens),
        [*filter(None, [getattr(message, "reasoning_content", None)])],
        [call.id for call in calls],
        [message.to_dict()],
    )


def _responses(url, body, streams):
    responses = openai_at(url).responses
    if streams:
        with responses.stream(**body) as stream:
            events = [*stream]
        reply = events[-1].response
        assert "".join(one.delta for one in events if one.type == "response.output_text.delta") == reply.output_text
        done = [one for one in events if one.type == "response.output_item.done"]
        assert [(one.output_index, one.item.id) for one in done] == [*enumerate(item.id for item in reply.output)]
        assert (numbers := [one.sequence_number for one in events]) == sorted(numbers)
    else:
        reply = responses.create(**body)
    calls = [item for item in reply.output if item.type == "function_call"]
    thoughts = [item for item in reply.output if item.type == "reasoning"]
    assert all(item.encrypted_content == f"signed:{item.summary[0].text}" for item in thoughts)
    return Got(
        reply.output_text,
        [(call.name, json.loads(call.arguments)) for call in calls],
        "cut" if reply.status == "incomplete" else "calls" if calls else "end",
        (reply.usage.input_tokens, reply.usage.output_tokens),
        [item.summary[0].text for item in thoughts],
        [call.call_id for call in calls],
        [item.to_dict(warnings=False) for item in reply.output],
    )


def _messages(url, body, streams):
    if streams:
        with anthropic_at(url).messages.stream(**body) as stream:
            reply = stream.get_final_message()
    else:
        reply = anthropic_at(url).messages.create(**body)
    texts, calls, thoughts = (
        [one for one in reply.content if one.type == kind] for kind in ("text", "tool_use", "thinking")
    )
    assert all(block.text.strip() for block in texts), "the API would not take this reply back"
    assert all(block.signature == f"signed:{block.thinking}" for block in thoughts)
    return Got(
        "".join(block.text for block in texts),
        [(call.name, call.input) for call in calls],
        {"tool_use": "calls", "end_turn": "end", "max_tokens": "cut"}[reply.stop_reason],
        (reply.usage.input_tokens, reply.usage.output_tokens),
        [block.thinking for block in thoughts],
        [call.id for call in calls],
        [{"role": "assistant", "content": [block.to_dict() for block in reply.content]}],
    )
