"""Middleware for LangChain's `create_agent`."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from refraction.integrations.extras import needs_extra
from refraction.integrations.langchain_streams import StreamedArguments, streamed_arguments
from refraction.integrations.langchain_turns import (
    BLOCKED_MARK,
    EDITED_MARK,
    Passed,
    apply,
    latest_turn,
    tool_specs,
    turn_of,
)
from refraction.integrations.turns import (
    HostContext,
    ModelReply,
    adecide,
    as_edited,
    context_of,
    decide,
    refusal_of_edit,
)
from refraction.runtime import Decision, Guard
from refraction.runtime.guard import guard_of
from refraction.runtime.modes import only_observes

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.structured_output import AutoStrategy, ToolStrategy
    from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
    from langgraph.runtime import get_runtime

__all__ = ["RefractionMiddleware"]

_SET_ASIDE = "blocked_"


class RefractionMiddleware(AgentMiddleware[Any, Any, Any]):
    """Repairs or blocks each call before it is approved or run. It takes a `Guard`, or a guard's options.

    List it last, so that it sees the tools that other middleware adds or hides. A function for `context` is given
    the run's `Runtime`.
    """

    def __init__(self, guard: Guard | None = None, *, context: HostContext = None, **options: Any) -> None:
        super().__init__()
        self.guard = guard_of(guard, options)
        self._context = context
        self._passed = Passed()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with streamed_arguments() as streamed:
            reply = _Reply(request, handler(request), streamed, self._context)
        return self._noted(reply.revised(decide(self.guard, reply.turn)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        with streamed_arguments() as streamed:
            reply = _Reply(request, await handler(request), streamed, self._context)
        return self._noted(reply.revised(await adecide(self.guard, reply.turn)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """A call that a reviewer has edited is judged again."""
        if (turn := self._edited(request)) is None:
            return handler(request)
        request, refusal = _as_judged(request, decide(self.guard, turn))
        return _marked(refusal or handler(request), request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if (turn := self._edited(request)) is None:
            return await handler(request)
        request, refusal = _as_judged(request, await adecide(self.guard, turn))
        return _marked(refusal or await handler(request), request)

    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """Approval is over, so the blocked calls get their names back, and lose any answer but ours."""
        message, answers = latest_turn(state["messages"])
        names = {one.tool_call_id: one.name or "" for one in answers if BLOCKED_MARK in one.response_metadata}
        if message is None or not names:
            return None
        # Middleware that limits or refuses calls answers them too, and providers refuse a second answer.
        second = (one for one in answers if one.tool_call_id in names and BLOCKED_MARK not in one.response_metadata)
        return {"messages": [_renamed(message, names), *(RemoveMessage(one.id) for one in second if one.id)]}

    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    def _noted(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        if message := latest_turn(response.result)[0]:
            self._passed.note(message)
        return response

    def _edited(self, request: ToolCallRequest) -> ModelReply | None:
        """After a restart nothing shows which calls were edited, so each may have been."""
        messages, call = request.state["messages"], request.tool_call
        message = latest_turn(messages)[0]
        if not (message and request.tool) or self._passed.is_same(message, call):
            return None
        if only_observes(self.guard.mode, self.guard.policy):
            return None
        before = messages[: next(place for place, one in enumerate(messages) if one is message)]
        specs = tool_specs({one.name: one for one in (*request.runtime.tools, request.tool)}.values())
        turn = turn_of(AIMessage("", tool_calls=[call], id=message.id), specs, before)
        return as_edited(turn, call["args"])._replace(context=context_of(self._context, get_runtime()))


def _as_judged(request: ToolCallRequest, decision: Decision) -> tuple[ToolCallRequest, ToolMessage | None]:
    call = request.tool_call
    if refusal := refusal_of_edit(decision, call["name"]):
        return request, ToolMessage(refusal, tool_call_id=call["id"], name=call["name"], status="error")
    return request.override(tool_call={**call, "args": decision.calls[0].arguments}), None


def _marked(answer: Any, request: ToolCallRequest) -> Any:
    """So that the call counts as it ran, after a restart too."""
    call, message = request.tool_call, latest_turn(request.state["messages"])[0]
    if not isinstance(answer, ToolMessage) or (message and call in message.tool_calls):
        return answer
    edit = {"name": call["name"], "args": call["args"], "content": answer.content}
    return answer.model_copy(update={"response_metadata": answer.response_metadata | {EDITED_MARK: edit}})


class _Reply:
    def __init__(
        self,
        request: ModelRequest[Any],
        response: ModelResponse[Any],
        streamed: StreamedArguments,
        context: HostContext,
    ) -> None:
        self._response = response
        self._message = latest_turn(response.result)[0] or AIMessage("")
        self._others = _output_tools(request.response_format)
        history = request.state["messages"] if request.state else request.messages
        message, specs = streamed.restored(self._message), tool_specs(request.tools)
        turn = turn_of(message, specs, history, self._others, request.system_prompt or "")
        self.turn = turn._replace(context=context_of(context, request.runtime))

    def revised(self, decision: Decision) -> ModelResponse[Any]:
        message, answers = apply(decision, self.turn, self._message, self._others)
        if message is self._message:
            return self._response
        # Approval goes by name and overlooks answers. It would ask about a blocked call, and answer it a second time.
        message = _renamed(message, {one.tool_call_id: f"{_SET_ASIDE}{one.name}"[:64] for one in answers})
        result = [message if one is self._message else one for one in self._response.result]
        return dataclasses.replace(self._response, result=[*result, *answers])


def _renamed(message: AIMessage, names: Mapping[str, str]) -> AIMessage:
    calls = [{**call, "name": names.get(call["id"] or "", call["name"])} for call in message.tool_calls]
    return message.model_copy(update={"tool_calls": calls})


def _output_tools(response_format: Any) -> set[str]:
    if isinstance(response_format, AutoStrategy):
        response_format = ToolStrategy(response_format.schema)
    return {spec.name for spec in response_format.schema_specs} if isinstance(response_format, ToolStrategy) else set()
