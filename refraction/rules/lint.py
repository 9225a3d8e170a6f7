"""Slips in a policy's expressions that `policy check` looks for. A guard does not: they keep no policy from running."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from refraction.catalog import Catalog, Schema, Tool
from refraction.model.expressions import reads
from refraction.model.expressions.tree import LIST, CallNode, ConstantNode, Name, Node, Select, walk
from refraction.model.expressions.values import surely
from refraction.model.names import nearest_hint
from refraction.model.policy import Policy
from refraction.model.rules import Record, Rule, title_of
from refraction.model.values import Json, show_value

_COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")
_TYPES: dict[type, set[str]] = {
    bool: {"boolean"},
    str: {"string"},
    int: {"integer", "number"},
    float: {"integer", "number"},
}


class Remark(NamedTuple):
    severity: Literal["error", "warning", "note"]
    """A note is about something that may be meant."""
    name: str
    message: str


def remarks(policy: Policy, catalog: Catalog | None, context: Mapping[str, Json] | None) -> list[Remark]:
    """Find the slips in a policy's expressions. `context` is a sample of what the host will give."""
    found: list[Remark] = []
    for name, record in policy.records.items():
        if not any(name in rule.given for rule in policy.rules):
            found.append(Remark("note", name, f"no rule is given the record {name}"))
        output = _output_of(record, catalog)
        for field in dict.fromkeys(field for fields in record.changes_only.values() for field in fields):
            if _lacks(output, field):
                found.append(
                    Remark("warning", field, f"the record {name} has in changes_only {_ungiven(field, record, output)}")
                )
    for number, rule in enumerate(policy.rules):
        own = [*_on_its_own(rule), *(_on_context(rule, context) if context is not None else ())]
        if catalog is not None:
            own += _on_catalog(rule, policy.records, catalog)
        found += (one._replace(message=f"{title_of(rule, number)} {one.message}") for one in own)
    return [*dict.fromkeys(found)]


def _on_its_own(rule: Rule) -> Iterator[Remark]:
    if rule.per is not None and not rule.reads_calls:
        yield Remark("warning", "per", "has per, which does nothing in a rule that does not read calls")
    past = reads.past_reads(_trees(rule))
    if rule.reads_calls and not past.takes_entries_whole and {"failed", "outcome", "result"}.isdisjoint(past.fields):
        yield Remark("note", "calls", "counts calls that failed or were blocked too; `!c.failed` leaves them out")


def _on_context(rule: Rule, context: Mapping[str, Json]) -> Iterator[Remark]:
    for node in _nodes(rule):
        match node:
            case Select(Name("context"), field, kind) if field not in context:
                message = f"reads context.{field}, which the context lacks{nearest_hint(field, context)}"
                yield Remark("warning" if kind == "value" else "note", field, message)


def _on_catalog(rule: Rule, records: Mapping[str, Record], catalog: Catalog) -> Iterator[Remark]:
    tools = [tool for tool in catalog if rule.judges(tool.name, records)]
    counted = [catalog[name] for name in sorted(rule.past_tools or ()) if name in catalog]
    for name in sorted(rule.past_arguments or ()) if counted else ():
        if all(_lacks(tool.input, name) for tool in counted):
            hint = nearest_hint(name, (one for tool in counted for one in tool.input.properties))
            yield Remark("error", name, f"reads {name!r} of earlier calls, which {counted[0].name} does not take{hint}")
    for name in rule.given:
        output = _output_of(records[name], catalog)
        fields = rule.fields_of(name, is_list=False) or rule.fields_of(name, is_list=True) or ()
        for field in sorted(field for field in fields if _lacks(output, field)):
            yield Remark("warning", field, f"reads of the {name} {_ungiven(field, records[name], output)}")
    for (variable, field), values in _compared(rule):
        schemas: list[Schema | None] = [tool.input for tool in tools] if variable == "args" else []
        schemas += [_output_of(records[variable], catalog)] if variable in rule.given else []
        if known := [schema.properties[field] for schema in schemas if schema and field in schema.properties]:
            yield from _never_equal(f"{variable}.{field}", values, known)
    yield from _left_out(rule, tools)


def _never_equal(path: str, values: list[Json], schemas: list[Schema]) -> Iterator[Remark]:
    for value in (value for value in values if type(value) in _TYPES):
        opening = f"compares {path} with {show_value(value)}"
        if all(schema.types and schema.types.isdisjoint(_TYPES[type(value)]) for schema in schemas):
            message = f"{opening}, but it is of the type {' or '.join(sorted(schemas[0].types))}"
            # An output's schema calls a `Decimal` a string.
            if not path.startswith("args.") and "string" in schemas[0].types and type(value) in (int, float):
                yield Remark("note", path, f"{message}; unless it is a Decimal, write double({path})")
            else:
                yield Remark("error", path, message)
        elif isinstance(value, str) and all(schema.choices for schema in schemas):
            choices = [choice for schema in schemas for choice in schema.choices]
            if not any(surely("==", value, choice) for choice in choices):
                hint = nearest_hint(value, map(str, choices))
                yield Remark("warning", path, f"{opening}, which is none of its allowed values{hint}")


def _left_out(rule: Rule, tools: Iterable[Tool]) -> Iterator[Remark]:
    """An optional argument that the rule takes for granted."""
    tested = {field for (variable, field), values in _compared(rule) if variable == "args" and None in values}
    for name in (name for name, is_guarded in rule.parameters.items() if not is_guarded and name not in tested):
        for tool in tools:
            schema = tool.input.properties.get(name)
            if schema and name not in tool.input.required and all(default is None for default in schema.defaults):
                yield Remark(
                    "note", name, f"cannot be evaluated on a {tool.name} without {name}; test has(args.{name})"
                )


def _compared(rule: Rule) -> Iterator[tuple[tuple[str, str], list[Json]]]:
    """Each field of a variable that is compared with constants, and those."""
    for node in _nodes(rule):
        match node:
            case CallNode(
                function,
                (Select(Name(name), field, "value"), ConstantNode(value))
                | (ConstantNode(value), Select(Name(name), field, "value")),
            ) if function in _COMPARISONS:
                yield (name, field), [value]
            case CallNode("@in", (Select(Name(name), field, "value"), CallNode(function, items))) if function == LIST:
                yield (name, field), [item.value for item in items if isinstance(item, ConstantNode)]


def _trees(rule: Rule) -> list[Node]:
    return [rule.expression(text).tree for text in rule.sources]


def _nodes(rule: Rule) -> Iterator[Node]:
    return (node for tree in _trees(rule) for node in walk(tree))


def _output_of(record: Record, catalog: Catalog | None) -> Schema | None:
    lookup = catalog.get(record.lookup) if catalog else None
    return lookup.output if lookup and lookup.output and lookup.output.properties else None


def _lacks(schema: Schema | None, field: str) -> bool:
    return schema is not None and field not in schema.properties and not schema.extras


def _ungiven(field: str, record: Record, output: Schema | None) -> str:
    hint = nearest_hint(field, output.properties if output else ())
    return f"the field {field!r}, which {record.lookup} does not declare{hint}"
