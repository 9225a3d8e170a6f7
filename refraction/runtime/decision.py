"""What a guard decided about one reply of the model, and how that reply is written back."""

import secrets
from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from refraction import parser
from refraction.api.request import Request
from refraction.api.result import Result, request_of
from refraction.differ.feedback import Feedbacks
from refraction.errors import RefractionError
from refraction.history.calls import UNREADABLE
from refraction.history.failures import as_refusal
from refraction.history.tracked import TrackedCall
from refraction.messages.fields import field_at, fields_of, with_field
from refraction.messages.provider import fit_name, short_id
from refraction.model.calls import Call
from refraction.model.policy import Mode
from refraction.model.questions import Question
from refraction.model.values import printable
from refraction.parser import Parsed
from refraction.rules.approvals import APPROVED, REFUSED
from refraction.runtime.asking import CheckApprovals
from refraction.runtime.driver import Driver
from refraction.runtime.tracking import Tracking

ApprovalState: TypeAlias = Literal["asked", "approved", "refused"]


class Internals(NamedTuple):
    """What the executor and the adapters need of a decision, and a user does not."""

    enforced: Result
    """The result with the statuses that the modes give its calls."""
    notes: Mapping[int, str]
    """By step, why the guard itself blocks a call."""
    written: Any
    """The reply, with an id of its own for each call."""
    tracking: Tracking
    reserved: Mapping[int, TrackedCall]
    """By step."""
    usual: Mode
    """The guard's mode, for the tools that have none of their own."""
    approving: CheckApprovals


@dataclass(frozen=True, eq=False)
class Decision:
    """What a guard decided. Run the calls in `allowed`, and answer each one in `blocked` with its feedback."""

    mode: Mode
    result: Result
    """What a repair would do, whatever the mode, after any answers."""
    _: KW_ONLY
    calls: list[Call]
    """Every call as it should run, with references to the memory resolved."""
    stopped: bool = False
    """Whether a failing call has been repeated too often, so that the loop should end."""
    fault: Exception | None = None
    """What went wrong inside Refraction, if anything did."""
    _internals: Internals = field(repr=False)

    @property
    def allowed(self) -> list[Call]:
        """The calls to run. References between them are still text, so give a labelled sequence to `execute`."""
        return [call for call in self.calls if call.runnable]

    @property
    def blocked(self) -> list[Call]:
        """The calls that may not run. In `probe`, these are only the calls whose arguments cannot be read."""
        return [call for call in self.calls if not call.runnable]

    @property
    def runnable(self) -> bool:
        """Whether nothing is blocked. A reply can be unreadable as a whole, and then has no calls."""
        return self._internals.enforced.runnable and not self.blocked

    @property
    def approvals(self) -> list[Question]:
        """The questions about the blocked calls that only wait for a person. Check again with their `answers`."""
        waiting = [question for question in self.result.questions if question.is_approval]
        blocked = {call.step for call in self.blocked} if waiting else ()
        return [question for question in waiting if question.step in blocked]

    def feedback(self, call: Call | None = None) -> str:
        """What to tell the model about one call, or about all that are blocked. It is empty if there is nothing."""
        result = self.result
        if call is None:
            texts = [self.feedback(one) for one in self.blocked] or ["" if self.runnable else result.feedback()]
            return "\n".join(dict.fromkeys(texts))
        # Feedback is built on the unresolved call, so that it holds nothing from the memory.
        found = self._unresolved.get(call.step, call)
        note = printable(self._internals.notes.get(call.step, ""))
        if call.runnable:
            return self._feedbacks.on(found) if call.status == "repaired" else ""
        if found.runnable:
            if note:
                return as_refusal(note)
            found = found.model_copy(update={"status": "needs_input"})
        return as_refusal(f"{self._feedbacks.on(found)}\n{note}".strip())

    def to_native(self) -> Any:
        """The reply in its own shape, for the history. Blocked calls are in it too, so run only `allowed`."""
        request = request_of(self._internals.enforced)
        if request is None or self.mode == "probe":
            return self._internals.written
        return parser.to_native(request.parsed, well_formed(request, self.calls))

    def tool_errors(self) -> list[Any]:
        """The error reply to each blocked call, in the form of the provider whose message was checked."""
        request = request_of(self._internals.enforced)
        if request is None:
            return []
        written = len(request.parsed.steps)
        return parser.tool_errors(
            request.parsed, [(one, self.feedback(one)) for one in self.blocked if one.step < written]
        )

    @cached_property
    def _unresolved(self) -> dict[int, Call]:
        return {call.step: call for call in self.result.calls}

    @cached_property
    def _feedbacks(self) -> Feedbacks:
        return Feedbacks(self.result.parsed, self.result.issues, self.result.questions, self.result.edits)


