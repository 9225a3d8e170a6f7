"""What the framework adapters share.

An adapter reads the model's reply into a `ModelReply`, has a guard judge it with `decide`, and writes the repaired
calls and the feedback back in its framework's own types.
"""

import dataclasses
import json
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from refraction.api.request import checked_context
from refraction.history import History
from refraction.history.calls import UNREADABLE
from refraction.history.failures import as_refusal
from refraction.history.history import framework_history
from refraction.messages.events import Gap, Prompt
from refraction.messages.providers.openai_chat import CHAT
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.rules.review import extras_of
from refraction.runtime import Decision, Guard, RepeatedCallError
from refraction.runtime.audit import logger, trace_fault
from refraction.runtime.conversations import memory_name
from refraction.runtime.decision import acceptable_name, distinct_ids, internals_of, withdraw_off_loop
from refraction.runtime.driver import Driver
from refraction.runtime.guard import message_reader
from refraction.runtime.tracking import Caller

_UNREAD = "The call was not run, because it could not be read."
_ASYNC_CONTEXT = "the function for context is async, so it needs an async run, such as ainvoke"

_Values: TypeAlias = Mapping[str, Any] | None
HostContext: TypeAlias = _Values | Callable[[Any], _Values | Awaitable[_Values]]
"""For the policy's rules and checks. A function is given what the framework knows of the run, and may be async."""
_ContextSource: TypeAlias = Callable[[], _Values | Awaitable[_Values]]


class ModelReply(NamedTuple):
    """One reply of the model, with all that a guard needs to judge it."""

    reply: Any
    specs: list[Json]
    conversation: Caller
    history: History
    """From the framework's own messages, which survive a restart and belong to one conversation."""
    context: _ContextSource = lambda: None
    answers: Mapping[str, bool] = {}
    """A person's, by the ids of their questions."""
    asks_people: bool = True
    """False leaves each approval open, for the adapter to ask about."""


def history_of(
    guard: Guard, caller: Caller, messages: Sequence[Any], instructions: str = "", gap: Gap | None = None
) -> History:
    """Read a framework's messages. Within one run, each message is read only once."""
    opening = framework_history((), instructions=instructions, gap=gap)
    history = opening.followed_by(message_reader(guard, caller).events(messages))
    history.messages = messages
    return history


def context_of(context: HostContext, run: Any) -> _ContextSource:
    """Bind a context function to its run. Fixed values become a function too."""
    return partial(context, run) if callable(context) else lambda: context


class RawCall(NamedTuple):
    """A call as a framework holds it, before it is read."""

    id: str
    name: str
    arguments: Any
    """JSON text, or its value."""


class RevisedCall(NamedTuple):
    """A call as it should stand in the history, with its feedback if it is blocked."""

    call: RawCall
    source: int
    """The place of the written call that it comes from, or that it was added beside."""
    feedback: str | None
    """None if it may run."""


async def decide(driver: Driver, guard: Guard, turn: ModelReply) -> Decision:
    """Have the guard judge a reply. Raises `RepeatedCallError` if the model keeps sending a call that cannot run."""
    try:
        given = await driver.resolve(turn.context(), _ASYNC_CONTEXT)
        context = checked_context({} if given is None else given)
    except Exception as fault:
        context = _without_context(guard, fault)
    decision = await driver.either(
        guard.check, guard.acheck, turn.reply, context=context, **_check_options(guard, turn)
    )
    if decision.stopped:
        await withdraw_off_loop(driver, decision)
        guard.end_turn(turn.conversation)
        raise RepeatedCallError(f"The model keeps sending a call that cannot run.\n{decision.feedback()}", decision)
    return decision


def with_reviewer_edit(turn: ModelReply, arguments: Any) -> ModelReply:
    """Add a reviewer's edited values to the history as the user's words, so that none counts as made up."""
    said = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return turn._replace(history=turn.history.followed_by([Prompt("user", said)]))


async def refusal_of_edit(driver: Driver, decision: Decision, name: str) -> str | None:
    """Return the feedback that stops a call which was judged again, or None if it may run.

    The framework is about to run this very tool, so a repair to another tool, or to several calls, stops it too.
    """
    if decision.runnable and [call.name for call in decision.calls] == [name]:
        return None
    await withdraw_off_loop(driver, decision)
    return as_refusal(decision.feedback() or decision.result.feedback())


def held_calls(decision: Decision) -> dict[str | None, Question]:
    """Return the approval that each held call waits for, by the call's id."""
    ids = {call.step: call.id for call in decision.calls}
    return {ids[question.step]: question for question in decision.approvals if question.step in ids}


