"""A business's rules and the records that they are about, as data, and the faults that keep them from loading."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

from refraction.model.base import Options
from refraction.model.calls import Kind
from refraction.model.expressions import Expression, compiled, template_parts
from refraction.model.expressions.program import build, run
from refraction.model.expressions.reads import PastReads, fields, parameters, past_reads, record_fields
from refraction.model.expressions.tree import CallNode, ConstantNode, Name, Node, Select, walk
from refraction.model.expressions.values import UnevaluableError
from refraction.model.names import ToolNames, is_pattern, nearest_hint

VARIABLES = ("args", "calls", "context", "now", "origins", "user_text")
EXPRESSION_KEYS = frozenset({"require", "when", "per", "given", "fails_when"})
"""The keys of a policy file under which there is CEL."""

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_WINDOW = re.compile(rf"([0-9]{{1,7}}(?:\.[0-9]+)?) ?([{''.join(_UNITS)}])")
_TURNS = re.compile(r"([0-9]{1,7}) ?turns?")
_TEXT = {"type": "string"}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_source(value: Any) -> Any:
    """Turn a value that YAML did not read as text, such as `require: false`, back into CEL."""
    return str(value).lower() if isinstance(value, bool | int) else value


def _as_window(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    if not (isinstance(value, str) and (match := _WINDOW.fullmatch(value.strip()))):
        raise ValueError("must be a number and a unit, such as 90s, 15m, 24h, 30d or 2w")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


def _window_text(window: timedelta) -> str:
    return f"{window.total_seconds():f}".rstrip("0").rstrip(".") + "s"


def _as_age(value: Any) -> int | timedelta:
    if isinstance(value, str) and (match := _TURNS.fullmatch(value.strip())):
        return int(match[1])
    if type(value) is int and value >= 0:
        return value
    with suppress(ValueError):
        if (window := _as_window(value)) > timedelta(0):
            return cast(timedelta, window)
    raise ValueError("must be a number of the user's turns, such as 0 or '2 turns', or a time, such as 90s, 15m or 24h")


Window = Annotated[
    timedelta,
    Field(gt=timedelta(0)),
    BeforeValidator(_as_window),
    PlainSerializer(_window_text),
    WithJsonSchema(_TEXT | {"pattern": f"^{_WINDOW.pattern}$"}),
]
Age = Annotated[
    int | timedelta,
    PlainValidator(_as_age),
    PlainSerializer(lambda age: age if isinstance(age, int) else _window_text(age)),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 0, "pattern": f"^({_TURNS.pattern}|{_WINDOW.pattern})$"}),
]
Names = Annotated[
    tuple[str, ...], BeforeValidator(_listed), WithJsonSchema({"type": ["array", "string"], "items": _TEXT})
]
Source = Annotated[str, BeforeValidator(_as_source), WithJsonSchema({"type": ["string", "boolean", "integer"]})]
if TYPE_CHECKING:
    Tools = ToolNames
else:
    Tools = Annotated[Names, AfterValidator(ToolNames)]


class Record(Options):
    """A thing whose state the conversation shows: the latest successful result of one of these tools for its key."""

    lookup: str
    """The tool that gives it."""
    key: str | None = None
    """The parameter that says which one. Leave it out if there is only one, and write `given: {cart: null}`."""
    updated_by: Tools = ToolNames()
    """Tools that change it, by name or pattern."""
    changes_only: dict[str, Names] = Field(default_factory=dict)
    """For a tool of `updated_by`, the only fields that it changes. A rule that reads none does not wait for it."""
    listed_by: Tools = ToolNames()
    """Tools whose result is a list of such records."""
    listed_key: str | None = None
    """The field in which a listed record has its key. By default it is `key`, or `id` for a key such as `order_id`."""
    max_age: Age | None = None
    """Past this it must be looked up again: a number of the user's turns, or a time such as `5m`."""

    @cached_property
    def tools(self) -> ToolNames:
        """All tools that give, list or change it."""
        return ToolNames((self.lookup, *self.updated_by, *self.listed_by))

    def is_changed_by(self, tool: str) -> bool:
        """Whether a tool changes it.

        A pattern in `updated_by` does not take in the tools that look it up or list it.
        """
        if tool in self.updated_by.exact:
            return True
        return tool in self.updated_by and tool != self.lookup and tool not in self.listed_by