def withdraw(decision: Decision, but: Container[Any] = ()) -> None:
    """Give back the reservations and approvals of calls that will not run after all.

    `but` has the ids of those that will.
    """
    internals = decision._internals
    internals.tracking.release(call for call in internals.reserved.values() if call.id not in but)
    id_of = internals.tracking.caller.delivered_id or attrgetter("id")
    internals.approving.give_back(but={call.step for call in decision.allowed if id_of(call) in but})


async def withdraw_off_loop(driver: Driver, decision: Decision) -> None:
    """`withdraw`, without blocking an async caller's event loop."""
    await decision._internals.tracking.off_loop(driver, partial(withdraw, decision))


def approval_states(decision: Decision) -> dict[int | None, ApprovalState]:
    """Return the state of each call's approval, by step. In `probe` nobody is asked, so there are none."""
    answered: dict[str, ApprovalState] = {APPROVED: "approved", REFUSED: "refused"}
    states = {issue.step: answered[issue.code] for issue in decision.result.issues if issue.code in answered}
    return states | {question.step: "asked" for question in decision.approvals}


def internals_of(decision: Decision) -> Internals:
    """Return a decision's internals. This is a function, because every member of a `Decision` is public."""
    return decision._internals


class BlockedCallError(RefractionError):
    """A call was refused. Its message is the feedback for the model."""

    def __init__(self, message: str, decision: "Decision | None" = None) -> None:
        super().__init__(message)
        self.decision = decision

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # a decision holds the conversation's memory, which should not travel


class RepeatedCallError(BlockedCallError):
    """The model keeps sending the same failing call, so the run was ended."""


# Writing a reply back in a form that its provider accepts


def well_formed(request: Request, calls: Sequence[Call]) -> list[Call]:
    """Return the calls in a form that the provider accepts in a history.

    Providers refuse a whole conversation for one call with an ill-formed name, or with arguments that are not JSON.
    Such a call is made well-formed, but so that no tool would take it.
    """
    parsed = request.parsed
    unreadable = {issue.step: issue.found for issue in parsed.issues if issue.severity == "error"}
    reread = {step for step, _ in parsed.notes}
    shown = list(calls)
    for place, call in enumerate(calls):
        if call.runnable or call.id is None or call.step >= len(parsed.steps):
            continue
        origin, step = parsed.origin.place(call.step), parsed.steps[call.step]
        if origin.form is None or not origin.provider.checks_history:
            continue
        name = acceptable_name(step.name, request.catalog)
        is_unreadable = call.step in unreadable and not step.arguments
        if name != step.name or is_unreadable or call.step in reread:
            arguments = {UNREADABLE: unreadable[call.step] or ""} if is_unreadable else step.arguments
            shown[place] = call.model_copy(update={"name": name, "arguments": arguments, "status": "repaired"})
    return shown


def acceptable_name(name: str, tools: Container[str] = ()) -> str:
    """A name that the provider takes, and that is a tool's only if the written one was."""
    if name in tools:
        return name
    name = fit_name(name)
    return fit_name(f"_{name}") if name in tools else name


def distinct_ids(ids: Sequence[str | None]) -> list[str]:
    """Replace each empty or repeated id, as some local models give, so that each call can be answered."""
    chosen: dict[str, None] = {}
    for call_id in ids:
        chosen[call_id if call_id and call_id not in chosen else short_id(secrets.token_hex(8))] = None
    return list(chosen)


def with_distinct_ids(parsed: Parsed) -> Any:
    """A copy of the reply in which each call has an id of its own, or None if it needs no change."""
    if len({step.id for step in parsed.steps if step.id}) == len(parsed.steps):
        return None
    reply, ids = parsed.origin.source(), {}
    for place in map(parsed.origin.place, range(len(parsed.steps))):
        if place.form and place.form.id and place.provider.answers_by_id:
            path = (*place.path, *place.form.id)
            if not isinstance(call_id := fields_of(field_at(reply, path[:-1])).get(str(path[-1])), int):
                ids[path] = call_id if isinstance(call_id, str) else None
    changed = {
        path: new for (path, old), new in zip(ids.items(), distinct_ids([*ids.values()]), strict=True) if new != old
    }
    for path, call_id in changed.items():
        reply = with_field(reply, path, call_id)
    return reply if changed else None
