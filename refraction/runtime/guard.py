"""`Guard`, which checks a model's reply before its calls run."""

import inspect
import os
import time
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, get_args

from refraction.api.request import PolicySource, as_policy, checked_answers, checked_context, require_fit
from refraction.catalog import Catalog
from refraction.checker.policy_fit import unreported_problems
from refraction.errors import CatalogError, HistoryError, MissingConversationError, OptionError, PolicyWarning
from refraction.history.calls import known_as
from refraction.model.calls import Step
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Mode
from refraction.model.questions import approval_answers, confirm_answers
from refraction.model.references import bare
from refraction.model.rules import title_of
from refraction.model.values import Json
from refraction.planning.goals import read_called
from refraction.runtime.asking import CheckApprovals, OnQuestion, Questioner, UsedApprovals, checked_callback
from refraction.runtime.audit import AuditLog, AuditTarget, logger, trace_fault
from refraction.runtime.conversations import (
    NO_OUTPUT,
    Conversation,
    MessageReader,
    checked_id,
    checked_memory,
    positive,
)
from refraction.runtime.decision import Decision
from refraction.runtime.driver import ASYNC, SYNC, run_sync
from refraction.runtime.judging import BatchPolicies, CheckInputs, ReplyCheck, Reporter, batch_policies
from refraction.runtime.modes import only_observes
from refraction.runtime.tracking import Caller, CallStore, Tracking, result_of

_NO_CONVERSATION = "{} needs a conversation: give it conversation=, or use `with guard.conversation(id):`"

