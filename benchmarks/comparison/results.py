"""The recorded figures. They hold counts, times and digests, and none of the data that was measured."""

import json
import os
import platform
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
FOLDER = Path(__file__).with_name("recorded")
ROOT = Path(__file__).parents[2]
WORK_FOLDER = Path(os.environ.get("REFRACTION_BENCH_DIR") or ROOT / ".tools" / "benchmarks").resolve()
"""Holds the peers' environments and their raw replies."""

Figures = dict[str, Any]


class BenchmarkError(Exception):
    """A part cannot run, and the message says what to do."""


def save(part: str, figures: Figures) -> None:
    record = {"format_version": FORMAT_VERSION, "machine": _machine(), **figures}
    lines = (f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
    (FOLDER / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def load(part: str) -> Figures:
    file = FOLDER / f"{part}.json"
    record: Figures = json.loads(file.read_text("utf-8")) if file.exists() else {}
    if record.get("format_version") != FORMAT_VERSION:
        raise BenchmarkError(f"{file} is missing or of another version: run `python benchmarks/run.py {part}`")
    return record


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.processor() or platform.machine())
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
