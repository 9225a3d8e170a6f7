"""A sequence under repair."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING

from refraction.catalog import Tool
from refraction.checker import Context, Flow, Use
from refraction.gate.decision import Clearance, Fix, clear
from refraction.gate.signals import Signal
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.edits import Change, StepNumber, replay
from refraction.model.issues import Issue
from refraction.model.questions import Question, confirm_answers, confirm_id, refused_confirms
from refraction.model.references import label_stem, show_reference
from refraction.model.values import canonical, get_at, grouped
from refraction.parser import Parsed

if TYPE_CHECKING:
    from refraction.optimizer.task import Solution
    from refraction.optimizer.workspace import Workspace

_GAP = Step.model_construct(name=RESULT_STEP, arguments={})
"""Holds the place of a dropped step until the end, so that no later stage renumbers. Nothing reads or checks it."""


class Revision:
    """The fixes and questions that the stages have made so far.

    Here, as in edits, a step has a number that never changes. In `flow` it has a place, which is its current position.
    """

    def __init__(self, context: Context, parsed: Parsed, first: "Revision | None" = None) -> None:
        self.context = context
        self.parsed = parsed
        self.first = first
        """The revision with no answers, if they could shift the ids of its asks. Those ids keep their meaning."""
        self.verdicts = confirm_answers(context.answers) if context.answers else {}
        self.refused = refused_confirms(context.answers)
        self.written = parsed.steps
        self.changes: list[Change] = []
        self.fixes: list[Fix] = []
        self.asks: list[Question] = []
        self.asked_at: dict[str, int] = {}
        self.issues: list[Issue] = []
        self.rejected: set[int | None] = set()
        for issue in parsed.issues:
            if issue.severity == "error":
                self.rejected.add(issue.step)
        self.optimal = True
        self.ask_ids: dict[Hashable, str] = {}
        """The ids that the repair of single calls gave out."""
        self.plan_ids: dict[Hashable, str] = {}
        """The ids of the asks in calls that were inserted for a goal or a rule."""
        self.solved: tuple[Workspace, Solution] | None = None
        """The task behind the repair of the calls, and its solution."""
        self.refusable: list[str] = []
        """The ids by which the choices about the plan as a whole can be refused."""
        self._dropped: dict[StepNumber, Fix] = {}
        self._view: tuple[list[StepNumber], Flow] | None = None
        # The calls after a message's prose are all meant or all only shown, so one that acts holds up the rest.
        together = [StepNumber(step) for step, note in parsed.notes if note.signal is Signal.AFTER_PROSE]
        for place, (step, (signal, reason)) in enumerate(parsed.notes):
            question = confirm_id(("parse", place), canonical([self.written[step].model_dump()]))
            affects = together if signal is Signal.AFTER_PROSE else None
            self.add(Fix([Change("parse", StepNumber(step), reason=reason)], (signal,), question, affects=affects))

    @property
    def flow(self) -> Flow:
        return self._current()[1]

    @property
    def numbers(self) -> list[StepNumber]:
        """The number of the step at each place."""
        return self._current()[0]

    def add(self, *fixes: Fix, changes: Iterable[Change] | None = None) -> None:
        """Add fixes. Pass `changes` if the new changes must be replayed in another order than that of the fixes."""
        self.changes += (change for fix in fixes for change in fix.edits) if changes is None else changes
        self.fixes += fixes
        self._view = None

    def ask(self, questions: Iterable[Question]) -> None:
        """Add questions, and note how many changes came before each, so that they can be listed in order."""
        for question in questions:
            self.asks.append(question)
            self.asked_at[question.id] = len(self.changes)
        self._view = None

    def drop(self, fix: Fix) -> None:
        """Drop the step of a fix's one edit.

        Its confirm goes to a step that stays, since a dropped one has no status.
        """
        self._dropped[fix.edits[0].step] = fix
        self._view = None

    def cleared(self) -> Clearance:
        """Put the fixes so far through the gate."""
        changes, fixes, catalog = self.changes, self.fixes, self.context.catalog
        tools: dict[int, Tool | None] = {number: catalog.get(step.name) for number, step in enumerate(self.written)}
        for change in changes:
            if change.kind == "rename_tool":
                tools[change.step] = catalog.get(change.after)
            elif change.kind == "insert_call":
                tools[change.step] = catalog.get(change.after["call"]["name"])
        if self._dropped:
            drops = [
                fix._replace(holds=[self._successor(step) for step in fix.holds or ()])
                for _, fix in sorted(self._dropped.items())
            ]
            changes, fixes = [*changes, *(fix.edits[0] for fix in drops)], [*fixes, *drops]
        return clear(changes, fixes, tools, self.context.policy, self.verdicts)

    def names_in_use(self) -> set[str]:
        """Return the names that a new label or id must avoid. Those of dangling references are among them."""
        flow = self.flow
        read = (use.reference.label for uses in flow.uses for use in uses)
        written = (step.label.strip("$") for step in self.written if step.label)
        return {*flow.definitions, *flow.memory, *read, *written, *self.ask_ids.values(), *self.plan_ids.values()}

    def fresh_labels(self) -> Iterator[str]:
        """Yield unused labels, in the style of the sequence's own."""
        taken, stem = self.names_in_use(), label_stem(self.flow.definitions)
        return (label for number in count(1) if (label := f"{stem}{number}") not in taken)

    def rewiring(
        self, labels: Mapping[int, str], references: Mapping[Use, str], reason: str, skipped: Collection[int] = ()
    ) -> list[Change]:
        """Return the changes that replace some references and relabel some steps. Readers follow a new label."""
        flow, numbers = self.flow, self.numbers
        staying = (use for uses in flow.uses for use in uses if use.step not in skipped and use.source in labels)
        following = {use: show_reference(labels[int(use.source or 0)], use.reference.keys) for use in staying}
        references = following | dict(references)
        changes = [
            Change("set_label", numbers[place], (), flow.steps[place].label, label, reason=reason)
            for place, label in labels.items()
        ]
        for (place, path), uses in grouped(((use.step, use.path), use) for use in references).items():
            text = before = get_at(flow.steps[place].arguments, path)
            for use in sorted(uses, key=lambda use: -use.reference.start):
                text = text[: use.reference.start] + references[use] + text[use.reference.end :]
            if text != before:
                changes.append(Change("set_reference", numbers[place], path, before, text, reason=reason))
        return changes

    def _successor(self, step: StepNumber | None) -> StepNumber | None:
        while step in self._dropped:
            step = next(iter(self._dropped[step].holds or ()), None)
        return step

    def _current(self) -> tuple[list[StepNumber], Flow]:
        if self._view is None:
            steps = replay(self.written, self.changes) | dict.fromkeys(self._dropped, _GAP)
            self._view = list(steps), Flow(list(steps.values()), self.context, {ask.id for ask in self.asks})
        return self._view
