"""The OpenAI Agents SDK: `guard_agent` puts a guard between an agent's model and its tools.

The SDK's own hooks come after approval, or never see an unknown name or a handoff. So a blocked call is redirected
to a tool that only returns its feedback. The model is not told of that tool, and is shown its own call again.
"""

import dataclasses
import inspect
import json
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from refraction.api.result import request_of
from refraction.errors import OptionError
from refraction.history.failures import NOT_RUN
from refraction.history.history import History
from refraction.integrations import adapter, needs_extra
from refraction.integrations.adapter import HostContext, ModelReply, RawCall, RevisedCall
from refraction.integrations.openai_agents_schemas import parameters_of, with_nulls
from refraction.messages.events import Gap
from refraction.model.calls import Step
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.runtime import Decision, Guard
from refraction.runtime.asking import note_approval
from refraction.runtime.driver import ASYNC
from refraction.runtime.guard import guard_of
from refraction.runtime.modes import only_observes
from refraction.runtime.tracking import Caller

with needs_extra("agents"):
    from agents import (
        Agent,
        AgentHooks,
        FunctionTool,
        FunctionToolResult,
        Handoff,
        Model,
        ModelProvider,
        ModelResponse,
        MultiProvider,
        Tool,
        ToolsToFinalOutputResult,
    )
    from agents.lifecycle import AgentHooksBase
    from agents.tracing import get_current_trace
    from openai.types.responses import ResponseCompletedEvent, ResponseFunctionToolCall, ResponseOutputItemDoneEvent

__all__ = ["guard_agent"]

A = TypeVar("A", bound=Agent[Any])

_KEPT_ELSEWHERE: dict[str, Literal["turns", "conversation", "content"]] = {
    "previous_response_id": "turns",
    "conversation_id": "conversation",
    "prompt": "content",
}
_BLOCKED_TOOL = "refraction_blocked"
_APPROVED = f"{NOT_RUN} A person has now approved it. Send it again, with exactly the same values."


def guard_agent(
    agent: A,
    guard: Guard | None = None,
    *,
    provider: ModelProvider | None = None,
    context: HostContext = None,
    pause_for_approval: bool = False,
    **options: Any,
) -> A:
    """Guard an agent in place, with the agents that it hands off to, and return it.

    It takes a `Guard`, or a guard's options. `provider` resolves a model that is given by name, in place of
    `RunConfig.model_provider`. A function for `context` is given the agent, in the task of its run. With
    `pause_for_approval`, a call that waits for a person interrupts the run, as with a tool's `needs_approval`.
    """
    if not isinstance(agent, Agent):
        raise OptionError(f"guard_agent takes an Agent, not a {type(agent).__name__}")
    chosen, provider = guard_of(guard, options), provider or MultiProvider()
    for one in _reachable(agent):
        if isinstance(one.model, _GuardedModel) and one is not agent:
            continue
        runs = _SeenRuns()
        one.model = _GuardedModel(one, provider, chosen, runs, context, pauses=pause_for_approval)
        _install(one, None if only_observes(chosen.mode, chosen.policy) else runs)
    return agent


