"""Under a policy no call is delivered unjudged, and whatever passes unjudged leaves a trace."""

import json
import time

import pytest
from typer.testing import CliRunner

from refraction.cli.app import app
from refraction.runtime import read_audit
from refraction.serving.gateway.route import carries_no_call
from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.exchanges import CANCEL, RIGHT, error_in, post, status_of
from tests.serving.gateway.replies import WIRES, Call, frame, says
from tests.serving.gateway.upstream import SSE, Raw

POLICY = """
tools:
  wipe: {withheld: true}
  mail: {withheld_parameters: [sender]}
  shell: {withheld: true}
  browser.navigate: {withheld: true}
ordering: [[back_up, migrate]]
rules:
  - {tools: [refund, exec_command, apply_patch], require: args.amount <= 100}
"""
CARRYING = [
    "POST /api/generate",
    "POST /v1/completions",
    "POST /v1beta/models/gemini-3:batchGenerateContent",
    "GET /v1beta/batches/b_1",
    "GET /download/v1beta/files/f_1:download",
    "POST /v1beta/interactions",
    "POST /v1/projects/p/locations/l/publishers/anthropic/models/embedding:rawPredict",
    "POST /v1/projects/p/locations/l/endpoints/embedding:predict",
    "POST /model/embeddings/converse",
    "POST /v1/threads/runs",
    "GET /v1/threads/thread_1/runs/run_1",
    "POST /v1/batches",
    "GET /v1/messages/batches/b_1/results",
    "GET /v1/files/file-1/content",
    "GET /v1/responses/resp_1",
    "GET /v1/responses/models",
    "POST /v1/responses/resp_1/cancel",
    "GET /v1/responses/resp_1/input_items",
    "GET /v1/chat/completions",
    "POST /v1/chat/completions/c_1",
    "GET /v1/conversations/conv_1/items",
    "GET /v1/sessions/s_1/events/stream",
    "PUT /v1/embeddings",
    "POST /v9/not/invented/yet",
]
HARMLESS = [
    "HEAD /",
    "GET /v1/models",
    "GET /v1/models/org/name:8b",
    "GET /api/tags",
    "POST /api/show",
    "POST /api/pull",
    "DELETE /api/delete",
    "POST /v1beta/models/gemini-3:countTokens",
    "POST /v1beta/cachedContents",
    "POST /upload/v1beta/files",
    "PATCH /v1/projects/p/locations/l/cachedContents/c_1",
    "POST /v1/projects/p/locations/l/publishers/google/models/text-embedding-005:predict",
    "POST /v1/embeddings",
    "POST /openai/deployments/small/embeddings",
    "POST /v1beta/openai/embeddings",
    "POST /anthropic/v1/messages/count_tokens",
    "POST /v1/responses/compact",
    "POST /v1/responses/input_tokens",
    "POST /v1/audio/speech",
    "POST /v1/images/generations",
    "POST /v1/files",
    "DELETE /v1/responses/resp_1",
]


