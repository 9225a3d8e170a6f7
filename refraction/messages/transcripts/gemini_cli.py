"""Gemini CLI's chats, in `~/.gemini/tmp/`. A row holds a message, which is written again whenever it changes."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from refraction.messages.fields import as_object, objects, text_at
from refraction.messages.results import Mark
from refraction.messages.transcripts.entries import Entry, Row, gap, prompt, result
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

_UPDATES = ("$set", "$patch", "$rewindTo")
_MESSAGE_TYPES = ("user", "gemini", "info", "warning", "error")
_WRAPPED = lazy_pattern(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)
_FAILURE = lazy_pattern(r"^Exit Code: -?[1-9]", re.MULTILINE)
_MCP_ERROR = lazy_pattern(r"MCP tool '.*?' reported tool error for function call: .*?\} with response: (?=\[)")
_HOOK_LEAD = "Tool execution blocked: "


def recognises(row: Row) -> bool:
    if "projectHash" in row or (len(row) == 1 and next(iter(row)) in _UPDATES):
        return True
    return row.get("type") in _MESSAGE_TYPES and row.keys() >= {"id", "timestamp", "content"} and "role" not in row


def read(rows: Iterable[Row]) -> list[Entry]:
    latest: dict[str, Row] = {}
    is_subagent = False
    for row in rows:
        is_subagent |= row.get("kind") == "subagent"
        for message in [row] if "id" in row else objects(as_object(row.get("$set", row)).get("messages")):
            if "toolCalls" in message or "toolCalls" not in latest.get(text_at(message, "id"), ()):
                latest[text_at(message, "id")] = message
    messages = [message for message in latest.values() if message.get("type") in ("user", "gemini")]
    entries: list[Entry] = []
    called: set[str] = set()
    ended: set[str] = set()
    for message, following in pairwise([*messages, Row()]):
        time, parts = message.get("timestamp"), _parts(message.get("content"))
        calls = objects(message.get("toolCalls"))
        if message["type"] == "gemini":
            entries += _reply(parts, calls, called, time)
        elif said := [part for part in parts if "functionResponse" not in part]:
            # After a compaction, the summary and the turns that stay are written anew, each reply as a list of parts.
            is_copy = following.get("type") == "gemini" and isinstance(following.get("content"), list)
            is_harness = text_at(said[0], "text").startswith("<session_context>")
            is_relayed = is_copy or is_subagent
            entries.append(gap(said, time) if is_relayed else prompt("system" if is_harness else "user", said, time))
        answers = [(part, call.get("status")) for call in calls for part in _parts(call.get("result"))]
        for part, status in [*answers, *((part, None) for part in parts)]:
            response = as_object(part.get("functionResponse"))
            if response and (call_id := text_at(response, "id")) not in ended:
                ended.add(call_id)
                entries.append(read_result(call_id, response.get("response"), status, time))
    return entries


def _parts(content: Json) -> list[Json]:
    listed = content if isinstance(content, list) else [content]
    return objects([{"text": part} if isinstance(part, str) else part for part in listed if part])


def _reply(parts: list[Json], calls: list[Json], called: set[str], time: Any) -> Iterator[Entry]:
    kept = [part for part in parts if "functionCall" not in part]
    for call in [*calls, *objects([part.get("functionCall") for part in parts])]:
        if (call_id := text_at(call, "id")) not in called:
            called.add(call_id)
            kept.append({"functionCall": {"id": call_id, "name": call.get("name"), "args": call.get("args")}})
    if kept:
        yield Entry({"role": "model", "parts": kept}, time)


def read_result(call_id: str | None, response: Json, status: Json, time: Any) -> Entry:
    fields = as_object(response)
    content = fields.get("error", fields.get("output", response))
    mark: Mark | None = "error" if "error" in fields else None
    if isinstance(content, str):
        content = wrapped[1] if (wrapped := _WRAPPED.fullmatch(content)) else content
        if mark and content.startswith(_HOOK_LEAD):
            content, mark = content.removeprefix(_HOOK_LEAD), "skipped"
        elif status == "cancelled" and "User denied" in content:  # any other may have been stopped while it ran
            mark = "declined"
        elif content.startswith("Output: ") and _FAILURE.search(content):
            mark = "error"
        elif mark and (quoted := _MCP_ERROR.match(content)):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                content = json.loads(content[quoted.end() :])[0]["functionResponse"]["response"]
    return result(call_id, content, mark, time)
