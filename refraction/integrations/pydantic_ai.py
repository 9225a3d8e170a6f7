"""A capability for pydantic-ai agents."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from refraction.integrations import adapter, needs_extra
from refraction.integrations.adapter import HostContext, ModelReply, RawCall, RevisedCall
from refraction.model.calls import Step
from refraction.model.questions import Question
from refraction.model.values import Json, canonical
from refraction.runtime import Guard
from refraction.runtime.asking import note_approval
from refraction.runtime.driver import ASYNC
from refraction.runtime.guard import guard_of
from refraction.runtime.modes import only_observes
from refraction.runtime.tracking import Caller

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
    from pydantic_ai.messages import ModelMessage, ModelResponse, RetryPromptPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models import ModelRequestContext

__all__ = ["RefractionCapability"]

_BLOCKED = "refraction_blocked"
"""In a call's `provider_details`, the feedback that blocks it. There it survives a pause for approval."""
_HELD = "refraction_approval"
"""There, and in the `metadata` of the deferred request, the `id` and `message` of the approval that it waits for."""


class RefractionCapability(AbstractCapability[Any]):
    """Repairs or blocks each call before it is approved or run. It takes a `Guard`, or a guard's options.

    A function for `context` is given the run's `RunContext`. With `pause_for_approval`, a call that waits for a
    person is deferred, as that of a tool with `requires_approval` is.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        context: HostContext = None,
        pause_for_approval: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.guard = guard_of(guard, options)
        self._context, self._pauses = context, pause_for_approval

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
        reply = adapter.as_reply(written, response.finish_reason)
        specs = [_spec(tool) for tool in parameters.function_tools]
        turn = self._turn(ctx, response, reply, specs)
        decision = await adapter.decide(ASYNC, self.guard, turn)
        if not parts or adapter.changes_nothing(decision, turn):
            return response
        # An external tool's call goes to the host as one to run, and never comes back to be judged.
        external = {tool.name for tool in parameters.function_tools if tool.kind == "external"}
        own = {call.id for call in decision.calls if self._pauses and call.name not in external}
        held = {call_id: question for call_id, question in adapter.held_calls(decision).items() if call_id in own}
        ruled = adapter.revised_calls(adapter.with_held_allowed(decision, held), written)
        revised = [_revised(parts[one.source], written[one.source], one, held.get(one.call.id)) for one in ruled]
        if request_context.streaming:
            # When text comes first, `run_stream` ignores the response returned here, and runs the parts it streamed.
            for source, part in _one_for_each(ruled, revised).items():
                vars(parts[source]).update(vars(part))
        return dataclasses.replace(response, parts=adapter.in_place_of(response.parts, parts, revised))

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if (feedback := _feedback(call)) is not None:
            raise ToolFailed(feedback)  # unlike ModelRetry, it leaves the count of repeats to the guard
        return await self._approved(ctx, call, tool_def, args) if ctx.tool_call_approved else args

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if (held := _held(call)) and not ctx.tool_call_approved:
            raise ApprovalRequired({_HELD: held})
        return args

    async def _approved(self, ctx: RunContext[Any], call: ToolCallPart, tool: ToolDefinition, args: Any) -> Any:
        """Judge an approved call again, if it was held or the reviewer has replaced its arguments."""
        responses = (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse))
        response = next(responses, None)
        parts = response.tool_calls if response else ()
        part = next((part for part in parts if part.tool_call_id == call.tool_call_id), None)
        if not (response and part) or only_observes(self.guard.mode, self.guard.policy):
            return args
        held, is_edited = _held(part), part.args != call.args
        if not (held or is_edited):
            return args
        reply = adapter.as_reply([RawCall(call.tool_call_id, call.tool_name, call.args or {})], None)
        specs = [*map(_spec, (ctx.tools | {tool.name: tool}).values())]
        turn = self._turn(ctx, response, reply, specs, _ran_beside(ctx.messages, response) if held else ())
        turn = turn._replace(answers={held["id"]: True}) if held else turn
        turn = adapter.with_reviewer_edit(turn, _changes(part, call) if held else call.args) if is_edited else turn
        decision = await adapter.decide(ASYNC, self.guard, turn)
        if refusal := await adapter.refusal_of_edit(ASYNC, decision, call.tool_name):
            raise ToolFailed(refusal)
        if not is_edited and not decision.result.edits:
            return args
        part.args, part.id = decision.calls[0].arguments, None
        return part.args

    def _turn(
        self,
        ctx: RunContext[Any],
        response: ModelResponse,
        reply: Json,
        specs: list[Json],
        later: Sequence[ModelMessage] = (),
    ) -> ModelReply:
        messages = [*takewhile(lambda message: message is not response, ctx.messages), *later]
        conversation, is_made_up = ctx.conversation_id or ctx.run_id, not ctx.conversation_id
        caller = Caller(conversation, is_made_up=is_made_up, reply=response.timestamp.isoformat())
        history = adapter.history_of(self.guard, caller, messages)
        return ModelReply(reply, specs, caller, history, adapter.context_of(self._context, ctx))

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: Any) -> None:
        """Add our question to each request for approval.

        The handler must exist in any case: without one, `run_stream` hands a call over as it was streamed, before its
        repair.
        """
        for call in requests.approvals:
            if held := _held(call):  # its tool may have asked for an approval itself
                requests.metadata[call.tool_call_id] = requests.metadata.get(call.tool_call_id, {}) | {_HELD: held}

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Log refused approvals, and add the feedback for calls to unknown tools, which reach no tool hook."""
        messages = request_context.messages
        blocked = _blocked(messages)
        for call in _denied(messages) if self._pauses else ():
            step = Step(name=call.tool_name, arguments=call.args_as_dict())
            note_approval(self.guard.audit, ctx.conversation_id or ctx.run_id, step, "refused")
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


