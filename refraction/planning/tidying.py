"""Drops the steps that a sequence can do without. A step that may have effects always stays."""

import dataclasses
from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import NamedTuple

from refraction.checker import Flow, Use, find_issues
from refraction.differ.editor import repair_calls
from refraction.differ.revision import Revision
from refraction.gate.decision import Clearance, Fix
from refraction.gate.harm import effects
from refraction.gate.signals import Signal, share
from refraction.model.calls import RESULT_STEP
from refraction.model.edits import Change, EditKind, StepNumber
from refraction.model.issues import Issue
from refraction.model.questions import confirm_id
from refraction.model.references import is_label, show_reference
from refraction.optimizer.moves import Output
from refraction.optimizer.task import weigh
from refraction.planning import needless, retries
from refraction.planning.goals import steps_meeting
from refraction.planning.ordering import dependencies, may_have_effects

_NEARBY_CALLS = 8
_POOLED = "it is pooled from the tries at this call"


class _Drop(NamedTuple):
    signal: Signal
    reason: str
    question: str
    """The id that refuses it, and that confirms it if it is in doubt."""
    holder: int | None = None
    """The place of the step that waits for that answer. By default its readers do, or else every step."""
    cost: int = 0


def compress(revision: Revision) -> None:
    """Merge the repeats and pool the tries, and repair what is left."""
    if None in revision.rejected:
        return
    _merge_repeats(revision)
    context, flow = revision.context, revision.flow
    if context.answers:
        context = dataclasses.replace(context, answers={})
        flow = Flow(flow.steps, context)
    _repair(probe := Revision(context, revision.parsed), flow)
    tries = _read_tries(revision, probe)
    _pool_tries(revision, tries)
    _repair(revision, revision.flow)
    _hold_doubles(revision, tries)
    _merge_repeats(revision)


def shorten(revision: Revision, *, replan: bool) -> None:
    """Drop repeats, steps whose result the memory holds, and steps that serve no goal."""
    revision.issues += _idle_effects(revision)
    _merge_repeats(revision)
    _use_memory(revision)
    _drop_dead_ends(revision, replan=replan)


def _repair(revision: Revision, flow: Flow) -> None:
    repair_calls(revision, flow, find_issues(flow))


def _merge_repeats(revision: Revision) -> None:
    flow, numbers = revision.flow, revision.numbers
    if not needless.repeats(flow, ()):  # most plans have none, and what follows needs the checker and the gate
        return
    cleared = revision.cleared()
    busy = {*revision.rejected, *_asking(revision, cleared)}
    unsettled = _faulty(flow)
    unsettled |= {
        place for place, number in enumerate(numbers) if number in busy or _refusal(number) in revision.refused
    }
    same = needless.repeats(flow, unsettled | _pinned(revision, cleared))
    drops = {
        place: _Drop(Signal.SAME_RESULT, f"it repeats step {numbers[first]}", _refusal(numbers[place]))
        for place, first in same.items()
    }
    _drop(revision, drops, _redirected(revision, same))


def _read_tries(revision: Revision, probe: Revision) -> dict[int, retries.Try]:
    """Read each step as a try. `probe` is the sequence with each call repaired alone, and shows what names meant."""
    flow = revision.flow
    tools = dict(enumerate(flow.tools))
    renamed: dict[int | None, dict[str, str]] = {}
    cleared = probe.cleared()
    failed = {*probe.rejected, *_asking(probe, cleared), *(probe.numbers[place] for place in _faulty(probe.flow))}
    left_alone: set[int | None] = {*_pinned(revision, revision.cleared()), *revision.rejected}
    for edit in cleared.edits:
        if edit.kind == "rename_tool" and edit.step is not None and edit.grade != "unsure":
            tools[edit.step] = flow.catalog[edit.after]
        elif edit.kind == "rename_argument" and edit.grade != "unsure":
            renamed.setdefault(edit.step, {})[edit.before] = edit.after
        elif edit.kind == "add_argument":
            failed.add(edit.step)
        elif edit.kind == "set_arguments":
            left_alone.add(edit.step)
    return {
        index: retries.read_try(flow, index, tool, renamed.get(index, {}), failed=index in failed)
        for index, tool in tools.items()
        if tool and index not in left_alone and not flow.policy.for_tool(tool.name).withheld
    }


