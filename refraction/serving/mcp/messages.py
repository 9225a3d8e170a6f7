"""JSON-RPC messages: reading them beside their bytes, and writing the proxy's refusals and repair notes.

Many hosts show their model `structuredContent` in place of the content, so a note goes there too. A client refuses a
result that breaks the tool's `outputSchema`, although the tool has run. So a closed schema is listed with room for the
note, and the note goes only where the host's copy of the schema accepts it.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import jsonschema_rs

from refraction.messages.fields import as_object
from refraction.model.values import Json
from refraction.serving.mcp import raw_json

RequestId: TypeAlias = str | int | float

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


@dataclass(frozen=True, slots=True)
class Message:
    """One JSON-RPC message, with the bytes that it came as."""

    raw: bytes
    body: dict[str, Json]
    """Empty for what is no JSON object."""
    is_readable: bool = True
    """False if it is too deep, or has a number too long, for Python. Then only `id` and `method` are read."""

    @property
    def id(self) -> RequestId | None:
        return _as_id(self.body.get("id"))

    @property
    def method(self) -> Json:
        return self.body.get("method")

    @property
    def params(self) -> dict[str, Json]:
        return as_object(self.body.get("params"))

    @property
    def meta(self) -> dict[str, Json]:
        return as_object(self.params.get("_meta"))

    @property
    def stateless(self) -> bool:
        """Whether this request is of the generation without a handshake, in which each one names its version."""
        return VERSION_KEY in self.meta

    @property
    def is_call(self) -> bool:
        return bool(self.method == "tools/call")

    @property
    def is_request(self) -> bool:
        return "method" in self.body and self.id is not None

    @property
    def is_response(self) -> bool:
        return "method" not in self.body and "id" in self.body

    @property
    def cancels(self) -> RequestId | None:
        return _as_id(self.params.get("requestId")) if self.method == "notifications/cancelled" else None


class Packet(NamedTuple):
    """A line, a body or an event: one message, or a batch of them."""

    raw: bytes
    messages: list[Message]
    batch: bool = False

    def holding(self, parts: Sequence[bytes]) -> bytes | None:
        """The bytes of this packet with other messages in it, or None for no messages. The same ones give `raw`."""
        if list(parts) == [message.raw for message in self.messages]:
            return self.raw
        if not parts:
            return None
        return raw_json.array(list(parts)) if self.batch else parts[0]


def read_packet(raw: bytes) -> Packet:
    if not raw_json.is_array(raw):
        return Packet(raw, [read_message(raw)])
    try:
        _load(raw)
    except json.JSONDecodeError:
        return Packet(raw, [Message(raw, {})])
    except (ValueError, RecursionError):
        pass  # its other messages may be legible
    try:
        return Packet(raw, [read_message(item) for item in raw_json.items(raw)], batch=True)
    except ValueError:
        return Packet(raw, [Message(raw, {})])


def read_message(raw: bytes) -> Message:
    try:
        return Message(raw, as_object(_load(raw)))
    except json.JSONDecodeError:
        return Message(raw, {})
    except (ValueError, RecursionError):
        pass
    try:
        parts = {key: raw_json.member(raw, key) for key in ("id", "method")}
        return Message(raw, {key: _load(part) for key, part in parts.items() if part}, is_readable=False)
    except (ValueError, RecursionError):
        return Message(raw, {})


def reply(request: Message, **outcome: Json) -> bytes:
    """Write a response with a `result` or an `error`, under the id exactly as the request spelt it."""
    response = raw_json.dump({"jsonrpc": "2.0", "id": None, **outcome})
    return raw_json.with_member(response, "id", raw_json.member(request.raw, "id") or b"null")


def error_reply(request: Message, text: str, code: int = INTERNAL_ERROR) -> bytes:
    return reply(request, error={"code": code, "message": text})


def refusal(call: Message, text: str, meta: dict[str, Json]) -> bytes:
    """The answer to a call that is not run, in a form that a host shows to its model."""
    if call.params.get("task") is not None:  # this host waits for a task, and could not read a tool's result
        return error_reply(call, text, INVALID_PARAMS)
    result = {"content": [{"type": "text", "text": text}], "isError": True, "_meta": meta}
    return reply(call, result=result | {"resultType": "complete"} if call.stateless or not call.is_readable else result)


def with_note(response: Message, text: str, meta: dict[str, Json]) -> bytes:
    """The server's response with a note added after its own content."""
    raw, result = response.raw, response.body.get("result")
    if isinstance(complaint := as_object(response.body.get("error")).get("message"), str):
        return raw_json.with_nested(raw, ("error", "message"), raw_json.dump(f"{complaint}\n{text}"))
    if not isinstance(result, dict):
        return raw
    has_blocks = isinstance(result.get("content"), list)

    def with_block(blocks: bytes) -> bytes:
        return raw_json.appended(blocks if has_blocks else b"[]", raw_json.dump({"type": "text", "text": text}))

    def with_entries(entries: bytes) -> bytes:
        if not isinstance(result["_meta"], dict):
            return raw_json.dump(meta)
        for key, value in meta.items():
            entries = raw_json.with_member(entries, key, raw_json.dump(value))
        return entries

    def noted(written: bytes) -> bytes:
        if has_blocks or "structuredContent" in result:  # a task or a request for input has neither
            written = raw_json.edited(written, "content", with_block)
        if "_meta" not in result:
            return raw_json.appended(written, b'"_meta":' + raw_json.dump(meta))
        return raw_json.edited(written, "_meta", with_entries)

    return raw_json.edited(raw, "result", noted)


