"""The official client, through the proxy, against real servers, in both generations of the protocol."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from mcp import Client, Method, StdioServerParameters
from mcp.server import Server
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import ElicitResult, RequestParams, Result

from tests.serving.mcp_proxy.shop import make_shop
from tests.serving.mcp_proxy.support import PATIENCE, PROXY, listening, serving

GENERATIONS = pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])


def started(command: list[str]) -> StdioServerParameters:
    return StdioServerParameters(command=command[0], args=command[1:])


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario, PATIENCE))


@GENERATIONS
def test_the_time_server(mode, version):
    server = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]
    times = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

    async def scenario():
        async with (
            Client(started(server), mode=mode) as direct,
            Client(started([*PROXY, "--", *server]), mode=mode) as client,
        ):
            assert client.protocol_version == version
            repaired = await client.call_tool("get_curent_time", {"timeZone": "Asia/Tokyo"})  # before any list
            assert not repaired.is_error
            assert repaired.structured_content["timezone"] == "Asia/Tokyo"
            assert 'get_current_time(timezone="Asia/Tokyo")' in repaired.content[-1].text

            assert client.server_info == direct.server_info
            assert client.server_capabilities == direct.server_capabilities
            assert await client.list_tools() == await direct.list_tools()
            assert await client.call_tool("convert_time", times) == await direct.call_tool("convert_time", times)

            blocked = await client.call_tool("convert_time", {"source_timezone": "UTC", "target_timezone": "UTC"})
            assert blocked.is_error
            assert "time is missing" in blocked.content[0].text

    run(scenario())


@GENERATIONS
def test_the_git_server(mode, version, tmp_path):
    repo, audit = tmp_path / "repo", tmp_path / "audit.jsonl"

    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", repo, *identity, *arguments], text=True)

    repo.mkdir()
    git("init", "-q")
    for subject in ("first", "second"):
        git("commit", "-q", "--allow-empty", "-m", subject)
    (repo / "notes.txt").write_text("hello")
    command = [*PROXY, "--audit", str(audit), "--", sys.executable, "-m", "mcp_server_git", "-r", str(repo)]

    async def scenario():
        async with Client(started(command), mode=mode) as client:
            assert client.protocol_version == version
            await client.list_tools()
            log = await client.call_tool("git_log", {"repoPath": str(repo), "max_count": "1"})
            assert "second" in log.content[0].text
            assert "first" not in log.content[0].text

            await client.call_tool("git_add", {"repo_path": str(repo), "files": "notes.txt"})
            assert git("status", "--short") == "A  notes.txt\n"

            # The reset is destructive, so a guess at its name must not run.
            assert (await client.call_tool("git_rest", {"repo_path": str(repo)})).is_error
            assert (await client.call_tool("git_commit", {"repo_path": str(repo)})).is_error
            assert git("status", "--short") == "A  notes.txt\n"

    run(scenario())
    rows = [json.loads(line) for line in audit.read_text().splitlines()]
    assert [row["calls"][0]["allowed"] for row in rows] == [True, True, False, False]
    assert "notes.txt" not in audit.read_text()


class Events(EventStore):
    def __init__(self):
        self.stored = []

    async def store_event(self, stream_id, message):
        self.stored.append((stream_id, message))
        return str(len(self.stored) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        stream, number = self.stored[int(last_event_id)][0], int(last_event_id)
        while (number := number + 1) < len(self.stored):
            if self.stored[number][0] == stream and self.stored[number][1] is not None:
                await send_callback(EventMessage(self.stored[number][1], str(number)))
        return stream


@pytest.fixture(params=["stdio", "http", "bridge"])
def shop(request) -> Iterator[StdioServerParameters | str]:
    if request.param == "stdio":
        yield started([*PROXY, "--", sys.executable, str(Path(__file__).with_name("shop.py"))])
        return
    with serving(make_shop().streamable_http_app(event_store=Events(), retry_interval=10)) as url:
        if request.param == "bridge":
            yield started([*PROXY, "--url", url, "--stdio"])
        else:
            with listening(url) as (address, _):
                yield address


@GENERATIONS
def test_a_whole_conversation(shop, mode, version):
    async def agree(context, params):
        return ElicitResult(action="accept", content={"agreed": True})

    async def scenario():
        async with Client(shop, mode=mode, elicitation_callback=agree) as client:

            async def texts(name, arguments, **options):
                return [block.text for block in (await client.call_tool(name, arguments, **options)).content]

            assert (client.protocol_version, client.instructions) == (version, "Sells things.")
            assert await texts("get_price", {"item": "tea"}) == ["1 tea: 3"]

            # The server compares the name and the region with their headers.
            stock, note = await texts("findStock", {"Region": "Zürich"})
            assert stock == "stock in Zürich"
            assert 'find_stock(region="Zürich")' in note

            # The server asks the user in the middle of a repaired call.
            order, note = await texts("place_order", {"quantity": "2"})
            assert order == "ordered 2: True"

            progress = asyncio.Queue()

            async def report(done, total, message):
                progress.put_nowait(done)

            counted, note = await texts("count_shelves", {"shelves": "2"}, progress_callback=report)
            assert (counted, await progress.get(), await progress.get()) == ("counted", 0, 1)

            waiting = asyncio.create_task(texts("wait_for_delivery", {}, progress_callback=report))
            await progress.get()
            waiting.cancel()
            while await texts("list_waits", {}) != ["cancelled"]:
                await asyncio.sleep(0.01)

            await texts("open_catalogue", {})
            assert await texts("get_prices", {"item": "tea"}) == ["all prices of tea"]

            many = [texts("get_price", {"item": "tea", "quantity": str(n) if n % 2 else n}) for n in range(10)]
            answers = await asyncio.gather(*many)
            assert [(one[0], len(one)) for one in answers] == [(f"{n} tea: {3 * n}", 1 + n % 2) for n in range(10)]

            assert (await client.call_tool("get_price", {})).is_error

    run(scenario())


@GENERATIONS
def test_a_note_is_in_structured_content_and_the_client_accepts_it(shop, mode, version):
    async def scenario():
        async with Client(shop, mode=mode) as client:
            assert client.protocol_version == version
            listed = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
            assert listed["print_receipt"]["additionalProperties"] is False
            assert "refraction_note" not in listed["get_price"]["properties"]

            closed = await client.call_tool("print_receipt", {"total": "3"})
            assert closed.structured_content == {"total": 3, "refraction_note": closed.content[-1].text}
            opened = await client.call_tool("getPrice", {"item": "tea"})
            assert 'get_price(item="tea")' in opened.structured_content["refraction_note"]
            assert (await client.call_tool("print_receipt", {"total": 3})).structured_content == {"total": 3}

    run(scenario())


@pytest.mark.parametrize("options", [{"json_response": True}, {"stateless_http": True}])
def test_http_servers_without_streams_or_sessions(options):
    async def scenario(address):
        async with Client(address, mode="legacy") as client:
            return await client.call_tool("getPrice", {"item": "tea", "quantity": "2"})

    with serving(make_shop().streamable_http_app(**options)) as url, listening(url) as (address, _):
        result = run(scenario(address))
    assert result.structured_content == {"result": "2 tea: 6", "refraction_note": result.content[-1].text}
    assert result.meta["refraction/decision"]["tool"] == "get_price"


class TaskParams(RequestParams):
    task_id: str


class TaskResult(Result):
    task_id: str


def test_the_bridge_names_a_task_in_the_header_that_the_server_checks():
    async def echo(context, params):
        return TaskResult(task_id=params.task_id)

    server = Server("tasks")
    methods = [
        Method(f"tasks/{verb}", TaskParams, TaskResult, name_param="taskId") for verb in ("get", "update", "cancel")
    ]
    for method in methods:
        server.add_method(method, echo)

    async def scenario(url):
        async with Client(started([*PROXY, "--url", url, "--stdio"])) as client:
            return [(await client.request(method, TaskParams(task_id="tâche 1"))).task_id for method in methods]

    with serving(server.streamable_http_app()) as url:
        assert run(scenario(url)) == ["tâche 1"] * 3
