"""Asking the caller: questions for `on_question`, the policy's async checks, and approvals that serve only once."""

import dataclasses
import inspect
import logging
import threading
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from refraction.api.request import checked_answers
from refraction.api.result import Result, live_request, run
from refraction.checker import Flow
from refraction.errors import FileError, LedgerError, OptionError
from refraction.model.calls import Call, Step
from refraction.model.issues import Issue
from refraction.model.questions import Question
from refraction.model.values import Json, grouped
from refraction.rules.approvals import Approvals, Ticket, waits_for_person
from refraction.rules.review import as_kept
from refraction.runtime.audit import Answered, AuditLog, conversation_field
from refraction.runtime.conversations import put
from refraction.runtime.driver import Driver

if TYPE_CHECKING:
    from refraction.history.ledger import Ledger


OnQuestion: TypeAlias = Callable[[Question], Json | Awaitable[Json]]
"""Returns a value for an ask, true or false for a confirm, or None to leave the question open."""

_NEEDS_ASYNC = "{} is async, so it needs an async caller, such as acheck, aexecute or acall"

MAX_QUESTIONS = 100
"""A refusal brings up the next best repair, and a callback that refuses everything must still come to an end."""


class Questioner:
    """Puts questions to the caller's `on_question`, and awaits the policy's async checks."""

    def __init__(self, driver: Driver, on_question: OnQuestion | None = None) -> None:
        self.driver, self._on_question = driver, on_question
        self.answered: list[Answered] = []
        self.has_failed = False
        """Whether the callback has raised or answered wrongly. That error is the caller's, and not a fault of ours."""

    async def ask(self, question: Question) -> Json:
        """Return the callback's answer, or None if the question stays open."""
        if self._on_question is None:
            return None
        try:
            answer = await self.driver.resolve(self._on_question(question), _NEEDS_ASYNC.format("on_question"))
            if question.kind == "confirm" and not isinstance(answer, bool | None):
                raise OptionError(f"on_question must answer a confirm with True, False or None, not {answer!r}")
            checked_answers({question.id: answer})
        except Exception:
            self.has_failed = True
            raise
        return answer

    async def ask_all(self, result: Result, wanted: Callable[[Result, Question], bool] = lambda *_: True) -> Result:
        """Ask each question once, and return the result with the answers applied.

        They are asked one at a time, since an answer can make the others needless.
        """
        asked: set[str] = set()
        result = await self.with_checks(result)
        while len(asked) < MAX_QUESTIONS:
            hopeless = {call.step for call in result.calls if call.status == "rejected"}
            fresh = (question for question in result.questions if question.id not in asked)
            question = next((one for one in fresh if one.step not in hopeless and wanted(result, one)), None)
            if question is None:
                break
            asked.add(question.id)
            if (answer := await self.ask(question)) is not None:
                edit = None if question.edit is None else result.edits[question.edit]
                result = await self.with_checks(result.answer({question.id: answer}))
                self.answered.append(Answered(question, answer, edit))
        return result

    async def with_checks(self, result: Result) -> Result:
        """Return the result once its async checks have answered. Until then their calls are blocked."""
        request = live_request(result)
        while await await_checks(self.driver, request.awaited):
            result = run(request)
        return result


def checked_callback(on_question: OnQuestion | None) -> OnQuestion | None:
    if on_question is not None and not callable(on_question):
        raise OptionError(f"on_question must be a function, not {type(on_question).__name__}")
    return on_question


async def await_checks(
    driver: Driver, verdicts: dict[Hashable, Any] | None, error: type[Exception] = OptionError
) -> bool:
    """Replace each pending verdict of an async check by its value, and return whether there was one."""
    if not verdicts:
        return False
    pending = [key for key, verdict in verdicts.items() if inspect.isawaitable(verdict)]
    try:
        for key in pending:
            mistake = _NEEDS_ASYNC.format("a check of the policy")
            verdicts[key] = as_kept(await driver.resolve(verdicts[key], mistake, error))
    finally:
        for key in pending:
            if inspect.isawaitable(verdicts[key]) and inspect.iscoroutine(left := verdicts.pop(key)):
                left.close()
    return bool(pending)


# Approvals that are used up


_MAX_SUBJECTS = 100_000


class CountChange(NamedTuple):
    """The counts of used approvals, by subject, before and after some calls were allowed."""

    before: Mapping[str, int]
    after: Mapping[str, int]


class UsedApprovals:
    """Counts the approvals that are used up, in the ledger if there is one. Its methods raise `LedgerError`.

    Without a ledger, it knows the latest 100,000 calls that were approved.
    """

    def __init__(self, ledger: "Ledger | None" = None) -> None:
        self._ledger = ledger
        self._counts: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def counts(self, subjects: Collection[str]) -> dict[str, int]:
        if self._ledger:
            return self._ledger.approvals_used(subjects)
        with self._lock:
            return {subject: self._counts[subject] for subject in subjects if subject in self._counts}

    def use(self, tickets: Iterable[Ticket], known: Mapping[str, int]) -> CountChange | None:
        """Use these approvals up. None if another check has used one of them since the counts were `known`."""
        tickets = [*tickets]
        times = Counter(ticket.subject for ticket in tickets)
        after = {ticket.subject: ticket.used + times[ticket.subject] for ticket in tickets}
        use = CountChange({subject: known.get(subject, 0) for subject in after}, after)
        return use if self._change(*use) else None

    def give_back(self, use: CountChange) -> None:
        """Make approvals good again, because their calls did not run after all."""
        self._change(use.after, use.before)

    def _change(self, before: Mapping[str, int], after: Mapping[str, int]) -> bool:
        if self._ledger:
            return self._ledger.use_approvals(before, after)
        with self._lock:
            if any(self._counts.get(subject, 0) != count for subject, count in before.items()):
                return False
            for subject, count in after.items():
                put(self._counts, subject, count, _MAX_SUBJECTS)
            return True


