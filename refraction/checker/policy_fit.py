"""Where a policy names what a catalog does not have, and telling its operator of that."""

import logging
import threading
from collections.abc import Container, Iterator
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from rapidfuzz.distance import OSA

from refraction.catalog import Catalog, Tool
from refraction.model.english import is_english
from refraction.model.names import fold, nearest_hint, segments, stems, words
from refraction.model.policy import Policy, ToolPolicy
from refraction.model.rules import Record, Rule, title_of

_log = logging.getLogger("refraction.policy")

_MAX_TOLD_POLICIES = 64
_NO_OVERRIDES = ToolPolicy()


class Misfit(NamedTuple):
    severity: Literal["error", "warning"]
    """A fault of a rule or a record is an error, and so is a misspelt guard. Other settings may serve many catalogs."""
    name: str
    message: str
    unguarded: tuple[str, ...] = ()
    """The catalog's tools that a faulty rule was surely meant for."""
    withheld: tuple[str, ...] = ()
    """The catalog's tools that a misspelt guard or ordering was surely meant for. They may not be called."""
    is_idle: bool = False
    """Whether a rule or a guard does nothing here, which every check reports."""


_latest: WeakKeyDictionary[Catalog, tuple[Any, list[Misfit]]] = WeakKeyDictionary()
"""For each catalog, the last settings that it was compared with. Every check with a policy asks."""
_told: dict[int, tuple[object, set[tuple[str, bool]]]] = {}
"""What was told of each recent policy. One is known by its `tools`, which its copies share, and which is kept alive."""
_telling = threading.Lock()


def misfits(policy: Policy, catalog: Catalog) -> list[Misfit]:
    settings = policy.tools, policy.ordering, policy.records, policy.rules
    known = _latest.get(catalog)
    if known is None or known[0] != settings:
        known = _latest[catalog] = settings, [*_Fit(policy, catalog).misfits()]
    return known[1]


def untold(policy: Policy, catalog: Catalog) -> list[str]:
    """What the operator has yet to hear of this policy. A name is told once, and once more if it comes to block."""
    found = [one for one in misfits(policy, catalog) if one.is_idle or one.unguarded or one.withheld]
    if not found or not len(catalog):
        return []
    news: dict[tuple[str, bool], str] = {}
    with _telling:
        _, told = _told[id(policy.tools)] = _told.pop(id(policy.tools), (policy.tools, set()))
        if len(_told) > _MAX_TOLD_POLICIES:
            del _told[next(iter(_told))]
        for misfit in found:
            blocked = ", ".join(dict.fromkeys(misfit.unguarded + misfit.withheld))
            if (key := (misfit.name, bool(blocked))) not in told:
                news.setdefault(key, f"in the policy, {misfit.message}" + (blocked and f". This blocks {blocked}"))
        told.update(news)
    return [*news.values()]


def tell_operator(policy: Policy, catalog: Catalog) -> None:
    for message in untold(policy, catalog):
        _log.warning("%s", message)


