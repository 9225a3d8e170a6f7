"""Middleware for LangChain's `create_agent`."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from refraction.integrations.extras import needs_extra
from refraction.integrations.interrupts import Pausing, can_pause
from refraction.integrations.langchain_streams import StreamedArguments, streamed_arguments
from refraction.integrations.langchain_turns import (
    BLOCKED_MARK,
    EDITED_MARK,
    HELD_MARK,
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
    held_calls,
    refusal_of_edit,
    with_held,
)
from refraction.model.questions import Question
from refraction.model.values import Json, as_json, canonical, get_at
from refraction.runtime import Decision, Guard
from refraction.runtime.decision import workings_of
from refraction.runtime.guard import guard_of
from refraction.runtime.modes import only_observes

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.structured_output import AutoStrategy, ToolStrategy
    from langchain_core.messages import AIMessage, RemoveMessage, ToolCall, ToolMessage
    from langgraph.runtime import get_runtime

__all__ = ["RefractionMiddleware"]

_SET_ASIDE = "blocked_"


class RefractionMiddleware(AgentMiddleware[Any, Any, Any]):
    """Repairs or blocks each call before it is approved or run. It takes a `Guard`, or a guard's options.

    List it last, so that it sees the tools that other middleware adds or hides. A function for `context` is given
    the run's `Runtime`. With a checkpointer, it interrupts the run for each approval that `on_question` leaves open.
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
            reply = _Reply(request, handler(request), streamed, self._context, pauses=can_pause(self.guard))
        return self._noted(reply.revised(decide(self.guard, reply.turn)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        with streamed_arguments() as streamed:
            reply = _Reply(request, await handler(request), streamed, self._context, pauses=can_pause(self.guard))
        return self._noted(reply.revised(await adecide(self.guard, reply.turn)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """A call that waits for a person, or that a reviewer has edited, is judged again."""
        if (pausing := self._held(request) or self._edited(request)) is None:
            return handler(request)
        request, refusal = _as_judged(request, pausing.decide())
        return _marked(refusal or handler(request), request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if (pausing := self._held(request) or self._edited(request)) is None:
            return await handler(request)
        request, refusal = _as_judged(request, await pausing.adecide())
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

    def _held(self, request: ToolCallRequest) -> Pausing | None:
        """The person is asked here. To resume the model's node would ask the model again, for other values."""
        message, answers = latest_turn(request.state["messages"])
        call, marks = request.tool_call, message.response_metadata.get(HELD_MARK, {}) if message else {}
        if message is None or (mark := marks.get(call["id"])) is None:
            return None
        # The calls beside it may have run before a restart, and a limit must count them.
        skipped = {*marks, *(answer.tool_call_id for answer in answers)}
        beside = [one for one in message.tool_calls if one["id"] not in skipped]
        turn = self._alone(request, message, beside, mark["instructions"])
        edited = [
            value for name, value in call["args"].items() if canonical(value) != canonical(mark["args"].get(name))
        ]
        is_same = (call["name"], canonical(call["args"])) == (mark["name"], canonical(mark["args"]))
        return Pausing(self.guard, as_edited(turn, edited) if edited else turn, [mark["question"]] if is_same else ())

    def _alone(
        self, request: ToolCallRequest, message: AIMessage, beside: Sequence[ToolCall] = (), instructions: str = ""
    ) -> ModelReply:
        messages = request.state["messages"]
        before = messages[: next(place for place, one in enumerate(messages) if one is message)]
        before += [AIMessage("", tool_calls=[*beside])] if beside else []
        specs = tool_specs({one.name: one for one in (*request.runtime.tools, request.tool) if one}.values())
        turn = turn_of(AIMessage("", tool_calls=[request.tool_call], id=message.id), specs, before, (), instructions)
        return turn._replace(context=context_of(self._context, get_runtime()))

    def _edited(self, request: ToolCallRequest) -> Pausing | None:
        """After a restart nothing shows which calls were edited, so each may have been."""
        messages, call = request.state["messages"], request.tool_call
        message = latest_turn(messages)[0]
        if not (message and request.tool) or self._passed.is_same(message, call):
            return None
        if only_observes(self.guard.mode, self.guard.policy):
            return None
        return Pausing(self.guard, as_edited(self._alone(request, message), call["args"]))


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
        *,
        pauses: bool,
    ) -> None:
        self._response = response
        self._message = latest_turn(response.result)[0] or AIMessage("")
        self._others = _output_tools(request.response_format)
        history = request.state["messages"] if request.state else request.messages
        message, specs = streamed.restored(self._message), tool_specs(request.tools)
        turn = turn_of(message, specs, history, self._others, request.system_prompt or "")
        self.turn = turn._replace(context=context_of(context, request.runtime), asks_people=not pauses)

    def revised(self, decision: Decision) -> ModelResponse[Any]:
        held = {} if self.turn.asks_people else _marks(decision)
        message, answers = apply(with_held(decision, held), self.turn, self._message, self._others)
        if held:
            message = message.model_copy(update={"response_metadata": message.response_metadata | {HELD_MARK: held}})
        if message is self._message:
            return self._response
        # Approval goes by name and overlooks answers. It would ask about a blocked call, and answer it a second time.
        message = _renamed(message, {one.tool_call_id: f"{_SET_ASIDE}{one.name}"[:64] for one in answers})
        result = [message if one is self._message else one for one in self._response.result]
        return dataclasses.replace(self._response, result=[*result, *answers])


def _marks(decision: Decision) -> dict[str | None, Json]:
    """By id, what is needed to judge each held call again."""
    held, keeper = [*held_calls(decision).items()], workings_of(decision).tracking.keeper
    if keeper.retention.limits and not keeper.ledger:  # with a restart between two answers, neither call sees the other
        held = held[:1]
    return {call_id: _mark(decision, question) for call_id, question in held}


def _mark(decision: Decision, question: Question) -> Json:
    """The system prompt is not known by then and must not be stored, so only the values from it are."""
    call = next(call for call in decision.result.calls if call.step == question.step)
    given = (path for path, origins in call.origins.items() if any(origin.kind == "system" for origin in origins))
    instructions = as_json([get_at(call.arguments, path) for path in given])
    return {
        "name": call.name,
        "args": call.arguments,
        "question": question.model_dump(mode="json"),
        "instructions": instructions,
    }


def _renamed(message: AIMessage, names: Mapping[str, str]) -> AIMessage:
    calls = [{**call, "name": names.get(call["id"] or "", call["name"])} for call in message.tool_calls]
    return message.model_copy(update={"tool_calls": calls})


def _output_tools(response_format: Any) -> set[str]:
    if isinstance(response_format, AutoStrategy):
        response_format = ToolStrategy(response_format.schema)
    return {spec.name for spec in response_format.schema_specs} if isinstance(response_format, ToolStrategy) else set()
