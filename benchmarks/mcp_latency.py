"""The latency that `refraction mcp` adds to a tool call on stdio.

One server is called directly and a second through the proxy, in turn, so that both meet the same load. The server
answers at once and the host is a bare pipe, which leaves the proxy's own share.

uv run python benchmarks/mcp_latency.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from typing import Any

import psutil

SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string"},
        "limit": {"type": "integer", "minimum": 1},
        "order": {"enum": ["newest", "oldest"]},
        "labels": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["query"],
}
ARGUMENTS = {"query": "crash on start", "limit": 20, "order": "newest", "labels": ["bug", "urgent"]}
VALID = {"name": "search_issues", "arguments": ARGUMENTS}
SLIPPED = {"name": "search_isues", "arguments": ARGUMENTS | {"limit": "20"}}
MISTYPED = SLIPPED | {"name": "search_issues"}
SLIPS = (SLIPPED, MISTYPED)
ROUND = 50
"""The kinds of request take turns, with this many each."""


def serve(tool_count: int) -> None:
    names = ["search_issues", *(f"read_table_{number}" for number in range(tool_count - 1))]
    results = {
        "tools/list": json.dumps({"tools": [{"name": name, "inputSchema": SCHEMA} for name in names]}),
        "tools/call": json.dumps({"content": [{"type": "text", "text": "x" * 1000}]}),
    }
    for line in sys.stdin:
        request = json.loads(line)
        result = results.get(request["method"], "{}")
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},"result":{result}}}', flush=True)


def round_trip(process: "subprocess.Popen[bytes]", line: bytes) -> tuple[float, bytes]:
    assert process.stdin and process.stdout
    start = time.perf_counter()
    process.stdin.write(line)
    process.stdin.flush()
    answer = process.stdout.readline()
    return (time.perf_counter() - start) * 1000, answer


def cpu_seconds(process: "subprocess.Popen[bytes]") -> float:
    times = psutil.Process(process.pid).cpu_times()
    return float(times.user + times.system)


class Trial:
    """One kind of request, with a server of its own and a second behind a proxy."""

    def __init__(self, stack: ExitStack, server: list[str], options: list[str], method: str, params: Any) -> None:
        proxy = [sys.executable, "-m", "refraction", "mcp", "--quiet", *options, "--", *server]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._direct, self._guarded = (stack.enter_context(subprocess.Popen(one, **pipes)) for one in (server, proxy))
        self._request = {"jsonrpc": "2.0", "method": method, "params": params}
        self._numbers = count()
        self.restart()

    def restart(self) -> None:
        self.alone: list[float] = []
        self.proxied: list[float] = []
        self._cpu_before = cpu_seconds(self._guarded)

    def run(self, calls: int) -> None:
        for number in islice(self._numbers, calls):
            line = json.dumps(self._request | {"id": number}).encode() + b"\n"
            (plain, expected), (through, answer) = round_trip(self._direct, line), round_trip(self._guarded, line)
            if b"isError" in answer or (answer != expected) != (self._request["params"] in SLIPS):
                sys.exit(f"unexpected answer {answer[:300]!r} to {line!r}")
            self.alone.append(plain)
            self.proxied.append(through)

    def figures(self) -> tuple[float, float, float]:
        """In milliseconds: the direct call, what the proxy adds, and its CPU time."""
        direct = statistics.median(self.alone)
        cpu = (cpu_seconds(self._guarded) - self._cpu_before) * 1000 / len(self.alone)
        return direct, statistics.median(self.proxied) - direct, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--tools", type=int, default=30, help="how many tools the server lists")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.tools)
        return
    server = [sys.executable, __file__, "--serve", "--tools", str(options.tools)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        audit = ["--audit", str(Path(folder, "audit.jsonl"))]
        trials = {
            "other request": Trial(stack, server, [], "ping", {}),
            "valid call": Trial(stack, server, [], "tools/call", VALID),
            "valid call, audited": Trial(stack, server, audit, "tools/call", VALID),
            "value repaired": Trial(stack, server, [], "tools/call", MISTYPED),
            "name and value repaired": Trial(stack, server, [], "tools/call", SLIPPED),
        }
        for trial in trials.values():
            trial.run(2 * ROUND)  # to warm up
            trial.restart()
        for done in range(0, options.calls, ROUND):
            for trial in trials.values():
                trial.run(min(ROUND, options.calls - done))
        figures = {label: trial.figures() for label, trial in trials.items()}
    _, valid, valid_cpu = figures["valid call"]
    print(f"{options.calls} calls, {options.tools} tools; ms a call: medians, and the mean of the proxy's CPU time")
    print(f"{'':24}{'direct':>8}{'added':>8}{'/ valid':>9}{'CPU':>8}{'/ valid':>9}")
    for label, (direct, added, cpu) in figures.items():
        print(f"{label:24}{direct:8.3f}{added:8.3f}{added / valid:9.1f}{cpu:8.3f}{cpu / valid_cpu:9.1f}")


if __name__ == "__main__":
    main()
