"""No gateway, the gateway and forge's proxy, in front of a real model server on the same tasks. Not run in CI.

    python benchmarks/gateway/model.py --upstream http://127.0.0.1:8080 --forge FORGE_VENV/bin/python

A recorder before the server counts the model calls. It sends equal requests once, so that every method starts from the
same first reply. Both proxies may retry twice.
"""

import argparse
import json
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx2
import jsonschema
import processes
import yaml

MAX_TOKENS = 64
_CALL = {"name": "translate_text", "arguments": '{"text": "hello", "language": "German"}'}
# Shows a very small model the form of a call. No task uses this tool.
_TEXT = {"type": "string"}
EXAMPLE_TOOL = {
    "name": "translate_text",
    "description": "Translate a text.",
    "parameters": {"type": "object", "properties": {"text": _TEXT, "language": _TEXT}},
}
EXAMPLE = [
    {"role": "user", "content": "Translate hello into German."},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "call_0", "type": "function", "function": _CALL}]},
    {"role": "tool", "tool_call_id": "call_0", "content": "hallo"},
    {"role": "assistant", "content": "hallo"},  # without it, forge would join the user's two messages
]
HTTP = httpx2.Client(trust_env=False, timeout=900)


class Recorder(ThreadingHTTPServer):
    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), _Recording)
        self.upstream, self.calls, self.replies = upstream, 0, dict[str, httpx2.Response]()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Recording(BaseHTTPRequestHandler):
    server: Recorder

    def do_GET(self) -> None:
        self._answer(HTTP.get(self.server.upstream + self.path))

    def do_POST(self) -> None:
        body, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        server.calls += 1
        key = json.dumps([body.get(name) for name in ("messages", "tools", "tool_choice", "temperature", "max_tokens")])
        if key not in server.replies:
            server.replies[key] = HTTP.post(server.upstream + self.path, json=body)
        self._answer(server.replies[key])

    def _answer(self, response: httpx2.Response) -> None:
        self.send_response(response.status_code)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(response.content)

    def log_message(self, *_: Any) -> None:
        pass


def outcome(response: httpx2.Response, tools: list[Any], name: str, expected: dict[str, Any]) -> str:
    """Right is exactly the expected call, apart from case and stated defaults. Any call that arrives would run."""
    if not response.is_success:
        return "error"
    calls = [call["function"] for call in response.json()["choices"][0]["message"].get("tool_calls") or ()]
    if not calls:
        return "no call"
    schemas = {tool["name"]: tool["parameters"] | {"additionalProperties": False} for tool in tools}
    try:
        made = [(call["name"], json.loads(call["arguments"])) for call in calls]
        for called, arguments in made:
            jsonschema.validate(arguments, schemas[called])
    except (ValueError, KeyError, jsonschema.ValidationError):
        return "unsound"
    defaults = {key: schema["default"] for key, schema in schemas[name]["properties"].items() if "default" in schema}
    folded = [json.loads(json.dumps(one).lower()) for one in (defaults | made[0][1], defaults | expected)]
    return "right" if [called for called, _ in made] == [name] and folded[0] == folded[1] else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--model", default="model")
    parser.add_argument("--forge", metavar="PYTHON", help="of an environment that has forge-guardrails")
    parser.add_argument("--tasks", type=Path, default=Path(__file__).parent.parent / "refine_tasks.yaml")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth task")
    options = parser.parse_args()
    recorder = Recorder(options.upstream)
    recorded = f"http://127.0.0.1:{recorder.server_port}"
    commands = {"The gateway": processes.gateway(recorded)}
    if options.forge:
        commands["forge's proxy"] = processes.forge(options.forge, recorded, "--max-retries", "2")
    with ExitStack() as stack:
        urls = {"No gateway": recorded} | {
            name: stack.enter_context(processes.started(*command)).url for name, command in commands.items()
        }
        totals = {method: Counter[str]() for method in urls}
        for group in yaml.safe_load(options.tasks.read_text())["groups"]:
            specs = [EXAMPLE_TOOL, *group["tools"]]
            tools = [{"type": "function", "function": tool} for tool in specs]
            for prompt, name, arguments in group["tasks"][:: options.every]:
                body = {"model": options.model, "messages": [*EXAMPLE, {"role": "user", "content": prompt}]}
                body |= {"tools": tools, "temperature": 0, "max_tokens": MAX_TOKENS}
                for method, url in urls.items():
                    recorder.calls = 0
                    response = HTTP.post(f"{url}/v1/chat/completions", json=body)
                    fate = outcome(response, specs, name, arguments)
                    totals[method].update({fate: 1, "calls": recorder.calls})
                    print(prompt, method, fate, recorder.calls, response.text[:400], sep=" | ", file=sys.stderr)
    print("| | Right | Wrong calls that ran | Of those, against the schema | No call | Error | Model calls |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for method, n in totals.items():
        cells = (n["right"], n["wrong"] + n["unsound"], n["unsound"], n["no call"], n["error"], n["calls"])
        print(f"| {method} | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
