"""A node for a LangGraph graph of your own, between the model and `ToolNode`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from refraction.errors import OptionError
from refraction.integrations import needs_extra
from refraction.integrations.adapter import HostContext, ModelReply, context_of, with_reviewer_edit
from refraction.integrations.langchain_common import (
    BLOCKED_MARK,
    AllowedCalls,
    ApprovalLoop,
    apply_decision,
    latest_turn,
    read_reply,
    tool_specs,
)
from refraction.runtime import Guard
from refraction.runtime.driver import ASYNC, SYNC, Driver, run_sync
from refraction.runtime.guard import guard_of

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, ToolCall
    from langchain_core.runnables import Runnable, RunnableLambda
    from langgraph.constants import END
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Send

__all__ = ["guard_node", "pending_calls", "route_calls"]


def guard_node(
    tools: ToolNode | Iterable[Any],
    guard: Guard | None = None,
    *,
    messages_key: str = "messages",
    context: HostContext = None,
    **options: Any,
) -> Runnable[Any, Any]:
    """Replaces the model's last message by its repair, and answers the blocked calls. Leave it by `route_calls`.

    It takes a `Guard`, or a guard's options. A function for `context` is given the graph's state. With a checkpointer,
    it interrupts the graph for each approval that `on_question` leaves open.
    """
    chosen, passed = guard_of(guard, options), AllowedCalls()
    specs = tool_specs(tools.tools_by_name.values() if isinstance(tools, ToolNode) else tools)

    def read(state: Any) -> tuple[AIMessage, ModelReply]:
        messages = _messages(state, messages_key)
        written, answers = latest_turn(messages)
        is_last = written is not None and messages[-1 - len(answers)] is written
        # A reply that comes back from a reviewer has the answers to its blocked calls behind it.
        if not (written and is_last and all(BLOCKED_MARK in one.response_metadata for one in answers)):
            raise OptionError("guard_node must come straight after the model, but the last message is not the model's")
        if written.id is None:
            raise OptionError(
                f"guard_node replaces a message by its id, so {messages_key} needs add_messages as reducer"
            )
        pending = written.model_copy(update={"tool_calls": pending_calls(state, messages_key)}) if answers else written
        turn = read_reply(chosen, pending, specs, messages[: -1 - len(answers)])._replace(
            context=context_of(context, state)
        )
        edited = [call["args"] for call in written.tool_calls if passed.is_same(written, call) is False]
        return pending, with_reviewer_edit(turn, edited) if edited else turn

    async def check(driver: Driver, state: Any) -> Any:
        written, turn = read(state)
        decision = await ApprovalLoop(chosen, turn).decide(driver)
        message, answers = apply_decision(decision, turn, written)
        passed.note(message)
        whole = latest_turn(_messages(state, messages_key))[0]
        answered = [call for call in whole.tool_calls if call not in written.tool_calls] if whole else []
        revised = message.model_copy(update={"tool_calls": [*message.tool_calls, *answered]})
        changed = [] if message is written else [revised, *answers]
        return changed if isinstance(state, list) else {messages_key: changed}

    async def acheck(state: Any) -> Any:
        return await check(ASYNC, state)

    return RunnableLambda(lambda state: run_sync(check(SYNC, state)), acheck, name="refraction")


def pending_calls(state: Any, messages_key: str = "messages") -> list[ToolCall]:
    """The calls of the model's last message that have no answer yet: those to approve and run."""
    message, answers = latest_turn(_messages(state, messages_key))
    answered = {answer.tool_call_id for answer in answers}
    return [call for call in message.tool_calls if call["id"] not in answered] if message else []


def route_calls(
    *, tools: str = "tools", model: str = "model", end: str = END, messages_key: str = "messages"
) -> Callable[[Any], str | Send]:
    """A conditional edge in place of `tools_condition`. `ToolNode` would run blocked calls too, so it gets the rest."""

    def route(state: Any) -> str | Send:
        message, answers = latest_turn(_messages(state, messages_key))
        if message is None or not message.tool_calls:
            return end
        if not answers:
            return tools
        pending = pending_calls(state, messages_key)
        return Send(tools, pending) if pending else model

    return route


def _messages(state: Any, key: str) -> Sequence[Any]:
    if isinstance(state, list):
        return state
    messages = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    if messages is None:
        raise OptionError(f"the graph's state has no {key!r}; name its list of messages with messages_key")
    return list(messages)
