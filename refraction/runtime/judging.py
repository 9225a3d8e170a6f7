"""One check of a guard: from the reply to the decision, and its report."""

import dataclasses
import logging
import time
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from refraction.api.request import Request, make_request
from refraction.api.result import Result, live_request, run, with_request, with_statuses
from refraction.catalog import Catalog
from refraction.catalog.cache import cached_catalog
from refraction.checker import Flow
from refraction.errors import MissingConversationError, OptionError
from refraction.history import History, PastCall
from refraction.history.calls import UNREADABLE, returned
from refraction.history.failures import as_refusal, may_pass
from refraction.history.history import PastAttempt, attempts_of
from refraction.history.tracked import TrackedCall
from refraction.model.calls import Call, Step
from refraction.model.issues import Issue
from refraction.model.memory import Memory
from refraction.model.policy import Mode, Policy
from refraction.model.questions import Question
from refraction.model.statuses import decide
from refraction.model.values import Json, canonical
from refraction.parser.parsed import is_batch
from refraction.rules.approvals import waits_for_person
from refraction.rules.limits import only_guard_knows
from refraction.runtime.asking import (
    MAX_QUESTIONS,
    NO_LEDGER,
    ApprovalReview,
    CheckApprovals,
    Questioner,
    await_checks,
    with_approval_questions,
)
from refraction.runtime.audit import Answered, AuditLog, AuditTarget, conversation_field, describe, logger, trace_fault
from refraction.runtime.decision import Decision, Internals, approval_states, well_formed, with_distinct_ids
from refraction.runtime.modes import (
    Enforced,
    blocking,
    delivered,
    duplicates,
    enforce,
    faulted,
    in_modes,
    mode_of,
    modes_of,
    only_observes,
    strongest_mode,
)
from refraction.runtime.tracking import Tracking

_NO_CONVERSATION = (
    "a rule for {} reads earlier calls, and this check belongs to no conversation: give it conversation= or "
    "messages=, or make it inside `with guard.conversation(id):`"
)


class CheckInputs(NamedTuple):
    """What a caller gives with one reply."""

    catalog: Any
    memory: Memory
    called: Iterable[str]
    query: str | None
    messages: Any
    answers: dict[str, Json]

    @property
    def is_stateless(self) -> bool:
        """Whether only limits read what the guard has recorded. An adapter's user may also record and remember."""
        return self.messages is not None and not isinstance(self.messages, History)


class BatchPolicies(NamedTuple):
    """The policies for a provider's parallel calls. Unless the user says so, none is inserted or reordered."""

    literal: Policy
    """For a check that brings no memory. Nor are its calls read for references."""
    with_memory: Policy


def batch_policies(policy: Policy) -> BatchPolicies:
    plain = {name: False for name in ("insert_calls", "reorder") if name not in policy.model_fields_set}
    literal = {"references": bool(policy.references)}
    return BatchPolicies(policy.model_copy(update=plain | literal), policy.model_copy(update=plain))


