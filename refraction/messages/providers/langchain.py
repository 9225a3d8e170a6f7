"""LangChain's messages and tools, as objects or as dicts."""

import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from refraction.messages import parts
from refraction.messages.events import Event, Form, ToolCall
from refraction.messages.fields import Fields, field_at, fields_of, items_of, text_at, with_field
from refraction.messages.parts import Part, PartReader
from refraction.messages.provider import Blocked, KeyKind, Provider, extended
from refraction.model.values import Json, Path, grouped

_FUNCTION_MESSAGE_KEYS = frozenset({"type", "name", "content", "id", "additional_kwargs", "response_metadata"})
_CHUNKS = {f"{kind.title()}MessageChunk": kind for kind in ("human", "system", "tool", "function")}
_BY_CLASS = {
    f"{name}Message{ending}": name.lower() for name in ("Human", "AI", "System", "Tool") for ending in ("", "Chunk")
}


class LangChain(Provider):
    name = "langchain"
    roles = {"ai": "model", "aimessagechunk": "model", "human": "user"}
    keys = {"tool_calls": KeyKind.CALLS, "invalid_tool_calls": KeyKind.CALLS, "response_metadata": KeyKind.METADATA}
    argument_key = "args"
    takes_object = answers_by_id = True

    def typed_parts(self) -> Mapping[str, PartReader]:
        return dict.fromkeys(("tool_call", "invalid_tool_call"), self._call)

    def _call(self, part: Part) -> list[Event]:
        call = parts.call_in(part, parts.find_form(part.fields, self.name, self.argument_key))
        return [call._replace(taken_from="invalid_tool_calls") if part.kind == "invalid_tool_call" else call]

    def recognises(self, message: Fields, speaker: str) -> bool:
        return "invalid_tool_calls" in message or "response_metadata" in message or speaker == "ai"

    def speaker(self, message: Fields) -> str:
        """Read a message's type as its role. A workflow's node may be of the type `tool`, and a call of `function`."""
        kind = text_at(message, "type")
        kind = _CHUNKS.get(kind, kind)
        if kind == "function":
            return kind if "content" in message and message.keys() <= _FUNCTION_MESSAGE_KEYS else ""
        is_told = kind in ("human", "user", "system", "developer", "tool") and "content" in message
        return kind if is_told or kind in ("ai", "AIMessageChunk") else ""

    def unwrap(self, message: Fields) -> Fields | None:
        """Take a serialised message out of its envelope."""
        inner = (message.get("data") or message.get("kwargs")) if "type" in message else None
        if not isinstance(inner, dict) or "name" in message or "role" in message:
            return None
        classes = items_of(message.get("id"))  # in JavaScript, only the class tells the role
        return {"type": _BY_CLASS.get(str(classes[-1]) if classes else "", message["type"]), **inner}

    def bare_call(self, part: Part, form: Form) -> ToolCall | None:
        if form.provider != "plain" or form.arguments != ("args",) or "id" not in part.fields:
            return None
        if isinstance(part.node, BaseModel):  # its own calls are dicts, and Gemini's objects have the same fields
            return None
        # Outside a message, the steps of a plan have this form too.
        return parts.call_in(part, form._replace(provider=self.name))._replace(is_parallel=len(part.at.path) > 1)

    def amend(self, message: Fields, events: list[Event]) -> list[Event]:
        """Attach each call's original text. LangChain completes cut-off arguments and drops repeated keys."""
        chunks, sent = message.get("tool_call_chunks"), field_at(message, ("additional_kwargs", "tool_calls"))
        kept = [(text_at(chunk, "id"), text_at(chunk, "args")) for chunk in items_of(chunks)]
        kept += ((text_at(call, "id"), text_at(call, "function", "arguments")) for call in items_of(sent))
        texts = grouped((call_id, text) for call_id, text in kept if call_id and text.strip())
        return [
            event._replace(raw_arguments=tuple(texts[event.id]))
            if type(event) is ToolCall and isinstance(event.id, str) and event.id in texts
            else event
            for event in events
        ]

    def tool_spec(self, tool: Any) -> Json:
        """Return the schema that the model is shown. The tool's other schemas include injected arguments."""
        if not hasattr(tool, "tool_call_schema"):
            return None
        takes_text = type(tool).__name__ == "Tool" and not tool.args_schema
        parameters = {"__arg1": {"type": "string", "required": True}} if takes_text else tool.tool_call_schema
        if opening := opening_keywords(tool):
            model = tool.tool_call_schema
            parameters = (
                model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()
            ) | opening
        return {"name": tool.name, "description": tool.description, "parameters": parameters}

    def new_call(self, call_id: str | None, name: str, arguments: Json) -> Json:
        return {"name": name, "args": arguments, "id": call_id, "type": "tool_call"}

    def add_calls(self, native: Any, message: Path, text: Path, calls: list[Json]) -> Any:
        return extended(native, (*message, "tool_calls"), calls)

    def holds_object(self, node: Any) -> bool:
        return text_at(node, "type") != "tool_call_chunk"

    def is_set_aside(self, node: Any) -> bool:
        return "error" in fields_of(node) or text_at(node, "type") == "invalid_tool_call"

    def settled(self, message: Any) -> tuple[Any, Iterable[Path]]:
        """Move mended calls into `tool_calls`, the only list that LangChain runs. It sends the copies to the model."""
        if invalid := items_of(fields_of(message).get("invalid_tool_calls")):
            calls = [*items_of(fields_of(message).get("tool_calls")), *invalid]
            message = with_field(with_field(message, ("tool_calls",), calls), ("invalid_tool_calls",), [])
        return message, (("additional_kwargs", "tool_calls"), ("content",), ("tool_call_chunks",))

    def error_reply(self, call: Blocked) -> Any:
        fields = {"name": call.name, "tool_call_id": call.id or "", "content": call.error, "status": "error"}
        if any(
            base.__module__.startswith("langchain_core") for base in type(field_at(call.source, call.message)).__mro__
        ):
            return importlib.import_module("langchain_core.messages").ToolMessage(**fields)
        return {"type": "tool", **fields}


LANGCHAIN = LangChain()


def opening_keywords(tool: Any) -> dict[str, Json]:
    """Return the keywords for `extra="allow"`, which LangChain leaves out of the schema that the model sees.

    The model may not give injected arguments. A tool with no field is passed nothing, so it gets no keywords.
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
    """Return the field names of a model of Pydantic 1 or 2."""
    return {*(model.model_fields if hasattr(model, "model_fields") else getattr(model, "__fields__", ()))}
