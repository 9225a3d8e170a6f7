"""What passes unchanged, and what happens when the upstream, the request or its tools are at fault."""

import gzip
import json
import logging
import socket
import threading
import zlib

import anthropic
import brotli
import openai
import pytest

from refraction.runtime import read_audit
from refraction.serving.gateway import tools
from tests.gateway.clients import HTTP, TOOLS, ask, body_of
from tests.gateway.conftest import POLICY
from tests.gateway.replies import WIRES, Call, says
from tests.gateway.upstream import AWAIT_HANG_UP, HANG_UP, SSE, Raw
from tests.mcp_proxy.support import eventually

RIGHT = Call("get_weather", {"city": "Oslo"})
MISSPELT, LACKING = RIGHT._replace(name="get_wether"), RIGHT._replace(arguments={})
CANCEL = Call("cancel_order", {"order_id": "W1234567"})
pytestmark = pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")
BUSY = Raw(b'{"error": {"message": "Slow down."}}', 429, {"content-type": "application/json", "retry-after": "7"})


def post(gateway, api, **options):
    return HTTP.post(gateway + WIRES[api].path, json=body_of(api, **options))


def status_of(response):
    return response.headers["x-refraction-status"]


def error_in(response, api):
    body = response.json()
    assert body.keys() == ({"type", "error"} if api == "messages" else {"error"})
    assert body["error"]["type"]
    return response.status_code, body["error"]["message"]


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
    assert (response.status_code, response.content, status_of(response)) == (201, b"\xff\x00", "passed")
    assert (upstream.received[0].path, upstream.received[0].body) == (arrives, b"\x01" * 300_000)


@pytest.mark.parametrize("path", ["/v1//chat/completions/", "/v1/chat/%63ompletions", "/openai/x/Chat/completions"])
def test_another_spelling_of_the_route_is_judged_too(upstream, gateway, path):
    upstream.play(Raw(json.dumps(WIRES["chat"].whole(says(MISSPELT))).encode()))
    assert status_of(HTTP.post(gateway + path, json=body_of("chat"))) == "repaired"


def test_a_path_cannot_leave_the_upstreams(upstream, gateway):
    upstream.play()
    assert (HTTP.get(f"{gateway}/v1/%2e%2e/admin").status_code, upstream.received) == (400, [])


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
    blank = WIRES[api].whole(says()) | {"usage": {"completion_tokens" if api == "chat" else "output_tokens": tokens}}
    upstream.play(Raw(json.dumps(blank).encode()), says(RIGHT))
    assert status_of(post(gateway, api)) == status


def test_a_call_that_waits_for_its_neighbours_result_is_left_for_the_next_turn(upstream, gateway, api):
    lookup = Call("get_order", CANCEL.arguments, "call_0")
    upstream.play(says(lookup, CANCEL))
    assert ask(gateway, api, False).ids == ["call_0"]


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


@pytest.mark.parametrize("script", [[BUSY], [says(LACKING), BUSY]], ids=["first", "retry"])
def test_a_429_passes_with_its_retry_after(upstream, gateway, api, script):
    upstream.play(*script)
    response = post(gateway, api)
    assert (response.status_code, response.content, response.headers["retry-after"]) == (429, BUSY.body, "7")


def test_a_429_in_a_streams_retry_is_an_error_event(upstream, gateway, api):
    upstream.play(says("Let me look.", LACKING), BUSY)
    with pytest.raises((openai.APIError, anthropic.APIError), match="Slow down"):
        ask(gateway, api, True)


def test_a_retry_that_the_upstream_refuses_counts_as_spent(upstream, gateway, api, streams):
    upstream.play(says("Let me look.", LACKING), Raw(b"{}", 400))
    got = ask(gateway, api, streams)
    assert (got.calls, got.text.count("Let me look."), got.text.count("city is missing")) == ([], 1, 1)


def test_a_retry_is_a_new_request_to_an_upstream_that_remembers_them(upstream, gateway):
    upstream.play(says(LACKING), says(RIGHT))
    HTTP.post(gateway + WIRES["chat"].path, json=body_of("chat"), headers={"idempotency-key": "k"})
    assert ["idempotency-key" in request.headers for request in upstream.received] == [True, False]


def test_an_upstream_that_is_down(start, api, caplog):
    caplog.set_level(logging.INFO, "refraction")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        gateway = start(upstream=f"http://me:secret@127.0.0.1:{unheard.getsockname()[1]}/?key=secret")
        response = HTTP.post(gateway + WIRES[api].path, json=body_of(api), headers={"x-api-key": "secret"})
        assert error_in(response, api)[0] == 502
        assert [HTTP.get(f"{gateway}/{route}").status_code for route in ("healthz", "readyz")] == [200, 503]
        assert "502" in caplog.text
        assert "secret" not in response.text + caplog.text + HTTP.get(f"{gateway}/metrics").text


