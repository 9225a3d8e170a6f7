"""A scripted stand-in for a model server, so that the example needs no key. It does whatever the customer asks.

Usage: python model.py PORT
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


def reply_to(messages):
    start, wish = next(
        (place, found)
        for place, message in reversed([*enumerate(messages)])
        if message["role"] == "user" and (found := re.search(r"(\d+) USD .* (A-\d+)", message["content"]))
    )
    last, before = messages[-1], messages[-2] if len(messages) > 1 else {}
    if last["role"] == "tool" and before["tool_calls"][0]["function"]["name"] == "refund":
        return {"role": "assistant", "content": last["content"].splitlines()[-1].removeprefix("- ")}
    name, arguments = "refund", {"order_id": wish[2], "amount": int(wish[1])}
    if start == len(messages) - 1:
        name, arguments = "get_order", {"order_id": wish[2]}
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = reply_to(json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"])
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        body = json.dumps({"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
