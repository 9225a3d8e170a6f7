"""The agent of `conversation.json`, written with each SDK and framework. Each takes the upstream's address."""

import json
import os
import subprocess
from contextlib import nullcontext
from pathlib import Path

from upstream import CALLS, SCRIPT

ASKED = [step["user"] for step in SCRIPT if "user" in step]
SYSTEM = "You work at a library."
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
SCHEMAS = {
    "searchBooks": {"properties": {"title": TEXT, "limit": NUMBER}},
    "createLoan": {
        "properties": {"bookId": TEXT, "memberId": TEXT, "days": NUMBER},
        "required": ["bookId", "memberId"],
    },
    "getLoan": {"properties": {"loanId": NUMBER}, "required": ["loanId"]},
}
SPECS = [{"name": name, "description": name, "parameters": {"type": "object", **one}} for name, one in SCHEMAS.items()]
around_turn = nullcontext
"""A recording may put each of the user's turns in a trace of its own."""


def run_tool(name, arguments):
    first = next(iter(SCHEMAS[name]["properties"]))
    call = next(one for one in CALLS if one["name"] == name and one["arguments"][first] == arguments[first])
    return call.get("error") or json.dumps(call["result"])


def retried(send, **request):
    try:
        return send(**request)
    except Exception as error:
        if "busy" not in str(error):
            raise
        return send(**request)


def chat(url, *, wrap=lambda client: client, stream=False, send=None):
    import openai

    send = send or wrap(openai.OpenAI(base_url=url, api_key="none", max_retries=0)).chat.completions.create
    history, tools = [{"role": "system", "content": SYSTEM}], [{"type": "function", "function": one} for one in SPECS]
    for text in ASKED:
        history.append({"role": "user", "content": text})
        with around_turn():
            while history[-1]["role"] != "assistant":
                reply = retried(send, model="gpt-4o", messages=[*history], tools=tools, stream=stream)
                history.append(_gathered(reply) if stream else reply.choices[0].message.model_dump(exclude_none=True))
                for call in history[-1].get("tool_calls") or ():
                    result = run_tool(call["function"]["name"], json.loads(call["function"]["arguments"]))
                    history.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _gathered(chunks):
    text, calls = "", {}
    for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
        text += delta.content or ""
        for part in delta.tool_calls or ():
            new = {"id": part.id, "type": "function", "function": {"name": part.function.name, "arguments": ""}}
            calls.setdefault(part.index, new)["function"]["arguments"] += part.function.arguments
    return {"role": "assistant", "content": text or None} | ({"tool_calls": [*calls.values()]} if calls else {})


def responses(url, *, wrap=lambda client: client, stored=False, send=None):
    """With `stored`, a request has only what is new, and names the response before it."""
    import openai

    send = send or wrap(openai.OpenAI(base_url=url, api_key="none", max_retries=0)).responses.create
    history, tools, previous = [], [{"type": "function", **one} for one in SPECS], {}
    for text in ASKED:
        new = [{"role": "user", "content": text}]
        with around_turn():
            while new:
                history = new if stored else history + new
                reply = retried(send, model="gpt-4o", instructions=SYSTEM, input=history, tools=tools, **previous)
                previous = {"previous_response_id": reply.id} if stored else {}
                history = history + [item.model_dump(exclude_none=True) for item in reply.output]
                new = [
                    {"type": "function_call_output", "call_id": item.call_id}
                    | {"output": run_tool(item.name, json.loads(item.arguments))}
                    for item in reply.output
                    if item.type == "function_call"
                ]


def messages(url, *, wrap=lambda client: client, stream=False, send=None):
    import anthropic

    def streamed(**request):
        with client.messages.stream(**request) as events:
            for _ in events:
                pass
            return events.get_final_message()

    client = wrap(anthropic.Anthropic(base_url=url, api_key="none", max_retries=0))
    send = send or (streamed if stream else client.messages.create)
    tools = [{"name": one["name"], "description": one["name"], "input_schema": one["parameters"]} for one in SPECS]
    history, fixed = [], {"model": "claude-sonnet-4-5", "max_tokens": 99, "system": SYSTEM, "tools": tools}
    for told in ASKED:
        with around_turn():
            while told:
                history.append({"role": "user", "content": told})
                blocks = retried(send, messages=[*history], **fixed).content
                history.append({"role": "assistant", "content": [one.model_dump(exclude_none=True) for one in blocks]})
                results = [(one.id, run_tool(one.name, one.input)) for one in blocks if one.type == "tool_use"]
                told = [
                    {"type": "tool_result", "tool_use_id": key, "content": text, "is_error": text.startswith("Error")}
                    for key, text in results
                ]


