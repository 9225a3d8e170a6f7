"""What is wrong with a policy's rules and records on any catalog. A policy with such a fault does not load."""

from collections.abc import Iterator, Mapping
from typing import get_args

from refraction.model import expression_reads
from refraction.model.expression_program import build, run
from refraction.model.expression_tree import Call, Constant, Name, Node, Select, walk
from refraction.model.expression_values import UnevaluableError
from refraction.model.expressions import compiled
from refraction.model.names import is_pattern, nearest_hint
from refraction.model.origins import Kind
from refraction.model.policy_tests import PolicyTest
from refraction.model.rules import VARIABLES, Record, Rule, title_of
from refraction.model.templates import template_parts

_CALL_FIELDS = ("tool", "args", "result", "outcome", "failed", "time")
_OUTCOMES = ("done", "failed", "not_run", "unknown")
_MENDS = {
    "duration": "; its units are h, m, s and ms, so 60 days are '1440h'",
    "timestamp": "; write a date or a time in ISO 8601, such as '2031-05-04'",
    "matches": "; it takes a regular expression in RE2's syntax",
}


def faults_of(rules: tuple[Rule, ...], records: Mapping[str, Record], tests: tuple[PolicyTest, ...]) -> Iterator[str]:
    for name, record in records.items():
        if name in VARIABLES or not (name.isidentifier() and name.isascii()):
            yield f"a record cannot be named {name!r}: an expression must be able to tell it by that name"
        yield from (f"the record {name}: {fault}" for fault in _record_faults(record))
    for number, rule in enumerate(rules):
        faults = [*_rule_faults(rule, records)] or [*_misreadings(rule)]
        yield from (f"{title_of(rule, number)}: {fault}" for fault in faults)
    titles = [title_of(rule, number) for number, rule in enumerate(rules)]
    for number, test in enumerate(tests, 1):
        for title in (title for title in test.by if title not in titles):
            yield f"{test.name or f'test {number}'}: there is no rule {title!r}{nearest_hint(title, titles)}"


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
    past = expression_reads.past_reads(trees)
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
                case Call("@in", (Constant(kind), Select(Name("origins")))) if kind not in get_args(Kind):
                    yield f"there is no origin {kind!r}, only {', '.join(get_args(Kind))}"


def literal_faults(tree: Node) -> Iterator[str]:
    """The texts that a function will refuse whatever the data, as `duration` does `'60d'`."""
    for node in walk(tree):
        match node:
            case Call("duration" | "timestamp" | "int" | "double", (Constant(str(text)),)):
                trial = node
            case Call("matches", (_, Constant(str(text)))):
                trial = Call("matches", (Constant(""), Constant(text)), is_method=True)
            case Call(function, (_, Constant(str(text))), True) if function.startswith("get"):  # a time zone
                trial = Call(function, (Constant("2031-05-04"), Constant(text)), is_method=True)
            case _:
                continue
        try:
            run(build(trial), {})
        except UnevaluableError:
            yield f"{trial.function}({text!r}) has no value{_MENDS.get(trial.function, '')}"
