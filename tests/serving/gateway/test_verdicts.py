"""What passes unchanged, and what becomes of a reply that is judged, in each mode."""

import json

import pytest

from refraction.runtime import read_audit
from tests.serving.gateway.clients import HTTP, TOOLS, ask, body_of
from tests.serving.gateway.conftest import POLICY
from tests.serving.gateway.exchanges import CANCEL, LACKING, MISSPELT, RIGHT, post, status_of
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.upstream import Raw
from tests.serving.mcp_proxy.support import eventually

pytestmark = pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")


def test_a_valid_exchange_passes_byte_for_byte(upstream, gateway, api):
    sent, reply = (json.dumps(one, indent=3).encode() for one in (body_of(api), WIRES[api].whole(says(RIGHT))))
    upstream.play(Raw(reply, 200, {"x-request-id": "r1", "x-refraction-status": "forged"}))
    response = HTTP.post(f"{gateway}{WIRES[api].path}?beta=true", content=sent, headers={"authorization": "Bearer k"})
    assert (response.content, response.headers["x-request-id"], status_of(response)) == (reply, "r1", "valid")
    (got,) = upstream.received
    assert (got.path, got.body, got.headers["authorization"]) == (f"{WIRES[api].path}?beta=true", sent, "Bearer k")


def test_a_request_without_tools_is_not_judged(upstream, gateway, api, streams):
    upstream.play(says(MISSPELT))
    assert ask(gateway, api, streams, tools=[]).calls == [MISSPELT[:2]]


@pytest.mark.parametrize(
    ("suffix", "path", "arrives"),
    [("", "/v1/files", "/v1/files"), ("/v1/", "/v1/files?a=%20", "/v1/files?a=%20"), ("/x/v1", "/v1b", "/x/v1/v1b")],
)
def test_another_route_passes(upstream, start, suffix, path, arrives):
    upstream.play(Raw(b"\xff\x00", 201, {"content-type": "audio/wav"}))
    response = HTTP.post(start(upstream=upstream.url + suffix) + path, content=b"\x01" * 300_000)
    status = "passed" if "files" in path else "unchecked"
    assert (response.status_code, response.content, status_of(response)) == (201, b"\xff\x00", status)
    assert (upstream.received[0].path, upstream.received[0].body) == (arrives, b"\x01" * 300_000)


@pytest.mark.parametrize("path", ["/v1//chat/completions/", "/v1/chat/%63ompletions", "/openai/x/Chat/completions"])
def test_another_spelling_of_the_route_is_judged_too(upstream, gateway, path):
    upstream.play(Raw(json.dumps(WIRES["chat"].whole(says(MISSPELT))).encode()))
    assert status_of(HTTP.post(gateway + path, json=body_of("chat"))) == "repaired"


@pytest.mark.parametrize(
    ("script", "status", "retries"),
    [
        ([says(MISSPELT)], "repaired", None),
        ([says(CANCEL)], "lookup", None),
        ([says(LACKING), says("Which city?")], "retried", "1"),
        ([says(LACKING)] * 3, "blocked", "2"),
    ],
)
def test_the_header_tells_which_case_it_was(upstream, gateway, api, script, status, retries):
    upstream.play(*script)
    response = post(gateway, api)
    assert (status_of(response), response.headers.get("x-refraction-retries")) == (status, retries)


@pytest.mark.parametrize(("tokens", "status"), [(3, "valid"), (40, "retried")])
def test_a_call_that_the_server_dropped_is_asked_for_again(upstream, gateway, api, tokens, status):
    usages = {
        "chat": {"usage": {"completion_tokens": tokens}},
        "ollama": {"eval_count": tokens},
        "gemini": {"usageMetadata": {"candidatesTokenCount": tokens}},
    }
    blank = WIRES[api].whole(says()) | usages.get(api, {"usage": {"output_tokens": tokens}})
    upstream.play(Raw(json.dumps(blank).encode()), says(RIGHT))
    assert status_of(post(gateway, api)) == status


def test_a_call_that_waits_for_its_neighbours_result_is_left_for_the_next_turn(upstream, gateway, api):
    lookup = Call("get_order", CANCEL.arguments, "call_0")
    upstream.play(says(lookup, CANCEL))
    assert ask(gateway, api, False).calls == [lookup[:2]]


