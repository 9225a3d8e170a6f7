"""How much harm a tool can do."""

from refraction.catalog import Tool
from refraction.model.names import stems
from refraction.model.policy import Effects, Policy
from refraction.optimizer.evidence.lexicon import HARMLESS_VERBS, MONEY, OVERWRITING_VERBS, RISKY_VERBS, verb_of


def effects(tool: Tool, policy: Policy) -> Effects | None:
    return policy.for_tool(tool.name).effects or tool.effects


def seems_harmless(tool: Tool, policy: Policy) -> bool:
    declared = effects(tool, policy)
    return declared == "read_only" or (declared is None and verb_of(tool.name) in HARMLESS_VERBS)


def seems_risky(tool: Tool, policy: Policy) -> bool:
    if declared := effects(tool, policy):
        return declared == "destructive"
    verb = verb_of(tool.name)
    return verb in RISKY_VERBS or (verb not in HARMLESS_VERBS and not MONEY.isdisjoint(stems(tool.name)))


def seems_to_change(tool: Tool, policy: Policy) -> bool:
    """Whether a later read may see what it did."""
    declared = effects(tool, policy)
    return declared != "read_only" if declared else verb_of(tool.name) not in (None, *HARMLESS_VERBS)


def seems_to_overwrite(tool: Tool, policy: Policy) -> bool:
    return effects(tool, policy) is None and verb_of(tool.name) in OVERWRITING_VERBS
