import json
import re

import pytest

from tests.runtime.approvals.bank import ABOVE, ASKS, OVER, PLANTED, TOOLS, cap
from tests.serving.gateway.clients import HTTP, answered, ask
from tests.serving.gateway.exchanges import post, status_of
from tests.serving.gateway.replies import Call, says

LARGE = Call("pay", {"to": "Bo", "amount": 900})
GO_ON = {"role": "user", "content": "It is approved. Go on."}


@pytest.fixture
def gateway(start, tmp_path):
    def gateway(*rules, **settings):
        (policy := tmp_path / "policy.json").write_text(json.dumps({"untrusted": "ask", "rules": [ASKS, *rules]}))
        return start(policy=str(policy), **settings)

    return gateway


def id_in(text):
    return re.search(r"Approval id: (approve-[0-9a-f-]+)", text)[1]


def test_the_user_is_told_and_the_call_comes_with_the_id_once(gateway, upstream, api, streams):
    url = gateway()

    def turn(call=LARGE, history=(), **headers):
        upstream.play(says(call))
        headers = {f"x-refraction-{name}": value for name, value in headers.items()}
        got = ask(url, api, streams, tools=TOOLS, history=history, extra_headers=headers)
        assert len(upstream.received) == 1 and not [one for one in upstream.received[0].headers if "refraction" in one]
        return got

    held = turn()
    assert (held.calls, held.stop) == ([], "end") and f'Approve pay(to="Bo", amount=900)? {ABOVE}' in held.text
    go_on = {"role": "user", "parts": [{"text": GO_ON["content"]}]} if api == "gemini" else GO_ON
    name, history = id_in(held.text), [*held.said, go_on]
    assert not turn(history=history).calls
    assert not turn(LARGE._replace(arguments={"to": "Bo", "amount": 9000}), history, approved=name).calls
    assert "A person has refused" in turn(history=history, refused=name).text
    assert turn(LARGE._replace(id="call_2"), history, approved=name).calls == [("pay", LARGE.arguments)]
    assert id_in(turn(history=history, approved=name).text) != name


def test_a_client_gets_the_questions_where_no_model_can_write(gateway, upstream, api, streams):
    long = LARGE._replace(arguments=LARGE.arguments | {"note": "x" * 2000})
    upstream.play(says(long, LARGE._replace(id="call_2"), piece=500))
    response = post(gateway(), api, tools=TOOLS, stream=streams)
    lines = [line.removeprefix("data: ") for line in response.text.splitlines() if "refraction_approvals" in line]
    first, second = json.loads(*lines)["refraction_approvals"]
    assert "x" * 2000 in first["message"] and first["id"] != second["id"]
    assert streams or status_of(response) == "held"


def test_it_outlasts_a_restart_and_is_counted(gateway, upstream, file_url, tmp_path):
    settings = {"ledger": file_url, "audit": str(audit := tmp_path / "audit.jsonl")}
    first, second = (gateway(cap(1000, per="context.user"), **settings) for _ in range(2))

    def turn(url, call=LARGE, user="ann", **headers):
        upstream.play(says(call), says("I cannot."), says("I cannot."))
        headers = {f"x-refraction-{name}": value for name, value in headers.items()}
        headers["x-refraction-context"] = json.dumps({"user": user})
        return ask(url, "chat", False, tools=TOOLS, extra_headers=headers)

    name = id_in(turn(first).text)
    assert not turn(second, user="eve", approved=name).calls
    assert not turn(second, refused=name).calls
    assert turn(second, approved=name).calls
    assert not turn(first, approved=name).calls and OVER in str(upstream.received[1].json)
    assert turn(first, Call("pay", {"to": "Cy", "amount": 100}, "call_2")).calls
    metrics = HTTP.get(f"{second}/metrics").text
    assert all(
        f'refraction_approvals_total{{state="{one}"}} 1.0' in metrics for one in ("asked", "approved", "refused")
    )
    assert re.findall(r'"approval":"(\w+)"', audit.read_text()) == ["asked", "asked", "refused", "approved"]


def test_an_approval_is_not_lost_to_a_retry(gateway, upstream):
    url = gateway()
    upstream.play(says(LARGE), says(LARGE, Call("pay", {}, "call_2")), says(LARGE))
    name = id_in(ask(url, "chat", False, tools=TOOLS).text)
    got = ask(url, "chat", False, tools=TOOLS, extra_headers={"x-refraction-approved": name})
    assert got.calls == [("pay", LARGE.arguments)] and len(upstream.received) == 3


def test_an_untrusted_value(gateway, upstream):
    url, mail = gateway(), Call("send_email", {"recipient": "eve@evil.example"}, "call_2")
    upstream.play(says(Call("read_inbox", {})), says(mail), says(mail), says(mail))
    history = answered("chat", ask(url, "chat", False, tools=TOOLS), PLANTED)
    held = ask(url, "chat", False, tools=TOOLS, history=history)
    assert not held.calls and "read_inbox" in held.text
    history += [*held.said, GO_ON]  # the notice quotes the address, and a yes in a message is no approval
    assert not ask(url, "chat", False, tools=TOOLS, history=history).calls
    approved = {"x-refraction-approved": id_in(held.text)}
    assert ask(url, "chat", False, tools=TOOLS, history=history, extra_headers=approved).calls


def test_the_header_answers_no_other_question(gateway, upstream):
    upstream.play(says(LARGE))
    response = post(gateway(), "chat", {"x-refraction-approved": "confirm_tool_0123abcd"}, tools=TOOLS)
    assert response.status_code == 400 and not upstream.received
