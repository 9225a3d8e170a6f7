"""Makes the samples of Claude Code and Codex, which play `conversation.json` with its tools on an MCP server.

    python tests/offline/logs/record_agents.py PATH/TO/claude PATH/TO/codex

Run it with loopback as the only network. Each agent gets an empty home. What the makers' own prompts say is left out.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import programs
from upstream import REPLIES, Upstream

SAMPLES = Path(__file__).with_name("samples")
SERVER = {"command": sys.executable, "args": [str(Path(__file__).resolve()), "serve"]}
SESSION = "11111111-1111-4111-8111-111111111111"
CODEX_CONFIG = """model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{plugins = false, apps = false, daemon_auto_start = false}}
model_providers.scripted = {{name = "scripted", base_url = "{url}/v1", env_key = "KEY", wire_api = "responses"}}
[mcp_servers.library]
command = "{command}"
args = {args}
required = true
default_tools_approval_mode = "approve"
"""


def serve():
    tools = [{"name": one["name"], "inputSchema": one["parameters"]} for one in programs.SPECS]
    about = {"name": "library", "version": "1"}
    for request in map(json.loads, sys.stdin):
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        if request.get("method") == "tools/list":
            result = {"tools": tools}
        elif request.get("method") == "tools/call":
            text = programs.run_tool(request["params"]["name"], request["params"]["arguments"])
            result = {"content": [{"type": "text", "text": text}], "isError": text.startswith("Error")}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def scripted(change):
    server = Upstream()
    server.replies = [step | {"calls": [one | change(one) for one in step.get("calls", ())]} for step in REPLIES]
    return server


def run(command, home, **environment):
    environment |= {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    subprocess.run(command, cwd=home, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=60)


def claude_code(program, home):
    server = scripted(lambda call: {"name": f"mcp__library__{call['name']}"})
    environment = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "none"}
    environment |= dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY"), "1")
    options = ["--mcp-config", json.dumps({"mcpServers": {"library": SERVER}}), "--allowedTools", "mcp__library"]
    for text, session in zip(programs.ASKED, ("--session-id", "--resume"), strict=True):
        run([program, *options, "--permission-mode", "acceptEdits", session, SESSION, "-p", text], home, **environment)
    return next(home.rglob(f"{SESSION}.jsonl"))


def codex(program, home):
    server = scripted(lambda _: {"beside": {"namespace": "mcp__library"}})
    (home / ".codex").mkdir()
    config = CODEX_CONFIG.format(url=server.url, command=SERVER["command"], args=json.dumps(SERVER["args"]))
    (home / ".codex/config.toml").write_text(config)
    for text, session in zip(programs.ASKED, ((), ("resume", "--last")), strict=True):
        run([program, "exec", "--skip-git-repo-check", *session, text], home, KEY="none")
    return next(home.rglob("rollout-*.jsonl"))


def shortened(value):
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shortened(item) for item in value[:8]]
    return f"{value[:21]}..." if isinstance(value, str) and len(value) > 100 else value


def record(name, agent, program):
    with tempfile.TemporaryDirectory() as home:
        rows = map(json.loads, agent(program, Path(home)).read_text().replace(home, "/home").splitlines())
        kept = (row for row in rows if row.get("attachment", {}).get("type", "date") == "date")
        text = "".join(json.dumps(shortened(row)) + "\n" for row in kept if row["type"] != "world_state")
    (SAMPLES / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        record("claude-code", claude_code, sys.argv[1])
        record("codex", codex, sys.argv[2])
