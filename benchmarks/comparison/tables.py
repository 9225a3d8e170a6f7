"""The recorded figures as the tables of docs/benchmarks.md."""

import re
from collections.abc import Iterable, Sequence

from comparison.absence import KINDS as ABSENCES
from comparison.results import BenchmarkError, Figures
from comparison.scoring import Counts
from comparison.standings import AT_ITS_BEST, NAMES, Standings, ibm_at_its_best
from comparison.suites import ABSENT
from refraction.offline.injection import KINDS

_SLOT = re.compile(r"(?P<opening><!-- table: (?P<name>[\w-]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
_SETS = {"v1": "v1 sets", "held_out": "Held out"}
_RATES = ("Restored", "Hands-free", "Harmed")
_SPEEDS = {
    "valid": "Valid input, median / yardstick",
    "repair": "Repair, median / yardstick",
    "repair_p99": "Repair, 99th percentile / yardstick",
    "plain_list": "Valid input, with 300 tools as a plain list / its `json.dumps`",
    "tools_valid": "Valid input, 10,000 / 1,000 tools",
    "tools_repair": "Repair, 10,000 / 1,000 tools",
    "steps_repair": "Repair, 500 / 50 steps",
    "import": "`from refraction import refract` / `import pydantic.main`",
}
_FAMILIES = {
    "Tool names": ("tool",),
    "Parameters and arguments": ("parameter", "argument", "literal"),
    "Values": ("value",),
    "Labels, references and keys": ("label", "reference", "key"),
    "A missing step": ("step",),
    "Two or three faults": ("two", "three"),
    "One step and a memory": ("memory",),
}


def render(records: dict[str, Figures], standings: Standings) -> dict[str, str]:
    return {
        "machine": "; ".join(sorted({record["machine"] for record in records.values()})) + ".\n",
        "totals": totals(records["accuracy"]),
        "kinds": kinds(records["accuracy"]),
        "grades": grades(records["accuracy"]),
        "absence": absence(records["absence"]),
        "speed": speed(records["speed"]),
        "systems": systems(records, standings),
        "families": families(records, standings),
        "texts": texts(records),
    }


def fill(page: str, tables: dict[str, str]) -> str:
    """The page with each table between its two comments, and all else as it was."""
    if unmatched := tables.keys() ^ {found["name"] for found in _SLOT.finditer(page)}:
        raise BenchmarkError(f"the page and the tables do not match in: {', '.join(sorted(unmatched))}")
    return _SLOT.sub(lambda found: f"{found['opening']}\n{tables[found['name']]}\n", page)


def totals(accuracy: Figures) -> str:
    rows = []
    for key, title in _SETS.items():
        counts = accuracy[key]["all"]
        sizes = accuracy[key]["sequences"], counts["cases"]
        rows.append((title, *sizes, *_rates(counts), counts["partly_harmed"], counts["unsound"]))
    return _table(("", "Sequences", "Cases", *_RATES, "Partly harmed", "Unsound"), rows)


def absence(record: Figures) -> str:
    rows = [
        (
            name,
            counts["tools"],
            *(
                f"{share(one['ran'], one['cases'])} ({one['ran']} of {one['cases']:,})"
                for one in map(counts.get, ABSENCES)
            ),
        )
        for name, counts in record["catalogs"].items()
    ]
    return _table(("Ran", "Tools", *ABSENCES.values()), rows)


def kinds(accuracy: Figures) -> str:
    rows = []
    for kind in KINDS:
        found = [accuracy[key]["kinds"].get(kind) for key in _SETS]
        cells = ((one["cases"], *_rates(one)[:2], one["harmed"]) if one else (0, "", "", "") for one in found)
        rows.append((f"`{kind}`", *(cell for some in cells for cell in some)))
    return _table(("Fault", "v1 cases", *_RATES, "Held-out cases", *_RATES), rows)


def grades(accuracy: Figures) -> str:
    rows = [
        (
            f"`{grade}`",
            title,
            one["edits"],
            share(one["right"], one["edits"], 2),
            one["edits"] - one["right"],
            one["wrong_and_ran"],
        )
        for grade in accuracy["v1"]["grades"]
        for key, title in _SETS.items()
        for one in [accuracy[key]["grades"][grade]]
    ]
    return _table(("Grade", "Set", "Edits", "Right", "Wrong", "Wrong, in a runnable call"), rows)


def speed(record: Figures) -> str:
    rows = [(title, f"{record['ratios'][key]:.1f}") for key, title in _SPEEDS.items()]
    return _table(("Measure", "Ratio"), rows) + f"\nThe yardstick took {duration(record['yardstick_seconds'])}.\n"


def systems(records: dict[str, Figures], standings: Standings) -> str:
    broken, sound, absent, rows = standings.broken, standings.sound, standings.of_kinds((ABSENT,)), []
    named = [(name, records[system]["cases"]) for system, name in NAMES.items()]
    named.insert([*NAMES].index("ibm") + 1, (f"IBM's, {AT_ITS_BEST}", ibm_at_its_best(records)))
    for name, cases in named:
        counts = broken.counts(cases)
        failures = (share(counts[key], counts["cases"]) for key in ("unsound", "timed_out"))
        kept = sound.counts(cases)["hands_free"]
        ran = _harmed(absent.counts(cases))
        rows.append((name, *_rates(counts), *failures, duration(broken.median_seconds(cases)), kept, ran))
    first, last = f"{len(broken.problems)} broken cases", f"Sound input kept, of {len(sound.problems)}"
    no_repair = f"Ran with no right repair, of {len(absent.problems)}"
    return _table((first, *_RATES, "Unsound", "Timed out", "Median time", last, no_repair), rows)


def families(records: dict[str, Figures], standings: Standings) -> str:
    columns, rows = (records["search"]["cases"], ibm_at_its_best(records), records["nearest-name"]["cases"]), []
    for title, words in _FAMILIES.items():
        group = standings.of_kinds(words)
        rows.append((title, len(group.problems), *(_restored_and_harmed(group.counts(cases)) for cases in columns)))
    for kind, title in ABSENCES.items():
        group = standings.of_kinds((f"{ABSENT}-{kind}",))
        harmed = (f"({share(group.counts(cases)['harmed'], len(group.problems))})" for cases in columns)
        rows.append((title, len(group.problems), *harmed))
    return _table(("Restored (harmed)", "Cases", NAMES["search"], NAMES["ibm"], NAMES["nearest-name"]), rows)


def texts(records: dict[str, Figures]) -> str:
    own, peer = records["search"]["texts"], records["nearest-name"]["texts"]
    rows = [
        (kind, one["cases"], _restored_and_harmed(one), _rates(one)[1], _restored_and_harmed(peer[kind]))
        for kind, one in own.items()
    ]
    return _table(("Restored (harmed)", "Cases", "Refraction", "Refraction, hands-free", "json-repair"), rows)


def share(part: int, whole: int, places: int = 1) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole:
        return ""
    if part in (0, whole):
        return f"{part / whole:.0%}"
    step = 10**-places
    return f"{min(max(100 * part / whole, step), 100 - step):.{places}f}%"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.2g}'):g} {unit}"


def _rates(counts: Counts) -> tuple[str, str, str]:
    restored = share(counts["restored"], counts["cases"])
    return restored, share(counts["hands_free"], counts["needing_no_help"]), _harmed(counts)


def _harmed(counts: Counts) -> str:
    return f"{share(counts['harmed'], counts['cases'], 2)} ({counts['harmed']})"


def _restored_and_harmed(counts: Counts) -> str:
    return f"{share(counts['restored'], counts['cases'])} ({share(counts['harmed'], counts['cases'])})"


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in cells)} |\n"

    return line(heading) + f"|---|{'--:|' * (len(heading) - 1)}\n" + "".join(map(line, rows))
