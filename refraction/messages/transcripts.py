"""Reads the transcripts of coding agents as messages that `read_conversation` takes.

A transcript is a file of JSON lines, called rows here. The messages tell all that has happened, in order, which is more
than the model still sees: the calls of rewound or compacted turns stay, because they have run. Calls are named as the
agent's hook names them, so that one policy serves both.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json

from refraction.messages.events import Mark
from refraction.messages.fields import as_object, field_at, items_of, objects, text_at
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

Row: TypeAlias = dict[str, Any]
_SESSIONLESS_TYPES = ("summary", "file-history-snapshot", "file-history-delta")
"""The types of the rows that name no session."""
_DATA_ATTACHMENTS = ("file", "edited_text_file", "mcp_resource", "diagnostics", "queued_command", "task_status")
"""The attachments that show the model data. The others instruct it."""
_COMMAND_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<bash-stdout>", "<task-notification>")
_CLAUDE_BLOCKED = lazy_pattern(r"PreToolUse:\S+ hook error: (?:\[.*?\]: )?")
_CODEX_SHELLS = {"exec_command": "cmd", "shell_command": "command", "shell": "command"}
"""The tools that a hook knows as `Bash`, each with the parameter that holds the command."""
_HARNESS_TEXTS = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<turn_aborted>")
"""The openings that tell Codex's own text from the user's, in rollouts that do not say whose it is."""
_CODEX_HEADER = lazy_pattern(
    r"(?:(?:Chunk ID|Wall time|Process|Exit code|Original token|Total output|Script)\b.*\n)+Output:\n?"
)
_CODEX_FAILURE = lazy_pattern(r"^(?:(?:Process exited with code|Exit code:) -?[1-9]|Script failed)", re.MULTILINE)
_CODEX_BLOCKED = lazy_pattern(r"(?:Script error:\n)?(?:Command|Tool call) blocked by PreToolUse hook: ")
_PATCH_VERBS = {"add": "Add", "delete": "Delete"}
_GEMINI_UPDATES = ("$set", "$patch", "$rewindTo")
_GEMINI_TYPES = ("user", "gemini", "info", "warning", "error")
_WRAPPED = lazy_pattern(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)
_GEMINI_FAILURE = lazy_pattern(r"^Exit Code: -?[1-9]", re.MULTILINE)
_MCP_ERROR = lazy_pattern(r"MCP tool '.*?' reported tool error for function call: .*?\} with response: (?=\[)")
_GEMINI_BLOCKED = "Tool execution blocked: "


class Entry(NamedTuple):
    """A message of a transcript, and when it was written."""

    message: dict[str, Json]
    timestamp: Any
    """The time as the row gives it."""

    @property
    def time(self) -> datetime | None:
        try:
            time = datetime.fromisoformat(self.timestamp)
        except (TypeError, ValueError):
            return None
        return time if time.tzinfo else time.replace(tzinfo=UTC)


def prompt(role: str, content: Json, timestamp: Any) -> Entry:
    return Entry({"role": role, "content": content}, timestamp)


def result(call_id: Json, content: Json, mark: Mark | None, timestamp: Any) -> Entry:
    return Entry({"role": "tool", "tool_call_id": call_id, "content": content, "status": mark}, timestamp)


def gap(content: Json, timestamp: Any) -> Entry:
    """Make an entry for text that comes from neither the user, the instructions nor a tool, such as a summary."""
    return prompt("user", [{"type": "relayed", "content": content}], timestamp)


def lost_turns(timestamp: Any) -> Entry:
    """Make an entry for turns that the transcript lacks, which may have had calls."""
    return Entry({"type": "compaction"}, timestamp)


def agent_of(row: Any) -> str | None:
    """Name the agent that writes such a row, or return None. Some bookkeeping rows cannot be told apart."""
    if isinstance(row, dict):
        return next((name for name, (recognises, _) in _FORMATS.items() if recognises(row)), None)
    return None


def parse_rows(lines: Iterable[bytes]) -> list[Row | None]:
    """Parse a file's lines, with None for a damaged one. A last line that is still being written is left out."""
    rows: list[Row | None] = []
    for line in lines:
        if (row := _parsed(line)) is not None or (line.endswith(b"\n") and not line.isspace()):
            rows.append(row)
    return rows


