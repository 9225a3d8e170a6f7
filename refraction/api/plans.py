"""`plan`, `assess` and `compress`: a sequence as a whole, and what it is for."""

import dataclasses
from collections import abc
from typing import Any

from refraction.api.pipeline import input_issues
from refraction.api.request import Request, make_request
from refraction.api.result import FORMAT_VERSION, Result, run
from refraction.errors import OptionError
from refraction.gate.harm import effects
from refraction.model.base import FrozenModel
from refraction.model.issues import UNMET_GOAL, Issue
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Mapping, Policy
from refraction.model.values import Json, printable
from refraction.planning.goals import Goals


class Assessment(FrozenModel):
    """How good a sequence is. Each of the three verdicts implies the one before it."""

    format_version: int = FORMAT_VERSION
    sound: bool
    """It passes the check, ordering rules included."""
    meets_goals: bool
    shortest: bool
    """No plan with fewer calls was found that meets the goals and has the same effects."""
    issues: list[Issue]
    cheaper: Result | None = None
    """The shorter plan, as edits of the sequence, if it meets its goals and is not the shortest."""

    def __str__(self) -> str:
        verdicts = {"sound": self.sound, "meets goals": self.meets_goals, "shortest": self.shortest}
        lines = [f"{name}: {'yes' if verdict else 'no'}" for name, verdict in verdicts.items()]
        for issue in self.issues:
            lines.append(printable(f"? {'' if issue.step is None else f'step {issue.step}: '}{issue.message}"))
        return "\n".join([*lines, str(self.cheaper)] if self.cheaper else lines)


def plan(
    goals: Goals,
    catalog: Any,
    *,
    memory: Memory | None = None,
    mappings: abc.Iterable[Mapping] = (),
    called: abc.Iterable[str] = (),
    answers: abc.Mapping[str, Json] | None = None,
    policy: Policy = DEFAULT_POLICY,
    engine: str = "search",
) -> Result:
    """Build a sequence from goals alone, through chains of producers, with the fewest asks.

    Every call in it is an inserted one, and so has a confirm. The arguments are those of `refract`.
    """
    request = make_request([], catalog, memory, policy, None, mappings, answers, engine, goals, called)
    if not request.goals:
        raise OptionError("a plan needs at least one goal")
    return run(request)


def assess(
    sequence: Any,
    catalog: Any,
    *,
    goals: Goals = (),
    memory: Memory | None = None,
    mappings: abc.Iterable[Mapping] = (),
    called: abc.Iterable[str] = (),
    policy: Policy = DEFAULT_POLICY,
    engine: str = "search",
) -> Assessment:
    """Say whether a sequence is sound, meets its goals and is the shortest that does, and give a shorter one.

    Only calls that are declared read-only are ever dropped. The arguments are those of `refract`.

    A step is dropped if the memory holds its label and every key that is read, and with a confirm if it only has the
    keys.
    """
    return assessment_of(make_request(sequence, catalog, memory, policy, None, mappings, None, engine, goals, called))


def assessment_of(request: Request) -> Assessment:
    issues = [*request.parsed.issues, *input_issues(request, request.flow())]
    errors = {issue.code for issue in issues if issue.severity == "error"}
    if errors:
        return Assessment(sound=errors == {UNMET_GOAL}, meets_goals=False, shortest=False, issues=issues)
    best = _shortest(request)
    shorter = len(best.calls) < len(best.parsed)
    return Assessment(
        sound=True, meets_goals=True, shortest=not shorter, issues=best.issues, cheaper=best if shorter else None
    )


def compress(
    sequence: Any,
    catalog: Any,
    *,
    memory: Memory | None = None,
    query: str | None = None,
    mappings: abc.Iterable[Mapping] = (),
    goals: Goals = (),
    called: abc.Iterable[str] = (),
    answers: abc.Mapping[str, Json] | None = None,
    policy: Policy = DEFAULT_POLICY,
    engine: str = "search",
) -> Result:
    """Repair a thrashing trace: merge the repeats of a call, and pool the failed tries at one.

    Only calls that are declared read-only are ever merged. The arguments are those of `refract`.
    """
    request = make_request(sequence, catalog, memory, policy, query, mappings, answers, engine, goals, called)
    return run(dataclasses.replace(request, tidying="compress"))


def _shortest(request: Request) -> Result:
    """Return the shortest plan found. Another route to a key counts if it only reads and asks for nothing."""
    best = run(dataclasses.replace(request, tidying="shorten"))
    if all(goal.tool for goal in request.goals) or not best.calls:
        return best
    other = run(dataclasses.replace(request, tidying="replan"))
    inserted = [request.catalog[call.name] for call in other.calls if call.step >= len(other.parsed)]
    usable = (
        other.status != "rejected"
        and all(question.kind == "confirm" for question in other.questions)
        # With the same tools it is no other route, only another source, and the memory has been weighed already.
        and {tool.name for tool in inserted}.isdisjoint(step.name for step in other.parsed)
        and all(effects(tool, request.policy) == "read_only" for tool in inserted)
    )
    return other if usable and len(other.calls) < len(best.calls) else best
