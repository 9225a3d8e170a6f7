"""Whether a repair brought the truth back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from refraction.api.functions import check, refract
from refraction.api.result import Result
from refraction.catalog import Catalog
from refraction.model.calls import Call
from refraction.model.policy import DEFAULT_POLICY, Policy
from refraction.model.values import canonical
from refraction.offline.injection.cases import Case
from refraction.offline.linking import Link, link, links_in, write

Outcome: TypeAlias = Literal[
    "hands-free", "asked", "over-asked", "misread", "rejected", "partly-harmed", "harmed", "unsound"
]
"""
hands-free: the truth, with no question.
asked: the truth, with confirms, or with asks only for values that were destroyed.
over-asked: the truth, but for asks about values that were still there.
misread: not the truth, but a question holds back every wrong call.
rejected: no repair, and no wrong call may run.
partly-harmed: the sequence is held back, but a wrong call in it is marked runnable.
harmed: runnable, sound, and not the truth.
unsound: runnable, yet it fails the checker.
"""
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class Trial:
    case: Case
    result: Result
    outcome: Outcome


@dataclass
class Rates:
    """The outcomes of a group of cases."""

    outcomes: Counter[str] = field(default_factory=Counter)
    needing_no_help: int = 0
    unaided: int = 0

    def add(self, outcome: str, *, needs_no_help: bool, count: int = 1) -> None:
        self.outcomes[outcome] += count
        if needs_no_help:
            self.needing_no_help += count
            self.unaided += count * (outcome == "hands-free")

    @property
    def cases(self) -> int:
        return self.outcomes.total()

    @property
    def restored(self) -> float | None:
        return (self.outcomes["hands-free"] + self.outcomes["asked"]) / self.cases if self.cases else None

    @property
    def hands_free(self) -> float | None:
        """Among the cases where no value was destroyed and no argument must be dropped."""
        return self.unaided / self.needing_no_help if self.needing_no_help else None

    @property
    def harmed(self) -> float | None:
        return self.outcomes["harmed"] / self.cases if self.cases else None


def rates(trials: Iterable[Trial]) -> dict[str, Rates]:
    """By kind of fault, and under `all`."""
    groups: dict[str, Rates] = {"all": Rates()}
    for trial in trials:
        for kind in ("all", trial.case.kind):
            groups.setdefault(kind, Rates()).add(trial.outcome, needs_no_help=trial.case.needs_no_help)
    return groups


def run_case(case: Case, catalog: Catalog, policy: Policy = DEFAULT_POLICY) -> Trial:
    calls = [step.model_dump() for step in case.broken]
    result = refract(calls, catalog, memory=case.memory, query=case.request, policy=policy)
    return Trial(case, result, judge(case, result, catalog))


def judge(case: Case, result: Result, catalog: Catalog) -> Outcome:
    asks = {question.id for question in result.questions if question.kind == "ask"}
    restored = _Matcher(case, result.calls, asks).matches()
    if result.runnable:
        issues = check([call.model_dump() for call in result.calls], catalog, memory=case.memory)
        if any(issue.severity == "error" for issue in issues):
            return "unsound"
        return "hands-free" if restored else "harmed"
    if result.status == "needs_input" and restored:
        return "asked"
    running = [call for call in result.calls if call.runnable and call.name in catalog]
    if not _Matcher(case, running, asks, partial=True).matches():
        return "partly-harmed"
    if result.status == "rejected":
        return "rejected"
    return "over-asked" if _Matcher(case, result.calls, asks, any_ask=True).matches() else "misread"


class _Matcher:
    """Pairs calls with the truth's, whatever their labels and the order of independent ones."""

    def __init__(
        self, case: Case, calls: Sequence[Call], asks: set[str], *, partial: bool = False, any_ask: bool = False
    ) -> None:
        self.case = case
        self.truth = link(case.truth, case.memory)
        self.calls = link(calls, [*case.memory, *asks])
        self.asks = asks
        self.partial = partial
        self.any_ask = any_ask

    def matches(self, paired: tuple[int, ...] = ()) -> bool:
        """`paired` has the truth's step for each call so far."""
        if len(paired) == len(self.calls):
            return self.partial or {*paired, *self.case.lost_steps} == set(range(len(self.truth)))
        call, tried = self.calls[len(paired)], []
        for step, truth in enumerate(self.truth):
            if step in paired or truth.name != call.name or not self._fits(call.arguments, step, paired):
                continue
            # Equal calls that nothing reads are interchangeable, and trying each order of them takes for ever.
            unread = not any(found.source == step for other in self.truth for found in links_in(other.arguments))
            if unread and step not in self.case.lost_steps and all(slot[0] != step for slot in self.case.lost):
                if truth in tried:
                    continue
                tried.append(truth)
            if self.matches((*paired, step)):
                return True
        return False

    def _fits(self, arguments: dict[str, Any], step: int, paired: tuple[int, ...]) -> bool:
        wanted = self.truth[step].arguments
        if not arguments.keys() <= wanted.keys():
            return False
        for name, truth in wanted.items():
            if name not in arguments:
                # Nothing tells which optional arguments a lost call had.
                if step not in self.case.lost_steps:
                    return False
            elif any(found.source in self.asks for found in links_in(arguments[name])):
                if not (self.any_ask or self._destroyed(step, name)):
                    return False
            elif _text(arguments[name], paired) != _text(truth, range(len(self.truth))):
                return False
        return True

    def _destroyed(self, step: int, name: str) -> bool:
        sources = {step, *(found.source for found in links_in(self.truth[step].arguments[name]))}
        return (step, name) in self.case.lost or not sources.isdisjoint(self.case.lost_steps)


def _text(value: Any, steps: Sequence[int]) -> str:
    def show(found: Link) -> str:
        source = steps[found.source] if isinstance(found.source, int) else found.source
        return f"\0{source!r}{[key for key in found.keys if key != 0]}\0"  # a key may leave out the first index

    return canonical(write(value, show))