def _pool_tries(revision: Revision, tries: Mapping[int, retries.Try]) -> None:
    """Merge each group of tries into one call. No step has moved yet, so places and numbers are the same."""
    flow = revision.flow
    drops: dict[int, _Drop] = {}
    same: dict[int, int] = {}
    fixes = []
    for group in retries.groups(flow, tries):
        survivor, steps = group.survivor, [attempt.step for attempt in group.tries]
        question = confirm_id(("merge", survivor.step), tuple(steps))
        if question in revision.refused:
            continue
        pool = retries.pool(group, flow)
        revision.optimal &= pool.optimal
        doubts = list(dict.fromkeys((*group.doubts, *pool.doubts)))
        signal = Signal.MAY_STAND_IN if doubts else Signal.NEEDLESS
        reason = "; ".join((f"it is a failed try at the call of step {survivor.step}", *doubts))
        for rank, step in enumerate(step for step in steps if step != survivor.step):
            same[step] = survivor.step
            drops[step] = _Drop(signal, reason, question, survivor.step, 0 if rank else pool.cost)
        for name, passed in pool.arguments.items():
            own = survivor.arguments.get(name)
            if own is None or own.meaning != passed.meaning:
                kind: EditKind = "set_value" if own else "add_argument"
                path, before = (own.name if own else name,), own.value if own else None
                pooled = Change(kind, StepNumber(survivor.step), path, before, deepcopy(passed.value), reason=_POOLED)
                fixes.append(Fix([pooled], (signal,), question, holds=()))
    if fixes:
        revision.add(*fixes)
    _drop(revision, drops, _redirected(revision, same))


def _hold_doubles(revision: Revision, tries: Mapping[int, retries.Try]) -> None:
    """Ask before a repair makes a call with effects run beside its twin. Such tries are never merged."""
    acting = [one for one in tries.values() if effects(one.tool, revision.context.policy) != "read_only"]
    edited: dict[int, Change] = {change.step: change for change in revision.changes if change.kind != "parse"}
    faulty = {issue.step for issue in revision.issues if issue.severity == "error"}
    for place, attempt in enumerate(acting):
        near = acting[max(0, place - _NEARBY_CALLS) : place + _NEARBY_CALLS]
        twin = next((one for one in near if one is not attempt and retries.look_alike(one, attempt)), None)
        if twin is None:
            continue
        message = f"This looks like the call of step {twin.step}, but {twin.tool.name} is not declared read-only."
        revision.issues.append(Issue(code="may-have-effects", severity="warning", step=attempt.step, message=message))
        question = confirm_id(("double", attempt.step), twin.step)
        if question in revision.refused:
            revision.rejected.add(attempt.step)
        elif attempt.step in edited and attempt.step in faulty:
            prompt = f"Make this call as well as that of step {twin.step}?"
            revision.add(Fix([edited[attempt.step]], (Signal.MAY_ACT_TWICE,), question, prompt=prompt), changes=())


def _use_memory(revision: Revision) -> None:
    numbers = revision.numbers
    drops: dict[int, _Drop] = {}
    reads: dict[Use, Output] = {}
    for place, outputs, by_label in needless.remembered(revision.flow):
        if (question := _refusal(numbers[place])) not in revision.refused:
            reason = "the memory holds its result" if by_label else "the memory has the keys that are read from it"
            drops[place] = _Drop(Signal.NEEDLESS if by_label else Signal.MAY_STAND_IN, reason, question)
            reads |= outputs
    _drop(revision, drops, reads)


def _drop_dead_ends(revision: Revision, *, replan: bool) -> None:
    """Drop the steps that serve no goal. With no goal and no closing step, the unread steps count as goals."""
    context, flow, numbers = revision.context, revision.flow, revision.numbers
    kept = {place for place, number in enumerate(numbers) if _refusal(number) in revision.refused}
    if not context.goals and not any(step.name == RESULT_STEP for step in revision.written):
        written = Flow(revision.written, context)
        kept |= {place for place, number in enumerate(numbers) if number not in written.read}
    goals = [goal for goal in context.goals if goal.tool or not replan]
    dead, optimal = needless.dead_ends(flow, goals, kept)
    revision.optimal &= optimal
    drops = {place: _Drop(Signal.NEEDLESS, "it serves no goal", _refusal(numbers[place])) for place in dead}
    _drop(revision, drops, {})


