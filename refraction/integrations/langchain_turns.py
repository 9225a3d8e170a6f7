"""LangChain's messages and tools, for the middleware and the LangGraph node."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from refraction.history.history import framework_history
from refraction.integrations.extras import needs_extra
from refraction.integrations.turns import ModelReply, RawCall, changes_nothing, feedback_by_id, refusals
from refraction.messages.providers.langchain import opening_keywords
from refraction.model.values import Json
from refraction.runtime import Decision
from refraction.runtime.conversations import put
from refraction.runtime.tracking import Caller

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
    from langchain_core.messages.tool import tool_call
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.config import get_config

BLOCKED_MARK = "refraction_blocked"
"""The key in the `response_metadata` of the answer to a blocked call."""
EDITED_MARK = "refraction_edited"
"""The key there of the call that a reviewer put in place of the model's, which the history keeps, and its result."""
HELD_MARK = "refraction_held"
"""The key in the `response_metadata` of the model's message under which its calls that wait for a person stand."""

_MAX_PASSED = 10_000
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


class Passed:
    """The calls that were let through lately, so that one which a reviewer has edited since stands out."""

    def __init__(self) -> None:
        self._digests: OrderedDict[tuple[str | None, str | None], str] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, message: AIMessage) -> None:
        held = message.response_metadata.get(HELD_MARK, ())
        with self._lock:
            for call in (call for call in message.tool_calls if call["id"] not in held):
                put(self._digests, (message.id, call["id"]), _digest(call), _MAX_PASSED)

    def is_same(self, message: AIMessage, call: ToolCall) -> bool | None:
        """None if it was not let through here, as after a restart."""
        known = self._digests.get((message.id, call["id"]))
        return None if known is None else known == _digest(call)


def _digest(call: ToolCall) -> str:
    return hashlib.blake2b(repr((call["name"], call["args"])).encode(), digest_size=16).hexdigest()


def tool_specs(tools: Iterable[Any]) -> list[Json]:
    """What the model is told of each tool, which leaves out injected arguments."""
    specs = []
    for tool in tools:
        spec = convert_to_openai_tool(tool) if not isinstance(tool, dict) or "title" in tool else tool
        if opening := opening_keywords(tool):
            spec = spec | {"function": spec["function"] | {"parameters": spec["function"]["parameters"] | opening}}
        metadata = getattr(tool, "metadata", None) or {}
        if hints := {hint: metadata[hint] for hint in _HINTS if hint in metadata}:
            spec = {**spec.get("function", spec), "annotations": hints}
        specs.append(spec)
    return specs


def turn_of(
    message: AIMessage,
    specs: list[Json],
    history: Sequence[AnyMessage],
    others: Collection[str] = (),
    instructions: str = "",
) -> ModelReply:
    """`others` names the calls that are not ours to judge, such as one that gives structured output."""
    valid = [call for call in message.tool_calls if call["name"] not in others]
    invalid = [call for call in message.invalid_tool_calls if call["name"] not in others]
    # With no calls there is nothing to guard: an answer that quotes a call must not be made into one.
    reply = None
    if valid or invalid:
        reply = message.model_copy(
            update={
                "tool_calls": [{**call, "id": call.get("id")} for call in valid],
                "invalid_tool_calls": [{**call, "id": call.get("id"), "type": "invalid_tool_call"} for call in invalid],
            }
        )
    before = _as_they_ran([one for one in history if one is not message])
    return ModelReply(
        reply,
        specs,
        _conversation(history)._replace(reply=message.id),
        framework_history(before, instructions=instructions),
    )


def apply(
    decision: Decision, turn: ModelReply, message: AIMessage, others: Collection[str] = ()
) -> tuple[AIMessage, list[ToolMessage]]:
    """The message as it should stand in the history, and the answer to each blocked call."""
    if turn.reply is None or changes_nothing(decision, turn):
        return message, []
    native: AIMessage = decision.to_native()
    # An agent ends in silence on a message that has only invalid calls, so even those that stay blocked are moved.
    calls: list[Any] = [*native.tool_calls, *native.invalid_tool_calls]
    feedback = feedback_by_id(decision, (call["id"] for call in calls))
    if not decision.calls:
        ruled = refusals(decision, [RawCall(call["id"], call["name"], None) for call in calls])
        calls = [tool_call(name=one.call.name, args=json.loads(one.call.arguments), id=one.call.id) for one in ruled]
        feedback = {one.call.id: one.feedback or "" for one in ruled}
    answers = [
        ToolMessage(
            feedback[call["id"]],
            tool_call_id=call["id"],
            name=call["name"],
            status="error",
            response_metadata={BLOCKED_MARK: True},
        )
        for call in calls
        if call["id"] in feedback
    ]
    update = {
        "tool_calls": [*calls, *(call for call in message.tool_calls if call["name"] in others)],
        "invalid_tool_calls": [call for call in message.invalid_tool_calls if call["name"] in others],
    }
    return native.model_copy(update=update), answers


def latest_turn(messages: Sequence[Any]) -> tuple[AIMessage | None, list[ToolMessage]]:
    """The model's last message, and the answers that its calls have so far."""
    for place in reversed(range(len(messages))):
        if isinstance(messages[place], AIMessage):
            return messages[place], [later for later in messages[place + 1 :] if isinstance(later, ToolMessage)]
    return None, []


def _as_they_ran(history: list[AnyMessage]) -> list[AnyMessage]:
    edits: dict[str | None, Json] = {}
    for place, message in reversed([*enumerate(history)]):
        if isinstance(message, ToolMessage) and (edit := message.response_metadata.get(EDITED_MARK)):
            edits[message.tool_call_id] = {"name": edit["name"], "args": edit["args"]}
            history[place] = message.model_copy(update={"content": edit["content"]})  # without a note on the edit
        elif edits and isinstance(message, AIMessage):
            calls = [{**call, **edits.pop(call["id"], {})} for call in message.tool_calls]
            history[place] = AIMessage(message.text, tool_calls=calls, id=message.id)
    return history


def _conversation(history: Sequence[AnyMessage]) -> Caller:
    with suppress(RuntimeError):  # outside a graph
        if (thread := get_config().get("configurable", {}).get("thread_id")) is not None:
            return Caller(str(thread))
    # Not the first message, which may be a system prompt that all conversations share.
    asked = (one.id for one in reversed(history) if isinstance(one, HumanMessage))
    return Caller(next(asked, history[0].id if history else None), is_made_up=True)
