"""The check that an agent loop makes between the model's reply and its tools."""

import dataclasses
import inspect
import time
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

from refraction.api.goal_reading import read_called
from refraction.api.request import PolicySource, Request, as_policy, checked_context, make_request, require_fit
from refraction.api.result import Result, run
from refraction.catalog import Catalog
from refraction.catalog.cache import cached_catalog
from refraction.checker.policy_fit import misfits
from refraction.conversation import History, PastCall
from refraction.conversation.history import known_calls
from refraction.errors import CatalogError, HistoryError, OptionError, PolicyWarning
from refraction.model.calls import Step
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Mode, Policy
from refraction.model.questions import Question
from refraction.model.references import bare
from refraction.runtime import enforcement, repetition
from refraction.runtime.asking import Dialogue, OnQuestion, aconverse, checks_made, converse, settle
from refraction.runtime.audit import AuditLog, AuditTarget
from refraction.runtime.conversations import NO_OUTPUT, Conversation, Conversations
from refraction.runtime.decision import Decision
from refraction.runtime.history import with_distinct_ids
from refraction.runtime.known_calls import kept_outcome
from refraction.runtime.modes import Enforced, enforce, in_modes, leading, mode_of, modes_of, only_observes
from refraction.runtime.option_checks import checked_callback, checked_memory, positive
from refraction.runtime.python_values import json_view
from refraction.runtime.reporting import Reporter, logger
from refraction.runtime.rows import Answered


class _Turn(NamedTuple):
    """The arguments of one check."""

    conversation: Hashable
    catalog: Any
    memory: Memory | None
    called: Iterable[str]
    query: str | None
    messages: Any
    context: Any
    can_await: bool

    @property
    def is_stateless(self) -> bool:
        """An adapter reads the history itself, and its user may also have the guard record and remember."""
        return self.messages is not None and not isinstance(self.messages, History)


