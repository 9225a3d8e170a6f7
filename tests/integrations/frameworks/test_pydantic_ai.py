"""What is particular to pydantic-ai."""

import asyncio

from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from refraction import Policy, ToolPolicy
from refraction.integrations.pydantic_ai import RefractionCapability
from tests.integrations.frameworks.harness import Play, Said, pydantic_model

NO_EMAIL = Policy(tools={"send_email": ToolPolicy(withheld=True)})


async def text_then_calls(messages, info):
    yield "Let me see."
    yield {0: DeltaToolCall("get_wether", '{"city": "Oslo"}', tool_call_id="c1")}
    yield {1: DeltaToolCall("send_email", '{"to": "ann", "body": "Hi"}', tool_call_id="c2")}


async def streamed(agent):
    async with agent.run_stream("hello") as result:
        return await result.get_output(), result.all_messages_json()


def test_calls_that_follow_streamed_text_are_guarded_too():
    play = Play([])
    model = FunctionModel(stream_function=text_then_calls)
    agent = Agent(
        model, tools=play.tools(), end_strategy="graceful", capabilities=[RefractionCapability(policy=NO_EMAIL)]
    )
    _, history = asyncio.run(streamed(agent))
    assert play.ran == [("get_weather", "Oslo", 1)]
    assert b"may not be called" in history


def test_a_block_survives_a_stored_history_and_an_approval():
    play = Play([])
    agent = Agent(
        FunctionModel(stream_function=text_then_calls),
        tools=[Tool(tool, requires_approval=True) for tool in play.tools()],
        output_type=[str, DeferredToolRequests],
        capabilities=[RefractionCapability(policy=NO_EMAIL)],
    )
    requests, history = asyncio.run(streamed(agent))
    approvals = DeferredToolResults(approvals={call.tool_call_id: True for call in requests.approvals})
    stored = ModelMessagesTypeAdapter.validate_json(history)
    agent.run_sync(message_history=stored, deferred_tool_results=approvals, model=pydantic_model(play))
    assert play.ran == [("get_weather", "Oslo", 1)]


def test_an_output_tool_is_left_to_the_framework():
    class Forecast(BaseModel):
        sky: str

    play = Play([[Said("c1", "get_wether", '{"city": "Oslo"}')], [Said("c2", "final_result", '{"sky": "clear"}')]])
    agent = Agent(pydantic_model(play), tools=play.tools(), output_type=Forecast, capabilities=[RefractionCapability()])
    assert agent.run_sync("hello").output == Forecast(sky="clear")


def test_a_tool_that_is_declared_destructive_takes_only_safe_edits():
    play = Play([[Said("c1", "send_emial", '{"to": "ann", "body": "Hi"}')]])
    tools = [Tool(play.tools()[1], annotations={"destructive": True})]
    Agent(pydantic_model(play), tools=tools, capabilities=[RefractionCapability()]).run_sync("hello")
    assert play.ran == []
    assert "If this is what you meant, send: send_email(" in play.answer("c1")
