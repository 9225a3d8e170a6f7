"""What a stage knows of a change that it proposes. What follows from that is the gate's to say."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from refraction.model.edits import Change


class Signal(Enum):
    """One piece of evidence about a fix, in words."""

    __hash__ = object.__hash__  # Enum's own is a Python call, and a repair looks signals up hundreds of times

    # Reading
    OTHER_NOTATION = "it is another way to write the same call"
    SYNTAX_SLIP = "a bracket, comma or quote is wrong, and only one mend fits"
    PLAIN_IN_CONTEXT = "the text around it, or the tool's signature, shows how to read it"
    TWO_READINGS = "it can be read in another way"
    MAY_NOT_BE_MEANT = "the call may be only quoted, offered or imagined"
    ORDER_BY_TYPE = "the values have no names, and fit the parameters in one order only"
    COUNTED_OTHERWISE = "the plan's references all fit if its steps are counted from another number"
    MAY_BE_TEXT = "a mark within a text fits an earlier step, and the plan has no other like it"
    # Names of tools, parameters, keys and labels
    ALIAS = "the policy declares this alias"
    SAME_LETTERS = "the name is the same but for case, separators or a known prefix"
    SAME_WORDS = "the name has the same words, but for a plural, a filler or their order"
    ONE_SLIP = "one letter differs, and leaves no other word"
    WORD_IN_CONTEXT = "the tool's own name, or the value's format, accounts for the other words"
    DOUBTFUL_SLIP = "one letter differs, but may make another word"
    SIMILAR_WORD = "a word is only similar"
    WORD_EXTRA = "the name has a word that nothing accounts for"
    WORD_LACKING = "the name lacks a word"
    # Tools
    VERB_SYNONYM = "the verb is a synonym"
    LOOK_UP_FILLER = "one name ends in a word such as `details`"
    NAMESPACE_LEFT_OFF = "the tool's namespace is left off"
    FOREIGN_PREFIX = "the prefix may name another server"
    NAMES_A_PART = "it may be another tool's name"
    NAMES_ANOTHER_THING = "it may be about something else"
    OTHER_ACTION = "the name says to do something else"
    CALL_MISFITS = "an argument, or a key that is read, does not fit the tool"
    # Arguments
    PLACEHOLDER = "its name is a mere placeholder, and it fits a parameter that has no value"
    KEY_NAMES_PARAMETER = "the key that is read has the parameter's name"
    VALUE_BELONGS = "the parameter lists this value, or is given it in another call"
    DESCRIBED_ALIKE = "the parameter's description has its words"
    ONLY_ONE_LEFT = "it fits a required parameter that has no value, but its name does not"
    LOSSLESS = "the value is the same in another type or spelling"
    CUSTOMARY = "the value is a usual way to write the one that the schema wants"
    OTHER_VALUE = "the value may change its meaning"
    EXCHANGED = "two named values each fit only the other's parameter"
    NO_VALUE = "the argument carries no value"
    MAY_BE_FILTER = "without the blank argument, the call may apply to everything"
    SAYS_NOTHING = "the argument repeats another, or is the text `null` where that is refused"
    POLICY_DROPS = "the policy lets unknown arguments go"
    VALUE_LOST = "the argument's value is lost"
    ASKED = "nothing gives this value, so it is asked for"
    # References
    AS_WRITTEN = "it reads the same as before"
    OTHER_NESTING = "the key is the same but for an envelope, an index or a dot"
    PARENT_SKIPPED = "the key lies deeper"
    STRANGE_PARENT = "the written path may be about something else"
    OTHER_TYPE = "a list or an object stands where the other side has none"
    ONLY_OUTPUT = "it is the only output that fits"
    PART_OF_ONLY_KEY = "the result has one key, and the written one is a part of its name"
    IN_ITS_SLOT = "the step stands where the label's number belongs"
    LABEL_REUSED = "two steps have this label"
    HAS_THE_KEYS = "it has the keys that are read"
    NOTHING_TO_MATCH = "no key shows that it is the one"
    NAMED_OTHERWISE = "its own label, or a failed look-up, sets it apart"
    STEP_LEFT_OUT = "the numbering shows that another step was meant"
    FEEDS_IT_ELSEWHERE = "the model itself feeds this parameter from it in another call"
    UNREAD = "nothing else reads it"
    DESCRIBES_OUTPUT = "the value only names a step, or describes what it gives"
    PLAN_LINKS = "the plan links the two steps, and nothing else passes between them"
    OFF_BY_ONE = "the reference is off by one, and the types leave one source"
    MAY_BE_MEANT_SO = "the value may be meant as it is written"
    # Missing arguments
    MAPPED = "a mapping declares it"
    ENTRY_NAMED = "the memory entry has the parameter's very name"
    SOLE_IDENTIFIER = "it is the one source of this identifier"
    ONLY_CHOICE = "the schema allows one value"
    OUTPUT_NAMED = "it has the parameter's name"
    NAMED_BUT_FOR_ROLE = "it has the parameter's name, less a role"
    OTHER_END = "the opposite parameter takes this key from a call like it"
    PRECEDENT = "another call takes this parameter from it"
    VAGUE_NAME = "it has the parameter's name, but that is a common one"
    SHARES_A_WORD = "its name is a part of the parameter's, or holds it"
    COPIED = "a linked call is given this value"
    LINKED = "the call reads it already, or is named like it, or nothing else reads it"
    SAME_SUBJECT = "its other values agree with the call's"
    NESTED = "it is a key within a key"
    IN_A_LIST = "it is a key of one item among several"
    UNLINKED = "nothing ties its source to this call"
    OTHER_SUBJECT = "its source is about something else"
    # Plans
    REQUIRED_ORDER = "a reference or an ordering rule requires this order"
    PASSES_EFFECTS = "it passes a call that it may affect"
    NEW_CALL = "the model did not write this call"
    UNRELATED_PRODUCER = "the inserted tool's name has nothing of its reader's"
    POOR_PRODUCER = "the inserted tool may write, needs much, or is given nothing to seek"
    GOAL_GIVES = "a goal gives the value that its tool's only call lacks"
    GOAL_OVERRULES = "a goal gives another value than the model did"
    SAME_RESULT = "an earlier call that only reads gives the same result"
    NEEDLESS = "the call only reads, and is a failed try, is in the memory or serves no goal"
    MAY_STAND_IN = "another call or memory entry may give the same result"
    OTHER_SOURCE = "a reference then reads what replaces a dropped call"
    MAY_ACT_TWICE = "the mended call looks like another"
    # The repair as a whole
    CLOSE_RIVAL = "another reading is nearly as good"
    ROLES_CLASH = "it goes against the roles of the call's other arguments"
    MERGES_TWO = "it would then read the same as another reference, which is written otherwise"
    SECOND_TRY = "it is the next best after a refusal"
    SEARCH_CUT_SHORT = "the search was cut short"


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
