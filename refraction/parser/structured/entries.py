"""Entries in a list of calls that are parts or copies of one call, as a badly joined stream leaves them."""

from collections.abc import Sequence
from itertools import pairwise

from refraction.catalog.catalog import Catalog
from refraction.gate.signals import Signal
from refraction.model.calls import Step
from refraction.model.values import canonical, grouped
from refraction.parser.drafts import Draft
from refraction.parser.faults import Note, ambiguous


def block_split_calls(drafts: list[Draft]) -> None:
    for first, second in pairwise(drafts):
        is_nameless = not second.name and second.place.form is not None and second.place.pack_id is None
        if is_nameless and first.place.form and (not first.arguments or not second.id or second.id == first.id):
            first.block(ambiguous("the next entry names no tool, and may hold the rest of this call's arguments"))
    for part, other in fragments(drafts).items():
        drafts[part].block(ambiguous(f"it has the id of call {other + 1}, and may be only a part of that call"))


def fragments(calls: Sequence[Step | Draft]) -> dict[int, int]:
    """The entries that have another's id and name and only some of its arguments, or the rest, each with that one."""
    found: dict[int, int] = {}
    for numbers in grouped(((call.id, call.name), number) for number, call in enumerate(calls) if call.id).values():
        whole = max(numbers, key=lambda number: len(calls[number].arguments))
        entries = calls[whole].arguments.items()
        found |= {number: whole for number in numbers if calls[number].arguments.items() < entries}
        keys = calls[whole].arguments.keys()
        for number in numbers:
            if calls[number].arguments and keys.isdisjoint(calls[number].arguments):
                found |= {number: whole, whole: number}
    return found


def repeated_writes(steps: Sequence[Step], catalog: Catalog) -> list[tuple[int, Note]]:
    """A note for each exact repeat of a call whose tool declares that a repeat acts again."""
    once = (
        number for number, step in enumerate(steps) if (tool := catalog.get(step.name)) and tool.idempotent is False
    )
    copies = grouped(((steps[number].name, canonical(steps[number].arguments)), number) for number in once)
    reason = "it is call {} again, and its tool is not idempotent"
    return [
        (number, Note(Signal.MAY_NOT_BE_MEANT, reason.format(first + 1)))
        for first, *repeats in copies.values()
        for number in repeats
    ]
