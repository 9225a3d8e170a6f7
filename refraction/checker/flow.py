"""A sequence in its setting: which tool each step calls, and what each reference reads."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.catalog.shape import UNKNOWN_SHAPE, Shape, ValueShape
from refraction.checker.context import Context
from refraction.checker.placeholders import FILLERS, MAY_BE_BLANK, may_describe
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.lazy import cached_property, lazy_pattern
from refraction.model.names import fold
from refraction.model.questions import is_placeholder
from refraction.model.references import KEYS, LABEL, Reference, Syntax, lookalikes, parse_keys, whole_reference
from refraction.model.values import Path, grouped, strings
from refraction.parser.parsed import is_batch

UNKNOWN_VALUE = "\0unknown\0"
"""Stands in for a value that validation should not judge."""

_MISWRITTEN = lazy_pattern(rf"({LABEL})({KEYS})")
_CLOSED_EARLY = lazy_pattern(rf"\$({LABEL})\$({KEYS})")
_MARKS = "${} "
_ORDINARY = lazy_pattern(
    rf"(?!{MAY_BE_BLANK.pattern}|(?:{'|'.join(map(re.escape, FILLERS))})\Z)[a-zA-Z0-9][a-zA-Z0-9 ,:/-]{{0,99}}+"
)
"""Most values are a word, a name or a date, and have no sign that calls for a closer look."""
_HOLDERS = (dict, list, str)
_new_tuple = tuple.__new__


class Use(NamedTuple):
    """One reference in one step's arguments."""

    step: int
    path: Path
    reference: Reference
    whole: bool
    """Whether the reference is the whole string."""
    source: int | str | None
    """The step or the memory entry that its label names at this point, if any."""


