"""The error reply to a blocked call, in its provider's form."""

import importlib
from collections.abc import Sequence
from typing import Any

from refraction.model.calls import Call, Step
from refraction.parser.native.write_objects import UNNAMED
from refraction.parser.origin import Place
from refraction.parser.parsed import Parsed
from refraction.parser.structured.fields import field_at, fields_of


def tool_errors(parsed: Parsed, errors: Sequence[tuple[Call, str]]) -> list[Any]:
    """One reply for each of these calls that the model made. An inserted call has nothing to answer."""
    source = parsed.origin.source() if errors else None
    return [
        _reply(parsed.steps[call.step], parsed.origin.place(call.step), message, source)
        for call, message in errors
        if call.step < len(parsed.steps)
    ]


def _reply(step: Step, place: Place, message: str, source: Any) -> Any:
    name = step.name or UNNAMED
    match place.form.provider if place.form else place.host:
        case "responses":
            return {"type": "function_call_output", "call_id": step.id, "output": message}
        case "anthropic":
            return {"type": "tool_result", "tool_use_id": step.id, "content": message, "is_error": True}
        case "bedrock":
            return {"toolResult": {"toolUseId": step.id, "content": [{"text": message}], "status": "error"}}
        case "gemini":
            is_snake_case = place.form is not None and place.form.name[0] == "function_call"
            response = {"name": name, "response": {"error": message}} | ({"id": step.id} if step.id else {})
            return {"function_response" if is_snake_case else "functionResponse": response}
        case "langchain":
            return _langchain_reply({"name": name, "tool_call_id": step.id or "", "content": message}, place, source)
        case "mcp":
            request = fields_of(field_at(source, place.path))
            result = {"content": [{"type": "text", "text": message}], "isError": True}
            return {"jsonrpc": "2.0", "id": request.get("id"), "result": result} if "jsonrpc" in request else result
        case "chat-function":
            return {"role": "function", "name": name, "content": message}
    return {"role": "tool", **({"tool_call_id": step.id} if step.id else {"name": name}), "content": message}


def _langchain_reply(fields: dict[str, str], place: Place, source: Any) -> Any:
    message = field_at(source, place.message if place.host else place.path[:-2])
    if any(base.__module__.startswith("langchain_core") for base in type(message).__mro__):
        return importlib.import_module("langchain_core.messages").ToolMessage(**fields, status="error")
    return {"type": "tool", **fields, "status": "error"}
