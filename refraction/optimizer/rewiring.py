"""The earlier results that a plan's own structure points to.

A model may write a stand-in such as `<output of step 1>`, count its steps wrongly, or link two steps and pass nothing
between them. The evidence here is the plan's links, the media types, and which results no step reads yet.
"""

from collections.abc import Iterator

from refraction.catalog.media import keys_for, output_media_type, output_path
from refraction.catalog.shape import CONTAINERS
from refraction.checker import Flow, Use
from refraction.checker.stand_ins import NEARBY, Clue, Connections, Slot, StandIn, stand_ins
from refraction.gate.signals import Signal, Signals, only_rank, reason_of, share
from refraction.model.references import Reference, split_label
from refraction.model.values import Path, show_path
from refraction.optimizer.moves import Offer, Output, Rewirings
from refraction.optimizer.task import weigh

_BY_CLUE: dict[Clue, Signals] = {
    Clue.NAMED: (Signal.DESCRIBES_OUTPUT,),
    Clue.DESCRIBED: (Signal.DESCRIBES_OUTPUT,),
    Clue.EMPTY: (),
    Clue.DOUBTFUL: (Signal.MAY_BE_MEANT_SO,),
    Clue.REPEATED: (Signal.MAY_BE_MEANT_SO,),
}


def rewirings(flow: Flow) -> Rewirings:
    """Find each value that the plan shows to be misconnected, with the results that could replace it.

    A stand-in is returned as a reference that has no label and no source.
    """
    plan = Connections(flow)
    faults: list[tuple[Slot, Use | tuple[int, str], StandIn | Use]] = []
    faults += ((slot, use, use) for use, slot in _miscounted(plan))
    for slot, text, stand_in in stand_ins(plan) if flow.may_describe or plan.is_planners else ():
        start, end = stand_in.span or (0, len(text))
        faults.append(
            (slot, Use(slot.step, slot.path, Reference("", (), start, end), not stand_in.span, None), stand_in)
        )
    if plan.is_planners:
        faults += ((slot, use, use) for use, slot in plan.misfed())
        faults += ((slot, (slot.step, slot.name), stand_in) for slot, stand_in in _missing(plan))
    found: Rewirings = {}
    for slot, target, fault in sorted(faults, key=lambda entry: (entry[0].step, not _is_named(entry[2]))):
        offers = _for_reference(fault, slot, plan) if isinstance(fault, Use) else _for_stand_in(fault, slot, plan)
        if offers:
            found[target] = offers
        # A source that is the only candidate is no longer waiting for a reader. The task shares out the others.
        if len(offers) == 1 and isinstance(source := offers[0].output.source, int):
            plan.read.add(source)
            if not offers[0].claims:
                plan.sources[slot.step].add(source)
    return found


def _is_named(fault: StandIn | Use) -> bool:
    return isinstance(fault, StandIn) and fault.clue is Clue.NAMED


def _missing(plan: Connections) -> Iterator[tuple[Slot, StandIn]]:
    """Find the missing arguments of a media type. Only that type shows that a result is what is missing."""
    for step, call in enumerate(plan.flow.steps):
        signature = plan.signature(step)
        for name in signature.required if call.arguments.keys() <= signature.properties.keys() else ():
            if name not in call.arguments and (slot := plan.slot(step, (name,))).media_type:
                sources = [source for source in plan.awaited(slot) if output_media_type(plan.flow.tools[source])]
                yield slot, StandIn(Clue.EMPTY, sources)


def _miscounted(plan: Connections) -> Iterator[tuple[Use, Slot]]:
    """Find the references to their own step, and a planner's numbers for a step that does not come before."""
    flow = plan.flow
    for use in (use for use in flow.readers.get(None, ()) if use not in flow.placeholders):
        label, keys, *_ = use.reference
        is_own = label == flow.labels[use.step] and (plan.is_planners or not keys)
        # A later step that reads nothing may really be meant, and is then moved up.
        is_astray = plan.is_planners and all(flow.uses[later] for later in flow.definitions.get(label, ())[:1])
        if flow.tools[use.step] and (is_own or (is_astray and split_label(label)[0] == "var")):
            yield use, plan.slot(use.step, use.path)


