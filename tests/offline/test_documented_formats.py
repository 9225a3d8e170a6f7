"""The formats are versioned, so none may gain a field or a tag that the manual does not describe."""

import json
from pathlib import Path

from refraction.offline import tags

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "".join((DOCS / f"{name}.md").read_text("utf-8") for name in ("offline", "reports", "learning", "nestful"))
SAMPLE = Path(__file__).parents[2] / "data" / "agent.jsonl"
KEYED_BY_DATA = ("by_tag", "tags", "edits", "modes", "faults", "memory", "broken")


def fields(value):
    if isinstance(value, list):
        return set().union(*map(fields, value))
    if not isinstance(value, dict):
        return set()
    inner = (
        item for key, item in value.items() if key not in KEYED_BY_DATA or (key != "broken" and isinstance(item, list))
    )
    return set(value).union(*map(fields, inner))


def undocumented(names):
    return {name for name in names if f"`{name}`" not in PAGES}


def test_the_analysis(cli):
    assert not undocumented(fields(cli("analyze", SAMPLE, "-c", "builtin:travel", "--json").json))
    assert not undocumented([*tags._BY_CODE.values(), *tags._BY_EDIT.values()])


def test_the_replay_of_a_policy(cli):
    options = "-c", "builtin:library", "--policy", "builtin:library", "--json"
    report = cli("analyze", SAMPLE.with_name("library.jsonl"), *options).json
    assert any(trace["conversation"] for trace in report["traces"])
    assert not undocumented(fields(report))


def test_the_injection(cli):
    report = cli(
        "eval", "nestful", "--set", "sgd", "--inject", "--kind", "value-enum", "--show", "asked", "--json"
    ).json
    assert report["traces"]
    assert not undocumented(fields([report, report["faults"]["all"]]))


def test_the_scores(cli, log):
    assert not undocumented(fields(cli("eval", "nestful", "--set", "sgd", "--predictions", log([]), "--json").json))


def test_hints_and_pairs(cli, tmp_path):
    assert not undocumented(fields(cli("learn", SAMPLE, "-c", "builtin:travel", "--min-support", 1).json))
    for form in ("sft", "preference"):
        cli("export", SAMPLE, "-c", "builtin:travel", "--format", form, "-o", tmp_path / form)
        assert not undocumented(json.loads((tmp_path / form).read_text().splitlines()[0]))
