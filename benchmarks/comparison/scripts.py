"""The standalone benchmarks, run as their pages of the manual run them."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from comparison.absence import github_description
from comparison.environments import python_for
from comparison.results import ROOT, BenchmarkError


def run(script: str, *arguments: str, python: str | Path = sys.executable, **variables: str) -> None:
    command = [python, ROOT / "benchmarks" / f"{script}.py", *arguments]
    if status := subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=False).returncode:
        raise BenchmarkError(f"benchmarks/{script}.py ended with status {status}")


def load_openapi() -> None:
    run("load_openapi", str(github_description()))


def fuzz_parser(seconds: int = 600) -> None:
    """atheris has an environment of its own, which borrows this one's packages."""
    paths = os.pathsep.join([str(ROOT), *sys.path])
    run("fuzz_parser", f"-max_total_time={seconds}", python=python_for("fuzzing"), PYTHONPATH=paths)


def refine_model() -> None:
    print("This one needs a model server: python benchmarks/refine_model.py --base-url URL --model NAME")


_PLAIN = (
    "adapters",
    "engines",
    "history",
    "hook",
    "hostile_text",
    "ledger",
    "mcp_latency",
    "soak",
    "offline_scale",
    "offline_length",
    "offline_hints",
    "offline_picture",
)
SCRIPTS: dict[str, Callable[[], None]] = {name: partial(run, name) for name in _PLAIN} | {
    script.__name__: script for script in (load_openapi, fuzz_parser, refine_model)
}
