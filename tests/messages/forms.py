"""One exchange in each provider's form, written here by hand so that it shares nothing with the reader."""

import json


def _chat_call(name, arguments):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def _user(text):
    return {"role": "user", "content": text}


def _says(text):
    return {"role": "assistant", "content": text}


def _blocks(role, *blocks):
    return {"role": role, "content": [*blocks]}


FORMS = {
    "chat": {
        "says": lambda text: {"choices": [{"finish_reason": "stop", "message": _says(text)}]},
        "calls": lambda name, arguments: _says(None) | {"tool_calls": [_chat_call(name, arguments)]},
        "returns": lambda name, text: {"role": "tool", "tool_call_id": "c1", "content": text},
    },
    "older chat": {
        "calls": lambda name, arguments: _says(None) | {"function_call": _chat_call(name, arguments)["function"]},
        "returns": lambda name, text: {"role": "function", "name": name, "content": text},
    },
    "llama": {
        "calls": lambda name, arguments: _says("") | {"tool_calls": [_chat_call(name, arguments)]},
        "returns": lambda name, text: {"role": "ipython", "content": text},
    },
    "responses": {
        "says": lambda text: {
            "object": "response",
            "output": [{"type": "message"} | _blocks("assistant", {"type": "output_text", "text": text})],
        },
        "calls": lambda name, arguments: (
            {"type": "function_call", "call_id": "c1"} | _chat_call(name, arguments)["function"]
        ),
        "returns": lambda name, text: {"type": "function_call_output", "call_id": "c1", "output": text},
    },
    "anthropic": {
        "says": lambda text: _blocks("assistant", {"type": "text", "text": text}) | {"stop_reason": "end_turn"},
        "calls": lambda name, arguments: _blocks(
            "assistant", {"type": "tool_use", "id": "c1", "name": name, "input": arguments}
        ),
        "returns": lambda name, text: _blocks(
            "user", {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": text}]}
        ),
    },
    "gemini": {
        "asks": lambda text: {"role": "user", "parts": [{"text": text}]},
        "says": lambda text: {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]},
        "calls": lambda name, arguments: {
            "role": "model",
            "parts": [{"functionCall": {"name": name, "args": arguments}}],
        },
        "returns": lambda name, text: {
            "role": "function",
            "parts": [{"functionResponse": {"name": name, "response": {"file": text}}}],
        },
    },
    "bedrock": {
        "asks": lambda text: _blocks("user", {"text": text}),
        "says": lambda text: {"stopReason": "end_turn", "output": {"message": _blocks("assistant", {"text": text})}},
        "calls": lambda name, arguments: _blocks(
            "assistant", {"toolUse": {"toolUseId": "c1", "name": name, "input": arguments}}
        ),
        "returns": lambda name, text: _blocks("user", {"toolResult": {"toolUseId": "c1", "content": [{"text": text}]}}),
    },
    "ollama": {
        "says": lambda text: {"done": True, "message": _says(text)},
        "calls": lambda name, arguments: (
            _says("") | {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
        ),
        "returns": lambda name, text: {"role": "tool", "tool_name": name, "content": text},
    },
    "langchain": {
        "asks": lambda text: {"type": "human", "content": text},
        "says": lambda text: {"type": "ai", "content": text},
        "calls": lambda name, arguments: {
            "type": "ai",
            "content": "",
            "tool_calls": [{"name": name, "args": arguments, "id": "c1"}],
        },
        "returns": lambda name, text: {"type": "function", "name": name, "content": text, "additional_kwargs": {}},
    },
    "pydantic-ai": {
        "asks": lambda text: {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": text}]},
        "says": lambda text: {"kind": "response", "parts": [{"part_kind": "text", "content": text}]},
        "calls": lambda name, arguments: {
            "kind": "response",
            "parts": [{"part_kind": "tool-call", "tool_name": name, "args": arguments, "tool_call_id": "c1"}],
        },
        "returns": lambda name, text: {
            "kind": "request",
            "parts": [{"part_kind": "tool-return", "tool_name": name, "content": text, "tool_call_id": "c1"}],
        },
    },
    "vercel": {
        "calls": lambda name, arguments: _blocks(
            "assistant", {"type": "tool-call", "toolCallId": "c1", "toolName": name, "input": arguments}
        ),
        "returns": lambda name, text: _blocks(
            "tool",
            {"type": "tool-result", "toolCallId": "c1", "toolName": name, "output": {"type": "text", "value": text}},
        ),
    },
}
FORMS = {name: {"asks": _user, "says": _says} | form for name, form in FORMS.items()}
