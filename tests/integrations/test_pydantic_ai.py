"""What is particular to pydantic-ai."""

import asyncio

import httpx2
import openai
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models import override_allow_model_requests
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from refraction import Policy, ToolPolicy
from refraction.integrations.pydantic_ai import RefractionCapability
from tests.integrations.harness import Play, Said, pydantic_model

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


def test_a_tool_that_is_strict_for_the_provider_still_runs_without_its_optional_parameters():
    play = Play([])
    call = {"id": "c1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
    messages = iter([{"role": "assistant", "tool_calls": [call]}, {"role": "assistant", "content": "done"}])

    def respond(request):
        assert b'"required":["city","days","note"]' in request.content
        choices = [{"index": 0, "message": next(messages), "finish_reason": "stop"}]
        return httpx2.Response(
            200, json={"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": choices}
        )

    transport = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    client = openai.AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=transport)
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, tools=[Tool(play.tools()[0], strict=True)], capabilities=[RefractionCapability()])
    with override_allow_model_requests(True):
        agent.run_sync("hello")
    assert play.ran == [("get_weather", "Oslo", 1)]