class _Fit:
    def __init__(self, policy: Policy, catalog: Catalog) -> None:
        self._policy, self._catalog = policy, catalog
        self._named = {
            *policy.tools,
            *(name for pair in policy.ordering for name in pair),
            *(name for record in policy.records.values() for name in (record.lookup, *record.updated_by)),
            *(name for rule in policy.rules for name in rule.tools),
        }

    def misfits(self) -> Iterator[Misfit]:
        for name, record in self._policy.records.items():
            yield from self._in_record(record, name)
        for number, rule in enumerate(self._policy.rules):
            yield from self._in_rule(rule, title_of(rule, number))
        yield from self._in_ordering()
        for name, overrides in self._policy.tools.items():
            yield from self._in_overrides(name, overrides)

    def _in_record(self, record: Record, name: str) -> Iterator[Misfit]:
        catalog, named = self._catalog, (record.lookup, *record.updated_by)
        users = tuple(tool for rule in self._policy.rules if name in rule.given for tool in rule.tools)
        for tool in named:
            if tool not in catalog:
                meant = self._meant(tool, named)
                message = f"the record {name} names the tool {_absent(tool, catalog, meant)}"
                yield Misfit("error", tool, message, unguarded=users if meant else ())
        if record.key and (lookup := catalog.get(record.lookup)) and not _takes(lookup, record.key):
            message = f"the record {name} has the key {_untaken(record.key, lookup)}"
            yield Misfit("error", record.key, message, unguarded=users)

    def _in_rule(self, rule: Rule, title: str) -> Iterator[Misfit]:
        catalog = self._catalog
        tools = [catalog[name] for name in rule.tools if name in catalog]
        for name in rule.tools:
            if name not in catalog:
                meant = self._meant(name, rule.tools)
                message = f"{title} names the tool {_absent(name, catalog, meant)}"
                yield Misfit("error", name, message, unguarded=meant, is_idle=not tools)
        for name in rule.compared_tools:
            if name not in catalog:
                meant = self._meant(name, rule.compared_tools)
                message = f"{title} looks for calls of {_absent(name, catalog, meant)}"
                yield Misfit("error", name, message, unguarded=rule.tools if meant else ())
        for parameter, may_be_absent in rule.parameters.items():
            lacking = [tool for tool in tools if not _takes(tool, parameter)]
            if lacking and (not may_be_absent or len(lacking) == len(rule.tools)):
                message = f"{title} reads the argument {_untaken(parameter, lacking[0])}"
                yield Misfit("error", parameter, message, unguarded=tuple(tool.name for tool in lacking))

    def _in_ordering(self) -> Iterator[Misfit]:
        ordering = self._policy.ordering
        for name in dict.fromkeys(name for pair in ordering for name in pair if name not in self._catalog):
            meant = self._meant(name, {other for pair in ordering if name in pair for other in pair})
            message = f"an ordering rule names the tool {_absent(name, self._catalog, meant)}"
            # A misspelt first tool is never called, so what follows it is blocked already.
            withheld = meant if any(name == second for _, second in ordering) else ()
            yield Misfit("error" if meant else "warning", name, message, withheld=withheld, is_idle=True)

    def _in_overrides(self, name: str, overrides: ToolPolicy) -> Iterator[Misfit]:
        if (tool := self._catalog.get(name)) is None:
            meant, guards = self._meant(name, ()), _guards(overrides)
            withheld = meant if guards else ()
            message = f"`tools` names the tool {_absent(name, self._catalog, withheld)}"
            yield Misfit(
                "error" if withheld else "warning", name, message, withheld=withheld, is_idle=guards or bool(meant)
            )
            return
        for parameter in (*overrides.withheld_parameters, *overrides.parameter_aliases.values()):
            if not _takes(tool, parameter):
                # A parameter that the host supplies is often left out of the schema on purpose.
                is_slip = any(_is_near(parameter, other) for other in tool.input.properties)
                message = f"`tools` names the parameter {_untaken(parameter, tool)}"
                yield Misfit("warning", parameter, message, is_idle=is_slip)

    def _meant(self, name: str, beside: Container[str]) -> tuple[str, ...]:
        """The tools that an absent name is a slip for. `beside` are the names that stand in one list with it."""
        near = (tool.name for tool in self._catalog if _is_slip(name, tool.name))
        return tuple(other for other in near if other not in beside and not self._tells_apart(name, other))

    def _tells_apart(self, name: str, other: str) -> bool:
        """Whether the policy names both on purpose, as it may `get_user` and `get_users`. `refnud` is no name."""
        if self._policy.tools.get(other) == _NO_OVERRIDES:
            return True
        own_words = set(words(name)).difference(words(other))
        is_a_name = stems(name) == stems(other) or all(map(is_english, own_words))
        return is_a_name and self._named.issuperset((name, other))


def _guards(overrides: ToolPolicy) -> bool:
    """Whether a call may run unchecked if these settings miss their tool."""
    is_stricter = overrides.grounding == "block" or overrides.mode in ("validate", "repair")
    return bool(overrides.withheld or overrides.withheld_parameters or overrides.effects or is_stricter)


def _takes(tool: Tool, parameter: str) -> bool:
    return parameter in tool.input.properties or bool(tool.input.extras)


def _absent(name: str, catalog: Catalog, meant: tuple[str, ...]) -> str:
    hint = nearest_hint(name, meant or (tool.name for tool in catalog))
    mend = f" (correct the name, or if they are two tools, add `{meant[0]}: {{}}` under `tools`)" if meant else ""
    return f"{name!r}, which is not in the catalog{hint}{mend}"


def _untaken(parameter: str, tool: Tool) -> str:
    return f"{parameter!r}, which {tool.name} does not take{nearest_hint(parameter, tool.input.properties)}"


def _is_slip(name: str, real: str) -> bool:
    """Whether a name is one letter off a tool's, or lacks only the prefix that the host lists the tool under."""
    own_name = segments(real)[-1]
    return any(_is_near(name, one) and not _is_sibling(name, one) for one in {real, own_name})


def _is_sibling(name: str, real: str) -> bool:
    """Whether the one letter makes another word or number, as in `get_user` and `set_user`, or `v1` and `v2`."""
    if (
        len(fold(name)) != len(fold(real))
        or len(words(name)) != len(words(real))
        or sorted(fold(name)) == sorted(fold(real))
    ):
        return False
    changed = (word for pair in zip(words(name), words(real), strict=True) if pair[0] != pair[1] for word in pair)
    return all(word.isdigit() or len(word) == 1 or is_english(word) for word in changed)


def _is_near(first: str, second: str) -> bool:
    return OSA.distance(fold(first), fold(second), score_cutoff=1) <= 1