class _GuardedModel(Model):
    """Wraps an agent's model, and has the guard judge each response before the runner sees it."""

    def __init__(
        self,
        agent: Agent[Any],
        provider: ModelProvider,
        guard: Guard,
        runs: "_SeenRuns",
        context: HostContext,
        *,
        pauses: bool,
    ) -> None:
        self.source: Model | str | None = agent.model.source if isinstance(agent.model, _GuardedModel) else agent.model
        is_implicit = not isinstance(self.source, Model) and agent._uses_implicit_model_settings()
        self._defaults = agent.model_settings if is_implicit else None
        self._provider = provider
        self._guard = guard
        self._runs = runs
        self._agent, self._context, self._pauses = agent, context, pauses

    @cached_property
    def _inner(self) -> Model:
        """The real model. It is resolved on first use, as the runner would, because that needs credentials."""
        return self.source if isinstance(self.source, Model) else self._provider.get_model(self.source)

    @property
    def model(self) -> Any:
        """The name that the SDK looks for on a model."""
        return self.source if isinstance(self.source, str) else getattr(self._inner, "model", None)

    def get_default_model_settings(self) -> Any:
        return self._inner.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner.get_retry_advice(request)

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner._get_request_settings(*args, **kwargs)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._inner._cleanup_on_run_end(owner)

    async def close(self) -> None:
        if "_inner" in vars(self):
            await self._inner.close()

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request = _Request(args, kwargs)
        response = await self._inner.get_response(**self._with_defaults(request.for_model()))
        output = await self._revised(response.output, request)
        return response if output is response.output else dataclasses.replace(response, output=output)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Pass deltas on at once, and hold each call's `output_item.done` until the whole reply is judged."""
        request = _Request(args, kwargs)
        holds_calls = not only_observes(self._guard.mode, self._guard.policy)
        items, held = [], []
        stream: Any = self._inner.stream_response(**self._with_defaults(request.for_model()))
        async with aclosing(stream) if hasattr(stream, "aclose") else nullcontext(stream):
            async for event in stream:
                if isinstance(event, ResponseOutputItemDoneEvent):
                    items.append(event.item)
                    if isinstance(event.item, ResponseFunctionToolCall) and holds_calls:
                        held.append(event)
                        continue
                elif isinstance(event, ResponseCompletedEvent):
                    written = event.response.output or items  # some backends leave the former empty
                    output = await self._revised(written, request)
                    calls = [pair for pair in enumerate(output) if isinstance(pair[1], ResponseFunctionToolCall)]
                    for number, (place, call) in enumerate(calls if held else ()):
                        yield held[min(number, len(held) - 1)].model_copy(update={"item": call, "output_index": place})
                    if output is not event.response.output:
                        event = event.model_copy(
                            update={"response": event.response.model_copy(update={"output": output})}
                        )
                yield event

    def _with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """Add the model's default settings, which the runner only does for a model that is given by name."""
        if self._defaults is None:
            return given
        chosen = given["model_settings"]
        settings = self._inner._get_request_settings(
            self._defaults.resolve(chosen),
            prompt=given.get("prompt"),
            has_tools=bool(given["tools"] or given["handoffs"]),
            implicit_fields={name for name in ("reasoning", "verbosity") if getattr(chosen, name) is None},
        )
        return given | {"model_settings": settings}

    async def _revised(self, output: list[Any], request: "_Request") -> list[Any]:
        """Judge the output, and return it with calls repaired and blocked ones sent to the feedback tool."""
        self._runs.seen.add(_current_run())
        items = [item for item in output if isinstance(item, ResponseFunctionToolCall) and request.judges(item)]
        for item in items:
            if item.name == _BLOCKED_TOOL:  # in `probe` it would run, and a model must not word a question to a person
                item.arguments = "{}"
        written = [RawCall(item.call_id, _qualified(item.name, item.namespace), item.arguments) for item in items]
        reply = adapter.as_reply(written, "length" if any(item.status == "incomplete" for item in items) else None)
        turn = ModelReply(
            reply,
            request.specs(),
            request.conversation(),
            request.history(self._guard),
            adapter.context_of(self._context, self._agent),
            {**_current_run().approved},
        )
        for step in request.refused() if self._pauses else ():
            note_approval(self._guard.audit, turn.conversation.id, step, "refused")
        decision = await adapter.decide(ASYNC, self._guard, turn)
        if not items or decision.mode == "probe":
            return output
        nulled = request.with_nulls(decision)
        if adapter.changes_nothing(decision, turn) and not nulled:
            return output
        if not decision.runnable and not any(map(_is_feedback_tool, request.given["tools"])):
            raise OptionError(f"the agent has lost its tool {_BLOCKED_TOOL}: call guard_agent after setting its tools")
        held = adapter.held_calls(decision) if self._pauses else {}
        revised = [
            request.item(items[one.source], one, held.get(one.call.id))
            for one in adapter.revised_calls(decision, written)
        ]
        for item in revised:
            item.arguments = nulled.get(item.call_id, item.arguments)
        return adapter.in_place_of(output, items, revised)


