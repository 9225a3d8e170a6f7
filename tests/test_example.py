"""The worked example runs, and does what its page shows."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "examples" / "support_agent"
PAGE = (ROOT / "docs" / "support-agent.md").read_text("utf-8")


def blocks(kind):
    return "".join(re.findall(rf"^```{kind}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))


def commands(session):
    """Each command, with what it prints."""
    return [entry.partition("\n")[::2] for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]


def test_the_page_shows_what_the_example_does():
    command = [sys.executable, "-u", FOLDER / "run.py"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == 0, done.stdout
    ran, shown = commands(done.stdout), commands(blocks("shell"))
    assert [command for command, _ in ran] == [command for command, _ in shown] != []
    for (command, printed), (_, expected) in zip(ran, shown, strict=True):
        pieces = (re.escape(piece.strip("\n")) for piece in expected.split("..."))
        assert re.search(".*".join(pieces), printed, re.DOTALL), f"{command}\n{printed}"
    assert blocks("yaml") in (FOLDER / "policy.yaml").read_text("utf-8")
