"""LangChain's messages and tools, as objects or as dicts."""

import importlib
from typing import Any

from refraction.model.values import Json
from refraction.providers.fields import field_at, fields_of, with_field
from refraction.providers.provider import Blocked, Provider


def _object_spec(tool: Any) -> Json:
    """What the model is shown. The tool's other schemas include the arguments that the host injects."""
    if not hasattr(tool, "tool_call_schema"):
        return None
    takes_text = type(tool).__name__ == "Tool" and not tool.args_schema
    parameters = {"__arg1": {"type": "string", "required": True}} if takes_text else tool.tool_call_schema
    if opening := opening_keywords(tool):
        model = tool.tool_call_schema
        parameters = (model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()) | opening
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def opening_keywords(tool: Any) -> dict[str, Json]:
    """What the schema that LangChain makes for the model loses of `extra="allow"`.

    The names of injected arguments are not the model's to give. A tool with no field is passed nothing.
    """
    model = getattr(tool, "args_schema", None) if hasattr(tool, "tool_call_schema") else None
    if not isinstance(model, type) or not _field_names(model):
        return {}
    config: Any = getattr(model, "model_config", None) or getattr(model, "__config__", None)
    if (config.get("extra") if isinstance(config, dict) else getattr(config, "extra", None)) != "allow":
        return {}
    injected = {*_field_names(model), *getattr(tool, "_injected_args_keys", ())} - _field_names(tool.tool_call_schema)
    return {"additionalProperties": True} | ({"propertyNames": {"not": {"enum": sorted(injected)}}} if injected else {})


def _field_names(model: Any) -> set[str]:
    """Of a model of either Pydantic."""
    return {*(model.model_fields if hasattr(model, "model_fields") else getattr(model, "__fields__", ()))}


def _settle(message: Any) -> Any:
    """LangChain runs only `tool_calls`."""
    fields = fields_of(message)
    if isinstance(fields.get("invalid_tool_calls"), list | tuple) and fields["invalid_tool_calls"]:
        calls = [*(fields.get("tool_calls") or ()), *fields["invalid_tool_calls"]]
        return with_field(with_field(message, ("tool_calls",), calls), ("invalid_tool_calls",), [])
    return message


def _error_reply(call: Blocked) -> Any:
    fields = {"name": call.name, "tool_call_id": call.id or "", "content": call.error, "status": "error"}
    if any(base.__module__.startswith("langchain_core") for base in type(field_at(call.source, call.message)).__mro__):
        return importlib.import_module("langchain_core.messages").ToolMessage(**fields)
    return {"type": "tool", **fields}


LANGCHAIN = Provider(
    "langchain",
    object_spec=_object_spec,
    recognises=lambda fields, speaker: (
        "invalid_tool_calls" in fields or "response_metadata" in fields or speaker == "ai"
    ),
    call_lists=("tool_calls", "invalid_tool_calls"),
    message_types=("ai", "AIMessageChunk"),
    model_roles=("ai", "AIMessageChunk"),
    user_roles=("human",),
    stop_holders=("response_metadata",),
    call_types=("tool_call",),
    invalid_types=("invalid_tool_call",),
    invalid_keys=("error",),
    chunk_types=("tool_call_chunk",),
    bare_keys=("args",),
    argument_keys=("args",),
    raw_arguments=(
        (("tool_call_chunks",), ("args",)),
        (("additional_kwargs", "tool_calls"), ("function", "arguments")),
    ),
    takes_object=True,
    new_call=lambda id_, name, arguments: {"name": name, "args": arguments, "id": id_, "type": "tool_call"},
    new_calls_at=lambda message, _: (*message, "tool_calls"),
    copies=(("additional_kwargs", "tool_calls"), ("content",), ("tool_call_chunks",)),
    settle=_settle,
    error_reply=_error_reply,
    answers_by_id=True,
)
