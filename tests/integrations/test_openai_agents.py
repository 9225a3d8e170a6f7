"""What is particular to the OpenAI Agents SDK."""

import asyncio
import json
from typing import Literal

import pytest
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelProvider,
    ProgrammaticToolCallingTool,
    RunConfig,
    Runner,
    RunState,
    ToolsToFinalOutputResult,
    function_tool,
    handoff,
    tool_namespace,
)
from agents.mcp import MCPServerStdio
from agents.mcp.util import MCPUtil
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp.types import Tool, ToolAnnotations
from openai.types.responses.response_function_tool_call import CallerProgram
from openai.types.responses.response_output_item import Program
from pydantic import BaseModel, Field

from refraction import Guard, OptionError
from refraction.integrations.openai_agents import guard_agent
from tests.integrations.harness import Play, Said, agents_model


def agent_of(play, **options):
    tools = [function_tool(tool, needs_approval=tool.__name__ == "send_email") for tool in play.tools()]
    return guard_agent(Agent(name="assistant", model=agents_model(play), tools=tools), **options)


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
def test_a_handoff_is_repaired_and_its_agent_is_guarded(wrap):
    play = Play([[Said("c2", "get_wether", '{"city": "Oslo"}')]])
    weather = Agent(name="weather", model=agents_model(play), tools=[function_tool(play.tools()[0])])
    model = ScriptedModel([[function_call("transfer_to_wether", "{}", call_id="c1")]])
    triage = Agent(name="triage", model=model, handoffs=[wrap(weather)])
    weather.handoffs.append(triage)
    assert Runner.run_sync(guard_agent(triage), "hello").last_agent is weather
    assert play.ran == [("get_weather", "Oslo", 1)]


def test_a_namespace_is_kept_or_supplied():
    play = Play([])
    tools = tool_namespace(name="sky", description="Weather.", tools=[function_tool(play.tools()[0])])
    calls = [
        function_call("get_wether", {"city": "Oslo"}, call_id="c1", namespace="sky"),
        function_call("get_weather", {"city": "Rome"}, call_id="c2", namespace="sky"),
        function_call("get_weather", {}, call_id="c3", namespace="sky"),
    ]
    model = ScriptedModel([calls, [assistant_message("done")]])
    Runner.run_sync(guard_agent(Agent(name="assistant", model=model, tools=tools)), "hello")
    assert sorted(play.ran) == [("get_weather", "Oslo", 1), ("get_weather", "Rome", 1)]
    seen = [(item["namespace"], item["name"]) for item in model.last_call.input if item.get("type") == "function_call"]
    assert seen == [("sky", "get_weather")] * 3


def test_a_named_model_keeps_its_default_settings():
    model = ScriptedModel([[assistant_message("done")]] * 2)

    class Provider(ModelProvider):
        def get_model(self, model_name):
            return model

    Runner.run_sync(Agent(name="assistant", model="gpt-5"), "hello", run_config=RunConfig(model_provider=Provider()))
    Runner.run_sync(guard_agent(Agent(name="assistant", model="gpt-5"), provider=Provider()), "hello")
    plain, guarded = (call.model_settings for call in model.calls)
    assert plain.reasoning is not None
    assert guarded == plain


def test_a_paused_run_resumes_under_another_guard():
    play = Play([[Said("c1", "send_emial", '{"to": "ann", "body": "Hi"}'), Said("c2", "get_weather", "{}")]])
    stored = Runner.run_sync(agent_of(play), "hello").to_state().to_string()

    async def resume(agent):
        state = await RunState.from_string(agent, stored)
        state.approve(state.get_interruptions()[0])
        return await Runner.run(agent, state)

    assert asyncio.run(resume(agent_of(play))).final_output == "done"
    assert play.ran == [("send_email", "ann", "Hi")]
    assert [call.name for call in play.calls] == ["send_email", "get_weather"]


