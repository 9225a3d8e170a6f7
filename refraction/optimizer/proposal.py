"""Builds the task for a sequence that failed its check."""

from collections.abc import Collection, Sequence
from itertools import filterfalse

from refraction.checker import Flow, find_issues
from refraction.gate.table import share
from refraction.model.edits import Change, apply_to_step
from refraction.model.grouping import grouped
from refraction.model.issues import Issue
from refraction.model.values import Path, canonical
from refraction.optimizer.candidates.arguments import propose_arguments
from refraction.optimizer.candidates.feeds import Feeds
from refraction.optimizer.candidates.missing import MissingArguments
from refraction.optimizer.candidates.references import References
from refraction.optimizer.candidates.rewrites import exchange, reference_rewrite, regroupings
from refraction.optimizer.candidates.tools import tool_options
from refraction.optimizer.moves import Rewrite
from refraction.optimizer.task import Option
from refraction.optimizer.workspace import Workspace, weigh

_MAX_FAULTS = 100
"""A call with more faults than this is not a slip, and is rejected as it stands."""
_BEYOND_REPAIR = frozenset({"withheld-tool", "swallowed-argument"})
_ABOUT_ARGUMENTS = frozenset({"unknown-tool", "unknown-argument", "missing-argument"})
_ABOUT_REFERENCES = frozenset(
    {"unknown-label", "forward-reference", "unknown-key", "ambiguous-index", "unanswered-question"}
)


def propose(flow: Flow, issues: Sequence[Issue], unreadable: Collection[int]) -> Workspace:
    """The workspace holds the task. The steps in `unreadable` are left alone."""
    skipped = set(unreadable)
    errors = _repairable(flow, issues, skipped)
    space = Workspace(flow)
    _propose_tools(space, errors)
    if _rewrite(space, errors, skipped):
        errors = _repairable(space.flow, find_issues(space.flow, warnings=False), skipped)
        _propose_tools(space, errors)

    unfounded = (issue for issue in errors if issue.code in ("stand-in", "wrong-medium"))
    space.unfounded = grouped(((issue.step or 0, str(issue.path[0])), issue.path[1:]) for issue in unfounded)
    faulty = {issue.step for issue in errors if issue.code not in _ABOUT_REFERENCES}
    misread = space.tools or any(issue.code in _ABOUT_REFERENCES for issue in errors)
    references = References(space)
    for index, uses in enumerate(space.flow.uses):
        fillers = propose_arguments(space, index) if index in faulty else {}
        doubtful = [use for use in uses if references.in_doubt(use)] if misread and index not in skipped else []
        if doubtful or index in faulty:
            feeds = Feeds(space, list(filterfalse(set(doubtful).__contains__, uses)))
            for use in doubtful:
                references.propose(use, feeds)
            if index in faulty:
                MissingArguments(space, index, feeds).propose(fillers)
    return space


def _repairable(flow: Flow, issues: Sequence[Issue], skipped: set[int]) -> list[Issue]:
    """The errors that are worth repairing. The steps of the others are added to `skipped`."""
    by_step = grouped((issue.step or 0, issue) for issue in issues if issue.severity == "error")
    for step, errors in by_step.items():
        # The arguments of an unknown tool have not been checked, so each may be a fault.
        faults = len(errors) + (0 if flow.tools[step] else len(flow.steps[step].arguments))
        if faults > _MAX_FAULTS or any(issue.code in _BEYOND_REPAIR for issue in errors):
            skipped.add(step)
    return [issue for step, errors in by_step.items() if step not in skipped for issue in errors]


def _propose_tools(space: Workspace, errors: list[Issue]) -> None:
    unknown: dict[int, list[Path]] = {issue.step or 0: [] for issue in errors if issue.code == "unknown-tool"}
    for uses in space.flow.uses if unknown else ():
        for use in uses:
            if isinstance(use.source, int) and use.source in unknown:
                unknown[use.source].append(use.reference.keys)
    space.tools = {index: tool_options(space, index, keys) for index, keys in unknown.items()}


def _rewrite(space: Workspace, errors: list[Issue], skipped: Collection[int | None]) -> bool:
    """Undo the slips of form, and let the workspace see the sequence that results."""
    flow = space.flow
    steps = list(flow.steps)
    changed = False

    def make(move: Rewrite) -> bool:
        nonlocal changed
        option = Option(weigh(space.costs.value, share(*move.signals)), canonical(move.after), move=move)
        if not space.decide(("form", move.step, move.path), [option]):
            return False
        edit = Change(move.kind, move.step, move.path, after=move.after)
        steps[move.step], changed = apply_to_step(steps[move.step], edit), True
        return True

    for use in flow.miswritten:
        if use.step not in skipped:
            make(reference_rewrite(use))
    for index in dict.fromkeys(issue.step or 0 for issue in errors if issue.code in _ABOUT_ARGUMENTS):
        if tool := space.tool(index):
            all(map(make, regroupings(index, steps[index].arguments, tool)))
    for index in dict.fromkeys(issue.step or 0 for issue in errors if issue.code in ("wrong-type", "wrong-medium")):
        if (tool := space.tool(index)) and (move := exchange(flow, index, steps[index].arguments, tool)):
            make(move)
    if changed:
        space.flow = Flow(steps, flow.context)
    return changed
