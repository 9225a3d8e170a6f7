"""A scripted model on loopback, which plays `conversation.json`. It also keeps what exporters send it."""

import gzip
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = json.loads(Path(__file__).with_name("conversation.json").read_text())
REPLIES = [step for step in SCRIPT if "user" not in step]
CALLS = [call for step in REPLIES for call in step.get("calls", ())]
FAILS_ONCE = 2
"""The reply whose first request gets a 500, so that each log has a retry."""
_USAGE = {"input_tokens": 9, "output_tokens": 9}


def chat(step, key):
    calls = [
        {"id": c["id"], "type": "function", "function": {"name": c["name"], "arguments": json.dumps(c["arguments"])}}
        for c in step.get("calls", ())
    ]
    message = {"role": "assistant", "content": step.get("text")} | ({"tool_calls": calls} if calls else {})
    head = {"id": f"chatcmpl-{key}", "created": int(time.time()), "model": "gpt-4o"}
    reason = "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
    deltas = [{"role": "assistant", "content": step.get("text")}]
    for index, call in enumerate(calls):
        text = call["function"]["arguments"]
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": text[:9]}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text[9:]}}]})
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
    chunks = [head | {"object": "chat.completion.chunk", "choices": [{"index": 0, **one}]} for one in choices]
    return head | {"object": "chat.completion"} | whole, chunks


def messages(step, key):
    calls = step.get("calls", ())
    blocks = [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["arguments"]} for c in calls]
    blocks = blocks or [{"type": "text", "text": step["text"]}]
    head = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "usage": _USAGE}
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events = [{"type": "message_start", "message": head | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(blocks):
        if calls:
            start, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            start, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        events.append({"type": "content_block_start", "index": index, "content_block": block | start})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": _USAGE}, {"type": "message_stop"}]
    return head | stop | {"content": blocks}, events


def responses(step, key):
    items = [
        {"type": "function_call", "id": f"fc_{c['id']}", "call_id": c["id"], "name": c["name"], "status": "completed"}
        | {"arguments": json.dumps(c["arguments"]), **c.get("beside", {})}
        for c in step.get("calls", ())
    ]
    text = [{"type": "output_text", "text": step.get("text"), "annotations": []}]
    said = {"type": "message", "id": f"msg_{key}", "role": "assistant", "status": "completed", "content": text}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": f"resp_{key}", "object": "response", "created_at": int(time.time()), "model": "gpt-4o"}
    whole |= {"status": "completed", "output": items or [said], "usage": _USAGE | details | {"total_tokens": 18}}
    events = [{"type": "response.output_item.done", "item": item} for item in whole["output"]]
    events.append({"type": "response.completed", "response": whole})
    return whole | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}, events


def gemini(step, key):
    parts = [{"functionCall": {"name": call["name"], "args": call["arguments"]}} for call in step.get("calls", ())]
    content = {"role": "model", "parts": parts or [{"text": step["text"]}]}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 9, "totalTokenCount": 18}
    return {
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "responseId": f"r{key}",
        "usageMetadata": usage,
    }, []


class Upstream(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        """What the exporters sent: the path, the content type and the body."""
        self.replies = REPLIES
        self.place, self.has_failed, self.keys = 0, False, itertools.count(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, "{}")

    def do_POST(self):
        server, body = self.server, self._body()
        body = gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
        route = self.path.partition("?")[0].rpartition("/")[2].rpartition(":")[2]
        api = {"completions": chat, "messages": messages, "responses": responses, "generateContent": gemini}.get(route)
        if api is None:
            server.received.append((self.path, self.headers.get("content-type"), body))
            return self._send(200, "" if "proto" in self.headers.get("content-type", "") else "{}")
        if server.place == FAILS_ONCE and not server.has_failed:
            server.has_failed = True
            return self._send(500, json.dumps({"type": "error", "error": {"type": "api_error", "message": "busy"}}))
        request = json.loads(body)
        whole, events = api(server.replies[server.place], next(server.keys))
        server.place += 1
        if api is responses:  # it repeats these
            whole |= {key: request[key] for key in ("tools", "instructions", "previous_response_id") if key in request}
        if not request.get("stream"):
            return self._send(200, json.dumps(whole))
        lines = (f"event: {one['type']}\n" if "type" in one else "" for one in events)
        text = "".join(f"{name}data: {json.dumps(one)}\n\n" for name, one in zip(lines, events, strict=True))
        return self._send(200, text + "data: [DONE]\n\n" * (api is chat), "text/event-stream")

    do_PATCH = do_POST

    def _body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        sizes = iter(lambda: int(self.rfile.readline(), 16), 0)
        return b"".join(self.rfile.read(size + 2)[:-2] for size in sizes)

    def _send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
