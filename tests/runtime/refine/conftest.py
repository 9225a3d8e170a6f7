import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from refraction import Catalog


class Script:
    """A module that returns or raises its replies in turn, and then repeats the last."""

    def __init__(self, *replies):
        self.replies = replies
        self.seen = []

    def __call__(self, *, temperature, feedback, previous, **inputs):
        self.seen.append({"temperature": temperature, "feedback": feedback, "previous": previous, "inputs": inputs})
        reply = self.replies[min(len(self.seen), len(self.replies)) - 1]
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def column(self, name):
        return [call[name] for call in self.seen]


@pytest.fixture
def script():
    return Script


def weather(city: str, days: int = 1):
    """The forecast for a city."""


def send_mail(to: str, body: str):
    """Send a message."""


@pytest.fixture(scope="session")
def catalog():
    return Catalog.load([weather, send_mail])


class Endpoint(ThreadingHTTPServer):
    """Answers chat requests from `replies`: a completion, an HTTP status, raw bytes, or HANG."""

    HANG = object()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies = []
        self.requests = []
        self.keys = []
        self.closing = threading.Event()

    @staticmethod
    def says(content=None, *calls, stop="stop"):
        message = {"role": "assistant", "content": content}
        if calls:
            message["tool_calls"] = [
                {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
                for number, (name, arguments) in enumerate(calls)
            ]
        choice = {"index": 0, "message": message, "finish_reason": stop}
        return {"id": "1", "object": "chat.completion", "created": 0, "model": "tiny", "choices": [choice]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.keys.append(self.headers["authorization"])
        reply, status = self.server.replies.pop(0), 200
        if reply is Endpoint.HANG:
            self.server.closing.wait()
            return
        if isinstance(reply, int):
            status, reply = reply, {"error": {"message": f"scripted {reply}"}}
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
