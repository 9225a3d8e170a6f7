"""What the framework adapters share: one reply of the model, put to a guard."""

import json
import secrets
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from refraction.model.values import Json
from refraction.runtime import Decision, Guard, RepeatedCallError
from refraction.runtime.conversations import memory_name


class Turn(NamedTuple):
    reply: Any
    specs: list[Json]
    conversation: Hashable
    history: Callable[[], Iterable[tuple[str, Any]]]
    """The name and the output of each call that has run, oldest first.

    They are read from the framework's own messages, which survive a restart and belong to one conversation.
    """


class RawCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    """JSON text, or its value."""


class Ruling(NamedTuple):
    """A call as it should stand in the history."""

    call: RawCall
    source: int
    """The place of the written call that it comes from, or that it was added beside."""
    feedback: str | None
    """None if it may run."""


def decide(guard: Guard, turn: Turn) -> Decision:
    return _unless_stopped(guard, turn, guard.check(turn.reply, **_setting(guard, turn)))


async def adecide(guard: Guard, turn: Turn) -> Decision:
    return _unless_stopped(guard, turn, await guard.acheck(turn.reply, **_setting(guard, turn)))


def changes_nothing(decision: Decision) -> bool:
    if decision.mode == "probe":
        return True
    as_written = [step.arguments for step in decision.result.parsed]
    return decision.runnable and not decision.result.edits and [call.arguments for call in decision.calls] == as_written


def as_reply(calls: Sequence[RawCall], stop_reason: str | None) -> dict[str, Json]:
    """The calls as one Chat Completions message."""
    listed = [
        {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call_id, call in zip(distinct_ids([call.id for call in calls]), calls, strict=True)
    ]
    return {"role": "assistant", "tool_calls": listed, "finish_reason": stop_reason} if calls else {"role": "assistant"}


def distinct_ids(ids: Sequence[str | None]) -> list[str]:
    """Some local models give no ids, or one id to several calls. Each call needs its own to be answered under."""
    taken: dict[str, None] = {}
    for place, call_id in enumerate(ids):
        chosen = call_id or f"call_{secrets.token_hex(8)}"
        while chosen in taken or (chosen != call_id and chosen in ids):
            chosen += f"_{place}"
        taken[chosen] = None
    return list(taken)


def rulings(decision: Decision, reply: dict[str, Json]) -> list[Ruling]:
    """For a reply made by `as_reply`."""
    written = [call["id"] for call in reply["tool_calls"]]
    feedback = feedback_by_id(decision, written)
    found = []
    for call in decision.to_native()["tool_calls"]:
        # An unpacked or inserted call's id starts with that of the call that it stands for.
        origin = call["id"] if call["id"] in written else max(filter(call["id"].startswith, written), key=len)
        raw = RawCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        found.append(Ruling(raw, written.index(origin), feedback.get(raw.id)))
    return found


def in_place_of(items: Sequence[Any], old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    """The items with new calls in the places of the old, so that text and reasoning stay where they were."""
    places = {id(item): place for place, item in enumerate(old)}
    changed = []
    for item in items:
        place = places.get(id(item))
        changed += [item] if place is None else new[place : None if item is old[-1] else place + 1]
    return changed


def feedback_by_id(decision: Decision, written: Sequence[str]) -> dict[str, str]:
    if decision.fault or not (decision.calls or decision.runnable):  # nothing was read, so nothing may run
        return dict.fromkeys(written, decision.feedback())
    return {call.id: decision.feedback(call) for call in decision.blocked if call.id}


def _setting(guard: Guard, turn: Turn) -> dict[str, Any]:
    setting: dict[str, Any] = {"catalog": turn.specs, "conversation": turn.conversation}
    if guard.policy.ordering or guard.policy.references:
        latest = dict(turn.history())
        setting["called"] = list(latest)
        if guard.policy.references:
            setting["memory"] = {memory_name(name): _as_data(output) for name, output in latest.items()}
    return setting


def _as_data(output: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(data := json.loads(output), dict | list):
            return data
    return output


def _unless_stopped(guard: Guard, turn: Turn, decision: Decision) -> Decision:
    if decision.stopped:
        guard.end_turn(turn.conversation)
        raise RepeatedCallError(f"The model keeps sending a call that cannot run.\n{decision.feedback()}", decision)
    return decision
