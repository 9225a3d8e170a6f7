"""How `refraction analyze` scales. It needs Unix and two idle cores.

    python benchmarks/offline_scale.py [--size 1000000]
    python benchmarks/offline_scale.py --baseline CHECKOUT [--size 50000]

The first runs a tenth of the size on one worker and on two, and then all of it on two. The second runs this checkout
and another in turn, in this environment, and then this one on a Dask cluster. Each exits with 1 if a target is missed.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from offline_agent import traces

MIX = (90, 6, 4)
"""Single replies, plans with a ground truth, and conversations, in a hundred traces."""
ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 3


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""
    totals: Any
    digest: str
    """Of the whole report."""


def write_log(folder: Path, size: int) -> Path:
    path = folder / f"{size}.jsonl"
    with path.open("w") as file:
        file.writelines(f"{json.dumps(trace)}\n" for trace in traces(size, mix=MIX))
    return path


def analyze(log: Path, workers: int, *options: str, checkout: Path = ROOT, title: str = "") -> Run:
    command = [sys.executable, "-m", "refraction", "analyze", str(log), "-c", "builtin:travel", "--json"]
    started = time.perf_counter()
    with log.with_suffix(".out").open("w+") as output:
        place = options or ("--workers", str(workers))
        process = subprocess.Popen([*command, "--restart", *place], stdout=output, cwd=checkout)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            sys.exit("the analysis failed")
        output.seek(0)
        report = output.read()
    totals, digest = json.loads(report)["totals"], hashlib.sha256(report.encode()).hexdigest()
    # The usage covers the workers too: their times are added, and the peak is that of the largest process.
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    run = Run(wall, usage.ru_utime + usage.ru_stime, megabytes, totals, digest)
    cells = f"{totals['traces']:,}{title}", workers, f"{wall:.1f} s", f"{run.cpu:.1f} s", f"{megabytes:.0f} MB"
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return run


def against(baseline: Path, folder: Path, size: int) -> dict[str, bool]:
    from distributed import LocalCluster

    # Both run from bytecode, as after an install, and neither checkout is written to.
    os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(folder / "bytecode"))
    sides = {", baseline": baseline, ", this checkout": ROOT}
    for title, checkout in sides.items():
        analyze(write_log(folder, 2000), 2, checkout=checkout, title=f"{title}, to warm up")
    log = write_log(folder, size)
    rounds = [[analyze(log, 2, checkout=one, title=title) for title, one in sides.items()] for _ in range(ROUNDS)]
    cpu = statistics.median(own.cpu / other.cpu for other, own in rounds)
    wall = statistics.median(own.wall / other.wall for other, own in rounds)
    print(f"As medians of {ROUNDS} rounds, this checkout takes {wall:.2f} of the baseline's time.")
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, env={"PYTHONPATH": str(ROOT)}) as dask:
        on_dask = analyze(log, 2, "--scheduler", dask.scheduler_address, title=", on Dask, without its workers' use")
    return {
        f"It takes {cpu:.2f} of the baseline's CPU time (at most 0.5)": cpu <= 0.5,
        "Dask gives the same report, byte for byte": on_dask.digest == rounds[0][1].digest,
    }


def scaling(folder: Path, size: int) -> dict[str, bool]:
    tenth = write_log(folder, size // 10)
    one, two = analyze(tenth, 1), analyze(tenth, 2)
    whole = analyze(write_log(folder, size), 2)
    runs, speed, growth = (one, two, whole), one.wall / two.wall, whole.wall / two.wall
    peak = max(run.megabytes for run in runs)
    if one.cpu < 0.95 * one.wall:
        print(f"One process had only {one.cpu / one.wall:.0%} of a core: the machine is too busy for a fair figure.")
    return {
        f"Two workers are {speed:.2f} times as fast as one (at least 1.6)": speed >= 1.6,
        f"Ten times the traces take {growth:.1f} times as long (at most 11)": growth <= 11,
        f"The largest process takes {peak:.0f} MB (under 500)": peak < 500,
        "One worker and two give the same totals": one.totals == two.totals,
        "Every trace is counted": whole.totals["traces"] == size,
    }


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="such as a `git worktree` of a release")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "refraction" / "__main__.py").is_file():
        parser.error(f"{options.baseline} is not a checkout of Refraction")
    print("| Traces | Workers | Time | CPU time | Peak memory of a process |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        if options.baseline:
            verdicts = against(options.baseline, Path(name), options.size or 50_000)
        else:
            verdicts = scaling(Path(name), options.size or 1_000_000)
    for text, is_met in verdicts.items():
        print(f"{'ok    ' if is_met else 'MISSED'} {text}")
    return all(verdicts.values())


if __name__ == "__main__":
    sys.exit(not main())
