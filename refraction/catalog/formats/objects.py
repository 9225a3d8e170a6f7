"""The tool objects of SDKs and frameworks, read by their attributes so that none has to be imported."""

import dataclasses
from typing import Any

from refraction.catalog.findings import BadToolError
from refraction.catalog.formats.specs import OUTPUT_KEYS, PARAMETER_KEYS
from refraction.model.values import Json


def object_spec(entry: Any) -> dict[str, Json] | None:
    """The plain form of a tool or an envelope, or None if this object is neither."""
    if isinstance(entry, type):
        return None
    try:
        if isinstance(getattr(entry, "name", None), str) and (spec := _attributes(entry)):
            return spec
        if isinstance(getattr(entry, "tools", None), list):
            return {"tools": entry.tools, "nextCursor": getattr(entry, "next_cursor", None)}
        plain = _plain(entry)
    except Exception as error:  # these attributes run other people's code
        raise BadToolError(f"reading it raised {type(error).__name__}: {error}") from error
    return plain if isinstance(plain, dict) else None


def _attributes(entry: Any) -> dict[str, Json] | None:
    if hasattr(entry, "tool_call_schema"):
        # LangChain's other schemas include the arguments that the host injects.
        return {"name": entry.name, "description": entry.description, "parameters": _plain(entry.tool_call_schema)}
    if not any(hasattr(entry, key) for key in PARAMETER_KEYS):
        return None
    keys = ("name", "description", "annotations", "method", *PARAMETER_KEYS, *OUTPUT_KEYS)
    return {key: _plain(value) for key in keys if (value := getattr(entry, key, None)) is not None}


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
