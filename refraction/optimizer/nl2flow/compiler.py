"""Builds an NL2Flow flow and compiles it to PDDL.

It also runs as a script, so that a deadline can stop a long compilation. It therefore imports nothing of Refraction.
"""

import json
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

DOMAIN, PROBLEM = "domain.pddl", "problem.pddl"


class Operator(NamedTuple):
    """One action of a flow. Its names are generated, since NL2Flow folds case and reserves some prefixes."""

    name: str
    cost: int
    inputs: Sequence[str]
    outputs: Sequence[str]


class FlowSpec(NamedTuple):
    operators: Sequence[Operator]
    goal: str
    known: Sequence[str] = ()
    validate: bool = False
    """Whether to ask if the operators can run in their order, rather than for the cheapest plan."""


def write_pddl(spec: FlowSpec, folder: Path) -> None:
    _import_quietly()
    from nl2flow.compile import options, schemas
    from nl2flow.compile.flow import Flow
    from nl2flow.compile.operators import ClassicalOperator
    from nl2flow.debug.schemas import DebugFlag, SolutionQuality

    flow = Flow("refraction", validate=False)
    # Only an operator's cost is exact, so NL2Flow's own retries, mappings and asks are switched off.
    flow.optimization_options = set()
    flow.mapping_options = {options.MappingOptions.relaxed, options.MappingOptions.ignore_types}
    definition = flow.flow_definition
    for name, cost, inputs, outputs in spec.operators:
        operator = ClassicalOperator(name)
        operator.cost = cost
        operator.add_input(schemas.SignatureItem(parameters=list(inputs)))
        operator.add_output(schemas.SignatureItem(parameters=list(outputs)))
        definition.operators.append(operator.definition)
    definition.memory_items.extend(
        schemas.MemoryItem(item_id=item, item_state=options.MemoryState.KNOWN) for item in spec.known
    )
    flow.add(schemas.SlotProperty(slot_name=spec.goal, slot_desirability=0, propagate_desirability=True))
    flow.add(schemas.GoalItems(goals=schemas.GoalItem(goal_name=spec.goal, goal_type=options.GoalType.OBJECT_KNOWN)))
    if spec.validate:
        flow.add(schemas.ClassicalPlanReference(plan=[schemas.Step(name=step.name) for step in spec.operators]))
        pddl, _ = flow.compile_to_pddl(DebugFlag.TOKENIZE, SolutionQuality.SOUND)
    else:
        pddl, _ = flow.compile_to_pddl()
    (folder / DOMAIN).write_text(pddl.domain, encoding="utf-8")
    (folder / PROBLEM).write_text(pddl.problem, encoding="utf-8")


@cache
def _import_quietly() -> None:
    """Import NL2Flow without its deprecation warnings, about which a caller can do nothing."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import_module("nl2flow.compile.flow")


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)  # NL2Flow nests an operator's inputs one inside another
    listed, *rest = json.load(sys.stdin)
    write_pddl(FlowSpec([Operator(*fields) for fields in listed], *rest), Path())
