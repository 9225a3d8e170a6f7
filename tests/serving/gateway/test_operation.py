"""The gateway among its surroundings: proxies, certificates, a full disk, and a kill."""

import json
import socket
import ssl
import subprocess
from contextlib import suppress
from functools import partial

import psutil
import pytest

from refraction.runtime.audit import read_audit
from refraction.serving.gateway import monitoring, wire
from refraction.serving.http import TooLargeError
from tests.serving.gateway.clients import HTTP
from tests.serving.gateway.exchanges import RIGHT, post, status_of
from tests.serving.gateway.replies import says
from tests.serving.gateway.test_command import complaint, refuses, serving
from tests.serving.gateway.upstream import PATIENCE, Raw, ScriptedUpstream
from tests.serving.mcp_proxy.support import eventually


def test_a_killed_gateway_leaves_no_worker_on_its_port(upstream):
    with serving("--upstream", upstream.url, "--workers", "2") as (url, process):
        handshake = HTTP.get(f"{url}/v1/responses", headers={"connection": "upgrade", "upgrade": "websocket"})
        workers = psutil.Process(process.pid).children()
        process.kill()
        try:
            assert eventually(partial(refuses, url))
            log = process.stderr.read()  # which ends with the last of them
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
    assert (handshake.status_code, "over HTTP" in handshake.text) == (426, True)
    assert "install" not in log


def test_a_private_certificate_is_trusted_on_loopback(start, tmp_path, monkeypatch):
    made = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(made.split(), cwd=tmp_path, capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with ScriptedUpstream() as server:
        server.socket, url = context.wrap_socket(server.socket, server_side=True), server.url.replace("http", "https")
        server.play(Raw(b"{}"))
        assert HTTP.get(f"{start(upstream=url)}/v1/models").status_code == 502
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert HTTP.get(f"{start(upstream=url)}/v1/models").status_code == 200
        server.shutdown()


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_the_upstream_is_asked_for_through_a_socks_proxy(start, monkeypatch, no_proxies):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        gateway = start(upstream="http://model.invalid")
        proxy.settimeout(PATIENCE)
        with socket.create_connection(("127.0.0.1", int(gateway.rpartition(":")[2]))) as client:
            client.sendall(b"GET /v1/models HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n")
            with proxy.accept()[0] as connection:
                assert connection.recv(3) == b"\x05\x01\x00"
                connection.sendall(b"\x05\x00")
                assert b"model.invalid" in connection.recv(99)


@pytest.mark.parametrize(("name", "value"), [("ALL_PROXY", "socks4://me:secret@127.0.0.1:1"), ("SSL_CERT_FILE", "/no")])
def test_a_faulty_variable_is_named(monkeypatch, no_proxies, name, value):
    monkeypatch.setenv(name, value)
    said = complaint("--upstream", "https://model.invalid")
    assert (name in said, "secret" in said) == (True, False)


def no_oslo(call):
    return ["Not Oslo."] if call.arguments.get("city") == "Oslo" else []


async def awaited_check(call):
    return []


def test_a_check_of_the_operator_s_blocks_and_leaves_no_way_round(upstream, start):
    gateway = start(checks=(f"{__name__}:no_oslo",), retries=0)
    upstream.play(says(RIGHT), says(RIGHT))
    assert all("Not Oslo." in post(gateway, "chat", **options).text for options in ({}, {"tools": []}))
    assert HTTP.post(f"{gateway}/v1/completions", json={}).status_code == 400
    assert "async" in complaint("--upstream", upstream.url, "--check", f"{__name__}:awaited_check")


def test_it_is_not_ready_while_its_audit_log_blocks_every_call(upstream, start, tmp_path, monkeypatch):
    monkeypatch.setattr(monitoring, "_CACHE_SECONDS", 0)
    gateway = start(audit=str(log := tmp_path / "audit.jsonl"), retries=0)
    upstream.play(says(RIGHT))
    log.unlink()
    log.mkdir()
    assert status_of(post(gateway, "chat")) == "blocked"
    health = HTTP.get(f"{gateway}/readyz")
    assert (health.status_code, health.json()) == (503, {"status": "the audit log cannot be written"})
    log.rmdir()
    assert HTTP.get(f"{gateway}/readyz").status_code == 200
    upstream.play(says(RIGHT))
    assert status_of(post(gateway, "chat")) == "valid"
    assert len([*read_audit(log)]) == 1


@pytest.mark.parametrize("text", [",[{", '\\",', '\\\\",', "\\"])
def test_only_separators_outside_strings_count_against_the_limit(monkeypatch, text):
    monkeypatch.setattr(wire, "MAX_BODY_VALUES", 20)
    monkeypatch.setattr(wire, "MIB", 7)
    values = [text * 15 + "," * 9 + text] * 19
    assert wire.read_object(json.dumps({"a": values}).encode()) == {"a": values}
    with pytest.raises(TooLargeError):
        wire.read_object(json.dumps({"a": [*values, text]}).encode())


def test_a_connection_to_the_upstream_is_used_again(upstream, start, monkeypatch):
    accepted, accept = [], upstream.get_request
    monkeypatch.setattr(upstream, "get_request", lambda: accepted.append(1) or accept())
    gateway = start()
    upstream.play(*[says(RIGHT)] * 10)
    assert [status_of(post(gateway, "chat")) for _ in range(10)] == ["valid"] * 10
    assert len(accepted) < 5
