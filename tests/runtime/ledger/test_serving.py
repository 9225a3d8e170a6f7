"""The gateway and the MCP proxy with a ledger."""

import json
import subprocess
import sys
import threading

import httpx2
import pytest

from refraction.history.ledger import Ledger
from tests.runtime.ledger.bank import OVER, REFUSAL, SUMMARY, TOOLS, has_left, rows
from tests.serving.gateway.clients import HTTP, answered, ask, body_of
from tests.serving.gateway.exchanges import error_in, post, status_of
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.upstream import HANG_UP, PATIENCE, SSE, Raw
from tests.serving.mcp_proxy.support import PROXY, call, encode, eventually

ANN = {"x-refraction-context": '{"user": "ann"}'}
NAMED = ANN | {"x-refraction-conversation": "a"}
MCP_TOOLS = [{"name": one["name"], "inputSchema": one["parameters"]} for one in TOOLS]


def pay(amount, call_id="call_1"):
    return Call("pay", {"amount": amount}, call_id)


def counted(url):
    return [(json.loads(row.args)["amount"], row.outcome) for row in rows(url) if row.outcome != "not_run"]


@pytest.fixture
def gateway(start, policy, file_url):
    return start(policy=policy, ledger=file_url)


@pytest.fixture
def turn(gateway, upstream, api, streams):
    def turn(*script, history=(), headers=ANN):
        upstream.play(*script)
        return ask(gateway, api, streams, tools=TOOLS, history=history, extra_headers=headers)

    return turn


def test_a_call_is_counted_once_however_it_was_written(turn, api, file_url, upstream):
    written = [
        pay(1),
        Call("Pay", {"amount": "2"}),
        '<tool_call>{"name": "pay", "arguments": {"amount": 3}}</tool_call>',
        '<tool_call>{"name": "pay", "arguments": {"amount": 3}}</tool_call>',
        Call("Pay", {"amount": 4}, ""),
        pay(5, ""),
    ]
    history, expected = [], []
    for part, amount in zip(written, (1, 2, 3, 3, 4, 5), strict=True):
        got = turn(says(part), history=history, headers=NAMED)
        assert got.calls == [("pay", {"amount": amount})]
        assert counted(file_url) == [*expected, (amount, None)]
        assert not [name for name in upstream.received[0].headers if "refraction" in name]
        history, expected = [*history, *answered(api, got, "sent")], [*expected, (amount, "done")]
    turn(says("All paid."), history=history, headers=NAMED)
    assert counted(file_url) == expected


def test_a_later_request_settles_a_call_and_a_blocked_one_holds_nothing(turn, api, file_url):
    first = turn(says(pay(300)))
    blocked = turn(*[says(pay(100, "a"), pay(200, "b"))] * 3)
    assert OVER in blocked.text
    delivered = [(arguments["amount"], None) for _, arguments in blocked.calls]
    assert counted(file_url) == [(300, None), *delivered]
    retried = turn(says(pay(50, "c"), pay(400, "d")), says(pay(60, "e")))
    assert retried.calls == [("pay", {"amount": 60})]
    turn(says("It was refused."), history=answered(api, first, {"error": "HTTP 422 invalid account"}))
    assert counted(file_url) == [(300, "failed"), *delivered, (60, None)]


def test_calls_that_share_an_id_are_both_counted(gateway, upstream, api, file_url):
    upstream.play(says(pay(100), pay(200)))
    assert post(gateway, api, ANN, tools=TOOLS).is_success
    assert counted(file_url) == [(100, None), (200, None)]


def test_a_retry_that_fails_gives_back_the_first_attempt(gateway, upstream, file_url):
    upstream.play(says(pay(100, "a"), pay(600, "b")), Raw(b"{}", 500))
    assert post(gateway, "chat", ANN, tools=TOOLS).status_code == 500
    assert eventually(lambda: [row.outcome for row in rows(file_url)] == ["not_run"])


