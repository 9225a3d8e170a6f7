"""Puts the policy's rules to one call."""

from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial

from pydantic_core import to_jsonable_python

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.policy_fit import misfits
from refraction.checker.records import Known, Unknown, find, is_key, may_concern
from refraction.conversation.history import known_calls
from refraction.errors import UnresolvedError
from refraction.model.calls import Step
from refraction.model.expressions import UnevaluableError, as_data
from refraction.model.issues import Issue
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.rules import Rule, title_of
from refraction.model.values import Json, show_value
from refraction.parser import show_call

MISSING_RECORD, PENDING_RULE = "missing-record", "pending-rule"
HOLDING = frozenset({MISSING_RECORD, PENDING_RULE})
"""With one of these, a call has broken no rule, and waits for a result."""
RULE_CODES = HOLDING | {"broken-rule", "unevaluable-rule"}

_MAX_VALUES = 10_000
"""In one call's arguments. With CEL's own bound on iterations, this bounds the work that a model can cause."""


class _UnknownError(Exception):
    def __init__(self, name: str, key: Json, state: Unknown) -> None:
        self.name, self.key, self.state = name, key, state


class _PendingError(Exception):
    pass


def rule_issues(flow: Flow, index: int, tool: Tool, blocked: Container[int]) -> list[Issue]:
    """`blocked` are the places of the calls that will not run. Each issue's `expected` names its `rules`."""
    call, issues = _Call(flow, index, tool, blocked), dict[str, Issue]()
    for number, rule in enumerate(flow.policy.rules):
        issue = call.issue(rule, title_of(rule, number)) if tool.name in rule.tools else None
        if issue and issues.setdefault(issue.message, issue) is not issue:
            issues[issue.message].expected["rules"] += issue.expected["rules"]
    for misfit in misfits(flow.policy, flow.catalog):
        if tool.name in misfit.unguarded:
            message = f"The policy is faulty: {misfit.message}."
            issues[message] = Issue(code="unevaluable-rule", step=index, expected={"rules": []}, message=message)
    return [*issues.values()]


