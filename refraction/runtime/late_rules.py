"""Puts the policy's rules and approvals to each call as it starts, on its real values and on what has run by then."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, partial

from refraction.api.result import Result, live_request, run
from refraction.checker import Context, Flow
from refraction.history import PastCall
from refraction.history.calls import Returned, known_as, raised
from refraction.history.history import known_calls
from refraction.history.tracked import TrackedCall
from refraction.model.calls import Call, Step
from refraction.model.issues import APPROVAL_CODES, Issue, any_error
from refraction.model.names import ToolNames
from refraction.model.questions import Question, approval_answers
from refraction.model.values import Json, grouped
from refraction.rules.approvals import APPROVED, REFUSED, Approvals, Ticket, approved, subject_of, waits_for_person
from refraction.rules.evaluation import HOLDING, RULE_CODES
from refraction.runtime.arguments import json_view, real_flow
from refraction.runtime.asking import (
    NO_LEDGER,
    CheckApprovals,
    UsedApprovals,
    note_approval,
    tickets_of,
)
from refraction.runtime.decision import Internals
from refraction.runtime.execution import Job, Outcome, Resumption
from refraction.runtime.modes import mode_of
from refraction.runtime.tracking import Caller, CallStore, Tracking, result_of


def released(result: Result) -> Result:
    """Lift the holds on calls that only wait for an earlier one's result. The executor judges those as they start."""
    if not any(issue.code in HOLDING and issue.severity == "error" for issue in result.issues):
        return result
    return run(dataclasses.replace(live_request(result), judged_again=True, defers_limits=True))


class LateRules:
    """Puts the rules to each call as it starts, and settles it when it ends. Without a guard, `internals` is None."""

    def __init__(self, result: Result, context: Context, resumption: Resumption, internals: Internals | None) -> None:
        policy, self._context = context.policy, dataclasses.replace(context, judged_again=False)
        self._ruled = ToolNames(name for rule in policy.rules for name in rule.tools)
        self._mode_of: Callable[[str], str] = (
            partial(mode_of, usual=internals.usual, policy=policy) if internals else lambda tool: "repair"
        )
        enforced = ToolNames(name for rule in policy.rules if rule.is_enforced for name in rule.tools)
        names = (tool.name for tool in context.catalog) if enforced.patterns else enforced
        self.tools = {name for name in names if name in enforced and self._mode_of(name) != "probe"}
        """Those whose calls a rule can block."""
        given = (
            internals.tracking
            if internals
            else Tracking(CallStore(policy), Caller(), None, context.host, context.history)
        )
        self.tracking = given.with_own_state()
        earlier = [one.outcome for one in resumption.started]
        self.approvals = LateApprovals(result, context, map(_as_step, (*earlier, *resumption.retried)), internals)
        self._reserved = [*internals.reserved.values()] if internals else []
        self._running: dict[tuple[int, int], TrackedCall] = {}
        self._ran: list[PastCall] = []
        """The calls that the messages lack."""
        if given.state is None:  # a ledger has them already
            alone = dataclasses.replace(self.tracking, store=CallStore(policy))
            self._ran += (alone.settle(_as_step(one), _result_of(one)) for one in earlier if policy.rules)
        elif given.messages is not None:
            self._ran += (PastCall(one.call.name, one.arguments, None, _result_of(one), policy) for one in earlier)

    def start(self, job: Job) -> str | Question:
        """Reserve a call, or say why it may not start. A question is about one that only lacks an approval."""
        tracking, call = self.tracking, job.call
        if call.name not in self._ruled and not tracking.concerns(call.name) and not self.approvals.concern(call):
            return ""
        history = (tracking.messages or known_calls(())).with_known(self._ran)
        flow = real_flow(dataclasses.replace(self._context, history=history), call, job.arguments)
        real = call.model_copy(update={"arguments": flow.steps[0].arguments})
        observed = [0] if self._mode_of(call.name) == "probe" else []
        review = self.approvals.review(real)
        issues, reserved = tracking.admit(flow, [real], observed, own=self._reserved, review=review.issues, starts=True)
        errors = [] if observed else [issue for issue in issues if issue.severity == "error"]
        if errors:
            return review.question(errors) or " ".join(dict.fromkeys(map(_without_values, errors)))
        if not review.use():  # another run was quicker
            tracking.release(reserved.values())
            return self.start(job)
        if kept := reserved.get(0):
            self._running[job.place, job.item] = kept
            self._ran.append(kept)
        return ""

    def finish(self, job: Job, outcome: Outcome) -> PastCall:
        reserved = self._running.pop((job.place, job.item), None)
        past = self.tracking.settle(_as_step(outcome), _result_of(outcome), reserved)
        if not reserved and self._ruled:
            self._ran.append(past)
        return past

    def close(self) -> None:
        """Give back what the guard reserved for calls that never started."""
        self.tracking.release(call for call in self._reserved if call.is_waiting)


def _as_step(outcome: Outcome) -> Step:
    return outcome.call.model_copy(update={"arguments": outcome.arguments or {}})


