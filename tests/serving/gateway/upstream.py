"""A model server that follows a script, down to the byte."""

import json
import select
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from tests.serving.gateway.replies import Reply, wire_at

PATIENCE = 60
HANG_UP = object()
AWAIT_HANG_UP = object()
SSE = {"content-type": "text/event-stream"}


class Raw(NamedTuple):
    """A list is sent piece by piece. An event in it is waited for."""

    body: Any
    status: int = 200
    headers: dict = {"content-type": "application/json"}  # noqa: RUF012


class Received(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class ScriptedUpstream(ThreadingHTTPServer):
    """Each request takes the next entry: a `Reply`, a list of them as choices, or a `Raw`."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def play(self, *script):
        self.script, self.received, self.was_left = deque(script), [], threading.Event()

    def handle_error(self, request, client_address):
        """The gateway hangs up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.received.append(request)
        answer = self.server.script.popleft() if self.server.script else Raw(b"", 404)
        if not isinstance(answer, Raw):
            wire, replies = wire_at(self.path), [answer] if isinstance(answer, Reply) else answer
            if wire.is_streamed(request):
                answer = Raw(wire.events(*replies), 200, {"content-type": wire.media_type})
            else:
                answer = Raw(json.dumps(wire.whole(*replies)).encode())
        self.send_response(answer.status)
        is_whole = isinstance(answer.body, bytes)
        framing = {"content-length": len(answer.body)} if is_whole else {"transfer-encoding": "chunked"}
        for name, value in (answer.headers | framing).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body) if is_whole else self._write(answer.body)

    do_GET = do_HEAD = do_POST

    def _write(self, pieces):
        for piece in pieces:
            if piece is HANG_UP or piece is AWAIT_HANG_UP:
                was_left = self.server.was_left
                if piece is AWAIT_HANG_UP and select.select([self.connection], [], [], PATIENCE)[0]:
                    was_left.set()
                self.close_connection = True
                return
            if isinstance(piece, threading.Event):
                assert piece.wait(PATIENCE)
            elif piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
