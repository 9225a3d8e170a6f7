"""Turns the references of a plan's own notation into `$label.key$`, and remembers how they were written."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from refraction.catalog.media import output_path
from refraction.catalog.tool import Tool
from refraction.gate.signals import Signal
from refraction.model.references import (
    Syntax,
    bare,
    is_label,
    parse_keys,
    show_reference,
    split_label,
)
from refraction.model.values import Json, Path, get_at, grouped, strings, with_value
from refraction.parser.arguments import bind_positional
from refraction.parser.drafts import Draft, Reading
from refraction.parser.faults import Fault, excerpt, unreadable
from refraction.parser.parsed import Parsed
from refraction.parser.plans.counting import Count, count_of
from refraction.parser.plans.feeding import Feeder
from refraction.parser.plans.labels import labels_of, named_entry, nested_labels
from refraction.parser.plans.marks import STEP_SPOKEN_OF, is_ours
from refraction.parser.plans.notation import Entry, Links, Notation, Spelling, are_lines
from refraction.parser.plans.pointers import Key, path_of
from refraction.parser.plans.sightings import Sighting, Sightings
from refraction.parser.plans.spelling import spelling_of, usual_spelling
from refraction.parser.plans.sureness import Sureness
from refraction.parser.plans.targets import Steps

_CLOSERS = frozenset({"join", "finish", "end", "done"})
_REFERENCES_PER_STEP = 5
"""References count against the limit on steps too, at this rate."""
_SLIP = re.compile(r"[${} ]*+[\w-]++(?:\.[^${}]++|\[[^${}]++)?[${} ]*+")
_REPAIRS = (Signal.COUNTED_OTHERWISE, Signal.ORDER_BY_TYPE, Signal.SYNTAX_SLIP, Signal.TWO_READINGS)
_CANNOT_READ = "reads another call, and these calls cannot read each other"
_NOTES = {
    Sureness.SURE: (Signal.OTHER_NOTATION, "`{}` was read as the reference {}"),
    Sureness.PROBABLE: (Signal.PLAIN_IN_CONTEXT, "`{}` was read as the reference {}"),
    Sureness.PLAUSIBLE: (Signal.MAY_BE_TEXT, "`{}` was read as the reference {}"),
    Sureness.POSSIBLE: (Signal.TWO_READINGS, "`{}` was read as the reference {}, but may be text"),
}


def linked(parsed: Parsed, drafts: list[Draft], reading: Reading) -> Parsed:
    """`parsed` is what the drafts give before their references are read."""
    for draft, step in zip(drafts, parsed.steps, strict=True):
        draft.arguments = step.arguments
    linker = _Linker(drafts, reading)
    notation, links = linker.link()
    parsed = reading.finish(linker.drafts, parsed.origin.snapshot or "")
    parsed.notation, parsed.links = None if reading.is_encoded else notation, links
    return parsed


class _Linker:
    """The drafts' arguments must be plain JSON of their own."""

    def __init__(self, drafts: list[Draft], reading: Reading) -> None:
        self.reading = reading
        self.is_closed = _ends_in_closer(drafts, reading)
        self.drafts = drafts = drafts[:-1] if self.is_closed else drafts
        self.entries = [named_entry(draft) for draft in drafts]
        self.steps = Steps(self.entries, [reading.lookup.near(draft.name) for draft in drafts])
        self.written = [draft.label for draft in drafts]
        self.values: list[dict[str | int, Json]] = [
            {**dict(enumerate(entry.unnamed)), **draft.arguments}  # type: ignore[dict-item]
            for draft, entry in zip(drafts, self.entries, strict=True)
        ]
        self.labels = labels_of(self.entries)
        self.places = {label: place for place, label in enumerate(self.labels)}
        self.spellings: dict[tuple[str, Path], Spelling] = {}
        self._sighted: set[str] = set()
        """The references that were written in other marks."""
        is_usual = any(split_label(bare(label))[0] == "var" for label in self.written if label)
        made = {text for entry in self.entries for text in entry.variables}
        texts = (
            text
            for given, entry in zip(self.values, self.entries, strict=True)
            for _, text in strings(given)
            if not entry.linked
        )
        nested = tuple(f"${label}" for label in nested_labels(drafts))
        self._has_ours = any(is_ours(text) and text not in made and not text.startswith(nested) for text in texts)
        self._counts: dict[str, Count] = {}
        self.is_ours = not self.steps.is_foreign and (is_usual or self._has_ours)
        """Whether the plan is in `$label.key$`, so that any other mark is a slip."""

    def link(self) -> tuple[Notation | None, Links | None]:
        """Without a notation, the steps are only calls. The links are None unless the plan is a planner's."""
        found = self._sightings()
        is_plan = bool(found) or self.steps.is_foreign or self.is_closed or self._speaks_of_steps() or self._reads_ids()
        for (reader, path), group in grouped(((one.reader, one.path), one) for one in found).items():
            self._rewrite(reader, path, group)
        feeder = Feeder(self.steps, self.labels, self.spellings, self._sighted if self.is_ours else None)
        for place, (draft, entry, label) in enumerate(zip(self.drafts, self.entries, self.labels, strict=True)):
            draft.label = label if is_plan and not is_label(bare(draft.label or "")) else draft.label
            self._settle(draft, entry, self.values[place])
            feeder.feed(place, draft)
        if self.is_closed:
            self.drafts[-1].note(Signal.OTHER_NOTATION, "the step that only closes the plan was left out")
        if self.is_ours:
            has_names = any(entry.line and entry.names and not entry.line.lead for entry in self.entries)
            return Notation(self.entries, self.written, None) if has_names else None, None
        self._remember_variables()
        if not is_plan and not self.spellings:
            return None, None
        labels = dict(zip(self.entries, self.labels, strict=True))
        links = frozenset((labels[one], labels[entry]) for entry in labels for one in entry.waits_for if one in labels)
        usual = usual_spelling(self.spellings, self.entries) if self.spellings or not self._has_ours else None
        notation = Notation(self.entries, self.written, usual, self.spellings)
        return notation, links if is_plan else None

    def _sightings(self) -> list[Sighting]:
        if len(self.drafts) < 2 and not self.steps.is_foreign:
            return []
        found = Sightings(self.steps, self.values, is_closed=self.is_closed).references()
        self.reading.check_count(len(found) // _REFERENCES_PER_STEP)
        found = [one for one in found if not (self.is_ours and self._is_slip(one))]
        if self._are_parallel() or not self.reading.has_references:
            for one in (one for one in found if one.sureness is Sureness.SURE):
                if self.steps.is_foreign or (self.reading.has_references and not self._is_content(one)):
                    self._block(one, _CANNOT_READ)
            return []
        counted = (one for one in found if one.pointer.is_number and not self.steps.is_numbered)
        groups = grouped((one.shape, one) for one in counted)
        self._counts = {shape: count_of(group, self.steps) for shape, group in groups.items()}
        return found

    def _is_content(self, mark: Sighting) -> bool:
        """Whether a mark in a provider's call is part of a document, or a shell's variable within a command."""
        if not isinstance(text := get_at(self.values[mark.reader], mark.path), str):
            return False
        return "\n" in text.strip() or (mark.span is not None and text.startswith("$", mark.span[0]))

    def _are_parallel(self) -> bool:
        return any(draft.is_parallel and not draft.label for draft in self.drafts)

    def _reads_ids(self) -> bool:
        """Whether some `$a.key$` names a step by its id, which must then become its label."""
        ids = {draft.id for draft in self.drafts if draft.id and not draft.label}.intersection(self.labels)
        find = Syntax(ids, guess=False).find
        uses = [(draft, text) for draft in self.drafts if ids for _, text in strings(draft.arguments) if find(text)]
        if not uses or not self.reading.has_references:
            return False
        are_parallel = self._are_parallel()
        for draft, text in uses:
            draft.note(Signal.OTHER_NOTATION, "the id of the step that it reads was taken as that step's label")
            if are_parallel:
                draft.block(unreadable(f"`{excerpt(text, 60)}` {_CANNOT_READ}"), text)
        return not are_parallel

    def _speaks_of_steps(self) -> bool:
        """Numbered calls are a plan if one of them wants `the result of step 1`."""
        texts = (text for given in self.values[1:] for _, text in strings(given))
        return self.steps.is_numbered and any(map(STEP_SPOKEN_OF.search, texts))

    def _is_slip(self, one: Sighting) -> bool:
        """The checker reports `{{var1.id}}` as a miswritten reference."""
        is_label_like = one.pointer.is_named and not one.pointer.lead and one.form == "text"
        return one.span is None and is_label_like and _SLIP.fullmatch(one.pointer.text) is not None

    def _rewrite(self, reader: int, path: Path, group: list[Sighting]) -> None:
        self.drafts[reader].place = self.drafts[reader].place._replace(as_written=False)
        text, pieces, position = get_at(self.values[reader], path), [], 0
        for one in sorted(group, key=lambda one: one.span or (0, 0)):
            if one.pointer.keys is None:
                self._block(one, "is an expression, and nothing is evaluated")
                return
            reference, rest = self._reference(one)
            if one.span is None:
                self.values[reader] = with_value(self.values[reader], path, reference)
                if one.is_stranger and not Syntax(self.labels).find(reference):
                    self._block(one, "names no step")
                return
            pieces += [text[position : one.span[0]], reference]
            position = one.span[1] - rest
        rewritten = "".join(pieces).removeprefix("=" * text.startswith("=") * ("{{" in text)) + text[position:]
        self.values[reader] = with_value(self.values[reader], path, rewritten)
        lost = (one for one, made in zip(group, pieces[1::2], strict=True) if not self._is_found(made, one))
        if (first := next(lost, None)) or "\\$" in "".join(pieces):
            self._block(first or group[0], "names no step")

    def _is_found(self, reference: str, one: Sighting) -> bool:
        """Whether the checker will see it inside a text. If not, it would be passed on as text."""
        label = reference.strip("$").partition(".")[0].partition("[")[0]
        return label in self.places or (not one.is_stranger and split_label(label)[0] == "var")

    def _reference(self, one: Sighting) -> tuple[str, int]:
        """With how much of the sighting's end is the text's own."""
        step, label, prefix, counted = self._target(one)
        pointer, rest = one.pointer, 0
        keys: Sequence[Key] = self.steps.unwrapped(step, pointer.keys or ())
        tool = self.steps.tool(step)
        has_no_keys = tool and not tool.shape.fields and tool.shape.types_at(path_of(keys)) is None
        if one.span and keys and keys[-1].end == len(pointer.text) and has_no_keys:  # `#E1.Then` ends a sentence
            rest = keys[-1].end - keys[0].start
            pointer, keys = pointer._replace(text=pointer.text[:-rest]), ()
        path = (*prefix, *path_of(keys))
        reference = show_reference(label, path)
        is_placed = not pointer.is_named and self._is_by_place()
        first = (counted.usual if counted else min(self.steps.numbers, default=1)) if is_placed else None
        if pointer.is_named or pointer.is_number:
            self.spellings.setdefault((label, path), spelling_of(pointer, keys, first, one.form))
        self._sighted.add(reference)
        signal, reason = _NOTES[one.sureness]
        draft = self.drafts[one.reader]
        draft.note(signal, reason.format(excerpt(pointer.text, 60), excerpt(reference, 80)))
        if counted and counted.signal:
            draft.note(counted.signal, f"the steps were taken to be counted from {counted.first}")
        return reference, rest

    def _is_by_place(self) -> bool:
        """An object's number is its id, and stays with it. A line's number is its place."""
        return not self.steps.is_numbered or are_lines(self.entries)

    def _target(self, one: Sighting) -> tuple[int, str, Path, Count | None]:
        """The step's place, which may lie outside the plan, and the label that it has or would have."""
        name, counted = one.pointer.name, None
        if one.is_stranger:
            return -1, name, (), None
        if one.pointer.is_named:
            step, keys = self.steps.named(name, one.reader)
            return step, self.labels[step], keys, None
        if not one.pointer.is_number:
            waits = self.entries[one.reader].waits_for
            step = self.entries.index(waits[0]) if len(waits) == 1 else one.reader - 1
            one.sureness = Sureness.POSSIBLE if len(waits) > 1 else one.sureness
        elif self.steps.is_numbered and not (one.pointer.head.endswith("[") and one.pointer.lead):
            step = self.steps.numbers.get(int(name), max(int(name) - min(self.steps.numbers), len(self.labels)))
            one.sureness = Sureness.POSSIBLE if self.steps.repeats_numbers else one.sureness
        else:
            counted = self._counts.get(one.shape, Count(0, 0))
            step = int(name) - counted.first
        if 0 <= step < len(self.labels):
            return step, self.labels[step], (), counted
        unused = (f"var{number}" for number in count(max(step + 1, 0)) if f"var{number}" not in self.places)
        return step, next(unused), (), counted

    def _settle(self, draft: Draft, entry: Entry, given: dict[str | int, Json]) -> None:
        """Give the arguments their parameters."""
        if draft.fault:
            return
        draft.arguments = {key: value for key, value in given.items() if isinstance(key, str)}
        if left := next((text for _, text in strings(given) if text in entry.unquoted), None):
            draft.block(unreadable(f"`{excerpt(left, 60)}` has no quotes, and names no step"), left)
        if entry.unnamed:
            unnamed = [value for key, value in given.items() if isinstance(key, int)]
            try:
                bind_positional(draft, unnamed, self.reading, dict(self._sources(unnamed)), is_step=True)
            except Fault as fault:
                draft.block(fault)
        tool = self.reading.lookup.near(draft.name)
        entry.order, entry.only_key = [*tool.input.properties] if tool else [], output_path(tool, ())
        entry.is_sound &= not any(note.signal in _REPAIRS for note in draft.notes)

    def _sources(self, values: list[Json]) -> Iterator[tuple[str, tuple[Tool | None, Path]]]:
        for value in values:
            for reference in Syntax(self.labels).find(value) if isinstance(value, str) and is_ours(value) else ():
                yield value, (self.steps.tool(self.places.get(reference.label, -1)), reference.keys)

    def _remember_variables(self) -> None:
        for reference, written in (pair for entry in self.entries for pair in entry.variables.items()):
            label, _, keys = re.split(r"(?=([.\[$]))", reference[1:], maxsplit=1)
            head, _, tail = written.partition(label)
            key = '["{}"]' if tail.startswith("[") else ".{}"
            self.spellings[label, parse_keys(keys[:-1])] = Spelling(head, tail, key=key, name=label, form="bare")

    def _block(self, one: Sighting, why: str) -> None:
        self.drafts[one.reader].block(unreadable(f"`{excerpt(one.pointer.text, 60)}` {why}"), one.pointer.text)


def _ends_in_closer(drafts: list[Draft], reading: Reading) -> bool:
    """LLMCompiler ends a numbered plan with `join()`."""
    last = drafts[-1]
    is_numbered = len(drafts) > 1 and last.entry is not None and last.entry.number is not None
    is_empty = not (last.arguments or last.fault or (last.entry and last.entry.unnamed))
    return is_numbered and is_empty and last.name.lower() in _CLOSERS and not reading.lookup.known(last.name)
