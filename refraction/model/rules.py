"""A business's rules, and the records that they are about, as data."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from refraction.model import expression_reads
from refraction.model.expression_tree import Node
from refraction.model.expressions import Expression, compiled
from refraction.model.names import nearest_hint
from refraction.model.options import Options

VARIABLES = ("args", "calls", "context")
EXPRESSION_KEYS = frozenset({"require", "when", "per", "given", "fails_when"})
"""The keys of a policy file under which there is CEL."""

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_WINDOW = re.compile(rf"([0-9]{{1,7}}(?:\.[0-9]+)?) ?([{''.join(_UNITS)}])")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_source(value: Any) -> Any:
    """YAML reads `require: false` as no text."""
    return str(value).lower() if isinstance(value, bool | int) else value


def _as_window(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    if not (isinstance(value, str) and (match := _WINDOW.fullmatch(value.strip()))):
        raise ValueError("must be a number and a unit, such as 90s, 15m, 24h, 30d or 2w")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


def _window_text(window: timedelta) -> str:
    return f"{window.total_seconds():f}".rstrip("0").rstrip(".") + "s"


Window = Annotated[timedelta, BeforeValidator(_as_window), PlainSerializer(_window_text), Field(gt=timedelta(0))]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Source = Annotated[str, BeforeValidator(_as_source)]


class Record(Options):
    """A thing whose state the conversation shows: the latest successful result of one of these tools for its key."""

    lookup: str
    """The tool that gives it."""
    key: str | None = None
    """The parameter that says which one. Leave it out if there is only one, and write `given: {cart: null}`."""
    updated_by: Names = ()
    """Tools that change it."""


class Rule(Options):
    """What must hold for a call of some tools. `given`, `when` and `require` are CEL."""

    tools: Names = Field(min_length=1)
    """The tools whose calls it judges, after repair."""
    require: Source
    """What must be true."""
    message: str = ""
    """What the model is told if it is not."""
    otherwise: Literal["block", "ask"] = "block"
    """`ask` holds the call until a person approves it, where `require` is false."""
    given: dict[str, Source | None] = Field(default_factory=dict)
    """Records by name, each with CEL for its key. A later key may use an earlier record."""
    when: Source | None = None
    """The rule applies only if this is true. Finding that out needs only the records that it uses."""
    if_unknown: Literal["block", "pass"] = "block"
    """`pass` lets the call go if a record has not been looked up."""
    per: Source | None = None
    """CEL for a key, such as `context.user`. `calls` is then that key's, in any conversation. It needs a ledger."""
    within: Window | None = None
    """With `per`, only the calls of this last stretch of time count, such as `24h` or `30d`."""
    name: str = ""
    """Its name in messages and reports. By default it is `rule 1`, and so on."""

    def expression(self, text: str) -> Expression:
        return compiled(text, (*VARIABLES, *self.given))

    @property
    def sources(self) -> list[str]:
        return [text for text in (*self.given.values(), self.when, self.per, self.require) if text is not None]

    @cached_property
    def reads_calls(self) -> bool:
        return any("calls" in self.expression(text).reads for text in self.sources)

    @property
    def past_tools(self) -> frozenset[str] | None:
        """The tools whose entries in `calls` can change its verdict, or None if that may be any."""
        return self._past_reads.tools

    @property
    def past_arguments(self) -> frozenset[str] | None:
        """The arguments that it reads of the entries in `calls`, or None if that may be any."""
        return self._past_reads.arguments

    @property
    def compared_tools(self) -> tuple[str, ...]:
        """The names that it looks for in `calls`."""
        return self._past_reads.compared_tools

    @property
    def reads_results(self) -> bool:
        """Whether it may read a `result` in `calls`. Those are costly to keep."""
        return "result" in self.words or self._past_reads.takes_entries_whole

    @cached_property
    def words(self) -> frozenset[str]:
        """Among them are the names of all fields that it reads, but for the call's own arguments."""
        return frozenset(word for tree in self._trees() for word in expression_reads.fields(tree))

    @cached_property
    def parameters(self) -> dict[str, bool]:
        """The arguments that it reads, and for each whether it allows for its absence."""
        found: dict[str, bool] = {}
        for name, is_guarded in (use for tree in self._trees() for use in expression_reads.parameters(tree)):
            found[name] = found.get(name, False) or is_guarded
        return found

    @cached_property
    def _past_reads(self) -> expression_reads.PastReads:
        return expression_reads.past_reads(self._trees())

    def _trees(self) -> list[Node]:
        return [self.expression(text).tree for text in self.sources]


def title_of(rule: Rule, number: int) -> str:
    """`number` counts from 0."""
    return rule.name or f"rule {number + 1}"


def faults_of(rules: tuple[Rule, ...], records: Mapping[str, Record]) -> Iterator[str]:
    """What is wrong with them on any catalog."""
    for name in records:
        if name in VARIABLES or not (name.isidentifier() and name.isascii()):
            yield f"a record cannot be named {name!r}: an expression must be able to tell it by that name"
    for number, rule in enumerate(rules):
        yield from (f"{title_of(rule, number)}: {fault}" for fault in _rule_faults(rule, records))


def _rule_faults(rule: Rule, records: Mapping[str, Record]) -> Iterator[str]:
    for name, key in rule.given.items():
        if name not in records:
            yield f"there is no record {name!r}{nearest_hint(name, records)}"
        elif key is None and records[name].key:
            yield f"given.{name} needs an expression for its {records[name].key}"
    if rule.within is not None and rule.per is None:
        yield "within needs per, since only a ledger knows when a call ran; for one limit in all, write per: \"'all'\""
    names = [*rule.given]
    if rule.per is not None:
        try:
            compiled(rule.per, ("args", "context"))
        except ValueError as error:
            yield f"per is not sound CEL over args and context: {error}"
    parts = [(f"given.{name}", rule.given[name], names[:place]) for place, name in enumerate(names)]
    for part, text, visible in (*parts, ("when", rule.when, names), ("require", rule.require, names)):
        is_key = part.startswith("given.")
        try:
            if text is not None and not compiled(text, (*VARIABLES, *visible)).may_be_boolean and not is_key:
                yield f"{part} must be true or false"
        except ValueError as error:
            yield f"{part} is not sound CEL: {error}"