class ReplyCheck:
    """One check of one reply.

    It keeps what it has read and reserved, so that `undo` and `faulted` can follow a fault.
    """

    def __init__(
        self,
        reply: Any,
        inputs: CheckInputs,
        questioner: Questioner,
        tracking: Tracking,
        approving: CheckApprovals,
        usual: Mode,
        policy: Policy,
        for_batches: BatchPolicies,
        max_repeats: int | None,
    ) -> None:
        self._reply, self._inputs, self._tracking, self._approving = reply, inputs, tracking, approving
        self._questioner, self._driver = questioner, questioner.driver
        self._state = None if inputs.is_stateless else tracking.state
        self._version = self._state.version if self._state else 0
        self._usual, self._policy, self._for_batches, self._max_repeats = usual, policy, for_batches, max_repeats
        self._request: Request | None = None
        self._duplicates: dict[int, str] = {}
        self._reserved: Mapping[int, TrackedCall] = {}

    async def decision(self) -> Decision:
        """Repair the reply, ask its questions, and decide which calls may run."""
        if self._inputs.messages is None and self._tracking.must_join:
            await self._tracking.off_loop(self._driver, self._tracking.join)
        request = self._read(partial(self._request_of, cached_catalog(self._inputs.catalog)))
        result = run(request)
        if self._tracking.store.retention.limits:
            self._require_conversation(result)
        if result.questions or request.awaited:
            result = await self._questioner.ask_all(result, self._may_ask)
        if self._may_need_person(result):
            decision = await self._with_approvals(result)
        else:
            decision = await self._decided(result)
        if self._state and self._tracking.messages is None:
            self._note_blocked(decision)
        return decision

    async def _decided(self, result: Result, *, reserves: bool = True) -> Decision:
        """Apply the modes, the count of repeats and the limits."""
        request = live_request(result)
        enforced = enforce(result, request, self._usual, self._duplicates)
        while request.awaited and await await_checks(self._driver, request.awaited):  # on the memory's values
            enforced = enforce(result, request, self._usual, self._duplicates)
        mode, ruled, real, notes = enforced
        repeated = {} if mode == "probe" else self._repeated(enforced, request)
        ruled = blocking(ruled, request, repeated) if repeated else ruled
        calls = ruled.calls if mode == "probe" else delivered(ruled, request, real)
        if result.questions:
            result = self._without_needless_approvals(result)
        if not self._tracking.store.retention.is_idle:
            admit = partial(self._admit, result, ruled, calls, reserves=reserves)
            issues = await self._tracking.off_loop(self._driver, admit)
            result = self._with_limits(result, issues)
            if refused := {issue.step for issue in issues if issue.severity == "error"} - self._observed(ruled):
                ruled = blocking(_with_issues(ruled, issues, refused), request, ())
                calls = [call if judged.runnable else judged for call, judged in zip(calls, ruled.calls, strict=True)]
                enforced = enforced._replace(result=ruled)
                repeated |= self._repeated(enforced, request)
                result = self._without_needless_approvals(result)
        internals = self._internals(ruled, notes | repeated, self._reserved)
        return Decision(mode, result, calls=calls, stopped=bool(repeated), _internals=internals)

    def _may_need_person(self, result: Result) -> bool:
        limits = self._tracking.store.retention.limits
        return bool(
            self._inputs.answers
            or any(question.is_approval for question in result.questions)
            or (limits and any(rule.otherwise == "ask" for rule in limits))
        )

    async def _with_approvals(self, result: Result) -> Decision:
        """Ask a person about each call that the limits would pass. Nothing is reserved while the person thinks."""
        approving, asked = self._approving, set[str]()
        while True:
            trial = await self._decided(result, reserves=False)
            steps = {call.step for call in result.calls} if self._inputs.answers else {*approval_states(trial)}
            current = await self._tracking.off_loop(self._driver, partial(approving.updated, result, steps))
            if current is not result:
                result = await self._questioner.with_checks(current)
                continue
            result = self._unless_unreachable(result, trial)
            if not approving.is_unreachable and (answers := (await self._first_answer(trial.approvals, asked))):
                request = live_request(result)
                result = await self._questioner.with_checks(
                    run(dataclasses.replace(request, answers=request.answers | answers))
                )
                continue
            decision = await self._decided(result)
            states = approval_states(decision)
            approved = {call.step for call in decision.allowed if states.get(call.step) == "approved"}
            use = partial(approving.use, result, approved - self._observed(result))
            if await self._tracking.off_loop(self._driver, use):
                return decision
            await self._tracking.off_loop(self._driver, partial(self._tracking.release, self._reserved.values()))

    async def _first_answer(self, questions: list[Question], asked: set[str]) -> dict[str, Json]:
        """Ask until a question is answered, and return that answer. It can make the others needless."""
        for question in questions:
            if question.id not in asked and len(asked) < MAX_QUESTIONS:
                asked.add(question.id)
                if (answer := await self._questioner.ask(question)) is not None:
                    self._questioner.answered.append(Answered(question, answer))
                    return {question.id: answer}
        return {}

    def _unless_unreachable(self, result: Result, trial: Decision) -> Result:
        """Block the calls that need an approval if the ledger, which knows the used ones, cannot be reached."""
        if not self._approving.is_unreachable:
            return result
        steps = {*approval_states(trial)}
        issues = [
            Issue(code="unevaluable-rule", step=step, expected={"rules": []}, message=NO_LEDGER) for step in steps
        ]
        return _with_issues(result, issues, steps)

    def _without_needless_approvals(self, result: Result) -> Result:
        """Drop the approvals of calls that the guard would block anyway."""
        idle = {*self._duplicates}
        edited = {edit.step for edit in result.edits if edit.kind != "parse"}
        for call in result.calls:
            if call.step in edited and mode_of(call.name, self._usual, self._policy) == "validate":
                idle.add(call.step)
        questions = [one for one in result.questions if not (one.is_approval and one.step in idle)]
        return result.model_copy(update={"questions": questions}) if idle else result

    async def undo(self) -> None:
        """Give back the reservations and approvals of a check that ends with no decision to run them."""

        def give_back() -> None:
            self._tracking.release(self._reserved.values())
            self._approving.give_back()

        await self._tracking.off_loop(self._driver, give_back)

    def faulted(self, fault: Exception) -> Decision:
        """Return the decision for a check that has raised. It blocks every call, except in `probe`."""
        if self._request is None:
            with suppress(Exception):  # even without a catalog, the calls can be answered, or run in `probe`
                self._read(
                    partial(make_request, catalog=Catalog(()), memory=None, policy=self._policy, has_all_tools=False)
                )
        result = faulted(self._request)
        modes = modes_of(result, self._usual, self._policy)
        ruled = in_modes(result, None, modes, self._usual)
        mode = strongest_mode(modes, self._usual)
        return Decision(mode, result, calls=ruled.calls, fault=fault, _internals=self._internals(ruled, {}, {}))

    def _internals(self, ruled: Result, notes: dict[int, str], reserved: Mapping[int, TrackedCall]) -> Internals:
        return Internals(ruled, notes, self._reply, self._tracking, reserved, self._usual, self._approving)

    def _require_conversation(self, result: Result) -> None:
        """Raise `MissingConversationError` if a limit applies and has no earlier calls to read."""
        tracking = self._tracking
        if tracking.state is None and tracking.messages is None:
            limits = [rule for rule in tracking.store.retention.limits if rule.per is None and rule.is_enforced]
            for call in result.calls:
                is_ruled = any(rule.judges(call.name, self._policy.records) for rule in limits)
                if is_ruled and mode_of(call.name, self._usual, self._policy) != "probe":
                    raise MissingConversationError(_NO_CONVERSATION.format(call.name))

    def _admit(self, result: Result, ruled: Result, calls: list[Call], *, reserves: bool) -> list[Issue]:
        """Return what the limits say of the calls, and reserve those that pass."""
        tracking, request, unenforced = self._tracking, live_request(result), self._observed(ruled)
        review = ApprovalReview(result)
        calls = [call if call.runnable else review.as_if_approved(call) for call in calls]
        if not any(call.runnable and tracking.concerns(call.name) for call in calls):
            tracking.observe()
            self._reserved = {}
            return []
        observed = [place for place, call in enumerate(calls) if call.step in unenforced]
        issues, reserved = tracking.admit(
            Flow(ruled.calls, request),
            calls,
            observed,
            version=self._version,
            review=lambda place, issues: review.issues(calls[place].step, place, issues),
            reserves=reserves,
        )
        self._reserved = {calls[place].step: kept for place, kept in reserved.items()}
        return [issue.model_copy(update={"step": calls[issue.step or 0].step}) for issue in issues]

    def _observed(self, result: Result) -> set[int]:
        """Return the steps whose tools are in `probe`, and so run whatever is found."""
        return {call.step for call in result.calls if mode_of(call.name, self._usual, self._policy) == "probe"}

    def _with_limits(self, result: Result, issues: list[Issue]) -> Result:
        """Add the limits' issues to the result, and make sure that a later `Result.answer` cannot skip the limits."""
        if (request := live_request(result)).defers_limits:
            past_calls = only_guard_knows if self._tracking.store.ledger else None
            result = with_request(result, dataclasses.replace(request, defers_limits=False, past_calls=past_calls))
        fresh = [issue for issue in issues if issue not in result.issues]
        return _with_issues(result, fresh, {issue.step for issue in fresh}) if fresh else result

    def _note_blocked(self, decision: Decision) -> None:
        """Note the blocked calls in the conversation, for the count of repeats."""
        assert self._state is not None
        self._state.begin_reply()
        self._state.sees_replies = self._tracking.caller.delivered_id is None
        if decision.runnable or decision.mode == "probe":
            return
        blocked: Sequence[Call | None] = [call for call in decision.blocked if call.step not in self._duplicates]
        for call in blocked if decision.calls else [None]:
            step = as_blocked(decision.result, call)
            self._state.note(PastCall(step.name, step.arguments, None, returned(as_refusal(decision.feedback(call)))))

    def _read(self, request_of: Callable[[Any], Request]) -> Request:
        """Parse the reply, note the calls that it holds twice, and give each call an id of its own."""
        request = request_of(self._reply)
        self._duplicates = duplicates(request.parsed.steps)
        renumbered = None if only_observes(self._usual, self._policy) else with_distinct_ids(request.parsed)
        if renumbered is not None:
            request, self._reply = request_of(renumbered), renumbered
        self._request = request
        return request

    def _request_of(self, catalog: Catalog, reply: Any) -> Request:
        policy, inputs, state, tracking = self._policy, self._inputs, self._state, self._tracking
        called = inputs.called
        if state and policy.ordering and inputs.messages is not None:
            called = {*called, *(call.tool for call in [*state.calls] if call.succeeded)}
        request = make_request(
            reply,
            catalog,
            {**state.memory(), **inputs.memory} if state else inputs.memory,
            policy,
            inputs.query,
            answers=inputs.answers or None,
            called=called,
            messages=state.history(may_lack_results=tracking.may_lack_results)
            if state and inputs.messages is None
            else inputs.messages,
            has_all_tools=False,
        )
        request.host, request.conversation = tracking.context, tracking.scoping.name
        if inputs.messages is not None and request.history:
            request.history = tracking.resumed(request.history)
        tracking.messages = None if inputs.messages is None else request.history
        tracking.date_messages()
        request.defers_limits = tracking.has_limits
        request.awaited = {} if self._driver.is_async and policy.checks else None
        if is_batch(request.parsed.steps, request.are_parallel):
            request.policy = self._for_batches.with_memory if inputs.memory else self._for_batches.literal
            request.memory = {} if request.policy.references is False else request.memory
        return request

    def _may_ask(self, result: Result, question: Question) -> bool:
        tool = next((call.name for call in result.calls if call.step == question.step), "")
        mode = mode_of(tool, self._usual, self._policy)
        is_reading = question.edit is not None and result.edits[question.edit].kind == "parse"
        return not question.is_approval and (mode == "repair" or (mode == "validate" and is_reading))

    def _repeated(self, enforced: Enforced, request: Request) -> dict[int, str]:
        """Return the feedback on each call that has failed too often, by step."""
        if self._max_repeats is None or request.history is None:
            return {}
        result = enforced.result
        skipped = {*self._duplicates, *(self._observed(result) if self._policy.tools else ())}
        # A loop that records its own errors relies on the count to end.
        counts_all = self._tracking.messages is None and self._tracking.caller.delivered_id is None
        counts = failure_counts(result, request, request.history, enforced.real, skipped, counts_all=counts_all)
        return {
            step: f"This same call has already failed {count} times. Do not send it again."
            for step, count in counts.items()
            if count >= self._max_repeats
        }


