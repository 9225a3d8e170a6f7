"""Approvals in the executor, which asks about a call as it starts if its values were not known before."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from refraction.api.result import Result
from refraction.checker import Context, Flow
from refraction.model.calls import Call, Step
from refraction.model.issues import APPROVAL_CODES, Issue, any_error
from refraction.model.questions import Question, approval_answers
from refraction.model.values import Json, grouped
from refraction.rules.approvals import APPROVED, REFUSED, Approvals, Ticket, approved, subject_of, waits_for_person
from refraction.rules.evaluation import HOLDING, RULE_CODES
from refraction.runtime.approving import NO_LEDGER, Approving, note_approval, tickets_of
from refraction.runtime.decision import Workings
from refraction.runtime.python_values import json_view
from refraction.runtime.used_approvals import UsedApprovals


class LateApprovals:
    """`earlier` are the calls that the executions before this one started. There are no `workings` without a guard."""

    def __init__(self, result: Result, context: Context, earlier: Iterable[Step], workings: Workings | None) -> None:
        self.answers: dict[str, Json] = {**approval_answers(context.answers)}
        self.approving = workings.approving if workings else Approving(UsedApprovals())
        self.context = dataclasses.replace(
            context, policy=context.policy.model_copy(update={"references": False}), judged_again=False
        )
        self.has_guard, self._earlier = workings is not None, earlier
        marked = {issue.step for issue in result.issues if issue.code == APPROVED or issue.code in HOLDING}
        self.lifted = grouped(
            (one.step, one) for one in result.issues if one.code in APPROVAL_CODES and one.step in marked
        )
        """By step, the reasons that were approved before the run, or left for the call's start."""
        steps = {issue.step for issue in result.issues if issue.code == APPROVED}
        self.granted = self.approving.used if workings else tickets_of(result, steps)
        """By step, the approvals from before the run that no call has started on. A guard has used them up."""

    def concern(self, call: Call) -> bool:
        return call.step in self.lifted

    def review(self, call: Call) -> "LateReview":
        """For a call with its real values."""
        return LateReview(self, call)

    @cached_property
    def started(self) -> Counter[str]:
        """By subject, the calls that have started. It takes the place of a guard's count of used approvals."""
        steps = (Step(name=one.name, arguments=json_view(one.arguments)) for one in self._earlier)
        return Counter(subject_of(step, self.context) for step in steps)

    def note(self, call: Call, state: str) -> None:
        note_approval(self.approving.audit, self.approving.conversation, call, state)


class LateReview:
    """One try at starting one call."""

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
        if late.approving.is_cut_off:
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
