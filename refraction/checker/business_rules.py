"""Puts the policy's rules to one call."""

from collections.abc import Container
from functools import partial

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.past_calls import Calls
from refraction.checker.policy_fit import misfits
from refraction.checker.records import Unknown
from refraction.checker.rule_inputs import Earlier, RuleInputs
from refraction.model.calls import Step
from refraction.model.expressions import UnevaluableError, as_data
from refraction.model.issues import Issue
from refraction.model.rules import Record, Rule, title_of
from refraction.model.values import Json, show_value
from refraction.parser import show_call

MISSING_RECORD, PENDING_RULE = "missing-record", "pending-rule"
HOLDING = frozenset({MISSING_RECORD, PENDING_RULE})
"""With one of these, a call has broken no rule, and waits for a result."""
RULE_CODES = HOLDING | {"broken-rule", "needs-approval", "unevaluable-rule"}

_PENDING = "A rule needs a value that an earlier call has yet to give. Send the call again with that value."
_ON_SIBLING = "A rule holds only if an earlier call of this reply succeeds. Send this call again after that result."


class _UnknownError(Exception):
    """A rule needs a record that the conversation does not show."""

    def __init__(self, name: str, key: Json, state: Unknown) -> None:
        self.name, self.key, self.state = name, key, state


class _PendingError(Exception):
    """A rule reads an argument that an earlier call has yet to give, or holds only if that call succeeds."""


class Rules:
    """Puts the policy's rules to the calls of one flow."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._earlier = flow, Earlier(flow)

    def issues(self, index: int, tool: Tool, blocked: Container[int], *, only_limits: bool = False) -> list[Issue]:
        """`blocked` are the places of the calls that will not run. Each issue's `expected` names its `rules`.

        A limit is a rule over `calls`.
        """
        flow = self._flow
        inputs = RuleInputs(flow, index, tool, blocked, self._earlier)
        issues: dict[tuple[str, str], Issue] = {}
        for number, rule in enumerate(flow.policy.rules):
            if tool.name not in rule.tools or (flow.context.defers_limits if rule.reads_calls else only_limits):
                continue
            if not (issue := _issue(rule, title_of(rule, number), inputs, flow, index)):
                continue
            if same := issues.get((issue.code, issue.message)):  # several rules may need one record
                same.expected["rules"] += issue.expected["rules"]
            else:
                issues[issue.code, issue.message] = issue
        for misfit in () if only_limits else misfits(flow.policy, flow.catalog):
            if tool.name in misfit.unguarded:
                message = f"The policy is faulty: {misfit.message}."
                issue = Issue(code="unevaluable-rule", step=index, expected={"rules": []}, message=message)
                issues[issue.code, message] = issue
        return [*issues.values()]


def _issue(rule: Rule, title: str, inputs: RuleInputs, flow: Flow, index: int) -> Issue | None:
    issue = partial(Issue, step=index, expected={"rules": [title]})
    try:
        if _holds(rule, inputs):
            return None
    except _UnknownError as unknown:
        if rule.if_unknown == "pass" and not unknown.state.is_stale:
            return None
        return _missing(unknown, flow.policy.records[unknown.name], inputs.as_written(unknown.key), title, index)
    except _PendingError as pending:
        return issue(code=PENDING_RULE, message=str(pending))
    except UnevaluableError as error:
        return issue(code="unevaluable-rule", message=f"The policy's {title} cannot be evaluated ({error}).")
    if rule.otherwise == "ask":
        return issue(code="needs-approval", message=rule.message or f"The call does not meet {title}: {rule.require}.")
    return issue(code="broken-rule", message=rule.message or f"The call breaks {title}: {rule.require}.")


def _missing(unknown: _UnknownError, record: Record, key: Json, title: str, index: int) -> Issue:
    thing = f"the {unknown.name} {show_value(key)}" if record.key else f"the {unknown.name}"
    issue = partial(Issue, code=MISSING_RECORD, step=index, expected={"rules": [title]})
    if awaited := unknown.state.awaits:
        return issue(message=f"A rule needs {thing} as {awaited} gives it. Send this call again after that result.")
    if (failure := unknown.state.failure) is not None:
        message = f"A rule needs {thing}, and {record.lookup} failed on it: {show_value(failure, 200)}."
        return issue(code="unevaluable-rule", message=message)
    lookup = Step(name=record.lookup, arguments={record.key: key} if record.key else {})
    expected = {"rules": [title], "lookup": lookup.model_dump(include={"name", "arguments"})}
    message = f"A rule needs {thing}. Call {show_call(lookup)} first, and then send this call again."
    return issue(expected=expected, message=message)


def _holds(rule: Rule, inputs: RuleInputs) -> bool:
    """A call with an unknown outcome may or may not have acted, and the rule must hold either way."""
    trial = _Trial(rule, inputs)
    if not trial.holds():
        return False
    for calls, has_sibling in trial.calls.other_courses() if trial.calls else ():
        if not _Trial(rule, inputs, calls).holds():
            if has_sibling:
                raise _PendingError(_ON_SIBLING)
            return False
    return True


class _Trial:
    """One evaluation of a rule. A variable is bound when it is first read, so `when` can spare a look-up.

    Unless it is given `calls`, those with an unknown outcome count as having acted.
    """

    def __init__(self, rule: Rule, inputs: RuleInputs, calls: list[Json] | None = None) -> None:
        self._rule, self._inputs = rule, inputs
        self.calls: Calls | None = None
        """If it came to read them."""
        self._values: dict[str, Json] = {} if calls is None else {"calls": calls}
        self._incomplete: _UnknownError | None = None
        """For the first record that came from a tool which changed it, and so may lack a field."""

    def holds(self) -> bool:
        rule = self._rule
        if rule.when is not None and not self._is_true(rule.when):
            return True
        for name in rule.given:  # that it was looked up is a condition of its own
            self._value_of(name)
        return self._is_true(rule.require)

    def _is_true(self, text: str) -> bool:
        if "args" in self._rule.expression(text).reads and self._inputs.waits(self._rule):
            raise _PendingError(_PENDING)
        if not isinstance(verdict := self._value_of(text), bool):
            raise UnevaluableError("it gives neither true nor false")
        return verdict

    def _value_of(self, text: str) -> Json:
        expression = self._rule.expression(text)
        for name in (*self._rule.given, *sorted(expression.reads)):  # records first, in their order
            if name in expression.reads and name not in self._values:
                self._values[name] = self._variable(name)
        try:
            return expression.evaluate({name: self._values[name] for name in expression.reads})
        except UnevaluableError as error:
            if self._incomplete and "not found" in str(error):
                raise self._incomplete from None
            raise

    def _variable(self, name: str) -> Json:
        rule = self._rule
        if name == "calls":
            self.calls = self._inputs.calls(rule)
            return self.calls.acted
        if name not in rule.given:
            return self._inputs.variable(name, rule)
        key = None if (source := rule.given[name]) is None else self._value_of(source)
        if isinstance(state := self._inputs.record(name, key, rule), Unknown):
            raise _UnknownError(name, key, state)
        if state.lost is not None and self._incomplete is None:
            self._incomplete = _UnknownError(name, key, Unknown(is_stale=True))
        return as_data(state.value)
