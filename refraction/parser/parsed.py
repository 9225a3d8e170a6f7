"""The parser's result: the steps, and the record of how they were written that lets them be written back."""

import copy
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction.messages.events import Form
from refraction.messages.fields import fields_of
from refraction.messages.provider import Provider
from refraction.messages.providers import PROVIDERS
from refraction.model.calls import Step
from refraction.model.issues import Issue
from refraction.model.values import Json, Path
from refraction.parser.faults import Note

# Where each call stood in the input


_MAX_OUTLINE = 100


class Wording(NamedTuple):
    """How a call was written in text: `head`, its name, `middle`, its arguments, `tail`."""

    style: Literal["python", "object", "json", "markup", "step"]
    head: str = ""
    middle: str = ""
    tail: str = ""
    parameter: str = ""
    """In markup, one argument, with `{key}` and `{value}` where those go. In a step, set if they have no names."""
    separator: str = "\n"
    """What would stand between this call and one added after it."""


class CallPlace(NamedTuple):
    path: Path = ()
    """From the input to the call object, or to the text that holds the call."""
    form: Form | None = None
    """None for a call in text."""
    span: tuple[int, int] = (0, 0)
    wording: Wording = Wording("python")
    as_written: bool = True
    """Whether the call's own text or object says exactly what its step does."""
    pack_id: str | None = None
    """For a call unpacked from a parallel one, that one's id, or "" if it has none."""
    host: str | None = None
    """For a call in a message's text, that message's provider."""
    message: Path = ()

    @property
    def slot(self) -> tuple[Path, tuple[int, int]]:
        """Where the call stands in the input. Calls that were nested or packed together share one."""
        return self.path, self.span

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.form.provider if self.form else self.host or "plain"]

    @property
    def message_path(self) -> Path:
        """The path to the message whose text or list holds the call."""
        return self.message if self.host else self.path[:-2]


class UnpicklableInput:
    """An input that does not pickle. In another process it comes back as dicts and lists."""

    def __init__(self, source: Any) -> None:
        self._source = _copied(source)

    def restore(self) -> Any:
        return _copied(self._source)

    def __deepcopy__(self, _: Any) -> "UnpicklableInput":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return UnpicklableInput, (_outline(self._source, 0, {}),)


Snapshot: TypeAlias = bytes | UnpicklableInput | str | list[Any] | dict[str, Any]
"""An input pickled or held, or else text or plain data that nobody else can reach."""


class SourceMap(NamedTuple):
    snapshot: Snapshot | None = None
    places: tuple[CallPlace, ...] | None = ()
    """One for each step. None if the input is a list of plain call objects."""
    namespaces: Mapping[str, str] = {}
    """Of the catalog's tools that have one."""

    def source(self) -> Any:
        """The input as it was when it was parsed."""
        if isinstance(self.snapshot, bytes):  # only those that `snapshot_of` made: an input of bytes is pickled too
            return pickle.loads(self.snapshot)
        return self.snapshot.restore() if isinstance(self.snapshot, UnpicklableInput) else _copied(self.snapshot)

    def place(self, step: int) -> CallPlace:
        return CallPlace((step,), Form()) if self.places is None else self.places[step]


def snapshot_of(source: Any) -> bytes | UnpicklableInput | str:
    """Copy the input. Pickling is the cheapest deep copy that keeps an SDK's types."""
    if type(source) is str:
        return source
    try:
        return pickle.dumps(source, pickle.HIGHEST_PROTOCOL)
    except Exception:  # a class of the caller's can fail in any way
        return UnpicklableInput(source)


def _copied(source: Any) -> Any:
    with suppress(Exception):
        return copy.deepcopy(source)
    return source


def _outline(node: Any, depth: int, done: dict[int, Any]) -> Any:
    if node is None or type(node) in (str, int, float, bool):
        return node
    if id(node) not in done and depth < _MAX_OUTLINE:
        if isinstance(node, list | tuple):
            done[id(node)] = [_outline(item, depth + 1, done) for item in node]
        else:
            done[id(node)] = {str(key): _outline(item, depth + 1, done) for key, item in fields_of(node).items()}
    return done.get(id(node))


# How a plan was written


Links: TypeAlias = frozenset[tuple[str, str]]
"""The labels of a step, and of one that the plan says comes after it."""


class StepObject(NamedTuple):
    """Where a step's object stands in its plan, and where that object keeps its parts."""

    path: Path
    tool: Path
    arguments: Path
    style: Literal["object", "encoded", "pairs", "values", "value", "flat", "keyed", "call"] = "object"
    """With `keyed`, the tool's name is the key of the arguments. With `call`, both are one text: `f(a=1)`."""
    names: tuple[Path, ...] = ()
    """Where it has names of its own. With none, its name may be its key in the plan."""
    waits: Path = ()
    """Where it lists the steps that it waits for."""
    pair: tuple[str, str] = ("name", "value")


