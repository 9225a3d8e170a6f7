"""Calls that are no function's: in free text, run by the provider, or of a kind that is yet to come."""

import json

import pytest

from refraction import Policy
from refraction.serving.gateway.unchecked import PolicyCoverage
from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.upstream import SSE, Raw

RIGHT = Call("get_weather", {"city": "Oslo"})
PATCH = "*** Begin Patch"
POLICIES = {
    "withheld": "tools: {apply_patch: {withheld: true}}",
    "rule": "rules: [{tools: [apply_patch], require: 'true'}]",
    "pattern": "rules: [{tools: [apply_*], require: 'true'}]",
    "ordering": "ordering: [[get_order, apply_patch]]",
}


def patching(api, streams, **options):
    """A reply whose one call is in free text."""
    reply = says(Call("apply_patch", PATCH), piece=500, **options)
    written = b"".join(WIRES[api].events(reply)) if streams else json.dumps(WIRES[api].whole(reply)).encode()
    for old, new in {
        b"function_call_arguments": b"custom_tool_call_input",
        b"function_call": b"custom_tool_call",
        b'"function"': b'"custom"',
        b'"arguments"': b'"input"',
    }.items():
        written = written.replace(old, new)
    return Raw([written], 200, SSE) if streams else Raw(written)


def post(gateway, api, streams):
    body, spec = body_of(api, stream=streams), {"name": "apply_patch"}
    body["tools"].append({"type": "custom"} | ({"custom": spec} if api == "chat" else spec))
    return HTTP.post(gateway + WIRES[api].path, json=body)


@pytest.fixture(params=["chat", "responses"])
def api(request):
    return request.param


def test_a_call_in_free_text_passes(upstream, gateway, api, streams):
    upstream.play(reply := patching(api, streams))
    assert post(gateway, api, streams).content == (reply.body[0] if streams else reply.body)


def test_half_of_one_does_not(upstream, gateway, api, streams):
    upstream.play(*[patching(api, streams, is_cut=True)] * 3)
    sent = post(gateway, api, streams).text
    assert PATCH not in sent
    assert "cut off" in sent


@pytest.mark.parametrize("policy_text", POLICIES.values(), ids=POLICIES)
def test_nor_does_one_that_the_policy_covers(upstream, start, tmp_path, api, policy_text):
    (file := tmp_path / "policy.yaml").write_text(policy_text)
    gateway = start(policy=str(file), retries=1)
    for streams in (False, True):
        upstream.play(*[patching(api, streams)] * 2)
        sent = post(gateway, api, streams).text
        assert "did not let the call to apply_patch run" in sent
        assert '"name":"apply_patch"' not in sent
        assert PATCH not in sent
        assert len(upstream.received) == 2


@pytest.mark.parametrize(
    ("name", "beside", "status"),
    [
        ("search_posts", "Found.", "valid"),
        ("search_posts", RIGHT._replace(name="GetWeather"), "repaired"),
        ("get_weather", "Found.", "error"),
    ],
)
def test_an_unknown_item_passes_unless_it_calls_a_tool_of_the_client(upstream, gateway, name, beside, status):
    reply, item = WIRES["responses"].whole(says(beside)), {"type": "novel_call", "name": name, "arguments": "{}"}
    upstream.play(Raw(json.dumps(reply | {"output": [item, *reply["output"]]}).encode()))
    response = post(gateway, "responses", False)
    assert response.headers["x-refraction-status"] == status
    assert (item in response.json().get("output", ())) == (status != "error")


def test_a_pattern_covers_a_tool_in_a_program_unless_its_rule_is_only_watched():
    rule = {"tools": "send_*", "require": True}
    enforced, watched = (PolicyCoverage(Policy(rules=[rule | more]), "repair") for more in ({}, {"mode": "probe"}))
    for program in ("tools.mcp__bank__send_money(5)", "await bank.send-mail()"):
        assert (enforced.named_in(program), watched.named_in(program)) == ("send_*", None)
    assert enforced.named_in("resend_mail(); send(5)") is None
    singled_out = PolicyCoverage(Policy(rules=[rule], tools={"send_money": {"mode": "repair"}}), "probe")
    assert [singled_out.among([name]) for name in ("send_money", "send_mail")] == ["send_money", None]
