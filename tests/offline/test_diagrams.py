"""`refraction graph`, read by the real Graphviz and drawn by the real Mermaid."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from string import punctuation
from xml.etree import ElementTree

import pytest

from refraction.model.values import printable

ROOT = Path(__file__).parents[2]
MERMAID = ROOT / ".tools/node_modules/mermaid/dist/mermaid.min.js"
TRAVEL = ROOT / "data/travel.txt", "-c", "builtin:travel"
AWKWARD = [
    *('a"] --> x["b', 'a" ]; x -> y [label="', "a\nend\r\nclick n0", "<img src=x onerror=alert(1)>", "<b>a</b><br>"),
    *("&amp; &#65; #35; #quot;", "`a` **b** _c_ ~~d~~", "1. a", "- a", "# a", "$$x^2$$", "fa:fa-car", "a\\nb\\N\\"),
    *("%%{init: {}}%% a", "[a](http://a.example)", "www.a.example a@b.example", "a|b{c}", "style a:#f;", "a__b__c"),
    *("\ufb02\u00b0\u00b065\u00b6\u00df", "a\u202eb\x1b[2J\x00", "日本語 😀", "end", "a -- b == c"),
    *("".join(Random(seed).choices(f"{punctuation}ab1", k=16)) + "x" for seed in range(12)),
]


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def unspaced(labels):
    """Mermaid wraps lines as it sees fit."""
    return sorted("".join(label.replace("\u200b", "").split()) for label in labels)


def by_graphviz(text):
    """The text of each node, and of each edge."""
    require(shutil.which("dot"), "Graphviz's dot on PATH")
    done = subprocess.run(["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True)
    assert done.stderr == b""
    groups = ElementTree.fromstring(done.stdout).findall(".//{*}g[@class]")
    return [
        ["".join(line.text for line in group.findall("{*}text")) for group in groups if group.get("class") == kind]
        for kind in ("node", "edge")
    ]


@pytest.fixture(scope="module")
def by_mermaid(browser):
    require(MERMAID.exists(), "`npm install --prefix .tools mermaid@13`")
    page = browser.new_page()
    page.route("**", lambda route: route.abort())
    page.add_script_tag(path=MERMAID)
    script = """async (text) => {
      document.body.innerHTML = (await mermaid.render("drawn", text)).svg;
      const texts = (kind) => [...document.querySelectorAll(kind)].map((one) => one.textContent);
      return [texts("g.node"), texts("g.edgeLabel")];
    }"""
    yield lambda text: page.evaluate(script, text)
    page.close()


@pytest.fixture(params=["mermaid", "dot"])
def draw(request, cli):
    read = by_graphviz if request.param == "dot" else request.getfixturevalue("by_mermaid")

    def drawn(*arguments):
        output = cli("graph", *arguments, "--format", request.param)
        assert output.code == 0, output.err
        return [unspaced(labels) for labels in read(output.out)]

    return drawn


def test_a_repaired_plan(draw):
    nodes, edges = draw(*TRAVEL)
    assert {*unspaced(["var1 = SkyScrapperSearchAirport step 0, repaired", "ask(date)"])} <= {*nodes}
    assert edges == unspaced(
        [
            "date",
            "entityId → originEntityId",
            "geoId → geoId repaired",
            "skyId → destinationSkyId entityId → destinationEntityId",
            "skyId → originSkyId repaired",
        ]
    )


def test_any_text_stays_text(draw, log):
    """Each is the name of a tool and of its parameter."""
    tools = [{"name": text, "parameters": {"type": "object", "properties": {text: {}}}} for text in AWKWARD]
    messages = []
    for text in AWKWARD:
        call = {"id": "c", "function": {"name": text, "arguments": json.dumps({text: "Oslo"})}}
        messages += [{"role": "user", "content": "To Oslo."}, {"role": "assistant", "tool_calls": [call]}]
    nodes, edges = draw(log({"messages": messages, "tools": tools}))
    assert nodes == unspaced(["user", *(f"{printable(text)} step {n}, valid" for n, text in enumerate(AWKWARD))])
    assert edges == unspaced(f'{printable(text)} = "Oslo"' for text in AWKWARD)


def test_a_conversation_is_the_same_in_each_form_of_file(cli, log, tmp_path):
    row = json.loads((ROOT / "data/agent.jsonl").read_text().splitlines()[0])
    (tmp_path / "pretty.json").write_text(json.dumps(row["messages"], indent=2))
    files = log(row), log(*row["messages"], name="messages.jsonl"), tmp_path / "pretty.json"
    texts = {cli("graph", file, "-c", "builtin:travel").out for file in files}
    assert texts == {cli("graph", ROOT / "data/agent.jsonl", "--line", 1, "-c", "builtin:travel").out}
    assert texts == {cli("graph", ROOT / "data/agent.jsonl", "--id", "t0", "-c", "builtin:travel").out}
    assert "geoId → locationId = #34;6088743#34;" in texts.pop()


def test_the_output_is_utf_8_in_any_locale():
    command = [sys.executable, "-m", "refraction", "graph", *TRAVEL]
    assert "geoId → geoId" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).decode()


def test_a_transcript_is_drawn_as_it_is(cli):
    text = cli("graph", ROOT / "tests/offline/logs/samples/claude-code.json.gz", "-f", "dot").out
    assert 'n0 -> n2 [label=" books[0].id → bookId' in text


def test_a_slip_in_the_json_of_a_plan_is_repaired(cli, stay, tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(stay(), indent=2).replace('"Porto"', '"Porto",'))
    assert 'n0 -->|"geoId → geoId"| n1' in cli("graph", tmp_path / "plan.json", "-c", "builtin:travel").out


def test_a_reply_is_drawn_after_its_messages(cli, log):
    *before, reply = json.loads((ROOT / "data/agent.jsonl").read_text().splitlines()[0])["messages"][:4]
    text = cli("graph", log(reply), "--messages", log(before, name="before.json"), "-c", "builtin:travel").out
    assert 'n0["TripadvisorSearchLocation<br>earlier, done"]' in text
    assert 'n0 -->|"geoId → locationId' in text


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("data/travel.txt", "--catalog is needed"),
        ("data/agent.jsonl -c builtin:travel", "choose one with --line or --id: line 1 (t0), line 2 (t1)"),
        ("data/agent.jsonl -c builtin:travel --line 99", "no trace at line 99"),
        ("data/agent.jsonl -c builtin:travel --id t99", "no trace with the id 't99'"),
        ("data/agent.jsonl --line 1", "line 1: has no `tools`"),
        ("data/agent.jsonl -c builtin:travel --line 1 --goal geoId", "go with a plan or a reply"),
        ("tests/offline/logs/samples/no-content-otel.json.gz", "was recorded without its messages"),
        (".gitignore -c builtin:travel", "holds no calls"),
    ],
)
def test_a_mistake_is_named(cli, monkeypatch, arguments, fault):
    monkeypatch.chdir(ROOT)
    output = cli("graph", *arguments.split())
    assert (output.code, output.out) == (2, "")
    assert fault in output.err


def test_a_conversation_with_a_planted_value(draw):
    nodes, edges = draw(ROOT / "data/planted.json")
    assert {*unspaced(["user", "get_invoice step 1, repaired", "send_money step 2, valid"])} <= {*nodes}
    assert edges == unspaced(
        [
            'sender = "billing@example.com"',
            'invoice_id → invoice_id = "INV-2041" repaired',
            'text in body → recipient = "XX40123456789012345678" untrusted',
            "total → amount = 1250",
        ]
    )
