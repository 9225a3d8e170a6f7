"""Evaluates the policy's rules on one call."""

from collections.abc import Container
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.checker.flow import Flow
from refraction.checker.policy_fit import policy_problems
from refraction.model.calls import Step
from refraction.model.expressions import as_data
from refraction.model.expressions.values import MISSING, MissingValueError, UnevaluableError
from refraction.model.issues import Issue, Severity
from refraction.model.policy import Policy
from refraction.model.rules import Record, Rule, title_of
from refraction.model.values import Json, show_value
from refraction.parser import show_call
from refraction.rules.inputs import Earlier, RuleInputs
from refraction.rules.limits import Calls
from refraction.rules.records import Known, Unknown

MISSING_RECORD, PENDING_RULE, UNEVALUABLE = "missing-record", "pending-rule", "unevaluable-rule"
HOLDING = frozenset({MISSING_RECORD, PENDING_RULE})
"""With one of these, a call has broken no rule, and waits for a result."""
RULE_CODES = HOLDING | {"broken-rule", "needs-approval", UNEVALUABLE}

_MAX_MISSING = 20
"""So many look-ups does one rule ask for at a time."""
_MAX_SHOWN = 200
_NO_TIME = "it is not known when an earlier call ran; only a guard that let the call through knows that"
_PENDING = "A rule needs a value that an earlier call has yet to give. Send the call again with that value."
_ON_SIBLING = "A rule holds only if an earlier call of this reply succeeds. Send this call again after that result."


class _MissingRecord(NamedTuple):
    name: str
    key: Json
    state: Unknown


class _UnknownError(Exception):
    """A rule needs records that the conversation does not show."""

    def __init__(self, missing: list[_MissingRecord]) -> None:
        self.missing = missing


class _PendingError(Exception):
    """A rule reads an argument that an earlier call has yet to give, or holds only if that call succeeds."""


