"""How `refraction analyze` scales. Each figure is a ratio within one run, or a peak of memory. It needs Unix.

python benchmarks/offline_scale.py linear [--size 1000000]   # one process, a tenth of the size and all of it
python benchmarks/offline_scale.py cores [--size 100000]     # one process against two, on an idle machine
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from offline_agent import traces

MIX = (90, 6, 4)
"""Most rows of a real log are one reply."""


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""
    totals: Any


def write_log(folder: Path, size: int) -> Path:
    path = folder / f"{size}.jsonl"
    with path.open("w") as file:
        file.writelines(f"{json.dumps(trace)}\n" for trace in traces(size, mix=MIX))
    return path


def analyze(log: Path, workers: int) -> Run:
    command = [sys.executable, "-m", "refraction", "analyze", str(log), "-c", "builtin:travel", "--json"]
    started = time.perf_counter()
    with log.with_suffix(".out").open("w+") as output:
        process = subprocess.Popen([*command, "--restart", "--workers", str(workers)], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            sys.exit("the analysis failed")
        output.seek(0)
        totals = json.load(output)["totals"]
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    run = Run(wall, usage.ru_utime + usage.ru_stime, megabytes, totals)
    print(
        f"{totals['traces']:>9,} traces, {totals['bad_rows']} bad, {workers} worker(s): {run.wall:.1f} s wall, "
        f"{run.cpu:.1f} s CPU, {run.megabytes:.0f} MB at most in one process",
        flush=True,
    )
    return run


def linear(folder: Path, size: int) -> bool:
    small, large = (analyze(write_log(folder, count), 1) for count in (size // 10, size))
    ratio = large.cpu / small.cpu
    print(f"Ten times the traces take {ratio:.1f} times the CPU time, and {large.megabytes:.0f} MB (at most 500).")
    return ratio < 12 and large.megabytes < 500


def cores(folder: Path, size: int) -> bool:
    log = write_log(folder, size)
    one, two = analyze(log, 1), analyze(log, 2)
    print(f"Two workers are {one.wall / two.wall:.2f} times as fast (at least 1.6).")
    print(f"The totals are {'the same' if one.totals == two.totals else 'DIFFERENT'}.")
    if one.cpu < 0.95 * one.wall:
        print(f"One process had only {one.cpu / one.wall:.0%} of a core: the machine is too busy for a fair figure.")
    return one.wall / two.wall >= 1.6 and one.totals == two.totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("linear", "cores"))
    parser.add_argument("--size", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        part, size = (linear, 1_000_000) if options.part == "linear" else (cores, 100_000)
        sys.exit(not part(Path(name), options.size or size))
