import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from playwright.sync_api import expect, sync_playwright

from refraction.cli import main


class Output(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def checkpoints(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "refraction" / "runs"


@pytest.fixture
def cli(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Callable[..., Output]:
    def run(*arguments: object) -> Output:
        monkeypatch.setattr(sys, "argv", ["refraction", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Output(int(stop.value.code or 0), *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the report's tests need chromium on PATH")
    expect.set_options(timeout=60_000)  # the default of five seconds is too short on a busy machine
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def log(tmp_path: Path) -> Callable[..., Path]:
    """Writes rows as JSON Lines. Bytes are written as they are."""

    def write(*rows: Any, name: str = "log.jsonl") -> Path:
        lines = (row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows)
        (tmp_path / name).write_bytes(b"".join(line + b"\n" for line in lines))
        return tmp_path / name

    return write


@pytest.fixture
def analyze(cli: Callable[..., Output], log: Callable[..., Path]) -> Callable[..., Any]:
    """The JSON report on some rows, with the travel catalog."""
    return lambda *rows, options=(): cli("analyze", log(*rows), "-c", "builtin:travel", "--json", *options).json


@pytest.fixture
def stay() -> Callable[..., list[dict[str, Any]]]:
    """A sound plan of two calls. Keywords replace the second's arguments, and None removes one."""

    def plan(tool: str = "TripadvisorSearchHotels", **changes: Any) -> list[dict[str, Any]]:
        arguments = {"geoId": "$var1.geoId$", "checkIn": "2027-05-01", "checkOut": "2027-05-03"} | changes
        return [
            {"name": "TripadvisorSearchLocation", "arguments": {"query": "Porto"}, "label": "var1"},
            {"name": tool, "arguments": {k: v for k, v in arguments.items() if v is not None}, "label": "var2"},
        ]

    return plan
