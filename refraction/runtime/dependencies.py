"""Which calls of a sequence must wait for which."""

from collections.abc import Sequence

from refraction.checker import Flow


def prerequisites(flow: Flow) -> list[set[int]]:
    """For each call, the places of the earlier ones that it reads, or that the policy's ordering puts first."""
    needs = [{use.source for use in uses if isinstance(use.source, int)} for uses in flow.uses]
    rules: Sequence[tuple[str, str]] = flow.policy.ordering
    has_run = flow.context.has_run
    latest: dict[str, int] = {}
    for place, step in enumerate(flow.steps if rules else ()):
        needs[place] |= {
            latest[first] for first, then in rules if then == step.name and first in latest and not has_run(first)
        }
        latest[step.name] = place
    return needs
