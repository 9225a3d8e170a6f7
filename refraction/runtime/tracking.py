"""Reserving and settling calls. A call counts from the moment that it is allowed, until its result says otherwise."""

import copy
import dataclasses
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from refraction.checker import Flow
from refraction.errors import FormatError, LedgerError, OptionError
from refraction.history import History, PastCall
from refraction.history.calls import Returned, known_as, raised, returned
from refraction.history.history import missing_calls
from refraction.history.kept import Book, KeptCall, Scope, Stored, address_of, digest, mark_of, marked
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
class Filing:
    """For one caller. The scope None is the conversation's in the guard's memory."""

    limits: list[Rule]
    context: dict[str, Json]
    name: str
    """The conversation's, or "" if it has none that outlasts the process."""
    has_ledger: bool
    _callers_own: dict[str | None, list[Scope | None]] = field(default_factory=dict)
    """By `per`, the scopes that are the same for all calls, since they read no argument."""

    @property
    def own_scope(self) -> Scope | None:
        """The conversation's."""
        return Scope("", self.name) if self.has_ledger and self.name else None

    def scopes(self, call: PastCall, *, or_ruled: bool = False) -> set[Scope | None]:
        """Those that count the call."""
        rules = (rule for rule in self.limits if counts(rule, call.tool) or (or_ruled and call.tool in rule.tools))
        return {scope for rule in rules for scope in self.scope_of(rule, call.args)}

    def scope_of(self, rule: Rule, arguments: dict[str, Json]) -> list[Scope | None]:
        """Empty if its key cannot be told."""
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

    def scope_for(self, rule: Rule, key: str | None) -> Scope | None:
        return self.own_scope if key is None else Scope(rule.per or "", key) if self.has_ledger else None

    def stored(self, scope: Scope, call: KeptCall) -> Stored:
        rules = [rule for rule in self.limits if (rule.per or "") == scope.per and counts(rule, call.tool)]
        read = {name for rule in rules for name in (call.args if rule.past_arguments is None else rule.past_arguments)}
        result = call.result if any(rule.reads_results for rule in rules) else None
        windows = [rule.within for rule in rules]
        lifetime = max(filter(None, windows)).total_seconds() if windows and all(windows) else None
        return Stored({name: value for name, value in call.args.items() if name in read}, result, lifetime)


logger = logging.getLogger("refraction.ledger")

_UNREACHABLE = "the ledger of past calls cannot be reached"
_NO_LEDGER = f"{_UNREACHABLE.capitalize()}. The fault is not in the call."

T = TypeVar("T")
IssueReview: TypeAlias = Callable[[int, list[Issue]], list[Issue]]


class Caller(NamedTuple):
    """A conversation as Refraction's own ways in name it. A user gives only an id."""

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
    issues: list[Issue]
    """Each has the place of its call as its `step`."""
    reserved: dict[int, KeptCall]
    """By place."""


class Keeper:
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
        self.conversations = Conversations(self.retention, max_conversations, max_results)

    def tracking(self, caller: Caller, context: dict[str, Json]) -> "Tracking":
        state = None if caller.id is None else self.conversations[caller.id]
        return Tracking(self, caller, state, context)

    def forget(self, caller: Caller) -> None:
        self.conversations.forget(caller.id)
        if self.ledger and not caller.is_made_up:
            self.ledger.forget("", str(caller.id))


