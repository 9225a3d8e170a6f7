"""Rewriting a plan's references as `$label.key$`, and remembering how they were written."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Literal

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
from refraction.parser.drafts import Draft, ParseState
from refraction.parser.faults import Fault, excerpt, unreadable
from refraction.parser.parsed import BRACES, Links, Notation, Parsed, PlanEntry, Spelling, are_lines
from refraction.parser.plans.feeding import Feeder
from refraction.parser.plans.marks import STEP_SPOKEN_OF, is_ours
from refraction.parser.plans.references import (
    Confidence,
    Count,
    Key,
    Pointer,
    ReferenceFinder,
    ReferenceMatch,
    StepIndex,
    count_of,
    path_of,
)

_CLOSERS = frozenset({"join", "finish", "end", "done"})
_REFERENCES_PER_STEP = 5
"""References count against the limit on steps too, at this rate."""
_SLIP = re.compile(r"[${} ]*+[\w-]++(?:\.[^${}]++|\[[^${}]++)?[${} ]*+")
_REPAIRS = (Signal.COUNTED_OTHERWISE, Signal.ORDER_BY_TYPE, Signal.SYNTAX_SLIP, Signal.TWO_READINGS)
_CANNOT_READ = "reads another call, and these calls cannot read each other"
_NOTES = {
    Confidence.SURE: (Signal.OTHER_NOTATION, "`{}` was read as the reference {}"),
    Confidence.PROBABLE: (Signal.PLAIN_IN_CONTEXT, "`{}` was read as the reference {}"),
    Confidence.PLAUSIBLE: (Signal.MAY_BE_TEXT, "`{}` was read as the reference {}"),
    Confidence.POSSIBLE: (Signal.TWO_READINGS, "`{}` was read as the reference {}, but may be text"),
}


def linked(parsed: Parsed, drafts: list[Draft], state: ParseState) -> Parsed:
    """Rewrite the references between the drafts as `$label.key$`.

    `parsed` is what the drafts give before their references are read.
    """
    for draft, step in zip(drafts, parsed.steps, strict=True):
        draft.arguments = step.arguments
    linker = _Linker(drafts, state)
    notation, links = linker.link()
    parsed = state.finish(linker.drafts, parsed.origin.snapshot or "")
    parsed.notation, parsed.links = None if state.is_encoded else notation, links
    return parsed


class _Linker:
    """Resolves the references of one plan. The drafts' arguments must be plain JSON of their own."""

    def __init__(self, drafts: list[Draft], state: ParseState) -> None:
        self.state = state
        self.is_closed = _ends_in_closer(drafts, state)
        self.drafts = drafts = drafts[:-1] if self.is_closed else drafts
        self.entries = [named_entry(draft) for draft in drafts]
        self.steps = StepIndex(self.entries, [state.lookup.near(draft.name) for draft in drafts])
        self.written = [draft.label for draft in drafts]
        self.values: list[dict[str | int, Json]] = [
            {**dict(enumerate(entry.unnamed)), **draft.arguments}  # type: ignore[dict-item]
            for draft, entry in zip(drafts, self.entries, strict=True)
        ]
        self.labels = labels_of(self.entries)
        self.places = {label: place for place, label in enumerate(self.labels)}
        self.spellings: dict[tuple[str, Path], Spelling] = {}
        self._rewritten: set[str] = set()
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
        """Rewrite the references, and return the plan's notation and links.

        Without a notation, the steps are only calls. The links are None unless the plan is a planner's.
        """
        found = self._find_references()
        is_plan = bool(found) or self.steps.is_foreign or self.is_closed or self._speaks_of_steps() or self._reads_ids()
        for (reader, path), group in grouped(((one.reader, one.path), one) for one in found).items():
            self._rewrite(reader, path, group)
        feeder = Feeder(self.steps, self.labels, self.spellings, self._rewritten if self.is_ours else None)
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

    def _find_references(self) -> list[ReferenceMatch]:
        if len(self.drafts) < 2 and not self.steps.is_foreign:
            return []
        found = ReferenceFinder(self.steps, self.values, is_closed=self.is_closed).references()
        self.state.check_count(len(found) // _REFERENCES_PER_STEP)
        found = [one for one in found if not (self.is_ours and self._is_slip(one))]
        if self._are_parallel() or not self.state.has_references:
            for one in (one for one in found if one.confidence is Confidence.SURE):
                if self.steps.is_foreign or (self.state.has_references and not self._is_content(one)):
                    self._block(one, _CANNOT_READ)
            return []
        counted = (one for one in found if one.pointer.is_number and not self.steps.is_numbered)
        groups = grouped((one.shape, one) for one in counted)
        self._counts = {shape: count_of(group, self.steps) for shape, group in groups.items()}
        return found

    def _is_content(self, mark: ReferenceMatch) -> bool:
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
        if not uses or not self.state.has_references:
            return False
        are_parallel = self._are_parallel()
        for draft, text in uses:
            draft.note(Signal.OTHER_NOTATION, "the id of the step that it reads was taken as that step's label")
            if are_parallel:
                draft.block(unreadable(f"`{excerpt(text, 60)}` {_CANNOT_READ}"), text)
        return not are_parallel

    def _speaks_of_steps(self) -> bool:
        """Whether a numbered call asks for something like `the result of step 1`, which makes the calls a plan."""
        texts = (text for given in self.values[1:] for _, text in strings(given))
        return self.steps.is_numbered and any(map(STEP_SPOKEN_OF.search, texts))

    def _is_slip(self, one: ReferenceMatch) -> bool:
        """Whether it is our own notation miswritten, as `{{var1.id}}` is. The checker reports those."""
        is_label_like = one.pointer.is_named and not one.pointer.lead and one.form == "text"
        return one.span is None and is_label_like and _SLIP.fullmatch(one.pointer.text) is not None

    def _rewrite(self, reader: int, path: Path, group: list[ReferenceMatch]) -> None:
        self.drafts[reader].place = self.drafts[reader].place._replace(as_written=False)
        text, pieces, position = get_at(self.values[reader], path), [], 0
        for one in sorted(group, key=lambda one: one.span or (0, 0)):
            if one.pointer.keys is None:
                self._block(one, "is an expression, and nothing is evaluated")
                return
            reference, rest = self._reference(one)
            if one.span is None:
                self.values[reader] = with_value(self.values[reader], path, reference)
                if one.is_unknown_name and not Syntax(self.labels).find(reference):
                    self._block(one, "names no step")
                return
            pieces += [text[position : one.span[0]], reference]
            position = one.span[1] - rest
        rewritten = "".join(pieces).removeprefix("=" * text.startswith("=") * ("{{" in text)) + text[position:]
        self.values[reader] = with_value(self.values[reader], path, rewritten)
        lost = (one for one, made in zip(group, pieces[1::2], strict=True) if not self._is_found(made, one))
        if (first := next(lost, None)) or "\\$" in "".join(pieces):
            self._block(first or group[0], "names no step")

    def _is_found(self, reference: str, one: ReferenceMatch) -> bool:
        """Whether the checker will see it inside a text. If not, it would be passed on as text."""
        label = reference.strip("$").partition(".")[0].partition("[")[0]
        return label in self.places or (not one.is_unknown_name and split_label(label)[0] == "var")

    def _reference(self, one: ReferenceMatch) -> tuple[str, int]:
        """Return the match as a reference, and how much of the match's end is ordinary text."""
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
        self._rewritten.add(reference)
        signal, reason = _NOTES[one.confidence]
        draft = self.drafts[one.reader]
        draft.note(signal, reason.format(excerpt(pointer.text, 60), excerpt(reference, 80)))
        if counted and counted.signal:
            draft.note(counted.signal, f"the steps were taken to be counted from {counted.first}")
        return reference, rest

    def _is_by_place(self) -> bool:
        """Whether a number means a step's place.

        An object's number is its id, and stays with it. A line's number is its place.
        """
        return not self.steps.is_numbered or are_lines(self.entries)

    def _target(self, one: ReferenceMatch) -> tuple[int, str, Path, Count | None]:
        """The step's place, which may lie outside the plan, and the label that it has or would have."""
        name, counted = one.pointer.name, None
        if one.is_unknown_name:
            return -1, name, (), None
        if one.pointer.is_named:
            step, keys = self.steps.named(name, one.reader)
            return step, self.labels[step], keys, None
        if not one.pointer.is_number:
            waits = self.entries[one.reader].waits_for
            step = self.entries.index(waits[0]) if len(waits) == 1 else one.reader - 1
            one.confidence = Confidence.POSSIBLE if len(waits) > 1 else one.confidence
        elif self.steps.is_numbered and not (one.pointer.head.endswith("[") and one.pointer.lead):
            step = self.steps.numbers.get(int(name), max(int(name) - min(self.steps.numbers), len(self.labels)))
            one.confidence = Confidence.POSSIBLE if self.steps.repeats_numbers else one.confidence
        else:
            counted = self._counts.get(one.shape, Count(0, 0))
            step = int(name) - counted.first
        if 0 <= step < len(self.labels):
            return step, self.labels[step], (), counted
        unused = (f"var{number}" for number in count(max(step + 1, 0)) if f"var{number}" not in self.places)
        return step, next(unused), (), counted

    def _settle(self, draft: Draft, entry: PlanEntry, given: dict[str | int, Json]) -> None:
        """Give the arguments their parameters."""
        if draft.fault:
            return
        draft.arguments = {key: value for key, value in given.items() if isinstance(key, str)}
        if left := next((text for _, text in strings(given) if text in entry.unquoted), None):
            draft.block(unreadable(f"`{excerpt(left, 60)}` has no quotes, and names no step"), left)
        if entry.unnamed:
            unnamed = [value for key, value in given.items() if isinstance(key, int)]
            try:
                bind_positional(draft, unnamed, self.state, dict(self._sources(unnamed)), is_step=True)
            except Fault as fault:
                draft.block(fault)
        tool = self.state.lookup.near(draft.name)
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

    def _block(self, one: ReferenceMatch, why: str) -> None:
        self.drafts[one.reader].block(unreadable(f"`{excerpt(one.pointer.text, 60)}` {why}"), one.pointer.text)


def _ends_in_closer(drafts: list[Draft], state: ParseState) -> bool:
    """Whether the last step only closes the plan, as LLMCompiler's `join()` does."""
    last = drafts[-1]
    is_numbered = len(drafts) > 1 and last.entry is not None and last.entry.number is not None
    is_empty = not (last.arguments or last.fault or (last.entry and last.entry.unnamed))
    return is_numbered and is_empty and last.name.lower() in _CLOSERS and not state.lookup.known(last.name)


# The steps' names and labels


def named_entry(draft: Draft) -> PlanEntry:
    """The draft's entry, with its id and its label among the names."""
    entry = draft.entry = draft.entry or PlanEntry()
    for name in filter(None, (None if draft.place.host else draft.id, draft.label and bare(draft.label))):
        if name.isdecimal() and len(name) < 10:
            entry.number = int(name)
        elif name not in entry.names:
            entry.names.insert(0, name)
    return entry


def nested_labels(drafts: list[Draft]) -> list[str]:
    """Return the labels of the steps that were nested calls.

    A nested call that became a step is written back like the line that held it.
    """
    labels = []
    for inner, outer in reversed([*pairwise(drafts)]):
        if inner.place == outer.place and inner.entry and outer.entry and outer.entry.line and inner.label:
            inner.entry.line = outer.entry.line._replace(is_positional=False)
            labels.append(inner.label)
    for draft in drafts if labels else ():  # the lines after it get other numbers
        if draft.entry:
            draft.entry.is_sound = False
    return labels


def labels_of(entries: Sequence[PlanEntry]) -> list[str]:
    """Return each step's label: its own name if a reference can hold that, or else `var` with its place."""
    own = [next(filter(is_label, entry.names), None) for entry in entries]
    taken = set(own)
    spare = (f"var{number}" for number in count(len(entries) + 1) if f"var{number}" not in taken)
    return [name or (next(spare) if f"var{n}" in taken else f"var{n}") for n, name in enumerate(own, 1)]


# Remembering the plan's own spelling


_CLOSER = re.compile(r"""(?:\s*+[#%]?\}++%?|[>%$@#]++|\]\]|(?<!['"])\))?\Z""")


def spelling_of(
    pointer: Pointer, keys: Sequence[Key], first: int | None, form: Literal["text", "bare", "json"]
) -> Spelling:
    """Record how a reference was written. `keys` are the last of the pointer's, those that are the result's own."""
    text, tail = pointer.text, pointer.text[pointer.end :]
    name = pointer.name if first is None else None
    if form == "json":
        return Spelling(pointer.head, tail, tail, "", "", first, name, form)
    if not keys:
        closer = match[0] if (match := _CLOSER.search(tail)) and not pointer.head.startswith("<") else ""
        return Spelling(pointer.head, tail, tail.removesuffix(closer), closer, ".{}", first, name, form)
    opening, end = text[keys[0].start : keys[0].end], keys[-1].end
    key = f"[{opening[-1]}{{}}{opening[-1]}]" if opening[-1] in "'\"" else "/{}" if opening[0] == "/" else ".{}"
    closer = text[end + text.startswith("]", end) :]
    return Spelling(pointer.head, tail, text[pointer.end : keys[0].start], closer, key, first, name, form)


def usual_spelling(spellings: Mapping[tuple[str, Path], Spelling], entries: Sequence[PlanEntry]) -> Spelling:
    """Return a spelling that the plan uses, or else the commonest one for steps of its kind."""
    aliases = {name for entry in entries for name in entry.outputs}
    for spelling in spellings.values():
        if spelling.form != "json" and (spelling.head or spelling.name not in aliases):
            return spelling
    first = entries[0]
    if first.line and first.line.before and first.names:
        return Spelling(first.line.before)
    if first.names:
        return BRACES
    if first.number is None:
        return Spelling("<node-", ">", ">", first=0)
    return Spelling("<GENERATED>-") if first.node else Spelling("${", "}", "", "}", first=first.number)
