"""How much harm a wrong call of a tool can do."""

from enum import IntEnum

from refraction.catalog import Tool
from refraction.model.lexicon import HARMLESS_VERBS, MONEY, OVERWRITING_VERBS, RISKY_VERBS, verb_of
from refraction.model.names import stems
from refraction.model.policy import Effects, Policy


class Harm(IntEnum):
    """The first and the last are declared. Where nothing is, the tool's name is all that there is to go by."""

    NONE = 0
    READS = 1
    WRITES = 2
    OVERWRITES = 3
    RISKY = 4
    DESTROYS = 5


_DECLARED: dict[Effects, Harm] = {"read_only": Harm.NONE, "write": Harm.WRITES, "destructive": Harm.DESTROYS}


def effects(tool: Tool, policy: Policy) -> Effects | None:
    return policy.for_tool(tool.name).effects or tool.effects


def harm(tool: Tool, policy: Policy) -> Harm:
    if declared := effects(tool, policy):
        return _DECLARED[declared]
    if (verb := verb_of(tool.name)) in HARMLESS_VERBS:
        return Harm.READS
    if verb in RISKY_VERBS or not MONEY.isdisjoint(stems(tool.name)):
        return Harm.RISKY
    return Harm.OVERWRITES if verb in OVERWRITING_VERBS else Harm.WRITES


def seems_harmless(tool: Tool, policy: Policy) -> bool:
    return harm(tool, policy) <= Harm.READS


def seems_risky(tool: Tool, policy: Policy) -> bool:
    return harm(tool, policy) >= Harm.RISKY


def seems_to_change(tool: Tool, policy: Policy) -> bool:
    """Whether a later read may see what it did."""
    declared = effects(tool, policy)
    return declared != "read_only" if declared else verb_of(tool.name) not in (None, *HARMLESS_VERBS)
