"""Finds where a policy names what a catalog does not have, and reports that to the operator."""

import logging
import threading
from collections.abc import Container, Iterator
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from refraction.catalog import Catalog, Tool
from refraction.model.fuzzy import OSA
from refraction.model.lexicon import is_english
from refraction.model.names import ToolNames, fold, is_pattern, matches, nearest_hint, segments, stems, words
from refraction.model.policy import Policy, ToolPolicy
from refraction.model.rules import Record, Rule, title_of

_log = logging.getLogger("refraction.policy")

_MAX_POLICIES = 64
_NO_OVERRIDES = ToolPolicy.model_construct()


class PolicyProblem(NamedTuple):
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


_latest: WeakKeyDictionary[Catalog, tuple[Any, list[PolicyProblem]]] = WeakKeyDictionary()
"""For each catalog, the last settings that it was compared with. Every check with a policy asks."""
_reported: dict[int, tuple[object, set[tuple[str, bool]]]] = {}
"""What was reported of each recent policy, by the id of its `tools`. Its copies share those, which are kept alive."""
_lock = threading.Lock()


def policy_problems(policy: Policy, catalog: Catalog) -> list[PolicyProblem]:
    """Return the problems of a policy with a catalog. The answer for each catalog's latest policy is cached."""
    settings = policy.tools, policy.ordering, policy.records, policy.rules
    known = _latest.get(catalog)
    if known is None or known[0] != settings:
        known = _latest[catalog] = settings, [*_Fit(policy, catalog).problems()]
    return known[1]


def unreported_problems(policy: Policy, catalog: Catalog) -> list[str]:
    """Return the messages that the operator has not had yet. A name is reported again if it comes to block a tool."""
    found = [one for one in policy_problems(policy, catalog) if one.is_idle or one.unguarded or one.withheld]
    if not found or not len(catalog):
        return []
    news: dict[tuple[str, bool], str] = {}
    with _lock:
        _, reported = _reported[id(policy.tools)] = _reported.pop(id(policy.tools), (policy.tools, set()))
        if len(_reported) > _MAX_POLICIES:
            del _reported[next(iter(_reported))]
        for problem in found:
            blocked = ", ".join(dict.fromkeys(problem.unguarded + problem.withheld))
            if (key := (problem.name, bool(blocked))) not in reported:
                news.setdefault(key, f"in the policy, {problem.message}" + (blocked and f". This blocks {blocked}"))
        reported.update(news)
    return [*news.values()]


def log_policy_problems(policy: Policy, catalog: Catalog) -> None:
    for message in unreported_problems(policy, catalog):
        _log.warning("%s", message)


