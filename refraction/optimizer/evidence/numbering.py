"""What the numbers in labels say about a dangling one."""

from refraction.checker import Flow
from refraction.model.lazy import cached_property
from refraction.model.references import split_label

_REACH = 2
"""Labels whose numbers are at most this far apart belong to one run."""


class Numbering:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._labels = [split_label(label) if label else ("", None) for label in flow.labels]
        self._counts: dict[tuple[str, int | None], int] = {}
        entries = [*map(split_label, flow.memory)]
        for label in self._labels + entries:
            self._counts[label] = self._counts.get(label, 0) + 1
        self._offset = sum(number is not None for _, number in entries) if entries else 0

    def fits_slot(self, label: str, step: int) -> bool:
        """Whether a step stands where `label` belongs in the run, and its own label does not belong there."""
        stem, number = split_label(label)
        if number is None or self._in_run(step, (stem, number)):
            return False
        neighbours = [place for place in (step - 1, step + 1) if 0 <= place < len(self._labels)]
        numbered = [place for place in neighbours if self._in_run(place, (stem, number))]
        if not numbered:
            return number == self._offset + step + 1
        return any(self._labels[place] == (stem, number + place - step) for place in numbered)

    def is_gap(self, label: str) -> bool:
        """Whether the run skips this label, as it does when a step has been left out."""
        stem, number = split_label(label)
        if not number or (stem, number) in self._counts:
            return False
        return any((stem, number + ahead) in self._counts for ahead in range(1, _REACH + 1))

    def is_another(self, label: str, source: int | str) -> bool:
        """Whether `label` is a gap in the very run in which the source has a place of its own."""
        return self.is_gap(label) and self._in_run(source, split_label(label))

    def skips_before(self, step: int) -> bool:
        """Whether a step's number says that more steps came before it than there are."""
        stem, number = self._labels[step]
        fewer = number is not None and 0 < number - (self._offset + step + 1) <= _REACH
        return fewer and any((stem, earlier) not in self._counts for earlier in range(1, min(number or 0, 20)))

    def _in_run(self, source: int | str, dangling: tuple[str, int | None]) -> bool:
        """Whether a source's label has a place in a run: by its position, its neighbours, or a reader's word."""
        stem, number = split_label(source) if isinstance(source, str) else self._labels[source]
        if number is None:
            return False
        near = [(stem, other) for other in range(number - _REACH, number + _REACH + 1) if other != number]
        if dangling not in near and not any(other in self._counts for other in near):
            return False
        if isinstance(source, str) or number == self._offset + source + 1:
            return True
        if self._counts[stem, number] > 1:
            return False
        before, after = self._labels[source - 1 : source], self._labels[source + 1 : source + 2]
        if before == [(stem, number - 1)] or after == [(stem, number + 1)] or source in self._mentioned:
            return True
        # A step that uses the dangling label is not the one that should carry it.
        return any(split_label(use.reference.label) == dangling for use in self._flow.uses[source])

    @cached_property
    def _mentioned(self) -> set[int | str | None]:
        return {use.source for uses in self._flow.uses for use in uses}