class Rules:
    """Evaluates the policy's rules on the calls of one sequence."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._earlier = flow, Earlier(flow)

    def issues(self, index: int, tool: Tool, blocked: Container[int], *, only_limits: bool = False) -> list[Issue]:
        """Return the issues that the rules find in a call. Each names its `rules` in `expected`.

        `blocked` are the places of the calls that will not run.

        A limit is a rule over `calls`. A rule in `probe` gives only warnings, and proposes no look-up.
        """
        flow = self._flow
        inputs = RuleInputs(flow, index, tool, blocked, self._earlier)
        issues: dict[tuple[str, str, str], Issue] = {}
        for number, rule in enumerate(flow.policy.rules):
            if not rule.judges(tool.name, flow.policy.records):
                continue
            if flow.context.defers_limits if rule.reads_calls else only_limits:
                continue
            for code, message, lookup in _objections(rule, title := title_of(rule, number), inputs, flow.policy):
                severity: Severity = "error" if rule.is_enforced else "warning"
                if same := issues.get((code, severity, message)):  # several rules may need one record
                    same.expected["rules"] += [title] * (title not in same.expected["rules"])
                    continue
                expected = {"rules": [title]} | ({"lookup": lookup} if lookup and rule.is_enforced else {})
                issue = Issue(code=code, message=message, severity=severity, step=index, expected=expected)
                issues[code, severity, message] = issue
        for problem in () if only_limits else policy_problems(flow.policy, flow.catalog):
            if tool.name in problem.unguarded:
                message = f"The policy is faulty: {problem.message}."
                issue = Issue(code=UNEVALUABLE, step=index, expected={"rules": []}, message=message)
                issues[issue.code, issue.severity, message] = issue
        return [*issues.values()]


class _Objection(NamedTuple):
    code: str
    message: str
    lookup: Json = None


def _objections(rule: Rule, title: str, inputs: RuleInputs, policy: Policy) -> list[_Objection]:
    try:
        if (broken := _failed_evaluation(rule, inputs)) is None:
            return []
    except _UnknownError as unknown:
        missing = [one for one in unknown.missing if one.state.is_stale or rule.if_unknown == "block"]
        return [_wanted(one, policy.records[one.name], inputs) for one in missing[:_MAX_MISSING]]
    except _PendingError as pending:
        return [_Objection(PENDING_RULE, str(pending))]
    except UnevaluableError as error:
        return [_Objection(UNEVALUABLE, f"The policy's {title} cannot be evaluated ({error}).")]
    if rule.otherwise == "ask":  # to show the condition would teach the model to stay just below it
        return [_Objection("needs-approval", broken.message() or f"The policy's {title} asks for a person's approval.")]
    return [_Objection("broken-rule", broken.message() or f"The call breaks {title}: {rule.require}.")]


def _wanted(missing: _MissingRecord, record: Record, inputs: RuleInputs) -> _Objection:
    key, state = inputs.as_written(missing.key), missing.state
    needs = f"A rule needs the {missing.name}" + (f" {show_value(key)}" if record.key else "")
    if state.awaits:
        return _Objection(
            MISSING_RECORD, f"{needs} as {state.awaits} gives it. Send this call again after that result."
        )
    if state.failure is not None:
        return _Objection(UNEVALUABLE, f"{needs}, and {record.lookup} failed on it: {show_value(state.failure, 200)}.")
    lookup = Step(name=record.lookup, arguments={record.key: key} if record.key else {})
    needs += " as it is now" * state.is_stale
    message = f"{needs}. Call {show_call(lookup)} first, and then send this call again."
    return _Objection(MISSING_RECORD, message, lookup.model_dump(include={"name", "arguments"}))


def _failed_evaluation(rule: Rule, inputs: RuleInputs) -> "_Evaluation | None":
    """Return an evaluation in which the rule does not hold, or None.

    A call with an unknown outcome may or may not have acted, and the rule must hold either way.
    """
    evaluation = _Evaluation(rule, inputs)
    if not evaluation.holds():
        return evaluation
    for calls, has_sibling in evaluation.calls.other_outcomes() if evaluation.calls else ():
        if not (other := _Evaluation(rule, inputs, calls)).holds():
            if has_sibling:
                raise _PendingError(_ON_SIBLING)
            return other
    return None


class _Evaluation:
    """One evaluation of a rule. A variable is bound when it is first read, so `when` can spare a look-up.

    Unless it is given `calls`, those with an unknown outcome count as having acted.
    """

    def __init__(self, rule: Rule, inputs: RuleInputs, calls: list[Json] | None = None) -> None:
        self._rule, self._inputs = rule, inputs
        self.calls: Calls | None = None
        """If it came to read them."""
        self._values: dict[str, Json] = {} if calls is None else {"calls": calls}
        self._incomplete: list[_MissingRecord] = []
        """The records that no look-up gave, and that may therefore lack a field."""

    def holds(self) -> bool:
        rule = self._rule
        try:
            if rule.when is not None and not self._is_true(rule.when):
                return True
            self._bind_records()
            return self._is_true(rule.require)
        except MissingValueError:
            return True  # those that are known do not settle it

    def message(self) -> str:
        """Return the rule's message, with a quoted value for each of its expressions."""
        parts = self._rule.message_parts
        return "".join(self._shown(part) if place % 2 else part for place, part in enumerate(parts))

    def _shown(self, text: str) -> str:
        try:
            return show_value(self._inputs.as_written(self._value_of(text)), _MAX_SHOWN)
        except (UnevaluableError, _UnknownError, _PendingError):
            return "(unknown)"

    def _bind_records(self) -> None:
        """Bind all the rule's records, since each must have been looked up. Raises with all that are missing."""
        missing: list[_MissingRecord] = []
        for name in self._rule.given:
            try:
                self._bind(name)
            except _UnknownError as unknown:
                missing += (one for one in unknown.missing if one not in missing)
                if self._rule.if_unknown == "pass":
                    break
            except (UnevaluableError, _PendingError):
                if not missing:
                    raise
        if missing:
            raise _UnknownError(missing)

    def _is_true(self, text: str) -> bool:
        if not isinstance(verdict := self._value_of(text), bool):
            raise UnevaluableError("it gives neither true nor false")
        return verdict

    def _value_of(self, text: str, *, may_refer: bool = False) -> Json:
        expression = self._rule.expression(text)
        if not may_refer and not expression.reads.isdisjoint(("args", "origins")) and self._inputs.waits(self._rule):
            raise _PendingError(_PENDING)
        for name in (*self._rule.given, *sorted(expression.reads)):  # records first, in their order
            if name in expression.reads:
                self._bind(name)
        try:
            return expression.evaluate({name: self._values[name] for name in expression.reads})
        except UnevaluableError as error:
            if self._incomplete and "not found" in str(error):
                raise _UnknownError(self._incomplete) from None
            if self.calls and str(error).endswith('"time"') and self.calls.lacks_times:
                raise UnevaluableError(_NO_TIME) from None
            raise

    def _bind(self, name: str) -> None:
        if name not in self._values:
            self._values[name] = self._variable(name)

    def _variable(self, name: str) -> Json:
        rule, inputs = self._rule, self._inputs
        if name == "calls":
            self.calls = inputs.calls(rule)
            return self.calls.acted
        if name not in rule.given:
            return inputs.variable(name, rule)
        # A look-up can take the same reference as the call, and so be planned before it.
        source = rule.given[name]
        key: Json = None if source is None else self._value_of(source, may_refer=inputs.is_one_argument(source))
        is_list = inputs.is_list_of_keys(name, key)
        states = (
            [*zip(key, inputs.records(name, key, rule), strict=True)]
            if is_list
            else [(key, inputs.record(name, key, rule))]
        )
        missing = [_MissingRecord(name, one, state) for one, state in states if isinstance(state, Unknown)]
        # Where unknown records pass, those of a list that are known must still meet the rule.
        if missing and not (is_list and rule.if_unknown == "pass" and not any(one.state.is_stale for one in missing)):
            raise _UnknownError(missing)
        partial = (one for one, state in states if isinstance(state, Known) and state.lost is not None)
        self._incomplete += (_MissingRecord(name, one, Unknown(is_stale=True)) for one in partial)
        values = [as_data(state.value) if isinstance(state, Known) else MISSING for _, state in states]
        return values if is_list else values[0]
