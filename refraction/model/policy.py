"""What a caller allows, and knows beyond the catalog."""

import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from refraction.errors import FileError, OptionError
from refraction.files.reading import BUILTIN, builtin_path, parse_data, read_text
from refraction.model.base import Options
from refraction.model.expressions import compiled
from refraction.model.hints import Hints
from refraction.model.policy_tests import PolicyTest
from refraction.model.rules import EXPRESSION_KEYS, Record, Rule, Source, faults_of, literal_faults

Weight = Annotated[int, Field(ge=0, le=10_000)]


class Costs(Options):
    """What each kind of change costs. The cheapest repair wins.

    Breaking a token costs its weight, less where the replacement resembles it.
    """

    tool: Weight = 120
    """Calling another tool than the one named."""
    parameter: Weight = 60
    """Passing an argument under another name."""
    value: Weight = 30
    """Changing a value."""
    source: Weight = 40
    """Reading from another step or memory entry than the one named."""
    key: Weight = 70
    """Reading another key than the one named."""
    order: Weight = 8
    """Moving a step before one that reads it."""
    drop: Weight = 55
    """Dropping an argument that carries a value."""
    binding: Weight = 100
    """Supplying a missing argument from an output or the memory."""
    ask: Weight = 65
    """Asking for a value."""
    insert: Weight = 50
    """Inserting a call. Doubt about its tool adds to this."""
    role: Weight = 30
    """Feeding parameters of one role from two producers, or of opposite roles from one."""
    margin: Weight = 12
    """Not a cost: how much dearer every rival must be for an inferred edit to count as `likely`."""


Effects: TypeAlias = Literal["read_only", "write", "destructive"]

Grounding: TypeAlias = Literal["block", "warn", "off"]
Mode: TypeAlias = Literal["probe", "validate", "repair"]

RESULT_VARIABLES = ("args", "result")

CheckResult: TypeAlias = str | Iterable[str] | bool | None
"""What is wrong with a call or None, or else whether the call may run."""
Check: TypeAlias = Callable[..., CheckResult | Awaitable[CheckResult]]
"""A rule of the caller's own. It is given the call, and `messages`, `calls` or `context` if it has such a parameter."""


@dataclass(frozen=True, slots=True)
class Mapping:
    """Declares that an output key, such as `location.id`, can feed a parameter."""

    key: str
    parameter: str
    from_tool: str | None = None
    to_tool: str | None = None


class Limits(Options):
    """The largest input that is accepted. Past `search_states` it still is, but the repair may not be the cheapest."""

    input_bytes: PositiveInt = 8 * 1024 * 1024
    """The size of the input."""
    steps: PositiveInt = 2_000
    """Calls in a sequence."""
    depth: int = Field(default=64, ge=1, le=100)
    """Nesting of lists and objects. It is at most 100, for the sake of Python's stack."""
    search_states: PositiveInt = 500
    """Partial repairs kept after each decision. Past it, `optimal` is false and inferred edits are confirmed."""
    messages: PositiveInt = 20_000
    """Messages in a history. More raise `HistoryError`."""


class ToolPolicy(Options):
    """Overrides for one tool."""

    aliases: tuple[str, ...] = ()
    """Other names that mean this tool. Using one is a `safe` edit."""
    parameter_aliases: dict[str, str] = Field(default_factory=dict)
    """Other names for its parameters, as `{alias: parameter}`."""
    effects: Effects | None = None
    """`read_only`, `write` or `destructive`. It replaces the catalog's word, which an untrusted server can fake."""
    withheld: bool = False
    """A call that seems to mean this tool is rejected, even if the catalog lacks the tool."""
    withheld_parameters: tuple[str, ...] = ()
    """Parameters that the host supplies. The model may not pass them, and no repair fills or asks for them."""
    grounding: Grounding | None = None
    """Replaces the policy's own."""
    results: Literal["trusted", "untrusted"] | None = None
    """For `untrusted`: all that it returns is the one or the other. By default its fields are trusted, but no prose."""
    destinations: tuple[str, ...] | None = None
    """For `untrusted`: the parameters that say where it sends something, or what it destroys."""
    fails_when: Source | None = None
    """CEL over `result` and `args` that is true when the tool refused a call and did nothing."""
    mode: Mode | None = None
    """Replaces a guard's mode, also for a misspelt call that seems to mean this tool."""

    @model_validator(mode="after")
    def _check_fails_when(self) -> Self:
        if self.fails_when is None:
            return self
        try:
            if not (expression := compiled(self.fails_when, RESULT_VARIABLES)).may_be_boolean:
                raise ValueError("it must be true or false")
            if faults := [*literal_faults(expression.tree)]:
                raise ValueError("; ".join(faults))
        except ValueError as error:
            raise OptionError(f"fails_when is not sound CEL: {error}") from None
        return self