def test_an_upstream_that_is_slow(upstream, start, api):
    upstream.play(Raw([b"{", AWAIT_HANG_UP]))
    assert error_in(post(start(timeout=0.1), api), api)[0] == 504


@pytest.mark.parametrize(
    "answer",
    [
        Raw([b'{"choices": [', HANG_UP]),
        Raw(b'{"choices": [{"message": {"tool_calls'),
        Raw(b"", 307, {"location": "/v2"}),
    ],
    ids=["cut", "no JSON", "redirect"],
)
def test_an_answer_that_cannot_be_judged_does_not_pass(upstream, gateway, api, answer):
    upstream.play(answer)
    assert (error_in(post(gateway, api), api)[0], len(upstream.received)) == (502, 1)


def test_a_blocked_call_in_a_foreign_form_does_not_pass(upstream, gateway):
    reply = WIRES["responses"].whole(says(CANCEL))
    del reply["output"][0]["type"]
    upstream.play(Raw(json.dumps(reply).encode()))
    assert error_in(post(gateway, "responses"), "responses")[0] == 502


def test_a_call_in_another_apis_reply_does_not_pass(upstream, gateway, api):
    for other in WIRES.keys() - {api}:
        upstream.play(Raw(json.dumps(WIRES[other].whole(says(LACKING))).encode()))
        assert error_in(post(gateway, api), api)[0] == 502


def test_the_notice_names_the_call_as_it_was_written(upstream, gateway):
    upstream.play(*[says(CANCEL._replace(name="sandbox.cancel_order"))] * 3)
    assert "the call to sandbox.cancel_order run" in ask(gateway, "chat", False).text


def test_a_stream_without_tools_that_is_cut_off_ends_in_an_error(upstream, gateway, api):
    upstream.play(Raw([b"".join(WIRES[api].events(says("It will rain.")))[:-300], HANG_UP], 200, SSE))
    with pytest.raises((openai.APIError, anthropic.APIError), match="server at"):
        ask(gateway, api, True, tools=[])


def zstd(data):
    return pytest.importorskip("backports.zstd").compress(data)


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd)],
)
def test_compressed_bodies_are_judged(upstream, gateway, coding, compress):
    request, reply = (json.dumps(one).encode() for one in (body_of("chat"), WIRES["chat"].whole(says(MISSPELT))))
    upstream.play(Raw(compress(reply), 200, {"content-encoding": coding}))
    response = HTTP.post(gateway + WIRES["chat"].path, content=compress(request), headers={"content-encoding": coding})
    assert (status_of(response), upstream.received[0].body) == ("repaired", request)
    assert "get_weather" in response.text


@pytest.mark.parametrize(
    ("body", "coding", "status"),
    [
        (b"{}", "compress", 415),
        (b"{}", "gzip", 400),
        (b'{"tools": [', "identity", 400),
        ('{"tools": []}'.encode("utf-16"), "identity", 400),
        (brotli.compress(bytes(129 * 2**20), quality=0), "br", 413),
        (b'{"tools": [' + b"[]," * 1_000_001 + b"[]]}", "identity", 413),
    ],
    ids=["coding", "not gzip", "cut", "UTF-16", "inflates", "values"],
)
def test_a_request_that_cannot_be_read_is_refused(upstream, gateway, body, coding, status):
    upstream.play()
    response = HTTP.post(gateway + WIRES["messages"].path, content=body, headers={"content-encoding": coding})
    assert (error_in(response, "messages")[0], upstream.received) == (status, [])


@pytest.mark.parametrize(("answer", "status"), [(Raw(b"{}", 422), 422), (Raw(b"{}"), 400)])
def test_the_reply_to_broken_json_passes_only_as_an_error(upstream, gateway, answer, status):
    upstream.play(answer)
    assert HTTP.post(gateway + WIRES["chat"].path, content=b'{"tools": [],}').status_code == status


def test_a_body_past_the_limit_is_refused_before_it_is_sent(gateway):
    with socket.create_connection(("127.0.0.1", int(gateway.rpartition(":")[2]))) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_request_with_large_images_is_judged(upstream, gateway):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 20_000_000}}
    upstream.play(says(MISSPELT))
    assert status_of(post(gateway, "chat", history=[{"role": "user", "content": [image]}])) == "repaired"


def test_a_call_without_end_is_refused(upstream, gateway, api, monkeypatch):
    monkeypatch.setattr("refraction.serving.gateway.reader.MAX_HELD_BYTES", 20_000)
    events = WIRES[api].events(says(Call("get_weather", {"city": "x" * 30_000}), piece=1000))
    upstream.play(Raw([*events[:-4], AWAIT_HANG_UP], 200, SSE))
    with pytest.raises((openai.APIError, anthropic.APIError), match="limits"):
        ask(gateway, api, True)


