"""Which calls a policy reads later, and so how much of each is kept, and for how long."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from refraction.history import PastCall
from refraction.history.calls import Returned
from refraction.history.kept import KeptCall
from refraction.model.names import ToolNames
from refraction.model.policy import Policy
from refraction.model.rules import Rule
from refraction.rules.limits import counts
from refraction.rules.review import extras_of

_RECENT_RECORDS = 1000
"""So many look-ups and changes are kept. A record that is older must be looked up again."""


class Retention:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.limits = [rule for rule in policy.rules if rule.reads_calls]
        """The rules over `calls`."""
        self._shows_all = any("calls" in extras_of(check) for check in policy.checks)
        self._reads_results = self._shows_all or any(rule.reads_results for rule in self.limits)
        self._firsts = {first for first, _ in policy.ordering}
        self._records = [*policy.records.values()]
        self._of_records = ToolNames(tool for record in self._records for tool in record.tools)
        lenient = (policy.records[name] for rule in policy.rules if rule.if_unknown == "pass" for name in rule.given)
        self._of_lenient = ToolNames(tool for record in lenient for tool in record.tools)
        """To forget one of these would let a rule pass."""
        self.has_timed_records = any(isinstance(record.max_age, timedelta) for record in self._records)
        self.traces = policy.untrusted == "ask" or any("origins" in rule.reads for rule in policy.rules)
        """Whether values are traced to results. A conversation then keeps those of all tools, in memory only."""
        self.is_idle = not (self.limits or self._records or self._firsts or self._shows_all)

    def limits_counting(self, tool: str) -> list[Rule]:
        return [rule for rule in self.limits if counts(rule, tool)]

    def reserves(self, tool: str) -> bool:
        """Whether a call to it matters while it still runs."""
        is_change = any(record.is_changed_by(tool) for record in self._records)
        return self._shows_all or is_change or bool(self.limits_counting(tool))

    def reads(self, tool: str) -> bool:
        return tool in self._firsts or tool in self._of_records or self.reserves(tool)

    def kept_result(self, call: PastCall, result: Returned, *, is_traced: bool = False) -> Returned:
        """A copy with its outcome fixed, and with its value only if something reads that."""
        outcome = PastCall(call.tool, call.args, None, result, self.policy).outcome
        return result.kept(outcome, with_value=is_traced or self._reads_results or call.tool in self._of_records)

    def lasting(self, calls: Sequence[KeptCall], *, is_only_copy: bool) -> list[KeptCall]:
        """Those without which a rule might pass. Nothing evicts them. A ledger has all others that limits read."""
        is_lasting = {tool: self._lasts(tool, is_only_copy) for tool in {call.tool for call in calls}}
        tools = self._with_their_records((tool for tool, lasts in is_lasting.items() if lasts), calls)
        return [call for call in calls if call.tool in tools]

    def still_read(self, calls: Sequence[KeptCall], *, is_only_copy: bool) -> list[KeptCall]:
        """Without those that can no longer matter, and the oldest of the records' calls."""
        firsts = {call.tool: call for call in calls if call.tool in self._firsts and call.succeeded}
        # An old look-up must not outlive the change that came after it.
        whole = self._with_their_records((tool for tool in firsts if tool in self._of_records), calls)
        of_records = [call for call in calls if call.tool in self._of_records]
        running = [call for call in calls if call.is_open]
        lasting = self.lasting(calls, is_only_copy=is_only_copy)
        kept = {*map(id, (*lasting, *firsts.values(), *of_records[-_RECENT_RECORDS:], *running))}
        return [call for call in calls if id(call) in kept or call.tool in whole]

    def _lasts(self, tool: str, is_only_copy: bool) -> bool:
        is_counted = is_only_copy and any(rule.per is None for rule in self.limits_counting(tool))
        return is_counted or self._shows_all or tool in self._of_lenient

    def _with_their_records(self, tools: Iterable[str], calls: Sequence[KeptCall]) -> set[str]:
        """These tools, and those of the calls that tell of the same records."""
        found, names = set(tools), {call.tool for call in calls}
        groups = [{name for name in names if name in record.tools} for record in self._records]
        while more := [group for group in groups if group & found and not group <= found]:
            found = found.union(*more)
        return found