class StepLine(NamedTuple):
    """A step on a line: `before`, its name or number, `after`, the call, and `tail`."""

    before: str = ""
    after: str = ""
    lead: int = 0
    """How much of this precedes the call's own span."""
    brackets: str = "()"
    is_positional: bool = False
    is_named_last: bool = False


@dataclass(slots=True, eq=False)
class PlanEntry:
    """What a plan says of a step, besides its call."""

    names: list[str] = field(default_factory=list)
    number: int | None = None
    outputs: dict[str, Path] = field(default_factory=dict)
    """The names that it gives to its result, or to keys of that."""
    waits_for: list["PlanEntry"] = field(default_factory=list)
    unnamed: list[Json] = field(default_factory=list)
    """Arguments by position. Which parameter each is for depends on what its references read."""
    node: StepObject | None = None
    line: StepLine | None = None
    unquoted: set[str] = field(default_factory=set)
    """Values that have no quotes, and are no literals unless they are references."""
    variables: dict[str, str] = field(default_factory=dict)
    """The references that were written as Python's variables, each with that text."""
    linked: list[str] = field(default_factory=list)
    """The arguments that a link gives, and not the step itself."""
    order: list[str] = field(default_factory=list)
    """Its tool's parameters."""
    only_key: Path = ()
    """Of a result that has one, which a reference may leave out."""
    is_in_item: bool = False
    """Whether its number is that of the prose around it, which is never rewritten."""
    is_nested: bool = False
    """Whether it was written as an argument of the call that reads it."""
    has_idle_siblings: bool = False
    """Whether its list has items that call nothing, which a reference by place may or may not count."""
    is_sound: bool = True
    """Whether the plan's own runner would read it as it was read here."""
    is_foreign: bool = False
    """Whether its very form is a planner's."""


class Spelling(NamedTuple):
    """A reference is `head`, the name of its step, and `tail`. Other keys would go between `inner` and `closer`."""

    head: str
    tail: str = ""
    inner: str = ""
    closer: str = ""
    key: str = ".{}"
    first: int | None = None
    """The number of the first step, if steps are named by their places."""
    name: str | None = None
    """What it calls the step, if that is not by its place."""
    form: Literal["text", "bare", "json"] = "text"


@dataclass(slots=True)
class Notation:
    entries: list[PlanEntry]
    """One for each step."""
    labels: list[str | None]
    """As they were written."""
    usual: Spelling | None
    """For the references that a repair makes. None is `$label.key$`."""
    spellings: dict[tuple[str, Path], Spelling] = field(default_factory=dict)


def are_lines(entries: list[PlanEntry]) -> bool:
    """Whether the steps are lines that are numbered in a row, and so get new numbers when they move."""
    numbers = [entry.number for entry in entries if entry.number is not None]
    is_row = bool(numbers) and numbers == [*range(numbers[0], numbers[0] + len(numbers))]
    return is_row and all(entry.line or (entry.number is not None and not entry.node) for entry in entries)


BRACES = Spelling("{{", "}}", "", "}}")


# The result


@dataclass(slots=True)
class Parsed:
    """The calls that an input holds. It shares nothing mutable with that input."""

    steps: Sequence[Step]
    notes: Sequence[tuple[int, Note]] = ()
    """The liberties taken in reading, each with its step."""
    issues: Sequence[Issue] = ()
    """What could not be read. An error rejects its step, or every step if it names none."""
    origin: SourceMap = field(default=SourceMap(), repr=False, compare=False)
    """What `to_native` and `tool_errors` need to know of the input."""
    notation: Notation | None = field(default=None, repr=False, compare=False)
    links: Links | None = None
    """None unless the input is in a planner's notation."""
    are_parallel: bool = False
    """Whether the steps are a provider's own calls, which its client runs side by side."""
    has_prose: bool = False
    """Whether they stand in a message's text that is more than calls, and so may be an answer that shows them."""

    def unreadable_steps(self) -> set[int]:
        """Return the steps that could not be read. They are neither checked nor repaired."""
        steps = {issue.step for issue in self.issues if issue.severity == "error"}
        return set(range(len(self.steps))) if None in steps else {step for step in steps if step is not None}


def is_batch(steps: Sequence[Step], are_parallel: bool) -> bool:
    """Whether nobody runs these in order, so that none can read another. Ids without labels show that too."""
    return not any(step.label for step in steps) and (are_parallel or all(step.id is not None for step in steps))
