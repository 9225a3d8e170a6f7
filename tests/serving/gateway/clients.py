"""The official SDKs, and what each makes of a reply, in one form."""

import json
import ssl
from functools import cache
from typing import NamedTuple

import anthropic
import httpx2
import ollama
import openai
from google import genai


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
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # or each client would load the certificates again
API_ERRORS = (openai.APIError, anthropic.APIError, ollama.ResponseError, genai.errors.APIError)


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
    if api == "gemini":  # its path says whether to stream
        specs = [{"name": spec["name"], "parametersJsonSchema": spec["parameters"]} for spec in tools]
        body = {"contents": [{"role": "user", "parts": [{"text": PROMPT}]}, *history]}
        options.pop("stream", None)
        return body | ({"tools": [{"functionDeclarations": specs}]} if specs else {}) | options
    messages = [{"role": "user", "content": PROMPT}, *history]
    options = {"stream": False} | options if api == "ollama" else options
    if api in ("chat", "ollama"):
        specs = [{"type": "function", "function": spec} for spec in tools]
        return {"model": "m", "messages": messages, "tools": specs, **options}
    if api == "responses":
        return {"model": "m", "input": messages, "tools": [{"type": "function", **spec} for spec in tools], **options}
    specs = [{"name": spec["name"], "input_schema": spec["parameters"]} for spec in tools]
    return {"model": "m", "max_tokens": 99, "messages": messages, "tools": specs, **options}


def answered(api, got, result):
    """The history of a reply with one call, and its result."""
    (call_id,), text = got.ids, json.dumps(result)
    ((name, _),), identified = got.calls, {"id": call_id} if call_id else {}
    response = {"name": name, "response": result if isinstance(result, dict) else {"result": result}} | identified
    results = {
        "ollama": {"role": "tool", "tool_name": name, "content": text},
        "gemini": {"role": "user", "parts": [{"functionResponse": response}]},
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


@cache
def gemini_at(url):
    options = {
        "base_url": url,
        "httpx_client": HTTP,
        "client_args": {"verify": _TLS},
        "async_client_args": {"verify": _TLS, "ssl": _TLS},
    }
    return genai.Client(api_key="sk-secret", vertexai=False, http_options=options)


def ask(url, api, streams, **options):
    clients = {"chat": _chat, "responses": _responses, "messages": _messages, "ollama": _ollama, "gemini": _gemini}
    return clients[api](url, body_of(api, **options), streams)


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


def _ollama(url, body, streams):
    with ollama.Client(url, headers=body.pop("extra_headers", None), trust_env=False, verify=_TLS) as client:
        answer = client.chat(**body | {"stream": streams})
        lines = [*answer] if streams else [answer]
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
    text, thought = ("".join(getattr(line.message, key) or "" for line in lines) for key in ("content", "thinking"))
    calls = [call for line in lines for call in line.message.tool_calls or ()]
    said = ollama.Message(role="assistant", content=text, thinking=thought or None, tool_calls=calls or None)
    return Got(
        text,
        [(call.function.name, call.function.arguments) for call in calls],
        "cut" if lines[-1].done_reason == "length" else "calls" if calls else "end",
        (lines[-1].prompt_eval_count, lines[-1].eval_count),
        [*filter(None, [thought])],
        [None] * len(calls),  # the client drops them
        [said.model_dump(exclude_none=True)],
    )


def _gemini(url, body, streams):
    contents, headers = body.pop("contents"), body.pop("extra_headers", None)
    config = body.pop("generationConfig", {}) | body | {"http_options": {"headers": headers}}
    request = {"model": "m", "contents": contents, "config": config | {"automatic_function_calling": {"disable": True}}}
    models = gemini_at(url).models
    chunks = [*models.generate_content_stream(**request)] if streams else [models.generate_content(**request)]
    got = [_of_candidate(chunks, index) for index in range(config.get("candidateCount", 1))]
    return got if "candidateCount" in config else got[0]


def _of_candidate(chunks, index):
    candidates = [one for chunk in chunks for one in chunk.candidates if one.index == index]
    assert all(one.content.parts for one in candidates), "a chat would drop this turn from its history"
    (stop,) = filter(None, (one.finish_reason for one in candidates))
    parts, usage = [part for one in candidates for part in one.content.parts], chunks[-1].usage_metadata
    calls = [part.function_call for part in parts if part.function_call]
    said = genai.types.Content(role="model", parts=parts)
    return Got(
        "".join(part.text or "" for part in parts if not part.thought),
        [(call.name, call.args) for call in calls],
        {"STOP": "calls" if calls else "end", "MAX_TOKENS": "cut"}[stop],
        (usage.prompt_token_count, usage.candidates_token_count),
        [*filter(None, ["".join(part.text for part in parts if part.thought)])],
        [call.id for call in calls],
        [said.model_dump(mode="json", by_alias=True, exclude_none=True)],
    )
