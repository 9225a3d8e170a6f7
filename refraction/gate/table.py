"""What each signal is worth. All tuning happens here, and the manual's table is made from it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from refraction.gate.harm import Harm
from refraction.model.edits import Grade
from refraction.model.fixes import Signal, Signals


class Weight(NamedTuple):
    share: float = 0
    """How much it takes off the cost of the token that the fix breaks. Below zero, it adds."""
    grade: Grade | Literal["poor"] | None = None
    """A fix has the weakest grade of its signals. A `poor` one is not offered, and None only ranks."""
    up_to: Harm = Harm.DESTROYS
    """On a more harmful tool, what would run is confirmed, and what would be confirmed is not offered."""


SIGNALS: dict[Signal, Weight] = {
    Signal.OTHER_NOTATION: Weight(0.8, "safe"),
    Signal.SYNTAX_SLIP: Weight(grade="likely"),
    Signal.PLAIN_IN_CONTEXT: Weight(0.8, "likely"),
    Signal.TWO_READINGS: Weight(grade="unsure"),
    Signal.MAY_NOT_BE_MEANT: Weight(grade="unsure"),
    Signal.ORDER_BY_TYPE: Weight(grade="likely", up_to=Harm.WRITES),
    Signal.COUNTED_OTHERWISE: Weight(grade="likely", up_to=Harm.WRITES),
    Signal.MAY_BE_TEXT: Weight(grade="likely", up_to=Harm.READS),
    Signal.ALIAS: Weight(1, "safe"),
    Signal.SAME_LETTERS: Weight(1, "safe"),
    Signal.SAME_WORDS: Weight(0.9, "likely"),
    Signal.ONE_SLIP: Weight(0.9, "likely"),
    Signal.WORD_IN_CONTEXT: Weight(0.8, "likely"),
    Signal.DOUBTFUL_SLIP: Weight(0.85, "unsure"),
    Signal.SIMILAR_WORD: Weight(0.7, "unsure"),
    Signal.WORD_EXTRA: Weight(-0.6, "unsure"),
    Signal.WORD_LACKING: Weight(-0.4, "unsure"),
    Signal.VERB_SYNONYM: Weight(0.85, "likely"),
    Signal.LOOK_UP_FILLER: Weight(0.85, "likely", Harm.READS),
    Signal.NAMESPACE_LEFT_OFF: Weight(0.95, "likely"),
    Signal.FOREIGN_PREFIX: Weight(0.9, "unsure", Harm.WRITES),
    Signal.NAMES_A_PART: Weight(grade="unsure", up_to=Harm.WRITES),
    Signal.NAMES_ANOTHER_THING: Weight(grade="unsure", up_to=Harm.READS),
    Signal.OTHER_ACTION: Weight(grade="poor"),
    Signal.CALL_MISFITS: Weight(-0.3),
    Signal.PLACEHOLDER: Weight(0.25, "likely", Harm.WRITES),
    Signal.KEY_NAMES_PARAMETER: Weight(0.7, "likely"),
    Signal.VALUE_BELONGS: Weight(0.45),
    Signal.DESCRIBED_ALIKE: Weight(0.2, "unsure"),
    Signal.ONLY_ONE_LEFT: Weight(-0.3, "unsure", Harm.WRITES),
    Signal.LOSSLESS: Weight(0.9, "safe"),
    Signal.CUSTOMARY: Weight(0.6, "likely"),
    Signal.OTHER_VALUE: Weight(grade="unsure"),
    Signal.EXCHANGED: Weight(grade="unsure"),
    Signal.NO_VALUE: Weight(0.9, "safe"),
    Signal.MAY_BE_FILTER: Weight(grade="safe", up_to=Harm.WRITES),
    Signal.SAYS_NOTHING: Weight(0.9, "likely"),
    Signal.POLICY_DROPS: Weight(grade="likely"),
    Signal.VALUE_LOST: Weight(grade="unsure"),
    Signal.ASKED: Weight(grade="safe"),
    Signal.AS_WRITTEN: Weight(grade="safe"),
    Signal.OTHER_NESTING: Weight(-0.2, "likely"),
    Signal.PARENT_SKIPPED: Weight(-0.2, "likely"),
    Signal.STRANGE_PARENT: Weight(-0.2, "unsure"),
    Signal.OTHER_TYPE: Weight(-0.4, "unsure"),
    Signal.ONLY_OUTPUT: Weight(0.35, "unsure"),
    Signal.PART_OF_ONLY_KEY: Weight(grade="likely", up_to=Harm.WRITES),
    Signal.IN_ITS_SLOT: Weight(0.85, "likely"),
    Signal.LABEL_REUSED: Weight(0.8, "likely"),
    Signal.HAS_THE_KEYS: Weight(0.3, "likely", Harm.WRITES),
    Signal.NOTHING_TO_MATCH: Weight(-0.4, "unsure"),
    Signal.NAMED_OTHERWISE: Weight(grade="unsure"),
    Signal.STEP_LEFT_OUT: Weight(-1.1, "unsure"),
    Signal.FEEDS_IT_ELSEWHERE: Weight(0.6),
    Signal.UNREAD: Weight(0.25),
    Signal.DESCRIBES_OUTPUT: Weight(0.7, "likely", Harm.WRITES),
    Signal.PLAN_LINKS: Weight(0.2, "likely", Harm.WRITES),
    Signal.OFF_BY_ONE: Weight(0.5, "likely", Harm.WRITES),
    Signal.MAY_BE_MEANT_SO: Weight(grade="unsure"),
    Signal.MAPPED: Weight(0.95, "likely", Harm.WRITES),
    Signal.ENTRY_NAMED: Weight(0.9, "likely", Harm.WRITES),
    Signal.SOLE_IDENTIFIER: Weight(grade="likely", up_to=Harm.WRITES),
    Signal.ONLY_CHOICE: Weight(0.9, "likely", Harm.READS),
    Signal.OUTPUT_NAMED: Weight(0.75, "likely", Harm.READS),
    Signal.NAMED_BUT_FOR_ROLE: Weight(0.62, "likely", Harm.READS),
    Signal.OTHER_END: Weight(0.72, "likely", Harm.READS),
    Signal.PRECEDENT: Weight(0.55, "likely", Harm.READS),
    Signal.VAGUE_NAME: Weight(0.45, "unsure"),
    Signal.SHARES_A_WORD: Weight(0.3, "unsure"),
    Signal.COPIED: Weight(0.4, "unsure"),
    Signal.LINKED: Weight(0.08),
    Signal.SAME_SUBJECT: Weight(0.18),
    Signal.NESTED: Weight(-0.14),
    Signal.IN_A_LIST: Weight(-0.25, "unsure"),
    Signal.UNLINKED: Weight(-0.2, "unsure"),
    Signal.OTHER_SUBJECT: Weight(-0.5, "unsure"),
    Signal.REQUIRED_ORDER: Weight(grade="safe"),
    Signal.PASSES_EFFECTS: Weight(grade="unsure"),
    Signal.NEW_CALL: Weight(grade="unsure"),
    Signal.UNRELATED_PRODUCER: Weight(-0.2),
    Signal.POOR_PRODUCER: Weight(-0.05),
    Signal.GOAL_GIVES: Weight(0.85, "likely", Harm.WRITES),
    Signal.GOAL_OVERRULES: Weight(grade="unsure"),
    Signal.SAME_RESULT: Weight(0.9, "safe"),
    Signal.NEEDLESS: Weight(0.9, "likely"),
    Signal.MAY_STAND_IN: Weight(0.9, "unsure"),
    Signal.OTHER_SOURCE: Weight(grade="likely"),
    Signal.MAY_ACT_TWICE: Weight(grade="safe", up_to=Harm.NONE),
    Signal.CLOSE_RIVAL: Weight(grade="unsure"),
    Signal.ROLES_CLASH: Weight(grade="unsure"),
    Signal.MERGES_TWO: Weight(grade="unsure"),
    Signal.SECOND_TRY: Weight(grade="unsure"),
    Signal.SEARCH_CUT_SHORT: Weight(grade="unsure"),
}


class _Columns:
    """The table by its columns, in which a look-up is quicker."""

    def __init__(self) -> None:
        def graded(*grades: str | None) -> frozenset[Signal]:
            return frozenset(signal for signal, weight in SIGNALS.items() if weight.grade in grades)

        self.shares = {signal: weight.share for signal, weight in SIGNALS.items()}
        self.words = {signal: (weight.grade, signal.value) for signal, weight in SIGNALS.items()}
        self.doubtful = graded("unsure", "poor")
        self.uncertain = graded("likely", "unsure", "poor")
        self.ranking = graded(None)


_COLUMNS = _Columns()


def share(*signals: Signal) -> float:
    total: float = 0
    for signal in signals:
        total += _COLUMNS.shares[signal]
    return total


def grade(signals: Signals) -> Grade:
    if _COLUMNS.uncertain.isdisjoint(signals):
        return "safe"
    return "likely" if _COLUMNS.doubtful.isdisjoint(signals) else "unsure"


def is_certain(signals: Iterable[Signal]) -> bool:
    return _COLUMNS.uncertain.isdisjoint(signals)


def is_doubtful(signals: Iterable[Signal]) -> bool:
    return not _COLUMNS.doubtful.isdisjoint(signals)


def only_rank(signals: Iterable[Signal]) -> bool:
    """Whether none of them has a grade."""
    return _COLUMNS.ranking.issuperset(signals)


def reason_of(signals: Signals) -> str:
    """In words, the signals that set the grade."""
    deciding, reasons = grade(signals), []
    for signal in signals:
        own, words = _COLUMNS.words[signal]
        if own == deciding and words not in reasons:
            reasons.append(words)
    return "; ".join(reasons)
