"""What a stage knows of a change that it proposes. What follows from that is the gate's to say."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from refraction.model.edits import Change


class Signal(Enum):
    """One piece of evidence about a fix, in words."""

    # Reading
    OTHER_NOTATION = "it is another way to write the same call"
    SYNTAX_SLIP = "a bracket, comma or quote is wrong, and only one mend fits"
    PLAIN_IN_CONTEXT = "the text around it, or the tool's signature, shows how to read it"
    TWO_READINGS = "it can be read in another way"
    MAY_NOT_BE_MEANT = "the call may be only quoted, offered or imagined"
    # Names
    SAME_LETTERS = "the name is the same but for case and separators"
    SAME_WORDS = "the name has the same words, but for a plural, a filler or their order"
    WORD_UNACCOUNTED = "a word of one name is not accounted for in the other"
    GUESSED = "it fits, and no name speaks for it"
    # Values
    LOSSLESS = "the value is the same in another type or spelling"
    CUSTOMARY = "the value is a usual way to write the one that the schema wants"
    OTHER_VALUE = "the value may change its meaning"
    NO_VALUE = "the argument carries no value"
    NULL_AS_TEXT = "the argument is the text `null` or `None`, which its schema refuses"
    REPEATED = "the argument says the same as another"
    POLICY_DROPS = "the policy lets unknown arguments go"
    VALUE_LOST = "the argument's value is lost"
    ASKED = "nothing gives this value, so it is asked for"
    # Sources
    SUPPLIED = "an output or a memory entry is named for the parameter"
    # Plans
    REQUIRED_ORDER = "a reference or an ordering rule requires this order"
    PASSES_EFFECTS = "it passes a call that it may affect"
    NEW_CALL = "the model did not write this call"
    FOR_NEW_CALL = "it only lets an inserted call be read, or read"
    GOAL_GIVES = "a goal gives the value that its tool's only call lacks"
    GOAL_OVERRULES = "a goal gives another value than the model did"
    SAME_RESULT = "an earlier call that only reads gives the same result"
    NEEDLESS = "the call only reads, and is a failed try, is in the memory or serves no goal"
    MAY_STAND_IN = "another call or memory entry may give the same result"
    MAY_ACT_TWICE = "the mended call looks like another"
    # The repair as a whole
    CLOSE_RIVAL = "another reading is nearly as good"
    ROLES_CLASH = "it goes against the roles of the call's other arguments"
    MERGES_TWO = "it would then read the same as another reference, which is written otherwise"
    SECOND_TRY = "it is the next best after a refusal"
    SEARCH_CUT_SHORT = "the search was cut short"
    FITS_ANOTHER = "it fits another missing parameter as well"


Signals: TypeAlias = tuple[Signal, ...]


class Fix(NamedTuple):
    """Edits that stand or fall together. One edit may be part of several fixes, and must pass with each."""

    edits: Sequence[Change]
    signals: Signals
    question: str
    """The id by which it is confirmed or refused."""
    rival: int | None = None
    """How much dearer the whole repair is with the best option that means something else."""
    affects: Sequence[int] | None = None
    """The steps whose calls then do something else. By default, those that it edits."""
    holds: Sequence[int | None] | None = None
    """The steps that each get a confirm, if it needs one. By default, those that it edits. None is every step."""
    prompt: str = ""
    """The confirm's own words, where the edit would not explain it."""
