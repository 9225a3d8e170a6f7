"""The next best repairs. Each is the result of refusing some choices of a better one, so it can be answered."""

import dataclasses
import heapq
from collections.abc import Hashable, Iterator
from itertools import count

from refraction.api.pipeline import input_issues, revise
from refraction.api.request import Request
from refraction.api.verdicts import Verdict, judge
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
        outcomes = [outcome for _, outcome in found.values()]
        others = sorted(outcome.cost for outcome in outcomes[1:])
        if not (k and waiting) or (len(others) >= k and others[k - 1] <= waiting[0][0]):
            break
        refusals = heapq.heappop(waiting)[2]
        refusing = dataclasses.replace(request, answers=request.answers | dict.fromkeys(sorted(refusals), False))
        revision = revise(refusing, refusing.flow(), issues)
        outcome = judge(revision)
        if outcomes and _is_worse(outcome, outcomes[0], request):
            continue
        found.setdefault(_meaning(outcome, request), (refusing, outcome))
        for name, extra in _forks(revision):
            if name not in settled and (more := refusals | {name}) not in queued:
                queued.add(more)
                heapq.heappush(waiting, (outcome.cost + extra, next(turn), more))
    return sorted(list(found.values())[1:], key=lambda entry: entry[1].cost)[:k]


def _forks(revision: Revision) -> Iterator[tuple[str, int]]:
    """The id that refuses each choice, and the least that doing without it adds to the cost."""
    if revision.solved:
        space, solution = revision.solved
        for decision, option in zip(space.task.decisions, solution.chosen, strict=True):
            other = rival(decision, option, solution) if option.move else None
            if other and other[1] < UNREPAIRED // 2:
                yield confirm_id(decision.name, option.meaning), other[1]
    yield from ((name, 0) for name in revision.refusable)


def _is_worse(outcome: Verdict, best: Verdict, request: Request) -> bool:
    if outcome.status != "rejected":
        return False
    return best.status != "rejected" or not _failures(outcome, request) <= _failures(best, request)


def _failures(outcome: Verdict, request: Request) -> set[int | Goal]:
    """The steps that a repair rejects, and the goals that it misses."""
    written = len(request.parsed.steps)
    rejected = (call.step for call in outcome.calls if call.status == "rejected" and call.step < written)
    return {*rejected, *unmet(Flow(outcome.calls, request))}


def _meaning(outcome: Verdict, request: Request) -> Hashable:
    """Equal for two repairs that differ only in their labels and in the ids of their questions."""
    asks = {question.id for question in outcome.questions if question.kind == "ask"}
    flow = Flow(outcome.calls, request, asks)
    calls = []
    for index, call in enumerate(outcome.calls):
        text = repr(sorted(meanings(flow, index, {}).items()))
        for name in asks if index in flow.waiting else ():
            text = text.replace(f"${name}$", "$$")
        calls.append((call.name, text))
    return tuple(calls)
