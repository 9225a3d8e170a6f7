"""Feeds each step the earlier result that the plan itself shows it to want."""

from refraction.checker import Flow
from refraction.checker.stand_ins import is_plan
from refraction.differ.revision import Revision
from refraction.gate.decision import Fix
from refraction.gate.signals import reason_of, share
from refraction.model.edits import Change
from refraction.model.questions import confirm_id
from refraction.model.references import is_label, show_reference
from refraction.model.values import Path, get_at, show_path
from refraction.optimizer.task import weigh
from refraction.planning.rewiring import Wire, wirings


def connect(revision: Revision, flow: Flow) -> bool:
    """It comes first, so places and numbers are the same. Returns whether anything changed."""
    wires = [*wirings(flow)] if is_plan(flow) else []
    if not wires:
        return False
    skipped, fresh = revision.unreadable, revision.fresh_labels()
    fixes: dict[tuple[int, Path], Fix] = {}
    labelled: dict[int, Change] = {}
    for wire in wires:
        step, path, source = wire.slot.step, wire.slot.path, wire.source
        question, label = confirm_id(("source", step, path), (source, wire.keys)), flow.labels[source] or ""
        is_hidden = any(source < other < step for other in flow.definitions.get(label, ()))
        if step in skipped or question in revision.refused or (step, path) in fixes or is_hidden:
            continue
        if not is_label(label) and source not in labelled:
            written = flow.steps[source].label
            labelled[source] = Change("set_label", source, (), written, next(fresh), reason="a later step reads it")
        naming = [labelled[source]] if source in labelled else []
        change = _change(wire, naming[0].after if naming else label, flow)
        fixes[step, path] = Fix([change, *naming], wire.signals, question, affects=[step], holds=[step])
        revision.refusable.append(question)
    if fixes:
        revision.add(*fixes.values(), changes=[*labelled.values(), *(fix.edits[0] for fix in fixes.values())])
    return bool(fixes)


def _change(wire: Wire, label: str, flow: Flow) -> Change:
    (step, path, *_), source, keys, signals, span = wire
    given, after = flow.steps[step].arguments, show_reference(label, keys)
    why = reason_of(signals) or "it is the nearest result that fits"
    reason = f"{show_path(keys) or 'the result'} of step {source} ({flow.steps[source].name}): {why}"
    cost = weigh(flow.policy.costs.source, share(*signals))
    if path[0] not in given:
        return Change("add_argument", step, path, None, after, cost, reason)
    before = get_at(given, path)
    after = before[: span[0]] + after + before[span[1] :] if span else after
    return Change("set_reference", step, path, before, after, cost, reason)
