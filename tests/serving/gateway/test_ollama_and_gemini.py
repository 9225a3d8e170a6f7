"""What Ollama's and Gemini's own APIs have that the others lack."""

import json
import logging

import ollama
import pytest
from google import genai

from refraction.runtime import read_audit
from tests.serving.gateway.clients import HTTP, PROMPT, TOOLS, answered, ask, body_of, gemini_at, tool
from tests.serving.gateway.exchanges import CANCEL, LACKING, MISSPELT, RIGHT, error_in, post, status_of
from tests.serving.gateway.replies import WIRES, Call, Thought, says
from tests.serving.gateway.upstream import SSE, Raw

GEMINI = WIRES["gemini"]
LEAKED = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
CAP = """
rules:
  - tools: [pay]
    per: context.user
    require: sum(calls.filter(c, c.tool == 'pay' && !c.failed).map(c, c.args.amount)) + args.amount <= 500
    message: Over the cap.
"""
both = pytest.mark.parametrize("api", ["ollama", "gemini"])


def gemini_says(streams, *candidates, **others):
    chunks = [{"candidates": [one | {"index": 0}], "usageMetadata": GEMINI.usage} for one in candidates] or [others]
    return Raw([*map(GEMINI.framed, chunks)], 200, SSE) if streams else Raw(json.dumps(chunks[0]).encode())


def with_parts(*parts, **others):
    return {"content": {"role": "model", "parts": [*parts]}, **others}


def signatures_of_calls(said):
    return [part.get("thoughtSignature") for part in said["parts"] if "functionCall" in part]


@both
def test_calls_without_ids_are_mended_and_get_none(upstream, gateway, api, streams):
    rome = Call("get_weather", {"city": "Rome"}, "")
    upstream.play(says(LACKING._replace(id=""), rome), says(MISSPELT._replace(id=""), rome), says(LEAKED), says(CANCEL))
    assert ask(gateway, api, streams).calls == [RIGHT[:2], rome[:2]]
    others = [post(gateway, api, stream=streams).text for _ in range(2)]
    assert ["get_weather" in others[0], "get_order" in others[1]] == [True, True]
    assert not any(key in text for text in (upstream.received[1].body.decode(), *others) for key in ('"id"', '_id":"c'))


@both
@pytest.mark.parametrize("call_id", ["", "call_1"], ids=["no ids", "ids that the client drops"])
def test_a_limit_counts_equal_calls_once_each(upstream, start, tmp_path, api, call_id):
    (policy := tmp_path / "policy.yaml").write_text(CAP)
    gateway = start(policy=str(policy), ledger=f"sqlite:///{tmp_path}/ledger.db", retries=0)
    options = {"tools": [tool("pay", amount="integer")], "extra_headers": {"x-refraction-context": '{"user": "ann"}'}}
    pay, history, delivered = Call("pay", {"amount": 100}, call_id), [], []
    for name, result in [("pay", "sent"), ("Pay", {"error": "HTTP 422 invalid account"}), ("pay", "sent")]:
        upstream.play(says(pay._replace(name=name, arguments={"amount": 100 if result == "sent" else 90})))
        got = ask(gateway, api, False, history=history, **options)
        history += json.loads(json.dumps(answered(api, got, result)).replace('"id": "call_1"', '"id": null'))
    for earlier in (history, []):  # and then in another conversation
        upstream.play(says(pay._replace(name="Pay"), pay._replace(id=call_id and "call_2")))
        delivered.append(len(ask(gateway, api, True, history=earlier, **options).calls))
    assert delivered == [2, 1]


def test_ollamas_retry_and_its_numbers_of_calls(upstream, start):
    upstream.play(*[says(Thought("Hm."), LACKING, RIGHT._replace(id="call_2"))] * 2)
    (call,) = post(start(retries=1), "ollama").json()["message"]["tool_calls"]
    assert (call["id"], call["function"]["index"]) == ("call_2", 0)
    said, *results = upstream.received[1].json["messages"][1:]
    assert said["thinking"] == "Hm."
    assert [(one["tool_name"], one["tool_call_id"]) for one in results] == [
        ("get_weather", f"call_{n}") for n in (1, 2)
    ]


@pytest.mark.parametrize(
    ("api", "options"),
    [("ollama", {"format": "json"}), ("gemini", {"generationConfig": {"responseMimeType": "application/json"}})],
)
def test_json_that_was_asked_for_is_no_call(upstream, gateway, api, options):
    upstream.play(says(text := '{"name": "get_weather", "arguments": {"city": "Oslo"}}'))
    assert ask(gateway, api, False, **options)[:2] == (text, [])


def test_loading_a_model_passes(upstream, gateway):
    loaded = {"model": "m", "message": {"role": "assistant", "content": ""}, "done": True, "done_reason": "load"}
    upstream.play(Raw(json.dumps(loaded).encode()))
    assert ollama.Client(gateway, trust_env=False).chat("m").done_reason == "load"