_SETTINGS: ContextVar[Mapping["Guard", tuple[Hashable, dict[str, Json]]]] = ContextVar("refraction.conversations")
"""For each guard, what `Guard.conversation` has set in this thread or task."""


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
        max_conversations: Past this, the conversation that has been idle the longest is forgotten, but for the
            calls that a limit reads.
        max_results: Past this, a conversation forgets its oldest value.
        context: What the policy's rules and checks are told on every check.
        ledger: The URL of a database that keeps the calls which limits read, such as `sqlite:///refraction.db`.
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
        ledger: str | os.PathLike[str] | None = None,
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
            for message in unreported_problems(policy, self.catalog):
                warnings.warn(message, PolicyWarning, stacklevel=2)
        self.on_question = checked_callback(on_question)
        self.max_repeats = None if max_repeats is None else positive("max_repeats", max_repeats)
        self.max_iterations = None if max_iterations is None else positive("max_iterations", max_iterations)
        for number, rule in enumerate(policy.rules if ledger is None else ()):
            if rule.per is not None:
                raise OptionError(
                    f"{title_of(rule, number)} has `per`, so it needs a ledger, or a restart would reset its total: "
                    'give the guard ledger="sqlite:///refraction.db", or the command --ledger'
                )
        self._store = CallStore(
            policy, ledger, positive("max_conversations", max_conversations), positive("max_results", max_results)
        )
        self._used_approvals = UsedApprovals(self._store.ledger)
        self._reporter = Reporter(audit, tracer)

    @property
    def audit(self) -> AuditLog | None:
        """The audit log, if there is one."""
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
        messages: Any = None,
        context: Mapping[str, Any] | None = None,
        on_question: OnQuestion | None = None,
        answers: Mapping[str, Json] | None = None,
    ) -> Decision:
        """Decide which calls of a reply may run, and in what form. Nothing that a model writes raises.

        Args:
            reply: Whatever `refract` takes.
            conversation: Whose memory and history to use. With neither this nor `messages`, nothing is remembered.
            catalog: The tools of this turn, in place of the guard's own.
            memory: Values known for this check, besides those recorded.
            called: Tools that have run, besides those recorded.
            query: The user's request. It only ranks suggestions.
            messages: What came before the reply. With it, only limits read what this guard has recorded.
            context: What only the caller knows, for the policy's rules and checks. It adds to the guard's own.
            on_question: Used in place of the guard's own.
            answers: Answers to the questions of an earlier decision, by id, such as a person's approval.
        """
        questioner = Questioner(SYNC, checked_callback(on_question) or self.on_question)
        inputs = self._inputs(catalog, memory, called, query, messages, answers)
        if any(map(inspect.iscoroutinefunction, self.policy.checks)):
            raise OptionError("a check of the policy is async, so it needs an async caller, such as acheck")
        return run_sync(self._decide(reply, inputs, questioner, self._tracking(conversation, context)))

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
        answers: Mapping[str, Json] | None = None,
    ) -> Decision:
        """`check` for async code. Callbacks and checks may be async, and a ledger is used in a thread."""
        questioner = Questioner(ASYNC, checked_callback(on_question) or self.on_question)
        inputs = self._inputs(catalog, memory, called, query, messages, answers)
        return await self._decide(reply, inputs, questioner, self._tracking(conversation, context))

    @contextmanager
    def conversation(self, conversation: Hashable, *, context: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Set whose calls these are, for all that this thread or task does with the guard, `@guarded` included."""
        if checked_id(conversation) is None:
            raise OptionError("conversation must be an id, such as a string, not None")
        setting = conversation, {} if context is None else checked_context(context)
        token = _SETTINGS.set({**_SETTINGS.get({}), self: setting})
        try:
            yield
        finally:
            _SETTINGS.reset(token)
            # A guarded function sees no reply without calls, so nothing else would show that the turn is over.
            if (state := self._store.conversations.peek(conversation)) and not state.sees_replies:
                state.end_turn()

    def record(
        self,
        call: Step | str,
        output: Any = NO_OUTPUT,
        *,
        error: BaseException | str | None = None,
        conversation: Hashable = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        """Settle a call that has run, or the oldest unsettled one of a tool of this name.

        Its output, if given, is remembered under the call's label, or else under the tool's name. An `error` frees
        its share of a limit only if it shows that the tool refused. `context` is for a rule with `per`.
        """
        if not isinstance(call, Step | str):
            raise OptionError(f"record takes a call from a decision or a tool's name, not a {type(call).__name__}")
        step = Step(name=call, arguments={}) if isinstance(call, str) else call
        tracking = self._tracking(conversation, context, needed_by="record")
        tracking.settle(step, result_of(output, error), by_name=isinstance(call, str))
        if tracking.state:
            tracking.state.gave(step, output if error is None else NO_OUTPUT)

    def release(self, call: Step, *, conversation: Hashable = None, context: Mapping[str, Any] | None = None) -> None:
        """Give back an allowed call that will not be run, so that no limit counts it."""
        if not isinstance(call, Step):
            raise OptionError(f"release takes a call from a decision, not a {type(call).__name__}")
        self._tracking(conversation, context, needed_by="release").settle(call, known_as("not_run"))

    def remember(self, values: Memory, *, conversation: Hashable = None) -> None:
        """Add values that no tool gave, such as the user's id, to a conversation's memory."""
        known = checked_memory(values)
        if (state := self._tracking(conversation, None).state) is None:
            raise MissingConversationError(_NO_CONVERSATION.format("remember"))
        for name, value in known.items():
            state.remember(bare(name), value)

    def memory(self, conversation: Hashable = None) -> dict[str, Any]:
        """What a conversation remembers, by name."""
        state = self._known(conversation)
        return state.memory() if state else {}

    def end_turn(self, conversation: Hashable = None) -> None:
        """Count repeats afresh. Checking a reply that has no call does this too."""
        if state := self._known(conversation):
            state.end_turn()

    def forget(self, conversation: Hashable = None) -> None:
        """Drop all that is known of a conversation. The totals of rules with `per` stay."""
        if (caller := self._setting(conversation)[0]).id is not None:
            self._store.forget(caller)

    def _known(self, conversation: Hashable) -> Conversation | None:
        return self._store.conversations.peek(self._setting(conversation)[0].id)

    def _setting(self, conversation: Hashable) -> tuple[Caller, dict[str, Json]]:
        """Return the caller and its context. The context of `Guard.conversation` applies only to that conversation."""
        caller = conversation if isinstance(conversation, Caller) else Caller(checked_id(conversation))
        if (setting := _SETTINGS.get({}).get(self)) is None:
            return caller, self.context
        if caller.id is None or caller.is_made_up:
            caller = caller._replace(id=setting[0], is_made_up=False)
        is_own = caller.id == setting[0] or isinstance(conversation, Caller)
        return caller, self.context | setting[1] if is_own else self.context

    def _tracking(self, conversation: Hashable, context: Mapping[str, Any] | None, needed_by: str = "") -> Tracking:
        caller, known = self._setting(conversation)
        if needed_by and caller.id is None and self._store.ledger is None:
            raise MissingConversationError(_NO_CONVERSATION.format(needed_by))
        return self._store.tracking(caller, known if context is None else known | checked_context(context))

    def _inputs(
        self,
        catalog: Any,
        memory: Memory | None,
        called: Iterable[str],
        query: str | None,
        messages: Any,
        answers: Mapping[str, Json] | None,
    ) -> CheckInputs:
        if catalog is None and self.catalog is None:
            raise OptionError("this guard has no catalog: give one to Guard, or to each check")
        if query is not None and not isinstance(query, str):
            raise OptionError(f"query must be text, not {type(query).__name__}")
        return CheckInputs(
            self.catalog if catalog is None else catalog,
            {} if memory is None else checked_memory(memory),
            read_called(called) if self.policy.ordering else (),
            query,
            messages,
            {} if answers is None else _valid_answers(answers),
        )

    async def _decide(self, reply: Any, inputs: CheckInputs, questioner: Questioner, tracking: Tracking) -> Decision:
        started = time.perf_counter_ns()
        conversation = tracking.caller.id if tracking.caller.name is None else tracking.caller.name
        approving = CheckApprovals(self._used_approvals, self.audit, conversation)
        check = ReplyCheck(
            reply,
            inputs,
            questioner,
            tracking,
            approving,
            self.mode,
            self.policy,
            self._batch_policies,
            self.max_repeats,
        )
        try:
            decision = await check.decision()
            if decision.calls or not decision.result.runnable:
                self._reporter.report(decision, conversation, questioner.answered, started)
            elif tracking.state:
                tracking.state.end_turn()
        except GeneratorExit:  # its event loop is gone, so nothing can be awaited
            raise
        except BaseException as fault:
            await check.undo()
            if questioner.has_failed or not isinstance(fault, Exception):
                raise
            is_callers = isinstance(fault, CatalogError | HistoryError | MissingConversationError)
            if is_callers and not only_observes(self.mode, self.policy):
                raise
            decision = check.faulted(fault)
            try:
                self._reporter.report(decision, conversation, questioner.answered, started)
            except Exception as error:
                logger.error("a decision could not be reported: %s", trace_fault(error))
        return decision

    @cached_property
    def _batch_policies(self) -> BatchPolicies:
        return batch_policies(self.policy)


def _valid_answers(answers: Mapping[str, Json]) -> dict[str, Json]:
    """Check the answers before the reply is judged, so that a caller's mistake raises and is no fault of ours."""
    checked = checked_answers(answers)
    confirm_answers(checked)
    approval_answers(checked)
    return checked


def ledger_tracking(guard: Guard, context: Mapping[str, Any] | None) -> Tracking | None:
    """Return this thread's or task's calls, if the guard's limits read them from a ledger."""
    return guard._tracking(None, context) if guard._store.ledger and guard._store.retention.limits else None


def message_reader(guard: Guard, caller: Caller) -> MessageReader:
    """Return the reader of a conversation's messages."""
    state = guard._known(caller)
    return state.reader if state else MessageReader()


def guard_of(guard: Guard | None, options: Mapping[str, Any]) -> Guard:
    """Return the guard, or make one from these options. Raises `OptionError` if both are given."""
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
