"""What the LangChain middleware and the LangGraph node share: messages, tools, and approval by interrupt."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from refraction.integrations import needs_extra
from refraction.integrations.adapter import (
    ModelReply,
    RawCall,
    all_blocked,
    changes_nothing,
    decide,
    feedback_by_id,
    history_of,
)
from refraction.messages.providers.langchain import opening_keywords
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.runtime import Decision, Guard
from refraction.runtime.asking import Questioner
from refraction.runtime.conversations import put
from refraction.runtime.decision import withdraw_off_loop
from refraction.runtime.driver import Driver, run_sync
from refraction.runtime.modes import only_observes
from refraction.runtime.tracking import Caller

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
    from langchain_core.messages.tool import tool_call
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.config import get_config
    from langgraph.func import task
    from langgraph.types import interrupt

BLOCKED_MARK = "refraction_blocked"
"""The key in the `response_metadata` of the answer to a blocked call."""
EDITED_MARK = "refraction_edited"
"""The key there of the call that a reviewer put in place of the model's, which the history keeps, and its result."""
HELD_MARK = "refraction_held"
"""The key in the `response_metadata` of the model's message under which its calls that wait for a person stand."""

_MAX_PASSED = 10_000
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_CHECKPOINTER = "__pregel_checkpointer"


class AllowedCalls:
    """Remembers the latest allowed calls, to notice one that a reviewer has edited since."""

    def __init__(self) -> None:
        self._digests: OrderedDict[tuple[str | None, str | None], str] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, message: AIMessage) -> None:
        held = message.response_metadata.get(HELD_MARK, ())
        with self._lock:
            for call in (call for call in message.tool_calls if call["id"] not in held):
                put(self._digests, (message.id, call["id"]), _digest(call), _MAX_PASSED)

    def is_same(self, message: AIMessage, call: ToolCall) -> bool | None:
        """Whether the call is still as it was allowed. None if it is unknown here, as after a restart."""
        known = self._digests.get((message.id, call["id"]))
        return None if known is None else known == _digest(call)


def _digest(call: ToolCall) -> str:
    return hashlib.blake2b(repr((call["name"], call["args"])).encode(), digest_size=16).hexdigest()


def tool_specs(tools: Iterable[Any]) -> list[Json]:
    """Return each tool's spec as the model sees it, which leaves out injected arguments."""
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


def read_reply(
    guard: Guard,
    message: AIMessage,
    specs: list[Json],
    history: Sequence[AnyMessage],
    others: Collection[str] = (),
    instructions: str = "",
) -> ModelReply:
    """Read the model's message for a guard.

    `others` names the calls to leave alone, such as one that gives structured output.
    """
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
    caller = _conversation(history)._replace(reply=message.id)
    return ModelReply(reply, specs, caller, history_of(guard, caller, before, instructions))


def apply_decision(
    decision: Decision, turn: ModelReply, message: AIMessage, others: Collection[str] = ()
) -> tuple[AIMessage, list[ToolMessage]]:
    """Return the message as it should stand in the history, and an error result for each blocked call."""
    if turn.reply is None or changes_nothing(decision, turn):
        return message, []
    native: AIMessage = decision.to_native()
    # An agent ends in silence on a message that has only invalid calls, so even those that stay blocked are moved.
    calls: list[Any] = [*native.tool_calls, *native.invalid_tool_calls]
    feedback = feedback_by_id(decision, (call["id"] for call in calls))
    if not decision.calls:
        ruled = all_blocked(decision, [RawCall(call["id"], call["name"], None) for call in calls])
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
    """Return the model's last message, and the results that its calls have so far."""
    for place in reversed(range(len(messages))):
        if isinstance(messages[place], AIMessage):
            return messages[place], [later for later in messages[place + 1 :] if isinstance(later, ToolMessage)]
    return None, []


def _as_they_ran(history: list[AnyMessage]) -> list[AnyMessage]:
    """Put each call that a reviewer edited into the history in place of the model's own."""
    if not any(EDITED_MARK in getattr(message, "response_metadata", ()) for message in history):
        return history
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
    """Name the conversation by the graph's thread, or else by the user's latest message."""
    with suppress(RuntimeError):  # outside a graph
        if (thread := get_config().get("configurable", {}).get("thread_id")) is not None:
            return Caller(str(thread))
    # Not the first message, which may be a system prompt that all conversations share.
    asked = (one.id for one in reversed(history) if isinstance(one, HumanMessage))
    return Caller(next(asked, history[0].id if history else None), is_made_up=True)


def can_pause(guard: Guard) -> bool:
    """Whether the policy may need a person, and the running graph can wait for one."""
    policy = guard.policy
    if policy.untrusted == "ask" or any(rule.otherwise == "ask" for rule in policy.rules):
        with suppress(RuntimeError):  # outside a graph
            has_checkpointer = bool(get_config().get("configurable", {}).get(_CHECKPOINTER))
            return has_checkpointer and not only_observes(guard.mode, policy)
    return False


class ApprovalLoop:
    """Judges one reply, and interrupts the graph until no call of it waits for a person.

    A resumed node starts again, and by then the guard may have other questions, or none. So each check is a LangGraph
    task, whose questions the checkpointer keeps, and an answer goes to the question that was shown. `shown` holds the
    questions of an earlier check.
    """

    def __init__(self, guard: Guard, turn: ModelReply, shown: Sequence[Json] = ()) -> None:
        self._guard, self._turn, self._shown = guard, turn, shown
        self._decision: Decision | None = None
        """Of the latest check, unless the checkpointer has stood in for that."""

    async def decide(self, driver: Driver) -> Decision:
        if can_pause(self._guard):
            await self._ask_people(driver)
        return self._decision or await decide(driver, self._guard, self._turn)

    async def _ask_people(self, driver: Driver) -> None:
        questioner = Questioner(driver, self._guard.on_question)
        self._turn = self._turn._replace(asks_people=False)
        shown = self._shown or await _checkpointed(driver, self._check)
        while shown:
            for question in map(Question.model_validate, shown):
                answer = await questioner.ask(question)
                while not isinstance(answer, bool):
                    answer = interrupt({"type": "refraction_approval", "id": question.id, "message": question.message})
                    if isinstance(answer, Mapping):
                        answer = answer.get(question.id)
                    # An answer that is there before its question was shown is another's, as after `update_state`.
                    elif await _checkpointed(driver, self._has_just_checked):
                        answer = None
                self._turn = self._turn._replace(answers={**self._turn.answers, question.id: answer})
            self._decision = None
            shown = await _checkpointed(driver, self._check)

    async def _check(self, driver: Driver) -> Json:
        """Judge the reply, and return the approvals that it needs. If there are any, release its calls for the wait."""
        self._decision = decision = await decide(driver, self._guard, self._turn)
        if decision.approvals:
            await withdraw_off_loop(driver, decision)
        return [question.model_dump(mode="json") for question in decision.approvals]

    async def _has_just_checked(self, driver: Driver) -> bool:
        return self._decision is not None


async def _checkpointed(driver: Driver, work: Callable[[Driver], Coroutine[Any, Any, Json]]) -> Json:
    """Run work as a LangGraph task, so that a resumed node gets what it gave the first time."""

    async def update() -> Json:  # shaped like a node's result, because it shows in the stream of updates
        return {"messages": [], "kept": await work(driver)}

    as_task: Any = task(name="refraction_approvals")
    done = await driver.either(lambda: as_task(lambda: run_sync(update()))().result(), lambda: as_task(update)())
    return done["kept"]
