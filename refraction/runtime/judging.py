"""One check of a guard, from the reply to the decision."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from refraction.api.request import Request, make_request
from refraction.api.result import Result, run
from refraction.catalog import Catalog
from refraction.catalog.cache import cached_catalog
from refraction.conversation import History
from refraction.conversation.history import known_calls
from refraction.model.memory import Memory
from refraction.model.policy import Mode, Policy
from refraction.model.questions import Question
from refraction.model.values import Json
from refraction.parser.parsed import is_batch
from refraction.runtime import enforcement, repetition
from refraction.runtime.asking import Dialogue, checks_made, settle
from refraction.runtime.conversations import Conversation
from refraction.runtime.decision import Decision, Workings
from refraction.runtime.history import with_distinct_ids
from refraction.runtime.known_calls import keeps_calls
from refraction.runtime.modes import Enforced, enforce, in_modes, leading, mode_of, modes_of, only_observes
from refraction.runtime.rows import Answered


class Turn(NamedTuple):
    """What a caller gives with one reply."""

    catalog: Any
    memory: Memory
    called: Iterable[str]
    query: str | None
    messages: Any
    context: dict[str, Json]
    can_await: bool

    @property
    def is_stateless(self) -> bool:
        """An adapter reads the history itself, and its user may also have the guard record and remember."""
        return self.messages is not None and not isinstance(self.messages, History)


class BatchPolicies(NamedTuple):
    """For a provider's parallel calls, which are not added to or reordered unless the policy says so itself."""

    literal: Policy
    """For a check that brings no memory. Nor are its calls read for references."""
    with_memory: Policy


def batch_policies(policy: Policy) -> BatchPolicies:
    plain = {name: False for name in ("insert_calls", "reorder") if name not in policy.model_fields_set}
    literal = {"references": bool(policy.references)}
    return BatchPolicies(policy.model_copy(update=plain | literal), policy.model_copy(update=plain))


class Judging:
    """It keeps how far it has read the reply, so that `faulted` can go on from there."""

    def __init__(
        self,
        reply: Any,
        turn: Turn,
        state: Conversation,
        usual: Mode,
        policy: Policy,
        for_batches: BatchPolicies,
        max_repeats: int | None,
    ) -> None:
        self._reply, self._turn, self._state = reply, turn, state
        self._usual, self._policy, self._for_batches, self._max_repeats = usual, policy, for_batches, max_repeats
        self._request: Request | None = None
        self._echoes: dict[int, str] = {}
        self.answered: list[Answered] = []

    def decision(self) -> Dialogue[Decision]:
        request = self._read(partial(self._request_of, cached_catalog(self._turn.catalog)))
        result = run(request)
        if result.questions or request.awaited:
            result = yield from settle(result, self.answered, self._may_ask)
        enforced = enforce(result, request, self._usual, self._echoes)
        while request.awaited and (yield from checks_made(request.awaited)):  # on the memory's values
            enforced = enforce(result, request, self._usual, self._echoes)
        mode, ruled, real, notes = enforced
        if mode == "probe":
            return Decision(mode, result, calls=ruled.calls, _workings=self._workings(ruled, {}))
        if not _has_messages(request):
            self._state.held_texts = _held_texts(result)
        if repeated := self._repeated(enforced, request):
            ruled = enforcement.blocking(ruled, request, repeated)
        calls, workings = enforcement.delivered(ruled, request, real), self._workings(ruled, notes | repeated)
        return Decision(mode, result, calls=calls, stopped=bool(repeated), _workings=workings)

    def faulted(self, fault: Exception) -> Decision:
        if self._request is None:
            with suppress(Exception):  # even without a catalog, the calls can be answered, or run in `probe`
                self._read(
                    partial(make_request, catalog=Catalog(()), memory=None, policy=self._policy, has_all_tools=False)
                )
        result = enforcement.faulted(self._request)
        modes = modes_of(result, self._usual, self._policy)
        ruled = in_modes(result, None, modes, self._usual)
        mode = leading(modes, self._usual)
        return Decision(mode, result, calls=ruled.calls, fault=fault, _workings=self._workings(ruled, {}))

    def _workings(self, ruled: Result, notes: dict[int, str]) -> Workings:
        return Workings(ruled, notes, self._reply, self._state, self._usual)

    def _read(self, request_of: Callable[[Any], Request]) -> Request:
        """It notes the calls that only echo another, and then gives each call an id of its own."""
        request = request_of(self._reply)
        self._echoes = enforcement.echoes(request.parsed.steps)
        renumbered = None if only_observes(self._usual, self._policy) else with_distinct_ids(request.parsed)
        if renumbered is not None:
            request, self._reply = request_of(renumbered), renumbered
        self._request = request
        return request

    def _request_of(self, catalog: Catalog, reply: Any) -> Request:
        policy, turn, state = self._policy, self._turn, self._state
        request = make_request(
            reply,
            catalog,
            {**state.memory(), **turn.memory},
            policy,
            turn.query,
            called={*state.called(), *turn.called} if policy.ordering else (),
            messages=known_calls(state.known()) if turn.messages is None and keeps_calls(policy) else turn.messages,
            has_all_tools=False,
        )
        request.host = turn.context
        request.held_texts = () if _has_messages(request) else state.held_texts
        request.awaited = {} if turn.can_await and policy.checks else None
        if is_batch(request.parsed.steps, request.are_parallel):
            request.policy = self._for_batches.with_memory if turn.memory else self._for_batches.literal
            request.memory = {} if request.policy.references is False else request.memory
        return request

    def _may_ask(self, result: Result, question: Question) -> bool:
        tool = next((call.name for call in result.calls if call.step == question.step), "")
        mode = mode_of(tool, self._usual, self._policy)
        is_reading = question.edit is not None and result.edits[question.edit].kind == "parse"
        return mode == "repair" or (mode == "validate" and is_reading)

    def _repeated(self, enforced: Enforced, request: Request) -> dict[int, str]:
        """By step, the feedback on each call that has failed too often."""
        if self._max_repeats is None:
            return {}
        result, skipped = enforced.result, {*self._echoes}
        if self._policy.tools:
            skipped |= {call.step for call in result.calls if mode_of(call.name, self._usual, self._policy) == "probe"}
        if self._turn.is_stateless:
            failures = repetition.shown(result, request, request.history, skipped) if request.history else {}
        else:
            failures = repetition.counted(result, enforced.real, skipped, self._state)
        return {
            step: f"This same call has already failed {count} times. Do not send it again."
            for step, count in failures.items()
            if count >= self._max_repeats
        }


def _has_messages(request: Request) -> bool:
    return request.history is not None and request.history.messages is not None


def _held_texts(result: Result) -> tuple[str, ...]:
    """The texts of blocked calls whose markup is in doubt. A model that sends one again means it."""
    blocked = () if result.runnable else {call.step for call in result.calls if not call.runnable}
    return tuple(issue.found for issue in result.issues if issue.code == "leaked-markup" and issue.step in blocked)
