"""One run of the loop."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar

from refraction.api.request import make_request
from refraction.api.result import Result, run
from refraction.errors import OptionError
from refraction.history import History
from refraction.history.failures import NOT_RUN
from refraction.messages.events import Prompt
from refraction.model.references import bare
from refraction.model.values import Path
from refraction.parser import parse
from refraction.runtime.asking import await_checks
from refraction.runtime.decision import withdraw_off_loop
from refraction.runtime.driver import Driver
from refraction.runtime.enforcement import unedited
from refraction.runtime.refine.advice import advise, critique, faults_in_brief
from refraction.runtime.refine.callbacks import MisuseError, invoke, is_final, private, wanted
from refraction.runtime.refine.growth import merge_calls, merge_values
from refraction.runtime.refine.placeholders import asked_in, unfilled_placeholders
from refraction.runtime.refine.records import Attempt, ExitReason, RefineResult, Turn, plain
from refraction.runtime.refine.reward import default_reward, has_calls, read_reward
from refraction.runtime.refine.settings import RefineSettings
from refraction.runtime.refine.strategies import Stage
from refraction.runtime.reporting import trace_fault

logger = logging.getLogger("refraction.refine")

T = TypeVar("T")

NO_DRAFT: Any = object()
_QUERY_NAMES = ("query", "prompt", "question")
_REMINDERS = 3
_ADD_ONLY = "Send only what should be added to it."


class Run:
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
        """Calls that may run must count. Others may have used up the limit since the candidate was judged."""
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

    async def _attempt(self, stage: Stage | None, draft: Any) -> Attempt:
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

    def _base(self, stage: Stage | None) -> Attempt | None:
        if stage is None or stage.builds_on is None:
            return None
        scored = (attempt for attempt in reversed(self.attempts) if attempt.error is None)
        return self.best if stage.builds_on == "best" else next(scored, None)

    async def _advice(self, stage: Stage, base: Attempt) -> str:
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

    async def _grown(self, stage: Stage, base: Attempt, reply: Any) -> Any:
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

    def _keep(self, attempt: Attempt, stage: Stage | None) -> None:
        """A sound candidate beats any other. Of equals the earlier stays, except that growth is kept."""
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
    """The error keeps its own type, and the candidates that were paid for are not lost."""
    with contextlib.suppress(AttributeError):
        error.refine_result = outcome  # type: ignore[attr-defined]