@dataclasses.dataclass(slots=True)
class Tracking:
    """The calls of one caller. There is no `state` without a conversation."""

    keeper: Keeper
    caller: Caller
    state: Conversation | None
    context: dict[str, Json]
    messages: History | None = None
    filing: Filing = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        name = "" if self.caller.id is None or self.caller.is_made_up else str(self.caller.id)
        self.filing = Filing(self.keeper.retention.limits, self.context, name, self.keeper.ledger is not None)
        if self.state and self.filing.own_scope is None:
            self.state.is_only_copy = True

    @property
    def has_limits(self) -> bool:
        """Whether there is a limit, and more to judge it by than the messages."""
        return bool(self.keeper.retention.limits and (self.state or self.keeper.ledger))

    async def off_loop(self, driver: Driver, work: Callable[[], T]) -> T:
        """Do work that may wait for the ledger. If there is one, an async caller's work runs in a thread."""
        return await driver.blocking(work, when=self.keeper.ledger is not None)

    def concerns(self, tool: str) -> bool:
        """Whether a call to it must be admitted."""
        retention = self.keeper.retention
        is_ruled = any(tool in rule.tools for rule in retention.limits)
        return bool(self.state or self.has_limits) and (is_ruled or retention.reserves(tool))

    def with_own_state(self) -> "Tracking":
        """For calls that must see each other, though they belong to no conversation."""
        return self if self.state else dataclasses.replace(self, state=Conversation(self.keeper.retention))

    def admit(
        self,
        flow: Flow,
        calls: Sequence[Call],
        observed: Collection[int] = (),
        *,
        version: int | None = None,
        own: Sequence[KeptCall] = (),
        review: IssueReview = lambda place, issues: issues,
        reserves: bool = True,
    ) -> Admission:
        """Put the limits to a flow's calls and reserve those that pass, as one step. `calls` have their real values.

        The other rules are put to them too, unless the conversation is still at this `version`. Those at the
        `observed` places run in any case. `own` are reservations that have not started, and may be taken over.
        `review` applies a person's answers to the issues of the call at a place. Without `reserves` it only judges.
        """
        id_of = self.caller.delivered_id or attrgetter("id")
        asked = {place: self._as_kept(call, id_of(call)) for place, call in enumerate(calls) if call.runnable}
        admitted = partial(self._admitted, flow, asked, observed, version, own, review, reserves=reserves)
        with self.state.admission_lock if self.state else nullcontext():
            try:
                return admitted(is_cut_off=False)
            except LedgerError as error:
                logger.error("%s", error)
                return admitted(is_cut_off=True)

    def past_calls(self, rule: Rule, key: str | None) -> list[KeptCall]:
        """What a limit reads just now, for a draft that reserves nothing. Raises `UnevaluableError`."""
        scope = self.filing.scope_for(rule, key)
        try:
            with self.state.admission_lock if self.state else nullcontext(), self._books((), also=scope) as books:
                return self._calls_for(rule, key, books)
        except LedgerError as error:
            logger.error("%s", error)
            raise UnevaluableError(_UNREACHABLE) from None

    def date_messages(self) -> None:
        """Give the messages' calls the times at which this guard met them, so that a record can grow old."""
        retention, state = self.keeper.retention, self.state
        if not (retention.has_timed_records and state and self.messages):
            return
        met = {(call.mark, call.ordinal): call for call in state.calls[::-1]}
        calls = (call for call in self.messages.calls if retention.reads(call.tool))
        for call, mark, ordinal in marked(calls, self.filing.name, with_ids=self.caller.keeps_ids):
            if call.time is None and (twin := met.get((mark, ordinal))):
                call.time, call.is_time_late = twin.time, twin.is_time_late

    def observe(self) -> None:
        """Learn from messages that are followed by no call to judge, before a summary drops them."""
        if self.messages is None or not (self.state or self.keeper.ledger) or self.keeper.retention.is_idle:
            return
        with self.state.admission_lock if self.state else nullcontext(), _logged(), self._books(()):
            pass

    def settle(
        self, step: Step, result: Returned, reserved: KeptCall | None = None, *, by_name: bool = False
    ) -> PastCall:
        """Give a call its result. One that was never reserved is added, unless it has not run."""
        retention, state = self.keeper.retention, self.state
        with state.admission_lock if state else nullcontext():
            if retention.reads(step.name):
                call = self._settled(step, result, reserved, by_name=by_name)
            else:
                call = KeptCall(step.name, _seen_as(step.arguments), step.id)
                self._end(call, result, is_read=False)
            if state and call.outcome != "not_run":
                state.note(call)
        return call

    def release(self, reserved: Iterable[KeptCall]) -> None:
        for call in reserved:
            if call.is_open:
                self.settle(Step(name=call.tool, arguments={}), known_as("not_run"), call)

    def _settled(self, step: Step, result: Returned, reserved: KeptCall | None, *, by_name: bool) -> KeptCall:
        retention, state, asked = self.keeper.retention, self.state, reserved or self._as_kept(step, step.id)
        waiting = (one for one in state.calls if one.is_open) if state and not reserved else ()
        same = (one for one in waiting if (one.tool == step.name if by_name else one.mark == asked.mark))
        known = reserved or next(same, None)
        call = known or asked
        rules = retention.limits_counting(call.tool)
        if by_name and not known and self.keeper.ledger and _reads_arguments(rules):
            # A stored call that lacks them would make the rule unevaluable for good.
            rules = [rule for rule in rules if rule.is_enforced]
            if _reads_arguments(rules):
                raise OptionError(
                    f"a limit reads the arguments of {call.tool}, so record needs the call, and not its name"
                )
        self._end(call, result, is_read=bool(known or result.outcome != "not_run"))
        rules = [rule for rule in rules if rule.per or self.filing.own_scope]
        if self.keeper.ledger and rules:
            with _logged():
                self._settle_in_ledger(self.keeper.ledger, call, rules, is_known=known is not None)
        return call

    def _end(self, call: KeptCall, result: Returned, *, is_read: bool) -> None:
        """Give a call its result, and keep it in the conversation if the policy reads it or traces values to it."""
        retention, state = self.keeper.retention, self.state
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
        asked: Mapping[int, KeptCall],
        observed: Collection[int],
        version: int | None,
        own: Sequence[KeptCall],
        review: IssueReview,
        *,
        reserves: bool,
        is_cut_off: bool,
    ) -> Admission:
        retention, state = self.keeper.retention, self.state
        with self._books(asked.values(), with_ledger=not is_cut_off) as books:
            if self.caller.reply:
                _release_edited(asked.values(), books.values())
            again = self._judged_again(asked, books, own)
            skipped = {call.token for call in (*again.values(), *own)}
            is_stale = version is None or (self.messages is None and state is not None and state.version != version)
            history = flow.context.history
            if is_stale and state and self.messages is None:
                history = state.history([call for call in state.calls if call.is_open and call.token in skipped])

            def past_calls(rule: Rule, key: str | None) -> list[KeptCall]:
                return [one for one in self._calls_for(rule, key, books) if not (one.is_open and one.token in skipped)]

            context = dataclasses.replace(flow.context, history=history, past_calls=past_calls, defers_limits=False)
            flow = copy.copy(flow)
            flow.context = context
            rules, needs = Rules(flow), flow.prerequisites() if len(flow.steps) > 1 else [set()]
            admission, blocked = Admission([], {}), {*range(len(flow.steps))} - asked.keys()
            for place, call in asked.items():
                tool, issues = flow.tools[place], self._unkept(call, place, books)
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
            for call in fresh:
                for scope in self.filing.scopes(call) & (books.keys() - {None}):
                    books[scope].add(call)
        if state and fresh:
            state.add(fresh, are_running=self.messages is None)
            self._hold()
        return admission

    @contextmanager
    def _books(
        self, asked: Iterable[KeptCall], *, also: Scope | None = None, with_ledger: bool = True
    ) -> Iterator[dict[Scope | None, Book]]:
        """Those that these calls are judged by or counted in, with all that the messages add. None is the state's."""
        state, ledger, messages = self.state, self.keeper.ledger, self.messages
        asked, seen = [*asked], self._seen()
        seen = [call for call in seen if call.returned] if self.caller.is_hook else seen
        times = Counter(call.mark for call in seen)
        for call in asked:
            call.ordinal = times[call.mark]
            times[call.mark] += bool(messages)
        missing = missing_calls(messages) if messages else None
        is_whole = missing is None or (missing == "conversation" and self.filing.own_scope is not None)
        books: dict[Scope | None, Book] = {None: Book([*state.calls], state.is_whole) if state else Book()}
        scopes = self._to_lock(asked, also, is_whole=is_whole) if ledger and with_ledger else []
        with ExitStack() as stack:
            if ledger and scopes:
                books |= stack.enter_context(ledger.books(scopes, self.filing.stored)).items()
            if state and scopes:
                state.catch_up(call for scope in scopes for call in books[scope].calls)
            for scope, book in books.items() if messages else ():
                book.is_whole |= is_whole and (scope is None or not scope.per)
                own = [call for call in seen if scope is None or scope in self.filing.scopes(call)]
                book.take_in(book.as_reserved(own) if self.caller.is_hook else own)
                for result in messages.lone_results if messages else ():
                    if not result.is_refusal and (its := book.open_at(address_of(self.filing.name, result.id))):
                        book.settle(its, self.keeper.retention.kept_result(its, result))
            yield books
        if state and messages:
            state.is_whole = books[None].is_whole and (with_ledger or self.filing.own_scope is None)
            state.is_durable = not self.caller.is_made_up
            state.add(books[None].added)
            self._hold()

    def _to_lock(self, asked: list[KeptCall], also: Scope | None, *, is_whole: bool) -> list[Scope]:
        """Most requests bring the ledger nothing, and do not wait for it."""
        limits = self.keeper.retention.limits
        scopes = {also, *(scope for call in asked for scope in self.filing.scopes(call, or_ruled=True))}
        if self.messages:
            calls = self.messages.calls if self.caller.is_hook and not asked else self._newest()[1]
            scopes |= {scope for call in calls if call.returned for scope in self.filing.scopes(call)}
            is_news = is_whole and not (self.state and self.state.is_whole)
            if is_news and any(rule.per is None for rule in limits):
                scopes.add(self.filing.own_scope)
            if self.messages.lone_results:
                scopes |= {scope for rule in limits for scope in self.filing.scope_of(rule, {})}
        return [*filter(None, scopes)]

    def _seen(self) -> list[KeptCall]:
        """The calls of the messages that the policy reads."""
        retention, seen = self.keeper.retention, []
        calls = (call for call in self.messages.calls if retention.reads(call.tool)) if self.messages else ()
        place, newest = self._newest()
        for call, mark, ordinal in marked(calls, self.filing.name, with_ids=self.caller.keeps_ids):
            seen.append(kept := KeptCall(call.tool, call.args, call.id, mark, ordinal))
            kept.address = address_of(self.filing.name, call.id)
            kept.time, kept.is_time_late = call.time or kept.time, call.time is None or call.is_time_late
            kept.position = self._position(place) if call in newest and not self.caller.reply else ""
            if call.returned and call.returned.mark != "running":
                kept.returned = retention.kept_result(call, call.returned)
        return seen

    def _judged_again(
        self, asked: Mapping[int, KeptCall], books: Mapping[Scope | None, Book], own: Sequence[KeptCall]
    ) -> dict[int, KeptCall]:
        """By place, the reservations that these very calls already have."""
        again: dict[int, KeptCall] = {}
        is_known = self.caller.id is not None and self.caller.delivered_id is None
        for place, call in asked.items():
            twins = [one for one in own if one.mark == call.mark]
            twins += filter(None, (book.reserved_as(call) for book in books.values())) if is_known and not own else ()
            taken = {one.token for one in again.values()}
            # One that the ledger has settled meanwhile, or holds for another user, does not cover this call.
            counting = [books[scope] for scope in self.filing.scopes(call) if scope and scope in books] if twins else []
            twins = [one for one in twins if all(book.is_reserving(one.token) for book in counting)]
            if twin := next((one for one in twins if one.token not in taken), None):
                again[place] = twin
        return again

    def _unkept(self, call: KeptCall, place: int, books: Mapping[Scope | None, Book]) -> list[Issue]:
        """Why a call that a limit names cannot be counted. Then it may not run either."""
        policy = self.keeper.retention.policy
        for number, rule in enumerate(policy.rules):
            is_judged = rule.judges(call.tool, policy.records)
            if rule.reads_calls and rule.is_enforced and (is_judged or call.tool in (rule.past_tools or ())):
                title, own = title_of(rule, number), self.filing.scope_of(rule, call.args)
                if own and own[0] not in books:
                    message = _NO_LEDGER
                elif not own and not is_judged:
                    message = f"The policy's {title} counts this call, and cannot tell whose it is ({rule.per})."
                else:
                    continue
                return [Issue(code="unevaluable-rule", step=place, expected={"rules": [title]}, message=message)]
        return []

    def _calls_for(self, rule: Rule, key: str | None, books: Mapping[Scope | None, Book]) -> list[KeptCall]:
        if key is not None and not self.keeper.ledger:
            raise UnevaluableError(NEEDS_LEDGER)
        if (book := books.get(self.filing.scope_for(rule, key))) is None:
            raise UnevaluableError(_UNREACHABLE)
        if key is None and self.messages and not book.is_whole:
            raise UnevaluableError(MAY_BE_MISSING)
        start = time.time() - rule.within.total_seconds() if rule.within else 0
        return [call for call in book.calls if call.last_active >= start]

    def _as_kept(self, step: Step, call_id: str | None) -> KeptCall:
        arguments = _seen_as(step.arguments)
        mark = mark_of(self.filing.name, call_id if self.caller.keeps_ids else None, step.name, arguments)
        call = KeptCall(step.name, arguments, call_id, mark)
        call.address = address_of(self.filing.name, call_id)
        call.position = self._position()
        return call

    def _position(self, end: int | None = None) -> str:
        """Where the conversation stands, or stood before this event. Each summary may leave equally many."""
        events = self.messages.events[:end] if self.messages else ()
        said = [event.text for event in events if type(event) is Prompt and event.role == "user"]
        return digest([str(self.caller.id), self.caller.reply or [len(events), *said[:1], *said[-1:]]])

    def _newest(self) -> tuple[int, Sequence[PastCall]]:
        """The place and the calls of the last reply in the messages."""
        events = self.messages.events if self.messages else ()
        last = next((place for place in reversed(range(len(events))) if type(events[place]) is Reply), None)
        return (last, self.messages.calls_at(last)) if self.messages and last is not None else (0, ())

    def _settle_in_ledger(self, ledger: "Ledger", call: KeptCall, rules: list[Rule], *, is_known: bool) -> None:
        """One that the ledger lacks was never checked, or has outlasted its reservation."""
        scopes = [*filter(None, self.filing.scopes(call))]
        result = call.result if any(rule.reads_results for rule in rules) else None
        is_stored = ledger.settle(call.mark, call.outcome, result, call.token if is_known else None, scopes)
        if is_stored or call.outcome == "not_run":
            return
        naming = (rule for rule in rules if rule.past_tools and rule.is_enforced)
        unknown = [rule for rule in naming if not self.filing.scope_of(rule, call.args)]
        if unknown and not is_known:
            raise OptionError(f"this call to {call.tool} was not checked, so it needs context= for {unknown[0].per}")
        with ledger.books(scopes, self.filing.stored) as books:
            for book in books.values():
                book.add(call)

    def _hold(self) -> None:
        if self.state and self.state.is_durable and self.caller.id is not None:
            self.keeper.conversations.hold(self.caller.id, self.state)


