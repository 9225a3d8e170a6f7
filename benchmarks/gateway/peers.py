"""For load.py: a model server that answers at once, and a bare pass-through on the gateway's own stack.

python peers.py model --port PORT
python peers.py bare --upstream URL --port PORT
"""

import argparse
import asyncio
import json
from typing import Any

import httpx2
import uvicorn
from apis import APIS

from refraction.serving.http import end_to_end
from refraction.serving.network import bind, server_config

WORDS = 20


def _chunk(delta: Any, stop: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": stop}
    event = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(event)}\n\n".encode()


class Model:
    """A mark `<<KIND-NUMBER>>` in the request says what to answer, and comes back in the reply."""

    def __init__(self) -> None:
        self._waiting = 0
        self._all_here = asyncio.Event()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        body = await _body(receive)
        mark = body.rpartition(b"<<")[2].partition(b">>")[0].decode()
        kind = mark.partition("-")[0]
        name = "get_recrod_0" if kind in ("crowd", "slip") else "get_record_0"
        api = next(api for api in APIS.values() if api.path == scope["path"])
        whole = api.reply(name, {"record_id": "R1000002", "note": mark})
        if b'"stream": true' not in body and b'"stream":true' not in body:
            if kind == "slow":
                await asyncio.sleep(0.01)
            reply = json.dumps(whole).encode()
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": reply})
            return
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        for number in range(WORDS if kind == "crowd" else 2):
            event = _chunk({"content": f"{mark}.{number} "} | ({} if number else {"role": "assistant"}))
            await send({"type": "http.response.body", "body": event, "more_body": True})
            if kind == "crowd" and not number:
                await self._meet(int(mark.split("-")[1]))
            await asyncio.sleep(0.01)
        (call,) = whole["choices"][0]["message"]["tool_calls"]
        ending = _chunk({"tool_calls": [call | {"index": 0}]}) + _chunk({}, "tool_calls") + b"data: [DONE]\n\n"
        await send({"type": "http.response.body", "body": ending})

    async def _meet(self, count: int) -> None:
        """No stream goes on until all are open."""
        self._waiting += 1
        if self._waiting == count:
            self._all_here.set()
        await self._all_here.wait()


class Bare:
    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._client = httpx2.AsyncClient(trust_env=False, timeout=600)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        url, headers = self._upstream + scope["path"], end_to_end(scope["headers"])
        request = httpx2.Request(scope["method"], url, headers=headers, content=await _body(receive))
        response = await self._client.send(request, stream=True)
        await send({"type": "http.response.start", "status": response.status_code, "headers": response.headers.raw})
        async for chunk in response.aiter_raw():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


async def _body(receive: Any) -> bytes:
    body = b""
    while (message := await receive()).get("more_body"):
        body += message["body"]
    return body + message.get("body", b"")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["model", "bare"])
    parser.add_argument("--upstream")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    app = Model() if options.kind == "model" else Bare(options.upstream)
    with bind("127.0.0.1", options.port, httpx2.URL(), "") as bound:
        uvicorn.Server(server_config(app, lifespan="off", timeout_graceful_shutdown=1)).run([bound])
