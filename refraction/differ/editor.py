"""Turns the chosen moves into fixes, and their changes in the order in which they are replayed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.checker import Use
from refraction.differ.asking import Asker
from refraction.differ.wiring import Wiring
from refraction.gate.decision import Fix, grade_of
from refraction.gate.signals import is_certain
from refraction.model.calls import Step
from refraction.model.edits import Change, EditKind
from refraction.model.memory import as_text
from refraction.model.references import show_reference
from refraction.model.values import Json, Path, canonical, get_at, with_value
from refraction.optimizer import moves
from refraction.optimizer.evidence.mending import mend
from refraction.optimizer.moves import Choice, Insertion, Output, Pass, Read, Supply
from refraction.optimizer.workspace import Workspace


class Editor:
    def __init__(
        self, written: Sequence[Step], space: Workspace, choices: list[Choice], first_ids: Mapping[Hashable, str] | None
    ) -> None:
        self.space = space
        self.choices = choices
        self.wiring = wiring = Wiring(space.flow, choices)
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
        """A choice's cost goes to its first change."""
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
        """A choice is as doubtful as the one that it rests on: an inserted call, or its own step's tool."""
        move = choice.move
        read = move.output if isinstance(move, Read) else move.value if isinstance(move, Supply) else None
        if isinstance(read, Output) and isinstance(read.source, Insertion):
            return self.wiring.inserted[int(self.wiring.number(read.source))][1]
        tool = self.wiring.tools.get(move.step) if isinstance(move, Pass | Supply) else None
        return tool if tool and grade_of(tool.fix(()), self.space.policy) == "unsure" else None

    def _holds(self, choice: Choice, changes: list[Change]) -> list[int]:
        """A confirm on a producer stops its readers too."""
        if len(changes) == 1:
            return [changes[0].step]
        first, *others = dict.fromkeys(change.step for change in changes)
        is_producer = first in self.wiring.inserted or (
            isinstance(choice.move, moves.Bind) and first == choice.move.source
        )
        return [first, *(step for step in others if not (is_producer and self.wiring.depends(step, first)))]

    def _attach_silent(self) -> None:
        """A choice can get its way through another's change, such as a new label. Its cost and doubt go there."""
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
            yield Change("insert_call", number, (), None, {"position": position, "call": call}), [choice]
        elif current[position] != number:
            before = current.index(number, position)
            current.insert(position, current.pop(before))
            yield Change("move_call", number, (), before, position), [wiring.hoisted[number]]


class _StepEditor:
    """Names come first, so that the paths of all later edits are those of the output."""

    def __init__(self, editor: Editor, index: int, step: Step, choices: list[Choice]) -> None:
        self.flow = editor.space.flow
        self.wiring = editor.wiring
        self.asker = editor.asker
        self.causes = editor.causes
        self.index = index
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
        """One edit for each string, however many of its references change."""
        by_path: dict[Path, list[tuple[Use, str | None, list[Choice]]]] = {}
        for use in self.flow.uses[self.index]:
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
                _, _, start, end = use.reference
                if piece is None:
                    schema = self._schema(path)
                    piece, reason = self.asker.value(self.index, self.tool, path, schema, None if use.whole else start)
                pieces += text[position:start], piece
                position = end
                behind += causes
            after = piece if use.whole else "".join(map(as_text, pieces)) + text[position:]
            if after != text:
                self.arguments = with_value(self.arguments, path, after)
                self.rewritten.add(as_text(after))
                self.causes[Change("set_reference", self.index, path, text, after, 0, reason)] = behind

    def _reread(self, use: Use) -> tuple[str | None, list[Choice]]:
        """The new text of a reference and the choices behind it, if it changes."""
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
        if before is not self.flow.steps[self.index].arguments[move.argument]:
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
    """The deepest path that holds every difference between two values."""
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
