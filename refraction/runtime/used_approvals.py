"""Which approvals are used up. A guard keeps that in its ledger if it has one, and else in memory."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from refraction.rules.approvals import Ticket
from refraction.runtime.conversations import put

if TYPE_CHECKING:
    from refraction.history.ledger import Ledger

_MAX_SUBJECTS = 100_000


class Use(NamedTuple):
    """By subject, the counts of used approvals before and after some calls were let through."""

    before: Mapping[str, int]
    after: Mapping[str, int]


class UsedApprovals:
    """Its methods raise `LedgerError`. Without a ledger it knows the latest 100,000 calls that were approved."""

    def __init__(self, ledger: "Ledger | None" = None) -> None:
        self._ledger = ledger
        self._counts: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def counts(self, subjects: Collection[str]) -> dict[str, int]:
        if self._ledger:
            return self._ledger.approvals_used(subjects)
        with self._lock:
            return {subject: self._counts[subject] for subject in subjects if subject in self._counts}

    def use(self, tickets: Iterable[Ticket], known: Mapping[str, int]) -> Use | None:
        """Use these approvals up. None if another check has used one of them since the counts were `known`."""
        tickets = [*tickets]
        times = Counter(ticket.subject for ticket in tickets)
        after = {ticket.subject: ticket.used + times[ticket.subject] for ticket in tickets}
        use = Use({subject: known.get(subject, 0) for subject in after}, after)
        return use if self._change(*use) else None

    def give_back(self, use: Use) -> None:
        """For calls that did not go out after all."""
        self._change(use.after, use.before)

    def _change(self, before: Mapping[str, int], after: Mapping[str, int]) -> bool:
        if self._ledger:
            return self._ledger.use_approvals(before, after)
        with self._lock:
            if any(self._counts.get(subject, 0) != count for subject, count in before.items()):
                return False
            for subject, count in after.items():
                put(self._counts, subject, count, _MAX_SUBJECTS)
            return True
