"""A repair's note in `structuredContent`, since many hosts show their model that in place of the content.

A client refuses a result that breaks the tool's `outputSchema`, when the tool has already run. So a closed schema is
listed with room for the note, and the note goes only where the schema that the host holds accepts it.
"""

from contextlib import suppress

import jsonschema_rs

from refraction.model.values import Json
from refraction.serving.mcp import raw_json
from refraction.serving.mcp.messages import Message, as_object

NOTE_KEY = "refraction_note"

_NOTE_SCHEMA = {"type": "string"}
_ON_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")


def needs_room(schema: Json) -> bool:
    """Whether an output schema restricts the keys that it does not declare."""
    schema = as_object(schema)
    declared = schema.get("properties", {})
    is_closed = any(schema.get(key, True) not in (True, {}) for key in _ON_OTHER_KEYS)
    return is_closed and isinstance(declared, dict) and NOTE_KEY not in declared


def with_room(schema: Json) -> Json:
    if not needs_room(schema):
        return schema
    return schema | {"properties": schema.get("properties", {}) | {NOTE_KEY: _NOTE_SCHEMA}}


def page_with_room(page: Message, entries: list[Json]) -> bytes:
    """A `tools/list` response that has these entries, with room in each output schema that needs it."""
    closed = [needs_room(as_object(entry).get("outputSchema")) for entry in entries]
    if not any(closed):
        return page.raw
    written = raw_json.items(raw_json.member(raw_json.member(page.raw, "result") or b"{}", "tools") or b"[]")
    path, room = ("outputSchema", "properties", NOTE_KEY), raw_json.dump(_NOTE_SCHEMA)
    tools = [raw_json.with_nested(tool, path, room) if one else tool for tool, one in zip(written, closed, strict=True)]
    return raw_json.with_nested(page.raw, ("result", "tools"), raw_json.array(tools))


def with_structured_note(response: Message, text: str, schema: Json) -> bytes:
    """`schema` is the tool's output schema as the host was given it, or None."""
    content = as_object(response.body.get("result")).get("structuredContent")
    if not isinstance(content, dict) or NOTE_KEY in content or not _accepts(schema, content | {NOTE_KEY: text}):
        return response.raw
    return raw_json.with_nested(response.raw, ("result", "structuredContent", NOTE_KEY), raw_json.dump(text))


def _accepts(schema: Json, content: Json) -> bool:
    """By the schema as it is written, in its own dialect. The catalog's reading of it is more lenient than a client."""
    if schema is None:
        return True
    with suppress(ValueError, RecursionError, jsonschema_rs.ReferencingError):
        return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True).is_valid(content)
    return False