def result_of(output: Any = NO_OUTPUT, error: BaseException | str | None = None) -> Returned:
    """What a tool gave or raised. An output is only looked at, so an iterator is not used up."""
    if error is not None:
        return raised(error)
    return returned(None if output is NO_OUTPUT else _seen_as(output))


def _seen_as(value: Any) -> Any:
    """A call that has run is noted even if a value has no JSON form."""
    try:
        return json_view(value)
    except Exception:
        return {} if isinstance(value, dict) else None


def _reads_arguments(rules: Iterable[Rule]) -> bool:
    return any(rule.past_arguments is None or rule.past_arguments for rule in rules)


def _release_edited(asked: Iterable[KeptCall], books: Iterable[Book]) -> None:
    marks = {(call.address, call.position): call.mark for call in asked if call.address}
    for book in books:
        for call in book.calls:
            if call.is_open and marks.get((call.address, call.position), call.mark) != call.mark:
                book.settle(call, known_as("not_run"))


def _opened(given: str | os.PathLike[str]) -> "Ledger":
    """One that cannot be reached now may be later, and until then it blocks only the calls that it counts."""
    from refraction.history.ledger import shared_ledger

    ledger = shared_ledger(given)
    with _logged():
        ledger.open()
    return ledger


@contextmanager
def _logged() -> Iterator[None]:
    """A call whose result does not reach the ledger stays unknown there, and so still counts."""
    try:
        yield
    except FormatError:
        raise
    except LedgerError as error:
        logger.error("%s", error)
