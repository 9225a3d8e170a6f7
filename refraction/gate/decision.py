"""The one decision: whether a fix runs, is confirmed first, or is not offered at all."""

from enum import Enum, auto

from refraction.gate.fixes import Fix
from refraction.gate.harm import Harm
from refraction.gate.signals import Signal, Signals
from refraction.gate.table import SIGNALS, grade, is_certain, is_doubtful, only_rank
from refraction.model.edits import Grade
from refraction.model.policy import Policy


class Grading(Enum):
    RUN = auto()
    CONFIRM = auto()
    WITHHOLD = auto()


def gate(fix: Fix, effects: Harm, policy: Policy) -> Grading:
    """`effects` are those of the most harmful tool whose call the fix changes."""
    if not may_offer(fix.signals, effects):
        return Grading.WITHHOLD
    sureness = grade_of(fix, policy)
    doubted = sureness == "unsure" or (sureness == "likely" and policy.defensive)
    return Grading.CONFIRM if doubted or effects > most_harm(fix) else Grading.RUN


def may_offer(signals: Signals, effects: Harm) -> bool:
    """A model obeys a suggestion, so one that would do harm if it were wrong is not made."""
    if not is_doubtful(signals):
        return True
    for signal in signals:
        _, own, up_to = SIGNALS[signal]
        if own == "poor" or (own == "unsure" and effects > up_to):
            return False
    return True


def grade_of(fix: Fix, policy: Policy) -> Grade:
    """With no evidence for it, a fix is unsure, however little speaks against it."""
    if has_close_rival(fix, policy):
        return grade((*fix.signals, Signal.CLOSE_RIVAL))
    return "unsure" if only_rank(fix.signals) else grade(fix.signals)


def has_close_rival(fix: Fix, policy: Policy) -> bool:
    return fix.rival is not None and fix.rival < policy.costs.margin and grade(fix.signals) == "likely"


def most_harm(fix: Fix) -> Harm:
    """A tool that is declared destructive runs unattended with `safe` fixes only."""
    ceiling = Harm.DESTROYS if is_certain(fix.signals) else Harm.RISKY
    for signal in fix.signals:
        if (up_to := SIGNALS[signal].up_to) < ceiling:
            ceiling = up_to
    return ceiling
