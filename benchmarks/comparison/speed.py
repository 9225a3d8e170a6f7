"""Refraction's speed, as ratios of CPU times taken in one run."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import jsonschema

from comparison.chains import WRONG_PARAMETER, WRONG_TOOL, chain
from comparison.results import WORK_FOLDER, BenchmarkError, Figures
from comparison.suites import Problem, broken_v1, sound_v1, tools_only
from comparison.systems import ours, repair_of
from refraction import refract

Work = Callable[[], object]

_SLIPS = (WRONG_TOOL, WRONG_PARAMETER)
_IMPORT = "import time; began = time.process_time(); {}; print(time.process_time() - began)"


def measure() -> Figures:
    sound = [tools_only(problem) for problem in sound_v1()]
    broken = [tools_only(problem) for problem in broken_v1()]
    pairs, repairs = [], []
    # In turns, so that a change in the machine's speed reaches all three alike.
    for place, problem in enumerate(sound):
        pairs.append(_least(_validation(problem), repair_of(problem)))
        # Once each: a second run would find its names in the caches.
        repairs += (_seconds(repair_of(one)) for one in broken[place :: len(sound)])
    repairs.sort()
    yardstick, valid = (statistics.median(times) for times in zip(*pairs, strict=True))
    return {
        "yardstick_seconds": yardstick,
        "ratios": {
            "valid": valid / yardstick,
            "repair": statistics.median(repairs) / yardstick,
            "repair_p99": repairs[len(repairs) * 99 // 100] / yardstick,
            "plain_list": _plain_list_ratio(),
            "tools_valid": _growth(chain(1_000, 5), chain(10_000, 5)),
            "tools_repair": _growth(chain(1_000, 5, *_SLIPS), chain(10_000, 5, *_SLIPS)),
            "steps_repair": _growth(chain(100, 50, *_SLIPS), chain(100, 500, *_SLIPS)),
            "import": _import_ratio(),
        },
    }


def _validation(problem: Problem) -> Work:
    """Names and types only, with validators built beforehand. Text is allowed anywhere, as it may be a reference."""
    checks = []
    for step in problem.case.truth:
        schema = problem.suite.catalog[step.name].input
        properties = {name: {"type": sorted({*child.types, "string"})} for name, child in schema.properties.items()}
        closed = {"type": "object", "properties": properties, "required": [*schema.required]}
        checks.append((jsonschema.Draft202012Validator(closed | {"additionalProperties": False}), step.arguments))
    return lambda: [[*validator.iter_errors(arguments)] for validator, arguments in checks]


def _growth(small: Problem, large: Problem) -> float:
    if any(attempt.outcome != "hands-free" for attempt in ours([small, large])):
        raise BenchmarkError(f"the chain for {large.suite.name} was not restored, so its time would mean nothing")
    less, more = _least(repair_of(small), repair_of(large))
    return more / less


def _plain_list_ratio() -> float:
    """A valid call, with 300 tools passed as a list, as agents do on every turn."""
    problem = chain(300, 1)
    specs = [
        {"name": tool.name, "inputSchema": tool.input.standalone, "outputSchema": tool.output.standalone}
        for tool in problem.suite.catalog
    ]
    calls = [step.model_dump() for step in problem.case.truth]
    check, dump = _least(lambda: refract(calls, specs), lambda: json.dumps(specs))
    return check / dump


def _import_ratio() -> float:
    """Both from bytecode, as after an install, whether or not a clone has any."""
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(WORK_FOLDER / "bytecode")}

    def seconds(statement: str) -> float:
        return float(subprocess.check_output([sys.executable, "-c", _IMPORT.format(statement)], env=variables))

    rounds = [(seconds("from refraction import refract"), seconds("import pydantic.main")) for _ in range(7)]
    own, base = zip(*rounds, strict=True)
    return float(min(own) / min(base))


def _least(*works: Work) -> list[float]:
    """The best of five for each, taken in turn so that all meet the same load."""
    rounds = [[_seconds(work) for work in works] for _ in range(5)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _seconds(work: Work) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began
