import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from refraction.cli import demo
from refraction.cli.app import app

BROKEN = 'var1 = SkyScrapperSearchAirport(qeury="Zürich")\n'
TRAVEL = ("--catalog", "builtin:travel")


def run(*arguments, text=""):
    done = subprocess.run(
        [sys.executable, "-m", "refraction", *map(str, arguments)],
        input=text.encode(),
        capture_output=True,
        check=False,
    )
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def paths_under(command, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths_under(inner, (*path, name))


def test_no_help_shows_a_flag_as_taking_a_value():
    helps = {path: CliRunner().invoke(app, [*path, "--help"]) for path in paths_under(typer.main.get_command(app))}
    assert "--steps" in helps["analyze",].output
    assert ("eval", "nestful") in helps
    assert [path for path, shown in helps.items() if shown.exit_code or "<bool" in shown.output] == []


def test_demo():
    code, out, _ = run("demo")
    assert code == 0
    assert "+ ask(date)" in out
    statuses = [line.removeprefix("status: ") for line in out.splitlines() if line.startswith("status: ")]
    assert statuses == ["needs_input", "rejected", "rejected", "needs_input"]
    assert all(said in out for said in ('no tool "close_ticket"', "nothing in the conversation gave", "Call getLoan("))
    assert json.loads(run("demo", "--json")[1])["status"] == "needs_input"


def test_the_demo_shows_a_rule_without_the_extra_too(monkeypatch, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    demo.demo()
    assert "getLoan must be called before cancelLoan" in capsys.readouterr().out


def test_repair_reads_standard_input_and_prints_json():
    code, out, _ = run("repair", "-", *TRAVEL, "--json", text=BROKEN)
    assert (code, json.loads(out)["calls"][0]["arguments"]) == (0, {"query": "Zürich"})


def test_check_reports_and_does_not_repair():
    code, out, _ = run("check", "-", *TRAVEL, text=BROKEN)
    assert code == 1
    assert "step 0: error unknown-argument" in out
    assert run("check", "-", *TRAVEL, text=BROKEN.replace("qeury", "query"))[:2] == (0, "No issues.\n")


def test_a_question_exits_1_until_it_is_answered():
    arguments = ("repair", "data/travel.txt", *TRAVEL)
    assert run(*arguments)[0] == 1
    assert run(*arguments, "--answer", "date=2024-08-15")[0] == 0


def test_memory_and_a_file_as_windows_saves_it(tmp_path):
    (calls := tmp_path / "calls.txt").write_text("# the plan\r\n\r\n1. var2 = SkyScrapperSearchAirport()\r\n", "utf-16")
    (memory := tmp_path / "memory.yaml").write_text("query: Oslo\n", "utf-8-sig")
    code, out, _ = run("repair", calls, *TRAVEL, "--memory", memory, "--json")
    assert (code, json.loads(out)["calls"][0]["arguments"]) == (0, {"query": "$query$"})


def test_text_cannot_drive_the_terminal():
    _, out, _ = run("repair", "-", *TRAVEL, text=json.dumps({"name": "a\x1b[2J", "arguments": {"\x1b[1m": "\x9b"}}))
    assert "status: rejected" in out
    assert "\x1b" not in out
    assert "\x9b" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("repair", "nowhere.txt", *TRAVEL), "nowhere.txt: cannot be read"),
        (("repair", "-", "--catalog", "nowhere.json"), "nowhere.json"),
        (("repair", "-", *TRAVEL, "--memory", "data/travel.txt"), "data/travel.txt"),
        (("repair", "-", *TRAVEL, "--memory", "-"), "only one file can be -"),
        (("repair", "-", *TRAVEL, "--answer", "date"), "ID=VALUE"),
        (("check", "-"), "catalog"),
    ],
)
def test_a_usage_or_file_error_exits_2(arguments, message):
    code, out, err = run(*arguments, text=BROKEN)
    assert (code, out) == (2, "")
    assert message in err
