"""Turns the chosen moves into fixes, and their changes in the order in which they are replayed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from refraction.catalog import Schema, Tool
from refraction.catalog.schema import ANYTHING
from refraction.checker import Use
from refraction.differ.asking import Asker
from refraction.differ.wiring import Wiring
from refraction.gate.decision import grade_of
from refraction.gate.table import is_certain
from refraction.model.calls import Step
from refraction.model.edits import Change
from refraction.model.fixes import Fix
from refraction.model.grouping import grouped
from refraction.model.memory import as_text
from refraction.model.values import Json, Path, canonical, get_at, with_value
from refraction.optimizer import moves
from refraction.optimizer.evidence.mending import mend
from refraction.optimizer.moves import Choice, Insertion, Output, Pass, Read, Supply
from refraction.optimizer.workspace import Workspace

_Caused = tuple[Change, list[Choice]]


class Editor:
    def __init__(
        self, written: Sequence[Step], space: Workspace, choices: list[Choice], first_ids: Mapping[Hashable, str] | None
    ) -> None:
        self.space = space
        self.choices = choices
        self.wiring = wiring = Wiring(space.flow, choices)
        self.asker = asker = Asker(space, wiring, first_ids)
        self.causes = dict(_placements(wiring, asker))
        """Each change, with the choices behind it."""
        by_step = grouped((choice.move.step, choice) for choice in choices)
        for index, step in enumerate(written):
            if index in by_step or wiring.relabelled or any(use in wiring.reads for use in space.flow.uses[index]):
                self.causes.update(_StepEditor(self, index, step, by_step.get(index, [])).changes())
        self._attach_silent()

    def fixes(self) -> list[Fix]:
        """A choice's cost goes to its first change."""
        made: dict[Choice, list[Change]] = {}
        for change, causes in self.causes.items():
            change.cost = sum(choice.cost for choice in set(causes) if choice not in made)
            change.reason = change.reason or "; ".join(dict.fromkeys(filter(None, (one.reason for one in causes))))
            for choice in dict.fromkeys((*causes, *filter(None, map(self._ground, causes)))):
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
        first, *others = dict.fromkeys(change.step for change in changes)
        is_producer = first in self.wiring.inserted or (
            isinstance(choice.move, moves.Bind) and first == choice.move.source
        )
        return [first, *(step for step in others if not (is_producer and self.wiring.depends(step, first)))]

    def _attach_silent(self) -> None:
        """A choice can get its way through another's change, such as a new label. Its cost and doubt go there."""
        owners = {choice: causes for causes in reversed(self.causes.values()) for choice in causes}
        for choice in self.choices if self.causes else ():
            if choice not in owners and (choice.cost or not is_certain(choice.signals)):
                own = self.wiring.reads.get(choice.move.use, (None, []))[1] if isinstance(choice.move, Read) else []
                related = (owners[cause] for cause in (*own, *self.wiring.relabelled.values()) if cause in owners)
                next(related, next(iter(self.causes.values()))).append(choice)


