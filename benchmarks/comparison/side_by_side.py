"""Each system's outcome and time for each shared case, recorded so that one system can be run again alone."""

from collections.abc import Iterable, Mapping
from functools import partial

from comparison import absence, systems
from comparison.chains import WRONG_PARAMETER, WRONG_TOOL, chain
from comparison.results import Figures
from comparison.scoring import TIMED_OUT, count_by_kind
from comparison.suites import ABSENT, Problem, v1_sample
from comparison.systems import Attempt, System
from comparison.texts import broken_texts
from refraction import Policy

TOOLS = (10, 30, 100, 300, 1_000, 3_000, 10_000)
STEPS = (2, 5, 10, 20, 50, 100, 200, 500)
OTHER_CUTOFFS = (0.2, 0.4, 0.8)


def shared_sample() -> list[Problem]:
    """What the systems meet side by side."""
    return [*v1_sample(), *absence.sample()]


def search() -> Figures:
    variants = {
        "defensive": partial(systems.ours, policy=Policy(defensive=True)),
        "every confirm accepted": partial(systems.ours, confirm_all=True),
    }
    return _measure(systems.ours, variants, runs=5) | _texts(systems.ours)


def nl2flow() -> Figures:
    return _measure(partial(systems.ours, engine="nl2flow"), {}, runs=2)


def nearest_name() -> Figures:
    variants = {f"cutoff {cutoff}": partial(systems.nearest_name, cutoff=cutoff) for cutoff in OTHER_CUTOFFS}
    return _measure(systems.nearest_name, variants, runs=3) | _texts(systems.nearest_name)


def ibm() -> Figures:
    return _measure(systems.ibm, {}, runs=1)


def ibm_whole_catalog() -> Figures:
    """Kept to the tools that the input names, IBM's cannot correct a tool's name. So it gets those cases again."""
    system = partial(systems.ibm, use_given_operators_only=False)
    cases = [problem for problem in shared_sample() if problem.case.kind.startswith(("tool-", f"{ABSENT}-tool"))]
    return {"cases": _record(system(cases)), "tools": _by_tools(system, runs=1)}


def _measure(system: System, variants: Mapping[str, System], runs: int) -> Figures:
    cases = shared_sample()
    return {
        "cases": _record(system(cases)),
        "variants": {name: _record(variant(v1_sample())) for name, variant in variants.items()},
        "tools": _by_tools(system, runs),
        "steps": _curve(system, ((size, chain(100, size, WRONG_PARAMETER)) for size in STEPS), runs),
    }


def _texts(system: System) -> Figures:
    return {"texts": count_by_kind((attempt.problem, attempt.outcome) for attempt in system(broken_texts()))}


def _record(attempts: Iterable[Attempt]) -> dict[str, tuple[str, float]]:
    return {attempt.problem.digest: (attempt.outcome, round(attempt.seconds, 6)) for attempt in attempts}


def _by_tools(system: System, runs: int) -> list[Figures]:
    return _curve(system, ((size, chain(size, 5, WRONG_TOOL)) for size in TOOLS), runs)


def _curve(system: System, problems: Iterable[tuple[int, Problem]], runs: int) -> list[Figures]:
    """The best time at each size, up to the first missed deadline."""
    points = []
    for size, problem in problems:
        best = min(system([problem] * runs), key=lambda attempt: attempt.seconds)
        points.append({"size": size, "seconds": round(best.seconds, 6), "outcome": best.outcome})
        if best.outcome == TIMED_OUT:
            break
    return points