def test_each_client_reads_a_refusal_of_another_route(gateway):
    with pytest.raises(ollama.ResponseError, match=r"^The gateway's policy .* POST /api/generate"):
        ollama.Client(gateway, trust_env=False).generate("m", "Hello")
    with pytest.raises(genai.errors.ClientError, match=r"INVALID_ARGUMENT.*--allow-route"):
        gemini_at(gateway).batches.get(name="batches/b_1")


@pytest.mark.parametrize(
    "first",
    [LACKING, CANCEL, Call("get_wether", {"city": "Rome"}, "call_0")],
    ids=["blocked", "waits for a look-up", "repaired"],
)
def test_whichever_call_is_first_has_the_signature(upstream, start, policy, streams, first):
    upstream.play(reply := says(first, RIGHT._replace(id="call_2")))
    (said,) = ask(start(policy=policy, retries=0), "gemini", streams).said
    assert signatures_of_calls(said) == [GEMINI.signature(reply), *([] if first is LACKING else [None])]


def test_a_retry_sends_each_signature_back_and_the_client_gets_the_last(upstream, gateway, streams):
    upstream.play(first := says(Thought("Hm."), "One.", LACKING), second := says("Two.", RIGHT, id="reply_2"))
    (said,) = ask(gateway, "gemini", streams).said
    assert signatures_of_calls(upstream.received[1].json["contents"][1]) == [GEMINI.signature(first)]
    assert signatures_of_calls(said) == [GEMINI.signature(second)]


@pytest.mark.parametrize("text", [LEAKED, f"Let me look.\n{LEAKED}"])
def test_a_call_out_of_the_text_is_signed(upstream, gateway, streams, text):
    upstream.play(reply := says(text))
    (said,) = ask(gateway, "gemini", streams).said
    assert signatures_of_calls(said) in ([GEMINI.signature(reply)], ["skip_thought_signature_validator"])


def test_a_chat_that_runs_its_own_functions_keeps_the_turn(upstream, gateway, streams):
    def get_weather(city: str) -> str:
        """The forecast."""
        return f"Rain in {city}."

    upstream.play(
        says("Hm.", LACKING), says(MISSPELT, RIGHT._replace(arguments={"city": "Rome"}, id="b")), says("Wet.")
    )
    chat = gemini_at(gateway).chats.create(model="m", config={"tools": [get_weather]})
    [*chat.send_message_stream(PROMPT)] if streams else chat.send_message(PROMPT)
    *_, calling, told = upstream.received[2].json["contents"]
    assert len(signatures_of_calls(calling)) == 2
    assert [one["functionResponse"]["response"]["result"] for one in told["parts"]] == [
        "Rain in Oslo.",
        "Rain in Rome.",
    ]
    assert chat.get_history(curated=True) == chat.get_history()


def test_a_malformed_call_is_asked_for_again(upstream, gateway, streams):
    malformed = {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "Malformed function call: get_weather("}
    upstream.play(failure := gemini_says(streams, malformed), says(RIGHT), *[failure] * 3)
    assert ask(gateway, "gemini", streams).calls == [RIGHT[:2]]
    assert all(turn["parts"] for turn in upstream.received[1].json["contents"])
    spent = ask(gateway, "gemini", streams)
    assert (spent.calls, spent.stop, spent.text[:10]) == ([], "end", "Refraction")


@pytest.mark.parametrize("candidates", [[], [{"finishReason": "SAFETY"}]], ids=["prompt", "candidate"])
def test_a_refusal_passes_unasked_even_if_a_call_is_due(upstream, gateway, streams, candidates):
    upstream.play(answer := gemini_says(streams, *candidates, promptFeedback={"blockReason": "SAFETY"}))
    response = post(gateway, "gemini", stream=streams, toolConfig={"functionCallingConfig": {"mode": "ANY"}})
    assert (response.content, len(upstream.received)) == (b"".join(answer.body) if streams else answer.body, 1)


def test_each_candidate_is_judged_alone(upstream, gateway, streams):
    upstream.play([says("Fine.", RIGHT), says(MISSPELT), says(LACKING), says(LEAKED), says("No.")], says(RIGHT))
    got = ask(gateway, "gemini", streams, generationConfig={"candidateCount": 5})
    assert [one[:2] for one in got] == [("Fine.", [RIGHT[:2]]), *[("", [RIGHT[:2]])] * 3, ("No.", [])]
    assert upstream.received[1].json["generationConfig"] == {}


