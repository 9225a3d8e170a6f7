"""The listener and the bridge, in front of a server that records what it is sent."""

import asyncio
import json
import os
import signal
import subprocess

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from refraction.serving.http import Access
from refraction.serving.mcp.reverse_proxy import MAX_BODY_BYTES
from tests.serving.mcp_proxy.support import (
    ENVELOPE,
    PATIENCE,
    PROXY,
    WEATHER,
    call,
    encode,
    eventually,
    listening,
    request,
    response,
    serving,
    tool,
)

FIRST_EVENT = b": hello\r\nid: 1\r\nretry: 5\r\nodd: field\r\ndata:\r\n\r\n"


class Recorder:
    """The key `admin` has a tool that the others lack. The key `expired` and the session `gone` are refused."""

    def __init__(self):
        self.seen = []
        self.open_streams = 0
        self.app = Starlette(routes=[Route("/mcp", self.handle, methods=["GET", "POST", "DELETE"])])

    async def handle(self, incoming):
        body, headers = await incoming.body(), incoming.headers
        self.seen.append((incoming.method, headers, body, incoming.url.query))
        if target := headers.get("x-redirect"):
            return await self.redirect(incoming, target)
        if headers.get("x-api-key") == "expired":
            return Response(status_code=401, headers={"www-authenticate": "Bearer"})
        if headers.get("mcp-session-id") == "gone":
            return Response(status_code=404)
        if incoming.method != "POST":
            return StreamingResponse(self.stream(), media_type="text/event-stream")
        message = json.loads(body)
        messages = message if isinstance(message, list) else [message]
        answers = [self.answer(one, headers) for one in messages if "id" in one]
        if not answers:
            return Response(status_code=202)
        extra = {"set-cookie": "visitor=1", "mcp-session-id": headers.get("x-session", "s")}
        return JSONResponse(answers if isinstance(message, list) else answers[0], headers=extra)

    async def redirect(self, incoming, target):
        return JSONResponse(response(1)) if "moved" in incoming.url.query else RedirectResponse(target)

    def answer(self, message, headers):
        if message["method"] != "tools/list":
            return response(message["id"], content=[], got=message["params"])
        if "cursor" not in message["params"]:
            return response(message["id"], tools=[WEATHER], nextCursor="2")
        return response(message["id"], tools=[tool("read_payroll")] if headers.get("x-api-key") == "admin" else [])

    async def stream(self):
        self.open_streams += 1
        try:
            yield FIRST_EVENT
            await asyncio.Event().wait()
        finally:
            self.open_streams -= 1


@pytest.fixture(scope="module")
def server():
    recorder = Recorder()
    with serving(recorder.app) as recorder.url:
        yield recorder


@pytest.fixture(scope="module")
def address(server):
    options = ["--header", "X-Team: blue", "--header-env", "X-Token=TOKEN"]
    with listening(f"{server.url}?tenant=a", *options, env=os.environ | {"TOKEN": "t0ken"}) as (address, _):
        yield address


def post(address, message, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx2.post(address, content=encode(message), headers=headers, timeout=PATIENCE, trust_env=False)


def test_a_request_passes_with_its_bytes_and_headers(server, address):
    body = b'{"id": 1.0, "method": "ping",\n "params": {"n": 12345678901234567890123}}'
    assert address.startswith("http://127.0.0.1:")
    assert post(address, body).headers["set-cookie"] == "visitor=1"
    post(f"{address}?x=%20", body, authorization="Bearer abc", x_team="red")
    _, headers, got, query = server.seen[-1]
    assert (got, query) == (body, "tenant=a&x=%20")
    assert [headers.getlist(name) for name in ("authorization", "x-team", "x-token", "cookie")] == [
        ["Bearer abc"],
        ["blue"],
        ["t0ken"],
        [],
    ]
    assert headers["host"] in server.url


def test_each_credential_has_its_own_tools(server, address):
    for _ in range(2):
        assert "got" in post(address, call(1, "read_payroll"), x_api_key="admin").json()["result"]
        refusal = post(address, call(1, "read_payrol"), x_api_key="guest").json()["result"]
        assert refusal["isError"]
        assert "read_payroll" not in json.dumps(refusal)


def test_each_session_is_listed_once(server, address):
    server.seen.clear()
    for number, session in enumerate("aabab"):
        post(address, call(1, "get_weather", city="Oslo"), mcp_session_id=session, traceparent=str(number))
    assert [seen[1]["mcp-session-id"] for seen in server.seen if b"tools/list" in seen[2]] == list("aabb")


def test_a_lapsed_credential_or_session_reaches_the_host(address):
    expired = post(address, call(1, "get_weather"), x_api_key="expired")
    assert (expired.status_code, expired.headers["www-authenticate"]) == (401, "Bearer")
    assert post(address, call(1, "get_weather"), mcp_session_id="gone").status_code == 404


def test_a_name_header_follows_a_repair_unless_it_was_wrong_already(server, address):
    slip = request(1, "tools/call", name="getWeather", arguments={"city": "Oslo"}, _meta=ENVELOPE)
    for sent, received in (("getWeather", "get_weather"), ("other", "other")):
        post(address, slip, mcp_name=sent, mcp_method="tools/call")
        listing, passed = server.seen[-2][1], server.seen[-1][1]
        assert (listing["mcp-method"], listing.get("mcp-name"), passed["mcp-name"]) == ("tools/list", None, received)


def test_batches(address):
    answers = post(address, [call(1, "get_weather"), call(2, "getWeather", city="Oslo")]).json()
    assert {one["id"]: "got" in one["result"] for one in answers} == {1: False, 2: True}
    [answer] = post(address, [call(1, "get_weather"), {"method": "notifications/other"}]).json()
    assert answer["result"]["isError"]


def test_what_is_refused_never_reaches_the_server(server, address):
    server.seen.clear()
    ping = request(1, "ping")
    assert post(address, ping, host="rebound.example").status_code == 421
    assert post(address, ping, origin="https://site.example").status_code == 403
    assert post(address, ping, content_encoding="gzip").status_code == 415
    assert post(address.replace("/mcp", "/admin"), ping).status_code == 404
    assert post(address, b" " * (MAX_BODY_BYTES + 1)).status_code == 413
    assert server.seen == []


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:1", "http://localhost:6274", None),
        ("[::1]:1", "http://127.0.0.1", None),
        ("Proxy.example:1", "https://app.example", None),
        ("", None, 421),
        ("localhost.site.example", None, 421),
        ("localhost:1, site.example", None, 421),
        ("site.example@localhost", None, 421),
        ("localhost", "null", 403),
        ("localhost", "http://localhost.site.example", 403),
        ("localhost", "http://app.example", 403),
        ("localhost", "http://192.0.2.1", 403),
    ],
)
def test_hosts_and_origins(host, origin, status):
    headers = [(b"host", host.encode())] + ([(b"origin", origin.encode())] if origin else [])
    objection = Access(["proxy.example"], ["https://app.example/"]).objection(headers)
    assert (objection and objection[0]) == status


