"""Rewrites the manual's tables and plots from the recorded figures."""

import json
import subprocess

from comparison import tables
from comparison.environments import DEADLINE, WORKERS, python_for
from comparison.results import ROOT, Figures, load
from comparison.side_by_side import shared_sample
from comparison.standings import AT_ITS_BEST, NAMES, WHOLE_CATALOG, Standings, ibm_at_its_best

PAGE = ROOT / "docs" / "benchmarks.md"
IMAGES = ROOT / "docs" / "images"
RECORDS = ("accuracy", "absence", "speed", *NAMES, WHOLE_CATALOG)


def publish() -> None:
    records = {part: load(part) for part in RECORDS}
    standings = Standings.of(shared_sample(), records)
    rendered = tables.render(records, standings)
    PAGE.write_text(tables.fill(PAGE.read_text("utf-8"), rendered), "utf-8")
    series = json.dumps(_series(records, standings.broken))
    subprocess.run([python_for("plots"), WORKERS / "plots.py", IMAGES], input=series, text=True, check=True)
    print(*rendered.values(), sep="\n")


def _series(records: dict[str, Figures], broken: Standings) -> Figures:
    def point(setting: str, cases: Figures) -> Figures:
        counts = broken.counts(cases)
        coverage, harm = counts["hands_free"] / counts["needing_no_help"], counts["harmed"] / counts["cases"]
        return {"setting": setting, "coverage": 100 * coverage, "harm": 100 * harm}

    variants = {system: records[system]["variants"] for system in ("search", "ibm", "nearest-name")}
    variants["ibm"] = {AT_ITS_BEST: ibm_at_its_best(records)}
    names = {system: name.replace("`", "") for system, name in NAMES.items()}
    return {
        "deadline": DEADLINE,
        "names": names | {WHOLE_CATALOG: "IBM's, with the whole catalog"},
        "tools": {system: records[system]["tools"] for system in (*NAMES, WHOLE_CATALOG)},
        "steps": {system: records[system]["steps"] for system in NAMES},
        "coverage": {
            system: [point(*one) for one in ({"": records[system]["cases"]} | others).items()]
            for system, others in variants.items()
        },
    }