def test_a_look_up_that_is_declared_to_write_is_not_made_up(upstream, start, tmp_path):
    (tmp_path / "p.yaml").write_text(POLICY + "tools: {get_order: {effects: write}}")
    upstream.play(says(CANCEL))
    assert status_of(post(start(policy=str(tmp_path / "p.yaml"), retries=0), "chat")) == "blocked"


def test_with_only_the_providers_own_tools_no_text_is_a_call(upstream, gateway):
    upstream.play(says('{"name": "greet", "arguments": {}}'))
    body = body_of("responses") | {"tools": [{"type": "web_search"}]}
    assert status_of(HTTP.post(gateway + WIRES["responses"].path, json=body)) == "valid"


def test_a_stored_conversation_gets_no_call_that_the_upstream_does_not_know(upstream, gateway):
    upstream.play(says(CANCEL), says(Call("get_order", CANCEL.arguments, "call_2"), id="reply_2"))
    reply = post(gateway, "responses", previous_response_id="reply_0").json()
    assert (reply["id"], reply["output"][0]["call_id"]) == ("reply_2", "call_2")


def test_the_older_function_call_is_judged_and_keeps_its_form(upstream, gateway):
    def calling(name, arguments):
        message = {"role": "assistant", "content": None, "function_call": {"name": name, "arguments": arguments}}
        return Raw(json.dumps({"choices": [{"message": message, "finish_reason": "function_call"}]}).encode())

    upstream.play(calling("get_weather", "{}"), calling("get_wether", RIGHT.written))
    (choice,) = post(gateway, "chat", tools=[], functions=TOOLS).json()["choices"]
    assert choice["message"] == {
        "role": "assistant",
        "content": None,
        "function_call": {"name": "get_weather", "arguments": RIGHT.written},
    }
    assert upstream.received[1].json["messages"][-1]["role"] == "function"


def test_the_notice_names_the_call_as_it_was_written(upstream, gateway):
    upstream.play(*[says(CANCEL._replace(name="sandbox.cancel_order"))] * 3)
    assert "the call to sandbox.cancel_order run" in ask(gateway, "chat", False).text


def test_a_history_that_cannot_be_read_stops_only_what_a_rule_covers(upstream, gateway):
    history = [{"role": "narrator", "content": "Meanwhile."}]
    upstream.play(says(MISSPELT), *[says(CANCEL)] * 3)
    assert [status_of(post(gateway, "chat", history=history)) for _ in range(2)] == ["repaired", "blocked"]


def test_a_reply_that_is_fetched_later_passes_only_without_rules(upstream, gateway, start):
    upstream.play(says("Queued."))
    assert post(gateway, "responses", background=True).status_code == 400
    assert status_of(post(start(), "responses", background=True)) == "unchecked"


def test_probe_changes_nothing_and_logs_what_it_would_do(upstream, start, policy, api, tmp_path):
    gateway, wire = start(mode="probe", policy=policy, audit=str(log := tmp_path / "audit.jsonl")), WIRES[api]
    upstream.play(says(CANCEL), says(MISSPELT))
    response = post(gateway, api)
    assert (response.json(), status_of(response)) == (wire.whole(says(CANCEL)), "observed")
    assert response.headers["x-refraction-observed"] == "needs_input"
    assert post(gateway, api, stream=True).content == b"".join(wire.events(says(MISSPELT)))
    assert eventually(lambda: [row["status"] for row in read_audit(log)] == ["needs_input", "repaired"])
    assert next(read_audit(log))["conversation"] == response.headers["x-refraction-id"]


def test_one_tool_can_be_enforced_while_the_rest_are_observed(upstream, start, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("tools: {get_order: {mode: repair}}")
    gateway = start(mode="probe", policy=str(policy), retries=0)
    upstream.play(says(LACKING), says(Call("get_order", {})))
    assert [status_of(post(gateway, "chat")) for _ in range(2)] == ["observed", "blocked"]


def test_validate_asks_again_and_does_not_edit(upstream, start):
    upstream.play(says(MISSPELT), says(RIGHT))
    assert status_of(post(start(mode="validate"), "chat")) == "retried"
