"""What single providers and clients demand, beyond what `test_replays` holds for all."""

import json

import openai
import pytest

from tests.serving.gateway.clients import HTTP, anthropic_at, ask, body_of, openai_at
from tests.serving.gateway.exchanges import LACKING, MISSPELT, RIGHT, post, status_of
from tests.serving.gateway.replies import WIRES, Thought, frame, says
from tests.serving.gateway.upstream import SSE, Raw

CHAT, MESSAGES, RESPONSES = WIRES["chat"], WIRES["messages"], WIRES["responses"]
LEAKED = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
OSLO = RIGHT[:2]


def raw(body, status=200):
    return Raw(json.dumps(body).encode(), status)


def message(*content, **fields):
    return raw(MESSAGES.whole(says(RIGHT)) | {"content": [*content]} | fields)


def use(call, call_id):
    return {"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments}


def response(*items, says=None):
    reply = RESPONSES.whole(says) if says else {"id": "resp_1", "status": "completed", "output": []}
    return raw(reply | {"output": [*items, *reply["output"]]})


def test_usage_is_that_of_the_last_attempt_with_the_sums_beside_it(upstream, gateway):
    second = CHAT.whole(says(RIGHT)) | {"usage": {"prompt_tokens": 14, "completion_tokens": 3, "total_tokens": 17}}
    upstream.play(says(LACKING), raw(second))
    total = {"prompt_tokens": 24, "completion_tokens": 8, "total_tokens": 32}
    assert post(gateway, "chat").json()["usage"] == second["usage"] | {"refraction_total": total}


def test_after_a_retry_claude_s_first_thinking_stays(upstream, gateway, streams):
    upstream.play(says(Thought("Hm."), LACKING), says(Thought("Oh."), RIGHT))
    got = ask(gateway, "messages", streams)
    assert (got.thoughts, got.calls) == (["Hm."], [OSLO])


def test_a_retry_names_the_container_and_leaves_out_spent_tokens(upstream, gateway):
    upstream.play(message(use(LACKING, "a"), container={"id": "box"}), says(RIGHT))
    given = {"container": {"skills": []}, "fallback_credit_token": "t", "resumption": {"type": "enabled", "token": "t"}}
    assert post(gateway, "messages", **given).json()["container"] == {"id": "box"}
    again = upstream.received[1].json
    assert [*map(again.get, given)] == [{"skills": [], "id": "box"}, None, {"type": "enabled"}]


def block_events(index, block, delta=None, **stop):
    deltas = [{"type": "content_block_delta", "index": index, "delta": delta}] if delta else []
    start = {"type": "content_block_start", "index": index, "content_block": block}
    return [*map(frame, [start, *deltas, {"type": "content_block_stop", "index": index, **stop}])]


@pytest.mark.parametrize("call", [RIGHT, MISSPELT])
@pytest.mark.parametrize(
    ("block", "delta"),
    [
        (use(LACKING, "cut"), {"type": "input_json_delta", "partial_json": '{"ci'}),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Well"}),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Well\n<tool_call>{"}),
    ],
)
def test_an_incomplete_block_gives_its_index_to_the_fallback(upstream, gateway, call, block, delta):
    start, *_, ending, stop = MESSAGES.events(says(call))
    arguments = {"type": "input_json_delta", "partial_json": call.written}
    blocks = [*block_events(0, block, delta, incomplete=True), *block_events(0, FALLBACK)]
    upstream.play(
        Raw([start, *blocks, *block_events(1, use(call, "b") | {"input": {}}, arguments), ending, stop], 200, SSE)
    )
    with anthropic_at(gateway).beta.messages.stream(**body_of("messages")) as stream:
        begun = [event.content_block.to_dict().get("id") for event in stream if event.type == "content_block_start"]
        fallback, made = stream.get_final_message().content
    assert (fallback.type, made.name, made.input) == ("fallback", *OSLO)
    assert "cut" not in begun


def test_calls_keep_their_side_of_a_fallback(upstream, start):
    first = message(use(LACKING, "declined"), FALLBACK, use(RIGHT, "sound"), use(LACKING, "faulty"))
    upstream.play(first, first)
    content = post(start(retries=1), "messages").json()["content"]
    assert [block.get("id", block["type"]) for block in content][-3:] == ["fallback", "text", "sound"]
    assert b"declined" not in upstream.received[1].body


def test_a_block_that_was_cut_off_is_no_call(upstream, gateway):
    cut = {"type": "incomplete_tool_use", "tool_use_id": "a", "name": "get_weather", "partial_json": '{"ci'}
    upstream.play(message(stop_reason="max_tokens", incomplete_content=[cut]))
    assert status_of(post(gateway, "messages")) == "valid"


SUMMARY = f"The assistant wrote {LEAKED}"
VIDEO = {"type": "video_read_call", "id": "v", "call_id": "v", "execution": "client"}
COMPACTING = {"input": [{"role": "user", "content": "Oslo?"}, {"type": "compaction_trigger"}]}


