"""The standalone benchmarks, run as their pages of the manual run them."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from comparison.environments import python_for
from comparison.results import ROOT, WORK_FOLDER, BenchmarkError

_OPENAPI_PACKAGE = "@octokit/openapi@24.0.0"
_OPENAPI_MEMBER = "package/generated/api.github.com.json"


def run(script: str, *arguments: str, python: str | Path = sys.executable, **variables: str) -> None:
    command = [python, ROOT / "benchmarks" / f"{script}.py", *arguments]
    if status := subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=False).returncode:
        raise BenchmarkError(f"benchmarks/{script}.py ended with status {status}")


def load_openapi() -> None:
    if not (npm := shutil.which("npm")):
        raise BenchmarkError("npm is needed to fetch GitHub's OpenAPI description")
    with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:
        if subprocess.run([npm, "pack", "--silent", _OPENAPI_PACKAGE], cwd=folder, check=False).returncode:
            raise BenchmarkError(f"`npm pack {_OPENAPI_PACKAGE}` failed")
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            archive.extract(_OPENAPI_MEMBER, folder, filter="data")
        run("load_openapi", str(Path(folder, _OPENAPI_MEMBER)))


def fuzz_parser(seconds: int = 600) -> None:
    """atheris has an environment of its own, which borrows this one's packages."""
    paths = os.pathsep.join([str(ROOT), *sys.path])
    run("fuzz_parser", f"-max_total_time={seconds}", python=python_for("fuzzing"), PYTHONPATH=paths)


def refine_model() -> None:
    print("This one needs a model server: python benchmarks/refine_model.py --base-url URL --model NAME")


_PLAIN = ("engines", "hostile_text", "mcp_latency", "soak", "offline_scale", "offline_hints", "offline_picture")
SCRIPTS: dict[str, Callable[[], None]] = {name: partial(run, name) for name in _PLAIN} | {
    script.__name__: script for script in (load_openapi, fuzz_parser, refine_model)
}
