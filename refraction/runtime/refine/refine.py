"""`Refine`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from refraction.api.request import PolicySource
from refraction.model.memory import Memory
from refraction.runtime.audit import AuditLog
from refraction.runtime.driver import ASYNC, SYNC, run_sync
from refraction.runtime.guard import Guard
from refraction.runtime.refine.advice import Detail, offer_feedback
from refraction.runtime.refine.records import RefineResult
from refraction.runtime.refine.run import Run
from refraction.runtime.refine.settings import EFFORTS, Effort, RefineSettings
from refraction.runtime.refine.strategies import Kind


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
