"""Where a policy names what a catalog does not have."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from rapidfuzz.distance import OSA

from refraction.catalog import Catalog, Tool
from refraction.model.names import fold, nearest_hint, segments
from refraction.model.policy import Policy
from refraction.model.rules import Record, Rule, title_of


class Misfit(NamedTuple):
    severity: Literal["error", "warning"]
    """A fault of a rule or a record is an error. The other settings may serve several catalogs."""
    name: str
    message: str
    unguarded: tuple[str, ...] = ()
    """The catalog's tools that a faulty rule was surely meant for."""
    is_worth_telling: bool = False
    """On every check. A harmless setting for a tool that is nothing like this catalog's is not."""


_latest: WeakKeyDictionary[Catalog, tuple[Any, list[Misfit]]] = WeakKeyDictionary()
"""For each catalog, the last settings that it was compared with. Every check with a policy asks."""


def misfits(policy: Policy, catalog: Catalog) -> list[Misfit]:
    settings = policy.tools, policy.ordering, policy.records, policy.rules
    known = _latest.get(catalog)
    if known is None or known[0] != settings:
        known = _latest[catalog] = settings, [*_find(policy, catalog)]
    return known[1]


def _find(policy: Policy, catalog: Catalog) -> Iterator[Misfit]:
    for name, record in policy.records.items():
        users = tuple(tool for rule in policy.rules if name in rule.given for tool in rule.tools)
        yield from _in_record(record, name, users, catalog)
    for number, rule in enumerate(policy.rules):
        yield from _in_rule(rule, title_of(rule, number), catalog)
    yield from _in_settings(policy, catalog)


def _in_record(record: Record, name: str, users: tuple[str, ...], catalog: Catalog) -> Iterator[Misfit]:
    """`users` are the tools whose rules read it."""
    named = (record.lookup, *record.updated_by)
    for tool in named:
        if tool not in catalog:
            message = f"the record {name} names the tool {_absent(tool, catalog)}"
            yield Misfit("error", tool, message, unguarded=users if _slips(tool, catalog, named) else ())
    if record.key and (lookup := catalog.get(record.lookup)) and not _takes(lookup, record.key):
        message = f"the record {name} has the key {_untaken(record.key, lookup)}"
        yield Misfit("error", record.key, message, unguarded=users)


def _in_rule(rule: Rule, title: str, catalog: Catalog) -> Iterator[Misfit]:
    tools = [catalog[name] for name in rule.tools if name in catalog]
    for name in rule.tools:
        if name not in catalog:
            message = f"{title} names the tool {_absent(name, catalog)}"
            yield Misfit(
                "error", name, message, unguarded=_slips(name, catalog, rule.tools), is_worth_telling=not tools
            )
    for name in rule.compared_tools:
        if name not in catalog:
            message = f"{title} looks for calls of {_absent(name, catalog)}"
            yield Misfit("error", name, message, unguarded=rule.tools if _slips(name, catalog, ()) else ())
    for parameter, may_be_absent in rule.parameters.items():
        lacking = [tool for tool in tools if not _takes(tool, parameter)]
        if lacking and (not may_be_absent or len(lacking) == len(rule.tools)):
            message = f"{title} reads the argument {_untaken(parameter, lacking[0])}"
            yield Misfit("error", parameter, message, unguarded=tuple(tool.name for tool in lacking))


def _in_settings(policy: Policy, catalog: Catalog) -> Iterator[Misfit]:
    ordered = dict.fromkeys(name for pair in policy.ordering for name in pair)
    for subject, names in (("an ordering rule", ordered), ("`tools`", policy.tools)):
        for name in names:
            if name not in catalog:
                guards = name in ordered or policy.for_tool(name).withheld
                message = f"{subject} names the tool {_absent(name, catalog)}"
                yield Misfit("warning", name, message, is_worth_telling=guards or bool(_slips(name, catalog, names)))
    for name, overrides in policy.tools.items():
        for parameter in (*overrides.withheld_parameters, *overrides.parameter_aliases.values()):
            if (tool := catalog.get(name)) and not _takes(tool, parameter):
                # A parameter that the host supplies is often left out of the schema on purpose.
                is_slip = any(_is_near(parameter, other) for other in tool.input.properties)
                message = f"`tools` names the parameter {_untaken(parameter, tool)}"
                yield Misfit("warning", parameter, message, is_worth_telling=is_slip)


def _takes(tool: Tool, parameter: str) -> bool:
    return parameter in tool.input.properties or bool(tool.input.extras)


def _absent(name: str, catalog: Catalog) -> str:
    return f"{name!r}, which is not in the catalog{nearest_hint(name, (tool.name for tool in catalog))}"


def _untaken(parameter: str, tool: Tool) -> str:
    return f"{parameter!r}, which {tool.name} does not take{nearest_hint(parameter, tool.input.properties)}"


def _slips(name: str, catalog: Catalog, named: Iterable[str]) -> tuple[str, ...]:
    """Also a tool that the host lists under a prefix."""
    others = (tool.name for tool in catalog if tool.name not in named)
    return tuple(other for other in others if _is_near(name, other) or segments(other)[-1] == name)


def _is_near(first: str, second: str) -> bool:
    return OSA.distance(fold(first), fold(second), score_cutoff=1) <= 1
