"""Every example in the manual runs, and prints what the manual shows."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from refraction.findings import finding_codes
from refraction.model.issues import GROUPS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?P<fence>`{3,})(?P<kind>[^\n`]*)\n(?P<body>.*?)^(?P=fence)$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@each_page
def test_python_examples(page, capsys, monkeypatch):
    text = page.read_text("utf-8")
    module = type(sys)(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    blocks = list(BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block["kind"] == "python no-run":
            compile(block["body"], page.name, "exec", flags=0x2000, dont_inherit=True)  # top-level await is allowed
        elif block["kind"] == "python":
            padding = "\n" * (text.count("\n", 0, block.start()) + 1)
            exec(compile(padding + block["body"], str(page), "exec"), module.__dict__)
            printed = capsys.readouterr().out
            if (
                following
                and following["kind"] in ("text", "diff")
                and not text[block.end() : following.start()].strip()
            ):
                assert stripped(printed) == stripped(following["body"])


def commands():
    for page in PAGES:
        for block in BLOCK.finditer(page.read_text("utf-8")):
            for entry in (
                re.split(r"^\$ ", block["body"].replace("\\\n", ""), flags=re.MULTILINE)
                if block["kind"] == "console"
                else ()
            ):
                if entry.startswith("refraction "):
                    command, *shown = entry.splitlines()
                    yield pytest.param(command, shown, id=f"{page.name}: {command[:60]}")


@pytest.mark.parametrize(("command", "shown"), list(commands()))
def test_commands(command, shown):
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(command, comments=True)], capture_output=True, text=True, check=False
    )
    assert done.returncode in (0, 1), done.stderr
    assert "Traceback" not in done.stderr
    for line in shown:
        for piece in line.split("..."):
            assert piece.strip() in done.stdout + done.stderr


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_table_of_issue_codes_has_those_that_the_source_uses():
    files = (file for file in (ROOT / "refraction").rglob("*.py") if file.name != "codes.py")
    source = "".join(file.read_text("utf-8") for file in files)
    listed = {code for group in GROUPS.values() for code in group} | finding_codes().keys()
    assert set(re.findall(r'(?:code=|Finding\(\s*|issue_at\([^"\n]*)"([a-z-]+)"', source)) <= listed
    assert all(re.search(f'"{code}"(?!: ")', source) for code in listed)


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def stripped(text):
    return [line.rstrip() for line in text.strip().splitlines()]
