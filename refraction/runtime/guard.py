"""The check that an agent loop makes between the model's reply and its tools."""

import dataclasses
import inspect
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, get_args

from refraction.api.goal_reading import read_called
from refraction.api.request import Request, make_request
from refraction.api.result import Result, run
from refraction.catalog import Catalog
from refraction.errors import CatalogError, OptionError
from refraction.model.calls import Call, Step
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.questions import Question
from refraction.model.references import bare
from refraction.runtime import enforcement
from refraction.runtime.asking import Dialogue, OnQuestion, aconverse, converse, settle
from refraction.runtime.audit import AuditLog, AuditTarget
from refraction.runtime.catalogs import CatalogCache
from refraction.runtime.conversations import NO_OUTPUT, Conversation, Conversations, fingerprint
from refraction.runtime.decision import Decision, Mode
from refraction.runtime.history import with_distinct_ids
from refraction.runtime.option_checks import checked_callback, checked_memory, positive
from refraction.runtime.reporting import Reporter, logger
from refraction.runtime.rows import Answered


class Guard:
    """Checks each reply of a model before its calls run. Threads and tasks may share one.

    Args:
        catalog: A `Catalog`, or anything that `Catalog.load` takes. Leave it out if each check brings its own.
        mode: `probe` only observes, `validate` blocks but makes no edit beyond parsing, `repair` edits.
        policy: What may be repaired. A provider's calls, which have no labels, are not added to, reordered
            or read for references unless the policy says so in as many words.
        on_question: Answers a `Question`, or returns None to leave it to the model. It may be async.
        audit: An `AuditLog`, or a path or a stream for one that redacts values.
        tracer: An OpenTelemetry tracer, or True for the global one.
        max_repeats: How often the same call may fail before the next one is stopped. None never stops.
        max_iterations: The most attempts that a `Refine` run with this guard may make.
        max_conversations: Past this, the conversation that has been idle the longest is forgotten.
        max_results: Past this, a conversation forgets its oldest value.
    """

    def __init__(
        self,
        catalog: Any = None,
        *,
        mode: Mode = "repair",
        policy: Policy = DEFAULT_POLICY,
        on_question: OnQuestion | None = None,
        audit: "AuditTarget | None" = None,
        tracer: Any = None,
        max_repeats: int | None = 3,
        max_iterations: int | None = None,
        max_conversations: int = 1000,
        max_results: int = 100,
    ) -> None:
        if mode not in get_args(Mode):
            raise OptionError(f"there is no mode {mode!r}; the modes are {', '.join(get_args(Mode))}")
        if not isinstance(policy, Policy):
            raise OptionError(f"policy must be a Policy, not {type(policy).__name__}")
        self.catalog = None if catalog is None else Catalog.load(catalog)
        self.mode = mode
        self.policy = policy
        self.on_question = checked_callback(on_question)
        self.max_repeats = None if max_repeats is None else positive("max_repeats", max_repeats)
        self.max_iterations = None if max_iterations is None else positive("max_iterations", max_iterations)
        self._conversations = Conversations(
            positive("max_conversations", max_conversations), positive("max_results", max_results)
        )
        self._catalogs = CatalogCache()
        self._reporter = Reporter(audit, tracer)

    @property
    def audit(self) -> AuditLog | None:
        return self._reporter.audit

    def check(
        self,
        reply: Any,
        *,
        conversation: Hashable = None,
        catalog: Any = None,
        memory: Memory | None = None,
        called: Iterable[str] = (),
        query: str | None = None,
        on_question: OnQuestion | None = None,
    ) -> Decision:
        """Decide which calls of a reply may run, and in what form. Nothing that a model writes raises.

        Args:
            reply: Whatever `refract` takes.
            conversation: Whose memory and history to use. All checks that give none share one.
            catalog: The tools of this turn, in place of the guard's own.
            memory: Values known for this check, besides those recorded.
            called: Tools that have run, besides those recorded.
            query: The user's request. It only ranks suggestions.
            on_question: Used in place of the guard's own.
        """
        callback = checked_callback(on_question) or self.on_question
        return converse(self._decide(reply, conversation, catalog, memory, called, query), callback)

    async def acheck(
        self,
        reply: Any,
        *,
        conversation: Hashable = None,
        catalog: Any = None,
        memory: Memory | None = None,
        called: Iterable[str] = (),
        query: str | None = None,
        on_question: OnQuestion | None = None,
    ) -> Decision:
        """`check`, for a callback that may be async."""
        callback = checked_callback(on_question) or self.on_question
        return await aconverse(self._decide(reply, conversation, catalog, memory, called, query), callback)

    def record(
        self,
        call: Step | str,
        output: Any = NO_OUTPUT,
        *,
        error: BaseException | str | None = None,
        conversation: Hashable = None,
    ) -> None:
        """Note that a call, or a tool of this name, has run.

        Its output, if given, is remembered under the call's label, or else under the tool's name. With an `error`,
        the call counts as failed.
        """
        if not isinstance(call, Step | str):
            raise OptionError(f"record takes a call from a decision or a tool's name, not a {type(call).__name__}")
        step = Step(name=call, arguments={}) if isinstance(call, str) else call
        if error is None:
            self._conversations[conversation].succeeded(step, output)
        else:
            self._conversations[conversation].failed(step)

    def remember(self, values: Memory, *, conversation: Hashable = None) -> None:
        """Add values that no tool gave, such as the user's id, to a conversation's memory."""
        state = self._conversations[conversation]
        for name, value in checked_memory(values).items():
            state.remember(bare(name), value)

    def memory(self, conversation: Hashable = None) -> dict[str, Any]:
        """What a conversation remembers, by name."""
        state = self._conversations.peek(conversation)
        return state.memory() if state else {}

    def end_turn(self, conversation: Hashable = None) -> None:
        """Count repeats afresh. Checking a reply that has no call does this too."""
        if state := self._conversations.peek(conversation):
            state.end_turn()

    def forget(self, conversation: Hashable = None) -> None:
        """Drop all that is known of a conversation."""
        self._conversations.forget(conversation)

    def _decide(
        self,
        reply: Any,
        conversation: Hashable,
        catalog: Any,
        memory: Memory | None,
        called: Iterable[str],
        query: str | None,
    ) -> Dialogue[Decision]:
        started = time.perf_counter_ns()
        if catalog is None and self.catalog is None:
            raise OptionError("this guard has no catalog: give one to Guard, or to each check")
        if query is not None and not isinstance(query, str):
            raise OptionError(f"query must be text, not {type(query).__name__}")
        state = self._conversations[conversation]
        given = {} if memory is None else checked_memory(memory)
        history = {*state.called(), *read_called(called)} if self.policy.ordering else ()
        request = None
        answered: list[Answered] = []
        try:
            tools = self.catalog if catalog is None else self._catalogs.load(catalog)
            reply, request, echoes = self._read(
                reply, lambda one: self._request(one, tools, state, given, history, query)
            )
            result = run(request)
            if self.mode != "probe" and result.questions:
                result = yield from settle(result, answered, self._may_ask)
            fields = self._enforce(result, request, state, echoes)
            decision = Decision(self.mode, result, _written=reply, _conversation=state, **fields)
            if decision.calls or not result.runnable:
                self._reporter.report(decision, conversation, answered, started)
            else:
                state.end_turn()
        except Exception as fault:
            if isinstance(fault, CatalogError) and self.mode != "probe":
                raise
            if request is None:
                with suppress(Exception):  # even without a catalog, the calls can be answered, or run in `probe`
                    reply, request, _ = self._read(reply, lambda one: make_request(one, Catalog(()), None, self.policy))
            result = enforcement.faulted(request)
            enforced = enforcement.observed(result) if self.mode == "probe" else result
            fields = {"calls": enforced.calls, "fault": fault, "_enforced": enforced}
            decision = Decision(self.mode, result, _written=reply, _conversation=state, **fields)
            try:
                self._reporter.report(decision, conversation, answered, started)
            except Exception:
                logger.exception("a decision could not be reported")
        return decision

    def _read(self, reply: Any, request_of: Callable[[Any], Request]) -> tuple[Any, Request, dict[int, str]]:
        """The reply with an id of its own for each call, its request, and the calls that only echo another."""
        request = request_of(reply)
        echoes = enforcement.echoes(request.parsed.steps)
        if self.mode == "probe" or (renumbered := with_distinct_ids(request.parsed)) is None:
            return reply, request, echoes
        return renumbered, request_of(renumbered), echoes

    def _request(
        self, reply: Any, catalog: Any, state: Conversation, given: Memory, called: Collection[str], query: str | None
    ) -> Request:
        request = make_request(reply, catalog, {**state.memory(), **given}, self.policy, query, called=called)
        if not enforcement.is_batch(request.parsed):
            return request
        policy = self._batch_policies[bool(given)]
        return dataclasses.replace(request, policy=policy, memory={} if policy.references is False else request.memory)

    @cached_property
    def _batch_policies(self) -> tuple[Policy, Policy]:
        """For a check without a memory of its own, and with one."""
        plain = {name: False for name in ("insert_calls", "reorder") if name not in self.policy.model_fields_set}
        literal = {"references": bool(self.policy.references)}
        return self.policy.model_copy(update=plain | literal), self.policy.model_copy(update=plain)

    def _may_ask(self, result: Result, question: Question) -> bool:
        return self.mode == "repair" or (question.edit is not None and result.edits[question.edit].kind == "parse")

    def _enforce(self, result: Result, request: Request, state: Conversation, echoes: dict[int, str]) -> dict[str, Any]:
        """The fields of the decision that depend on the mode."""
        if self.mode == "probe":
            enforced = enforcement.observed(result)
            return {"calls": enforced.calls, "_enforced": enforced}
        enforced = enforcement.unedited(result, request) if self.mode == "validate" else result
        real, notes = enforcement.resolved(enforced, request)
        notes |= echoes
        enforced = enforcement.blocking(enforced, request, notes)
        repeated = self._repeated(enforced, real, echoes, state)
        enforced = enforcement.blocking(enforced, request, repeated)
        return {
            "calls": enforcement.delivered(enforced, request, real),
            "stopped": bool(repeated),
            "_enforced": enforced,
            "_notes": notes | repeated,
        }

    def _repeated(
        self, result: Result, real: Mapping[int, Any], echoes: Collection[int], state: Conversation
    ) -> dict[int, str]:
        """Counts the blocked calls, and gives the reason for each call that has failed too often."""
        if self.max_repeats is None:
            return {}
        blocked = (call for call in result.calls if not call.runnable and call.step not in echoes)
        keys = {call.step: _failure_key(result, call) for call in blocked}
        if not result.calls and not result.runnable:
            keys[0] = _failure_key(result, None)
        counts = {key: state.count_block(key) - 1 for key in set(keys.values())}  # twins in one reply count once
        failures = {step: counts[key] for step, key in keys.items()}
        for call in result.calls:
            if call.runnable:  # `execute` records a call with its references, and a caller's loop with their values
                resolved = Step(name=call.name, arguments=real[call.step]) if call.step in real else None
                failures[call.step] = max(state.failures(call), state.failures(resolved) if resolved else 0)
        return {
            step: f"This same call has already failed {count} times. Do not send it again."
            for step, count in failures.items()
            if count >= self.max_repeats
        }


def _failure_key(result: Result, call: Call | None) -> bytes:
    """Calls that could not be read all have empty arguments, so what was found in them tells them apart."""
    number = call.step if call else None
    written = result.parsed[number] if number is not None and number < len(result.parsed) else call
    found = [(issue.code, issue.found) for issue in result.issues if issue.step in (None, number)]
    return fingerprint(written or Step(name="", arguments={}), found)


def guard_of(guard: Guard | None, options: Mapping[str, Any]) -> Guard:
    """For whatever takes either a guard or a guard's options."""
    if guard is None:
        known = inspect.signature(Guard).parameters.keys() - {"catalog"}
        if unknown := sorted(options.keys() - known):
            raise OptionError(f"there is no option {unknown[0]!r}; the options are {', '.join(sorted(known))}")
        return Guard(**options)
    if not isinstance(guard, Guard):
        raise OptionError(f"guard must be a Guard, not a {type(guard).__name__}")
    if options:
        raise OptionError(f"give a guard or its options, not both: move {', '.join(options)} into the Guard")
    return guard
