"""Validates a caller's arguments once, and bundles them as the request that the pipeline works on."""

import os
from collections import abc
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from pydantic_core import to_jsonable_python

from refraction.catalog import Catalog
from refraction.catalog.cache import cached_catalog
from refraction.catalog.changes import with_changes
from refraction.checker import Context, Flow
from refraction.checker.policy_fit import log_policy_problems, policy_problems
from refraction.errors import OptionError
from refraction.history.history import History, read_events, read_history
from refraction.history.identifiers import values_of
from refraction.history.quotations import Quotations
from refraction.model.calls import Origin
from refraction.model.expressions import as_data
from refraction.model.issues import Issue
from refraction.model.memory import Memory
from refraction.model.policy import Mapping, Policy
from refraction.model.references import bare
from refraction.model.values import Json, Path, plain_copy
from refraction.parser import Parsed, parse
from refraction.planning.goals import Goals, read_called, read_goals

PolicySource: TypeAlias = Policy | str | os.PathLike[str]
Tidying: TypeAlias = Literal["compress", "shorten", "replan"]


@dataclass(slots=True, kw_only=True)
class Request(Context):
    """A parsed sequence, with everything that it is judged against."""

    parsed: Parsed
    tidying: Tidying | None = None
    """Which steps may go: those that `compress` merges, or those that `assess` finds needless."""

    def reading(self, sequence: Any) -> "Request":
        """Return a request with the same context and another sequence."""
        parsed = parse(sequence, self.catalog, self.policy.limits)
        return replace(self, parsed=parsed, links=parsed.links, are_parallel=parsed.are_parallel)

    def origins(self, tool: str, arguments: dict[str, Json]) -> dict[Path, list[Origin]]:
        """Return the origins of each text and number, by its path. A call of an unknown tool has none."""
        values = values_of(arguments, self.catalog[tool].input, with_listed=True) if tool in self.catalog else ()
        return {one.path: self.tracer.origins_of(one) for one in values}

    def flow(self) -> Flow:
        return Flow(self.parsed.steps, self)

    def readable(self, issues: list[Issue]) -> list[Issue]:
        """Return the issues, less those of the steps that could not be read."""
        if not self.parsed.issues:
            return issues
        unreadable = self.parsed.unreadable_steps()
        return [issue for issue in issues if issue.step not in unreadable]


def make_request(
    sequence: Any,
    catalog: Any,
    memory: Memory | None,
    policy: PolicySource,
    query: str | None = None,
    mappings: abc.Iterable[Mapping] = (),
    answers: abc.Mapping[str, Json] | None = None,
    engine: str = "search",
    goals: Goals = (),
    called: abc.Iterable[str] = (),
    messages: Any = None,
    context: abc.Mapping[str, Any] | None = None,
    *,
    has_all_tools: bool = True,
) -> Request:
    """Validate a caller's arguments, and parse the sequence. Raises `OptionError` or `CatalogError`.

    If `has_all_tools` is false, the catalog is that of one turn, and may lack tools that the policy names. A mismatch
    is then logged once, and blocks only the tools that the setting was meant for.
    """
    if not isinstance(policy, Policy):
        policy = as_policy(policy)
    if engine != "search":
        from refraction.optimizer.solving import require_engine

        require_engine(engine)
    if query is not None and not isinstance(query, str):
        raise OptionError(f"query must be text, not {type(query).__name__}")
    if not isinstance(catalog, Catalog):
        catalog = cached_catalog(catalog)
    history = messages
    if messages is not None and not isinstance(messages, History):
        history = read_history(messages, catalog, policy)
        if changes := history.tool_changes:
            catalog, has_all_tools = with_changes(catalog, changes), False
    history = history and history.read_by(catalog, policy)
    if policy.tools or policy.ordering or policy.rules or policy.records:
        (require_fit if has_all_tools else log_policy_problems)(policy, catalog)
    memory = (
        {}
        if memory is None or (type(memory) is dict and not memory)
        else {bare(name): value for name, value in _named(memory, "memory").items()}
    )
    is_quoted = Quotations(history, catalog, policy) if history and history.events else None
    parsed = parse(sequence, catalog, policy.limits, policy.references is not False, is_quoted)
    if history is None and type(sequence) is list and len(sequence) > len(parsed.steps) > 0:
        # The input may be a whole conversation, whose earlier turns change the tools or hold a quoted call.
        turns = History(read_events(sequence), catalog)
        if (changes := turns.tool_changes) or len(turns.events) > 1:
            catalog = with_changes(catalog, changes) if changes else catalog
            is_quoted = Quotations(turns, catalog, policy)
            parsed = parse(sequence, catalog, policy.limits, policy.references is not False, is_quoted)
    return Request(
        catalog,
        policy,
        memory,
        query,
        (*(() if mappings == () else _mappings(mappings, catalog)), *policy.mappings, *catalog.mappings),
        {} if answers is None else checked_answers(answers),
        engine,
        read_goals(goals, Context(catalog, policy, memory)) if goals not in ((), None) else (),
        read_called(called) if called else frozenset(),
        history,
        {} if context is None else checked_context(context),
        links=parsed.links,
        are_parallel=parsed.are_parallel,
        parsed=parsed,
    )


def as_policy(policy: PolicySource) -> Policy:
    if isinstance(policy, str | os.PathLike):
        return Policy.load(policy)
    if not isinstance(policy, Policy):
        raise OptionError(f"policy must be a Policy or the path of one, not {type(policy).__name__}")
    return policy


def require_fit(policy: Policy, catalog: Catalog) -> None:
    """Raise `OptionError` if the policy names a tool or a parameter in a way that cannot be right."""
    if faults := [problem.message for problem in policy_problems(policy, catalog) if problem.severity == "error"]:
        raise OptionError(f"the policy does not fit the catalog: {'. '.join(faults)}")


def checked_context(context: abc.Mapping[str, Any]) -> dict[str, Json]:
    """Return a copy of the context as rules read it, in which a `Decimal` is still a number."""
    named = dict(_named(context, "context"))
    try:
        to_jsonable_python(named)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"context must hold JSON values: {error}") from None
    return dict(as_data(named))


def checked_answers(answers: abc.Mapping[str, Json]) -> dict[str, Json]:
    """Return a copy of the answers as plain JSON."""
    named = _named(answers, "answers")
    return {name: plain_copy(value, f"the answer to {name} is not a JSON value") for name, value in named.items()}


def _named(values: abc.Mapping[str, Any], what: str) -> abc.Mapping[str, Any]:
    if not isinstance(values, dict | abc.Mapping):
        raise OptionError(f"{what} must map names to values, but is of type {type(values).__name__}")
    for name in values:
        if not isinstance(name, str):
            raise OptionError(f"the names in {what} must be text, but one is {name!r}")
    return values


def _mappings(mappings: abc.Iterable[Mapping], catalog: Catalog) -> tuple[Mapping, ...]:
    checked = tuple(mappings) if isinstance(mappings, abc.Iterable) else (None,)
    for mapping in checked:
        if not isinstance(mapping, Mapping) or not (
            isinstance(mapping.key, str) and isinstance(mapping.parameter, str)
        ):
            raise OptionError("mappings must be a list of Mapping(key, parameter, from_tool, to_tool)")
        for name in (mapping.from_tool, mapping.to_tool):
            if name is not None and name not in catalog:
                raise OptionError(f"{mapping} names the tool {name!r}, which is not in the catalog")
    return checked
