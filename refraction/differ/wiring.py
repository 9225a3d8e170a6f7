"""Works out the data flow after a repair: what each reference reads, the order of the steps, and their labels."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import chain, count

from refraction.checker import Use
from refraction.model.lazy import cached_property
from refraction.model.references import is_label, label_stem, show_reference
from refraction.model.values import Json
from refraction.optimizer import moves
from refraction.optimizer.moves import Choice, Insertion, Output, Read, Source, Supply
from refraction.optimizer.workspace import Workspace

_Need = tuple[int | str, Choice | None]
"""A source that a step reads, and the choice that makes it do so. None is the model's own."""


class Wiring:
    """The data flow after a repair: what each reference reads, the order of the steps, and their labels."""

    def __init__(self, space: Workspace, choices: Sequence[Choice]) -> None:
        self.flow = flow = space.flow
        self.stand_ins = space.stand_ins
        self.reads: dict[Use, tuple[Output, list[Choice]]] = {}
        """The references that a choice has a say in."""
        self.tools: dict[int, Choice] = {}
        self.inserted: dict[int, tuple[Insertion, Choice]] = {}
        self.labels: dict[int, str | None] = dict(enumerate(flow.labels))
        self.relabelled: dict[int, Choice] = {}
        self.hoisted: dict[int, Choice] = {}
        self.stuck: set[int] = set()
        """The steps on a cycle, which no order can satisfy."""
        self.order: list[int] = []
        """The steps in their new order, if they are rewired."""
        self._fresh = count(1)
        self._numbers: dict[Insertion, int] = {}
        self._needs: dict[int, list[_Need]] = {}
        self._gone: set[str | Use | tuple[int, str]] = set()
        """The references that are asked for, and the arguments that are dropped."""
        if self._collect(choices):
            self._collect_uses()
            self._sort()
            self._label(choices)

    @cached_property
    def taken(self) -> set[str]:
        """The labels and the names of memory entries that are in use."""
        return {*filter(None, self.flow.labels), *self.flow.memory}

    def number(self, source: Source) -> int | str:
        """Return a source's step number, or its name if it is a memory entry."""
        return self._numbers[source] if isinstance(source, Insertion) else source

    def label(self, source: Source) -> str | None:
        number = self.number(source)
        return number if isinstance(number, str) else self.labels[number]

    def reference(self, output: Output) -> str:
        return show_reference(self.label(output.source) or "", output.keys)

    def depends(self, step: int, producer: int) -> bool:
        return any(source == producer for source, _ in self._needs.get(step, ()))

    def value(self, given: Output | moves.Constant) -> Json:
        return self.reference(given) if isinstance(given, Output) else deepcopy(given.value)

    def _collect(self, choices: Sequence[Choice]) -> bool:
        """Record what each choice reads, inserts or drops. Returns whether any step gets a new source."""
        is_rewired = False
        for choice in choices:
            move = choice.move
            if isinstance(move, Read):
                self.reads[move.use] = move.output, [*self.reads.get(move.use, (None, []))[1], choice]
                is_rewired |= move.output.source != move.use.source
            elif isinstance(move, moves.CallTool):
                self.tools[move.step] = choice
            elif isinstance(move, moves.Bind):
                if isinstance(move.source, Insertion):
                    self._insert(move.source, choice)
                for use in move.uses:
                    self.reads[use] = Output(move.source, use.reference.keys), [choice]
                is_rewired = True
            elif isinstance(move, Supply):
                if isinstance(move.value, Output):
                    self._need(move.step, move.value.source, choice)
                is_rewired = True
            elif isinstance(move, moves.Drop):
                self._gone.add((move.step, move.argument))
            elif isinstance(move, moves.Ask):
                self._gone.add(move.target)
            elif isinstance(move, moves.Insert):
                self._insert(move.insertion, choice)
        return is_rewired

    def _collect_uses(self) -> None:
        for use in chain(*self.flow.uses, *self.stand_ins.values()):
            if self._gone and (use in self._gone or (use.step, use.path[0]) in self._gone):
                self.reads.pop(use, None)
            elif use in self.reads:
                self._need(use.step, self.reads[use][0].source, self.reads[use][1][0])
            elif use.source is not None:
                self._need(use.step, use.source, None)

    def _insert(self, insertion: Insertion, choice: Choice) -> None:
        number = self._numbers[insertion] = len(self.labels)
        self.inserted[number], self.labels[number] = (insertion, choice), None
        for value in insertion.arguments.values():
            if isinstance(value, Output):
                self._need(number, value.source, choice)

    def _need(self, step: int, source: Source, choice: Choice | None) -> None:
        self._needs.setdefault(step, []).append((self.number(source), choice))

    def _sort(self) -> None:
        """Keep the written order, but put each producer just before the first step that needs it."""
        placed: dict[int, None] = {}
        for first in range(len(self.flow.steps)):
            trail: dict[int, Iterator[_Need]] = {} if first in placed else {first: iter(self._needs.get(first, ()))}
            while trail:
                step = next(reversed(trail))
                source, choice = next(trail[step], (None, None))
                if source is None:
                    placed[trail.popitem()[0]] = None
                elif source in trail:
                    self.stuck.add(step)
                elif isinstance(source, int) and source not in placed:
                    self.hoisted[source] = choice or self.hoisted[step]
                    trail[source] = iter(self._needs.get(source, ()))
        self.order = list(placed)

    def _label(self, choices: Sequence[Choice]) -> None:
        """Give a new label to each step that must be read and has none, or whose label a later step would hide."""
        for choice in choices:
            move = choice.move
            if isinstance(move, moves.Bind) and move.adopt and move.label not in self.taken:
                source = self.number(move.source)
                if isinstance(source, int) and source not in self.relabelled:
                    self._relabel(source, choice, move.label)
        for needs in self._needs.values():
            for source, cause in needs:
                if cause and isinstance(source, int) and not is_label(self.labels[source] or ""):
                    self._relabel(source, cause)
        carriers: dict[str | None, list[int]] = {}
        for step in self.order:
            for source, cause in self._needs.get(step, ()):
                hiding = carriers.get(self.label(source), [])
                while hiding and hiding[-1] != source and (isinstance(source, str) or source in hiding):
                    hider = hiding.pop()
                    self._relabel(hider, cause or self.hoisted.get(hider) or choices[0])
            carriers.setdefault(self.labels[step], []).append(step)

    def _relabel(self, step: int, cause: Choice, label: str | None = None) -> None:
        if label is None:
            stem = label_stem(self.flow.definitions)
            label = f"{stem}{step + 1}"
            while label in self.taken or label in self._mentioned:
                label = f"{stem}{next(self._fresh)}"
        self.taken.add(label)
        self.labels[step], self.relabelled[step] = label, cause

    @cached_property
    def _mentioned(self) -> set[str]:
        """The labels that references name. A new label must be none of them, or it would capture a dangling one."""
        return {use.reference.label for uses in self.flow.uses for use in uses}
