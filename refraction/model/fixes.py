"""What a stage knows of a change that it proposes. What follows from that is the gate's to say."""

from enum import Enum


class Signal(Enum):
    """One piece of evidence about a fix, in words."""

    OTHER_NOTATION = "it is another way to write the same call"
    SYNTAX_SLIP = "a bracket, comma or quote is wrong, and only one mend fits"
    PLAIN_IN_CONTEXT = "the text around it, or the tool's signature, shows how to read it"
    TWO_READINGS = "it can be read in another way"
    MAY_NOT_BE_MEANT = "the call may be only quoted, offered or imagined"
