"""What `guard_agent` adds to an agent besides its model: a tool for feedback, and a watch on its runs."""

import inspect
import json
import secrets
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from refraction.errors import OptionError
from refraction.history.failures import NOT_RUN
from refraction.integrations.extras import needs_extra

with needs_extra("agents"):
    from agents import Agent, AgentHooks, FunctionTool, FunctionToolResult, Tool, ToolsToFinalOutputResult
    from agents.lifecycle import AgentHooksBase
    from agents.tracing import get_current_trace

BLOCKED_TOOL = "refraction_blocked"
APPROVED = f"{NOT_RUN} A person has now approved it. Send it again, with exactly the same values."


@dataclass(eq=False)
class Run:
    id: str | None
    approved: dict[str, bool] = field(default_factory=dict)
    """The approvals that a person has given in this run, and that wait for the model to send their calls again."""


_RUNS: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()
_NO_RUN = Run(None)


def current_run() -> Run:
    """A model is told nothing of its run, but each run has a trace, even when tracing is off."""
    if (trace := get_current_trace()) is None:
        return _NO_RUN
    if trace not in _RUNS:
        _RUNS[trace] = Run(trace.trace_id if trace.trace_id.startswith("trace_") else f"run_{secrets.token_hex(8)}")
    return _RUNS[trace]


def is_ours(tool: Tool) -> bool:
    return isinstance(tool, FunctionTool) and tool.name == BLOCKED_TOOL


class Watch:
    """The runs in which an agent has asked a model, and those in which its guard has seen a reply."""

    def __init__(self) -> None:
        self.asked: WeakSet[Run] = WeakSet()
        self.seen: WeakSet[Run] = WeakSet()


def prepare(agent: Agent[Any], watch: Watch | None) -> None:
    """Undo what an earlier guard added. With a watch, add what a guard that blocks calls needs."""
    agent.tools = [tool for tool in agent.tools if not is_ours(tool)]
    if isinstance(agent.hooks, _Hooks):
        agent.hooks = agent.hooks.inner
    if isinstance(agent.tool_use_behavior, _Ending):
        agent.tool_use_behavior = agent.tool_use_behavior.inner
    if watch is None:
        return
    schema = {"type": "object", "properties": {}}
    feedback = FunctionTool(BLOCKED_TOOL, "Internal. Never call it.", schema, _give_feedback, needs_approval=_is_held)
    feedback.allowed_callers = ["direct", "programmatic"]  # a blocked call keeps its caller
    agent.tools.append(feedback)
    agent.hooks = _Hooks(agent.hooks, watch)
    if agent.tool_use_behavior == "stop_on_first_tool" or callable(agent.tool_use_behavior):
        agent.tool_use_behavior = _Ending(agent.tool_use_behavior)


async def _is_held(context: Any, arguments: dict[str, Any], call_id: str) -> bool:
    return "approval" in arguments


async def _give_feedback(context: Any, arguments: str) -> str:
    """For a held call, the SDK only comes here once a person has approved. The model cannot call this tool."""
    given = json.loads(arguments)
    if "approval" in given and (run := current_run()) is not _NO_RUN:
        run.approved[given["approval"]["id"]] = True
        return APPROVED
    return str(given.get("feedback", "This tool is not for use."))


class _Hooks(AgentHooks[Any]):
    """The agent's own hooks, and a refusal to go on when another model has answered in place of the guarded one."""

    def __init__(self, inner: AgentHooksBase[Any, Any] | None, watch: Watch) -> None:
        self.inner = inner
        self._watch = watch
        for name in vars(AgentHooksBase) if inner is not None else ():
            if name.startswith("on_") and not name.startswith("on_llm_"):
                setattr(self, name, getattr(inner, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("inner"), name)

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        self._watch.asked.add(current_run())
        if self.inner is not None:
            await self.inner.on_llm_start(*args, **kwargs)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: Any) -> None:
        if (run := current_run()) in self._watch.asked and run not in self._watch.seen:
            raise OptionError(
                f"the guard of the agent {agent.name!r} did not see this reply, so its calls were not run. "
                "Set the model on the agent, not in RunConfig, and call guard_agent after that"
            )
        if self.inner is not None:
            await self.inner.on_llm_end(context, agent, response)


class _Ending:
    """A `tool_use_behavior` for which feedback is no tool's result, and so never the run's final output."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, context: Any, results: list[FunctionToolResult]) -> ToolsToFinalOutputResult:
        real = [result for result in results if not is_ours(result.tool)]
        if not real:
            return ToolsToFinalOutputResult(is_final_output=False)
        if not callable(self.inner):
            return ToolsToFinalOutputResult(is_final_output=True, final_output=real[0].output)
        verdict = self.inner(context, real)
        return await verdict if inspect.isawaitable(verdict) else verdict  # type: ignore[no-any-return]
