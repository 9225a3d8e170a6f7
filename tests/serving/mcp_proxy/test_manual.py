"""The manual's host settings and policy, with local servers in place of its examples."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.serving.mcp_proxy.shop import make_shop
from tests.serving.mcp_proxy.support import PATIENCE, PROXY, listening, serving

PAGE = (Path(__file__).parents[3] / "docs/mcp.md").read_text("utf-8")
ON_STDIO, ON_HTTP, BRIDGED = (
    next(iter(json.loads(block)["mcpServers"].values())) for block in re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
)


def started(settings, changes):
    words = [new for word in settings["args"] for new in changes.get(word, [word])]
    return StdioServerParameters(command=PROXY[0], args=[*PROXY[1:-1], *words], env=settings.get("env"))


def results(target, *calls):
    async def scenario():
        async with Client(target) as client:
            return [await client.call_tool(name, arguments) for name, arguments in calls]

    return asyncio.run(asyncio.wait_for(scenario(), PATIENCE))


def test_the_stdio_settings_with_the_policy(tmp_path):
    repo, policy, audit = (str(tmp_path / name) for name in ("repo", "policy.yaml", "calls.jsonl"))
    subprocess.run(["git", "init", "-q", repo], check=True)
    Path(policy).write_text(re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[0])
    changes = {
        "/path/to/git-calls.jsonl": [audit, "--policy", policy],
        "uvx": [sys.executable, "-m"],
        "mcp-server-git": ["mcp_server_git"],
        "/path/to/repo": [repo],
    }
    here, commit = {"repo_path": repo}, {"repo_path": repo, "message": "first"}
    calls = [
        ("git_reset", here),
        ("git_commit", commit),
        ("git_status", here),
        ("git_commit", commit),
        ("history", here),
    ]
    results(started(ON_STDIO, changes), *calls)
    logged = [json.loads(line)["calls"][-1] for line in Path(audit).read_text().splitlines()]
    assert [call["tool"] for call in logged if call["allowed"]] == ["git_status", "git_commit", "git_log"]


def test_the_http_settings():
    call = ("getPrice", {"item": "tea", "quantity": "2"})
    with serving(make_shop().streamable_http_app()) as url, listening(url) as (address, _):
        listened = re.sub(r"127.0.0.1:\d+", address.split("/")[2], ON_HTTP["url"])
        for target in (listened, started(BRIDGED, {"https://example.com/mcp": [url]})):
            assert results(target, call)[0].content[0].text == "2 tea: 6"
