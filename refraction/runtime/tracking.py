"""Reserving and settling calls. A call counts from the moment that it is allowed, until its result says otherwise."""

import copy
import dataclasses
import logging
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from refraction.checker import Flow
from refraction.errors import FormatError, LedgerError, OptionError
from refraction.history import History, PastCall
from refraction.history.calls import Returned, known_as, raised, returned
from refraction.history.gaps import missing_calls
from refraction.history.resuming import RecentHistories
from refraction.history.tracked import (
    CallLog,
    LedgerScope,
    MessageCall,
    MessageCalls,
    StoredPart,
    TrackedCall,
    address_of,
    digest,
    fingerprint_of,
    message_calls,
)
from refraction.messages.conversations import Reply
from refraction.messages.events import Prompt
from refraction.model.calls import Call, Step
from refraction.model.expressions import compiled
from refraction.model.expressions.values import UnevaluableError
from refraction.model.issues import Issue, any_error
from refraction.model.policy import Policy
from refraction.model.rules import Rule, title_of
from refraction.model.values import Json
from refraction.rules.evaluation import HOLDING, Rules
from refraction.rules.limits import MAY_BE_MISSING, NEEDS_LEDGER, counts, key_of
from refraction.runtime.arguments import json_view
from refraction.runtime.conversations import NO_OUTPUT, Conversation, Conversations, Retention
from refraction.runtime.driver import Driver

if TYPE_CHECKING:
    from refraction.history.ledger import Ledger


@dataclass(slots=True)
class Scoping:
    """Works out, for one caller, under which keys a ledger keeps a call, and how much of it.

    The scope None stands for the conversation in the guard's memory.
    """

    limits: list[Rule]
    context: dict[str, Json]
    name: str
    """The conversation's, or "" if it has none that outlasts the process."""
    has_ledger: bool
    _callers_own: dict[str | None, list[LedgerScope | None]] = field(default_factory=dict)
    """By `per`, the scopes that are the same for all calls, since they read no argument."""

    @property
    def own_scope(self) -> LedgerScope | None:
        """The conversation's scope in the ledger, if it has one."""
        return LedgerScope("", self.name) if self.has_ledger and self.name else None

    def scopes(self, call: PastCall, *, or_ruled: bool = False) -> set[LedgerScope | None]:
        """Return the scopes that count this call. With `or_ruled`, also those by which it is judged."""
        rules = (rule for rule in self.limits if counts(rule, call.tool) or (or_ruled and call.tool in rule.tools))
        return {scope for rule in rules for scope in self.scope_of(rule, call.args)}

    def scope_of(self, rule: Rule, arguments: dict[str, Json]) -> list[LedgerScope | None]:
        """Return the scope that a rule reads for these arguments, in a list.

        That is empty if the key cannot be told.
        """
        if rule.per in self._callers_own:
            return self._callers_own[rule.per]
        try:
            key = key_of(rule, arguments, self.context)
        except UnevaluableError:
            return []
        scopes = [self.scope_for(rule, key)]
        if rule.per is None or "args" not in compiled(rule.per, ("args", "context")).reads:
            self._callers_own[rule.per] = scopes
        return scopes

    def scope_for(self, rule: Rule, key: str | None) -> LedgerScope | None:
        return self.own_scope if key is None else LedgerScope(rule.per or "", key) if self.has_ledger else None

    def stored(self, scope: LedgerScope, call: PastCall) -> StoredPart:
        rules = [rule for rule in self.limits if (rule.per or "") == scope.per and counts(rule, call.tool)]
        read = {name for rule in rules for name in (call.args if rule.past_arguments is None else rule.past_arguments)}
        result = call.result if any(rule.reads_results for rule in rules) else None
        windows = [rule.within for rule in rules]
        lifetime = max(filter(None, windows)).total_seconds() if windows and all(windows) else None
        return StoredPart({name: value for name, value in call.args.items() if name in read}, result, lifetime)


logger = logging.getLogger("refraction.ledger")

_UNREACHABLE = "the ledger of past calls cannot be reached"
_NO_LEDGER = f"{_UNREACHABLE.capitalize()}. The fault is not in the call."

