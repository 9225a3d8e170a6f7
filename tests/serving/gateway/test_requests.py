"""Requests that are compressed, unreadable, large or costly."""

import gzip
import json
import socket
import threading
import zlib

import brotli
import pytest

from refraction.serving.gateway import tools
from tests.serving.gateway.clients import HTTP, TOOLS, ask, body_of
from tests.serving.gateway.exchanges import MISSPELT, RIGHT, error_in, post, status_of
from tests.serving.gateway.replies import WIRES, says
from tests.serving.gateway.upstream import Raw

pytestmark = pytest.mark.filterwarnings("ignore::refraction.CatalogWarning")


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


def test_a_costly_request_does_not_hold_up_another(upstream, gateway, monkeypatch):
    began, go_on, load = threading.Event(), threading.Event(), tools.load_tools

    def load_slowly(specs):
        began.set()
        go_on.wait(60)
        return load(specs)

    upstream.play(*[says(RIGHT)] * 3)
    post(gateway, "chat")
    monkeypatch.setattr(tools, "load_tools", load_slowly)
    costly = threading.Thread(target=post, args=(gateway, "chat"), kwargs={"tools": TOOLS[:1] * 2})
    costly.start()
    assert began.wait(60)
    assert ask(gateway, "chat", True).calls == [RIGHT[:2]]
    assert costly.is_alive()
    go_on.set()
    costly.join()