def test_a_stream_that_breaks_holds_nothing(gateway, upstream, api, file_url):
    upstream.play(Raw([*WIRES[api].events(says(pay(100)))[:-1][:3], HANG_UP], 200, SSE))
    assert "error" in post(gateway, api, ANN, tools=TOOLS, stream=True).text
    assert counted(file_url) == []


def test_a_client_that_leaves_while_its_call_is_judged_holds_nothing(gateway, upstream, file_url, monkeypatch):
    books, has_left_us = Ledger.locked, threading.Event()
    monkeypatch.setattr(Ledger, "locked", lambda *given: has_left_us.wait(PATIENCE) and books(*given))
    upstream.play(says(pay(100)))
    with pytest.raises(httpx2.ReadTimeout):
        HTTP.post(gateway + WIRES["chat"].path, json=body_of("chat", TOOLS), headers=ANN, timeout=0.5)
    assert eventually(lambda: 'status="cancelled"' in HTTP.get(f"{gateway}/metrics").text)
    has_left_us.set()
    assert eventually(lambda: [row.outcome for row in rows(file_url)] == ["not_run"])


def test_two_gateways_keep_a_conversation_over_a_summary(start, policy, url, upstream):
    one, other = (start(policy=policy, ledger=url, retries=0) for _ in range(2))
    statuses = []
    for gateway, history in ((one, []), (other, [SUMMARY]), (one, [SUMMARY])):
        upstream.play(says(Call("tip", {"amount": 200})))
        statuses.append(status_of(post(gateway, "chat", NAMED, tools=TOOLS, history=history)))
    assert statuses == ["valid", "valid", "blocked"]


def test_a_stored_conversation_is_settled_by_its_lone_result(gateway, upstream, file_url):
    upstream.play(says(pay(400, "a")), says(pay(450, "b")))
    post(gateway, "responses", NAMED, tools=TOOLS)
    answer = [{"type": "function_call_output", "call_id": "a", "output": REFUSAL}]
    post(gateway, "responses", NAMED, tools=TOOLS, input=answer, previous_response_id="reply_1")
    assert counted(file_url) == [(400, "failed"), (450, None)]


def test_the_operator_is_told_once_that_a_conversation_needs_a_ledger(start, gateway, upstream, caplog):
    def warnings_after(url, headers):
        upstream.play(says("Hello."))
        assert post(url, "chat", headers, tools=TOOLS).is_success
        return caplog.text.count("x-refraction-conversation is ignored")

    bare = start()
    assert [warnings_after(*one) for one in ((gateway, NAMED), (bare, ANN), (bare, NAMED), (bare, NAMED))] == [
        0,
        0,
        1,
        1,
    ]


def test_a_request_must_say_whose_it_is(gateway, upstream):
    for headers in ({"x-refraction-context": "ann"}, [*ANN.items(), ("x-refraction-context", '{"user": "bob"}')]):
        status, message = error_in(post(gateway, "chat", headers, tools=TOOLS), "chat")
        assert (status, "x-refraction-context" in message) == (400, True)
    upstream.play(*[says(pay(1))] * 3)
    assert status_of(post(gateway, "chat", tools=TOOLS)) == "blocked"


BANK = f"""
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    said = {{"tools": {MCP_TOOLS}}} if asked["method"] == "tools/list" else {{"content": []}}
    print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], "result": said}}), flush=True)
"""


def test_the_proxys_command_takes_a_ledger(url, policy, tmp_path):
    (context := tmp_path / "context.json").write_text('{"user": "ann"}')
    command = [*PROXY, "--policy", policy, "--context", context, "--ledger", url, "--", sys.executable, "-c", BANK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as proxy:
        for number, is_over in enumerate((False, True)):
            proxy.stdin.write(encode(call(number, "pay", amount=300)))
            assert (OVER in proxy.stdout.readline().decode()) is is_over
    assert counted(url) == [(300, "done")]
    assert has_left(url, 200)
