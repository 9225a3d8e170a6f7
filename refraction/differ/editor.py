"""Turns the optimizer's choices into edits and questions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.checker import Flow, Use
from refraction.differ.missing_values import Asker
from refraction.differ.revision import Revision
from refraction.differ.wiring import Wiring
from refraction.gate.decision import Fix, grade_of
from refraction.gate.signals import is_certain, is_doubtful
from refraction.model.calls import Step
from refraction.model.edits import Change, EditKind, StepNumber
from refraction.model.issues import Issue, any_error
from refraction.model.memory import as_text
from refraction.model.references import show_reference
from refraction.model.values import Json, Path, canonical, get_at, with_value
from refraction.optimizer import moves
from refraction.optimizer.choices import choices
from refraction.optimizer.moves import Choice, Insertion, Output, Pass, Read, Supply
from refraction.optimizer.proposal import propose
from refraction.optimizer.solving import solve
from refraction.optimizer.tools import nearest_tools
from refraction.optimizer.values import mend
from refraction.optimizer.workspace import Workspace


def repair_calls(revision: Revision, flow: Flow, issues: list[Issue]) -> None:
    """Add the cheapest repair of a sequence's calls to its revision."""
    # A planner's reference may be miscounted with no error to show for it.
    if not any_error(issues) and flow.context.links is None:
        return
    first_ids = revision.first.ask_ids if revision.first and revision.refused else None
    space = propose(flow, issues, revision.parsed.unreadable_steps())
    if not space.task.decisions and not space.tools:
        return
    solution = solve(space.task, flow.policy, flow.context.engine)
    editor = Editor(flow.steps, space, choices(space, solution), first_ids)
    revision.add(*editor.fixes(), changes=editor.causes)
    revision.ask(editor.asker.questions)
    if space.tools:
        revision.issues = [_with_nearest(issue, space) for issue in revision.issues]
    revision.issues += editor.asker.issues
    revision.rejected |= editor.wiring.stuck
    revision.optimal &= solution.optimal
    revision.ask_ids, revision.solved = editor.asker.ids, (space, solution)


def _with_nearest(issue: Issue, space: Workspace) -> Issue:
    """Add the nearest tools to an `unknown-tool` issue that has no sure repair, so that the model can choose."""
    if issue.code != "unknown-tool" or issue.step not in space.tools:
        return issue
    if any(not is_doubtful(option.move.signals) for option in space.tools[issue.step]):
        return issue
    return issue.model_copy(update={"expected": nearest_tools(space, space.flow.steps[issue.step])})


class Editor:
    """Makes the changes that a list of choices calls for, and remembers which choices caused each."""

    def __init__(
        self, written: Sequence[Step], space: Workspace, choices: list[Choice], first_ids: Mapping[Hashable, str] | None
    ) -> None:
        self.space = space
        self.choices = choices
        self.wiring = wiring = Wiring(space, choices)
        self.asker = asker = Asker(space, wiring, first_ids)
        self.causes = dict(_placements(wiring, asker)) if wiring.hoisted else {}
        """Each change, with the choices behind it."""
        by_step: dict[int, list[Choice]] = {}
        for choice in choices:
            by_step.setdefault(choice.move.step, []).append(choice)
        for use in wiring.reads:
            by_step.setdefault(use.step, [])
        for index in range(len(written)) if wiring.relabelled else sorted(by_step):
            _StepEditor(self, index, written[index], by_step.get(index, [])).edit()
        self._attach_silent()

    def fixes(self) -> list[Fix]:
        """Return one fix for each choice that changes something. A choice's cost goes to its first change."""
        made: dict[Choice, list[Change]] = {}
        for change, causes in self.causes.items():
            behind = dict.fromkeys(causes)
            reasons: dict[str, None] = {}
            for choice in [*behind]:
                change.cost += 0 if choice in made else choice.cost
                if choice.reason:
                    reasons[choice.reason] = None
                if (self.wiring.tools or self.wiring.inserted) and (ground := self._ground(choice)):
                    behind[ground] = None
            change.reason = change.reason or "; ".join(reasons)
            for choice in behind:
                made.setdefault(choice, []).append(change)
        return [choice.fix(changes, self._holds(choice, changes)) for choice, changes in made.items()]

    def _ground(self, choice: Choice) -> Choice | None:
        """Return the choice that this one rests on, and shares the doubt of: an inserted call, or its step's tool."""
        move = choice.move
        read = move.output if isinstance(move, Read) else move.value if isinstance(move, Supply) else None
        if isinstance(read, Output) and isinstance(read.source, Insertion):
            return self.wiring.inserted[int(self.wiring.number(read.source))][1]
        tool = self.wiring.tools.get(move.step) if isinstance(move, Pass | Supply) else None
        return tool if tool and grade_of(tool.fix(()), self.space.policy) == "unsure" else None

    def _holds(self, choice: Choice, changes: list[Change]) -> list[StepNumber]:
        """Return the steps that need a confirm of their own. The readers of a producer wait for the producer's."""
        if len(changes) == 1:
            return [changes[0].step]
        first, *others = dict.fromkeys(change.step for change in changes)
        is_producer = first in self.wiring.inserted or (
            isinstance(choice.move, moves.Bind) and first == choice.move.source
        )
        return [first, *(step for step in others if not (is_producer and self.wiring.depends(step, first)))]

    def _attach_silent(self) -> None:
        """Attach each choice that made no change of its own to the change that serves it, with its cost and doubt."""
        owners: dict[Choice, list[Choice]] = {}
        for causes in self.causes.values():
            for choice in causes:
                owners.setdefault(choice, causes)
        for choice in self.choices if self.causes else ():
            if choice not in owners and (choice.cost or not is_certain(choice.signals)):
                own = self.wiring.reads.get(choice.move.use, (None, []))[1] if isinstance(choice.move, Read) else []
                related = (owners[cause] for cause in (*own, *self.wiring.relabelled.values()) if cause in owners)
                next(related, next(iter(self.causes.values()))).append(choice)


