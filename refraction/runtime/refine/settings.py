"""The settings of a `Refine`, checked once. A run holds on to those it began with."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, FiniteFloat, InstanceOf

from refraction.api.request import as_policy
from refraction.catalog import Catalog
from refraction.errors import OptionError
from refraction.model.base import Options
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.runtime.audit import AuditLog
from refraction.runtime.guard import Guard, ledger_tracking
from refraction.runtime.refine.advice import Detail
from refraction.runtime.refine.callbacks import name_of
from refraction.runtime.refine.strategies import Kind, Strategy, compose, default_strategy, rewrite_until_fixed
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
    """As the caller gave them. The methods say what holds once defaults and the guard are taken into account."""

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
        """What the guard's ledger has of the caller, unless another policy takes the place of the guard's."""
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
        """By default the first attempt is the model's best guess, and the last is the most free."""
        if self.temperatures:
            return self.temperatures[(number - 1) % len(self.temperatures)]
        return round((number - 1) / max(1, self.budget() - 1), 4)