def with_call(call: Message, name: str, arguments: dict[str, Json]) -> bytes:
    """The request with another name and other arguments."""

    def repaired(params: bytes) -> bytes:
        if raw_json.dump(arguments) != raw_json.dump(call.params.get("arguments", {})):
            params = raw_json.edited(params, "arguments", partial(raw_json.dump_as_spelt, arguments))
        if name != call.params.get("name"):
            params = raw_json.with_member(params, "name", raw_json.dump(name))
        return params

    return raw_json.edited(call.raw, "params", repaired)


def _as_id(value: Json) -> RequestId | None:
    return value if type(value) in (int, str, float) else None


def _load(raw: bytes) -> Json:
    # Servers read a byte that is not UTF-8 as a replacement character and go on, so such a call is still checked.
    return json.loads(raw.decode(errors="replace").removeprefix("\ufeff"))


NOTE_KEY = "refraction_note"

_NOTE_SCHEMA = {"type": "string"}
_EXTRA_KEY_KEYWORDS = ("additionalProperties", "unevaluatedProperties")


def needs_room(schema: Json) -> bool:
    """Whether an output schema restricts the keys that it does not declare."""
    schema = as_object(schema)
    declared = schema.get("properties", {})
    is_closed = any(schema.get(key, True) not in (True, {}) for key in _EXTRA_KEY_KEYWORDS)
    return is_closed and isinstance(declared, dict) and NOTE_KEY not in declared


def with_room(schema: Json) -> Json:
    """The output schema with the note's key declared, if it needs that."""
    if not needs_room(schema):
        return schema
    return schema | {"properties": schema.get("properties", {}) | {NOTE_KEY: _NOTE_SCHEMA}}


def page_with_room(page: Message, entries: list[Json]) -> bytes:
    """A `tools/list` response in which each closed output schema has room for a note."""
    closed = [needs_room(as_object(entry).get("outputSchema")) for entry in entries]
    if not any(closed):
        return page.raw
    written = raw_json.items(raw_json.member(raw_json.member(page.raw, "result") or b"{}", "tools") or b"[]")
    path, room = ("outputSchema", "properties", NOTE_KEY), raw_json.dump(_NOTE_SCHEMA)
    tools = [raw_json.with_nested(tool, path, room) if one else tool for tool, one in zip(written, closed, strict=True)]
    return raw_json.with_nested(page.raw, ("result", "tools"), raw_json.array(tools))


def with_structured_note(response: Message, text: str, schema: Json) -> bytes:
    """Add the note to `structuredContent` if `schema`, the host's copy of the output schema, allows it."""
    content = as_object(response.body.get("result")).get("structuredContent")
    if not isinstance(content, dict) or NOTE_KEY in content or not _accepts(schema, content | {NOTE_KEY: text}):
        return response.raw
    return raw_json.with_nested(response.raw, ("result", "structuredContent", NOTE_KEY), raw_json.dump(text))


def _accepts(schema: Json, content: Json) -> bool:
    """Validate by the schema as it is written, in its own dialect. The catalog is more lenient than a client."""
    if schema is None:
        return True
    with suppress(ValueError, RecursionError, jsonschema_rs.ReferencingError):
        return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True).is_valid(content)
    return False
