"""A changed `--context` file counts at once, in every worker and in the MCP proxy."""

import json
import subprocess
import sys

import pytest

from refraction.serving import context
from refraction.serving.context import ContextFile
from tests.serving.gateway.exchanges import CANCEL, RIGHT, post, status_of
from tests.serving.gateway.replies import says

POLICY = "rules: [{tools: [cancel_order], require: '!has(context.frozen) || context.frozen == 0'}]"
OPEN, FROZEN = '{"frozen": 0}', '{"frozen": 1}'
CHANGES = [OPEN, FROZEN, OPEN, '{"frozen": 0, "key": "SECRET', OPEN, "", OPEN, "[]", OPEN, None, OPEN]
SERVER = """
import json, sys
tool = {"name": "cancel_order", "inputSchema": {"type": "object"}}
for request in map(json.loads, sys.stdin):
    result = {"tools": [tool]} if request["method"] == "tools/list" else {"content": []}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    (file := tmp_path / "context.json").write_text(OPEN)
    return file


def change(file, text):
    file.unlink() if text is None else file.write_text(text)


def command(file, name, *rest):
    options = ["--policy", str(file.with_name("policy.yaml")), "--context", str(file)]
    return [sys.executable, "-m", "refraction", name, *options, *rest]


def test_every_worker_follows_the_file(upstream, file):
    arguments = command(file, "serve", "--upstream", upstream.url, "--port", "0", "--workers", "2", "--retries", "0")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            gateway = server.stderr.readline().split("listening on ")[1].partition("/v1")[0]
            for text in CHANGES:
                change(file, text)
                upstream.play(*[says(CANCEL)] * 4, says(RIGHT))
                statuses = [status_of(post(gateway, "chat", headers={"connection": "close"})) for _ in range(5)]
                assert (text, statuses) == (text, ["valid" if text == OPEN else "blocked"] * 4 + ["valid"])
        finally:
            server.terminate()
        log = server.stderr.read()
    assert ("is missing or faulty" in log, "SECRET" in log) == (True, False)


def test_the_proxy_follows_the_file(file):
    arguments = command(file, "mcp", "--", sys.executable, "-c", SERVER)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        for number, text in enumerate(CHANGES):
            change(file, text)
            params = {"name": "cancel_order", "arguments": {"number": number}}
            request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
            print(json.dumps(request), file=proxy.stdin, flush=True)
            assert (text, "isError" in json.loads(proxy.stdout.readline())["result"]) == (text, text != OPEN)


def test_a_file_that_stays_as_it_is_is_not_read_again(file, monkeypatch):
    monkeypatch.setattr("refraction.serving.context._TICK", 0)
    watched = ContextFile(str(file))
    assert watched.current().values == {"frozen": 0}
    monkeypatch.delattr(context, "read_text")
    assert watched.current().values == {"frozen": 0}


def test_standard_input_is_read_once():
    assert ContextFile("-", {"a": 1}).current().values == {"a": 1}
