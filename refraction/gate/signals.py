"""Every piece of evidence about a fix, in words, with what it is worth. All tuning happens here."""

from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from refraction.gate.harm import Harm
from refraction.model.edits import Grade


class Weight(NamedTuple):
    share: float = 0
    """How much it takes off the cost of the token that the fix breaks. Below zero, it adds."""
    grade: Grade | Literal["poor"] | None = None
    """A fix has the weakest grade of its signals. A `poor` one is not offered, and None only ranks."""
    up_to: Harm = Harm.DESTROYS
    """On a more harmful tool, what would run is confirmed, and what would be confirmed is not offered."""


class Signal(Enum):
    """One piece of evidence about a fix: its words for the user, and its weight."""

    __hash__ = object.__hash__  # Enum's own is a Python call, and a repair looks signals up hundreds of times

    def __init__(self, words: str, weight: Weight) -> None:
        self.words, self.weight = words, weight

    # Reading
    OTHER_NOTATION = "it is another way to write the same call", Weight(0.8, "safe")
    SYNTAX_SLIP = "a bracket, comma or quote is wrong, and only one mend fits", Weight(grade="likely")
    PLAIN_IN_CONTEXT = "the text around it, or the tool's signature, shows how to read it", Weight(0.8, "likely")
    TWO_READINGS = "it can be read in another way", Weight(grade="unsure")
    MAY_NOT_BE_MEANT = "the call may be only quoted, offered or imagined", Weight(grade="unsure")
    AFTER_PROSE = "the call's markup follows prose in a message", Weight(grade="likely", up_to=Harm.READS)
    AMID_PROSE = "the message's text goes on after the call, or fences it", Weight(grade="unsure")
    ORDER_BY_TYPE = (
        "the values have no names, and fit the parameters in one order only",
        Weight(grade="likely", up_to=Harm.WRITES),
    )
    COUNTED_OTHERWISE = (
        "the plan's references all fit if its steps are counted from another number",
        Weight(grade="likely", up_to=Harm.WRITES),
    )
    MAY_BE_TEXT = (
        "a mark within a text fits an earlier step, and the plan has no other like it",
        Weight(grade="likely", up_to=Harm.READS),
    )
    # Names of tools, parameters, keys and labels
    ALIAS = "the policy declares this alias", Weight(1, "safe")
    SAME_LETTERS = "the name is the same but for case, separators or a known prefix", Weight(1, "safe")
    SAME_WORDS = "the name has the same words, but for a plural, a filler or their order", Weight(0.9, "likely")
    ONE_SLIP = "one letter differs, and leaves no other word", Weight(0.9, "likely")
    WORD_IN_CONTEXT = "the tool's own name, or the value's format, accounts for the other words", Weight(0.8, "likely")
    DOUBTFUL_SLIP = "one letter differs, but may make another word", Weight(0.85, "unsure")
    SIMILAR_WORD = "a word is only similar", Weight(0.7, "unsure")
    WORD_EXTRA = "the name has a word that nothing accounts for", Weight(-0.6, "unsure")
    WORD_LACKING = "the name lacks a word", Weight(-0.4, "unsure")
    # Tools
    VERB_SYNONYM = "the verb is a synonym", Weight(0.85, "likely")
    LOOK_UP_FILLER = "one name ends in a word such as `details`", Weight(0.85, "likely", Harm.READS)
    NAMESPACE_LEFT_OFF = "the tool's namespace is left off", Weight(0.95, "likely")
    FOREIGN_PREFIX = "the prefix may name another server", Weight(0.9, "unsure", Harm.WRITES)
    NAMES_A_PART = "it may be another tool's name", Weight(grade="unsure", up_to=Harm.WRITES)
    NAMES_ANOTHER_THING = "it may be about something else", Weight(grade="unsure", up_to=Harm.READS)
    MAY_BE_UNLISTED = "turns that are stored elsewhere may have added a tool of this name", Weight(grade="unsure")
    OTHER_ACTION = "the name says to do something else, or shares only its verb", Weight(grade="poor")
    CALL_MISMATCH = "an argument, or a key that is read, does not fit the tool", Weight(-0.3)
    # Arguments
    PLACEHOLDER = (
        "its name is a mere placeholder, and it fits a parameter that has no value",
        Weight(0.25, "likely", Harm.WRITES),
    )
    KEY_NAMES_PARAMETER = "the key that is read has the parameter's name", Weight(0.7, "likely")
    VALUE_BELONGS = "the parameter lists this value, or is given it in another call", Weight(0.45)
    DESCRIBED_ALIKE = "the parameter's description has its words", Weight(0.2, "unsure")
    ONLY_ONE_LEFT = (
        "it fits a required parameter that has no value, but its name does not",
        Weight(-0.3, "unsure", Harm.WRITES),
    )
    LOSSLESS = "the value is the same in another type or spelling", Weight(0.9, "safe")
    CUSTOMARY = "the value is a usual way to write the one that the schema wants", Weight(0.6, "likely")
    OTHER_VALUE = "the value may change its meaning", Weight(grade="unsure")
    EXCHANGED = "two named values each fit only the other's parameter", Weight(grade="unsure")
    NO_VALUE = "the argument carries no value", Weight(0.9, "safe")
    MAY_BE_FILTER = (
        "without the blank argument, the call may apply to everything",
        Weight(grade="safe", up_to=Harm.WRITES),
    )
    SAYS_NOTHING = "the argument repeats another, or is the text `null` where that is refused", Weight(0.9, "likely")
    POLICY_DROPS = "the policy lets unknown arguments go", Weight(grade="likely")
    VALUE_LOST = "the argument's value is lost", Weight(grade="unsure")
    ASKED = "nothing gives this value, so it is asked for", Weight(grade="safe")
    # References
    AS_WRITTEN = "it reads the same as before", Weight(grade="safe")
    OTHER_NESTING = "the key is the same but for an envelope, an index or a dot", Weight(-0.2, "likely")
    PARENT_SKIPPED = "the key lies deeper", Weight(-0.2, "likely")
    STRANGE_PARENT = "the written path may be about something else", Weight(-0.2, "unsure")
    OTHER_TYPE = "a list or an object stands where the other side has none", Weight(-0.4, "unsure")
    ONLY_OUTPUT = "it is the only output that fits", Weight(0.35, "unsure")
    PART_OF_ONLY_KEY = (
        "the result has one key, and the written one is a part of its name",
        Weight(grade="likely", up_to=Harm.WRITES),
    )
    IN_ITS_SLOT = "the step stands where the label's number belongs", Weight(0.85, "likely")
    LABEL_REUSED = "two steps have this label", Weight(0.8, "likely")
    HAS_THE_KEYS = "it has the keys that are read", Weight(0.3, "likely", Harm.WRITES)
    NOTHING_TO_MATCH = "no key shows that it is the one", Weight(-0.4, "unsure")
    NAMED_OTHERWISE = "its own label, or a failed look-up, sets it apart", Weight(grade="unsure")
    STEP_LEFT_OUT = "the numbering shows that another step was meant", Weight(-1.1, "unsure")
    FEEDS_IT_ELSEWHERE = "the model itself feeds this parameter from it in another call", Weight(0.6)
    UNREAD = "nothing else reads it", Weight(0.25)
    DESCRIBES_OUTPUT = "the value only names a step, or describes what it gives", Weight(0.7, "likely", Harm.WRITES)
    PLAN_LINKS = (
        "the plan links the two steps, and nothing else passes between them",
        Weight(0.2, "likely", Harm.WRITES),
    )
    OFF_BY_ONE = "the reference is off by one, and the types leave one source", Weight(0.5, "likely", Harm.WRITES)
    NEAREST_FIT = "it is the nearest result that fits", Weight(grade="unsure")
    MAY_BE_MEANT_SO = "the value may be meant as it is written", Weight(grade="unsure")
    # Missing arguments
    MAPPED = "a mapping declares it", Weight(0.95, "likely", Harm.WRITES)
    ENTRY_NAMED = "the memory entry has the parameter's very name", Weight(0.9, "likely", Harm.WRITES)
    SOLE_IDENTIFIER = "it is the one source of this identifier", Weight(grade="likely", up_to=Harm.WRITES)
    ONLY_CHOICE = "the schema allows one value", Weight(0.9, "likely", Harm.READS)
    OUTPUT_NAMED = "it has the parameter's name", Weight(0.75, "likely", Harm.READS)
    NAMED_BUT_FOR_ROLE = "it has the parameter's name, less a role", Weight(0.62, "likely", Harm.READS)
    PRECEDENT = "another call takes this parameter from it", Weight(0.55, "likely", Harm.READS)
    VAGUE_NAME = "it has the parameter's name, but that is a common one", Weight(0.45, "unsure")
    SHARES_A_WORD = "its name is a part of the parameter's, or holds it", Weight(0.3, "unsure")
    COPIED = "a linked call is given this value", Weight(0.4, "unsure")
    LINKED = "the call reads it already, or is named like it, or nothing else reads it", Weight(0.08)
    NESTED = "it is a key within a key", Weight(-0.14)
    IN_A_LIST = "it is a key of one item among several", Weight(-0.25, "unsure")
    UNLINKED = "nothing ties its source to this call", Weight(-0.2, "unsure")
    OTHER_SUBJECT = "its source is about something else", Weight(-0.5, "unsure")
    # Plans
    REQUIRED_ORDER = "a reference or an ordering rule requires this order", Weight(grade="safe")
    PASSES_EFFECTS = "it passes a call that it may affect", Weight(grade="unsure")
    NEW_CALL = "the model did not write this call", Weight(grade="unsure")
    UNRELATED_PRODUCER = "the inserted tool's name has nothing of its reader's", Weight(-0.2)
    POOR_PRODUCER = "the inserted tool may write, needs much, or is given nothing to seek", Weight(-0.05)
    GOAL_GIVES = "a goal gives the value that its tool's only call lacks", Weight(0.85, "likely", Harm.WRITES)
    GOAL_OVERRULES = "a goal gives another value than the model did", Weight(grade="unsure")
    SAME_RESULT = "an earlier call that only reads gives the same result", Weight(0.9, "safe")
    NEEDLESS = "the call only reads, and is a failed try, is in the memory or serves no goal", Weight(0.9, "likely")
    MAY_STAND_IN = "another call or memory entry may give the same result", Weight(0.9, "unsure")
    OTHER_SOURCE = "a reference then reads what replaces a dropped call", Weight(grade="likely")
    MAY_ACT_TWICE = "the mended call looks like another", Weight(grade="safe", up_to=Harm.NONE)
    # The repair as a whole
    CLOSE_RIVAL = "another reading is nearly as good", Weight(grade="unsure")
    ROLES_CLASH = "it goes against what other arguments read", Weight(grade="unsure")
    MERGES_TWO = "it would then read the same as another reference, which is written otherwise", Weight(grade="unsure")
    SECOND_TRY = "it is the next best after a refusal", Weight(grade="unsure")
    SEARCH_CUT_SHORT = "the search was cut short", Weight(grade="unsure")