def _idle_effects(revision: Revision) -> list[Issue]:
    """Warn of the steps that stay only because they may have effects."""
    context, flow = revision.context, revision.flow
    acting = [place for place in range(len(flow.steps)) if may_have_effects(flow, place)]
    if not (context.goals and acting):
        return []
    useful = {step for goal in context.goals for step in steps_meeting(goal, flow)}
    useful.update(needed for _, needed in dependencies(flow).edges)
    return [
        Issue(
            code="may-have-effects",
            severity="warning",
            step=revision.numbers[place],
            message=f"This call serves no goal, but stays, since {flow.steps[place].name} is not declared read-only.",
        )
        for place in acting
        if place not in useful
    ]


def _faulty(flow: Flow) -> set[int]:
    return {issue.step or 0 for issue in find_issues(flow, warnings=False) if issue.severity == "error"}


def _asking(revision: Revision, cleared: Clearance) -> set[int | None]:
    return {question.step for question in (*revision.asks, *cleared.confirms)}


def _refusal(number: int) -> str:
    return confirm_id(("drop", number), None)


def _pinned(revision: Revision, cleared: Clearance) -> set[int]:
    """Return the steps that must not be merged: their reading is in doubt, or their label is read before it is set."""
    flow = revision.flow
    misread = {confirm.step for confirm in cleared.confirms if cleared.edits[confirm.edit or 0].kind == "parse"}
    early = {use.reference.label for use in flow.readers.get(None, ())}
    return {place for place, number in enumerate(revision.numbers) if number in misread or flow.labels[place] in early}


def _redirected(revision: Revision, same: Mapping[int, int]) -> dict[Use, Output]:
    read = revision.flow.readers if same else {}
    return {use: Output(first, use.reference.keys) for place, first in same.items() for use in read.get(place, ())}


def _drop(revision: Revision, drops: Mapping[int, _Drop], reads: Mapping[Use, Output]) -> None:
    """Drop the steps at some places, and point their readers at what replaces them."""
    if not drops:
        return
    flow, numbers, policy = revision.flow, revision.numbers, revision.context.policy
    reads = {use: output for use, output in reads.items() if use.step not in drops}
    fresh = revision.fresh_labels()
    labels = {place: next(fresh) for place in _hidden(revision, drops, reads)}
    names = dict[object, str | None]((*enumerate(flow.labels), *labels.items()))
    references = {use: show_reference(names.get(source) or str(source), keys) for use, (source, keys) in reads.items()}
    rewired = revision.rewiring(labels, references, "the step that was read is dropped", drops)
    revision.add(Fix(rewired, (Signal.AS_WRITTEN,), ""))
    by_place = {(change.step, change.path): change for change in rewired}
    sources = flow.readers
    for place, (signal, reason, question, holder, cost) in drops.items():
        written, cost = flow.steps[place].model_dump(mode="json"), cost + weigh(policy.costs.drop, share(signal))
        uses = [(numbers[use.step], use.path) for use in sources.get(place, ()) if use in reads]
        changes = [Change("drop_call", numbers[place], (), written, None, cost, reason)]
        changes += filter(None, map(by_place.get, uses))
        # What now reads another source is part of the drop, and is judged by the harm that its own tool can do.
        signals = (signal, Signal.OTHER_SOURCE) if uses else (signal,)
        affects = list(dict.fromkeys(step for step, _ in uses))
        held: list[StepNumber | None] = [numbers[holder]] if holder is not None else [*affects] or [None]
        revision.drop(Fix(changes, signals, question, affects=affects, holds=held))
        revision.refusable.append(question)


def _hidden(revision: Revision, dropped: Collection[int], reads: Mapping[Use, Output]) -> list[int]:
    """Return the steps that need a new label, since a new reader could not name them by the one they have."""
    flow = revision.flow
    visible: dict[str | None, int] = {}
    hidden: set[int] = set()
    for place, uses in enumerate(flow.uses):
        for source in (reads[use].source for use in uses if use in reads):
            if isinstance(source, int) and not (
                is_label(label := flow.labels[source] or "") and visible.get(label) == source
            ):
                hidden.add(source)
        if place not in dropped:
            visible[flow.labels[place]] = place
    return sorted(hidden)