def _revised(part: ToolCallPart, written: RawCall, revision: RevisedCall, question: Question | None) -> ToolCallPart:
    call = revision.call
    if canonical(call) != canonical(written):
        # OpenAI replays its own stored copy of a call that keeps its item id.
        part = dataclasses.replace(part, tool_name=call.name, args=call.arguments, tool_call_id=call.id, id=None)
    if question or revision.feedback is not None:
        mark = {_HELD: question.model_dump(include={"id", "message"})} if question else {_BLOCKED: revision.feedback}
        part = dataclasses.replace(part, provider_details={**(part.provider_details or {}), **mark})
    return part


def _one_for_each(ruled: Sequence[RevisedCall], revised: Sequence[ToolCallPart]) -> dict[int, ToolCallPart]:
    """Return each written call's own revision, by its place. Unpacked and inserted calls have longer ids."""
    pairs = sorted(zip(ruled, revised, strict=True), key=lambda pair: -len(pair[1].tool_call_id))
    return {revision.source: part for revision, part in pairs}


def _feedback(call: ToolCallPart) -> str | None:
    return (call.provider_details or {}).get(_BLOCKED)


def _held(call: ToolCallPart) -> Json:
    return (call.provider_details or {}).get(_HELD)


def _blocked(messages: Sequence[ModelMessage]) -> Mapping[str, str]:
    return {call.tool_call_id: feedback for call in _latest_calls(messages) if (feedback := _feedback(call))}


def _denied(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    """The held calls that a person has just refused. The framework answers them itself."""
    returns = (part for part in messages[-1].parts if isinstance(part, ToolReturnPart))
    denied = {part.tool_call_id for part in returns if part.outcome == "denied"}
    return [call for call in _latest_calls(messages) if call.tool_call_id in denied and _held(call)]


def _latest_calls(messages: Sequence[ModelMessage]) -> Sequence[ToolCallPart]:
    response = next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)
    return response.tool_calls if response else ()


def _ran_beside(messages: Sequence[ModelMessage], response: ModelResponse) -> list[ModelMessage]:
    """Return the calls that ran beside the held ones, with their results. A restarted guard has no other record."""
    later = [*takewhile(lambda message: message is not response, reversed(messages))][::-1]
    answered = {
        part.tool_call_id
        for message in later
        for part in message.parts
        if isinstance(part, ToolReturnPart | RetryPromptPart)
    }
    ran = [call for call in response.tool_calls if call.tool_call_id in answered]
    return [dataclasses.replace(response, parts=ran), *later] if ran else []


def _changes(part: ToolCallPart, call: ToolCallPart) -> list[Json]:
    before = part.args_as_dict()
    return [value for name, value in call.args_as_dict().items() if canonical(value) != canonical(before.get(name))]
