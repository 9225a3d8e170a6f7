"""What the numbers in labels say about a dangling one."""

from collections import Counter

from refraction.checker import Flow
from refraction.model.references import split_label


class Numbering:
    def __init__(self, flow: Flow) -> None:
        self._labels = [split_label(label) if label else ("", None) for label in flow.labels]
        self._counts = Counter([*self._labels, *map(split_label, flow.memory)])
        self._offset = sum(split_label(name)[1] is not None for name in flow.memory)

    def fits_slot(self, label: str, step: int) -> bool:
        """Whether a step stands where `label` belongs in the run, and its own label does not belong there."""
        stem, number = split_label(label)
        if number is None or self.in_run(label, step):
            return False
        before = self._labels[step - 1] if step else None
        after = self._labels[step + 1] if step + 1 < len(self._labels) else None
        if before == (stem, number - 1) or after == (stem, number + 1):
            return True
        neighbours = any(
            other and other[0] == stem and self.in_run(label, place)
            for place, other in ((step - 1, before), (step + 1, after))
        )
        return not neighbours and number == self._offset + step + 1

    def in_run(self, label: str, source: int | str) -> bool:
        """Whether a source's own label is one of a numbered run, to which `label` would belong as well."""
        stem, number = split_label(source) if isinstance(source, str) else self._labels[source]
        wanted_stem, wanted = split_label(label)
        if number is None or stem != wanted_stem:
            return False
        if isinstance(source, int) and self._counts[stem, number] > 1:
            return number == self._offset + source + 1
        near = [other for other in range(number - 2, number + 3) if other != number]
        return wanted in near or any((stem, other) in self._counts for other in near)

    def is_gap(self, label: str) -> bool:
        """Whether the run skips just this label, as it does when a step has been left out."""
        stem, number = split_label(label)
        if not number or (stem, number) in self._counts:
            return False
        return (stem, number + 1) in self._counts or (stem, number + 2) in self._counts
