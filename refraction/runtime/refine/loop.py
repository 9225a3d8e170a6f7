"""`Refine`: its settings, and one run of its loop."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import IO, Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import Field, FiniteFloat, InstanceOf

from refraction.api.request import PolicySource, as_policy, make_request
from refraction.api.result import Result, run
from refraction.catalog import Catalog
from refraction.errors import OptionError
from refraction.history import History
from refraction.history.failures import NOT_RUN
from refraction.messages.events import Prompt
from refraction.model.base import Options
from refraction.model.memory import Memory
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.references import bare
from refraction.model.values import Path
from refraction.parser import parse
from refraction.runtime.asking import await_checks
from refraction.runtime.audit import AuditLog, trace_fault
from refraction.runtime.decision import withdraw_off_loop
from refraction.runtime.driver import ASYNC, SYNC, Driver, run_sync
from refraction.runtime.guard import Guard, ledger_tracking
from refraction.runtime.modes import unedited
from refraction.runtime.refine.advice import (
    Detail,
    advise,
    asked_in,
    critique,
    default_reward,
    faults_in_brief,
    has_calls,
    offer_feedback,
    read_reward,
    unfilled_placeholders,
)
from refraction.runtime.refine.attempts import (
    Attempt,
    ExitReason,
    MisuseError,
    RefineResult,
    Turn,
    invoke,
    is_final,
    name_of,
    plain,
    private,
    wanted,
)
from refraction.runtime.refine.strategies import (
    Kind,
    RetryStage,
    Strategy,
    compose,
    default_strategy,
    merge_calls,
    merge_values,
    rewrite_until_fixed,
)
from refraction.runtime.tracking import Tracking

Effort: TypeAlias = Literal["low", "medium", "high", "max"]
EFFORTS: dict[Effort, int] = {"low": 1, "medium": 3, "high": 6, "max": 10}

_Function: TypeAlias = Callable[..., Any] | None
_LOADERS: dict[str, Callable[[Any], Any]] = {
    "catalog": Catalog.load,
    "strategy": compose,
    "audit": AuditLog.of,
    "policy": as_policy,
}


class RefineSettings(Options):
    """The settings of a `Refine`, as given. Its methods say what holds with the defaults and the guard."""

    module: _Function
    N: int = Field(ge=1, strict=True)
    reward_fn: _Function
    threshold: FiniteFloat | None
    fail_count: int | None = Field(ge=0, strict=True)
    catalog: InstanceOf[Catalog] | None
    memory: dict[str, Any] | None
    policy: InstanceOf[Policy] | None
    messages: Any
    context: dict[str, Any] | None
    require_call: bool
    strategy: InstanceOf[Strategy] | None
    kind: Kind | None
    effort: Effort | None
    temperatures: tuple[Annotated[FiniteFloat, Field(ge=0)], ...] | None = Field(min_length=1)
    detail: Detail
    critic: _Function
    escalate: _Function
    guard: InstanceOf[Guard] | None
    audit: InstanceOf[AuditLog] | None
    target: str | None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "RefineSettings":
        loaded = {name: load(given[name]) for name, load in _LOADERS.items() if given[name] is not None}
        settings = cls(**(given | loaded))
        settings._check()
        return settings

    def _check(self) -> None:
        if self.kind == "calls" and self.tools() is None:
            raise OptionError("Refine needs a catalog to refine calls")
        if self.reward_fn is None and self.tools() is None:
            raise OptionError("Refine needs a catalog or a reward_fn, to tell a good output from a bad one")
        if self.module is None and self.plan().stages:
            raise OptionError(f"the strategy {self.plan().name} needs a module to ask")

    def tools(self) -> Catalog | None:
        if self.catalog is None and self.guard and self.kind in (None, "calls"):
            return self.guard.catalog
        return self.catalog

    def active_policy(self) -> Policy:
        return self.policy or (self.guard.policy if self.guard else DEFAULT_POLICY)

    def tracking(self) -> Tracking | None:
        """Return the caller's calls in the guard's ledger, unless another policy takes the place of the guard's."""
        is_guards = self.guard is not None and self.active_policy() == self.guard.policy
        return ledger_tracking(self.guard, self.context) if self.guard and is_guards else None

    def log(self) -> AuditLog | None:
        return self.audit or (self.guard.audit if self.guard else None)

    def target_name(self) -> str:
        return self.target or ("draft" if self.module is None else name_of(self.module))

    def target_kind(self) -> Kind:
        return self.kind or ("text" if self.tools() is None else "calls")

    def plan(self) -> Strategy:
        if self.strategy is not None:
            return self.strategy
        return rewrite_until_fixed() if self.module is None else default_strategy(self.target_kind())

    def budget(self) -> int:
        return min(self.N, (self.guard and self.guard.max_iterations) or self.N)

    def temperature(self, number: int) -> float:
        """Return an attempt's temperature. By default it rises from 0 for the first to 1 for the last."""
        if self.temperatures:
            return self.temperatures[(number - 1) % len(self.temperatures)]
        return round((number - 1) / max(1, self.budget() - 1), 4)


