"""What each signal is worth. All tuning happens here, and the manual's table is made from it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from refraction.gate.harm import Harm
from refraction.model.edits import Grade
from refraction.model.fixes import Signal


class Weight(NamedTuple):
    share: float = 0
    """How much it takes off the cost of the token that the fix breaks. Below zero, it adds."""
    grade: Grade | Literal["poor"] | None = None
    """A fix has the weakest grade of its signals. A `poor` one is not offered, and None only ranks."""
    up_to: Harm = Harm.DESTROYS
    """The most harmful tool on whose calls it may run unattended."""


SIGNALS: dict[Signal, Weight] = {
    Signal.OTHER_NOTATION: Weight(0.8, "safe"),
    Signal.SYNTAX_SLIP: Weight(0, "likely"),
    Signal.PLAIN_IN_CONTEXT: Weight(0.8, "likely"),
    Signal.TWO_READINGS: Weight(0, "unsure"),
    Signal.MAY_NOT_BE_MEANT: Weight(0, "unsure"),
    Signal.SAME_LETTERS: Weight(1, "safe"),
    Signal.SAME_WORDS: Weight(0.9, "likely"),
    Signal.WORD_UNACCOUNTED: Weight(0, "unsure"),
    Signal.GUESSED: Weight(0, None, Harm.OVERWRITES),
    Signal.LOSSLESS: Weight(0.9, "safe"),
    Signal.CUSTOMARY: Weight(0.6, "likely"),
    Signal.OTHER_VALUE: Weight(0, "unsure"),
    Signal.NO_VALUE: Weight(0.9, "safe"),
    Signal.NULL_AS_TEXT: Weight(0.9, "likely"),
    Signal.REPEATED: Weight(0.9, "likely"),
    Signal.POLICY_DROPS: Weight(0, "likely"),
    Signal.VALUE_LOST: Weight(0, "unsure"),
    Signal.ASKED: Weight(0, "safe"),
    Signal.SUPPLIED: Weight(0, "likely", Harm.WRITES),
    Signal.REQUIRED_ORDER: Weight(0, "safe"),
    Signal.PASSES_EFFECTS: Weight(0, "unsure"),
    Signal.NEW_CALL: Weight(0, "unsure"),
    Signal.FOR_NEW_CALL: Weight(0, "safe"),
    Signal.GOAL_GIVES: Weight(0.85, "likely", Harm.OVERWRITES),
    Signal.GOAL_OVERRULES: Weight(0, "unsure"),
    Signal.SAME_RESULT: Weight(0.9, "safe"),
    Signal.NEEDLESS: Weight(0.9, "likely"),
    Signal.MAY_STAND_IN: Weight(0.9, "unsure"),
    Signal.MAY_ACT_TWICE: Weight(0, "safe", Harm.NONE),
    Signal.CLOSE_RIVAL: Weight(0, "unsure"),
    Signal.ROLES_CLASH: Weight(0, "unsure"),
    Signal.MERGES_TWO: Weight(0, "unsure"),
    Signal.SECOND_TRY: Weight(0, "unsure"),
    Signal.SEARCH_CUT_SHORT: Weight(0, "unsure"),
    Signal.FITS_ANOTHER: Weight(0, "unsure"),
}


def share(*signals: Signal) -> float:
    return sum(SIGNALS[signal].share for signal in signals)


def grade(signals: Iterable[Signal]) -> Grade:
    grades = {SIGNALS[signal].grade for signal in signals}
    return "unsure" if "unsure" in grades or "poor" in grades else "likely" if "likely" in grades else "safe"


def is_certain(signals: Iterable[Signal]) -> bool:
    return grade(signals) == "safe"


def is_doubtful(signals: Iterable[Signal]) -> bool:
    return grade(signals) == "unsure"


def is_poor(signals: Iterable[Signal]) -> bool:
    return any(SIGNALS[signal].grade == "poor" for signal in signals)
