"""Times an agent's whole run in each framework, with its adapter and without, as a ratio of CPU times.

The model is a script and the tools return at once, so the framework's own work is all that the adapter is set against.
A run may go on from a conversation that has had earlier turns, to show how a turn's cost grows with them.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

os.environ |= {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

from refraction import Policy
from refraction.integrations.langchain import RefractionMiddleware
from refraction.integrations.langgraph import guard_node, route_calls
from refraction.integrations.openai_agents import guard_agent
from refraction.integrations.pydantic_ai import RefractionCapability

Tools = list[Callable[..., str]]
Run = Callable[[], Any]

REQUEST = "Pay invoice INV-1000, and each one that follows it."
LIMIT = "sum(calls.filter(c, c.tool == 'pay_invoice' && !c.failed).map(c, c.args.amount)) + args.amount <= 1e6"
POLICIES = {
    "defaults": Policy(),
    "a limit, and untrusted": Policy(rules=[{"tools": ["pay_invoice"], "require": LIMIT}], untrusted="ask"),
}


def receipt(number: int) -> str:
    lines = [{"sku": f"S-{number}-{line}", "text": "Blue widgets, boxed", "price": 2.5} for line in range(15)]
    return json.dumps({"paid": lines, "next_invoice_id": f"INV-{1000 + number}"})


def make_tools(count: int, ran: list[str]) -> Tools:
    def pay_invoice(invoice_id: str, amount: float) -> str:
        """Pay an invoice, and name the next one."""
        ran.append(invoice_id)
        return receipt(len(ran))

    def unused(number: int) -> Callable[..., str]:
        def search(query: str, limit: int = 10, archived: bool = False) -> str:
            """Search one archive."""
            return ""

        search.__name__ = f"search_archive_{number}"
        return search

    return [pay_invoice, *map(unused, range(count - 1))]


def script(turns: int) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((f"call_{turn}", {"invoice_id": f"INV-{1000 + turn}", "amount": 5}) for turn in range(turns))


def past(earlier: int) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield the id, the arguments and the result of each call of the earlier turns."""
    for turn in range(5000, 5000 + earlier):
        yield f"call_{turn}", {"invoice_id": f"INV-{1000 + turn}", "amount": 5}, receipt(turn + 1)


def chat_messages(earlier: int) -> list[Any]:
    messages: list[Any] = [HumanMessage(REQUEST)] * bool(earlier)
    for id, args, result in past(earlier):
        call = {"id": id, "name": "pay_invoice", "args": args}
        messages += [AIMessage("", tool_calls=[call]), ToolMessage(result, tool_call_id=id)]
    return [*messages, HumanMessage(REQUEST)]


class ChatModel(GenericFakeChatModel):
    def bind_tools(self, tools: Any, **_: Any) -> "ChatModel":
        for tool in tools:  # as each provider's model does
            convert_to_openai_tool(tool)
        return self


def chat_model(turns: int) -> ChatModel:
    calls = [AIMessage("", tool_calls=[{"id": id, "name": "pay_invoice", "args": args}]) for id, args in script(turns)]
    return ChatModel(messages=iter([*calls, "Done."]))


def langchain(tools: Tools, turns: int, earlier: int, policy: Policy | None) -> Run:
    agent = create_agent(chat_model(turns), tools, middleware=[RefractionMiddleware(policy=policy)] if policy else [])
    return partial(agent.invoke, {"messages": chat_messages(earlier)}, {"recursion_limit": 5 * turns + 10})


def langgraph(tools: Tools, turns: int, earlier: int, policy: Policy | None) -> Run:
    graph, node, model = StateGraph(MessagesState), ToolNode(tools), chat_model(turns)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", node)
    graph.set_entry_point("model")
    graph.add_edge("tools", "model")
    if policy:
        graph.add_node("refraction", guard_node(node, policy=policy))
        graph.add_edge("model", "refraction")
        graph.add_conditional_edges("refraction", route_calls())
    else:
        graph.add_conditional_edges("model", tools_condition)
    return partial(graph.compile().invoke, {"messages": chat_messages(earlier)}, {"recursion_limit": 5 * turns + 10})


def in_pydantic_ai(tools: Tools, turns: int, earlier: int, policy: Policy | None) -> Run:
    parts = iter([*(ToolCallPart("pay_invoice", args, id) for id, args in script(turns)), TextPart("Done.")])
    usage = pydantic_ai.RequestUsage(input_tokens=1)  # or the scripted model counts the history's words
    model = FunctionModel(lambda messages, info: ModelResponse([next(parts)], usage=usage))
    agent = pydantic_ai.Agent(model, tools=tools, capabilities=[RefractionCapability(policy=policy)] if policy else [])
    messages: list[Any] = [ModelRequest([UserPromptPart(REQUEST)])] * bool(earlier)
    for id, args, result in past(earlier):
        messages.append(ModelResponse([ToolCallPart("pay_invoice", args, id)]))
        messages.append(ModelRequest([ToolReturnPart("pay_invoice", result, id)]))
    limits = pydantic_ai.UsageLimits(request_limit=None)
    return partial(agent.run_sync, REQUEST, message_history=messages, usage_limits=limits)


def openai_agents(tools: Tools, turns: int, earlier: int, policy: Policy | None) -> Run:
    replies = [[function_call("pay_invoice", json.dumps(args), call_id=id)] for id, args in script(turns)]
    model = ScriptedModel([*replies, [assistant_message("Done.")]])
    agent = agents.Agent(name="payer", model=model, tools=[agents.function_tool(tool) for tool in tools])
    agent = guard_agent(agent, policy=policy) if policy else agent
    items: list[Any] = [{"role": "user", "content": REQUEST}] * bool(earlier)
    for id, args, result in past(earlier):
        items.append({"type": "function_call", "call_id": id, "name": "pay_invoice", "arguments": json.dumps(args)})
        items.append({"type": "function_call_output", "call_id": id, "output": result})
    return partial(agents.Runner.run_sync, agent, [*items, {"role": "user", "content": REQUEST}], max_turns=turns + 1)


FRAMEWORKS = {"LangChain": langchain, "LangGraph": langgraph, "pydantic-ai": in_pydantic_ai, "Agents": openai_agents}


def seconds(framework: Callable[..., Run], tools: int, turns: int, earlier: int, policy: Policy | None) -> float:
    ran: list[str] = []
    run = framework(make_tools(tools, ran), turns, earlier, policy)
    start = time.process_time()
    run()
    spent = time.process_time() - start
    if len(ran) != turns:
        raise SystemExit(f"only {len(ran)} of {turns} calls ran")
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for name, framework in FRAMEWORKS.items():
        for tools, turns, earlier in ((10, 20, 0), (100, 20, 0), (10, 20, 100), (10, 20, 1000)):
            runs = [
                [seconds(framework, tools, turns, earlier, one) for one in (None, *POLICIES.values())]
                for _ in range(rounds)
            ]
            bare, *guarded = map(min, zip(*runs, strict=True))
            cells = (
                f"{policy} {spent / bare:.2f} ({(spent - bare) / turns * 1000:+.1f} ms a turn)"
                for policy, spent in zip(POLICIES, guarded, strict=True)
            )
            print(f"{name:12}{tools:4} tools{turns:4} turns after {earlier:4}: ", "; ".join(cells), flush=True)


if __name__ == "__main__":
    main()
