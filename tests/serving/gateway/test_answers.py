"""An answer that shows a call reaches the client as it was written."""

import json

import pytest

from refraction.serving.gateway.app import GatewaySettings
from tests.serving.gateway.clients import answered, ask
from tests.serving.gateway.conftest import _running
from tests.serving.gateway.exchanges import RIGHT, post, status_of
from tests.serving.gateway.replies import Call, says
from tests.serving.gateway.upstream import Raw

CANCEL = Call("cancel_order", {"order_id": "W1234567"})
MARKUP = f"<tool_call>\n{json.dumps({'name': CANCEL.name, 'arguments': CANCEL.arguments})}\n</tool_call>"
AFTER_PROSE = f"The log ends with:\n\n{MARKUP}"
DOUBTFUL = [
    AFTER_PROSE,
    f"{AFTER_PROSE}\n\nSo it was cancelled.",
    f"# Beispiel\n{MARKUP}",
    AFTER_PROSE.replace('"}}', '"'),
    f"```json\n{MARKUP.splitlines()[1]}\n```",
]


@pytest.fixture(scope="module")
def gateway(upstream):
    with _running(GatewaySettings(upstream=upstream.url)) as url:
        yield url


@pytest.mark.parametrize("text", [f"```\n{MARKUP}\n```", f"ログの行：\n\n~~~xml\n{MARKUP}\n~~~\n以上です。"])  # noqa: RUF001
def test_fenced_markup_passes_with_no_second_request(upstream, gateway, api, streams, text):
    upstream.play(says(text))
    assert ask(gateway, api, streams)[:4] == (text, [], "end", (10, 5))


def test_so_does_markup_that_a_result_holds(upstream, gateway, api, streams):
    upstream.play(says(RIGHT), says(MARKUP))
    first = ask(gateway, api, False)
    assert ask(gateway, api, streams, history=answered(api, first, {"notes": MARKUP}))[:3] == (MARKUP, [], "end")
    assert len(upstream.received) == 2


@pytest.mark.parametrize("text", DOUBTFUL)
@pytest.mark.parametrize("second", ["I was only quoting it.", AFTER_PROSE, ""])
def test_the_model_is_asked_once_and_its_first_answer_stands(upstream, gateway, api, streams, text, second):
    upstream.play(says(text), says(*filter(None, [second]), id="reply_2"))
    assert ask(gateway, api, streams)[:4] == (text, [], "end", (10, 5))
    assert len(upstream.received) == 2


@pytest.mark.parametrize("second", [CANCEL, MARKUP])
def test_the_call_runs_if_the_model_then_makes_it(upstream, gateway, api, streams, second):
    upstream.play(says(AFTER_PROSE), says(second, id="reply_2"))
    got = ask(gateway, api, streams)
    assert (got.calls, "tool_call" in got.text) == ([CANCEL[:2]], False)


@pytest.mark.parametrize("failure", [Raw(b"{}", 429), Raw(b"{}", 400), Raw(b"not JSON")])
def test_the_answer_stands_if_the_question_fails(upstream, gateway, api, streams, failure):
    upstream.play(says(AFTER_PROSE), failure)
    assert ask(gateway, api, streams)[:3] == (AFTER_PROSE, [], "end")


def test_with_no_retries_the_answer_passes_unasked(upstream, start, api):
    upstream.play(says(AFTER_PROSE))
    assert status_of(post(start(retries=0), api)) == "valid"


def test_a_quotation_beside_a_real_call_does_not_hold_it(upstream, gateway, api, streams):
    upstream.play(says(text := f"The file has:\n```\n{MARKUP}\n```", RIGHT))
    assert ask(gateway, api, streams)[:2] == (text, [RIGHT[:2]])
