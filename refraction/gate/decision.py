"""The one decision: whether a fix runs, is confirmed first, or is not offered at all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from refraction.catalog import Tool
from refraction.gate.harm import Harm, harm
from refraction.gate.signals import SIGNALS, Signal, Signals, grade, is_certain, is_doubtful, only_rank
from refraction.model.edits import Change, Edit, Grade, StepNumber, describe_edit, weakest
from refraction.model.policy import Policy
from refraction.model.questions import Question


class Fix(NamedTuple):
    """Edits that stand or fall together. One edit may be part of several fixes, and must pass with each."""

    edits: Sequence[Change]
    signals: Signals
    question: str
    """The id by which it is confirmed or refused."""
    rival: int | None = None
    """How much dearer the whole repair is with the best option that means something else."""
    affects: Sequence[StepNumber] | None = None
    """The steps whose calls then do something else. By default, those that it edits."""
    holds: Sequence[StepNumber | None] | None = None
    """The steps that each get a confirm, if it needs one. By default, those that it edits. None is every step."""
    prompt: str = ""
    """The confirm's own words, where the edit would not explain it."""


class Grading(Enum):
    RUN = auto()
    CONFIRM = auto()
    WITHHOLD = auto()


def gate(fix: Fix, effects: Harm, policy: Policy) -> Grading:
    """Decide whether a fix runs, is confirmed or is withheld. `effects` are those of the worst tool that it affects."""
    if not may_offer(fix.signals, effects):
        return Grading.WITHHOLD
    sureness = grade_of(fix, policy)
    doubted = sureness == "unsure" or (sureness == "likely" and policy.defensive)
    return Grading.CONFIRM if doubted or effects > most_harm(fix) else Grading.RUN


def may_offer(signals: Signals, effects: Harm) -> bool:
    """Whether a fix may be suggested at all. A model obeys a suggestion, so a doubtful and harmful one is not made."""
    if not is_doubtful(signals):
        return True
    for signal in signals:
        _, own, up_to = SIGNALS[signal]
        if own == "poor" or (own == "unsure" and effects > up_to):
            return False
    return True


def grade_of(fix: Fix, policy: Policy) -> Grade:
    """Return a fix's grade. With no evidence for it, it is unsure, however little speaks against it."""
    if has_close_rival(fix, policy):
        return grade((*fix.signals, Signal.CLOSE_RIVAL))
    return "unsure" if only_rank(fix.signals) else grade(fix.signals)


def has_close_rival(fix: Fix, policy: Policy) -> bool:
    return fix.rival is not None and fix.rival < policy.costs.margin and grade(fix.signals) == "likely"


def most_harm(fix: Fix) -> Harm:
    """Return the most harm that a tool may do for this fix to run unconfirmed. A destructive one needs a `safe` fix."""
    ceiling = Harm.DESTROYS if is_certain(fix.signals) else Harm.RISKY
    for signal in fix.signals:
        if (up_to := SIGNALS[signal].up_to) < ceiling:
            ceiling = up_to
    return ceiling


_CAUTIONS = {
    Harm.WRITES: "may change something",
    Harm.RISKY: "may destroy or overwrite something, or move money",
    Harm.DESTROYS: "is destructive",
}


@dataclass(slots=True)
class Clearance:
    """What the gate makes of a list of fixes."""

    edits: list[Edit]
    confirms: list[Question]
    waiting: set[int | None]
    """The steps with an edit that is not confirmed yet."""
    barred: list[Change]
    """The changes that were refused or withheld, or that no fix speaks for. Their calls must not run."""


def clear(
    changes: Sequence[Change],
    fixes: Sequence[Fix],
    tools: Mapping[int, Tool | None],
    policy: Policy,
    answers: Mapping[str, bool],
) -> Clearance:
    """Put fixes through the gate, and grade each change. `tools` are by step number, and `answers` by question id."""
    cleared = Clearance([], [], set(), [])
    grades: dict[Change, Grade] = {}
    remarks: dict[Change, list[str]] = {}
    open_fixes: list[Fix] = []
    barred: set[Change] = set()
    for fix in fixes:
        worst, name = _most_harmful(fix, tools, policy)
        verdict, sureness = gate(fix, worst, policy), grade_of(fix, policy)
        remark = ""
        if sureness == "likely" and worst > most_harm(fix):
            remark = f"{name} {_CAUTIONS[worst]}"
        elif sureness != "safe" and has_close_rival(fix, policy):
            remark = Signal.CLOSE_RIVAL.words
        for change in fix.edits:
            grades[change] = weakest(sureness, grades[change]) if change in grades else sureness
            if remark:
                remarks.setdefault(change, []).append(remark)
        if verdict is Grading.RUN:
            continue
        if verdict is Grading.WITHHOLD or answers.get(fix.question) is False:
            barred.update(fix.edits)
        elif fix.question not in answers:
            open_fixes.append(fix)
            cleared.waiting.update(change.step for change in fix.edits)
    for change in changes:
        reason = change.reason
        if change in remarks:
            reason = "; ".join(dict.fromkeys(filter(None, (reason, *remarks[change]))))
        cleared.edits.append(change.as_edit(grades.get(change, "unsure"), reason))
        if change in barred or change not in grades:
            cleared.barred.append(change)
    if open_fixes:
        places = {change: place for place, change in enumerate(changes)}
        confirms: dict[str, Question] = {}
        for fix in open_fixes:
            for confirm in _confirms(fix, cleared.edits, places):
                confirms.setdefault(confirm.id, confirm)  # the fixes of one decision share their question
        cleared.confirms = sorted(confirms.values(), key=attrgetter("edit"))
    return cleared


def _most_harmful(fix: Fix, tools: Mapping[int, Tool | None], policy: Policy) -> tuple[Harm, str]:
    """Return the harm and the name of the worst tool whose call the fix changes."""
    worst = Harm.NONE, ""
    for step in [change.step for change in fix.edits] if fix.affects is None else fix.affects:
        if (tool := tools.get(step)) and (own := (harm(tool, policy), tool.name)) > worst:
            worst = own
    return worst


def _confirms(fix: Fix, edits: list[Edit], places: Mapping[Change, int]) -> Iterator[Question]:
    """Yield a confirm for each call that waits, about the fix's first edit of it. The ids are `ID`, then `ID_STEP`."""
    firsts: dict[StepNumber | None, Change] = {change.step: change for change in reversed(fix.edits)}
    steps = dict.fromkeys(change.step for change in fix.edits) if fix.holds is None else fix.holds
    for rank, step in enumerate(steps):
        edit = edits[place := places[firsts.get(step, fix.edits[0])]]
        yield Question(
            kind="confirm",
            id=f"{fix.question}_{step}" if rank else fix.question,
            message=fix.prompt or f"{describe_edit(edit)}? ({edit.reason})",
            step=step,
            path=edit.path,
            edit=place,
        )
