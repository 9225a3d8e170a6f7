"""Who may use the gateway, and what of theirs goes upstream."""

import pytest

from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.replies import WIRES
from tests.serving.gateway.upstream import Raw


def test_a_path_cannot_leave_the_upstreams(upstream, gateway):
    upstream.play()
    assert (HTTP.get(f"{gateway}/v1/%2e%2e/admin").status_code, upstream.received) == (400, [])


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
