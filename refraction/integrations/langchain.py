"""Middleware for LangChain's `create_agent`."""

import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from refraction.integrations import needs_extra
from refraction.integrations.adapter import (
    HostContext,
    ModelReply,
    context_of,
    decide,
    held_calls,
    refusal_of_edit,
    with_held_allowed,
    with_reviewer_edit,
)
from refraction.integrations.langchain_common import (
    BLOCKED_MARK,
    EDITED_MARK,
    HELD_MARK,
    AllowedCalls,
    ApprovalLoop,
    apply_decision,
    can_pause,
    latest_turn,
    read_reply,
    tool_specs,
)
from refraction.model.questions import Question
from refraction.model.values import Json, as_json, canonical, get_at
from refraction.runtime import Decision, Guard
from refraction.runtime.decision import internals_of
from refraction.runtime.driver import ASYNC, SYNC, Driver, run_sync
from refraction.runtime.guard import guard_of
from refraction.runtime.modes import only_observes

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.structured_output import AutoStrategy, ToolStrategy
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage, RemoveMessage, ToolCall, ToolMessage
    from langchain_core.messages.tool import invalid_tool_call
    from langchain_core.tracers.context import register_configure_hook
    from langchain_core.utils.json import parse_partial_json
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
        self._passed = AllowedCalls()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return run_sync(self._guard_model(SYNC, request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await self._guard_model(ASYNC, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return run_sync(self._guard_tool(SYNC, request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await self._guard_tool(ASYNC, request, handler)

    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """Give the blocked calls their names back, now that approval is over, and drop any second result."""
        message, answers = latest_turn(state["messages"])
        names = {one.tool_call_id: one.name or "" for one in answers if BLOCKED_MARK in one.response_metadata}
        if message is None or not names:
            return None
        # Middleware that limits or refuses calls answers them too, and providers refuse a second answer.
        second = (one for one in answers if one.tool_call_id in names and BLOCKED_MARK not in one.response_metadata)
        return {"messages": [_renamed(message, names), *(RemoveMessage(one.id) for one in second if one.id)]}

    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    async def _guard_model(
        self, driver: Driver, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> ModelResponse[Any]:
        """Ask the model, and return its response with the calls repaired or blocked."""
        with _listening() as streamed:
            response = await driver.either(handler, handler, request)
        reply = _Reply(self.guard, request, response, streamed, self._context)
        revised = reply.revised(await decide(driver, self.guard, reply.turn))
        if message := latest_turn(revised.result)[0]:
            self._passed.note(message)
        return revised

    async def _guard_tool(
        self, driver: Driver, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        """Run a call. It is judged again first if it waits for a person, or if a reviewer has edited it."""
        if (loop := self._held(request) or self._edited(request)) is None:
            return await driver.either(handler, handler, request)
        call, decision = request.tool_call, await loop.decide(driver)
        if refusal := await refusal_of_edit(driver, decision, call["name"]):
            return _marked(ToolMessage(refusal, tool_call_id=call["id"], name=call["name"], status="error"), request)
        request = request.override(tool_call={**call, "args": decision.calls[0].arguments})
        return _marked(await driver.either(handler, handler, request), request)

    def _held(self, request: ToolCallRequest) -> ApprovalLoop | None:
        """Return the approval loop for a held call, or None for any other.

        The person is asked here, because resuming the model's node would ask the model again and get other values.
        """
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
        return ApprovalLoop(
            self.guard, with_reviewer_edit(turn, edited) if edited else turn, [mark["question"]] if is_same else ()
        )

    def _alone(
        self, request: ToolCallRequest, message: AIMessage, beside: Sequence[ToolCall] = (), instructions: str = ""
    ) -> ModelReply:
        """Read one call as a reply of its own, with the calls `beside` it as already made."""
        messages = request.state["messages"]
        before = messages[: next(place for place, one in enumerate(messages) if one is message)]
        before += [AIMessage("", tool_calls=[*beside])] if beside else []
        specs = tool_specs({one.name: one for one in (*request.runtime.tools, request.tool) if one}.values())
        turn = read_reply(
            self.guard, AIMessage("", tool_calls=[request.tool_call], id=message.id), specs, before, (), instructions
        )
        return turn._replace(context=context_of(self._context, get_runtime()))

    def _edited(self, request: ToolCallRequest) -> ApprovalLoop | None:
        """Return the loop that judges an edited call. After a restart, any call may have been edited."""
        messages, call = request.state["messages"], request.tool_call
        message = latest_turn(messages)[0]
        if not (message and request.tool) or self._passed.is_same(message, call):
            return None
        if only_observes(self.guard.mode, self.guard.policy):
            return None
        return ApprovalLoop(self.guard, with_reviewer_edit(self._alone(request, message), call["args"]))


def _marked(answer: Any, request: ToolCallRequest) -> Any:
    """Note an edited call on its result, so that limits count the values that ran, even after a restart."""
    call, message = request.tool_call, latest_turn(request.state["messages"])[0]
    if not isinstance(answer, ToolMessage) or (message and call in message.tool_calls):
        return answer
    edit = {"name": call["name"], "args": call["args"], "content": answer.content}
    return answer.model_copy(update={"response_metadata": answer.response_metadata | {EDITED_MARK: edit}})


class _Reply:
    """The model's response, read for a guard and written back with the decision."""

    def __init__(
        self,
        guard: Guard,
        request: ModelRequest[Any],
        response: ModelResponse[Any],
        streamed: "_StreamListener",
        context: HostContext,
    ) -> None:
        self._response = response
        self._message = latest_turn(response.result)[0] or AIMessage("")
        self._others = _output_tools(request.response_format)
        history = request.state["messages"] if request.state else request.messages
        message, specs = streamed.restored(self._message), tool_specs(request.tools)
        turn = read_reply(guard, message, specs, history, self._others, request.system_prompt or "")
        self.turn = turn._replace(context=context_of(context, request.runtime), asks_people=not can_pause(guard))

    def revised(self, decision: Decision) -> ModelResponse[Any]:
        held = {} if self.turn.asks_people else _marks(decision)
        message, answers = apply_decision(with_held_allowed(decision, held), self.turn, self._message, self._others)
        if held:
            message = message.model_copy(update={"response_metadata": message.response_metadata | {HELD_MARK: held}})
        if message is self._message:
            return self._response
        # Approval goes by name and overlooks answers. It would ask about a blocked call, and answer it a second time.
        message = _renamed(message, {one.tool_call_id: f"{_SET_ASIDE}{one.name}"[:64] for one in answers})
        result = [message if one is self._message else one for one in self._response.result]
        return dataclasses.replace(self._response, result=[*result, *answers])


def _marks(decision: Decision) -> dict[str | None, Json]:
    """Return what is needed to judge each held call again, by its id."""
    held, store = [*held_calls(decision).items()], internals_of(decision).tracking.store
    if store.retention.limits and not store.ledger:  # with a restart between two answers, neither call sees the other
        held = held[:1]
    return {call_id: _mark(decision, question) for call_id, question in held}


def _mark(decision: Decision, question: Question) -> Json:
    """Describe one held call for the checkpoint.

    The system prompt is unknown when the tool runs and must not be stored, so only the values taken from it are kept.
    """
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


@dataclass(slots=True)
class _Streamed:
    id: str = ""
    pieces: list[str] = field(default_factory=list)


class _StreamListener(BaseCallbackHandler):
    """Collects the text of each call's arguments as it is streamed.

    LangChain completes `{"path": "/data/tm` into a valid call and then drops the text, which would hide that the call
    was cut off.
    """

    run_inline = True

    def __init__(self) -> None:
        self._calls: list[_Streamed] = []
        self._open: dict[tuple[UUID, Any], _Streamed] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            key, call_id = (run_id, piece.get("index")), piece.get("id") or ""
            if key not in self._open or (call_id and self._open[key].id not in ("", call_id)):
                self._open[key] = _Streamed()
                self._calls.append(self._open[key])
            self._open[key].id = call_id or self._open[key].id
            self._open[key].pieces.append(piece.get("args") or "")

    def restored(self, message: AIMessage) -> AIMessage:
        """Move each call whose text was not whole JSON to the message's invalid calls, with that text."""
        broken = [(one.id, text) for one in self._calls if not _is_whole(text := "".join(one.pieces))]
        if not broken:
            return message
        # Ids may be missing or shared, so a call is also known by what LangChain made of its text.
        completed = [(call_id, _completed(text)) for call_id, text in broken]
        valid, invalid = [], list(message.invalid_tool_calls)
        for call in message.tool_calls:
            if (known := (call["id"] or "", call["args"])) in completed:
                invalid.append(
                    invalid_tool_call(name=call["name"], id=call["id"], args=broken[completed.index(known)][1])
                )
            else:
                valid.append(call)
        return message.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid})


_listener: ContextVar[_StreamListener | None] = ContextVar("refraction_streamed_arguments", default=None)
register_configure_hook(_listener, inheritable=True)


@contextmanager
def _listening() -> Iterator[_StreamListener]:
    """Listen to the models that are called inside the block. This does not make them stream."""
    listener = _StreamListener()
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)


def _completed(text: str) -> Any:
    try:
        return parse_partial_json(text)
    except (ValueError, RecursionError):
        return None


def _is_whole(text: str) -> bool:
    try:
        json.loads(text.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