class Rule(Options):
    """What must hold for a call of some tools. `given`, `when` and `require` are CEL."""

    tools: Tools = Field(min_length=1, json_schema_extra={"minItems": 1})
    """The tools whose calls it judges, after repair. In a pattern such as `pay*`, a `*` stands for any text."""
    require: Source
    """What must be true."""
    message: str = ""
    """What the model is told if it is not. `${expression}` in it stands for that value."""
    otherwise: Literal["block", "ask"] = "block"
    """`ask` holds the call until a person approves it, where `require` is false."""
    given: dict[str, Source | None] = Field(default_factory=dict)
    """Records by name, each with CEL for its key. A later key may use an earlier record. A list gives a list."""
    when: Source | None = None
    """The rule applies only if this is true. Finding that out needs only the records that it uses."""
    if_unknown: Literal["block", "pass"] = "block"
    """`pass` lets the call go if a record has not been looked up."""
    per: Source | None = None
    """CEL for a key, such as `context.user`. `calls` is then that key's, in any conversation. It needs a ledger."""
    within: Window | None = None
    """With `per`, only the calls of this last stretch of time count, such as `24h` or `30d`."""
    mode: Literal["probe"] | None = None
    """`probe` only watches this rule: what it finds is a warning, and the call runs."""
    name: str = ""
    """Its name in messages and reports. By default it is `rule 1`, and so on."""

    def judges(self, tool: str, records: Mapping[str, Record]) -> bool:
        """Whether it applies to a tool.

        A pattern leaves out the tools that give the rule's own records, or those could never be had.
        """
        if tool in self.tools.exact:
            return True
        own = (records[name] for name in self.given)
        return tool in self.tools and not any(tool == record.lookup or tool in record.listed_by for record in own)

    def expression(self, text: str) -> Expression:
        return compiled(text, (*VARIABLES, *self.given))

    @property
    def message_parts(self) -> tuple[str, ...]:
        """Texts and expressions in turn."""
        return template_parts(self.message, (*VARIABLES, *self.given))

    @property
    def sources(self) -> list[str]:
        """Its expressions, with those of its message."""
        return [*self._conditions, *self.message_parts[1::2]]

    @cached_property
    def reads(self) -> frozenset[str]:
        """The variables that it uses."""
        return frozenset(name for text in self.sources for name in self.expression(text).reads)

    @cached_property
    def reads_calls(self) -> bool:
        return "calls" in self.reads

    @property
    def is_enforced(self) -> bool:
        return self.mode != "probe"

    def fields_of(self, record: str, *, is_list: bool) -> frozenset[str] | None:
        """The fields of one of its records that can change its verdict, or None if that may be any."""
        return self._record_fields[record, is_list]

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
        """The names and texts in its expressions. They include each field that it reads outside `args`."""
        return frozenset(word for tree in self._trees() for word in fields(tree))

    @cached_property
    def parameters(self) -> dict[str, bool]:
        """The arguments that it reads, and for each whether it allows for its absence."""
        found: dict[str, bool] = {}
        for name, is_guarded in (use for tree in self._trees() for use in parameters(tree)):
            found[name] = found.get(name, False) or is_guarded
        return found

    @cached_property
    def traced_parameters(self) -> frozenset[str] | None:
        """The arguments whose origins it reads, or None if that may be any."""
        return record_fields(self._trees(), "origins", is_list=False)

    @cached_property
    def _past_reads(self) -> PastReads:
        return past_reads(self._trees())

    @cached_property
    def _record_fields(self) -> dict[tuple[str, bool], frozenset[str] | None]:
        trees = [self.expression(text).tree for text in self._conditions]
        uses = ((name, is_list) for name in self.given for is_list in (False, True))
        return {use: record_fields(trees, use[0], is_list=use[1]) for use in uses}

    @property
    def _conditions(self) -> list[str]:
        return [text for text in (*self.given.values(), self.when, self.per, self.require) if text is not None]

    def _trees(self) -> list[Node]:
        return [self.expression(text).tree for text in self.sources]


