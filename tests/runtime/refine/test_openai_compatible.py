import asyncio
import json

import openai
import pytest

from refraction import OptionError, Policy, Refine, ToolPolicy
from refraction.integrations.openai_compatible import OpenAIGenerator, ReplyError

OSLO = ("weather", '{"city": "Oslo"}')


@pytest.fixture(params=["sync", "async"])
def run(request):
    def run(loop, **inputs):
        inputs = inputs or {"prompt": "Weather in Oslo?"}
        return loop(**inputs) if request.param == "sync" else asyncio.run(loop.acall(**inputs))

    return run


def generator(endpoint, **options):
    return OpenAIGenerator("tiny", base_url=endpoint.url, **{"max_retries": 0} | options)


def test_a_repaired_completion_keeps_its_shape_and_ids(endpoint, catalog, run):
    endpoint.replies = [endpoint.says(None, ("Weather", '{"city": "Oslo", "days": "2"}'))]
    outcome = run(Refine(generator(endpoint, max_tokens=9), catalog=catalog))
    (call,) = outcome.output.choices[0].message.tool_calls
    assert (call.id, call.function.name, json.loads(call.function.arguments)["days"]) == ("call_0", "weather", 2)
    (request,) = endpoint.requests
    assert [tool["function"]["name"] for tool in request["tools"]] == ["weather", "send_mail"]
    assert (request["max_tokens"], request["messages"]) == (9, [{"role": "user", "content": "Weather in Oslo?"}])


def test_advice_answers_every_call_under_its_id(endpoint, catalog, run):
    endpoint.replies = [endpoint.says(None, OSLO, ("send_mail", '{"to": "Ann"}')), endpoint.says(None, OSLO)]
    assert run(Refine(generator(endpoint), catalog=catalog)).runnable
    _, said, *answers = endpoint.requests[1]["messages"]
    assert [call["id"] for call in said["tool_calls"]] == [answer["tool_call_id"] for answer in answers]
    assert "body" in answers[0]["content"]
    assert [request["temperature"] for request in endpoint.requests] == [0, 0.5]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (429, openai.RateLimitError),
        (500, openai.InternalServerError),
        (b"<html>", ReplyError),
        (b"\xff\xfe{", ReplyError),
        ({"choices": []}, ReplyError),
        ({"choices": [{"message": None}]}, ReplyError),
        ([1], ReplyError),
    ],
    ids=str,
)
def test_a_server_fault_is_one_failed_attempt(endpoint, catalog, run, fault, error):
    endpoint.replies = [fault, endpoint.says(None, OSLO), fault]
    loop = Refine(generator(endpoint), catalog=catalog)
    outcome = run(loop)
    assert outcome.runnable and isinstance(outcome.attempts[0].error, error)
    with pytest.raises(error):
        run(loop.update(fail_count=0))


def test_a_timeout_is_a_failed_attempt(endpoint, catalog, run):
    endpoint.replies = [endpoint.HANG] * 2
    with pytest.raises(openai.APITimeoutError) as caught:
        run(Refine(generator(endpoint, timeout=0.2), 2, catalog=catalog))
    assert caught.value.refine_result.iterations == 2


def test_the_sdk_retries_within_one_attempt(endpoint, catalog, run):
    endpoint.replies = [429, 500, endpoint.says(None, OSLO)]
    assert run(Refine(generator(endpoint, max_retries=2), catalog=catalog)).iterations == 1


@pytest.mark.parametrize("arguments", ['{"city": "Os', '{"city": "Os"}'])
def test_a_length_stop_never_runs(endpoint, catalog, run, arguments):
    endpoint.replies = [endpoint.says(None, ("weather", arguments), stop="length")] * 2
    outcome = run(Refine(generator(endpoint), 2, catalog=catalog))
    assert (outcome.runnable, outcome.score) == (False, 0)
    _, said, advice = endpoint.requests[1]["messages"]
    assert "cut off" in advice["content"]
    assert ("tool_calls" in said) == arguments.endswith("}")


@pytest.mark.parametrize(
    "calls", [[None], 7, [{"id": [], "function": 3}], [{"id": [1], "function": {"name": "\ud800"}}]]
)
def test_a_malformed_reply_can_still_be_answered(endpoint, catalog, calls):
    reply = endpoint.says("\ud800")
    reply["choices"][0]["message"]["tool_calls"] = calls
    endpoint.replies = [reply, endpoint.says(None, OSLO)]
    assert Refine(generator(endpoint), 2, catalog=catalog, fail_count=0)(prompt="?").runnable


def test_prose_comes_as_text_and_never_cut_off(endpoint, run):
    endpoint.replies = [
        endpoint.says("Bruss", stop="length"),
        endpoint.says("It is Brussels"),
        endpoint.says("Brussels"),
    ]
    loop = Refine(generator(endpoint, temperature=None), reward_fn=lambda _, text: " " not in text)
    outcome = run(loop, question="Capital?", country={"name": "België"})
    assert outcome.output == "Brussels" and isinstance(outcome.attempts[0].error, ReplyError)
    assert endpoint.requests[0].keys() == {"model", "messages"}
    assert [message["content"] for message in endpoint.requests[2]["messages"][:2]] == [
        'question: Capital?\n\ncountry: {"name": "België"}',
        "It is Brussels",
    ]