def read_transcript(rows: Sequence[Row | None], subagent: str = "") -> list[Entry]:
    """Read a transcript's messages. With `subagent`, read only the rows for which `subagent_of` gives that id."""
    if (agent := next(filter(None, map(agent_of, rows)), None)) is None:
        return [lost_turns(None)] if rows else []
    _, read = _FORMATS[agent]
    entries = read(row for row in rows if row and subagent_of(row) == subagent)
    return [lost_turns(None), *entries] if None in rows else entries


def _parsed(line: bytes) -> Row | None:
    try:
        row = from_json(line)
    except ValueError:
        try:  # slower, but it takes the half of a character that is left where an agent has cut a text
            row = json.loads(line.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            return None
    return row if isinstance(row, dict) else None


def subagent_of(row: Row) -> str:
    """Return the id of the subagent that wrote this row, or "". Only Claude Code mixes conversations in a file."""
    return text_at(row, "agentId") or "subagent" if row.get("isSidechain") else ""


# Claude Code, in `~/.claude/projects/`. A row holds one block of an Anthropic message.


def _is_claude_code(row: Row) -> bool:
    kind = row.get("type")
    if "sessionId" in row:
        return isinstance(kind, str)
    if kind in ("user", "assistant") and text_at(row, "message", "role") == kind:
        return True
    return ("parentUuid" in row and "uuid" in row) or (
        kind in _SESSIONLESS_TYPES and ("leafUuid" in row or "messageId" in row)
    )


def _read_claude_code(rows: Iterable[Row]) -> list[Entry]:
    entries: list[Entry] = []
    seen: set[str] = set()
    reply: Row = {}
    waiting: set[str] = set()  # the calls of that reply which have no result yet
    for row in rows:
        kind, uuid, time = row.get("type"), text_at(row, "uuid"), row.get("timestamp")
        if uuid in seen:  # rows that outlast a compaction may be written again
            continue
        message = as_object(row.get("message"))
        if kind == "assistant" and not row.get("isApiErrorMessage"):
            blocks = _blocks(message)
            is_open = waiting or (entries and entries[-1].message is reply)
            if is_open and message.get("id") == reply["id"]:
                reply["content"] += blocks
            else:
                reply, waiting = {"role": "assistant", "id": message.get("id"), "content": blocks}, set()
                entries.append(Entry(reply, time))
            reply["stop_reason"] = message.get("stop_reason")
            waiting.update(text_at(block, "id") for block in blocks if block.get("type") == "tool_use")
        elif kind == "user":
            blocks = _blocks(message)
            waiting.difference_update(text_at(block, "tool_use_id") for block in blocks)
            entries += _from_user(row, blocks)
        elif kind == "attachment":
            entries += _from_attachment(row)
        elif row.get("subtype") == "compact_boundary" and text_at(row, "logicalParentUuid") not in seen:
            entries.append(lost_turns(time))
        if uuid:
            seen.add(uuid)
    return entries


def _blocks(message: Row) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _from_user(row: Row, blocks: list[Json]) -> Iterator[Entry]:
    """Read a row of the type `user`. It may also hold results, a summary, or the words of another agent."""
    time = row.get("timestamp")
    yield from (_claude_result(row, block) for block in blocks if block.get("type") == "tool_result")
    if said := [block for block in blocks if block.get("type") != "tool_result"]:
        is_relayed = row.get("isCompactSummary") or row.get("isSidechain") or not _is_human(row)
        if is_relayed or text_at(said[0], "text").startswith(_COMMAND_OUTPUT):
            yield gap(said, time)
        else:
            yield prompt("system" if row.get("isMeta") else "user", said, time)


def _claude_result(row: Row, block: Row) -> Entry:
    content, flag, denial = block.get("content"), block.get("is_error"), row.get("toolDenialKind")
    mark: Mark | None = "error" if flag else "no_error" if flag is False else None
    if flag and isinstance(content, str) and (lead := _CLAUDE_BLOCKED.match(content)):
        content, mark = content[lead.end() :], "skipped"
    elif flag and denial in ("user-rejected", "permission-rule"):
        mark = "declined" if denial == "user-rejected" else "skipped"
    elif flag and isinstance(content, str):
        own = text_at(row, "toolUseResult").removeprefix("Error: ")  # without the advice that the harness adds
        content = own if own and content.startswith(own) else content
    return result(block.get("tool_use_id"), content, mark, row.get("timestamp"))


def _from_attachment(row: Row) -> Iterator[Entry]:
    """Read what the agent adds to a turn, such as a CLAUDE.md, or a message typed while it was working."""
    attachment, time = as_object(row.get("attachment")), row.get("timestamp")
    kind = attachment.get("type")
    is_typed = kind == "queued_command" and attachment.get("commandMode", "prompt") == "prompt"
    if is_typed and _is_human(attachment) and not row.get("isSidechain"):
        yield prompt("user", _blocks({"content": attachment.get("prompt")}), time)
    elif shown := [block for part in objects(row.get("rendered")) for block in _blocks(part)]:
        yield gap(shown, time) if kind in _DATA_ATTACHMENTS else prompt("system", shown, time)
    elif kind in _DATA_ATTACHMENTS:
        yield gap(attachment, time)


def _is_human(holder: Row) -> bool:
    return text_at(holder, "origin", "kind") in ("", "human")


# Codex, in `~/.codex/sessions/`. A row holds an item of the Responses API, or an event. Recent models call one tool,
# `exec`, with a script that calls the others. Only the events show those inner calls.


def _is_codex(row: Row) -> bool:
    kind = row.get("type")
    is_row = isinstance(kind, str) and ("timestamp" in row or kind in ("session_meta", "response_item"))
    return is_row and isinstance(row.get("payload"), dict)


def codex_parent(first: Row) -> tuple[str, int | None]:
    """Return the thread that a rollout with this first row continues, if any, and how many of its bytes count."""
    about = as_object(first.get("payload"))
    base = as_object(about.get("history_base"))
    size = base.get("end_byte_offset")
    return text_at(base, "thread_id") or text_at(about, "parent_thread_id"), size if type(size) is int else None


def _read_codex(rows: Iterable[Row]) -> list[Entry]:
    entries: list[Entry] = []
    called: set[str] = set()
    ended: set[str] = set()
    own_start: Any = None  # in a subagent's rollout, where the copy of its parent's ends
    is_subagent = False
    for row in rows:
        kind, item, time = row.get("type"), as_object(row.get("payload")), row.get("timestamp")
        if kind == "session_meta":
            if "subagent" in as_object(item.get("source")):
                is_subagent, own_start = True, item.get("subagent_history_start_ordinal")
                entries.append(gap(None, time))
            elif item.get("history_base") and not entries:  # a fork, whose earlier turns are in another file
                entries.append(lost_turns(time))
        elif isinstance(own_start, int) and isinstance(row.get("ordinal"), int) and row["ordinal"] < own_start:
            continue
        elif kind == "compacted":
            entries.append(gap(item.get("message"), time) if entries else lost_turns(time))
        elif kind == "event_msg" and item.get("type") == "item_completed":
            entries += _from_event(as_object(item.get("item")), called, ended, time)
        elif kind == "response_item":
            call_id = text_at(item, "call_id")
            if item.get("type") in ("function_call", "custom_tool_call"):
                called.add(call_id)
                ended.discard(call_id)
                entries.append(_codex_call(call_id, *_as_hooks_see(item), time))
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                entries += [] if call_id in ended else [_codex_result(call_id, item.get("output"), time)]
            else:
                entries += _from_item(item, time, is_subagent=is_subagent)
    return entries


def _from_item(item: Row, time: Any, *, is_subagent: bool) -> Iterator[Entry]:
    kind, role, content = item.get("type"), item.get("role"), objects(item.get("content"))
    if kind == "agent_message":
        yield gap(content, time)
    elif kind == "message" and role != "assistant":
        kinds = items_of(field_at(item, ("internal_chat_message_metadata_passthrough", "content_item_kinds")))
        is_harness = all(text_at(block, "text").startswith(_HARNESS_TEXTS) for block in content)
        if role != "user" or is_harness or (kinds and not any(str(one).startswith("user.") for one in kinds)):
            yield prompt("system", content, time)
        else:
            yield gap(content, time) if is_subagent else prompt("user", content, time)
    elif kind in ("message", "reasoning", "web_search_call"):
        yield Entry(item, time)


def _codex_call(call_id: str, name: str, arguments: Json, time: Any) -> Entry:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Entry({"type": "function_call", "call_id": call_id, "name": name, "arguments": text}, time)


def _as_hooks_see(call: Row) -> tuple[str, Json]:
    """Return the name and the arguments under which a hook is given this call."""
    name, namespace, arguments = text_at(call, "name"), text_at(call, "namespace"), call.get("arguments")
    if call["type"] == "custom_tool_call":
        return name, {"command" if name == "apply_patch" else "input": call.get("input")}
    if namespace not in ("", "functions"):
        return (f"{namespace.removesuffix('__')}__" if namespace.startswith("mcp__") else namespace) + name, arguments
    if name in _CODEX_SHELLS:
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            return "Bash", {"command": _command_line(json.loads(text_at(call, "arguments"))[_CODEX_SHELLS[name]])}
    return name, arguments


def _command_line(command: Json) -> str:
    if isinstance(command, str):
        return command
    words = [*map(str, items_of(command))]
    return words[-1] if len(words) > 2 and words[-2] in ("-lc", "-c", "-Command", "/c") else " ".join(words)


def _codex_result(call_id: str, output: Json, time: Any) -> Entry:
    """Read a call's output. The lines that Codex puts before it give the status, and are left out."""
    blocks = [{"type": "input_text", "text": output}] if isinstance(output, str) else objects(output)
    text = text_at(blocks[0], "text") if blocks else ""
    last = text_at(blocks[-1], "text") if text.startswith("Script failed") else text
    if lead := _CODEX_BLOCKED.match(last):  # the calls that a script has made until then have entries of their own
        return result(call_id, last[lead.end() :], "skipped", time)
    mark: Mark | None = None
    if lead := _CODEX_HEADER.match(text):
        if "Process running" in lead[0]:
            mark = "running"
        elif _CODEX_FAILURE.search(lead[0]):
            return result(call_id, output, "error", time)
        rest = text[lead.end() :]
        output = [*([{"type": "input_text", "text": rest}] if rest else ()), *blocks[1:]] if blocks[1:] else rest
    return result(call_id, output, mark, time)


def _from_event(item: Row, called: set[str], ended: set[str], time: Any) -> Iterator[Entry]:
    """Read the result that an event gives, and the call too if a script made it."""
    kind, call_id, status = item.get("type"), text_at(item, "id"), item.get("status")
    content: Json
    if kind == "CommandExecution":
        name, arguments = "Bash", {"command": _command_line(item.get("command"))}
        content = text_at(item, "aggregated_output")
        content = f"Exit code {item['exit_code']}\n{content}" if item.get("exit_code") else content
    elif kind == "FileChange":
        name, arguments = "apply_patch", {"command": _patch(as_object(item.get("changes")))}
        content = text_at(item, "stdout") + text_at(item, "stderr")
    elif kind == "McpToolCall":
        name = re.sub(r"\W", "_", f"mcp__{item.get('server')}__{item.get('tool')}", flags=re.ASCII)
        arguments = as_object(item.get("arguments"))
        content = item.get("result") or text_at(item, "error", "message")
    else:
        return
    if call_id not in called:
        yield _codex_call(call_id, name, arguments, time)
    ended.add(call_id)
    mark: Mark = "no_error" if status == "completed" else "declined" if status == "declined" else "error"
    yield result(call_id, content, mark, time)


def _patch(changes: Row) -> str:
    """Rebuild a patch from an event's changes. The event lacks the text, so this only resembles what was sent."""
    lines = ["*** Begin Patch"]
    for path, change in changes.items():
        kind = text_at(change, "type")
        lines.append(f"*** {_PATCH_VERBS.get(kind, 'Update')} File: {path}")
        if moved := text_at(change, "move_path"):
            lines.append(f"*** Move to: {moved}")
        added = (f"+{line}" for line in text_at(change, "content").splitlines())
        lines += added if kind == "add" else text_at(change, "unified_diff").splitlines()
    return "\n".join([*lines, "*** End Patch"])


# Gemini CLI, in `~/.gemini/tmp/`. A row holds a message, which is written again whenever it changes.


def _is_gemini_cli(row: Row) -> bool:
    if "projectHash" in row or (len(row) == 1 and next(iter(row)) in _GEMINI_UPDATES):
        return True
    return row.get("type") in _GEMINI_TYPES and row.keys() >= {"id", "timestamp", "content"} and "role" not in row


def _read_gemini_cli(rows: Iterable[Row]) -> list[Entry]:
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
            entries += _gemini_reply(parts, calls, called, time)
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
                entries.append(gemini_result(call_id, response.get("response"), status, time))
    return entries


def _parts(content: Json) -> list[Json]:
    listed = content if isinstance(content, list) else [content]
    return objects([{"text": part} if isinstance(part, str) else part for part in listed if part])


def _gemini_reply(parts: list[Json], calls: list[Json], called: set[str], time: Any) -> Iterator[Entry]:
    kept = [part for part in parts if "functionCall" not in part]
    for call in [*calls, *objects([part.get("functionCall") for part in parts])]:
        if (call_id := text_at(call, "id")) not in called:
            called.add(call_id)
            kept.append({"functionCall": {"id": call_id, "name": call.get("name"), "args": call.get("args")}})
    if kept:
        yield Entry({"role": "model", "parts": kept}, time)


def gemini_result(call_id: str | None, response: Json, status: Json, time: Any) -> Entry:
    """Read a function response of Gemini CLI, without the wrappers that it puts around the output."""
    fields = as_object(response)
    content = fields.get("error", fields.get("output", response))
    mark: Mark | None = "error" if "error" in fields else None
    if isinstance(content, str):
        content = wrapped[1] if (wrapped := _WRAPPED.fullmatch(content)) else content
        if mark and content.startswith(_GEMINI_BLOCKED):
            content, mark = content.removeprefix(_GEMINI_BLOCKED), "skipped"
        elif status == "cancelled" and "User denied" in content:  # any other may have been stopped while it ran
            mark = "declined"
        elif content.startswith("Output: ") and _GEMINI_FAILURE.search(content):
            mark = "error"
        elif mark and (quoted := _MCP_ERROR.match(content)):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                content = json.loads(content[quoted.end() :])[0]["functionResponse"]["response"]
    return result(call_id, content, mark, time)


_FORMATS = {
    "codex": (_is_codex, _read_codex),
    "gemini-cli": (_is_gemini_cli, _read_gemini_cli),
    "claude-code": (_is_claude_code, _read_claude_code),
}
"""For each agent, the function that recognises its rows and the one that reads them."""
