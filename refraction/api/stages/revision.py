"""A sequence under repair."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import count

from refraction.api.request import Request
from refraction.checker import Flow, Use
from refraction.differ.changes import confirm
from refraction.errors import OptionError
from refraction.model.calls import RESULT_STEP, Step
from refraction.model.edits import Edit, replay
from refraction.model.issues import Issue
from refraction.model.questions import Question
from refraction.model.references import is_label, show_reference, split_label
from refraction.model.values import Path, get_at
from refraction.optimizer.task import Solution, Task
from refraction.optimizer.workspace import decisions_answered, is_confirm_id

_GAP = Step(name=RESULT_STEP, arguments={})
"""Holds the place of a dropped step until the end, so that no later stage renumbers. Nothing reads or checks it."""


class Revision:
    """Steps are known by their numbers, as in edits. In `flow` they are known by their places."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.verdicts = _verdicts(request) if request.answers else {}
        self.refused = decisions_answered([name for name, verdict in self.verdicts.items() if not verdict])
        self.written = request.parsed.steps
        self.edits = list(request.parsed.edits)
        self.questions: list[Question] = []
        self.issues: list[Issue] = []
        self.rejected: set[int | None] = {issue.step for issue in request.parsed.issues if issue.severity == "error"}
        self.optimal = True
        self.ask_ids: dict[Hashable, str] = {}
        """The ids that the repair of single calls gave out."""
        self.plan_ids: dict[Hashable, str] = {}
        """The ids of the asks in calls that were inserted for a goal or a rule."""
        self.solved: tuple[Task, Solution] | None = None
        self.refusable: list[str] = []
        """The ids by which the choices about the plan as a whole can be refused."""
        self._dropped: dict[int, tuple[Edit, str | None, int | None]] = {}
        self._view: tuple[list[int], Flow] | None = None
        self._viewed = (0, 0, 0)

    @property
    def flow(self) -> Flow:
        return self._current()[1]

    @property
    def numbers(self) -> list[int]:
        """The number of the step at each place."""
        return self._current()[0]

    @property
    def held(self) -> set[int | None]:
        """The steps that wait for a drop to be confirmed."""
        return {held for _, question, held in self._dropped.values() if question and self._is_open(question)}

    def add(self, edit: Edit, question: str | None = None) -> None:
        """Make an edit. If it has a question that is not answered yet, ask it."""
        self.edits.append(edit)
        self.ask_about(len(self.edits) - 1, question)

    def replace(self, place: int, edit: Edit) -> None:
        self.edits[place], self._view = edit, None

    def ask_about(self, place: int, question: str | None, message: str | None = None) -> None:
        if question and self._is_open(question):
            asked = confirm(question, self.edits[place], place)
            self.questions.append(asked.model_copy(update={"message": message}) if message else asked)

    def drop(self, edit: Edit, question: str | None = None, held: int | None = None) -> None:
        """Drop a step. Its question holds up the step `held`, since a dropped step cannot wait."""
        assert edit.step is not None
        self._dropped[edit.step] = edit, question, held

    def close(self) -> None:
        """Make the edits that drop steps."""
        for _, (edit, question, held) in sorted(self._dropped.items()):
            while held in self._dropped:
                held = self._dropped[held][2]
            self.edits.append(edit)
            if question and self._is_open(question):
                self.questions.append(confirm(question, edit, len(self.edits) - 1).model_copy(update={"step": held}))
        self._dropped = {}

    def names_in_use(self) -> set[str]:
        """A new label or id must be none of these, nor capture a dangling reference."""
        flow = self.flow
        read = (use.reference.label for uses in flow.uses for use in uses)
        written = (step.label.strip("$") for step in self.request.parsed.steps if step.label)
        return {*flow.definitions, *flow.memory, *read, *written, *self.ask_ids.values(), *self.plan_ids.values()}

    def fresh_labels(self) -> Iterator[str]:
        """Unused labels, in the style of the sequence's own."""
        taken = self.names_in_use()
        numbered = [label for label in self.flow.definitions if is_label(label) and split_label(label)[1] is not None]
        stem = numbered[0].rstrip("0123456789") if numbered else "var"
        return (label for number in count(1) if (label := f"{stem}{number}") not in taken)

    def rewire(
        self, labels: Mapping[int, str], references: Mapping[Use, str], reason: str, skipped: Collection[int] = ()
    ) -> None:
        """Rewrite some references, and give the steps at some places new labels, which their readers follow."""
        flow, numbers = self.flow, self.numbers
        following = {
            use: show_reference(labels[use.source], use.reference.keys)
            for uses in flow.uses
            for use in uses
            if isinstance(use.source, int) and use.source in labels and use.step not in skipped
        }
        references = following | dict(references)
        for place, label in labels.items():
            before = flow.steps[place].label
            self.add(
                Edit(kind="set_label", step=numbers[place], before=before, after=label, grade="safe", reason=reason)
            )
        by_string: dict[tuple[int, Path], list[Use]] = {}
        for use in references:
            by_string.setdefault((use.step, use.path), []).append(use)
        for (place, path), uses in by_string.items():
            text = before = get_at(flow.steps[place].arguments, path)
            for use in sorted(uses, key=lambda use: -use.reference.start):
                text = text[: use.reference.start] + references[use] + text[use.reference.end :]
            if text != before:
                step = numbers[place]
                self.add(
                    Edit(
                        kind="set_reference",
                        step=step,
                        path=path,
                        before=before,
                        after=text,
                        grade="safe",
                        reason=reason,
                    )
                )

    def _is_open(self, question: str) -> bool:
        return decisions_answered([question]).isdisjoint(decisions_answered(self.verdicts))

    def _current(self) -> tuple[list[int], Flow]:
        state = len(self.edits), len(self.questions), len(self._dropped)
        if self._view is None or state != self._viewed:
            request = self.request
            steps = replay(request.parsed.steps, self.edits) | dict.fromkeys(self._dropped, _GAP)
            pending = {question.id for question in self.questions if question.kind == "ask"}
            flow = Flow(list(steps.values()), request.catalog, request.memory, request.policy, pending)
            self._view, self._viewed = (list(steps), flow), state
        return self._view


def _verdicts(request: Request) -> dict[str, bool]:
    """The answers to confirms. Only a boolean will do: "no" is true to Python."""
    verdicts = {name: answer for name, answer in request.answers.items() if is_confirm_id(name)}
    for name, verdict in verdicts.items():
        if not isinstance(verdict, bool):
            raise OptionError(f"the answer to {name} must be true or false, not {verdict!r}")
    return verdicts
