"""One scripted conversation, played inside each real framework."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call, parse_tool_call
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic_ai import messages as parts
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from refraction.integrations.langchain import RefractionMiddleware
from refraction.integrations.langgraph import guard_node, pending_calls, route_calls
from refraction.integrations.openai_agents import guard_agent
from refraction.integrations.pydantic_ai import RefractionCapability

agents.set_tracing_disabled(True)
pydantic_ai.models.ALLOW_MODEL_REQUESTS = False

GATED = "send_email"


REQUEST = "Write to ann@example.com or ann@park.example."


class Said(NamedTuple):
    id: str
    name: str
    arguments: str


@dataclass
class Play:
    """The model makes the calls of each turn, and then says "done"."""

    turns: list[list[Said]]
    cut_off: bool = False
    approve: bool = True
    ran: list[tuple[Any, ...]] = field(default_factory=list)
    approvals: list[tuple[str, dict]] = field(default_factory=list)
    calls: list[Said] = field(default_factory=list)
    """As the model saw them in its last request."""
    answers: list[tuple[str, str]] = field(default_factory=list)
    offered: list[str] = field(default_factory=list)
    requests: int = 0

    def tools(self) -> list[Callable[..., Any]]:
        def get_weather(city: str, days: int = 1, note: str | None = None) -> str:
            """The forecast for a city."""
            self.ran.append(("get_weather", city, days))
            return json.dumps({"sky": f"clear in {city}"})

        def send_email(to: str, body: str) -> str:
            """Send an email."""
            self.ran.append(("send_email", to, body))
            return "sent"

        return [get_weather, send_email]

    def next_turn(self) -> list[Said]:
        self.requests += 1
        return self.turns[self.requests - 1] if self.requests <= len(self.turns) else []

    def answer(self, call_id: str) -> str:
        return dict(self.answers)[call_id]

    def assert_history_is_acceptable(self) -> None:
        assert sorted(call.id for call in self.calls) == sorted(call_id for call_id, _ in self.answers)
        assert len({call.id for call in self.calls}) == len(self.calls)
        for call in self.calls:
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.name)
            assert isinstance(json.loads(call.arguments), dict)


def drain(how: str, run: Callable[[], Any], arun: Callable[[], Any], stream: Callable[[], Any]) -> Any:
    return run() if how == "sync" else asyncio.run(arun() if how == "async" else stream())


class PlayingChatModel(GenericFakeChatModel):
    play: Any
    messages: Iterator[Any] = iter(())

    def bind_tools(self, tools, **_):
        self.play.offered = [getattr(tool, "name", None) for tool in tools]
        return self

    def _turn(self, messages):
        said = [call for one in messages if isinstance(one, AIMessage) for call in one.tool_calls]
        self.play.calls = [Said(call["id"], call["name"], json.dumps(call["args"])) for call in said]
        self.play.answers = [(one.tool_call_id, one.text) for one in messages if isinstance(one, ToolMessage)]
        calls = self.play.next_turn()
        return calls, {"finish_reason": "length" if calls and self.play.cut_off else "stop"}

    def _generate(self, messages, *_, **__):
        calls, metadata = self._turn(messages)
        raw = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls]
        valid, invalid = [], []
        for call in raw:
            try:
                valid.append(parse_tool_call(call))
            except Exception as error:
                invalid.append(make_invalid_tool_call(call, str(error)))
        message = AIMessage(
            "" if calls else "done",
            tool_calls=valid,
            invalid_tool_calls=invalid,
            additional_kwargs={"tool_calls": raw} if raw else {},
            response_metadata=metadata,
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, *_, **__):
        calls, metadata = self._turn(messages)
        for index, call in enumerate(calls):
            for piece in (
                {"id": call.id, "name": call.name, "args": call.arguments[:5]},
                {"id": None, "name": None, "args": call.arguments[5:]},
            ):
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece | {"index": index}]))
        yield ChatGenerationChunk(message=AIMessageChunk("" if calls else "done", response_metadata=metadata))


def _run_graph(graph, play: Play, how: str) -> str:
    config = {"configurable": {"thread_id": f"thread-{id(play)}"}}
    given: Any = {"messages": [("user", REQUEST)]}

    async def stream():
        return [chunk async for chunk in graph.astream(given, config, stream_mode="messages")]

    while True:
        drain(how, lambda: graph.invoke(given, config), lambda: graph.ainvoke(given, config), stream)  # noqa: B023
        state = graph.get_state(config)
        if not state.interrupts:
            return state.values["messages"][-1].text
        asked = state.interrupts[0].value["action_requests"]
        play.approvals += [(one["name"], one["args"]) for one in asked]
        given = Command(resume={"decisions": [{"type": "approve" if play.approve else "reject"} for _ in asked]})


def in_langchain(play: Play, how: str, **options: Any) -> str:
    middleware = [HumanInTheLoopMiddleware({GATED: True}), RefractionMiddleware(**options)]
    agent = create_agent(PlayingChatModel(play=play), play.tools(), middleware=middleware, checkpointer=InMemorySaver())
    return _run_graph(agent, play, how)


def in_langgraph(play: Play, how: str, **options: Any) -> str:
    tools = ToolNode(play.tools())
    model = PlayingChatModel(play=play).bind_tools(tools.tools_by_name.values())

    def approve(state):
        gated = [call for call in pending_calls(state) if call["name"] == GATED]
        if gated and interrupt({"action_requests": gated})["decisions"][0]["type"] == "reject":
            return {"messages": [ToolMessage("no", tool_call_id=call["id"], status="error") for call in gated]}
        return {}

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("refraction", guard_node(tools, **options))
    graph.add_node("approve", approve)
    graph.add_node("tools", tools)
    for edge in ((START, "model"), ("model", "refraction"), ("refraction", "approve"), ("tools", "model")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("approve", route_calls())
    return _run_graph(graph.compile(checkpointer=InMemorySaver()), play, how)


def pydantic_model(play: Play) -> FunctionModel:
    def turn(messages, info):
        seen = [part for message in messages for part in message.parts]
        play.offered = [tool.name for tool in info.function_tools]
        play.calls = [
            Said(part.tool_call_id, part.tool_name, part.args if isinstance(part.args, str) else json.dumps(part.args))
            for part in seen
            if isinstance(part, parts.ToolCallPart)
        ]
        returns = (part for part in seen if part.part_kind in ("tool-return", "retry-prompt"))
        play.answers = [(part.tool_call_id, str(part.content)) for part in returns]
        return play.next_turn()

    def respond(messages, info):
        calls = [parts.ToolCallPart(call.name, call.arguments, call.id) for call in turn(messages, info)]
        reason = "length" if calls and play.cut_off else "stop"
        return parts.ModelResponse(calls or [parts.TextPart("done")], finish_reason=reason)

    async def stream(messages, info):
        calls = turn(messages, info)
        for index, call in enumerate(calls):
            yield {index: DeltaToolCall(call.name, call.arguments[:5], tool_call_id=call.id)}
            yield {index: DeltaToolCall(json_args=call.arguments[5:])}
        if not calls:
            yield "done"

    return FunctionModel(respond, stream_function=stream)


def in_pydantic_ai(play: Play, how: str, **options: Any) -> str:
    agent = pydantic_ai.Agent(
        pydantic_model(play),
        tools=[pydantic_ai.Tool(tool, requires_approval=tool.__name__ == GATED) for tool in play.tools()],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[RefractionCapability(**options)],
    )
    given: dict[str, Any] = {"user_prompt": REQUEST}

    def run():
        result = agent.run_sync(**given)
        return result.output, result.all_messages()

    async def arun():
        result = await agent.run(**given)
        return result.output, result.all_messages()

    async def stream():
        async with agent.run_stream(**given) as result:
            return await result.get_output(), result.all_messages()

    while True:
        output, history = drain(how, run, arun, stream)
        if isinstance(output, str):
            return output
        play.approvals += [(call.tool_name, call.args_as_dict()) for call in output.approvals]
        verdicts = {call.tool_call_id: play.approve for call in output.approvals}
        given = {
            "message_history": history,
            "deferred_tool_results": pydantic_ai.DeferredToolResults(approvals=verdicts),
        }


def agents_model(play: Play) -> ScriptedModel:
    def respond(request):
        items = [] if isinstance(request.input, str) else request.input
        play.offered = [tool.name for tool in request.tools]
        play.calls = [Said(i["call_id"], i["name"], i["arguments"]) for i in items if i.get("type") == "function_call"]
        play.answers = [(i["call_id"], i["output"]) for i in items if i.get("type") == "function_call_output"]
        calls = [function_call(call.name, call.arguments, call_id=call.id) for call in play.next_turn()]
        if calls and play.cut_off:
            calls[-1].status = "incomplete"
        return calls or [assistant_message("done")]

    return ScriptedModel([{"responder": respond}] * (len(play.turns) + 1))


def in_openai_agents(play: Play, how: str, **options: Any) -> str:
    tools = [agents.function_tool(tool, needs_approval=tool.__name__ == GATED) for tool in play.tools()]
    agent = guard_agent(agents.Agent(name="assistant", model=agents_model(play), tools=tools), **options)
    given: Any = REQUEST

    async def stream():
        result = agents.Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result

    def run():
        return agents.Runner.run_sync(agent, given)

    def arun():
        return agents.Runner.run(agent, given)

    while True:
        result = drain(how, run, arun, stream)
        if not result.interruptions:
            return result.final_output
        given = result.to_state()
        for item in result.interruptions:
            play.approvals.append((item.name, json.loads(item.arguments)))
            (given.approve if play.approve else given.reject)(item)


FRAMEWORKS = [in_langchain, in_langgraph, in_pydantic_ai, in_openai_agents]