class _Call:
    def __init__(self, flow: Flow, index: int, tool: Tool, blocked: Container[int]) -> None:
        self._flow, self._index, self._tool, self._blocked = flow, index, tool, blocked
        self._step = _resolved(flow, index)
        self._history = flow.context.history or known_calls(())
        self._found: dict[tuple[str, str], Known | Unknown] = {}

    def issue(self, rule: Rule, title: str) -> Issue | None:
        issue = partial(Issue, step=self._index, expected={"rules": [title]})
        said = rule.message or f"The call breaks {title}: {rule.require}."
        try:
            # A call that the history leaves unanswered may or may not have run, and the rule must hold either way.
            is_open = any("calls" in rule.expression(text).reads for text in rule.sources) and self._has_unanswered
            holds = self._holds(rule, unanswered_failed=False) and (
                not is_open or self._holds(rule, unanswered_failed=True)
            )
        except _UnknownError as unknown:
            return None if rule.if_unknown == "pass" and not unknown.state.is_stale else self._missing(unknown, title)
        except _PendingError:
            message = "A rule needs a value that an earlier call has yet to give. Send the call again with that value."
            return issue(code=PENDING_RULE, message=message)
        except UnevaluableError as error:
            return issue(
                code="unevaluable-rule",
                message=f"The policy's {title} cannot be evaluated ({error}). {rule.message}".strip(),
            )
        return None if holds else issue(code="broken-rule", message=said)

    def _holds(self, rule: Rule, *, unanswered_failed: bool) -> bool:
        values: dict[str, Json] = {}
        partial_records: list[_UnknownError] = []

        def value_of(text: str) -> Json:
            expression = rule.expression(text)
            for name in (name for name in (*rule.given, *sorted(expression.reads)) if name in expression.reads):
                if name in values:
                    continue
                if name not in rule.given:
                    values[name] = self._variable(name, rule, unanswered_failed)
                    continue
                key = None if (source := rule.given[name]) is None else value_of(source)
                if isinstance(state := self._record(name, key, rule), Unknown):
                    raise _UnknownError(name, key, state)
                values[name] = as_data(state.value)
                partial_records.extend([] if state.lost is None else [_UnknownError(name, key, Unknown(is_stale=True))])
            try:
                return expression.evaluate({name: values[name] for name in expression.reads})
            except UnevaluableError as error:
                if partial_records and "not found" in str(error):
                    raise partial_records[0] from None
                raise

        def is_true(text: str) -> bool:
            if "args" in rule.expression(text).reads and self._waits(rule):
                raise _PendingError
            if not isinstance(verdict := value_of(text), bool):
                raise UnevaluableError("it gives neither true nor false")
            return verdict

        if rule.when is not None and not is_true(rule.when):
            return True
        for name in rule.given:  # that it was looked up is a condition of its own
            value_of(name)
        return is_true(rule.require)

    def _variable(self, name: str, rule: Rule, unanswered_failed: bool) -> Json:
        if name == "context":
            return as_data(self._flow.context.host)
        if name == "calls":
            return [*self._calls(rule.reads_results, unanswered_failed)]
        unguarded = (one for one, is_guarded in rule.parameters.items() if not is_guarded)
        return {
            one: as_data(default) for one in unguarded for default in self._tool.input.at((one,)).defaults
        } | self._args

    @cached_property
    def _args(self) -> Json:
        if _size(self._step.arguments) > _MAX_VALUES:
            raise UnevaluableError(f"the arguments hold more than {_MAX_VALUES} values")
        return as_data(self._step.arguments)

    def _calls(self, with_results: bool, unanswered_failed: bool) -> Iterator[Json]:
        for call in self._history.calls:
            entry = {
                "tool": call.tool,
                "args": as_data(call.args),
                "result": as_data(call.result) if with_results else None,
            }
            yield entry | {"failed": call.failed or (unanswered_failed and call.outcome is None)}
        for place in range(self._index):
            step = _resolved(self._flow, place)
            yield as_data({"tool": step.name, "args": step.arguments, "result": None, "failed": place in self._blocked})

    @cached_property
    def _has_unanswered(self) -> bool:
        return any(call.outcome is None for call in self._history.calls)

    def _waits(self, rule: Rule) -> bool:
        waiting = {use.path[0] for use in self._flow.uses[self._index] if isinstance(use.source, int)}
        return bool(waiting & rule.parameters.keys() if rule.parameters else waiting)

    def _record(self, name: str, key: Json, rule: Rule) -> Known | Unknown:
        flow, record = self._flow, self._flow.policy.records[name]
        places = (place for place in range(self._index) if place not in self._blocked)
        earlier = [
            _resolved(flow, place) for place in places if flow.steps[place].name in (record.lookup, *record.updated_by)
        ]
        # Two payments must not both pass on one balance, but an order's address and its items may change at once.
        rivals = rule.tools if "args" in rule.expression(rule.require).reads else (self._tool.name,)
        for step in earlier:
            if step.name in rivals and step.name in record.updated_by and may_concern(record, key, step.arguments):
                return Unknown(is_stale=True, awaits=step.name)
        if (name, repr(key)) not in self._found:
            self._found[name, repr(key)] = find(record, key, self._history.newest_calls())
        state = self._found[name, repr(key)]
        if isinstance(state, Known) and not (state.lost and state.lost & rule.words):
            return state
        coming = (step.name for step in earlier if record.key is None or is_key(step.arguments.get(record.key), key))
        return (state if isinstance(state, Unknown) else Unknown(is_stale=True))._replace(awaits=next(coming, ""))

    def _missing(self, unknown: _UnknownError, title: str) -> Issue:
        record, written = self._flow.policy.records[unknown.name], self._flow.steps[self._index].arguments
        # Feedback never holds a value from the memory.
        key = next((written[name] for name, value in self._step.arguments.items() if value == unknown.key), unknown.key)
        thing = f"the {unknown.name}{f' {show_value(key)}' if record.key else ''}"
        issue = partial(Issue, code=MISSING_RECORD, step=self._index, expected={"rules": [title]})
        if awaited := unknown.state.awaits:
            return issue(message=f"A rule needs {thing} as {awaited} gives it. Send this call again after that result.")
        if (failure := unknown.state.failure) is not None:
            message = f"A rule needs {thing}, and {record.lookup} failed on it: {show_value(failure, 200)}."
            return issue(code="unevaluable-rule", message=message)
        lookup = Step(name=record.lookup, arguments={record.key: key} if record.key else {})
        message = f"A rule needs {thing}. Call {show_call(lookup)} first, and then send this call again."
        return issue(
            expected={"rules": [title], "lookup": lookup.model_dump(include={"name", "arguments"})}, message=message
        )


def _resolved(flow: Flow, place: int) -> Step:
    """With the memory's values in place of the references to it."""
    step = flow.steps[place]
    names = {use.path[0] for use in flow.uses[place] if isinstance(use.source, str)}
    arguments = dict(step.arguments)
    for name in map(str, names):
        with suppress(UnresolvedError):
            arguments[name] = to_jsonable_python(resolve(arguments[name], flow.memory, flow.syntax), fallback=str)
    return step.model_copy(update={"arguments": arguments}) if names else step


def _size(value: Json) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, items))