def test_a_costly_request_does_not_hold_up_another(upstream, gateway, monkeypatch):
    began, go_on = threading.Event(), threading.Event()

    def load_slowly(specs):
        began.set()
        go_on.wait(60)
        return tools.load_tools(specs)

    upstream.play(*[says(RIGHT)] * 3)
    post(gateway, "chat")
    monkeypatch.setattr("refraction.serving.gateway.intake.load_tools", load_slowly)
    costly = threading.Thread(target=post, args=(gateway, "chat"), kwargs={"tools": TOOLS[:1] * 2})
    costly.start()
    assert began.wait(60)
    assert ask(gateway, "chat", True).calls == [RIGHT[:2]]
    assert costly.is_alive()
    go_on.set()
    costly.join()


def unloadable(name):
    return {"name": name, "parameters": "see the manual"}


def test_a_tool_that_cannot_be_loaded_passes_and_the_others_are_judged(upstream, start, api, caplog):
    odd = Call("odd", {"any": "thing"}, "call_2")
    upstream.play(says(MISSPELT, odd), says(odd))
    gateway = start()
    assert ask(gateway, api, True, tools=[*TOOLS, unloadable("odd")]).calls == [RIGHT[:2], odd[:2]]
    assert "not checked: odd" in caplog.text
    response = post(gateway, api, tools=[unloadable("odd"), unloadable("a\r\nset-cookie: b")])
    assert (status_of(response), response.headers["x-refraction-unchecked-tools"]) == ("valid", "2")
    assert "cookie" not in f"{response.headers}{caplog.text}"


def test_such_a_tool_fails_closed_if_a_rule_covers_it(upstream, gateway, api):
    upstream.play(*[says(CANCEL)] * 3)
    got = ask(gateway, api, False, tools=[*TOOLS[:2], unloadable("cancel_order")])
    assert got.calls == []
    assert "schema cannot be loaded" in got.text


def test_a_clients_tools_never_name_a_file(tmp_path):
    (file := tmp_path / "tools.json").write_text(
        json.dumps([{"name": "inside", "parameters": {"properties": {"secret": {}}}}])
    )
    loaded = tools.load_tools([{"tools": [str(file)]}, {"name": "a", "parameters": {"$ref": f"{file}#/0/parameters"}}])
    assert [(tool.name, [*tool.input.properties]) for tool in loaded.catalog] == [("a", [])]


def test_a_history_that_cannot_be_read_stops_only_what_a_rule_covers(upstream, gateway):
    history = [{"role": "narrator", "content": "Meanwhile."}]
    upstream.play(says(MISSPELT), *[says(CANCEL)] * 3)
    assert [status_of(post(gateway, "chat", history=history)) for _ in range(2)] == ["repaired", "blocked"]


def test_a_reply_that_is_fetched_later_passes_only_without_rules(upstream, gateway, start):
    upstream.play(says("Queued."))
    assert post(gateway, "responses", background=True).status_code == 400
    assert status_of(post(start(), "responses", background=True)) == "unchecked"


def test_the_cache_is_bounded_by_count_and_by_size():
    cache, loaded = tools.ToolCache(), tools.load_tools(TOOLS)
    keys = [tools.key_of([{"name": f"tool_{number}"}]) for number in range(tools.MAX_CATALOGS + 1)]
    for key in keys:
        cache.put(key, loaded)
    assert [cache.get(key) for key in keys[:2]] == [None, loaded]
    cache.put(tools.Key(b"large", tools.MAX_CATALOG_BYTES), loaded)
    assert cache.get(keys[-1]) is None


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://site.example"},
        {"origin": "null"},
        {"host": "site.example"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_a_web_page_cannot_use_it(upstream, gateway, headers):
    upstream.play()
    response = HTTP.post(gateway + WIRES["chat"].path, json=body_of("chat"), headers=headers)
    assert (response.status_code in (403, 421), upstream.received) == (True, [])


def test_the_token_is_needed_and_never_goes_upstream(upstream, start):
    gateway = start(token="t0ken")
    given = [{}, {"authorization": "Bearer t0ke"}, {"authorization": "Bearer t0ken"}, {"x-api-key": "t0ken"}]
    given.append({"x-refraction-token": "t0ken", "authorization": "Bearer key", "host": "gateway.internal"})
    upstream.play(*[Raw(b"{}")] * 4)
    assert [HTTP.get(f"{gateway}/v1/models", headers=one).status_code for one in given] == [401, 401, 200, 200, 200]
    assert "t0ken" not in str(upstream.received)
    assert upstream.received[-1].headers["authorization"] == "Bearer key"
    assert [HTTP.get(f"{gateway}/{route}").status_code for route in ("healthz", "readyz", "metrics")] == [200, 200, 401]


def test_one_clients_cookie_is_not_anothers(upstream, gateway):
    upstream.play(Raw(b"{}", 200, {"set-cookie": "session=a"}), Raw(b"{}"))
    for _ in range(2):
        HTTP.get(f"{gateway}/v1/models")
        HTTP.cookies.clear()
    assert "cookie" not in upstream.received[1].headers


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
