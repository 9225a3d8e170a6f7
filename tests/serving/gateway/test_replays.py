"""Whatever the gateway does to a reply, the provider takes the client's next request."""

import os
from random import Random

import pytest

from tests.serving.gateway.strict import CALLS, STRICT

CONVERSATIONS = int(os.environ.get("REFRACTION_TEST_CONVERSATIONS", "4"))
STYLES = [(name, style) for name, strict in STRICT.items() for style in strict.styles]
STORED = ("thread", "previous_response_id", "conversation")
ASKING = ("No tool output found", "No tool call found", "`tool_use` ids were found")
"""The refusals by which a provider says what its stored copy lacks."""


@pytest.mark.parametrize(("name", "style"), STYLES)
def test_a_strict_provider_takes_every_request_of_a_conversation(upstream, gateway, caplog, name, style, streams):
    turns, requests, delivered = 0, 0, []
    for seed in range(CONVERSATIONS):
        provider = STRICT[name](upstream, Random(f"{name} {style} {streams} {seed}"), style)
        for _ in range(4):
            delivered += provider.turn(gateway, streams)  # the SDK raises if it is refused
            turns += 1
        assert [one for one in provider.refusals if not (style in STORED and one.startswith(ASKING))] == [], seed
        requests += len(upstream.received) - len(provider.refusals)
    assert "refused a retry" not in caplog.text  # which the client would not notice
    assert requests > turns or (streams and style in STORED), "nothing was retried"
    assert CALLS["right"] in delivered
    assert CALLS["lacking"] not in delivered
    assert CALLS["ruled"] not in delivered
