"""The names that a plan's steps go by, and the label that each gets."""

from collections.abc import Sequence
from itertools import count, pairwise

from refraction.model.references import bare, is_label
from refraction.parser.drafts import Draft
from refraction.parser.plans.notation import Entry


def named_entry(draft: Draft) -> Entry:
    """The draft's entry, with its id and its label among the names."""
    entry = draft.entry = draft.entry or Entry()
    for name in filter(None, (None if draft.place.host else draft.id, draft.label and bare(draft.label))):
        if name.isdecimal() and len(name) < 10:
            entry.number = int(name)
        elif name not in entry.names:
            entry.names.insert(0, name)
    return entry


def nested_labels(drafts: list[Draft]) -> list[str]:
    """A nested call that became a step is written back like the line that held it."""
    labels = []
    for inner, outer in reversed([*pairwise(drafts)]):
        if inner.place == outer.place and inner.entry and outer.entry and outer.entry.line and inner.label:
            inner.entry.line = outer.entry.line._replace(is_positional=False)
            labels.append(inner.label)
    for draft in drafts if labels else ():  # the lines after it get other numbers
        if draft.entry:
            draft.entry.is_sound = False
    return labels


def labels_of(entries: Sequence[Entry]) -> list[str]:
    """A step's own name if a reference can hold it, and else `var` with its place."""
    own = [next(filter(is_label, entry.names), None) for entry in entries]
    taken = set(own)
    spare = (f"var{number}" for number in count(len(entries) + 1) if f"var{number}" not in taken)
    return [name or (next(spare) if f"var{n}" in taken else f"var{n}") for n, name in enumerate(own, 1)]
