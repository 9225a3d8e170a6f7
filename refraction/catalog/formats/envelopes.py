"""The objects that hold tools: a provider's wrapper, a request, a reply to `tools/list`, a table by name."""

import re
from collections.abc import Mapping

from refraction.catalog.formats.specs import PARAMETER_KEYS
from refraction.catalog.normalise.keywords import read_prose
from refraction.messages.providers import spec_keys
from refraction.model.values import Json

_CONTENT_KEYS, _FREE_TEXT_KEYS = spec_keys("holders"), spec_keys("free_text_holders")
_PROVIDER_SWITCH = "(?i)" + "|".join(spec_keys("switches"))
_DESCRIBED_SWITCH = re.compile(r"tool_search|\w+_toolset(_\d+)?")
"""These may have parameters or list tools, yet no call to them comes as a call to a function."""
_SCHEMA_TYPES = ("function", "object", "array", "string", "number", "integer", "boolean")


def contents(entry: Mapping[str, Json]) -> list[Json] | None:
    """What an envelope holds, or None if this is no envelope."""
    if ("name" in entry and not PARAMETER_KEYS.isdisjoint(entry)) or _is_described_switch(entry):
        return None
    if found := [entry[key] for key in _CONTENT_KEYS if _is_content(entry.get(key))]:
        return found
    if "name" in entry and not isinstance(entry["name"], Mapping):
        return None
    if free := [{**entry[key], "type": key} for key in _FREE_TEXT_KEYS if isinstance(entry.get(key), Mapping)]:
        return free
    if isinstance(entry.get("title"), str) and isinstance(entry.get("properties"), Mapping):
        return [{"name": entry["title"], "description": entry.get("description"), "parameters": entry}]
    if entry and PARAMETER_KEYS.isdisjoint(entry) and any(map(_describes_tools, entry.values())):
        return [_under_name(name, value) for name, value in entry.items() if not isinstance(value, str | int | float)]
    return None


def namespace_of(envelope: Mapping[str, Json]) -> str | None:
    name = envelope.get("name") if envelope.get("type") == "namespace" else None
    return read_prose(name) or None


def is_provider_run(entry: Mapping[str, Json]) -> bool:
    """Whether this only switches on something that the provider runs, such as its web search."""
    if _is_described_switch(entry):
        return True
    if "name" in entry or not entry or "description" in entry or not PARAMETER_KEYS.isdisjoint(entry):
        return False
    if isinstance(entry.get("type"), str):
        return entry["type"] not in _SCHEMA_TYPES
    return all(re.fullmatch(_PROVIDER_SWITCH, str(key)) for key in entry if entry[key] is not None)


def _is_described_switch(entry: Mapping[str, Json]) -> bool:
    return (
        "name" not in entry and isinstance(kind := entry.get("type"), str) and bool(_DESCRIBED_SWITCH.fullmatch(kind))
    )


def _is_content(value: Json) -> bool:
    is_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return is_json or isinstance(value, Mapping | list | tuple)


def _describes_tools(value: Json) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, Mapping):
        return callable(first) or isinstance(getattr(first, "name", None), str)
    return not PARAMETER_KEYS.isdisjoint(first) or any(key in first for key in ("tools", "function"))


def _under_name(name: Json, value: Json) -> Json:
    """A table's key is the name of its tool, unless the tool gives its own."""
    if callable(value) and not hasattr(value, "name"):
        return Named(str(name), value)
    return {"name": name, **value} if isinstance(value, Mapping) else value


class Named:
    """A function, with the name that the model knows it by."""

    def __init__(self, name: str, function: Json) -> None:
        self.name = name
        self.function = function