def test_a_streams_finished_items_are_the_repaired_ones():
    async def names():
        result = Runner.run_streamed(agent_of(Play([[Said("c1", "get_wether", '{"city": "Oslo"}')]])), "hello")
        events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        items = [event.item for event in events if event.type == "response.output_item.done"]
        return [item.name for item in items if item.type == "function_call"]

    assert asyncio.run(names()) == ["get_weather"]


def test_concurrent_runs_do_not_share_a_count_of_repeats():
    guard = Guard(max_repeats=1)

    async def many():
        agents = [agent_of(Play([[Said("c1", "get_weather", "{}")]]), guard=guard) for _ in range(5)]
        return await asyncio.gather(*(Runner.run(agent, "hello") for agent in agents))

    assert [result.final_output for result in asyncio.run(many())] == ["done"] * 5


def test_guarding_twice_is_guarding_once():
    play = Play([[Said("c1", "get_weather", "{}")]])
    assert Runner.run_sync(guard_agent(agent_of(play)), "hello").final_output == "done"
    assert play.offered == ["get_weather", "send_email"]


def test_tools_that_were_replaced_afterwards_are_reported():
    agent = agent_of(Play([[Said("c1", "get_weather", "{}")]]))
    agent.tools = agent.tools[:1]
    with pytest.raises(OptionError, match="after setting its tools"):
        Runner.run_sync(agent, "hello")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("how", ["run_config", "clone"])
def test_no_call_runs_if_another_model_answers_in_place_of_the_guarded_one(how, streamed):
    play = Play([[Said("c1", "get_weather", '{"city": "Oslo", "wind": true}')]])
    agent, other = agent_of(play), agents_model(play)
    given = (agent.clone(model=other), "hello") if how == "clone" else (agent, "hello")
    config = RunConfig(model=other if how == "run_config" else None)

    async def run():
        if not streamed:
            return await Runner.run(*given, run_config=config)
        return [event async for event in Runner.run_streamed(*given, run_config=config).stream_events()]

    with pytest.raises(OptionError, match="did not see this reply"):
        asyncio.run(run())
    assert play.ran == []


def test_the_agents_own_hooks_still_fire_once():
    class Hooks(AgentHooks):
        def __init__(self):
            self.seen = []

        async def on_llm_end(self, context, agent, response):
            self.seen.append("reply")

        async def on_tool_start(self, context, agent, tool):
            self.seen.append(tool.name)

    play = Play([[Said("c1", "get_wether", '{"city": "Oslo"}')]])
    agent = Agent(name="assistant", model=agents_model(play), tools=[function_tool(play.tools()[0])], hooks=Hooks())
    Runner.run_sync(guard_agent(guard_agent(agent)), "hello")
    assert agent.hooks.seen == ["reply", "get_weather", "reply"]


@pytest.mark.parametrize(
    "behavior", ["stop_on_first_tool", lambda _, results: ToolsToFinalOutputResult(True, results[0].output)]
)
def test_feedback_is_never_the_final_output(behavior):
    bad, good = ("get_weather", "{}"), ("get_weather", '{"city": "Oslo"}')
    play = Play([[Said("c1", *bad)], [Said("c2", *bad), Said("c3", *good)]])
    tools = [function_tool(play.tools()[0])]
    agent = guard_agent(Agent(name="assistant", model=agents_model(play), tools=tools, tool_use_behavior=behavior))
    assert Runner.run_sync(agent, "hello").final_output == '{"sky": "clear in Oslo"}'


class Filter(BaseModel):
    kind: Literal["filter"]
    owner: str | None
    label: str | None = None


class Everything(BaseModel):
    kind: Literal["all"]


class Search(BaseModel):
    folder: str | None
    limit: int | None = 5
    filters: list[Filter] | None = None


