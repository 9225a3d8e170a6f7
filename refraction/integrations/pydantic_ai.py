"""A capability for pydantic-ai agents."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from refraction.conversation.history import framework_history
from refraction.integrations import turns
from refraction.integrations.extras import needs_extra
from refraction.integrations.turns import HostContext, ModelReply, RawCall, Ruling
from refraction.model.values import Json, canonical
from refraction.runtime import Guard
from refraction.runtime.guard import guard_of
from refraction.runtime.modes import only_observes
from refraction.runtime.tracking import Caller

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelMessage, ModelResponse, RetryPromptPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models import ModelRequestContext

__all__ = ["RefractionCapability"]

_BLOCKED = "refraction_blocked"
"""In a call's `provider_details`, the feedback that blocks it. There it survives a pause for approval."""


class RefractionCapability(AbstractCapability[Any]):
    """Repairs or blocks each call before it is approved or run. It takes a `Guard`, or a guard's options.

    A function for `context` is given the run's `RunContext`.
    """

    def __init__(self, guard: Guard | None = None, *, context: HostContext = None, **options: Any) -> None:
        super().__init__()
        self.guard = guard_of(guard, options)
        self._context = context

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        parameters = request_context.model_request_parameters
        outputs = {tool.name for tool in parameters.output_tools}
        parts = [part for part in response.tool_calls if part.tool_name not in outputs]
        written = [RawCall(part.tool_call_id, part.tool_name, part.args or {}) for part in parts]
        reply = turns.as_reply(written, response.finish_reason)
        specs = [_spec(tool) for tool in parameters.function_tools]
        turn = self._turn(ctx, response, reply, specs)
        decision = await turns.adecide(self.guard, turn)
        if not parts or turns.changes_nothing(decision, turn):
            return response
        ruled = turns.rulings(decision, written)
        revised = [_revised(parts[one.source], written[one.source], one) for one in ruled]
        if request_context.streaming:
            # When text comes first, `run_stream` ignores the response returned here, and runs the parts it streamed.
            for source, part in _one_for_each(ruled, revised).items():
                vars(parts[source]).update(vars(part))
        return dataclasses.replace(response, parts=turns.in_place_of(response.parts, parts, revised))

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if (feedback := _feedback(call)) is not None:
            raise ToolFailed(feedback)  # unlike ModelRetry, it leaves the count of repeats to the guard
        return await self._approved(ctx, call, tool_def, args) if ctx.tool_call_approved else args

    async def _approved(self, ctx: RunContext[Any], call: ToolCallPart, tool: ToolDefinition, args: Any) -> Any:
        """Arguments that the reviewer has replaced are judged again, and stand in the history as they run."""
        responses = (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse))
        response = next(responses, None)
        parts = response.tool_calls if response else ()
        part = next((part for part in parts if part.tool_call_id == call.tool_call_id), None)
        if not (response and part) or part.args == call.args or only_observes(self.guard.mode, self.guard.policy):
            return args
        reply = turns.as_reply([RawCall(call.tool_call_id, call.tool_name, call.args or {})], None)
        turn = turns.as_edited(self._turn(ctx, response, reply, [_spec(tool)]), call.args)
        decision = await turns.adecide(self.guard, turn)
        if refusal := turns.refusal_of_edit(decision, call.tool_name):
            raise ToolFailed(refusal)
        part.args, part.id = decision.calls[0].arguments, None
        return part.args

    def _turn(self, ctx: RunContext[Any], response: ModelResponse, reply: Json, specs: list[Json]) -> ModelReply:
        history = framework_history([*takewhile(lambda message: message is not response, ctx.messages)])
        conversation, is_made_up = ctx.conversation_id or ctx.run_id, not ctx.conversation_id
        caller = Caller(conversation, is_made_up=is_made_up, reply=response.timestamp.isoformat())
        return ModelReply(reply, specs, caller, history, turns.context_of(self._context, ctx))

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: Any) -> None:
        """Without a handler, `run_stream` hands a call over for approval as it was streamed, before its repair."""

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A call to an unknown tool reaches no tool hook. The framework answers it, and the feedback is added here."""
        messages = request_context.messages
        blocked = _blocked(messages)
        for part in messages[-1].parts if blocked else ():
            if isinstance(part, RetryPromptPart | ToolReturnPart) and isinstance(part.content, str):
                feedback = blocked.get(part.tool_call_id, "")
                if feedback not in part.content:
                    part.content = f"{part.content}\n{feedback}"
        return request_context


def _spec(tool: ToolDefinition) -> Json:
    hints = tool.annotations
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters_json_schema,
        "outputSchema": tool.return_schema,
        "annotations": dataclasses.asdict(hints) if dataclasses.is_dataclass(hints) else hints,
    }


def _revised(part: ToolCallPart, written: RawCall, ruling: Ruling) -> ToolCallPart:
    call = ruling.call
    if canonical(call) != canonical(written):
        # OpenAI replays its own stored copy of a call that keeps its item id.
        part = dataclasses.replace(part, tool_name=call.name, args=call.arguments, tool_call_id=call.id, id=None)
    if ruling.feedback is not None:
        part = dataclasses.replace(part, provider_details={**(part.provider_details or {}), _BLOCKED: ruling.feedback})
    return part


def _one_for_each(ruled: Sequence[Ruling], revised: Sequence[ToolCallPart]) -> dict[int, ToolCallPart]:
    """By the place of each written call, its own revision. Those that were unpacked or inserted have longer ids."""
    pairs = sorted(zip(ruled, revised, strict=True), key=lambda pair: -len(pair[1].tool_call_id))
    return {ruling.source: part for ruling, part in pairs}


def _feedback(call: ToolCallPart) -> str | None:
    return (call.provider_details or {}).get(_BLOCKED)


def _blocked(messages: Sequence[ModelMessage]) -> Mapping[str, str]:
    response = next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)
    calls = response.tool_calls if response else ()
    return {call.tool_call_id: feedback for call in calls if (feedback := _feedback(call))}