class _Fit:
    """Compares each setting of a policy with a catalog."""

    def __init__(self, policy: Policy, catalog: Catalog) -> None:
        self._policy, self._catalog = policy, catalog
        self._named = {
            *policy.tools,
            *(name for pair in policy.ordering for name in pair),
            *(name for record in policy.records.values() for name in record.tools),
            *(name for rule in policy.rules for name in rule.tools),
        }

    def problems(self) -> Iterator[PolicyProblem]:
        for name, record in self._policy.records.items():
            yield from self._in_record(record, name)
        for number, rule in enumerate(self._policy.rules):
            yield from self._in_rule(rule, title_of(rule, number))
        yield from self._in_ordering()
        for name, overrides in self._policy.tools.items():
            yield from self._in_overrides(name, overrides)

    def _in_record(self, record: Record, name: str) -> Iterator[PolicyProblem]:
        catalog = self._catalog
        rules = [rule for rule in self._policy.rules if name in rule.given and rule.is_enforced]
        users = tuple(tool for rule in rules for tool in self._judged(rule))
        for tool in self._absent_among(record.tools):
            meant = self._meant(tool, record.tools)
            message = f"the record {name} names {_absent_tool(tool, catalog, meant)}"
            yield PolicyProblem("error", tool, message, unguarded=users if meant else ())
        if record.key and (lookup := catalog.get(record.lookup)) and not _takes(lookup, record.key):
            message = f"the record {name} has the key {_unknown_parameter(record.key, lookup)}"
            yield PolicyProblem("error", record.key, message, unguarded=users)

    def _in_rule(self, rule: Rule, title: str) -> Iterator[PolicyProblem]:
        """Yield a rule's problems. Those of a rule in `probe` are reported, and block nothing."""
        for problem in self._faults_in_rule(rule, title):
            is_reported = problem.is_idle or bool(problem.unguarded)
            yield problem if rule.is_enforced else problem._replace(unguarded=(), is_idle=is_reported)

    def _faults_in_rule(self, rule: Rule, title: str) -> Iterator[PolicyProblem]:
        catalog, judged = self._catalog, self._judged(rule)
        tools = [catalog[name] for name in judged if name in catalog]
        for name in self._absent_among(rule.tools):
            meant = self._meant(name, rule.tools)
            message = f"{title} names {_absent_tool(name, catalog, meant)}"
            yield PolicyProblem("error", name, message, unguarded=meant, is_idle=not tools)
        for name in rule.compared_tools:
            if name not in catalog:
                meant = self._meant(name, rule.compared_tools)
                message = f"{title} looks for calls of {_absent(name, catalog, meant)}"
                yield PolicyProblem("error", name, message, unguarded=judged if meant else ())
        for parameter, may_be_absent in rule.parameters.items():
            if not (lacking := [tool for tool in tools if not _takes(tool, parameter)]):
                continue
            message = f"{title} reads the argument {_unknown_parameter(parameter, lacking[0])}"
            # One turn's tools may lack the one that a pattern matches, and that takes it.
            is_slip = any(_is_near(parameter, other) for tool in lacking for other in tool.input.properties)
            if not may_be_absent or (len(lacking) == len(judged) and (is_slip or not rule.tools.patterns)):
                yield PolicyProblem("error", parameter, message, unguarded=tuple(tool.name for tool in lacking))
            elif len(lacking) == len(judged):
                yield PolicyProblem("warning", parameter, message)

    def _judged(self, rule: Rule) -> tuple[str, ...]:
        """Return the tools that a rule names, and those in the catalog that its patterns match."""
        candidates = (tool.name for tool in self._catalog) if rule.tools.patterns else ()
        matched = (name for name in candidates if rule.judges(name, self._policy.records))
        return tuple(dict.fromkeys((*rule.tools.exact, *matched)))

    def _absent_among(self, names: ToolNames) -> Iterator[str]:
        """Yield the names that the catalog lacks, and the patterns that match nothing in it."""
        yield from (name for name in dict.fromkeys(names.exact) if name not in self._catalog)
        yield from (one for one in names.patterns if not any(matches(one, tool.name) for tool in self._catalog))

    def _in_ordering(self) -> Iterator[PolicyProblem]:
        ordering = self._policy.ordering
        for name in dict.fromkeys(name for pair in ordering for name in pair if name not in self._catalog):
            meant = self._meant(name, {other for pair in ordering if name in pair for other in pair})
            message = f"an ordering rule names the tool {_absent(name, self._catalog, meant)}"
            # A misspelt first tool is never called, so what follows it is blocked already.
            withheld = meant if any(name == second for _, second in ordering) else ()
            yield PolicyProblem("error" if meant else "warning", name, message, withheld=withheld, is_idle=True)

    def _in_overrides(self, name: str, overrides: ToolPolicy) -> Iterator[PolicyProblem]:
        if (tool := self._catalog.get(name)) is None:
            meant, guards = self._meant(name, ()), _guards(overrides)
            withheld = meant if guards else ()
            message = f"`tools` names the tool {_absent(name, self._catalog, withheld)}"
            yield PolicyProblem(
                "error" if withheld else "warning", name, message, withheld=withheld, is_idle=guards or bool(meant)
            )
            return
        for parameter in (*overrides.withheld_parameters, *overrides.parameter_aliases.values()):
            if not _takes(tool, parameter):
                # A parameter that the host supplies is often left out of the schema on purpose.
                is_slip = any(_is_near(parameter, other) for other in tool.input.properties)
                message = f"`tools` names the parameter {_unknown_parameter(parameter, tool)}"
                yield PolicyProblem("warning", parameter, message, is_idle=is_slip)

    def _meant(self, name: str, beside: Container[str]) -> tuple[str, ...]:
        """Return the tools that an absent name is a slip for. `beside` are the names that stand in one list with it."""
        is_slip = _nearly_matches if is_pattern(name) else _is_slip
        near = (tool.name for tool in self._catalog if is_slip(name, tool.name))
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


def _absent_tool(name: str, catalog: Catalog, meant: tuple[str, ...]) -> str:
    if is_pattern(name):
        return f"the pattern {name!r}, which matches no tool in the catalog{nearest_hint(name, meant)}"
    return f"the tool {_absent(name, catalog, meant)}"


def _absent(name: str, catalog: Catalog, meant: tuple[str, ...]) -> str:
    hint = nearest_hint(name, meant or (tool.name for tool in catalog))
    mend = f" (correct the name, or if they are two tools, add `{meant[0]}: {{}}` under `tools`)" if meant else ""
    return f"{name!r}, which is not in the catalog{hint}{mend}"


def _unknown_parameter(parameter: str, tool: Tool) -> str:
    return f"{parameter!r}, which {tool.name} does not take{nearest_hint(parameter, tool.input.properties)}"


def _is_slip(name: str, real: str) -> bool:
    """Whether a name is one letter off a tool's, or lacks only the prefix that the host lists the tool under."""
    own_name = segments(real)[-1]
    return any(_is_near(name, one) and not _is_sibling(name, one) for one in {real, own_name})


def _nearly_matches(pattern: str, real: str) -> bool:
    """Whether it would match but for case, separators, the host's prefix, or one letter that makes no word."""
    own_words = words(real)

    def spelt(word: str) -> str:
        if word in own_words or is_english(word):
            return word
        return next((one for one in own_words if len(one) > 2 and _is_near(word, one)), word)

    # Whole words are compared, or `pay_*` would take in `payees`.
    mended = "*".join("".join(f" {spelt(word)} " for word in words(piece)) for piece in pattern.split("*"))
    return any(matches(mended, "".join(f" {word} " for word in words(one))) for one in {real, segments(real)[-1]})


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
