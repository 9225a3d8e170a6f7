"""Starting the proxy, and the servers behind it."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

PROXY = [sys.executable, "-m", "refraction", "mcp"]
PATIENCE = 60
"""Seconds after which a test that hangs fails. No test that passes waits for it."""

ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def tool(name: str, required: tuple[str, ...] = (), **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": list(required)}}


WEATHER = tool("get_weather", ("city",), city="string", days="integer", scale="number")


def request(request_id: Any, method: str, **params: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def call(request_id: Any, name: str, /, **arguments: Any) -> dict[str, Any]:
    return request(request_id, "tools/call", name=name, arguments=arguments)


def response(request_id: Any, **result: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def cancellation(request_id: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}


def encode(message: Any) -> bytes:
    return message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(condition())


@contextmanager
def serving(app: Any) -> Iterator[str]:
    """Serve an ASGI application on a free loopback port, and give its MCP address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as bound:
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{bound.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


@contextmanager
def listening(url: str, *options: str, **popen: Any) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """The proxy in front of `url`, and its own address."""
    command = [*PROXY, "--url", url, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen) as proxy:
        try:
            assert proxy.stderr
            announced = re.search(r"listening on (\S+),", line := proxy.stderr.readline())
            assert announced, line + proxy.stderr.read()
            yield announced[1], proxy
        finally:
            proxy.kill()
