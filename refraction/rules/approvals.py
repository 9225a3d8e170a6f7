"""A person's approval of one call: the question that asks for it, and what the answer does to the call's issues.

A question's id is `approve-KEY-REASON...`. The key is a digest of the call and of how often it has run before, and
there is a short digest for each reason that the person is told. So an answer needs no state to find its call, and
covers neither other values, nor a second run, nor a reason that has come up since.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from refraction.checker.context import Context
from refraction.checker.flow import Flow
from refraction.errors import UnresolvedError
from refraction.history.history import attempts_of
from refraction.history.tracked import digest, fingerprint_of
from refraction.model.calls import Call, Step
from refraction.model.issues import APPROVAL_CODES, Issue
from refraction.model.lazy import cached_property
from refraction.model.memory import resolve
from refraction.model.questions import APPROVAL_PREFIX, Question, approval_answers
from refraction.model.values import grouped, printable
from refraction.parser import show_call
from refraction.rules.evaluation import HOLDING, PENDING_RULE

APPROVED, REFUSED = "approved", "approval-refused"
REFUSAL = "A person has refused this call. Do not send it again, and do not seek another way to do the same."

_NO_VALUES = "A person approves only real values, and an earlier call has yet to give one. Send the call again with it."


class Ticket(NamedTuple):
    """What one approval is for."""

    call: Step
    """With its real values."""
    subject: str
    """From `subject_of`."""
    used: int
    """How often such a call has run before."""
    twin: int
    """How many such calls stand before it in its reply."""

    @property
    def key(self) -> str:
        return digest([self.subject, self.used, self.twin])


class Approvals:
    """For the calls of one flow. It works nothing out until a call has an answer or needs one.

    `twins` counts, by subject, the calls of the same reply that stand before the flow.
    """

    def __init__(self, flow: Flow, twins: Mapping[str, int] | None = None) -> None:
        self._flow, self._context, self._twins = flow, flow.context, twins
        self._tickets: dict[str, dict[int, Ticket]] = {}

    def answered(self, place: int, issues: list[Issue]) -> list[Issue]:
        """A call's issues with the answers applied. A yes turns the errors that it covers into warnings."""
        waiting = [*filter(waits_for_person, issues)]
        if not (waiting or self._answers):
            return issues
        ticket = self.ticket(place)
        answers = self._answers.get(ticket.key, []) if ticket else []
        if not all(is_yes for _, is_yes in answers) or (waiting and not answers and self._was_refused(place)):
            return [*_as_warnings(issues, waiting), Issue(code=REFUSED, step=place, message=REFUSAL)]
        if ticket and self.covers(ticket, waiting):
            return approved(place, issues)
        if waiting and ticket is None and not any(issue.code in HOLDING for issue in issues):
            issues = [*issues, Issue(code=PENDING_RULE, step=place, expected={"rules": []}, message=_NO_VALUES)]
        held = [issue for issue in issues if issue.code in HOLDING]
        # The executor asks as the call starts, when it has the real values.
        return _as_warnings(issues, waiting + held) if waiting and held and self._context.judged_again else issues

    def covers(self, ticket: Ticket, waiting: Iterable[Issue]) -> bool:
        """Whether a person has said yes, and had been told of all these reasons."""
        told = {reason for reasons, is_yes in self._answers.get(ticket.key, ()) if is_yes for reason in reasons}
        return bool(told) and _reasons_of(waiting) <= told

    def question(self, place: int, step: int, errors: Sequence[Issue]) -> Question | None:
        """Return the question for a call with these errors, or None unless an approval is all that it lacks."""
        if not (errors and all(map(waits_for_person, errors)) and (ticket := self.ticket(place))):
            return None
        told = dict.fromkeys(printable(issue.message) for issue in errors)
        return Question(
            kind="confirm",
            id=APPROVAL_PREFIX + "-".join((ticket.key, *sorted(_reasons_of(errors)))),
            message=" ".join((f"Approve {show_call(ticket.call)}?", *told)),
            step=step,
        )

    def questions(self, calls: Sequence[Call], issues: Iterable[Issue], others: Iterable[Question]) -> list[Question]:
        """Return the questions for the flow's calls.

        One that has `others` to answer is asked about when its values are final.
        """
        holding = (one for one in issues if one.severity == "error" and (one.code in HOLDING or waits_for_person(one)))
        errors = grouped((issue.step, issue) for issue in holding)
        unsettled = {question.step for question in others}
        found = (
            self.question(place, call.step, errors.get(call.step, ()))
            for place, call in enumerate(calls)
            if call.status == "needs_input" and unsettled.isdisjoint((call.step, None))
        )
        return [*filter(None, found)]

    def ticket(self, place: int) -> Ticket | None:
        """Return what an approval of this call would be for, or None if one of its values is not known yet."""
        tool = self._flow.steps[place].name
        if tool not in self._tickets:
            self._tickets[tool] = dict(self._tickets_of(tool))
        return self._tickets[tool].get(place)

    def _tickets_of(self, tool: str) -> Iterator[tuple[int, Ticket]]:
        context, history, twins = self._context, self._context.history, Counter(self._twins)
        # A guard's own record of the calls does not outlast a restart, and an id must.
        past = history.calls if history and history.messages is not None else ()
        ran = Counter(
            fingerprint_of("", None, tool, one.args) for one in past if one.tool == tool and one.outcome != "not_run"
        )
        for place, step in enumerate(self._flow.steps):
            if step.name == tool and (call := self._with_values(place)):
                subject = subject_of(call, context)
                used = max(ran[fingerprint_of("", None, tool, call.arguments)], context.approvals_used.get(subject, 0))
                yield place, Ticket(call, subject, used, twins[subject])
                twins[subject] += 1

    def _with_values(self, place: int) -> Step | None:
        flow, step = self._flow, self._flow.steps[place]
        if not flow.references_on:
            return Step(name=step.name, arguments=step.arguments)
        if all(isinstance(use.source, str) for use in flow.uses[place]):
            with suppress(UnresolvedError):
                real = resolve(step.arguments, flow.memory, flow.syntax)
                return Step(name=step.name, arguments=to_jsonable_python(real, fallback=str))
        return None

    def _was_refused(self, place: int) -> bool:
        """Whether a person has refused this call since the user last spoke.

        A model must not wear them down by resending it.
        """
        history = self._context.history
        if history is None or history.messages is None:
            return False
        results = (one.call.returned for one in attempts_of(history, [self._flow.steps[place]], lambda _: True))
        return any(result and result.is_refusal and REFUSAL in result.text for result in results)

    @cached_property
    def _answers(self) -> dict[str, list[tuple[list[str], bool]]]:
        """By key, the reasons that were told and whether the answer was yes."""
        found = []
        for name, is_yes in approval_answers(self._context.answers).items():
            key, *reasons = name.removeprefix(APPROVAL_PREFIX).split("-")
            found.append((key, (reasons, is_yes)))
        return grouped(found)