def with_held_allowed(decision: Decision, ids: Container[str | None]) -> Decision:
    """Mark these held calls as repaired, so that they are written into the reply with no error.

    The adapter judges each of them again before it runs.
    """
    repaired = {call.step: call.model_copy(update={"status": "repaired"}) for call in decision.result.calls}
    calls = [repaired[call.step] if call.id in ids else call for call in decision.calls]
    return dataclasses.replace(decision, calls=calls) if ids else decision


def changes_nothing(decision: Decision, turn: ModelReply) -> bool:
    """Whether the reply can stay exactly as the model wrote it."""
    if decision.mode == "probe":
        return True
    as_written = [step.arguments for step in decision.result.parsed] == [call.arguments for call in decision.calls]
    has_same_ids = internals_of(decision).written is turn.reply
    return decision.runnable and as_written and not decision.result.edits and has_same_ids


def as_reply(calls: Sequence[RawCall], stop_reason: str | None) -> dict[str, Json]:
    """Write the calls as one Chat Completions message, which a guard can read."""
    listed = [CHAT.new_call(*call) for call in calls]
    return {"role": "assistant", "tool_calls": listed, "finish_reason": stop_reason} if calls else {"role": "assistant"}


def revised_calls(decision: Decision, calls: Sequence[RawCall]) -> list[RevisedCall]:
    """Return the calls that replace those which `as_reply` was given."""
    if not decision.calls:
        return all_blocked(decision, calls)
    written = [call["id"] for call in internals_of(decision).written["tool_calls"]]
    revised = decision.to_native()["tool_calls"]
    feedback = feedback_by_id(decision, (call["id"] for call in revised))
    found = []
    for call in revised:
        # An unpacked or inserted call's id starts with that of the call that it stands for.
        origin = call["id"] if call["id"] in written else max(filter(call["id"].startswith, written), key=len)
        raw = RawCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        found.append(RevisedCall(raw, written.index(origin), feedback.get(raw.id)))
    return found


def all_blocked(decision: Decision, calls: Sequence[RawCall]) -> list[RevisedCall]:
    """Block every call of a reply that was refused unread, such as one that is too large."""
    text = decision.feedback() or _UNREAD
    ids, arguments = distinct_ids([call.id for call in calls]), json.dumps({UNREADABLE: ""})
    return [
        RevisedCall(RawCall(ids[place], acceptable_name(call.name or "unknown"), arguments), place, text)
        for place, call in enumerate(calls)
    ]


def in_place_of(items: Sequence[Any], old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    """Put the new calls in the places of the old ones, so that text and reasoning stay where they were."""
    places = {id(item): place for place, item in enumerate(old)}
    changed: list[Any] = []
    for item in items:
        place = places.get(id(item))
        changed += [item] if place is None else new[place : None if item is old[-1] else place + 1]
    return changed


def feedback_by_id(decision: Decision, ids: Iterable[str | None]) -> dict[str | None, str]:
    """Return the feedback for each of these calls that may not run."""
    allowed = {call.id for call in decision.allowed}
    feedback = {call.id: decision.feedback(call) for call in decision.blocked}
    return {one: feedback.get(one) or _UNREAD for one in ids if one in feedback or one not in allowed}


def _without_context(guard: Guard, fault: Exception) -> dict[str, Json]:
    """Log a context function's error and return an empty context.

    Raises the error instead if a rule or a check that can block a call reads the context.
    """
    policy = guard.policy
    enforced = [name for name, one in policy.tools.items() if one.mode not in (None, "probe")]
    readers = [rule for rule in policy.rules if "context" in rule.reads]
    blocking = [rule for rule in readers if rule.is_enforced]
    has_check = any("context" in extras_of(check) for check in policy.checks)
    if guard.mode == "probe":
        is_needed = any(has_check or any(name in rule.tools for rule in blocking) for name in enforced)
    else:
        is_needed = has_check or bool(blocking) or not readers
    if is_needed:
        raise fault
    logger.error("the function for context failed, so this reply is judged without it: %s", trace_fault(fault))
    return {}


def _check_options(guard: Guard, turn: ModelReply) -> dict[str, Any]:
    setting: dict[str, Any] = {
        "catalog": turn.specs,
        "conversation": turn.conversation,
        "messages": turn.history,
        "answers": turn.answers or None,
    }
    if not turn.asks_people and (callback := guard.on_question):
        setting["on_question"] = lambda question: None if question.is_approval else callback(question)
    if guard.policy.references:  # after a failure, an older output must not pass for the latest
        latest = {memory_name(call.tool): call for call in turn.history.calls if call.returned}
        setting["memory"] = {name: call.result for name, call in latest.items() if call.succeeded}
    return setting
