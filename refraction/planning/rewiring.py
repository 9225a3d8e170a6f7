"""Which earlier result belongs where a plan has a stand-in, nothing at all, or a reference that cannot be right."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog.media import keys_for, output_media_type, output_path
from refraction.catalog.shape import CONTAINERS
from refraction.checker import Flow, Use
from refraction.checker.stand_ins import NEARBY, Clue, Meaning, Slot, Wires, stand_ins
from refraction.gate.signals import Signal, Signals
from refraction.model.references import split_label
from refraction.model.values import Path

_BY_CLUE: dict[Clue, Signals] = {
    Clue.NAMED: (Signal.DESCRIBES_OUTPUT,),
    Clue.DESCRIBED: (Signal.DESCRIBES_OUTPUT,),
    Clue.EMPTY: (),
    Clue.DOUBTFUL: (Signal.MAY_BE_MEANT_SO,),
}


class Wire(NamedTuple):
    slot: Slot
    source: int
    keys: Path
    signals: Signals
    span: tuple[int, int] | None = None


def wirings(flow: Flow) -> Iterator[Wire]:
    """Step by step, since a result that one step has taken is no longer waiting for a reader."""
    wires = Wires(flow)
    faults: list[tuple[Slot, Meaning | Use]] = [*_miscounted(wires)]
    if flow.may_describe or wires.is_planners:
        faults += ((slot, meaning) for slot, _, meaning in stand_ins(wires))
    if wires.is_planners:
        faults += [*((slot, use) for use, slot in wires.misfed()), *_missing(wires)]
    for slot, fault in sorted(faults, key=lambda fault: (fault[0].step, not _is_named(fault[1]))):
        if wire := _instead_of(fault, slot, wires) if isinstance(fault, Use) else _for_value(fault, slot, wires):
            yield wire._replace(signals=wire.signals + (Signal.UNREAD,) * (wire.source not in wires.read))
            wires.read.add(wire.source)
            wires.sources[slot.step].add(wire.source)


def _is_named(fault: Meaning | Use) -> bool:
    return isinstance(fault, Meaning) and fault.clue is Clue.NAMED


def _missing(wires: Wires) -> Iterator[tuple[Slot, Meaning]]:
    """Only a medium shows that a result is what is missing. Any other argument is left to the search."""
    for step, call in enumerate(wires.flow.steps):
        signature = wires.signature(step)
        for name in signature.required if call.arguments.keys() <= signature.properties.keys() else ():
            if name not in call.arguments and (slot := wires.slot(step, (name,))).medium:
                sources = [source for source in wires.awaited(slot) if output_media_type(wires.flow.tools[source])]
                yield slot, Meaning(Clue.EMPTY, sources)


def _miscounted(wires: Wires) -> Iterator[tuple[Slot, Use]]:
    """References to the step itself, and a planner's numbers for a step that does not come before."""
    flow = wires.flow
    for use in (use for uses in flow.uses for use in uses if use.source is None and use not in flow.placeholders):
        label, keys, *_ = use.reference
        is_own = label == flow.labels[use.step] and (wires.is_planners or not keys)
        # A later step that reads nothing may really be meant, and the search then moves it up.
        is_astray = wires.is_planners and all(flow.uses[later] for later in flow.definitions.get(label, ())[:1])
        if flow.tools[use.step] and (is_own or (is_astray and split_label(label)[0] == "var")):
            yield wires.slot(use.step, use.path), use


def _for_value(meaning: Meaning, slot: Slot, wires: Wires) -> Wire | None:
    clue, sources, keys, span = meaning
    if clue is not Clue.NAMED and not span:  # an earlier repair may have taken some
        free = [one for one in sources if one not in wires.sources[slot.step]]
        sources = [one for one in free if one not in wires.read or wires.is_linked(one, slot.step)] or free
    if not sources:
        return None
    tool, signals = wires.flow.tools[sources[0]], _BY_CLUE[clue] + (Signal.CLOSE_RIVAL,) * (len(sources) > 1)
    # A link may only say what comes first. It says more where the result is of the very medium that is lacking.
    if wires.is_linked(sources[0], slot.step) and output_media_type(tool):
        signals += (Signal.PLAN_LINKS,)
    return Wire(slot, sources[0], keys or (() if span else keys_for(tool, slot.name, slot.schema)), signals, span)


def _instead_of(use: Use, slot: Slot, wires: Wires) -> Wire | None:
    flow, (label, keys, start, end) = wires.flow, use.reference
    places = flow.definitions.get(label, [(split_label(label)[1] or 0) - 1])
    written = use.source if isinstance(use.source, int) else places[-1]
    named = flow.tools[written] if label in flow.definitions else None
    if keys in (output_path(named, ()), keys_for(named, slot.name, slot.schema)):
        keys = ()  # the reference means whatever its step gives
    earlier = wires.earlier(slot, keys) if use.whole else [*reversed(range(max(use.step - NEARBY, 0), use.step))]
    free = [one for one in earlier if one not in wires.sources[use.step] and flow.shape(one).types_at(keys) is not None]
    awaited = [one for one in free if wires.is_linked(one, use.step)] or [one for one in free if one not in wires.read]
    if not (sources := awaited or free):
        return None
    source = min(sources, key=lambda one: abs(one - written))
    is_off_by_one = abs(source - written) == 1 and bool(awaited or len(earlier) == 1)
    signals = (Signal.OFF_BY_ONE,) * is_off_by_one + (Signal.CLOSE_RIVAL,) * (len(sources) > 1)
    if use.source is not None and not (slot.medium and output_media_type(named, use.reference.keys)):
        if not is_off_by_one or source in wires.read:
            return None  # a declared type that differs is only a warning
        signals += (Signal.MAY_BE_MEANT_SO,) * _may_be_converted(use, written, slot, wires)
    if use.whole:
        return Wire(slot, source, keys or keys_for(flow.tools[source], slot.name, slot.schema), signals)
    return Wire(slot, source, keys, signals, (start, end))


def _may_be_converted(use: Use, source: int, slot: Slot, wires: Wires) -> bool:
    """A text may hold a number, and a step that nothing else reads was made for something."""
    given = wires.flow.shape(source).types_at(use.reference.keys) or CONTAINERS
    others = (sources for step, sources in enumerate(wires.sources) if step != use.step)
    return CONTAINERS.isdisjoint(given | slot.schema.types) and not any(source in sources for sources in others)
