"""Time the two engines and `verify` side by side, and count how often the engines agree.

uv run python benchmarks/engines.py
"""

import argparse
import random
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from refraction import Catalog, refract
from refraction.api.verification import verify
from refraction.cli.demo import DEMO

SLIPS = (
    (r"(?<=\$var)\d+", "77"),
    (r"^var\d+ = ", ""),
    (r"(?<=\.)\w+(?=\$)", "id"),
    (r"Search", "Serch"),
    (r'(, )?\w+="[^"]*"(?=\))', ""),
    (r"\w(?==)", ""),
)


def cpu_clock() -> float:
    """It counts the planner's processes too. Unlike the wall clock, it is little moved by other work."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = cpu_clock()
        work()
        times.append(cpu_clock() - start)
    return statistics.median(times)


def damaged(rng: random.Random, trips: int) -> list[str]:
    """Copies of the demo's trip under labels of their own, each with two more slips."""
    lines = []
    for trip in range(trips):
        copy = list(DEMO)
        for pattern, slip in rng.sample(SLIPS, 2):
            place = rng.randrange(len(copy))
            copy[place] = re.sub(pattern, slip, copy[place], count=1)
        lines += (re.sub(r"var(\d+)", lambda label, by=100 * trip: f"var{int(label[1]) + by}", line) for line in copy)
    return lines


def in_a_new_process(engine: str) -> None:
    code = f"import refraction; refraction.refract({DEMO}, 'builtin:travel', engine={engine!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=100, help="damaged sequences on which to compare the engines")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each timing, of which the median is shown")
    arguments = parser.parse_args()
    catalog, rng, median = Catalog.load("builtin:travel"), random.Random(0), partial(seconds, repeats=arguments.repeats)

    print(f"{'CPU seconds':28}{'search':>9}{'nl2flow':>9}{'ratio':>7}{'verify':>9}")
    search, planner = (median(partial(in_a_new_process, engine)) for engine in ("search", "nl2flow"))
    print(f"{'the demo, in a new process':28}{search:9.4f}{planner:9.2f}{planner / search:7.0f}")
    for name, lines in (("the demo", DEMO), *((f"{5 * trips} steps", damaged(rng, trips)) for trips in (4, 20))):
        result = refract(lines, catalog, engine="nl2flow")
        search, planner = (median(partial(refract, lines, catalog, engine=engine)) for engine in ("search", "nl2flow"))
        verifying = median(partial(verify, result, catalog))
        print(f"{name:28}{search:9.4f}{planner:9.2f}{planner / search:7.0f}{verifying:9.2f}")

    cases = [damaged(rng, rng.randint(1, 2)) for _ in range(arguments.cases)]
    results = [(refract(lines, catalog), refract(lines, catalog, engine="nl2flow")) for lines in cases]
    same_cost = sum(first.cost == second.cost for first, second in results)
    same_result = sum(first == second for first, second in results)
    print(f"\nOf {len(cases)} damaged sequences, {same_cost} got the same cost and {same_result} the same result.")


if __name__ == "__main__":
    main()