class Policy(Options):
    """What may be repaired, and what may run unattended."""

    defensive: bool = False
    """Confirm `likely` edits too."""
    drop_unknown: bool = False
    """Drop an argument that the tool does not take, without confirmation."""
    insert_calls: bool = True
    """A repair may insert a call, which is always confirmed."""
    reorder: bool = True
    """A repair may move a producer before its reader."""
    references: bool | None = None
    """Whether `$...$` is read as a reference. By default it is when there are labels or a memory."""
    costs: Costs = Costs.model_construct()
    """The weights of a repair."""
    limits: Limits = Limits.model_construct()
    """The bounds on its work."""
    timeout: PositiveFloat | None = None
    """Seconds for the engine. Past it, `search` finishes greedily and `optimal` is false, so results may vary."""
    checks: tuple[Check, ...] = ()
    """Functions of your own that may reject a call."""
    tools: dict[str, ToolPolicy] = Field(default_factory=dict)
    """A `ToolPolicy` for each tool's name."""
    prefixes: tuple[str, ...] = ()
    """What the host puts before these tools' names, such as `mcp__github__`. Taking one off is a `safe` edit.

    A tool whose own name starts with one reads or writes by what follows it.
    """
    mappings: tuple[Mapping, ...] = ()
    """Mappings that hold for every call. One that names a tool outside the catalog has no effect."""
    ordering: tuple[tuple[str, str], ...] = ()
    """Pairs of tools, such as `("log_in", "pay")`: a call to the second needs a call to the first before it."""
    hints: str | Path | None = None
    """A file from `refraction learn`. It is read once, and joins `tools` and `mappings`, whose own entries win."""
    grounding: Grounding | None = None
    """What findings in a conversation do: `block`, `warn` or `off`. By default they block."""
    untrusted: Literal["off", "ask"] = "off"
    """`ask` holds a call for a person if it sends to, or destroys, something that only the prose of a result names."""
    records: dict[str, Record] = Field(default_factory=dict)
    """What the rules are about, by name."""
    rules: tuple[Rule, ...] = ()
    """A business's rules, in CEL."""
    tests: tuple[PolicyTest, ...] = Field(default=(), repr=False)
    """Cases for `refraction policy test`. A guard ignores them."""
    format_version: Literal[1] = Field(default=1, repr=False)
    """The version of a policy file."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the fields from JSON or YAML, or from `builtin:NAME`. Raises `FileError` or `OptionError`."""
        if not isinstance(path, str | os.PathLike):
            raise OptionError(f"Policy.load takes a path, not a {type(path).__name__}")
        if isinstance(path, str) and path.startswith(BUILTIN):
            path = builtin_path(path, "policy", FileError)
        settings = policy_fields(read_text(path), str(path))
        try:
            return cls(**settings)
        except OptionError as error:
            raise OptionError(f"{path}: {error}") from None

    @field_validator("rules", "tests", "records", "tools", mode="before")
    @classmethod
    def _read_entries(cls, entries: Any, field: ValidationInfo) -> Any:
        """Validate the entries one by one, so that an error says which entry has the fault."""
        kind, noun = _ENTRIES[str(field.field_name)]
        if isinstance(entries, dict) and kind in (Record, ToolPolicy):
            return {name: _entry(kind, entry, f"the {noun} {name}") for name, entry in entries.items()}
        if isinstance(entries, list | tuple):
            return [_entry(kind, entry, f"{noun} {number}") for number, entry in enumerate(entries, 1)]
        return entries

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        tested = ((test.name or f"test {number}", test.by) for number, test in enumerate(self.tests, 1))
        if faults := [*faults_of(self.rules, self.records, tested)]:
            raise OptionError("; ".join(faults))
        return self

    @model_validator(mode="after")
    def _take_hints(self) -> Self:
        if self.hints is not None:
            self.__dict__.update(_with_hints(self, Hints.load(self.hints)))
        return self

    def grounding_of(self, tool: str) -> Grounding:
        return self.for_tool(tool).grounding or self.grounding or "block"

    def for_tool(self, name: str) -> ToolPolicy:
        return self.tools.get(name, _NO_OVERRIDES)


def policy_fields(text: str, place: str) -> dict[str, Any]:
    """Read the settings in the text of a policy file. Raises `FileError`."""
    if not isinstance(settings := parse_data(text, place, code_keys=EXPRESSION_KEYS), dict):
        raise FileError(f"{place}: must hold one object of names and values")
    settings.pop("$schema", None)  # for an editor
    return settings


def _entry(kind: type[Options], entry: Any, place: str) -> Any:
    if not (isinstance(entry, dict) and all(isinstance(key, str) for key in entry)):
        return entry
    try:
        return kind(**entry)
    except OptionError as error:
        raise OptionError(f"{entry.get('name') or place}: {error}") from None


def _with_hints(policy: Policy, hints: Hints) -> dict[str, object]:
    tools = dict(policy.tools)
    declared = {alias for overrides in tools.values() for alias in overrides.aliases}
    for hint in hints.tool_aliases:
        if hint.alias not in declared:
            own = tools.get(hint.tool, _NO_OVERRIDES)
            tools[hint.tool] = own.model_copy(update={"aliases": (*own.aliases, hint.alias)})
    for named in hints.parameter_aliases:
        own = tools.get(named.tool, _NO_OVERRIDES)
        aliases = {named.alias: named.parameter} | own.parameter_aliases
        tools[named.tool] = own.model_copy(update={"parameter_aliases": aliases})
    learned = (Mapping(hint.key, hint.parameter, hint.from_tool, hint.to_tool) for hint in hints.mappings)
    return {"tools": tools, "mappings": tuple(dict.fromkeys((*policy.mappings, *learned)))}


_ENTRIES: dict[str, tuple[type[Options], str]] = {
    "rules": (Rule, "rule"),
    "tests": (PolicyTest, "test"),
    "records": (Record, "record"),
    "tools": (ToolPolicy, "tool"),
}
# Defaults need no validation, for which a command would have to build each model as it starts.
_NO_OVERRIDES = ToolPolicy.model_construct()
DEFAULT_POLICY = Policy.model_construct()