T = TypeVar("T")
IssueReview: TypeAlias = Callable[[int, list[Issue]], list[Issue]]


class Caller(NamedTuple):
    """A conversation as the adapters and servers name it. A user gives only the id."""

    id: Hashable = None
    name: Hashable = None
    """For the audit log, if that is not the id."""
    is_made_up: bool = False
    """Whether the id is ours, and means nothing after a restart."""
    delivered_id: Callable[[Call], str | None] | None = None
    """The id under which a call goes out. With this, no call is taken for one that is judged again."""
    reply: str | None = None
    """The framework's own id of the reply. A call that it had before under the same id has been edited."""
    keeps_ids: bool = True
    """False if a call may come back in the messages without its id, or with another. It is then known by its values."""
    is_hook: bool = False
    """Whether each call is reserved as it starts, and the messages are an agent's transcript. That may hold calls
    that have not been judged yet, and may word the arguments of one that has been in another way."""


class Admission(NamedTuple):
    """What the limits say of some calls, and the reservations of those that pass."""

    issues: list[Issue]
    """Each has the place of its call as its `step`."""
    reserved: dict[int, TrackedCall]
    """By place."""


class CallStore:
    """Where one guard keeps calls: in its conversations, and in a ledger if it has one."""

    def __init__(
        self,
        policy: Policy,
        ledger: str | os.PathLike[str] | None = None,
        max_conversations: int = 1,
        max_results: int = 1,
    ) -> None:
        self.ledger = None if ledger is None else _opened(ledger)
        self.retention = Retention(policy)
        self.token = secrets.token_hex(8)
        """Tells this guard from the others that share its ledger."""
        self.conversations = Conversations(self.retention, max_conversations, max_results)
        self.histories = RecentHistories()

    def tracking(self, caller: Caller, context: dict[str, Json]) -> "Tracking":
        state = None if caller.id is None else self.conversations[caller.id]
        return Tracking(self, caller, state, context)

    def forget(self, caller: Caller) -> None:
        self.conversations.forget(caller.id)
        self.histories.forget(caller.id)
        if self.ledger and not caller.is_made_up:
            self.ledger.forget("", str(caller.id))


