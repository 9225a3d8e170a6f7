"""What each signal is worth."""

from refraction.model.edits import Grade
from refraction.model.fixes import Signal

SIGNALS: dict[Signal, Grade] = {
    Signal.OTHER_NOTATION: "safe",
    Signal.SYNTAX_SLIP: "likely",
    Signal.PLAIN_IN_CONTEXT: "likely",
    Signal.TWO_READINGS: "unsure",
    Signal.MAY_NOT_BE_MEANT: "unsure",
}
