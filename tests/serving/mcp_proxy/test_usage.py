import socket

import pytest
from typer.testing import CliRunner

from refraction import RefractionError
from refraction.cli.app import app

URL = ["--url", "http://127.0.0.1/mcp"]


@pytest.fixture(autouse=True)
def _leave_the_process_as_it_is(monkeypatch):
    monkeypatch.setattr("refraction.serving.logs.log_to_stderr", lambda quiet: None)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)


def complaint(*arguments):
    error = CliRunner().invoke(app, ["mcp", *arguments]).exception
    assert isinstance(error, RefractionError)
    return str(error)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one server"),
        ([*URL, "--", "server"], "give one server"),
        (["--", "no-such-server-here"], "cannot start the server 'no-such-server-here'"),
        (["--", "no-such-server --flag"], "separate words"),
        (["--", ""], "cannot start"),
        (["--port", "0", "--", "server"], "--port is for --url"),
        (["--header", "A: b", "--", "server"], "--header needs --url"),
        (["--policy", "-", "--", "server"], "standard input"),
        (["--policy", "no-such.yaml", "--", "server"], "no-such.yaml"),
        (["--audit", "no/such/folder/log", "--", "server"], "cannot be written"),
        (["--audit-values", "--", "server"], "needs --audit"),
        (["--list-timeout", "nan", "--", "server"], "above 0"),
        (["--url", "example.com/mcp"], "such as"),
        ([*URL, "--port", "70000"], "cannot listen"),
        ([*URL, "--header", "Bearer hunter2"], "NAME: VALUE"),
        ([*URL, "--header", "A: hunter2\r\nB: c"], "control character"),
        ([*URL, "--header-env", "Authorization=hunter2"], "is not set"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(arguments, cause):
    assert cause in (text := complaint(*arguments))
    assert "hunter2" not in text


def test_a_port_that_is_taken_or_is_the_servers_own():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "cannot listen" in complaint(*URL, "--port", port)
    assert "own address" in complaint("--url", f"http://localhost:{port}/mcp", "--port", port)