@dataclasses.dataclass(slots=True)
class Tracking:
    """Reserves and settles the calls of one caller. Without a conversation there is no `state`."""

    store: CallStore
    caller: Caller
    state: Conversation | None
    context: dict[str, Json]
    messages: History | None = None
    may_lack_results: bool = False
    """Whether another guard may have seen results of this conversation. See `join`."""
    scoping: Scoping = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        name = "" if self.caller.id is None or self.caller.is_made_up else str(self.caller.id)
        self.scoping = Scoping(self.store.retention.limits, self.context, name, self.store.ledger is not None)
        if self.state and self.scoping.own_scope is None:
            self.state.is_only_copy = True

    @property
    def has_limits(self) -> bool:
        """Whether there is a limit, and more to judge it by than the messages."""
        return bool(self.store.retention.limits and (self.state or self.store.ledger))

    async def off_loop(self, driver: Driver, work: Callable[[], T]) -> T:
        """Do work that may wait for the ledger. If there is one, an async caller's work runs in a thread."""
        return await driver.blocking(work, when=self.store.ledger is not None)

    def concerns(self, tool: str) -> bool:
        """Whether a call to this tool must go through `admit`."""
        retention = self.store.retention
        is_ruled = any(tool in rule.tools for rule in retention.limits)
        return bool(self.state or self.has_limits) and (is_ruled or retention.reserves(tool))

    def with_own_state(self) -> "Tracking":
        """Add a temporary conversation if there is none, so that the calls of one run see each other."""
        return self if self.state else dataclasses.replace(self, state=Conversation(self.store.retention))

    @property
    def must_join(self) -> bool:
        """Whether values are traced to results that only this guard has, in a conversation that a ledger shares."""
        return self.store.retention.traces and self.scoping.own_scope is not None

    def join(self) -> None:
        """Tell the ledger that this guard serves the conversation, and learn whether another one has.

        Results never reach the ledger. So after a restart, or beside other workers, a planted value may have no source
        here. If the ledger cannot be reached, that is assumed.
        """
        self.may_lack_results = True
        if self.store.ledger and (scope := self.scoping.own_scope):
            with _logged():
                self.may_lack_results = self.store.ledger.join(scope, f"{self.store.token}-{os.getpid()}")

    def admit(
        self,
        flow: Flow,
        calls: Sequence[Call],
        observed: Collection[int] = (),
        *,
        version: int | None = None,
        own: Sequence[TrackedCall] = (),
        review: IssueReview = lambda place, issues: issues,
        reserves: bool = True,
        starts: bool = False,
    ) -> Admission:
        """Put the limits to a flow's calls and reserve those that pass, as one step. `calls` have their real values.

        The other rules are put to them too, unless the conversation is still at this `version`. Those at the
        `observed` places run in any case. `own` are reservations that have not started, and may be taken over.
        `review` applies a person's answers to the issues of the call at a place. Without `reserves` it only judges.
        With `starts`, the calls that pass start at once, so no later check shares their reservations.
        """
        id_of = self.caller.delivered_id or attrgetter("id")
        asked = {place: self._as_tracked(call, id_of(call)) for place, call in enumerate(calls) if call.runnable}
        admitted = partial(
            self._admitted, flow, asked, observed, version, own, review, reserves=reserves, starts=starts
        )
        with self.state.admission_lock if self.state else nullcontext():
            try:
                return admitted(is_unreachable=False)
            except LedgerError as error:
                logger.error("%s", error)
                return admitted(is_unreachable=True)

    def past_calls(self, rule: Rule, key: str | None) -> list[TrackedCall]:
        """Return the calls that a limit reads now, and reserve nothing. Raises `UnevaluableError`."""
        scope = self.scoping.scope_for(rule, key)
        try:
            with self.state.admission_lock if self.state else nullcontext(), self._locked_logs((), also=scope) as logs:
                return self._calls_for(rule, key, logs)
        except LedgerError as error:
            logger.error("%s", error)
            raise UnevaluableError(_UNREACHABLE) from None

    def resumed(self, history: History) -> History:
        """The same history, with what the conversation's last turn worked out, if the policy reads much of it."""
        retention = self.store.retention
        if self.state is None or self.caller.is_hook or (retention.is_idle and not retention.traces):
            return history
        return self.store.histories.resume(self.caller.id, history)

    def date_messages(self) -> None:
        """Give the messages' calls the times at which this guard met them, so that a record can grow old."""
        retention, state = self.store.retention, self.state
        if not (retention.has_timed_records and state and self.messages):
            return
        met = {(call.fingerprint, call.ordinal): call for call in state.calls[::-1]}
        for call, fingerprint, ordinal, _ in self._in_messages().calls:
            if call.time is None and (twin := met.get((fingerprint, ordinal))):
                call.time, call.is_time_late = twin.time, twin.is_time_late

    def observe(self) -> None:
        """Learn from messages that are followed by no call to judge, before a summary drops them."""
        if self.messages is None or not (self.state or self.store.ledger) or self.store.retention.is_idle:
            return
        with self.state.admission_lock if self.state else nullcontext(), _logged(), self._locked_logs(()):
            pass

    def settle(
        self, step: Step, result: Returned, reserved: TrackedCall | None = None, *, by_name: bool = False
    ) -> PastCall:
        """Give a call its result. One that was never reserved is added, unless it has not run."""
        retention, state = self.store.retention, self.state
        with state.admission_lock if state else nullcontext():
            if retention.reads(step.name):
                call = self._settled(step, result, reserved, by_name=by_name)
            else:
                call = TrackedCall(step.name, _as_json(step.arguments), step.id)
                self._end(call, result, is_read=False)
            if state and call.outcome != "not_run":
                state.note(call)
        return call

    def release(self, reserved: Iterable[TrackedCall]) -> None:
        """Give back the reservations of calls that will not run."""
        for call in reserved:
            if call.is_open:
                self.settle(Step(name=call.tool, arguments={}), known_as("not_run"), call)

    def _settled(self, step: Step, result: Returned, reserved: TrackedCall | None, *, by_name: bool) -> TrackedCall:
        retention, state, asked = self.store.retention, self.state, reserved or self._as_tracked(step, step.id)
        waiting = (one for one in state.calls if one.is_open) if state and not reserved else ()
        same = (one for one in waiting if (one.tool == step.name if by_name else one.fingerprint == asked.fingerprint))
        known = reserved or next(same, None)
        call = known or asked
        rules = retention.limits_counting(call.tool)
        if by_name and not known and self.store.ledger and _reads_arguments(rules):
            # A stored call that lacks them would make the rule unevaluable for good.
            rules = [rule for rule in rules if rule.is_enforced]
            if _reads_arguments(rules):
                raise OptionError(
                    f"a limit reads the arguments of {call.tool}, so record needs the call, and not its name"
                )
        self._end(call, result, is_read=bool(known or result.outcome != "not_run"))
        rules = [rule for rule in rules if rule.per or self.scoping.own_scope]
        if self.store.ledger and rules:
            with _logged():
                self._settle_in_ledger(self.store.ledger, call, rules, is_known=known is not None)
        return call

    def _end(self, call: TrackedCall, result: Returned, *, is_read: bool) -> None:
        """Give a call its result, and keep it in the conversation if the policy reads it or traces values to it."""
        retention, state = self.store.retention, self.state
        is_traced = retention.traces and result.value is not None
        call.returned, call.last_active = retention.kept_result(call, result, is_traced=is_traced), time.time()
        if state and is_traced:
            state.trace_to(call)
        if state and (is_read or is_traced):
            state.end(call)
            self._hold()

    def _admitted(
        self,
        flow: Flow,
        asked: Mapping[int, TrackedCall],
        observed: Collection[int],
        version: int | None,
        own: Sequence[TrackedCall],
        review: IssueReview,
        *,
        reserves: bool,
        starts: bool,
        is_unreachable: bool,
    ) -> Admission:
        retention, state = self.store.retention, self.state
        with self._locked_logs(asked.values(), with_ledger=not is_unreachable) as logs:
            if self.caller.reply:
                _release_edited(asked.values(), logs.values())
            own = _still_waiting(own, logs.values())
            again = self._judged_again(asked, logs, own)
            skipped = {call.token for call in (*again.values(), *own)}
            is_stale = version is None or (self.messages is None and state is not None and state.version != version)
            history = flow.context.history
            if is_stale and state and self.messages is None:
                own_calls = [call for call in state.calls if call.is_open and call.token in skipped]
                history = state.history(own_calls, may_lack_results=self.may_lack_results)

            def past_calls(rule: Rule, key: str | None) -> list[TrackedCall]:
                return [one for one in self._calls_for(rule, key, logs) if not (one.is_open and one.token in skipped)]

            context = dataclasses.replace(flow.context, history=history, past_calls=past_calls, defers_limits=False)
            flow = copy.copy(flow)
            flow.context = context
            rules, needs = Rules(flow), flow.prerequisites() if len(flow.steps) > 1 else [set()]
            admission, blocked = Admission([], {}), {*range(len(flow.steps))} - asked.keys()
            for place, call in asked.items():
                tool, issues = flow.tools[place], self._uncountable(call, place, logs)
                if tool and not issues:
                    issues = rules.issues(place, tool, blocked, only_limits=not is_stale)
                issues = review(place, [one for one in issues if not (context.judged_again and one.code in HOLDING)])
                admission.issues.extend(issues)
                if place not in observed and (any_error(issues) or needs[place] & blocked):
                    blocked.add(place)
                elif not reserves:
                    continue
                elif place in again:
                    admission.reserved[place] = again[place]
                # A value that an earlier call has yet to give cannot be counted. The executor admits that call later.
                elif retention.reserves(call.tool) and not any(type(use.source) is int for use in flow.uses[place]):
                    admission.reserved[place] = call
            fresh = [call for place, call in admission.reserved.items() if place not in again]
            for call in admission.reserved.values() if starts else ():
                call.position = ""
                for log in logs.values():
                    log.start(call.token)
            for call in fresh:
                for scope in self.scoping.scopes(call) & (logs.keys() - {None}):
                    logs[scope].add(call)
        if state and fresh:
            state.add(fresh, are_running=self.messages is None)
            self._hold()
        return admission

    @contextmanager
    def _locked_logs(
        self, asked: Iterable[TrackedCall], *, also: LedgerScope | None = None, with_ledger: bool = True
    ) -> Iterator[dict[LedgerScope | None, CallLog]]:
        """Lock the logs that judge or count these calls, and bring them up to date with the messages.

        The key None is for the log in the guard's memory.
        """
        state, ledger, messages = self.state, self.store.ledger, self.messages
        asked, (shown, counts, _) = [*asked], self._in_messages()
        if self.caller.is_hook:
            shown = [one for one in shown if one.has_ended]
            counts = Counter(one.fingerprint for one in shown)
        twins: Counter[str] = Counter()
        for call in asked:
            call.ordinal = counts[call.fingerprint] + twins[call.fingerprint]
            twins[call.fingerprint] += bool(messages)
        are_whole, track = cache(self._are_messages_whole), self._tracker()
        logs: dict[LedgerScope | None, CallLog] = {None: self._log_in_memory()}
        scopes = self._to_lock(asked, also, are_whole) if ledger and with_ledger else []
        with ExitStack() as stack:
            if ledger and scopes:
                logs |= stack.enter_context(ledger.locked(scopes, self.scoping.stored)).items()
            if state and scopes:
                state.catch_up(call for scope in scopes for call in logs[scope].calls)
            for scope, log in logs.items() if messages else ():
                log.is_whole = log.is_whole or ((scope is None or not scope.per) and are_whole())
                own = [one for one in shown if scope in self.scoping.scopes(one.call)] if scope else shown
                log.merge(log.matched_by_id(own, self.scoping.name) if self.caller.is_hook else own, track)
                for result in messages.lone_results if messages else ():
                    if not result.is_refusal and (its := log.open_at(address_of(self.scoping.name, result.id))):
                        log.settle(its, self.store.retention.kept_result(its, result))
            yield logs
        if state and messages:
            state.is_whole = logs[None].is_whole and (with_ledger or self.scoping.own_scope is None)
            state.is_durable = not self.caller.is_made_up
            state.add(logs[None].added)
            self._hold()

    def _log_in_memory(self) -> CallLog:
        state = self.state
        is_only_copy = state.is_only_copy if state else self.scoping.own_scope is None
        log = CallLog([*state.calls], state.is_whole) if state else CallLog()
        keeps = cache(partial(self.store.retention.keeps_in_memory, kept=log.calls, is_only_copy=is_only_copy))
        log.wants = lambda one: keeps(one.call.tool) or not one.has_ended
        return log

    def _are_messages_whole(self) -> bool:
        """Whether the messages hold each of the conversation's calls, but for those that the ledger has by its name."""
        missing = missing_calls(self.messages) if self.messages else None
        return missing is None or (missing == "conversation" and self.scoping.own_scope is not None)

    def _to_lock(
        self, asked: list[TrackedCall], also: LedgerScope | None, are_whole: Callable[[], bool]
    ) -> list[LedgerScope]:
        """Return the scopes that the ledger must lock. Most checks need none, and so do not wait for it."""
        limits = self.store.retention.limits
        scopes = {also, *(scope for call in asked for scope in self.scoping.scopes(call, or_ruled=True))}
        if self.messages:
            calls = self.messages.calls if self.caller.is_hook and not asked else self._newest()[1]
            scopes |= {scope for call in calls if call.returned for scope in self.scoping.scopes(call)}
            is_news = not (self.state and self.state.is_whole) and are_whole()
            if is_news and any(rule.per is None for rule in limits):
                scopes.add(self.scoping.own_scope)
            if self.messages.lone_results:
                scopes |= {scope for rule in limits for scope in self.scoping.scope_of(rule, {})}
        return [*filter(None, scopes)]

    def _in_messages(self) -> MessageCalls:
        """Return the calls of the messages that the policy reads. Those of the newest reply have their position."""
        if self.messages is None:
            return MessageCalls([], Counter(), [])
        reads, with_ids = self.store.retention.reads, self.caller.keeps_ids
        found = message_calls(self.messages, reads, self.scoping.name, with_ids=with_ids)
        place, newest = self._newest()
        if self.caller.reply or not newest:
            return found
        position, own = self._position(place), {*newest}
        start = max(0, len(found.calls) - len(newest) - len(self.messages.known))
        latest = [one._replace(position=position) if one.call in own else one for one in found.calls[start:]]
        return found._replace(calls=found.calls[:start] + latest)

    def _tracker(self) -> Callable[[MessageCall], TrackedCall]:
        """Return a function that makes the tracked form of a call. It makes each once, so all logs get one token."""

        @cache
        def track(one: MessageCall) -> TrackedCall:
            call = one.call
            tracked = TrackedCall(call.tool, call.args, call.id, one.fingerprint, one.ordinal)
            tracked.address, tracked.position = address_of(self.scoping.name, call.id), one.position
            tracked.time, tracked.is_time_late = call.time or tracked.time, call.time is None or call.is_time_late
            if call.returned and one.has_ended:
                tracked.returned = self.store.retention.kept_result(call, call.returned)
            return tracked

        return track

    def _judged_again(
        self, asked: Mapping[int, TrackedCall], logs: Mapping[LedgerScope | None, CallLog], own: Sequence[TrackedCall]
    ) -> dict[int, TrackedCall]:
        """Return the reservations that these very calls already have, by place."""
        again: dict[int, TrackedCall] = {}
        is_known = self.caller.id is not None and self.caller.delivered_id is None
        for place, call in asked.items():
            twins = [one for one in own if one.fingerprint == call.fingerprint]
            twins += filter(None, (log.reservation_of(call) for log in logs.values())) if is_known and not own else ()
            taken = {one.token for one in again.values()}
            # One that the ledger has settled meanwhile, or holds for another user, does not cover this call.
            counting = [logs[scope] for scope in self.scoping.scopes(call) if scope and scope in logs] if twins else []
            twins = [one for one in twins if all(log.has_waiting(one.token) for log in counting)]
            if twin := next((one for one in twins if one.token not in taken), None):
                again[place] = twin
        return again

    def _uncountable(self, call: TrackedCall, place: int, logs: Mapping[LedgerScope | None, CallLog]) -> list[Issue]:
        """Return an issue if a limit names this call and it cannot be counted. Then it may not run."""
        policy = self.store.retention.policy
        for number, rule in enumerate(policy.rules):
            is_judged = rule.judges(call.tool, policy.records)
            if rule.reads_calls and rule.is_enforced and (is_judged or call.tool in (rule.past_tools or ())):
                title, own = title_of(rule, number), self.scoping.scope_of(rule, call.args)
                if own and own[0] not in logs:
                    message = _NO_LEDGER
                elif not own and not is_judged:
                    message = f"The policy's {title} counts this call, and cannot tell whose it is ({rule.per})."
                else:
                    continue
                return [Issue(code="unevaluable-rule", step=place, expected={"rules": [title]}, message=message)]
        return []

    def _calls_for(self, rule: Rule, key: str | None, logs: Mapping[LedgerScope | None, CallLog]) -> list[TrackedCall]:
        if key is not None and not self.store.ledger:
            raise UnevaluableError(NEEDS_LEDGER)
        if (log := logs.get(self.scoping.scope_for(rule, key))) is None:
            raise UnevaluableError(_UNREACHABLE)
        if key is None and self.messages and not log.is_whole:
            raise UnevaluableError(MAY_BE_MISSING)
        start = time.time() - rule.within.total_seconds() if rule.within else 0
        return [call for call in log.calls if call.last_active >= start]

    def _as_tracked(self, step: Step, call_id: str | None) -> TrackedCall:
        arguments = _as_json(step.arguments)
        fingerprint = fingerprint_of(
            self.scoping.name, call_id if self.caller.keeps_ids else None, step.name, arguments
        )
        call = TrackedCall(step.name, arguments, call_id, fingerprint)
        call.address = address_of(self.scoping.name, call_id)
        call.position = self._position()
        return call

    def _position(self, end: int | None = None) -> str:
        """Digest where the conversation stands, or stood before the event `end`.

        It covers the user's first and last words, since each summary may leave equally many events.
        """
        events = self.messages.events[:end] if self.messages else ()
        said = [event.text for event in events if type(event) is Prompt and event.role == "user"]
        return digest([str(self.caller.id), self.caller.reply or [len(events), *said[:1], *said[-1:]]])

    def _newest(self) -> tuple[int, Sequence[PastCall]]:
        """The place and the calls of the last reply in the messages."""
        events = self.messages.events if self.messages else ()
        last = next((place for place in reversed(range(len(events))) if type(events[place]) is Reply), None)
        return (last, self.messages.calls_at(last)) if self.messages and last is not None else (0, ())

    def _settle_in_ledger(self, ledger: "Ledger", call: TrackedCall, rules: list[Rule], *, is_known: bool) -> None:
        """Write a call's result to the ledger. A call that it lacks was never checked or has expired, and is added."""
        if is_known and call.outcome == "not_run":
            ledger.release(call)
            return
        scopes = [*filter(None, self.scoping.scopes(call))]
        result = call.result if any(rule.reads_results for rule in rules) else None
        is_stored = ledger.settle(call.fingerprint, call.outcome, result, call.token if is_known else None, scopes)
        if is_stored or call.outcome == "not_run":
            return
        naming = (rule for rule in rules if rule.past_tools and rule.is_enforced)
        unknown = [rule for rule in naming if not self.scoping.scope_of(rule, call.args)]
        if unknown and not is_known:
            raise OptionError(f"this call to {call.tool} was not checked, so it needs context= for {unknown[0].per}")
        with ledger.locked(scopes, self.scoping.stored) as logs:
            for log in logs.values():
                log.add(call)

    def _hold(self) -> None:
        """Keep the conversation from being evicted, since rules read its calls."""
        if self.state and self.state.is_durable and self.caller.id is not None:
            self.store.conversations.hold(self.caller.id, self.state)


