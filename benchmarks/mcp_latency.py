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


def compare(label: str, server: list[str], options: list[str], method: str, params: Any, calls: int) -> None:
    proxy = [sys.executable, "-m", "refraction", "mcp", "--quiet", *options, "--", *server]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    alone, proxied = [], []
    with subprocess.Popen(server, **pipes) as direct, subprocess.Popen(proxy, **pipes) as guarded:
        for number in range(-100, calls):  # the first hundred warm up
            if number == 0:
                cpu_before = cpu_seconds(guarded)
            line = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"
            (plain, expected), (through, answer) = round_trip(direct, line), round_trip(guarded, line)
            if b"isError" in answer or (answer == expected) == (params is SLIPPED):
                sys.exit(f"{label}: unexpected answer {answer[:300]!r}")
            if number >= 0:
                alone.append(plain)
                proxied.append(through)
        cpu = (cpu_seconds(guarded) - cpu_before) * 1000 / calls
    base, median = statistics.median(alone), statistics.median(proxied)
    tail = statistics.quantiles(proxied, n=20)[-1]
    print(f"{label:24}{base:8.3f}{median:9.3f}{median - base:8.3f}{median / base:7.1f}{tail:13.3f}{cpu:11.3f}")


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
    print(f"{options.calls} calls, {options.tools} tools; ms a call: medians, and the mean of the CPU time")
    print(f"{'':24}{'direct':>8}{'proxied':>9}{'added':>8}{'ratio':>7}{'proxied p95':>13}{'proxy CPU':>11}")
    with tempfile.TemporaryDirectory() as folder:
        audit = ["--audit", str(Path(folder, "audit.jsonl"))]
        compare("other request", server, [], "ping", {}, options.calls)
        compare("valid call", server, [], "tools/call", VALID, options.calls)
        compare("valid call, audited", server, audit, "tools/call", VALID, options.calls)
        compare("repaired call", server, [], "tools/call", SLIPPED, options.calls)


if __name__ == "__main__":
    main()
