"""Codex's rollouts, in `~/.codex/sessions/`. A row holds an item of the Responses API, or an event.

Recent models call one tool, `exec`, with a script that calls the others. Only the events show those inner calls.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from refraction.messages.fields import as_object, field_at, items_of, objects, text_at
from refraction.messages.results import Mark
from refraction.messages.transcripts.entries import Entry, Row, gap, lost_turns, prompt, result
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

_SHELLS = {"exec_command": "cmd", "shell_command": "command", "shell": "command"}
"""The tools that a hook knows as `Bash`, each with the parameter that holds the command."""
_HARNESS_TEXTS = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<turn_aborted>")
"""They tell the harness's words from the user's, in rollouts that do not say whose they are."""
_HEADER = lazy_pattern(
    r"(?:(?:Chunk ID|Wall time|Process|Exit code|Original token|Total output|Script)\b.*\n)+Output:\n?"
)
_FAILURE = lazy_pattern(r"^(?:(?:Process exited with code|Exit code:) -?[1-9]|Script failed)", re.MULTILINE)
_HOOK_LEAD = lazy_pattern(r"(?:Script error:\n)?(?:Command|Tool call) blocked by PreToolUse hook: ")
_PATCH_VERBS = {"add": "Add", "delete": "Delete"}


def recognises(row: Row) -> bool:
    kind = row.get("type")
    is_row = isinstance(kind, str) and ("timestamp" in row or kind in ("session_meta", "response_item"))
    return is_row and isinstance(row.get("payload"), dict)


def earlier_part(first: Row) -> tuple[str, int | None]:
    """The thread that a rollout with this first row goes on from, if any, and how many of its bytes come before."""
    about = as_object(first.get("payload"))
    base = as_object(about.get("history_base"))
    size = base.get("end_byte_offset")
    return text_at(base, "thread_id") or text_at(about, "parent_thread_id"), size if type(size) is int else None


def read(rows: Iterable[Row]) -> list[Entry]:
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
            entries += _completed(as_object(item.get("item")), called, ended, time)
        elif kind == "response_item":
            call_id = text_at(item, "call_id")
            if item.get("type") in ("function_call", "custom_tool_call"):
                called.add(call_id)
                ended.discard(call_id)
                entries.append(_call(call_id, *_as_hooks_see(item), time))
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                entries += [] if call_id in ended else [_output(call_id, item.get("output"), time)]
            else:
                entries += _said(item, time, is_subagent=is_subagent)
    return entries


def _said(item: Row, time: Any, *, is_subagent: bool) -> Iterator[Entry]:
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


def _call(call_id: str, name: str, arguments: Json, time: Any) -> Entry:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Entry({"type": "function_call", "call_id": call_id, "name": name, "arguments": text}, time)


def _as_hooks_see(call: Row) -> tuple[str, Json]:
    """The name and the arguments."""
    name, namespace, arguments = text_at(call, "name"), text_at(call, "namespace"), call.get("arguments")
    if call["type"] == "custom_tool_call":
        return name, {"command" if name == "apply_patch" else "input": call.get("input")}
    if namespace not in ("", "functions"):
        return (f"{namespace.removesuffix('__')}__" if namespace.startswith("mcp__") else namespace) + name, arguments
    if name in _SHELLS:
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            return "Bash", {"command": _command_line(json.loads(text_at(call, "arguments"))[_SHELLS[name]])}
    return name, arguments


def _command_line(command: Json) -> str:
    if isinstance(command, str):
        return command
    words = [*map(str, items_of(command))]
    return words[-1] if len(words) > 2 and words[-2] in ("-lc", "-c", "-Command", "/c") else " ".join(words)


def _output(call_id: str, output: Json, time: Any) -> Entry:
    """Without the lines that Codex puts before it, which say how the call went."""
    blocks = [{"type": "input_text", "text": output}] if isinstance(output, str) else objects(output)
    text = text_at(blocks[0], "text") if blocks else ""
    last = text_at(blocks[-1], "text") if text.startswith("Script failed") else text
    if lead := _HOOK_LEAD.match(last):  # the calls that a script has made until then have entries of their own
        return result(call_id, last[lead.end() :], "skipped", time)
    mark: Mark | None = None
    if lead := _HEADER.match(text):
        if "Process running" in lead[0]:
            mark = "running"
        elif _FAILURE.search(lead[0]):
            return result(call_id, output, "error", time)
        rest = text[lead.end() :]
        output = [*([{"type": "input_text", "text": rest}] if rest else ()), *blocks[1:]] if blocks[1:] else rest
    return result(call_id, output, mark, time)


def _completed(item: Row, called: set[str], ended: set[str], time: Any) -> Iterator[Entry]:
    """The result that an event gives, after its call if that was made by a script."""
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
        yield _call(call_id, name, arguments, time)
    ended.add(call_id)
    mark: Mark = "no_error" if status == "completed" else "declined" if status == "declined" else "error"
    yield result(call_id, content, mark, time)


def _patch(changes: Row) -> str:
    """An event has the changes of a patch and not its text, so this is only much like what the script sent."""
    lines = ["*** Begin Patch"]
    for path, change in changes.items():
        kind = text_at(change, "type")
        lines.append(f"*** {_PATCH_VERBS.get(kind, 'Update')} File: {path}")
        if moved := text_at(change, "move_path"):
            lines.append(f"*** Move to: {moved}")
        added = (f"+{line}" for line in text_at(change, "content").splitlines())
        lines += added if kind == "add" else text_at(change, "unified_diff").splitlines()
    return "\n".join([*lines, "*** End Patch"])