def result_of(output: Any = NO_OUTPUT, error: BaseException | str | None = None) -> Returned:
    """Return what a tool gave or raised, as a result. An iterator is not used up."""
    if error is not None:
        return raised(error)
    return returned(None if output is NO_OUTPUT else _as_json(output))


def _as_json(value: Any) -> Any:
    """Return a value's JSON form, or an empty one if it has none, so that a call that has run is always noted."""
    try:
        return json_view(value)
    except Exception:
        return {} if isinstance(value, dict) else None


def _reads_arguments(rules: Iterable[Rule]) -> bool:
    return any(rule.past_arguments is None or rule.past_arguments for rule in rules)


def _still_waiting(reserved: Sequence[TrackedCall], logs: Iterable[CallLog]) -> list[TrackedCall]:
    """Return the reservations on which no other run has started. Two checks of one call share a reservation."""
    started = (
        {call.token for log in logs for call in log.calls if call.is_open and not call.position} if reserved else ()
    )
    for call in reserved:
        if call.token in started:
            call.position = ""
    return [call for call in reserved if call.is_waiting]


def _release_edited(asked: Iterable[TrackedCall], logs: Iterable[CallLog]) -> None:
    """Release each reservation whose call is now judged under the same id with other values."""
    fingerprints = {(call.address, call.position): call.fingerprint for call in asked if call.address}
    for log in logs:
        for call in log.calls:
            if call.is_open and fingerprints.get((call.address, call.position), call.fingerprint) != call.fingerprint:
                log.settle(call, known_as("not_run"))


def _opened(given: str | os.PathLike[str]) -> "Ledger":
    """Open a ledger. If it cannot be reached yet, it blocks only the calls that it counts until it can."""
    from refraction.history.ledger import shared_ledger

    ledger = shared_ledger(given)
    with _logged():
        ledger.open()
    return ledger


@contextmanager
def _logged() -> Iterator[None]:
    """Log a `LedgerError` and go on. A call whose result does not reach the ledger stays unknown, and still counts."""
    try:
        yield
    except FormatError:
        raise
    except LedgerError as error:
        logger.error("%s", error)