def title_of(rule: Rule, number: int) -> str:
    """Return a rule's name, or else one from its number, which counts from 0."""
    return rule.name or f"rule {number + 1}"


_CALL_FIELDS = ("tool", "args", "result", "outcome", "failed", "time")
_OUTCOMES = ("done", "failed", "not_run", "unknown")
_MENDS = {
    "duration": "; its units are h, m, s and ms, so 60 days are '1440h'",
    "timestamp": "; write a date or a time in ISO 8601, such as '2031-05-04'",
    "matches": "; it takes a regular expression in RE2's syntax",
}


def faults_of(
    rules: tuple[Rule, ...], records: Mapping[str, Record], tested: Iterable[tuple[str, Sequence[str]]]
) -> Iterator[str]:
    """What is wrong with a policy whatever the catalog. `tested` gives the rules that each of its tests names."""
    for name, record in records.items():
        if name in VARIABLES or not (name.isidentifier() and name.isascii()):
            yield f"a record cannot be named {name!r}: an expression must be able to tell it by that name"
        yield from (f"the record {name}: {fault}" for fault in _record_faults(record))
    for number, rule in enumerate(rules):
        faults = [*_rule_faults(rule, records)] or [*_misreadings(rule)]
        yield from (f"{title_of(rule, number)}: {fault}" for fault in faults)
    titles = [title_of(rule, number) for number, rule in enumerate(rules)]
    for test, named in tested:
        for title in (title for title in named if title not in titles):
            yield f"{test}: there is no rule {title!r}{nearest_hint(title, titles)}"


def _record_faults(record: Record) -> Iterator[str]:
    if is_pattern(record.lookup):
        yield "lookup must be one tool, and not a pattern"
    if record.listed_by and record.key is None:
        yield "listed_by needs key, to tell the items of a list apart"
    if record.listed_key and not record.listed_by:
        yield "listed_key needs listed_by"
    for tool in record.changes_only:
        if is_pattern(tool) or tool not in record.updated_by:
            yield f"changes_only names {tool!r}, which is no tool of updated_by{nearest_hint(tool, record.updated_by)}"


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
    try:
        template_parts(rule.message, (*VARIABLES, *names))
    except ValueError as error:
        yield f"in the message, {error}"


def _misreadings(rule: Rule) -> Iterator[str]:
    """Sound CEL that can never have a value, or never be true."""
    trees = [rule.expression(text).tree for text in rule.sources]
    past = past_reads(trees)
    for field in past.fields:
        if field not in _CALL_FIELDS:
            yield f"an entry of calls has no field {field!r}, only {', '.join(_CALL_FIELDS)}"
    for outcome in past.compared_outcomes:
        if outcome not in _OUTCOMES:
            yield f"there is no outcome {outcome!r}, only {', '.join(_OUTCOMES)}"
    for tool in filter(is_pattern, past.compared_tools):
        yield f"an expression takes {tool!r} for a name; for a pattern, use c.tool.startsWith() or c.tool.matches()"
    for tree in trees:
        yield from literal_faults(tree)
        for node in walk(tree):
            match node:
                case CallNode("@in", (ConstantNode(kind), Select(Name("origins")))) if kind not in get_args(Kind):
                    yield f"there is no origin {kind!r}, only {', '.join(get_args(Kind))}"


def literal_faults(tree: Node) -> Iterator[str]:
    """The texts that a function will refuse whatever the data, as `duration` does `'60d'`."""
    for node in walk(tree):
        match node:
            case CallNode("duration" | "timestamp" | "int" | "double", (ConstantNode(str(text)),)):
                trial = node
            case CallNode("matches", (_, ConstantNode(str(text)))):
                trial = CallNode("matches", (ConstantNode(""), ConstantNode(text)), is_method=True)
            case CallNode(function, (_, ConstantNode(str(text))), True) if function.startswith("get"):  # a time zone
                trial = CallNode(function, (ConstantNode("2031-05-04"), ConstantNode(text)), is_method=True)
            case _:
                continue
        try:
            run(build(trial), {})
        except UnevaluableError:
            yield f"{trial.function}({text!r}) has no value{_MENDS.get(trial.function, '')}"
