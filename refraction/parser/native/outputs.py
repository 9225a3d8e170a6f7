"""Matching the output calls to the places that the input's calls had."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from refraction.messages.provider import derived_id
from refraction.model.calls import Call, Step
from refraction.model.values import canonical
from refraction.parser.origin import Place
from refraction.parser.parsed import Parsed


class Output(NamedTuple):
    """A call to write, and the call of the input that it is written after: its own, or for an inserted one the next."""

    call: Step
    step: Step
    place: Place
    keeps_its_bytes: bool
    is_blocked: bool = False
    namespaces: Mapping[str, str] = {}

    @property
    def written_id(self) -> str | None:
        """The id that the call at its place has in the input."""
        return self.place.pack_id or self.step.id


def outputs_by_slot(parsed: Parsed, calls: Sequence[Call]) -> list[tuple[Place, list[Output]]]:
    """Each place that held calls, with what it holds now. The places are filled in the running order."""
    count = len(parsed.steps)
    places = [parsed.origin.place(number) for number in range(count)]
    kept = [call for call in calls if call.step < count or call.runnable]  # a blocked insertion was never made
    survivors = {call.step for call in kept}
    slots = [list(numbers) for _, numbers in groupby(range(count), key=lambda number: places[number].slot)]
    shared = {number for numbers in slots if len(numbers) > 1 for number in numbers}
    queue = _outputs(parsed, kept, places, shared)
    filled, namespaces = [], parsed.origin.namespaces
    for numbers in slots:
        batches = [queue.pop() for number in numbers if number in survivors]
        filled.append((places[numbers[0]], [one._replace(namespaces=namespaces) for batch in batches for one in batch]))
    return filled


def _outputs(parsed: Parsed, calls: list[Call], places: list[Place], shared: set[int]) -> list[list[Output]]:
    """For each of the input's calls, last first: the calls inserted before it, and itself."""
    batches: list[list[Output]] = []
    inserted: list[Call] = []
    for call in calls:
        if call.step >= len(places):
            inserted.append(call)
            continue
        step, place = parsed.steps[call.step], places[call.step]
        is_alone = call.step not in shared and place.pack_id is None
        if call.runnable:
            own = Output(call, step, place, is_alone and place.as_written and _is_same(call, step))
        else:
            own = Output(step, step, place, is_alone, is_blocked=True)
        batches.append([*(_beside(new, own) for new in inserted), own])
        inserted = []
    if batches:
        batches[-1] += [_beside(new, batches[-1][-1]) for new in inserted]
    return batches[::-1]


def _beside(call: Call, neighbour: Output) -> Output:
    call_id = call.id or (neighbour.step.id and derived_id(neighbour.step.id, f"_added{call.step}"))
    return Output(call.model_copy(update={"id": call_id}), neighbour.step, neighbour.place, keeps_its_bytes=False)


def _is_same(call: Step, step: Step) -> bool:
    if (call.name, call.label, call.arguments) != (step.name, step.label, step.arguments):
        return False
    return canonical(call.arguments) == canonical(step.arguments)  # to Python, 1 and True are equal
