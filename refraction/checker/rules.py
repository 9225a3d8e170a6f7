"""Runs every rule over a sequence."""

from refraction.checker import call_rules, reference_rules
from refraction.checker.flow import Flow
from refraction.checker.plan_rules import unwired_values
from refraction.checker.suspect_values import suspect_values
from refraction.model.issues import Issue

_ERROR_RULES = (
    call_rules.tool_names,
    call_rules.arguments,
    call_rules.swallowed_arguments,
    suspect_values,
    reference_rules.references,
    reference_rules.miswritten_references,
)
_ALL_RULES = (
    *_ERROR_RULES,
    reference_rules.mistyped_references,
    reference_rules.reused_labels,
)


def find_issues(flow: Flow, *, warnings: bool = True) -> list[Issue]:
    """The issues in the order of their steps. Without `warnings`, the rules that only warn are skipped."""
    issues: list[Issue] = []
    for rule in _ALL_RULES if warnings else _ERROR_RULES:
        issues += rule(flow)
    if flow.may_describe or flow.context.links is not None:
        issues += unwired_values(flow)
    return sorted(issues, key=lambda issue: issue.step or 0) if issues[1:] else issues
