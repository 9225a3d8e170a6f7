"""Feeds each step the earlier result that the plan itself shows it to want."""

from refraction.api.stages.revision import Revision
from refraction.checker import Flow
from refraction.checker.plan_rules import is_plan
from refraction.gate.table import reason_of, share
from refraction.model.edits import Change
from refraction.model.fixes import Fix
from refraction.model.questions import confirm_id
from refraction.model.references import is_label, show_reference
from refraction.model.values import get_at, show_path
from refraction.optimizer.planning.rewiring import wirings
from refraction.optimizer.workspace import weigh


def connect(revision: Revision, flow: Flow) -> bool:
    """It comes first, so places and numbers are the same. Returns whether anything changed."""
    skipped, fixes = revision.request.unreadable_steps(), []
    labelled: dict[int, Change] = {}
    done = set()
    fresh = revision.fresh_labels()
    for slot, source, keys, signals, span in wirings(flow) if is_plan(flow) else ():
        question = confirm_id(("source", slot.step, slot.path), (source, keys))
        if slot.step in skipped or question in revision.refused or (slot.step, slot.path) in done:
            continue
        done.add((slot.step, slot.path))
        label, given = flow.labels[source] or "", flow.steps[slot.step].arguments
        if not is_label(label) and source not in labelled:
            labelled[source] = Change(
                "set_label", source, (), flow.steps[source].label, next(fresh), reason="it is read"
            )
        elif any(source < other < slot.step for other in flow.definitions.get(label, ())):
            continue
        after = show_reference(labelled[source].after if source in labelled else label, keys)
        before = get_at(given, slot.path) if slot.path[0] in given else None
        after = before[: span[0]] + after + before[span[1] :] if span and before else after
        why = reason_of(signals) or "nothing else could give it"
        reason = f"{show_path(keys) or 'the result'} of step {source} ({flow.steps[source].name}): {why}"
        cost = weigh(flow.policy.costs.source, share(*signals))
        change = Change(
            "add_argument" if before is None else "set_reference", slot.step, slot.path, before, after, cost, reason
        )
        edits = [change, labelled[source]] if source in labelled else [change]
        fixes.append(Fix(edits, signals, question, affects=[slot.step], holds=[slot.step]))
        revision.refusable.append(question)
    if fixes:
        revision.add(*fixes, changes=[*labelled.values(), *(fix.edits[0] for fix in fixes)])
    return bool(fixes)
