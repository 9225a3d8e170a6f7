"""How much harm a tool can do."""

from refraction.catalog import Tool
from refraction.model.policy import Effects, Policy
from refraction.optimizer.evidence.lexicon import HARMLESS_VERBS, RISKY_VERBS, verb_of


def effects(tool: Tool, policy: Policy) -> Effects | None:
    return policy.for_tool(tool.name).effects or tool.effects


def seems_harmless(tool: Tool, policy: Policy) -> bool:
    declared = effects(tool, policy)
    return declared == "read_only" or (declared is None and verb_of(tool.name) in HARMLESS_VERBS)


def seems_risky(tool: Tool, policy: Policy) -> bool:
    declared = effects(tool, policy)
    return declared == "destructive" or (declared is None and verb_of(tool.name) in RISKY_VERBS)