def _result_of(outcome: Outcome) -> Returned:
    if outcome.status == "timed_out":
        return raised(TimeoutError())
    if outcome.status == "cancelled":
        return known_as("unknown")
    return result_of(outcome.output, outcome.error)


def _without_values(issue: Issue) -> str:
    """Return an issue as feedback, which may hold none of the real values."""
    if issue.code in ("broken-rule", REFUSED) or waits_for_person(issue) or issue.message == NO_LEDGER:
        return issue.message
    if "lookup" in issue.expected:
        return f"A rule needs the result of {issue.expected['lookup']['name']} first."
    return f"The policy's {' and '.join(issue.expected['rules']) or 'rules'} cannot be evaluated on its real values."


# Approvals for calls whose values were not known before the run


class LateApprovals:
    """The approvals of one execution. `earlier` are the calls that the executions before it started."""

    def __init__(self, result: Result, context: Context, earlier: Iterable[Step], internals: Internals | None) -> None:
        self.answers: dict[str, Json] = {**approval_answers(context.answers)}
        self.approving = internals.approving if internals else CheckApprovals(UsedApprovals())
        self.context = dataclasses.replace(
            context, policy=context.policy.model_copy(update={"references": False}), judged_again=False
        )
        self.has_guard, self._earlier = internals is not None, earlier
        marked = {issue.step for issue in result.issues if issue.code == APPROVED or issue.code in HOLDING}
        self.lifted = grouped(
            (one.step, one) for one in result.issues if one.code in APPROVAL_CODES and one.step in marked
        )
        """By step, the reasons that were approved before the run, or left for the call's start."""
        steps = {issue.step for issue in result.issues if issue.code == APPROVED}
        self.granted = self.approving.used if internals else tickets_of(result, steps)
        """By step, the approvals from before the run that no call has started on. A guard has used them up."""

    def concern(self, call: Call) -> bool:
        return call.step in self.lifted

    def review(self, call: Call) -> "LateReview":
        """Start judging a call that has its real values."""
        return LateReview(self, call)

    @cached_property
    def started(self) -> Counter[str]:
        """By subject, the calls that have started. It takes the place of a guard's count of used approvals."""
        steps = (Step(name=one.name, arguments=json_view(one.arguments)) for one in self._earlier)
        return Counter(subject_of(step, self.context) for step in steps)

    def note(self, call: Call, state: str) -> None:
        note_approval(self.approving.audit, self.approving.conversation, call, state)


class LateReview:
    """Applies the approvals to one attempt at starting one call."""

    def __init__(self, late: LateApprovals, call: Call) -> None:
        self._late, self._call = late, call
        self._known: dict[str, int] = {}
        self._ticket: Ticket | None = None
        """The approval that lets it start."""

    def issues(self, place: int, issues: list[Issue]) -> list[Issue]:
        """What the rules say of the call, with the answers applied. No finding is made again, so those are added."""
        late, lifted = self._late, self._late.lifted.get(self._call.step, [])
        again = {"severity": "error", "step": place}
        issues = [*(one.model_copy(update=again) for one in lifted if one.code not in RULE_CODES), *issues]
        if not (waiting := [*filter(waits_for_person, issues)]):
            return issues
        grant = late.granted.get(self._call.step)
        is_unused = (
            grant and grant.subject == self._subject and (late.has_guard or late.started[grant.subject] <= grant.twin)
        )
        if grant and is_unused and self._approvals.covers(grant, waiting):
            self._ticket = grant
            return approved(place, issues)
        if late.approving.is_unreachable:
            return [Issue(code="unevaluable-rule", step=place, expected={"rules": []}, message=NO_LEDGER)]
        issues = self._approvals.answered(place, issues)
        self._ticket = None if any_error(issues) else self._approvals.ticket(0)
        if any(issue.code == REFUSED for issue in issues):
            late.note(self._call, "refused")
        return issues

    def question(self, errors: list[Issue]) -> Question | None:
        question = self._approvals.question(0, self._call.step, errors) if any(map(waits_for_person, errors)) else None
        if question:
            self._late.note(self._call, "asked")
        return question

    def use(self) -> bool:
        """Use up the approval on which the call starts, if it needs one. False if that is no longer good."""
        late, ticket = self._late, self._ticket
        if ticket is None:
            return True
        if ticket is late.granted.get(self._call.step):
            del late.granted[self._call.step]
        elif late.has_guard and not late.approving.use_one(ticket, self._known):
            return False
        else:
            late.note(self._call, "approved")
        late.started[ticket.subject] = max(late.started[ticket.subject], ticket.twin) + 1
        return True

    @cached_property
    def _subject(self) -> str:
        return subject_of(self._call, self._late.context)

    @cached_property
    def _approvals(self) -> Approvals:
        late = self._late
        self._known = late.approving.counts([self._subject])
        context = dataclasses.replace(late.context, answers=late.answers, approvals_used=self._known)
        return Approvals(Flow([self._call], context), None if late.has_guard else late.started)
