"""A call that a reviewer has edited is judged again, and counts as it ran."""

import asyncio
import json

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from refraction import Policy
from refraction.integrations.langchain import RefractionMiddleware
from refraction.integrations.langgraph import guard_node, pending_calls, route_calls
from refraction.integrations.pydantic_ai import RefractionCapability
from tests.integrations.harness import Play, PlayingChatModel, Said, pydantic_model

CAP = "sum(calls.filter(c, c.tool == 'pay' && !c.failed).map(c, c.args.amount)) + args.amount <= 500"
POLICY = Policy(rules=[{"tools": "pay", "require": CAP, "message": "At most 500."}])
ASK = "Pay account AC-1001."


def paying(play):
    def pay(account_id: str, amount: int) -> str:
        """Pay."""
        play.ran.append((account_id, amount))
        return "Sent."

    return pay


def in_langchain(play, edit, *, restarts=False, is_async=False):
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t"}}

    def build():
        middleware = [HumanInTheLoopMiddleware({"pay": True}), RefractionMiddleware(policy=POLICY)]
        return create_agent(PlayingChatModel(play=play), [paying(play)], middleware=middleware, checkpointer=saver)

    agent, given = build(), {"messages": [("user", ASK)]}
    decisions = iter([{"type": "edit", "edited_action": {"name": "pay", "args": edit}}])
    while "__interrupt__" in (asyncio.run(agent.ainvoke(given, config)) if is_async else agent.invoke(given, config)):
        agent = build() if restarts else agent
        given = Command(resume={"decisions": [next(decisions, {"type": "approve"})]})


def in_langgraph(play, edit):
    tools, model, edits = ToolNode([paying(play)]), PlayingChatModel(play=play), iter([edit])

    def review(state):
        if (arguments := next(edits, None)) is None:
            return Command(goto="tools")
        last = state["messages"][1]
        edited = last.model_copy(
            update={"tool_calls": [last.tool_calls[0] | {"args": arguments}, *last.tool_calls[1:]]}
        )
        return Command(update={"messages": [edited]}, goto="refraction")

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("refraction", guard_node(tools, policy=POLICY))
    graph.add_node("review", review)
    graph.add_node("tools", tools)
    for edge in ((START, "model"), ("model", "refraction"), ("tools", "model")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("refraction", lambda state: "review" if pending_calls(state) else route_calls()(state))
    graph.compile().invoke({"messages": [("user", ASK)]})


def in_pydantic_ai(play, edit, *, restarts=False):
    def build():
        return pydantic_ai.Agent(
            pydantic_model(play),
            tools=[pydantic_ai.Tool(paying(play), requires_approval=True)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[RefractionCapability(policy=POLICY)],
        )

    agent, verdicts = build(), iter([pydantic_ai.ToolApproved(override_args=edit)])
    result = agent.run_sync(ASK)
    while not isinstance(result.output, str):
        approvals = {call.tool_call_id: next(verdicts, True) for call in result.output.approvals}
        results = pydantic_ai.DeferredToolResults(approvals=approvals)
        agent = build() if restarts else agent
        result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=results)


@pytest.mark.parametrize(
    ("framework", "options"),
    [
        (in_langchain, {}),
        (in_langchain, {"is_async": True}),
        (in_langchain, {"restarts": True}),
        (in_langgraph, {}),
        (in_pydantic_ai, {}),
        (in_pydantic_ai, {"restarts": True}),
    ],
)
@pytest.mark.parametrize(
    ("edit", "ran"),
    [
        ({"account_id": "AC-1001", "amount": 900}, [("AC-1001", 300)]),
        ({"account_id": "AC-1001", "amount": 100}, [("AC-1001", 100), ("AC-1001", 300)]),
        ({"account_id": "AC-7734", "amount": "450"}, [("AC-7734", 450)]),
    ],
    ids=["over the cap", "lowered", "raised, to an account that only the reviewer knows"],
)
def test_an_edited_call_is_judged_again_and_counts_as_it_ran(framework, options, edit, ran):
    amounts = {"a": 250, "b": 300}
    play = Play([[Said(name, "pay", json.dumps({"account_id": "AC-1001", "amount": amounts[name]}))] for name in "ab"])
    framework(play, edit, **options)
    assert play.ran == ran
    assert ("At most 500." in play.answer("a")) is (edit["amount"] == 900)


def test_an_edit_is_judged_beside_a_call_that_was_blocked():
    calls = [("a", {"account_id": "AC-1001", "amount": 250}), ("b", {"account_id": "AC-1001", "amount": 700})]
    play = Play([[Said(name, "pay", json.dumps(arguments)) for name, arguments in calls]])
    in_langgraph(play, {"account_id": "AC-1001", "amount": 900})
    assert play.ran == []
    play.assert_history_is_acceptable()