def langchain(url, *, anthropic=False, callbacks=()):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    kind, name = (ChatAnthropic, "claude-sonnet-4-5") if anthropic else (ChatOpenAI, "gpt-4o")
    tools = [
        StructuredTool(name=one["name"], description=one["name"], args_schema=one["parameters"], func=_tool(one))
        for one in SPECS
    ]
    model = kind(model=name, base_url=url, api_key="none", max_retries=1)
    agent = create_agent(model, tools, system_prompt=SYSTEM, checkpointer=InMemorySaver())
    for text in ASKED:
        agent.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "t1"}, "callbacks": [*callbacks]})


def _tool(spec):
    return lambda **arguments: run_tool(spec["name"], arguments)


def pydantic_ai(url):
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all()
    tools = [Tool.from_schema(_tool(one), one["name"], one["name"], one["parameters"]) for one in SPECS]
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent, history = Agent(model, instructions=SYSTEM, tools=tools), []
    for text in ASKED:
        history = agent.run_sync(text, message_history=history).all_messages()


def openai_agents(url):
    import openai
    from agents import Agent, FunctionTool, Runner, set_default_openai_client

    async def invoke(context, arguments):
        return run_tool(context.tool_name, json.loads(arguments))

    set_default_openai_client(openai.AsyncOpenAI(base_url=url, api_key="none"), use_for_tracing=False)
    tools = [FunctionTool(one["name"], one["name"], one["parameters"], invoke, False) for one in SPECS]
    agent, history = Agent("librarian", instructions=SYSTEM, tools=tools, model="gpt-4o"), []
    for text in ASKED:
        history = Runner.run_sync(agent, [*history, {"role": "user", "content": text}]).to_input_list()


def gemini(url, *, wrap=lambda client: client):
    from google import genai

    client, history = wrap(genai.Client(api_key="none", http_options={"base_url": url})), []
    config = {"system_instruction": SYSTEM, "tools": [{"function_declarations": SPECS}]}
    for text in ASKED:
        told = [{"text": text}]
        while told:
            history.append(genai.types.Content(role="user", parts=told))
            reply = retried(client.models.generate_content, model="gemini-2.5-pro", contents=[*history], config=config)
            history.append(reply.candidates[0].content)
            results = [(call.name, _as_object(run_tool(call.name, call.args))) for call in reply.function_calls or ()]
            told = [{"function_response": {"name": name, "response": result}} for name, result in results]


def _as_object(result):
    return {"error": result} if result.startswith("Error") else json.loads(result)


def _or_raised(result):
    if result.startswith("Error"):
        raise LookupError(result)
    return result


def _functions(wrap):
    def searchBooks(title: str, limit: int = 10):
        """Find books."""
        return wrap(run_tool("searchBooks", locals()))

    def createLoan(bookId: str, memberId: str, days: int = 14):
        """Lend a book."""
        return wrap(run_tool("createLoan", locals()))

    def getLoan(loanId: int):
        """See a loan."""
        return wrap(run_tool("getLoan", locals()))

    return [searchBooks, createLoan, getLoan]


def adk(url):
    import asyncio

    from google.adk import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner

    os.environ["GOOGLE_API_KEY"] = "none"
    model = Gemini(model="gemini-2.5-pro", base_url=url, retry_options={"attempts": 2, "initial_delay": 0.1})
    agent = Agent(name="librarian", model=model, instruction=SYSTEM, tools=_functions(_as_object))
    asyncio.run(InMemoryRunner(agent).run_debug(ASKED, quiet=True))


def strands(url):
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    model = OpenAIModel(client_args={"base_url": url, "api_key": "none"}, model_id="gpt-4o")
    agent = Agent(model, system_prompt=SYSTEM, tools=[*map(tool, _functions(_or_raised))], callback_handler=None)
    for text in ASKED:
        agent(text)


def vercel(url):
    """NODE_PATH must lead to the packages that `vercel.cjs` requires."""
    given = {"url": url, "system": SYSTEM, "asked": ASKED, "specs": SPECS, "calls": CALLS}
    subprocess.run(["node", Path(__file__).with_name("vercel.cjs"), json.dumps(given)], check=True)
