"""What happens when the upstream is at fault."""

import json
import logging
import socket

import pytest

from tests.serving.gateway.clients import API_ERRORS, HTTP, ask, body_of
from tests.serving.gateway.exchanges import CANCEL, LACKING, RIGHT, error_in, post
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.upstream import AWAIT_HANG_UP, HANG_UP, SSE, Raw

BUSY = Raw(b'{"error": {"message": "Slow down."}}', 429, {"content-type": "application/json", "retry-after": "7"})


@pytest.mark.parametrize("script", [[BUSY], [says(LACKING), BUSY]], ids=["first", "retry"])
def test_a_429_passes_with_its_retry_after(upstream, gateway, api, script):
    upstream.play(*script)
    response = post(gateway, api)
    assert (response.status_code, response.content, response.headers["retry-after"]) == (429, BUSY.body, "7")


def test_a_429_in_a_streams_retry_is_an_error_event(upstream, gateway, api):
    upstream.play(says("Let me look.", LACKING), Raw(b'{"error": "Slow down."}', 429) if api == "ollama" else BUSY)
    with pytest.raises(API_ERRORS, match="Slow down"):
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


def test_a_stream_without_tools_that_is_cut_off_ends_in_an_error(upstream, gateway, api):
    upstream.play(Raw([b"".join(WIRES[api].events(says("It will rain.")))[:-150], HANG_UP], 200, SSE))
    with pytest.raises(API_ERRORS, match="server at"):
        ask(gateway, api, True, tools=[])


def test_a_call_without_end_is_refused(upstream, gateway, api, monkeypatch):
    monkeypatch.setattr("refraction.serving.gateway.stream.MAX_HELD_BYTES", 20_000)
    events = WIRES[api].events(says(Call("get_weather", {"city": "x" * 30_000}), piece=1000))
    upstream.play(Raw([*events[:-1], AWAIT_HANG_UP], 200, SSE))
    with pytest.raises(API_ERRORS, match="limits"):
        ask(gateway, api, True)
