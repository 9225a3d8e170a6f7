"""Runs every rule over a sequence."""

from refraction.checker import call_rules, reference_rules
from refraction.checker.flow import Flow
from refraction.checker.markup import swallowed_arguments
from refraction.checker.suspect_values import suspect_values
from refraction.model.issues import Issue


def find_issues(flow: Flow, *, warnings: bool = True) -> list[Issue]:
    """The issues in the order of their steps. Without `warnings`, the rules that only warn are skipped."""
    issues = call_rules.arguments(flow)
    if None in flow.tools or flow.policy.tools or flow.policy.ordering:
        issues[:0] = call_rules.tool_names(flow)
    if flow.markup:
        issues += swallowed_arguments(flow)
    issues += suspect_values(flow)
    if flow.may_describe or flow.context.links is not None:
        from refraction.checker.stand_ins import unwired_values

        issues += unwired_values(flow)
    issues += reference_rules.references(flow, warnings=warnings)
    if flow.miswritten:
        issues += reference_rules.miswritten_references(flow)
    if warnings and len(set(flow.labels)) < len(flow.labels):
        issues += reference_rules.reused_labels(flow)
    return sorted(issues, key=lambda issue: issue.step or 0) if issues[1:] else issues
