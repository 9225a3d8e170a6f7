"""Judges a trace as a plan: whether it meets its goals, and how many of its calls were needless repeats."""

from dataclasses import dataclass

from refraction.api.plans import assessment_of, compress
from refraction.api.request import make_request
from refraction.checker import Context
from refraction.errors import OptionError
from refraction.model.calls import RESULT_STEP, Call
from refraction.model.goals import Goal
from refraction.model.issues import any_error
from refraction.model.values import Json, canonical, grouped
from refraction.offline.jobs import Tally
from refraction.offline.metrics import link_calls, references_in
from refraction.offline.replay import Replay, without_rules
from refraction.parser import show_call
from refraction.planning.goals import read_goals

_TABLE = "quality"
_COUNTS = ("assessed", "sound", "with_goals", "meets_goals", "shortest", "calls", "compressed_calls")


@dataclass(slots=True)
class Quality:
    """The verdicts on a plan's calls as they were written."""

    sound: bool
    calls: int
    meets_goals: bool | None = None
    """None without goals, like `shortest`."""
    shortest: bool | None = None
    cheapest_calls: int | None = None
    """How many the shortest plan makes, if that is another."""
    merged: int = 0
    compressed: list[Call] | None = None
    """What is left, if any calls were merged."""

    def count(self, tally: Tally) -> None:
        counts = tally.counts[_TABLE]
        counts["assessed",] += 1
        counts["sound",] += self.sound
        counts["calls",] += self.calls
        counts["compressed_calls",] += self.calls - self.merged
        if self.meets_goals is not None:
            counts["with_goals",] += 1
            counts["meets_goals",] += self.meets_goals
            counts["shortest",] += bool(self.shortest)

    def plan(self) -> dict[str, Json]:
        return {name: getattr(self, name) for name in ("sound", "meets_goals", "shortest", "cheapest_calls")}

    def compression(self) -> dict[str, Json]:
        shown = None if self.compressed is None else [*map(show_call, self.compressed)]
        return {"before": self.calls, "after": self.calls - self.merged, "calls": shown}


def quality_of(replay: Replay) -> Quality | None:
    """Judge a plan. Returns None for an audit row, and for a chat with no labels, goals or ground truth."""
    if replay.mode == "recorded" or (replay.passes_values and not replay.trace.goals and replay.true_plan is None):
        return None
    calls = [call for number, call, _ in replay.calls if number is not None and call.name not in ("", RESULT_STEP)]
    quality = Quality(not (replay.issues and any_error(replay.issues)), len(calls))
    if goals := _goals(replay):
        _assess(quality, replay, goals)
    if len(calls) > 1 and _may_have_repeats(calls, replay):
        _compress(quality, replay)
    return quality


def totals(tally: Tally) -> dict[str, int]:
    return {name: tally.total(_TABLE, name) for name in _COUNTS}


def _written(replay: Replay) -> list[dict[str, Json]]:
    steps = replay.written
    return [{"name": step.name, "arguments": step.arguments, "label": step.label} for step in steps if step.name]


def _assess(quality: Quality, replay: Replay, goals: tuple[Goal, ...]) -> None:
    quality.meets_goals = quality.shortest = False
    if quality.sound:
        request = make_request(_written(replay), replay.catalog, replay.trace.memory, without_rules(replay.policy))
        request.goals = goals  # they are checked already
        found = assessment_of(request)
        quality.meets_goals, quality.shortest = found.meets_goals, found.shortest
        if found.cheaper:
            quality.cheapest_calls = sum(call.name != RESULT_STEP for call in found.cheaper.calls)


def _goals(replay: Replay) -> tuple[Goal, ...]:
    """The row's own goals, or else the ground truth's calls that feed no other, with their literal arguments."""
    if replay.trace.goals:
        return read_goals(replay.trace.goals, Context(replay.catalog, replay.policy, replay.trace.memory))
    if not replay.true_plan:
        return ()
    calls = link_calls(replay.true_plan, replay.trace.memory)
    read = {found.source for call in calls if call.name != RESULT_STEP for found in references_in(call.arguments)}
    try:
        goals = [
            Goal(call.name, {name: value for name, value in call.arguments.items() if not any(references_in(value))})
            for place, call in enumerate(calls)
            if place not in read and call.name != RESULT_STEP
        ]
        return read_goals(goals, Context(replay.catalog, replay.policy, replay.trace.memory))
    except OptionError:
        return ()  # a ground truth that breaks the catalog sets no goals


def _compress(quality: Quality, replay: Replay) -> None:
    result = compress(_written(replay), replay.catalog, memory=replay.trace.memory, policy=without_rules(replay.policy))
    quality.merged = sum(edit.kind == "drop_call" for edit in result.edits)
    quality.compressed = result.calls if quality.merged else None


def _may_have_repeats(calls: list[Call], replay: Replay) -> bool:
    return not all(_are_distinct(some, replay) for some in grouped((call.name, call) for call in calls).values())


def _are_distinct(calls: list[Call], replay: Replay) -> bool:
    """Whether none of a tool's calls is a failed try, and some parameter has another literal in each."""
    if len(calls) == 1:
        return True
    # A step at a time, nothing shows how the labels fare in the whole.
    if any(call.status != "valid" or (call.label and replay.mode != "whole") for call in calls):
        return False
    for name in calls[0].arguments:
        values = {canonical(call.arguments[name]) for call in calls if name in call.arguments}
        if len(values) == len(calls) and not any("$" in value for value in values):
            return True
    return False
