"""What a set of signals adds up to. The manual's table is made from here."""

from collections.abc import Iterable

from refraction.gate.signals import Signal, Signals, Weight
from refraction.model.edits import Grade

SIGNALS: dict[Signal, Weight] = {signal: signal.weight for signal in Signal}


class _Columns:
    """The table by its columns, in which a look-up is quicker."""

    def __init__(self) -> None:
        def graded(*grades: str | None) -> frozenset[Signal]:
            return frozenset(signal for signal, weight in SIGNALS.items() if weight.grade in grades)

        self.shares = {signal: weight.share for signal, weight in SIGNALS.items()}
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
        if SIGNALS[signal].grade == deciding and signal.words not in reasons:
            reasons.append(signal.words)
    return "; ".join(reasons)
