"""What is particular to LangChain and LangGraph."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallLimitMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from refraction import OptionError
from refraction.integrations.langchain import RefractionMiddleware
from refraction.integrations.langgraph import guard_node, route_calls
from tests.integrations.harness import Play, PlayingChatModel, Said, in_langchain

HELLO = {"messages": [("user", "hello")]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def graph_of(play, tools, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [PlayingChatModel(play=play).invoke(state["messages"])]})
    graph.add_node("refraction", guard_node(tools, **options))
    graph.add_node("tools", ToolNode(tools))
    for edge in ((START, "model"), ("model", "refraction"), ("tools", "model")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("refraction", route_calls())
    return graph.compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("arguments", ['{"city": "Par', '{"city": "Paris", "days": two}'])
@pytest.mark.parametrize("ids", [("c1", "c2"), ("c1", "c1"), ("", ""), (None, None)], ids=str)
def test_arguments_that_streaming_completed_or_trimmed_do_not_run(arguments, ids):
    play = Play([[Said(ids[0], "get_weather", arguments), Said(ids[1], "get_weather", '{"city": "Rome"}')]])
    in_langchain(play, "stream")
    assert play.ran == [("get_weather", "Rome", 1)]
    assert "was not run" in play.answer(play.calls[-1].id)
    play.assert_history_is_acceptable()


def test_every_copy_of_a_call_in_the_message_is_repaired():
    call = {"id": "c1", "name": "get_wether", "args": {"city": "Paris"}}
    content = [
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "c1", "name": "get_wether", "input": {}},
    ]
    raw = [{"id": "c1", "type": "function", "function": {"name": "get_wether", "arguments": '{"city": "Paris"}'}}]
    model = Scripted(
        messages=iter([AIMessage(content, tool_calls=[call], additional_kwargs={"tool_calls": raw}), "done"])
    )
    message = create_agent(model, Play([]).tools(), middleware=[RefractionMiddleware()]).invoke(HELLO)["messages"][1]
    assert "get_wether" not in message.model_dump_json()
    assert message.text == "Looking."


def test_an_answer_that_quotes_a_call_stays_an_answer():
    play, text = Play([]), '```\nget_weather(city="Paris")\n```'
    agent = create_agent(Scripted(messages=iter([text])), play.tools(), middleware=[RefractionMiddleware()])
    assert agent.invoke(HELLO)["messages"][-1].text == text
    assert play.ran == []


def test_structured_output_is_not_taken_for_a_misspelt_tool():
    class GetWeather(BaseModel):
        city: str

    play = Play([[Said("c1", "get_wether", '{"city": "Oslo"}')], [Said("c2", "GetWeather", '{"city": "Oslo"}')]])
    options = {"response_format": ToolStrategy(GetWeather), "middleware": [RefractionMiddleware()]}
    state = create_agent(PlayingChatModel(play=play), play.tools(), **options).invoke(HELLO)
    assert state["structured_response"] == GetWeather(city="Oslo")
    assert len(play.ran) == 1


def test_no_repair_leads_to_a_tool_that_other_middleware_hides():
    @wrap_model_call
    def hide(request, handler):
        return handler(request.override(tools=request.tools[:1]))

    play = Play([[Said("c1", "send_email", '{"to": "ann", "body": "Hi"}')]])
    create_agent(PlayingChatModel(play=play), play.tools(), middleware=[hide, RefractionMiddleware()]).invoke(HELLO)
    assert play.ran == []


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_listed_before_approval_it_still_repairs_first(mode):
    play = Play([[Said("c1", "send_emial", '{"to": "ann", "body": "Hi"}'), Said("c2", "send_email", "{}")]])
    options = {"interrupt_mode": mode} if mode == "per_call" else {}
    middleware = [RefractionMiddleware(), HumanInTheLoopMiddleware({"send_email": True}, **options)]
    agent = create_agent(PlayingChatModel(play=play), play.tools(), middleware=middleware, checkpointer=InMemorySaver())
    (asked,) = agent.invoke(HELLO, {"configurable": {"thread_id": "1"}})["__interrupt__"]
    assert "'to': 'ann'" in str(asked.value)
    assert play.ran == []


def test_injected_arguments_are_not_asked_for_and_reach_a_call_beside_a_blocked_one():
    @tool
    def count(word: str, state: Annotated[dict, InjectedState], runtime: ToolRuntime) -> str:
        """Count the messages."""
        return f"{word} {len(state['messages'])} {runtime.tool_call_id}"

    play = Play([[Said("c1", "count", '{"word": "seen"}'), Said("c2", "count", "{}")]])
    graph_of(play, [count]).invoke(HELLO, {"configurable": {"thread_id": "1"}})
    assert play.answer("c1") == "seen 3 c1"


def test_the_node_can_put_a_question_through_an_interrupt():
    play, config = Play([[Said("c1", "get_weather", "{}")]]), {"configurable": {"thread_id": "1"}}
    graph = graph_of(play, play.tools(), on_question=lambda question: interrupt(question.message))
    assert "city" in graph.invoke(HELLO, config)["__interrupt__"][0].value
    graph.invoke(Command(resume="Oslo"), config)
    assert play.ran == [("get_weather", "Oslo", 1)]


def test_runs_without_a_thread_do_not_share_a_count_of_repeats():
    middleware, prompt = RefractionMiddleware(max_repeats=1), SystemMessage("Be brief.", id="shared")
    for _ in range(3):
        model = Scripted(messages=iter([AIMessage("", tool_calls=[{"id": "c1", "name": "get_weather", "args": {}}])]))
        stream = create_agent(model, Play([]).tools(), middleware=[middleware]).stream({"messages": [prompt, "hello"]})
        answer = next(update for update in stream if "model" in update)["model"]["messages"][-1]
        assert "already failed" not in answer.text


def test_a_blocked_call_that_other_middleware_answers_too_keeps_one_answer():
    play = Play([[Said("c1", "get_weather", '{"city": "Oslo"}'), Said("c2", "get_weather", "{}")]])
    middleware = [ToolCallLimitMiddleware(run_limit=1), RefractionMiddleware()]
    create_agent(PlayingChatModel(play=play), play.tools(), middleware=middleware).invoke(HELLO)
    play.assert_history_is_acceptable()
    assert "city is missing" in play.answer("c2")


def test_a_node_in_the_wrong_place_says_so():
    with pytest.raises(OptionError, match="straight after the model"):
        guard_node([]).invoke({"messages": []})