class _Request:
    """The arguments of one request to the model."""

    _POSITIONAL = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.given = dict(zip(self._POSITIONAL, args, strict=False)) | kwargs
        self._tools: list[Tool] = [tool for tool in self.given["tools"] if not _is_feedback_tool(tool)]
        self._functions = {tool.qualified_name: tool for tool in self._tools if isinstance(tool, FunctionTool)}
        handoffs = {one.tool_name: one for one in self.given["handoffs"]}
        self._parameters = {name: parameters_of(one) for name, one in (handoffs | self._functions).items()}
        self._history = [] if isinstance(self.given["input"], str) else self.given["input"]

    def for_model(self) -> dict[str, Any]:
        return self.given | {"tools": self._tools, "input": [*map(_as_written, self._history)] or self.given["input"]}

    def judges(self, item: ResponseFunctionToolCall) -> bool:
        """Whether the item calls a function tool. Some backends send structured output or built-in tools so too."""
        others = [tool.name for tool in self._tools if not isinstance(tool, FunctionTool)]
        others += ["json_tool_call"] if self.given["output_schema"] else []
        return item.name in self._functions or item.name not in others

    def specs(self) -> list[Json]:
        functions = [
            {
                "name": name,
                "description": tool.description,
                "inputSchema": self._parameters[name].schema,
                "outputSchema": tool.output_json_schema,
                "annotations": tool.mcp_annotations and tool.mcp_annotations.model_dump(mode="json"),
            }
            for name, tool in self._functions.items()
        ]
        return functions + [
            {
                "name": one.tool_name,
                "description": one.tool_description,
                "inputSchema": self._parameters[one.tool_name].schema,
            }
            for one in self.given["handoffs"]
            if one.tool_name not in self._functions
        ]

    def with_nulls(self, decision: Decision) -> dict[str | None, str]:
        """By id, the arguments of each allowed call that leaves out what its tool may yet require."""
        nulled = {}
        for call in decision.allowed:
            parameters = self._parameters.get(call.name)
            if parameters and parameters.needs_nulls and (request := request_of(decision.result)):
                arguments = with_nulls(call.arguments, request.catalog[call.name].input)
                if arguments != call.arguments:
                    nulled[call.id] = json.dumps(arguments, ensure_ascii=False)
        return nulled

    def conversation(self) -> Caller:
        stored = self.given.get("conversation_id")
        return Caller(stored or _current_run().id, is_made_up=not stored)

    def history(self, guard: Guard) -> History:
        given = self.given
        items = [("user", given["input"])] if isinstance(given["input"], str) else [*map(_as_written, self._history)]
        gap = next((Gap(hides=hides) for key, hides in _KEPT_ELSEWHERE.items() if given.get(key)), None)
        return adapter.history_of(guard, self.conversation(), items, given["system_instructions"] or "", gap)

    def refused(self) -> Iterator[Step]:
        """The held calls that a person has just refused. The SDK answers them itself."""
        items = [item for item in self._history if isinstance(item, dict)]
        latest = takewhile(lambda item: item.get("type") == "function_call_output", reversed(items))
        refused = {item["call_id"] for item in latest if item.get("output") != _APPROVED}
        for item in items:
            is_blocked = item.get("name") == _BLOCKED_TOOL and item.get("call_id") in refused
            if is_blocked and "approval" in (given := json.loads(item["arguments"])):
                yield Step(name=given["call"]["name"], arguments=json.loads(given["call"]["arguments"]))

    def item(
        self, written: ResponseFunctionToolCall, revised: RevisedCall, question: Question | None
    ) -> ResponseFunctionToolCall:
        """Write a revised call as an output item. A blocked one becomes a call to the feedback tool."""
        call = revised.call
        fields: dict[str, Any] = {"name": call.name, "namespace": None, "arguments": call.arguments}
        if tool := self._functions.get(call.name):
            namespace = call.name.removesuffix(tool.name)[:-1] or (tool.name if tool.defer_loading else None)
            fields |= {"name": tool.name, "namespace": namespace}
        if call.name == _qualified(written.name, written.namespace):
            fields |= {"name": written.name, "namespace": written.namespace}
        if revised.feedback is not None:
            approval = {"approval": question.model_dump(include={"id", "message"})} if question else {}
            arguments = json.dumps({"call": fields, "feedback": revised.feedback, **approval}, ensure_ascii=False)
            fields = {"name": _BLOCKED_TOOL, "namespace": None, "arguments": arguments}
        kept: dict[str, Any] = written.model_dump(exclude_unset=True) | fields | {"call_id": call.id}
        if call.id != written.call_id:
            kept.pop("id", None)
        return ResponseFunctionToolCall.model_construct(**{key: one for key, one in kept.items() if one is not None})


def _as_written(item: Any) -> Any:
    """Turn a call to the feedback tool back into the call that the model made."""
    if not isinstance(item, dict) or item.get("type") != "function_call" or item.get("name") != _BLOCKED_TOOL:
        return item
    call = json.loads(item["arguments"]).get("call", {})
    return item | {key: value for key, value in call.items() if value is not None}


