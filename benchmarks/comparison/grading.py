"""Whether each single edit of a repair was right."""

from collections.abc import Iterator
from typing import Any

from comparison.scoring import RESTORED
from refraction import Edit, Step
from refraction.model.values import canonical
from refraction.offline.injection import Case, Trial
from refraction.offline.metrics import StepReference, link_calls, references_in, write_references


def marked_edits(trial: Trial) -> Iterator[tuple[Edit, bool]]:
    """An edit is right if what it touched ends up as intended. One that only places an ask claims nothing."""
    asks = {question.id for question in trial.result.questions if question.kind == "ask"}
    marker = None if trial.outcome in RESTORED else _Marker(trial, asks)
    for edit in trial.result.edits:
        if not (isinstance(edit.after, str) and any(f"${name}$" in edit.after for name in asks)):
            yield edit, marker is None or marker.is_right(edit)


class _Marker:
    def __init__(self, trial: Trial, asks: set[str]) -> None:
        case, calls = trial.case, trial.result.calls
        self.case, self.edits, self.asks = case, trial.result.edits, asks
        self.truth = link_calls(case.truth, case.memory)
        self.intended = dict(enumerate(_origins(case)))
        """The truth's step for each step of the result that has one."""
        lost = {case.truth[step].name: step for step in case.lost_steps}
        self.intended |= {
            call.step: lost.pop(call.name) for call in calls if call.step >= len(case.broken) and call.name in lost
        }
        self.written = {call.step: call.arguments for call in calls}
        self.places = [self.intended.get(call.step) for call in calls]
        self.output = dict(zip((call.step for call in calls), link_calls(calls, [*case.memory, *asks]), strict=True))

    def is_right(self, edit: Edit) -> bool:
        step = edit.step
        if edit.kind == "parse" or step is None:
            return True
        if step not in self.intended or step not in self.output:
            return False
        truth = self.truth[self.intended[step]]
        match edit.kind:
            case "rename_tool":
                return bool(edit.after == truth.name)
            case "insert_call":
                return True
            case "set_label" | "move_call":
                return self._is_read_rightly(step)
            case "set_arguments":
                return "arguments-wrapped" in self.case.faults and [edit.after] == [*edit.before.values()]
            case "drop_argument":
                kept = {name for name, value in self.output[step].arguments.items() if not self._is_asked(value)}
                given = {name for name in truth.arguments if (self.intended[step], name) not in self.case.lost}
                return edit.path[0] not in given and given <= kept
            case "rename_argument" if len(edit.path) == 1:
                return edit.after in truth.arguments and self._is_its_parameter(step, edit.after)
            case _:
                return self._fits(step, str(edit.path[0]))

    def _is_its_parameter(self, step: int, name: str) -> bool:
        """If another edit changed the value, or the step that it reads, that edit answers for it."""
        rewritten = any(other.step == step and other.path[:1] == (name,) for other in self.edits)
        meant = self.case.truth[self.intended[step]].arguments[name]
        return rewritten or self.written[step].get(name) == meant or self._fits(step, name)

    def _is_read_rightly(self, step: int) -> bool:
        """Whether its readers were meant to read it. Those that were pointed at it count only if no others do."""
        place = [*self.output].index(step)
        readers = {
            (reader, name)
            for reader, call in self.output.items()
            for name, value in call.arguments.items()
            if any(found.source == place for found in references_in(value))
        }
        edited = {(edit.step, *edit.path[:1]) for edit in self.edits if edit.kind in ("add_argument", "set_reference")}
        return all(
            reader in self.intended and self.intended[step] in self._meant_sources(reader, name)
            for reader, name in readers - edited or readers
        )

    def _meant_sources(self, step: int, name: str) -> set[int | str]:
        arguments = self.truth[self.intended[step]].arguments
        return {found.source for found in references_in(arguments.get(name, arguments))}

    def _is_asked(self, value: Any) -> bool:
        return any(found.source in self.asks for found in references_in(value))

    def _fits(self, step: int, name: str) -> bool:
        found, wanted = self.output[step].arguments, self.truth[self.intended[step]].arguments
        if name not in found or name not in wanted:
            return False
        return _text(found[name], self.places) == _text(wanted[name], [*range(len(self.truth))])


def _text(value: Any, places: list[int | None]) -> str:
    def show(found: StepReference) -> str:
        source = places[found.source] if isinstance(found.source, int) else found.source
        return repr((source, [key for key in found.keys if key != 0]))  # a key may leave out the first index

    return canonical(write_references(value, show))


def _origins(case: Case) -> list[int]:
    """The truth's step behind each broken one. The injector removes steps, and moves at most one."""
    kept = [step for step in range(len(case.truth)) if step not in case.lost_steps]
    orders = [kept]
    if "reference-forward" in case.faults:
        orders += [
            [*kept[:old], *kept[old + 1 : new + 1], kept[old], *kept[new + 1 :]]
            for new in range(len(kept))
            for old in range(new)
        ]
    return max(orders, key=lambda order: sum(map(_likeness, case.broken, (case.truth[step] for step in order))))


def _likeness(one: Step, other: Step) -> int:
    shared = sum(other.arguments.get(name) == value for name, value in one.arguments.items())
    return shared + (one.name == other.name) + (one.label == other.label)
