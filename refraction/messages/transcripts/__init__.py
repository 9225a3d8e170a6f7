"""The transcripts that coding agents keep, as messages that `read_conversation` reads. Each agent has a module.

A transcript is a file of JSON lines, called rows here. The messages tell all that has happened, in its order, which is
more than the model still sees. So the calls of turns that were rewound or compacted stay, since they have acted. Calls
are named as the agent's hook names them, so that one policy serves both.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import from_json

from refraction.messages.transcripts import claude_code, codex, gemini_cli
from refraction.messages.transcripts.claude_code import subagent_of
from refraction.messages.transcripts.entries import Entry, Row, lost_turns

__all__ = ["Entry", "Row", "agent_of", "parse_rows", "read_transcript", "subagent_of"]

_AGENTS = {"codex": codex, "gemini-cli": gemini_cli, "claude-code": claude_code}


def agent_of(row: Any) -> str | None:
    """The agent that writes such a row, or None. Some rows of bookkeeping have nothing to be known by."""
    if isinstance(row, dict):
        return next((name for name, module in _AGENTS.items() if module.recognises(row)), None)
    return None


def parse_rows(lines: Iterable[bytes]) -> list[Row | None]:
    """The rows of a file's lines, with None for a damaged one. A last line that is still being written is left out."""
    rows: list[Row | None] = []
    for line in lines:
        if (row := _parsed(line)) is not None or (line.endswith(b"\n") and not line.isspace()):
            rows.append(row)
    return rows


def read_transcript(rows: Sequence[Row | None], subagent: str = "") -> list[Entry]:
    """The messages of one transcript, or with `subagent` those of the rows that `subagent_of` gives that name."""
    if (agent := next(filter(None, map(agent_of, rows)), None)) is None:
        return [lost_turns(None)] if rows else []
    entries: list[Entry] = _AGENTS[agent].read(row for row in rows if row and subagent_of(row) == subagent)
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