class Guard:
    """Checks each reply of a model before its calls run. Threads and tasks may share one.

    Args:
        catalog: A `Catalog`, or anything that `Catalog.load` takes. Leave it out if each check brings its own.
        mode: `probe` only observes, `validate` blocks but makes no edit beyond parsing, `repair` edits.
        policy: A `Policy`, or the path of one. A provider's calls, which have no labels, are not added to,
            reordered or read for references unless the policy says so in as many words.
        on_question: Answers a `Question`, or returns None to leave it to the model. It may be async.
        audit: An `AuditLog`, or a path or a stream for one that redacts values.
        tracer: An OpenTelemetry tracer, or True for the global one.
        max_repeats: How often the same call may fail before the next one is stopped. None never stops.
        max_iterations: The most attempts that a `Refine` run with this guard may make.
        max_conversations: Past this, the conversation that has been idle the longest is forgotten.
        max_results: Past this, a conversation forgets its oldest value.
        context: What the policy's rules and checks are told on every check.
    """

    def __init__(
        self,
        catalog: Any = None,
        *,
        mode: Mode = "repair",
        policy: PolicySource = DEFAULT_POLICY,
        on_question: OnQuestion | None = None,
        audit: "AuditTarget | None" = None,
        tracer: Any = None,
        max_repeats: int | None = 3,
        max_iterations: int | None = None,
        max_conversations: int = 1000,
        max_results: int = 100,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise OptionError(f"there is no mode {mode!r}; the modes are {', '.join(get_args(Mode))}")
        policy = as_policy(policy)
        self.catalog = None if catalog is None else Catalog.load(catalog)
        self.mode = mode
        self.policy = policy
        self.context = {} if context is None else checked_context(context)
        if self.catalog is not None:
            require_fit(policy, self.catalog)
            for misfit in misfits(policy, self.catalog):
                if misfit.is_worth_telling:
                    warnings.warn(f"in the policy, {misfit.message}", PolicyWarning, stacklevel=2)
        self.on_question = checked_callback(on_question)
        self.max_repeats = None if max_repeats is None else positive("max_repeats", max_repeats)
        self.max_iterations = None if max_iterations is None else positive("max_iterations", max_iterations)
        self._conversations = Conversations(
            positive("max_conversations", max_conversations), positive("max_results", max_results)
        )
        self._reporter = Reporter(audit, tracer)

    @property
    def audit(self) -> AuditLog | None:
        return self._reporter.audit

    @property
    def _only_observes(self) -> bool:
        return only_observes(self.mode, self.policy)

    @property
    def _keeps_calls(self) -> bool:
        return bool(self.policy.rules or self.policy.checks)

    @property
    def _has_async_checks(self) -> bool:
        return any(map(inspect.iscoroutinefunction, self.policy.checks))

    def check(
        self,
        reply: Any,
        *,
        conversation: Hashable = None,
        catalog: Any = None,
        memory: Memory | None = None,
        called: Iterable[str] = (),
        query: str | None = None,
        messages: Any = None,
        context: Mapping[str, Any] | None = None,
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
            messages: What came before the reply. With it, nothing that this guard has recorded counts.
            context: What only the caller knows, for the policy's rules and checks. It adds to the guard's own.
            on_question: Used in place of the guard's own.
        """
        callback = checked_callback(on_question) or self.on_question
        turn = _Turn(conversation, catalog, memory, called, query, messages, context, can_await=False)
        if self._has_async_checks:
            raise OptionError("a check of the policy is async, so it needs an async caller, such as acheck")
        return converse(self._decide(reply, turn), callback)

    async def acheck(
        self,
        reply: Any,
        *,
        conversation: Hashable = None,
        catalog: Any = None,
        memory: Memory | None = None,
        called: Iterable[str] = (),
        query: str | None = None,
        messages: Any = None,
        context: Mapping[str, Any] | None = None,
        on_question: OnQuestion | None = None,
    ) -> Decision:
        """`check`, for a callback or checks that may be async."""
        callback = checked_callback(on_question) or self.on_question
        turn = _Turn(conversation, catalog, memory, called, query, messages, context, can_await=True)
        return await aconverse(self._decide(reply, turn), callback)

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
        state = self._conversations[conversation]
        if error is None:
            state.succeeded(step, output)
        else:
            state.failed(step)
        if self._keeps_calls:
            said = str(error) if error is not None else None if output is NO_OUTPUT else output
            outcome = kept_outcome(self.policy, step.name, said, failed=error is not None)
            state.note(PastCall(step.name, json_view(step.arguments), step.id, outcome))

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

    def _decide(self, reply: Any, turn: _Turn) -> Dialogue[Decision]:
        started = time.perf_counter_ns()
        if turn.catalog is None and self.catalog is None:
            raise OptionError("this guard has no catalog: give one to Guard, or to each check")
        if turn.query is not None and not isinstance(turn.query, str):
            raise OptionError(f"query must be text, not {type(turn.query).__name__}")
        turn = turn._replace(
            memory={} if turn.memory is None else checked_memory(turn.memory),
            called=read_called(turn.called) if self.policy.ordering else (),
            context=self.context if turn.context is None else self.context | checked_context(turn.context),
        )
        state = Conversation(1) if turn.is_stateless else self._conversations[turn.conversation]
        request = None
        answered: list[Answered] = []
        try:
            tools = self.catalog if turn.catalog is None else cached_catalog(turn.catalog)
            reply, request, echoes = self._read(reply, lambda one: self._request(one, tools, state, turn))
            result = run(request)
            if result.questions or request.awaited:
                result = yield from settle(result, answered, self._may_ask)
            enforced = enforce(result, request, self.mode, echoes)
            while request.awaited and (yield from checks_made(request.awaited)):  # on the memory's values
                enforced = enforce(result, request, self.mode, echoes)
            fields = self._delivery(enforced, request, None if turn.is_stateless else state, echoes)
            decision = Decision(enforced.mode, result, _written=reply, _conversation=state, _usual=self.mode, **fields)
            if decision.calls or not result.runnable:
                self._reporter.report(decision, turn.conversation, answered, started)
            else:
                state.end_turn()
        except Exception as fault:
            if isinstance(fault, CatalogError | HistoryError) and not self._only_observes:
                raise
            decision = self._faulted(reply, request, fault, state)
            try:
                self._reporter.report(decision, turn.conversation, answered, started)
            except Exception:
                logger.exception("a decision could not be reported")
        return decision

    def _faulted(self, reply: Any, request: Request | None, fault: Exception, state: Conversation) -> Decision:
        if request is None:
            with suppress(Exception):  # even without a catalog, the calls can be answered, or run in `probe`
                read = partial(make_request, catalog=Catalog(()), memory=None, policy=self.policy, has_all_tools=False)
                reply, request, _ = self._read(reply, read)
        result = enforcement.faulted(request)
        modes = modes_of(result, self.mode, self.policy)
        enforced = in_modes(result, None, modes, self.mode)
        fields: dict[str, Any] = {"_enforced": enforced, "_written": reply, "_conversation": state, "_usual": self.mode}
        return Decision(leading(modes, self.mode), result, calls=enforced.calls, fault=fault, **fields)

    def _read(self, reply: Any, request_of: Callable[[Any], Request]) -> tuple[Any, Request, dict[int, str]]:
        """The reply with an id of its own for each call, its request, and the calls that only echo another."""
        request = request_of(reply)
        echoes = enforcement.echoes(request.parsed.steps)
        if self._only_observes or (renumbered := with_distinct_ids(request.parsed)) is None:
            return reply, request, echoes
        return renumbered, request_of(renumbered), echoes

    def _request(self, reply: Any, catalog: Any, state: Conversation, turn: _Turn) -> Request:
        policy, given = self.policy, turn.memory or {}
        request = make_request(
            reply,
            catalog,
            {**state.memory(), **given},
            policy,
            turn.query,
            called={*state.called(), *turn.called} if policy.ordering else (),
            messages=known_calls(state.known()) if turn.messages is None and self._keeps_calls else turn.messages,
            has_all_tools=False,
        )
        request.host = turn.context
        request.awaited = {} if turn.can_await and policy.checks else None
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
        tool = next((call.name for call in result.calls if call.step == question.step), "")
        mode = mode_of(tool, self.mode, self.policy)
        is_reading = question.edit is not None and result.edits[question.edit].kind == "parse"
        return mode == "repair" or (mode == "validate" and is_reading)

    def _delivery(
        self, enforced: Enforced, request: Request, state: Conversation | None, echoes: Collection[int]
    ) -> dict[str, Any]:
        """The fields of the decision that depend on the mode."""
        mode, result, real, notes = enforced
        if mode == "probe":
            return {"calls": result.calls, "_enforced": result}
        repeated = {}
        if self.max_repeats is not None:
            probed = (call.step for call in result.calls if mode_of(call.name, self.mode, self.policy) == "probe")
            skipped = {*echoes, *probed} if self.policy.tools else echoes
            if state is not None:
                failures = repetition.counted(result, real, skipped, state)
            else:
                failures = repetition.shown(result, request, request.history, skipped) if request.history else {}
            repeated = {
                step: f"This same call has already failed {count} times. Do not send it again."
                for step, count in failures.items()
                if count >= self.max_repeats
            }
            result = enforcement.blocking(result, request, repeated) if repeated else result
        return {
            "calls": enforcement.delivered(result, request, real),
            "stopped": bool(repeated),
            "_enforced": result,
            "_notes": notes | repeated,
        }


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
