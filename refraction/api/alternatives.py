"""Finds the next best repairs, by refusing some choices of a better one. Each can thus be answered like any result."""

import dataclasses
import heapq
from collections.abc import Hashable, Iterator
from itertools import count

from refraction.api.pipeline import Verdict, input_issues, judge, revise
from refraction.api.request import Request
from refraction.checker import Flow
from refraction.differ.revision import Revision
from refraction.errors import OptionError
from refraction.model.goals import Goal
from refraction.model.questions import confirm_answers, confirm_id
from refraction.optimizer.choices import rival
from refraction.optimizer.task import UNREPAIRED
from refraction.planning.goals import unmet
from refraction.planning.needless import meanings

MOST = 100
_TRIES_EACH = 8
"""The budget is this many repairs for each alternative that is wanted, and for two more."""


def alternatives(request: Request, k: int) -> list[tuple[Request, Verdict]]:
    """Return up to `k` other repairs, cheapest first, each with the request that gives it."""
    if isinstance(k, bool) or not isinstance(k, int) or not 0 <= k <= MOST:
        raise OptionError(f"the number of alternatives must be a whole number from 0 to {MOST}, not {k!r}")
    issues = input_issues(request, request.flow())
    settled = confirm_answers(request.answers)
    turn = count()
    # Each entry is a set of refusals, under the least that its repair can cost.
    waiting: list[tuple[int, int, frozenset[str]]] = [(0, next(turn), frozenset())]
    queued = {frozenset[str]()}
    found: dict[Hashable, tuple[Request, Verdict]] = {}
    for _ in range(_TRIES_EACH * (k + 2)):
        verdicts = [verdict for _, verdict in found.values()]
        others = sorted(verdict.cost for verdict in verdicts[1:])
        if not (k and waiting) or (len(others) >= k and others[k - 1] <= waiting[0][0]):
            break
        refusals = heapq.heappop(waiting)[2]
        refusing = dataclasses.replace(request, answers=request.answers | dict.fromkeys(sorted(refusals), False))
        revision = revise(refusing, refusing.flow(), issues)
        verdict = judge(revision)
        if verdicts and _is_worse(verdict, verdicts[0], request):
            continue
        found.setdefault(_meaning(verdict, request), (refusing, verdict))
        for name, extra in _forks(revision):
            if name not in settled and (more := refusals | {name}) not in queued:
                queued.add(more)
                heapq.heappush(waiting, (verdict.cost + extra, next(turn), more))
    return sorted(list(found.values())[1:], key=lambda entry: entry[1].cost)[:k]


def _forks(revision: Revision) -> Iterator[tuple[str, int]]:
    """Yield the id that refuses each choice, with the least that refusing it adds to the cost."""
    if revision.solved:
        space, solution = revision.solved
        for decision, option in zip(space.task.decisions, solution.chosen, strict=True):
            other = rival(decision, option, solution) if option.move else None
            if other and other[1] < UNREPAIRED // 2:
                yield confirm_id(decision.name, option.meaning), other[1]
    yield from ((name, 0) for name in revision.refusable)


def _is_worse(verdict: Verdict, best: Verdict, request: Request) -> bool:
    """Whether a repair rejects a step, or misses a goal, that the best one does not."""
    if verdict.status != "rejected":
        return False
    return best.status != "rejected" or not _failures(verdict, request) <= _failures(best, request)


def _failures(verdict: Verdict, request: Request) -> set[int | Goal]:
    """Return the steps that a repair rejects, and the goals that it misses."""
    written = len(request.parsed.steps)
    rejected = (call.step for call in verdict.calls if call.status == "rejected" and call.step < written)
    return {*rejected, *unmet(Flow(verdict.calls, request))}


def _meaning(verdict: Verdict, request: Request) -> Hashable:
    """Return a key that is equal for two repairs that differ only in their labels and question ids."""
    asks = {question.id for question in verdict.questions if question.kind == "ask"}
    flow = Flow(verdict.calls, request, asks)
    calls = []
    for index, call in enumerate(verdict.calls):
        text = repr(sorted(meanings(flow, index, {}).items()))
        for name in asks if index in flow.waiting else ():
            text = text.replace(f"${name}$", "$$")
        calls.append((call.name, text))
    return tuple(calls)