def test_what_google_ran_itself_stays_beside_a_repair(upstream, gateway, streams):
    hosted = [
        {"toolCall": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["Oslo"]}}},
        {"toolResponse": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "response": {}}},
        {"executableCode": {"language": "PYTHON", "code": "print(1)"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
    ]
    call, stop = {"functionCall": {"name": "get_wether", "args": RIGHT.arguments}}, {"finishReason": "STOP"}
    candidates = [with_parts(*hosted), with_parts(call, **stop)] if streams else [with_parts(*hosted, call, **stop)]
    upstream.play(gemini_says(streams, *candidates))
    got = ask(gateway, "gemini", streams)
    assert (got.said[0]["parts"][:-1], got.calls) == (hosted, [RIGHT[:2]])


@pytest.mark.parametrize(
    ("paths", "wanted"),
    [
        (["$.a.b[0]", "$.a.b[0]", "$.a.b[1]", "$['c d']"], {"a": {"b": ["01", "2"]}, "c d": "3"}),
        (["$.a[1]"], None),
        (["$.a", "$.a.b"], None),
        (["a"], None),
    ],
)
def test_arguments_that_vertex_streams_in_pieces_come_whole(upstream, gateway, paths, wanted):
    given = [{"jsonPath": path, "stringValue": str(place)} for place, path in enumerate(paths)]
    given += [{"jsonPath": "$.n", "numberValue": 2}, {"jsonPath": "$.z", "nullValue": "NULL_VALUE"}]
    pieces = [{"name": "note"}, *({"partialArgs": [one]} for one in given)]
    chunks = [with_parts({"functionCall": piece | {"willContinue": True}}) for piece in pieces]
    upstream.play(gemini_says(True, *chunks, with_parts({"functionCall": {}}, finishReason="STOP")))
    tools = [{"name": "note", "parameters": {"type": "object", "additionalProperties": True}}]
    if wanted:
        assert ask(gateway, "gemini", True, tools=tools).calls == [("note", wanted | {"n": 2, "z": None})]
    else:
        assert post(gateway, "gemini", stream=True, tools=tools).json()["error"]["code"] == 502


def test_a_call_whose_pieces_stop_is_not_delivered(upstream, start):
    piece = {"name": "get_weather", "partialArgs": [{"jsonPath": "$.city", "stringValue": "Os"}], "willContinue": True}
    upstream.play(gemini_says(True, with_parts({"functionCall": piece}, finishReason="STOP")))
    assert ask(start(retries=0), "gemini", True).calls == []


@pytest.mark.parametrize(
    "hiding",
    [{"tools": [], "cachedContent": "cachedContents/c_1"}, {"tools": [{"computerUse": {"environment": "X"}}]}],
    ids=["cache", "computer use"],
)
def test_tools_that_the_request_does_not_list_are_judged_by_the_policy(upstream, gateway, hiding):
    upstream.play(says(Call("click_at", {"x": 1})), *[says(CANCEL)] * 3)
    answers = [HTTP.post(gateway + GEMINI.path, json=body_of("gemini") | hiding) for _ in range(2)]
    assert [*map(status_of, answers)] == ["valid", "blocked"]


def test_a_request_in_snake_case_with_items_for_lists_on_vertexs_path(upstream, gateway):
    body = {
        "contents": {"parts": {"text": PROMPT}},
        "tools": {"function_declarations": TOOLS},
        "tool_config": {"function_calling_config": {"mode": "any", "allowed_function_names": "get_weather"}},
    }
    upstream.play(says(Call("get_order", CANCEL.arguments)), says("Rain."), says(MISSPELT))
    path = "/v1/projects/p/locations/global/publishers/google/models/m:generateContent"
    (part,) = HTTP.post(gateway + path, json=body).json()["candidates"][0]["content"]["parts"]
    assert (part["functionCall"]["name"], {one.path for one in upstream.received}) == ("get_weather", {path})
    assert upstream.received[2].json["contents"][0] == body["contents"]


def test_googles_key_goes_upstream_and_the_token_does_not(upstream, start, tmp_path, caplog):
    caplog.set_level(logging.INFO, "refraction")
    gateway = start(token="t0k+n", audit=str(audit := tmp_path / "audit.jsonl"))

    def send(query, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return HTTP.post(f"{gateway}{GEMINI.path}?{query}", json=body_of("gemini"), headers=headers)

    upstream.play(says(LACKING), says(RIGHT), says(RIGHT), says(RIGHT), Raw(b"no JSON"))
    assert error_in(send("key=s3cret"), "gemini")[0] == 401
    assert status_of(send("key=s3cret", x_refraction_token="t0k+n")) == "retried"
    assert send("key=t0k%2Bn&a=b", x_goog_api_key="s3cret").is_success
    assert send("key=s3cret", x_goog_api_key="t0k+n").is_success
    failed = send("key=s3cret&key=t0k%2Bn")
    got = [(one.path.partition("?")[2], one.headers.get("x-goog-api-key")) for one in upstream.received]
    assert got == [*[("key=s3cret", None)] * 2, ("a=b", "s3cret"), *[("key=s3cret", None)] * 2]
    assert (failed.status_code, len([*read_audit(audit)])) == (502, 4)
    assert "s3cret" not in failed.text + caplog.text + audit.read_text()
