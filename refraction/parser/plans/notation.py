"""How a plan was written, as far as is needed to read its references and to write it back."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from refraction.model.values import Json, Path

Links: TypeAlias = frozenset[tuple[str, str]]
"""The labels of a step, and of one that the plan says comes after it."""


class Node(NamedTuple):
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


class Line(NamedTuple):
    """A step on a line: `before`, its name or number, `after`, the call, and `tail`."""

    before: str = ""
    after: str = ""
    lead: int = 0
    """How much of this precedes the call's own span."""
    brackets: str = "()"
    is_positional: bool = False
    is_named_last: bool = False


@dataclass(slots=True, eq=False)
class Entry:
    """What a plan says of a step, besides its call."""

    names: list[str] = field(default_factory=list)
    number: int | None = None
    outputs: dict[str, Path] = field(default_factory=dict)
    """The names that it gives to its result, or to keys of that."""
    waits_for: list["Entry"] = field(default_factory=list)
    unnamed: list[Json] = field(default_factory=list)
    """Arguments by position. Which parameter each is for depends on what its references read."""
    node: Node | None = None
    line: Line | None = None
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
    entries: list[Entry]
    """One for each step."""
    labels: list[str | None]
    """As they were written."""
    usual: Spelling | None
    """For the references that a repair makes. None is `$label.key$`."""
    spellings: dict[tuple[str, Path], Spelling] = field(default_factory=dict)


def are_lines(entries: list[Entry]) -> bool:
    """Whether the steps are lines that are numbered in a row, and so get new numbers when they move."""
    numbers = [entry.number for entry in entries if entry.number is not None]
    is_row = bool(numbers) and numbers == [*range(numbers[0], numbers[0] + len(numbers))]
    return is_row and all(entry.line or (entry.number is not None and not entry.node) for entry in entries)
