"""The calls that a guard, a proxy or an execution has seen itself, kept for the policy's rules and checks."""

from typing import Any

from refraction.conversation.results import Returned, returned
from refraction.model.policy import Policy

MAX_KNOWN_CALLS = 20_000
"""More than an expression may iterate over, so that no rule passes because the oldest were forgotten."""


def keeps_calls(policy: Policy) -> bool:
    return bool(policy.rules or policy.checks)


def kept_outcome(policy: Policy, tool: str, output: Any, *, failed: bool = False) -> Returned:
    """A copy of the output, or only whether it is a failure if nothing could read more."""
    outcome = returned(output, failed=failed)
    is_record = any(tool == record.lookup or tool in record.updated_by for record in policy.records.values())
    is_read = is_record or policy.checks or any(rule.reads_results for rule in policy.rules)
    return returned(outcome.value if is_read else None, failed=outcome.failed)
