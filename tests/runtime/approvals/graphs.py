"""A scripted agent in LangGraph, built anew for each leg of a run, as after a restart."""

import asyncio
import json
import pickle
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from refraction.integrations.langchain import RefractionMiddleware
from refraction.integrations.langgraph import guard_node, route_calls
from tests.runtime.approvals.bank import PLANTED, POLICY, USER

THREAD = {"configurable": {"thread_id": "t"}}


def tools_noting(done):
    def pay(to: str, amount: int) -> str:
        """Pay someone."""
        done.append(amount)
        return "Sent."

    def read_inbox() -> str:
        """The latest mail."""
        return PLANTED

    def send_email(recipient: str, body: str = "") -> str:
        """Send a mail."""
        done.append(recipient)
        return "Sent."

    return [pay, read_inbox, send_email]


class Scripted(GenericFakeChatModel):
    turns: list

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        calls = self.turns.pop(0) if self.turns else []
        made = [{"name": name, "args": args, "id": f"c{len(messages)}_{n}"} for n, (name, args) in enumerate(calls)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=made))])


def node(model, tools, saver, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("refraction", guard_node(tools, **options))
    graph.add_node("tools", ToolNode(tools))
    for edge in ((START, "model"), ("model", "refraction"), ("tools", "model")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("refraction", route_calls())
    return graph.compile(checkpointer=saver)


def middleware(model, tools, saver, system_prompt=None, **options):
    guards = [RefractionMiddleware(**options)]
    return create_agent(model, tools, middleware=guards, checkpointer=saver, system_prompt=system_prompt)


class Thread:
    def __init__(self, build, *turns, is_async=False, has_saver=True, config=THREAD, **options):
        self.build, self.is_async, self.config, self.options = build, is_async, config, {"policy": POLICY} | options
        self.model, self.done = Scripted(turns=[*turns], messages=iter(())), []
        self.saver = InMemorySaver() if has_saver else None

    @property
    def graph(self):
        return self.build(self.model, tools_noting(self.done), self.saver, **self.options)

    def run(self, given=None):
        """The interrupts at which it stops."""
        given, graph = given or {"messages": [USER]}, self.graph
        state = asyncio.run(graph.ainvoke(given, self.config)) if self.is_async else graph.invoke(given, self.config)
        self.results = [message.text for message in state["messages"] if message.type == "tool"]
        return state.get("__interrupt__", [])

    def resume(self, answer):
        return self.run(Command(resume=answer))

    def save(self, file):
        storage = {thread: dict(spaces) for thread, spaces in self.saver.storage.items()}
        file.write_bytes(pickle.dumps((storage, dict(self.saver.writes), dict(self.saver.blobs))))

    def load(self, file):
        storage, writes, blobs = pickle.loads(file.read_bytes())
        for thread, spaces in storage.items():
            self.saver.storage[thread].update(spaces)
        self.saver.writes.update(writes)
        self.saver.blobs.update(blobs)


if __name__ == "__main__":
    outcomes = []
    for build in (node, middleware):
        for answer in (True, False):
            (thread := Thread(build)).load(Path(sys.argv[1], build.__name__))
            outcomes.append([len(thread.resume(answer)), thread.done])
    print(json.dumps(outcomes))
