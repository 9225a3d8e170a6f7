"""Decides the status of each call and of a whole result. Every way in gets its statuses from `decide`."""

from collections.abc import Callable, Collection, Iterable, Sequence

from refraction.model.calls import RUNNABLE, STATUSES, Call, Status, as_call
from refraction.model.issues import APPROVAL_CODES, UNMET_GOAL, WAITING_CODES, Issue

_RANKS = {status: rank for rank, status in enumerate(STATUSES)}


def decide(
    calls: Sequence[Call],
    *,
    repaired: Iterable[int | None] = (),
    waiting: Iterable[int | None] = (),
    refused: Iterable[int | None] = (),
    issues: Iterable[Issue] = (),
    prerequisites: Callable[[], Sequence[Collection[int]]] | None = None,
    at_best: Status = "valid",
) -> tuple[Status, list[Call]]:
    """Return the status of the whole, and the calls with theirs. A status only ever gets worse.

    Calls are named by their `step`, and None names them all. A step that has no call, because it was dropped, still
    counts for the whole.

    Args:
        calls: The calls, with the statuses that they have so far.
        repaired: The steps that were edited.
        waiting: The steps that wait for an answer or a result.
        refused: The steps that may not run.
        issues: Each error among these holds or rejects its step, as `status_for` says.
        prerequisites: Gives, for each call, the places of the earlier calls that it needs. A call that needs a blocked
            one takes its status. It is called only if something is blocked.
        at_best: The status that the whole has so far.
    """
    found: dict[int | None, Status] = dict.fromkeys(repaired, "repaired")
    found |= dict.fromkeys(waiting, "needs_input")
    found |= dict.fromkeys(refused, "rejected")
    for issue in issues:
        if issue.code == UNMET_GOAL:  # it fails the sequence, but is no fault of any call in it
            at_best = "rejected"
        elif issue.severity == "error":
            found[issue.step] = _worse(found.get(issue.step, "valid"), status_for(issue))

    statuses = [_worse(call.status, found[call.step]) if call.step in found else call.status for call in calls]
    if None in found:
        statuses = [_worse(status, found[None]) for status in statuses]
    whole = max({at_best, *statuses, *found.values()}, key=_RANKS.__getitem__)
    if prerequisites and whole not in RUNNABLE and len(calls) > 1:
        for place, needed in enumerate(prerequisites()):
            for earlier in needed:
                if statuses[earlier] not in RUNNABLE:
                    statuses[place] = _worse(statuses[place], statuses[earlier])
    return whole, [
        call if call.status == status else as_call(call, status, call.step)
        for call, status in zip(calls, statuses, strict=True)
    ]


def status_for(error: Issue) -> Status:
    """Return what an error makes of its call: it is held if a result or a person can still let it run."""
    return "needs_input" if error.code in WAITING_CODES or error.code in APPROVAL_CODES else "rejected"


def _worse(one: Status, other: Status) -> Status:
    return one if _RANKS[one] >= _RANKS[other] else other