def waits_for_person(issue: Issue) -> bool:
    return issue.code in APPROVAL_CODES and issue.severity == "error"


def approved(place: int, issues: list[Issue]) -> list[Issue]:
    """The issues of a call that a person has approved."""
    note = Issue(code=APPROVED, severity="warning", step=place, message="A person has approved this call.")
    return [*_as_warnings(issues, [*filter(waits_for_person, issues)]), note]


def subject_of(call: Step, context: Context) -> str:
    """Digest a call's tool, values and conversation. If that has no name, the context says whose call it is."""
    nulls = sorted(name for name, value in call.arguments.items() if value is None)
    return digest([context.conversation or context.host, fingerprint_of("", None, call.name, call.arguments), nulls])


def _reasons_of(issues: Iterable[Issue]) -> set[str]:
    """Digest each reason to ask. A rule goes by its title, since its message may quote values that change meanwhile."""
    return {
        digest([issue.code, title])[:8]
        for issue in issues
        for title in (issue.expected["rules"] if issue.code == "needs-approval" else [""])
    }


def _as_warnings(issues: list[Issue], chosen: list[Issue]) -> list[Issue]:
    own = {*map(id, chosen)}
    return [issue.model_copy(update={"severity": "warning"}) if id(issue) in own else issue for issue in issues]