def _with_issues(result: Result, issues: Sequence[Issue], refused: Container[int | None]) -> Result:
    decided = decide(result.calls, issues=(one for one in issues if one.step in refused), at_best=result.status)
    changed = with_statuses(result, decided, issues=[*result.issues, *issues])
    return with_approval_questions(changed) if any(map(waits_for_person, changed.issues)) else changed


# Calls that have failed so often that the loop should end


def failure_counts(
    result: Result,
    request: Request,
    history: History,
    real: Mapping[int, Any],
    skipped: Collection[int],
    *,
    counts_all: bool,
) -> dict[int, int]:
    """By step, how often a call has failed since the user's last word. `real` are its arguments with their values.

    A blocked call counts each reply in which it did not get through, since it last did. One that may run counts
    only the tool's own errors since the last success of any call, and without `counts_all` only those that will not
    pass.
    """
    if not result.calls:
        return {} if result.runnable else {0: _blocked_replies(history, [as_blocked(result, None)])}
    counts = {}
    shown = result.calls if result.runnable else well_formed(request, result.calls)
    for call, form in zip(result.calls, shown, strict=True):
        if call.step in skipped or call.step >= len(result.parsed):
            continue
        forms = [form, result.parsed[call.step]]
        if call.runnable:
            forms += [Step(name=call.name, arguments=real[call.step])] if call.step in real else ()
            tries = takewhile(_is_unrelieved, attempts_of(history, forms, lambda _: True, patience=1))
            counts[call.step] = sum(_is_error(one) and (counts_all or not _may_pass(one)) for one in tries)
        else:
            counts[call.step] = _blocked_replies(history, [*forms, as_blocked(result, call)])
    return counts


