"""Reproduce the manual's figures. With no part named, it runs them all.

    python benchmarks/run.py refresh      Refraction's own figures, then the tables and plots of docs/benchmarks.md
    python benchmarks/run.py peers        the other systems
    python benchmarks/run.py publish      the tables and plots, from what is recorded
    python benchmarks/run.py scripts      the standalone benchmarks, whose figures stand on other pages

The peers' environments and IBM's replies are kept in $REFRACTION_BENCH_DIR, or else in .tools/benchmarks.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable

from comparison import absence, accuracy, side_by_side, speed
from comparison.publishing import publish
from comparison.results import WORK_FOLDER, BenchmarkError, Figures, save
from comparison.scripts import SCRIPTS

from refraction import RefractionError

OWN: dict[str, Callable[[], Figures]] = {
    "accuracy": accuracy.measure,
    "absence": absence.measure,
    "speed": speed.measure,
    "search": side_by_side.search,
    "nl2flow": side_by_side.nl2flow,
}
PEERS: dict[str, Callable[[], Figures]] = {
    "nearest-name": side_by_side.nearest_name,
    "ibm": side_by_side.ibm,
    "ibm-whole-catalog": side_by_side.ibm_whole_catalog,
}
PARTS = [*OWN, *PEERS, "publish", *SCRIPTS]
GROUPS = {"refresh": [*OWN, "publish"], "peers": [*PEERS], "scripts": [*SCRIPTS]}


def run(part: str) -> None:
    WORK_FOLDER.mkdir(parents=True, exist_ok=True)
    if measure := (OWN | PEERS).get(part):
        save(part, measure())
    else:
        SCRIPTS.get(part, publish)()


def succeeds(part: str) -> bool:
    """In a process of its own, so that no part finds the caches that another has filled."""
    print(f"== {part}", flush=True)
    return subprocess.run([sys.executable, __file__, part], check=False).returncode == 0


def run_all(parts: list[str]) -> None:
    failed: list[str] = []
    for part in parts:
        # Publishing after a failure would mix old figures with new.
        if (part == "publish" and failed) or not succeeds(part):
            failed.append(part)
    if failed:
        raise BenchmarkError(f"not done: {', '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"a group above, or one of: {', '.join(PARTS)}")
    parser.add_argument("--mistakes", action="store_true", help="only show the v1 cases in which Refraction was wrong")
    arguments = parser.parse_args()
    parts = [part for name in arguments.names for part in GROUPS.get(name, [name])] or PARTS
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}, only {', '.join([*GROUPS, *PARTS])}")
    try:
        if arguments.mistakes:
            print(*accuracy.mistakes(), sep="\n\n")
        elif len(parts) == 1:
            run(parts[0])
        else:
            run_all(parts)
    except (BenchmarkError, RefractionError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
