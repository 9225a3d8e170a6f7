"""Finds the repairs that would make one thing of two that the model kept apart."""

from collections.abc import Hashable, Sequence
from itertools import chain

from refraction.checker import Flow, Use
from refraction.model.values import canonical, grouped, with_value
from refraction.optimizer.moves import Read


def collapsing(flow: Flow, reads: Sequence[Read]) -> set[Use]:
    """The uses that come to read what another does, in one text (`$a.x$ - $a.x$`) or in calls that are then equal."""
    changed = {read.use: read.output for read in reads}
    paths = {use.path for use in changed}
    groups: dict[Hashable, list[Use]] = {}
    for use in chain.from_iterable(flow.uses):
        if use.path in paths and (use.source is not None or use in changed):
            output = changed.get(use) or (use.source, use.reference.keys)
            groups.setdefault((flow.steps[use.step].name, use.path, output), []).append(use)
    found: set[Use] = set()
    for uses in groups.values():
        if uses[1:] and len({use.reference[:2] for use in uses}) > 1:
            found.update(use for use in _kept_apart(flow, uses) if use in changed)
    return found


def _kept_apart(flow: Flow, uses: list[Use]) -> list[Use]:
    """Those that are written in several ways where all else is the same."""
    rests = {use.step: use.path for use in uses}
    settings = {step: canonical(with_value(flow.steps[step].arguments, path, None)) for step, path in rests.items()}
    alike = grouped((settings[use.step], use) for use in uses)
    return [use for group in alike.values() if len({one.reference[:2] for one in group}) > 1 for use in group]