class Flow:
    """A sequence with its tools and references looked up. `pending` holds the ids of open questions."""

    def __init__(self, steps: Sequence[Step], context: Context, pending: Collection[str] = ()) -> None:
        self.steps = steps
        self.context = context
        self.catalog = context.catalog
        self.memory = memory = context.memory
        self.policy = policy = context.policy
        self.pending = pending
        self.tools: list[Tool | None] = []
        self.labels: list[str | None] = []
        tools = context.catalog.index.by_exact_name
        for step in steps:
            self.tools.append(tools.get(step.name))
            self.labels.append(((label := step.label) and label.strip("$")) or None)
        self.references_on = bool(memory or any(self.labels)) if policy.references is None else policy.references
        self._memory_shapes: dict[str, Shape] = {}
        unread = self._scan()
        if unread and self.references_on and (dangling := self._dangling_in(unread)):
            self.syntax = Syntax((*self.syntax.names, *dangling))
            self._scan()

    @cached_property
    def syntax(self) -> Syntax:
        names = (*filter(None, self.labels), *self.memory, *self.pending) if self.references_on else self.pending
        return Syntax(names, guess=self.references_on)

    @cached_property
    def definitions(self) -> dict[str, list[int]]:
        """The steps that carry each label."""
        return grouped((label, index) for index, label in enumerate(self.labels) if label)

    @cached_property
    def read(self) -> set[int | str | None]:
        """The sources that some tool's argument reads."""
        return {use.source for index, uses in enumerate(self.uses) if not self.is_result(index) for use in uses}

    @cached_property
    def readers(self) -> dict[object, list[Use]]:
        """The references to each source. Those under None have a dangling label."""
        return grouped((use.source, use) for uses in self.uses for use in uses)

    @cached_property
    def is_batch(self) -> bool:
        """Whether these are a provider's parallel calls, none of which can read another."""
        return is_batch(self.steps, self.context.are_parallel)

    def prerequisites(self) -> list[set[int]]:
        """Return, for each step, the earlier places that it reads, or that the policy or the plan puts first."""
        needs = [{use.source for use in uses if isinstance(use.source, int)} for uses in self.uses]
        rules, has_run = self.policy.ordering, self.context.has_run
        latest: dict[str, int] = {}
        for place, step in enumerate(self.steps if rules else ()):
            firsts = (first for first, then in rules if then == step.name and first in latest)
            needs[place] |= {latest[first] for first in firsts if not has_run(first)}
            latest[step.name] = place
        if links := self.context.links:
            firsts_by_label = grouped((then, first) for first, then in links)
            for place, label in enumerate(self.labels):
                needs[place].update(first for first in self._linked(label, firsts_by_label) if first < place)
        return needs

    def _linked(self, label: str | None, firsts: dict[str, list[str]]) -> Iterator[int]:
        """Yield the steps that a plan puts before a label. For one that was dropped, those that it waited for."""
        waiting, seen = [*firsts.get(label or "", ())], set()
        while waiting:
            if (first := waiting.pop()) not in seen:
                seen.add(first)
                yield from self.definitions.get(first, ())
                waiting += () if first in self.definitions else firsts.get(first, ())

    def is_result(self, index: int) -> bool:
        """Whether a step is NESTFUL's closing `var_result`, which calls no tool."""
        return self.tools[index] is None and self.steps[index].name == RESULT_STEP

    def shape(self, source: int | str) -> Shape:
        """Return the keys that a step or a memory entry gives."""
        if isinstance(source, int):
            tool = self.tools[source]
            return tool.shape if tool else UNKNOWN_SHAPE
        if source not in self._memory_shapes:
            self._memory_shapes[source] = ValueShape(self.memory[source])
        return self._memory_shapes[source]

    def _scan(self) -> list[str]:
        """Find the references. Returns the strings that have a dollar sign outside them."""
        self.uses: list[list[Use]] = []
        self.placeholders: set[Use] = set()
        """Uses that stand for a question asked earlier and never answered."""
        self.miswritten: list[Use] = []
        """Whole values such as `$var1.id` or `{{var1.id}}`, which name a known label but are not references."""
        self.markup: list[tuple[int, Path, str]] = []
        """The strings that hold a tag."""
        self.may_be_blank: dict[int, set[str | int]] = {}
        """By step, the arguments with a string that is worth a closer look."""
        self.may_describe = False
        """Whether some text may stand for an earlier step's result."""
        self.deferred = {UNKNOWN_VALUE}
        """The strings that hold a reference, and so cannot be validated yet."""
        self.waiting: set[int] = set()
        """The steps that hold the placeholder of an open question."""
        visible: dict[str, int] = {}
        unread: list[str] = []
        is_settled = self.references_on and not self.pending
        for index, step in enumerate(self.steps):
            descriptions = tool.parameter_descriptions if (tool := self.tools[index]) else ()
            self.uses.append(uses := [])
            for name, value in step.arguments.items():
                if type(value) is not str:
                    for path, text in strings(value, (name,)) if isinstance(value, _HOLDERS) else ():
                        self._scan_text(index, path, text, visible, unread)
                elif "$" in value and is_settled and (whole := whole_reference(value)) and whole.label in visible:
                    self.deferred.add(value)  # by far the commonest reference
                    uses.append(_new_tuple(Use, (index, (name,), whole, True, visible[whole.label])))
                elif (
                    not _ORDINARY.fullmatch(value)
                    or value in descriptions
                    or (index and " " in value and may_describe(value))
                ):
                    self._scan_text(index, (name,), value, visible, unread)
            if label := self.labels[index]:
                visible[label] = index
        return unread

    def _scan_text(self, index: int, path: Path, text: str, visible: dict[str, int], unread: list[str]) -> None:
        tool = self.tools[index]
        if "<" in text:
            self.markup.append((index, path, text))
        if "<" in text or (tool and text in tool.parameter_descriptions) or MAY_BE_BLANK.match(text):
            self.may_be_blank.setdefault(index, set()).add(path[0])
        if "$" in text:
            if "$." in text and self._scan_closed_early(index, path, text, visible):
                return
            found = self._scan_references(index, path, text, visible)
            if text.count("$") > 2 * found:
                unread.append(text)
            if not found:
                self._scan_lookalike(index, path, text, visible)
        elif self.references_on and "." in text:
            self._scan_lookalike(index, path, text, visible)
        if (
            may_describe(text) if index else text.startswith(("<", "{{")) and len(text) < 60
        ) and text not in self.deferred:
            self.may_describe = True

    def _dangling_in(self, texts: list[str]) -> set[str]:
        """Return the labels that no step has, and that are still surely meant as labels.

        Such a label is used in a plain reference elsewhere, or is followed by a key that some step or memory entry has.
        """
        uses = (use for uses in self.uses for use in uses if use not in self.placeholders)
        dangling = {use.reference.label for use in uses if use.source is None}
        keyed = [found for text in texts for found in lookalikes(text) if found.label not in self.syntax.names]
        if keyed:
            keys = {key for source in (*range(len(self.steps)), *self.memory) for key in self.shape(source).by_key}
            dangling.update(found.label for found in keyed if fold(str(found.keys[-1])) in keys)
        return dangling

    def _scan_references(self, index: int, path: Path, text: str, visible: dict[str, int]) -> int:
        references = self.syntax.find(text)
        for reference in references:
            self.deferred.add(text)
            label, _, start, end = reference
            if label in self.pending:
                self.waiting.add(index)
            else:
                source = visible.get(label, label if label in self.memory else None)
                self.uses[index].append(Use(index, path, reference, end - start == len(text), source))
        return len(references)

    def _scan_closed_early(self, index: int, path: Path, text: str, visible: dict[str, int]) -> bool:
        """Record `$var1$.id` as a slip for `$var1.id$` if that key exists, and return whether it was one."""
        match = _CLOSED_EARLY.fullmatch(text) if self.references_on else None
        source = visible.get(match[1], match[1] if match[1] in self.memory else None) if match else None
        if match is None or source is None or not self._has_key(source, keys := parse_keys(match[2])):
            return False
        self.deferred.add(text)
        self.miswritten.append(Use(index, path, Reference(match[1], keys, 0, len(text)), True, source))
        return True

    def _has_key(self, source: int | str, keys: Path) -> bool:
        shape = self.shape(source)
        return bool(keys and shape.fields) and shape.types_at(keys) is not None

    def _scan_lookalike(self, index: int, path: Path, text: str, visible: dict[str, int]) -> None:
        """Record a text that is an unanswered question's placeholder, or a reference in another syntax."""
        if is_placeholder(text, path):
            use = Use(index, path, Reference(text[1:-1], (), 0, len(text)), True, None)
            self.deferred.add(text)
            self.uses[index].append(use)
            self.placeholders.add(use)
        elif self.references_on and (match := _MISWRITTEN.fullmatch(inner := text.strip(_MARKS))):
            source = visible.get(match[1], match[1] if match[1] in self.memory else None)
            marked = inner != text.strip()
            if source is not None or marked or match[1] in self.syntax.names or self.syntax.is_numbered(match[1]):
                reference = Reference(match[1], parse_keys(match[2]), 0, len(text))
                if self._means_reference(reference, source, marked=marked) and not self._is_copied(text):
                    self.deferred.add(text)
                    self.miswritten.append(Use(index, path, reference, True, source))

    def _is_copied(self, text: str) -> bool:
        """Whether a text such as `{{ user.name }}` was copied from a prompt or a result, outside any plan."""
        return not any(self.labels) and self.context.holds(text)

    def _means_reference(self, reference: Reference, source: int | str | None, *, marked: bool) -> bool:
        """Whether a text is meant as a reference.

        Beside a label `report`, `report.pdf` is one only if that key exists.
        """
        numbered = self.syntax.is_numbered(reference.label)
        if source is None and reference.label not in self.definitions:
            names = [key for key in reference.keys if isinstance(key, str)]
            is_output = bool(names) and fold(names[-1]) in self.catalog.index.by_output_key
            return numbered and bool(reference.keys) and (marked or is_output)
        has_key = self._has_key(self.definitions[reference.label][0] if source is None else source, reference.keys)
        return (marked and (numbered or has_key)) or (numbered and has_key)
