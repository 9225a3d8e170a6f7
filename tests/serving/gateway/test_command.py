"""`refraction serve` as a process: its options, its workers, its metrics and its shutdown."""

import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from refraction import RefractionError
from refraction.cli.app import app
from tests.serving.gateway.clients import HTTP, body_of
from tests.serving.gateway.replies import WIRES, Call, says
from tests.serving.gateway.upstream import PATIENCE, SSE, Raw
from tests.serving.mcp_proxy.support import eventually

CHAT = WIRES["chat"]
RIGHT = Call("get_weather", {"city": "Oslo"})


@contextmanager
def serving(*options, **variables):
    command = [sys.executable, "-m", "refraction", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            yield re.search(r"listening on (\S+)/v1", process.stderr.readline())[1], process
        finally:
            process.terminate()


def refuses(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx2.URL(url).port)) != 0


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_shutdown_lets_a_stream_finish(upstream, workers):
    events, go_on = CHAT.events(says("Let me look.", RIGHT)), threading.Event()
    upstream.play(Raw([*events[:3], go_on, *events[3:]], 200, SSE))
    with serving(REFRACTION_UPSTREAM=upstream.url, REFRACTION_WORKERS=workers) as (url, process):
        with HTTP.stream("POST", url + CHAT.path, json=body_of("chat", stream=True)) as response:
            process.terminate()
            assert eventually(lambda: refuses(url))
            go_on.set()
            assert response.read().replace(b": keep-alive\n\n", b"") == b"".join(events)
        assert process.wait(PATIENCE) == 0


def test_metrics_add_up_over_workers_and_analyze_reads_their_log(upstream, tmp_path):
    log, fresh = tmp_path / "audit.jsonl", {"connection": "close", "authorization": "Bearer sk-secret"}
    with serving("--upstream", upstream.url, "--workers", "2", "--audit", log) as (url, process):
        HTTP.get(f"{url}/healthz", headers=fresh)
        workers = [one for one in psutil.Process(process.pid).children() if "spawn_main" in " ".join(one.cmdline())]
        for resting in workers:  # so that each of the two serves one request
            upstream.play(says(Call("get_weather", {})), says(RIGHT._replace(name="get_wether")))
            resting.suspend()
            try:
                HTTP.post(url + CHAT.path, json=body_of("chat"), headers=fresh)
            finally:
                resting.resume()
        # A request is counted once its answer has gone.
        assert eventually(lambda: 'status="retried"} 2.0' in HTTP.get(f"{url}/metrics", headers=fresh).text)
        text = HTTP.get(f"{url}/metrics", headers=fresh).text
        process.terminate()
        assert "secret" not in text + process.stderr.read() + log.read_text()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = {
        (sample.name.removeprefix("refraction_"), *sorted(sample.labels.values())): sample.value for sample in samples
    }
    for key in (
        *(("retries_total",), ("added_seconds_count",), ("requests_total", "chat", "retried")),
        *(("decisions_total", "repaired"), ("issues_total", "error", "missing-argument")),
    ):
        assert values[key] == 2, key
    report = CliRunner().invoke(app, ["analyze", str(log)])
    assert "missing-argument" in report.output


def complaint(*arguments):
    error = CliRunner().invoke(app, ["serve", *arguments]).exception
    assert isinstance(error, RefractionError)
    return str(error)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--upstream", "localhost:11434"], "such as"),
        (["--host", "0.0.0.0"], "needs a token"),
        (["--token", "a secret"], "no spaces"),
        (["--policy", "no-such.yaml"], "no-such.yaml"),
        (["--policy", "-"], "needs a file"),
        (["--context", "no-such.yaml"], "no-such.yaml"),
        (["--audit", "no/such/folder/log"], "cannot be written"),
        (["--audit-values"], "needs --audit"),
        (["--timeout", "nan"], "above 0"),
    ],
)
def test_a_mistake_is_named(upstream, arguments, cause):
    assert cause in complaint("--upstream", upstream.url, *arguments)


def test_without_the_extra_it_says_what_to_install(upstream, monkeypatch):
    monkeypatch.setitem(sys.modules, "brotli", None)
    assert 'pip install ".[gateway]"' in complaint("--upstream", upstream.url)