def as_blocked(result: Result, call: Call | None) -> Step:
    """Return a blocked call as a guard keeps it. If it could not be read, its issues stand in for its arguments."""
    number = call.step if call else None
    written = result.parsed[number] if number is not None and number < len(result.parsed) else call
    if written and written.arguments:
        return written
    found = canonical([(issue.code, issue.found) for issue in result.issues if issue.step in (None, number)])
    return Step(name=written.name if written else "", arguments={UNREADABLE: found})


def _blocked_replies(history: History, forms: list[Step]) -> int:
    tries = takewhile(
        lambda one: not (_may_pass(one) or one.call.succeeded), attempts_of(history, forms, lambda _: True)
    )
    return len({one.reply for one in tries if one.call.returned and one.call.returned.looks_failed})


def _is_unrelieved(one: PastAttempt) -> bool:
    return not (one.has_changed or one.call.succeeded)


def _is_error(one: PastAttempt) -> bool:
    result = one.call.returned
    return result is not None and result.looks_failed and not result.is_content and not one.call.was_blocked


def _may_pass(one: PastAttempt) -> bool:
    return _is_error(one) and one.call.returned is not None and may_pass(one.call.returned.error)


# Reporting a decision


class Reporter:
    """Tells the audit log, `logging` and OpenTelemetry of each decision. Only the audit log can be given values."""

    def __init__(self, audit: "AuditTarget | None", tracer: Any) -> None:
        self.audit = None if audit is None else AuditLog.of(audit)
        self._tracer = _tracer(tracer)

    def report(self, decision: Decision, conversation: Hashable, answered: Sequence[Answered], started: int) -> None:
        """Report one decision. `started` is when its check began, by `time.perf_counter_ns`."""
        level = _level(decision)
        logged = logger.isEnabledFor(level)
        if not (logged or self.audit or self._tracer):
            return
        elapsed = time.perf_counter_ns() - started
        values = bool(self.audit and self.audit.values)
        row = _row(decision, conversation, answered, elapsed, values=values)
        if self.audit:
            self.audit.write("decision", **row)
        if values and (logged or self._tracer):
            row = _row(decision, conversation, answered, elapsed, values=False)
        if logged:
            fault = f": {trace_fault(decision.fault)}" if decision.fault else ""
            logger.log(level, "%s%s", _sentence(row), fault, extra={"refraction": row})
        if self._tracer:
            now = time.time_ns()
            span = self._tracer.start_span("refraction.check", start_time=now - elapsed, attributes=_attributes(row))
            if decision.fault:
                from opentelemetry.trace import StatusCode

                span.set_status(StatusCode.ERROR)
            span.end(now)


