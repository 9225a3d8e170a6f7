"""Whether a plan counts its steps from 0 or from 1."""

from collections.abc import Sequence
from typing import NamedTuple

from refraction.catalog.media import output_suits
from refraction.gate.signals import Signal
from refraction.parser.plans.sightings import Sighting
from refraction.parser.plans.targets import Steps

_FROM_ZERO = frozenset({"node", "generated", "prev", "index"})


class Count(NamedTuple):
    first: int
    usual: int
    """What this notation's planner counts from, as far as is known."""
    signal: Signal | None = None


def count_of(group: Sequence[Sighting], steps: Steps) -> Count:
    """For references of one shape. A count holds if each of them then reads an earlier step that can feed it."""
    usual = _usual(group[0])
    possible = [first for first in (0, 1) if all(0 <= _place(one, first) < one.reader for one in group)]
    fitting = [first for first in possible if all(_feeds(one, first, steps) for one in group)]
    linked = [first for first in fitting if all(_is_linked(one, first, steps) for one in group)]
    if steps.entries[0].has_idle_siblings:
        first = (linked or fitting or possible or [0])[0]
        return Count(first, first, Signal.TWO_READINGS)
    if usual in fitting:
        return Count(usual, usual)
    if len(best := linked or fitting) == 1:
        return Count(best[0], best[0] if usual is None else usual, None if usual is None else Signal.COUNTED_OTHERWISE)
    if usual is not None:
        return Count(usual, usual)
    first = int(1 in (best or possible) or not any(int(one.pointer.name) == 0 for one in group))
    return Count(first, first, Signal.TWO_READINGS if len(possible) > 1 else None)


def _usual(one: Sighting) -> int | None:
    pointer = one.pointer
    if one.form == "json":
        return None
    if pointer.head.endswith("[") or not _FROM_ZERO.isdisjoint(pointer.lead):
        return 0
    return 1 if pointer.lead[-1:] == ("step",) and not pointer.head.endswith((".", "/")) else None


def _place(one: Sighting, first: int) -> int:
    return int(one.pointer.name) - first


def _feeds(one: Sighting, first: int, steps: Steps) -> bool:
    step, reader = _place(one, first), steps.tools[one.reader]
    source, keys = steps.tools[step], steps.unwrapped(step, one.pointer.keys or ())
    if keys and source and source.shape.fields:
        return steps.has_keys(step, keys) or len(source.shape.fields) == 1
    if not reader or one.span or len(one.path) > 1:
        return True
    parameters = reader.input.properties
    names = [one.path[0]] if one.path[0] in parameters else [*parameters]
    return any(output_suits(source, (), str(name), parameters[str(name)]) for name in names)


def _is_linked(one: Sighting, first: int, steps: Steps) -> bool:
    return steps.entries[_place(one, first)] in steps.entries[one.reader].waits_for