class Refine:
    """Asks a module again, with advice, until its output is good enough. Threads and tasks may share one.

    Each setting is also an attribute, which can be changed between runs.

    Args:
        module: Called with the inputs as keywords, and with those of `temperature`, `feedback`, `previous` and
            `turn` that it names. `**kwargs` gets the first two, unless it names `turn`. An input of one of these names
            takes its place. None if there are only drafts to `improve`.
        N: The most iterations.
        reward_fn: `reward_fn(inputs, output)` gives a score, or `(score, advice)`. With a catalog, the default is 1
            for calls that may run and under a half for others. A third parameter named `result` gets the `Result`.
        threshold: The score at which to stop. None uses the whole budget.
        fail_count: How many attempts of one run may raise. The next error ends the run. None sets no bound.
        catalog: Each candidate is refracted against it, with `memory` and `policy`, before it is scored.
        messages: The conversation before the reply, as for `refract`. A function is given the inputs, and returns it.
        context: For the policy's rules and checks.
        require_call: With a catalog, a reply that holds no call scores 0.
        strategy: A strategy, its name, or a list of them. The default depends on `kind`.
        kind: What is refined: `calls` (the default with a catalog), `text` (any other output) or a `collection`.
        effort: `low`, `medium`, `high` or `max` sets N to 1, 3, 6 or 10.
        temperatures: One for each attempt, repeated if need be. By default they rise from 0 to 1.
        detail: The advice gives the `issues` alone, `suggestions` too, or the `corrected` call.
        critic: `critic(inputs, output, reward, threshold)` writes the advice instead, and gets `advice` and `result`
            if it names them. If it returns nothing or raises, the default advice stands.
        escalate: Called with the result of a run that fell short.
        guard: Its `max_iterations` bounds N, and it supplies the catalog, policy and audit log that are not given.
            In `validate` mode, no repair counts. With a ledger, limits read the calls there, and the calls of the
            outcome are reserved: see its `decision`.
        audit: Where each run writes one row.
        target: What that row calls the thing refined. The default is the module's name.
    """

    _settings: RefineSettings

    def __init__(
        self,
        module: Callable[..., Any] | None = None,
        N: int = 3,
        reward_fn: Callable[..., Any] | None = None,
        threshold: float | None = 1.0,
        fail_count: int | None = None,
        *,
        catalog: Any = None,
        memory: Memory | None = None,
        policy: PolicySource | None = None,
        messages: Any = None,
        context: Mapping[str, Any] | None = None,
        require_call: bool = True,
        strategy: Any = None,
        kind: Kind | None = None,
        effort: Effort | None = None,
        temperatures: Sequence[float] | None = None,
        detail: Detail = "corrected",
        critic: Callable[..., Any] | None = None,
        escalate: Callable[[RefineResult], Any] | None = None,
        guard: Guard | None = None,
        audit: AuditLog | str | os.PathLike[str] | IO[str] | None = None,
        target: str | None = None,
    ) -> None:
        given = locals()
        self._configure({name: given[name] for name in RefineSettings.model_fields})

    def __call__(self, /, **inputs: Any) -> RefineResult:
        """Run the loop. Running out of budget is no error.

        Raises:
            Exception: What an attempt raised, past `fail_count` or when no attempt gave a candidate. Its
                `refine_result` holds the run so far.
        """
        return run_sync(Run(SYNC, self._settings, inputs).outcome())

    async def acall(self, /, **inputs: Any) -> RefineResult:
        """Run the loop with callbacks that may be async. The others run in a thread."""
        return await Run(ASYNC, self._settings, inputs).outcome()

    def improve(self, draft: Any, /, **inputs: Any) -> RefineResult:
        """Run the loop from an output that exists already. It is the first iteration, and costs no call."""
        return run_sync(Run(SYNC, self._settings, inputs).outcome(draft))

    async def aimprove(self, draft: Any, /, **inputs: Any) -> RefineResult:
        return await Run(ASYNC, self._settings, inputs).outcome(draft)

    def offer_feedback(self, inputs: Mapping[str, Any], outputs: Any, reward: float, threshold: float | None) -> str:
        """`offer_feedback`, with this loop's catalog, memory, policy, detail and critic."""
        settings = self._settings
        return offer_feedback(
            inputs,
            outputs,
            reward,
            threshold,
            catalog=settings.tools(),
            memory=settings.memory,
            policy=settings.active_policy(),
            require_call=settings.require_call,
            detail=settings.detail,
            critic=settings.critic,
        )

    def update(self, **settings: Any) -> "Refine":
        """Change settings, all or none, for the runs that start from now on."""
        self._configure(dict(self._settings) | ({"effort": None} if "N" in settings else {}) | settings)
        return self

    def _configure(self, given: dict[str, Any]) -> None:
        settings = RefineSettings.of(given)
        if settings.effort is not None:
            settings = settings.model_copy(update={"N": EFFORTS[settings.effort]})
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        if name not in RefineSettings.model_fields:
            raise AttributeError(f"Refine has no attribute {name!r}")
        return getattr(self._settings, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in RefineSettings.model_fields or (type(self) is Refine and not name.startswith("_")):
            self.update(**{name: value})  # it refuses a misspelt setting
        else:
            super().__setattr__(name, value)


logger = logging.getLogger("refraction.refine")

T = TypeVar("T")

NO_DRAFT: Any = object()
_QUERY_NAMES = ("query", "prompt", "question")
_REMINDERS = 3
_ADD_ONLY = "Send only what should be added to it."


class Run:
    """One run of the loop, with the settings that it began with."""

    def __init__(self, driver: Driver, settings: RefineSettings, inputs: Mapping[str, Any]) -> None:
        self._driver = driver
        self.settings = settings
        self.inputs = private(dict(inputs))
        self.catalog = settings.tools()
        self.policy = settings.active_policy()
        self.strategy = settings.plan()
        self.attempts: list[Attempt] = []
        self.best: Attempt | None = None
        self._critiques: dict[int, str] = {}
        self._asked: set[tuple[str, Path]] = set()
        self._rules_settled = True
        self._messages = settings.messages(private(self.inputs)) if callable(settings.messages) else settings.messages
        self._awaited: dict[Hashable, Any] = {}
        self._query = next((text for name in _QUERY_NAMES if isinstance(text := self.inputs.get(name), str)), None)
        self._history: History | None = None
        """The messages, with the advice that has been given."""
        self._tracking = settings.tracking()

    async def outcome(self, draft: Any = NO_DRAFT) -> RefineResult:
        """Run the loop, report it, and escalate if it falls short."""
        if draft is NO_DRAFT and self.settings.module is None:
            raise OptionError("this Refine has no module: give it one, or pass a draft to `improve`")
        started = time.perf_counter()
        try:
            outcome = await self._reserved(self._outcome(await self._loop(draft)))
        except BaseException as error:
            _attach(outcome := self._outcome("failed"), error)
            try:
                self._report(outcome, started, error)
            except Exception as fault:
                logger.error("a failed run could not be written to the audit log: %s", trace_fault(fault))
            raise
        self._report(outcome, started)
        if self.settings.escalate and self._falls_short(outcome):
            try:
                answer = await invoke(self._driver, "escalate callback", self.settings.escalate, outcome)
            except Exception as error:
                _attach(outcome, error)
                raise
            return dataclasses.replace(outcome, escalation=answer)
        return outcome

    async def _loop(self, draft: Any) -> ExitReason:
        budget = self.settings.budget()
        schedule = self.strategy.schedule(budget - 1)
        stage = None
        while True:
            attempt = await self._attempt(stage, draft)
            draft = NO_DRAFT
            self._keep(attempt, stage)
            if self._meets_threshold(attempt):
                self.best = attempt
                return "threshold_met"
            if attempt.result and _only_waits_for_person(attempt.result):  # another try could only get round the person
                self.best = attempt
                return "needs_approval"
            self._count_failure(attempt)
            if attempt.error is not None and is_final(attempt.error):
                if self.best is not None:
                    return "failed"
                attempt.error.add_note(f"Refine stopped at attempt {attempt.number}: asking again would not help.")
                raise attempt.error
            stage = next(schedule, None)
            # With no candidate yet, even a strategy that never asks again has to.
            can_ask = stage is not None or (self.best is None and self.settings.module is not None)
            if len(self.attempts) == budget or not can_ask:
                break
        if self.best is None and attempt.error is not None:
            attempt.error.add_note(f"Refine has no candidate: each of its {len(self.attempts)} attempts raised.")
            raise attempt.error
        return "fixed_point" if not self.strategy.stages and self._rules_settled else "budget_exhausted"

    async def _reserved(self, outcome: RefineResult) -> RefineResult:
        """Reserve the outcome's calls in the guard's ledger.

        Others may have used up the limit since they were judged.
        """
        guard, tracking = self.settings.guard, self._tracking
        if not (guard and tracking and any(tracking.concerns(call.name) for call in outcome.calls)):
            return outcome
        decision = await self._driver.either(
            guard.check,
            guard.acheck,
            outcome.output,
            catalog=self.catalog,
            memory=self.settings.memory,
            messages=self._history,
            context=self.settings.context,
        )
        if decision.runnable:
            return dataclasses.replace(outcome, decision=decision)
        await withdraw_off_loop(self._driver, decision)
        return dataclasses.replace(outcome, exit_reason="failed", runnable=False, result=decision.result)

    async def _attempt(self, stage: RetryStage | None, draft: Any) -> Attempt:
        number = len(self.attempts) + 1
        base = self._base(stage)
        feedback = await self._advice(stage, base) if stage and base else None
        temperature = self.settings.temperature(number) if draft is NO_DRAFT else None
        attempt = Attempt(number, stage.name if stage else "first", temperature, feedback)
        try:
            if draft is NO_DRAFT:
                previous = base and private(base.candidate)
                draft = await self._ask_module(Turn(number, temperature, feedback, previous, self.catalog, self.policy))
            attempt = dataclasses.replace(attempt, reply=private(draft))
            candidate = attempt.reply
            if stage and stage.grows and base:
                candidate = await self._grown(stage, base, candidate)
            return await self._judged(attempt, await self._rewritten(candidate))
        except MisuseError:
            raise
        except Exception as error:
            logger.info("attempt %d of %r raised %s", number, self.settings.target_name(), trace_fault(error))
            return dataclasses.replace(attempt, error=error)

    async def _ask_module(self, turn: Turn) -> Any:
        module = self.settings.module
        assert module is not None
        offered = {"temperature": turn.temperature, "feedback": turn.feedback, "previous": turn.previous, "turn": turn}
        # A module that takes the turn has everything, and its `**kwargs` are for the inputs.
        extras = wanted(module, offered)
        if "turn" not in extras:
            extras = wanted(module, offered, unnamed=("temperature", "feedback"))
        return await invoke(self._driver, "module", module, **(extras | private(self.inputs)))

    def _base(self, stage: RetryStage | None) -> Attempt | None:
        if stage is None or stage.builds_on is None:
            return None
        scored = (attempt for attempt in reversed(self.attempts) if attempt.error is None)
        return self.best if stage.builds_on == "best" else next(scored, None)

    async def _advice(self, stage: RetryStage, base: Attempt) -> str:
        if base.number not in self._critiques:
            self._critiques[base.number] = await self._critique(base, grows=stage.grows)
            self._asked |= asked_in(base.result) if base.result else set()
        advice = self._critiques[base.number]
        if stage.grows:
            return f"{advice}\n{_ADD_ONLY}"
        # Faults that the model can no longer see, and so might make again.
        others = self.attempts[: base.number - 1] if stage.builds_on == "latest" else self.attempts[base.number :]
        faults = dict.fromkeys(fault for other in others for fault in faults_in_brief(other.result, other.remark))
        reminders = [f"- {fault}" for fault in faults if fault not in advice][-_REMINDERS:]
        return "\n".join(("Other attempts had these faults:", *reminders, advice)) if reminders else advice

    async def _critique(self, base: Attempt, *, grows: bool) -> str:
        settings, score = self.settings, base.score or 0.0
        advice = advise(
            base.result,
            score,
            settings.threshold,
            remark=base.remark,
            detail=settings.detail,
            catalog=self.catalog,
            policy=self.policy,
            require_call=settings.require_call,
            rewrite=not grows,
        )
        if settings.critic is None:
            return advice
        try:
            critic = settings.critic
            return await critique(
                self._driver, critic, self.inputs, base.output, score, settings.threshold, base.result, advice
            )
        except MisuseError:
            raise
        except Exception as error:
            logger.warning("the critic raised, so the default advice is used: %s", trace_fault(error))
            return advice

    async def _grown(self, stage: RetryStage, base: Attempt, reply: Any) -> Any:
        if self.catalog is not None:
            parsed, alone = (
                parse(reply, self.catalog, self.policy.limits),
                await self._off_loop(partial(self._refract, reply)),
            )
            doubted = (question.edit for question in alone.questions if question.edit is not None)
            if any(issue.severity == "error" for issue in parsed.issues) or any(
                alone.edits[place].kind == "parse" for place in doubted
            ):
                return reply  # merged, a cut-off or doubtful reply would pass for a clean one
        if stage.merge is not None:
            return await invoke(self._driver, "merge function", stage.merge, private(base.candidate), private(reply))
        if base.result is None:
            return merge_values(private(base.candidate), reply)
        return await self._off_loop(partial(merge_calls, base.result, parsed, self._refract)) or base.candidate

    async def _rewritten(self, candidate: Any) -> Any:
        for _ in range(self.strategy.passes if self.strategy.rules else 0):
            before = candidate
            for rule in self.strategy.rules:
                candidate = await invoke(self._driver, "rule", rule, private(candidate))
                if candidate is None and before is not None:
                    raise MisuseError("a rule must return the output, changed or not, but one returned None")
            self._rules_settled = candidate == before
            if self._rules_settled:
                break
        return candidate

    async def _judged(self, attempt: Attempt, candidate: Any) -> Attempt:
        settings, output, result, runnable = self.settings, candidate, None, False
        score, remark, earns = 0.0, "", True
        if self.catalog is not None:
            result = await self._checked(candidate)
            earns = has_calls(result) or not settings.require_call
            runnable = result.runnable and earns
            output = result.to_native() if runnable else candidate
            score = default_reward(result, require_call=settings.require_call)
        if settings.reward_fn is not None and earns:
            extras = wanted(settings.reward_fn, {"result": result}, after=2)
            reward = await invoke(
                self._driver, "reward_fn", settings.reward_fn, private(self.inputs), private(output), **extras
            )
            score, remark = read_reward(reward)
        return dataclasses.replace(
            attempt, candidate=candidate, output=output, result=result, runnable=runnable, score=score, remark=remark
        )

    async def _checked(self, candidate: Any) -> Result:
        """Refract a candidate, and again once the policy's async checks have answered."""
        while True:
            result = await self._off_loop(partial(self._refract, candidate))
            if not await await_checks(self._driver, self._awaited, MisuseError):
                return result

    async def _off_loop(self, work: Callable[[], T]) -> T:
        return await self._driver.blocking(work, when=self._tracking is not None)

    def _refract(self, candidate: Any) -> Result:
        settings, query, tracking = self.settings, self._query, self._tracking
        context = {**(settings.guard.context if settings.guard else {}), **(settings.context or {})}
        context = tracking.context if tracking else context
        try:
            request = make_request(
                candidate, self.catalog, settings.memory, self.policy, query, messages=self._messages, context=context
            )
        except OptionError as error:
            raise MisuseError(str(error)) from error
        request.awaited = self._awaited
        if tracking:
            tracking.messages = None if self._messages is None else request.history
            request.past_calls = tracking.past_calls
        if request.history:  # a model that has had our advice has been told
            told = (Prompt("user", f"{NOT_RUN}\n{advice}") for advice in self._critiques.values())
            request.history = request.history.followed_by(told)
            self._history = None if self._messages is None else request.history
        if self.policy.references is None and any(map(_has_labels, self.attempts)):
            # A reply that resends only the faulty call still means its references as such.
            request = dataclasses.replace(request, policy=request.policy.model_copy(update={"references": True}))
        if self._asked:
            labels = (bare(step.label) for step in request.parsed.steps if step.label)
            checks = (
                *self.policy.checks,
                partial(unfilled_placeholders, frozenset(self._asked), {*labels, *request.memory}),
            )
            request = dataclasses.replace(request, policy=request.policy.model_copy(update={"checks": checks}))
        try:
            result = run(request)
        except OptionError as error:  # such as a check of the policy's that raises
            raise MisuseError(str(error)) from error
        guard = self.settings.guard
        return unedited(result, request) if guard and guard.mode == "validate" else result

    def _keep(self, attempt: Attempt, stage: RetryStage | None) -> None:
        """Record an attempt, and make it the best if it is.

        A runnable one beats any other, and only growth wins a tie.
        """
        self.attempts.append(attempt)
        if attempt.error is None:
            new, old = _rank(attempt), _rank(self.best) if self.best else None
            grown = stage is not None and stage.grows and attempt.candidate is not attempt.reply
            if old is None or new > old or (grown and new == old):
                self.best = attempt

    def _meets_threshold(self, attempt: Attempt) -> bool:
        threshold = self.settings.threshold
        if threshold is None or attempt.score is None or attempt.score < threshold:
            return False
        if attempt.result is None or attempt.runnable:
            return True
        # Only the default reward knows of soundness, so only a low threshold on it can settle for blocked calls.
        return self.settings.reward_fn is None and attempt.score > 0

    def _count_failure(self, attempt: Attempt) -> None:
        allowed = self.settings.fail_count
        failures = sum(other.error is not None for other in self.attempts)
        if attempt.error is not None and allowed is not None and failures > allowed:
            attempt.error.add_note(f"Refine stopped at attempt {attempt.number}: fail_count is {allowed}.")
            raise attempt.error

    def _falls_short(self, outcome: RefineResult) -> bool:
        if self.settings.threshold is None:
            return outcome.result is not None and not outcome.runnable
        return outcome.exit_reason != "threshold_met"

    def _outcome(self, reason: ExitReason) -> RefineResult:
        best = self.best or Attempt(0, "")
        return RefineResult(best.output, best.score, reason, best.runnable, best.result, tuple(self.attempts))

    def _report(self, outcome: RefineResult, started: float, error: BaseException | None = None) -> None:
        target, reason = self.settings.target_name(), outcome.exit_reason
        logger.info("%r: %s after %d iterations, score %s", target, reason, outcome.iterations, outcome.score)
        if log := self.settings.log():
            log.write(
                "refine",
                target=target,
                target_kind=self.settings.target_kind(),
                strategy=self.strategy.name,
                iterations=outcome.iterations,
                model_calls=outcome.model_calls,
                score=plain(outcome.score),
                exit_reason=reason,
                runnable=outcome.runnable,
                error=None if error is None else type(error).__name__,
                duration_ms=round((time.perf_counter() - started) * 1000, 3),
                **({"output": plain(outcome.output)} if log.values else {}),
            )


def _only_waits_for_person(result: Result) -> bool:
    is_for_person = [question.is_approval for question in result.questions]
    return result.status == "needs_input" and bool(is_for_person) and all(is_for_person)


def _has_labels(attempt: Attempt) -> bool:
    return attempt.result is not None and any(step.label for step in attempt.result.parsed)


def _rank(attempt: Attempt) -> tuple[bool, float]:
    return attempt.runnable, attempt.score or 0.0


def _attach(outcome: RefineResult, error: BaseException) -> None:
    """Put the run so far on an error, so that the candidates that were paid for are not lost."""
    with contextlib.suppress(AttributeError):
        error.refine_result = outcome  # type: ignore[attr-defined]
