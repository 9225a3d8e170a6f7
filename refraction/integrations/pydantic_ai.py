"""A capability for pydantic-ai agents."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from refraction.conversation.history import framework_history
from refraction.integrations import turns
from refraction.integrations.extras import needs_extra
from refraction.integrations.turns import HostContext, ModelReply, RawCall, Ruling
from refraction.model.values import Json, canonical
from refraction.runtime import Guard
from refraction.runtime.guard import guard_of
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
        history = framework_history([message for message in ctx.messages if message is not response])
        caller = Caller(ctx.conversation_id or ctx.run_id, is_made_up=not ctx.conversation_id)
        turn = ModelReply(reply, specs, caller, history, turns.context_of(self._context, ctx))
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
        return args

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
