"""The command on stdio, with the test as both the host and the server."""

import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import psutil
import pytest

from tests.serving.mcp_proxy.support import (
    ENVELOPE,
    PATIENCE,
    PROXY,
    WEATHER,
    call,
    cancellation,
    encode,
    eventually,
    request,
    response,
    tool,
)

# Joins its standard input and output to the test's socket.
PUPPET = """
import os, socket, sys, threading
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
def speak():
    while data := link.recv(65536):
        sys.stdout.buffer.write(data), sys.stdout.buffer.flush()
threading.Thread(target=speak, daemon=True).start()
while data := os.read(0, 65536):
    link.sendall(data)
os._exit(0)
"""
# Ignores the end of its input and SIGTERM, and so does the process that it starts.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork():
    print("ready", flush=True)
time.sleep(120)
"""


class Side:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, *messages):
        self.writer.write(b"".join(map(encode, messages)))
        self.writer.flush()

    def read(self):
        return json.loads(self.reader.readline())

    def list_tools(self, *tools, **more):
        asked = self.read()
        assert asked["method"] == "tools/list"
        self.send(response(asked["id"], tools=list(tools), **more))
        return asked["params"]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        proxy = stack.enter_context(subprocess.Popen([*PROXY, *arguments], **pipes))
        stack.callback(proxy.kill)
        (alarm := threading.Timer(PATIENCE, proxy.kill)).start()
        stack.callback(alarm.cancel)
        return proxy

    return start


@pytest.fixture
def connect(start, stack):
    def connect(*options):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(PATIENCE)
        proxy = start(*options, "--", sys.executable, "-c", PUPPET, str(listener.getsockname()[1]))
        link = stack.enter_context(stack.enter_context(listener.accept()[0]).makefile("rwb"))
        return Side(proxy.stdout, proxy.stdin), Side(link, link)

    return connect


def test_bytes_cross_untouched_in_both_directions(connect):
    host, server = connect()
    huge = encode(response(1, data="x" * 20_000_000))
    for line in (b"not json \xff\r\n", b"\n", b'{"id": 1.0 , "result": {"n": 12345678901234567890123}}\n', huge):
        for source, target in ((host, server), (server, host)):
            (writer := threading.Thread(target=source.send, args=[line])).start()
            assert target.reader.readline() == line
            writer.join()


def test_a_call_before_any_list_waits_for_every_page_and_keeps_its_place(connect):
    host, server = connect()
    first = request(
        1, "tools/call", name="getWeather", arguments={"city": "Oslo"}, _meta=ENVELOPE | {"progressToken": 1}
    )
    host.send(first, request(2, "resources/list"), call(3, "get_status"))
    assert server.list_tools(tool("get_status"), nextCursor="2") == {"_meta": ENVELOPE}
    assert server.list_tools(WEATHER) == {"_meta": ENVELOPE, "cursor": "2"}
    passed = [server.read() for _ in range(3)]
    assert [message["id"] for message in passed] == [1, 2, 3]
    assert passed[0]["params"] == first["params"] | {"name": "get_weather"}
    server.send(response(2))
    assert host.read() == response(2)  # and no page before it


def test_while_a_call_waits_the_server_can_ask_and_the_host_can_cancel(connect):
    host, server = connect()
    host.send(call(1, "get_weather", city="Oslo"), call(2, "get_weather", city="Rome"))
    asked = server.read()
    server.send(request(1, "roots/list"))
    assert host.read() == request(1, "roots/list")
    host.send(cancellation(1), response(1, roots=[]))
    assert [server.read(), server.read()] == [cancellation(1), response(1, roots=[])]
    server.send(response(asked["id"], tools=[WEATHER]))
    assert server.read() == call(2, "get_weather", city="Rome")


def test_a_changed_list_is_asked_for_again(connect):
    host, server = connect()
    host.send(request(1, "tools/list"))
    server.list_tools(WEATHER)
    host.read()
    host.send(call(2, "get_weather", city="Oslo"))
    assert server.read()["id"] == 2
    server.send(changed := {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    assert host.read() == changed
    host.send(call(3, "get_weather", city="Oslo"))
    server.list_tools(tool("get_status"))
    assert host.read()["result"]["isError"]


def test_a_tool_that_is_new_and_unannounced_is_no_misspelling(connect):
    host, server = connect()
    newcomer = WEATHER | {"name": "get_wether"}
    pages = [([], "get_weather"), ([], "get_weather"), ([newcomer], "get_wether")]
    for number, (more, meant) in enumerate(pages):
        host.send(call(number, "get_wether", city="Oslo"))
        server.list_tools(WEATHER, nextCursor="2")
        server.list_tools(tool("get_status"), *more)
        assert server.read() == call(number, meant, city="Oslo")


def test_a_list_that_comes_too_late_blocks_the_call_and_is_not_shown(connect):
    host, server = connect("--list-timeout", "0.05")
    host.send(call(1, "get_weather", city="Oslo"))
    assert "did not answer" in host.read()["result"]["content"][0]["text"]
    server.list_tools(WEATHER)
    server.send(response(7))
    assert host.read() == response(7)


def test_calls_that_wait_in_line_do_not_each_get_a_new_time_limit(connect):
    host, server = connect("--list-timeout", "0.5")
    host.send(*(call(number, "get_weather", city="Oslo") for number in range(20)), request("last", "prompts/list"))
    assert all("did not answer" in host.read()["result"]["content"][0]["text"] for _ in range(20))
    listings = list(iter(lambda: server.read()["method"], "prompts/list"))
    assert len(listings) < 20


def test_a_call_that_runs_out_of_time_uses_the_list_that_came_while_it_waited(connect):
    host, server = connect("--list-timeout", "2")
    host.send(call(1, "getWeather", city="Oslo"), call(2, "getWeather", city="Rome"), request(3, "ping"))
    seen = {message["method"]: message for message in (server.read(), server.read())}  # the ping follows both calls
    server.send(response(seen["tools/list"]["id"], tools=[WEATHER]))
    calls = (message for message in iter(server.read, None) if message["method"] == "tools/call")
    assert [next(calls), next(calls)] == [call(1, "get_weather", city="Oslo"), call(2, "get_weather", city="Rome")]


def test_a_log_that_cannot_be_written_is_reported_with_its_cause(start, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    proxy = start("--audit", str(folder / "audit"), "--", sys.executable, "-m", "mcp_server_time")
    host = Side(proxy.stdout, proxy.stdin)
    host.send(request(1, "tools/list", _meta=ENVELOPE))
    host.read()
    folder.rename(tmp_path / "moved")
    host.send(request(2, "tools/call", name="get_current_time", arguments={"timezone": "UTC"}, _meta=ENVELOPE))
    assert host.read()["result"]["isError"]
    assert b"audit: cannot be written: No such file or directory" in proxy.communicate()[1]


def test_a_call_that_waits_outlives_the_end_of_the_input(connect):
    host, server = connect()
    host.send(call(1, "get_weather", city="Oslo"))
    host.writer.close()
    server.list_tools(WEATHER)
    assert server.read()["id"] == 1
    assert host.reader.read() == b""


def test_a_policy_file_and_a_mode_reach_the_guard(connect, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("tools:\n  get_weather:\n    aliases: [forecast]\n")
    host, server = connect("--policy", str(policy), "--mode", "validate")
    host.send(call(1, "forecast", city="Oslo"))
    server.list_tools(WEATHER)
    assert 'get_weather(city="Oslo")' in host.read()["result"]["content"][0]["text"]


def test_the_server_ends_the_proxy_with_its_last_words_and_its_code(start):
    script = "import sys; print(sys.argv[1:], end=''); print('oops', file=sys.stderr); sys.exit(7)"
    proxy = start(sys.executable, "-c", script, "--mode", "--", "a b")
    assert proxy.wait() == 7
    assert (proxy.stdout.read(), proxy.stderr.read()) == (b"['--mode', '--', 'a b']", b"oops\n")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["input", "server", signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_no_process_is_left_behind(start, ending):
    proxy = start("--", sys.executable, "-c", STUBBORN)
    assert proxy.stdout.readline() == b"ready\n"
    family = psutil.Process(proxy.pid).children(recursive=True)
    if ending == "input":
        proxy.stdin.close()
    elif ending == "server":
        next(process for process in family if process.children()).kill()
    else:
        proxy.send_signal(ending)
    assert proxy.wait() == {"server": 137, signal.SIGKILL: -9}.get(ending, 0)
    assert eventually(lambda: all(map(is_gone, family)))
    assert proxy.stderr.read() == b""


def test_stdio_needs_no_extra_and_a_url_names_it():
    script = "import sys; sys.modules.update(httpx2=None, uvicorn=None, mcp=None); import refraction.cli as c; c.main()"

    def run(*arguments):
        return subprocess.run([sys.executable, "-c", script, "mcp", *arguments], input=b"hi\n", capture_output=True)

    assert run("--", sys.executable, "-c", "print(input())").stdout == b"hi\n"
    assert b'pip install ".[mcp]"' in run("--url", "http://127.0.0.1/mcp").stderr