def test_a_redirect_is_followed_only_within_the_origin(server, address):
    assert post(address, request(1, "ping"), x_redirect="/mcp?moved").json() == response(1)
    with serving((other := Recorder()).app) as elsewhere:
        answer = post(address, request(1, "ping"), x_redirect=elsewhere)
    assert (answer.status_code, other.seen) == (502, [])
    assert f"redirects to {elsewhere}" in answer.json()["error"]["message"]


def test_a_stream_arrives_as_it_is_sent_and_ends_when_the_host_hangs_up(server, address):
    with httpx2.stream("GET", address, timeout=PATIENCE, trust_env=False) as stream:
        chunks = stream.iter_raw()
        assert (next(chunks), server.open_streams) == (FIRST_EVENT, 1)
    assert eventually(lambda: server.open_streams == 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_streams_and_the_proxy(server, number):
    with listening(server.url) as (address, proxy):
        with httpx2.stream("GET", address, timeout=PATIENCE, trust_env=False) as stream:
            chunks = stream.iter_raw()
            next(chunks)
            proxy.send_signal(number)
            assert list(chunks) == []
        assert (proxy.wait(PATIENCE), proxy.stderr.read()) == (0, "")


def test_a_server_that_has_gone_is_reported_without_its_secrets():
    with serving(Recorder().app) as url:
        pass
    with listening(url.replace("//", "//me:hunter2@") + "?key=hunter2") as (address, _):
        answer = post(address, call(5, "get_weather", city="Oslo"))
    assert (answer.status_code, answer.json()["id"]) == (502, 5)
    assert url in answer.text
    assert "hunter2" not in answer.text


def bridged(server, header, *messages):
    command = [*PROXY, "--url", server.url, "--stdio", "--header", header]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        output, _ = proxy.communicate(b"".join(map(encode, messages)), PATIENCE)
    return proxy.returncode, [json.loads(line) for line in output.splitlines()]


def test_the_bridge_keeps_and_closes_its_session(server):
    server.seen.clear()
    code, answers = bridged(server, "X-Session: mine", request(0, "initialize"), call(1, "getWeather", city="Oslo"))
    assert (code, answers[1]["result"]["got"]["name"]) == (0, "get_weather")
    assert [(method, headers.get("mcp-session-id")) for method, headers, *_ in server.seen] == [
        ("POST", None),
        *[("POST", "mine")] * 3,
        ("DELETE", "mine"),
    ]


def test_the_bridge_answers_for_a_server_that_refuses(server):
    _, [answer] = bridged(server, "X-Api-Key: expired", request(0, "initialize"))
    assert "401" in answer["error"]["message"]
    code, answers = bridged(server, "X-Session: gone", request(0, "initialize"), request(1, "ping"))
    assert (code, answers[1]["error"]["message"]) == (1, "The server has ended the session.")


def test_one_time_limit_covers_all_the_pages_of_a_list():
    async def endless_pages(incoming):
        asked = await incoming.json()
        await asyncio.sleep(0.02)
        return JSONResponse(response(asked["id"], tools=[], nextCursor=asked["id"]))

    app = Starlette(routes=[Route("/mcp", endless_pages, methods=["POST"])])
    with serving(app) as url, listening(url, "--list-timeout", "0.3") as (address, _):
        assert "did not answer" in post(address, call(1, "get_weather")).json()["result"]["content"][0]["text"]
