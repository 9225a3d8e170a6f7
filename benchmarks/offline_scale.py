"""How `refraction analyze` scales. It needs Unix and two idle cores.

    python benchmarks/offline_scale.py [--size 1000000]

A tenth of the size runs on one worker and on two, and then all of it on two. It exits with 1 if a target is missed.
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
"""Single replies, plans with a ground truth, and conversations, in a hundred traces."""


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
    # The usage covers the workers too: their times are added, and the peak is that of the largest process.
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    run = Run(wall, usage.ru_utime + usage.ru_stime, megabytes, totals)
    cells = f"{totals['traces']:,}", workers, f"{wall:.1f} s", f"{run.cpu:.1f} s", f"{megabytes:.0f} MB"
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return run


def main(folder: Path, size: int) -> bool:
    print("| Traces | Workers | Time | CPU time | Peak memory of a process |\n|---|---|---|---|---|")
    tenth = write_log(folder, size // 10)
    one, two = analyze(tenth, 1), analyze(tenth, 2)
    whole = analyze(write_log(folder, size), 2)
    runs, speed, growth = (one, two, whole), one.wall / two.wall, whole.wall / two.wall
    peak = max(run.megabytes for run in runs)
    verdicts = {
        f"Two workers are {speed:.2f} times as fast as one (at least 1.6)": speed >= 1.6,
        f"Ten times the traces take {growth:.1f} times as long (at most 11)": growth <= 11,
        f"The largest process takes {peak:.0f} MB (under 500)": peak < 500,
        "One worker and two give the same totals": one.totals == two.totals,
        "Every trace is counted": whole.totals["traces"] == size,
    }
    for text, is_met in verdicts.items():
        print(f"{'ok    ' if is_met else 'MISSED'} {text}")
    if one.cpu < 0.95 * one.wall:
        print(f"One process had only {one.cpu / one.wall:.0%} of a core: the machine is too busy for a fair figure.")
    return all(verdicts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(Path(name), parser.parse_args().size))
