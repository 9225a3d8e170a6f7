"""What an option does if it is chosen. The differ turns these into edits and questions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from refraction.catalog import Schema, Tool
from refraction.checker import Use
from refraction.gate.decision import Fix
from refraction.gate.signals import Signals, is_doubtful
from refraction.model.edits import Change, EditKind, StepNumber
from refraction.model.questions import confirm_id
from refraction.model.values import Json, Path
from refraction.optimizer.keys import Need
from refraction.optimizer.task import Fact
from refraction.optimizer.values import Mend


@dataclass(slots=True, eq=False)
class Insertion:
    """A call that is not in the input."""

    tool: Tool
    before: int
    """The first step that reads it."""
    purpose: str
    """What it is inserted for. It keeps the ids of its questions apart."""
    arguments: "dict[str, Output | Constant | None]" = field(default_factory=dict)
    """None stands for a value that must be asked for."""


Source: TypeAlias = int | str | Insertion
"""A step, a memory entry or an inserted call."""


class Output(NamedTuple):
    """A key path into a source's result."""

    source: Source
    keys: Path


class Constant(NamedTuple):
    value: Json


class Offer(NamedTuple):
    """An output that could feed a parameter. `needs` and `claims` are those of the option that it becomes."""

    output: Output
    signals: Signals
    cost: int
    reason: str = ""
    needs: tuple[Fact, ...] = ()
    claims: tuple[Fact, ...] = ()
    wants_unread: bool = False
    """Whether it is offered because no step reads its source yet, so that another repair may use the source up."""

    @property
    def convinces(self) -> bool:
        return not is_doubtful(self.signals)


Rewirings: TypeAlias = dict[Use | tuple[int, str], list[Offer]]
"""What a plan's structure offers each reference or stand-in, and each missing parameter of a step."""


def decision_name(need: Need | Use) -> tuple[Hashable, ...]:
    """Return the name of the decision about what feeds a parameter."""
    if isinstance(need, Need):
        return "missing", need.step, need.name
    return "reference", need.step, need.path, need.reference.start


@dataclass(slots=True)
class Move:
    """What an option does to a step, with the evidence for it."""

    step: int
    signals: Signals
    reason: str


@dataclass(slots=True)
class Rewrite(Move):
    """A change with one reading, made before anything else is weighed."""

    kind: EditKind
    path: Path
    after: Json


@dataclass(slots=True)
class CallTool(Move):
    name: str


@dataclass(slots=True)
class Pass(Move):
    """Pass an argument to a parameter, under another name or with a mended value."""

    argument: str
    parameter: str
    schema: Schema
    mend: Mend
    by_name: bool = True


@dataclass(slots=True)
class Drop(Move):
    argument: str


@dataclass(slots=True)
class Bind(Move):
    """Let every use of a dangling label read one source."""

    label: str
    source: Source
    uses: list[Use]
    adopt: bool = False
    """Whether the source's own label is the mistake, rather than the references."""


@dataclass(slots=True)
class Read(Move):
    """Make a reference, or a stand-in, read an output."""

    use: Use
    output: Output


@dataclass(slots=True)
class Insert(Move):
    insertion: Insertion


@dataclass(slots=True)
class Supply(Move):
    """Give a missing argument a value."""

    parameter: str
    value: Output | Constant


@dataclass(slots=True)
class Ask(Move):
    """Ask for a missing argument, or for what a reference should have read."""

    target: str | Use


@dataclass(slots=True, eq=False)
class Choice:
    """A chosen move, with all that is known for and against it."""

    move: Move
    signals: Signals
    cost: int
    reason: str
    decision: tuple[Hashable, ...]
    meaning: Hashable
    rival: int | None

    def fix(self, edits: Sequence[Change], holds: Sequence[StepNumber] | None = None) -> Fix:
        """Return the fix that makes these edits. The calls are repaired before any moves, so places are numbers."""
        places = [use.step for use in self.move.uses] if isinstance(self.move, Bind) else [self.move.step]
        affects = [*map(StepNumber, places)]
        return Fix(edits, self.signals, confirm_id(self.decision, self.meaning), self.rival, affects, holds)
