"""Builds the task for a sequence that failed its check."""

from collections.abc import Collection, Sequence
from itertools import chain

from refraction.checker import Flow, Use, find_issues
from refraction.gate.signals import share
from refraction.model.calls import Step
from refraction.model.edits import Change, StepNumber, apply_to_step
from refraction.model.issues import Issue
from refraction.model.values import Path, canonical
from refraction.optimizer.arguments import propose_arguments
from refraction.optimizer.feeds import Feeds
from refraction.optimizer.moves import Rewrite
from refraction.optimizer.rewrites import exchange, reference_rewrite, regroupings
from refraction.optimizer.task import Option, weigh
from refraction.optimizer.tools import tool_options
from refraction.optimizer.workspace import Workspace

_MAX_FAULTS = 100
"""A call with more faults than this is not a slip, and is rejected as it stands."""
_BEYOND_REPAIR = frozenset({"withheld-tool", "swallowed-argument"})
_ABOUT_ARGUMENTS = frozenset({"unknown-tool", "unknown-argument", "missing-argument"})
_ABOUT_REFERENCES = frozenset(
    {"unknown-label", "forward-reference", "unknown-key", "ambiguous-index", "unanswered-question"}
)


def propose(flow: Flow, issues: Sequence[Issue], unreadable: Collection[int]) -> Workspace:
    """Return a workspace that holds the task. The steps in `unreadable` are left alone."""
    skipped = set(unreadable)
    errors = _repairable(flow, issues, skipped)
    space = Workspace(flow)
    _propose_tools(space, errors)
    if _rewrite(space, errors, skipped):
        errors = _repairable(space.flow, find_issues(space.flow, warnings=False), skipped)
        _propose_tools(space, errors)

    rewired: Collection[tuple[int, Path]] = ()
    if space.flow.may_describe or space.flow.context.links is not None or _reads_itself(space.flow, errors):
        _find_rewirings(space, skipped)
        rewired = {(target.step, target.path) for target in space.rewirings if isinstance(target, Use)}
    faulty: dict[int, set[str | int]] = {}
    """By step, the arguments that have an error."""
    misread = bool(space.tools or rewired)
    for issue in errors:
        if issue.code in _ABOUT_REFERENCES:
            misread = True
        else:
            faulty.setdefault(issue.step or 0, set()).update(issue.path[:1])
            if issue.code in ("stand-in", "wrong-medium") and (issue.step, issue.path) not in rewired:
                space.unfounded.setdefault((issue.step or 0, str(issue.path[0])), []).append(issue.path[1:])
    feeds = Feeds(space)
    for index, uses in enumerate(space.flow.uses):
        fillers = propose_arguments(space, index, faulty[index]) if index in faulty else None
        doubtful = [*filter(feeds.resolver.in_doubt, uses)] if misread and uses and index not in skipped else []
        if index in space.stand_ins:
            doubtful += space.stand_ins[index]
        if doubtful or fillers is not None:
            feeds.propose(index, doubtful, fillers)
    return space


def _reads_itself(flow: Flow, errors: list[Issue]) -> bool:
    """Whether a step reads its own label, which no earlier step has."""
    for issue in errors:
        if issue.code == "unknown-label":
            return any(use.reference.label == flow.labels[use.step] for use in flow.readers[None])
    return False


def _find_rewirings(space: Workspace, skipped: Collection[int]) -> None:
    """Note what the plan's structure offers. A step whose tool is in doubt is read as a call to the likeliest one."""
    from refraction.checker.stand_ins import is_plan
    from refraction.optimizer.rewiring import rewirings  # late, since few sequences need it

    flow = space.flow
    if not is_plan(flow):
        return
    if likeliest := {index: tool.name for index in space.tools if (tool := space.tool(index))}:
        named = (step.model_copy(update={"name": likeliest.get(at, step.name)}) for at, step in enumerate(flow.steps))
        flow = Flow([*named], flow.context)
    for target, offers in rewirings(flow).items():
        if target[0] not in skipped:
            space.rewirings[target] = offers
            if isinstance(target, Use) and not target.reference.label:
                space.stand_ins.setdefault(target.step, []).append(target)


def _repairable(flow: Flow, issues: Sequence[Issue], skipped: set[int]) -> list[Issue]:
    """Return the errors that are worth repairing, and add the steps of the others to `skipped`."""
    errors: list[Issue] = []
    faults: dict[int, int] = {}
    for issue in issues:
        if issue.severity == "error":
            errors.append(issue)
            step = issue.step or 0
            # The arguments of an unknown tool have not been checked, so each may be a fault.
            faults[step] = 1 + faults.get(step, 0 if flow.tools[step] else len(flow.steps[step].arguments))
            if faults[step] > _MAX_FAULTS or issue.code in _BEYOND_REPAIR:
                skipped.add(step)
    return [issue for issue in errors if (issue.step or 0) not in skipped] if skipped else errors


def _propose_tools(space: Workspace, errors: list[Issue]) -> None:
    keys_read: dict[int, list[Path]] = {}
    for issue in errors:
        if issue.code == "unknown-tool":
            keys_read[issue.step or 0] = []
    if keys_read:
        for use in chain.from_iterable(space.flow.uses):
            if isinstance(use.source, int) and use.source in keys_read:
                keys_read[use.source].append(use.reference.keys)
        space.tools = {index: tool_options(space, index, keys) for index, keys in keys_read.items()}
    else:
        space.tools = {}


def _rewrite(space: Workspace, errors: list[Issue], skipped: Collection[int | None]) -> bool:
    """Undo the slips of form, and give the workspace the sequence that results. Returns whether there were any."""
    flow = space.flow
    steps = [*flow.steps]
    for use in flow.miswritten:
        if use.step not in skipped:
            _make(space, steps, reference_rewrite(flow, use))
    misgrouped: dict[int, None] = {}
    mistyped: dict[int, None] = {}
    for issue in errors:
        if issue.code in _ABOUT_ARGUMENTS:
            misgrouped[issue.step or 0] = None
        elif issue.code in ("wrong-type", "wrong-medium"):
            mistyped[issue.step or 0] = None
    for index in misgrouped:
        if (tool := space.tool(index)) and not tool.parameters.issuperset(steps[index].arguments):
            for move in regroupings(index, steps[index].arguments, tool):
                if not _make(space, steps, move):
                    break
    for index in mistyped:
        if (tool := space.tool(index)) and (swap := exchange(flow, index, steps[index].arguments, tool)):
            _make(space, steps, swap)
    if space.task.decisions:
        space.flow = Flow(steps, flow.context)
    return space.flow is not flow


def _make(space: Workspace, steps: list[Step], move: Rewrite) -> bool:
    """Apply a rewrite to `steps`, unless the user has refused it."""
    option = Option(weigh(space.costs.value, share(*move.signals)), canonical(move.after), move=move)
    if not space.decide(("form", move.step, move.path), [option]):
        return False
    change = Change(move.kind, StepNumber(move.step), move.path, after=move.after)
    steps[move.step] = apply_to_step(steps[move.step], change)
    return True
