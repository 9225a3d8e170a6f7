"""What the commands write: a model's text is quoted, and a file's fault is named."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from refraction.model.hints import Hints, ToolAlias
from refraction.offline.learning import hints_text

HOSTILE = "\nforged\x1b[2J\x9b2J\r\u2028\u202e"
TOOLS = [{"name": "get_weather", "parameters": {"type": "object", "properties": {"days": {"type": "integer"}}}}]
REPLY = {
    "role": "assistant",
    "tool_calls": [
        {"id": f"c{number}{HOSTILE}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for number, (name, given) in enumerate(
            [(f"x{HOSTILE}", {}), ("get_weather", {f"y{HOSTILE}": 1}), ("get_weather", {"days": HOSTILE})]
        )
    ],
}


def assert_quoted(text):
    assert "forged" in text
    assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n"))


@pytest.mark.parametrize("command", ["repair", "check", "explain", "assess", "compress"])
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_reply_cannot_write_to_the_terminal(cli, log, command, options):
    output = cli(command, log(REPLY, name="reply.json"), "-c", log(TOOLS, name="tools.json"), *options)
    assert_quoted(output.out + output.err)


def test_a_log_cannot_write_to_the_terminal(cli, log):
    output = cli("analyze", log({"messages": [{"role": "user", "content": "Hello"}, REPLY], "tools": TOOLS}), "-j", 1)
    assert output.code == 0
    assert_quoted(output.out + output.err)


def test_an_error_is_one_line(cli, tmp_path):
    output = cli("check", tmp_path / HOSTILE, "-c", "builtin:travel")
    assert_quoted(output.err)
    assert output.err.count("\n") == 1


def test_a_learnt_alias_is_quoted_as_json():
    text = hints_text(Hints(tool_aliases=(ToolAlias(alias=f"x{HOSTILE}", tool="get_weather"),)))
    assert_quoted(text)
    assert json.loads(text)["tool_aliases"][0]["alias"] == f"x{HOSTILE}"


@pytest.mark.parametrize(
    ("output", "cause"),
    [("missing/out", "No such file or directory"), ("log.jsonl/out", "Not a directory"), ("x" * 300, "too long")],
    ids=range(3),
)
def test_an_output_that_cannot_be_written_is_told_with_its_cause(cli, log, tmp_path, output, cause):
    done = cli("analyze", log(REPLY), "-c", "builtin:travel", "--out", tmp_path / output)
    assert done.code == 2
    assert cause in done.err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_is_an_error_with_its_cause():
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([sys.executable, "-m", "refraction", "demo"], stdout=full, stderr=subprocess.PIPE)
    assert done.stderr == b"error: standard output: cannot be written: No space left on device\n"
    assert done.returncode == 2
