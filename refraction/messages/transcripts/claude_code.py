"""Claude Code's transcripts, in `~/.claude/projects/`. A row holds one block of an Anthropic message."""

from collections.abc import Iterable, Iterator

from refraction.messages.fields import as_object, objects, text_at
from refraction.messages.results import Mark
from refraction.messages.transcripts.entries import Entry, Row, gap, lost_turns, prompt, result
from refraction.model.lazy import lazy_pattern
from refraction.model.values import Json

_BOOKKEEPING = ("summary", "file-history-snapshot", "file-history-delta")
"""The types of the rows that name no session."""
_DATA = ("file", "edited_text_file", "mcp_resource", "diagnostics", "queued_command", "task_status")
"""The attachments that show the model data. The others instruct it."""
_COMMAND_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<bash-stdout>", "<task-notification>")
_HOOK_LEAD = lazy_pattern(r"PreToolUse:\S+ hook error: (?:\[.*?\]: )?")


def recognises(row: Row) -> bool:
    kind = row.get("type")
    if "sessionId" in row:
        return isinstance(kind, str)
    if kind in ("user", "assistant") and text_at(row, "message", "role") == kind:
        return True
    return ("parentUuid" in row and "uuid" in row) or (
        kind in _BOOKKEEPING and ("leafUuid" in row or "messageId" in row)
    )


def subagent_of(row: Row) -> str:
    """The id of the subagent whose row this is, or "". The other agents never mix two conversations in a file."""
    return text_at(row, "agentId") or "subagent" if row.get("isSidechain") else ""


def read(rows: Iterable[Row]) -> list[Entry]:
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
            entries += _attached(row)
        elif row.get("subtype") == "compact_boundary" and text_at(row, "logicalParentUuid") not in seen:
            entries.append(lost_turns(time))
        if uuid:
            seen.add(uuid)
    return entries


def _blocks(message: Row) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _from_user(row: Row, blocks: list[Json]) -> Iterator[Entry]:
    """Such a row also holds results, summaries, and what the harness or another agent says."""
    time = row.get("timestamp")
    yield from (_result(row, block) for block in blocks if block.get("type") == "tool_result")
    if said := [block for block in blocks if block.get("type") != "tool_result"]:
        is_relayed = row.get("isCompactSummary") or row.get("isSidechain") or not _is_human(row)
        if is_relayed or text_at(said[0], "text").startswith(_COMMAND_OUTPUT):
            yield gap(said, time)
        else:
            yield prompt("system" if row.get("isMeta") else "user", said, time)


def _result(row: Row, block: Row) -> Entry:
    content, flag, denial = block.get("content"), block.get("is_error"), row.get("toolDenialKind")
    mark: Mark | None = "error" if flag else "no_error" if flag is False else None
    if flag and isinstance(content, str) and (lead := _HOOK_LEAD.match(content)):
        content, mark = content[lead.end() :], "skipped"
    elif flag and denial in ("user-rejected", "permission-rule"):
        mark = "declined" if denial == "user-rejected" else "skipped"
    elif flag and isinstance(content, str):
        own = text_at(row, "toolUseResult").removeprefix("Error: ")  # without the advice that the harness adds
        content = own if own and content.startswith(own) else content
    return result(block.get("tool_use_id"), content, mark, row.get("timestamp"))


def _attached(row: Row) -> Iterator[Entry]:
    """What the harness adds to a turn, such as a CLAUDE.md, or a message that the user types while the agent works."""
    attachment, time = as_object(row.get("attachment")), row.get("timestamp")
    kind = attachment.get("type")
    is_typed = kind == "queued_command" and attachment.get("commandMode", "prompt") == "prompt"
    if is_typed and _is_human(attachment) and not row.get("isSidechain"):
        yield prompt("user", _blocks({"content": attachment.get("prompt")}), time)
    elif shown := [block for part in objects(row.get("rendered")) for block in _blocks(part)]:
        yield gap(shown, time) if kind in _DATA else prompt("system", shown, time)
    elif kind in _DATA:
        yield gap(attachment, time)


def _is_human(holder: Row) -> bool:
    return text_at(holder, "origin", "kind") in ("", "human")
