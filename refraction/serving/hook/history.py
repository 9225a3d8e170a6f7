"""What has happened before the call that a hook is asked about."""

from refraction.history.calls import Returned
from refraction.history.history import Event as Turn
from refraction.history.history import read_events
from refraction.messages.conversations import Reply
from refraction.messages.events import Gap, Prompt, ToolCall
from refraction.messages.transcripts import Entry
from refraction.model.values import Json
from refraction.serving.hook.agents import Event


def turns_of(event: Event) -> tuple[list[Turn], list[Json]]:
    """The conversation's events and its messages: up to the event's call, or after that call with its result."""
    entries = event.agent.entries(event)
    if not event.is_before_call:
        entries += _news(event, entries)
    messages = [entry.message for entry in entries]
    turns = read_events(messages)
    written = {id(entry.message): entry for entry in entries}
    for turn in turns:
        if type(turn) is Reply and (entry := written.get(id(turn.parts[0]))) and (time := entry.time):
            turn.time = time.timestamp()
    if event.is_before_call:
        return _before(event, turns), messages
    # The transcript may have the event's call as one that still waits, and it must not stand there twice.
    return _without(turns, _unanswered(turns)), messages


def last_words(turns: list[Turn]) -> str:
    """The user's latest message."""
    return next((turn.text for turn in reversed(turns) if type(turn) is Prompt and turn.role == "user"), "")


def _news(event: Event, entries: list[Entry]) -> list[Entry]:
    """The event's call and its result, unless the transcript has that result."""
    ended = (one.message for one in entries if one.message.get("status") != "running")
    is_known = event.call_id and any(message.get("tool_call_id") == event.call_id for message in ended)
    if not event.call_id:  # with no id, the result would go to the first call that waits for one
        event = event._replace(fields=event.fields | {"tool_use_id": "refraction_event"})
    result = event.agent.result(event) if event.tool and not is_known else None
    return [Entry(event.call, None), result] if result else []


def _before(event: Event, turns: list[Turn]) -> list[Turn]:
    """Without the call itself, those of its reply that come after it, and the script that it is made from."""
    waiting = _unanswered(turns)
    is_its = [call.id == event.call_id if event.call_id else _is_same(call, event) for _, call in waiting]
    own = is_its.index(True) if any(is_its) else len(waiting)
    own_reply = waiting[own][0] if any(is_its) else None
    dropped, is_behind = [], False
    for place, (reply, call) in enumerate(waiting):
        if (reply is own_reply and place >= own) or call.name == event.agent.script_tool:
            dropped.append((reply, call))
        elif reply is not own_reply:
            is_behind = True  # the model may know a result that is yet to be written, or be a subagent
    kept = _without(turns, dropped)
    return [*kept, Gap()] if is_behind else kept


def _without(turns: list[Turn], calls: list[tuple[Reply, ToolCall]]) -> list[Turn]:
    """Take these calls out of their replies. A reply that is left with none goes too."""
    for reply, call in calls:
        reply.events = [one for one in reply.events if one is not call]
    emptied = {id(reply) for reply, _ in calls if ToolCall not in map(type, reply.events)}
    return [turn for turn in turns if id(turn) not in emptied] if emptied else turns


def _unanswered(turns: list[Turn]) -> list[tuple[Reply, ToolCall]]:
    """The calls since the user's last word that have no result, oldest first."""
    answered: set[str | None] = set()
    found: list[tuple[Reply, ToolCall]] = []
    for turn in reversed(turns):
        if type(turn) is Returned:
            answered.add(turn.id)
        elif type(turn) is Reply:
            for call in reversed(turn.events):
                if type(call) is ToolCall and isinstance(call.id, str):
                    found += [] if call.id in answered else [(turn, call)]
                    answered.discard(call.id)  # some servers use an id again
        elif type(turn) is Prompt and turn.role == "user":
            break
    return found[::-1]


def _is_same(call: ToolCall, event: Event) -> bool:
    return bool(call.name == event.tool and call.arguments == event.arguments)
