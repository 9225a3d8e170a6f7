"""What the gateway costs, beside a bare pass-through and forge's proxy, and how it bears load. Not run in CI.

    python benchmarks/gateway/load.py [time] [streams] [stall] [memory] [turns] --forge FORGE_VENV/bin/python

The model server answers at once, or where it is said after 10 ms.
Timed requests go to each server in turn, in a shuffled order.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from random import Random
from typing import Any

import psutil
from apis import APIS, CHAT, Api
from peers import WORDS
from processes import Server, forge, gateway, started

PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
POLICY = {
    "records": {"record": {"lookup": "get_record_1", "key": "record_id"}},
    "rules": [{"tools": "get_record_0", "given": {"record": "args.record_id"}, "require": "record.state == 'open'"}],
}


def tools(count: int = 30, version: int = 0) -> list[Any]:
    properties = {
        "record_id": {"type": "string", "description": "Which record, as an earlier result gave it."},
        "note": {"type": "string", "description": "A few words on why the record is wanted."},
        "view": {"type": "string", "enum": ["brief", "full"], "description": "How much of it to give."},
        f"limit_{version}": {"type": "integer", "minimum": 1, "description": "The most entries to give."},
    }
    schema = {"type": "object", "properties": properties, "required": ["record_id"]}
    about = "Fetch one record of this kind, with its owner, its state and its latest entries."
    return [{"name": f"get_record_{number}", "description": about, "parameters": schema} for number in range(count)]


def messages(turns: int, state: str = "open") -> list[Any]:
    """Four for each turn."""
    said = [{"role": "system", "content": "You look after the records of a small firm. " * 10}]
    for turn in range(turns):
        record = f"R{1_000_000 + turn}"
        function = {"name": "get_record_1", "arguments": json.dumps({"record_id": record})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        result = {"record_id": record, "state": state, "entries": [f"Entry {n} was made on time." for n in range(8)]}
        said += [
            {"role": "user", "content": f"Please find the record {record}, and tell me whether it is still open."},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
            {"role": "assistant", "content": f"The record {record} is {state}, and its eight entries were on time."},
        ]
    return said


def body(
    mark: str, offered: list[Any] | None = None, history: list[Any] | None = None, api: Api = CHAT, **options: Any
) -> bytes:
    """By default with 30 tools and 50 messages."""
    said = [*(history or messages(12)), {"role": "user", "content": f"Now R1000002 again. <<{mark}>>"}]
    return json.dumps(api.request(said, offered or tools()) | options).encode()


def connect(server: Server) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", server.port, timeout=300)


def post(connection: HTTPConnection, sent: bytes, api: Api = CHAT) -> HTTPResponse:
    connection.request("POST", api.path, sent, {"content-type": "application/json"})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def deltas(response: HTTPResponse) -> Iterator[Any]:
    for line in response:
        if line.startswith(b"data: {"):
            yield from (choice["delta"] for choice in json.loads(line[6:])["choices"])


def until_whole(connection: HTTPConnection, sent: bytes, api: Api = CHAT) -> float:
    began = time.perf_counter()
    reply = (response := post(connection, sent, api)).read()
    took = time.perf_counter() - began
    assert response.headers.get("x-refraction-status", "valid") in ("valid", "repaired"), "it was not judged"
    assert b"get_record_0" in reply, reply
    return took


def until_text(connection: HTTPConnection, sent: bytes) -> float | None:
    """None if no text comes at all. Each stream has a new connection, since forge closes its own."""
    connection.close()
    connection.connect()
    began, took = time.perf_counter(), None
    for delta in deltas(post(connection, sent)):
        took = took or (time.perf_counter() - began if delta.get("content") else None)
    return took


def timing(stack: ExitStack, model: Server, options: argparse.Namespace) -> None:
    commands = {"Bare pass-through": [*PEERS, "bare", "--upstream", model.url], "The gateway": gateway(model.url)}
    commands |= {"forge's proxy": forge(options.forge, model.url)} if options.forge else {}
    running = {"Direct": model} | {name: stack.enter_context(started(*command)) for name, command in commands.items()}
    measures: dict[str, tuple[Callable[..., float | None], bytes, Api]] = {
        f"A valid reply {when}, {name}": (partial(until_whole, api=api), body(mark, api=api), api)
        for when, mark in (("at once", "valid"), ("after 10 ms", "slow"))
        for name, api in APIS.items()
    }
    measures["A stream's first text"] = until_text, body("valid", stream=True), CHAT
    random = Random(0)
    for title, (measure, sent, api) in measures.items():
        servers = {name: server for name, server in running.items() if api is CHAT or name != "forge's proxy"}
        connections, times = {name: connect(server) for name, server in servers.items()}, dict[str, list[float]]()
        for _ in range(options.rounds):
            for name in random.sample([*servers], len(servers)):
                if (took := measure(connections[name], sent)) is not None:
                    times.setdefault(name, []).append(took * 1000)
                time.sleep(0.002)  # for the server to finish with this one
        medians = {name: statistics.median(some[len(some) // 10 :]) for name, some in times.items()}
        print(f"{title}, {len(sent):,} bytes sent: {medians['Direct']:.2f} ms direct")
        for name in [*servers][1:]:
            if name not in medians:
                print(f"  {name}: the text never arrives")
                continue
            added, bare = (medians[one] - medians["Direct"] for one in (name, "Bare pass-through"))
            print(f"  {name}: {added:.2f} ms added, {added / bare:.2f} times the bare one's")


def streams(stack: ExitStack, model: Server, options: argparse.Namespace) -> None:
    """Each has words of its own and a call to repair, and the server goes on only when all are open."""
    server, count = stack.enter_context(started(*gateway(model.url))), options.streams

    def follow(number: int) -> str:
        mark = f"crowd-{count}-{number}"
        try:
            with closing(connect(server)) as connection:
                got = [*deltas(post(connection, body(mark, stream=True)))]
        except (OSError, AssertionError):
            return "lost"
        text = "".join(delta.get("content") or "" for delta in got)
        calls = [call["function"] for delta in got for call in delta.get("tool_calls", ())]
        is_right = [(call["name"], json.loads(call["arguments"])["note"]) for call in calls] == [("get_record_0", mark)]
        return "whole" if is_right and text == "".join(f"{mark}.{n} " for n in range(WORDS)) else "spoilt"

    began = time.perf_counter()
    with ThreadPoolExecutor(count) as pool:
        fates = Counter(pool.map(follow, range(count)))
    print(f"{count} streams at once: {dict(fates)}, in {time.perf_counter() - began:.1f} s")


def stall(stack: ExitStack, model: Server, _: argparse.Namespace) -> None:
    server, sent = stack.enter_context(started(*gateway(model.url))), body("valid", stream=True)
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:," + "A" * 50_000_000}}]}
    costly = {"10,000 new tools": body("slip", tools(10_000)), "a 50 MB image": body("slip", history=[image])}
    connection = connect(server)
    until_text(connection, sent)
    for title, heavy in costly.items():
        with ThreadPoolExecutor(1) as pool:
            job, waits = pool.submit(until_whole, connect(server), heavy), []
            while not job.done():
                waits.append(1000 * (until_text(connection, sent) or 0))
        told = f"a median of {statistics.median(waits):.0f} ms, and at most {max(waits):.0f} ms"
        print(f"Beside a request with {title} ({job.result():.1f} s), {len(waits)} streams' first text took {told}")


def memory(stack: ExitStack, model: Server, options: argparse.Namespace) -> None:
    """Every request has a catalog that was never seen. One in ten is repaired."""
    server, history = stack.enter_context(started(*gateway(model.url))), messages(1)
    connection, sizes = connect(server), []
    for number in range(1, options.requests + 1):
        until_whole(connection, body("valid" if number % 10 else "slip", tools(2, number), history))
        if number % (options.requests // 10) == 0:
            sizes.append(f"{psutil.Process(server.pid).memory_info().rss / 2**20:.1f}")
    print(f"Resident MiB after each tenth of {options.requests:,} requests: {', '.join(sizes)}")


def turns(stack: ExitStack, model: Server, _: argparse.Namespace) -> None:
    policy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "policy.json")
    policy.write_text(json.dumps(POLICY))
    one, *two = (connect(stack.enter_context(started(*gateway(model.url, "--policy", str(policy))))) for _ in range(3))
    states = ("open", "closed")
    sent = [body(kind, history=messages(n, state)) for state in states for n in range(25) for kind in ("valid", "slip")]

    def decisions(*connections: HTTPConnection) -> list[tuple[str, bytes]]:
        responses = (post(connections[place % len(connections)], request) for place, request in enumerate(sent))
        return [(response.headers["x-refraction-status"], response.read()) for response in responses]

    alone, in_turn = decisions(one), decisions(*two)
    same = sum(first == second for first, second in zip(alone, in_turn, strict=True))
    print(f"Two gateways in turn gave {same} of {len(sent)} replies as one did: {dict(Counter(s for s, _ in alone))}")


PARTS = {"time": timing, "streams": streams, "stall": stall, "memory": memory, "turns": turns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--forge", metavar="PYTHON", help="of an environment that has forge-guardrails")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for part in options.parts or PARTS:
        with ExitStack() as stack:
            PARTS[part](stack, stack.enter_context(started(*PEERS, "model")), options)


if __name__ == "__main__":
    main()
