"""Writing calls back in the notation of the plan that they came from."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from refraction.model.calls import Call, Step
from refraction.model.references import Syntax, bare, split_label
from refraction.model.values import Json, Path, map_strings, strings
from refraction.parser.origin import Place, Wording
from refraction.parser.parsed import Parsed
from refraction.parser.plans.notation import Entry, Notation, are_lines
from refraction.parser.plans.spelling import BRACES, spelt


class Speller:
    """Names the steps of one sequence, and writes its references, as the plan does. Steps are by their numbers."""

    def __init__(self, notation: Notation, steps: dict[int, Step], written: Sequence[Step]) -> None:
        self.notation = notation
        self.steps = steps
        self._written = written
        self._places = {number: place for place, number in enumerate(steps)}
        self._by_label = {bare(step.label): number for number, step in steps.items() if step.label}
        self._syntax = Syntax(self._by_label, guess=False)
        numbers = [entry.number for entry in notation.entries if entry.number is not None]
        spare = count(max(numbers, default=0) + 1)
        self._new_numbers = {number: next(spare) for number in steps if number >= len(written)}
        self._first = min(numbers, default=1)
        self._is_run = are_lines(notation.entries)

    def entry(self, step: int) -> Entry:
        """An inserted step is written like the plan's first."""
        return self.notation.entries[step if step < len(self._written) else 0]

    def number(self, step: int) -> int:
        own = self._new_numbers.get(step, self.entry(step).number)
        return self._first + self._places[step] if self._is_run or own is None else own

    def is_relabelled(self, step: int) -> bool:
        return step >= len(self._written) or self.steps[step].label != self._written[step].label

    def name(self, step: int) -> str:
        entry, call = self.entry(step), self.steps[step]
        if not entry.names:
            return call.name if entry.number is None else str(self.number(step))
        return bare(call.label or f"step{step + 1}") if self.is_relabelled(step) else entry.names[0]

    def sources(self, step: int) -> list[int]:
        found = (one for _, text in strings(self.steps[step].arguments) for one in self._syntax.find(text))
        return [*dict.fromkeys(self._by_label[one.label] for one in found)]

    def arguments(self, step: int) -> dict[str, Json]:
        arguments = self.steps[step].arguments
        return map_strings(arguments, self._text) if self.notation.usual else arguments

    def _text(self, text: str) -> Json:
        pieces, position = [], 0
        for reference in self._syntax.find(text):
            is_whole = reference.is_whole(text)
            written = self._reference(self._by_label[reference.label], reference.keys, is_whole=is_whole)
            if is_whole:
                return written
            pieces += [text[position : reference.start], written]
            position = reference.end
        return "".join(pieces) + text[position:]

    def _reference(self, step: int, keys: Path, *, is_whole: bool) -> Json:
        notation, is_own = self.notation, step < len(self._written)
        known = notation.spellings.get((bare(self._written[step].label or ""), keys)) if is_own else None
        known = None if known and known.form == "json" and not is_whole else known
        aliases = [name for name, path in self.entry(step).outputs.items() if path == keys and is_own]
        if not known and aliases and is_whole and not any(one.head for one in notation.spellings.values()):
            return aliases[0]
        spelling = known or notation.usual
        assert spelling is not None
        entry = self.entry(step)
        if not known and spelling.first is None and not entry.names and entry.number is None:
            spelling = BRACES  # which can hold a tool's name, and the step has no other
        if spelling.first is not None:
            name = str(spelling.first + self._places[step])
        else:
            name = known.name if known and known.name and not self.is_relabelled(step) else self.name(step)
        is_implied = not known and keys == self.entry(step).only_key and not spelling.tail.count(".") and is_own
        return spelt(spelling, name, None if known else () if is_implied else keys, is_whole=is_whole)

    def label(self, step: int) -> str | None:
        """What stands for the step on its line, or under its key `label`."""
        entry, labels = self.entry(step), self.notation.labels
        written = labels[step if step < len(labels) else 0]
        if entry.line:
            is_named = (
                entry.names and written and (entry.line.is_named_last or (entry.number is None and not self._is_run))
            )
            return self.name(step) if is_named else str(self.number(step))
        if written and split_label(bare(written))[0] == "":
            return written.rstrip("0123456789") + str(self.number(step))
        is_by_place = self.notation.usual is not None and self.notation.usual.first is not None
        return (
            None
            if not written and (is_by_place or entry.names or not self.is_relabelled(step))
            else self.steps[step].label
        )

    def respelt(self, step: int) -> dict[str, Json]:
        return {"arguments": self.arguments(step), "label": self.label(step)}


def numbers_hold(notation: Notation, calls: Sequence[Call]) -> bool:
    """Numbers in the prose around the calls are wrong once a step comes, goes or moves."""
    is_in_place = [call.step for call in calls] == [*range(len(notation.entries))]
    return is_in_place or not any(entry.is_in_item for entry in notation.entries)


def in_own_notation(parsed: Parsed, notation: Notation, calls: Sequence[Call]) -> tuple[Parsed, list[Call]]:
    """The steps and the calls as the plan would write them, for the writers of lines and of call objects."""
    before = Speller(notation, dict(enumerate(parsed.steps)), parsed.steps)
    after = Speller(notation, kept_calls(parsed, calls), parsed.steps)
    steps = [step.model_copy(update=before.respelt(number)) for number, step in enumerate(parsed.steps)]
    places = tuple(
        _place(parsed.origin.place(number), entry, notation.labels[number])
        for number, entry in enumerate(notation.entries)
    )
    calls = [call.model_copy(update=after.respelt(call.step)) for call in calls if call.step in after.steps]
    return replace(parsed, steps=steps, origin=parsed.origin._replace(places=places)), calls


def kept_calls(parsed: Parsed, calls: Sequence[Call]) -> dict[int, Step]:
    """A blocked call stays as it was read, and a blocked insertion was never made."""
    kept = (call for call in calls if call.runnable or call.step < len(parsed.steps))
    return {call.step: call if call.runnable else parsed.steps[call.step] for call in kept}


def _place(place: Place, entry: Entry, label: str | None) -> Place:
    place = place._replace(host=None, as_written=entry.is_sound)
    if not (line := entry.line):
        return place
    named = f"{line.before}{{label}}{line.after}"
    own = f"{label} = " if label and not line.is_named_last and entry.number is not None else ""
    head, tail = ("", line.brackets[1] + named) if line.is_named_last else (named + own, line.brackets[1])
    wording = Wording("step", head, line.brackets[0], tail, "{value}" * line.is_positional, place.wording.separator)
    return place._replace(span=(place.span[0] - line.lead, place.span[1]), wording=wording)