def answer_to(name, arguments, *, streamed=False, mode="repair", **fields):
    model = ScriptedModel([[function_call(name, arguments, call_id="c1")], [assistant_message("done")]])
    agent = guard_agent(Agent(name="assistant", model=model, **fields), mode=mode)

    async def stream():
        async for _ in Runner.run_streamed(agent, "hello").stream_events():
            pass

    asyncio.run(stream() if streamed else Runner.run(agent, "hello"))
    return model.last_call.input[-1]["output"]


def find(
    one: Filter = Field(description="Inlined by the SDK."),  # noqa: B008
    either: Filter | Everything | None = Field(None, discriminator="kind"),  # noqa: B008
    many: list[Filter] = Field(default_factory=list),  # noqa: B008
) -> str:
    return f"ran with {many}"


class Finder:
    def __call__(self, one: Filter, either: Filter | None = None, many: tuple[Filter, ...] = ()) -> str:
        return f"ran with {list(many)}"


@pytest.mark.parametrize("function", [find, Finder()])
def test_what_a_function_requires_is_known_at_any_depth(function):
    tools = [function_tool(function, name_override="find")]
    whole, short = {"kind": "filter", "owner": None}, {"kind": "filter"}
    assert answer_to("find", {"one": whole, "either": whole}, tools=tools) == "ran with []"
    for arguments in ({"one": short}, {"one": whole, "many": [short]}):
        assert "owner" in answer_to("find", arguments, tools=tools)
    assert "either" in answer_to("find", {"one": whole, "either": short}, tools=tools)


def made_by_hand():
    async def search(context, arguments):
        return Search.model_validate_json(arguments).model_dump_json()

    return FunctionTool("search", "Search.", Search.model_json_schema(), search)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("name", "mode"), [("search", "repair"), ("search", "validate"), ("Search", "repair")])
def test_a_tool_whose_validator_is_hidden_gets_explicit_nulls(name, mode, streamed):
    answer = answer_to(name, {"filters": [{"kind": "filter"}]}, tools=[made_by_hand()], mode=mode, streamed=streamed)
    filters = [{"kind": "filter", "owner": None, "label": None}]
    assert json.loads(answer) == {"folder": None, "limit": 5, "filters": filters}


def test_a_destructive_tool_gets_no_null_that_the_model_did_not_write():
    schema = {"type": "object", "properties": {"folder": {"type": ["string", "null"]}}, "additionalProperties": False}
    hints = ToolAnnotations(destructive_hint=True)
    listed = Tool(name="search", input_schema=schema, annotations=hints)
    tool = MCPUtil.to_function_tool(
        listed, MCPServerStdio({"command": "never-started"}), convert_schemas_to_strict=True
    )
    assert tool.strict_json_schema
    assert "folder is missing" in answer_to("search", {}, tools=[tool])


def test_a_handoff_gets_explicit_nulls():
    given = []
    clerk = Agent(name="clerk", model=ScriptedModel([[assistant_message("done")]]))
    to_clerk = handoff(clerk, on_handoff=lambda context, search: given.append(search), input_type=Search)
    model = ScriptedModel([[function_call("transfer_to_clerk", "{}", call_id="c1")]])
    Runner.run_sync(guard_agent(Agent(name="triage", model=model, handoffs=[to_clerk])), "hello")
    assert given == [Search(folder=None)]


def test_a_program_s_blocked_call_gets_its_feedback():
    weather = function_tool(Play([]).tools()[0], allowed_callers=["programmatic"])
    program = Program(id="pg", call_id="p", code="", fingerprint="f", type="program")
    call = function_call("get_weather", "{}", call_id="c")
    call.caller = CallerProgram(type="program", caller_id="p")
    model = ScriptedModel([[program, call], [assistant_message("done")]])
    agent = guard_agent(Agent(name="a", model=model, tools=[ProgrammaticToolCallingTool(), weather]))
    (answer,) = [item for item in Runner.run_sync(agent, "Oslo?").to_input_list() if "output" in item]
    assert ("city is missing" in answer["output"], answer["caller"]["caller_id"]) == (True, "p")