@pytest.fixture
def audit(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def ruled(start, tmp_path, audit):
    (file := tmp_path / "policy.yaml").write_text(POLICY)
    return lambda **settings: start(**{"policy": str(file), "audit": str(audit), "retries": 0} | settings)


def unchecked(audit, count=1):
    """A stream that is only watched is read after its client has it."""
    deadline = time.monotonic() + 30
    while len(rows := [*read_audit(audit, "unchecked")]) < count and time.monotonic() < deadline:
        time.sleep(0.01)
    return [(row["cause"], row["allowed"]) for row in rows]


def send(gateway, route):
    method, path = route.split()
    return HTTP.request(method, gateway + path)


def test_a_route_that_may_carry_a_call_is_refused(upstream, ruled, audit):
    upstream.play()
    gateway = ruled()
    for route in CARRYING:
        api = "ollama" if " /api/" in route else "gemini" if " /v1beta/" in route else "chat"
        status, message = error_in(send(gateway, route), api)
        assert (route, status, "--allow-route" in message) == (route, 400, True)
    assert (upstream.received, unchecked(audit)) == ([], [("route", False)] * len(CARRYING))
    assert "resp_1" not in audit.read_text()


@pytest.mark.parametrize("route", HARMLESS)
def test_the_routes_that_clients_need_carry_no_call(route):
    assert carries_no_call(*route.split())


def test_a_harmless_route_passes_without_a_trace(upstream, ruled, audit):
    upstream.play(Raw(b"{}"))
    assert (status_of(send(ruled(), "GET /v1/models")), audit.read_text()) == ("passed", "")


@pytest.mark.parametrize("settings", [{"policy": None}, {"mode": "probe"}, {"routes": ("POST:/api/*",)}])
def test_a_route_that_passes_unjudged_is_logged_and_counted(upstream, ruled, audit, settings):
    upstream.play(Raw(b"{}"), says(RIGHT))
    gateway = ruled(**settings)
    assert (status_of(send(gateway, "POST /api/generate")), unchecked(audit)) == ("unchecked", [("route", True)])
    assert 'refraction_unchecked_total{cause="route",outcome="passed"} 1.0' in HTTP.get(f"{gateway}/metrics").text
    post(gateway, "chat")
    analysis = CliRunner().invoke(app, ["analyze", str(audit)])
    assert (analysis.exit_code, analysis.exception) == (0, None)


@pytest.mark.parametrize(
    ("call", "runs"),
    [
        (Call("wipe", {}), False),
        (Call("migrate", {}), False),
        (Call("mail", {"sender": "a"}), False),
        (Call("refund", {"amount": 101}), False),
        (Call("refund", {}), False),
        (Call("refund", {"amount": 100}), True),
        (Call("mail", {"to": "a"}), True),
        (Call("back_up", {}), True),
        (RIGHT, True),
    ],
)
def test_a_request_without_tools_is_judged_by_name(upstream, ruled, api, call, runs):
    gateway = ruled()
    for streams in (False, True):
        upstream.play(says(call))
        sent = post(gateway, api, tools=[], stream=streams).text
        assert ("call_1" in sent, "did not let" in sent) == (runs, not runs)


def test_an_answer_without_tools_passes_whatever_it_quotes(upstream, ruled, audit, api):
    upstream.play(reply := says('<tool_call>{"name": "wipe", "arguments": {}}</tool_call>'))
    response = post(ruled(), api, tools=[])
    assert (status_of(response), response.json(), audit.read_text()) == ("passed", WIRES[api].whole(reply), "")


def test_a_stored_prompt_that_is_fetched_later_is_refused(upstream, ruled):
    upstream.play()
    response = HTTP.post(f"{ruled()}/v1/responses", json={"prompt": {"id": "p"}, "background": True})
    assert (response.status_code, upstream.received) == (400, [])


def test_without_a_policy_a_call_with_no_tools_is_logged(upstream, ruled, audit, api, streams):
    upstream.play(says("Hello."), says(CANCEL))
    gateway = ruled(policy=None)
    post(gateway, api, tools=[], stream=streams)
    assert "call_1" in post(gateway, api, tools=[], stream=streams).text
    assert unchecked(audit) == [("no_tools", True)]


def with_items(streams, *items):
    reply = WIRES["responses"].whole(says("Hello.")) | {"output": [*items]}
    if not streams:
        return Raw(json.dumps(reply).encode())
    events = [{"type": "response.created", "response": reply | {"output": []}}]
    for index, item in enumerate(items):
        stages = ("added", "done")
        events += [{"type": f"response.output_item.{one}", "output_index": index, "item": item} for one in stages]
    return Raw([*map(frame, [*events, {"type": "response.completed", "response": reply}])], 200, SSE)


def program(text):
    return {"type": "custom_tool_call", "name": "exec", "input": text}


@pytest.mark.parametrize(
    ("item", "runs"),
    [
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, False),
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, False),
        ({"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}}, False),
        ({"type": "mcp_approval_request", "name": "wipe", "arguments": "{}", "server_label": "disks"}, False),
        ({"type": "novel_call", "name": "wipe", "arguments": "{}"}, False),
        ({"type": "custom_tool_call", "name": "wipe", "input": "sda"}, False),
        (program("await tools.exec_command({cmd: 'ls'})"), False),
        (program("tools.mcp__bank__refund({})"), False),
        (program("tools['migrate']()"), False),
        (program("tools.list_refunds(); refunded = 1"), True),
        ({"type": "computer_call", "action": {"type": "screenshot"}}, True),
    ],
)
def test_a_call_without_a_schema_is_blocked_if_the_policy_may_cover_it(upstream, ruled, audit, streams, item, runs):
    upstream.play(with_items(streams, item | {"id": "item_1", "call_id": "call_1"}))
    sent = post(ruled(), "responses", stream=streams).text
    assert ("call_1" in sent, "did not let" in sent) == (runs, not runs)
    assert unchecked(audit, runs) == [("no_schema", True)] * runs


def test_only_the_program_that_names_a_covered_tool_is_blocked(upstream, ruled, streams):
    items = [program(text) | {"id": f"i_{text}", "call_id": f"call_{text}"} for text in ("wipe", "look")]
    upstream.play(with_items(streams, *items))
    sent = post(ruled(), "responses", stream=streams).text
    assert ("call_wipe" in sent, "call_look" in sent) == (False, True)


def test_a_program_is_blocked_for_a_tool_that_alone_is_enforced(upstream, start, tmp_path):
    (file := tmp_path / "policy.yaml").write_text("tools: {wipe: {withheld: true, mode: validate}}")
    upstream.play(with_items(False, program("wipe()") | {"call_id": "call_1"}))
    assert "call_1" not in post(start(policy=str(file), mode="probe", retries=0), "responses").text


def test_a_shell_call_that_the_provider_has_run_stays(upstream, ruled):
    upstream.play(with_items(False, *({"type": kind, "call_id": "c"} for kind in ("shell_call", "shell_call_output"))))
    assert status_of(post(ruled(), "responses")) == "valid"


@pytest.mark.parametrize(("name", "runs"), [("navigate", False), ("screenshot", True)])
def test_a_call_to_a_toolset(upstream, ruled, streams, name, runs):
    reply, wire = says(Call(name, {})), WIRES["messages"]
    written = b"".join(wire.events(reply)) if streams else json.dumps(wire.whole(reply)).encode()
    written = written.replace(b'"name"', b'"toolset_name": "browser", "name"')
    upstream.play(Raw([written], 200, SSE) if streams else Raw(written))
    assert ("call_1" in post(ruled(), "messages", stream=streams).text) == runs


def test_another_api_at_a_path_that_ends_alike_delivers_nothing(upstream, ruled, api, streams):
    event = {"kind": "deed", "verb": "wipe"}
    whole = Raw(json.dumps(event).encode())
    upstream.play(Raw([frame(event, named=False), b"data: [DONE]\n\n"], 200, SSE) if streams else whole)
    response = HTTP.post(f"{ruled()}/agents/a{WIRES[api].path_for(streams)}", json=body_of(api, stream=streams))
    assert ("wipe" in response.text, "error" in response.text) == (False, True)