def _qualified(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and namespace != name else name


def _reachable(agent: Agent[Any]) -> list[Agent[Any]]:
    """Return the agent and all those that it can hand off to."""
    found = [agent]
    for one in found:
        for handoff in one.handoffs:
            reference = getattr(handoff, "_agent_ref", None) if isinstance(handoff, Handoff) else None
            target = reference() if reference else handoff
            if isinstance(target, Agent) and not any(target is seen for seen in found):
                found.append(target)
    return found


@dataclass(eq=False)
class _AgentRun:
    id: str | None
    approved: dict[str, bool] = field(default_factory=dict)
    """The approvals that a person has given in this run, and that wait for the model to send their calls again."""


_RUNS: WeakKeyDictionary[Any, _AgentRun] = WeakKeyDictionary()
_NO_RUN = _AgentRun(None)


def _current_run() -> _AgentRun:
    """Find the current run by its trace. A model is told nothing of its run, but each run has a trace."""
    if (trace := get_current_trace()) is None:
        return _NO_RUN
    if trace not in _RUNS:
        _RUNS[trace] = _AgentRun(
            trace.trace_id if trace.trace_id.startswith("trace_") else f"run_{secrets.token_hex(8)}"
        )
    return _RUNS[trace]


def _is_feedback_tool(tool: Tool) -> bool:
    return isinstance(tool, FunctionTool) and tool.name == _BLOCKED_TOOL


class _SeenRuns:
    """The runs in which an agent has asked a model, and those in which its guard has seen a reply."""

    def __init__(self) -> None:
        self.asked: WeakSet[_AgentRun] = WeakSet()
        self.seen: WeakSet[_AgentRun] = WeakSet()


def _install(agent: Agent[Any], runs: _SeenRuns | None) -> None:
    """Add the feedback tool and the hooks to an agent, in place of an earlier guard's. None only removes them."""
    agent.tools = [tool for tool in agent.tools if not _is_feedback_tool(tool)]
    if isinstance(agent.hooks, _Hooks):
        agent.hooks = agent.hooks.inner
    if isinstance(agent.tool_use_behavior, _ToolUseBehavior):
        agent.tool_use_behavior = agent.tool_use_behavior.inner
    if runs is None:
        return
    schema = {"type": "object", "properties": {}}
    feedback = FunctionTool(_BLOCKED_TOOL, "Internal. Never call it.", schema, _give_feedback, needs_approval=_is_held)
    feedback.allowed_callers = ["direct", "programmatic"]  # a blocked call keeps its caller
    agent.tools.append(feedback)
    agent.hooks = _Hooks(agent.hooks, runs)
    if agent.tool_use_behavior == "stop_on_first_tool" or callable(agent.tool_use_behavior):
        agent.tool_use_behavior = _ToolUseBehavior(agent.tool_use_behavior)


async def _is_held(context: Any, arguments: dict[str, Any], call_id: str) -> bool:
    return "approval" in arguments


async def _give_feedback(context: Any, arguments: str) -> str:
    """Return a blocked call's feedback. For a held call, the SDK comes here only once a person has approved."""
    given = json.loads(arguments)
    if "approval" in given and (run := _current_run()) is not _NO_RUN:
        run.approved[given["approval"]["id"]] = True
        return _APPROVED
    return str(given.get("feedback", "This tool is not for use."))


class _Hooks(AgentHooks[Any]):
    """Runs the agent's own hooks, and stops the run if another model has answered in place of the guarded one."""

    def __init__(self, inner: AgentHooksBase[Any, Any] | None, runs: _SeenRuns) -> None:
        self.inner = inner
        self._runs = runs
        for name in vars(AgentHooksBase) if inner is not None else ():
            if name.startswith("on_") and not name.startswith("on_llm_"):
                setattr(self, name, getattr(inner, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("inner"), name)

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        self._runs.asked.add(_current_run())
        if self.inner is not None:
            await self.inner.on_llm_start(*args, **kwargs)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: Any) -> None:
        if (run := _current_run()) in self._runs.asked and run not in self._runs.seen:
            raise OptionError(
                f"the guard of the agent {agent.name!r} did not see this reply, so its calls were not run. "
                "Set the model on the agent, not in RunConfig, and call guard_agent after that"
            )
        if self.inner is not None:
            await self.inner.on_llm_end(context, agent, response)


class _ToolUseBehavior:
    """Wraps the agent's `tool_use_behavior`, so that feedback never becomes the run's final output."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, context: Any, results: list[FunctionToolResult]) -> ToolsToFinalOutputResult:
        real = [result for result in results if not _is_feedback_tool(result.tool)]
        if not real:
            return ToolsToFinalOutputResult(is_final_output=False)
        if not callable(self.inner):
            return ToolsToFinalOutputResult(is_final_output=True, final_output=real[0].output)
        verdict = self.inner(context, real)
        return await verdict if inspect.isawaitable(verdict) else verdict  # type: ignore[no-any-return]