def _for_stand_in(stand_in: StandIn, slot: Slot, plan: Connections) -> list[Offer]:
    clue, sources, keys, span = stand_in
    is_shared = clue is Clue.NAMED or span is not None
    if not is_shared:
        free = [one for one in sources if one not in plan.sources[slot.step]]
        sources = [one for one in free if one not in plan.read or plan.is_linked(one, slot.step)] or free
    candidates = []
    for source in sources:
        tool, signals = plan.flow.tools[source], _BY_CLUE[clue]
        # A link may only say what comes first. It says more where the result has the media type that is lacking.
        if plan.is_linked(source, slot.step) and output_media_type(tool):
            signals += (Signal.PLAN_LINKS,)
        candidates.append((source, keys or (() if span else keys_for(tool, slot.name, slot.schema)), signals))
    return _offers(candidates, slot, plan, is_shared=is_shared)


def _for_reference(use: Use, slot: Slot, plan: Connections) -> list[Offer]:
    """Offer the results that fit where the named one does not, the closest to the written number first."""
    flow, (label, keys, *_) = plan.flow, use.reference
    places = flow.definitions.get(label, [(split_label(label)[1] or 0) - 1])
    written = use.source if isinstance(use.source, int) else places[-1]
    named = flow.tools[written] if label in flow.definitions else None
    if keys in (output_path(named, ()), keys_for(named, slot.name, slot.schema)):
        keys = ()  # the reference means whatever its step gives
    earlier = plan.earlier(slot, keys) if use.whole else [*reversed(range(max(use.step - NEARBY, 0), use.step))]
    free = [one for one in earlier if one not in plan.sources[use.step] and flow.shape(one).types_at(keys) is not None]
    awaited = [one for one in free if plan.is_linked(one, use.step)] or [one for one in free if one not in plan.read]
    # A declared type that differs is only a warning, unless it is a media type.
    may_be_right = use.source is not None and not (slot.media_type and output_media_type(named, use.reference.keys))
    doubts = (Signal.MAY_BE_MEANT_SO,) * (may_be_right and _may_be_converted(use, written, slot, plan))
    candidates: list[tuple[int, Path, Signals]] = []
    for source in sorted(awaited or free, key=lambda one: abs(one - written)):
        is_off_by_one = abs(source - written) == 1 and bool(awaited or len(earlier) == 1)
        if may_be_right and not candidates and (not is_off_by_one or source in plan.read):
            break
        read = keys or (keys_for(flow.tools[source], slot.name, slot.schema) if use.whole else ())
        candidates.append((source, read, (Signal.OFF_BY_ONE,) * is_off_by_one + doubts))
    return _offers(candidates, slot, plan, is_shared=not use.whole)


def _may_be_converted(use: Use, source: int, slot: Slot, plan: Connections) -> bool:
    """Whether the reference may be right after all: a text may hold a number, and nothing else reads that step."""
    given = plan.flow.shape(source).types_at(use.reference.keys) or CONTAINERS
    is_read_elsewhere = any(other.step != use.step for other in plan.flow.readers.get(source, ()))
    return CONTAINERS.isdisjoint(given | slot.schema.types) and not is_read_elsewhere


def _offers(
    candidates: list[tuple[int, Path, Signals]], slot: Slot, plan: Connections, *, is_shared: bool
) -> list[Offer]:
    """Price the candidates alike, so that one runs unconfirmed only if the rest of the plan needs the others."""
    flow, offers = plan.flow, list[Offer]()
    for source, keys, signals in candidates:
        signals += (Signal.UNREAD,) * (source not in plan.read) + (Signal.NEAREST_FIT,) * only_rank(signals)
        cost = offers[0].cost if offers else weigh(flow.policy.costs.source, share(*signals))
        reason = f"{show_path(keys) or 'the result'} of step {source} ({flow.steps[source].name}): {reason_of(signals)}"
        claims = () if is_shared else (("reads", slot.step, source),)
        takes = not is_shared and not plan.is_linked(source, slot.step)
        offers.append(Offer(Output(source, keys), signals, cost, reason, claims=claims, wants_unread=takes))
    return offers
