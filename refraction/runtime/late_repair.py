"""Repairs a reference against the real result that it reads. Most tools declare no outputs to check it by before."""

from collections.abc import Mapping
from typing import NamedTuple

from refraction.catalog.shape import ValueShape
from refraction.checker import Flow, Use
from refraction.gate.decision import Clearance, Fix, clear
from refraction.model.edits import Change, StepNumber
from refraction.model.memory import Memory
from refraction.model.questions import confirm_id
from refraction.model.values import Path, get_at
from refraction.optimizer.choices import choices
from refraction.optimizer.feeds import Feeds
from refraction.optimizer.moves import Read
from refraction.optimizer.solving import solve
from refraction.optimizer.workspace import Workspace
from refraction.runtime.arguments import with_keys


class LateRepair(NamedTuple):
    keys: dict[Use, Path]
    """The new key path of each reference that is repaired."""
    cleared: Clearance


def repair_late(flow: Flow, place: int, step: int, known: Memory, answers: Mapping[str, bool]) -> LateRepair | None:
    """Repair the references of one step that have no value. `step` is its number in edits.

    Returns None if all have a value, or if one of them is past repair.
    """
    results = {use: known.get(use.reference.label) for use in flow.uses[place]}
    broken = [use for use, result in results.items() if ValueShape(result).types_at(use.reference.keys) is None]
    if not broken or any(use.source is None for use in broken):
        return None
    space = Workspace(flow, {use.source: results[use] for use in broken if use.source is not None})
    Feeds(space).propose(place, broken)
    written, number = flow.steps[place].arguments, StepNumber(step)
    keys: dict[Use, Path] = {}
    fixes, arguments = [], written
    for choice in choices(space, solve(space.task, flow.policy, flow.context.engine)):
        if not isinstance(choice.move, Read):
            return None
        use = choice.move.use
        keys[use] = choice.move.output.keys
        before, arguments = get_at(arguments, use.path), with_keys(written, keys)
        reason = f"in the real result, {choice.reason}"
        change = Change("set_reference", number, use.path, before, get_at(arguments, use.path), choice.cost, reason)
        question = confirm_id(("late", flow.steps[place].name, number, use.path, use.reference), keys[use])
        fixes.append(Fix([change], choice.signals, question, choice.rival))
    changes = [fix.edits[0] for fix in fixes]
    return LateRepair(keys, clear(changes, fixes, {number: flow.tools[place]}, flow.policy, answers))