@pytest.mark.parametrize(
    ("name", "reply", "options"),
    [
        ("messages", message({"type": "compaction", "content": SUMMARY}, stop_reason="compaction"), {}),
        ("messages", message(stop_reason="end_turn"), {"max_tokens": 0}),
        ("responses", response(), {"prompt_cache_options": {"prewarm": True}}),
        ("responses", response({"type": "compaction", "id": "c", "encrypted_content": "x"}), COMPACTING),
        ("responses", response(VIDEO), {}),
        ("responses", response(VIDEO | {"type": "smell_call"}), {}),
    ],
)
def test_a_reply_that_rightly_has_no_function_call_passes(upstream, gateway, name, reply, options):
    upstream.play(reply)
    forced = {"type": "any"} if name == "messages" else "required"
    assert post(gateway, name, tool_choice=forced, **options).content == reply.body
    assert len(upstream.received) == 1


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (
            "messages",
            message(
                {"type": "compaction", "content": SUMMARY}, {"type": "text", "text": "Rain."}, stop_reason="end_turn"
            ),
        ),
        (
            "responses",
            response({"type": "agent_message", "content": [{"type": "text", "text": SUMMARY}]}, says=says("Rain.")),
        ),
        *(
            (
                "responses",
                response({"type": kind, "call_id": "a", "action": "spawn", "arguments": "{}"}, says=says(RIGHT)),
            )
            for kind in ("multi_agent_call", "newer_hosted_call")
        ),
    ],
)
def test_what_the_provider_writes_for_itself_is_no_call(upstream, gateway, name, reply):
    upstream.play(reply)
    assert post(gateway, name).content == reply.body
    assert len(upstream.received) == 1


def test_a_repair_outlives_the_chunk_of_azure_s_filter(upstream, gateway):
    *events, done = CHAT.events(says("Let me look.", MISSPELT))
    note = {"id": "", "object": "", "created": 0, "model": "", "choices": [{"index": 0, "content_filter_results": {}}]}
    upstream.play(Raw([*events, frame(note, named=False), done], 200, SSE))
    assert ask(gateway, "chat", True).calls == [OSLO]


def test_a_signature_that_is_kept_beside_the_calls_moves_to_the_first(upstream, start):
    reply = CHAT.whole(says(LACKING, RIGHT._replace(id="call_2")))
    reply["choices"][0]["message"]["reasoning_details"] = [{"type": "reasoning.encrypted", "id": "call_1", "data": "x"}]
    upstream.play(raw(reply))
    (choice,) = post(start(retries=0), "chat").json()["choices"]
    assert choice["message"]["reasoning_details"] == [{"type": "reasoning.encrypted", "id": "call_2", "data": "x"}]


def test_a_reference_may_lack_its_type(upstream, gateway, caplog):
    upstream.play(says(RIGHT))
    assert status_of(post(gateway, "responses", history=[{"id": "msg_1"}, {"id": "rs_1", "type": None}])) == "valid"
    assert "cannot be read" not in caplog.text


@pytest.mark.parametrize("route", ["", "/compact", "/input_tokens"])
def test_a_notice_goes_upstream_as_a_plain_message(upstream, start, route):
    upstream.play(says(Thought("Hm."), LACKING), raw({}))
    gateway = start(retries=0)
    got = ask(gateway, "responses", False)
    HTTP.post(gateway + RESPONSES.path + route, json=body_of("responses", history=got.said))
    assert upstream.received[1].json["input"][1:] == [{"role": "assistant", "content": got.text}]


def test_a_request_that_only_mentions_the_mark_passes_byte_for_byte(upstream, gateway):
    upstream.play(says(RIGHT))
    sent = json.dumps(body_of("responses", instructions="Read msg_refraction_1."), indent=1).encode()
    HTTP.post(gateway + RESPONSES.path, content=sent)
    assert upstream.received[0].body == sent


def test_a_stored_conversation_is_asked_for_the_call_that_its_text_holds(upstream, gateway):
    upstream.play(says(LEAKED), says(RIGHT))
    assert ask(gateway, "responses", False, previous_response_id="resp_0").ids == [RIGHT.id]


@pytest.mark.parametrize(
    ("feedback", "requests"), [("The model is unknown.", 1), ("No tool output found for function call call_9.", 2)]
)
def test_a_refusal_that_completing_does_not_mend_is_the_client_s(upstream, gateway, feedback, requests):
    upstream.play(*[raw({"error": {"message": feedback}}, 400)] * 3)
    with pytest.raises(openai.BadRequestError, match=feedback):
        openai_at(gateway).responses.create(**body_of("responses", previous_response_id="resp_0"))
    assert len(upstream.received) == requests


@pytest.mark.parametrize(
    ("base", "path"),
    [("/v1beta/openai/", "/v1beta/openai"), ("/api/paas/v4", "/api/paas/v4"), ("/v1/me/openai", "/v1/me/openai/v1")],
)
def test_a_base_url_with_a_version_of_its_own_gets_no_second_one(upstream, start, base, path):
    upstream.play(says(RIGHT))
    post(start(upstream=upstream.url + base), "chat")
    assert upstream.received[0].path == f"{path}/chat/completions"
