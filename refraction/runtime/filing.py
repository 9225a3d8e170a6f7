"""Whose a call is: under which keys a ledger files it, and how much of it."""

from dataclasses import dataclass, field

from refraction.history import PastCall
from refraction.history.kept import KeptCall, Scope, Stored
from refraction.model.expressions import compiled
from refraction.model.expressions.values import UnevaluableError
from refraction.model.rules import Rule
from refraction.model.values import Json
from refraction.rules.limits import counts, key_of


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