def test_tools_can_be_listed_in_the_one_system_message(endpoint, catalog, run):
    endpoint.replies = [endpoint.says('weather(city="Os")', stop="length"), endpoint.says('weather(city="Oslo")')]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Oslo?"}]
    outcome = run(Refine(generator(endpoint, native_tools=False), catalog=catalog), messages=messages)
    assert outcome.output == 'weather(city="Oslo")'
    system, _ = endpoint.requests[0]["messages"]
    assert "send_mail" in system["content"] and "Be brief." in system["content"] and "tools" not in endpoint.requests[0]


@pytest.mark.parametrize("native", [True, False])
def test_what_the_policy_withholds_is_not_offered(endpoint, catalog, native):
    endpoint.replies = [endpoint.says(None, OSLO)]
    policy = Policy(tools={"send_mail": ToolPolicy(withheld=True), "weather": ToolPolicy(withheld_parameters=["days"])})
    Refine(generator(endpoint, native_tools=native), catalog=catalog, policy=policy)(prompt="?")
    sent = json.dumps(endpoint.requests)
    assert "city" in sent and "send_mail" not in sent and "days" not in sent
    assert "days" in catalog["weather"].input.standalone["properties"]


def test_names_that_the_api_refuses_make_the_round_trip(endpoint):
    tools = [{"name": "files.list", "parameters": {"type": "object", "properties": {}}}]
    endpoint.replies = [endpoint.says(None, ("files_list", "{}"))]
    assert Refine(generator(endpoint), catalog=tools)(prompt="?").calls[0].name == "files.list"
    assert endpoint.requests[0]["tools"][0]["function"]["name"] == "files_list"
    with pytest.raises(OptionError, match="apart"):
        Refine(generator(endpoint), catalog=[*tools, tools[0] | {"name": "files/list"}])(prompt="?")


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_client_of_ones_own(endpoint, kind):
    endpoint.replies = [endpoint.says("Hi")]
    ask = OpenAIGenerator("tiny", client=kind(base_url=endpoint.url, api_key="mine"))
    assert (asyncio.run(ask.acall(prompt="?")), endpoint.keys) == ("Hi", ["Bearer mine"])


@pytest.mark.parametrize(
    "bad",
    [{"base_url": None}, {"base_url": ""}, {"timeout": 0}, {"stream": True}, {"max_tokenz": 1}, {"api_key": "a\nb"}],
    ids=str,
)
def test_a_bad_option_is_refused_before_any_request(endpoint, bad):
    with pytest.raises(OptionError):
        OpenAIGenerator("tiny", **{"base_url": endpoint.url} | bad)


@pytest.mark.parametrize("with_tools", [False, True])
def test_a_refusal_is_a_failed_attempt(endpoint, catalog, run, with_tools):
    refusal = endpoint.says()
    refusal["choices"][0]["message"]["refusal"] = "No.\n\x9b2J"
    settings = {"catalog": catalog, "require_call": False} if with_tools else {"reward_fn": lambda *_: 1}
    endpoint.replies = [refusal, endpoint.says("Sunny."), refusal]
    outcome = run(Refine(generator(endpoint), **settings))
    assert (outcome.exit_reason, outcome.iterations) == ("threshold_met", 2)
    with pytest.raises(ReplyError) as caught:
        run(Refine(generator(endpoint), N=1, **settings))
    assert str(caught.value) == r'tiny refused: "No.\n\x9b2J"'


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408, 409, 413, 422, 429, 500, 503])
def test_a_request_is_sent_again_only_if_the_sdk_would_do_so(endpoint, catalog, run, status):
    endpoint.replies = [status] * 6
    with pytest.raises(openai.APIStatusError) as direct:
        generator(endpoint, max_retries=2)(prompt="Hello")
    by_the_sdk = len(endpoint.requests)
    with pytest.raises(type(direct.value)) as caught:
        run(Refine(generator(endpoint), N=3, catalog=catalog))
    assert len(endpoint.requests) - by_the_sdk == by_the_sdk == caught.value.refine_result.iterations


def test_a_request_that_is_refused_later_leaves_the_best_candidate(endpoint, catalog, run):
    endpoint.replies = [endpoint.says(None, ("send_mail", '{"to": "Ann"}')), 400, 400]
    outcome = run(Refine(generator(endpoint), N=3, catalog=catalog))
    assert (outcome.exit_reason, len(endpoint.requests), outcome.result.calls[0].name) == ("failed", 2, "send_mail")


def test_a_strict_tool_is_offered_as_it_was_written(endpoint, run):
    closed = {"type": "object", "additionalProperties": False}
    place = closed | {"properties": {"city": {"type": "string"}}, "required": ["city"]}
    properties = {"place": {"$ref": "#/$defs/Place"}, "days": {"type": ["integer", "null"]}}
    parameters = closed | {"properties": properties, "required": ["place", "days"], "$defs": {"Place": place}}
    strict = {"name": "weather", "description": "The forecast.", "parameters": parameters, "strict": True}
    tools = [{"type": "function", "function": strict}, {"type": "function", "function": {"name": "ping"}}]
    endpoint.replies = [endpoint.says(None, ("ping", "{}"))]
    run(Refine(generator(endpoint), catalog=tools))
    first, second = (tool["function"] for tool in endpoint.requests[0]["tools"])
    assert first == strict
    assert "strict" not in second