def _placements(wiring: Wiring, asker: Asker) -> Iterator[_Caused]:
    current = list(range(len(wiring.flow.steps)))
    for position, number in enumerate(wiring.order) if wiring.hoisted else ():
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
        self.index = index
        self.step = step
        self.choices = choices
        self.tool: Tool | None = self.flow.tools[index]
        self.arguments = step.arguments
        self.rewritten: set[str] = set()
        self.renamed: dict[str | int, str | None] = {}

    def changes(self) -> Iterator[_Caused]:
        yield from self._names()
        yield from self._references()
        for choice in self.choices:
            move = choice.move
            if isinstance(move, Pass) and (move.mend.reason or move.mend.holes):
                yield from self._value(choice, move)
            elif isinstance(move, Supply):
                value = self.wiring.value(move.value)
                yield Change("add_argument", self.index, (move.parameter,), None, value), [choice]
            elif isinstance(move, moves.Ask) and isinstance(move.target, str):
                value, reason = self.asker.value(self.index, self.tool, (move.target,), self._schema((move.target,)))
                yield Change("add_argument", self.index, (move.target,), None, value, reason=reason), [choice]

    def _names(self) -> Iterator[_Caused]:
        index, step = self.index, self.step
        if cause := self.wiring.relabelled.get(index):
            yield Change("set_label", index, (), step.label, self.wiring.labels[index]), [cause]
        for choice in self.choices:
            move = choice.move
            if isinstance(move, moves.Rewrite):
                yield Change(move.kind, index, move.path, get_at(self.arguments, move.path), move.after), [choice]
                self.arguments = with_value(self.arguments, move.path, move.after)
            elif isinstance(move, moves.CallTool):
                self.tool = self.flow.catalog[move.name]
                yield Change("rename_tool", index, (), step.name, move.name), [choice]
            elif isinstance(move, moves.Drop):
                self.renamed[move.argument] = None
                yield Change("drop_argument", index, (move.argument,), self.arguments[move.argument], None), [choice]
            elif isinstance(move, Pass) and move.argument != move.parameter:
                self.renamed[move.argument] = move.parameter
                yield Change("rename_argument", index, (move.argument,), move.argument, move.parameter), [choice]
        names = ((self.renamed.get(name, name), value) for name, value in self.arguments.items())
        self.arguments = {name: value for name, value in names if name is not None}

    def _references(self) -> Iterator[_Caused]:
        """One edit for each string, however many of its references change."""
        asks = {choice.move.target: choice for choice in self.choices if isinstance(choice.move, moves.Ask)}
        by_path: dict[Path, list[Use]] = {}
        for use in self.flow.uses[self.index]:
            if (name := self.renamed.get(use.path[0], use.path[0])) is not None:
                by_path.setdefault((name, *use.path[1:]), []).append(use)
        for path, uses in by_path.items():
            text = get_at(self.arguments, path)
            change, causes = Change("set_reference", self.index, path, text), list[Choice]()
            pieces, position = [], 0
            for use in uses:
                _, _, start, end = use.reference
                if use in asks:
                    piece, change.reason = self.asker.value(
                        self.index, self.tool, path, self._schema(path), None if use.whole else start
                    )
                    causes.append(asks[use])
                else:
                    piece = self._reread(use, causes) or text[start:end]
                pieces += [text[position:start], piece]
                position = end
            change.after = pieces[1] if uses[0].whole else "".join(map(as_text, pieces)) + text[position:]
            if change.after != text:
                self.arguments = with_value(self.arguments, path, change.after)
                self.rewritten.add(as_text(change.after))
                yield change, causes

    def _reread(self, use: Use, found: list[Choice]) -> str | None:
        """The new text of a reference, if it changes."""
        wiring = self.wiring
        if use in wiring.reads:
            output, causes = wiring.reads[use]
        elif use.source in wiring.relabelled and isinstance(use.source, int):
            output, causes = Output(use.source, use.reference.keys), [wiring.relabelled[use.source]]
        else:
            return None
        same_label = wiring.label(output.source) == use.reference.label
        if same_label and output.keys == use.reference.keys:
            return None
        found += causes[-1:] if same_label else causes
        return wiring.reference(output)

    def _value(self, choice: Choice, move: Pass) -> Iterator[_Caused]:
        name, before = move.parameter, self.arguments[move.parameter]
        mended = move.mend
        if before is not self.flow.steps[self.index].arguments[move.argument]:
            # A reference inside it has just been rewritten. What the mend must do is the same.
            mended = mend(before, move.schema, self.flow.deferred | self.rewritten)
        if mended.reason:
            inner = _narrowest(before, mended.value)
            after = get_at(mended.value, inner)
            reason = mended.reason if move.argument != name else "; ".join(filter(None, (mended.reason, choice.reason)))
            yield Change("set_value", self.index, (name, *inner), get_at(before, inner), after, reason=reason), [choice]
        for hole in mended.holes:
            path = (name, *hole)
            value, reason = self.asker.value(self.index, self.tool, path, move.schema.at(hole))
            try:
                yield Change("set_value", self.index, path, get_at(mended.value, hole), value, reason=reason), [choice]
            except KeyError:
                yield Change("add_argument", self.index, path, None, value, reason=reason), [choice]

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
