"""The tool objects of SDKs and frameworks, read by their attributes so that none has to be imported."""

import dataclasses
import inspect
from typing import Any

from refraction.catalog.findings import BadToolError
from refraction.catalog.formats.specs import OUTPUT_KEYS, PARAMETER_KEYS
from refraction.messages.providers import PROVIDERS
from refraction.model.values import Json

_ATTRIBUTES = ("name", "description", "annotations", "method", *sorted(PARAMETER_KEYS), *OUTPUT_KEYS)


def object_spec(entry: Any) -> dict[str, Json] | None:
    """The plain form of a tool or an envelope, or None if this object is neither."""
    if isinstance(entry, type) or inspect.isroutine(entry):
        return None
    try:
        entry = getattr(entry, "tool_def", entry)  # Pydantic AI
        if isinstance(getattr(entry, "name", None), str) and (spec := _named_spec(entry)):
            return _in_namespace(spec, getattr(entry, "qualified_name", None))
        tools = getattr(entry, "tools", None)
        if isinstance(tools, list | dict):
            listed = list(tools.values()) if isinstance(tools, dict) else tools
            holder = {"tools": listed, "nextCursor": getattr(entry, "next_cursor", None)}
            is_namespace = getattr(entry, "type", None) == "namespace"
            return {**holder, "type": "namespace", "name": entry.name} if is_namespace else holder
        plain = _plain(entry)
    except Exception as error:  # these attributes run other people's code
        raise BadToolError(f"reading it raised {type(error).__name__}: {error}") from error
    return plain if isinstance(plain, dict) else None


def _in_namespace(spec: dict[str, Json], qualified: Any) -> dict[str, Json]:
    """The OpenAI Agents SDK shows a tool's namespace only in its `qualified_name`."""
    suffix = f".{spec.get('name')}"
    if isinstance(qualified, str) and qualified.endswith(suffix):
        return {"type": "namespace", "name": qualified.removesuffix(suffix), "tools": [spec]}
    return spec


def _named_spec(entry: Any) -> dict[str, Json] | None:
    for provider in PROVIDERS.values():
        if spec := provider.tool_spec(entry):
            return {**spec, "parameters": _plain(spec["parameters"])}
    # Fields before properties, some of which are deprecated spellings that warn.
    fields = getattr(entry, "__dict__", {})
    if PARAMETER_KEYS.isdisjoint(fields):
        fields = {key: getattr(entry, key, None) for key in _ATTRIBUTES}
    # Every pydantic model has a method called `schema`.
    keys = [key for key in _ATTRIBUTES if fields.get(key) is not None and not inspect.isroutine(fields[key])]
    if not PARAMETER_KEYS.isdisjoint(keys):
        return {"name": entry.name, **{key: _plain(fields[key]) for key in keys}}
    # The OpenAI Agents SDK's hosted tools, such as its web search.
    return {"type": entry.name} if type(entry).__module__ == "agents.tool" else None


def _plain(value: Any) -> Json:
    if isinstance(value, type):
        return value.model_json_schema() if hasattr(value, "model_json_schema") else value
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict) and any(hasattr(item, "model_dump") for item in value.values()):
        return {key: _plain(item) for key, item in value.items()}
    return value