# Approvals in one check


logger = logging.getLogger("refraction.ledger")

NO_LEDGER = "It needs an approval, and the ledger that keeps those cannot be reached. The fault is not in the call."


class CheckApprovals:
    """The approvals of one check: it learns which are still good, and uses them up.

    `audit` and `conversation` are for the executor, which writes rows of its own after the decision's.
    """

    def __init__(self, store: UsedApprovals, audit: AuditLog | None = None, conversation: Hashable = None) -> None:
        self._store, self.audit, self.conversation = store, audit, conversation
        self.is_unreachable = False
        """Whether the ledger could not be reached."""
        self.used: dict[int, Ticket] = {}
        """By step, the approvals that this check has used up."""
        self._known: dict[str, int] = {}
        self._use: CountChange | None = None

    def updated(self, result: Result, steps: Collection[int | None]) -> Result:
        """Judge the result again if approvals for these steps have been used since. Else return the same object."""
        subjects = {ticket.subject for ticket in tickets_of(result, steps).values()} - self._known.keys()
        self._known |= dict.fromkeys(subjects, 0) | self.counts(subjects)
        request, counts = live_request(result), {subject: count for subject, count in self._known.items() if count}
        return result if counts == request.approvals_used else run(dataclasses.replace(request, approvals_used=counts))

    def use(self, result: Result, steps: Collection[int]) -> bool:
        """Use up the approvals of these steps.

        False if they must be judged again, as when another check was quicker.
        """
        if not (tickets := tickets_of(result, steps)):
            return True
        with self._noting_failure():
            self._use = self._store.use(tickets.values(), self._known)
        self.used, self._known = tickets if self._use else {}, {}
        return self._use is not None

    def use_one(self, ticket: Ticket, known: Mapping[str, int]) -> bool:
        """Use up the approval of a call that starts at once. False if another check was quicker."""
        with self._noting_failure():
            return self._store.use([ticket], known) is not None
        return False

    def counts(self, subjects: Collection[str]) -> dict[str, int]:
        with self._noting_failure():
            return self._store.counts(subjects) if subjects and not self.is_unreachable else {}
        return {}

    def give_back(self, but: Container[int] = ()) -> None:
        """Make the used approvals good again, `but` for those of these steps."""
        used, self.used = self.used, {step: ticket for step, ticket in self.used.items() if step in but}
        subjects = {ticket.subject for ticket in used.values()} - {ticket.subject for ticket in self.used.values()}
        if self._use and subjects:
            with self._noting_failure():
                self._store.give_back(CountChange(*({one: counts[one] for one in subjects} for counts in self._use)))

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except LedgerError as error:
            logger.error("%s", error)
            self.is_unreachable = True


class ApprovalReview:
    """Applies a result's approvals to what the limits say of its calls."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._places = {call.step: place for place, call in enumerate(result.calls)}
        self._asked = {question.step for question in result.questions if question.is_approval}
        self._waiting = grouped((issue.step, issue) for issue in result.issues if waits_for_person(issue))

    def as_if_approved(self, call: Call) -> Call:
        """Return a held call as runnable, so that the limits judge it before a person is asked.

        `issues` still holds it.
        """
        ticket = self._approvals.ticket(self._places[call.step]) if call.step in self._asked else None
        return call.model_copy(update={"status": "valid", "arguments": ticket.call.arguments}) if ticket else call

    def issues(self, step: int, place: int, issues: list[Issue]) -> list[Issue]:
        """Return a call's issues with the answers applied.

        `place` is its place among the calls that the limits judge.
        """
        issues = [*self._waiting.get(step, ()), *issues]
        if not (issues and step in self._places):
            return issues
        answered = self._approvals.answered(self._places[step], issues)
        return [issue.model_copy(update={"step": place}) for issue in answered]

    @cached_property
    def _approvals(self) -> Approvals:
        return _approvals_of(self._result)


def note_approval(audit: AuditLog | None, conversation: Hashable, call: Step, state: str) -> None:
    """Log a question or an answer that no decision's row has. It does not raise, since calls may have run by then."""
    if audit:
        name = conversation_field(conversation)
        values = {"arguments": call.arguments} if audit.values else {}
        try:
            audit.write("approval", conversation=name, tool=call.name, approval=state, **values)
        except FileError as error:
            logging.getLogger("refraction.guard").error("%s", error)


def with_approval_questions(result: Result) -> Result:
    """Return the result with its approval questions made anew, after its issues have changed."""
    others = [question for question in result.questions if not question.is_approval]
    questions = _approvals_of(result).questions(result.calls, result.issues, others)
    return result.model_copy(update={"questions": [*others, *questions]})


def _approvals_of(result: Result) -> Approvals:
    return Approvals(Flow(result.calls, live_request(result)))


def tickets_of(result: Result, steps: Collection[int | None]) -> dict[int, Ticket]:
    """Return what an approval of each of these steps would be for."""
    if not steps:
        return {}
    approvals = _approvals_of(result)
    tickets = ((call.step, approvals.ticket(place)) for place, call in enumerate(result.calls) if call.step in steps)
    return {step: ticket for step, ticket in tickets if ticket}
