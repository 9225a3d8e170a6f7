"""What a transcript is read into, and the messages that every agent's reader needs."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

from refraction.messages.results import Mark
from refraction.model.values import Json

Row: TypeAlias = dict[str, Any]


class Entry(NamedTuple):
    message: dict[str, Json]
    timestamp: Any
    """As its row gives it."""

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
    """What the model was told by neither the user, the instructions nor a tool: a summary, or another agent's words."""
    return prompt("user", [{"type": "relayed", "content": content}], timestamp)


def lost_turns(timestamp: Any) -> Entry:
    """Turns that the transcript does not hold, and which may have had calls."""
    return Entry({"type": "compaction"}, timestamp)
