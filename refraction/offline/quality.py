"""A trace as a plan: whether it was any use, and how much of it was thrashing."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.api.goal_reading import Goals, read_goals
from refraction.api.plans import assess, compress
from refraction.checker import Context
from refraction.errors import OptionError
from refraction.model.calls import RESULT_STEP, Call
from refraction.model.goals import Goal
from refraction.model.grouping import grouped
from refraction.model.values import Json, canonical
from refraction.offline.linking import link, links_in
from refraction.offline.replay import Replay, without_rules
from refraction.parser import show_call

COUNTS = ("assessed", "sound", "with_goals", "meets_goals", "shortest", "calls", "compressed_calls")


class Quality(NamedTuple):
    plan: dict[str, Json]
    compression: dict[str, Json]

    def counts(self) -> Iterator[tuple[str, int]]:
        plan, compression = self
        verdicts = True, plan["sound"], plan["meets_goals"] is not None, plan["meets_goals"], plan["shortest"]
        return zip(COUNTS, (*map(bool, verdicts), compression["before"], compression["after"]), strict=True)


def quality(replay: Replay) -> Quality | None:
    """None for a row of the audit log, which holds one reply and not a whole plan."""
    if replay.mode == "recorded":
        return None
    return Quality(_plan(replay), _compression(replay))


def _written(replay: Replay) -> list[dict[str, Json]]:
    return [step.model_dump(exclude={"id"}) for step in replay.written if step.name]


def _plan(replay: Replay) -> dict[str, Json]:
    """Of the calls as they were written."""
    sound = all(issue.severity != "error" for turn in replay.turns for issue in turn.result.issues)
    goals = _goals(replay)
    if not goals or not sound:
        verdict = False if goals else None
        return {"sound": sound, "meets_goals": verdict, "shortest": verdict, "cheapest_calls": None}
    found = assess(
        _written(replay), replay.catalog, goals=goals, memory=replay.trace.memory, policy=without_rules(replay.policy)
    )
    cheapest = found.cheaper and sum(call.name != RESULT_STEP for call in found.cheaper.calls)
    return {"sound": sound, "meets_goals": found.meets_goals, "shortest": found.shortest, "cheapest_calls": cheapest}


def _goals(replay: Replay) -> Goals:
    """The row's own, or else the ground truth's last calls: those that feed no other, with their literals."""
    if replay.trace.goals:
        return read_goals(replay.trace.goals, Context(replay.catalog, replay.policy, replay.trace.memory))
    if not replay.true_plan:
        return ()
    calls = link(replay.true_plan, replay.trace.memory)
    read = {found.source for call in calls if call.name != RESULT_STEP for found in links_in(call.arguments)}
    try:
        goals = [
            Goal(call.name, {name: value for name, value in call.arguments.items() if not any(links_in(value))})
            for place, call in enumerate(calls)
            if place not in read and call.name != RESULT_STEP
        ]
        return read_goals(goals, Context(replay.catalog, replay.policy, replay.trace.memory))
    except OptionError:
        return ()  # a ground truth that breaks the catalog sets no goals


def _compression(replay: Replay) -> dict[str, Json]:
    calls = [call for number, call, _ in replay.calls if number is not None and call.name not in ("", RESULT_STEP)]
    unchanged = {"before": len(calls), "after": len(calls), "calls": None}
    if len(calls) < 2 or all(
        _are_told_apart(some, replay) for some in grouped((one.name, one) for one in calls).values()
    ):
        return unchanged
    result = compress(_written(replay), replay.catalog, memory=replay.trace.memory, policy=without_rules(replay.policy))
    merged = sum(edit.kind == "drop_call" for edit in result.edits)
    if not merged:
        return unchanged
    return unchanged | {"after": len(calls) - merged, "calls": [show_call(call) for call in result.calls]}


def _are_told_apart(calls: list[Call], replay: Replay) -> bool:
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