Signals: TypeAlias = tuple[Signal, ...]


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
    """Return how much of a token's cost the signals take off together."""
    total: float = 0
    for signal in signals:
        total += _COLUMNS.shares[signal]
    return total


def grade(signals: Signals) -> Grade:
    """Return the weakest grade among the signals."""
    if _COLUMNS.uncertain.isdisjoint(signals):
        return "safe"
    return "likely" if _COLUMNS.doubtful.isdisjoint(signals) else "unsure"


def is_certain(signals: Iterable[Signal]) -> bool:
    """Whether every signal that has a grade is `safe`."""
    return _COLUMNS.uncertain.isdisjoint(signals)


def is_doubtful(signals: Iterable[Signal]) -> bool:
    """Whether any signal is `unsure` or worse."""
    return not _COLUMNS.doubtful.isdisjoint(signals)


def only_rank(signals: Iterable[Signal]) -> bool:
    """Whether none of them has a grade."""
    return _COLUMNS.ranking.issuperset(signals)


@lru_cache(maxsize=1024)
def reason_of(signals: Signals) -> str:
    """Return the words of the signals that set the grade."""
    deciding, reasons = grade(signals), []
    for signal in signals:
        if SIGNALS[signal].grade == deciding and signal.words not in reasons:
            reasons.append(signal.words)
    return "; ".join(reasons)