def _placements(wiring: Wiring, asker: Asker) -> Iterator[tuple[Change, list[Choice]]]:
    """Yield the changes that insert and move calls, each with the choice behind it."""
    current = list(range(len(wiring.flow.steps)))
    for position, number in enumerate(wiring.order):
        if number in wiring.inserted:
            insertion, choice = wiring.inserted[number]
            tool = insertion.tool
            arguments = {
                name: wiring.value(value) if value else asker.value(number, tool, (name,), tool.input.at((name,)))[0]
                for name, value in insertion.arguments.items()
            }
            call = {"name": tool.name, "arguments": arguments, "label": wiring.labels[number], "id": None}
            current.insert(position, number)
            yield Change("insert_call", StepNumber(number), (), None, {"position": position, "call": call}), [choice]
        elif current[position] != number:
            before = current.index(number, position)
            current.insert(position, current.pop(before))
            yield Change("move_call", StepNumber(number), (), before, position), [wiring.hoisted[number]]


class _StepEditor:
    """Makes the changes of one step. Names go first, so that all later paths are those of the output."""

    def __init__(self, editor: Editor, index: int, step: Step, choices: list[Choice]) -> None:
        self.space = editor.space
        self.flow = editor.space.flow
        self.wiring = editor.wiring
        self.asker = editor.asker
        self.causes = editor.causes
        self.index = StepNumber(index)  # no step has moved yet
        self.step = step
        self.choices = choices
        self.tool: Tool | None = self.flow.tools[index]
        self.arguments = step.arguments
        self.rewritten: set[str] = set()
        self.renamed: dict[str | int, str | None] = {}

    def edit(self) -> None:
        """Add the step's changes to the editor's."""
        self._names()
        asks: dict[str | Use, Choice] = {}
        for choice in self.choices:
            if isinstance(choice.move, moves.Ask):
                asks[choice.move.target] = choice
        if asks or self.wiring.reads or self.wiring.relabelled:
            self._references(asks)
        for choice in self.choices:
            move = choice.move
            if isinstance(move, Pass):
                if move.mend.reason or move.mend.holes:
                    self._value(choice, move)
            elif isinstance(move, Supply):
                self._add(choice, "add_argument", (move.parameter,), None, self.wiring.value(move.value))
            elif isinstance(move, moves.Ask) and isinstance(move.target, str):
                path = (move.target,)
                self._add(
                    choice,
                    "add_argument",
                    path,
                    None,
                    *self.asker.value(self.index, self.tool, path, self._schema(path)),
                )

    def _add(self, cause: Choice, kind: EditKind, path: Path, before: Json, after: Json, reason: str = "") -> None:
        self.causes[Change(kind, self.index, path, before, after, 0, reason)] = [cause]

    def _names(self) -> None:
        if cause := self.wiring.relabelled.get(self.index):
            self._add(cause, "set_label", (), self.step.label, self.wiring.labels[self.index])
        for choice in self.choices:
            move = choice.move
            if isinstance(move, Pass):
                if move.argument != move.parameter:
                    self.renamed[move.argument] = move.parameter
                    self._add(choice, "rename_argument", (move.argument,), move.argument, move.parameter)
            elif isinstance(move, moves.CallTool):
                self.tool = self.flow.catalog[move.name]
                self._add(choice, "rename_tool", (), self.step.name, move.name)
            elif isinstance(move, moves.Drop):
                self.renamed[move.argument] = None
                self._add(choice, "drop_argument", (move.argument,), self.arguments[move.argument], None)
            elif isinstance(move, moves.Rewrite):
                self._add(choice, move.kind, move.path, get_at(self.arguments, move.path), move.after)
                self.arguments = with_value(self.arguments, move.path, move.after)
        if renamed := self.renamed:
            given = self.arguments.items()
            self.arguments = {new: value for name, value in given if (new := renamed.get(name, name)) is not None}

    def _references(self, asks: Mapping[str | Use, Choice]) -> None:
        """Rewrite the step's references, with one change for each string that holds any."""
        by_path: dict[Path, list[tuple[Use, str | None, list[Choice]]]] = {}
        for use in (*self.flow.uses[self.index], *self.wiring.stand_ins.get(self.index, ())):
            if (name := self.renamed.get(use.path[0], use.path[0])) is None:
                continue
            piece, causes = (None, [asks[use]]) if use in asks else self._reread(use)
            if causes:
                by_path.setdefault((name, *use.path[1:]), []).append((use, piece, causes))
        for path, changed in by_path.items():
            text = get_at(self.arguments, path)
            position, reason = 0, ""
            pieces: list[Json] = []
            behind: list[Choice] = []
            for use, piece, causes in changed:
                label, _, start, end = use.reference
                # A text around a stand-in is asked for whole, so that the answer can insist on it.
                is_whole = use.whole or (piece is None and not label)
                if piece is None:
                    schema = self._schema(path)
                    piece, reason = self.asker.value(self.index, self.tool, path, schema, None if is_whole else start)
                pieces += text[position:start], piece
                position = end
                behind += causes
            after = piece if is_whole else "".join(map(as_text, pieces)) + text[position:]
            if after != text:
                self.arguments = with_value(self.arguments, path, after)
                self.rewritten.add(as_text(after))
                self.causes[Change("set_reference", self.index, path, text, after, 0, reason)] = behind

    def _reread(self, use: Use) -> tuple[str | None, list[Choice]]:
        """Return the new text of a reference and the choices behind it. There are no choices if it stays."""
        wiring = self.wiring
        if use in wiring.reads:
            output, causes = wiring.reads[use]
        elif use.source in wiring.relabelled and isinstance(use.source, int):
            output, causes = Output(use.source, use.reference.keys), [wiring.relabelled[use.source]]
        else:
            return None, []
        label = wiring.label(output.source)
        if label != use.reference.label:
            return show_reference(label or "", output.keys), causes
        return (None, []) if output.keys == use.reference.keys else (show_reference(label, output.keys), causes[-1:])

    def _value(self, choice: Choice, move: Pass) -> None:
        name, before = move.parameter, self.arguments[move.parameter]
        mended = move.mend
        if before is not self.space.value(self.index, move.argument):
            # A reference inside it has just been rewritten. What the mend must do is the same.
            mended = mend(before, move.schema, self.flow.deferred | self.rewritten)
        if mended.reason:
            inner = _narrowest(before, mended.value)
            after = get_at(mended.value, inner)
            reason = mended.reason if move.argument != name else "; ".join(filter(None, (mended.reason, choice.reason)))
            self._add(choice, "set_value", (name, *inner), get_at(before, inner), after, reason)
        for hole in mended.holes:
            path = (name, *hole)
            value, reason = self.asker.value(self.index, self.tool, path, move.schema.at(hole))
            try:
                self._add(choice, "set_value", path, get_at(mended.value, hole), value, reason)
            except KeyError:
                self._add(choice, "add_argument", path, None, value, reason)

    def _schema(self, path: Path) -> Schema:
        return self.tool.signature(self.arguments).at(path) if self.tool else ANYTHING


def _narrowest(before: Json, after: Json) -> Path:
    """Return the deepest path that holds every difference between two values."""
    if isinstance(before, dict) and isinstance(after, dict) and list(before) == list(after):
        keys: Sequence[str | int] = list(before)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        keys = range(len(before))
    else:
        return ()
    changed = [(key,) for key in keys if canonical(get_at(before, (key,))) != canonical(get_at(after, (key,)))]
    if len(changed) != 1:
        return ()
    return changed[0] + _narrowest(get_at(before, changed[0]), get_at(after, changed[0]))