def _tracer(tracer: Any) -> Any:
    if tracer is True:
        try:
            from opentelemetry import trace
        except ImportError as error:
            raise OptionError('tracer=True needs OpenTelemetry: install the extra "otel"') from error
        return trace.get_tracer("refraction")
    if tracer and not hasattr(tracer, "start_span"):
        raise OptionError(f"tracer must be true or an OpenTelemetry tracer, not {type(tracer).__name__}")
    return tracer or None


def _level(decision: Decision) -> int:
    if decision.fault:
        return logging.ERROR
    if decision.stopped:
        return logging.WARNING
    return logging.DEBUG if decision.result.status == "valid" and decision.runnable else logging.INFO


def _row(
    decision: Decision, conversation: Hashable, answered: Sequence[Answered], elapsed: int, *, values: bool
) -> dict[str, Json]:
    row = describe(decision.result, values=values, answered=answered)
    allowed = {call.step for call in decision.allowed}
    approvals = approval_states(decision)
    for call in row["calls"]:
        call["allowed"] = call["step"] in allowed
        if call["step"] in approvals:
            call["approval"] = approvals[call["step"]]
    return {
        "conversation": conversation_field(conversation),
        "mode": decision.mode,
        "stopped": decision.stopped,
        "fault": type(decision.fault).__name__ if decision.fault else None,
        "duration_ms": round(elapsed / 1e6, 3),
        **row,
    }


def _sentence(row: dict[str, Json]) -> str:
    calls = ", ".join(f"{call['tool']!r} {'allowed' if call['allowed'] else 'blocked'}" for call in row["calls"][:10])
    codes = ", ".join(_distinct(row["issues"], "code"))
    verdict = "stopped after repeats" if row["stopped"] else row["status"]
    return f"{row['mode']}: {verdict}: {calls or 'no readable call'}{f' ({codes})' if codes else ''}"


def _attributes(row: dict[str, Json]) -> dict[str, Json]:
    attributes = {
        "refraction.mode": row["mode"],
        "refraction.status": row["status"],
        "refraction.stopped": row["stopped"],
        "refraction.calls": len(row["calls"]),
        "refraction.blocked": sum(not call["allowed"] for call in row["calls"]),
        "refraction.tools": _distinct(row["calls"], "tool"),
        "refraction.issues": _distinct(row["issues"], "code"),
        "refraction.edits": _distinct(row["edits"], "kind"),
        "refraction.approvals": [call["approval"] for call in row["calls"] if "approval" in call] or None,
        "gen_ai.conversation.id": None if row["conversation"] is None else str(row["conversation"]),
        "error.type": row["fault"],
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _distinct(rows: list[dict[str, Json]], key: str) -> list[str]:
    return list(dict.fromkeys(row[key] for row in rows))
