"""Approvals in one check of a guard: which are still good, what they lift among the limits, and using them up."""

import dataclasses
import logging
from collections.abc import Collection, Container, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from refraction.api.result import Result, live_request, run
from refraction.checker import Flow
from refraction.errors import FileError, LedgerError
from refraction.model.calls import Call, Step
from refraction.model.issues import Issue
from refraction.model.values import grouped
from refraction.rules.approvals import Approvals, Ticket, waits_for_person
from refraction.runtime.audit import AuditLog, conversation_field
from refraction.runtime.used_approvals import Use, UsedApprovals

logger = logging.getLogger("refraction.ledger")

NO_LEDGER = "It needs an approval, and the ledger that keeps those cannot be reached. The fault is not in the call."


class Approving:
    """`audit` and `conversation` are for the executor, which may ask after the decision is written."""

    def __init__(self, store: UsedApprovals, audit: AuditLog | None = None, conversation: Hashable = None) -> None:
        self._store, self.audit, self.conversation = store, audit, conversation
        self.is_cut_off = False
        """Whether the ledger could not be reached."""
        self.used: dict[int, Ticket] = {}
        """By step, the approvals that this check has used up."""
        self._known: dict[str, int] = {}
        self._use: Use | None = None

    def updated(self, result: Result, steps: Collection[int | None]) -> Result:
        """The same result, unless approvals for the calls of these steps have been used that it does not know of."""
        subjects = {ticket.subject for ticket in tickets_of(result, steps).values()} - self._known.keys()
        self._known |= dict.fromkeys(subjects, 0) | self.counts(subjects)
        request, counts = live_request(result), {subject: count for subject, count in self._known.items() if count}
        return result if counts == request.approvals_used else run(dataclasses.replace(request, approvals_used=counts))

    def use(self, result: Result, steps: Collection[int]) -> bool:
        """False if the calls of these steps must be judged again, as when another check was quicker."""
        if not (tickets := tickets_of(result, steps)):
            return True
        with self._minding_the_ledger():
            self._use = self._store.use(tickets.values(), self._known)
        self.used, self._known = tickets if self._use else {}, {}
        return self._use is not None

    def use_one(self, ticket: Ticket, known: Mapping[str, int]) -> bool:
        """For a call that starts at once."""
        with self._minding_the_ledger():
            return self._store.use([ticket], known) is not None
        return False

    def counts(self, subjects: Collection[str]) -> dict[str, int]:
        with self._minding_the_ledger():
            return self._store.counts(subjects) if subjects and not self.is_cut_off else {}
        return {}

    def give_back(self, but: Container[int] = ()) -> None:
        """For calls that do not go out after all, `but` for those of these steps."""
        used, self.used = self.used, {step: ticket for step, ticket in self.used.items() if step in but}
        subjects = {ticket.subject for ticket in used.values()} - {ticket.subject for ticket in self.used.values()}
        if self._use and subjects:
            with self._minding_the_ledger():
                self._store.give_back(Use(*({one: counts[one] for one in subjects} for counts in self._use)))

    @contextmanager
    def _minding_the_ledger(self) -> Iterator[None]:
        try:
            yield
        except LedgerError as error:
            logger.error("%s", error)
            self.is_cut_off = True


class Review:
    """Applies a result's approvals to what the limits say of its calls."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._places = {call.step: place for place, call in enumerate(result.calls)}
        self._asked = {question.step for question in result.questions if question.is_approval}
        self._waiting = grouped((issue.step, issue) for issue in result.issues if waits_for_person(issue))

    def as_if_approved(self, call: Call) -> Call:
        """The limits judge a call before a person is asked about it. `issues` still holds it."""
        ticket = self._approvals.ticket(self._places[call.step]) if call.step in self._asked else None
        return call.model_copy(update={"status": "valid", "arguments": ticket.call.arguments}) if ticket else call

    def issues(self, step: int, place: int, issues: list[Issue]) -> list[Issue]:
        """`place` is the call's among those that the limits judge."""
        issues = [*self._waiting.get(step, ()), *issues]
        if not (issues and step in self._places):
            return issues
        answered = self._approvals.answered(self._places[step], issues)
        return [issue.model_copy(update={"step": place}) for issue in answered]

    @cached_property
    def _approvals(self) -> Approvals:
        return _approvals_of(self._result)


def note_approval(audit: AuditLog | None, conversation: Hashable, call: Step, state: str) -> None:
    """For a question or an answer that no decision's row has. It comes when calls have run, so it must not raise."""
    if audit:
        name = conversation_field(conversation)
        values = {"arguments": call.arguments} if audit.values else {}
        try:
            audit.write("approval", conversation=name, tool=call.name, approval=state, **values)
        except FileError as error:
            logging.getLogger("refraction.guard").error("%s", error)


def with_approval_questions(result: Result) -> Result:
    """After its issues have changed."""
    others = [question for question in result.questions if not question.is_approval]
    questions = _approvals_of(result).questions(result.calls, result.issues, others)
    return result.model_copy(update={"questions": [*others, *questions]})


def _approvals_of(result: Result) -> Approvals:
    return Approvals(Flow(result.calls, live_request(result)))


def tickets_of(result: Result, steps: Collection[int | None]) -> dict[int, Ticket]:
    if not steps:
        return {}
    approvals = _approvals_of(result)
    tickets = ((call.step, approvals.ticket(place)) for place, call in enumerate(result.calls) if call.step in steps)
    return {step: ticket for step, ticket in tickets if ticket}
