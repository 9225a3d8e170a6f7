"""Which earlier result belongs where a plan has a stand-in, nothing at all, or a reference that cannot be right."""

from collections.abc import Iterator
from typing import NamedTuple

from refraction.catalog.media import keys_for, named_medium, output_medium, output_path
from refraction.catalog.shape import CONTAINERS
from refraction.checker import Flow, Use
from refraction.checker.plan_rules import Slot, StandIn, Wires, slot_at
from refraction.model.fixes import Signal, Signals
from refraction.model.references import split_label
from refraction.model.values import Path

_BY_KIND: dict[str, Signals] = {
    "named": (Signal.DESCRIBES_OUTPUT,),
    "described": (Signal.DESCRIBES_OUTPUT,),
    "vague": (),
    "doubtful": (Signal.MAY_BE_MEANT_SO,),
}


class Wire(NamedTuple):
    slot: Slot
    source: int
    keys: Path
    signals: Signals
    span: tuple[int, int] | None = None


def wirings(flow: Flow) -> list[Wire]:
    """Step by step, since a result that one step has taken is no longer waiting for a reader."""
    wires = Wires(flow)
    faults: list[tuple[Slot, StandIn | Use | None]] = []
    for one in wires.stand_ins() if flow.may_describe or wires.is_planners else ():
        faults.append((slot_at(flow, one.step, one.path), one))
    faults += ((slot, use) for use, slot in (wires.misfed() if wires.is_planners else ()))
    faults += _miscounted(flow, is_planners=wires.is_planners)
    faults += ((slot, None) for slot in (_missing(flow) if wires.is_planners else ()))
    found: list[Wire] = []
    taken: set[tuple[int, int]] = set()
    for slot, fault in sorted(faults, key=lambda fault: (fault[0].step, getattr(fault[1], "kind", "") != "named")):
        wire = _instead_of(fault, slot, wires) if isinstance(fault, Use) else _for_value(fault, slot, wires, taken)
        if wire:
            found.append(wire)
            wires.read.add(wire.source)
            taken.add((slot.step, wire.source))
    return found


def _missing(flow: Flow) -> Iterator[Slot]:
    """Only a medium shows that a result is what is missing. Any other argument is left to the search."""
    for step, tool in enumerate(flow.tools):
        given = flow.steps[step].arguments
        for name in tool.input.required if tool and given.keys() <= tool.input.properties.keys() else ():
            if tool and name not in given and named_medium(name, tool.input.at((name,))):
                yield slot_at(flow, step, (name,))


def _miscounted(flow: Flow, *, is_planners: bool) -> Iterator[tuple[Slot, Use]]:
    """References to the step itself, and a planner's numbers for a step that does not come before."""
    for uses, tool in zip(flow.uses, flow.tools, strict=True):
        for use in uses:
            if tool and use.source is None and use not in flow.placeholders:
                is_own = use.reference.label == flow.labels[use.step] and (is_planners or not use.reference.keys)
                if is_own or (is_planners and split_label(use.reference.label)[0] == "var" and _is_astray(use, flow)):
                    yield slot_at(flow, use.step, use.path), use


def _is_astray(use: Use, flow: Flow) -> bool:
    """A later step that reads nothing may really be meant, and is then moved up."""
    later = flow.definitions.get(use.reference.label)
    return not later or bool(flow.uses[later[0]])


def _wire(slot: Slot, source: int, signals: Signals, wires: Wires, keys: Path = ()) -> Wire:
    keys = keys or keys_for(wires.flow.tools[source], slot.name, slot.schema)
    return Wire(slot, source, keys, signals + (Signal.UNREAD,) * (source not in wires.read))


def _for_value(value: StandIn | None, slot: Slot, wires: Wires, taken: set[tuple[int, int]]) -> Wire | None:
    sources = value.sources if value else [one for one in wires.awaited(slot) if output_medium(wires.flow.tools[one])]
    if value and value.span:
        return Wire(slot, sources[0], (), _BY_KIND[value.kind], value.span)
    if not value or value.kind != "named":
        sources = [one for one in sources if (slot.step, one) not in taken]
        sources = [one for one in sources if one not in wires.read or wires.is_linked(one, slot.step)]
    if not sources:
        return None
    signals = _BY_KIND[value.kind if value else "vague"] + (Signal.CLOSE_RIVAL,) * (len(sources) > 1)
    # A link may only say what comes first. It says more where the result is of the very medium that is lacking.
    if wires.is_linked(sources[0], slot.step) and output_medium(wires.flow.tools[sources[0]]):
        signals += (Signal.PLAN_LINKS,)
    return _wire(slot, sources[0], signals, wires, value.keys if value else ())


def _instead_of(use: Use, slot: Slot, wires: Wires) -> Wire | None:
    flow, (label, keys, start, end) = wires.flow, use.reference
    written = (
        use.source
        if isinstance(use.source, int)
        else flow.definitions.get(label, [(split_label(label)[1] or 0) - 1])[-1]
    )
    named = flow.tools[written] if label in flow.definitions else None
    keys = () if keys in (output_path(named, ()), keys_for(named, slot.name, slot.schema)) else keys
    others = {other.source for other in flow.uses[use.step] if other is not use}
    earlier = wires.earlier(slot, keys) if use.whole else [*reversed(range(max(use.step - 10, 0), use.step))]
    sources = [one for one in earlier if one not in others and flow.shape(one).types_at(keys) is not None]
    sources = (
        [one for one in sources if wires.is_linked(one, use.step)]
        or [one for one in sources if one not in wires.read]
        or sources
    )
    if not sources:
        return None
    source = min(sources, key=lambda one: abs(one - written))
    is_awaited = source not in wires.read or wires.is_linked(source, use.step) or len(earlier) == 1
    signals: Signals = (Signal.OFF_BY_ONE,) if abs(source - written) == 1 and is_awaited else ()
    signals += (Signal.CLOSE_RIVAL,) * (len(sources) > 1)
    if use.source is not None and not (
        output_medium(named, use.reference.keys) and named_medium(slot.name, slot.schema)
    ):
        # A declared type that differs only warns, since a text may hold a number.
        if not signals or source in wires.read:
            return None
        is_scalar = (flow.shape(written).types_at(use.reference.keys) or CONTAINERS).isdisjoint(CONTAINERS)
        is_needed = sum(other.source == written for uses in flow.uses[written : use.step + 10] for other in uses) == 1
        signals += (Signal.MAY_BE_MEANT_SO,) * (is_scalar and slot.schema.types.isdisjoint(CONTAINERS) and is_needed)
    return _wire(slot, source, signals, wires, keys) if use.whole else Wire(slot, source, keys, signals, (start, end))
