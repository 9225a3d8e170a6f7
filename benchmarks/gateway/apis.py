"""For load.py: a request to Chat Completions in the form of each API, and each API's reply with one call."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class Api(NamedTuple):
    path: str
    request: Callable[[list[Any], list[Any]], Any]
    """From the messages and the functions."""
    reply: Callable[[str, Any], Any]
    """From a call's name and arguments."""


def _call_in(message: Any) -> tuple[str, str, Any]:
    (call,) = message["tool_calls"]
    return call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def _chat_request(messages: list[Any], functions: list[Any]) -> Any:
    return {"model": "m", "messages": messages, "tools": [{"type": "function", "function": one} for one in functions]}


def _chat_reply(name: str, arguments: Any) -> Any:
    call = {"id": "call_last", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": message}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {"id": "r", "object": "chat.completion", "choices": [choice], "usage": usage}


def _item(message: Any) -> Any:
    if message["role"] == "tool":
        return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    if "tool_calls" not in message:
        return message
    call_id, name, arguments = _call_in(message)
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}


def _responses_request(messages: list[Any], functions: list[Any]) -> Any:
    return {"model": "m", "input": [*map(_item, messages)], "tools": [{"type": "function"} | one for one in functions]}


def _responses_reply(name: str, arguments: Any) -> Any:
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_last", "status": "completed", "name": name}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    output = [call | {"arguments": json.dumps(arguments)}]
    return {"id": "resp_1", "object": "response", "model": "m", "status": "completed", "output": output, "usage": usage}


def _blocks(message: Any) -> Any:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    if "tool_calls" not in message:
        return message
    call_id, name, arguments = _call_in(message)
    return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]}


def _messages_request(messages: list[Any], functions: list[Any]) -> Any:
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    said = {"system": messages[0]["content"], "messages": [*map(_blocks, messages[1:])]}
    return {"model": "m", "max_tokens": 1024, **said, "tools": tools}


def _messages_reply(name: str, arguments: Any) -> Any:
    content = [{"type": "tool_use", "id": "toolu_last", "name": name, "input": arguments}]
    stop = {"stop_reason": "tool_use", "stop_sequence": None, "usage": {"input_tokens": 1, "output_tokens": 1}}
    return {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": content, **stop}


def _ollama_message(message: Any) -> Any:
    if message["role"] == "tool":
        return {"role": "tool", "tool_name": "get_record_1", "content": message["content"]}
    if "tool_calls" not in message:
        return message
    _, name, arguments = _call_in(message)
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def _ollama_request(messages: list[Any], functions: list[Any]) -> Any:
    return _chat_request([*map(_ollama_message, messages)], functions) | {"stream": False}


def _ollama_reply(name: str, arguments: Any) -> Any:
    call = {"id": "call_last", "function": {"index": 0, "name": name, "arguments": arguments}}
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    done = {"done": True, "done_reason": "stop", "total_duration": 1, "prompt_eval_count": 1, "eval_count": 1}
    return {"model": "m", "created_at": "2027-01-01T00:00:00Z", "message": message, **done}


def _content(message: Any) -> Any:
    if message["role"] == "tool":
        result = {"name": "get_record_1", "response": json.loads(message["content"])}
        return {"role": "user", "parts": [{"functionResponse": result}]}
    if "tool_calls" not in message:
        return {"role": message["role"].replace("assistant", "model"), "parts": [{"text": message["content"]}]}
    _, name, arguments = _call_in(message)
    return {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]}


def _gemini_request(messages: list[Any], functions: list[Any]) -> Any:
    said = {
        "systemInstruction": {"parts": [{"text": messages[0]["content"]}]},
        "contents": [*map(_content, messages[1:])],
    }
    return said | {"tools": [{"functionDeclarations": functions}]}


def _gemini_reply(name: str, arguments: Any) -> Any:
    part = {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "c2lnbmVk"}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m", "responseId": "r"}


CHAT = Api("/v1/chat/completions", _chat_request, _chat_reply)
APIS = {
    "Chat Completions": CHAT,
    "Responses": Api("/v1/responses", _responses_request, _responses_reply),
    "Anthropic Messages": Api("/v1/messages", _messages_request, _messages_reply),
    "Ollama": Api("/api/chat", _ollama_request, _ollama_reply),
    "Gemini": Api("/v1beta/models/m:generateContent", _gemini_request, _gemini_reply),
}
